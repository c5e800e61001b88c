"""The `forget` command: erase what a run stores of one domain's samples."""

from dataclasses import dataclass
from pathlib import Path

from cltool.data.names import domain_number
from cltool.files import Paths
from cltool.loading import load_plugins
from cltool.neural.training.device import using_device
from cltool.runs.erasing import erase
from cltool.runs.events import Event, now
from cltool.runs.folder import Run
from cltool.runs.loaded_run import LoadedRun
from cltool.runs.results import save_results


@dataclass(frozen=True)
class Forgotten:
    run: str
    domain: str
    remains: list[str]
    """What still holds something of the domain, in words."""


def forget(run: str | Path, domain: str | int, *, plugin: Paths = ()) -> Forgotten:
    """Erase a domain's samples, hashes and sketch from every file of a run. No weight changes.

    `domain` is a name, or a number from 1. After a kill, repeat the call.
    """
    load_plugins(plugin)
    folder = Run(Path(run))
    folder.info()  # before a lock is left in a folder that is no run
    with using_device("cpu") as cpu, folder.writing():
        loaded = LoadedRun(run, cpu)
        number = domain_number(domain, loaded.manifest.names[: loaded.learned])
        erased = loaded.manifest.domains[number]
        _erase_and_note(loaded, number)
        for replaced in folder.replaced_runs():
            with replaced.writing():
                old = LoadedRun(replaced.path, cpu)
                for place, each in enumerate(old.manifest.domains[: old.learned]):
                    if each.name == erased.name or (each.content and each.content == erased.content):
                        _erase_and_note(old, place)
    return Forgotten(str(run), erased.name, _remains(loaded, number))


def _erase_and_note(loaded: LoadedRun, number: int) -> None:
    erase(loaded, number)
    records = [checkpoint.record for checkpoint in loaded.run.checkpoints()]
    name = loaded.manifest.names[number]
    loaded.run.note(Event(event="forgot", domain=name, time=now(), version=loaded.learned), records)
    save_results(loaded.run, records)


def _remains(loaded: LoadedRun, number: int) -> list[str]:
    info = loaded.info
    remains = [
        "The weights still hold what they learned from it, and so do the method's statistics and exported "
        "models. To be rid of that, roll back to before it, or train again without it.",
        "The run keeps its name, its row counts, its past scores, one checksum of all its rows, and the "
        "names of its classes and categories.",
    ]
    if number == 0 and loaded.network.needs_fitting:
        remains.append("The scaling of the inputs, such as each column's median, was fitted to it.")
    if loaded.manifest.domains[number] in info.manifest.domains:
        where = f", at {info.stream_path}" if info.stream_path.exists() else ", wherever it is kept"
        features = " So do its features in the cache." if loaded.trainer.featurizer else ""
        remains.append(f"The stream is no part of the run and still holds its samples{where}.{features}")
    if loaded.trainer.entry.is_plugin:
        remains.append("Samples that a plugin stores outside the memory stay, unless it defines `forget`.")
    return remains
