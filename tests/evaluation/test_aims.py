"""An aim is judged on rows that did not choose its threshold."""

import numpy as np
import pytest
from scipy.stats import norm

from cltool.evaluation.aims import Aim, ClassRows, Curve


def draw(seed, rows=500, distance=1.5):
    """A fifth of the rows are positive, and their scores are higher by `distance` standard deviations."""
    random = np.random.default_rng(seed)
    is_positive = random.random(rows) < 0.2
    return ClassRows(norm.cdf(random.normal(distance * is_positive)), is_positive, np.ones(rows))


def judged(text, rows):
    aim = Aim.read(text)
    curve = Curve.of(rows)
    return aim.choose(curve), aim.judge(curve, rows)


@pytest.mark.parametrize("metric", ["recall", "precision"])
def test_the_gate_shows_what_the_threshold_gives_on_new_rows_and_honest_data_passes(metric):
    thresholds, gates = zip(*(judged(f"{metric}:yes=60", draw(seed)) for seed in range(200)), strict=True)
    recall = norm.sf(norm.ppf(thresholds) - 1.5)
    false_alarms = norm.sf(norm.ppf(thresholds))
    truth = 100 * (recall if metric == "recall" else recall / (recall + 4 * false_alarms))
    values, lower, upper = np.transpose([(gate.value, gate.lower, gate.upper) for gate in gates])
    assert -2 < values.mean() - truth.mean() < 1  # a fold's threshold has fewer rows, and is a little worse
    assert ((lower <= truth) & (truth <= upper)).mean() > 0.9
    assert (values < 60).mean() > 0.25
    assert np.mean([gate.passed for gate in gates]) >= 0.98


def test_an_aim_that_only_the_choosing_rows_reach_is_missed():
    """The scores fall from fifth to fifth, so that the other rows' threshold misses the whole last one."""
    is_positive = np.arange(1000) % 2 == 0
    probability = 0.85 + 0.05 * is_positive - np.arange(1000) // 200 / 10
    threshold, gate = judged("recall:yes=100", ClassRows(probability, is_positive, np.ones(1000)))
    assert (threshold, gate.value, gate.passed) == (pytest.approx(0.475), pytest.approx(80, abs=0.5), False)
    assert "only on the rows that chose it" in gate.reason


def test_an_aim_out_of_reach_is_missed():
    gates = [judged("precision:yes=80", draw(seed, distance=0.3))[1] for seed in range(50)]
    assert {(gate.passed, gate.reason) for gate in gates} == {(False, "no threshold reaches that precision")}


@pytest.mark.parametrize(("lowest", "passes"), [(4, True), (5, False)])
def test_full_recall_may_miss_the_few_rows_that_set_its_threshold(lowest, passes):
    is_positive = np.arange(200) % 2 == 0
    probability = np.where(is_positive, 0.9, 0.1)
    probability[: 2 * lowest : 2] = 0.2
    _, gate = judged("recall:yes=100", ClassRows(probability, is_positive, np.ones(200)))
    assert (gate.value, gate.passed) == (pytest.approx(100 - lowest), passes)


@pytest.mark.parametrize(("positives", "passes"), [(4, False), (5, True)])
def test_a_threshold_needs_five_rows_of_its_class(positives, passes):
    is_positive = np.arange(100) < positives
    threshold, gate = judged("recall:yes=70", ClassRows(0.1 + 0.8 * is_positive, is_positive, np.ones(100)))
    assert (threshold is not None, gate.passed) == (passes, passes)
