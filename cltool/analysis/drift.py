"""How far new data is from each domain, and how well each checkpoint tells its domains apart."""

import logging
from collections.abc import Sequence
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
from cltool.evaluation.gates import Gate, Gated, keeps_to
from cltool.evaluation.uncertainty import Estimate
from cltool.progress import progress_bar
from cltool.runs.eval_data import NONE_KEPT, halves

log = logging.getLogger(__name__)

LINEAR_AND_TREES = "linear and tree"
"""The default against new data. Trees see spread and shape, and a linear model a shift of many values."""
FEW_SAMPLES = 60
CLEAR_DIVERGENCE = 0.2
"""Columns are named once the interval lies above this, which is more than synthetic rows cause as a rule."""
MIN_SHARE = 0.15
"""A column is named if it has this share in the trees' outputs, so that at most six are."""
NAMED_IN_A_GATE = 6


@dataclass(frozen=True)
class Drift(Gated):
    """New data against each domain. A domain of which no samples are left has None."""

    domains: list[str]
    divergence: list[float | None]
    lower: list[float | None]
    upper: list[float | None]
    confidence: float
    nearest: str
    samples: int
    """Of the new data."""
    space: str
    discriminator: str
    columns: list[ColumnDrift] | None
    """Of a table, the most drifted first."""
    columns_against: str | None
    """The domain that they are compared with: the one that they are most like."""
    columns_behind: list[str]
    """The columns that tell the data from that domain, the weightiest first. Empty if the two are alike."""
    estimated_acc: float | None
    """The mean calibrated confidence, in percent. None until the run knows how far off it tends to be."""
    estimated_acc_lower: float | None
    estimated_acc_upper: float | None
    """They should hold the accuracy in nine cases of ten."""


@dataclass(frozen=True)
class Comparison:
    """New data against one domain."""

    divergence: Estimate
    real_rows: int
    """Of the smaller side."""
    columns: list[ColumnDrift]
    shares: dict[str, float]
    """Each column's share in the outputs of the trees, if any were grown."""

    @property
    def columns_behind(self) -> list[str]:
        """Name those that the trees rely on, and those that alone show half of the divergence.

        A broken correlation moves no column's own distribution, and trees need only one of two dead columns.
        """
        by_share = sorted(self.shares, key=lambda name: -self.shares[name])
        relied_on = [name for name in by_share if self.shares[name] >= MIN_SHARE]
        # A threshold on one column gives a divergence of twice its drift.
        moved = [column.name for column in self.columns if 2 * column.drift >= self.divergence.value / 2]
        return list(dict.fromkeys([*relied_on, *moved])) or [
            name for name in by_share[:1] if self.shares[name]
        ]


def discrimination_over_time(space: Space, kind: str, samples: int, seed: int) -> list[Discrimination]:
    """Tell each domain from the rest by the features of each version of a network."""
    assert space.eval_data
    loaded = space.eval_data.loaded
    if space.name != "features":
        raise InputError(f"--over-time is about a network's features, and {loaded.info.method} has none.")
    stages = []
    versions = [version for version in loaded.run.versions if len(space.numbers(version.record.learned)) > 1]
    with progress_bar("Probing each checkpoint", len(versions)) as advance:
        for version in versions:
            with loaded.at(version):
                _, fitting, scoring = space.train_and_test(learned := version.record.learned, samples, seed)
            figures = each_against_rest(fitting, scoring, HIDDEN_UNITS[kind], seed, lambda steps: None)
            stages.append(Discrimination(learned, *figures.mean(0).tolist()))
            advance(1)
    return stages


