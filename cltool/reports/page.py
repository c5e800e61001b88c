"""The HTML report: one file, with no script and nothing to fetch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader

from cltool.analysis.analyses import Analyses
from cltool.config.registry import METHODS
from cltool.errors import InputError
from cltool.learners.registry import is_network
from cltool.progress import progress_bar
from cltool.reports import charts, feature_charts
from cltool.reports.cells import Cells, row_titles
from cltool.reports.finished_run import FinishedRun
from cltool.reports.own_data import Drift, Listing, OwnersView
from cltool.reports.table import Row
from cltool.runs.eval_data import open_eval_data
from cltool.runs.loaded_run import LoadedRun
from cltool.text import printable

if TYPE_CHECKING:
    from cltool.reports.analysis_charts import Analysed


@dataclass
class Section:
    """For one row of runs."""

    title: str
    seeds: charts.Seeds
    points: feature_charts.Points | None = None
    analysed: "Analysed | None" = None
    findings: list[str] = field(default_factory=list)
    owners_pictures: list[charts.Chart] = field(default_factory=list)
    listings: list[Listing] = field(default_factory=list)
    pictures: list[charts.Chart] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @contextmanager
    def noting(self, failure: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:  # the stream is gone, or a plugin was not given
            self.notes.append(" ".join([f"{failure}.", *str(error).splitlines()]))


def html(
    table: Cells, rows: Sequence[Row], runs: Sequence[FinishedRun], analyses: Analyses | None = None
) -> str:
    by_path, sections = {run.results.run: run for run in runs}, []
    by_data: dict[str, list[Section]] = {}
    with progress_bar("Drawing", len(rows)) as advance:
        for title, row in zip(row_titles(rows), rows, strict=True):
            sections.append(section := Section(title, [by_path[path] for path in row.runs]))
            by_data.setdefault(row.digest, []).append(section)
            if section.seeds[0].manifest.origin:
                _add_owners_view(section)
            _add_features(section)
            advance(1)
    for section in sections:
        section.pictures += _learning_charts(section.seeds, [other.seeds for other in sections])
    overviews = [chart for peers in by_data.values() for chart in _side_by_side(peers)]
    if analyses:
        overviews += _add_analyses(list(by_data.values()), analyses)
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, finalize=_as_text)
    return environment.get_template("page.html").render(table=table, overviews=overviews, sections=sections)


def _as_text(value: object) -> object:
    """The template's own markup is of a subclass of str."""
    return printable(value) if type(value) is str else value


def _add_owners_view(section: Section) -> None:
    view, drifts = OwnersView(run := section.seeds[0]), list[Drift]()
    section.findings += view.findings()
    section.owners_pictures += view.score_charts()
    if run.manifest.inputs.columns and view.periods:
        with (
            section.noting("The columns cannot be shown"),
            open_eval_data(LoadedRun.open(run.results.run)) as data,
        ):
            with section.noting("The columns that matter cannot be shown"):
                section.owners_pictures.append(view.importance(data))
            if drifts := [drift for drift in view.drifts(data) if drift.columns]:
                section.owners_pictures.append(view.drift_chart(drifts, data))
    section.listings += view.listings(drifts)


def _add_features(section: Section) -> None:
    run = section.seeds[0]
    if not (entry := METHODS.get(run.info.method)) or is_network(entry):
        with (
            section.noting("The features cannot be drawn"),
            open_eval_data(LoadedRun.open(run.results.run)) as data,
        ):
            section.points = feature_charts.principal_components(data)


def _learning_charts(runs: charts.Seeds, everyone: Sequence[charts.Seeds]) -> Iterator[charts.Chart]:
    yield charts.heat_map(runs, everyone)
    if any(record.losses for record in runs[0].records):
        yield charts.loss_curves(runs)
    if runs[0].results.coefficients:
        yield charts.coefficients(runs)


def _side_by_side(peers: Sequence[Section]) -> Iterator[charts.Chart]:
    """Of the rows that share their data."""
    yield charts.accuracy_over_domains({peer.title: peer.seeds for peer in peers})
    if (settings := peers[0].seeds[0].info.settings).get("stream.kind") == "hdballs":
        yield feature_charts.balls_in_three_dimensions(settings["stream.seed"])
    yield from feature_charts.feature_maps({peer.title: peer.points for peer in peers if peer.points})


def _add_analyses(groups: Sequence[Sequence[Section]], analyses: Analyses) -> list[charts.Chart]:
    """Returns an overview for each group of rows that share their data."""
    from cltool.reports import analysis_charts  # which needs torch

    for peers in groups:
        for place, section in enumerate(peers):
            with section.noting("The analyses cannot be drawn"):
                section.analysed = analysis_charts.analyse(
                    section.seeds[0], analyses, charts.line_style(place)
                )
    found = [{peer.title: peer.analysed for peer in peers if peer.analysed} for peers in groups]
    everyone = [analysed for group in found for analysed in group.values()]
    for section in (section for peers in groups for section in peers):
        if section.analysed:
            section.pictures += analysis_charts.own_charts(section.analysed, everyone, analyses)
    return [analysis_charts.overlaid(group) for group in found if group]
