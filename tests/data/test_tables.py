import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import read_part
from own_data import readings, save

import cltool
from cltool import InputError
from cltool.data.reader import open_stream

CLEAN = """date,size,town,kind
2025-01-13,1.5,Zürich,NA
2025-01-14,-2.25,Oslo,b
2025-01-15,,Oslo,NA
2025-02-13,1200.5,Bern,b
2025-02-14,4,,NA
2025-02-15,0.125,Oslo,b
"""
MONTHLY = {"label": "kind", "time": "date", "every": "month"}


def prepared(content, name="table.csv", **flags):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return cltool.prepare("table", source=name, **(flags or MONTHLY))


def manifest(stream):
    with open_stream(stream.path) as data:
        return data.manifest


def content(stream):
    """All that a model would learn from."""
    parts = [read_part(stream.path, domain, part) for domain in (0, 1) for part in ("train", "test")]
    values = [(np.nan_to_num(x[:, :2], nan=-1).tolist(), y.tolist()) for x, y in parts]
    names = [domain.name for domain in stream.domains]
    return stream.classes, names, values, [column.categories for column in manifest(stream).inputs.columns]


def dates_as(form):
    return lambda text: pd.Series([text]).str.replace(
        r"\d{4}-\d\d-\d\d", lambda day: pd.Timestamp(day[0]).strftime(form), regex=True
    )[0]


def each_line(change):
    return lambda text: "".join(f"{change(n, line)}\n" for n, line in enumerate(text.splitlines()))


SAVED_AS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "thousands": lambda text: text.replace("1200.5", '"1,200.5"'),
    "title": lambda text: "Sales, by kind of thing\n\n" + text,
    "Excel's hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "empty rows": lambda text: text.replace("\n2025-02", "\n\n,,,\n2025-02") + "\n,,,\n",
    "spaces": lambda text: text.replace(",", " , "),
    "upper-case header": each_line(lambda n, line: line if n else line.upper()),
    "trailing separator": each_line(lambda n, line: line + ","),
    "R's row names": each_line(lambda n, line: f'"{n}",{line}' if n else line),
    "pandas' index": each_line(lambda n, line: f"{n - 1 if n else ''},{line}"),
    "quotes": each_line(lambda n, line: ",".join(f'"{cell}"' for cell in line.split(","))),
    "gap spelt out": lambda text: text.replace("15,,", "15,n/a,"),
    "minus sign": lambda text: text.replace("-2.25", "\u22122.25"),
    "padded with NUL": lambda text: text.replace("Bern", "Bern\0\0"),
    "accent apart": lambda text: text.replace("ü", "u\u0308"),
    "day first": dates_as("%d/%m/%Y"),
    "month first": dates_as("%m/%d/%y"),
    "full stops": dates_as("%d.%m.%Y %H:%M"),
    "month by name": dates_as("%d %b %Y"),
    "time zone": dates_as("%Y-%m-%dT00:30:00+02:00"),
}


def test_the_clean_file():
    stream = prepared(CLEAN)
    assert (stream.classes, [domain.name for domain in stream.domains]) == (
        ["b", "NA"],
        ["2025-01", "2025-02"],
    )
    size, town, *_ = manifest(stream).inputs.columns
    assert (size.gaps, size.categories, town.categories) == (True, None, ["Zürich", "Oslo", "Bern"])
    np.testing.assert_array_equal(
        read_part(stream.path, 1)[0], [[1200.5, 2, 0, 3, 2, 13, 7, 20132], [4, np.nan, 0, 4, 2, 14, 7, 20133]]
    )
    np.testing.assert_array_equal(read_part(stream.path, 1, "test")[0], [[0.125, 1, 0, 5, 2, 15, 7, 20134]])


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_files_stream(form):
    assert content(prepared(SAVED_AS[form](CLEAN))) == content(prepared(CLEAN))


