"""The interface between a run and whatever learns. Samples and state cross it as NumPy arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from cltool.arrays import MODEL, Arrays, Parts
from cltool.config.settings import RunSettings
from cltool.data.manifest import DomainInfo, Inputs, Manifest, Part
from cltool.errors import InputError
from cltool.progress import Advance

if TYPE_CHECKING:
    from cltool.config.architecture import Architecture
    from cltool.onnx_graph import Graph


@dataclass(frozen=True)
class Abilities:
    targets: tuple[str, ...] = ("classes", "numbers")
    """It may also learn representations, which need no labels."""
    inputs: tuple[str, ...] = ("table", "numbers", "features")
    """The kinds of `Inputs` that it takes, after any featurizer."""
    most_classes: int | None = None
    fewest_rows: int = 0
    """It forgets a smaller domain when it learns the next."""
    tasks: bool = False
    """Whether it can learn a stream of tasks."""
    adopts: bool = False
    """Whether it can protect a model that it has not seen learn."""
    pools_domains: bool = False
    """Whether the whole stream arrives as one domain."""
    changes_columns: bool = False
    """Whether a later domain may bring a new column, or lack an old one."""
    takes_all_columns: bool = False
    """Whether it also gets the --domain column, every part of a date, and the categories that are common
    only over several domains."""
    weighs_rows: bool = False
    """Whether it honours `Batch.weights`."""
    keeps_rows: bool = False
    """Whether it honours train.keep_rows."""


class Readable(Protocol):
    """A stream, in the form that the learner takes."""

    @property
    def manifest(self) -> Manifest: ...

    def read(self, position: int, part: Part, rows: Any = ..., /) -> tuple[NDArray[Any], NDArray[Any]]: ...

    def batch(self, position: int, part: Part, rows: Any = ..., /) -> "Batch":
        """Read the same rows with their task and their weights."""


class Batch(NamedTuple):
    x: NDArray[Any]
    y: NDArray[Any]
    """Positions among the classes, or numbers."""
    task: int | None = None
    weights: NDArray[Any] | None = None
    """How much each row counts. Without them, all rows count alike."""
    people: NDArray[np.uint64] | None = None
    """A hash of each row's person, if a column names them."""

    @classmethod
    def joined(cls, batches: Sequence["Batch"]) -> "Batch":
        weights = [batch.weights for batch in batches if batch.weights is not None]
        people = [batch.people for batch in batches if batch.people is not None]
        return cls(
            np.concatenate([batch.x for batch in batches]),
            np.concatenate([batch.y for batch in batches]),
            weights=np.concatenate(weights) if weights else None,
            people=np.concatenate(people) if len(people) == len(batches) else None,
        )

    def take(self, rows: slice | NDArray[Any]) -> "Batch":
        weights = None if self.weights is None else self.weights[rows]
        people = None if self.people is None else self.people[rows]
        return Batch(self.x[rows], self.y[rows], self.task, weights, people)

    def evenly(self, most: int) -> "Batch":
        """Return up to `most` evenly spaced rows."""
        return self.take(evenly_spaced(len(self.y), most))


def evenly_spaced(count: int, most: int) -> slice | NDArray[np.intp]:
    """Such rows are representative both where classes take turns and in order of time."""
    return slice(count) if count <= most else np.arange(most) * count // most


@dataclass(frozen=True)
class Domain:
    """What is to be learned next. The rows are read when they are asked for."""

    number: int
    """Its position in the run, from 0."""
    name: str
    classes: list[str]
    """All that the run knows. A numeric target has none."""
    inputs: Inputs
    """The form of its rows, after any featurizer. It may have more columns and categories than the last."""
    stream: Readable
    counts: Mapping[int, int]
    """How many training rows to take of which of the stream's domains. Only a pooled domain has several."""
    may_learn_held_out: bool = False
    """False where the user gave the split, or a sweep compares on it."""
    is_update: bool = False

    def unpooled(self) -> list["Domain"]:
        """Return one domain for each of the stream's that it pools."""
        if len(self.counts) == 1:
            return [self]
        return [replace(self, counts={position: count}) for position, count in self.counts.items()]

    @cached_property
    def train(self) -> Batch:
        """In order of time, or else shuffled, so that their end is a fair validation set."""
        counts = self.counts.items()
        return Batch.joined(
            [self.stream.batch(position, "train", slice(count)) for position, count in counts]
        )

    @cached_property
    def held_out(self) -> Batch:
        """The rows that it is scored on. They follow `train` in time."""
        return self.stream.batch(max(self.counts), "test")

    @cached_property
    def whole(self) -> Batch:
        """All the rows that may be learned."""
        return Batch.joined([self.train, self.held_out]) if self.may_learn_held_out else self.train


