"""HAT and AGS-CL, which protect whole units."""

from math import cosh

import numpy as np
import pytest
import torch
from helpers import (
    COSCL,
    PICTURES,
    TASKS,
    assert_same,
    make_domain,
    make_task,
    make_tasks,
    make_trainer,
    train_small,
)

import cltool
from cltool import InputError
from cltool.data.manifest import Inputs
from cltool.neural.methods.parts.optimizers import Sgd
from cltool.neural.networks.units import layers_of
from cltool.runs.loaded_run import LoadedRun

LARGE = Inputs(kind="image", shape=(64, 64, 3), dtype="uint8")
ENCODERS = {
    "mlp": (PICTURES, {}),
    "mlp learners, sgd": (PICTURES, {"model.learners": 2, "train.optimizer": "sgd", "train.momentum": 0.9}),
    "cnn": (PICTURES, {"model.encoder": "cnn", "model.channels": 4}),
    "gated cnn learners": (PICTURES, COSCL),
    "alexnet learners": (LARGE, {"model.encoder": "alexnet", "model.learners": 2, "model.learner_width": 1}),
}


def on_tasks(method, settings=None, inputs=PICTURES):
    return make_trainer(method, settings, inputs, 9, tasks=TASKS)


@pytest.mark.parametrize("encoder", ENCODERS)
def test_hat_keeps_old_tasks_outputs_exactly_even_under_weight_decay(encoder):
    inputs, settings = ENCODERS[encoder]
    trainer = on_tasks("hat", settings | {"train.weight_decay": 0.1}, inputs)
    model, tasks, outputs = trainer.deployed, [make_task(number, inputs) for number in range(3)], []
    model.attention.embedding.data.normal_()
    for task in tasks:
        before = [layer.rows() for layer in layers_of(model.encoder)]
        trainer.learn_domain(task)
        assert not torch.equal(layers_of(model.encoder)[-1].rows(), before[-1])
        outputs.append(model.logits(task.samples.x, task.samples.task))
    assert_same([model.logits(task.samples.x, task.samples.task) for task in tasks], outputs)


def test_hat_holds_just_the_weights_between_two_taken_units():
    method = on_tasks("hat", {"model.width": 2}).method
    method.taken.copy_(torch.tensor([1, 0, 0, 1]))
    method.begin(make_task(1))
    first, second = method.attention.layers
    for layer in (first, second):
        layer.set_rows(torch.full_like(layer.rows(), 7))
    method.locked.restore()
    assert (first.rows() != 7).all(1).tolist() == [True, False]
    assert (second.rows() != 7).tolist() == [[False, False, False], [True, False, True]]


def test_hat_pays_for_the_share_of_the_free_units_that_it_takes():
    method = on_tasks("hat", {"model.width": 2, "method.sparsity": 6}).method
    method.taken[0] = True
    method.attention.embedding.data[1] = torch.tensor([1, 1, 0, -1])
    method.begin(make_task(1))
    assert method.added_loss().item() == pytest.approx(6 * (1 + 0.5 + 0) / 3)


def test_hat_anneals_within_each_epoch():
    trainer, scales = on_tasks("hat", {"method.steepest": 100}), []
    trainer.deployed.register_forward_hook(lambda model, *_: scales.append(model.attention.annealed.item()))
    trainer.learn_domain(make_task(0, count=24, steps=7))
    assert scales == pytest.approx([0.01, 50.005, 100] * 2 + [100])


def test_hat_compensates_the_embeddings_gradient_and_clips_them():
    method = on_tasks("hat", {"method.steepest": 100}).method
    (e := method.attention.embedding).data.fill_(0.5)
    method.begin(make_task(0))
    method.attention.annealed.fill_(4)
    e.grad = torch.full_like(e, 0.001)
    e.grad[0, 1] = -1
    method.update(None, Sgd([e], 1.0))
    assert e[0, :2].tolist() == pytest.approx([0.5 - 0.001 * 100 * (cosh(2) + 1) / (4 * (cosh(0.5) + 1)), 6])


