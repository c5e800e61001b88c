"""UDIL's losses against cases worked by hand, and against the formulas written out naively."""

from copy import deepcopy
from dataclasses import replace
from math import exp, log, sqrt

import pytest
import torch
from helpers import assert_same, make_domain, make_pass, make_trainer
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector

from cltool.config.presets import load_preset, resolve
from cltool.config.registry import find_method
from cltool.neural.methods.parts.optimizers import Adam, Sgd
from cltool.neural.methods.parts.teacher import Teacher
from cltool.neural.methods.udil.contrastive import contrastive_loss
from cltool.neural.methods.udil.fixed import fixed_coefficients
from cltool.neural.training import products
from cltool.neural.training.flops import FlopCounter

PLAIN = {
    "adversarial": 0,
    "feature_anchor": 0,
    "contrastive": 0,
    "kd_threshold": None,
    "normalise_beta": False,
    "confidence_target": False,
}
LN3 = log(3)  # logits (ln 3, 0) are the probabilities (¾, ¼)
LIKELY, UNLIKELY = log(4 / 3), log(4)


def udil(classes=3, replay="all", **settings):
    given = {f"method.{key}": value for key, value in (PLAIN | settings).items()}
    return make_trainer("udil", given | {"memory.batch_size": replay}, classes=classes)


def by_hand(domain_logits=((0, LN3), (LN3, 0), (LN3, 0), (LN3, 0)), **settings):
    """Domain 2 of 100 samples, with (α, β, γ) = (0.2, 0.3, 0.5), two current rows and two stored ones."""
    method = udil(classes=2, **settings).method
    method.end(make_domain(0, count=2, classes=2))
    method.begin(replace(make_domain(1, count=100, classes=2), batch_size=2))
    method.past.bound.logits.data = torch.tensor([[0.2], [0.3], [0.5]]).log()
    method.discriminator.forward = lambda features: torch.tensor(domain_logits).float()
    # The model says class 0 for every row; the teacher says 0, 1, 1, 1; the labels are 0, 0, 0, 1.
    teacher = torch.tensor([[LN3, 0], [0, LN3], [0, LN3], [0, LN3]]), torch.tensor([[1.0, 2], [0, 1]])
    step = make_pass([[LN3, 0]] * 4, [0, 0, 0, 1], current=2, slots=[0, 1], features=torch.zeros(4, 2))
    return method.losses(step, replace(method.past, teacher=lambda step: teacher))


AGREE, DISAGREE = 0.75 * LIKELY + 0.25 * UNLIKELY, 0.25 * LIKELY + 0.75 * UNLIKELY
KD_BATCH = (AGREE + DISAGREE) / 2
V_L = LIKELY + 0.3 * KD_BATCH + 0.5 * (LIKELY + UNLIKELY) / 2 + 0.2 * DISAGREE
V_D = 0.3 * (LIKELY + UNLIKELY) / 2 + 0.3 * LIKELY


def test_the_three_losses():
    losses = by_hand(complexity=2)
    assert losses.model.item() == pytest.approx(V_L)
    assert losses.discriminator.item() == pytest.approx(V_D)
    # err = ½, dis(M) = 1, dis(B) = ½, err_H = ½, and the discriminator misses half of B: div = 1.
    errors = 0.5 * 0.5 + 0.2 * 1 + 0.3 * 0.5 + 0.3 * 1 / 2 + (0.2 + 0.3) * 0.5
    assert losses.bound.item() == pytest.approx(errors + 2 * sqrt(1.3**2 / 100 + 0.7**2 / 2))


