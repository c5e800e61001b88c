"""Test whether two methods' scores differ by more than the seeds and the finite test set can explain.

A paired t-test over seeds alone treats the test set as exact. Two methods that hardly depend on the seed then
differ "significantly" by a single test sample. So this t-test adds two variances: that of the mean difference
over seeds, and the sampling variance of the test set, which more seeds do not reduce.

Runs store no predictions, so the two methods' sampling errors are taken as independent, as in the test for
two proportions. Methods tend to fail on the same samples, so this errs towards a larger p.
"""

import re
from collections.abc import Sequence
from math import hypot, inf, sqrt
from statistics import fmean, variance

from scipy.special import stdtr

from cltool.evaluation.gates import Measure
from cltool.evaluation.uncertainty import Estimate, Z
from cltool.reports.columns import OF_DOMAIN, SPAN, VALIDATION, WITHOUT_SD
from cltool.reports.finished_run import FinishedRun

MIN_PAIRS = 3
"""A test needs this many seeds, the usual minimum in papers. Two leave a variance one degree of freedom."""
SHARING_TEST_SAMPLES = ("pmnist", "rmnist")
"""All domains of these streams transform the same test images, so a mean over them is no surer than one."""
MNIST_DOMAIN = re.compile(r"perm-\d+|-?\d+\.\d\ddeg")
"""The domains of those streams have names such as perm-1 and 11.42deg."""
EXACT = ("train_seconds", *WITHOUT_SD)
"""These columns do not depend on the test set."""


def p_value(pairs: Sequence[tuple[FinishedRun, FinishedRun]], key: str) -> float | None:
    """Test, two-sided, whether two methods differ in a column. Each pair has their runs of one seed.

    The result is None for fewer than `MIN_PAIRS` pairs.
    """
    if len(pairs) < MIN_PAIRS:
        return None
    differences = [(own.value(key) or 0) - (other.value(key) or 0) for own, other in pairs]
    of_seeds = variance(differences) / len(pairs)
    of_test_set = fmean(
        sampling_error(own, key) ** 2 + sampling_error(other, key) ** 2 for own, other in pairs
    )
    difference = fmean(differences)
    total = of_seeds + of_test_set
    if not total:
        return 0.0 if difference else 1.0
    # This is Welch and Satterthwaite's formula, in which the test set's variance counts as known.
    degrees_of_freedom = (len(pairs) - 1) * (total / of_seeds) ** 2 if of_seeds else inf
    return float(2 * stdtr(degrees_of_freedom, -abs(difference) / sqrt(total)))


def sampling_error(run: FinishedRun, key: str) -> float:
    """Estimate the standard error that the finite test set gives to the run's value in a column."""
    if key in EXACT:
        return 0
    error, domains = _error_of_independent_domains(run, key)
    return error * sqrt(domains) if _shares_test_samples(run) else error


def _shares_test_samples(run: FinishedRun) -> bool:
    """Tell whether the run's stream is P-MNIST or R-MNIST.

    A run on a prepared stream does not record its kind unless the preset names a benchmark. The names of the
    domains then tell.
    """
    if run.stream_kind or run.manifest.origin:
        return run.stream_kind in SHARING_TEST_SAMPLES
    return all(map(MNIST_DOMAIN.fullmatch, run.manifest.names))


def _error_of_independent_domains(run: FinishedRun, key: str) -> tuple[float, int]:
    """Return a column's standard error for independent test sets, and how many domains it averages."""
    counted = run.summary.counted
    if key == "pooled_acc":
        rows = sum(run.manifest.domains[number].test for number in counted)
        return _error_of_score(run, run.value(key) or 0, rows), len(counted)
    if key in ("next", "next_auc") and run.results.next_period:
        metric = "auc" if key == "next_auc" else run.summary.target.metric
        estimates = [
            scores.estimate(metric)
            for number, scores in run.summary.scores_before.items()
            if run.results.domains[number] in run.results.next_period.domains
        ]
        return _error_of(Estimate.mean(list(filter(None, estimates)))), len(estimates)
    if (numbers := _domains_in_matrix(run, key)) is None:
        estimate = run.estimate(key)
        is_mean = Measure.read(key.removeprefix(VALIDATION), "--columns").scope is None
        return _error_of(estimate) if estimate else 0, len(counted) if is_mean else 1
    # The column is a mean of cells of the matrix. The least sure cell of each domain stands for all of them.
    errors = []
    for number in numbers:
        cells = [row[number] for row in run.summary.rows[1:]]
        rows = run.manifest.domains[number].test
        errors.append(
            max((_error_of_score(run, cell, rows) for cell in cells if cell is not None), default=0)
        )
    cells_per_domain = 2 if key in ("bwt", "fwt", "fwt_scratch") else 1
    return sqrt(cells_per_domain) * hypot(*errors) / len(errors), len(errors)


def _domains_in_matrix(run: FinishedRun, key: str) -> Sequence[int] | None:
    """Return the domains whose cells in the score matrix a column averages, or None for other columns."""
    counted = run.summary.counted
    if key.startswith(OF_DOMAIN):
        return [run.manifest.names.index(key.removeprefix(OF_DOMAIN))]
    if span := SPAN.fullmatch(key):
        return range(int(span[1]))  # the span's first mean has the fewest domains, and so is the least sure
    later = [number for number in counted if number]
    by_key: dict[str, Sequence[int]] = {
        "bwt": [number for number in counted if number < run.results.learned - 1],
        "test_only": range(len(run.manifest.to_learn), len(run.manifest.domains)),
        **dict.fromkeys(("fwt", "fwt_scratch", "next", "next_baseline"), later),
    }
    return by_key.get(key)


def _error_of_score(run: FinishedRun, score: float, rows: int) -> float:
    """Return the standard error of an accuracy or an MAE that was measured on `rows` samples.

    The absolute errors are taken to deviate by as much as their mean, as they do for Laplace-distributed
    errors.
    """
    if run.results.target:
        return score / sqrt(rows)
    return _error_of(Estimate.percent(score / 100 * rows, rows))


def _error_of(estimate: Estimate) -> float:
    return (estimate.upper - estimate.lower) / (2 * Z)