def test_hat_ends_well_above_chance_and_forgets_nothing():
    results = cltool.train("hat", "cifar100-sc-tiny", device="cpu")
    assert results.acc > 50
    assert results.bwt == 0


def test_an_exported_hat_model_has_its_tasks_masks():
    import onnxruntime

    make_tasks()
    train_small("hat", {"method.sparsity": 100, "train.lr": 0.1})
    cltool.export("run", out="model.onnx", task="2")
    samples = make_task(1).samples
    (probabilities,) = onnxruntime.InferenceSession("model.onnx").run(
        ["probabilities"], {"inputs": samples.x.numpy()}
    )
    model = LoadedRun.open("run").learner.trainer.deployed
    assert (model.attention.embedding[1] < 0).any()
    np.testing.assert_allclose(probabilities, model.logits(samples.x, samples.task).softmax(1), atol=1e-5)


def test_hat_refuses_a_stream_of_domains():
    with pytest.raises(InputError, match="unknown at test time"):
        make_trainer("hat")


@pytest.mark.parametrize("method", ["hat", "agscl"])
@pytest.mark.parametrize(
    "settings", [{"model.encoder": "wrn"}, {"model.encoder": "small-cnn"}, {"model.depth": 0}]
)
def test_an_encoder_without_plain_layers_is_refused(method, settings):
    with pytest.raises(InputError, match=f"{method} protects single units"):
        on_tasks(method, settings)


def test_the_proximal_step_by_hand():
    method = make_trainer("agscl", {"model.width": 4, "model.depth": 1, "method.strength": 40}).method
    (layer,) = method.layers
    method.importance.copy_(torch.tensor([0, 0, 0.5, 2]))
    layer.set_rows(torch.ones(4, 5))
    method.begin(make_domain(1))
    moved = torch.tensor([3.0, 0, 0, 0, 4])
    layer.set_rows(torch.stack([moved, moved / 10, 1 + moved, 1 + moved]))
    method.end_epoch(Sgd(method.parameters(), 0.1))  # ημ = 1 and ηλΩ = 2 and 8, against lengths of 5
    torch.testing.assert_close(
        layer.rows(), torch.stack([0.8 * moved, 0 * moved, 1 + 0.6 * moved, 1 + 0 * moved])
    )


def test_importance_is_a_decaying_sum_of_mean_activations():
    method, domain = make_trainer("agscl", {"model.depth": 1}).method, make_domain(0)
    method.importance.fill_(1)
    method.end(domain)
    torch.testing.assert_close(method.importance, 0.9 + method.model.features(domain.samples.x).mean(0))


@pytest.mark.parametrize("encoder", ENCODERS)
def test_unused_units_are_cut_off_and_reborn_and_stay_apart_from_the_used_ones(encoder):
    inputs, settings = ENCODERS[encoder]
    trainer = on_tasks("agscl", settings | {"method.rebirth": 1, "method.strength": 1e12}, inputs)
    method, task = trainer.method, make_task(0, inputs)
    for layer in method.layers:
        layer.set_rows(layer.rows() * (torch.arange(layer.units) % 4 > 0)[:, None])
    before = method.model.logits(task.samples.x, task.samples.task)
    method.end(task)
    first = method.layers[0]
    assert first.rows()[0].all()
    torch.testing.assert_close(method.model.logits(task.samples.x, task.samples.task), before)
    was_unused = (method.importance == 0).split(method.sizes)
    method.begin(later := make_task(1, inputs))
    method.end_epoch = lambda optimizer: None
    trainer.loop.run(later, trainer.batches(later), lambda steps: None)
    for layer, below, unused in zip(method.layers[1:], was_unused, was_unused[1:], strict=False):
        assert not layer.rows()[layer.by_source(below, False) & ~unused[:, None]].any()
