"""Photos of any shape and depth."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import read_part
from PIL import Image

import cltool
from cltool import InputError
from cltool.data.images.pixels import decode
from cltool.data.manifest import Origin
from cltool.data.reader import open_stream


def colour_png(path, values):
    """Pillow writes no 16-bit colour."""
    height, width, _ = values.shape
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", width, height, 16, 2, 0, 0, 0),
        b"IDAT": zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)),
        b"IEND": b"",
    }
    parts = [
        struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        for kind, body in chunks.items()
    ]
    Path(f"{path}.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))


def grey_tiff(dtype):
    return lambda path, values: Image.fromarray(values[..., 0].astype(dtype)).save(f"{path}.tif")


def prepared(save, pictures):
    """The stream's pixels, and how it reads a new file."""
    for number, values in enumerate(pictures):
        (folder := Path("photos/lab", "ab"[number % 2])).mkdir(parents=True, exist_ok=True)
        save(folder / str(number), values)
    path = cltool.prepare("images", source="photos", settings={"stream.size": 4}).path
    with open_stream(Path(path)) as stream:
        decoding = stream.manifest.origin.image_decoding

    def read(values):
        save("new", values)
        return decode("new", next(Path().glob("new.*")).read_bytes(), (4, 4, 3), decoding)

    return np.concatenate([read_part(path, 0, part)[0] for part in ("train", "test")]), read


@pytest.mark.parametrize(
    ("save", "black", "white"),
    [(colour_png, 0, 4095), (grey_tiff("u2"), 0, 1023), (grey_tiff("f4"), 0, 3), (grey_tiff("f4"), -2, 3)],
)
def test_deep_images_share_one_scale_which_new_ones_keep(save, black, white):
    def flat(grey):
        return np.full((4, 4, 3), black + (white - black) * grey / 255)

    greys = np.arange(0, 256, 17)
    pixels, read = prepared(save, map(flat, greys))
    assert sorted(pixels[:, 0, 0, 0]) == greys.tolist()
    assert (read(flat(40)) == 40).all()
    with pytest.raises(InputError, match=f"the stream has {white} for white"):
        read(flat(2550))


def test_a_photo_is_cropped_to_its_middle_unless_its_stream_squeezed_photos():
    def save(path, values):
        Image.fromarray(values).save(f"{path}.png")

    photos = [np.pad(np.full((8, 8, 3), 99 + n, np.uint8), [(0, 0), (8, 8), (0, 0)]) for n in range(12)]
    pixels, read = prepared(save, photos)
    assert pixels.min() == read(photos[0]).max() == 99
    stored = Origin(seed=0, test_share=0.2).image_decoding
    assert decode("new", Path("new.png").read_bytes(), (4, 4, 3), stored).min() == 0
