"""The error bounds of CoSCL and UDIL, term by term, for a run's last domain against its earlier ones."""

from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal, Self

from cltool.analysis.complexity import Complexity
from cltool.analysis.flatness import flatness
from cltool.analysis.h_divergence import STEPS, pairwise
from cltool.analysis.networks import as_samples, features_of, network_of, trainer_of, training_rows
from cltool.analysis.probes import Points
from cltool.analysis.udil_bound import Theorem, error_of
from cltool.errors import InputError
from cltool.progress import progress_bar
from cltool.runs.eval_data import EvalData
from cltool.runs.loaded_run import LoadedRun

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


def bounds(
    loaded: LoadedRun, eval_data: EvalData, complexity: Complexity, radius: float
) -> tuple[list[Bound], list[Bound] | None]:
    """The bounds, and Theorem 3.4 at each choice of coefficients, the run's own first (Corollary 3.4.1)."""
    if (last := loaded.learned - 1) < 1:
        raise InputError("The bounds set the last domain against earlier ones, so they need two domains.")
    eval_data.require_stream(last)
    errors = [error_of(network_of(loaded), as_samples(eval_data.require_test(n))) for n in range(last + 1)]
    divergences, per_side = _divergences(loaded, eval_data, last)
    mean, old, new = fmean(divergences), range(last), [last]
    found = []
    for target, sources, targets in (("the last domain", old, new), ("the old domains", new, old)):
        risk = flatness(loaded, eval_data, sources, radius)
        n, measured = (
            sum(training_rows(loaded, number) for number in sources),
            fmean(errors[each] for each in targets),
        )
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
    if trainer_of(loaded).method.pools_domains:
        return found, None
    theorem, of = Theorem.of(loaded, eval_data, divergences, complexity), "mean error on all domains"
    name, own = theorem.own_choice(loaded)
    choices = {name: own, "best": theorem.best_choice()} | theorem.fixed_choices()
    corollary = [Bound.sum_of(name, of, theorem.terms(each), fmean(errors)) for name, each in choices.items()]
    return [*found, replace(corollary[0], name="Theorem 3.4")], corollary


def _divergences(loaded: LoadedRun, eval_data: EvalData, last: int) -> tuple[list[float], int]:
    """Of each old domain's features from the last one's, and the fewest samples that a side was scored on."""

    def features(number: int) -> list[Points]:
        return [features_of(loaded, x) for x in eval_data.two_draws(number, SAMPLES, seed=0) or ()]

    new = features(last)
    fewest = len(new[1])
    values = []
    with progress_bar("Training discriminators", last * STEPS) as advance:
        for old in map(features, range(last)):
            fitting, scoring = zip(old, new, strict=True)
            values.append(float(pairwise(fitting, scoring, hidden=0, seed=0, advance=advance)[0, 0, 1]))
            fewest = min(fewest, len(old[1]))
    return values, fewest
