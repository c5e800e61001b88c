import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from hashlib import sha256
from pathlib import Path
from threading import Thread

import pytest
import torch
from helpers import NUMBERS, SMALL, arrays, make_stream, rows, snapshot, train_small

import cltool
from cltool.data.writer import DomainRows, StreamData, save_stream
from cltool.storage.run import Run
from cltool.sweeps.pool import spread_devices

SWEEP = "sweep --preset rmnist-tiny --stream stream.h5 --device cpu " + " ".join(
    f"--set {k}={v}" for k, v in SMALL.items()
)
TROUBLE = """
import os, pathlib, signal, time
from cltool.plugin import Method, register_method

HERE = pathlib.Path(__file__).parent

@register_method("raises")
class Raises(Method):
    def end(self, domain):
        raise ValueError("a slip")

@register_method("dies")
class Dies(Method):
    def end(self, domain):
        os.kill(os.getpid(), signal.SIGKILL)

@register_method("dies-once")
class DiesOnce(Method):
    def end(self, domain):
        if domain.number == 1 and (HERE / "armed").exists():
            (HERE / "armed").unlink()
            os.kill(os.getpid(), signal.SIGKILL)

@register_method("hangs")
class Hangs(Method):
    def end(self, domain):
        (HERE / f"{os.getpid()}.pid").touch()
        time.sleep(300)
"""


@pytest.fixture(autouse=True)
def files(sandbox):
    make_stream()
    Path("trouble.py").write_text(TROUBLE)


def accuracies(result):
    return [(row["method"], row["n"], row["figures"]["acc"], row["figures"]["fwt"]) for row in result["rows"]]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_trials_are_ordinary_runs_and_only_missing_ones_are_repeated(cli):
    line = f"{SWEEP} --methods ER,DER++ --seeds 0,1 --out out --json"
    first = cli(line).json
    runs = [trial["run"] for trial in first["trials"]]
    assert [(trial["method"], trial["seed"]) for trial in first["trials"]] == [
        ("er", 0),
        ("derpp", 0),
        ("er", 1),
        ("derpp", 1),
    ]
    assert cltool.evaluate(runs[3], device="cpu").matrix == train_small("derpp", seed=1).matrix
    runs[3] = shutil.move(runs[3], "out/derpp-00000000-s1")  # as another release may have named it
    shutil.rmtree(runs[1])
    shutil.rmtree(Path(runs[2], "checkpoints/003"))
    untouched = snapshot(runs[0])
    second = cli(line).json
    assert [trial["status"] for trial in second["trials"]] == ["found", "trained", "trained", "found"]
    assert accuracies(second) == accuracies(first)
    assert snapshot(runs[0]) == untouched


def test_a_grid_is_decided_on_validation_data_whatever_the_test_labels(cli):
    x, y = arrays(60)
    for shift in (0, 1):
        domain = DomainRows("d", rows(*arrays(200)), rows(x, (y + shift) % 3))
        save_stream(Path("stream.h5"), StreamData(["a", "b", "c"], NUMBERS, [domain]), {})
        result = cli(f"{SWEEP} --methods er --grid train.lr=0,0.05 --out out --json").json
        assert [row["settings"] for row in result["best"]] == [{"train.lr": 0.05}]
    by_test = max(result["rows"], key=lambda row: row["figures"]["acc"]["mean"])
    assert by_test["settings"] == {"train.lr": 0}
    assert "Chosen on validation data" in cli(f"{SWEEP} --methods er --grid train.lr=0,0.05 --out out").stdout
    for forget_roles in (False, True):
        for file in Path("out").glob("*/sweep.json") if forget_roles else ():
            file.unlink()
        shown = cltool.report("out", layout="paper")
        assert [Run(row.runs[0]).info.settings["train.lr"] for row in shown.rows] == [0.05] * 2
        assert "only the winner" in shown.text


