"""The HTML report: one file, with no script and nothing to fetch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from jinja2 import Environment, PackageLoader

from cltool.analysis.analyses import Analyses
from cltool.errors import InputError
from cltool.progress import progress_bar
from cltool.reports import analysis_charts, charts, feature_charts, own_data
from cltool.reports.analysis_charts import Analysed
from cltool.reports.cells import Cells, cells
from cltool.reports.feature_charts import Points
from cltool.reports.table import FinishedRun, Row


@dataclass
class Section:
    """For one row of runs."""

    title: str
    seeds: charts.Seeds
    points: Points | None = None
    analysed: Analysed | None = None
    pictures: list[charts.Chart] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    listings: list[own_data.Listing] = field(default_factory=list)

    @contextmanager
    def noting(self, failure: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:  # the stream is gone, or a plugin was not given
            self.notes.append(f"{failure}. {error}")


def html(
    table: Cells, rows: Sequence[Row], runs: Sequence[FinishedRun], analyses: Analyses | None = None
) -> str:
    by_path, sections = {run.results.run: run for run in runs}, []
    by_data: dict[str, list[Section]] = {}
    with progress_bar("Drawing", len(rows)) as advance:
        for names, row in zip(cells(rows).names, rows, strict=True):
            sections.append(Section(" ".join(filter(None, names)), [by_path[path] for path in row.runs]))
            peers = by_data.setdefault(row.digest, [])
            _measure(sections[-1], analyses, len(peers))
            peers.append(sections[-1])
            advance(1)
    for section in sections:
        section.pictures.extend(_own_charts(section, sections, analyses))
    overviews = [chart for peers in by_data.values() for chart in _side_by_side(peers)]
    template = Environment(loader=PackageLoader(__package__, "."), autoescape=True).get_template("page.html")
    return template.render(table=table, overviews=overviews, sections=sections)


def _measure(section: Section, analyses: Analyses | None, place: int) -> None:
    first = section.seeds[0]
    with section.noting("The features cannot be drawn"):
        section.points = feature_charts.principal_components(first.results.run)
    if analyses:
        with section.noting("The analyses cannot be drawn"):
            section.analysed = analysis_charts.analyse(first, analyses, charts.line_style(place))
    if first.info.manifest.origin:
        section.listings.append(own_data.history(first))
        with section.noting("Scores and drift cannot be shown"):
            section.listings += own_data.scores_and_drift(first)


def _own_charts(
    section: Section, page: Sequence[Section], analyses: Analyses | None
) -> Iterator[charts.Chart]:
    yield charts.heat_map(section.seeds, [each.seeds for each in page])
    yield charts.loss_curves(section.seeds)
    if section.seeds[0].results.coefficients:
        yield charts.coefficients(section.seeds)
    if section.analysed and analyses:
        everyone = [each.analysed for each in page if each.analysed]
        yield from analysis_charts.own_charts(section.analysed, everyone, analyses)


def _side_by_side(peers: Sequence[Section]) -> Iterator[charts.Chart]:
    """Of the rows that share their data."""
    yield charts.accuracy_over_domains({each.title: each.seeds for each in peers})
    if (settings := peers[0].seeds[0].info.settings).get("stream.kind") == "hdballs":
        yield feature_charts.balls_in_three_dimensions(settings["stream.seed"])
    yield from feature_charts.feature_maps({each.title: each.points for each in peers if each.points})
    if analysed := {each.title: each.analysed for each in peers if each.analysed}:
        yield analysis_charts.overlaid(analysed)
