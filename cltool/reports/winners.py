"""Choose the winning settings of a grid search, by validation data alone."""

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
"""The runs of one combination of settings in a grid search."""


def deciding_figure(runs: Sequence[FinishedRun], select: str | None) -> str:
    """Return the key of the validation metric that decides a grid search: `select`, or else ACC, MAE or AUC.

    The AUC decides if a class is rare, since accuracy would favour a model that never predicts that class.
    """
    if select:
        return VALIDATION + key_of(Measure.read(select, "--select"))
    by_auc = VALIDATION + "auc"
    if any(run.rare_class for run in runs) and all(run.value(by_auc) is not None for run in runs):
        return by_auc
    return VALIDATION + runs[0].summary.target.metric


def best_of(cells: Sequence[Cell], key: str) -> Cell | None:
    """Return the cell with the best mean of a metric, over the seeds and orders that all cells share.

    A tie goes to the lowest fingerprint, so that `sweep` and `report` choose the same cell.
    """
    shared = set.intersection(*({run.repeat for run in cell} for cell in cells))
    column = column_of(key)
    scored = []
    for cell in sorted(cells, key=lambda cell: cell[0].info.fingerprint):
        values = [run.value(key) for run in cell if run.repeat in shared or not shared]
        if None not in values:
            scored.append((column.sign * fmean(value or 0 for value in values), cell))
    if not scored:
        log.warning(
            "The grid search of %s has no winner, "
            "because no combination of settings has a %s in all of its runs.",
            cells[0][0].info.method,
            column.heading,
        )
    return max(scored, key=lambda pair: pair[0])[1] if scored else None


def without_losers(runs: Sequence[FinishedRun]) -> list[FinishedRun]:
    """Drop the runs that lost a grid search.

    The winner's rerun on all training data replaces it, if there is one.
    """
    rows = group_runs(runs)
    grids: dict[tuple[str, str, str], list[tuple[GridCell, Cell]]] = {}
    reruns: dict[tuple[str, str, str], dict[str, Cell]] = {}
    kept = []
    for row in rows:
        data = row[0].digest
        code = str(row[0].info.plugins)
        cell_of = {name: cell for run in row for name, cell in run.roles.cell_of.items()}
        rerun_of = {name: winner for run in row for name, winner in run.roles.rerun_of.items()}
        is_untuned = any(run.roles.is_untuned for run in row)
        if not (cell_of or rerun_of or is_untuned):
            cell_of = _manual_grid(row[0])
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
            log.warning(
                "The grid search of %s is unfinished, so it is left out. Repeat its sweep command.",
                cells[0][1][0].info.method,
            )
        elif best := best_of(complete, deciding_figure([run for row in complete for run in row], select)):
            kept.append(reruns.get(grid, {}).get(best[0].info.fingerprint, best))
    kept += [row for grid, by_winner in reruns.items() if grid not in grids for row in by_winner.values()]
    return [run for row in rows if any(row is other for other in kept) for run in row]


def is_tuned(run: FinishedRun) -> bool:
    """Tell whether the run belongs to a grid search, whether a sweep's or one made with `train`."""
    roles = run.roles
    return bool(roles.cell_of or roles.rerun_of or (not roles.is_untuned and _manual_grid(run)))


def _manual_grid(run: FinishedRun) -> dict[str, GridCell]:
    """Treat a run outside any sweep as a cell of a grid search if its user held out validation data."""
    info = run.info
    if not (info.given and "train.validation" in info.given.keys and info.settings["train.validation"]):
        return {}
    name = f"{info.method} {info.preset} {info.settings.get('model.learners')} {info.given.keys}"
    return {name: GridCell(select=None, repeats=1)}
