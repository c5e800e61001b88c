"""Which cell of a grid wins. Validation data alone decides."""

import logging
from collections.abc import Sequence
from statistics import fmean

from cltool.evaluation.gates import Measure
from cltool.reports.columns import VALIDATION, column_of, key_of
from cltool.reports.finished_run import FinishedRun
from cltool.reports.table import group_runs
from cltool.storage.roles import GridCell

log = logging.getLogger(__name__)

Cell = list[FinishedRun]


def deciding_figure(runs: Sequence[FinishedRun], select: str | None) -> str:
    """On a rare class, accuracy would choose a model that never predicts it."""
    if select:
        return VALIDATION + key_of(Measure.read(select, "--select"))
    by_auc = VALIDATION + "auc"
    if any(run.rare_class for run in runs) and all(run.figure(by_auc) is not None for run in runs):
        return by_auc
    return VALIDATION + runs[0].summary.target.metric


def best_of(cells: Sequence[Cell], figure: str) -> Cell | None:
    """By the mean over the seeds and orders that all of them have."""
    shared, scored = set.intersection(*({run.repeat for run in cell} for cell in cells)), []
    for cell in cells:
        values = [run.figure(figure) for run in cell if run.repeat in shared or not shared]
        if None not in values:
            scored.append((column_of(figure).sign * fmean(value or 0 for value in values), cell))
    if not scored:
        log.warning("%s has no winner: no cell has a %s.", cells[0][0].info.method, column_of(figure).heading)
    return max(scored, key=lambda pair: pair[0])[1] if scored else None


def without_losers(runs: Sequence[FinishedRun]) -> list[FinishedRun]:
    """Of each grid only the winner stays, or its rerun if it has one."""
    rows = group_runs(runs)
    grids: dict[tuple[str, str, str], list[tuple[GridCell, Cell]]] = {}
    reruns: dict[tuple[str, str, str], dict[str, Cell]] = {}
    kept = []
    for row in rows:
        data, code = row[0].digest, str(row[0].info.plugins)
        cell_of = {name: cell for run in row for name, cell in run.roles.cell_of.items()}
        rerun_of = {name: winner for run in row for name, winner in run.roles.rerun_of.items()}
        is_untuned = any(run.roles.is_untuned for run in row)
        if not (cell_of or rerun_of or is_untuned):
            cell_of = _unnoted_grid(row[0])
        for name, cell in cell_of.items():
            grids.setdefault((name, data, code), []).append((cell, row))
        for name, winner in rerun_of.items():
            reruns.setdefault((name, data, code), {})[winner] = row
        if is_untuned or not (cell_of or rerun_of):
            kept.append(row)
    for grid, cells in grids.items():
        complete = [row for cell, row in cells if len(row) >= cell.repeats]
        select = next((cell.select for cell, _ in cells if cell.select), None)
        if not complete:
            log.warning("The grid of %s is unfinished, and is left out.", cells[0][1][0].info.method)
        elif best := best_of(complete, deciding_figure([run for row in complete for run in row], select)):
            kept.append(reruns.get(grid, {}).get(best[0].info.fingerprint, best))
    kept += [row for grid, by_winner in reruns.items() if grid not in grids for row in by_winner.values()]
    return [run for row in rows if any(row is other for other in kept) for run in row]


def _unnoted_grid(run: FinishedRun) -> dict[str, GridCell]:
    """Runs for which their user held out validation data are rivals too, though no sweep has said so."""
    info = run.info
    if not (info.given and "train.validation" in info.given.keys and info.settings["train.validation"]):
        return {}
    name = f"{info.method} {info.preset} {info.settings.get('model.learners')} {info.given.keys}"
    return {name: GridCell(select=None, repeats=1)}
