from dataclasses import replace
from math import nan
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import (
    NUMBERS,
    PICTURES,
    SKETCHED,
    TASKS,
    make_domain,
    make_stream,
    make_task,
    make_trainer,
    state,
    train_small,
)
from own_data import QUICK, readings, table_run

import cltool
from cltool.config.methods import MemorySettings, UdilPlusSettings
from cltool.data.manifest import Column, Inputs
from cltool.errors import InputError
from cltool.neural.methods.base import Setup
from cltool.neural.methods.parts.samples import Domain, Samples
from cltool.neural.methods.udil.sketches import sketches_for

EXACT = {"memory.size": 0, "method.sketch_noise": 0, "method.sketch_batch_size": 20_000}
WIDE = Inputs(kind="numbers", shape=(20,), dtype="float32")
FEATURES = Inputs(kind="features", shape=(20,), dtype="float32")
AUTO = {"method.sketch_mb": "auto"}


def table_of(numbers, categories=0):
    columns = [Column(name=f"c{n}", categories=list("abc")) for n in range(categories)]
    columns += [Column(name=f"x{n}") for n in range(numbers)]
    return Inputs(kind="table", shape=(len(columns),), dtype="float32", columns=columns)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def domain_of(x, y=None, number=0, **options):
    y = torch.zeros(len(x)).long() if y is None else y
    return Domain(number, Samples.of(x, y), 1, 8, **options)


def sketched(domains, settings=None, inputs=NUMBERS, classes=3):
    """A method that has sketched the domains, and begun the last one again."""
    method = make_trainer("udil-plus", SKETCHED | EXACT | (settings or {}), inputs, classes).method
    for domain in domains:
        method.adopt(domain)
    method.begin(domains[-1])
    return method


def size(method):
    return sum(tensor.nbytes for tensor in method.sketches.state_dict().values())


def test_draws_have_each_classes_share_mean_and_covariance():
    y = (torch.arange(4000) < 1000).long()
    x = torch.stack([torch.randn(4, 4), torch.randn(4, 4)])[y] @ torch.randn(4000, 4, 1)
    x = x[..., 0] + 5 * y[:, None]
    drawn = sketched([domain_of(x, y)], {"method.sketch_parts": 1}).replay()
    assert drawn.y.float().mean() == pytest.approx(0.25, abs=0.01)
    for label in (0, 1):
        real, fake = x[y == label], drawn.x[drawn.y == label]
        torch.testing.assert_close(fake.mean(0), real.mean(0), atol=0.1, rtol=0)
        torch.testing.assert_close(fake.T.cov(), real.T.cov(), atol=0.25, rtol=0.05)


def test_draws_follow_the_class_weights():
    y = (torch.arange(400) < 40).long()
    domain = domain_of(torch.randn(400, 4), y, class_weights=torch.tensor([1.0, 9, 1]))
    assert sketched([domain]).replay().y.float().mean() == pytest.approx(0.5, abs=0.02)


def test_parts_keep_a_classes_clusters_apart():
    x = torch.randn(400, 4) / 10 + 10 * (torch.arange(400) % 2)[:, None]
    one, two = (sketched([domain_of(x)], {"method.sketch_parts": n}).replay().x[:, 0] for n in (1, 2))
    assert ((one - 5).abs() < 4).any()
    assert not ((two - 5).abs() < 4).any()


@pytest.mark.parametrize("draws", [2, 7, 300])
def test_draws_go_evenly_round_the_old_domains(draws):
    domains = [domain_of(torch.randn(20 * 3**n, 4) + 100 * n, number=n) for n in range(3)]
    method = sketched(domains, {"method.sketch_batch_size": draws})
    counts = torch.stack(
        [(method.replay().x[:, 0] / 100).round().long().bincount(minlength=3) for _ in range(50)]
    )
    assert (counts.amax(1) - counts.amin(1) <= 1).all()
    assert counts.float().mean(0).tolist() == pytest.approx([draws / 3] * 3, abs=0.25)


@pytest.mark.parametrize(("noise", "left"), [(0, 0), (0.5, 0.5)])
def test_the_current_batch_loses_what_draws_lack(noise, left):
    domain = domain_of(torch.randn(5000, 4) * torch.tensor([30, 20, 1, 1]) + 7)
    method = sketched([domain], {"method.sketch_directions": 2, "method.sketch_noise": noise})
    step = method.run_model(domain.samples, method.replay())
    current, drawn = step.split(step.x)
    torch.testing.assert_close(current[:, :2], domain.samples.x[:, :2], atol=0.05, rtol=0)
    for x in (current, drawn):
        assert x[:, 2:].std(0).tolist() == pytest.approx([left] * 2, abs=0.06)
        assert x[:, 2:].mean(0).tolist() == pytest.approx([7] * 2, abs=0.06)


