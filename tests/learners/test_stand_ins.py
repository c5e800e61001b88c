import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from cltool.data.alignment import aligned
from cltool.data.manifest import Inputs
from cltool.learners.stand_ins import StandIns, make_stand_ins
from tests.learners.made_up import INPUTS, reordered, table

CLASSES = ["no", "yes"]


def test_they_depend_on_names_and_not_on_order():
    x, y = table(400)
    first = make_stand_ins(x, y, INPUTS, CLASSES, 0).to_arrays()
    other_x, other_inputs = reordered(x)
    second = make_stand_ins(other_x, 2 - y, other_inputs, ["unseen", "yes", "no"], 0).to_arrays()
    for name, array in first.items():
        np.testing.assert_array_equal(array, second[name])


@pytest.mark.parametrize("rows", [10, 25, 400])
def test_they_hold_no_real_value_and_no_extreme(rows):
    x, y = table(rows, classes=0)
    made = make_stand_ins(x, y, INPUTS, [], 0)
    back = aligned(made.x, made.inputs, INPUTS)
    for fake, real in (back[:, 0], x[:, 0]), (back[:, 2], x[:, 2]), (made.expected([]), y):
        assert not np.isin(fake, real).any()
        assert real.min() < fake.min() < fake.max() < real.max()
    assert b"example.org" not in made.to_arrays()["names"].tobytes()


def test_a_tiny_domain_has_none():
    assert make_stand_ins(*table(9), INPUTS, CLASSES, 0) is None


def test_a_class_of_one_row_points_nowhere():
    x, y = table(400)
    y[7] = 2
    chances = make_stand_ins(x, y, INPUTS, [*CLASSES, "lone"], 0).expected(["lone", "no", "yes"])
    assert chances[:, 0].max() < 0.03
    other = y.copy()
    other[[7, 8]] = y[8], 2
    moved = make_stand_ins(x, other, INPUTS, [*CLASSES, "lone"], 0).expected(["lone"])
    assert moved.mean() == pytest.approx(chances[:, 0].mean(), abs=1e-3)


def test_scores_on_them_are_those_on_real_rows():
    x, y = table(2000)
    made = make_stand_ins(x, y, INPUTS, CLASSES, 0)
    guesses = (aligned(made.x, made.inputs, INPUTS)[:, 2] > 0).astype(int)
    estimate = made.expected(CLASSES)[np.arange(len(guesses)), guesses].mean()
    assert estimate == pytest.approx(np.mean((x[:, 2] > 0) == y), abs=0.02)

    x, y = table(2000, classes=0)
    made = make_stand_ins(x, y, INPUTS, [], 0)
    b, shop, a = aligned(made.x, made.inputs, INPUTS).T
    assert np.std(made.expected([]) - 5 * (2 * a - b + (shop == 1))) == pytest.approx(1, rel=0.15)


def test_a_linear_model_cannot_tell_them_from_real_features():
    rng = np.random.default_rng(0)
    y = rng.integers(40, size=1000)
    x = (rng.normal(size=(40, 64))[y] + rng.exponential(size=(1000, 64))).astype(np.float32)
    inputs = Inputs(kind="features", shape=(64,), dtype="float32")
    made = make_stand_ins(x, y, inputs, list(map(str, range(40))), 0)
    is_real = np.arange(len(x) + len(made.x)) < len(x)
    assert cross_val_score(LogisticRegression(), np.vstack([x, made.x]), is_real).mean() < 0.55


@pytest.mark.parametrize(
    "damage",
    [
        lambda arrays: arrays.pop("x"),
        lambda arrays: arrays.update(x=arrays["x"] + 7),
        lambda arrays: arrays.update(outcomes=arrays["outcomes"][1:]),
        lambda arrays: arrays.update(names=arrays["names"][1:]),
    ],
)
def test_damaged_arrays_are_refused(damage):
    arrays = make_stand_ins(*table(100), INPUTS, CLASSES, 0).to_arrays()
    assert StandIns.from_arrays(arrays).rows == 100
    damage(arrays)
    with pytest.raises(ValueError):
        StandIns.from_arrays(arrays)
