"""Measure how far new data is from each domain, and how distinct the domains are at each checkpoint."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.analysis.accuracy import estimated_accuracy
from cltool.analysis.columns import ColumnDrift, column_drifts, left_out
from cltool.analysis.h_divergence import (
    CONFIDENCE,
    HIDDEN_UNITS,
    Discrimination,
    each_against_rest,
    pairwise,
)
from cltool.analysis.spaces import Rows, Space
from cltool.analysis.trees import tree_divergence
from cltool.data.alignment import aligned, united, without_rare
from cltool.data.manifest import Inputs
from cltool.data.names import some
from cltool.data.texts import values_of
from cltool.errors import InputError
from cltool.evaluation.gates import Gate, Gated, meets_limit
from cltool.evaluation.uncertainty import Estimate
from cltool.progress import progress_bar
from cltool.runs.eval_data import NONE_KEPT, halves

log = logging.getLogger(__name__)

LINEAR_AND_TREES = "linear and tree"
"""By default, new data is compared by both a linear model and boosted trees.

Trees detect changes of spread and shape, and a linear model detects a small shift of many values.
"""
MIN_RELIABLE_ROWS = 60
"""A divergence is called unreliable if either side has fewer real rows.

The number was chosen by judgement.
"""
CLEAR_DIVERGENCE = 0.2
"""Drifted columns are named only if the divergence's whole interval lies above this value.

It was chosen to exceed the divergence that synthetic rows usually have from real rows of their own domain.
"""
MIN_SHARE = 0.15
"""A column is named as a cause of drift if it has this share of the trees' TreeSHAP attributions.