@pytest.mark.parametrize(
    ("settings", "change"),
    [
        ({"adversarial": 2}, -2 * V_D),
        ({"adversarial": 2, "normalise_beta": True}, -2 * V_D / 0.3),
        ({"adversarial": 2, "confidence_target": True}, -2 * 0.6 * LIKELY),
        ({"feature_anchor": 10}, 10 * (5 + 1) / 2),
        ({"kd_threshold": KD_BATCH - 0.01}, -0.3 * KD_BATCH),
        ({"kd_threshold": KD_BATCH + 0.01}, 0),
        # All distances are 0. A row of the batch weighs ½, and the lone row of class 1 is no anchor.
        ({"contrastive": 4}, 4 * (log(2.5) + log(2)) / 2),
    ],
)
def test_each_addition(settings, change):
    assert by_hand(**settings).model.item() == pytest.approx(V_L + change, abs=1e-5)


def test_a_discriminator_at_chance_means_no_divergence_and_a_perfect_one_two():
    says_old, says_new = (1, 0), (0, 1)
    always_old, always_new, wrong, perfect = (
        by_hand([batch] * 2 + [memory] * 2, complexity=0).bound.item()
        for batch, memory in [
            (says_old, says_old),
            (says_new, says_new),
            (says_old, says_new),
            (says_new, says_old),
        ]
    )
    assert always_old == always_new == wrong == pytest.approx(0.85)
    assert perfect == pytest.approx(0.85 + 0.3 * 2 / 2)


def third_domain(**settings):
    trainer = udil(**settings)
    trainer.learn_domain(make_domain(0))
    trainer.learn_domain(make_domain(1, count=5))
    trainer.method.begin(domain := make_domain(2))
    trainer.method.past.bound.logits.data = torch.tensor([[0.3, -1], [1, 0], [-0.5, 0.4]])
    return trainer.method, domain.samples.take(torch.arange(8))


def test_each_loss_moves_only_its_own_parameters_by_the_papers_gradient():
    method, batch = third_domain(adversarial=0.7)
    model, discriminator, memory = deepcopy(method.model), deepcopy(method.discriminator), method.memory
    alpha, beta, gamma = method.past.bound.coefficients().detach()

    def kd(x):
        return F.cross_entropy(model(x).logits, method.model.logits(x).softmax(1))

    def ce_d(x, domain):
        return F.cross_entropy(discriminator(model(x).features), torch.full([len(x)], domain))

    v_l = F.cross_entropy(model(batch.x).logits, batch.y) + beta.sum() * kd(batch.x)
    v_d = beta.sum() * ce_d(batch.x, 2)
    for i in range(2):
        x, y = memory.x[memory.domain == i], memory.y[memory.domain == i]
        v_l = v_l + gamma[i] * F.cross_entropy(model(x).logits, y) + alpha[i] * kd(x)
        v_d = v_d + beta[i] * ce_d(x, i)
    expected = [
        *torch.autograd.grad(v_l - 0.7 * v_d, list(model.parameters()), retain_graph=True),
        *torch.autograd.grad(v_d, list(discriminator.parameters())),
    ]

    method.past = replace(method.past, discriminator_optimizer=Sgd(method.discriminator.parameters(), lr=1))
    method.step(batch, Sgd(method.model.parameters(), lr=1))
    before, after = [*model.parameters(), *discriminator.parameters()], list(method.parameters())
    moved = [(old - new).detach() for old, new in zip(before, after, strict=True)]
    torch.testing.assert_close(moved, expected, atol=1e-5, rtol=1e-4)


def test_a_small_replay_batch_estimates_the_whole_memorys_loss():
    def mean_loss(replay, draws):
        method, batch = third_domain()
        method.memory.settings = method.memory.settings.model_copy(update={"batch_size": replay})
        method.begin(make_domain(2))
        steps = (method.run_model(batch, method.replay()) for _ in range(draws))
        return sum(method.losses(step, method.past).model.item() for step in steps) / draws

    torch.manual_seed(0)
    assert mean_loss(3, draws=600) == pytest.approx(mean_loss("all", draws=1), rel=0.04)


