"""Seq-CORe50: the 11 recording sessions are the domains, and the 50 objects the classes."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby, product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cltool.data.benchmarks import core50_files, synthetic
from cltool.data.benchmarks.core50_files import OBJECTS, Frame, open_frames
from cltool.data.manifest import Inputs
from cltool.data.settings import Core50Settings
from cltool.data.source import PublicDataset
from cltool.data.writer import DomainRows, Rows, StreamData
from cltool.errors import InputError
from cltool.seeds import derive_seed

CATEGORIES = "plug_adapter mobile_phone scissor light_bulb can glass ball marker cup remote_control"
CLASSES = [f"{category}{number}" for category in CATEGORIES.split() for number in range(1, 6)]
TEST_SHARE = 1 / 5
GAP_SHARE = 1 / 15  # one second of a 15-second clip
STAND_IN_OBJECTS, STAND_IN_CLIP = range(1, OBJECTS + 1, 5), 30  # one object of each category
SESSIONS, TEST_SESSIONS = 11, (3, 7, 10)
SLAB_ROWS = 512


class Core50(PublicDataset[Core50Settings]):
    def locate(self, paths: list[Path]) -> list[Path]:
        return core50_files.locate(paths)

    def download(self) -> list[Path]:
        return core50_files.fetch(self.settings.size)

    def build(self, files: list[Path]) -> StreamData:
        settings = self.settings
        frames = self.resources.enter_context(open_frames(files)) if files else _stand_in_frames(settings)
        side = min(settings.size, frames[0].load().width)
        sessions = [list(session) for _, session in groupby(frames, lambda frame: frame.session)]
        if settings.split == "official":
            domains = _official(sessions, settings, side)
        else:
            domains = [_domain(session, settings, side) for session in sessions[: settings.domains]]
        return StreamData(CLASSES, Inputs(kind="image", shape=(side, side, 3), dtype="uint8"), domains)


def _domain(frames: list[Frame], settings: Core50Settings, side: int) -> DomainRows:
    session = frames[0].session
    random = np.random.default_rng(derive_seed(settings.seed, "session", session))
    train, test = split_at_random(frames, random) if settings.split == "random" else split_clips(frames)
    if not train or not test:
        raise InputError(
            f"Session {session} has too few frames ({len(frames)}) for stream.split = {settings.split}."
        )

    learned = _rows(train, settings.max_train, random, side)
    return DomainRows(f"s{session}", learned, _rows(test, settings.max_test, random, side))


def _official(sessions: list[list[Frame]], settings: Core50Settings, side: int) -> list[DomainRows]:
    """The other sessions train on all their frames, and are each scored on an equal share of the test set."""
    tested = [frames for frames in sessions if frames[0].session in TEST_SESSIONS]
    trained = [frames for frames in sessions if frames[0].session not in TEST_SESSIONS][: settings.domains]
    if len(tested) < len(TEST_SESSIONS) or not trained:
        raise InputError("stream.split = official needs the sessions 3, 7 and 10, and at least one other.")
    test_set = [frame for frames in tested for frame in frames]
    parts = [(frames, test_set[place :: len(trained)]) for place, frames in enumerate(trained)]
    domains = []
    for train, test in [*parts, *(([], frames) for frames in tested)]:
        session = (train or test)[0].session
        random = np.random.default_rng(derive_seed(settings.seed, "session", session))
        in_time = sorted(train, key=lambda frame: frame.number)
        learned = _rows(in_time, settings.max_train, random, side)
        domains.append(DomainRows(f"s{session}", learned, _rows(test, settings.max_test, random, side)))
    return domains


def _rows(frames: list[Frame], limit: int | None, random: np.random.Generator, side: int) -> Rows:
    kept = [frames[place] for place in np.sort(random.permutation(len(frames))[:limit])]
    return Rows(np.array([frame.item - 1 for frame in kept], np.int64), _decoded(kept, side))


def split_at_random(frames: list[Frame], random: np.random.Generator) -> tuple[list[Frame], list[Frame]]:
    """The paper's split, in which nearly every test frame has a direct neighbour in training."""
    shuffled = [frames[i] for i in random.permutation(len(frames))]
    cut = max(1, round(TEST_SHARE * len(frames)))
    return shuffled[cut:], shuffled[:cut]


def split_clips(frames: list[Frame]) -> tuple[list[Frame], list[Frame]]:
    """Test on the end of each clip, after a gap. Training frames come in order of time."""
    train, test = [], []
    for _, group in groupby(frames, lambda frame: frame.item):
        clip = list(group)
        cut = len(clip) - round(TEST_SHARE * len(clip))
        train += clip[: cut - round(GAP_SHARE * len(clip))]
        test += clip[cut:]
    return sorted(train, key=lambda frame: frame.number), test


def _decoded(frames: list[Frame], side: int) -> Iterator[NDArray[np.uint8]]:
    def pixels(frame: Frame) -> NDArray[np.uint8]:
        return np.asarray(frame.load().resize((side, side), Image.Resampling.BOX))

    with ThreadPoolExecutor() as pool:
        for start in range(0, len(frames), SLAB_ROWS):
            yield np.stack(list(pool.map(pixels, frames[start : start + SLAB_ROWS])))


def _stand_in_frames(settings: Core50Settings) -> list[Frame]:
    def picture(session: int, item: int, number: int) -> Image.Image:
        return Image.fromarray(synthetic.frame(session, item, number, settings.size))

    sessions = SESSIONS if settings.split == "official" else settings.domains
    keys = product(range(1, sessions + 1), STAND_IN_OBJECTS, range(STAND_IN_CLIP))
    return [Frame(*key, partial(picture, *key)) for key in keys]
