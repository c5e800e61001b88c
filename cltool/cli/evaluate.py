from typing import TYPE_CHECKING

import cltool
from cltool.cli import options
from cltool.cli.frame import command_frame
from cltool.cli.gates import exit_if_missed, print_gates
from cltool.cli.output import print_json, print_line, print_table
from cltool.cli.results import percent, print_coefficients, print_results

if TYPE_CHECKING:
    from cltool.analysis.evaluate import Evaluation

MOST_COLUMNS, MOST_ROWS = 20, 100


def command(
    run: options.Run,
    stream: options.RunStream = None,
    min_acc: options.MinAcc = None,
    max_forgetting: options.MaxForgetting = None,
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
    exit_if_missed(result.gates)


def _print(result: "Evaluation") -> None:
    if result.coefficients:
        print_coefficients(result)
        print_line()
    _print_classes(result)
    print_line()
    print_results(result)
    print_gates(result.gates)


def _print_classes(result: "Evaluation") -> None:
    count = len(result.classes)
    confusion = result.confusion if result.confusion and count <= MOST_COLUMNS else [[]] * count
    if count <= MOST_ROWS:
        print_line(
            "Recall (%) of each class" + (", and its samples by predicted class" if confusion[0] else "")
        )
        header = ["class", "name", "recall", *(str(number + 1) for number in range(len(confusion[0])))]
        rows = zip(result.classes, result.recall, confusion, strict=True)
        print_table(
            header,
            (
                [str(n), name, percent(recall), *map(str, row)]
                for n, (name, recall, row) in enumerate(rows, 1)
            ),
            numbers={0, *range(2, len(header))},
        )
    print_line(f"Balanced accuracy {percent(result.balanced_acc)}", bold=True)
