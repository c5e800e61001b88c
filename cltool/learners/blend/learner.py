"""`blend`: trees and a ridge, fitted to the newest rows and to stand-ins for all earlier ones."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cltool.data.alignment import FEWEST_ROWS, positions
from cltool.learners.base import MODEL, TRAINING, Abilities, Batch, Domain, Learner, Outcome, Setup, State
from cltool.learners.blend.fitting import STEPS, Parts, fit_parts, refit_parts
from cltool.learners.blend.model import MEMBERS, Model
from cltool.learners.blend.teaching import summarise
from cltool.learners.blend.weighing import NO_ERRORS, Trial, best_weights
from cltool.learners.rows import Rows, is_sound
from cltool.learners.stand_ins import StandIns, in_class_order
from cltool.progress import Advance
from cltool.seeds import derive_seed

DECAY = 0.8
"""Of the members' record, with each domain."""
OLD_SAY = 1.5
"""How much the errors on old domains' stand-ins count, beside those on one domain's real rows."""
JUDGING_ROWS = 4000
FEWEST_TO_SPARE = 100
"""A smaller domain cannot spare an end to weigh the members on."""


class Blend(Learner):
    abilities = Abilities(
        most_classes=100, fewest_rows=FEWEST_ROWS, learns_held_out=True, changes_columns=True, rebuilds=True
    )

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.model: Model | None = None
        self.record = NO_ERRORS
        """The products of the errors that the members made on each domain before they learned it."""
        self.earlier: list[StandIns] = []
        self.newest: Rows | None = None
        self.end = Trial()
        """On the end of the newest domain, before it was learned."""
        self.details: dict[str, Any] = {}
        """For the domain's record, which the run reads once the held-out rows are learned too."""

    def work(self, domain: Domain) -> int:
        return 2 * STEPS

    def recall(self, stand_ins: Sequence[StandIns | None]) -> None:
        self.earlier = [made for made in stand_ins if made]

    def learn(self, domain: Domain, advance: Advance) -> Outcome:
        x, y, _ = domain.train
        if self.model:
            unseen = _trial(self.model, x, y, domain)
            self.record = NO_ERRORS if unseen.shows_no_skill else DECAY * self.record + unseen.products
        spared = min(len(x) // 20, 500) if domain.may_learn_held_out else len(x) // 5
        cut = len(x) - max(spared, 20) if len(x) >= FEWEST_TO_SPARE else len(x)
        model = self._fit(x[:cut], y[:cut], domain, advance)
        self.end = _trial(model, x[cut:], y[cut:], domain)
        if not domain.may_learn_held_out:
            model = self._fit(x, y, domain, advance)
        self.model = self._weighed(model, domain.train, domain)
        self.details = {"weights": self.model.members}
        return Outcome(details=self.details)

    def learn_held_out(self, domain: Domain, advance: Advance) -> None:
        assert self.model
        self.end += _trial(self.model, domain.held_out.x, domain.held_out.y, domain)
        self.model = self._weighed(
            self._fit(domain.whole.x, domain.whole.y, domain, advance), domain.whole, domain
        )
        self.details["weights"] = self.model.members

    def stand_ins(self, domain: Domain) -> StandIns | None:
        assert self.model
        rows, end = self.newest, self.end
        if not rows or "recent_ridge" not in self.model.parts:
            return None
        if not end or "recent ridge" not in end.answers:
            end = _trial(self.model, domain.whole.x, domain.whole.y, domain)
        ridge = end.answers["recent ridge"]
        *tried, truth = (
            in_class_order(values, domain.classes, rows.classes) if rows.classes else values
            for values in (end.answers.get("recent trees", ridge), ridge, end.truth)
        )
        return summarise(rows, self.model.parts, np.stack(tried), truth, self._seed("stand-ins", domain.name))

    def rebuild(self, stand_ins: Sequence[StandIns | None], classes: list[str]) -> None:
        self.recall(stand_ins)
        self.model, self.record, self.newest, self.end = None, NO_ERRORS, None, Trial()
        if self.earlier:
            model = _unweighed(refit_parts(self.earlier, self._seed("rebuild")), classes)
            products = NO_ERRORS
            if "recent ridge" in model.members:
                # In sorted order, so that the order of the run's classes leaves no trace in the rounding.
                products = Trial.on_stand_ins(
                    replace(model, classes=sorted(classes)), self.earlier[-1:]
                ).products
            self.model = self._finished(model, products)

    def predictor(self) -> Model | None:
        return self.model and self.model.pruned()

    def state(self) -> State:
        return {MODEL: self.model.to_arrays() if self.model else {}, TRAINING: {"record": self.record}}

    def load(self, state: State, learned: int) -> None:
        self.model = Model.from_arrays(state[MODEL]) if state.get(MODEL) else None
        self.record = state.get(TRAINING, {}).get("record", NO_ERRORS)
        if self.record.shape != NO_ERRORS.shape or not np.isfinite(self.record).all():
            raise ValueError("the members' record is damaged")

    def environment(self) -> dict[str, str | int]:
        return {name: version(name) for name in ("lightgbm", "numpy")}

    def _seed(self, *purpose: str) -> int:
        return derive_seed(self.setup.seed, *purpose)

    def _fit(self, x: NDArray[Any], y: NDArray[Any], domain: Domain, advance: Advance) -> Model:
        self.newest = Rows.of(x, y, domain.inputs, domain.classes)
        parts = fit_parts(self.newest, self.earlier, domain.inputs, self._seed("fit", domain.name), advance)
        return _unweighed(parts, domain.classes)

    def _weighed(self, model: Model, learned: Batch, domain: Domain) -> Model:
        old = Trial.on_stand_ins(model, self.earlier)
        # A strange end alone is no new concept. The domain must oppose the old ones, or not fit beside them.
        if old.opposes_the_recent:
            is_new_concept = self.end.pooling_costs(0)
        else:
            is_new_concept = self.end.pooling_costs(0.5) and _trial(
                model, learned.x, learned.y, domain
            ).pooling_costs(0.5)
        if is_new_concept:
            return self._finished(model, self.end.products)
        return self._finished(model, self.record + OLD_SAY * old.products + self.end.products)

    def _finished(self, model: Model, products: NDArray[Any]) -> Model:
        model = replace(model, weights=best_weights(products, model.members))
        if not (model.classes and self.setup.settings.train.is_balanced):
            return model
        counts = sum(made.rows * made.expected(model.classes).mean(axis=0) for made in self.earlier)
        if self.newest:
            counts = counts + in_class_order(self.newest.y, self.newest.classes, model.classes).sum(axis=0)
        # A class is then chosen by its probability over its share of the rows.
        return replace(model, class_bias=np.log(np.sum(counts) / np.maximum(counts, FEWEST_ROWS)))


def _unweighed(parts: Parts, classes: list[str]) -> Model:
    return Model(parts, np.zeros(len(MEMBERS)), classes)


def _trial(model: Model, x: NDArray[Any], y: NDArray[Any], domain: Domain) -> Trial:
    some = np.random.default_rng(0).permutation(len(x))[:JUDGING_ROWS]
    if domain.classes:
        # A class that no member knows would only reward the one that is least sure of anything.
        known = positions(domain.classes, model.classes_of("ridge")) >= 0
        some = some[known[y[some]]]
        truth = np.eye(len(domain.classes))[y[some]]
    else:
        some = some[is_sound(np.append(y[some], domain.train.y[:JUDGING_ROWS]))[: len(some)]]
        truth = y[some, None].astype(np.float64)
    return Trial(replace(model, classes=domain.classes).answers(x[some], domain.inputs), truth)
