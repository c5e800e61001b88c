"""The inputs that are made of dates, in streams, in new data and in ONNX."""

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from own_data import save
from table_streams import inputs_read, manifest_of, read_by_onnx, update_of

from cltool.data.alignment import with_basic_calendar
from cltool.data.reader import open_stream

FORMS = {
    "iso": lambda dates: dates.dt.strftime("%Y-%m-%dT%H:%M:%S"),
    "zoned": lambda dates: dates.dt.strftime("%Y-%m-%d %H:%M-05:00"),
    "zoned as in JavaScript": lambda dates: dates.dt.strftime("%a %b %d %Y %H:%M:%S GMT+0200 (Summer Time)"),
    "zoned with UTC": lambda dates: dates.dt.strftime("%Y-%m-%d %H:%M:%S UTC+02:00"),
    "zoned before the year": lambda dates: dates.dt.strftime("%a %b %d %H:%M:%S -0500 %Y"),
    "dotted": lambda dates: dates.dt.strftime("%d.%m.%Y %H:%M"),
    "american": lambda dates: dates.dt.strftime("%m/%d/%Y %I:%M %p"),
    "digits": lambda dates: dates.dt.strftime("%Y%m%d%H%M"),
    "unix": lambda dates: ((dates - pd.Timestamp(0)) // pd.Timedelta("1s")).astype(str),
    "serial": lambda dates: ((dates - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")).astype(str),
}


def orders(dates):
    random = np.random.default_rng(0)
    joined = dates - pd.to_timedelta(random.integers(10**6, size=len(dates)), "min")
    return pd.DataFrame({"a": random.random(len(dates)), "join_date": joined, "date": dates, "y": 1.0})


def some_orders():
    return orders(pd.date_range("2024-12-13", periods=60, freq="1511min"))


def by_pandas(dates):
    elapsed = (dates.dt.normalize() - pd.Timestamp(0)).dt.days
    return [
        dates.dt.hour,
        dates.dt.day_of_week,
        dates.dt.month,
        dates.dt.day,
        dates.dt.isocalendar().week,
        elapsed,
    ]


def test_each_part_is_what_pandas_says_on_every_day_of_two_centuries():
    manifest = manifest_of(some_orders(), time="date", every="year")
    table = orders(pd.date_range("1899-12-01", "2101-03-01", freq="1433min"))
    distance = (table.date - table.join_date) / pd.Timedelta("1D")
    expected = np.array([*by_pandas(table.date), *by_pandas(table.join_date), distance], np.float32).T
    assert manifest.inputs.columns[-1].name == "date (days since join_date)"
    np.testing.assert_array_equal(inputs_read(manifest, table).x[:, 1:], expected)
    np.testing.assert_array_equal(read_by_onnx(manifest, table.astype(str))[:, 1:], expected)


@pytest.mark.parametrize("form", FORMS)
def test_onnx_gets_the_dates_of_predict_in_the_streams_format_and_in_iso(form):
    table = some_orders()
    written, iso = (table.assign(date=FORMS[name](table.date)).astype(str) for name in (form, "iso"))
    manifest = manifest_of(save(written), time="date", every="year")
    expected = inputs_read(manifest, table).x
    expected[0, [*range(1, 7), -1]] = np.nan
    for data in (written, iso):
        data.loc[0, "date"] = ""
        np.testing.assert_array_equal(inputs_read(manifest, save(data)).x, expected)
        np.testing.assert_array_equal(read_by_onnx(manifest, data), expected)


def test_distances_are_bounded_and_those_from_the_time_come_first():
    table = some_orders()
    table = table.assign(**{f"date{n}": table.join_date + pd.Timedelta(days=n) for n in range(8)})
    columns = manifest_of(table, time="date7", every="year").inputs.columns
    pairs = [column.calendar.sources for column in columns if column.calendar and column.calendar.since]
    assert [first for first, _ in pairs] == ["date7"] * 9 + ["join_date"]


def test_a_run_gets_just_the_parts_that_it_lists():
    table = some_orders()
    manifest = manifest_of(table, time="date", every="year")
    basic = manifest.model_copy(update={"inputs": with_basic_calendar(manifest.inputs)})
    expected = inputs_read(manifest, table).x[:, [0, 1, 2, 3, 7, 8, 9]]
    np.testing.assert_array_equal(inputs_read(basic, table).x, expected)
    np.testing.assert_array_equal(read_by_onnx(basic, table.astype(str)), expected)
    with update_of(basic, orders(pd.date_range("2026-01-01", periods=30))) as stream:
        assert stream.manifest.inputs == basic.inputs
    with open_stream(ROOT / "tests/released/0.4.0/dated.h5") as stream:
        assert (manifest.format_version, stream.manifest.format_version) == (4, 3)


def test_a_distance_is_missing_without_either_date_and_comes_with_a_new_one():
    table = some_orders()
    manifest = manifest_of(table, time="date", every="year")
    assert np.isnan(inputs_read(manifest, table.drop(columns="join_date")).x[:, 7:]).all()
    before = manifest_of(table.drop(columns="join_date"), time="date", every="year")
    with update_of(before, orders(pd.date_range("2026-01-01", periods=30))) as stream:
        assert stream.manifest.inputs == manifest.inputs


def test_an_unreadable_date_is_missing_and_a_warning_names_its_row(caplog, monkeypatch):
    table = some_orders().astype(str)
    manifest = manifest_of(save(table), time="date", every="year")
    table.loc[50, "date"] = "2025-02-30 10:00:00"
    monkeypatch.setattr("cltool.data.tables.delimited.BLOCK_CHARACTERS", 1000)
    assert np.flatnonzero(np.isnan(read_by_onnx(manifest, save(table))[:, 1])).tolist() == [50]
    assert "'2025-02-30 10:00:00' in row 51 of table.csv is not a date" in caplog.text
