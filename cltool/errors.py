"""Errors that are the user's to read: each names what is at fault and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches
from traceback import walk_tb

PLUGIN_PREFIX = "cltool_plugin_"
"""Of the name of a module that --plugin has loaded."""


class CltoolError(Exception):
    exit_code = 1


class RunError(CltoolError):
    """The request was sound, but the work failed."""


class InputError(CltoolError):
    """A file, flag or setting cannot be used."""

    exit_code = 2


class Unsuited(InputError):
    """A method that cannot work on this kind of stream or model."""


class StateMismatch(Exception):
    """Stored arrays do not fit the learner. Its message names the keys."""


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest right one."""
    choices = list(known)
    if close := get_close_matches(name, choices, n=1, cutoff=0.7):
        return InputError(f"Unknown {what} '{name}'. Did you mean '{close[0]}'?")
    return InputError(f"Unknown {what} '{name}'. Choose from: {', '.join(choices) or '(there are none)'}.")


def describe(error: BaseException) -> str:
    """Our own message, or the kind and first line of any other error, with its place in a plugin."""
    if isinstance(error, CltoolError):
        return str(error)
    text = f"{type(error).__name__}: {error}".partition("\n")[0]
    return f"The plugin {place} failed: {text}" if (place := place_in_plugin(error)) else text


def place_in_plugin(error: BaseException) -> str | None:
    """The file and line of the last plugin code that `error` passed through."""
    places = [
        f"{frame.f_code.co_filename}, line {line}"
        for frame, line in walk_tb(error.__traceback__)
        if str(frame.f_globals.get("__name__")).startswith(PLUGIN_PREFIX)
    ]
    return places[-1] if places else None
