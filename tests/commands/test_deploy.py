import csv
import json
import sys
from io import StringIO
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import snapshot
from own_data import QUICK, image_stream, readings, save, table_run

import cltool


def test_predict_writes_a_row_for_each_input_in_order_across_chunks(cli, monkeypatch):
    table_run()
    frame = readings(2, rows=450, seed=1)
    save(frame[["shift", "drift", "level"]].rename(columns=str.upper))
    whole = cli("predict run table.csv --proba").stdout
    monkeypatch.setattr("cltool.data.tables.delimited.BLOCK_CHARACTERS", 1000)
    assert cli("predict run table.csv --proba --out p.csv --json").json["counts"] == {"high": 225, "low": 225}
    result = pd.read_csv("p.csv")
    pd.testing.assert_frame_equal(result, pd.read_csv(StringIO(whole)), atol=1e-5)
    assert list(result) == ["row", "prediction", "confidence", "p_high", "p_low"]
    assert (result.row.tolist(), result.prediction.tolist()) == (list(range(1, 451)), frame.state.tolist())
    np.testing.assert_array_equal(result.confidence, result[["p_high", "p_low"]].max(axis=1))
    assert cli("predict run table.csv --json").json["predictions"][1]["prediction"] == "low"


def test_predict_loses_nothing_and_names_a_fault(cli):
    table_run()
    Path("p.csv").write_text("mine")
    save(readings(1))
    assert "--force" in cli("predict run table.csv --out p.csv", exits=2).stderr
    assert "the data itself" in cli("predict run table.csv --out table.csv --force", exits=2).stderr
    save(readings(1).drop(columns="level"))
    cli("predict run table.csv --out p.csv --force", exits=2)
    failed = cli("predict run table.csv", exits=2)
    assert ("no column 'level'" in failed.stderr, failed.stdout, Path("p.csv").read_text()) == (
        True,
        "",
        "mine",
    )


def test_class_names_stay_text_and_an_unknown_category_is_a_gap(cli):
    classes = ("=1+1", "-1", 'a,"b"')
    table_run(classes=classes)
    save(readings(1, rows=3, classes=classes).assign(shift="dawn"))
    result = cli("predict run table.csv")
    assert [row[1] for row in csv.reader(StringIO(result.stdout))] == ["prediction", "'=1+1", "-1", 'a,"b"']
    assert "'dawn' in 'shift'" in result.stderr


def assert_onnx_agrees(x, data):
    session = onnxruntime.InferenceSession("model.onnx")
    expected = pd.DataFrame(cltool.predict("run", data, proba=True).predictions)
    names, confidence, p = session.run(["prediction", "confidence", "probabilities"], {"inputs": x})
    assert names.tolist() == expected.prediction.tolist()
    np.testing.assert_allclose(np.column_stack([confidence, p]), expected.iloc[:, 2:], atol=1e-4)
    assert session.run(None, {"inputs": x[:1]})[0].tolist() == names[:1].tolist()


@pytest.mark.parametrize("method", ["udil-plus", "ranpac"])
def test_onnxruntime_agrees_with_predict_on_a_table(method, cli):
    frame = readings(1, classes=("größer", "low"))
    frame.loc[::7, "drift"] = frame.loc[::5, "shift"] = None
    stream = cltool.prepare("table", source=save(frame), label="state").path
    settings = QUICK | {"train.steps": 10, "model.leak": 0.1}
    cltool.train(method, "table", stream=stream, out="run", settings=settings)
    cltool.update("run", save(readings(2, classes=("low", "new")).assign(shift="weekend")))
    cli("export run --out model.onnx")
    assert b"network.py" not in Path("model.onnx").read_bytes()
    facts = onnxruntime.InferenceSession("model.onnx").get_modelmeta().custom_metadata_map
    frame.loc[:3, "level"] = [1e30, -1e30, np.nan, 0]
    frame.loc[9, "shift"] = "weekend"
    codes = {name: code for code, name in enumerate(json.loads(facts["categories"])["shift"])}
    x = frame.assign(shift=frame["shift"].map(codes))[json.loads(facts["columns"])]
    assert_onnx_agrees(x.to_numpy(np.float32), save(frame))


