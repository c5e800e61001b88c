"""The `inspect` command: what a run holds of people's data, as it lies on disk."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from safetensors import safe_open

from cltool.data.alignment import FEWEST_ROWS
from cltool.errors import InputError
from cltool.files import Paths
from cltool.learners.base import MODEL
from cltool.loading import load_plugins
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.run import Run
from cltool.runs.store import FolderStore
from cltool.runs.version import CHECKPOINTS, RECORD, ROWS, STAND_INS, TEST, Version, domain_part, forgotten_in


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
    domains: list[DomainHoldings]
    set_aside: list[SetAside]


def inspect(run: str | Path, *, plugin: Paths = ()) -> Inspection:
    """List what a run holds, domain by domain, in plain words."""
    load_plugins(plugin)
    loaded = LoadedRun.open(run)
    root, forgotten = loaded.run.path, forgotten_in(loaded.run.records)
    domains = [_holdings(loaded, number, number in forgotten) for number in range(loaded.learned)]
    others = [place for place in sorted(root.iterdir()) if place.is_dir() and place.name != CHECKPOINTS]
    set_aside = [SetAside(place.name, _bytes(place), _rows(place, loaded)) for place in others]
    rows = _rows(root / CHECKPOINTS, loaded) + sum(place.rows for place in set_aside)
    return Inspection(
        str(run), loaded.info.method, rows, _bytes(root), list(_shared(loaded)), domains, set_aside
    )


def _holdings(loaded: LoadedRun, number: int, is_forgotten: bool) -> DomainHoldings:
    version, keeps = (
        loaded.version_with(number),
        ["nothing but its name: it was forgotten"] if is_forgotten else [],
    )
    if test := loaded.kept(TEST, number):
        keeps.append(f"{len(test['y']):,} real test samples, with their labels")
    if stand_ins := loaded.stand_ins(number):
        keeps.append(
            f"{len(stand_ins.x):,} made-up stand-ins, "
            f"which resemble its {stand_ins.rows:,} rows and copy none"
        )
    if loaded.kept(ROWS, number):
        keeps.append("short hashes, which recognise a copy of its data and cannot be turned back into rows")
    if not is_forgotten:
        keeps.append("its name, dates, row counts and scores")
    size = sum(
        version.store.size(f"{version.folder}/{domain_part(kind, number)}.safetensors")
        for kind in (TEST, STAND_INS, ROWS)
    )
    return DomainHoldings(loaded.manifest.names[number], size, keeps)


def _shared(loaded: LoadedRun) -> Iterator[str]:
    models = sum(MODEL in version for version in loaded.run.versions[1:])
    yield f"The model, in {models} version(s). A model shows what is typical of the data that it learned."
    if disclosure := loaded.learner.disclosure():
        yield disclosure
    columns = loaded.manifest.inputs.columns or []
    if categories := sum(len(column.categories or ()) for column in columns):
        is_thinned = (
            not any(column.categories for column in loaded.info.manifest.inputs.columns or ())
            or loaded.abilities.rebuilds
        )
        rule = (
            f", each of which at least {FEWEST_ROWS} rows of a domain have"
            if is_thinned
            else ", however rare"
        )
        yield f"The names of {categories:,} categories{rule}."
    yield "The names of the columns and the classes."


def _rows(folder: Path, loaded: LoadedRun) -> int:
    """Test samples in any file below `folder`, and those in the state of any version there."""
    rows = 0
    for file in folder.rglob(f"{TEST}-*.safetensors"):
        with safe_open(file, "numpy") as arrays:
            rows += arrays.get_slice("y").get_shape()[0]
    try:
        owner = LoadedRun.open(folder) if Run(folder).exists() else loaded
    except InputError:
        owner = loaded
    for record in folder.rglob(RECORD) if not owner.abilities.rebuilds else ():
        if (
            version := Version(FolderStore(record.parent.parent), record.parent.name)
        ).is_whole and MODEL in version:
            owner.load(version, to_learn=True)
            rows += owner.learner.stored_samples()
    return rows


def _bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
