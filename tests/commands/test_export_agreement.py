"""An exported model gives the answer of `predict`, or it fails."""

import json
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from own_data import month, run_on, save
from table_streams import inputs_read, manifest_of, read_by_onnx, rows_session

import cltool
from cltool import InputError

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)

NUMBERS = {
    "plain": lambda value: f"{value:.2f}",
    "scientific": lambda value: f" {value:+.5e}",
    "thousands": lambda value: f"{value:,.2f}",
    "apostrophes": lambda value: f"{value:,.2f}".replace(",", "'"),
    "comma": lambda value: f"{value:.2f}".replace(".", ","),
    "german": lambda value: f"{value:,.2f}".translate({44: 46, 46: 44}),
    "accountants": lambda value: f"({-value:.2f})" if value < 0 else f"{value:.2f}",
    "minus": lambda value: f"{value:.2f}".replace("-", "\u2212"),
    "dollars": lambda value: f"${value:,.2f}",
    "euros": lambda value: f"{value:.2f} €".replace(".", ","),
    "percent": lambda value: f"{value:.1f}%",
    "measured": lambda value: f"{value:.1f} kg",
    "large": lambda value: f"{1_700_000_000 + value:.1f}",
    "large with thousands": lambda value: f"{1_700_000_000 + value:,.1f}",
}
DATES = {
    "iso": lambda date: f"{date:%Y-%m-%d %H:%M:%S}",
    "day": lambda date: f"{date:%Y-%m-%d}",
    "zoned": lambda date: f"{date:%Y-%m-%dT%H:%M}-05:00",
    "dotted": lambda date: f"{date:%d.%m.%Y %H:%M}",
    "american": lambda date: f"{date:%m/%d/%Y %I:%M %p}",
    "spelt out": lambda date: f"{date:%B %d, %Y}",
    "digits": lambda date: f"{date:%Y%m%d}",
    "unix": lambda date: str(int(date.timestamp())),
    "serial": lambda date: str((date - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D")),
}
NAMES = {
    "town": (["Zürich", "Bern", "NA"], ["ZÜRICH", "Zu\u0308rich", " bern ", "Bern.", "Basel"]),
    "code": (["01", "02", "10"], ["1", "2.0", "0010", "7"]),
    "flag": (["TRUE", "FALSE"], ["true", "1", "0.0", "wahr"]),
    "store": (["east", "007"], ["EAST", "7", "west"]),
}
"""For each column, the names in its first data, and others that later data may have."""
MISSING = ["", " ", "NA", "?", "null", "-999"]
COLUMNS = {
    "level": ["plain", "scientific", "thousands", "comma", "accountants", "minus"],
    "price": ["dollars", "plain", "thousands", "apostrophes", "euros"],
    "share": ["percent", "plain"],
    "weight": ["measured", "german"],
    "counter": ["large", "large with thousands"],
}
"""For each column of numbers, its spellings. The first data has the first."""
WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "tsv": lambda table, path: table.to_csv(path, index=False, sep="\t"),
    "parquet": lambda table, path: table.to_parquet(path),
    "xlsx": lambda table, path: table.to_excel(path, index=False),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
}


def history(rows=400):
    """Every column has an effect on `y`, so that a misreading of any shows in the predictions."""
    random = np.random.default_rng(0)
    table = {}
    y = np.zeros(rows)
    for column, (spelling, *_) in COLUMNS.items():
        values = random.uniform(-3000, 3000, rows)
        table[column] = list(map(NUMBERS[spelling], values))
        y += values / 2000
    for column, (names, _) in NAMES.items():
        table[column] = random.choice(names, rows)
        y += table[column] == names[0]
    dates = pd.date_range("2024-01-13", periods=rows, freq="23h")
    table["date"] = list(map(DATES["unix"], dates))
    table["due"] = list(map(DATES["dotted"], dates + pd.to_timedelta(random.integers(500, size=rows), "h")))
    return pd.DataFrame(table).assign(y=y + (dates.day_of_week > 4) + dates.hour / 12)


@st.composite
def later_tables(draw):
    rows = draw(st.integers(1, 6))

    def cells(filled):
        either = st.one_of(filled, filled, filled, st.sampled_from(MISSING))
        return draw(st.lists(either if draw(st.booleans()) else filled, min_size=rows, max_size=rows))

    table = {}
    for column, spellings in COLUMNS.items():
        spelling = draw(st.sampled_from([spellings[0], *spellings]))
        table[column] = cells(st.floats(-4000, 4000).map(NUMBERS[spelling]))
    for column, (names, others) in NAMES.items():
        table[column] = cells(st.sampled_from(names + others))
    for column in ("date", "due"):
        minutes = st.integers(-(10**6), 10**6)
        dates = minutes.map(lambda minutes: pd.Timestamp("2024-06-20") + pd.Timedelta(minutes=minutes))
        table[column] = cells(dates.map(DATES[draw(st.sampled_from(list(DATES)))]))
    absent = draw(st.lists(st.sampled_from(["due", "store"]), unique=True))
    return pd.DataFrame(table)[draw(st.permutations(list(table)))].drop(columns=absent)


def exported(by_name=True, **options):
    cltool.export("run", out=f"{by_name}.onnx", by_name=by_name, force=True, **options)
    return onnxruntime.InferenceSession(f"{by_name}.onnx")


@pytest.mark.parametrize(
    ("method", "aim"),
    [
        ("auto", "target"),
        ("er", "label"),
        pytest.param("auto", "label", marks=pytest.mark.slow),
        pytest.param("er", "target", marks=pytest.mark.slow),
    ],
)
def test_the_export_gives_the_answer_of_predict_or_both_refuse(method, aim):
    table = history()
    table = table.assign(y=table.y > table.y.median()) if aim == "label" else table
    run_on(table, method=method, domain="store", missing=["-999"], **{aim: "y"})
    sessions = [exported(by_name=True), exported(by_name=False)]
    numbers = count()
    answered = []

    @seeded
    @given(later_tables(), st.sampled_from([None, *WRITERS]))
    def check(data, form):
        if form:
            WRITERS[form](data, path := f"{next(numbers)}.{form}")
            data = path
        try:
            expected = cltool.predict("run", data, proba=aim == "label", as_frame=True)
        except InputError:
            with pytest.raises(InputError):
                cltool.onnx_inputs(sessions[0], data)
            return
        answered.append(data)
        for session in sessions:
            outputs = session.run(None, cltool.onnx_inputs(session, data))
            np.testing.assert_allclose(
                outputs[-1], expected.filter(like="p_") if aim == "label" else expected.prediction, atol=1e-4
            )
            assert aim == "target" or outputs[0].tolist() == expected.prediction.tolist()

    check()
    assert len(answered) > 20


def converted_naively(session, table):
    """Each input is its column, as text or as whatever pandas takes for a number."""
    return {
        each.name: table[each.name].to_numpy(object)
        if each.type == "tensor(string)"
        else pd.to_numeric(table[each.name], errors="coerce").to_numpy("float32")
        for each in session.get_inputs()
    }


@pytest.mark.parametrize("spelling", [*NUMBERS, *DATES])
def test_a_column_that_needs_parsing_cannot_be_fed_as_it_is(spelling):
    if spelling in NUMBERS:
        cells = map(NUMBERS[spelling], np.linspace(-3000, 3000, 40))
    else:
        cells = map(DATES[spelling], pd.date_range("2024-01-13", periods=40, freq="25h"))
    column = "amount" if spelling in NUMBERS else "date"
    table = pd.DataFrame({column: [*cells, "", "?"], "other": "0.5", "y": "1"})
    manifest = manifest_of(save(table))
    expected = inputs_read(manifest, "table.csv").x
    assert not np.isnan(expected[:40]).any()
    np.testing.assert_array_equal(read_by_onnx(manifest, "table.csv"), expected)
    session = rows_session(manifest)
    if spelling in ("plain", "scientific"):
        np.testing.assert_array_equal(session.run(None, converted_naively(session, table))[0], expected)
    else:
        with pytest.raises((KeyError, InvalidArgument)):
            session.run(None, converted_naively(session, table))


def test_a_category_is_taken_in_its_own_spelling_and_any_other_text_fails():
    run_on(table := month(0).assign(region=["Yes", "NA"] * 200))
    session = exported()
    for name in ("yes", "Yes ", "nan", "new"):
        with pytest.raises(InvalidArgument, match="'region' takes a name from the metadata's categories"):
            session.run(None, converted_naively(session, table.assign(region=name)))
    for clean, written in (("Yes", "yes"), ("NA", "NA"), ("", "new")):
        (p,) = session.run(["probabilities"], converted_naively(session, table.assign(region=clean)))
        expected = cltool.predict("run", table.assign(region=written), proba=True)
        np.testing.assert_allclose(p, expected.filter(like="p_"), atol=1e-5)


def test_the_clean_values_and_the_metadata_are_as_the_docs_say():
    table = history(60)[["level", "price", "counter", "town", "date", "y"]]
    run_on(table.assign(**{"price (number)": np.linspace(0, 1, 60)}), target="y")
    session = exported()
    row = {"level": "1.5", "price": "$1,200.50", "counter": "1700000001.5", "town": "BERN"}
    row |= {"date": "1970-01-02T00:00:07+01:00", "price (number)": "?"}
    feed = cltool.onnx_inputs(session, pd.DataFrame([row]))
    np.testing.assert_equal(
        {name: (values[0], values.dtype.name) for name, values in feed.items()},
        {
            "level": (1.5, "float32"),
            "price (number) (input)": (1200.5, "float32"),
            "counter": (1700000001.5, "float64"),
            "town": ("Bern", "object"),
            "date (unix seconds)": (86407, "float64"),
            "price (number)": (np.nan, "float32"),
        },
    )
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["inputs"])["date"] == "date (unix seconds)"
    assert "2024-01-13" not in metadata["schema"]


