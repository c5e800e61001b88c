from typing import TYPE_CHECKING, Annotated

from typer import Option

import cltool
from cltool.cli import options
from cltool.cli.analysis_results import print_analyses
from cltool.cli.gates import exit_if_missed, print_gates
from cltool.cli.output import print_json, print_line, print_table
from cltool.cli.results import percent, print_coefficients, print_results
from cltool.cli.runtime import command_runtime

if TYPE_CHECKING:
    from cltool.commands.evaluate import Evaluation

MOST_COLUMNS, MOST_ROWS = 20, 100


def command(
    run: options.Run,
    stream: options.RunStream = None,
    min_acc: options.MinAcc = None,
    max_forgetting: options.MaxForgetting = None,
    expertise: Annotated[bool, Option("--expertise", help="Add each learner's accuracy alone.")] = False,
    flatness: Annotated[bool, Option("--flatness", help="Add the worst loss near the weights.")] = False,
    scratch: Annotated[bool, Option("--scratch", help="Learn each domain alone, for CoSCL's FWT.")] = False,
    vc_dimension: options.VcDimension = None,
    learner_vc_dimension: Annotated[
        int | None, Option(metavar="D", help="Of one learner. Default: an even share.")
    ] = None,
    delta: Annotated[float, Option(metavar="X", help="The chance that a bound fails.")] = 0.05,
    radius: Annotated[
        list[float] | None,
        Option(metavar="B", help="How far weights may move; repeatable. Default: 0.1, 0.3, 1."),
    ] = None,
    device: options.Device = "auto",
    plugin: options.Plugins = None,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Score a run again from its checkpoints, and check gates."""
    with command_runtime(as_json, debug):
        result = cltool.evaluate(
            run,
            stream=stream,
            min_acc=min_acc,
            max_forgetting=max_forgetting,
            device=device,
            plugin=plugin or (),
            **options.given(expertise=expertise, flatness=flatness, scratch=scratch, radius=radius),
            **options.given(
                vc_dimension=vc_dimension, learner_vc_dimension=learner_vc_dimension, delta=delta
            ),
        )
        (print_json if as_json else _print)(result)
    exit_if_missed(result.gates)


def _print(result: "Evaluation") -> None:
    if result.coefficients:
        print_coefficients(result)
        print_line()
    _print_classes(result)
    print_line()
    print_analyses(result)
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
                if recall is not None or row
            ),
            numbers={0, *range(2, len(header))},
        )
    print_line(f"Balanced accuracy {percent(result.balanced_acc)}", bold=True)
