from math import asinh, nan

import pytest
import torch
from helpers import assert_same, state
from own_data import table_run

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
    later = fitted([[value] for value in first], Column(name="x"))(torch.tensor([[-3e38], [0], [3e38]]))[:, 0]
    assert later.abs().max() < 15
    assert later[0] < later[1] < later[2]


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
