"""The files that a user's --source stands for."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from cltool.data.names import natural, tidy
from cltool.data.own.frame import DataSource, Frame

P = TypeVar("P", bound=DataSource)

STDIN = Path("-")
TABLE_SUFFIXES = (
    "csv",
    "tsv",
    "tab",
    "txt",
    "parquet",
    "pq",
    "feather",
    "arrow",
    "xlsx",
    "xlsm",
    "json",
    "jsonl",
    "ndjson",
    "arff",
)
ARCHIVES = r"(\.(tar|tgz|zip|gz|bz2|xz|zst))*$"
PACKED = re.compile(rf"(\.({'|'.join(TABLE_SUFFIXES)}))*{ARCHIVES}", re.IGNORECASE)


def format_of(path: Path) -> str:
    """The suffix before that of any compression."""
    return Path(re.sub(ARCHIVES, "", path.name.lower())).suffix[1:]


def stem(path: DataSource) -> str:
    """The name that a file or folder gives to its domain."""
    return "stdin" if path == STDIN else lineage(path)[-1]


def lineage(path: DataSource) -> tuple[str, ...]:
    """The names of the folders above `path`, and its own without suffixes. A link keeps its own name."""
    if isinstance(path, Frame):
        return (path.name,)
    *above, name = Path(os.path.abspath(path)).parts  # noqa: PTH100
    return *map(tidy, above), tidy(PACKED.sub("", name))


def short_names(paths: Sequence[tuple[str, ...]]) -> list[str]:
    """For different paths, the fewest last parts that tell them apart, without an ending that all share."""
    while len(paths) > 1 and all(len(path) > 1 and path[-1] == paths[0][-1] for path in paths):
        paths = [path[:-1] for path in paths]
    lengths = range(1, max(map(len, paths)) + 1)
    length = next((n for n in lengths if len({path[-n:] for path in paths}) == len(paths)), lengths[-1])
    return ["/".join(path[-length:]) for path in paths]


def in_order(sources: Sequence[P]) -> list[P]:
    """As given, unless the names differ in their numbers alone: a shell puts 10 before 2."""
    if len({re.sub(r"\d+", "", stem(source)) for source in sources}) > 1:
        return list(sources)
    return sorted(sources, key=lambda source: natural(stem(source)))


def is_hidden(name: str) -> bool:
    """Dot files, and what macOS, Windows and Office leave beside a user's files."""
    return name.startswith((".", "~$")) or name.lower() in ("__macosx", "thumbs.db", "desktop.ini")


def files_below(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """In natural order. Links are followed, unless they lead in a circle."""
    if (real := folder.resolve()) in above:
        return
    for entry in sorted(folder.iterdir(), key=lambda entry: natural(tidy(entry.name))):
        if not is_hidden(entry.name):
            yield from files_below(entry, (*above, real)) if entry.is_dir() else [entry]
