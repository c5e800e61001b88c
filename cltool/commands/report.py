"""The `report` command, which turns finished runs into a table, an HTML page or a figure."""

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
from cltool.reports.column_choice import read_columns
from cltool.reports.finished_run import FinishedRun
from cltool.reports.paper import Comparison, PaperTable
from cltool.reports.table import Row, Span, find_runs, on_shared_periods, tabulate
from cltool.reports.winners import without_losers
from cltool.sweeps.trial import has_scratch_figure, transfer_over_scratch

FORMATS = ("md", "csv", "latex", "html")
LAYOUTS = ("runs", "paper")
FIGURE_FORMATS = ("pdf", "svg", "png")
SUFFIXES = {"md": "md", "markdown": "md", "csv": "csv", "tex": "latex", "html": "html", "htm": "html"}


@dataclass(frozen=True)
class Report:
    """The table or figure that `report` has made.

    Attributes
    ----------
    rows : list of Row
        One entry for each group of runs that differ only in their seed or order of domains. It has their
        `method`, `preset`, `settings`, `seeds` and `runs`, and in `figures` each metric's `mean` and `sd`.
    format : str
        The format that was written: md, csv, latex, html, pdf, svg or png.
    text : str
        The table or the page in that format. It is empty for a figure.
    comparisons : list of Comparison
        With `against`, each method's mean `difference` from that one on each benchmark, and its p-value `p`.
    """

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
    figure: str | None = None,
    columns: Sequence[str] = (),
    against: str | None = None,
    spans: Sequence[Span] = (),
    analyses: bool = False,
    vc_dimension: int | None = None,
    plugin: Paths = (),
    force: bool = False,
) -> Report:
    """Summarise finished runs as a table, an HTML page or a figure, with means and deviations over seeds.

    Runs that differ only in their seed or their order of domains are averaged in one row. The runs are only
    read.

    Parameters
    ----------
    runs : path or sequence of paths
        Run folders, or folders to search for runs, such as that of a sweep.
    format : {"md", "csv", "latex", "html"}, optional
        The table's format. By default it follows the suffix of `out`, and is otherwise Markdown.
    out : path, optional
        The file to write. A figure needs one that ends in .svg, .png or .pdf.
    layout : {"runs", "paper"}, default "runs"
        "runs" has a line for each row of runs. "paper" has a line for each method and columns for each data
        set, marks the best values, and shows only the winner of a grid search.
    figure : str, optional
        Draw this figure in place of a table. Of a grid search it shows only the winner.

        - "curves": the mean score on the domains learned so far.
        - "matrix": the score on each domain after each domain was learned.
        - "data": a PCA of the raw inputs, coloured by label and by domain.
        - "embeddings": a PCA of each network's features, coloured by domain and by label.
        - "coefficients": UDIL's alpha, beta and gamma over the domains.
        - "bound": the terms of UDIL's Theorem 3.4 beside the measured error. It needs `vc_dimension`.
        - "expertise": the accuracy of each of CoSCL's learners on each domain, minus their mean.
        - "discrimination": the loss of a probe that tells the domains apart by a network's features.
        - A setting's key, such as "memory.size": the final score against that setting's values.
    columns : sequence of str, optional
        The metrics to show, such as "acc", "pooled_acc", "forgetting", "recall:yes", "worst", "domains" or
        "flops". A figure against a setting has a panel for each. The default depends on the runs.
    against : str, optional
        With the paper layout, test each method's first column against that of this method. The t-test counts
        the spread over at least three shared seeds and the sampling error of the test set.
    spans : sequence of (int, int), optional
        A span such as (1, 5) adds a column with the mean of the ACC values after domains 1 to 5.
    analyses : bool, default False
        Add charts of the learners' expertise, the discrimination loss and the flatness to the HTML page.
    vc_dimension : int, optional
        The VC dimension that the generalisation bounds assume. On the HTML page it adds the bounds and the
        `analyses`.
    plugin : path or sequence of paths, optional
        The plugin files that the runs were trained with. They are needed only where a model is loaded.
    force : bool, default False
        Overwrite `out` if it exists with other content.

    Returns
    -------
    Report
        The rows of the table, its text, and the results of any tests.

    Examples
    --------
    >>> import cltool
    >>> brief = {"train.steps": 20}
    >>> for seed in (0, 1):
    ...     _ = cltool.train("er", "hdballs-tiny", seed=seed, settings=brief, out=f"runs/{seed}")
    >>> print(cltool.report("runs", columns=["acc", "forgetting"]).text)
    | method | n | ACC | forgetting |
    | --- | ---: | ---: | ---: |
    | er | 2 | ... ± ... | ... ± ... |
    >>> cltool.report("runs", figure="curves", out="curves.svg").format
    'svg'
    """
    if (layout := layout.strip().lower()) not in LAYOUTS:
        raise unknown("layout", layout, LAYOUTS)
    request = None
    if figure is not None:
        from cltool.reports.figures import FigureRequest  # matplotlib is slow to import

        request = FigureRequest(figure.strip().lower(), vc_dimension)
        if spans or against or (columns and not request.is_setting):
            raise InputError(
                f"--figure {request.name} takes neither --spans nor --against, and only a figure against a "
                "setting takes --columns. Leave them out."
            )
    if against is not None and layout != "paper":
        raise InputError("--against needs --layout paper.")
    load_plugins(plugin)
    found = find_runs(as_paths(runs))
    if out is not None:
        require_no_input(Path(out), [*as_paths(plugin), *(file for run in found for file in run.run.files())])
    form = _format_of(format, out, bool(request))
    wanted = None
    if analyses or (vc_dimension is not None and not request):
        if form != "html":
            raise InputError(
                "--analyses and --vc-dimension add charts to the HTML page, so they need --format html.\n"
                "For an image file, use --figure expertise, discrimination or bound. "
                "`eval` prints the numbers."
            )
        wanted = Analyses(expertise=True, flatness=True, vc_dimension=vc_dimension)
    if (layout == "paper" or request) and not (found := without_losers(found)):
        raise InputError(
            "No grid search among these runs has a winner yet. Repeat its sweep command to finish it."
        )

    chosen = read_columns(columns, found)
    span_keys = read_columns([f"acc_{first}_{last}" for first, last in spans], found)
    if "fwt_scratch" in chosen:
        found = _with_scratch(found)
    found = on_shared_periods(found)
    rows = tabulate(found, [*span_keys, *chosen])
    paper = PaperTable(rows, found, chosen, span_keys, against) if layout == "paper" or request else None
    shown = list(dict.fromkeys([*chosen, *span_keys])) if chosen else []
    table = paper.cells() if paper else cells(rows, shown)
    content = ""
    image = b""
    if request and paper:
        image = request.draw(paper, chosen).image(form)
    elif form == "html":
        from cltool.reports.page import html

        content = html(table, rows, found, wanted)
    elif form == "csv":
        lines = paper.lines() if paper else (text.line_of(row, shown) for row in rows)
        content = text.comma_separated(list(lines))
    else:
        content = text.latex(table) if form == "latex" else text.markdown(table)
    if out is not None:
        with output_file(Path(out), force) as draft:
            draft.write_bytes(image or content.encode())
    return Report(rows, form, content, list(paper.comparisons.values()) if paper else [])


