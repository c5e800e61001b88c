"""What the report adds for a run on a user's own data: its history, its scores and its drift."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

from cltool.analysis.columns import column_drifts
from cltool.analysis.h_divergence import HIDDEN_UNITS
from cltool.analysis.h_divergence import pairwise as discriminate
from cltool.analysis.spaces import Space, open_space
from cltool.evaluation.class_scores import Baseline
from cltool.evaluation.number_scores import NumberScores
from cltool.neural.training.device import seeded
from cltool.reports.table import FinishedRun
from cltool.runs.records import headings
from cltool.runs.rescoring import rescored
from cltool.runs.run import Run
from cltool.text import figure

SAMPLES, SHOWN_COLUMNS = 1000, 3


@dataclass(frozen=True)
class Listing:
    title: str
    headings: Sequence[str]
    rows: list[list[str]]
    numbers: Container[int]
    """The columns to set flush right."""


def history(run: FinishedRun) -> Listing:
    events = Run(Path(run.results.run)).events()
    return Listing("History", headings(events), [event.cells() for event in events], (3, 4))


def _scores(space: Space) -> Listing:
    assert space.eval_data
    manifest, rows = space.manifest, []
    summary = rescored(space.eval_data.loaded, space.eval_data)
    before = {record.learned: record.matrix_row for record in summary.records[1:]}
    for number, (name, own) in enumerate(zip(manifest.names, summary.snapshot.scores, strict=False)):
        earlier = before[number][number] if number in before else None
        if isinstance(own, NumberScores):
            figures = own.mae, own.of_median.mae, earlier, own.rmse, own.r2
        elif own:
            figures = own.acc, Baseline.of([own], manifest.classes).acc, earlier, own.balanced_acc, own.auc
        else:
            continue
        rows.append([name, f"{own.rows:,}", *("" if each is None else figure(each) for each in figures)])
    score, *others = ("MAE", "RMSE", "R²") if manifest.target else ("ACC", "balanced", "AUC")
    titles = "domain", "test rows", score, "baseline", "before it was learned", *others
    return Listing("Scores of the current model", titles, rows, range(1, len(titles)))


def _drift(space: Space) -> Listing:
    names, columns, rows = space.manifest.names, space.manifest.inputs.columns, []
    draws = ((name, space.two_draws(number, SAMPLES, 0)) for number, name in enumerate(names))
    for (earlier, old), (name, new) in pairwise((name, each) for name, each in draws if each):
        fitting, scoring = zip(map(space.place, old), map(space.place, new), strict=True)
        divergence = discriminate(fitting, scoring, HIDDEN_UNITS["linear"], lambda steps: None)[0, 0, 1]
        moved = column_drifts(columns, np.concatenate(old), np.concatenate(new)) if columns else []
        listed = ", ".join(f"{each.name} ({each.drift:.2f})" for each in moved[:SHOWN_COLUMNS])
        rows.append([name, earlier, f"{divergence:.2f}", listed])
    titles = (
        "domain",
        "against",
        "H-divergence (0 to 2)",
        "columns that moved most (0 to 1)" if columns else "",
    )
    return Listing("Drift from each domain to the next", titles, rows, (2,))


def scores_and_drift(run: FinishedRun) -> list[Listing]:
    cpu = torch.device("cpu")
    with open_space(Path(run.results.run), None, cpu, 0) as space, seeded(cpu, 0, "discriminators"):
        return [_scores(space), _drift(space)]
