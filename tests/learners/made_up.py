"""Small tables whose truth is known."""

from types import SimpleNamespace

import numpy as np

from cltool.config.blend import BlendSettings
from cltool.data.manifest import Column, Inputs
from cltool.learners.base import Domain, Setup
from cltool.learners.blend.learner import Blend
from cltool.learners.stand_ins import StandIns

SHOPS = ["web", "shop", "phone", "someone@example.org"]


def table_inputs(*columns):
    return Inputs(kind="table", shape=(len(columns),), dtype="float32", columns=list(columns))


INPUTS = table_inputs(Column(name="b"), Column(name="shop", categories=SHOPS), Column(name="a"))


def table(rows, seed=0, classes=2, shift=0.0):
    """Rows of INPUTS. One of them has the last shop. Without classes, the targets have a noise of 1."""
    rng = np.random.default_rng(seed)
    b, a = rng.normal(shift, 1, (2, rows))
    shop = np.append(3, rng.integers(3, size=rows - 1))
    signal = 2 * a - b + (shop == 1) - shift
    x = np.stack([b, shop, a], axis=1).astype(np.float32)
    if not classes:
        return x, (50 + 5 * signal + rng.normal(size=rows)).astype(np.float32)
    return x, np.digitize(signal + rng.normal(0, 0.5, rows), np.linspace(-4, 4, classes + 1)[1:-1])


def reordered(x):
    """The same rows and their Inputs, with the columns and the categories in reverse."""
    x = x[:, ::-1].copy()
    x[:, 1] = 3 - x[:, 1]
    return x, table_inputs(Column(name="a"), Column(name="shop", categories=SHOPS[::-1]), Column(name="b"))


class Driver:
    """Takes a Blend through domains as a run does."""

    def __init__(self, balanced=False, seed=0):
        settings = SimpleNamespace(train=SimpleNamespace(is_balanced=balanced), method=BlendSettings())
        self.learner, self.stand_ins = Blend(Setup("blend", settings, None, seed)), []

    def learn(self, x, y, classes=(), inputs=INPUTS, name=None, may_learn_held_out=True):
        cut = max(1, len(x) * 4 // 5)
        parts = {"train": slice(cut), "test": slice(min(cut, len(x) - 1), None)}
        stream = SimpleNamespace(read=lambda _, part, rows=None: (x[parts[part]], y[parts[part]]))
        number = len(self.stand_ins)
        domain = Domain(
            number, name or str(number), list(classes), inputs, stream, {0: cut}, may_learn_held_out
        )
        steps = []
        self.learner.recall(self.stand_ins)
        self.learner.learn(domain, steps.append)
        self.scored = self.learner.predictor()
        if may_learn_held_out:
            self.learner.learn_held_out(domain, steps.append)
        assert sum(steps) == self.learner.work(domain)
        made = self.learner.stand_ins(domain)
        self.stand_ins.append(made and StandIns.from_arrays(made.to_arrays()))
        self.learner.load(self.learner.state(), number + 1)
        return self

    def __call__(self, x, inputs=INPUTS):
        return self.learner.predictor()(x, inputs)
