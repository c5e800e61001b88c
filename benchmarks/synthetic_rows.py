"""How close blend's synthetic rows are to real ones, and how it does after a flip, a merge and on texts."""

import logging
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import typer
from boosting import scores
from data_sets import REVIEWS, reviews
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score
from table_learners import Cltool, fit_lightgbm
from tables import NAMES, Table, flipped, load_table

import cltool
from cltool.data.alignment import aligned
from cltool.data.manifest import PARTS
from cltool.data.reader import open_stream
from cltool.learners.synthetic_rows import SyntheticRows
from cltool.runs.loaded_run import LoadedRun


def nearest(x: np.ndarray, made: SyntheticRows) -> np.ndarray:
    """Return squared distances. Numbers are standardised, and unequal categories differ as two numbers do."""
    is_category = np.array(made.inputs.is_category)
    both = [pd.DataFrame(rows) for rows in (x, made.x)]
    centre = both[1].mean()
    scale = both[1].std().replace(0, 1)
    distances = cdist(
        *(((rows - centre) / scale).loc[:, ~is_category].fillna(0) for rows in both), "sqeuclidean"
    )
    if is_category.any():
        codes = (rows.loc[:, is_category].fillna(-1) for rows in both)
        distances += 2 * is_category.sum() * cdist(*codes, "hamming")
    return np.asarray(distances.min(axis=1))


def closeness(data: Path, folder: Path) -> None:
    """Of the first, the middle and the last period, a random fifth is never learned."""
    for name in NAMES:
        table = load_table(data, name)
        aucs = []
        for place in 0, len(table.periods) // 2, -1:
            rows = table.periods[place].sample(frac=1, random_state=0).copy()
            rows["split"] = np.where(np.arange(len(rows)) % 5, "train", "test")
            cltool.prepare("table", source=rows, split="split", out=folder / "s.h5", force=True, **table.aim)
            cltool.train("blend", stream=folder / "s.h5", out=folder / "run", force=True)
            made = LoadedRun.open(folder / "run").state.summaries[0].synthetic_rows
            assert made
            with open_stream(folder / "s.h5") as stream:
                learned, unseen = (
                    nearest(aligned(stream.read(0, part)[0], stream.manifest.inputs, made.inputs), made)
                    for part in PARTS
                )
            is_unseen = np.arange(len(learned) + len(unseen)) >= len(learned)
            aucs.append(100 * roc_auc_score(is_unseen, np.append(learned, unseen)))
        print(f"closeness, {name}: AUC {fmean(aucs):.1f}, from {np.round(aucs, 1)}", flush=True)


def flip(data: Path, folder: Path) -> None:
    """The labels of electricity are flipped from its sixth period on."""
    table = flipped(load_table(data, "electricity"))
    blend = Cltool(table, folder)
    for number, (rows, following) in enumerate(pairwise(table.periods), 2):
        blend.learn(rows)
        if number > 6:
            own, other = (
                scores(table, model.predict(following), following)["auc"]
                for model in (blend, fit_lightgbm(table, rows))
            )
            print(
                f"flip, period {number}: AUC {own:.1f}, and {other:.1f} for LightGBM on the last", flush=True
            )


def merge(data: Path, folder: Path) -> None:
    """Each airport learns a random four fifths of its flights, and all are scored on the rest."""
    rows = pd.concat(load_table(data, "flights").periods).sample(frac=1, random_state=0)
    test = rows[: len(rows) // 5]
    train = rows[len(rows) // 5 :]
    table = Table("flights", [rows])

    def learned(name: str, rows: pd.DataFrame) -> Cltool:
        (folder / name).mkdir()
        model = Cltool(table, folder / name)
        stream = folder / name / "s.h5"
        cltool.prepare("table", source=rows.assign(site=rows.origin), domain="site", out=stream, **table.aim)
        cltool.train("blend", stream=stream, out=model.run)
        return model

    merged = Cltool(table, folder)
    cltool.merge([learned(str(name), site).run for name, site in train.groupby("origin")], out=merged.run)
    models = {"merged": merged, "one run": learned("all", train), "LightGBM": fit_lightgbm(table, train)}
    for name, model in models.items():
        found = scores(table, model.predict(test), test)
        print(f"merge, {name}: RMSE {found['rmse']:.4f}, AUC {found['auc']:.1f}", flush=True)


def texts(data: Path, folder: Path) -> None:
    """100 training and 50 test reviews of each product, under the default encoder."""
    stream = folder / "reviews.h5"
    cltool.prepare("table", source=reviews(data, 100, 50), domain="product", out=stream, **REVIEWS)
    for method in "blend", "ranpac":
        results = cltool.train(method, stream=stream, out=folder / method)
        print(f"reviews, {method}: accuracy {results.acc:.2f}", flush=True)


MEASURES = {measure.__name__: measure for measure in (closeness, flip, merge, texts)}


def main(data: Path, measures: str = ",".join(MEASURES)) -> None:
    """DATA is the folder with the tables' files."""
    logging.disable(logging.WARNING)
    for name in measures.split(","):
        with TemporaryDirectory() as folder:
            MEASURES[name](data, Path(folder))


if __name__ == "__main__":
    typer.run(main)
