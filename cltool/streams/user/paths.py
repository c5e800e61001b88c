"""The files that a user's --source stands for."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from cltool.streams.names import natural, tidy

PACKED = re.compile(r"(\.(csv|tsv|tab|txt|parquet|pq|xlsx|xlsm|tar|tgz|zip|gz|bz2|xz))+$", re.IGNORECASE)


def stem(path: Path) -> str:
    """The name that a file or folder gives to its domain."""
    return tidy(PACKED.sub("", Path(os.path.abspath(path)).name))  # noqa: PTH100 (a link keeps its own name)


def in_order(sources: Sequence[Path]) -> list[Path]:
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
