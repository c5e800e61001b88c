"""One schema for a table: how it is settled, shown and stored, and that every row is accounted for."""

import bz2
import lzma
from io import BytesIO, TextIOWrapper
from pathlib import Path
from zipfile import ZipFile

import h5py
import numpy as np
import pandas as pd
import pytest
import zstandard
from helpers import read_part
from own_data import readings, save

import cltool
from cltool import InputError

FRAME = readings(1, rows=60)


def prepared(source=FRAME, **flags):
    if isinstance(source, pd.DataFrame):
        source = save(source)
    return cltool.prepare("table", source=source, **{"label": "state"} | flags)


def kinds(stream):
    return {column.name: column.kind for column in stream.columns}


def column_of(cells, **flags):
    """The schema and values of a column with those cells, in their order."""
    stream = prepared(
        pd.DataFrame({"x": cells, "other": 1.5, "state": np.arange(len(cells)) % 2}), chunks=1, **flags
    )
    return stream.columns[0], np.concatenate(
        [read_part(stream.path, 0, part)[0][:, 0] for part in ("train", "test")]
    )


def test_the_schema_and_the_rows_are_printed_also_for_a_stream_that_is_reused(cli):
    frame = FRAME.assign(level=FRAME.level.map("{}%".format), day="2025-01-02", id=1, site="a")
    frame.loc[:2, "state"], frame.loc[3:5, "drift"] = None, -1
    Path("table.csv").write_text(frame.to_csv(index=False) + ",,,,,,\n")
    flags = "--domain site --drop id --missing -1 --skip-unlabelled"
    line = f"prepare table --source table.csv --label state {flags}"
    result = cli(f"{line} --json").json
    expected = ["number", "number", "category", "label", "date", "unused", "domain"]
    assert [column["kind"] for column in result["columns"]] == expected
    assert result["rows"] == {"used": 57, "without a label": 3, "empty": 1}
    text = cli(line).stdout
    assert all(
        part in text for part in ("in %", "5.3%", "'-1' as missing", "61 rows: 57 used, 3 without a label")
    )


def test_a_changed_schema_is_noticed():
    with h5py.File(path := prepared().path, "r+") as file:
        file["schema"][()] = file["schema"][()].replace(b"number", b"unused")
    with pytest.raises(InputError, match="schema does not match"):
        read_part(path)


def write_zip(path):
    with ZipFile(path, "w") as archive:
        archive.writestr("table.csv", FRAME.to_csv(index=False))


def write_arff(path):
    head = ["level numeric", "drift numeric", "shift {day,night}", "state {high,low}"]
    attributes = "".join(f"@attribute {each}\n" for each in head)
    Path(path).write_text(
        f"% a note\n@relation r\n{attributes}@data\n{FRAME.to_csv(index=False, header=False)}"
    )


def packed(compress):
    return lambda path: Path(path).write_bytes(compress(FRAME.to_csv(index=False).encode()))


