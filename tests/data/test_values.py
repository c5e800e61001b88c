"""One value has many spellings and types."""

import json
import shutil
import stat
import uuid
from datetime import date, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import read_part
from own_data import readings, save
from pyarrow import parquet

import cltool
from cltool import InputError
from cltool.data.cache import prepared_stream
from cltool.data.names import domain_number, loose
from cltool.data.own.frame import as_source
from cltool.data.reader import open_stream
from cltool.data.settings import Dialect, TableSettings
from cltool.data.tables.source import Tables

FRAME = readings(1, rows=40)
RELEASED = Path(__file__).parents[1] / "released" / "0.4.0"


def manifest_of(source, **flags):
    flags = flags if "target" in flags else {"label": "state"} | flags
    with open_stream(cltool.prepare("table", source=source, **flags).path) as stream:
        return stream.manifest


def read(source, manifest):
    return np.concatenate([batch.x for batch in Tables.read_inputs(as_source(source), manifest, Dialect())])


@pytest.mark.parametrize(
    "spellings",
    [
        ["True", "TRUE", "1", "1.0", "01", "WAHR"],
        ["0", "-0.0", "false"],
        ["2.5", "2,5", "2.50"],
        ["0.3", "0.30000000000000004"],
        ["1e-05", "0.00001"],
        ["New  York", "new\u00a0york"],
        ["2025-01-02", "2025-01-02 00:00:00"],
    ],
)
def test_spellings_of_one_value(spellings):
    assert len(set(map(loose, spellings))) == 1


@pytest.mark.parametrize(
    "pair", [("1", "10"), ("1,000", "1"), ("1e3", "1000"), ("9" * 18, "9" * 17 + "8"), ("yes", "1")]
)
def test_different_values(pair):
    assert loose(pair[0]) != loose(pair[1])


def test_numerals_that_one_file_pads_in_two_ways_stay_apart():
    codes = ["1.1", "1.10", "2", "2.0"] * 10
    assert (
        manifest_of(save(FRAME.assign(x=codes)), categorical="x").inputs.columns[3].categories.count("1.10")
        == 1
    )
    assert manifest_of(save(FRAME.assign(state=codes))).classes == ["1.1", "1.10", "2"]


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ([True, False], [1, 0]),
        ([1, 0], [True, False]),
        ([1, 0], ["TRUE", "FALSE"]),
        (["01", "02"], [1.0, 2.0]),
        (["NA", "EU"], [None, "EU"]),
    ],
)
@pytest.mark.parametrize("stored", [save, lambda frame: frame])
def test_a_round_trip_does_not_change_what_a_value_means(first, later, stored):
    manifest = manifest_of(stored(FRAME.assign(x=first * 20)))
    expected = read(stored(FRAME.assign(x=first * 20)), manifest)
    np.testing.assert_array_equal(read(stored(FRAME.assign(x=later * 20)), manifest), expected)
    assert len(set(expected[:, 3])) == 2


MOMENTS = pd.Series(pd.date_range("2025-01-01 06:00", periods=40, freq="49h"))
SECONDS = (MOMENTS - pd.Timestamp("1970-01-01")) // pd.Timedelta(seconds=1)


@pytest.mark.parametrize(
    "written",
    [
        SECONDS,
        SECONDS * 1000,
        SECONDS * 10**9,
        (SECONDS / 86400 + 25569).round(8),
        MOMENTS.dt.strftime("%Y%m%d%H%M").astype(int),
        MOMENTS.dt.tz_localize(timezone(timedelta(hours=1))),
    ],
)
@pytest.mark.parametrize("stored", [save, lambda frame: frame])
@pytest.mark.parametrize("flags", [{}, {"time": "date"}])
def test_numbers_that_count_time_are_dates(written, stored, flags):
    manifests = [manifest_of(stored(FRAME.assign(date=dates)), **flags) for dates in (MOMENTS, written)]
    assert manifests[0].domains == manifests[1].domains
    assert len(manifests[1].domains) == (3 if flags else 1)


