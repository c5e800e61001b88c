"""A default run copies no person's record, lists nobody, and confirms no guess at a row."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from own_data import month, run_on, save, stored_arrays, stored_bytes, visits

import cltool
from cltool import InputError
from cltool.runs.loaded_run import LoadedRun
from cltool.storage.run import Run

RECORD = ["born", "salary", "area"]
NO_MEMORY = {"memory.size": 0}
"""This is the default of udil-plus on a table, which the quick settings of the tests override."""


def synthetic_table(run="run"):
    """Return all synthetic rows of a run, with the names of their categories."""
    tables = []
    for summary in LoadedRun.open(run).state.summaries:
        columns = summary.synthetic_rows.inputs.columns
        table = pd.DataFrame(summary.synthetic_rows.x, columns=[column.name for column in columns])
        names = {
            own.name: table[own.name].map(dict(enumerate(own.categories)))
            for own in columns
            if own.categories
        }
        tables.append(table.assign(**names))
    return pd.concat(tables)


def copies(table, columns, run="run"):
    """Count the synthetic rows that have some real row's values in all these columns."""
    real = set(table[columns].itertuples(index=False, name=None))
    return sum(row in real for row in synthetic_table(run)[columns].itertuples(index=False, name=None))


def stored_values(values, run="run"):
    """Count the distinct `values` that stand in any array of the run."""
    arrays = [array.ravel() for array in stored_arrays(run).values() if array.dtype.kind == "f"]
    return np.isin(np.unique(values), np.concatenate(arrays)).sum()


@pytest.mark.parametrize(
    ("method", "form", "flags"),
    [
        ("auto", lambda table: table, {}),
        ("auto", lambda table: table.drop(columns="email"), {}),
        ("udil-plus", lambda table: table.drop(columns="email"), {}),
        ("auto", lambda table: table, {"group": "email"}),
        ("auto", lambda table: table.assign(email=table.email.str[:-12]), {}),
        ("auto", lambda table: table, {"target": "amount", "drop": "y"}),
    ],
    ids=["addresses", "no ID", "network", "group", "another ID", "number"],
)
@pytest.mark.slow_after(3)
def test_no_record_that_repeats_is_copied(method, form, flags):
    table = visits()
    run_on(form(table), method=method, settings=None if method == "auto" else NO_MEMORY, **flags)
    cltool.export("run", out="run/model.onnx", by_name=True)
    assert len(synthetic_table()) > 900
    assert copies(table, ["born", "salary"]) == copies(table, ["born", "area"]) == 0
    assert stored_values(table.salary) <= 1  # A threshold may lie on a value by chance, and so does a median.
    assert b"example.org" not in stored_bytes("run")
    assert cltool.evaluate("run", form(visits(seed=1))).passed


@pytest.mark.parametrize("method", ["auto", "udil-plus"])
def test_a_record_of_one_column_is_not_copied(method):
    table = visits()
    table = table[["salary", "amount", "y"]].assign(smokes=table.born % 2)
    run_on(table, method=method, settings=None if method == "auto" else NO_MEMORY)
    assert len(synthetic_table()) > 900
    assert copies(table, ["salary"]) == 0
    assert stored_values(table.salary) <= 1


def test_the_scores_of_two_test_rows_cannot_be_solved_for_their_targets():
    def staff(seed, rows):
        table = month(seed, rows)
        return table[["a", "b"]].assign(pay=50_000 + 5000 * (table.a + table.idle))

    run_on(staff(1, 400), target="pay")
    team = staff(2, 10)
    cltool.update("run", team, no_default_gates=True)
    summary = LoadedRun.open("run").state.summaries[-1]
    for scores in (summary.facts.before, summary.scores):
        assert scores.rows == 2
        solved = scores.median + scores.of_median.mae * np.array([-1, 1])
        distances = np.abs(team.pay.to_numpy()[:, None] - solved).min(axis=0)
        assert distances.min() > 1
        assert distances.max() < scores.mae / 2


def test_numbers_that_repeat_by_chance_stay_exact():
    table = visits()[["amount", "y"]]
    run_on(table := table.assign(age=np.random.default_rng(0).integers(20, 70, len(table))))
    assert copies(table, ["age"]) == len(synthetic_table())