@dataclass(frozen=True)
class Outcome:
    """What the record of a domain says of how it was learned."""

    steps: int = 0
    losses: list[float] = field(default_factory=list)
    train_seconds: float | None = None
    """The time in training steps. By default the run times the whole call."""
    details: dict[str, Any] = field(default_factory=dict)
    flops: float | None = None
    trainable_parameters: int | None = None


@dataclass(frozen=True)
class Setup:
    method: str
    settings: RunSettings
    manifest: Manifest
    seed: int
    device: str = "cpu"
    architecture: "Architecture | None" = None
    stored_bytes: int | None = None
    """Of a stored run: the size of its untrained model, which its settings must not overstate."""


class Featurizer(Protocol):
    """What lies between raw inputs and the learner, and never learns: a frozen encoder, or a tokenizer."""

    name: str
    slab_rows: int

    def outputs_for(self, inputs: Inputs) -> Inputs: ...

    def encode(self, x: NDArray[Any]) -> NDArray[Any]: ...

    def digest(self) -> str:
        """Equal for featurizers that give the same outputs."""

    def fetch(self) -> None:
        """Get its weights from where they are published."""

    def state(self) -> Arrays: ...

    def load(self, state: Arrays) -> None: ...

    def warn_if_truncated(self) -> None: ...


class Predictor(ABC):
    """A model as it stands, for rows that have been through any featurizer."""

    is_calibrated = False
    has_classifier = True
    """False for one that has learned features without labels."""
    class_bias: NDArray[np.float64] | None = None
    """Added to the logits to choose a class, but not for its probability."""

    @abstractmethod
    def __call__(self, x: NDArray[Any], inputs: Inputs, task: int | None = None) -> NDArray[np.float64]:
        """Logits as (rows, classes), or numbers as (rows,). `inputs` names the columns and categories of x.

        The classes are the run's, in its order, as they were when this model was learned.
        """

    def effects(
        self, x: NDArray[Any], inputs: Inputs, labels: NDArray[np.intp]
    ) -> NDArray[np.float64] | None:
        """(rows, values of x): what each value adds to the average number, or probability of the row's label.

        Without a formula of its own, a model is explained by its answers to changed rows.
        """
        return None

    def precise(self) -> "Predictor":
        """One whose answer to a row does not depend, even by rounding, on the rows beside it."""
        return self

    def onnx_nodes(self, graph: "Graph", x: str, inputs: Inputs) -> str:
        """Add this model to the graph, from the value `x` to what a call gives."""
        raise InputError("This method cannot write its model as ONNX.")


class BaseLearner:
    """What `Learner` and `SummarisingLearner` have in common."""

    abilities: ClassVar[Abilities] = Abilities()
    featurizer: Featurizer | None = None
    """The run gives one to a learner whose inputs are text or images, unless it has made its own."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    def fetch(self) -> None:
        """Get any pretrained weights. Only a new run does this, and then it holds them."""
        if self.featurizer:
            self.featurizer.fetch()

    def fixed_state(self) -> Arrays:
        """What no domain changes."""
        return self.featurizer.state() if self.featurizer else {}

    def load_fixed(self, state: Arrays) -> None:
        if self.featurizer:
            self.featurizer.load(state)

    def training_rows(self, domain: DomainInfo) -> int:
        """How many of a domain's first rows it trains on."""
        return domain.train - self.setup.settings.train.validation_rows(domain)

    def use_stream(self, stream: Readable) -> None:
        """Called before it is scored on a stream."""
        return

    def warn_if_long(self, work: int, fast_form: str | None) -> None:
        """`fast_form` is a preset to suggest."""
        return

    def work(self, domain: Domain) -> int:
        """In any unit, for the progress bar."""
        return 1

    def start(self, first: Domain) -> None:
        """Get ready for a new run's first domain."""
        return

    def disclosure(self) -> str | None:
        """In words, if its state holds real samples or can give them away."""
        return None

    def environment(self) -> dict[str, str | int]:
        """What its results may depend on, besides settings, data and the versions of cltool and Python."""
        return {}


class Learner(BaseLearner, ABC):
    """A learner that changes its state in place, one domain after another."""

    @abstractmethod
    def learn(self, domain: Domain, advance: Advance) -> Outcome | None:
        """Learn the domain's `train` rows. Calls of `advance` add up to `work(domain)`."""

    @abstractmethod
    def predictor(self) -> Predictor | None:
        """None while it has no model."""

    @abstractmethod
    def state(self) -> Parts:
        """Return its arrays under MODEL, and under TRAINING any that only further learning needs."""

    @abstractmethod
    def load(self, state: Parts, learned: int) -> None:
        """Take up the `state` from after `learned` domains. It has TRAINING only if learning goes on."""

    def forgetter(self, number: int, before: Parts, after: Parts) -> Callable[[], None]:
        """A call that erases a domain's samples, given the states before and after that domain."""
        return lambda: None

    def stored_samples(self) -> int:
        """How many real samples its state holds."""
        return 0

    def parameters(self) -> int:
        return sum(array.size for array in self.state()[MODEL].values())
