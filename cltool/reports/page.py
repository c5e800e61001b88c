"""The HTML report: one file, with no script and nothing to fetch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
import torch
from jinja2 import Environment, PackageLoader
from numpy.typing import NDArray

from cltool.analysis.analyses import Analyses
from cltool.errors import InputError
from cltool.progress import progress_bar
from cltool.reports import charts, own_data
from cltool.reports.analysis_charts import analysis_charts
from cltool.reports.table import FinishedRun, Row
from cltool.reports.text import cells
from cltool.runs.info import RunInfo
from cltool.runs.loaded_run import LoadedRun

FEATURE_SAMPLES = 2000
"""Over all domains."""


@dataclass
class Section:
    title: str
    info: RunInfo
    domains: list[str]
    charts: list[charts.Chart]
    notes: list[str] = field(default_factory=list)
    listings: list[own_data.Listing] = field(default_factory=list)


def html(rows: Sequence[Row], runs: Sequence[FinishedRun], analyses: Analyses | None = None) -> str:
    table, by_path = cells(rows), {run.results.run: run for run in runs}
    groups = [
        (" ".join(filter(None, names)), [by_path[path] for path in row.runs])
        for names, row in zip(table.names, rows, strict=True)
    ]
    overviews = [
        charts.accuracy_over_domains(dict(same_data))
        for _, same_data in groupby(groups, lambda group: group[1][0].digest)
    ]
    sections = []
    with progress_bar("Drawing", len(groups)) as advance:
        for title, seeds in groups:
            sections.append(_section(title, seeds, analyses))
            advance(1)
    template = Environment(loader=PackageLoader(__package__, "."), autoescape=True).get_template("page.html")
    return template.render(table=table, overviews=overviews, sections=sections)


def _section(title: str, seeds: charts.Seeds, analyses: Analyses | None) -> Section:
    first = seeds[0]
    section = Section(
        title, first.info, first.results.domains, [charts.heat_map(seeds), charts.loss_curves(seeds)]
    )
    if first.results.coefficients:
        section.charts.append(charts.coefficients(seeds))
    try:
        section.charts.append(charts.feature_map(principal_components(first.results.run), first.info.seed))
    except InputError as error:  # the stream is gone, or a plugin was not given
        section.notes.append(f"The features cannot be drawn. {error}")
    try:
        section.charts.extend(analysis_charts(first, analyses) if analyses else ())
    except InputError as error:
        section.notes.append(f"The analyses cannot be drawn. {error}")
    if first.info.manifest.origin:
        section.listings.append(own_data.history(first))
        try:
            section.listings += own_data.scores_and_drift(first)
        except InputError as error:
            section.notes.append(f"Scores and drift cannot be shown. {error}")
    return section


def principal_components(run: str) -> list[NDArray[np.floating]]:
    """Test samples of each domain, placed on the two main axes of the last model's features."""
    loaded = LoadedRun(run, torch.device("cpu"))
    domains, model = range(len(loaded.manifest.domains)), loaded.network
    with loaded.eval_data() as eval_data:
        draws = [eval_data.two_draws(n, max(2, FEATURE_SAMPLES // len(domains)), seed=0) for n in domains]
    if not any(draws):
        raise InputError("The run keeps no samples.")
    features = [model.features(each[1]) if each else torch.empty(0, model.encoder.width) for each in draws]
    centred = (everything := torch.cat(features)) - everything.mean(0)
    axes = torch.linalg.eigh(centred.T @ centred).eigenvectors[:, [-1, -min(2, centred.shape[1])]]
    return [points.numpy() for points in (centred @ axes).split([len(each) for each in features])]