FORMATS = {
    "table.feather": FRAME.to_feather,
    "table.parquet": FRAME.astype({"shift": "category"}).to_parquet,
    "table.json": lambda path: FRAME.to_json(path, orient="records"),
    "table.jsonl.gz": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "quoted.json": lambda path: FRAME.astype(str).to_json(path, orient="records"),
    "table.xlsx": lambda path: FRAME.to_excel(path, index=False),
    "table.arff": write_arff,
    "table.zip": write_zip,
    "table.csv.bz2": packed(bz2.compress),
    "table.csv.XZ": packed(lzma.compress),
    "table.csv.zst": packed(zstandard.compress),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_stream_and_is_refused_when_cut_short(name):
    FORMATS[name](name)
    assert prepared(name, chunks=1).digest == prepared(chunks=1).digest
    Path(name).write_bytes(Path(name).read_bytes()[:50])
    with pytest.raises(InputError, match=name):
        prepared(name)


def test_digits_in_json_are_names_unless_all_its_numbers_are_quoted():
    frame = FRAME.assign(zip=["10115", "20095"] * 30)
    for table, kind in ((frame, "category"), (frame.astype(str), "number")):
        table.to_json("table.jsonl", orient="records", lines=True)
        assert kinds(prepared("table.jsonl"))["zip"] == kind


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", TextIOWrapper(BytesIO(FRAME.to_csv(index=False).encode())))
    assert prepared("-", chunks=2).digest == prepared(chunks=2).digest


def test_each_file_of_a_pattern_is_a_source(cli):
    names = [save(readings(month), f"month{month}.csv") for month in (1, 10, 2)]
    result = cli(f"prepare table --source {' '.join(names)} --label state --json").json
    assert [domain["name"] for domain in result["domains"]] == ["month1", "month2", "month10"]
    assert "--source" in cli("prepare table month1.csv --label state", exits=2).stderr


def test_the_folders_of_a_partitioned_table_are_columns():
    FRAME.assign(month=np.repeat([1, 2], 30)).to_parquet(
        "parts", partition_cols=["month", "shift"], basename_template="{i}.parquet"
    )
    stream = prepared("parts", domain="month")
    assert [(each.name, each.train + each.test) for each in stream.domains] == [("1", 30), ("2", 30)]
    assert kinds(stream)["shift"] == "category"
    assert len({each.name for each in prepared("parts").domains}) == 4
    Path("parts/month=2").rename("parts/month=3")
    assert prepared("parts", domain="month").domains[1].name == "3"


def test_typed_cells_keep_their_types_and_an_unused_column_is_not_read(caplog):
    FRAME.assign(uid=[b"\xff"] * 60).to_parquet("table.parquet")
    assert (
        prepared("table.parquet", drop="uid").digest == prepared("table.parquet").digest == prepared().digest
    )
    assert "type binary" in caplog.text
    FRAME.assign(zip=["10115", "20095"] * 30).to_parquet("table.parquet")
    assert kinds(prepared("table.parquet"))["zip"] == "category"
    assert kinds(prepared("table.parquet", numeric="zip"))["zip"] == "number"
    FRAME.assign(level=np.float32([-999.9, 1] * 30)).to_parquet("table.parquet")
    assert prepared("table.parquet", missing="-999.9").columns[0].missing_share == 0.5
    pd.DataFrame({"x": [1.234, "2,5", 3.125], "state": [0, 1, 0]}).to_excel("table.xlsx", index=False)
    assert read_part(prepared("table.xlsx", chunks=1).path)[0][:, 0].tolist() == pytest.approx([1.234, 2.5])


@pytest.mark.parametrize(
    ("cells", "unit", "values"),
    [
        (["83.7%", "5 %", "-1%"], "%", [83.7, 5, -1]),
        (["$1,200.50", "-$3", "($4.00)", "5"], "$", [1200.5, -3, -4, 5]),
        (["1.200,50\u00a0€", "3 €", "n/a"], "€", [1200.5, 3, np.nan]),
        ([f"{n}.5 mm" for n in range(12)], "mm", np.arange(12) + 0.5),
        (["(2,25)", "3,5-", "\uff11\uff12"], "", [-2.25, -3.5, 12]),
        (["1,5", "2", "1.000,25"], "", [1.5, 2, 1000.25]),
    ],
)
def test_numbers_with_a_format_of_their_own(cells, unit, values):
    column, found = column_of(cells)
    assert (column.kind, column.unit) == ("number", unit)
    np.testing.assert_allclose(found, values, rtol=1e-6)


@pytest.mark.parametrize(
    ("cells", "message"),
    [(["$1", "$2", "€3"], "'€3'"), (["50%", "60%", "0.7"], "may be fractions"), (["1", "2", "inf"], "'inf'")],
)
def test_numbers_that_disagree_are_refused(cells, message):
    with pytest.raises(InputError, match=message):
        column_of(cells)


@pytest.mark.parametrize(
    "cells",
    [["36 months", "60 months"], ["3a", "4b"], ["$5", "$10", "free"], ["01", "02"], ["1.2.10", "1.3.11"]],
)
def test_names_with_digits_stay_names(cells):
    assert column_of(cells * 3)[0].kind == "category"


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d %b %Y", "%Y-%m", "%G-W%V", "%Y-%m-%d %H:%M"]
)
def test_a_date_that_repeats_is_no_category_and_an_hour_is_no_row_id(form, caplog):
    days = pd.date_range("2024-01-01", periods=3).repeat(24).strftime(form)
    frame = readings(1, rows=72).assign(day=days, hour=np.arange(72) % 24)
    frame["state"] = np.random.default_rng(0).permutation(list(frame.state))  # or the hours would decide it
    assert (kinds(stream := prepared(frame))["day"], kinds(stream)["hour"]) == ("date", "number")
    assert "row ID" not in caplog.text
    assert kinds(prepared(frame, categorical="day"))["day"] == "category"


def months(dates, **flags):
    frame = readings(1, rows=len(dates)).assign(day=list(dates))
    return [domain.name for domain in prepared(frame, time="day", every="month", **flags).domains]


DAYS = pd.date_range("2025-01-01", "2025-02-28")


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    "form",
    [
        "%y-%m-%d",
        "%d/%m/%y",
        "%m/%d/%y",
        "%y.%m.%d",
        "%d-%b-%y",
        "%m/%d/%Y %I:%M %p",
        "%B %d, %Y",
        "%Y/%m/%d",
    ],
)
def test_every_part_of_a_date_is_read_where_it_stands(form, shuffled):
    dates = DAYS.strftime(form).to_numpy()
    assert months(np.random.default_rng(0).permutation(dates) if shuffled else dates) == [
        "2025-01",
        "2025-02",
    ]


