"""The `inspect` command: what a run holds of people's data, as it lies on disk."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open

from cltool.arrays import MODEL, TRAINING
from cltool.data.categories import name_counts
from cltool.data.names import names_in_words, some
from cltool.errors import InputError
from cltool.files import PARTIAL_PREFIX, Paths
from cltool.learners.base import Learner
from cltool.loading import load_plugins
from cltool.runs.loaded_run import LoadedRun
from cltool.storage.layout import CHECKPOINTS, FINGERPRINTS, KEPT, OF_A_DOMAIN, RECORD, TEST, domain_part
from cltool.storage.reading import RunChanged
from cltool.storage.run import Run
from cltool.storage.store import FolderStore
from cltool.storage.version import Version

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DomainHoldings:
    name: str
    bytes: int
    """Of the files that are about this domain alone."""
    keeps: list[str]


@dataclass(frozen=True)
class SetAside:
    folder: str
    bytes: int
    rows: int


@dataclass(frozen=True)
class Inspection:
    run: str
    method: str
    rows: int
    """Real samples anywhere under the folder. One that several versions hold counts in each."""
    bytes: int
    keeps: list[str]
    """What belongs to no single domain."""
    names: dict[str, int]
    """How many names of categories it keeps, by column."""
    domains: list[DomainHoldings]
    set_aside: list[SetAside]


def inspect(run: str | Path, *, plugin: Paths = ()) -> Inspection:
    """List what a run holds, domain by domain, in plain words."""
    load_plugins(plugin)
    loaded = LoadedRun.open(run)
    root = loaded.run.path
    domains = [_holdings(loaded, number) for number in range(loaded.learned)]
    with _at_rest(loaded.run):
        others = [place for place in sorted(root.iterdir()) if place.is_dir() and place.name != CHECKPOINTS]
        set_aside = [SetAside(place.name, _bytes(place), _rows(place, loaded)) for place in others]
        rows = _rows(root / CHECKPOINTS, loaded) + sum(place.rows for place in set_aside)
        size = _bytes(root)
    names = name_counts(loaded.manifest.inputs)
    return Inspection(
        str(run), loaded.info.method, rows, size, list(_shared(loaded)), names, domains, set_aside
    )


@contextmanager
def _at_rest(run: Run) -> Iterator[None]:
    """Make the command start again if a writer changes the folder while all its files are being counted."""
    try:
        yield
    except FileNotFoundError as error:
        raise RunChanged(run.path) from error
    finally:
        run.store.read(f"{run.head.folder}/{RECORD}")  # which fails if that version was replaced or undone


def _holdings(loaded: LoadedRun, number: int) -> DomainHoldings:
    summary = loaded.state.summaries[number]
    keeps = []
    if summary.is_forgotten:
        marks = (each.description() for each in loaded.run.history.erased if each.name == summary.name)
        keeps.append(f"nothing but {', '.join(['its name', *filter(None, marks)])}: it was forgotten")
    if test := summary.test:
        keeps.append(f"{len(test.batch.y):,} real test samples, with their labels")
    if kept := summary.kept:
        keeps.append(f"all its {len(kept):,} real rows, with their labels")
        keys = [name for name in kept.key_columns.names if name != kept.key_columns.time]
        keeps += [f"a hash of each row's {some(keys)}"] if keys else []
    elif synthetic := summary.synthetic_rows:
        keeps.append(f"{len(synthetic.x):,} synthetic rows, which resemble its {synthetic.rows:,} rows")
    if summary.expert:
        keeps.append("an expert, which is a model of its rows alone")
    version = loaded.run.version_with(number)
    if version.has_row_hashes(domain_part(FINGERPRINTS, number)):
        keeps.append(
            "a hash of each row, which confirms a guess at it, and perhaps copies of people's records, "
            "until `forget --samples` erases them"
        )
    elif blocks := sum(bool(block.inputs) for each in summary.fingerprints for block in each.blocks):
        keeps.append(f"checksums of {blocks:,} block(s) of its rows, and a few bits that tell an overlap")
    if not summary.is_forgotten:
        keeps.append("its name, dates, row counts and scores")
    size = sum(version.size_of(domain_part(kind, number)) for kind in OF_A_DOMAIN)
    return DomainHoldings(summary.name, size, keeps)


def _shared(loaded: LoadedRun) -> Iterator[str]:
    models = sum(MODEL in version for version in loaded.run.versions[1:])
    yield f"The model, in {models} version(s). A model shows what is typical of the data that it learned."
    if disclosure := loaded.learner.disclosure():
        yield disclosure
    if counts := name_counts(loaded.manifest.inputs):
        yield f"The names of categories, which an exported model has too. {names_in_words(counts)}."
    if values := loaded.run.history.erased_values:
        yield f"A hash of each of {len(values):,} value(s) that `forget --where` has erased."
    yield "The names of the columns and the classes."


def _rows(folder: Path, loaded: LoadedRun) -> int:
    """Kept samples in any file below `folder`, and those in the state of any version there."""
    rows = 0
    for file in [*folder.rglob(f"{TEST}-*.safetensors"), *folder.rglob(f"{KEPT}-*.safetensors")]:
        with _unless_unreadable(file), safe_open(file, "numpy") as arrays:
            rows += arrays.get_slice("y").get_shape()[0]
    try:
        owner = LoadedRun.open(folder) if Run(folder).exists() else loaded
    except InputError:
        owner = loaded
    if not isinstance(learner := owner.learner, Learner):
        return rows
    for record in folder.rglob(RECORD):
        version = Version(FolderStore(record.parent.parent), record.parent.name)
        with _unless_unreadable(record):
            if version.is_whole and MODEL in version and not version.record.is_refittable:
                learner.load({part: version[part] for part in (MODEL, TRAINING)}, version.record.learned)
                rows += learner.stored_samples()
    return rows


@contextmanager
def _unless_unreadable(file: Path) -> Iterator[None]:
    """Pass over a writer's draft, and warn of a damaged file, such as one that a repair has set aside."""
    try:
        yield
    except (InputError, SafetensorError):
        if not any(folder.startswith(PARTIAL_PREFIX) for folder in file.parts):
            log.warning("%s is damaged, so any samples in it are not counted.", file.parent)


def _bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
