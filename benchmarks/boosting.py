"""blend beside boosted trees that keep every row, on eleven real tables. It needs `pip install catboost`.

docs/blend.md has the method. Each result is kept as a file in OUT, and is not measured again.
"""

import json
import logging
from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import fmean, geometric_mean, median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import typer
from sklearn.metrics import roc_auc_score
from table_learners import Answers, Cltool, Rival, fit_catboost, fit_lightgbm
from tables import DESIGN, NAMES, UNSEEN, Table, load_table

import cltool

LEARNERS: dict[str, Callable[[Table, Path], Cltool | Rival]] = {
    "blend": Cltool,
    "lightgbm": lambda table, _: Rival(table, fit_lightgbm, "all"),
    # With its defaults, LightGBM's steps on a rare one of many classes can diverge. This cures that.
    "lightgbm-l2": lambda table, _: Rival(table, partial(fit_lightgbm, reg_lambda=1), "all"),
    "catboost": lambda table, _: Rival(table, fit_catboost, "all"),
    "last": lambda table, _: Rival(table, fit_lightgbm, "last"),
    "mean": lambda table, _: Rival(table, fit_lightgbm, "each"),
}


def scores(table: Table, answers: Answers, rows: pd.DataFrame) -> dict[str, float]:
    """The RMSE, with the MAE or with the accuracy and the AUC (of each class against the rest, averaged)."""
    truth = rows[["target"]].to_numpy()
    if table.is_numeric:
        return {"rmse": np.sqrt(np.mean((answers - truth) ** 2)), "mae": np.mean(np.abs(answers - truth))}
    truth = truth == table.classes
    mixed = truth.any(axis=0) & ~truth.all(axis=0)
    return {
        "rmse": np.sqrt(((answers - truth) ** 2).sum(axis=1).mean()),
        "acc": 100 * truth[np.arange(len(truth)), answers.argmax(axis=1)].mean(),
        "auc": 100 * roc_auc_score(truth[:, mixed].astype(int), answers[:, mixed]) if mixed.any() else np.nan,
    }


def next_periods(table: Table, learner: Cltool | Rival) -> dict[str, Any]:
    """Each period is predicted before it is learned."""
    found = []
    for period, following in zip(table.periods, table.periods[1:], strict=False):
        learner.learn(period)
        found.append(scores(table, learner.predict(following), following))
    return {**pd.DataFrame(found).mean(), "bytes": learner.bytes, "periods": found}


def old_periods(table: Table, learner: Cltool | Rival) -> dict[str, Any]:
    """The last model on each period's last fifth, which is never learned.

    After each update, blend's estimates of the earlier periods' scores are compared with the real ones.
    """
    ends, estimates = [], []
    for period in table.periods:
        is_test = np.arange(len(period)) >= len(period) * 4 // 5
        learner.learn(period.assign(split=np.where(is_test, "test", "train")))
        if isinstance(learner, Cltool) and ends:
            real = [found["mae" if table.is_numeric else "acc"] for found in _on_ends(table, learner, ends)]
            estimates += zip(cltool.evaluate(learner.run).matrix[-1], real, strict=False)
        ends.append(period[is_test])
    found = _on_ends(table, learner, ends)
    return {**pd.DataFrame(found).mean(), "periods": found, "estimates": estimates}


def _on_ends(table: Table, learner: Cltool | Rival, ends: list[pd.DataFrame]) -> list[dict[str, float]]:
    answers = np.split(learner.predict(pd.concat(ends)), np.cumsum(list(map(len, ends))))
    return [scores(table, said, end) for said, end in zip(answers, ends, strict=False)]


MEASURES = {"next": next_periods, "old": old_periods}


def show(out: Path) -> None:
    found = {tuple(path.stem.split(".")): json.loads(path.read_text()) for path in out.glob("*.json")}
    for measure in MEASURES:
        shares = pd.DataFrame(np.nan, NAMES, list(LEARNERS))
        for (name, learner, kind), result in found.items():
            if kind == measure and (reference := found.get((name, "lightgbm", measure))):
                shares.loc[name, learner] = result["rmse"] / reference["rmse"]
        summary = {
            f"{function.__name__} of {group}": shares.loc[list(names)].dropna(axis=1).apply(function)
            for group, names in (("design", DESIGN), ("unseen", UNSEEN), ("all", NAMES))
            for function in (geometric_mean, median, max)
            if shares.loc[list(names)].notna().all().any()
        }
        print(f"\n{measure}: RMSE as a share of LightGBM's")
        print(pd.concat([shares, pd.DataFrame(summary).T]).round(3).to_string())
    for figure in "auc", "mae", "bytes":
        values = {
            key[:2]: result[figure] for key, result in found.items() if key[2] == "next" and figure in result
        }
        if values:
            print(f"\nnext: {figure}\n{pd.Series(values).unstack().round(1).to_string()}")
    print("\nestimates of old scores that are within 2 points of accuracy, or 10% of the MAE")
    close = {
        name: [
            abs(guess - real) <= (0.1 * real if "mae" in result else 2) for guess, real in result["estimates"]
        ]
        for (name, *_), result in sorted(found.items())
        if result.get("estimates")
    }
    for name, hits in (close | {"all": [*chain(*close.values())]}).items():
        print(f"{name}: {fmean(hits or [0]):.0%} of {len(hits)}")


def main(
    data: Path,
    out: Path,
    tables: str = ",".join(NAMES),
    learners: str = ",".join(LEARNERS),
    measures: str = ",".join(MEASURES),
) -> None:
    """DATA is the folder with the tables' files."""
    logging.disable(logging.WARNING)
    out.mkdir(parents=True, exist_ok=True)
    for name in filter(None, tables.split(",")):
        table = load_table(data, name)
        for learner in learners.split(","):
            for measure in measures.split(","):
                if not (path := out / f"{name}.{learner}.{measure}.json").exists():
                    with TemporaryDirectory() as folder:
                        result = MEASURES[measure](table, LEARNERS[learner](table, Path(folder)))
                    path.write_text(json.dumps(result))
    show(out)


if __name__ == "__main__":
    typer.run(main)