def drift_of(
    space: Space, raw: NDArray[Any], inputs: Inputs, kind: str, samples: int, seed: int, limit: float | None
) -> Drift:
    """`raw` holds new rows as they were read, under `inputs`."""
    names = space.manifest.names[: space.learned]
    x = space.encode(raw, inputs)
    found = dict[str, Comparison]()
    with progress_bar("Training discriminators", len(names)) as advance:
        for number, name in enumerate(names):
            if old := space.two_draws(number, samples, seed):
                known = _known_to(space, number)
                new = halves(aligned(aligned(x, space.inputs, known), known, space.inputs), samples, seed)
                rows = _rows_of(space, number)
                divergence, shares = _discriminate(space, old, new, kind, rows, seed)
                real_rows = min(len(x), sum(map(len, old)), rows)
                columns = _columns(np.concatenate(old), space.inputs, known, raw, inputs, seed)
                found[name] = Comparison(divergence, real_rows, columns, shares)
            advance(1)
    if not found:
        raise InputError(f"There are too few samples left of any domain. {NONE_KEPT}")
    if few := [name for name, own in found.items() if own.real_rows < FEW_SAMPLES]:
        log.warning("There are few samples of %s, so the divergence from them is unreliable.", some(few))
    nearest = min(found, key=lambda name: found[name].divergence.value)
    least = found[nearest].divergence
    # Of the domains that are as near as chance can tell, the one with the least drift has the fewest to name.
    tied = [name for name in reversed(found) if found[name].divergence.lower <= least.upper]
    against = min(tied, key=lambda name: sum(column.drift for column in found[name].columns))
    gates = [] if limit is None else [_gate(limit, found[nearest], against, found[against].columns_behind)]
    is_apart = least.lower > CLEAR_DIVERGENCE or any(
        not keeps_to(least.value, "at-most", g.limit) for g in gates
    )
    values, lower, upper = (
        [found[name].divergence[part] if name in found else None for name in names] for part in range(3)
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
    """Return the divergence of two sides, which have two draws each, and the columns' shares in it."""
    columns = space.inputs.columns or []
    is_table = space.name == "inputs" and space.inputs.kind == "table"
    if is_table:
        is_hidden = np.zeros(old[0].shape[1], bool)
        is_hidden[left_out(columns, np.concatenate(old), np.concatenate(new))] = True
        old, new = ([np.where(is_hidden, np.nan, x) for x in side] for side in (old, new))
    # The domain's rows differ from its distribution by chance. More new rows would resolve that difference.
    new = [new[0][: max(FEW_SAMPLES, real_rows // 2)], new[1]]
    old_points, new_points = (list(map(space.place, side)) for side in (old, new))
    fitting, scoring = zip(old_points, new_points, strict=True)
    hidden_units = HIDDEN_UNITS["linear" if kind == LINEAR_AND_TREES else kind]
    figures = pairwise(fitting, scoring, hidden_units, seed, lambda steps: None)[:, 0, 1]
    found = Estimate(*figures.round(6).tolist())  # so that float32's rounding misses no gate
    if kind != LINEAR_AND_TREES:
        return found, {}
    shares = {}
    if is_table:
        trees = tree_divergence(old, new, [column.categories is not None for column in columns], real_rows)
        shares = dict(zip((column.name for column in columns), trees.shares.tolist(), strict=False))
        # An encoder's features are of all columns of text together.
        shares |= dict.fromkeys(space.manifest.inputs.texts, float(trees.shares[len(columns) :].sum()))
    else:
        trees = tree_divergence(old_points, new_points, [], real_rows)
    return max(found, trees.divergence, key=lambda own: own.value), shares


def _gate(limit: float, nearest: Comparison, against: str, columns: Sequence[str]) -> Gate:
    gate = Gate.of("max", "at-most", limit, nearest.divergence)
    if not gate.passed:
        reason = f"the data differs from '{against}' in {some(columns, NAMED_IN_A_GATE)}"
        return replace(gate, reason=reason if columns else None)
    if nearest.real_rows < FEW_SAMPLES and limit < 2:
        reason = f"fewer than {FEW_SAMPLES} samples on a side are too few to show it"
        return replace(gate, passed=False, reason=reason)
    return gate


def _rows_of(space: Space, number: int) -> int:
    """Count a domain's real rows. It may have many more synthetic ones."""
    domain = space.manifest.domains[number]
    return domain.train + domain.test


def _known_to(space: Space, number: int) -> Inputs:
    """Return the categories that a domain's draws can have. Synthetic rows have only the domain's own."""
    data = space.eval_data
    if not data or data.stream_with(number):
        return space.inputs
    synthetic = data.state.summaries[number].synthetic_rows
    return synthetic.inputs if synthetic else space.inputs


def _columns(
    old: NDArray[Any], form: Inputs, known: Inputs, raw: NDArray[Any], inputs: Inputs, seed: int
) -> list[ColumnDrift]:
    """A category that the domain lacks counts as itself where it is common in the new rows."""
    if not inputs.columns:
        return []
    new = np.random.default_rng(seed).permutation(values_of(raw))
    shared = united(known, without_rare(inputs, new))
    return column_drifts(shared.columns or [], aligned(old, form, shared), aligned(new, inputs, shared))
