"""The figures that a table can show, each under a key: how users name it, and how it is headed and ranked."""

import re
from typing import NamedTuple

from cltool.evaluation.gates import Measure

VALIDATION, OF_DOMAIN = "validation_", "domain:"
SPAN = re.compile(r"acc_(\d+)_(\d+)")
"""The running ACC's mean after each of those domains."""


class Column(NamedTuple):
    heading: str
    sign: int = 1
    """1 where higher is better, and -1 where lower is. 0 is for ACC or MAE, whichever the run has."""
    unit: float = 1
    decimals: int = 2


OF_RESULTS = {
    "acc": Column("ACC"),
    "auc": Column("AUC"),
    "mae": Column("MAE", -1),
    "rmse": Column("RMSE", -1),
    "r2": Column("R2", decimals=3),
    "forgetting": Column("forgetting", -1),
    "bwt": Column("BWT"),
    "fwt": Column("FWT"),
    "next": Column("next", 0),
    "test_only": Column("test only", 0),
    "validation_acc": Column("validation ACC"),
    "validation_mae": Column("validation MAE", -1),
    "train_seconds": Column("steps (s)", -1, decimals=1),
    "state_bytes": Column("state (MB)", -1, 1e6),
    "parameters": Column("parameters (M)", -1, 1e6),
    "trainable_parameters": Column("trainable (M)", -1, 1e6),
    "flops": Column("GFLOPs", -1, 1e9),
}
NAMED = OF_RESULTS | {
    "fwt_scratch": Column("FWT over scratch"),
    "next_auc": Column("next AUC"),
    "next_baseline": Column("next baseline", 0),
    "balanced_acc": Column("balanced ACC"),
    "test_rows": Column("test rows", decimals=0),
}
WITHOUT_SD = ("state_bytes", "parameters", "trainable_parameters", "flops")
ALWAYS_SHOWN = ("train_seconds", "state_bytes")
"""Any other usual figure is shown only if some row has it."""


def column_of(key: str) -> Column:
    if key in NAMED:
        return NAMED[key]
    if key.startswith(OF_DOMAIN):
        return Column(key.removeprefix(OF_DOMAIN), 0)
    if span := SPAN.fullmatch(key):
        return Column(f"ACC {span[1]}-{span[2]}")
    measure = Measure.read(key.removeprefix(VALIDATION), "--columns")
    plain = NAMED.get(measure.metric) or Column(f"{measure.metric} of {measure.class_name}")
    words = ["validation" if key.startswith(VALIDATION) else None, measure.scope, plain.heading]
    return plain._replace(heading=" ".join(filter(None, words)), sign=measure.sign)


def key_of(measure: Measure) -> str:
    scoped = ".".join(filter(None, [measure.scope, measure.metric]))
    return scoped if measure.class_name is None else f"{scoped}:{measure.class_name}"