@pytest.mark.parametrize(("complexity", "distils"), [(0, False), (1000, True)])
def test_the_complexity_term_moves_weight_off_a_small_memory(complexity, distils):
    trainer = udil(complexity=complexity, coefficient_lr=0.1)
    for number in range(2):
        trainer.learn_domain(make_domain(number, count=1000, steps=60))
    coefficients = trainer.method.details()["coefficients"]
    assert (coefficients["beta"][0] > 0.5) == distils
    assert sum(coefficients[name][0] for name in ("alpha", "beta", "gamma")) == pytest.approx(1)


@pytest.mark.parametrize(("restart", "steps"), [(False, {12}), (True, {6})])
def test_the_discriminator_gains_an_output_a_domain_and_its_adam_carries_on(restart, steps):
    trainer = udil(discriminator_restart=restart)
    for number in range(3):
        trainer.learn_domain(make_domain(number))
    assert len(trainer.method.discriminator.head) == 3
    assert {
        state.steps.item() for state in trainer.method.past.discriminator_optimizer.moments.values()
    } == steps


def test_a_cached_teacher_equals_a_live_one_and_neither_follows_the_model():
    method, batch = third_domain(replay=4)
    cached, live = Teacher(method.model, make_domain(2), method.memory.x), Teacher(method.model)
    step = method.run_model(batch, method.replay())
    before = live(step)
    method.step(batch, Sgd(method.model.parameters(), lr=1))
    assert cached.domain_logits is not None
    assert_same(live(step), before)
    torch.testing.assert_close(cached(step), before)


def test_contrastive_by_hand():
    # Squared distances over 0.07: 1 between the class mates, and 4 and 1 from them to the third row.
    features = sqrt(0.07) * torch.tensor([[0.0], [1], [2]])
    first, second = log(1e-6 + exp(-1) + exp(-4)) + 1, log(1e-6 + 2 * exp(-1)) + 1
    loss = contrastive_loss(features, torch.tensor([0, 0, 1]), torch.ones(3))
    assert loss.item() == pytest.approx((first + second) / 2, abs=1e-5)


@pytest.mark.parametrize("scale", [0.1, 0.5, 5])
def test_the_contrastive_gradient_is_the_losss_own(scale):
    torch.manual_seed(0)
    features = (scale * torch.randn(7, 3, dtype=torch.float64)).requires_grad_()
    labels, weights = torch.tensor([0, 0, 0, 1, 1, 2, 1]), torch.rand(7, dtype=torch.float64)
    assert torch.autograd.gradcheck(lambda f: contrastive_loss(f, labels, weights), features)


def test_contrastive_without_class_mates_is_zero():
    features = torch.randn(3, 2, requires_grad=True)
    loss = contrastive_loss(features, torch.arange(3), torch.ones(3))
    loss.backward()
    assert loss == 0
    assert not features.grad.any()


FIXED = {
    "lwf": (0, 1, 0),
    "er": (0, 0, 1),
    "derpp": (1 / 2, 0, 1 / 2),
    "icarl": (1, 0, 0),
    "clser": (1 / 2, 0, 1 / 2),
    "esmer": (0.20901, 0, 0.79099),
    "bic": (2 / 5, 2 / 5, 1 / 5),
}


@pytest.mark.parametrize("name", FIXED)
def test_fixed_coefficients_stay_at_their_column_of_the_table(name):
    trainer = udil(coefficients=name, adversarial=1, normalise_beta=True)
    for number in range(3):
        trainer.learn_domain(make_domain(number))
    found = trainer.method.details()["coefficients"]
    for key, expected in zip(("alpha", "beta", "gamma"), FIXED[name], strict=True):
        assert found[key] == pytest.approx([expected] * 2, abs=1e-5)


