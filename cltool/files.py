"""Where files are cached, and how they come to exist whole or not at all."""

import filecmp
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

from platformdirs import user_cache_path

from cltool.errors import InputError

PARTIAL_PREFIX, IN_USE = ".partial-", ".in-use"

Paths = str | Path | Sequence[str | Path]


def as_paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | Path) else list(map(Path, paths))


def cache_home() -> Path:
    return Path(os.environ.get("CLTOOL_HOME") or user_cache_path("cltool")).expanduser()


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a place to write a file or folder, which one rename moves to `path` if all goes well."""
    try:
        with _workplace(path.parent) as workplace:
            temporary = workplace / path.name
            yield temporary
            for file in temporary.iterdir() if temporary.is_dir() else [temporary]:
                with file.open("r+b") as handle:
                    os.fsync(handle.fileno())
            temporary.replace(path)
    except OSError as error:
        if error.errno and not error.filename:  # a full disk does not say where
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise


@contextmanager
def _workplace(folder: Path) -> Iterator[Path]:
    """A hidden folder, locked while it is in use. One that no process holds was left by a kill."""
    from filelock import FileLock  # slow to import, for `cltool list`

    folder.mkdir(parents=True, exist_ok=True)
    for lock in folder.glob(f"{PARTIAL_PREFIX}*/{IN_USE}"):
        if not lock.parent.is_symlink() and not lock.is_symlink():
            with suppress(OSError, NotImplementedError), FileLock(lock, blocking=False):
                shutil.rmtree(lock.parent)
    workplace = Path(mkdtemp(prefix=PARTIAL_PREFIX, dir=folder))
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, workplace, ignore_errors=True)
        with suppress(OSError, NotImplementedError):  # a file system without locks keeps its leftovers
            stack.enter_context(FileLock(workplace / IN_USE, blocking=False))
        yield workplace


@contextmanager
def output_file(path: Path, force: bool) -> Iterator[Path]:
    """As `atomic_write`, for a user's --out: only `force` replaces a file that has other content."""
    if path.is_dir():
        raise InputError(f"--out {path} is a folder. Name a file.")
    with atomic_write(path) as temporary:
        yield temporary
        if path.exists() and not force and not filecmp.cmp(path, temporary, shallow=False):
            raise InputError(f"{path} exists. Choose another --out, or replace it with --force.")


def require_no_input(out: Path, inputs: Iterable[Path]) -> None:
    """Refuse an --out that is one of the `inputs`, under any name and even with --force."""
    for path in inputs if out.is_file() else ():
        if path.is_file() and path.samefile(out):
            raise InputError(
                f"--out {out} would replace the data itself, which this command reads. Name another file."
            )
