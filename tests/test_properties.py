"""What must hold for any input, on examples that are the same in every run."""

import json
from collections import Counter
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd
import pytest
from helpers import METHOD_NAMES, NUMBERS, flip_byte, make_domain, rows
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import cltool
from cltool import InputError
from cltool.config.methods import MemorySettings
from cltool.config.presets import load_preset, resolve
from cltool.config.registry import find_method
from cltool.config.settings import RunSettings
from cltool.data.manifest import Inputs
from cltool.data.reader import open_stream
from cltool.data.writer import DomainRows, StreamData, save_stream
from cltool.evaluation.metrics import Transfer
from cltool.neural.methods.parts.memory import Memory
from cltool.storage.records import Record, Snapshot
from cltool.storage.store import FolderStore
from cltool.storage.version import RECORD, SNAPSHOT, Version

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)
numbers = st.floats(width=32, allow_nan=False, allow_infinity=False, allow_subnormal=False)


@seeded
@given(st.integers(0, 40), st.lists(st.integers(1, 30), min_size=1, max_size=6))
def test_the_memory_is_full_even_and_of_real_samples(size, counts):
    memory, offered = Memory(MemorySettings(size=size), NUMBERS), set()
    for number, count in enumerate(counts):
        samples = (domain := make_domain(number, count)).samples
        offered |= {(number, y, *x) for x, y in zip(samples.x.tolist(), samples.y.tolist(), strict=True)}
        memory.renew(domain)
    held = {
        (d, y, *x)
        for d, y, x in zip(*(each.tolist() for each in (memory.domain, memory.y, memory.x)), strict=True)
    }
    assert held <= offered
    assert len(held) == len(memory) == min(size, sum(counts))
    shares = Counter(memory.domain.tolist())
    assert all(shares[n] >= min(count, max(shares.values(), default=0) - 1) for n, count in enumerate(counts))


@seeded
@given(st.integers(2, 6).flatmap(lambda n: arrays(float, (n + 1, n), elements=st.floats(0, 100))))
def test_forgetting_bounds_backward_transfer_and_neither_sees_the_future(scores):
    untrained, *matrix = scores.tolist()
    whole, past = Transfer(matrix), Transfer(np.tril(matrix).tolist())
    assert whole.forgetting >= -whole.backward - 1e-9
    assert (past.forgetting, past.backward) == (whole.forgetting, whole.backward)
    assert Transfer([untrained] * len(matrix)).forward(untrained) == 0


@settings(seeded, max_examples=300)
@given(
    st.sampled_from(METHOD_NAMES),
    st.sampled_from(["table", "images", "core50", "hdballs"]),
    st.sampled_from([each.name for each in cltool.list_settings()]),
    st.one_of(
        st.text(max_size=5),
        st.integers(-1, 3),
        st.floats(),
        st.booleans(),
        st.none(),
        st.lists(st.text(max_size=2)),
    ),
)
def test_a_setting_is_refused_clearly_or_survives_being_stored(method, preset, key, value):
    try:
        resolved = resolve(load_preset(preset), find_method(method), {key: value})
    except InputError:
        return
    stored = json.loads(json.dumps(resolved.as_dotted(), allow_nan=False))
    assert RunSettings.read(stored, find_method(method), with_stream=True) == resolved


@seeded
@given(arrays(np.float32, st.tuples(st.integers(1, 5), st.integers(1, 4)), elements=numbers), st.text())
def test_a_stream_gives_back_what_was_written(x, name):
    part, inputs = rows(x, np.zeros(len(x), int)), Inputs(kind="numbers", shape=x.shape[1:], dtype="float32")
    save_stream(Path("s.h5"), StreamData([name], inputs, [DomainRows(name, part, part)]), {"note": name})
    with open_stream(Path("s.h5")) as stream:
        np.testing.assert_array_equal(stream.read(0, "test")[0], x)
        assert stream.manifest.classes == stream.manifest.names == [stream.recipe["note"]] == [name]


@seeded
@given(
    arrays(np.float32, st.integers(0, 5), elements=numbers),
    st.sampled_from(["model.safetensors", RECORD, SNAPSHOT]),
    st.integers(0),
)
def test_a_version_gives_back_what_was_saved_or_is_refused(values, file, position):
    saved = Version.new(Record(learned=1, matrix_row=values.tolist()), Snapshot(), {"model": {"w": values}})
    store = FolderStore(Path(mkdtemp(dir=".")))
    store.write(saved.folder, saved.files())
    np.testing.assert_array_equal(Version(store, saved.folder)["model"]["w"], values)
    damaged = Version(store, saved.folder)
    flip_byte(damaged.path / file, position % (damaged.path / file).stat().st_size)
    try:
        damaged.verify()
        assert damaged.record == saved.record  # as after a change to a number's 17th digit
    except InputError as error:
        assert str(damaged.path) in str(error)


@settings(seeded, max_examples=25)
@given(
    st.lists(numbers, min_size=4, max_size=4, unique=True),
    st.text('01Aab.,;"= é', min_size=1, max_size=4),
    st.sampled_from([",.", ";,", ";.", "\t."]),
)
def test_a_table_is_read_rightly_or_refused(values, name, marks):
    pd.DataFrame({"x": values, "y": [f"<{name}>", "NA"] * 2}).to_csv(
        "t.csv", sep=marks[0], decimal=marks[1], index=False
    )
    try:
        path = cltool.prepare("table", source="t.csv", label="y", chunks=1).path
    except InputError as error:
        assert "--decimal" in str(error)
        return
    with open_stream(path) as stream:
        x, y = stream.read(0, "train")
        offset = stream.manifest.inputs.columns[0].offset
        assert (x[:, 0].astype(float) + offset).tolist() == pytest.approx(values[:3], rel=1e-6)
        assert stream.manifest.classes[y[0]] == f"<{name}>"
