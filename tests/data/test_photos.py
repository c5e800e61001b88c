"""CUB-200-2011 and Tiny-ImageNet, on generated archives of the official layouts."""

import shutil
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest
from helpers import read_part
from PIL import Image

import cltool
from cltool import InputError, RunError
from cltool.data.benchmarks.photos import Cub, TinyImagenet


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path, "PNG")  # lossless, whatever its name


def cub(folder):
    """A bird of its class's shade and its file's number, in a white frame, between black margins."""
    for label in range(200):
        for number in range(6):
            picture = np.pad(
                np.full((14, 14, 3), (label, number, 0)), [(1, 1), (1, 1), (0, 0)], constant_values=255
            )
            name = f"images/{label + 1:03}.Bird_{label}/Bird_{label}_{number:04}.jpg"
            save(folder / "CUB_200_2011" / name, np.pad(picture, [(0, 0), (4, 4), (0, 0)]))
    (folder / "attributes.txt").write_text("1 has_bill_shape::curved\n")


def tiny_imagenet(folder):
    root = folder / "tiny-imagenet-200"
    for label in range(200):
        for number in range(2):
            save(root / f"train/n{label:08}/images/n{label:08}_{number}.JPEG", np.full((8, 8, 3), label))
        save(
            root / f"val/images/val_{199 - label}.JPEG", np.full((8, 8), label)
        )  # some real ones are grey too
    save(root / "test/images/test_0.JPEG", np.zeros((8, 8)))
    (root / "val/val_annotations.txt").write_text(
        "".join(f"val_{199 - n}.JPEG\tn{n:08}\t0\t0\t7\t7\n" for n in range(200))
    )
    (root / "words.txt").write_text("".join(f"n{n:08}\tthing, object\n" for n in range(300)))


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    """For each kind, the unpacked folder and the archive."""
    made = {}
    for kind, make, form in [("cub", cub, "gztar"), ("tiny-imagenet", tiny_imagenet, "zip")]:
        make(folder := tmp_path_factory.mktemp(kind))
        made[kind] = folder, Path(shutil.make_archive(tmp_path_factory.mktemp("packed") / kind, form, folder))
    return made


def test_cub_trains_on_each_classs_first_four_fifths_and_tests_on_the_middle(sets):
    stream = cltool.prepare("cub", source=sets["cub"][1], size=16)
    assert stream.classes[:2] == ["Bird_0", "Bird_1"]
    assert [(each.train, each.test, len(each.classes)) for each in stream.domains] == [(100, 20, 20)] * 10
    (x, y), (x_test, y_test) = (read_part(stream.path, 3, part) for part in ("train", "test"))
    assert (x[:, 8, 8, 0].tolist(), set(x[:, 8, 8, 1])) == (y.tolist(), {0, 1, 2, 3, 4})
    assert (x[:, :, 0] == 255).all()
    assert (x_test == np.stack([y_test, 0 * y_test + 5, 0 * y_test], 1)[:, None, None]).all()


def test_tiny_imagenet_tests_on_its_validation_images(sets):
    stream = cltool.prepare("tiny-imagenet", source=sets["tiny-imagenet"][1], size=8)
    assert stream.classes[7] == "thing n00000007"
    for part, count in (("train", 40), ("test", 20)):
        x, y = read_part(stream.path, 9, part)
        assert len(y) == count
        assert (x == y[:, None, None, None]).all()


@pytest.mark.parametrize("kind", ["cub", "tiny-imagenet"])
def test_a_folder_gives_its_archives_stream_and_the_seed_deals_the_classes(kind, sets):
    folder, archive = sets[kind]
    sources = [archive, folder, next(path for path in folder.iterdir() if path.is_dir())]
    first, *others = (cltool.prepare(kind, source=each, size=8, domains=2) for each in sources)
    assert {each.digest for each in others} == {first.digest}
    other = cltool.prepare(kind, source=archive, size=8, domains=2, seed=1)
    assert other.domains[0].classes != first.domains[0].classes


def test_validation_images_may_have_been_sorted_into_class_folders(sets):
    clean = cltool.prepare("tiny-imagenet", source=shutil.copytree(sets["tiny-imagenet"][0], "copy"), size=8)
    for number, file in enumerate(sorted(Path("copy").glob("*/val/images/*"))):
        (place := file.parents[1] / f"n{number}").mkdir()
        file.rename(place / file.name)
    assert cltool.prepare("tiny-imagenet", source="copy", size=8).digest == clean.digest


@pytest.mark.parametrize(
    ("kind", "damage", "message"),
    [
        ("cub", lambda root: shutil.rmtree(root / "images/007.Bird_6"), "has 199"),
        ("cub", lambda root: shutil.copytree(root / "images", root / "again"), "twice"),
        ("cub", lambda root: (root / "images/001.Bird_0/Bird_0_0000.jpg").write_text("?"), "cannot be read"),
        (
            "tiny-imagenet",
            lambda root: (root / "val/val_annotations.txt").unlink(),
            "lacks .*val_annotations",
        ),
        ("tiny-imagenet", lambda root: shutil.rmtree(root / "val/images"), "has 0"),
    ],
)
@pytest.mark.slow_after(1)
def test_bad_files_are_named(kind, damage, message, sets):
    damage(next(path for path in Path(shutil.copytree(sets[kind][0], "copy")).iterdir() if path.is_dir()))
    with pytest.raises(InputError, match=message):
        cltool.prepare(kind, source="copy", size=8)


@pytest.mark.parametrize(("kind", "source"), [("cub", Cub), ("tiny-imagenet", TinyImagenet)])
def test_the_download_is_checked(kind, source, sets, server, monkeypatch):
    data = Path(shutil.copy(sets[kind][1], server.folder / source.archive.name)).read_bytes()
    with pytest.raises(RunError, match="wrong checksum"):
        cltool.prepare(kind, size=8)
    monkeypatch.setattr(
        source, "archive", replace(source.archive, checksum=f"sha256:{sha256(data).hexdigest()}")
    )
    assert len(cltool.prepare(kind, size=8).domains) == 10


@pytest.mark.parametrize(
    ("preset", "chance"),
    [
        ("cub", 5),
        ("tiny-imagenet", 5),
        ("cifar100-rs-wrn", 20),
        ("cifar100-rs-50", 50),
        ("cifar100-rs-unsupervised", 20),
    ],
)
@pytest.mark.slow_after(1)
def test_a_tiny_form_learns_offline(preset, chance):
    assert cltool.train("er", f"{preset}-tiny", device="cpu").acc > chance + 25
