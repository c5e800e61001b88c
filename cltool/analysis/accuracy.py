"""Accuracy without labels: the model's confidence, give or take how far off that has been before."""

import logging
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from cltool.evaluation.answers import ClassAnswers
from cltool.evaluation.uncertainty import Estimate
from cltool.runs.loaded_run import LoadedRun

log = logging.getLogger(__name__)

FEWEST_FORECASTS, RECENT_FORECASTS = 2, 24
QUANTILE = 0.975
"""Of Student's distribution. Real errors have heavier tails, so it holds in about nine cases of ten."""


def estimated_accuracy(loaded: LoadedRun, x: NDArray[Any]) -> Estimate | None:
    """On encoded rows. It needs the run's errors on earlier domains, from before they were learned."""
    if loaded.manifest.tasks or loaded.manifest.target:
        return None
    recent = loaded.state.summaries[-RECENT_FORECASTS:]
    forecasts = [summary.facts.forecast for summary in recent if summary.facts.forecast]
    errors, model = [forecast.overconfidence or 0 for forecast in forecasts], loaded.model
    if not model.predictor.is_calibrated or len(errors) < FEWEST_FORECASTS:
        log.info(
            "Accuracy is estimated once a calibrated model has been tried on %d new domains.",
            FEWEST_FORECASTS,
        )
        return None
    answers = model.answers(x)
    assert isinstance(answers, ClassAnswers)
    confidence = 100 * float(answers.confidence.mean())
    spread = np.sqrt(np.square(errors).mean() + confidence * (100 - confidence) / len(x))
    margin = float(stdtrit(len(errors), QUANTILE) * spread)
    return Estimate(confidence, max(0, confidence - margin), min(100, confidence + margin))
