"""Errors that are the user's to read: each names what is at fault and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches


class CltoolError(Exception):
    exit_code = 1


class RunError(CltoolError):
    """The request was sound, but the work failed."""


class InputError(CltoolError):
    """A file, flag or setting cannot be used."""

    exit_code = 2


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest right one."""
    choices = list(known)
    if close := get_close_matches(name, choices, n=1, cutoff=0.7):
        return InputError(f"Unknown {what} '{name}'. Did you mean '{close[0]}'?")
    return InputError(f"Unknown {what} '{name}'. Choose from: {', '.join(choices) or '(there are none)'}.")


def describe(error: BaseException) -> str:
    """Our own message, or the kind and first line of any other error."""
    if isinstance(error, CltoolError):
        return str(error)
    return f"{type(error).__name__}: {error}".partition("\n")[0]
