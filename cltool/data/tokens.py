"""From texts to the IDs of their tokens."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

LONGEST_TOKEN = 100
"""In characters. What lies past so many for each token is never read."""


def tokenize(tokenizer: Any, texts: Sequence[str]) -> tuple[NDArray[np.int32], int]:
    """Return a row of IDs for each text, padded with -1 and never empty, and how many texts were cut.

    The `tokenizer` is one of the tokenizers library. The rows have the length at which it truncates.
    """
    length = tokenizer.truncation["max_length"]
    most = LONGEST_TOKEN * length
    read = slice(-most, None) if tokenizer.truncation["direction"] == "left" else slice(most)
    encodings = tokenizer.encode_batch_fast([text[read] for text in texts])
    tokens = np.full((len(texts), length), -1, np.int32)
    for row, encoding in zip(tokens, encodings, strict=True):
        row[: max(1, len(encoding))] = encoding.ids or 0
    return tokens, sum(bool(encoding.overflowing) for encoding in encodings)
