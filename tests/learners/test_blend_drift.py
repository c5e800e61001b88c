"""Domains in a sequence: a new rule is followed, and what is no evidence of one changes little."""

import numpy as np
import pytest

from tests.learners.made_up import Driver, numeric_inputs, table

TWO = ["no", "yes"]


def test_it_remembers_domains_whose_rows_are_gone():
    driver = Driver()
    for shift in -4, 0, 4:
        x, _ = table(600, shift + 4, shift=shift)
        driver.learn(x, 10 * np.sin(x[:, 2]))
    x, _ = table(500, 1, shift=-4)
    assert np.abs(driver(x) - 10 * np.sin(x[:, 2])).mean() < 1.2


def test_it_follows_labels_that_flip_even_if_a_tiny_batch_comes_next():
    driver = Driver(classes=TWO)
    for seed in range(4):
        x, y = table(300, seed)
        driver.learn(x, y if seed < 3 else 1 - y)
    x, y = table(500, 9)
    assert driver.accuracy(x, 1 - y) > 0.88
    assert driver.learn(x[:15], 1 - y[:15]).accuracy(x, 1 - y) > 0.88


def test_an_opposite_rule_for_other_inputs_replaces_nothing():
    driver = Driver(classes=TWO)
    for seed in range(3):
        x, y = table(300, seed, shift=12 * (seed == 2))
        driver.learn(x, y if seed < 2 else 1 - y)
    assert driver.accuracy(*table(500, 9)) > 0.88


def test_a_change_too_small_to_contradict_the_past_is_followed_once_it_lasts():
    driver = Driver()
    for seed in range(8):
        x, y = table(150, seed, classes=0)
        driver.learn(x, y + 6 * (seed >= 4))
    x, y = table(500, 9, classes=0)
    assert (driver(x) - y).mean() > 4.5  # The pooled rows alone give 3.


def test_the_newest_expert_is_not_trusted_where_each_period_is_its_own():
    driver = Driver()
    for seed in range(4):
        x, y = table(250, seed, classes=0)
        driver.learn(x, y + 4 * (-1) ** seed)
    x, y = table(500, 9, classes=0)
    assert abs((driver(x) - y).mean()) < 0.8


def clusters(labels, rows, seed):
    rng = np.random.default_rng(seed)
    y = rng.choice(labels, rows)
    return rng.normal(size=(rows, 2)) + 4.5 * np.column_stack([y % 2, y // 2]), y


@pytest.mark.parametrize("new", [[3], [3, 4]], ids=["one", "two"])
def test_a_batch_of_new_classes_leaves_the_old_ones(new):
    driver = (
        Driver(numeric_inputs(2), "abcde").learn(*clusters([0, 1, 2], 600, 0)).learn(*clusters(new, 300, 1))
    )
    assert driver.accuracy(*clusters([0, 1, 2], 500, 2)) > 0.9
    assert driver.accuracy(*clusters(new, 200, 3)) > 0.9


def test_twelve_rows_count_as_twelve_rows():
    driver = Driver(classes=TWO).learn(*table(400)).learn(*table(400, 1))
    x, y = table(1000, 9)
    before = driver.accuracy(x, y)
    assert driver.learn(table(12, 2)[0], np.ones(12, int)).accuracy(x, y) > before - 0.015


def test_a_batch_that_happens_to_have_no_fraud_leaves_the_recall():
    def payments(rows, seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(rows, 3))
        return x, (x[:, 0] + rng.normal(0, 0.3, rows) > 2.15).astype(int)

    driver = Driver(numeric_inputs(3), TWO).learn(*payments(2000, 0)).learn(*payments(2000, 1))
    x, y = payments(20_000, 9)
    frauds = x[y == 1]
    before = driver.accuracy(frauds, 1)
    x, y = payments(110, 2)
    assert driver.learn(x[y == 0], y[y == 0]).accuracy(frauds, 1) > before - 0.08 > 0.3
