"""CoSCL's model."""

from math import log

import pytest
import torch
from helpers import COSCL, NUMBERS, PICTURES, TASKS, assert_same, make_domain, make_task, make_trainer
from torch import nn
from torch.nn import functional as F
from torchvision.models import alexnet

from cltool import InputError
from cltool.config.networks import ModelSettings
from cltool.config.presets import load_preset, resolve
from cltool.config.registry import find_method
from cltool.data.manifest import Inputs
from cltool.neural.encoders.convolutional import AlexNet, Cnn
from cltool.neural.encoders.learners import GroupedMLP
from cltool.neural.encoders.residual import CifarResNet, WideResNet
from cltool.neural.methods.parts.fisher import diagonal_fisher
from cltool.neural.networks.coscl import TaskGates, cooperation_loss
from cltool.neural.networks.network import Network

CIFAR = Inputs(kind="image", shape=(32, 32, 3), dtype="uint8")
TWENTY_TASKS = torch.arange(100).view(20, 5).tolist()


def size(model):
    return sum(weight.numel() for weight in model.parameters())


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ({"encoder": "cnn"}, 837_252),
        ({"encoder": "cnn", "learners": 5, "gates": False}, 773_260),
        ({"encoder": "cnn", "learners": 5}, 798_860),
        ({"encoder": "wrn"}, 1_479_220),
        ({"encoder": "wrn", "learners": 5, "gates": False}, 1_421_600),
    ],
)
def test_the_published_parameter_counts(settings, count):
    assert size(Network(ModelSettings(**settings), CIFAR, 100, tasks=TWENTY_TASKS)) == count


@pytest.mark.parametrize("preset", ["cub", "tiny-imagenet"])
@pytest.mark.parametrize(("learners", "count"), [(1, 57_823_240), (5, 57_230_190)])
def test_the_published_sizes_of_alexnet(preset, learners, count):
    settings = resolve(load_preset(preset), find_method("ewc"), {"model.learners": learners})
    inputs = Inputs(kind="image", shape=(settings.stream.size, settings.stream.size, 3), dtype="uint8")
    with torch.device("meta"):
        model = Network(settings.model, inputs, 200, tasks=[range(n, n + 20) for n in range(0, 200, 20)])
    assert size(model) == count


@pytest.mark.parametrize("side", [64, 128, 224])
def test_alexnet_equals_torchvisions(side):
    ours, theirs = (
        AlexNet((side, side, 3), ModelSettings(encoder="alexnet", channels=2)).eval(),
        alexnet_like(2),
    )
    for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        other.data = mine.data.reshape(other.shape)
    x = torch.randn(2, side, side, 3)
    torch.testing.assert_close(ours(x)[0], theirs(x.permute(0, 3, 1, 2)))


def alexnet_like(n):
    with torch.device("meta"):
        model = alexnet().eval()
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            outputs, inputs, *kernel = layer.weight.shape
            shape = outputs * n // 64, inputs if inputs == 3 else inputs * n // 64, *kernel
            layer.weight, layer.bias = nn.Parameter(torch.empty(shape)), nn.Parameter(torch.empty(shape[0]))
    del model.classifier[-1]
    return model


def test_the_small_image_resnet_has_the_usual_size():
    assert size(CifarResNet((32, 32, 3), ModelSettings(encoder="resnet18-cifar", channels=64))) == 11_168_832


def test_learners_are_the_widest_that_fit_the_single_networks_budget():
    single, five = (Network(ModelSettings(width=64, learners=count), PICTURES, 3) for count in (1, 5))
    wider = Network(ModelSettings(learners=5, learner_width=five.encoder.width + 1), PICTURES, 3)
    assert size(five) <= size(single) < size(wider)


def test_the_cooperation_loss_by_hand():
    logits = torch.tensor([[[0.5, 0.5]], [[0.75, 0.25]]]).log().requires_grad_()
    (loss := cooperation_loss(logits)).sum().backward()
    assert loss.item() == pytest.approx(log(3) / 4)
    assert logits.grad[0, 0].tolist() == pytest.approx([-0.25, 0.25])
    assert cooperation_loss(logits[:1]).item() == 0
    assert cooperation_loss(logits[1:].expand(5, 1, 2)).item() == pytest.approx(0, abs=1e-6)


def test_the_learners_logits_add_up_to_the_ensembles():
    model = make_trainer("finetune", COSCL, PICTURES, 9, tasks=TASKS).deployed
    model.head.bias.data.normal_()
    samples = make_task(1).samples
    task = model.tasks_of(samples.y)
    whole, parts = model.logits(samples.x, task), model.learners_logits(samples.x, task)
    torch.testing.assert_close(parts.sum(1)[:, 3:6], (whole + 4 * model.head.bias)[:, 3:6])
    assert (whole.softmax(1)[:, 3:6].sum(1) > 0.9999).all()


