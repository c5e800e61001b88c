import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from cltool.data.alignment import aligned
from cltool.data.manifest import Column, Inputs
from cltool.learners.synthetic_rows import SyntheticRows, make_synthetic_rows
from tests.learners.made_up import INPUTS, Driver, reordered, table, table_inputs

CLASSES = ["no", "yes"]


def test_they_depend_on_names_and_not_on_order():
    x, y = table(400)
    first = make_synthetic_rows(x, y, INPUTS, CLASSES, 0).to_arrays()
    other_x, other_inputs = reordered(x)
    second = make_synthetic_rows(other_x, 2 - y, other_inputs, ["unseen", "yes", "no"], 0).to_arrays()
    for name, array in first.items():
        np.testing.assert_array_equal(array, second[name])


def by_blend(x, y, inputs, classes, _seed):
    return Driver(inputs, classes).learn(x, y).summaries[0].synthetic_rows


MAKERS = pytest.mark.parametrize("make", [make_synthetic_rows, by_blend])


@MAKERS
@pytest.mark.parametrize("rows", [10, 25, 400])
def test_they_hold_no_real_value_and_no_extreme(make, rows):
    x, y = table(rows, classes=0)
    made = make(x, y, INPUTS, [], 0)
    back = aligned(made.x, made.inputs, INPUTS)
    for fake, real in (back[:, 0], x[:, 0]), (back[:, 2], x[:, 2]), (made.expected([]), y):
        assert not np.isin(fake, real).any()
        assert real.min() < fake.min() < fake.max() < real.max()
    assert b"kiosk" not in made.to_arrays()["names"].tobytes()


def test_an_expert_holds_no_real_value():
    x, y = table(400, classes=0)
    expert = Driver().learn(x, y).summaries[0].expert
    for name, array in expert.items():
        assert not np.isin(array, [*x[:, 0], *x[:, 2], *y]).any(), name


def test_a_tiny_domain_has_none():
    assert make_synthetic_rows(*table(9), INPUTS, CLASSES, 0) is None


def test_a_class_of_one_row_points_nowhere():
    x, y = table(400)
    y[7] = 2
    chances = make_synthetic_rows(x, y, INPUTS, [*CLASSES, "lone"], 0).expected(["lone", "no", "yes"])
    assert chances[:, 0].max() < 0.03
    other = y.copy()
    other[[7, 8]] = y[8], 2
    moved = make_synthetic_rows(x, other, INPUTS, [*CLASSES, "lone"], 0).expected(["lone"])
    assert moved.mean() == pytest.approx(chances[:, 0].mean(), abs=1e-3)


@MAKERS
def test_simulated_classes_are_calibrated(make):
    x, y = table(1000)
    y = np.where(np.random.default_rng(0).random(1000) < 0.3, 1 - y, y)
    made = make(x, y, INPUTS, CLASSES, 0)
    guesses = (aligned(made.x, made.inputs, INPUTS)[:, 2] > 0).astype(int)
    estimate = made.expected(CLASSES)[np.arange(len(guesses)), guesses].mean()
    assert estimate == pytest.approx(np.mean((x[:, 2] > 0) == y), abs=0.05)
    assert made.expected(CLASSES)[:, 1].mean() == pytest.approx(y.mean(), abs=1e-3)


@MAKERS
def test_simulated_numbers_have_the_noise_of_new_rows(make):
    x, y = table(2000, classes=0)
    made = make(x, y, INPUTS, [], 0)
    b, shop, a = aligned(made.x, made.inputs, INPUTS).T
    assert np.std(made.expected([]) - 5 * (2 * a - b + (shop == 1))) == pytest.approx(1, rel=0.2)
    assert made.noise == pytest.approx(1.1, rel=0.3)


def test_they_follow_the_rows_weights():
    x, y = table(400, classes=0)
    driver = Driver().learn(x, y, weights=np.where(x[:, 1] == 0, 10.0, 1))
    made = driver.summaries[0].synthetic_rows
    share = np.mean(aligned(made.x, made.inputs, INPUTS)[:, 1] == 0)
    assert share == pytest.approx(10 * np.sum(x[:, 1] == 0) / made.weight, abs=0.02)


@pytest.mark.parametrize(("values", "is_kept"), [(7, True), (60, False)], ids=["weekdays", "people"])
def test_a_column_stays_with_one_that_settles_it_only_if_that_has_few_values(values, is_kept):
    rng = np.random.default_rng(0)
    key = rng.integers(values, size=1200)
    x = np.column_stack([key, key % 5, rng.normal(size=1200)]).astype(np.float32)
    made = make_synthetic_rows(x, x[:, 2], table_inputs(*(Column(name=name) for name in "abc")), [], 0)
    share = np.mean(made.x[:, 0] % 5 == made.x[:, 1])
    assert share == 1 if is_kept else share < 0.95


def test_a_linear_model_cannot_tell_them_from_real_features():
    rng = np.random.default_rng(0)
    y = rng.integers(40, size=1000)
    x = (rng.normal(size=(40, 64))[y] + rng.exponential(size=(1000, 64))).astype(np.float32)
    inputs = Inputs(kind="features", shape=(64,), dtype="float32")
    made = make_synthetic_rows(x, y, inputs, list(map(str, range(40))), 0)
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
    arrays = make_synthetic_rows(*table(100), INPUTS, CLASSES, 0).to_arrays()
    assert SyntheticRows.from_arrays(arrays).rows == 100
    damage(arrays)
    with pytest.raises(ValueError):
        SyntheticRows.from_arrays(arrays)
