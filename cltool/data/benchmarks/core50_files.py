"""CORe50's frames, from its zip or from the unpacked folder."""

import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from io import BytesIO
from pathlib import Path, PurePosixPath
from zipfile import BadZipFile, ZipFile

from PIL import Image

from cltool.data import limits
from cltool.data.benchmarks.download import Remote, download
from cltool.data.images.files import unzip
from cltool.errors import InputError

SESSIONS, OBJECTS = 11, 50
FULL = Remote(
    "core50_128x128.zip",
    "md5:745f3373fed08d69343f1058ee559e13",
    5_892_103_007,
    ["http://bias.csr.unibo.it/maltoni/download/core50"],
)
SMALL = Remote(
    "core50_32x32.zip", "md5:d89d34cdc0281fa84074430e9a22b728", None, ["http://vps.continualai.org/data"]
)
FRAME_NAME = re.compile(r"C_(\d+)_(\d+)_(\d+)\.png", re.IGNORECASE)


@dataclass(frozen=True, order=True, slots=True)
class Frame:
    """One picture of a clip. Sessions and objects count from 1, as in the file names."""

    session: int
    item: int
    number: int
    load: Callable[[], Image.Image] = field(compare=False)


def fetch(size: int) -> list[Path]:
    return [download(SMALL if size <= 32 else FULL, "core50")]


def locate(sources: list[Path]) -> list[Path]:
    """The archives among `sources`, and the frames (or else the archives) in the folders among them."""
    files = []
    for source in sources:
        if source.is_dir():
            frames = sorted(file for file in source.rglob("*") if FRAME_NAME.fullmatch(file.name))
            files += frames or sorted(source.glob("core50*.zip"))
        else:
            files.append(source)
    if not files:
        raise InputError(f"Found no CORe50 frames, such as s1/o1/C_01_01_000.png, in {sources[0]}.")
    return files


@contextmanager
def open_frames(files: list[Path]) -> Iterator[list[Frame]]:
    """All frames in order. They are listed, never counted up: some frame numbers do not exist."""
    with ExitStack() as archives:
        found: dict[tuple[int, int, int], tuple[str, Callable[[], bytes]]] = {}
        for file in files:
            for path, read in _members(file, archives):
                if not (match := FRAME_NAME.fullmatch(PurePosixPath(path).name)):
                    continue
                session, item, number = map(int, match.groups())
                if not (1 <= session <= SESSIONS and 1 <= item <= OBJECTS):
                    raise InputError(f"{path} is not CORe50's, which has 11 sessions and 50 objects.")
                if twin := found.get((session, item, number)):
                    raise InputError(f"{twin[0]} and {path} are the same frame. Point --source at one copy.")
                found[session, item, number] = path, read
        if not found:
            raise InputError(f"Found no CORe50 frames, such as s1/o1/C_01_01_000.png, in {files[0]}.")
        yield [Frame(*key, partial(_decode, *found[key])) for key in sorted(found)]


def _members(file: Path, archives: ExitStack) -> list[tuple[str, Callable[[], bytes]]]:
    if FRAME_NAME.fullmatch(file.name):
        return [(file.as_posix(), file.read_bytes)]
    try:
        archive = archives.enter_context(ZipFile(file))
    except BadZipFile as error:
        raise InputError(
            f"{file} is not a zip file, or is cut short. --source takes CORe50's zip or its unpacked folder."
        ) from error
    return [(f"{file}/{name}", partial(unzip, archive, name)) for name in archive.namelist()]


def _decode(path: str, read: Callable[[], bytes]) -> Image.Image:
    try:
        frame = Image.open(BytesIO(read()), formats=["PNG"])
        limits.require_at_most(
            limits.IMAGE_SIDE, max(frame.size), f"pixels a side in {path}", "CORe50 has 128."
        )
        return frame.convert("RGB")
    except (OSError, EOFError, SyntaxError, BadZipFile, zlib.error, Image.DecompressionBombError) as error:
        raise InputError(f"The frame {path} is damaged. Get a fresh copy.") from error