def test_sweep_and_report_break_a_tie_alike(cli):
    for values in ("1,2", "2,1"):  # Without the plateau schedule, the patience changes no score.
        cli(f"{SWEEP} --methods er --grid train.patience={values} --rerun-seeds 7 --out {values}")
        assert [row.seeds for row in cltool.report(values, layout="paper").rows] == [[7]]


def test_winners_run_again_on_all_training_data_and_take_their_place_in_the_paper(cli):
    line = f"{SWEEP} --methods er --grid train.lr=0,0.05 --select worst.auc --out out"
    result = cli(f"{line} --rerun-seeds 3,4 --json").json
    (rerun,) = result["reruns"]
    assert (result["selected_by"], rerun["seeds"]) == ("validation_worst.auc", [3, 4])
    assert cltool.evaluate(rerun["runs"][0]).matrix == train_small(settings={"train.lr": 0.05}, seed=3).matrix
    (row,) = cltool.report("out", layout="paper").rows
    assert row.seeds == [3, 4]
    cli(f"{SWEEP} --methods er --ablate model.depth=0,1 --set train.validation=0.1 --out out")
    assert len(cltool.report("out", layout="paper").rows) == 3


def test_an_edited_plugin_gets_a_row_of_its_own(cli):
    for seeds, comment in (("0", "old"), ("0,1", "new")):
        Path("mine.py").write_text(
            f"{TROUBLE}\n@register_method('mine')\nclass Mine(Method): pass  # {comment}"
        )
        cli(f"{SWEEP} --plugin mine.py --methods mine --seeds {seeds} --out out")
    report = cltool.report("out", layout="paper")
    assert sorted(row.n for row in report.rows) == [1, 2]
    assert f"mine (plugin={sha256(Path('mine.py').read_bytes()).hexdigest()[:8]})" in report.text


def test_a_trial_waits_for_an_old_workers_lock():
    def sweep():
        return cltool.sweep("rmnist-tiny", ["er"], out="out", stream="stream.h5", settings=SMALL).trials[0]

    run = Run(sweep().run)
    shutil.rmtree(run.path / "checkpoints/003")
    with ThreadPoolExecutor() as pool:
        with run.writing():
            again = pool.submit(sweep)
            assert not wait([again], timeout=1).done
        assert again.result().status == "trained"


@pytest.mark.parametrize("key", ["methods.derpp.alpha", "method.alpha"])
def test_a_grid_for_one_method_runs_the_others_once(key, cli):
    result = cli(f"{SWEEP} --methods er,derpp --grid {key}=0.1,1 --out out --json").json
    assert [trial["method"] for trial in result["trials"]] == ["er", "derpp", "derpp"]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--methods er,derp", "Did you mean 'derpp'"),
        ("--methods er --grid train.lrr=1,2", "Did you mean 'train.lr'"),
        ("--methods er --grid train.lr=1,x", "train.lr = 'x'"),
        ("--methods er --grid train.lr=", "list of values"),
        ("--methods er --grid train.lr=1 --grid train.lr=2", "twice"),
        ("--methods er --grid memory.size=1,2", "both --grid and --set"),
        ("--methods er --grid train.lr=1,2 --set train.validation=0", "validation"),
        ("--methods er,gem --set memory.policy=reservoir", "memory.policy=balanced"),
        ("--methods er --seeds 0,one", "--seeds"),
        ("--methods er --jobs 0", "--jobs"),
        ("--methods blend", "has no effect on blend"),
        ("--methods er --grid methods.derpp.alpha=1,2", "no effect on any"),
        ("--methods er --select auc", "Add --grid"),
        ("--methods er --grid train.lr=1,2 --select mae", "cannot rank"),
        ("--methods er --grid train.lr=1,2 --select recall:z", "Unknown class"),
    ],
)
def test_a_slip_fails_before_anything_starts(options, named, cli):
    assert named in cli(f"{SWEEP} {options} --out out", exits=2).stderr
    assert not Path("out").exists()


