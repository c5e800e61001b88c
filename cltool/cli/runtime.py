"""What surrounds every command: logs and errors on stderr, signals, and exit codes."""

import logging
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

import typer

from cltool.cli.output import print_json
from cltool.errors import CltoolError, describe, place_in_plugin
from cltool.text import printable

FAILED, GATE_MISSED, INTERRUPTED, TERMINATED = 1, 3, 130, 143


class _Terminated(BaseException):
    """SIGTERM as an exception, so that half-written files are cleared away as after Ctrl-C."""


class _Stderr(logging.Handler):
    """Looks stderr up for each line, because a progress bar replaces it while it is drawn."""

    def emit(self, record: logging.LogRecord) -> None:
        tell(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def tell(message: str) -> None:
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr)


@contextmanager
def command_runtime(as_json: bool, debug: bool) -> Iterator[None]:
    log, handler = logging.getLogger("cltool"), _Stderr()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    previous = signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    except BrokenPipeError:
        raise  # as after `| head`; Typer leaves quietly
    except (Exception, KeyboardInterrupt, _Terminated) as error:
        code, message = _explain(error)
        if debug:
            traceback.print_exc()
        tell(f"Error: {message}")
        if as_json:
            print_json({"error": message, "exit_code": code})
        raise typer.Exit(code) from None
    finally:
        signal.signal(signal.SIGTERM, previous)
        log.removeHandler(handler)


def _terminate(number: int, frame: FrameType | None) -> None:
    raise _Terminated


def _explain(error: BaseException) -> tuple[int, str]:
    how_to_continue = "What was finished is saved; repeat the command to continue."
    match error:
        case CltoolError():
            return error.exit_code, str(error)
        case KeyboardInterrupt():
            return INTERRUPTED, f"Interrupted. {how_to_continue}"
        case _Terminated():
            return TERMINATED, f"Terminated. {how_to_continue}"
        case MemoryError():
            return FAILED, f"There is not enough memory. {how_to_continue}"
        case OSError() if not place_in_plugin(error):
            return FAILED, f"{error}\n{how_to_continue}"
    return FAILED, f"{describe(error)}\nRepeat the command with --debug for the traceback."
