"""The gates of every update. They stop a domain whose pipeline broke, and let drift through.

The witness is the model before the update, on rows that it has never met. Unlike a user's gate, one of these
is missed only where the whole interval lies on the wrong side, so that chance rejects no small domain.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import atanh, sqrt, tanh
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.data.alignment import positions
from cltool.data.manifest import Column
from cltool.evaluation.answers import ClassAnswers, Floats, NumberAnswers
from cltool.evaluation.class_scores import Scores, auc_of
from cltool.evaluation.gates import Bound, Gate, keeps_to
from cltool.evaluation.targets import Answers, AnyScores
from cltool.evaluation.uncertainty import Estimate, Z

CHANCE, LEAST_SKILL = 50, 58
"""A model that has usually stayed under the latter is no witness."""
SKILL_KEPT = 0.3
REVERSED_SKILL = 0.4
"""Shares of the usual skill above chance: what must be left, and what may turn into its opposite."""
TARGET_FACTOR, COLUMN_FACTOR = 2, 20
FEWEST_ROWS, MOST_CLASSES = 10, 30
SWAP_ROWS, SWAP_TRIALS, MOST_COLUMNS = 500, 12, 256


def skill_of(answers: Answers, y: NDArray[Any]) -> Estimate | None:
    """How well the rows are ranked, from 50 for chance to 100: the AUC, or a scaled rank correlation."""
    if isinstance(answers, ClassAnswers):
        is_known = y < answers.logits.shape[1]
        known = replace(answers, logits=answers.logits[is_known])
        return (
            Scores.of(known, y[is_known], known.logits.shape[1]).estimate("auc") if is_known.any() else None
        )
    if len(y) < FEWEST_ROWS or not np.ptp(y):
        return None
    correlation = (
        float(np.corrcoef(_ranks(answers.predicted), _ranks(y))[0, 1]) if np.ptp(answers.predicted) else 0
    )
    centre, margin = atanh(0.999999 * correlation), Z * sqrt(1.06 / (len(y) - 3))
    return Estimate(*(CHANCE + 50 * tanh(centre + shift) for shift in (0, -margin, margin)))


def level_of(values: NDArray[Any]) -> float:
    """Their usual size, which a few outliers do not decide."""
    sizes = np.abs(values[values != 0], dtype=np.float64)
    return (
        float(sizes.clip(max=np.quantile(sizes, 0.95, method="lower")).sum() / len(values))
        if len(sizes)
        else 0
    )


@dataclass(frozen=True)
class Witness:
    """The model before the update, and what it says of the new rows."""

    answer: Callable[[NDArray[Any]], Answers]
    x: NDArray[Any]
    y: NDArray[Any]
    answers: Answers
    classes: Sequence[str]
    usual_skill: float
    """That of the latest models, on rows that they had not learned."""
    level: float | None
    """Of the latest domain's target."""

    def labels(self) -> Iterator[Gate]:
        """Flipped or recoded labels are ranked the wrong way round. So is a target with the other sign."""
        limit = CHANCE - REVERSED_SKILL * max(
            self.usual_skill - CHANCE, 25 * (self.usual_skill < LEAST_SKILL)
        )
        if isinstance(self.answers, NumberAnswers):
            if found := skill_of(self.answers, self.y):
                yield _gate(
                    "labels", "at-least", limit, found, "the target runs against the model's predictions"
                )
            return
        counts = np.bincount(self.y, minlength=len(self.classes))[: len(self.classes)]
        common = [label for label in np.argsort(-counts)[:MOST_CLASSES].tolist() if counts[label] >= 3]
        pairs = {pair: _pair_auc(self.answers, self.y, *pair) for pair in combinations(sorted(common), 2)}
        if pairs:
            first, second = worst = min(pairs, key=lambda pair: pairs[pair].upper)
            reason = f"the labels '{self.classes[first]}' and '{self.classes[second]}' look exchanged"
            yield _gate("labels", "at-least", limit if len(pairs) == 1 else limit / 2, pairs[worst], reason)
        elif len(common) == 1 and (self.y == common[0]).all():
            others = float(len(self.y) - self.answers.probabilities[:, common[0]].sum())
            name = self.classes[common[0]]
            reason = f"every label is '{name}', and the model expects {others:,.0f} of other classes"
            yield _gate(
                "labels", "at-most", 5, Estimate.percent(others, len(self.y)), reason, applies=others >= 30
            )

    def signal(self, learned: AnyScores) -> Iterator[Gate]:
        """Shuffled labels defeat both the old model and the new one. A domain that is only new does not."""
        if self.usual_skill < LEAST_SKILL or not (found := skill_of(self.answers, self.y)):
            return
        limit = CHANCE + SKILL_KEPT * (self.usual_skill - CHANCE)
        new = learned.estimate("auc" if isinstance(learned, Scores) else "r2")
        needed = limit if isinstance(learned, Scores) else ((limit - CHANCE) / 50) ** 2
        reason = "the inputs no longer tell what is predicted, as if it were shuffled"
        yield _gate("signal", "at-least", limit, found, reason, applies=not new or new.lower < needed)

    def scale(self, offset: float) -> Iterator[Gate]:
        """A target in other units is far from both the predictions and the latest domain."""
        if not isinstance(self.answers, NumberAnswers) or len(self.y) < 3:
            return
        y = self.y.astype(float) + offset
        level, usual = level_of(y), [level_of(self.answers.predicted + offset), self.level]
        if factors := [max(level, other) / max(min(level, other), 1e-6 * other) for other in usual if other]:
            sizes = np.abs(y).clip(max=20 * level)
            noise = float(np.exp(Z * sizes.std() / sizes.mean() / sqrt(len(sizes)))) if level else 1
            found = Estimate(min(factors), min(factors) / noise, min(factors) * noise)
            yield _gate("scale", "at-most", TARGET_FACTOR, found, "the target seems to be in other units")

    def columns(
        self, columns: Sequence[Column], arrived: Sequence[Column], old: NDArray[Any]
    ) -> Iterator[Gate]:
        """Counts the columns that are swapped or in other units. `old` holds recent stand-ins."""
        numeric = [
            place for place, column in enumerate(columns) if column.categories is None and not column.calendar
        ]
        before, now = (
            {place: _sorted(x[:, place]) for place in numeric[:MOST_COLUMNS]} for x in (old, self.x)
        )
        usable = [place for place in before if min(len(before[place]), len(now[place])) >= 2 * FEWEST_ROWS]
        swapped = [*_swapped_categories(columns, arrived), *self._swapped_numbers(usable, before, now)]
        faults = [f"'{columns[a].name}' and '{columns[b].name}' look swapped" for a, b in swapped[:1]] or [
            f"'{columns[place].name}' seems to be in other units"
            for place in usable
            if _is_rescaled(before[place], now[place])
        ]
        count = len(faults)
        yield _gate("columns", "at-most", 0, Estimate(count, count, count), "; ".join(faults[:3]))

    def _swapped_numbers(
        self, places: list[int], before: dict[int, Floats], now: dict[int, Floats]
    ) -> Iterator[tuple[int, int]]:
        """Pairs that have each other's values, or whose exchange gives the model its skill back."""
        own = {place: kolmogorov_smirnov(before[place], now[place]) for place in places}
        suspects = places if len(places) <= 24 else sorted(places, key=own.__getitem__)[-24:]
        crossed = {
            (a, b): max(kolmogorov_smirnov(before[a], now[b]), kolmogorov_smirnov(before[b], now[a]))
            for a, b in combinations(sorted(suspects), 2)
        }
        noise = 2 * sqrt(1 / min(len(self.x), SWAP_ROWS))
        likely = sorted(crossed, key=lambda pair: crossed[pair] - max(own[pair[0]], own[pair[1]]))
        for a, b in likely[:SWAP_TRIALS]:
            moved = min(own[a], own[b])
            is_alone = sum(distance > 0.8 * moved for distance in own.values()) <= max(4, len(own) / 4)
            if (moved > max(0.4, noise) and crossed[a, b] < moved / 2 and is_alone) or (
                crossed[a, b] < min(0.95, max(own[a], own[b]) + noise) and self._is_better_swapped(a, b)
            ):
                yield a, b

    def _is_better_swapped(self, a: int, b: int) -> bool:
        rows = slice(None, None, -(-len(self.x) // SWAP_ROWS))
        x, y = self.x[rows].copy(), self.y[rows]
        x[:, [a, b]] = x[:, [b, a]]
        as_given, swapped = _losses(self.answers[rows], y), _losses(self.answer(x), y)
        gain = as_given - swapped
        return bool(gain.mean() > max(0.25 * as_given.mean(), 4 * gain.std() / sqrt(len(gain))))


def _gate(name: str, bound: Bound, limit: float, found: Estimate, reason: str, applies: bool = True) -> Gate:
    gate = Gate.of(f"default.{name}", bound, round(limit, 1), Estimate(*map(float, found)))
    is_missed = applies and not any(keeps_to(end, bound, gate.limit) for end in found)
    return replace(gate, passed=not is_missed, reason=reason if is_missed else None)


def _pair_auc(answers: ClassAnswers, y: NDArray[Any], first: int, second: int) -> Estimate:
    rows = (y == first) | (y == second)
    is_first, logits = y[rows] == first, answers.logits[rows]
    return Estimate.auc(
        auc_of(logits[:, first] - logits[:, second], is_first), is_first.sum(), (~is_first).sum()
    )


def _losses(answers: Answers, y: NDArray[Any]) -> Floats:
    if isinstance(answers, NumberAnswers):
        return np.abs(answers.predicted - y)
    return np.square(answers.probabilities - (y[:, None] == np.arange(answers.logits.shape[1]))).sum(1)


def _ranks(values: NDArray[Any]) -> Floats:
    _, group, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[group]


def _sorted(values: NDArray[Any]) -> Floats:
    known = np.sort(values[~np.isnan(values)].astype(np.float64))
    return known[:: -(-len(known) // SWAP_ROWS) or 1]


def kolmogorov_smirnov(first: Floats, second: Floats) -> float:
    """The distance between two samples, each of which is sorted."""
    points = np.concatenate([first, second])
    below = [values.searchsorted(points, "right") / len(values) for values in (first, second)]
    return float(np.abs(below[0] - below[1]).max())


def _is_rescaled(before: Floats, now: Floats) -> bool:
    """Both the size and the spread have changed by one large factor."""
    old, new = (
        [np.median(np.abs(values)), np.ptp(np.quantile(values, [0.25, 0.75]))] for values in (before, now)
    )
    if not min(*old, *new):
        return False
    size, spread = np.log(np.divide(new, old))
    return bool(min(abs(size), abs(spread)) > np.log(COLUMN_FACTOR) and abs(size - spread) < np.log(3))


def _swapped_categories(known: Sequence[Column], arrived: Sequence[Column]) -> Iterator[tuple[int, int]]:
    """Pairs in each of which the new rows have mostly values that only the other had."""

    def has_values_of(own: int, other: int) -> bool:
        names = arrived[own].categories or []
        is_own, is_other = (positions(names, known[place].categories or []) >= 0 for place in (own, other))
        return 2 * int((is_other & ~is_own).sum()) > len(names)

    categorical = [
        place for place, column in enumerate(known) if column.categories and arrived[place].categories
    ]
    strange = [
        a
        for a in categorical
        if (positions(arrived[a].categories or [], known[a].categories or []) < 0).mean() > 0.5
    ]
    return (pair for pair in combinations(strange, 2) if has_values_of(*pair) and has_values_of(*pair[::-1]))
