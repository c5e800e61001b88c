"""Which pairs of a network's method and a form of its data the tests run, and which of them are quick."""

import pytest

from cltool.config.registry import find_method
from cltool.plugin import Rehearsal

TYPICAL = ("udil-plus", "derpp", "si")
"""One method that distils, one that replays, and one with a penalty."""


def has_memory(method):
    return issubclass(find_method(method).load(), Rehearsal)


def case(*values, is_quick):
    return pytest.param(*values, marks=() if is_quick else pytest.mark.slow)


def in_each_form(methods, forms, is_quick=None):
    """Pair each method with each form, but for the reservoir where there is no memory.

    By default a pair is quick if it has the first form or a typical method.
    """
    first = next(iter(forms))
    is_quick = is_quick or (lambda method, form: form == first or method in TYPICAL)
    return [
        case(method, form, is_quick=is_quick(method, form))
        for method in methods
        for form in forms
        if form != "reservoir" or has_memory(method)
    ]
