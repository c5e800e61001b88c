"""The figures that a table can show, each under a key: how users name it, and how it is headed and ranked."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from cltool.data.names import position_of
from cltool.errors import InputError, unknown
from cltool.evaluation.gates import METRICS, Measure

if TYPE_CHECKING:
    from cltool.reports.table import FinishedRun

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
    "balanced_acc": Column("balanced ACC"),
    "test_rows": Column("test rows", decimals=0),
}
WITHOUT_SD = ("state_bytes", "parameters", "trainable_parameters", "flops")
ALWAYS_SHOWN = ("forgetting", "bwt", "fwt", "train_seconds", "state_bytes")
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


def leading_figures(runs: "Sequence[FinishedRun]") -> list[str]:
    """Those that matter most. On a rare class, accuracy does not."""
    rare = dict.fromkeys(filter(None, (run.rare_class for run in runs)))
    keys = ["auc"] if rare else []
    keys += [f"{metric}:{name}" for name in rare for metric in ("precision", "recall")]
    return [*keys, "mae"] if any(run.results.target for run in runs) else keys


def usual_figures(runs: "Sequence[FinishedRun]") -> list[str]:
    keys = leading_figures(runs)
    keys += ["rmse", "r2", "validation_mae"] if "mae" in keys else []
    keys += ["acc", "forgetting", "bwt", "fwt", "validation_acc", "train_seconds", "state_bytes"]
    extra = [key for key in ("test_only", "fwt_scratch") if any(run.figure(key) is not None for run in runs)]
    return [*keys, "trainable_parameters", "flops", *extra]


def read_columns(columns: Sequence[str], runs: "Sequence[FinishedRun]") -> list[str]:
    """The keys of a user's --columns, which may also be headings."""
    return list(dict.fromkeys(key for column in columns for key in _keys(column.strip(), runs)))


def _keys(column: str, runs: "Sequence[FinishedRun]") -> Iterator[str]:
    word, domains = column.lower(), list(dict.fromkeys(name for run in runs for name in run.results.domains))
    known = {named.heading.lower(): key for key, named in NAMED.items()} | {key: key for key in NAMED}
    if word in known:
        yield known[word]
    elif span := re.fullmatch(r"acc[ _](\d+)[-_](\d+)", word):
        if not 1 <= int(span[1]) <= int(span[2]):
            raise InputError(
                "A span runs from a domain to a later one, counted from 1, as in --spans 1-5,6-10."
            )
        yield f"acc_{span[1]}_{span[2]}"
    elif word == "worst":
        yield from (f"worst.{run.summary.target.metric}" for run in runs)
    elif word == "domains":
        is_reordered = any(run.repeat[1] for run in runs)
        yield from (OF_DOMAIN + name for name in (sorted(domains) if is_reordered else domains))
    elif word.startswith(OF_DOMAIN):
        yield OF_DOMAIN + domains[position_of("domain", column[len(OF_DOMAIN) :], domains)]
    else:
        prefix = VALIDATION if re.match(r"validation[_. ]", word) else ""
        if re.sub(r"[-\s]", "_", word[len(prefix) :].partition(":")[0].rpartition(".")[2]) not in METRICS:
            raise unknown("column", column, list(dict.fromkeys([*NAMED, *METRICS, "worst", "domains"])))
        measure = Measure.read(column[len(prefix) :], "--columns")
        if measure.class_name and not any(run.has_class(measure) for run in runs):
            measure.label(runs[0].summary.target)  # which names the classes that there are
        yield prefix + key_of(measure)
