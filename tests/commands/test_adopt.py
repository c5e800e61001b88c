"""A classifier that is trained already becomes a run."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
import transformers
from helpers import ON_DOMAINS, assert_same, state
from hub_models import exported, review_stream, reviews, save_tokenizer, text_classifier, text_encoder
from own_data import QUICK, image_stream, readings, stored_bytes, table_stream
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn

import cltool
from cltool import InputError
from cltool.neural.pretrained.class_order import require_right_order
from cltool.plugin import register_model
from cltool.runs.loaded_run import LoadedRun

SHIFTS = ["weekend", "night", "day"]
ABOUT = {"columns": ["shift", "level", "drift"], "categories": {"shift": SHIFTS}, "classes": ["low", "high"]}


class Own(nn.Module):
    def __init__(self, outputs=2, ending=None):
        super().__init__()
        self.body = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 16), nn.ReLU(), nn.Dropout(0.1))
        self.last, self.ending = nn.Linear(16, outputs), ending or nn.Identity()

    def forward(self, x):
        return self.ending(self.last(self.body(x)))


def as_it_takes(table):
    return torch.tensor(
        table.assign(shift=table["shift"].map(SHIFTS.index))[ABOUT["columns"]].to_numpy(np.float32)
    )


def trained(outputs=2, ending=None, **about):
    torch.manual_seed(0)
    table, model = pd.concat([readings(1), readings(2)]), Own(outputs)
    optimizer, y = torch.optim.Adam(model.parameters(), 0.02), torch.tensor((table.state == "high").tolist())
    for _ in range(40):
        optimizer.zero_grad()
        logits = model(as_it_takes(table))
        nn.functional.cross_entropy(nn.functional.pad(logits, (2 - min(outputs, 2), 0)), y.long()).backward()
        optimizer.step()
    model.ending = ending or model.ending
    save_file(model.state_dict(), "own.safetensors")
    register_model("own", **ABOUT | about)(lambda: Own(outputs, ending))
    table_stream()
    return model.eval().requires_grad_(False)


def adopt(method="udil-plus", settings=None, **options):
    options = {"model": "own", "weights": "own.safetensors", "stream": "sites.h5", "out": "run"} | options
    return cltool.adopt(method, "table", device="cpu", settings=QUICK | (settings or {}), **options)


def new_rows():
    table = readings(2, 30, seed=1)
    return table.assign(level=np.linspace(0, 10, 30), shift=SHIFTS * 10)  # the stream has no weekend


@pytest.mark.parametrize(
    ("outputs", "ending", "to_p"),
    [
        (2, None, lambda out: out.softmax(1)[:, 1]),
        (2, nn.LogSoftmax(1), lambda out: out.exp()[:, 1]),
        (2, nn.Softmax(1), lambda out: out[:, 1]),
        (2, nn.Tanh(), lambda out: out.softmax(1)[:, 1]),
        (1, nn.Flatten(0), torch.sigmoid),
        (1, nn.Sigmoid(), lambda out: out[:, 0]),
    ],
)
@pytest.mark.slow_after(1)
def test_predictions_are_the_originals(outputs, ending, to_p):
    model = trained(outputs, ending)
    results = adopt(settings={"train.average": 0.5, "train.class_weights": "balanced"})
    assert (results.steps, results.acc, results.forgetting) == (0, 100, 0)
    said = cltool.predict("run", new_rows(), proba=True)
    assert said.p_high.tolist() == pytest.approx(to_p(model(as_it_takes(new_rows()))).tolist(), abs=1e-5)


@pytest.mark.parametrize("method", ON_DOMAINS)
def test_every_method_adopts_without_changing_a_weight_or_refuses(method):
    model = trained()
    if method in ("joint", "ranpac", "ncm", "mixture", "si", "rwalk", "agscl"):
        with pytest.raises(InputError, match="cannot adopt"):
            adopt(method)
        return
    policy = "reservoir" if method in ("derpp", "esmer", "clser") else "balanced"
    adopt(
        method,
        {"memory.policy": policy, "train.steps": 5, "model.adapter": "lora" if len(method) % 2 else None},
    )
    said = cltool.predict("run", new_rows(), proba=True)
    assert said.p_high.tolist() == pytest.approx(
        model(as_it_takes(new_rows())).softmax(1)[:, 1].tolist(), abs=1e-5
    )
    stored = state("run").get("method.memory.x")
    assert stored is None or (stored[:60, 1] > 50).all()
    assert cltool.update("run", readings(3)).saved


@pytest.mark.parametrize("adapter", [None, pytest.param("lora", marks=pytest.mark.slow)])
def test_an_update_protects_what_the_model_knew(adapter):
    trained()
    reversed_site = readings(3, classes=("low", "high"))
    for method in ("finetune", "udil-plus"):
        adopt(method, {"model.adapter": adapter, "train.steps": 150, "train.keep_test": 1000}, out=method)
    plain, careful = (cltool.update(method, reversed_site) for method in ("finetune", "udil-plus"))
    assert careful.matrix[-1][-1] > 80
    assert careful.forgetting < 5 < 15 < plain.forgetting
    cltool.export("udil-plus", out="model.onnx", by_name=True)
    feed = {
        name: new_rows()[name].to_numpy(object if name == "shift" else np.float32)
        for name in ABOUT["columns"]
    }
    (confidence,) = onnxruntime.InferenceSession("model.onnx").run(["confidence"], feed)
    assert confidence == pytest.approx(cltool.predict("udil-plus", new_rows()).confidence, abs=1e-4)


def test_a_rare_category_is_stored_only_if_the_model_lists_it():
    model = trained()
    old = pd.concat([readings(1), readings(2)], ignore_index=True).assign(nurse="Staff")
    old.loc[:2, ["shift", "nurse"]] = ["weekend", "Rarename"]
    adopt(stream=cltool.prepare("table", source=old, label="state", out="rare.h5").path)
    assert b"Rarename" not in stored_bytes("run")
    assert b"Staff" in stored_bytes("run")
    expected = model(as_it_takes(old)).softmax(1)[:, 1].tolist()
    assert cltool.predict("run", old, proba=True).p_high.tolist() == pytest.approx(expected, abs=1e-5)


def test_an_empty_row_does_not_stop_a_model_that_takes_no_missing_value():
    trained()
    adopt()
    assert cltool.predict("run", new_rows().reindex([0, -1, 1])).prediction.isna().tolist() == [
        False,
        True,
        False,
    ]
    with pytest.raises(InputError, match="no value in 'level'"):
        cltool.predict("run", new_rows().assign(level=np.nan))


def test_the_teacher_shares_the_weights_beneath_adapters():
    model = trained()
    adopt(settings={"model.adapter": "lora"})
    cltool.update("run", readings(3, classes=("low", "high", "new")))
    network = LoadedRun.open("run").learner.trainer.deployed
    own = network.trained
    teacher = cltool.plugin.Teacher(network).model.trained
    assert set(own.parameters()) & set(teacher.parameters()) == set(own.fixed.values())
    assert_same(own.fixed, dict(model.named_parameters()))
    assert_same(own.body.body[0].running_mean, model.body[0].running_mean)
    assert [path.parent.name for path in Path("run").rglob("encoder.safetensors")] == ["000"]


def test_classes_that_the_sample_lacks_are_kept():
    model = trained(3, classes=["low", "high", "off"])
    adopt()
    said = cltool.predict("run", new_rows(), proba=True)
    assert said.p_off.tolist() == pytest.approx(
        model(as_it_takes(new_rows())).softmax(1)[:, 2].tolist(), abs=1e-5
    )


def test_a_new_class_is_learned_though_the_model_ignores_its_column():
    def month(seed, share):
        random = np.random.default_rng(seed)
        a, b = random.normal(size=(2, 600))
        is_new = random.random(600) < share
        y = np.where(is_new, "new", np.where(a > 0, "yes", "no"))
        return pd.DataFrame({"a": a, "b": 100 + 30 * (b + 8 * is_new), "y": y})

    weights = {"0.weight": torch.tensor([[9.0, 0]]), "1.weight": torch.ones(1, 1)}
    save_file(weights, "own.safetensors")
    register_model("own", classes=["no", "yes"])(
        lambda: nn.Sequential(nn.Linear(2, 1, bias=False), nn.Linear(1, 1, bias=False))
    )
    stream = cltool.prepare("table", source=month(0, 0), label="y").path
    adopt(stream=stream, settings={"train.steps": 300})
    cltool.update("run", month(1, 0.2))
    is_right = cltool.predict("run", new := month(2, 0.2)).prediction == new.y
    assert is_right.groupby(new.y).mean().min() > 0.93


def test_a_cell_that_the_model_cannot_take_is_named():
    trained()
    adopt()
    for column, value, message in [
        ("drift", None, "no value in 'drift'"),
        ("shift", "noon", "a new category"),
    ]:
        (table := readings(3)).loc[6, column] = value
        with pytest.raises(InputError, match=f"Row 7 of .* has {message}"):
            cltool.update("run", table)


def test_the_model_gets_large_numbers_as_the_file_has_them_and_no_calendar():
    table = readings(1).assign(level=lambda rows: 2e8 + rows.level)[["level", "state"]]
    table["when"] = pd.date_range("2024-01-01", periods=len(table), freq="7h")
    stream = cltool.prepare("table", source=table, label="state").path
    save_file({"0.weight": torch.tensor([[1e-8]]), "0.bias": torch.zeros(1)}, "own.safetensors")
    register_model("own")(lambda: nn.Sequential(nn.Linear(1, 1)))
    adopt(stream=stream, classes=["low", "high"])
    assert cltool.predict("run", table, proba=True).p_high[0] == pytest.approx(1 / (1 + np.exp(-2)), abs=1e-4)


def test_the_weights_of_a_compiled_model_are_loaded():
    weights = trained().state_dict()
    torch.save({f"_orig_mod.{key}": weight for key, weight in weights.items()}, "compiled.pt")
    assert adopt(weights="compiled.pt").acc == 100


def test_outputs_in_another_order_are_refused_with_the_right_one():
    names, random = [str(number) for number in range(12)], np.random.default_rng(0)
    y, guesses = random.integers(11, size=256), random.integers(12, size=256)  # the sample lacks a class
    for outputs in (sorted(names), names[1:] + names[:1]):
        answers = np.where(guesses < 3, guesses, [outputs.index(names[label]) for label in y])
        with pytest.raises(InputError, match=f"--classes {','.join(outputs)}$"):
            require_right_order(names, list(range(12)), answers, y)
        require_right_order(names, list(map(outputs.index, names)), answers, y)
    require_right_order(names, list(range(12)), guesses, y)
    require_right_order(["no", "yes"], [0, 1], np.ones(256, int), (y == 0).astype(int))


def test_adopt_names_the_order_of_outputs_that_the_labels_fit():
    trained(classes=["high", "low"])
    with pytest.raises(InputError, match=r"--classes low,high$"):
        adopt()
    assert adopt(classes=["low", "high"]).acc == 100


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_what_would_give_wrong_answers_is_refused():
    model = trained()
    torch.save({"last.weight": Trap()}, "trap.pt")
    torch.save({key: each for key, each in model.state_dict().items() if key != "last.bias"}, "part.pt")
    for options, message in [
        ({"weights": "trap.pt"}, "without running code"),
        ({"weights": "part.pt"}, "lacks 'last.bias'"),
        ({"weights": None}, "random weights"),
        ({"classes": ["a", "b"]}, "no output for the label 'high', 'low'"),
        ({"classes": ["a"]}, "tells 2 classes apart"),
        ({"model": "other"}, "--plugin"),
    ]:
        with pytest.raises(InputError, match=message):
            adopt(**options)
    for about, message in [({"classes": None}, "--classes A,B"), ({"categories": None}, "only you know")]:
        register_model("own", **ABOUT | about)(Own)
        with pytest.raises(InputError, match=message):
            adopt()
    assert not Path("ran").exists()
    assert not Path("run").exists()
    register_model("own", **ABOUT)(Own)
    assert adopt().matrix == adopt().matrix
    with pytest.raises(InputError, match="another model"):
        adopt(classes=["high", "low"])
    save_file(Own().state_dict(), "own.safetensors")
    with pytest.raises(InputError, match="another model"):
        adopt()
    with pytest.raises(InputError, match="no value in 'level'"):
        cltool.predict("run", new_rows().assign(level=np.nan))


@pytest.mark.parametrize(
    "kind",
    ["BertForSequenceClassification", pytest.param("GPT2ForSequenceClassification", marks=pytest.mark.slow)],
)
def test_a_classifier_of_text_in_a_folder(kind, cli):
    model, tokenizer = text_classifier(kind=kind)
    stream = review_stream([0])
    cli(f"adopt udil-plus --preset text --stream {stream} --model Tiny-Bert --out run --set train.lr=0.01")
    texts = reviews(1, 12)
    own = model(**tokenizer(texts.review.tolist(), padding=True, return_tensors="pt")).logits.softmax(1)
    said = cltool.predict("run", texts, proba=True)[["p_good", "p_Mixed", "p_bad"]]
    assert said.to_numpy() == pytest.approx(own.detach().numpy(), abs=1e-5)
    assert cltool.update("run", reviews(1)).matrix[-1][-1] > 80
    cltool.export("run", out="model.onnx")
    assert exported("model.onnx", texts)[1] == pytest.approx(
        cltool.predict("run", texts).confidence, abs=1e-4
    )


def assert_is_the_pipeline(texts):
    cltool.adopt("er", "text", model="Tiny-Bert", stream=review_stream([0]), out="run")
    pipeline = transformers.pipeline("text-classification", "Tiny-Bert", top_k=None)
    answers = pipeline(texts, truncation=True, max_length=16)
    own = [next(entry["score"] for entry in answer if entry["label"] == "GOOD") for answer in answers]
    said = cltool.predict("run", pd.DataFrame({"review": texts}), proba=True)
    assert said.p_good.tolist() == pytest.approx(own, abs=1e-5)


def test_a_classifier_that_cuts_texts_on_the_left():
    text_classifier()
    save_tokenizer("Tiny-Bert", truncation_side="left")
    assert_is_the_pipeline(["awful " * 900 + "great " * 15, "fine"])


def test_a_classifier_that_pads_on_the_left_and_has_segments():
    torch.manual_seed(0)
    sizes = {"vocab_size": 18, "d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 16, "pad_token_id": 0}
    config = transformers.XLNetConfig(**sizes, initializer_range=0.5, id2label={0: "GOOD", 1: "BAD"})
    transformers.XLNetForSequenceClassification(config).save_pretrained("Tiny-Bert")
    names = ["input_ids", "token_type_ids", "attention_mask"]
    save_tokenizer("Tiny-Bert", "$A [CLS]:2", padding_side="left", model_input_names=names)
    assert_is_the_pipeline(reviews(1, 12).review.tolist())


def test_a_model_of_several_labels_at_once_is_refused():
    text_classifier(problem_type="multi_label_classification")
    with pytest.raises(InputError, match="made for multi_label_classification"):
        cltool.adopt("er", "text", model="Tiny-Bert", stream=review_stream(), out="run")


def test_an_encoder_without_a_trained_head_is_no_classifier():
    text_encoder()
    with pytest.raises(InputError, match="no trained weights for classifier"):
        cltool.adopt(
            "er", "text", model="Tiny-Bert", stream=review_stream(), out="run", classes=["bad", "good"]
        )


def image_classifier(processor=None):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    sizes |= {"image_size": 24, "patch_size": 8, "initializer_range": 0.3, "id2label": {0: "red", 1: "blue"}}
    model = transformers.ViTForImageClassification(transformers.ViTConfig(**sizes)).eval()
    processor = processor or transformers.ViTImageProcessor(size=24, image_std=[0.2, 0.3, 0.4])
    for part in (model, processor):
        part.save_pretrained("seer")
    return model, processor


def adopt_images(method="er", **settings):
    settings = {"train.steps": 2} | {f"model.{key}": value for key, value in settings.items()}
    options = {"stream": image_stream(), "classes": ["red", "blue"], "settings": settings}
    return cltool.adopt(method, "images", model="seer", out="run", **options)


def noise(height=32, width=32):
    picture = Image.fromarray(np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8))
    picture.save("new.png")
    return picture


def p_red():
    return cltool.predict("run", "new.png", proba=True).predictions[0]["p_red"]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("ViT", {"size": 24, "image_std": [0.2, 0.3, 0.4]}),
        ("MobileViT", {"size": 29, "crop_size": 24}),  # it takes BGR
        ("ConvNext", {"size": 24, "crop_pct": 0.875}),
    ],
)
def test_a_classifier_of_images_keeps_its_preprocessing(kind, options):
    model, processor = image_classifier(getattr(transformers, f"{kind}ImageProcessor")(**options))
    adopt_images()
    own = model(**processor(noise(), return_tensors="pt")).logits.softmax(1)[0, 0].item()
    assert p_red() == pytest.approx(own, abs=2e-3)
    photo = Image.new("RGB", (96, 32), "red")  # ViT's processor keeps its sides, and the others crop them
    photo.paste("blue", (28, 0, 68, 32))
    photo.save("new.png")
    own = model(**processor(photo, return_tensors="pt")).logits.softmax(1)[0, 0].item()
    assert p_red() == pytest.approx(own, abs=0.02)


def test_preprocessing_that_is_not_the_librarys_is_refused(monkeypatch):
    image_classifier()
    monkeypatch.setattr("cltool.neural.pretrained.processors._in_8_bits", lambda x: x.flip(1).square())
    with pytest.raises(InputError, match="differ from those of transformers' pipeline"):
        adopt_images()


@pytest.mark.parametrize("adapter", [None, "lora"])
def test_weights_are_stored_under_their_published_names_whatever_the_library_calls_them(adapter):
    model, processor = image_classifier()
    adopt_images(adapter=adapter, weights="seer/model.safetensors")
    stored = load_file("run/checkpoints/000/encoder.safetensors") if adapter else state("run")
    prefix = "base." if adapter else "method.model.encoder.body."
    assert {prefix + key for key in load_file("seer/model.safetensors")} <= stored.keys()
    encoder = LoadedRun.open("run").learner.trainer.deployed.trained
    weights = encoder.as_published(dict(encoder.named_parameters()), "body.")
    layers = [name.rpartition(".")[0] for name in weights if "layer.0" in name]
    assert adapter or layers == sorted(layers)
    assert all("encoder.layer.0" in key for key in state("run") if "attention" in key)
    own = model(**processor(noise(), return_tensors="pt")).logits.softmax(1)[0, 0].item()
    assert p_red() == pytest.approx(own, abs=2e-3)


@pytest.mark.parametrize("method", ["udil", "udil-plus"])
@pytest.mark.slow_after(1)
def test_adapters_in_a_pretrained_encoder_of_images(method, small_backbone):
    settings = QUICK | small_backbone | {"model.adapter": "lora", "train.steps": 30, "train.lr": 2e-3}
    assert cltool.train(method, "images", stream=image_stream(), out="run", settings=settings).acc == 100
    assert cltool.evaluate("run").acc == 100
    stored = load_file("run/checkpoints/000/encoder.safetensors")["base.conv1.0.weight"]
    assert_same(stored, load_file("weights.safetensors")["conv1.0.weight"])
    assert state("run")["method.model.encoder.body.conv1.0.parametrizations.weight.0.up"].any()
