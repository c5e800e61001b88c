from pathlib import Path

import pytest
from own_data import readings, save, table_run

import cltool


@pytest.mark.parametrize("target", ["run", "run.h5"])
def test_new_data_needs_no_labels_and_is_near_only_its_own_site(target, cli):
    table_run(rows=600)
    save(readings(2, rows=600, seed=1).drop(columns="state"))
    near = cli(f"divergence {target} --against table.csv --max 0.5 --json").json
    assert (near["domains"], near["nearest"]) == (["1", "2"], "2")
    assert near["divergence"][0] > 1.8
    assert near["lower"][1] <= near["divergence"][1] <= near["upper"][1]
    save(readings(9))
    assert (
        "Gate --max 0.5: missed" in cli(f"divergence {target} --against table.csv --max 0.5", exits=3).stdout
    )


def test_kept_samples_stand_in_for_a_stream_that_is_gone(cli):
    table_run(rows=600)
    table_run(settings={"train.keep_test": 0}, out="bare")
    Path("run.h5").unlink()
    Path("bare.h5").unlink()
    far, near = cltool.divergence("run", against=save(readings(2, seed=1))).divergence
    assert far > 1.8 > 0.7 > near
    assert "--stream" in cli("divergence bare --against table.csv", exits=2).stderr


def test_a_gate_needs_data_and_data_needs_rows(cli):
    table_run()
    assert "--against" in cli("divergence run --max 1", exits=2).stderr
    assert "3 sample(s)" in cli(f"divergence run --against {save(readings(1, rows=3))}", exits=2).stderr


def test_eval_by_class(cli):
    frame = readings(1, rows=200, classes=("a", "b", "b", "c"))
    frame = frame.assign(level=(frame.state != "a") * 10.5, drift=1.5, shift="day")
    stream = cltool.prepare("table", source=save(frame), label="state").path
    cltool.train("ranpac", "table", stream=stream, out="run", settings={"method.width": 16})
    result = cli("eval run --json").json
    assert (result["classes"], result["confusion"]) == (["a", "b", "c"], [[10, 0, 0], [0, 20, 0], [0, 10, 0]])
    assert (result["acc"], result["recall"]) == (75, [100, 100, 0])
    assert result["balanced_acc"] == pytest.approx(200 / 3)
    assert ["c", "0.00", "undefined", "0", "10", "0"] in [
        line.split() for line in cli("eval run").stdout.splitlines()
    ]
