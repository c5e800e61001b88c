"""Whenever a command is cut short, nothing finished is lost, and repeating it gives the unbroken result."""

import shutil
import signal
from functools import partial
from itertools import count, cycle
from pathlib import Path

import pytest
from faults import files_up_to, run_with, signal_at
from helpers import snapshot
from own_data import readings, save, table_run

from cltool.data.reader import open_stream
from cltool.files import atomic_write
from cltool.storage.run import Run

OPTIONS = "--preset table --stream start/run.h5 --device cpu --set train.steps=2 --set model.width=32"
COMMANDS = {
    "prepare": "prepare table --source sites.csv --label state --domain site --out work/new.h5",
    "train": f"train udil-plus {OPTIONS} --out work/new",
    "train --force": f"train er {OPTIONS} --out work/run --force",
    "update": "update work/run table.csv --device cpu --no-default-gates",
    "sweep": f"sweep {OPTIONS} --methods er,derpp --out work/sweep",
}
EXITS = {signal.SIGKILL: -9, signal.SIGINT: 130, signal.SIGTERM: 143}


@pytest.fixture(autouse=True)
def start(sandbox):
    Path("start").mkdir()
    table_run(settings={"train.steps": 2}, out="start/run")
    save(readings(3))


def afresh():
    shutil.rmtree("work", ignore_errors=True)
    shutil.copytree("start", "work")


def outcome():
    """Records and HDF5's own structure hold times, which differ."""

    def essence(path, data):
        if path.suffix == ".h5":
            with open_stream(path) as stream:
                return stream.digest
        return None if path.suffix == ".json" else data

    return {path: essence(path, data) for path, data in snapshot("work").items() if "/." not in str(path)}


def finished():
    """The files of the versions that a run's history counts."""
    runs = [Run(info.parent) for info in Path("work").rglob("run.json") if "/." not in str(info)]
    return {file: file.read_bytes() for run in runs for each in run.versions for file in each.path.iterdir()}


@pytest.mark.parametrize(
    ("command", "stride"),
    [("update", 7), ("prepare", 1), ("train", 1), ("train --force", 1), ("update", 1), ("sweep", 7)],
)
@pytest.mark.slow_after(1)
def test_a_signal_at_any_change_to_the_files(command, stride, cli):
    line = COMMANDS[command]
    afresh()
    cli(line)
    unbroken = outcome()
    for point, sent in zip(count(0, stride), cycle(EXITS)):
        afresh()
        code, log = run_with(partial(signal_at, point, sent), line)
        if code == 0:
            break
        assert (code, "Traceback" in log) == (EXITS[sent], False)
        saved = finished()
        cli(line)
        assert outcome() == unbroken
        assert all(file.stat().st_size == 0 for file in Path("work").rglob(".partial-*/*"))
        assert "--force" in line or saved.items() <= finished().items()
    assert point > 0


@pytest.mark.parametrize("size", [pytest.param(600, marks=pytest.mark.slow), 5000])
@pytest.mark.parametrize("command", ["update", "prepare", "train", "sweep"])
@pytest.mark.slow_after(1)
def test_a_full_disk(command, size, cli):
    line = COMMANDS[command]
    afresh()
    cli(line)
    unbroken = outcome()
    afresh()
    before = snapshot("work")
    code, log = run_with(partial(files_up_to, size), line)
    assert (code, "File too large" in log, "Traceback" in log) == (1, True, False), log
    assert before.items() <= snapshot("work").items()
    cli(line)
    assert outcome() == unbroken


def test_an_update_waits_for_no_other_writer_and_a_reader_needs_no_lock(cli):
    with Run(Path("start/run")).writing():
        assert "Another cltool" in cli("update start/run table.csv", exits=2).stderr
        cli("predict start/run table.csv")


def test_a_draft_in_use_is_not_taken_for_a_leftover():
    with atomic_write(Path("first")) as first:
        first.write_text("1")
        with atomic_write(Path("second")) as second:
            second.write_text("2")
    assert Path("first").read_text() == "1"


def test_a_draft_lies_in_a_folder_with_the_usual_rights():
    """On Windows, an output keeps the rights of the folder in which it was written."""
    Path("usual").mkdir()
    with atomic_write(Path("output")) as draft:
        draft.write_text("1")
        assert draft.parent.stat().st_mode == Path("usual").stat().st_mode
