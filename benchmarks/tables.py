"""Eleven real tables, each as a list of periods in order of time."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

DESIGN = ("hotel_cancel", "metro_traffic", "melbourne_housing", "electricity", "flights", "portal_rodents")
"""The tables on which the design of `blend` was chosen."""
UNSEEN = ("diabetes_readmit", "hotel_rates", "bike", "bank", "gas")
NAMES = DESIGN + UNSEEN
NUMERIC = ("metro_traffic", "melbourne_housing", "hotel_rates", "bike")
MOST_ROWS = 40_000


@dataclass(frozen=True)
class Table:
    name: str
    periods: list[pd.DataFrame]
    """Their rows are in order of time. They have the inputs, and the answer in the column `target`."""

    @property
    def is_numeric(self) -> bool:
        return self.name in NUMERIC

    @cached_property
    def classes(self) -> list[Any]:
        return [] if self.is_numeric else sorted(pd.concat(period.target for period in self.periods).unique())

    @property
    def columns(self) -> list[str]:
        return list(self.periods[0].columns.drop("target"))

    @property
    def categorical(self) -> list[str]:
        return list(self.periods[0][self.columns].select_dtypes(exclude="number"))

    @property
    def aim(self) -> dict[str, str]:
        """As `cltool.prepare` takes it."""
        return {"target" if self.is_numeric else "label": "target"}


def load_table(data: Path, name: str, most_rows: int | None = MOST_ROWS) -> Table:
    """`data` is the folder with the files. Dates only cut the periods: all learners see the same columns."""
    if name == "gas":
        rows = pd.read_csv(data / "gas_drift.csv.gz").rename(columns={"gas": "target", "batch": "domain"})
    elif name == "electricity":
        rows = _in_blocks(pd.read_csv(data / "elec2.csv.gz").rename(columns={"class": "target"}))
    elif name == "bank":
        rows = pd.read_csv(data / "bank.csv.gz", sep=";").drop(columns="duration")
        rows = _in_blocks(rows.rename(columns={"y": "target"}))
    elif name == "flights":
        rows = pd.read_csv(data / "flights.csv.gz").rename(columns={"late": "target"})
        rows["domain"] = pd.to_datetime(rows.pop("departure")).dt.month
    elif name == "bike":
        rows = pd.read_csv(data / "bike.csv.gz").drop(columns=["instant", "casual", "registered"])
        rows["domain"] = pd.to_datetime(rows.pop("dteday")).dt.to_period("Q")
        rows = rows.rename(columns={"cnt": "target"})
    else:
        rows = pd.read_csv(data / "tables" / f"{name}.csv.gz", keep_default_na=False, na_values=[""])
    if most_rows and len(rows) > most_rows:
        rows = rows.sample(most_rows, random_state=0).sort_index()
    periods = [period.drop(columns="domain").reset_index(drop=True) for _, period in rows.groupby("domain")]
    return Table(name, periods)


def _in_blocks(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(domain=np.arange(len(rows)) * 10 // len(rows))