@pytest.mark.parametrize("complexity", [0, 1, 10, 100])
@pytest.mark.parametrize("seed", range(3))
def test_the_bounds_minimum_is_never_above_a_fixed_choice(seed, complexity):
    bound = third_domain(complexity=complexity)[0].past.bound
    costs = 2 * torch.rand(3, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))

    # α and γ enter linearly and alike, so the cheaper takes what β leaves: a convex problem in β alone.
    def value(beta):
        alpha_is_cheaper = costs[0] < costs[2]
        coefficients = [(1 - beta) * alpha_is_cheaper, beta, (1 - beta) * ~alpha_is_cheaper]
        return bound.value(torch.stack(coefficients), costs)

    beta = torch.full([2], 0.5, dtype=torch.float64)
    for _ in range(300):
        (slope,) = torch.autograd.grad(value(beta.requires_grad_()), beta)
        beta = (beta.detach() - slope / (1 + complexity)).clamp(0, 1)
    for name in FIXED:
        fixed = torch.tensor(fixed_coefficients(name, t=3), dtype=torch.float64)[:, None].expand(3, 2)
        assert value(beta) <= bound.value(fixed, costs) + 1e-6


AUTHORS = {
    "two_updates": True,
    "adversarial": 2,
    "feature_anchor": 5,
    "contrastive": 0.01,
    "kd_threshold": 2,
    "normalise_beta": True,
    "confidence_target": True,
    "coefficients": "bic",  # which holds α, β and γ above 0, and spares the transcription the bound
    "discriminator_restart": True,
}


def transcribed_updates(method, batches, lr):
    """Take the authors' two updates on each batch, with copies of the networks and with torch's own Adam."""
    model, teacher, discriminator = map(deepcopy, [method.model, method.model, method.discriminator])
    memory = method.memory
    alpha, beta, gamma = fixed_coefficients("bic", t=3)
    adam = torch.optim.Adam(model.parameters(), lr)
    of_discriminator = torch.optim.Adam(discriminator.parameters(), method.settings.discriminator_lr)
    old = [(memory.x[memory.domain == i], memory.y[memory.domain == i]) for i in range(2)]

    def kd(x):
        return F.cross_entropy(model(x).logits, teacher.logits(x).softmax(1))

    def ce_d(features, domain=None):
        logits = discriminator(features)
        return F.cross_entropy(
            logits, logits.argmax(1) if domain is None else torch.full([len(logits)], domain)
        )

    for batch in batches:
        first = F.cross_entropy(model(batch.x).logits, batch.y) + 2 * beta * kd(batch.x) * (kd(batch.x) < 2)
        for x, y in old:
            first = first + gamma * F.cross_entropy(model(x).logits, y) + alpha * kd(x)
        features = model(torch.cat([batch.x, memory.x])).features
        first = first + 0.01 * contrastive_loss(features, torch.cat([batch.y, memory.y]), method.row_weights)
        adam.zero_grad(set_to_none=False)
        first.backward()
        adam.step()

        current = model(batch.x).features
        replayed = [model(x).features for x, _ in old]
        drift = (model(memory.x).features - teacher.features(memory.x)).square().sum(1).mean()
        second = 5 * drift - 2 * (ce_d(current) + sum(map(ce_d, replayed)) / 2)
        adam.zero_grad(set_to_none=False)
        second.backward()
        adam.step()

        of_discriminator.zero_grad()
        (
            ce_d(current.detach(), 2) + sum(ce_d(each.detach(), i) for i, each in enumerate(replayed)) / 2
        ).backward()
        of_discriminator.step()
    return [*model.parameters(), *discriminator.parameters()]


@pytest.mark.parametrize("two_updates", [True, False])
def test_twenty_steps_equal_a_plain_transcription_of_the_authors_two_updates(two_updates):
    trainer = udil(**AUTHORS | {"two_updates": two_updates})
    for number in range(2):
        trainer.learn_domain(make_domain(number))
    method = trainer.method
    torch.manual_seed(0)
    method.begin(domain := make_domain(2))
    batches = 4 * list(domain.samples.batches(8))
    start = parameters_to_vector(method.parameters())
    expected = parameters_to_vector(transcribed_updates(method, batches, lr=1e-3))

    optimizer = Adam(method.model.parameters(), lr=1e-3)
    for batch in batches:
        method.step(batch, optimizer)
    error = (parameters_to_vector(method.parameters()) - expected).norm() / (expected - start).norm()
    assert error < 1e-3 if two_updates else error > 0.1


