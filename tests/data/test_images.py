import shutil
import tarfile
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from helpers import read_part
from own_data import COLOURS, paint
from PIL import Image

import cltool
from cltool import InputError
from cltool.data.images.pixels import decode


def prepared(source="photos"):
    return cltool.prepare("images", source=source, size=8)


def encoded(image, form="PNG", **options):
    image.save(data := BytesIO(), form, **options)
    return data.getvalue()


@pytest.fixture
def photos():
    paint("photos/site10", ["blue", "green", "red"], count=5)
    paint("photos/site2", ["red", "blue"], count=5, seed=1)


def test_a_domain_may_lack_a_class(photos):
    stream = prepared()
    assert stream.classes == ["blue", "green", "red"]
    assert [(each.name, each.classes) for each in stream.domains] == [
        ("site2", [0, 2]),
        ("site10", [0, 1, 2]),
    ]
    x, y = read_part(stream.path)
    assert x.shape == (8, 8, 8, 3)
    np.testing.assert_allclose(x.mean((1, 2)), np.array(list(COLOURS.values()))[y], atol=8)


@pytest.mark.parametrize("form", ["zip", "gztar"])
def test_an_archive_gives_the_folders_stream(form, photos):
    assert prepared(shutil.make_archive("packed", form, ".", "photos")).digest == prepared().digest


def test_clutter_and_upper_case_suffixes_change_nothing(photos, caplog):
    clean = prepared().digest
    for name in (
        ".DS_Store",
        "site2/red/._0.png",
        "site2/red/Thumbs.db",
        "site2/notes.txt",
        "site2/red/x.xml",
    ):
        Path("photos", name).write_text("no image")
    Path("photos/site2/red/1.png").rename("photos/site2/red/1.PNG")
    assert prepared().digest == clean
    assert "notes.txt" in caplog.text


def test_modes_come_out_as_a_viewer_shows_them():
    palette = Image.new("P", (4, 4), 1)
    palette.putpalette([0, 0, 0, 10, 20, 30])
    cases = [
        (encoded(Image.new("RGBA", (4, 4), (255, 0, 0, 0))), (255, 255, 255)),
        (encoded(Image.new("L", (9, 3), 70)), (70, 70, 70)),
        (encoded(Image.new("I;16", (4, 4), 257 * 100)), (100, 100, 100)),
        (encoded(Image.new("CMYK", (4, 4), (255, 0, 0, 0)), "TIFF"), (0, 255, 255)),
        (encoded(palette), (10, 20, 30)),
    ]
    for data, colour in cases:
        np.testing.assert_array_equal(decode("file", data, (2, 2, 3)), np.tile(colour, (2, 2, 1)))


def test_an_image_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encoded(Image.fromarray(np.array([[1, 2], [3, 4]], np.uint8)), exif=exif)
    assert decode("file", data, (2, 2, 1))[..., 0].tolist() == [[3, 1], [4, 2]]


@pytest.mark.parametrize(
    "data",
    [
        encoded(Image.effect_noise((64, 64), 50), "JPEG")[:900],
        b"<html>not found</html>",
        encoded(Image.new("1", (9000, 9000))),
    ],
    ids=["cut short", "no image", "huge"],
)
def test_a_bad_image_is_named(data, photos):
    Path("photos/site2/red/bad.jpg").write_bytes(data)
    with pytest.raises(InputError, match=r"site2/red/bad\.jpg"):
        prepared()
    assert not list(Path().rglob("*.h5"))


def test_an_archive_cannot_reach_outside_itself(photos, caplog):
    clean, link = prepared().digest, tarfile.TarInfo("photos/site2/red/link.png")
    link.type, link.linkname = tarfile.SYMTYPE, str(Path("photos/site10/green/0.png").resolve())
    with tarfile.open("packed.tar", "w") as tar:
        tar.add("photos")
        tar.addfile(link)
    assert prepared("packed.tar").digest == clean
    with tarfile.open("packed.tar", "a") as tar:
        tar.add("photos/site2/red/0.png", "../site/red/0.png")
    with pytest.raises(InputError, match="leads outside"):
        prepared("packed.tar")


def test_a_folder_of_another_layout_is_refused(photos):
    with pytest.raises(InputError, match="should hold domain/class/file"):
        prepared("photos/site2/red")
