"""Where files are cached, and how they come to exist whole or not at all."""

import filecmp
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp

from platformdirs import user_cache_path

from cltool.errors import InputError

DRAFT_PREFIX = ".partial-"

Paths = str | Path | Sequence[str | Path]


def as_paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | Path) else list(map(Path, paths))


def cache_home() -> Path:
    return Path(os.environ.get("CLTOOL_HOME") or user_cache_path("cltool")).expanduser()


@contextmanager
def published(path: Path) -> Iterator[Path]:
    """Yield a place to write a file or folder, which one rename moves to `path` if all goes well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    workplace = Path(mkdtemp(prefix=DRAFT_PREFIX, dir=path.parent))
    draft = workplace / path.name
    try:
        yield draft
        for file in draft.iterdir() if draft.is_dir() else [draft]:
            with file.open("r+b") as handle:
                os.fsync(handle.fileno())
        draft.replace(path)
    except OSError as error:
        if error.errno and not error.filename:  # a full disk does not say where
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise
    finally:
        shutil.rmtree(workplace, ignore_errors=True)


@contextmanager
def output_file(path: Path, force: bool) -> Iterator[Path]:
    """As `published`, for a user's --out: only `force` replaces a file that has other content."""
    if path.is_dir():
        raise InputError(f"--out {path} is a folder. Name a file.")
    with published(path) as draft:
        yield draft
        if path.exists() and not force and not filecmp.cmp(path, draft, shallow=False):
            raise InputError(f"{path} exists. Choose another --out, or replace it with --force.")
