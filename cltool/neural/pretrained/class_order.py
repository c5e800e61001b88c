"""Which of a trained classifier's outputs stands for which class."""

import logging
import shlex
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from cltool.data.names import Vocabulary, loose, some, tidy
from cltool.errors import InputError

log = logging.getLogger(__name__)

STANDARD_ERRORS = 3


def match_classes(
    given: Sequence[object] | None, count: int, labels: list[str]
) -> tuple[list[str], list[int]]:
    """The run's classes, which are `labels` and then the model's others, and each one's output."""
    remedy = "Name its outputs in order, as the data spells them: --classes A,B."
    numbers = list(map(str, range(count)))
    names = [tidy(str(name)) for name in given] if given else numbers
    if len(names) != count:
        raise InputError(f"The model tells {count} classes apart, and {len(names)} are named. {remedy}")
    are_numbers = set(map(loose, labels)) <= set(numbers)
    if are_numbers and not set(map(loose, labels)) & set(map(loose, names)):
        log.info("The labels are taken as the positions of the model's outputs %s.", some(names))
        names = numbers
    names = [name if name not in names[:n] else f"{name} ({n})" for n, name in enumerate(names)]
    vocabulary = Vocabulary(labels)
    outputs = {vocabulary.code(name): output for output, name in enumerate(names)}
    if strangers := [label for code, label in enumerate(labels) if code not in outputs]:
        known = f"Its classes are {some(names)}." if given else "It does not name its classes."
        raise InputError(f"The model has no output for the label {some(strangers)}. {known}\n{remedy}")
    if len(outputs) < count:
        raise InputError(f"Two of the model's classes {some(names)} are spelt alike. {remedy}")
    return vocabulary.names, [outputs[code] for code in range(count)]


def require_right_order(names: list[str], order: list[int], answers: NDArray[Any], y: NDArray[Any]) -> None:
    """Refuse an `order` of outputs under which the model's `answers` are clearly worse than under another.

    The first guess is the order of torchvision's ImageFolder, which sorts names as text. The second is the
    one that fits best. Since it is chosen on the samples, it must hold on a half that did not choose it.
    """
    alphabetical = np.argsort(np.argsort(names))
    half, count = len(y) // 2, len(names)
    if _is_clearly_better(alphabetical, order, answers, y):
        better = alphabetical
    elif _is_clearly_better(_best_order(order, answers[:half], y[:half]), order, answers[half:], y[half:]):
        better = _best_order(order, answers, y)
    else:
        return
    now, then = (100 * np.mean(np.take(outputs, y) == answers) for outputs in (order, better))
    listed = ",".join(names[code] for code in np.argsort(better))
    raise InputError(
        f"The model's {count} outputs seem to be in another order: it gets {now:.0f}% of {len(y)} samples "
        f"right, and would get {then:.0f}%.\nName them in their order: --classes {shlex.quote(listed)}"
    )


def _best_order(order: list[int], answers: NDArray[Any], y: NDArray[Any]) -> NDArray[np.intp]:
    """A class keeps its output unless the samples speak against it."""
    hits = np.eye(len(order))[order] / len(order)
    np.add.at(hits, (y, answers), 1)
    return np.asarray(linear_sum_assignment(hits, maximize=True)[1])


def _is_clearly_better(
    other: NDArray[np.intp], order: list[int], answers: NDArray[Any], y: NDArray[Any]
) -> bool:
    """By McNemar's test, both than `order` and than always answering the most frequent class."""
    is_right = other[y] == answers
    rivals = np.take(order, y) == answers, y == np.bincount(y).argmax()
    return all(
        is_right.sum() - rival.sum() > STANDARD_ERRORS * np.sum(is_right != rival) ** 0.5 for rival in rivals
    )