PANDAS_TYPES = {
    "cut": (pd.cut(np.arange(40), 2), "category"),
    "interval": (pd.IntervalIndex.from_breaks([0, 1, 2]).repeat(20), "category"),
    "period": (pd.period_range("2025-01", periods=2, freq="M").repeat(20), "date"),
    "half": (np.float16([0.1, 2.5] * 20), "number"),
    "nullable": (pd.array([1, None] * 20, "Int64"), "number"),
    "boolean": (pd.array([True, None] * 20, "boolean"), "category"),
    "sparse": (pd.arrays.SparseArray([0, 1.5] * 20), "number"),
    "decimal": ([Decimal("1.50"), None] * 20, "number"),
    "day": ([date(2025, 1, 1), date(2025, 1, 2)] * 20, "date"),
    "days": (pd.Categorical(MOMENTS), "date"),
    "clock": ([time(9), time(17)] * 20, "category"),
    "duration": (pd.to_timedelta(np.arange(40), "h"), "unused"),
    "complex": (np.arange(40) * 1j, "unused"),
    "list": ([[n, 1] for n in range(40)], "unused"),
    "array": ([np.arange(2) + n for n in range(40)], "unused"),
    "record": ([{"n": n} for n in range(40)], "unused"),
    "mixed": ([1, "a", pd.NA, np.float32(2.5)] * 10, "number"),
    "uuid": ([uuid.UUID(int=n) for n in range(40)], "unused"),
    "bytes": ([b"\xff", b"\x00"] * 20, "unused"),
}


@pytest.mark.parametrize("name", PANDAS_TYPES)
def test_every_type_of_pandas_is_read_by_its_meaning_or_left_out(name):
    cells, kind = PANDAS_TYPES[name]
    frame = FRAME.assign(x=cells)
    manifest = manifest_of(frame, missing="a")
    assert manifest.table.columns[-1].kind == kind
    np.testing.assert_array_equal(read(save(frame), manifest), read(frame, manifest))


ARROW_TYPES = {
    "view": (pa.array(["a", "b"] * 20, pa.string_view()), "category"),
    "large": (pa.array(["a", "b"] * 20, pa.large_string()).dictionary_encode(), "category"),
    "runs": (pa.RunEndEncodedArray.from_arrays([20, 40], [1.5, 2.5]), "number"),
    "null": (pa.nulls(40), "number"),
    "huge": (pa.array([2**64 - 1, 2**63] * 20, pa.uint64()), "number"),
    "fixed": (pa.array([[n, 0] for n in range(40)], pa.list_(pa.int8(), 2)), "unused"),
    "map": (pa.array([[("k", n)] for n in range(40)], pa.map_(pa.string(), pa.int8())), "unused"),
    "span": (pa.array([(0, n, 0) for n in range(40)], pa.month_day_nano_interval()), "unused"),
    "blob": (pa.array([b"\xff"] * 40, pa.binary_view()), "unused"),
}


@pytest.mark.parametrize("name", ARROW_TYPES)
def test_every_type_of_arrow_is_read_by_its_meaning_or_left_out(name):
    cells, kind = ARROW_TYPES[name]
    assert manifest_of(pa.table(FRAME).append_column("x", cells)).table.columns[-1].kind == kind


def test_a_frame_with_arrows_interface_is_a_table():
    polars = pytest.importorskip("polars")
    frame = polars.from_pandas(FRAME).with_columns(polars.col("shift").cast(polars.Categorical))
    assert manifest_of(frame) == manifest_of(FRAME)
    for other, message in (
        (frame.lazy(), "not a polars LazyFrame"),
        (frame["level"], "cannot be read as a table"),
    ):
        with pytest.raises(InputError, match=message):
            manifest_of(other)


