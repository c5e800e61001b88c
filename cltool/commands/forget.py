"""The `forget` command: erase a domain, one person, or every real sample."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cltool.continual.erasing_rows import count_rows_with
from cltool.continual.summarised_state import SummarisedState
from cltool.data.names import domain_number, loose, position_of, some, tidy
from cltool.data.own.periods import days_named, period_of
from cltool.data.sites import days_of, domain_column_name, is_cut_by_time, parts_of
from cltool.errors import InputError
from cltool.files import Paths
from cltool.loading import load_plugins
from cltool.runs import erasing, erasing_samples
from cltool.runs.loaded_run import LoadedRun
from cltool.storage.layout import UNDONE
from cltool.storage.run import Run

WEIGHTS = "The weights still hold what they learned, and so do the method's statistics and exported models."
THRESHOLD = "The threshold flags the same share of rows as before, until the next update renews it."


@dataclass(frozen=True)
class Forgotten:
    run: str
    domain: str | None
    exact: bool
    """Whether the model is now one that never had the domain, or the rows."""
    remains: list[str]
    """What still holds something of it, in words."""
    rows: int | None = None
    """How many rows `where` has erased."""


def forget(
    run: str | Path,
    domain: str | int | None = None,
    *,
    where: str | Mapping[str, object] | None = None,
    samples: bool = False,
    plugin: Paths = (),
) -> Forgotten:
    """Erase a domain from every file of a run. Under blend no trace stays in the model.

    `where`, such as "customer=123" or {"customer": 123}, erases those rows from a run that keeps its rows.
    `samples` erases the real samples of all domains, and any hashes of rows and copied records.
    """
    if (domain is not None) + (where is not None) + samples != 1:
        raise InputError(
            "Name the domain to forget, or pass --where COLUMN=VALUE for one person's rows, "
            "or --samples to erase the real samples of all domains."
        )
    load_plugins(plugin)
    folder = Run.existing(run)
    with folder.writing():
        if samples:
            return Forgotten(str(run), None, False, [*erasing_samples.erase_all_samples(folder), WEIGHTS])
        loaded = LoadedRun.open(folder, to_learn=True)
        if where is None:
            return _forget_domain(str(run), loaded, str(domain))
        column, value = _read_where(where)
        if loose(column) == loose(domain_column_name(loaded.manifest) or ""):
            return _forget_domain(str(run), loaded, value, is_site=True)
        return _forget_rows(str(run), loaded, column, value)


def _read_where(where: str | Mapping[str, object]) -> tuple[str, str]:
    if isinstance(where, str):
        column, _, value = where.partition("=")
    else:
        column, value = map(str, next(iter(where.items()))) if len(where) == 1 else ("", "")
    if not (tidy(column) and tidy(value)):
        raise InputError("--where takes one COLUMN=VALUE, such as customer=123.")
    return tidy(column), tidy(value)


def _forget_rows(run: str, loaded: LoadedRun, column: str, value: str) -> Forgotten:
    state = loaded.state
    if not (isinstance(state, SummarisedState) and state.keeps_rows):
        raise InputError(erasing_samples.WITHOUT_KEPT_ROWS.format(run=run))
    if loaded.run.unlearned:
        raise InputError(f"{run} is unfinished. Repeat its train command first.")
    condition = erasing_samples.read_condition(loaded, column, value)
    has_set_aside = loaded.run.store.names(UNDONE) or loaded.run.replaced_runs()
    is_repeated = condition in loaded.run.history.erased_values
    if not (count_rows_with(state, condition) or has_set_aside or is_repeated):
        raise InputError(f"No row of {run} has '{value}' in '{condition.column}'. Nothing was erased.")
    remains = [
        f"The run keeps one hash of that '{condition.column}', so that an update can leave its rows out.",
        "Models that were exported before still know these rows.",
        *([THRESHOLD] if state.operating_point.thresholds else []),
        *_stream_of(loaded),
    ]
    rows, notes = erasing_samples.erase_rows(loaded, condition)
    return Forgotten(run, None, True, [*remains, *notes], rows)


def _forget_domain(run: str, loaded: LoadedRun, given: str, is_site: bool = False) -> Forgotten:
    """A site or a period goes with all domains that hold only its rows."""
    names = loaded.manifest.names[: loaded.learned]
    is_exact = loaded.state.forgets_exactly
    name = tidy(given)
    if name not in names and not _parts(loaded, name):
        if name in erasing.set_aside_names(loaded.run):
            return Forgotten(run, name, is_exact, erasing.erase_set_aside(loaded, name))
        name = names[position_of("site", name, names) if is_site else domain_number(name, names)]
    numbers = sorted({*_parts(loaded, name), *([names.index(name)] if name in names else [])})
    remains = list(_remains(loaded, name, numbers))
    erasures, notes = erasing.forget_domains(loaded, numbers)
    for description in dict.fromkeys(filter(None, (erasure.description() for erasure in erasures))):
        remains.append(f"The run keeps {description}, so that an update can leave its rows out.")
    return Forgotten(run, name, is_exact, [*remains, *notes])


def _parts(loaded: LoadedRun, name: str) -> list[int]:
    summaries = loaded.state.summaries
    return [
        n for n in parts_of(loaded.manifest, name) if n < len(summaries) and not summaries[n].is_forgotten
    ]


def _remains(loaded: LoadedRun, name: str, numbers: Sequence[int]) -> Iterator[str]:
    state = loaded.state
    if state.forgets_exactly:
        yield "The run keeps its name, and when it came. Models that were exported before still know it."
        if state.operating_point.thresholds:
            yield THRESHOLD
    else:
        yield f"{WEIGHTS} To be rid of that, roll back to before it, or train again without it."
        yield "The run keeps its name, row counts, past scores and class names, and one checksum of its rows."
        if 0 in numbers:
            yield "The scaling of the inputs, such as each column's median, was fitted to it."
        if loaded.info.plugins:
            yield "Samples that a plugin stores outside the memory stay, unless it defines `forget`."
    first, last = days_named(name) if period_of(name) and is_cut_by_time(loaded.manifest) else ("", "")
    others = (
        own for number, own in enumerate(state.summaries) if number not in numbers and not own.is_forgotten
    )
    if hosts := [
        own.name for own in others if first and days_of(own.info)[0] <= last and first <= days_of(own.info)[1]
    ]:
        yield f"Rows of those days may also have been learned as part of {some(hosts)}, which stays."
    if name in loaded.info.manifest.names:
        yield from _stream_of(loaded)


def _stream_of(loaded: LoadedRun) -> Iterator[str]:
    info = loaded.info
    if info.stream_digest:
        where = f", at {info.stream_path}" if info.stream_path.exists() else ", if it is kept anywhere"
        has_features = loaded.learner.featurizer and not loaded.state.forgets_exactly
        features = " So do its features in the cache." if has_features else ""
        yield f"The stream is no part of the run and still holds its samples{where}.{features}"
