"""The analyses that `eval` adds on request."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, inf
from typing import TYPE_CHECKING

from cltool.errors import InputError
from cltool.evaluation.metrics import Matrix
from cltool.runs.eval_data import EvalData
from cltool.runs.loaded_run import LoadedRun

if TYPE_CHECKING:
    from cltool.analysis.bounds import Bound
    from cltool.analysis.expertise import Expertise
    from cltool.analysis.flatness import Flatness
    from cltool.analysis.scratch import Scratch

RADII = (0.1, 0.3, 1.0)


@dataclass(frozen=True)
class AnalysisResults:
    """None is what was not asked for."""

    expertise: "Expertise | None"
    flatness: "list[Flatness] | None"
    bounds: "list[Bound] | None"
    bound_by_coefficients: "list[Bound] | None"
    """Theorem 3.4 at the run's own coefficients, at the best ones, and at each fixed choice."""
    scratch: "Scratch | None"


@dataclass(frozen=True)
class Analyses:
    expertise: bool = False
    flatness: bool = False
    scratch: bool = False
    vc_dimension: int | None = None
    """Asks for the bounds."""
    learner_vc_dimension: int | None = None
    """By default an even share of the whole."""
    delta: float = 0.05
    radius: Sequence[float] = RADII
    """Flatness is measured at each, and the bounds take the smallest."""

    def __post_init__(self) -> None:
        if any(each is not None and each < 1 for each in (self.vc_dimension, self.learner_vc_dimension)):
            raise InputError("A VC dimension is a whole number of at least 1.")
        if self.learner_vc_dimension and not self.vc_dimension:
            raise InputError("--learner-vc-dimension needs the whole model's too. Add --vc-dimension.")
        if not 0 < self.delta < 1:
            raise InputError("--delta is the chance that a bound fails, between 0 and 1.")
        if not self.radius or not all(0 <= radius < inf for radius in self.radius):
            raise InputError("--radius is a length in the space of weights, of 0 or more.")

    def of(self, loaded: LoadedRun, eval_data: EvalData, matrix: Matrix) -> AnalysisResults:
        if not (self.expertise or self.flatness or self.scratch or self.vc_dimension):
            return AnalysisResults(None, None, None, None, None)
        from cltool.analysis.networks import network_learner  # from here on torch is needed

        if loaded.manifest.target:
            raise InputError("The analyses are about classifiers, and this run predicts a number.")
        with network_learner(loaded).running():
            return self._of_network(loaded, eval_data, matrix)

    def _of_network(self, loaded: LoadedRun, eval_data: EvalData, matrix: Matrix) -> AnalysisResults:
        from cltool.analysis.bounds import bounds
        from cltool.analysis.complexity import Complexity
        from cltool.analysis.expertise import expertise
        from cltool.analysis.flatness import flatness
        from cltool.analysis.scratch import from_scratch

        if self.expertise or self.flatness or self.vc_dimension:
            loaded.deciding()
        learned, radii, complexity = range(loaded.learned), sorted(set(self.radius)), None
        if whole := self.vc_dimension:
            learners = loaded.info.read_settings().model.learners
            complexity = Complexity(
                whole, self.learner_vc_dimension or ceil(whole / learners), learners, self.delta
            )
        found, by_coefficients = (
            bounds(loaded, eval_data, complexity, radii[0]) if complexity else (None, None)
        )
        return AnalysisResults(
            expertise(loaded, eval_data) if self.expertise else None,
            [flatness(loaded, eval_data, learned, radius) for radius in radii] if self.flatness else None,
            found,
            by_coefficients,
            from_scratch(loaded, eval_data, matrix) if self.scratch else None,
        )
