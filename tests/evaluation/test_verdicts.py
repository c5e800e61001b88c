"""A verdict names the figure that decided it."""

import pytest

from cltool.cli.results import print_gates
from cltool.evaluation.gates import Gate
from cltool.evaluation.verdicts import verdict


@pytest.mark.parametrize(
    ("value", "passed", "bound", "reason", "ends", "expected"),
    [
        (61, True, "at-least", None, (55, 66), "passed (61.00, 95% interval 55.00 to 66.00)"),
        (
            56.08, True, "at-least", None, (50, 62),
            "passed on its interval, which reaches 62.00 (measured 56.08, 95% interval 50.00 to 62.00)",
        ),
        (
            63, True, "at-most", None, (58, 70),
            "passed on its interval, which reaches 58.00 (measured 63.00, 95% interval 58.00 to 70.00)",
        ),
        (50, True, "at-least", "it is new", (None, None), "passed although it measured 50.00: it is new"),
        (90, False, "at-least", "too few", (None, None), "missed although it measured 90.00: too few"),
        (58.9996, False, "at-least", None, (None, None), "missed (58.9996)"),
        (None, False, "at-least", "one class", (None, None), "missed (undefined): one class"),
    ],
)  # fmt: skip
def test_no_verdict_reads_as_a_contradiction(value, passed, bound, reason, ends, expected):
    gate = Gate("acc", 59, value, passed, bound, reason, *ends)
    assert verdict(vars(gate)) == f"--{bound} acc=59: {expected}"


def test_passed_default_gates_share_a_line_and_a_missed_one_gives_its_whole_reason(capsys):
    reason = "The column 'distance' has one value in every row, and the model relies on it. " * 3
    print_gates(
        [
            Gate("default.labels", 59, 56, True, "at-least", None, 50, 62),
            Gate("default.inputs", 0, 1, False, "at-most", reason),
            Gate("default.scale", 2, 1, True, "at-most"),
        ]
    )
    assert capsys.readouterr().out.splitlines() == [
        "Default gates passed: labels, scale",
        f"Gate default.inputs at most 0: missed (1.00): {reason}",
    ]
