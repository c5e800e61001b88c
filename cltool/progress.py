"""Progress bars, drawn on stderr when it is a terminal."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

Advance = Callable[[int], None]

_QUIET = ContextVar("quiet", default=False)


@contextmanager
def progress_bar(title: str, total: int | None, done: int = 0) -> Iterator[Advance]:
    """Yield a function that takes the amount of work just finished."""
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=Console(stderr=True),
        disable=_QUIET.get() or not sys.stderr.isatty(),
        redirect_stdout=False,
        refresh_per_second=4,
        speed_estimate_period=120,
        transient=True,
    )
    task = bar.add_task(title, total=total, completed=done)
    with bar:
        yield lambda amount: bar.advance(task, amount)


@contextmanager
def quietly() -> Iterator[None]:
    """No bars and no lines of progress, for work that is one of many. Warnings still show."""
    log = logging.getLogger("cltool")
    level, token = log.level, _QUIET.set(True)
    log.setLevel(logging.WARNING)
    try:
        yield
    finally:
        log.setLevel(level)
        _QUIET.reset(token)