def test_the_inputs_need_neither_the_run_nor_torch():
    run_on(month(0))
    expected = cltool.predict("run", save(month(1)), as_frame=True).prediction.tolist()
    exported()
    shutil.rmtree("run")
    script = (
        "import sys, cltool, onnxruntime; session = onnxruntime.InferenceSession('True.onnx');"
        "print(*session.run(None, cltool.onnx_inputs(session, 'table.csv'))[0], 'torch' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert printed.stdout.split() == [*expected, "False"]


def test_what_cannot_become_inputs_is_refused():
    run_on(month(0))
    session = exported()
    with pytest.raises(InputError, match="takes a session"):
        cltool.onnx_inputs("True.onnx", month(1))
    with pytest.raises(InputError, match="Row 2 of DataFrame is empty"):
        cltool.onnx_inputs(session, month(1).reindex([0, -1, 2]))
    with pytest.raises(InputError, match="no column 'a'"):
        cltool.onnx_inputs(session, month(1).drop(columns="a"))
    assert np.isnan(cltool.onnx_inputs(session, month(1).drop(columns="a"), absent="a")["a"]).all()
    Path("other.onnx").write_bytes(Path("True.onnx").read_bytes().replace(b"schema", b"scheme"))
    with pytest.raises(InputError, match="does not say how its data is read"):
        cltool.onnx_inputs(onnxruntime.InferenceSession("other.onnx"), month(1))
