"""Gates as people and scripts meet them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from typer import Exit

from cltool.cli.output import print_line
from cltool.cli.runtime import GATE_MISSED, tell
from cltool.text import verdict

if TYPE_CHECKING:
    from cltool.evaluation.gates import Gate


def print_gates(gates: Sequence["Gate"]) -> None:
    for gate in gates:
        print_line(_verdict(gate), tint="green" if gate.passed else "red")


def exit_if_missed(gates: Sequence["Gate"]) -> None:
    if missed := [gate for gate in gates if not gate.passed]:
        tell("\n".join(map(_verdict, missed)))
        raise Exit(GATE_MISSED)


def _verdict(gate: "Gate") -> str:
    return f"Gate {verdict(vars(gate))}"
