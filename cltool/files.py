"""Where files are cached, and how they come to exist whole or not at all."""

import errno
import filecmp
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from platform import node
from secrets import token_hex
from stat import S_ISCHR, S_ISFIFO
from time import time

from platformdirs import user_cache_path

from cltool.errors import InputError, RunError

PARTIAL_PREFIX, IN_USE = ".partial-", ".in-use"
SECONDS_A_DAY = 86_400
IN_MEMORY = Path("(in memory)")
"""The path of a stream or a run that is in no file."""

Paths = str | Path | Sequence[str | Path]


def as_paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | Path) else list(map(Path, paths))


def is_pipe(value: object) -> bool:
    """Tell whether a value names data that can be read only once, such as - for standard input."""
    if not isinstance(value, str | Path):
        return False
    with suppress(OSError, ValueError):
        mode = Path(value).stat().st_mode
        return S_ISFIFO(mode) or S_ISCHR(mode)
    return str(value) == "-"


def cache_home() -> Path:
    return Path(os.environ.get("CLTOOL_HOME") or user_cache_path("cltool")).expanduser()


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a place to write a file or folder, which one rename moves to `path` if all goes well."""
    try:
        with drafts(path.parent) as workplace:
            draft = workplace / path.name
            yield draft
            for file in filter(Path.is_file, [draft, *draft.rglob("*")]):
                with file.open("r+b") as handle:
                    os.fsync(handle.fileno())
            draft.replace(path)
    except OSError as error:
        if error.errno and not error.filename:  # a full disk does not say where
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise


def discard(path: Path) -> None:
    """Delete a file or a folder, if it is there, so that no kill leaves a part of it in its place."""
    if not path.is_dir():
        path.unlink(missing_ok=True)
        return
    with drafts(path.parent) as workplace:
        path.rename(workplace / path.name)


@contextmanager
def drafts(folder: Path) -> Iterator[Path]:
    """A hidden folder in `folder`, which is locked while it is in use and deleted afterwards."""
    from filelock import FileLock  # slow to import, for `cltool list`

    folder.mkdir(parents=True, exist_ok=True)
    clear_drafts(folder, only_locked=True)
    # On Windows, mkdtemp would shut other users out, and a file keeps those rights when it is renamed.
    workplace = folder / f"{_own_prefix()}{token_hex(4)}"
    workplace.mkdir()
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, workplace, ignore_errors=True)
        with suppress(OSError, NotImplementedError):  # a file system without locks keeps its leftovers
            stack.enter_context(FileLock(workplace / IN_USE, blocking=False))
        yield workplace


def clear_drafts(folder: Path, only_locked: bool = False) -> None:
    """Delete what a kill has left. A lock may hold on one node only, so others' drafts stay for a day."""
    from filelock import FileLock

    for draft in folder.glob(f"{PARTIAL_PREFIX}*"):
        lock = draft / IN_USE
        with suppress(OSError, NotImplementedError):
            is_ours = draft.name.startswith(_own_prefix()) or time() - draft.lstat().st_mtime > SECONDS_A_DAY
            if (
                is_ours
                and not draft.is_symlink()
                and not lock.is_symlink()
                and (lock.exists() or not only_locked)
            ):
                with FileLock(lock, blocking=False):
                    shutil.rmtree(draft)


def _own_prefix() -> str:
    return f"{PARTIAL_PREFIX}{sha256(node().encode()).hexdigest()[:8]}-"


@contextmanager
def locked(path: Path, wait: bool, when_taken: str = "") -> Iterator[None]:
    from filelock import FileLock, Timeout

    try:
        held = FileLock(path).acquire(blocking=wait)
    except Timeout:
        raise InputError(when_taken) from None
    except (OSError, NotImplementedError) as error:
        if isinstance(error, OSError) and error.errno != errno.ENOLCK:
            raise
        raise RunError(
            f"The file system at {path.parent} grants no locks, without which two writers could lose each "
            "other's work. Nothing was changed.\nUse a local folder, or mount it with locking."
        ) from error
    with held:
        yield


@contextmanager
def output_file(path: Path, force: bool) -> Iterator[Path]:
    """As `atomic_write`, for a user's --out: only `force` replaces a file that has other content."""
    if path.is_dir():
        raise InputError(f"--out {path} is a folder. Name a file.")
    with atomic_write(path) as draft:
        yield draft
        if path.exists() and not force and not filecmp.cmp(path, draft, shallow=False):
            raise InputError(f"{path} exists. Choose another --out, or replace it with --force.")


def require_no_input(out: Path, inputs: Iterable[Path]) -> None:
    """Refuse an --out that is one of the `inputs`, under any name and even with --force."""
    for path in inputs if out.is_file() else ():
        if path.is_file() and path.samefile(out):
            raise InputError(
                f"--out {out} would replace the data itself, which this command reads. Name another file."
            )
