from math import asinh, nan

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import assert_same, state
from own_data import table_run

import cltool
from cltool.data.manifest import Column, Inputs
from cltool.neural.networks.preprocess import CODE_WIDTH, Columns


def fitted(rows, *columns):
    scaling = Columns(Inputs(kind="table", shape=(len(columns),), dtype="float32", columns=columns))
    scaling.fit(torch.tensor(rows, dtype=torch.float32))
    return scaling


def test_a_number_by_hand_with_a_wild_value_among_the_fitted():
    scaling = fitted([[1], [2], [3], [4], [1e9]], Column(name="x"))
    assert scaling(torch.tensor([[3.0], [5]]))[:, 0].tolist() == pytest.approx([0, asinh(1.349)])


@pytest.mark.parametrize("first", [[0] * 5, [7e5] * 5, [0, 0, 0, 0, 1e-30], [nan] * 5, [-3e38, 3e38] * 2])
def test_whatever_the_first_domain_held_later_values_stay_small_and_in_order(first):
    scaling = fitted([[value] for value in first], Column(name="x"))
    scaling.extend(torch.tensor([[1.0], [2], [3]]))
    later = scaling(torch.tensor([[-3e38], [0], [3e38]]))[:, 0]
    assert later.abs().max() < 15
    assert later[0] < later[1] < later[2]


@pytest.mark.parametrize("before", [nan, 0, 4.999, 5, 1e4])
def test_a_column_gets_its_scale_when_it_first_varies_and_earlier_rows_stay_as_they_were(before):
    scaling = fitted([[before]] * 5, Column(name="x"))
    later = 5 + torch.linspace(-0.005, 0.005, 99)[:, None]
    assert not scaling(later).any()
    for domain in (torch.full((5, 1), before), later, 100 * later):
        scaling.extend(domain)
    assert scaling(later).std() > 0.5
    assert scaling(later).abs().max() < 3
    assert scaling(torch.tensor([[before]])) == 0


def test_thousands_of_categories_have_codes_of_their_own():
    scaling = fitted([[0], [1]], Column(name="c", categories=["a", "b"]))
    rows = torch.arange(3000.0)[:, None]
    before = scaling(rows[:1024])
    scaling.extend(rows)
    assert len(scaling(rows).unique(dim=0)) == 3000
    assert_same(scaling(rows[:1024]), before)


def month(seed, rows=600):
    random = np.random.default_rng(seed)
    return pd.DataFrame(random.normal(size=(rows, 2)), columns=["a", "b"]), random


def learned(method, first, settings=None, **predicted):
    stream = cltool.prepare("table", source=first, out="first.h5", **predicted).path
    cltool.train(method, "table", stream=stream, out="run", settings={"train.steps": 200} | (settings or {}))


@pytest.mark.parametrize("method", ["ranpac", "udil-plus"])
@pytest.mark.slow_after(1)
def test_a_column_that_was_constant_and_a_gap_that_comes_late_are_learned(method):
    def changed(seed):
        table, random = month(seed)
        level, is_gap = random.normal(size=len(table)), random.random(len(table)) < 0.3
        y = np.where(is_gap, "gap", np.where(level > 0, "high", "low"))
        return table.assign(b=table.b.mask(is_gap), level=900 + level / 100, y=y)

    first = month(0)[0].assign(level=0.0)
    learned(method, first.assign(y=np.where(first.a > 0, "high", "low")), label="y")
    cltool.update("run", changed(1).assign(a=lambda table: table.a + 9), no_default_gates=True)
    new = changed(2).assign(a=lambda table: table.a + 9)
    assert (cltool.predict("run", new).prediction == new.y).mean() > 0.9


@pytest.mark.parametrize("method", ["ranpac", "udil-plus"])
def test_an_absurd_target_spoils_neither_the_scale_nor_the_fit(method):
    def sales(seed):
        table, random = month(seed)
        return table.assign(y=60 + 10 * table.a + 5 * table.b + random.normal(size=len(table)))

    first = sales(0)
    first.loc[[3, 300, 400], "y"] = 9_999_999, -99_999, 9_999_999
    learned(method, first, target="y")
    assert (cltool.predict("run", sales(1)).prediction - sales(1).y).abs().mean() < 2.5


@pytest.mark.parametrize("method", ["ranpac", "udil-plus"])
@pytest.mark.parametrize(("statistic", "least", "most"), [("mean", 0.85, 1.15), ("median", -0.1, 0.65)])
@pytest.mark.slow_after(1)
def test_predictions_of_a_target_that_is_mostly_zero_add_up_to_its_total(method, statistic, least, most):
    table, random = month(0, 3000)
    table["y"] = (random.random(3000) < 0.25) * random.lognormal(3 + table.a / 2, 0.7)
    learned(method, table, {"train.statistic": statistic}, target="y")
    assert least < cltool.predict("run", table).prediction.sum() / table.y.sum() < most


def test_gaps_and_categories():
    columns = Column(name="x", gaps=True), Column(name="y"), Column(name="c", categories=["a"])
    scaling = fitted([[1, 1, 0], [nan, 2, 0], [3, 3, 0]], *columns)
    assert scaling(torch.full((1, 3), nan))[0].tolist() == [0, 0, 1] + [0] * CODE_WIDTH
    codes = scaling(torch.tensor([[2.0, 2, code] for code in range(100)]))[:, 3:]
    assert len(codes.unique(dim=0)) == 100
    assert codes.norm(dim=1).min() > 1


@pytest.mark.parametrize("method", ["joint", "clser"])
def test_scaling_comes_from_the_first_domain_alone_and_reaches_every_copy_of_the_model(method):
    table_run(method, (1, 2), {"train.steps": 1, "train.average": 0.9}, out="a")
    table_run("finetune", (1, 9), {"train.steps": 1}, out="b")
    expected = state("b")["method.model.preprocess.centre"]
    assert expected[1] == pytest.approx(100, abs=2)
    centres = [tensor for key, tensor in state("a").items() if key.endswith("preprocess.centre")]
    assert_same(centres, [expected] * (4 if method == "clser" else 2))
