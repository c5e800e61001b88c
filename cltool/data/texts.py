"""Rows that have free text. They are records of `values`, as any table's row, and `texts`."""

from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

HASH_BYTES = 16


def with_texts(values: NDArray[Any], texts: NDArray[np.object_]) -> NDArray[Any]:
    """Both have a row for each sample. Without a column of `texts`, just the `values`."""
    if not texts.shape[1]:
        return values
    x = np.empty(len(texts), [("values", values.dtype, values.shape[1:]), ("texts", object, texts.shape[1:])])
    x["values"], x["texts"] = values, texts
    return x


def has_texts(x: NDArray[Any]) -> bool:
    return x.dtype.names is not None


def values_of(x: NDArray[Any]) -> NDArray[Any]:
    """A view of any samples, without their texts."""
    return x["values"] if has_texts(x) else x


def hashable(x: NDArray[Any]) -> NDArray[Any]:
    """Any samples as plain numbers, whose bytes are equal just where the samples are."""
    if not has_texts(x):
        return x
    digests = b"".join(blake2b(text.encode(), digest_size=HASH_BYTES).digest() for text in x["texts"].flat)
    words = np.frombuffer(digests, np.int32).reshape(len(x), x["texts"].shape[1] * HASH_BYTES // 4)
    return np.hstack([np.ascontiguousarray(x["values"]).view(np.int32), words])


def packed(texts: NDArray[Any]) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """As a stream stores them: all UTF-8 bytes in a row, and where each text ends."""
    encoded = [text.encode() for text in texts.flat]
    ends = np.cumsum(list(map(len, encoded)), dtype=np.int64).reshape(texts.shape)
    return np.frombuffer(b"".join(encoded), np.uint8), ends


def unpacked(data: Any, ends: NDArray[np.int64], rows: slice | NDArray[np.integer]) -> NDArray[np.object_]:
    """Some `rows` of what `packed` gave. Only their stretch of `data` is read."""
    starts, ends = np.append(0, ends.flat[:-1]).reshape(ends.shape)[rows], ends[rows]
    first = int(starts.flat[0]) if starts.size else 0
    stretch = data[first : ends.max(initial=0)].tobytes()
    places = zip(starts.flat, ends.flat, strict=True)
    texts = [stretch[start - first : end - first].decode(errors="replace") for start, end in places]
    return np.array(texts, object).reshape(ends.shape)
