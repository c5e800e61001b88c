"""From raw rows to predictions. Every command and both estimators go through this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.data.alignment import aligned
from cltool.data.manifest import Inputs, Manifest
from cltool.data.names import some
from cltool.data.own.frame import DataSource
from cltool.data.own.new_data import Batch, reader_for
from cltool.data.settings import Dialect
from cltool.errors import InputError
from cltool.evaluation.answers import ClassAnswers, Floats
from cltool.evaluation.intervals import Intervals
from cltool.evaluation.targets import Answers, Number, Target
from cltool.learners.base import Featurizer, Predictor

MAX_BATCH_OUTPUTS = 2**18
"""A batch of predictions has at most this many numbers, which bounds its memory where classes are many."""


@dataclass(frozen=True)
class PredictedBatch:
    rows: slice
    """Their place in the batch that was read."""
    x: NDArray[Any]
    """The rows as the predictor took them."""
    answers: Answers


@dataclass(frozen=True)
class Model:
    manifest: Manifest
    predictor: Predictor
    featurizer: Featurizer | None
    target: Target
    intervals: Intervals | None = None

    @cached_property
    def inputs(self) -> Inputs:
        """The form of the rows that it answers, which have been through any featurizer."""
        return self.featurizer.outputs_for(self.manifest.inputs) if self.featurizer else self.manifest.inputs

    def predict(
        self, source: DataSource, dialect: Dialect, task: int | None = None
    ) -> Iterator[PredictedBatch]:
        """Read a user's table or images, and yield the final predictions a batch at a time."""
        for batch in reader_for(self.manifest, source).read_inputs(source, self.manifest, dialect):
            yield from self.predict_batch(batch, task)
        self.warn_if_truncated()

    def predict_batch(self, batch: Batch, task: int | None = None) -> Iterator[PredictedBatch]:
        """Predict rows that have been read, in as many parts as MAX_BATCH_OUTPUTS asks for."""
        size = max(1, MAX_BATCH_OUTPUTS // max(1, len(self.manifest.classes)))
        for rows in (slice(start, start + size) for start in range(0, len(batch.x), size)):
            x = self.encode(batch.x[rows], batch.inputs)
            yield PredictedBatch(rows, x, self.answers(x, task=task))

    def encode(self, x: NDArray[Any], inputs: Inputs) -> NDArray[Any]:
        """From rows as they were read. A category that the model has not learned becomes a missing value."""
        x = aligned(x, inputs, self.manifest.inputs)
        if not (featurizer := self.featurizer):
            return x
        starts = range(0, len(x) or 1, featurizer.slab_rows)
        return np.concatenate(
            [featurizer.encode(x[start : start + featurizer.slab_rows]) for start in starts]
        )

    def answers(self, x: NDArray[Any], inputs: Inputs | None = None, task: int | None = None) -> Answers:
        """For encoded rows. `inputs` names their columns and categories, unless those are the model's own."""
        outputs = self.predictor(aligned(x, inputs, self.inputs) if inputs else x, self.inputs, task)
        return self.target.answers(outputs, self.predictor.class_bias)

    def warn_if_truncated(self) -> None:
        if self.featurizer:
            self.featurizer.warn_if_truncated()

    def require_intervals(self) -> Intervals:
        if not isinstance(self.target, Number):
            raise InputError(
                "--interval is about a number, and this run predicts classes. --proba says how sure it is."
            )
        if not self.intervals:
            raise InputError(
                "This run has recorded too few errors on unseen rows for an interval.\n"
                "It has one after its next update."
            )
        return self.intervals

    def interval(self, x: NDArray[Any], predicted: Floats, percent: float) -> Floats:
        """(2, rows): the lower and the upper ends."""
        ends = self.require_intervals().around(x, predicted, percent)
        return np.stack([self.target.answers(end).predicted for end in ends])

    def task_named(self, name: str | None, learned: int) -> int | None:
        """The task that a user's --task stands for: its name, or its number from 1."""
        names = self.manifest.names[:learned]
        if not self.manifest.tasks:
            if name is not None:
                raise InputError("This run learned domains with one head for all, so it takes no --task.")
            return None
        places = {str(n + 1): n for n in range(learned)} | {task.lower(): n for n, task in enumerate(names)}
        if (place := places.get(str(name).strip().lower())) is None:
            raise InputError(
                f"This run has a head for each task. Choose one with --task, "
                f"from 1 to {learned} or by name: {some(names)}."
            )
        return place


class Reasons:
    """What each column adds to an answer: to the number, or to the probability of the predicted class.

    A row's effects add up to its answer less the average over the synthetic rows `typical`.
    """

    def __init__(self, model: Model, typical: NDArray[Any] | None) -> None:
        raw, inputs = model.manifest.inputs, model.inputs
        if raw.kind != "table" or inputs.kind == "tokens":
            raise InputError(
                "--explain names columns, and this run's model sees pixels or tokens in their place."
            )
        sources = [column.calendar.of if column.calendar else column.name for column in raw.columns or ()]
        sources += np.repeat(raw.texts, (inputs.shape[0] - len(sources)) // max(1, len(raw.texts))).tolist()
        self.model, self.typical, self.columns = model, typical, list(dict.fromkeys(sources))
        self.members = np.equal.outer(self.columns, sources)
        """(columns, values): which of a row's values come from each column."""

    def __call__(self, x: NDArray[Any], answers: Answers) -> Floats:
        """(rows, columns)"""
        is_class = isinstance(answers, ClassAnswers)
        labels = answers.predicted.astype(np.intp) if is_class else np.zeros(len(x), np.intp)
        if (own := self.model.predictor.effects(x, self.model.inputs, labels)) is None:
            return self._by_changed_rows(x, labels)
        effects = own @ self.members.T
        if not isinstance(answers, ClassAnswers):
            clipped = answers.predicted - self.model.predictor(x, self.model.inputs)
            return _completed(effects, clipped)
        if self.typical is None:
            return effects
        # The predictor counts from the average logit, whose probability is not the average one.
        return _completed(effects, answers.confidence - self._average[labels] - effects.sum(1))

    @cached_property
    def _average(self) -> Floats:
        assert self.typical is not None
        return self._values(self.typical).mean(0)

    def _by_changed_rows(self, x: NDArray[Any], labels: NDArray[np.intp]) -> Floats:
        """Shapley values against one typical row, from one order of the columns and its reverse."""
        if self.typical is None:
            raise InputError(
                "--explain needs synthetic rows for this method, and this run has none until it is updated."
            )
        rows = np.arange(len(x))
        start = np.broadcast_to(_middle(self.typical, self.model.inputs.is_category), x.shape)
        first, last = (self._values(ends)[rows, labels] for ends in (start, x))
        effects = np.zeros((len(x), len(self.columns)))
        for order in (np.arange(len(self.columns)), np.arange(len(self.columns))[::-1]):
            taken = self.members[order].cumsum(0).astype(bool)[:-1]
            steps = [self._values(np.where(is_own, x, start))[rows, labels] for is_own in taken]
            effects[:, order] += np.diff([first, *steps, last], axis=0).T / 2
        return _completed(effects, first - self._average[labels])

    def _values(self, x: NDArray[Any]) -> Floats:
        answers = self.model.answers(np.ascontiguousarray(x))
        return answers.probabilities if isinstance(answers, ClassAnswers) else answers.predicted[:, None]


def _completed(effects: Floats, rest: Floats) -> Floats:
    """With the `rest` of each row shared among its columns, by the sizes of their effects."""
    sizes = np.abs(effects) + 1e-300
    return effects + rest[:, None] * (sizes / sizes.sum(1, keepdims=True))


def _middle(x: NDArray[Any], is_category: Sequence[bool]) -> NDArray[np.float32]:
    """Each column's median, or its commonest category."""
    middle = np.full(x.shape[1], np.nan, np.float32)
    for place, values in enumerate(x.T):
        if len(known := values[~np.isnan(values)]):
            is_code = place < len(is_category) and is_category[place]
            middle[place] = np.bincount(known.astype(np.intp)).argmax() if is_code else np.median(known)
    return middle
