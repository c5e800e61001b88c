"""Domains that are sites: each keeps its expert, which answers the rows that name it or look like its own."""

import numpy as np
import pytest

from cltool.data.manifest import Column
from cltool.learners.blend import selection
from tests.learners.made_up import (
    INPUTS,
    Driver,
    at_site,
    numeric_inputs,
    rmse,
    table,
    table_inputs,
    with_sites,
)

SITES = ["east", "west", "north", "new"]


def own_rule(code, rows, seed):
    """The sites have like inputs, and differ in their level and in the sign of one effect."""
    x, y = table(rows, seed, classes=0)
    return at_site(x, code), y + 40 * code + 10 * (code - 1) * x[:, 0]


@pytest.fixture(scope="module")
def stores():
    driver = Driver(with_sites(INPUTS, SITES), is_sequence=False)
    for code in range(3):
        driver.learn(*own_rule(code, 300, code), SITES[code])
    return driver


def test_a_row_that_names_its_site_gets_that_sites_rule(stores):
    for code in range(3):
        x, y = own_rule(code, 200, 9)
        assert rmse(stores(x), y) < 2.5


@pytest.mark.parametrize("code", [np.nan, 3])
def test_a_row_of_no_known_site_gets_the_average_rule(stores, code):
    x, y = own_rule(1, 200, 9)
    x[:, 3] = code
    assert rmse(stores(x), y) < 12  # The other sites' levels are 40 away.


def test_all_summaries_of_a_site_are_used():
    driver = Driver(with_sites(INPUTS, SITES), is_sequence=False).learn(*own_rule(2, 200, 0), "north")
    for seed, level in enumerate([0, 8], 1):
        x, y = own_rule(0, 200, seed)
        driver.learn(x, y + level, "east")
    x, y = own_rule(0, 200, 9)
    assert (driver(x) - y).mean() == pytest.approx(4, abs=1)


def test_a_small_site_borrows_the_others_rule_and_keeps_its_own_level():
    rng = np.random.default_rng(0)
    inputs = with_sites(numeric_inputs(8), SITES)

    def rows(code, count):
        x = rng.normal(size=(count, 8))
        return at_site(x, code), x.sum(axis=1) + 6 * (code == 1) + rng.normal(0, 2, count)

    driver = Driver(inputs, is_sequence=False).learn(*rows(0, 1000), "east").learn(*rows(1, 25), "west")
    x, y = rows(1, 500)
    alone = Driver(inputs)
    alone.summaries = driver.summaries[1:]
    assert rmse(driver(x), y) < 0.95 * rmse(alone(x), y)


def test_twelve_rows_of_one_class_do_not_decide_their_site():
    driver = Driver(with_sites(INPUTS, SITES), ["no", "yes"], is_sequence=False)
    x, y = table(500)
    driver.learn(at_site(x, 0), y, "east").learn(at_site(table(12, 1)[0], 1), np.ones(12, int), "west")
    x, y = table(500, 9)
    assert min(driver.accuracy(at_site(x, code), y) for code in (1, np.nan)) > 0.87


def makes(code, rows, seed):
    """Each make has a rule of its own, and a column that tells it from the others."""
    x = np.random.default_rng(seed).uniform(-2, 2, (rows, 2))
    return at_site(x, code), 10 * np.sin(2 * x[:, 0] + 2 * code) * np.cos(x[:, 1] + code)


@pytest.mark.parametrize("is_sequence", [False, True], ids=["sites", "files"])
def test_a_row_is_routed_by_its_inputs_and_old_domains_are_not_forgotten(is_sequence):
    inputs = table_inputs(*numeric_inputs(2).columns, Column(name="make", categories=list("abcde")))
    driver = Driver(inputs, is_sequence=is_sequence)
    for code in range(5):
        driver.learn(*makes(code, 400, code))
    x, y = makes(0, 300, 9)
    without_experts = driver.learner.predictor_of(driver.fit(), [])
    assert rmse(driver(x), y) < min(0.9 * rmse(without_experts(x, inputs), y), 1.5)


def test_an_unusual_row_still_finds_its_site():
    inputs = table_inputs(*numeric_inputs(2).columns, Column(name="make", categories=list("abcde")))
    driver = Driver(inputs, is_sequence=False).learn(*makes(0, 100, 0)).learn(*makes(1, 100, 1))
    unusual = np.array([[0, 9, 0]], np.float32)
    without_experts = driver.learner.predictor_of(driver.fit(), [])
    assert abs(driver(unusual) - without_experts(unusual, inputs)) > 1e-6


def test_last_years_season_is_not_taken_for_a_site():
    driver = Driver(numeric_inputs(2))
    for season in range(2):
        x = np.random.default_rng(season).uniform(0, 1, (200, 2)) + np.array([0, 2 * season])
        driver.learn(x, np.sin(9 * x[:, 0]))
    without_experts = driver.learner.predictor_of(driver.fit(), [])
    np.testing.assert_array_equal(driver(x), without_experts(x, driver.inputs))


def test_the_levels_of_many_small_sites_are_no_noise_to_the_pooled_model():
    rng = np.random.default_rng(0)
    names = [f"site {number}" for number in range(12)]
    driver = Driver(with_sites(numeric_inputs(3), names), is_sequence=False)
    levels = rng.normal(0, 10, 12)
    for code, name in enumerate(names):
        x = rng.normal(size=(15, 3))
        driver.learn(at_site(x, code), x[:, 0] + levels[code] + rng.normal(0, 0.3, 15), name)
    x = rng.normal(size=(300, 3))
    assert np.std(driver(at_site(x, np.nan)) - x[:, 0]) < 2


class Watched:
    """A summary that notes when it is read."""

    def __init__(self, site, summary, read):
        self.site = site
        self.rows = summary.rows
        self._summary = summary
        self._read = read

    def __getattr__(self, name):
        self._read.add(self.site)
        return getattr(self._summary, name)


def test_of_many_sites_a_fit_reads_a_few_and_a_prediction_only_those_named(stores):
    names = [f"site {number}" for number in range(1000)]
    read = set()
    driver = Driver(with_sites(INPUTS, names), is_sequence=False)
    driver.summaries = [Watched(name, stores.summaries[code % 3], read) for code, name in enumerate(names)]
    fitted = driver.fit()
    assert len(read) == selection.MAX_SITES
    code = next(code for code in range(2, 1000, 3) if names[code] not in read)
    read.clear()
    x, y = own_rule(2, 100, 9)
    x[:, 3] = code
    assert rmse(driver.learner.predictor_of(fitted, driver.summaries)(x, driver.inputs), y) < 3
    assert read == {names[code]}
