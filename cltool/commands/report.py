"""The `report` command: a table of finished runs, from their checkpoints' records."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cltool.analysis.analyses import Analyses
from cltool.errors import InputError, unknown
from cltool.files import Paths, as_paths, output_file, require_no_input
from cltool.loading import load_plugins
from cltool.neural.training.switches import cpu_switches
from cltool.reports import text
from cltool.reports.cells import cells, chosen_figures
from cltool.reports.paper import Comparison, PaperTable
from cltool.reports.table import Row, Span, find_runs, tabulate
from cltool.runs.run import Run

FORMATS, LAYOUTS = ("md", "csv", "latex", "html"), ("runs", "paper")
SUFFIXES = {".csv": "csv", ".tex": "latex", ".html": "html", ".htm": "html"}


@dataclass(frozen=True)
class Report:
    rows: list[Row]
    format: str
    text: str
    comparisons: list[Comparison]


def report(
    runs: Paths,
    *,
    format: str | None = None,
    out: str | Path | None = None,
    layout: str = "runs",
    columns: Sequence[str] = (),
    against: str | None = None,
    spans: Sequence[Span] = (),
    analyses: bool = False,
    vc_dimension: int | None = None,
    plugin: Paths = (),
    force: bool = False,
) -> Report:
    """Tabulate the runs at and below `runs`. The format follows the suffix of `out`, or else is Markdown.

    layout="paper" sets benchmarks side by side, and can test each method `against` one. `columns` chooses
    among the figures. Each of `spans`, such as (1, 5), adds the mean of the running ACC after each
    of those domains.
    In HTML, `analyses` adds pictures of CoSCL's analyses, and `vc_dimension` those and the bounds.
    """
    form = (format or SUFFIXES.get(Path(out or "").suffix.lower(), "md")).strip().lower()
    if form not in FORMATS:
        raise unknown("format", form, FORMATS)
    if (layout := layout.strip().lower()) not in LAYOUTS:
        raise unknown("layout", layout, LAYOUTS)
    if against is not None and layout != "paper":
        raise InputError("--against needs --layout paper.")
    if any(not 1 <= first <= last for first, last in spans):
        raise InputError("A span runs from a domain to a later one, counted from 1, as in --spans 1-5,6-10.")
    wanted = None
    if analyses or vc_dimension is not None:
        if form != "html":
            raise InputError(
                "The analyses are pictures, so they need --format html. `eval` prints their figures."
            )
        wanted = Analyses(expertise=True, flatness=True, vc_dimension=vc_dimension)
    load_plugins(plugin)
    found = find_runs(as_paths(runs))
    if out is not None:
        require_no_input(
            Path(out),
            [*as_paths(plugin), *(file for run in found for file in Run(Path(run.results.run)).files())],
        )
    rows = tabulate(found, spans)
    figures = chosen_figures(rows, columns)
    paper = PaperTable(rows, found, figures, against) if layout == "paper" else None
    table = paper.cells() if paper else cells(rows, figures)
    if form == "html":
        from cltool.reports.page import html  # matplotlib is slow to import

        with cpu_switches():
            content = html(table, rows, found, wanted)
    elif form == "csv":
        content = text.comma_separated(
            list(paper.lines()) if paper else [text.line_of(row, figures) for row in rows]
        )
    else:
        content = text.latex(table) if form == "latex" else text.markdown(table)
    if out is not None:
        with output_file(Path(out), force) as temporary:
            temporary.write_bytes(content.encode())
    return Report(rows, form, content, list(paper.comparisons.values()) if paper else [])