def _format_of(given: str | None, out: str | Path | None, is_figure: bool) -> str:
    """Choose the format from --format and the suffix of --out, and refuse them if they disagree."""
    suffix = Path(out or "").suffix.lower().removeprefix(".")
    given = given and given.strip().lower()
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
            "For an image as .pdf, .svg or .png, name a figure, as in --figure curves."
        )
    if given not in (None, SUFFIXES[suffix]):
        raise InputError(f"--format {given} does not match the suffix of --out {out}. Leave --format out.")
    return SUFFIXES[suffix]


def _with_scratch(runs: Sequence[FinishedRun]) -> list[FinishedRun]:
    """Measure forward transfer by learning each domain alone, for the runs where no sweep has done so."""
    measured = list(runs)
    with progress_bar("Learning each domain alone", len(runs)) as advance:
        for index, run in enumerate(runs):
            if run.roles.fwt_scratch is None and has_scratch_figure(run.info):
                if not run.info.stream_path.is_file():
                    raise InputError(
                        f"fwt_scratch needs the stream of {run.results.run}, which is gone. "
                        "Repeat its sweep with --scratch, or use `eval --scratch --stream`."
                    )
                with quietly():
                    transfer = transfer_over_scratch(run.run, "auto")
                measured[index] = replace(run, roles=run.roles.model_copy(update={"fwt_scratch": transfer}))
            advance(1)
    return measured
