"""Progress of long work: a bar on a terminal, and a line now and then in a log."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from cltool.text import duration

log = logging.getLogger(__name__)

Advance = Callable[[int], None]

SECONDS_BETWEEN_LINES = 30

_QUIET = ContextVar("quiet", default=False)


@contextmanager
def progress_bar(title: str, total: int | None, done: int = 0) -> Iterator[Advance]:
    """Yield a function that takes the amount of work just finished."""
    if _QUIET.get() or not sys.stderr.isatty():
        yield _logged(title, total, done)
        return
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=Console(stderr=True),
        redirect_stdout=False,
        refresh_per_second=4,
        speed_estimate_period=120,
        transient=True,
    )
    task = bar.add_task(title, total=total, completed=done)
    with bar:
        yield lambda amount: bar.advance(task, amount)


def _logged(title: str, total: int | None, done: int) -> Advance:
    start = last_line = monotonic()
    fresh = 0

    def advance(amount: int) -> None:
        nonlocal fresh, last_line
        fresh += amount
        if (now := monotonic()) - last_line < SECONDS_BETWEEN_LINES or not fresh:
            return
        last_line = now
        if total:
            left = duration((now - start) * max(0, total - done - fresh) / fresh)
            log.info("%s: %d%%, about %s left", title, 100 * (done + fresh) // total, left)
        else:
            log.info("%s: %s so far", title, f"{done + fresh:,}")

    return advance


@contextmanager
def quietly() -> Iterator[None]:
    """No bars and no lines of progress, for work that is one of many. Warnings still show."""
    token = _QUIET.set(True)
    try:
        with log_level(logging.getLogger("cltool"), logging.WARNING):
            yield
    finally:
        _QUIET.reset(token)


@contextmanager
def log_level(logger: logging.Logger, level: int) -> Iterator[None]:
    before = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(before)