def test_the_budget_holds_by_fewer_directions_and_then_by_fewer_domains(caplog):
    settings = {"method.sketch_mb": 0.01, "method.sketch_directions": 16, "method.sketch_parts": 1}
    method, ranks = make_trainer("udil-plus", SKETCHED | settings, WIDE).method, []
    for number in range(20):
        method.adopt(make_domain(number, count=90, inputs=WIDE))
        assert size(method) <= 10_000
        ranks.append(method.sketches.subspaces.axes.shape[1])
    assert ranks == sorted(ranks, reverse=True)
    assert (ranks[0], ranks[-1]) == (16, 8)
    # With 8 directions a subspace takes 360 bytes and each of its three parts 80, so 16 sketches fit.
    assert method.sketches.subspaces.domain.tolist() == list(range(4, 20))
    assert "that of domain 4 is dropped" in caplog.text


def test_the_stated_size_is_the_stored_size():
    sketches = (method := sketched([make_domain(0), make_domain(1)])).sketches
    tables = (sketches.subspaces, sketches.parts)
    assert size(method) == sum(len(table.domain) * table.row_bytes(4) for table in tables)


def test_a_dropped_directions_variance_joins_the_residual():
    x = torch.randn(5000, 4) * torch.tensor([30, 20, 3, 1])
    method = sketched([domain_of(x)], {"method.sketch_noise": 1, "method.sketch_parts": 1})
    method.sketches.subspaces.resize(2)
    method.sketches.parts.resize(2)
    method.begin(domain_of(x))
    assert method.replay().x.std(0).tolist() == pytest.approx([30, 20, 3, 1], rel=0.05)


def test_no_part_has_too_few_rows_and_a_rare_class_gets_none(caplog):
    x, y = torch.randn(109, 4), (torch.arange(109) < 9).long()
    x[-2:] += 1000
    parts = sketched([domain_of(x, y)]).sketches.parts
    assert (parts.count.min() >= 10, parts.count.sum(), parts.y.max()) == (True, 100, 0)
    assert "without a sketch of 1 of its classes" in caplog.text


def test_a_domain_too_small_for_a_sketch_is_learned_as_it_is(caplog):
    method = sketched([domain := make_domain(0, count=27)])
    assert (len(method.sketches), method.replay()) == (0, None)
    assert torch.equal(method.run_model(domain.samples, None).x, domain.samples.x)
    assert "Domain 1 goes without a sketch: method.sketch_least_rows is 10." in caplog.text


def test_a_subspace_does_not_span_its_few_rows():
    domain = domain_of(torch.randn(12, 20))
    passed = sketched([domain], inputs=WIDE).run_model(domain.samples, None).x
    assert (passed - domain.samples.x).norm(dim=1).min() > 0.5


def test_constant_inputs_are_drawn_as_they_are():
    drawn = sketched([domain_of(torch.full((40, 4), 3.0))], {"method.sketch_noise": 1}).replay()
    assert (drawn.x == 3).all()


def test_a_table_keeps_its_categories_and_gaps_in_their_shares():
    columns = [Column(name="x", gaps=True), Column(name="c", categories=list("abcde")), Column(name="z")]
    table = Inputs(kind="table", shape=(3,), dtype="float32", columns=columns)
    domain = domain_of(torch.tensor([[1, 0, 2], [nan, 4, 2], [1, 4, 2], [1, nan, 2]]).repeat(16, 1))
    method = sketched([domain], {"method.sketch_noise": 1}, table)
    x = method.replay().x
    assert x.isnan().float().mean(0).tolist() == pytest.approx([0.25, 0.25, 0], abs=0.02)
    assert x[:, 1].nan_to_num(-1).unique().tolist() == [-1, 0, 4]
    assert x.nanmean(0).tolist() == pytest.approx([1, 8 / 3, 2], abs=0.06)


@pytest.mark.parametrize("inputs", [table_of(20), FEATURES])
def test_columns_and_features_are_learned_whole(inputs):
    method = sketched([domain := domain_of(torch.randn(100, 20))], {"method.sketch_directions": 2}, inputs)
    assert torch.equal(method.run_model(domain.samples, None).x, domain.samples.x)


def test_directions_whose_variance_underflows_are_sketched():
    method = sketched([make_domain(0)])
    x = torch.randn(400, 1) * torch.tensor([1, 1e-25, 2e-25, 3e-25])
    subspace = method.subspace
    subspace.centre, subspace.directions = torch.zeros(4), torch.eye(4)
    method.sketches.add(domain_of(x, number=1), subspace)
    assert method.sketches.parts.mean.abs().max() < 5


def test_drawn_pixels_keep_their_mean_though_they_leave_their_range():
    x = 255 * (torch.rand(200, *PICTURES.shape) < 0.1).byte()
    drawn = (
        sketched([domain_of(x)], {"method.sketch_batch_size": 500, "method.sketch_noise": 1}, PICTURES)
        .replay()
        .x
    )
    assert drawn.shape[1:] == PICTURES.shape
    torch.testing.assert_close(torch.std_mean(drawn), torch.std_mean(x.float()), rtol=0.03, atol=0)


