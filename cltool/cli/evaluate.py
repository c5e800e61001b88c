from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import cltool
from cltool.cli import options
from cltool.cli.frame import GATE_MISSED, command_frame, tell
from cltool.cli.output import print_json, print_line
from cltool.cli.results import percent, print_coefficients, print_results

if TYPE_CHECKING:
    from cltool.analysis.evaluate import Evaluation, Gate


def command(
    run: Annotated[Path, Argument(metavar="RUN", help="A folder made by train.")],
    stream: options.RunStream = None,
    min_acc: Annotated[float | None, Option(metavar="X", help="Exit 3 if ACC is below X percent.")] = None,
    max_forgetting: Annotated[
        float | None, Option(metavar="X", help="Exit 3 if forgetting is above X points.")
    ] = None,
    device: options.Device = "auto",
    plugin: options.Plugins = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Score a run again from its checkpoints, and check gates."""
    with command_frame(as_json, debug):
        result = cltool.evaluate(
            run,
            stream=stream,
            min_acc=min_acc,
            max_forgetting=max_forgetting,
            device=device,
            plugin=plugin or (),
        )
        (print_json if as_json else _print)(result)
    if not result.passed:
        tell("\n".join(_verdict(gate) for gate in result.gates if not gate.passed))
        raise Exit(GATE_MISSED)


def _print(result: "Evaluation") -> None:
    if result.coefficients:
        print_coefficients(result)
        print_line()
    print_results(result)
    for gate in result.gates:
        print_line(_verdict(gate), tint="green" if gate.passed else "red")


def _verdict(gate: "Gate") -> str:
    return (
        f"Gate --{gate.name} {gate.limit:g}: {'passed' if gate.passed else 'missed'} ({percent(gate.value)})"
    )
