"""Scoring a network on samples in the form that it takes: a frozen encoder's features, if it has one."""

from torch import Tensor

from cltool.config.settings import TrainSettings
from cltool.evaluation.class_scores import Scores
from cltool.methods.parts.samples import Samples
from cltool.models.decision import Answers, Decision
from cltool.models.network import Network
from cltool.streams.reader import Stream
from cltool.training.data import read_samples, read_validation
from cltool.training.trainer import Trainer


def predicted(model: Network, samples: Samples) -> Tensor:
    return model.objective.decode(model.logits(samples.x, samples.task)).cpu()


def score(model: Network, samples: Samples | None) -> float | None:
    return model.objective.score(predicted(model, samples), samples.y) if samples else None


def answer(trainer: Trainer, samples: Samples) -> Answers:
    return decide(trainer.decision(), trainer.deployed.logits(samples.x, samples.task))


def decide(decision: Decision, logits: Tensor) -> Answers:
    """In float64, where confident answers still differ."""
    return Answers(*(each.cpu() for each in decision(logits.double())))


def class_scores(trainer: Trainer, samples: Samples | None, classes: int) -> Scores | None:
    return Scores.of(answer(trainer, samples), samples.y, classes) if samples else None


def score_test(model: Network, stream: Stream, scored: range) -> list[float | None]:
    """On the `scored` domains. The others get None."""
    numbers = range(len(stream.manifest.domains))
    return [score(model, read_samples(stream, n, "test")) if n in scored else None for n in numbers]


def score_validation(
    model: Network, stream: Stream, learned: int, settings: TrainSettings
) -> list[float | None]:
    """On the held-out samples of each domain learned so far; None where there are none."""
    return [score(model, read_validation(stream, number, settings)) for number in range(learned)]
