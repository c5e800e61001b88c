"""HD-Balls: Gaussian clouds on the unit sphere in 100 dimensions, each cut in two by its tangent plane."""

import numpy as np

from cltool.seeds import derive_seed
from cltool.streams.manifest import Inputs
from cltool.streams.settings import BallsSettings
from cltool.streams.writer import DomainDraft, Draft, Rows

DIMENSIONS = 100
SPREAD = 0.2


def draft(settings: BallsSettings) -> Draft:
    inputs = Inputs(kind="numbers", shape=(DIMENSIONS,), dtype="float32")
    return Draft(["inside", "outside"], inputs, [_ball(settings, t) for t in range(settings.domains)])


def _ball(settings: BallsSettings, number: int) -> DomainDraft:
    random = np.random.default_rng(derive_seed(settings.seed, "ball", number))
    centre = random.standard_normal(DIMENSIONS)
    centre /= np.linalg.norm(centre)
    x = random.normal(centre, SPREAD, (settings.samples, DIMENSIONS)).astype(np.float32)
    y = (x @ centre > 1).astype(np.int64)
    cut = settings.samples - settings.samples // 5
    return DomainDraft(f"ball-{number + 1}", Rows(y[:cut], [x[:cut]]), Rows(y[cut:], [x[cut:]]))