def test_onnxruntime_agrees_with_predict_on_images(small_backbone):
    settings = QUICK | small_backbone | {"model.resolution": 24, "train.steps": 5}
    cltool.train("er", "images", stream=image_stream(), out="run", settings=settings)
    exported = cltool.export("run", out="model.onnx")
    names = [row["file"] for row in cltool.predict("run", "photos/indoors").predictions]
    assert names[:3] == ["blue/0.png", "blue/1.png", "blue/2.png"]
    feed = cltool.onnx_inputs(onnxruntime.InferenceSession("model.onnx"), "photos/indoors")
    assert (list(feed), list(feed["inputs"].shape)) == (["inputs"], [len(names), *exported.shape])
    assert_onnx_agrees(feed["inputs"], "photos/indoors")
    with pytest.raises(cltool.InputError, match="--id is for a run on a table"):
        cltool.predict("run", "photos/indoors", id="file")


def test_an_export_does_not_name_a_forgotten_domain():
    table = pd.concat([readings(1).assign(site="east"), readings(2).assign(site="westerly")])
    cltool.train(source=table, settings={"stream.label": "state", "stream.domain": "site"}, out="run")
    cltool.forget("run", "westerly")
    cltool.export("run", out="model.onnx")
    assert b"westerly" not in Path("model.onnx").read_bytes()
    assert onnxruntime.InferenceSession("model.onnx").get_modelmeta().custom_metadata_map["domain"] == "east"


def test_a_missing_extra_names_its_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "pip install '.[onnx]'" in cli("export run --out model.onnx", exits=2).stderr


def test_a_model_by_name_has_an_input_for_each_column(cli):
    frame = readings(1).rename(columns={"drift": "confidence"}).assign(line=[101, 102, 103] * 50)
    frame = frame.assign(inputs=np.where(frame.state == "low", "TRUE", "FALSE"))
    frame.loc[::4, "level"], frame.loc[::9, "line"], frame.loc[::5, "shift"] = -200, np.nan, "unknown"
    frame.astype({"line": "Int64"}).to_csv("table.csv", index=False)
    flags = "--categorical line --missing -200 --missing unknown"
    cli(f"prepare table --source table.csv --label state {flags} --out s.h5")
    cltool.train("er", "table", stream="s.h5", out="run", settings=QUICK | {"train.steps": 10})
    inputs = cli("export run --out model.onnx --by-name --json").json["inputs"]
    session, table = onnxruntime.InferenceSession("model.onnx"), pd.read_csv("table.csv")
    assert [each.name for each in session.get_inputs()] == [
        "level",
        "confidence (input)",
        "shift",
        "line",
        "inputs",
    ]
    assert list(inputs.values()) == [each.name for each in session.get_inputs()]
    feed = cltool.onnx_inputs(session, table)
    names, _, p = session.run(None, feed)
    expected = pd.DataFrame(cltool.predict("run", "table.csv", proba=True).predictions)
    assert names.tolist() == expected.prediction.tolist()
    np.testing.assert_allclose(p, expected.iloc[:, 3:], atol=1e-4)


@pytest.mark.parametrize(
    "line",
    [
        "prepare table --source sites.csv --label state --out sites.csv",
        "prepare table --source . --label state --out sites.csv",
        "predict run sites.csv --out run.h5",
        "export run --out run/run.json",
        "report run --out run/checkpoints/001/record.json",
    ],
)
def test_no_output_may_be_an_input(line, cli):
    table_run(settings={"train.steps": 1})
    before = snapshot(".")
    for force in ("", " --force"):
        assert "the data itself" in cli(line + force, exits=2).stderr
    assert snapshot(".") == before
