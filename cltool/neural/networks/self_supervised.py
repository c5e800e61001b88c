"""Learning without labels, from two views of each image, as Madaan et al. (ICLR 2022) do on a stream."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cltool.config.networks import ModelSettings
from cltool.data.manifest import Inputs
from cltool.errors import InputError
from cltool.neural.networks.augment import flipped, recoloured, resized_crop
from cltool.neural.networks.network import Network, Output
from cltool.neural.networks.objectives import Classification

LEAST_AREA = 0.2
REDUNDANCY_WEIGHT = 0.005
NEIGHBOURS, TEMPERATURE = 200, 0.1
NO_CLASSIFIER = (
    "This run learned without labels, so it has features but no classifier. "
    "`eval RUN` scores them by the nearest training samples of its stream."
)


class SimSiam(Classification):
    """Chen and He, CVPR 2021. Outputs are (rows, view, projection or prediction, width)."""

    kind = "representations"

    def loss(self, outputs: Tensor, y: Tensor, reduction: str = "mean") -> Tensor:
        projections, predictions = outputs.unbind(2)
        return -F.cosine_similarity(predictions, projections.detach().flip(1), dim=2).mean()


class BarlowTwins(Classification):
    """Zbontar et al., ICML 2021. Outputs are (rows, view, width)."""

    kind = "representations"

    def loss(self, outputs: Tensor, y: Tensor, reduction: str = "mean") -> Tensor:
        first, second = (F.batch_norm(view, None, None, training=True) for view in outputs.unbind(1))
        correlation = first.T @ second / len(first)
        own = correlation.diagonal()
        return (own - 1).square().sum() + REDUNDANCY_WEIGHT * (
            correlation.square().sum() - own.square().sum()
        )


class SelfSupervisedNetwork(Network):
    """A pass gives the objective's outputs for two fresh views. `logits` are the votes of nearest neighbours.

    Only those votes use labels. All learners share one projector, and have no cooperation loss.
    """

    def __init__(
        self,
        settings: ModelSettings,
        inputs: Inputs,
        classes: int,
        bfloat16: bool = False,
        tasks: Sequence[Sequence[int]] = (),
    ) -> None:
        if not tasks or (inputs.kind, inputs.dtype) != ("image", "uint8"):
            raise InputError(
                f"model.objective = {settings.objective} draws views of images and is scored by task. "
                "It needs a stream of tasks, such as cifar100-rs, and an encoder that is not frozen."
            )
        super().__init__(settings, inputs, classes, bfloat16, tasks)
        self.head.weight = nn.Parameter(torch.empty(classes, 0))  # it only counts the classes
        self.head.requires_grad_(False)
        self.first_labels = [min(labels) for labels in tasks]
        width, is_simsiam = settings.projector, settings.objective == "simsiam"
        self.objective = SimSiam() if is_simsiam else BarlowTwins()
        self.projector = _two_layers(self.encoder.width, width, width).append(nn.BatchNorm1d(width))
        self.predictor = _two_layers(width, width // 4, width) if is_simsiam else None
        self.labelled: Callable[[int], tuple[Tensor, Tensor]] | None = None
        """Gives a task's training inputs and labels, while its stream is open for scoring."""

    def blank_labels(self, task: Tensor | None) -> Tensor:
        """Labels that tell no more than each sample's `task`."""
        assert task is not None
        return task.new_tensor(self.first_labels)[task]

    def forward(self, x: Tensor, task: Tensor | None = None) -> Output:
        views = recoloured(flipped(resized_crop(torch.cat([x, x]), LEAST_AREA)))
        features = self._parts(views, None if task is None else task.repeat(2)).sum(0)
        outputs = self.projector(features)
        if self.predictor:
            outputs = torch.stack([outputs, self.predictor(outputs)], 1)
        return Output(torch.stack(outputs.chunk(2), 1), features[: len(x)], features.new_zeros(len(x)))

    def features(self, x: Tensor, task: Tensor | None = None) -> Tensor:
        return self.in_batches(lambda *batch: self._parts(*batch).sum(0), x, task)

    def logits(self, x: Tensor, task: Tensor | None = None) -> Tensor:
        """For samples of one task."""
        if not self.labelled or task is None or not self.tasks:
            raise InputError(NO_CLASSIFIER)
        known, labels = self.labelled(int(task[0]))
        features = self.features(x, task), self.features(known, task[:1].expand(len(known)))
        votes = neighbours_votes(*features, labels.to(features[0].device), len(self.head))
        return self.tasks(votes.clamp(min=1e-30).log(), task.to(votes.device))


def neighbours_votes(features: Tensor, known: Tensor, labels: Tensor, classes: int) -> Tensor:
    """For each class, the sum of exp(cosine / τ) over the nearest `known` features that have its label."""
    cosines, nearest = (F.normalize(features) @ F.normalize(known).T).topk(min(NEIGHBOURS, len(known)))
    return cosines.new_zeros(len(features), classes).scatter_add(
        1, labels[nearest], (cosines / TEMPERATURE).exp()
    )


def _two_layers(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, hidden, bias=False), nn.BatchNorm1d(hidden), nn.ReLU(), nn.Linear(hidden, outputs)
    )
