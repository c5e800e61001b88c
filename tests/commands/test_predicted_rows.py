"""What `predict` writes beside a prediction, and for rows and columns that are not as in training."""

import csv
from io import StringIO
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from own_data import demand, month, run_on, save

import cltool
from cltool import InputError


def lines(text):
    return list(csv.DictReader(StringIO(text)))


def test_an_id_is_copied_as_it_was_written_across_blocks(cli, monkeypatch):
    run_on(month(0).assign(order_id=range(400)))
    table = month(1, 300).assign(order_id=[f"{n:06}" for n in range(300)], a="1.50", row="NA")
    table["key"] = ["", "=1+1", "1e5", "12345678901234567890", 'a,"b"', "x\x1by"] * 50
    monkeypatch.setattr("cltool.data.tables.delimited.BLOCK_CHARACTERS", 1000)
    monkeypatch.setattr("cltool.model.MAX_BATCH_OUTPUTS", 14)
    result = cli(f"predict run {save(table)} --id order_id --id KEY --id a --id row")
    written = pd.DataFrame(lines(result.stdout))
    assert list(written) == ["row", "order_id", "KEY", "a", "row (input)", "prediction", "confidence"]
    assert written.order_id.tolist() == table.order_id.tolist()
    assert written.KEY.tolist() == ["", "'=1+1", "1e5", "12345678901234567890", 'a,"b"', r"x\x1by"] * 50
    assert (set(written.a), set(written["row (input)"])) == ({"1.50"}, {"NA"})
    assert "new column" not in result.stderr
    plain = pd.DataFrame(lines(cli("predict run table.csv").stdout))
    pd.testing.assert_frame_equal(written[list(plain)], plain)
    assert "Did you mean 'order_id'?" in cli("predict run table.csv --id orderid", exits=2).stderr


def test_a_typed_id_joins_with_its_table():
    run_on(month(0))
    keys = pd.array([2**62 + 1, None, 7], "Int64")
    table = month(1, 3).assign(key=keys, uuid=[UUID(int=n).bytes for n in (1, 2, 255)], code="007")
    result = cltool.predict("run", table, id=["key", "uuid", "code"])
    pd.testing.assert_series_equal(result.key, table.key)
    assert (result.uuid[2], result.code[0]) == (UUID(int=255).hex, "007")
    assert cltool.predict("run", table.set_index("code"), id="code").code.tolist() == ["007"] * 3


def test_a_long_id_keeps_its_digits_in_a_column_of_floats():
    run_on(month(0))
    table = month(1, 3).assign(key=[123456789012, None, 2.5])
    cltool.predict("run", table, id="key", out="out.csv")
    assert [line["key"] for line in lines(Path("out.csv").read_text())] == ["123456789012", "", "2.5"]


def test_a_reason_shows_the_value_as_it_was_written(cli):
    def priced(seed):
        return demand(seed).assign(price=lambda rows: rows.price.map("${:.2f}".format))

    run_on(priced(0), target="sales")
    table = priced(1)[:20].assign(shift=["day", "=night"] * 10)
    written = lines(cli(f"predict run {save(table.drop(columns='drift'))} --absent drift --explain 3").stdout)
    assert list(written[0])[2:4] == ["reason_1", "effect_1"]
    for line, row in zip(written, table.itertuples(), strict=True):
        values = {line[f"reason_{rank}"]: line[f"value_{rank}"] for rank in (1, 2, 3)}
        assert values == {"price": row.price, "shift": row.shift.replace("=", "'="), "drift": ""}


@pytest.mark.parametrize("form", ["csv", "xlsx", "parquet", "jsonl", "frame"])
def test_an_empty_row_keeps_its_line_and_gets_no_prediction(form, caplog):
    run_on(month(0))
    table = month(1, 4).assign(key=["a", None, "c", "d"]).drop(columns="y")
    table.loc[1:2, ["a", "b", "idle", "region"]] = np.nan
    save(table, "new.csv")
    table.to_excel("new.xlsx", index=False)
    table.to_parquet("new.parquet")
    table.to_json("new.jsonl", orient="records", lines=True)
    data = table if form == "frame" else f"new.{form}"
    result = cltool.predict("run", data, explain=1, as_frame=False)
    assert "1 empty row(s)" in caplog.text
    assert (result.rows, sum(result.counts.values())) == (4, 3)
    assert [row["prediction"] is None for row in result.predictions] == [False, True, False, False]
    assert set(result.predictions[1].values()) == {2, None}


def test_an_empty_first_row_does_not_stop_names_from_being_escaped(cli):
    run_on(month(0).assign(y=lambda rows: rows.y.map({0: "=no", 1: "=yes"})))
    Path("new.csv").write_text("a,b,idle,region\n,,,\n3,3,0,EU\n")
    result = cli("predict run new.csv")
    assert [line[:7] for line in result.stdout.splitlines()[1:]] == ["1,,", "2,'=yes"]
    assert "Far more values" not in result.stderr


def test_a_column_that_an_update_added_may_be_absent_and_a_first_one_may_not(caplog):
    run_on(month(0))
    assert cltool.update("run", month(1).assign(batch=["x", "y"] * 200)).saved
    caplog.clear()
    assert cltool.evaluate("run", month(2)).acc > 90
    assert "lacks the column(s) 'batch', which an update added" in caplog.text
    assert "Far more values" not in caplog.text
    as_missing = cltool.predict("run", month(2).assign(batch=None))
    pd.testing.assert_frame_equal(cltool.predict("run", month(2)), as_missing)
    with pytest.raises(InputError, match="no column 'idle'"):
        cltool.predict("run", month(2).drop(columns="idle"))
