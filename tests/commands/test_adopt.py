"""A classifier that is trained already becomes a run."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
import transformers
from helpers import ON_DOMAINS, assert_same, state
from hub_models import exported, review_stream, reviews, text_classifier, text_encoder
from own_data import QUICK, image_stream, readings, table_stream
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn

import cltool
from cltool import InputError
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
def test_predictions_are_the_originals(outputs, ending, to_p):
    model = trained(outputs, ending)
    results = adopt(settings={"train.average": 0.5, "train.class_weights": "balanced"})
    assert (results.steps, results.acc, results.forgetting) == (0, 100, 0)
    said = cltool.predict("run", new_rows(), proba=True)
    assert said.p_high.tolist() == pytest.approx(to_p(model(as_it_takes(new_rows()))).tolist(), abs=1e-5)


@pytest.mark.parametrize("method", ON_DOMAINS)
def test_every_method_adopts_without_changing_a_weight_or_refuses(method):
    model = trained()
    if method in ("joint", "ranpac", "si", "rwalk", "agscl"):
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
    assert stored is None or stored[:60, 1].min() > 50
    assert cltool.update("run", readings(3)).saved


@pytest.mark.parametrize("adapter", [None, "lora"])
def test_an_update_protects_what_the_model_knew(adapter):
    trained()
    reversed_site = readings(3, classes=("low", "high"))
    for method in ("finetune", "udil-plus"):
        adopt(method, {"model.adapter": adapter, "train.steps": 150}, out=method)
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


def test_the_teacher_shares_the_weights_beneath_adapters():
    model = trained()
    adopt(settings={"model.adapter": "lora"})
    cltool.update("run", readings(3, classes=("low", "high", "new")))
    loaded = LoadedRun("run", torch.device("cpu"))
    own = loaded.network.trained
    teacher = cltool.plugin.Teacher(loaded.network).model.trained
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
    with pytest.raises(InputError, match="as NaN"):
        cltool.predict("run", new_rows().assign(level=np.nan))


@pytest.mark.parametrize("kind", ["BertForSequenceClassification", "GPT2ForSequenceClassification"])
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


def test_an_encoder_without_a_trained_head_is_no_classifier():
    text_encoder()
    with pytest.raises(InputError, match="no trained weights for classifier"):
        cltool.adopt(
            "er", "text", model="Tiny-Bert", stream=review_stream(), out="run", classes=["bad", "good"]
        )


def test_a_classifier_of_images_keeps_its_preprocessing():
    torch.manual_seed(0)
    sizes = {"embedding_size": 4, "hidden_sizes": [8], "depths": [1], "id2label": {0: "red", 1: "blue"}}
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(**sizes)).eval()
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32}, image_std=[0.2, 0.3, 0.4])
    for part in (model, processor):
        part.save_pretrained("seer")
    cltool.adopt("er", "images", model="seer", stream=image_stream(), out="run", settings={"train.steps": 2})
    picture = Image.fromarray(np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8))
    picture.save("new.png")
    own = model(**processor(picture, return_tensors="pt")).logits.softmax(1)[0, 0].item()
    assert cltool.predict("run", "new.png", proba=True).predictions[0]["p_red"] == pytest.approx(
        own, abs=1e-5
    )


@pytest.mark.parametrize("method", ["udil", "udil-plus"])
def test_adapters_in_a_pretrained_encoder_of_images(method, small_backbone):
    settings = QUICK | small_backbone | {"model.adapter": "lora", "train.steps": 30, "train.lr": 2e-3}
    assert cltool.train(method, "images", stream=image_stream(), out="run", settings=settings).acc == 100
    assert cltool.evaluate("run").acc == 100
    stored = load_file("run/checkpoints/000/encoder.safetensors")["base.conv1.0.weight"]
    assert_same(stored, load_file("weights.safetensors")["conv1.0.weight"])
    assert state("run")["method.model.encoder.body.conv1.0.parametrizations.weight.0.up"].any()