def test_a_parquet_file_names_its_classes():
    facts = {"info": {"features": {"state": {"names": ["good", "bad"], "_type": "ClassLabel"}}}}
    table = pa.table(FRAME.assign(state=[0, 1, 1, -1] * 10))
    parquet.write_table(table.replace_schema_metadata({"huggingface": json.dumps(facts)}), "hub.parquet")
    stream = cltool.prepare("table", source="hub.parquet", label="state", skip_unlabelled=True, chunks=1)
    assert [stream.classes[code] for code in read_part(stream.path)[1][:3]] == ["good", "bad", "bad"]
    assert stream.rows["without a label"] == 10


def test_large_numbers_keep_their_differences():
    frame = FRAME.assign(counter=1_700_000_000 + np.arange(40) % 7, total=-4e10 + np.arange(40) / 8)
    manifest = manifest_of(frame, target="total")
    assert [column.offset for column in manifest.inputs.columns] == [0, 0, 0, 0, 1.7e9]
    assert read(frame, manifest)[:8, 4].tolist() == [0, 1, 2, 3, 4, 5, 6, 0]
    (batch,) = Tables.read_labelled(as_source(frame), manifest, Dialect(), None)
    assert (batch.y.astype(float) + manifest.target_offset).tolist() == frame.total.tolist()


@pytest.mark.parametrize("name", ["new.csv", "new.xlsx", "new.parquet"])
def test_an_empty_row_keeps_its_position_as_in_pandas(name):
    frame = FRAME[:3].drop(columns="state").reindex([0, 9, 2])
    {"csv": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}[name[4:]](name, index=False)
    if name.endswith("csv"):
        Path(name).write_text(Path(name).read_text() + "\n \n")
    assert np.isnan(read(name, manifest_of(FRAME))).all(1).tolist() == [False, True, False]


@pytest.mark.parametrize("blank", [None, "", " ", np.nan])
def test_a_blank_label_among_arrays_is_refused(blank):
    with pytest.raises(InputError, match="no label"):
        cltool.write_stream("s.h5", [(np.eye(2), ["a", blank], np.eye(2), ["a", "b"])])


def test_where_names_are_numbers_a_position_is_not_taken():
    assert (domain_number(7, ["3", "7", "12"]), domain_number(2, ["2025-01", "2025-02"])) == (1, 1)
    with pytest.raises(InputError, match="by its name: '3', '7', 'new'"):
        domain_number(2, ["3", "7", "new"])


def test_a_cached_stream_of_own_data_is_private_and_says_when_it_is_new():
    for is_new in (True, False):
        with prepared_stream(TableSettings(kind="table", label="state"), FRAME) as stream:
            assert stream.is_temporary == is_new
            assert [stat.S_IMODE(path.stat().st_mode) for path in (stream.path, stream.path.parent)] == [
                0o600,
                0o700,
            ]


def test_a_stream_of_format_3_is_read_as_it_was_written():
    with open_stream(Path(shutil.copy(RELEASED / "dated.h5", "."))) as stream:
        manifest, (x, y) = stream.manifest, stream.read(0, "train")
    assert (manifest.format_version, [domain.is_test_only for domain in manifest.domains]) == (
        3,
        [False, True],
    )
    assert (x[1].tolist(), manifest.inputs.columns[0].offset) == ([3, 7, 0, 1], 1.7e9)
    assert float(y[1]) + manifest.target_offset == 5e10 + 0.5


def test_numerals_stay_apart_however_far_apart_they_lie_in_a_file(monkeypatch):
    monkeypatch.setattr("cltool.data.tables.delimited.BLOCK_CHARACTERS", 2000)
    source = save(readings(1, rows=900).assign(version=np.repeat(["1.1", "2", "1.10"], 300)))
    assert cltool.prepare("table", source=source, label="state", categorical="version").names["version"] == 3
    domains = cltool.prepare("table", source=source, label="state", domain="version").domains
    assert [domain.name for domain in domains] == ["1.1", "1.10", "2"]
