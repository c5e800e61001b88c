"""Free text, through a tiny encoder."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from helpers import assert_same, read_part, state
from hub_models import exported, review_stream, reviews, save_tokenizer, text_encoder
from own_data import QUICK, save, table_stream
from safetensors.torch import load_file, save_file

import cltool
from cltool import InputError, RunError
from cltool.config.architecture import described
from cltool.config.networks import ModelSettings
from cltool.data.manifest import Column, Inputs
from cltool.data.texts import with_texts
from cltool.neural.featurizers.build import featurizer_for
from cltool.neural.featurizers.texts import TextFeatures
from cltool.neural.pretrained.hub import text_model


def train(method="ranpac", out="run", stream="reviews.h5", stop_after=None, **model):
    settings = QUICK | {f"model.{key}": value for key, value in ({"encoder": "Tiny-Bert"} | model).items()}
    return cltool.train(
        method, "text", stream=stream, out=out, device="cpu", settings=settings, stop_after=stop_after
    )


def test_a_stream_keeps_texts_as_they_are():
    texts = ['a "quoted", line\nbreak', "", "NA", "=1+1", "naïve 日本語 🙂", "007", *map(str, range(14))]
    path = save(pd.DataFrame({"note": texts, "y": ["a", "b"] * 10}))
    stream = cltool.prepare("table", source=path, label="y", text=["note"])
    stored = [
        text for part in ("train", "test") for text in read_part(stream.path, 0, part)[0]["texts"][:, 0]
    ]
    assert sorted(stored) == sorted(texts)
    assert [column.kind for column in stream.columns] == ["text", "label"]


@pytest.mark.parametrize("kind", ["BertModel", "RobertaModel", "GPT2Model"])
def test_features_are_the_mean_of_a_texts_tokens_whatever_its_batch(kind, monkeypatch):
    monkeypatch.setattr("cltool.neural.pretrained.text.BATCH_TOKENS", 30)
    model, tokenizer = text_encoder(kind=kind)
    texts = reviews(2, 20).review.to_numpy(object)
    features = features_of(texts, prompt="query:")
    for text, row in zip(texts, features, strict=True):
        mean = model(tokenizer(f"query: {text}", return_tensors="pt")["input_ids"])[0][0].mean(0)
        torch.testing.assert_close(row, mean / mean.norm(), atol=1e-5, rtol=0)


def features_of(texts, encoder="Tiny-Bert", **settings):
    settings = ModelSettings(encoder=encoder, **settings)
    inputs = Inputs(kind="table", shape=(0,), dtype="float32", columns=[], texts=["review"])
    featurizer = featurizer_for(described(settings, text_model(encoder, settings.max_tokens)), inputs, "cpu")
    featurizer.fetch()
    rows = with_texts(np.zeros((len(texts), 0), np.float32), np.array(texts, object)[:, None])
    return torch.from_numpy(featurizer.encode(rows))


def test_counting_flops_grows_with_a_texts_length_and_warns_of_no_text(caplog):
    text_encoder()
    settings = described(ModelSettings(encoder="Tiny-Bert", max_tokens=8), text_model("Tiny-Bert", 8))
    inputs = Inputs(kind="table", shape=(0,), dtype="float32", columns=[], texts=["review"])
    featurizer = featurizer_for(settings, inputs, "cpu")
    featurizer.fetch()
    short, long = (
        with_texts(np.zeros((1, 0), np.float32), np.array([["good " * words]], object)) for words in (1, 30)
    )
    assert 0 < featurizer.flops_per_sample(short) < featurizer.flops_per_sample(long)
    featurizer.warn_if_truncated()
    assert "longer than" not in caplog.text
    featurizer.encode(long)
    featurizer.warn_if_truncated()
    assert "1 of 1 texts are longer than 8 tokens" in caplog.text


def states_of(text, model, tokenizer):
    return model(tokenizer(text, return_tensors="pt")["input_ids"])[0][0].detach()


def test_a_long_text_is_read_in_windows_and_so_does_the_exported_model():
    model, _ = text_encoder()
    tokenizer = save_tokenizer("Tiny-Bert", "[CLS] $A [CLS]")
    words = " ".join(reviews(0, 9).review).split()[:29]
    windows = [words[:12], words[12:24], words[24:]]  # 16 tokens, less two special ones and the prompt's two
    total = sum(
        len(part) * states_of(" ".join(["query:", *part]), model, tokenizer).mean(0) for part in windows
    )
    found = features_of(["great", " ".join(words), ""], prompt="query:")
    torch.testing.assert_close(found[1], total / total.norm(), atol=1e-5, rtol=0)
    assert features_of([]).shape == (0, 32)
    train(stream=review_stream())
    cltool.export("run", out="model.onnx")
    for texts in (["great", " ".join(words), "poor " * 70, " ".join(words[:12])], ["fine"]):
        table = pd.DataFrame({"review": texts})
        said = cltool.predict("run", table, proba=True)[["p_bad", "p_good"]].to_numpy()
        assert np.log(exported("model.onnx", table)[2]) == pytest.approx(np.log(said), abs=1e-2)


def save_json(files):
    for name, content in files.items():
        (path := Path("Tiny-Bert", name)).parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(content))


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda states: states[0]),
        ({"pooling_mode_max_tokens": True}, lambda states: states.amax(0)),
        ({"pooling_mode": "lasttoken"}, lambda states: states[-1]),
    ],
)
def test_the_files_of_sentence_transformers_are_followed(pooling, pool):
    model, tokenizer = text_encoder()
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense", "3_Normalize": "Normalize"}
    save_json(
        {
            "modules.json": [{"path": path, "type": f"models.{kind}"} for path, kind in kinds.items()],
            "1_Pooling/config.json": pooling,
            "2_Dense/config.json": {"out_features": 5, "bias": False, "activation_function": "torch.nn.Tanh"},
            "sentence_bert_config.json": {"max_seq_length": 12},
            "config_sentence_transformers.json": {"prompts": {"all": "the "}, "default_prompt_name": "all"},
        }
    )
    save_file({"linear.weight": (weight := torch.randn(5, 32) / 9)}, "Tiny-Bert/2_Dense/model.safetensors")
    texts = ["great", "poor book page"]
    for text, row in zip(texts, features_of(texts), strict=True):
        own = (weight @ pool(states_of(f"the {text}", model, tokenizer))).tanh()
        torch.testing.assert_close(row, own / own.norm(), atol=1e-5, rtol=0)
    assert text_model("Tiny-Bert", None).tokens == 12
    save_json({"1_Pooling/config.json": {"pooling_mode": "weightedmean"}})
    with pytest.raises(InputError, match="the pooling 'weightedmean'"):
        features_of(texts)


def test_a_copy_of_e5_gets_its_prompt_by_its_name_or_its_card():
    text_encoder()
    prompted, plain = features_of(["great"], prompt="query:"), features_of(["great"])
    shutil.copytree("Tiny-Bert", "e5-small-v2")
    Path("Tiny-Bert/README.md").write_text('# Each input text should start with "query: " or "passage: ".')
    assert_same([features_of(["great"], name) for name in ("e5-small-v2", "Tiny-Bert")], [prompted] * 2)
    assert_same(features_of(["great"], prompt="none"), plain)
    assert not torch.equal(plain, prompted)


def test_the_weights_may_be_a_models_own_file_with_a_head():
    text_encoder()
    text_encoder("Other", "BertForMaskedLM", initializer_range=0.1)
    assert_same(features_of(["great"], weights="Other/model.safetensors"), features_of(["great"], "Other"))
    text_encoder("Wide", hidden_size=64)
    with pytest.raises(InputError, match="weights of another model"):
        features_of(["great"], weights="Wide/model.safetensors")


def test_features_are_computed_once_and_a_run_needs_no_encoder_later(monkeypatch, caplog):
    text_encoder()
    review_stream()
    assert train().acc > 95
    with monkeypatch.context() as patch:
        patch.setattr(TextFeatures, "__call__", None)
        patch.setattr(TextFeatures, "flops_per_sample", lambda *_: 0)
        train("udil-plus", "paused", stop_after=1)
    shutil.rmtree("Tiny-Bert")
    shutil.rmtree("home")
    assert train("udil-plus", "paused", encoder="hf:Tiny-Bert").acc > 95
    Path("reviews.h5").unlink()
    new = reviews(2, moods=("bad", "good", "mixed"))
    assert cltool.divergence("run", against=new).columns is None
    assert cltool.update("run", new, at_least={"new.acc": 80}).saved
    assert cltool.evaluate("run", reviews(2, seed=1)).acc > 85
    long = pd.DataFrame({"review": ["great " * 9000, None, "awful poor"]})
    assert cltool.predict("run", long).prediction[[0, 2]].tolist() == ["good", "bad"]
    assert "1 of 3 texts are longer than 8,192 tokens" in caplog.text


@pytest.mark.parametrize("change", [{"pads_left": True}, {"token_types": {2: 1}}])
def test_encoders_that_pass_their_tokens_differently_do_not_share_cached_features(change):
    text_encoder()
    plain = text_model("Tiny-Bert", None)
    changed = plain.model_copy(update={"reading": plain.reading.model_copy(update=change)})
    inputs = Inputs(kind="table", shape=(0,), dtype="float32", columns=[], texts=["review"])
    first, second = (
        featurizer_for(described(ModelSettings(encoder="Tiny-Bert"), each), inputs, "cpu")
        for each in (plain, changed)
    )
    first.fetch()
    second.load(first.state())
    assert first.digest() != second.digest()


def test_a_featurizer_comes_back_from_its_state_and_follows_a_table_that_grows():
    text_encoder()
    settings = described(ModelSettings(encoder="Tiny-Bert"), text_model("Tiny-Bert", None))
    inputs = Inputs(kind="table", shape=(0,), dtype="float32", columns=[], texts=["review"])
    first, second = (featurizer_for(settings, inputs, "cpu") for _ in range(2))
    first.fetch()
    second.load(first.state())
    rows = with_texts(np.ones((9, 1), np.float32), reviews(0, 9).review.to_numpy(object)[:, None])
    assert first.digest() == second.digest()
    assert np.array_equal(first.encode(rows), second.encode(rows))
    grown = inputs.model_copy(update={"shape": (1,), "columns": [Column(name="size")]})
    assert second.outputs_for(grown).shape == second.encode(rows).shape[1:] == (33,)


def test_text_beside_other_columns_and_a_numeric_target():
    text_encoder()
    table = reviews(0, 300).assign(
        title=reviews(1, 300, ("bad", "bad", "good")).review, size=np.arange(300) % 7
    )
    table["stars"] = 3 * (table.pop("mood") == "good") + 2 * (table.index % 3 == 2) + table["size"] / 2
    cltool.prepare(
        "table", source=table, target="stars", text=["review", "title"], chunks=2, out="reviews.h5"
    )
    assert train("udil-plus").r2 > 0.85
    assert [each.name for each in cltool.divergence("run", against=table).columns] == ["size"]
    cltool.export("run", out="model.onnx", by_name=True)
    assert exported("model.onnx", table)[0] == pytest.approx(
        cltool.predict("run", table).prediction, abs=1e-3
    )
    with pytest.raises(InputError, match="one column of text and no other"):
        train(out="other", adapter="lora")


def test_a_streams_domains_are_compared_by_their_words():
    cltool.prepare(
        "table", source=[reviews(0), reviews(0, seed=1), reviews(1)], label="mood", text="review", out="s.h5"
    )
    matrix = cltool.divergence("s.h5").matrix
    assert matrix[0][1] < 0.6 < 1.4 < matrix[0][2]
    assert cltool.divergence("s.h5", against=reviews(1, seed=2)).nearest == "DataFrame 3"


@pytest.mark.parametrize("method", ["udil", "udil-plus", "oewc"])
@pytest.mark.slow_after(1)
def test_adapters_learn_and_the_weights_beneath_are_stored_once(method):
    model, _ = text_encoder()
    review_stream()
    train(method, stop_after=1, adapter="lora")
    assert train(method, adapter="lora").acc > 90
    fixed = load_file("run/checkpoints/000/encoder.safetensors")
    assert_same({key[5:]: each for key, each in fixed.items() if key.startswith("base.")}, model.state_dict())
    assert not [key for key in state("run") if "embeddings" in key or "original" in key]


def test_export_merges_the_adapters():
    text_encoder()
    review_stream()
    train("er", adapter="lora")
    cltool.export("run", out="model.onnx")
    names, confidence, _ = exported("model.onnx", new := reviews(2, 9))
    said = cltool.predict("run", new)
    assert (names.tolist(), confidence) == (
        said.prediction.tolist(),
        pytest.approx(said.confidence, abs=1e-4),
    )
    assert b"parametrizations" not in Path("model.onnx").read_bytes()


def test_no_code_of_a_model_runs():
    text_encoder()
    review_stream()
    Path("Tiny-Bert/own.py").write_text("open('ran', 'w').close()")
    config = json.loads((path := Path("Tiny-Bert/config.json")).read_text())
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    path.write_text(json.dumps(config))
    assert train().acc > 95
    path.write_text(json.dumps(config | {"model_type": "own"}))
    with pytest.raises(InputError, match="needs code of its own"):
        train(out="other")
    assert not Path("ran").exists()


def test_no_kernel_is_fetched_from_the_hub(monkeypatch):
    text_encoder()
    load, seen = transformers.AutoModel.from_pretrained, []

    def watched(*args, **options):
        seen.append(os.environ["USE_HUB_KERNELS"])
        return load(*args, **options)

    monkeypatch.setattr(transformers.AutoModel, "from_pretrained", watched)
    monkeypatch.setenv("USE_HUB_KERNELS", "YES")
    train(stream=review_stream())
    assert (seen, os.environ["USE_HUB_KERNELS"]) == (["NO"], "YES")


def test_the_preset_sketches_features_beside_columns_and_leaves_tokens_alone(monkeypatch):
    monkeypatch.delitem(QUICK, "memory.size")
    text_encoder()
    frames = [reviews(topic).assign(stars=[1, 5, None] * 40, shop=["a", "b"] * 60) for topic in (0, 1)]
    cltool.prepare("table", source=frames, label="mood", text="review", out="mixed.h5")
    assert train("udil-plus", "mixed", "mixed.h5").acc > 95
    train("udil-plus", "tokens", review_stream(), adapter="lora")
    assert [any("sketches" in key for key in state(run)) for run in ("mixed", "tokens")] == [True, False]
    assert [len(state(run)["method.memory.x"]) > 0 for run in ("mixed", "tokens")] == [False, True]


def test_mistakes_name_their_remedy(monkeypatch):
    text_encoder()
    review_stream()
    Path("empty").mkdir()
    for options, error, message in [
        ({"encoder": "mlp"}, InputError, "Use --preset text"),
        ({"stream": table_stream()}, InputError, "Name a text column with"),
        ({"encoder": "./absent"}, InputError, "no model folder"),
        ({"encoder": "empty"}, InputError, "does not hold a model"),
        ({"encoder": "nobody/nothing"}, RunError, "could not be downloaded"),
    ]:
        with pytest.raises(error, match=message):
            train(**options)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"pip install '\.\[text\]'"):
        train()
    assert not Path("run").exists()


def test_real_reviews_are_all_read(real_data):
    flags = {"label": "sentiment", "text": "review", "domain": "product", "split": "split"}
    stream = cltool.prepare("table", source=real_data / "reviews.csv.gz", **flags)
    assert sum(stream.rows.values()) == 31_780
    assert [domain.test for domain in stream.domains] == [400] * 16