def test_other_formats():
    clean = content(prepared(CLEAN))
    frame = pd.read_csv("table.csv", keep_default_na=False, na_values=[""], parse_dates=["date"])
    frame.to_parquet("table.parquet")
    with pd.ExcelWriter("table.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="About")
        frame.to_excel(book, sheet_name="Data", startrow=2, index=False)
    Path("table.TSV.gz").write_bytes(gzip.compress(CLEAN.replace(",", "\t").encode()))
    for name in ("table.parquet", "table.xlsx", "table.TSV.gz"):
        assert content(cltool.prepare("table", source=name, **MONTHLY)) == clean


@pytest.mark.parametrize(
    ("data", "message", "flag"),
    [
        (CLEAN.encode("cp1252"), "--encoding cp1252", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "--encoding utf-16", {"encoding": "utf-16"}),
        (dates_as("%d/%m/%Y")(CLEAN.replace("-1", "-0")), "--date-format", {"date_format": "%d/%m/%Y"}),
        (CLEAN.replace("15,,", "15,broken,"), "Row 3.*'broken' in 'size'", {"missing": ["broken"]}),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(data, message, flag):
    with pytest.raises(InputError, match=message):
        prepared(data)
    assert content(prepared(data, **MONTHLY, **flag)) == content(prepared(CLEAN))


def test_a_workbooks_error_is_no_gap_and_its_sheet_can_be_chosen():
    with pd.ExcelWriter("table.xlsx") as book:
        for sheet, value in (("May", "#DIV/0!"), ("June", 3)):
            pd.DataFrame({"x": [1, 2, value], "y": [1, 2, 1]}).to_excel(book, sheet_name=sheet, index=False)
    for sheet, message in ((None, "--sheet"), ("may", "Row 3 .*#DIV/0!"), ("Juny", "Did you mean 'June'")):
        with pytest.raises(InputError, match=message):
            cltool.prepare("table", source="table.xlsx", label="y", sheet=sheet)
    assert cltool.prepare("table", source="table.xlsx", label="y", sheet="June").classes == ["1", "2"]


def test_a_comma_that_may_group_thousands():
    text = 'size,kind\n"1,234",a\n"2,500",b\n'
    with pytest.raises(InputError, match="--decimal"):
        prepared(text, label="kind")
    for mark, value in ((".", 1234), (",", 1.234)):
        assert read_part(prepared(text, label="kind", decimal=mark, chunks=1).path)[0] == np.float32(value)


@pytest.mark.parametrize(
    ("data", "flags", "message"),
    [
        (CLEAN, {"label": "knd"}, "no column 'knd'. Did you mean 'kind'"),
        (CLEAN, {"chunks": 2}, "--label"),
        (CLEAN, {"label": "kind", "drop": ["weight"]}, "no column 'weight'"),
        (CLEAN, {"label": "kind", "domain": "kind"}, "cannot be the label"),
        (CLEAN, {"label": "kind", "domain": "town", "chunks": 2}, "only one of"),
        (CLEAN, {"label": "kind", "every": "day"}, "--time"),
        (CLEAN, {"label": "kind", "chunks": 4}, "too many for 6"),
        (CLEAN.replace("Bern,", ""), {}, "Line 5 .* 3 field"),
        (CLEAN.replace("Bern", "Bern,CH"), {}, "Line 5 .* 5 field"),
        (CLEAN + "Total,1204,,\n", {}, "Row 7 .* no 'kind'"),
        (CLEAN.replace("town", "size"), {}, "more than one column named 'size'"),
        (CLEAN.replace("1200.5", "1e39"), {}, "Row 4"),
        (CLEAN.replace("2025-02-14", "soon"), {}, "'soon' in row 5"),
        (CLEAN.partition("\n")[0], {}, "no rows"),
        ("", {}, "no column"),
        ("x,kind\n" + "".join(f"1,{n / 7}\n" for n in range(60)), {"label": "kind"}, "--target"),
    ],
)
def test_a_faulty_file_is_refused_with_its_fault(data, flags, message):
    with pytest.raises(InputError, match=message):
        prepared(data, **flags)
    assert not list(Path().rglob("*.h5"))


def test_labels_stay_what_they_are_and_domains_come_in_natural_order():
    rows = [
        f"{n},{label},{batch}" for batch in ("b10", "b2") for n, label in enumerate(["1", "01", "NA", "null"])
    ]
    stream = prepared("\n".join(["x,y,batch", *rows]), label="y", domain="batch")
    assert stream.classes == ["01", "1", "NA", "null"]
    assert [domain.name for domain in stream.domains] == ["b2", "b10"]


def test_each_file_is_a_domain_whatever_the_order_of_its_columns(cli):
    save(readings(1), "week10.csv")
    save(readings(2).iloc[:, ::-1], "week2.csv")
    stream = cli("prepare table --source week10.csv --source week2.csv --label state --out s.h5 --json").json
    assert [(each["name"], each["train"], each["test"]) for each in stream["domains"]] == [
        ("week2", 120, 30),
        ("week10", 120, 30),
    ]
    assert [
        column.name
        for column in manifest(cltool.prepare("table", source="week2.csv", label="state")).inputs.columns
    ] == ["shift", "drift", "level"]
    assert read_part("s.h5", 1)[0][:, 1].mean() == pytest.approx(100, abs=2)
    assert np.bincount(read_part("s.h5", 0, "test")[1]).tolist() == [15, 15]


@pytest.mark.parametrize("cut", [{"chunks": 2}, {"time": "when", "every": "day"}])
def test_a_stream_cut_by_time_tests_on_the_end_of_each_period(cut):
    frame = pd.DataFrame({"hour": np.arange(48) + 0.5, "y": [0, 1] * 24})
    if "time" in cut:
        frame = frame.assign(when=pd.date_range("2025-03-01", periods=48, freq="h")).sample(
            frac=1, random_state=0
        )
    stream = cltool.prepare("table", source=save(frame), label="y", **cut)
    assert read_part(stream.path, 1, "test")[0][:, 0].tolist() == [43.5, 44.5, 45.5, 46.5, 47.5]


def test_row_ids_are_left_out(caplog):
    frame = readings(1).assign(n=range(150), code=[f"r{n}" for n in range(150)])
    stream = cltool.prepare("table", source=save(frame), label="state")
    assert all(f"'{name}' looks like a row ID" in caplog.text for name in ("n", "code"))
    assert caplog.text.count("row ID") == 2
    assert [column.name for column in manifest(stream).inputs.columns] == ["level", "drift", "shift"]
    assert cltool.prepare("table", source="table.csv", label="state", numeric="n").columns[4].kind == "number"


@pytest.mark.parametrize("twin", ["B", "b.", "ｂ"])
def test_two_spellings_of_a_name_are_one_unless_they_are_to_be_kept_apart(twin):
    text = CLEAN.replace("Bern,b", f"Bern,{twin}")
    assert content(prepared(text)) == content(prepared(CLEAN))
    assert len(prepared(text, **MONTHLY, merge_spellings=False).classes) == 3


def test_a_changed_source_is_another_stream():
    assert prepared(CLEAN).path != prepared(CLEAN.replace("1.5", "1.6")).path


@pytest.mark.parametrize(
    ("source", "flags", "domains", "rows"),
    [
        ("gas_drift.csv.gz", {"label": "gas", "domain": "batch"}, 8, 6697),
        ("occupancy", {"label": "Occupancy", "time": "date", "every": "day"}, 17, 20560),
        ("elec2.csv.gz", {"label": "class", "chunks": 10}, 10, 45312),
    ],
)
def test_real_tables_are_read_as_they_are(source, flags, domains, rows, real_data):
    stream = cltool.prepare("table", source=real_data / source, **flags)
    assert (len(stream.domains), sum(stream.rows.values())) == (domains, rows)


def test_classes_of_dropped_domains_are_dropped_too():
    frame = pd.concat([readings(1).assign(site=1), readings(2, classes=("high", "burst")).assign(site=2)])
    assert cltool.prepare("table", source=save(frame), label="state", domain="site", domains=1).classes == [
        "high",
        "low",
    ]
