"""Named arrays, the form in which a learner's state passes to storage and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]
Parts = Mapping[str, Arrays]
"""Groups of named arrays. Each group is stored as one file."""

MODEL = "state"
"""The part that predictions need."""
TRAINING = "training"
"""The part that only further learning needs."""
FIXED = "encoder"
"""The part that no domain changes, such as pretrained weights."""


def average_ranks(values: NDArray[Any]) -> NDArray[np.float64]:
    """Rank each column from 1, with the mean rank for ties. scipy.stats is slower to import than pandas."""
    from pandas import DataFrame

    return DataFrame(values).rank().to_numpy()
