"""The members of an ensemble, and what they make of names and dates."""

import lightgbm
import numpy as np
import pandas as pd
import pytest

from cltool.data.manifest import Column
from cltool.learners.blend.boosting import Boosting
from cltool.learners.blend.ensemble import Ensemble
from cltool.learners.blend.fitting import fit_ensemble
from cltool.learners.blend.levels import Levels
from cltool.learners.blend.model_text import read_trees
from cltool.learners.blend.pool import FOR_NUMBERS
from cltool.learners.encoding import MAX_TIE_BREAK, Encoding, without_unreliable_categories
from cltool.learners.rows import Rows
from tests.learners.made_up import Driver, calendar, numeric_inputs, rmse, table_inputs

STORES = Column(name="store", categories=[f"store {number}" for number in range(40)])
LEVELS = np.random.default_rng(0).uniform(20, 200, 40)


def error_on(rule, columns, rows):
    """Return the RMSE against a rule that was learned under a noise of 0.1."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (rows + 1000, columns))
    driver = Driver(numeric_inputs(columns)).learn(x[:rows], rule(x[:rows]) + rng.normal(0, 0.1, rows))
    return rmse(driver(x[rows:]), rule(x[rows:]))


def test_the_ridge_learns_a_sum_of_many_columns_and_the_trees_do_not_spoil_it():
    assert error_on(lambda x: x.sum(axis=1), 12, 400) < 0.15


def test_the_trees_learn_steps_and_the_ridge_does_not_spoil_them():
    assert error_on(lambda x: 3.0 * (np.floor(4 * x[:, 0]) % 2), 2, 1500) < 0.4


def test_trees_with_random_splits_steady_an_expert_on_noisy_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2500, 5))
    truth = 2 * (x[:, 0] > 0) + np.abs(x[:, 1])
    expert = Driver(numeric_inputs(5)).learn(x[:500], truth[:500] + rng.normal(size=500)).model.pooled
    _, greedy, random = (
        rmse(each.outputs(x[500:].astype(np.float32))[:, 0], truth[500:]) for each in expert.members
    )
    assert random < greedy


def test_classes_that_hardly_overlap_keep_several_members():
    x = np.random.default_rng(0).normal(size=(600, 3))
    x[:, 0] += np.sign(x[:, 0]) / 4
    assert len(Driver(numeric_inputs(3), "ab").learn(x, (x[:, 0] > 0).astype(int)).model.pooled.members) == 3


@pytest.mark.parametrize("min_data_in_leaf", [5, 1000], ids=["splits", "no split"])
def test_trees_that_are_read_predict_as_lightgbm_does(min_data_in_leaf):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 3)).astype(np.float32)
    y = 7 + x[:, 0] * x[:, 1]
    x[::5, 0] = np.nan
    parameters = {"min_data_in_leaf": min_data_in_leaf, "feature_pre_filter": False, "verbose": -1}
    booster = lightgbm.train(parameters | {"num_threads": 1}, lightgbm.Dataset(x, y), 20)
    nothing = np.zeros(0, np.int64)
    encoding = Encoding(np.arange(3), nothing, nothing, np.zeros(0, np.float32))
    trees = read_trees(booster.model_to_string(), encoding, np.zeros(1), 1)
    for rows in x, x[:5]:
        np.testing.assert_allclose(trees(rows)[:, 0], booster.predict(rows), rtol=1e-5)


def weekly_sales(weeks, seed):
    """A store decides the sales. Its own weather says nothing more, and an offer adds 10."""
    rng = np.random.default_rng(seed)
    store = np.tile(np.arange(40), weeks)
    offer = rng.integers(2, size=len(store))
    weather = np.sin(store) + rng.normal(0, 0.1, len(store))
    return np.column_stack([store, offer, weather]), LEVELS[store] + 10 * offer + rng.normal(0, 1, len(store))


SALES = table_inputs(STORES, Column(name="offer"), Column(name="weather"))


def test_a_store_with_four_rows_a_month_is_learned():
    driver = Driver(SALES)
    for month in range(3):
        driver.learn(*weekly_sales(4, month))
    x, y = weekly_sales(4, 9)
    assert rmse(driver(x), y) < 2.5
    x[:, 0] = np.nan
    assert driver(x).mean() == pytest.approx(y.mean(), rel=0.1)


def test_a_store_with_one_row_a_week_is_learned_and_no_row_is_stored():
    driver = Driver(SALES)
    for week in range(5):
        driver.learn(*weekly_sales(1, week))
    x, y = weekly_sales(4, 9)
    assert rmse(driver(x), y) < 15  # The stores' levels have a spread of 50.
    levels = Ensemble.from_arrays(driver.summaries[0].expert).members[0].functions[-1]
    assert isinstance(levels, Levels)
    assert np.unique(levels.encoding.table[1:].round(3), return_counts=True)[1].min() >= 3


@pytest.mark.parametrize(("effect", "is_learned"), [(0.2, False), (5, True)])
def test_a_name_of_few_rows_is_not_learned_where_it_says_little(effect, is_learned):
    rng = np.random.default_rng(0)
    store = np.repeat(np.arange(40), 4)
    y = effect * rng.normal(size=40)[store] + rng.normal(size=160)
    rows = without_unreliable_categories(Rows.of(store[:, None], y, table_inputs(STORES), []))
    assert np.isnan(rows.x).mean() == (not is_learned)


def test_a_deciding_column_gives_every_member_its_levels():
    members = Driver(SALES).learn(*weekly_sales(4, 0)).model.pooled.members
    assert all(isinstance(member.functions[-1], Levels) for member in members)


def test_pay_days_are_learned_and_remembered():
    def month(number):
        days = pd.date_range(f"2025-{number}", periods=28).repeat(8)
        x, columns = calendar(days)
        noise = np.random.default_rng(number).normal(size=len(x))
        return x, 100 + 60 * np.isin(days.day, [1, 15]) + noise, columns

    driver = Driver(table_inputs(*month(1)[2]))
    for number in 1, 2, 3:
        driver.learn(*month(number)[:2])
    x, y, _ = month(4)
    assert rmse(driver(x), y) < 2


def test_december_is_not_carried_into_january():
    days = pd.date_range("2023-03-01", "2024-01-31", freq="7D").repeat(10)
    x, columns = calendar(days)
    y = 100 + 50 * (days.month == 12) + np.random.default_rng(0).normal(size=len(x))
    is_past = days.year == 2023
    rows = Rows.of(x[is_past], y[is_past], table_inputs(*columns), [])
    boosting = Boosting(rows, Encoding.fit(rows), 1, {"learning_rate": 0.5})
    boosting.validate(20, 0.5, stops_early=False)
    assert boosting.finish()(x[~is_past]).mean() < 120


def test_the_ridge_does_not_extrapolate_the_time_that_has_passed():
    days = pd.date_range("2023-01-01", periods=50)
    x, columns = calendar(days)
    driver = Driver(table_inputs(*columns)).learn(x, np.arange(50.0))
    later = x + np.array([0, 365, 0, 1])
    np.testing.assert_allclose(driver(later), driver(x))


def test_an_encoding_holds_no_target_of_a_category_with_one_row():
    x = np.append(np.arange(38).repeat(3), [38, np.nan])[:, None].astype(np.float32)

    rows = Rows.of(x, np.append(LEVELS[:38].repeat(3), [20, 200]), table_inputs(STORES), [])
    encoded = Encoding.fit(rows)(rows.x)
    assert np.abs(encoded[-2:]).max() <= MAX_TIE_BREAK < np.abs(encoded[:-2]).mean()


def test_an_ensemble_with_levels_holds_no_second_mean_of_a_store_without_some_of_its_rows():
    rng = np.random.default_rng(0)
    stores = np.arange(40).repeat(3)
    rows = Rows.of(
        stores[:, None].astype(np.float32), LEVELS[stores] + rng.normal(0, 5, 120), table_inputs(STORES), []
    )
    model, levels = fit_ensemble(rows, FOR_NUMBERS, rng).ensemble.members[0].functions
    assert isinstance(levels, Levels)
    np.testing.assert_allclose(model.encoding.table, Encoding.fit(rows).table, atol=1e-6)
