"""blend and its rivals behind one interface: learn a period, predict rows, and say what is kept."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from tables import Table

import cltool

Answers = NDArray[np.float64]
"""(rows, classes) of probabilities, or one column of numbers."""

CATBOOST_ROUNDS = 300


class Cltool:
    """Through the public functions, with no settings. The test rows of a column `split` are not learned."""

    def __init__(self, table: Table, folder: Path, seed: int = 0) -> None:
        self.table, self.folder, self.run, self.seed = table, folder, folder / "run", seed
        self.learned = 0

    def learn(self, rows: pd.DataFrame) -> None:
        self.learned += 1
        if self.learned > 1:
            cltool.update(self.run, rows, name=f"period {self.learned}", no_default_gates=True)
            return
        flags: dict[str, Any] = self.table.aim | ({"split": "split"} if "split" in rows else {})
        stream = self.folder / "stream.h5"
        cltool.prepare("table", source=rows, out=stream, chunks=1, **flags)
        cltool.train("blend", stream=stream, out=self.run, seed=self.seed)
        stream.unlink()

    def predict(self, rows: pd.DataFrame) -> Answers:
        inputs = rows.drop(columns=["target", "split"], errors="ignore")
        answers = cltool.predict(self.run, inputs, proba=not self.table.is_numeric)
        if self.table.is_numeric:
            return answers[["prediction"]].to_numpy(float)
        return answers.reindex(columns=[f"p_{name}" for name in self.table.classes], fill_value=0).to_numpy(
            float
        )

    @property
    def bytes(self) -> int:
        return sum(path.stat().st_size for path in self.run.rglob("*") if path.is_file())


@dataclass(frozen=True)
class Fitted:
    predict: Callable[[pd.DataFrame], Answers]
    bytes: int


def fit_lightgbm(table: Table, rows: pd.DataFrame, **changes: Any) -> Fitted:
    import lightgbm

    def typed(rows: pd.DataFrame) -> pd.DataFrame:
        return rows[table.columns].astype(dict.fromkeys(table.categorical, "category"))

    if table.is_numeric:
        model = lightgbm.LGBMRegressor(verbose=-1, n_jobs=0, **changes).fit(typed(rows), rows.target)
    else:
        model = lightgbm.LGBMClassifier(verbose=-1, n_jobs=0, **changes).fit(typed(rows), rows.target)
    return _fitted(table, model, typed)


def fit_catboost(table: Table, rows: pd.DataFrame) -> Fitted:
    import catboost

    def typed(rows: pd.DataFrame) -> pd.DataFrame:
        return rows[table.columns].fillna(dict.fromkeys(table.categorical, ""))

    # Given no other setting, CatBoost fits its learning rate to the number of rounds.
    kind = catboost.CatBoostRegressor if table.is_numeric else catboost.CatBoostClassifier
    model = kind(
        CATBOOST_ROUNDS, cat_features=table.categorical, verbose=0, allow_writing_files=False, thread_count=1
    )
    return _fitted(table, model.fit(typed(rows), rows.target), typed)


def _fitted(table: Table, model: Any, typed: Callable[[pd.DataFrame], pd.DataFrame]) -> Fitted:
    def predict(rows: pd.DataFrame) -> Answers:
        if table.is_numeric:
            return np.asarray(model.predict(typed(rows)))[:, None]
        chances = pd.DataFrame(model.predict_proba(typed(rows)), columns=model.classes_)
        return chances.reindex(columns=table.classes, fill_value=0).to_numpy(float)

    return Fitted(predict, len(pickle.dumps(model)))


class Rival:
    """Its scope is `all` rows, the `last` period, or `each` period, whose models it averages."""

    def __init__(self, table: Table, fit: Callable[[Table, pd.DataFrame], Fitted], scope: str) -> None:
        self.table, self.fit, self.scope = table, fit, scope
        self.periods: list[pd.DataFrame] = []
        self.models: list[Fitted] = []

    def learn(self, rows: pd.DataFrame) -> None:
        self.periods.append(rows[rows.split == "train"] if "split" in rows else rows)
        self.models = [*self.models, self.fit(self.table, self.periods[-1])] if self.scope == "each" else []

    def predict(self, rows: pd.DataFrame) -> Answers:
        if not self.models:
            self.models = [self.fit(self.table, pd.concat(self.periods[-1 if self.scope == "last" else 0 :]))]
        return np.asarray(np.mean([model.predict(rows) for model in self.models], axis=0))

    @property
    def bytes(self) -> int:
        """Its models, and as Parquet any rows that it needs for the next fit."""
        rows = len(pd.concat(self.periods).to_parquet(index=False)) if self.scope == "all" else 0
        return rows + sum(model.bytes for model in self.models)
