"""One image of a user's, with its domain, class and side of the split."""

from dataclasses import dataclass
from pathlib import Path

from cltool.data.images.files import SUFFIXES
from cltool.data.own.paths import TABLE_SUFFIXES, files_below, format_of
from cltool.data.own.sides import FREE

CONTAINERS = ("images", "image", "imgs", "img", "jpegimages")
"""A level of folders that all have one of these names is neither the domain nor the class."""


@dataclass(frozen=True)
class Picture:
    source: Path
    """The folder or archive that holds it, the table that holds its bytes, or the file itself."""
    name: str
    domain: tuple[str, ...]
    """The domain's place, of which its name is the end."""
    label: str
    side: int = FREE


def indexes_of(source: Path) -> list[Path]:
    """The list or table that it is or, for a folder without images, its Parquet files."""
    if not source.is_dir():
        return [source] if is_index(source) else []
    if any(file.suffix.lower() in SUFFIXES for file in files_below(source)):
        return []
    return [file for file in files_below(source) if format_of(file) == "parquet"]


def is_index(source: Path) -> bool:
    """Whether it is a list or a table of images."""
    return source.is_file() and format_of(source) in TABLE_SUFFIXES
