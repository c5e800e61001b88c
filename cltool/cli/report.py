import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import cltool
from cltool.cli import options
from cltool.cli.output import print_json, print_line
from cltool.cli.runtime import command_runtime
from cltool.errors import InputError


def command(
    runs: Annotated[list[Path], Argument(metavar="RUN|DIR...", help="Runs, or folders to search for runs.")],
    form: Annotated[
        str | None,
        Option("--format", metavar="md|csv|latex|html", help="Default: by the suffix of --out, or md."),
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Default: stdout.")] = None,
    layout: Annotated[str, Option(metavar="runs|paper", help="paper sets benchmarks side by side.")] = "runs",
    figure: Annotated[
        str | None, Option(metavar="curves|matrix", help="Draw this to --out FILE.pdf, .svg or .png.")
    ] = None,
    columns: Annotated[
        str,
        Option(
            metavar="acc,forgetting", help="The figures to show: any metric, domains, worst, flops and more."
        ),
    ] = "",
    against: Annotated[str | None, Option(metavar="METHOD", help="Add a paired test against it.")] = None,
    spans: Annotated[str, Option(metavar="1-5,6-10", help="Add the running ACC over spans of domains.")] = "",
    analyses: Annotated[bool, Option("--analyses", help="Add CoSCL's analyses to the HTML page.")] = False,
    vc_dimension: options.VcDimension = None,
    plugin: options.Plugins = None,
    force: options.Force = False,
    as_json: options.Json = False,
    debug: options.Debug = False,
) -> None:
    """Tabulate or draw finished runs, as mean and sd over seeds."""
    with command_runtime(as_json, debug):
        pairs = [_span(text) for text in options.parse_list(spans)]
        result = cltool.report(
            runs,
            format=form,
            out=out,
            layout=layout,
            figure=figure,
            columns=options.parse_list(columns),
            against=against,
            spans=pairs,
            analyses=analyses,
            vc_dimension=vc_dimension,
            plugin=plugin or (),
            force=force,
        )
        if as_json:
            print_json(
                {"rows": result.rows, "format": result.format, "out": out, "comparisons": result.comparisons}
            )
        elif out:
            print_line(f"Report: {out}")
        else:
            print(result.text, end="")


def _span(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)(?:\s*-\s*(\d+))?", text)):
        raise InputError(f"--spans takes ranges of domains, such as 1-5,6-10, not '{text}'.")
    return int(match[1]), int(match[2] or match[1])
