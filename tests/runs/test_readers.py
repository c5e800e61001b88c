"""A command that reads a run sees one whole state of it, whenever another command changes the run."""

import io
import pickle
import shutil
import sys
from contextvars import Context
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from helpers import killed_at_each_rename, snapshot
from own_data import month, run_on, save

import cltool
from cltool import InputError, RunError
from cltool.storage import reading
from cltool.storage.run import Run
from cltool.storage.version import Version


def sites(*names, seed=0, rows=60):
    return pd.concat(month([seed, ord(name)], rows).assign(site=name) for name in names)


def streamed(data="new.csv"):
    cltool.predict("run", data, out=(text := io.StringIO()), proba=True)
    return text.getvalue()


def exported():
    cltool.export("run", out="model.onnx")
    model = Path("model.onnx").read_bytes()
    Path("model.onnx").unlink()
    return model


def merged():
    shutil.rmtree("all", ignore_errors=True)
    cltool.merge(["run", "other"], out="all")
    return cltool.predict("all", "new.csv", proba=True).predictions


READERS = {
    "predict": lambda: cltool.predict("run", "new.csv", proba=True).predictions,
    "predict to a stream": streamed,
    "eval": lambda: cltool.evaluate("run").last_scores,
    "eval on data": lambda: cltool.evaluate("run", "new.csv").auc,
    "export": exported,
    "inspect": lambda: cltool.inspect("run").domains,
    "history": lambda: [(event.event, event.domain, event.new) for event in cltool.history("run").events],
    "report": lambda: cltool.report("run", columns=["parameters"]).text,
    "divergence": lambda: cltool.divergence("run", against="new.csv", samples=20).divergence,
    "dry run": lambda: cltool.update("run", sites("e"), dry_run=True).last_scores,
    "merge": merged,
    "estimator": lambda: cltool.ContinualClassifier.load("run").predict_proba(sites("a", seed=1)).tolist(),
}
WRITERS = {
    "forget": lambda: cltool.forget("run", "a"),
    "replace": lambda: cltool.update("run", sites("a", seed=2), replace=True, no_default_gates=True),
    "rollback": lambda: cltool.rollback("run"),
    "update": lambda: cltool.update("run", sites("d"), no_default_gates=True),
}


@pytest.fixture(autouse=True)
def run(sandbox, monkeypatch):
    monkeypatch.setattr(reading, "sleep", lambda _: None)
    run_on(sites("a", "b"), domain="site", settings={"train.rollback_depth": 0})
    cltool.update("run", sites("c"), no_default_gates=True)
    save(sites("a", "b", "c", seed=1, rows=20), "new.csv")


def during(monkeypatch, reader, writer, point):
    """Return the reader's result, and whether the writer ran before its `point`th read of a checkpoint."""
    reads = count()
    read = Version._read
    has_written = []

    def interrupted(version, name):
        if version.store.path == Path("run") and next(reads) == point:
            has_written.append(Context().run(writer))  # which knows as little as another process would
        return read(version, name)

    with monkeypatch.context() as patch:
        patch.setattr(Version, "_read", interrupted)
        return reader(), bool(has_written)


@pytest.mark.parametrize(
    ("reader", "writer", "stride"),
    [
        *((reader, "forget", 9) for reader in READERS),
        *(("predict to a stream", writer, 1) for writer in WRITERS),
        *(
            pytest.param(reader, writer, 4, marks=pytest.mark.slow)
            for reader in READERS
            for writer in ("replace", "rollback", "update")
        ),
    ],
)
def test_a_reader_sees_the_state_before_or_after(reader, writer, stride, monkeypatch):
    if reader == "merge":
        run_on(sites("z"), domain="site", out="other")
    shutil.copytree("run", "pristine")
    before = READERS[reader]()
    WRITERS[writer]()
    after = READERS[reader]()
    assert before != after or writer != "forget"  # which changes every result
    for point in count(1, stride):
        shutil.rmtree("run")
        shutil.copytree("pristine", "run")
        result, has_written = during(monkeypatch, READERS[reader], WRITERS[writer], point)
        assert result in (before, after)
        if not has_written:
            break
    assert point > 1


def test_predictions_that_have_been_written_are_not_written_again(monkeypatch):
    class Interrupted(io.StringIO):
        def write(self, text):
            if not self.tell():
                Context().run(WRITERS["replace"])
            return super().write(text)

    save(pd.concat([sites("a", rows=70_000), sites("b")]), "long.csv")  # 'b' is not in the first batch
    before = streamed("long.csv")
    cltool.predict("run", "long.csv", out=(text := Interrupted()), proba=True)
    assert text.getvalue() == before != streamed("long.csv")


def test_standard_input_is_read_once_and_scored_by_the_run_as_it_was(monkeypatch):
    class Interrupted(io.BytesIO):
        def read(self, size=-1):
            if not self.tell():
                Context().run(WRITERS["forget"])
            return super().read(size)

    before = READERS["eval on data"]()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Interrupted(Path("new.csv").read_bytes())))
    assert cltool.evaluate("run", "-").auc == before


def test_a_reader_sees_a_whole_state_at_each_step_of_a_writer(monkeypatch):
    before = streamed()
    seen = {streamed() for _ in killed_at_each_rename(monkeypatch, WRITERS["forget"])}
    assert seen == {before, streamed()}


def test_new_versions_do_not_make_a_reader_start_again(monkeypatch):
    shutil.rmtree("run")
    run_on(sites("a", "b"), domain="site")
    attempts = []
    monkeypatch.setattr(reading, "sleep", attempts.append)
    before = READERS["predict"]()
    assert during(monkeypatch, READERS["predict"], WRITERS["update"], point=0) == (before, True)
    assert attempts == [0, 0]


def test_a_reader_neither_writes_nor_waits_for_a_writers_lock():
    def times():
        return {path: path.stat().st_mtime_ns for path in [Path("run"), *Path("run").rglob("*")]}

    run_on(sites("z"), domain="site", out="other")
    with Run("run").writing():
        before = (snapshot("run"), times())
        for reader in READERS.values():
            reader()
        assert (snapshot("run"), times()) == before


def test_a_reader_gives_up_on_a_run_that_never_rests(monkeypatch):
    listings = count()
    monkeypatch.setattr(reading, "_listing", lambda _: next(listings))
    with pytest.raises(RunError, match="run kept changing"):
        cltool.history("run")


def test_damage_is_not_taken_for_a_change():
    Path("run/checkpoints/003/snapshot.json").unlink()
    with pytest.raises(InputError, match="missing or damaged"):
        streamed()


def test_a_reading_command_can_be_sent_to_another_process():
    assert pickle.loads(pickle.dumps(cltool.evaluate)) is cltool.evaluate
