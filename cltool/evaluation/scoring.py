"""Scoring a network on samples in the form that it takes: a frozen encoder's features, if it has one."""

from collections.abc import Iterable

from torch import Tensor

from cltool.config.settings import TrainSettings
from cltool.data.reader import Stream
from cltool.evaluation.class_scores import Scores
from cltool.evaluation.number_scores import NumberScores, median_of
from cltool.evaluation.standing import AnyScores
from cltool.neural.methods.parts.samples import Samples
from cltool.neural.networks.decision import Answers, Decision
from cltool.neural.networks.network import Network
from cltool.neural.networks.self_supervised import SelfSupervisedNetwork
from cltool.neural.training.data import read_samples, read_validation
from cltool.neural.training.trainer import Trainer


def give_neighbours(trainer: Trainer, stream: Stream) -> None:
    """A model that learned without labels is scored by the stream's training samples."""

    def labelled(task: int) -> tuple[Tensor, Tensor]:
        rows = slice(trainer.settings.training_rows(stream.manifest.domains[task]))
        samples = read_samples(stream, task, "train", rows)
        return samples.x, samples.y

    if isinstance(trainer.deployed, SelfSupervisedNetwork):
        trainer.deployed.labelled = labelled


def predicted(model: Network, samples: Samples) -> Tensor:
    return model.objective.decode(model.logits(samples.x, samples.task)).cpu()


def score(model: Network, samples: Samples | None) -> float | None:
    return model.objective.score(predicted(model, samples), samples.y) if samples else None


def answer(trainer: Trainer, samples: Samples) -> Answers:
    return decide(trainer.decision(), trainer.deployed.logits(samples.x, samples.task))


def decide(decision: Decision, logits: Tensor) -> Answers:
    """In float64, where confident answers still differ."""
    return Answers(*(each.cpu() for each in decision(logits.double())))


def domain_scores(trainer: Trainer, tests: Iterable[Samples | None], classes: int) -> list[AnyScores | None]:
    """In full, on each of `tests`. Without `classes`, they share the baseline's constant."""
    if classes:
        return [Scores.of(answer(trainer, each), each.y, classes) if each else None for each in tests]
    pairs = [(predicted(trainer.deployed, each), each.y) if each else None for each in tests]
    median = median_of(targets) if (targets := [pair[1] for pair in pairs if pair]) else 0
    return [NumberScores.against(median, *pair) if pair else None for pair in pairs]


def score_test(model: Network, stream: Stream, scored: range) -> list[float | None]:
    """On the `scored` domains. The others get None."""
    numbers = range(len(stream.manifest.domains))
    return [score(model, read_samples(stream, n, "test")) if n in scored else None for n in numbers]


def score_validation(
    model: Network, stream: Stream, learned: int, settings: TrainSettings
) -> list[float | None]:
    """On the held-out samples of each domain learned so far; None where there are none."""
    return [score(model, read_validation(stream, number, settings)) for number in range(learned)]
