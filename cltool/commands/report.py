"""The `report` command: a table, a page or a figure of finished runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cltool.analysis.analyses import Analyses
from cltool.errors import InputError, unknown
from cltool.files import Paths, as_paths, output_file, require_no_input
from cltool.loading import load_plugins
from cltool.progress import progress_bar, quietly
from cltool.reports import text
from cltool.reports.cells import cells
from cltool.reports.figures import read_columns
from cltool.reports.finished_run import FinishedRun
from cltool.reports.paper import Comparison, PaperTable
from cltool.reports.table import Row, Span, find_runs, tabulate
from cltool.reports.winners import without_losers
from cltool.sweeps.trial import has_scratch_figure, transfer_over_scratch

FORMATS, LAYOUTS = ("md", "csv", "latex", "html"), ("runs", "paper")
FIGURES, FIGURE_FORMATS = ("curves", "matrix"), ("pdf", "svg", "png")
SUFFIXES = {"md": "md", "markdown": "md", "csv": "csv", "tex": "latex", "html": "html", "htm": "html"}


@dataclass(frozen=True)
class Report:
    rows: list[Row]
    format: str
    text: str
    """Empty for a figure."""
    comparisons: list[Comparison]


def report(
    runs: Paths,
    *,
    format: str | None = None,
    out: str | Path | None = None,
    layout: str = "runs",
    figure: str | None = None,
    columns: Sequence[str] = (),
    against: str | None = None,
    spans: Sequence[Span] = (),
    analyses: bool = False,
    vc_dimension: int | None = None,
    plugin: Paths = (),
    force: bool = False,
) -> Report:
    """Tabulate the runs at and below `runs`. The format follows the suffix of `out`, or else is Markdown.

    layout="paper" sets benchmarks side by side, and can test each method `against` one. That layout and a
    `figure` show only the winners of a grid. `columns` chooses among the figures. Each of `spans`, such as
    (1, 5), adds the mean of the running ACC after each of those domains.
    In HTML, `analyses` adds pictures of CoSCL's analyses, and `vc_dimension` those and the bounds.
    """
    if (layout := layout.strip().lower()) not in LAYOUTS:
        raise unknown("layout", layout, LAYOUTS)
    if figure is not None and (figure := figure.strip().lower()) not in FIGURES:
        raise unknown("figure", figure, FIGURES)
    if figure and (columns or spans or against):
        raise InputError("--columns, --spans and --against are about a table. Leave them out of a --figure.")
    if against is not None and layout != "paper":
        raise InputError("--against needs --layout paper.")
    load_plugins(plugin)
    found = find_runs(as_paths(runs))
    if out is not None:
        require_no_input(Path(out), [*as_paths(plugin), *(file for run in found for file in run.run.files())])
    form, wanted = _format_of(format, out, bool(figure)), None
    if analyses or vc_dimension is not None:
        if form != "html":
            raise InputError(
                "The analyses are pictures, so they need --format html. `eval` prints their figures."
            )
        wanted = Analyses(expertise=True, flatness=True, vc_dimension=vc_dimension)
    if (layout == "paper" or figure) and not (found := without_losers(found)):
        raise InputError("No grid has a winner yet. Repeat its sweep command.")

    chosen = read_columns(columns, found)
    span_keys = read_columns([f"acc_{first}_{last}" for first, last in spans], found)
    if "fwt_scratch" in chosen:
        found = _with_scratch(found)
    rows = tabulate(found, [*span_keys, *chosen])
    paper = PaperTable(rows, found, chosen, against) if layout == "paper" or figure else None
    table, content, image = paper.cells() if paper else cells(rows, chosen), "", b""
    if figure and paper:
        from cltool.reports.charts import figure_of  # matplotlib is slow to import

        image = figure_of(figure, paper.titled_runs).image(form)
    elif form == "html":
        from cltool.reports.page import html

        content = html(table, rows, found, wanted)
    elif form == "csv":
        lines = paper.lines() if paper else (text.line_of(row, chosen) for row in rows)
        content = text.comma_separated(list(lines))
    else:
        content = text.latex(table) if form == "latex" else text.markdown(table)
    if out is not None:
        with output_file(Path(out), force) as draft:
            draft.write_bytes(image or content.encode())
    return Report(rows, form, content, list(paper.comparisons.values()) if paper else [])


def _format_of(given: str | None, out: str | Path | None, is_figure: bool) -> str:
    """A file holds what its suffix says."""
    suffix, given = Path(out or "").suffix.lower().removeprefix("."), given and given.strip().lower()
    if is_figure:
        if suffix not in FIGURE_FORMATS or given not in (None, suffix):
            raise InputError("--figure needs --out FILE.pdf, FILE.svg or FILE.png, and no --format.")
        return suffix
    if given and given not in FORMATS:
        raise unknown("format", given, FORMATS)
    if suffix in ("", "txt"):
        return given or "md"
    if suffix not in SUFFIXES:
        raise InputError(
            f"A table cannot be written as .{suffix}. End --out in .md, .csv, .tex, .html or .txt.\n"
            "For a picture as .pdf, .svg or .png, add --figure curves or --figure matrix."
        )
    if given not in (None, SUFFIXES[suffix]):
        raise InputError(f"--format {given} does not fit --out {out}. The suffix is enough.")
    return SUFFIXES[suffix]


def _with_scratch(runs: Sequence[FinishedRun]) -> list[FinishedRun]:
    """Where no sweep has measured fwt_scratch, each domain is now learned alone."""
    measured = list(runs)
    with progress_bar("Learning each domain alone", len(runs)) as advance:
        for place, run in enumerate(runs):
            if run.roles.fwt_scratch is None and has_scratch_figure(run.info):
                if not run.info.stream_path.is_file():
                    raise InputError(
                        f"fwt_scratch needs the stream of {run.results.run}, which is gone. "
                        "Repeat its sweep with --scratch, or use `eval --scratch --stream`."
                    )
                with quietly():
                    transfer = transfer_over_scratch(run.run, "auto")
                measured[place] = replace(run, roles=run.roles.model_copy(update={"fwt_scratch": transfer}))
            advance(1)
    return measured
