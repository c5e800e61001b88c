"""Which figures a table shows: the usual ones for its runs, or those that the user names."""

import re
from collections.abc import Iterator, Sequence

from cltool.data.names import position_of
from cltool.errors import InputError, unknown
from cltool.evaluation.gates import METRICS, Measure
from cltool.reports.columns import NAMED, OF_DOMAIN, VALIDATION, key_of
from cltool.reports.finished_run import FinishedRun


def leading_figures(runs: Sequence[FinishedRun]) -> list[str]:
    """Those that matter most. On a rare class, accuracy does not, and on periods the next one leads."""
    rare = dict.fromkeys(filter(None, (run.rare_class for run in runs)))
    keys = []
    if any(run.results.cut_by_time and run.results.next_period for run in runs):
        keys += ["next_auc", "next", "next_baseline"] if rare else ["next", "next_baseline"]
    keys += ["auc"] if rare else []
    keys += [f"{metric}:{name}" for name in rare for metric in ("precision", "recall")]
    return [*keys, "mae"] if any(run.results.target for run in runs) else keys


def usual_figures(runs: Sequence[FinishedRun]) -> list[str]:
    keys = leading_figures(runs)
    # After an update without kept rows, only the newest domain has a score.
    keys += dict.fromkeys(
        f"new.{run.summary.target.metric}" for run in runs if run.results.newest and run.results.score is None
    )
    keys += ["rmse", "r2", "validation_mae"] if "mae" in keys else []
    keys += ["acc", "forgetting", "bwt", "fwt", "validation_acc", "train_seconds", "state_bytes"]
    extra = [key for key in ("test_only", "fwt_scratch") if any(run.figure(key) is not None for run in runs)]
    return [*keys, "trainable_parameters", "flops", *extra]


def read_columns(columns: Sequence[str], runs: Sequence[FinishedRun]) -> list[str]:
    """The keys of a user's --columns, which may also be headings."""
    return list(dict.fromkeys(key for column in columns for key in _keys(column.strip(), runs)))


def _keys(column: str, runs: Sequence[FinishedRun]) -> Iterator[str]:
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
