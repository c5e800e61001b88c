"""An encoder gives its library's features and takes prompts rightly, or it is refused."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import timm
import torch
import transformers
from helpers import assert_same, make_domain, make_stream, read_part
from hub_models import review_stream, text_encoder
from own_data import image_stream, paint
from PIL import Image
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional as F

import cltool
from cltool import InputError
from cltool.config.architecture import described
from cltool.config.networks import ModelSettings
from cltool.continual.streams import LearnableStream
from cltool.data.manifest import Inputs
from cltool.data.reader import open_stream
from cltool.errors import Unsuited
from cltool.neural import learner
from cltool.neural.featurizers.images import ImageFeatures
from cltool.neural.networks.backbone import Backbone
from cltool.neural.pretrained import hub
from cltool.plugin import BackboneMethod, register_method, register_model

PHOTOS = Inputs(kind="image", shape=(32, 32, 3), dtype="uint8")
X = make_domain(0, 6, inputs=PHOTOS).samples.x
VIT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
VIT |= {"image_size": 32, "patch_size": 8}
PYRAMID = {"hidden_sizes": [8] * 4, "depths": [1] * 4, "num_attention_heads": [1] * 4}
BRIEF = {"train.steps": 2, "train.batch_size": 8}


def saved(kind, sizes=VIT):
    """Return a model of transformers and its processor, which also lie in the folder `tiny`."""
    torch.manual_seed(0)
    kind = getattr(transformers, kind)
    model = kind(kind.config_class(**sizes)).eval()
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    for part in (model, processor):
        part.save_pretrained("tiny")
    return model, processor


def featurizer_of(architecture=None, **settings):
    settings = ModelSettings(encoder="tiny", **settings)
    architecture = architecture or learner.hub_architecture(settings, PHOTOS)
    featurizer = ImageFeatures(described(settings, architecture), PHOTOS, torch.device("cpu"))
    featurizer.fetch()
    return featurizer


def trained(method, encoder="hf:tiny", **settings):
    settings = (BRIEF if method != "ncm" else {}) | {"model.encoder": encoder} | settings
    stream = "photos.h5" if Path("photos.h5").exists() else image_stream()
    return cltool.train(method, "images", stream=stream, out="run", settings=settings, force=True)


@pytest.mark.parametrize(
    ("kind", "sizes", "pool"),
    [
        ("ViTMAEModel", VIT, lambda states: states[:, 0]),
        ("IJepaModel", VIT, lambda states: states.mean(1)),
        ("ViTModel", VIT, lambda states: states[:, 0]),
        ("PvtModel", PYRAMID | {"image_size": 32}, lambda states: states[:, 0]),
        ("SegformerModel", PYRAMID, lambda states: states.mean((2, 3))),
    ],
)
def test_features_are_the_class_token_or_else_the_mean_of_all_patches(kind, sizes, pool):
    model, processor = saved(kind, sizes)
    model.config.mask_ratio = 0.0
    pixels = processor([Image.fromarray(x.numpy()) for x in X], return_tensors="pt")
    featurizer = featurizer_of()
    torch.testing.assert_close(featurizer(X), pool(model(**pixels).last_hidden_state), atol=1e-4, rtol=0)
    assert_same(featurizer(X), featurizer(X))


def test_a_masked_autoencoder_takes_other_sizes_and_exports():
    saved("ViTMAEModel")
    assert featurizer_of(image_size=48)(X).shape == (6, 16)
    assert trained("ncm").acc == 100
    cltool.export("run", out="model.onnx")
    x, y = read_part("photos.h5")
    names = onnxruntime.InferenceSession("model.onnx").run(["prediction"], {"inputs": x})[0]
    assert names.tolist() == np.take(["blue", "red"], y).tolist()


def test_cached_features_are_not_reused_once_the_image_processor_has_changed():
    _, processor = saved("ViTModel")
    former = featurizer_of()
    processor.image_mean = [0.1, 0.2, 0.3]
    processor.save_pretrained("tiny")
    changed = featurizer_of()
    with open_stream(make_stream(inputs=PHOTOS, sizes=[6])) as raw:
        before, after = (LearnableStream(raw, each).read(0, "train")[0] for each in (former, changed))
    assert not np.allclose(after, before)
    assert np.array_equal(after, changed.encode(read_part("stream.h5")[0]))


def test_a_stored_run_keeps_the_features_that_it_learned_from(monkeypatch):
    model, _ = saved("IJepaModel")
    former = featurizer_of(hub.image_model("tiny"))
    corner = model(former.module[1].pixels(X.permute(0, 3, 1, 2) / 255)).last_hidden_state[:, 0]
    torch.testing.assert_close(former(X), corner)
    assert former.digest() != featurizer_of().digest()  # which keeps their cached features apart
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(learner, "image_architecture", hub.image_model)
        trained("ncm")
        expected = cltool.predict("run", "photos").predictions
    assert "averages_patches" not in Path("run/run.json").read_text()
    assert cltool.predict("run", "photos").predictions == expected


def test_an_encoder_of_images_that_answers_at_random_is_refused(vit, monkeypatch):
    saved("ViTMAEModel")
    with pytest.raises(InputError, match="tiny answers at random"):
        featurizer_of(hub.image_model("tiny"))
    monkeypatch.setattr(nn.Dropout, "forward", lambda _, x: F.dropout(x))
    with pytest.raises(InputError, match="test_vit answers at random"):
        cltool.train("finetune", "images", stream=image_stream(), out="run", settings=vit)
    assert not Path("run/run.json").exists()


def test_an_encoder_of_text_that_answers_at_random_is_refused(monkeypatch):
    text_encoder()
    monkeypatch.setattr(nn.Dropout, "forward", lambda _, x: F.dropout(x))
    with pytest.raises(InputError, match="answers at random"):
        cltool.train("ranpac", "text", stream=review_stream(), settings={"model.encoder": "./Tiny-Bert"})


def test_a_classifier_that_answers_at_random_is_not_adopted():
    @register_model("noisy", classes=["blue", "red"])
    class Noisy(nn.Linear):
        def __init__(self):
            super().__init__(3, 2)

        def forward(self, x):
            return super().forward(F.dropout(x).mean((2, 3)))

    save_file(Noisy().state_dict(), "noisy.safetensors")
    model = {"model": "noisy", "weights": "noisy.safetensors"}
    with pytest.raises(InputError, match="noisy answers at random"):
        cltool.adopt("er", "images", stream=image_stream(), out="run", **model)


@pytest.mark.parametrize("method", ["l2p", "sprompts"])
def test_prompts_that_would_get_rotary_positions_are_refused(method):
    saved("DINOv3ViTModel")
    with pytest.raises(Unsuited, match="takes no prompts: it would give them positions"):
        trained(method)


@pytest.mark.parametrize(
    ("name", "fault"), [("cait_xxs24_224", "through all of its blocks"), ("pit_ti_224", "takes no prompts")]
)
def test_prompts_that_would_not_pass_every_block_are_refused(name, fault):
    save_file(timm.create_model(name, img_size=32).state_dict(), "weights.safetensors")
    settings = {"model.weights": "weights.safetensors", "model.image_size": "stored"}
    with pytest.raises(Unsuited, match=fault):
        trained("sprompts", f"timm:{name}", **settings)


@pytest.mark.parametrize("kind", ["ViTMAEModel", "IJepaModel"])
def test_a_plain_transformer_takes_prompts(kind):
    saved(kind)
    assert trained("sprompts").acc == 100


def test_a_plugins_prompts_are_checked_too_and_adapters_need_no_such_check():
    @register_method("hinted")
    class Hinted(BackboneMethod):
        def grow(self, number):
            self.backbone.add_prompt(str(number), 2)

    saved("DINOv3ViTModel")
    with pytest.raises(Unsuited, match="takes no prompts"):
        trained("hinted")
    assert trained("duct").acc == 100


def test_a_stored_run_whose_prompts_are_now_refused_still_predicts(monkeypatch):
    saved("DINOv3ViTModel")
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(Backbone, "check_prompts", lambda _: None)
        matrix = trained("sprompts").matrix
    assert cltool.evaluate("run").matrix == matrix
    with pytest.raises(Unsuited, match="takes no prompts"):
        cltool.update("run", paint("garden", seed=5))