def test_a_draw_has_its_task():
    trainer = make_trainer("udil-plus", SKETCHED, PICTURES, 9, tasks=TASKS)
    for number in range(2):
        trainer.learn_domain(make_task(number))
    trainer.method.begin(make_task(2))
    replayed = trainer.method.replay()
    assert len(replayed) == len(trainer.method.views) + 8
    assert torch.equal(replayed.task, replayed.y // 3)


def test_a_draws_numeric_target_is_its_parts_mean():
    side = torch.arange(200) % 2
    domain = domain_of(torch.randn(200, 4) + 100 * side[:, None], 7.0 * side)
    drawn = sketched([domain], {"method.sketch_parts": 2}, classes=0).replay()
    assert torch.equal(drawn.y, 7.0 * (drawn.x[:, 0] > 50))


def test_sketches_hold_a_domain_without_any_memory():
    def kept(megabytes):
        settings = {"memory.size": 0, "method.anchor": 0, "method.labels": 1, "method.sketch_mb": megabytes}
        trainer = make_trainer("udil-plus", SKETCHED | settings | {"train.lr": 0.01})
        trainer.learn_domain(first := make_domain(0, count=300, steps=200))
        moved = replace(first.samples, x=first.samples.x + torch.tensor([9, 0, 0, 0]), y=2 - first.samples.y)
        trainer.learn_domain(replace(first, number=1, samples=moved))
        return (trainer.deployed.logits(first.samples.x).argmax(1) == first.samples.y).float().mean()

    assert kept(0) < 0.7 < 0.9 < kept(1)


def test_forget_erases_a_sketch_from_every_checkpoint():
    make_stream()
    train_small("udil-plus", SKETCHED)
    cltool.forget("run", 2)
    for learned, left in [(2, {0}), (3, {0, 2})]:
        saved = state("run", learned)
        for table in ("subspaces", "parts"):
            columns = {key.rpartition(".")[2]: saved[key] for key in saved if f"sketches.{table}" in key}
            assert set(columns["domain"].tolist()) == left
            assert {len(column) for column in columns.values()} == {len(columns["domain"])}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method.sketch_mb": 1e-5}, "too small: one domain's sketch takes"),
        ({"method.coefficients": "adaptive"}, "need method.sketch_mb=0"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        sketched([make_domain(0)], settings)


def test_tokens_are_refused_unless_nobody_asked_for_sketches():
    model = SimpleNamespace(inputs=Inputs(kind="tokens", shape=(8,), dtype="float32"))
    assert sketches_for(Setup(model, UdilPlusSettings(sketch_mb="auto"), MemorySettings())) is None
    with pytest.raises(InputError, match="takes tokens"):
        sketches_for(Setup(model, UdilPlusSettings(sketch_mb=1), MemorySettings()))


@pytest.mark.parametrize(
    ("inputs", "coefficients", "is_sketched"),
    [
        (table_of(4), "off", True),
        (FEATURES, "off", True),
        (table_of(4), "adaptive", False),
        (NUMBERS, "off", False),
        (PICTURES, "off", False),
    ],
)
def test_auto_follows_the_kind_of_input(inputs, coefficients, is_sketched):
    method = make_trainer("udil-plus", AUTO | {"method.coefficients": coefficients}, inputs).method
    assert (method.sketches is not None) == is_sketched


@pytest.mark.parametrize("memory", [0, 10])
@pytest.mark.parametrize(("rows", "categories", "cause"), [(9, 0, "least_rows"), (100, 3000, "too small")])
@pytest.mark.slow_after(1)
def test_auto_warns_of_a_missing_sketch_only_without_a_memory(memory, rows, categories, cause, caplog):
    x = torch.cat([torch.zeros(rows, categories), torch.randn(rows, 2)], 1)
    settings = AUTO | {"memory.size": memory, "method.anchor": 0}
    assert not sketched([domain_of(x)], settings, table_of(2, categories)).sketches
    assert (cause in caplog.text) == (not memory)


def test_the_table_preset_sketches_a_new_class_and_holds_the_old_ones_without_a_row():
    table_run("udil-plus", settings=QUICK | {"memory.size": 0})
    new = readings(3, rows=300, classes=("high", "low", "odd"))
    results = cltool.update("run", new)
    saved = {key.partition("sketches.")[2]: value for key, value in state("run").items()}
    assert saved["subspaces.domain"].tolist() == [0, 1, 2]
    assert set(saved["parts.y"][saved["parts.domain"] == 2].tolist()) == {0, 1, 2}
    old = [cltool.evaluate("run", readings(site, seed=1)).acc for site in (1, 2)]
    assert np.mean([*old, results.newest.acc]) > 80