@pytest.mark.parametrize("preset", ["rmnist", "pmnist", "core50"])
def test_the_papers_presets_take_two_updates_and_their_fast_forms_one(preset):
    assert resolve(load_preset(preset), find_method("udil")).method.two_updates
    assert not resolve(load_preset(f"{preset}-fast"), find_method("udil")).method.two_updates


@pytest.fixture
def all_products_are_large(monkeypatch):
    monkeypatch.setattr(products, "MIN_MULTIPLICATIONS", 0)
    monkeypatch.setattr(products, "MIN_SIDE", 1)


@pytest.mark.usefixtures("all_products_are_large")
@pytest.mark.parametrize("two_updates", [True, False])
@pytest.mark.parametrize(("way", "kernel"), [("sparse", "embedding_bag"), ("onednn", "mkldnn_linear")])
def test_faster_products_give_the_same_step_and_the_same_count_of_operations(
    two_updates, way, kernel, monkeypatch
):
    def stepped(is_faster):
        monkeypatch.setattr(products, "prefers_sparse", lambda: False)
        monkeypatch.setattr(products, "prefers_onednn", lambda: False)
        torch.manual_seed(0)
        method, batch = third_domain(**AUTHORS | {"two_updates": two_updates})
        method.bfloat16_products = False
        monkeypatch.setattr(products, f"prefers_{way}", lambda: is_faster)
        with (counter := FlopCounter()), torch.profiler.profile() as profile:
            method.step(batch, Sgd(method.model.parameters(), lr=0.01))
        assert any(kernel in event.name for event in profile.events()) == is_faster
        return list(method.parameters()), counter.total

    if way == "onednn" and not torch.backends.mkldnn.is_available():
        pytest.skip("this build of torch has no oneDNN")
    monkeypatch.setattr(products, "MAX_DENSITY", 0.9)
    (plain, plain_flops), (fast, fast_flops) = map(stepped, [False, True])
    torch.testing.assert_close(fast, plain, atol=1e-4, rtol=1e-3)
    assert fast_flops == plain_flops


@pytest.mark.usefixtures("all_products_are_large")
@pytest.mark.parametrize(
    ("is_native", "precision", "two_updates", "is_rounded"),
    [
        (True, "mixed", True, True),
        (False, "mixed", True, False),
        (True, "full", True, False),
        (True, "mixed", False, False),
    ],
)
def test_only_two_updates_in_mixed_precision_use_native_bfloat16(
    is_native, precision, two_updates, is_rounded, monkeypatch
):
    def weights(is_native):
        monkeypatch.setattr("cltool.neural.training.device._cpu_has_bfloat16", lambda: is_native)
        trainer = make_trainer("udil", {"method.two_updates": two_updates, "train.precision": precision})
        for number in range(2):
            trainer.learn_domain(make_domain(number))
        return parameters_to_vector(trainer.method.parameters())

    assert torch.equal(weights(is_native), weights(False)) != is_rounded


@pytest.mark.usefixtures("all_products_are_large")
@pytest.mark.parametrize("is_teacher_cached", [True, False])
def test_bfloat16_products_leave_no_rounding_error_in_the_feature_anchor(is_teacher_cached):
    def loss(feature_anchor):
        method, batch = third_domain(two_updates=True, feature_anchor=0)
        method.bfloat16_products = True
        method.settings = method.settings.model_copy(update={"feature_anchor": feature_anchor})
        if not is_teacher_cached:
            method.past = replace(method.past, teacher=Teacher(method.model))
        return method.step(batch, Sgd(method.model.parameters(), lr=0)).item()

    # The model still equals its teacher, so even a huge weight on their distance adds nothing.
    assert loss(1e6) == pytest.approx(loss(0), abs=1e-3)
