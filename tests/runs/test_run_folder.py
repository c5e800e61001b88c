import errno
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import torch
from helpers import PICTURES, RESNET, assert_same, flip_byte, make_stream, snapshot, state, train_small
from own_data import readings, table_run

import cltool
from cltool import InputError, RunError, files
from cltool.neural.methods.er import Er
from cltool.storage.run import Run


@pytest.fixture(autouse=True)
def stream(sandbox):
    return make_stream()


def test_repeating_a_finished_run_reprints_it_and_changes_nothing():
    first = train_small()
    before = snapshot("run")
    assert train_small() == first
    assert snapshot("run") == before


def test_resnet_resumes_bit_for_bit():
    make_stream(inputs=PICTURES, sizes=[12, 12])
    train_small("udil", RESNET, out="unbroken")
    train_small("udil", RESNET, stop_after=1)
    train_small("udil", RESNET)
    assert_same(state("run"), state("unbroken"))


def test_a_stopped_run_reports_the_domains_so_far():
    results = train_small(stop_after=2)
    assert (results.complete, results.learned, results.steps) == (False, 2, 12)
    assert results.acc == pytest.approx(sum(results.matrix[1][:2]) / 2)
    assert [len(row) for row in results.matrix] == [3, 3]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"settings": {"train.lr": 0.5}}, "train.lr is 0.003 there and 0.5 here"),
        ({"seed": 4}, "seed is 0 there and 4 here"),
        ({"method": "udil"}, "method is er there and udil here"),
        ({"stream": "other.h5"}, "other.h5 is not the stream"),
    ],
)
def test_another_run_in_the_same_folder_needs_force(change, named):
    make_stream("other.h5", sizes=[20, 20])
    train_small()
    before = snapshot("run")
    with pytest.raises(InputError, match=named):
        train_small(**change)
    assert snapshot("run") == before
    assert train_small(**change, force=True, stop_after=1).learned == 1
    assert cltool.evaluate("run").learned == 1


def test_a_folder_of_other_things_is_never_used():
    Path("run/checkpoints/001").mkdir(parents=True)
    with pytest.raises(InputError, match="not a run"):
        train_small(force=True)
    assert Path("run/checkpoints/001").is_dir()


def test_a_run_and_its_stream_can_move():
    expected = train_small(out="unbroken").matrix
    train_small(stop_after=1)
    Path("run").rename("moved")
    Path("stream.h5").rename("moved.h5")
    with pytest.raises(InputError, match=r"no longer at .*stream\.h5"):
        cltool.evaluate("moved")
    assert cltool.evaluate("moved", stream="moved.h5", device="cpu").matrix == expected[:1]
    train_small(stream="moved.h5", out="moved")
    assert cltool.evaluate("moved", device="cpu").matrix == expected


@pytest.mark.parametrize("command", [cltool.evaluate, cltool.divergence])
def test_another_stream_is_named(command):
    train_small()
    with pytest.raises(InputError, match=r"other\.h5 is not the stream"):
        command("run", stream=make_stream("other.h5", sizes=[40, 40, 41]))


def test_eval_scores_the_weights_and_trusts_no_stored_figure(monkeypatch):
    honest = train_small(out="honest")
    with monkeypatch.context() as patch:
        patch.setattr("cltool.evaluation.targets.Classes.score", lambda *_: 1.0)
        assert train_small().matrix[0] == [1, 1, 1]
    again = cltool.evaluate("run", device="cpu")
    assert (again.matrix, again.fwt) == (honest.matrix, honest.fwt)


DAMAGE = {
    "002/state.safetensors": flip_byte,
    "003/state.safetensors": lambda path: torch.save({}, path),
    "001/state.safetensors": Path.unlink,
    "002/record.json": lambda path: path.write_text(path.read_text().replace('"steps": 6', '"steps": 7')),
    "003/record.json": lambda path: path.write_text(""),
}


@pytest.mark.parametrize("file", DAMAGE)
def test_a_damaged_checkpoint_is_named_and_the_remedy_works(file):
    train_small(out="sound")
    train_small()
    DAMAGE[file](Path("run/checkpoints", file))
    for command in (train_small, lambda: cltool.evaluate("run")):
        with pytest.raises(InputError, match=file):
            command()
    for number in range(int(file[:3]), 4):
        shutil.rmtree(f"run/checkpoints/{number:03}")
    train_small()
    assert_same(state("run"), state("sound"))


@pytest.mark.parametrize("missing", [0, 1, 2])
def test_a_missing_checkpoint_is_noticed(missing):
    train_small()
    shutil.rmtree(f"run/checkpoints/{missing:03}")
    with pytest.raises(InputError, match=f"before .*{missing + 1:03} is missing"):
        cltool.evaluate("run")


def test_a_second_writer_is_refused():
    with Run(Path("run")).writing(), pytest.raises(InputError, match="Another cltool is writing"):
        train_small()


def test_files_honour_the_umask():
    previous = os.umask(0o022)
    try:
        train_small()
    finally:
        os.umask(previous)
    assert {path.stat().st_mode & 0o777 for path in Path("run/checkpoints").rglob("*")} == {0o644, 0o755}


def test_a_loss_that_is_not_finite_stops_the_run_and_spoils_nothing(monkeypatch):
    train_small(stop_after=1)
    before = snapshot("run")
    monkeypatch.setattr(Er, "loss", lambda self, step: step.out.logits.sum() * torch.nan)
    with pytest.raises(RunError, match="loss is not finite by step 1 of domain 2"):
        train_small()
    assert snapshot("run") == before


@pytest.mark.parametrize("writes", range(10))
def test_a_disk_that_fills_at_any_write_loses_no_domain(writes, monkeypatch):
    train_small(out="unbroken")
    countdown = iter(range(writes))

    def fsync(descriptor):
        if next(countdown, None) is None:
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", fsync)
        train_small()
    assert train_small().steps == 18
    assert_same(state("run"), state("unbroken"))


@pytest.mark.parametrize(
    ("sent", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
@pytest.mark.slow_after(1)
def test_a_killed_process_continues_bit_for_bit(sent, code, cli):
    line = "train udil --preset hdballs-tiny --device cpu --set train.steps=100 --out"
    with subprocess.Popen(
        ["cltool", *line.split(), "run"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
    ) as process:
        next(text for text in process.stderr if text.startswith("Learned 1"))
        process.send_signal(sent)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == code
    cli(f"{line} run")
    cli(f"{line} unbroken")
    assert_same(state("run"), state("unbroken"))


def test_another_machines_draft_is_not_taken_for_a_leftover(monkeypatch):
    train_small(stop_after=1)
    with monkeypatch.context() as patch:
        patch.setattr("cltool.files.node", lambda: "another node")
        (draft := Path("run/checkpoints", f"{files._own_prefix()}live")).mkdir()
    (draft / files.IN_USE).touch()  # its lock does not show here
    train_small()
    assert draft.is_dir()


def test_a_writer_that_no_lock_kept_out_loses_nothing():
    table_run()
    slow = Run("run")
    late = slow.head.changed(learned=3, learned_before=2)
    cltool.update("run", readings(3))
    before = snapshot("run")
    with pytest.raises(InputError, match="changed run meanwhile"):
        slow.append([late])
    assert snapshot("run") == before


def test_a_file_system_without_locks_is_named(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    with pytest.raises(RunError, match="grants no locks"):
        train_small()