def test_the_model_of_people_stays_accurate():
    run_on(visits().drop(columns="email"), visits(seed=1).drop(columns="email"))
    assert cltool.evaluate("run", visits(seed=2).drop(columns="email")).acc > 94


def test_the_records_of_very_few_people_are_not_copied():
    run_on(table := visits(6, 100).drop(columns="email"))
    assert copies(table, ["salary"]) == 0


def test_records_of_common_categories_are_not_copied():
    table = visits(400, 10).drop(columns="email")
    table = table.assign(area=(table.area % 20).map("area {}".format))
    run_on(table := table.assign(salary=(table.salary % 15).map("job {}".format), born=table.born // 3))
    assert synthetic_table()[RECORD].notna().mean().min() > 0.9
    assert copies(table, RECORD) == 0


def test_a_name_and_a_number_need_ten_people_however_many_rows_they_have():
    table = visits().drop(columns="email")
    rank = table.salary.rank(method="dense")
    table = table.assign(condition=np.select([rank <= 9, rank <= 19], ["of nine", "of ten"], "none"))
    run_on(table)
    assert (b"of nine" in stored_bytes("run"), b"of ten" in stored_bytes("run")) == (False, True)


def test_a_row_that_was_pasted_many_times_counts_once():
    table = month(0)
    pasted = table[:1].assign(region="only one", a=0.123456)
    run_on(pd.concat([table, *[pasted] * 30]))
    assert b"only one" not in stored_bytes("run")
    assert stored_values(np.float32([0.123456])) == 0


def test_a_sketch_of_udil_plus_describes_ten_people():
    run_on(visits(40, 50).drop(columns="email"), method="udil-plus")
    counts = [array for (_, key), array in stored_arrays("run").items() if key.endswith("parts.count")]
    assert 2 <= len(counts[-1]) <= 2 * 4


@pytest.mark.parametrize(
    ("header", "form", "kind"),
    [
        ("contact", "user{}@example.org", "group"),
        ("patient", "P{}", "unused"),
        ("Customer ID", "{}", "unused"),
        ("name", "Ann Lee{}", "unused"),
        ("store", "S{}", "category"),
    ],
)
def test_a_column_that_names_people_is_no_input_unless_it_is_asked_for(header, form, kind):
    table = visits().rename(columns={"born": "opened", "salary": "rent"})
    table[header] = [form.format(code) for code in table.pop("email").factorize()[0]]
    for flags, expected in ({}, kind), ({"categorical": header}, "category"):
        prepared = cltool.prepare("table", source=table, label="y", **flags)
        assert prepared.columns[-1].kind == expected
        assert prepared.names == ({header: 80} if expected == "category" else {})


@pytest.mark.parametrize("attribute", ["born", "Annual Salary", "patient_age"])
def test_ids_under_an_unknown_header_are_not_stored_if_their_record_is_a_persons(attribute, caplog):
    table = visits().rename(columns={"born": attribute, "salary": "rent"})
    table["ref"] = [f"case-{code}" for code in table.pop("email").factorize()[0]]
    assert cltool.prepare("table", source=table, label="y", categorical="ref").names == {"ref": 80}
    assert "too rare" not in caplog.text
    assert cltool.prepare("table", source=table, label="y").names.get("ref", 0) == 0
    assert "ignore the column(s) ref" in caplog.text.replace("'", "")
    assert "--categorical" in caplog.text


def test_a_run_and_its_export_hold_no_id_from_a_column_with_an_unknown_header():
    table = visits()
    table["ref"] = [f"case-{code}" for code in table.pop("email").factorize()[0]]
    run_on(table)
    cltool.export("run", out="run/model.onnx", by_name=True)
    assert b"case-" not in stored_bytes("run")


def test_ids_are_recognised_in_a_file_that_is_sorted_by_person(monkeypatch):
    monkeypatch.setattr("cltool.data.tables.schema.MAX_SAMPLED_CELLS", 0)
    table = visits().sort_values("email")
    table["patient_id"] = 7 * table.pop("email").factorize()[0]
    assert cltool.prepare("table", source=save(table), label="y").columns[-1].kind == "unused"


def test_the_test_groups_are_not_learned_so_that_a_later_domain_scores_them_fairly():
    random = np.random.default_rng(0)
    patients = pd.DataFrame(random.random((200, 4)), columns=list("abcd"))
    patients = patients.assign(patient=range(200), y=random.integers(0, 2, 200))  # The labels are random.
    first, second = (
        patients.loc[patients.index.repeat(10)].assign(e=random.random(2000), month=name)
        for name in ("2025-01", "2025-02")
    )
    run_on(first, domain="month", group="patient")
    (gate,) = cltool.update("run", second, at_least={"gain.acc": 0}, no_default_gates=True).gates
    assert abs(gate.value) < 15  # A model that had learned the test patients would lead by 30 points.


def test_addresses_may_have_gaps_and_be_absent_from_later_data():
    table = visits()
    run_on(table.assign(email=table.email.mask(table.index < 50)))
    assert cltool.update("run", visits(seed=1).drop(columns="email")).saved
    assert cltool.update("run", visits(3, 30, seed=2), no_default_gates=True).saved


def test_the_customers_of_a_panel_are_forecast_by_name_and_both_commands_say_so(cli):
    random = np.random.default_rng(0)
    days = pd.date_range("2025-01-01", periods=12, freq="7D").repeat(30)
    table = pd.DataFrame({"day": days, "customer": np.tile([f"C{n}" for n in range(30)], 12)})
    table = table.assign(
        price=random.random(360), y=np.tile(random.uniform(0, 99, 30), 12) + random.random(360)
    )
    assert (
        "customer: 30 names"
        in cli(f"prepare table --source {save(table)} --target y --time day --out s.h5").stdout
    )
    assert cltool.train("auto", stream="s.h5", out="run").mae < 3
    assert "customer: 30 names" in cli("inspect run").stdout
    assert cltool.inspect("run").names == {"customer": 30}


def test_a_right_guess_at_one_row_gives_the_same_output_as_a_wrong_one(caplog):
    table = month(0, 1500)
    run_on(table)
    outputs = []
    for guess in table[:1], table[:1].assign(region="NA" if table.region[0] == "EU" else "EU"):
        caplog.clear()
        outputs.append((cltool.evaluate("run", guess).known_rows, caplog.text))
    assert outputs[0] == outputs[1]
    assert sum(array.nbytes for (file, _), array in stored_arrays("run").items() if "rows-" in file) < 600
    with pytest.raises(InputError, match="All 1,500 rows"):
        cltool.evaluate("run", table[::-1])
    with pytest.raises(InputError, match="cannot tell which rows it has learned"):
        cltool.evaluate("run", table[::2])


@pytest.mark.parametrize("run", ["blend", "grouped", "network"])
def test_one_command_cleans_a_run_of_0_4_0(run, monkeypatch, cli):
    """The runs learned `visits(40)`. `grouped` had --group email, and `network` is of udil-plus."""
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/released/0.4.0-people", "old"))
    table = visits(40)
    accuracy = cltool.evaluate(run, visits(seed=1)).acc
    assert copies(table, RECORD, run) > 100
    assert "a hash of each row" in cltool.inspect(run).domains[0].keeps[1]
    cli(f"forget {run} --samples")
    assert copies(table, ["born", "salary"], run) == 0
    assert stored_values(table.salary, run) <= 1
    assert not any(key == "slots" for _, key in stored_arrays(run))
    assert cltool.evaluate(run, visits(seed=1)).acc > accuracy - 3
    assert not cltool.update(run, table).saved
    assert cltool.update(run, visits(seed=1), no_default_gates=True).saved
    assert b"example.org" not in stored_bytes(run)


def test_cleaning_erases_the_hash_of_a_domain_of_a_few_rows(monkeypatch):
    monkeypatch.setattr("cltool.data.writer.MIN_DISTINCT_ROWS", 0)  # as release 0.4.0 wrote its streams
    run_on(pd.concat([month(1).assign(site="large"), month(2, 5).assign(site="small")]), domain="site")
    cltool.update("run", pd.concat([month(3).assign(site="later"), month(5, 4).assign(site="tiny")]))
    hashes = [domain.content.encode() for domain in Run("run").manifest.domains]
    assert all(hashes)
    cltool.forget("run", samples=True)
    assert [own in stored_bytes("run") for own in hashes] == [True, False, True, False]
    assert cltool.update("run", month(4).assign(site="large")).saved
