"""`blend`: trees and a ridge, fitted to the newest rows and to stand-ins for all earlier ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version

import numpy as np

from cltool.data.alignment import FEWEST_ROWS
from cltool.learners.base import MODEL, TRAINING, Abilities, Batch, Domain, Learner, Outcome, Setup, State
from cltool.learners.blend import weighing
from cltool.learners.blend.fitting import fit_pooled, fit_teachers
from cltool.learners.blend.model import MEMBERS, Model, Part
from cltool.learners.blend.teaching import summarise
from cltool.learners.blend.weighing import NO_ERRORS, best_weights, error_products
from cltool.learners.rows import Floats, Rows, is_sound
from cltool.learners.stand_ins import StandIns, in_class_order
from cltool.progress import Advance
from cltool.seeds import derive_seed

STEPS = 4
"""Of one fit, for the progress bar."""
JUDGING_ROWS = 5000
FEWEST_TO_SPARE = 100
"""A smaller domain cannot spare an end to weigh the members on."""


@dataclass
class Trial:
    """What the members said of a domain's end, before they were fitted to it."""

    answers: list[dict[str, Floats]] = field(default_factory=list)
    truths: list[Floats] = field(default_factory=list)

    def add(self, model: Model, batch: Batch, domain: Domain) -> None:
        step = -(-len(batch.x) // JUDGING_ROWS)
        x, y = batch.x[::step], batch.y[::step]
        if domain.classes:
            truth = np.eye(len(domain.classes))[y]
            answers = replace(model, classes=domain.classes).answers(x, domain.inputs)
        else:
            sound = is_sound(np.append(y, domain.train.y[:JUDGING_ROWS]))[: len(y)]
            truth, answers = y[sound, None].astype(np.float64), model.answers(x[sound], domain.inputs)
        self.answers.append(answers)
        self.truths.append(truth)

    def of(self, member: str) -> Floats:
        return np.concatenate([answers[member] for answers in self.answers])

    @property
    def truth(self) -> Floats:
        return np.concatenate(self.truths)

    @property
    def products(self) -> Floats:
        if not sum(map(len, self.truths)):
            return NO_ERRORS
        return error_products({member: self.of(member) for member in self.answers[0]}, self.truth)

    @property
    def shows_new_concept(self) -> bool:
        """Whether the earlier domains cost the pooled members half of what there is to learn, beyond doubt."""
        if not self.answers or "recent ridge" not in self.answers[0] or len(self.truth) < 2:
            return False
        errors = {member: ((self.of(member) - self.truth) ** 2).sum(axis=1) for member in self.answers[0]}
        pooled, recent = (
            min((errors[member] for member in members if member in errors), key=np.mean)
            for members in (("trees", "random trees", "ridge"), ("recent trees", "recent ridge"))
        )
        cost, gain = pooled - recent, errors["recent mean"] - recent
        return bool(cost.mean() > max(gain.mean() / 2, 3 * cost.std() / np.sqrt(len(cost))))


def old_products(model: Model, earlier: Sequence[StandIns]) -> Floats:
    """Of the members' errors on the stand-ins of earlier domains."""
    chosen = earlier[:: -(-len(earlier) // 12)]
    trial = Trial()
    for made in chosen:
        count = 2400 // len(chosen)
        trial.answers.append(model.answers(made.x[-count:], made.inputs))
        expected = made.expected(model.classes)[-count:]
        trial.truths.append(expected if model.classes else expected[:, None])
    noise = (1 - (trial.truth**2).sum(axis=1)).sum() if model.classes else 0
    return error_products({member: trial.of(member) for member in trial.answers[0]}, trial.truth, noise)


class Blend(Learner):
    abilities = Abilities(most_classes=100, learns_held_out=True, changes_columns=True, rebuilds=True)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.model: Model | None = None
        self.record = NO_ERRORS
        """The products of the errors that the members made on each domain before they learned it."""
        self.earlier: list[StandIns] = []
        self.end = Trial()
        self.newest: tuple[Rows, dict[str, Part]] | None = None

    def work(self, domain: Domain) -> int:
        return 2 * STEPS

    def recall(self, stand_ins: Sequence[StandIns | None]) -> None:
        self.earlier = [made for made in stand_ins if made]

    def learn(self, domain: Domain, advance: Advance) -> Outcome:
        x, y, _ = domain.train
        if self.model:
            unseen = Trial()
            unseen.add(self.model, domain.train, domain)
            self.record = weighing.DECAY * self.record + unseen.products
        self.end = Trial()
        spared = min(len(x) // 20, 500) if domain.may_learn_held_out else len(x) // 5
        spared = max(spared, 20) if len(x) >= FEWEST_TO_SPARE else 0
        model = self._fit(Batch(x[: len(x) - spared], y[: len(x) - spared]), domain, advance)
        if spared:
            self.end.add(model, Batch(x[-spared:], y[-spared:]), domain)
        if domain.may_learn_held_out:
            self.model = model = self._weighed(model, domain)
        elif spared:
            self.model = model = self._weighed(self._fit(domain.train, domain, advance), domain)
        else:
            self.model = model = self._weighed(model, domain)
            advance(STEPS)
        return Outcome(details={"weights": model.members})

    def learn_held_out(self, domain: Domain, advance: Advance) -> None:
        assert self.model
        self.end.add(self.model, domain.held_out, domain)
        self.model = self._weighed(self._fit(domain.whole, domain, advance), domain)

    def stand_ins(self, domain: Domain) -> StandIns | None:
        assert self.newest and self.model
        rows, teachers = self.newest
        if not teachers:
            return None
        end = self.end
        if not end.answers or "recent ridge" not in end.answers[0]:
            end = Trial()
            end.add(self.model, domain.whole, domain)
        names = "recent trees" if "recent trees" in end.answers[0] else "recent ridge", "recent ridge"
        *tried, truth = (
            in_class_order(values, domain.classes, rows.classes) if rows.classes else values
            for values in (*map(end.of, names), end.truth)
        )
        return summarise(rows, teachers, np.stack(tried), truth, self._seed(domain, "stand-ins"))

    def rebuild(self, stand_ins: Sequence[StandIns | None], classes: list[str]) -> None:
        self.recall(stand_ins)
        self.model, self.record, self.end, self.newest = None, NO_ERRORS, Trial(), None
        if self.earlier:
            parts = fit_pooled(
                None, self.earlier, None, derive_seed(self.setup.seed, "rebuild"), lambda: None
            )
            model = Model(parts, np.zeros(len(MEMBERS)), classes)
            self.model = self._balanced(replace(model, weights=best_weights(NO_ERRORS, model.members)), None)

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

    def _seed(self, domain: Domain, purpose: str) -> int:
        return derive_seed(self.setup.seed, purpose, domain.name)

    def _fit(self, batch: Batch, domain: Domain, advance: Advance) -> Model:
        steps = iter(range(STEPS))

        def done() -> None:
            next(steps)
            advance(1)

        rows, seed = Rows.of(batch.x, batch.y, domain.inputs, domain.classes), self._seed(domain, "fit")
        teachers = fit_teachers(rows, seed, done) if len(batch.x) >= FEWEST_ROWS else {}
        parts = fit_pooled(rows, self.earlier, domain.inputs, seed, done) | teachers
        advance(len(list(steps)))
        self.newest = rows, teachers
        return Model(parts, np.zeros(len(MEMBERS)), domain.classes)

    def _weighed(self, model: Model, domain: Domain) -> Model:
        assert self.newest
        products = self.record + weighing.END_SAY * self.end.products
        if self.earlier and not self.end.shows_new_concept:
            products = products + weighing.OLD_SAY * old_products(model, self.earlier)
        weights = best_weights(products, model.members)
        return self._balanced(replace(model, weights=weights), self.newest[0])

    def _balanced(self, model: Model, newest: Rows | None) -> Model:
        """Under balanced class weights, a class is chosen by its probability over its share of the rows."""
        if not (model.classes and self.setup.settings.train.is_balanced):
            return model
        counts = sum(made.rows * made.expected(model.classes).mean(axis=0) for made in self.earlier)
        if newest:
            counts = counts + in_class_order(newest.y, newest.classes, model.classes).sum(axis=0)
        return replace(model, class_bias=np.log(np.sum(counts) / np.maximum(counts, FEWEST_ROWS / 10)))