@pytest.mark.parametrize(
    "build",
    [
        lambda count: GroupedMLP(192, 4, 3, count, leak=0.1),
        lambda count: Cnn((8, 8, 3), ModelSettings(encoder="cnn", channels=2, learners=count)),
        lambda count: WideResNet((8, 8, 3), ModelSettings(encoder="cnn", channels=2, learners=count)),
        lambda count: CifarResNet((8, 8, 3), ModelSettings(encoder="cnn", channels=2, learners=count)),
    ],
    ids=["mlp", "cnn", "wrn", "resnet"],
)
def test_the_grouped_network_equals_its_learners_run_apart(build):
    grouped, alone, x = build(3).eval(), build(1).eval(), torch.randn(4, 8, 8, 3)
    for number, features in enumerate(grouped(x)):
        parts = {
            key: value.chunk(3)[number] if value.dim() else value
            for key, value in grouped.state_dict().items()
        }
        alone.load_state_dict(parts)
        torch.testing.assert_close(alone(x)[0], features)


def test_a_learner_starts_as_a_network_of_its_own_width_would():
    torch.manual_seed(0)
    mlp = GroupedMLP(100, 200, 2, 5)
    assert mlp.first.weight.std().item() == pytest.approx((2 / 300) ** 0.5, rel=0.02)
    assert mlp.layers[0].weight.std().item() == pytest.approx((2 / 400) ** 0.5, rel=0.02)
    dense = Cnn((32, 32, 3), ModelSettings(encoder="cnn", learners=5, learner_width=8)).dense
    assert dense.weight.std().item() == pytest.approx(nn.Linear(512, 256).weight.std().item(), rel=0.02)


def test_gates_start_nearly_all_shut_or_open():
    torch.manual_seed(0)
    gates = TaskGates(20, 5, 256)(torch.ones(5, 20, 256), torch.arange(20))
    assert ((gates < 0.01) | (gates > 0.99)).float().mean().item() == pytest.approx(0.963, abs=0.005)


def test_a_task_leaves_the_other_heads_and_gates_alone():
    trainer = make_trainer("finetune", COSCL, PICTURES, 9, tasks=TASKS)
    head, gates = trainer.deployed.head.weight, trainer.deployed.gates.weight
    old_head, old_gates = head.clone(), gates.clone()
    trainer.learn_domain(make_task(1))
    assert (head != old_head).any(1).tolist() == [False] * 3 + [True] * 3 + [False] * 3
    assert (gates != old_gates).flatten(1).any(1).tolist() == [False, True, False]


def test_one_learner_is_the_plain_network_and_domains_have_no_gates():
    def weights(settings):
        trainer = make_trainer("finetune", settings)
        trainer.learn_domain(make_domain(0))
        return trainer.state_dict()

    assert_same(weights({"model.cooperation": 5, "model.gates": False}), weights({}))
    assert not any("gates" in key for key in weights({"model.learners": 2}))


def test_cooperation_draws_the_learners_together():
    def disagreement(weight):
        trainer = make_trainer(
            "finetune", {"model.learners": 3, "model.width": 32, "model.cooperation": weight}
        )
        trainer.learn_domain(domain := make_domain(1, steps=80))
        return cooperation_loss(trainer.deployed.learners_logits(domain.samples.x).transpose(0, 1)).mean()

    assert disagreement(1) < disagreement(0) / 3


def test_the_fisher_of_grouped_layers_is_the_mean_over_single_samples():
    model, samples = make_trainer("oewc", {"model.learners": 3}).deployed.eval(), make_domain(0).samples
    losses = F.cross_entropy(model(samples.x).logits, samples.y, reduction="none")
    gradients = [torch.autograd.grad(loss, list(model.parameters()), retain_graph=True) for loss in losses]
    expected = [torch.stack(each).square().mean(0) for each in zip(*gradients, strict=True)]
    torch.testing.assert_close(diagonal_fisher(model, samples, "empirical"), expected)


@pytest.mark.parametrize(
    ("method", "settings", "inputs", "message"),
    [
        ("er", {"model.encoder": "resnet18"}, PICTURES, "needs cnn, wrn"),
        ("er", {"model.depth": 0}, NUMBERS, "hidden layer"),
        ("er", {"model.width": 2}, NUMBERS, "do not fit"),
        ("er", {"model.encoder": "wrn"}, NUMBERS, "stream of images"),
        ("er", {"model.encoder": "cnn", "model.resolution": 4}, PICTURES, "8 pixels"),
        ("er", {"model.encoder": "alexnet"}, PICTURES, "63 pixels"),
        ("ranpac", {}, NUMBERS, "no use"),
    ],
)
def test_what_cannot_be_built_is_named(method, settings, inputs, message):
    with pytest.raises(InputError, match=message):
        make_trainer(method, {"model.learners": 5} | settings, inputs)
