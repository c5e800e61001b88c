"""The error bounds of CoSCL and UDIL, term by term, for a run's last domain against its earlier ones."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from math import sqrt
from statistics import fmean
from typing import Any, Literal, Self

import torch

from cltool.analysis.complexity import Complexity
from cltool.analysis.flatness import flatness
from cltool.analysis.h_divergence import STEPS, pairwise
from cltool.errors import InputError
from cltool.evaluation.scoring import predicted
from cltool.methods.parts.rehearsal import PerDomainRehearsal
from cltool.methods.parts.samples import Samples
from cltool.models.network import Network
from cltool.progress import progress_bar
from cltool.runs.eval_data import EvalData
from cltool.runs.loaded_run import LoadedRun
from cltool.training.device import seeded

SAMPLES = 2000


@dataclass(frozen=True)
class Bound:
    name: str
    of: str
    """What is bounded."""
    terms: dict[str, float | None]
    total: float | None
    measured: float | None
    """The bounded quantity on test samples, where it can be measured."""
    status: Literal["informative", "vacuous", "undefined"]

    @classmethod
    def sum_of(
        cls, name: str, of: str, terms: dict[str, float | None], measured: float | None = None, most: int = 1
    ) -> Self:
        """`most` is what the quantity cannot exceed anyway."""
        if None in terms.values():
            return cls(name, of, terms, None, measured, "undefined")
        total = sum(filter(None, terms.values()), 0.0)
        return cls(name, of, terms, total, measured, "vacuous" if total >= most else "informative")


def bounds(loaded: LoadedRun, eval_data: EvalData, complexity: Complexity, radius: float) -> list[Bound]:
    if (last := loaded.learned - 1) < 1:
        raise InputError("The bounds set the last domain against earlier ones, so they need two domains.")
    eval_data.require_stream(last)
    errors = [_error(loaded.network, eval_data.require_test(n)) for n in range(last + 1)]
    divergences, per_side = _divergences(loaded, eval_data, last)
    mean, old, new = fmean(divergences), range(last), [last]
    found = []
    for target, sources, targets in (("the last domain", old, new), ("the old domains", new, old)):
        risk = flatness(loaded, eval_data, sources, radius)
        n, measured = sum(map(loaded.training_rows, sources)), fmean(errors[each] for each in targets)
        terms = {
            "robust error": risk.robust_error,
            "divergence": mean / 2,
            "complexity": complexity.proposition_1(n),
        }
        found.append(Bound.sum_of("Proposition 1", f"error on {target}", terms, measured))
        for number, term in ((2, complexity.proposition_2(n)), (3, complexity.proposition_3(n))):
            terms = {"sharpness": risk.robust_error - risk.error, "divergence": mean, "complexity": term}
            found.append(Bound.sum_of(f"Proposition {number}", f"excess error on {target}", terms))
    for number, term in ((5, complexity.lemma_5(per_side)), (7, complexity.lemma_7(per_side))):
        terms = {"divergence": mean, "complexity": term}
        found.append(Bound.sum_of(f"Lemma {number}", "mean divergence", terms, most=2))
    if not loaded.trainer.method.pools_domains:
        terms = _udil_terms(loaded, eval_data, divergences, complexity)
        found.append(Bound.sum_of("Theorem 3.4", "mean error on all domains", terms, fmean(errors)))
    return found


def _divergences(loaded: LoadedRun, eval_data: EvalData, last: int) -> tuple[list[float], int]:
    """Of each old domain's features from the last one's, and the fewest samples that a side was scored on."""
    model, device = loaded.network, loaded.trainer.device

    def features(number: int) -> list[torch.Tensor]:
        return [model.features(x) for x in eval_data.two_draws(number, SAMPLES, seed=0) or ()]

    new, values = features(last), []
    fewest = len(new[1])
    with (
        seeded(device, 0, "discriminators"),
        progress_bar("Training discriminators", last * STEPS) as advance,
    ):
        for old in map(features, range(last)):
            fitting, scoring = zip(old, new, strict=True)
            values.append(pairwise(fitting, scoring, 0, advance)[0, 0, 1].item())
            fewest = min(fewest, len(old[1]))
    return values, fewest


def _udil_terms(
    loaded: LoadedRun, eval_data: EvalData, divergences: Sequence[float], complexity: Complexity
) -> dict[str, float | None]:
    """Theorem 3.4 bounds the sum of all domains' errors. These are its terms over the number of domains."""
    with loaded.at(loaded.checkpoints[-2]):
        previous, method = deepcopy(loaded.network), loaded.trainer.method
        stored = {} if not isinstance(method, PerDomainRehearsal) else dict(_by_domain(method))
    model, last = loaded.network, len(divergences)
    # A domain without coefficients of the run's own gets β = 1, which needs no memory.
    own = loaded.records[-1].details.get("coefficients")
    rows = zip(own["old_domains"], own["alpha"], own["beta"], own["gamma"], strict=True) if own else ()
    chosen = {number - 1: each for number, *each in rows if number - 1 in stored}
    current = eval_data.train(last, n := loaded.training_rows(last), SAMPLES)
    disagreement = _disagreement(model, previous, current)

    empirical, inherited, divergence, betas, spread = _error(model, current), 0.0, 0.0, 0.0, 0.0
    for number in range(last):
        alpha, beta, gamma = chosen.get(number, (0, 1, 0))
        if number in chosen:
            memory = stored[number]
            empirical += alpha * _disagreement(model, previous, memory) + gamma * _error(model, memory)
            spread += (alpha + gamma) ** 2 / len(memory)
        inherited += (alpha + beta) * _error(previous, eval_data.require_test(number))
        divergence, betas = divergence + beta * divergences[number] / 2, betas + beta
    factor = complexity.theorem_3_4(n + sum(len(stored[number]) for number in chosen))
    terms = {
        "empirical": empirical + betas * disagreement,
        "previous model's error": inherited,
        "divergence": divergence,
        "complexity": factor and factor * sqrt((1 + betas) ** 2 / n + spread),
    }
    return {name: None if value is None else value / (last + 1) for name, value in terms.items()}


def _by_domain(method: PerDomainRehearsal[Any]) -> Iterator[tuple[int, Samples]]:
    memory = method.memory
    for number in memory.domain.unique().tolist():
        yield (
            number,
            Samples.joined(
                [memory.samples.take((memory.domain == number).nonzero()[:, 0])], torch.device("cpu")
            ),
        )


def _error(model: Network, samples: Samples) -> float:
    return (predicted(model, samples) != samples.y).double().mean().item()


def _disagreement(model: Network, other: Network, samples: Samples) -> float:
    return (predicted(model, samples) != predicted(other, samples)).double().mean().item()