def test_in_a_pool_a_trial_that_fails_or_dies_spoils_no_other(cli):
    line = f"{SWEEP} --plugin trouble.py --json --methods"
    serial = cli(f"{line} raises,er,udil --out serial", exits=1).json
    pooled = cli(f"{line} dies,raises,er,udil --out pooled --jobs 2", exits=1).json
    assert [trial["error"] for trial in pooled["trials"]] == [
        "The trial's process died, perhaps for lack of memory. Try fewer --jobs.",
        f"The plugin {Path('trouble.py').resolve()}, line 10 failed: ValueError: a slip",
        None,
        None,
    ]
    assert accuracies(pooled) == accuracies(serial)


def test_ctrl_c_leaves_no_worker_and_no_dask_is_imported():
    line = f"{SWEEP} --plugin trouble.py --methods hangs --seeds 0,1,2 --jobs 2 --out out"
    with (
        Path("log").open("w") as log,
        subprocess.Popen(
            [sys.executable, "-X", "importtime", "-m", "cltool", *line.split()],
            stderr=log,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process,
    ):
        wait_for(lambda: len(list(Path().glob("*.pid"))) == 2)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    for file in Path().glob("*.pid"):
        with pytest.raises(ProcessLookupError):
            os.kill(int(file.stem), 0)
    assert "dask" not in Path("log").read_text()


def test_jobs_take_the_visible_gpus_in_turn(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert spread_devices("auto", 3) == ["cuda:0", "cuda:1", "cuda:0"]
    assert [spread_devices(name, 2) for name in ("cpu", "cuda:1")] == [["cpu"] * 2, ["cuda:1"] * 2]


@pytest.fixture
def cluster():
    """A scheduler and two workers in processes of their own, with every port on loopback."""
    pytest.importorskip("distributed")
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:

        def start(*words):
            process = stack.enter_context(
                subprocess.Popen(["dask", *words, *local], stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        wait_for(lambda: Path("scheduler.json").exists() and Path("scheduler.json").read_text().endswith("}"))
        address = json.loads(Path("scheduler.json").read_text())["address"]
        yield address, [start("worker", address, "--nthreads", "1", "--no-nanny") for _ in range(2)]


def test_a_cluster_that_loses_a_worker_gives_the_serial_table(cluster, cli):
    address, workers = cluster
    line = f"{SWEEP} --plugin trouble.py --methods dies-once,er,udil --seeds 0,1 --json"
    serial = cli(f"{line} --out serial").json
    Path("armed").touch()
    spread = cli(f"{line} --out spread --cluster {address}").json
    assert {worker.poll() for worker in workers} == {None, -signal.SIGKILL}
    assert accuracies(spread) == accuracies(serial)
    again = cli(f"{line} --out spread --cluster {address}").json
    assert {trial["status"] for trial in again["trials"]} == {"found"}


def test_a_cluster_without_workers_is_reported_and_a_late_one_is_used(monkeypatch, caplog):
    dask = pytest.importorskip("distributed")
    monkeypatch.setattr("cltool.sweeps.cluster.CHECK_SECONDS", 0.1)
    with dask.LocalCluster(
        n_workers=0, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", processes=True
    ) as idle:
        Thread(target=lambda: (wait_for(lambda: "has no worker" in caplog.text), idle.scale(1))).start()
        result = cltool.sweep(
            "rmnist-tiny",
            ["er"],
            out="out",
            stream="stream.h5",
            settings=SMALL,
            cluster=idle.scheduler_address,
        )
    assert [trial.status for trial in result.trials] == ["trained"]
    assert caplog.text.count("has no worker") == 1


def test_without_dask_the_error_names_the_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert (
        "pip install '.[cluster]'"
        in cli(f"{SWEEP} --methods er --out o --cluster tcp://127.0.0.1:1", exits=2).stderr
    )
