"""What a run holds, and what is left after forget, --replace and merge."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, killed_at_each_rename, snapshot
from hub_models import reviews, text_encoder
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from own_data import month, readings, run_on, save, stored_bytes, table_run

import cltool
from cltool import InputError


def values_in(data, table):
    return sum(value.tobytes() in data for value in table[["a", "b"]].to_numpy(np.float32))


def answers(run):
    return cltool.predict(run, month(99, 50), proba=True)


def arrays_in(run):
    return {
        path.relative_to(run): data for path, data in snapshot(run).items() if path.suffix == ".safetensors"
    }


@pytest.mark.parametrize("method", ["auto", "udil-plus"])
@pytest.mark.slow_after(1)
def test_a_default_run_holds_no_row_no_extreme_and_no_rare_name(method, cli):
    first, second = month(0), month(1)
    first.loc[0, ["a", "region"]], second.loc[:8, "region"] = (-4321.5, "ann@example.org"), "bob@example.org"
    quick = "" if method == "auto" else "--set train.steps=20"
    cli(f"train {method} --source {save(first)} --set stream.label=y --out run {quick}")
    cli(f"update run {save(second)} --no-default-gates")
    cli("export run --by-name --out run/model.onnx")
    data = stored_bytes("run", "home")
    assert values_in(data, pd.concat([first, second])) == 0
    assert not any(secret in data for secret in (b"example.org", b"4321.5", np.float32(-4321.5).tobytes()))
    assert cli("inspect run --json").json["rows"] == 0


def test_the_features_of_a_finished_default_run_leave_the_cache():
    text_encoder()
    stream = cltool.prepare("table", source=reviews(0), label="mood", text="review", out="reviews.h5").path
    cltool.train("auto", stream=stream, out="run", settings={"model.encoder": "Tiny-Bert"})
    assert cltool.evaluate("run").acc > 85
    assert not list(Path("home").rglob("*.npz"))


def test_a_method_that_keeps_real_samples_says_so_once_and_inspect_counts_every_copy(cli):
    save(readings(1))
    line = "train er --source table.csv --set stream.label=state --set train.steps=5"
    line += " --set train.keep_test=20 --out run"
    assert ["real training" in cli(line).stderr for _ in range(2)] == [True, False]
    cltool.update("run", readings(2), no_default_gates=True)
    before = cltool.inspect("run")
    assert before.rows == 2 * 20 + 108 + 200
    assert "20 real test samples" in cli("inspect run").stdout
    cltool.rollback("run")
    after = cltool.inspect("run")
    assert (after.rows, [(place.folder, place.rows) for place in after.set_aside]) == (
        before.rows,
        [("undone", 220)],
    )


@pytest.mark.parametrize("run", ["sketches", "ranpac"])
def test_one_command_erases_the_rows_of_a_stored_run_and_keeps_its_model(run, monkeypatch, cli):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/released/0.3.0-more", "old"))
    before, rows = (
        cltool.predict(run, "site4.csv").predictions,
        pd.read_csv("sites.csv")[["level", "drift"]].to_numpy(np.float32),
    )
    assert cltool.inspect(run).rows >= sum(row.tobytes() in stored_bytes(run) for row in rows) > 30
    cli(f"forget {run} --samples")
    assert cltool.predict(run, "site4.csv").predictions == before
    assert cltool.update(run, "site4.csv").measured_at == [3, 3, 3, 4]
    assert cltool.inspect(run).rows == sum(row.tobytes() in stored_bytes(run) for row in rows) == 0


def peculiar(seed):
    """With a class, a category and a range of its own."""
    table = month(seed, 150).assign(a=lambda rows: rows.a * seed, region=f"secret{seed}")
    return table.assign(y=np.where(table.b > 1, -seed, table.y))


@settings(
    max_examples=4,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
    derandomize=True,
)
@given(
    place=st.integers(0, 2),
    in_stream=st.integers(1, 3),
    seeds=st.sets(st.integers(10, 90), min_size=2, max_size=2),
)
def test_runs_that_differ_in_one_domain_are_equal_once_both_have_forgotten_it(place, in_stream, seeds):
    for run, seed in zip(("one", "other"), seeds, strict=True):
        shutil.rmtree(run, ignore_errors=True)
        months = [peculiar(seed) if number == place else month(number, 150) for number in range(3)]
        run_on(*months[:in_stream], out=run)
        for number in range(in_stream, 3):
            cltool.update(run, months[number], name=f"m{number + 1}", no_default_gates=True)
        assert cltool.forget(run, f"m{place + 1}").exact
        assert b"secret" not in stored_bytes(run)
    pd.testing.assert_frame_equal(answers("one"), answers("other"), check_exact=True)
    assert arrays_in("one") == arrays_in("other")
    assert cltool.evaluate("one").matrix == cltool.evaluate("other").matrix


def test_forget_reaches_what_is_set_aside_and_the_data_can_come_again(cli):
    save(month(0), "m1.csv"), save(peculiar(11), "m2.csv")
    cli("prepare table --source m1.csv m2.csv --label y --out m.h5")
    for _ in range(2):
        cli("train auto --stream m.h5 --out run --force")
        cltool.update("run", month(3), name="m3")
    cltool.update("run", month(4), name="m4"), cltool.rollback("run")
    cli("forget run m2")
    assert b"secret" not in stored_bytes("run")
    assert "Not counted, as forgotten: 'm2'" in cli("eval run").stdout
    assert cltool.rollback("run", to="m2").undone == ["m3"]
    again = cltool.update("run", "m2.csv", no_default_gates=True)
    assert (again.saved, again.domains, again.forgotten) == (True, ["m1", "m2"], [])


def test_a_run_that_has_forgotten_its_only_domain_says_so_and_learns_anew():
    run_on(month(0))
    cltool.forget("run", "m1")
    with pytest.raises(InputError, match="no domain left"):
        answers("run")
    assert cltool.update("run", month(1)).acc > 85


def test_a_network_forgets_the_names_that_only_that_domain_had():
    run_on(month(0), peculiar(11), method="er")
    assert not cltool.forget("run", "m2").exact
    assert (b"secret" in stored_bytes("run"), b"EU" in stored_bytes("run")) == (False, True)


@pytest.mark.parametrize("name", ["m1", "m2"])
@pytest.mark.slow_after(1)
def test_replacing_leaves_no_trace_of_what_was_there(name):
    for run, seed in (("one", 11), ("other", 12)):
        run_on(*(peculiar(seed) if own == name else month(5) for own in ("m1", "m2")), out=run)
        replaced = cltool.update(run, month(7), name=name, replace=True)
        assert (replaced.saved, replaced.domains, replaced.forgotten) == (True, ["m1", "m2"], [])
    assert arrays_in("one") == arrays_in("other")


def test_corrected_labels_replace_a_networks_domain(cli):
    table_run()
    save(readings(2).assign(state=lambda rows: rows.state.mask(rows.index < 4, "low")))
    assert "--replace" in cli("update run table.csv", exits=2).stderr
    result = cli("update run table.csv --replace --name 2 --json").json
    assert (result["domains"][-1], result["forgotten"]) == ("2", ["2 (replaced at 3)"])


def test_a_replacement_that_misses_a_gate_or_is_killed_happens_whole_or_not_at_all(monkeypatch):
    run_on(month(0, 150), peculiar(11))
    before, arrays = answers("run").to_json(), arrays_in("run")

    def replace(**gates):
        return cltool.update("run", month(7, 150), name="m2", replace=True, **gates)

    assert (replace(at_least={"new.acc": 101}).saved, arrays_in("run")) == (False, arrays)
    seen = {answers("run").to_json() for _ in killed_at_each_rename(monkeypatch, replace)}
    assert seen == {before, answers("run").to_json()}


def test_merge_joins_sites_whose_columns_categories_and_classes_differ(cli):
    north, south = month(0, 600), peculiar(2)[["y", "region", "idle", "b", "a"]]
    run_on(north, out="north"), run_on(south, out="south")
    before = snapshot("north") | snapshot("south")
    merged = cli("merge north south --out all --json").json
    assert (merged["domains"], snapshot("north") | snapshot("south")) == (["north/m1", "south/m1"], before)
    assert min(cltool.evaluate("all", rows, include_known=True).acc for rows in (month(3), south)) > 80
    assert not cltool.update("all", north).saved
    assert cltool.update("all", month(4)).saved
    assert "holds another run" in cli("merge north south --out all", exits=2).stderr


def test_merge_names_what_does_not_fit(cli):
    run_on(month(0, 100), out="one")
    others = {
        "only one has the column(s) 'idle'": {"table": month(1, 100).drop(columns="idle")},
        "'idle' holds numbers in one and categories": {"table": month(1, 100).assign(idle="x")},
        "the number 'y'": {"table": month(1, 100), "target": "y"},
        "learned with er": {"table": month(1, 100), "method": "er"},
    }
    for number, (cause, options) in enumerate(others.items()):
        run_on(options.pop("table"), out=f"other{number}", **options)
        assert cause in cli(f"merge one other{number} --out all", exits=2).stderr
    assert "different runs" in cli("merge one one --out all", exits=2).stderr
    assert not Path("all").exists()
