import shutil
import tarfile
from hashlib import md5
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from helpers import read_part
from PIL import Image

import cltool
from cltool import InputError
from cltool.data.benchmarks import core50_files
from cltool.data.benchmarks.download import Remote

FRAME = "frames/s2/o10/C_02_10_007.png"


@pytest.fixture
def folder():
    """Clips of 30 frames counted from 1, whose colours spell out session, object and frame number."""
    for session, item, number in product((1, 2, 10), (2, 10), range(1, 31)):
        path = Path(f"frames/s{session}/o{item}/C_{session:02}_{item:02}_{number:03}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (32, 32), (session, item, number)).save(path)
    for stray in ("D_01_02_001.png", "._C_01_02_001.png", "Thumbs.db"):
        Path("frames/s1/o2", stray).write_bytes(b"not a frame")
    return Path("frames")


@pytest.fixture
def archive(folder):
    return Path(shutil.make_archive("core50_32x32", "zip", ".", folder))


def test_sessions_and_objects_keep_their_numbers(folder, archive):
    stream = cltool.prepare("core50", source=archive)
    assert stream.digest == cltool.prepare("core50", source=folder).digest
    assert [(d.name, d.train, d.test) for d in stream.domains] == [(s, 48, 12) for s in ("s1", "s2", "s10")]
    assert (stream.classes[9], stream.classes[49]) == ("mobile_phone5", "remote_control5")
    (x, y), (test_x, _) = read_part(stream.path, 2), read_part(stream.path, 2, "test")
    assert x.shape == (48, 32, 32, 3)
    assert (x[:, 0, 0, 0] == 10).all()
    assert (x[:, 0, 0, 1] == y + 1).all()
    assert len(np.unique(np.concatenate([x, test_x]), axis=0)) == 60


def test_clip_end_holds_out_the_end_after_a_gap(folder):
    path = cltool.prepare(
        "core50", source=folder, settings={"stream.split": "clip-end", "stream.size": 8}
    ).path
    train, test = (read_part(path, 0, part)[0] for part in ("train", "test"))
    assert train.shape[1:] == (8, 8, 3)
    assert train[:, 0, 0, 2].tolist() == np.repeat(range(1, 23), 2).tolist()
    assert set(test[:, 0, 0, 2]) == set(range(25, 31))


def test_the_small_archive_is_downloaded_for_small_frames(archive, server, monkeypatch):
    shutil.copy(archive, server.folder)
    checksum = md5(archive.read_bytes()).hexdigest()
    monkeypatch.setattr(core50_files, "SMALL", Remote(archive.name, f"md5:{checksum}", None, [server.url]))
    assert len(cltool.prepare("core50", settings={"stream.size": 32}).domains) == 3
    assert server.requests == ["/core50_32x32.zip"]


def test_a_truncated_archive_leaves_no_stream(archive):
    archive.write_bytes(archive.read_bytes()[:-500])
    with pytest.raises(InputError, match=r"core50_32x32\.zip .* cut short"):
        cltool.prepare("core50", source=archive)
    assert not list(Path("home").rglob("*.h5"))


def test_a_damaged_frame_is_named_and_leaves_no_stream(folder):
    Path(FRAME).write_bytes(Path(FRAME).read_bytes()[:50])
    with pytest.raises(InputError, match=FRAME):
        cltool.prepare("core50", source=folder)
    assert not list(Path("home/streams").iterdir())


def test_two_copies_of_a_frame_are_refused(folder):
    shutil.copy(FRAME, folder)
    with pytest.raises(InputError, match="same frame"):
        cltool.prepare("core50", source=folder)


def test_the_real_frames(real_data):
    with tarfile.open(real_data / "core50_frames.tar.gz") as frames:
        frames.extractall("real", filter="data")
    stream = cltool.prepare("core50", source="real")
    assert sum(domain.train + domain.test for domain in stream.domains) == 90
    x, y = map(np.concatenate, zip(read_part(stream.path), read_part(stream.path, 0, "test"), strict=True))
    expected = np.asarray(Image.open("real/core50_128x128/s1/o12/C_01_12_007.png"))
    assert y[(x == expected).all((1, 2, 3))].tolist() == [11]


def test_the_official_split_trains_on_whole_sessions_and_tests_on_three_others():
    stream = cltool.prepare("core50", stand_in=True, size=8, split="official", domains=2)
    sizes = [(domain.name, domain.train, domain.test) for domain in stream.domains]
    assert sizes == [("s1", 300, 450), ("s2", 300, 450), ("s3", 0, 300), ("s7", 0, 300), ("s10", 0, 300)]
