"""One image of a user's, with its domain, class and side of the split."""

from dataclasses import dataclass
from pathlib import Path

from cltool.data.own.paths import TABLE_SUFFIXES, format_of
from cltool.data.own.splits import FREE

CONTAINERS = ("images", "image", "imgs", "img", "jpegimages")
"""A level of folders that all have one of these names is neither the domain nor the class."""


@dataclass(frozen=True)
class Picture:
    source: Path
    """The folder or archive that holds it, or the file itself."""
    name: str
    domain: tuple[str, ...]
    """The domain's place, of which its name is the end."""
    label: str
    side: int = FREE


def is_index(source: Path) -> bool:
    """Whether it is a list or a table that names images elsewhere."""
    return source.is_file() and format_of(source) in TABLE_SUFFIXES