def test_a_year_that_may_stand_first_or_last_is_refused():
    dates = ["24/03/13", "24/03/14", "25/03/15", "25/03/16"]
    with pytest.raises(InputError, match="--date-format: '%d/%m/%y' or '%y/%m/%d'"):
        months(dates)
    assert months(dates, date_format="%y/%m/%d") == ["2024-03", "2025-03"]
    with pytest.raises(InputError, match="--date-format"):
        months(sorted(DAYS.strftime("%d/%m/%y")))  # in the order of text, which looks like that of years


def test_domains_named_by_dates_need_one_order():
    frame = FRAME.assign(day=["01/02/2025", "02/01/2025"] * 30)
    with pytest.raises(InputError, match="--date-format"):
        prepared(frame, domain="day")
    assert prepared(frame, domain="day", date_format="%d/%m/%Y").domains[0].name == "02/01/2025"


def test_marks_for_missing_values():
    np.testing.assert_equal(
        column_of(["1.5", "no info", "inf", "-200.0"], missing=["no info", "inf", "-200"])[1],
        [1.5, *[np.nan] * 3],
    )
    column, values = column_of([0, 1.5, 2], missing=["0", "other=2"])  # 0 is also a label
    assert (column.missing, values[1:].tolist()) == (("0",), [1.5, 2])
    with pytest.raises(InputError, match=r"'2\.1 mm'"):
        column_of(["1", "2", "2.1 mm"], missing="inf")


def test_rows_without_a_label_are_refused_or_counted():
    frame = FRAME.copy()
    frame.loc[:3, "state"] = "NA"
    with pytest.raises(InputError, match="--skip-unlabelled"):
        prepared(frame, missing="NA")
    stream = prepared(frame, missing="NA", skip_unlabelled=True)
    assert (stream.classes, stream.rows) == (["high", "low"], {"used": 56, "without a label": 4})


def test_a_file_without_a_header(cli):
    FRAME.to_csv("bare.csv", index=False, header=False)
    for label in ("4", "high"):
        assert "--no-header" in cli(f"prepare table --source bare.csv --label {label}", exits=2).stderr
    cli("prepare table --source bare.csv --label 4 --no-header --out bare.h5")
    cli("prepare table --source bare.csv --label 4 --no-header --chunks 1 --out rows.h5")
    np.testing.assert_equal(read_part("rows.h5"), read_part(prepared(chunks=1).path))
    cltool.train("ranpac", "table", stream="bare.h5", out="run", settings={"method.width": 128})
    FRAME.drop(columns="state").to_csv("new.csv", index=False, header=False)
    assert [cltool.predict("run", name).counts for name in ("bare.csv", "new.csv")] == [
        {"high": 30, "low": 30}
    ] * 2


@pytest.mark.parametrize("block", [50, 2**23])
@pytest.mark.parametrize(("separator", "closed"), [("\t", True), (",", True), (",", False)])
@pytest.mark.parametrize("trailing", [False, True])
def test_a_stray_quote_is_named_by_its_line(separator, closed, trailing, block, monkeypatch):
    monkeypatch.setattr("cltool.data.tables.delimited.BLOCK_CHARACTERS", block)
    lines = FRAME.assign(note="ok").to_csv(index=False, sep=separator).splitlines()
    lines[11] = lines[11].replace("ok", '"loud at night')
    lines[40] += ' 5"' * closed
    Path("table.txt").write_text((separator * trailing + "\n").join(lines))
    with pytest.raises(InputError, match=r"Line 12 .* quote"):
        prepared("table.txt", drop="note")


@pytest.mark.parametrize("block", [50, 2**23])
def test_quoted_lines_and_inch_marks_are_values(block, monkeypatch):
    monkeypatch.setattr("cltool.data.tables.delimited.BLOCK_CHARACTERS", block)
    text = FRAME.assign(note=["one, two\n\nthree", 'a "b"', "INCH"] * 20).to_csv(index=False)
    Path("notes.csv").write_text(text.replace("INCH", 'pipe 5"'))
    assert prepared("notes.csv", drop="note", chunks=1).digest == prepared(chunks=1).digest


def test_a_given_split_is_kept_and_its_val_part_is_never_trained_on():
    frame = FRAME.assign(level=np.arange(60) + 0.5, part=["Train"] * 30 + ["val"] * 10 + ["test"] * 20)
    stream = prepared(frame, split="part")
    assert [(each.train, each.validation, each.test) for each in stream.domains] == [(40, 10, 20)]
    levels = read_part(stream.path)[0][:, 0]
    assert (levels[:30].max(), levels[30:].min(), levels.max()) == (29.5, 30.5, 39.5)
    results = cltool.train(
        "er", "table", stream=stream.path, settings={"train.epochs": 1, "train.batch_size": 10}
    )
    assert (results.steps, results.validation_acc is None) == (3, False)
    assert stream.domains[0].is_split_given
    for parts, message in (
        (["train", "other"], "'other' in the column 'part'"),
        (["test"] * 2, "never trained"),
    ):
        with pytest.raises(InputError, match=message):
            prepared(FRAME.assign(part=parts * 30), split="part")