The value was chosen by judgement, and lets at most six columns qualify.
"""
NAMED_IN_A_GATE = 6
"""The message of a missed gate names at most this many columns."""


@dataclass(frozen=True)
class Drift(Gated):
    """The H-divergence of new data from each domain of a stream or a run, as `divergence` returns it.

    Attributes
    ----------
    gates : list of Gate
        The result of the check against `max`, if that was given.
    passed : bool
        True if some domain is within `max`, and both it and the new data have enough samples to tell.
    domains : list of str
        The domains' names.
    divergence : list of float or None
        The divergence from each domain, from 0 (alike) to 2 (disjoint). It is None for a domain of which the
        run has no samples left.
    lower, upper : list of float or None
        The ends of each divergence's confidence interval.
    confidence : float
        The level of those intervals, which is 0.95.
    nearest : str
        The name of the domain with the smallest divergence.
    samples : int
        The number of new samples that were used.
    space : str
        What was compared: "inputs", or a network's "features".
    discriminator : str
        The kind of classifier that was trained to tell the new data from each domain.
    columns : list of ColumnDrift or None
        For a table, each column's `name`, its `drift` from 0 to 1, and its shares `missing_before` and
        `missing_now`. The column with the largest drift comes first.
    columns_against : str or None
        The domain that the columns were compared with, which is the one that they resemble most.
    columns_behind : list of str
        The columns that tell the new data from that domain, the most important first. The list is empty if
        the two are alike.
    estimated_acc : float or None
        The model's accuracy on the new data in percent, estimated as its mean calibrated confidence. It is
        None until the model has been scored on two domains before it learned them.
    estimated_acc_lower, estimated_acc_upper : float or None
        The ends of an interval that should hold the true accuracy in nine cases of ten.
    """

    domains: list[str]
    divergence: list[float | None]
    lower: list[float | None]
    upper: list[float | None]
    confidence: float
    nearest: str
    samples: int
    space: str
    discriminator: str
    columns: list[ColumnDrift] | None
    columns_against: str | None
    columns_behind: list[str]
    estimated_acc: float | None
    estimated_acc_lower: float | None
    estimated_acc_upper: float | None


@dataclass(frozen=True)
class DomainComparison:
    """The result of comparing new data with one domain."""

    divergence: Estimate
    real_rows: int
    """The number of real rows in the new data or in the domain, whichever is smaller."""
    columns: list[ColumnDrift]
    shares: dict[str, float]
    """Each column's share of the trees' TreeSHAP attributions. It is empty if no trees were grown."""

    @property
    def columns_behind(self) -> list[str]:
        """Name the columns that the trees rely on, and those whose own drift explains half of the divergence.

        Both are needed. A broken correlation changes no single column's distribution, and of two columns that
        have failed, the trees may use only one.
        """
        by_share = sorted(self.shares, key=lambda name: -self.shares[name])
        relied_on = [name for name in by_share if self.shares[name] >= MIN_SHARE]
        # A threshold on one column gives a divergence of twice its drift.
        moved = [column.name for column in self.columns if 2 * column.drift >= self.divergence.value / 2]
        return list(dict.fromkeys([*relied_on, *moved])) or [
            name for name in by_share[:1] if self.shares[name]
        ]


def discrimination_over_time(space: Space, kind: str, samples: int, seed: int) -> list[Discrimination]:
    """Measure at each checkpoint how well a probe tells each domain from the others by its features."""
    assert space.eval_data
    loaded = space.eval_data.loaded
    if space.name != "features":
        raise InputError(
            f"--over-time compares a network's features, but {loaded.info.method} has none. Leave it out."
        )
    stages = []
    versions = [version for version in loaded.run.versions if len(space.numbers(version.record.learned)) > 1]
    with progress_bar("Probing each checkpoint", len(versions)) as advance:
        for version in versions:
            learned = version.record.learned
            with loaded.at(version):
                _, fitting, scoring = space.train_and_test(learned, samples, seed)
            statistics = each_against_rest(fitting, scoring, HIDDEN_UNITS[kind], seed, lambda steps: None)
            stages.append(Discrimination(learned, *statistics.mean(0).tolist()))
            advance(1)
    return stages


def drift_of(
    space: Space, raw: NDArray[Any], inputs: Inputs, kind: str, samples: int, seed: int, limit: float | None
) -> Drift:
    """Compare new rows with each domain, and check the smallest divergence against any `limit`.

    `raw` holds the rows as they were read, and `inputs` describes their columns or their shape.
    """
    names = space.manifest.names[: space.learned]
    x = space.encode(raw, inputs)
    found = dict[str, DomainComparison]()
    with progress_bar("Training discriminators", len(names)) as advance:
        for number, name in enumerate(names):
            if old := space.two_draws(number, samples, seed):
                known = _known_to(space, number)
                new = halves(aligned(aligned(x, space.inputs, known), known, space.inputs), samples, seed)
                rows = _rows_of(space, number)
                divergence, shares = _discriminate(space, old, new, kind, rows, seed)
                real_rows = min(len(x), sum(map(len, old)), rows)
                columns = _columns(np.concatenate(old), space.inputs, known, raw, inputs, seed)
                found[name] = DomainComparison(divergence, real_rows, columns, shares)
            advance(1)
    if not found:
        raise InputError(f"No domain has enough samples left to compare the new data with. {NONE_KEPT}")
    if few := [name for name, own in found.items() if own.real_rows < MIN_RELIABLE_ROWS]:
        log.warning(
            "There are few samples of the new data or of the domain(s) %s, "
            "so the divergence between them is unreliable.",
            some(few),
        )
    nearest = min(found, key=lambda name: found[name].divergence.value)
    least = found[nearest].divergence
    # Among the domains whose intervals overlap the nearest one's, take the one whose columns differ least.
    tied = [name for name in reversed(found) if found[name].divergence.lower <= least.upper]
    against = min(tied, key=lambda name: sum(column.drift for column in found[name].columns))
    gates = [] if limit is None else [_gate(limit, found, against)]
    is_apart = least.lower > CLEAR_DIVERGENCE or any(
        not meets_limit(least.value, "at-most", g.limit) for g in gates
    )
    values, lower, upper = (
        [found[name].divergence[index] if name in found else None for name in names] for index in range(3)
    )
    accuracy = estimated_accuracy(space.eval_data.loaded, x) if space.eval_data else None
    return Drift(
        gates=gates,
        domains=names,
        divergence=values,
        lower=lower,
        upper=upper,
        confidence=CONFIDENCE,
        nearest=nearest,
        samples=len(x),
        space=space.name,
        discriminator=kind,
        columns=found[against].columns if inputs.columns else None,
        columns_against=against if inputs.columns else None,
        columns_behind=found[against].columns_behind if is_apart else [],
        estimated_acc=accuracy.value if accuracy else None,
        estimated_acc_lower=accuracy.lower if accuracy else None,
        estimated_acc_upper=accuracy.upper if accuracy else None,
    )


def _discriminate(
    space: Space, old: Sequence[Rows], new: Sequence[Rows], kind: str, real_rows: int, seed: int
) -> tuple[Estimate, dict[str, float]]:
    """Estimate the divergence between old and new rows, and each column's share in it.

    `old` and `new` each hold rows to train the discriminator on and rows to score it on.
    """
    columns = space.inputs.columns or []
    is_table = space.name == "inputs" and space.inputs.kind == "table"
    if is_table:
        is_hidden = np.zeros(old[0].shape[1], bool)
        is_hidden[left_out(columns, np.concatenate(old), np.concatenate(new))] = True
        old, new = ([np.where(is_hidden, np.nan, x) for x in side] for side in (old, new))
    # A small domain differs from its own distribution by chance. A discriminator that was trained on many
    # more new rows than the domain had would detect that difference, so their number is limited.
    new = [new[0][: max(MIN_RELIABLE_ROWS, real_rows // 2)], new[1]]
    old_points, new_points = (list(map(space.points_of, side)) for side in (old, new))
    fitting, scoring = zip(old_points, new_points, strict=True)
    hidden_units = HIDDEN_UNITS["linear" if kind == LINEAR_AND_TREES else kind]
    statistics = pairwise(fitting, scoring, hidden_units, seed, lambda steps: None)[:, 0, 1]
    found = Estimate(*statistics.round(6).tolist())  # or float32's rounding could fail a gate
    if kind != LINEAR_AND_TREES:
        return found, {}
    shares = {}
    if is_table:
        trees = tree_divergence(old, new, [column.categories is not None for column in columns], real_rows)
        shares = dict(zip((column.name for column in columns), trees.shares.tolist(), strict=False))
        # The encoder's features are not told apart by text column, so each such column gets their total.
        shares |= dict.fromkeys(space.manifest.inputs.texts, float(trees.shares[len(columns) :].sum()))
    else:
        trees = tree_divergence(old_points, new_points, [], real_rows)
    return max(found, trees.divergence, key=lambda own: own.value), shares


def _gate(limit: float, found: Mapping[str, DomainComparison], against: str) -> Gate:
    """Check that the new data is within `limit` of some domain, on enough rows for that to be reliable.

    A small domain is often the nearest by chance, so a larger one that is within the limit takes its place.
    """
    by_distance = sorted(found.values(), key=lambda own: own.divergence.value)
    within = [own for own in by_distance if meets_limit(own.divergence.value, "at-most", limit)]
    reliable = [own for own in within if own.real_rows >= MIN_RELIABLE_ROWS]
    nearest = (reliable or by_distance)[0]
    gate = Gate.of("max", "at-most", limit, nearest.divergence)
    if not gate.passed:
        columns = found[against].columns_behind
        reason = f"the data differs from '{against}' in {some(columns, NAMED_IN_A_GATE)}"
        return replace(gate, reason=reason if columns else None)
    if not reliable and limit < 2:
        reason = f"fewer than {MIN_RELIABLE_ROWS} samples on a side are too few to show it"
        return replace(gate, passed=False, reason=reason)
    return gate


def _rows_of(space: Space, number: int) -> int:
    """Count the real rows that a domain had, which may be far fewer than its synthetic rows."""
    domain = space.manifest.domains[number]
    return domain.train + domain.test


def _known_to(space: Space, number: int) -> Inputs:
    """Return the columns and categories that a domain's samples can have.

    Synthetic rows have only the categories that occurred in their domain.
    """
    data = space.eval_data
    if not data or data.stream_with(number):
        return space.inputs
    synthetic = data.state.summaries[number].synthetic_rows
    return synthetic.inputs if synthetic else space.inputs


def _columns(
    old: NDArray[Any], form: Inputs, known: Inputs, raw: NDArray[Any], inputs: Inputs, seed: int
) -> list[ColumnDrift]:
    """Measure each column's drift from a domain's rows to the new ones.

    A category that the domain lacks counts as a category of its own if it is common in the new rows.
    """
    if not inputs.columns:
        return []
    new = np.random.default_rng(seed).permutation(values_of(raw))
    shared = united(known, without_rare(inputs, new))
    return column_drifts(shared.columns or [], aligned(old, form, shared), aligned(new, inputs, shared))
