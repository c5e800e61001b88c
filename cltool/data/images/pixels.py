"""From image files of any size and mode to pixels of one shape."""

import logging
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from cltool.data import limits
from cltool.errors import InputError

log = logging.getLogger(__name__)

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
BATCH_FILES, BATCH_BYTES = 256, 2**26
MOST_THREADS = 8

Shape = tuple[int, ...]


def decode_all(
    files: Iterable[tuple[str, bytes]], shape: Shape, bit_depth: int | None = None, square: float = 0
) -> Iterator[tuple[list[str], NDArray[np.uint8]]]:
    """Names and pixels, a batch at a time, decoded in parallel."""
    peaks: list[float] = []
    with ThreadPoolExecutor(min(MOST_THREADS, cpu_count())) as pool:
        for batch in _batches(files, int(np.prod(shape))):
            pixels = pool.map(lambda file: decode(file[0], file[1], shape, bit_depth, peaks, square), batch)
            yield [name for name, _ in batch], np.stack(list(pixels))
    if not bit_depth and 0 < (peak := int(max(peaks, default=0))) < 2**14:
        log.warning(
            "No 16-bit image has a value above %d, so they come out nearly black. "
            "If they have fewer bits, prepare them with --set stream.bit_depth=%d.",
            peak,
            max(8, peak.bit_length()),
        )


def decode(
    name: str,
    data: bytes,
    shape: Shape,
    bit_depth: int | None = None,
    peaks: list[float] | None = None,
    square: float = 0,
) -> NDArray[np.uint8]:
    """As a viewer shows it: upright, and on white where it is transparent. Then squeezed to `shape`.

    The largest value of a 16-bit image is added to `peaks`. With `square`, only the middle square is kept,
    whose side is that share of the shorter one.
    """
    height, width, channels = shape
    try:
        with Image.open(BytesIO(data), formats=FORMATS) as stored:
            limits.require_at_most(
                limits.IMAGE_FILE_PIXELS, stored.width * stored.height, f"pixels in {name}", "Shrink it."
            )
            stored.draft(None, (2 * max(shape),) * 2)  # a JPEG can be decoded at a fraction of its size
            ImageOps.exif_transpose(stored, in_place=True)
            image = _eight_bits(stored, bit_depth, [] if peaks is None else peaks)
    except (OSError, EOFError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        reason = "it is in no known format" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"The image {name} cannot be read: {reason}.\nReplace or remove it.") from error
    if image.has_transparency_data:
        layer, image = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    if side := round(square * min(image.size)):
        left, top = (image.width - side) // 2, (image.height - side) // 2
        image = image.crop((left, top, left + side, top + side))
    image = image.convert("RGB" if channels == 3 else "L").resize((width, height), Image.Resampling.BICUBIC)
    return np.asarray(image).reshape(shape)


def _eight_bits(image: Image.Image, bit_depth: int | None, peaks: list[float]) -> Image.Image:
    """Pillow's own conversion clips deeper values at 255."""
    if image.mode[0] not in "IF":
        return image
    values = np.nan_to_num(np.asarray(image, np.float32))
    if image.mode != "F":
        peaks.append(float(values.max()))
    if bit_depth and values.max() >= 2**bit_depth:
        raise ValueError(f"it has the value {values.max():g}, past stream.bit_depth = {bit_depth}")
    tops = (2**bit_depth - 1,) if bit_depth else (1, 255, 65535) if image.mode == "F" else (65535,)
    top = next((top for top in tops if values.max() <= top), values.max())
    return Image.fromarray((values * (255 / top)).round().clip(0, 255).astype(np.uint8))


def _batches(files: Iterable[tuple[str, bytes]], decoded_bytes: int) -> Iterator[list[tuple[str, bytes]]]:
    batch, size = [], 0
    for name, data in files:
        batch.append((name, data))
        size += len(data) + decoded_bytes
        if len(batch) == BATCH_FILES or size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
