"""With no gate named, an update stops a month whose pipeline broke, and lets drift and noise through."""

import numpy as np
import pytest
from own_data import month, run_on, save

import cltool


def shuffled(values):
    return np.random.default_rng(0).permutation(values)


def sales(seed, rows=400):
    return month(seed, rows).assign(y=lambda table: (50 + 10 * table.a + 3 * table.b + table.y).round(2))


def grades(seed, rows=400):
    return month(seed, rows).assign(y=lambda table: np.digitize(table.a, [-0.5, 0.5]))


def shops(seed, rows=400):
    return month(seed, rows).assign(
        channel=np.random.default_rng(seed).choice(["web", "shop"], rows), b=lambda table: 100 + table.b
    )


TABLES = {"classes": month, "grades": grades, "number": sales, "shops": shops}
BROKEN = {
    "flipped": ("classes", "labels", lambda rows: rows.assign(y=1 - rows.y)),
    "shuffled": ("classes", "signal", lambda rows: rows.assign(y=shuffled(rows.y))),
    "one label for all": ("classes", "labels", lambda rows: rows.assign(y=0)),
    "like columns swapped": ("classes", "columns", lambda rows: rows.assign(a=rows.b, b=rows.a)),
    "a column in other units": ("classes", "columns", lambda rows: rows.assign(b=1000 * rows.b)),
    "recoded in a circle": ("grades", "labels", lambda rows: rows.assign(y=(rows.y + 1) % 3)),
    "two of three exchanged": ("grades", "labels", lambda rows: rows.assign(y=rows.y.replace({0: 1, 1: 0}))),
    "in cents": ("number", "scale", lambda rows: rows.assign(y=100 * rows.y)),
    "in thousands": ("number", "scale", lambda rows: rows.assign(y=rows.y / 1000)),
    "the other sign": ("number", "labels", lambda rows: rows.assign(y=-rows.y)),
    "a shuffled number": ("number", "signal", lambda rows: rows.assign(y=shuffled(rows.y))),
    "unlike columns swapped": ("shops", "columns", lambda rows: rows.assign(idle=rows.b, b=rows.idle)),
    "categories swapped": (
        "shops",
        "columns",
        lambda rows: rows.assign(region=rows.channel, channel=rows.region),
    ),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("CLTOOL_HOME", str(folder / "home"))
        for name, table in TABLES.items():
            run_on(table(0, 800), out=name, **{"target" if name == "number" else "label": "y"})
    return folder


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_month_is_stopped(runs, fault):
    table, gate, spoil = BROKEN[fault]
    update = cltool.update(runs / table, spoil(TABLES[table](1)), dry_run=True)
    assert f"default.{gate}" in [gate.name for gate in update.gates if not gate.passed and gate.reason]


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.slow_after(1)
def test_drift_and_small_months_pass(runs, table):
    drifted = TABLES[table](1).assign(idle=lambda rows: rows.idle + 3, a=lambda rows: rows.a + 0.3)
    for rows in (drifted, *(TABLES[table](seed, 15) for seed in range(2, 6))):
        assert cltool.update(runs / table, rows, dry_run=True).passed


def test_a_new_domain_that_the_old_model_cannot_predict_passes_once_it_can_be_learned(runs):
    elsewhere = month(1).assign(a=lambda rows: rows.a + 50, y=lambda rows: (rows.idle > 0).astype(int))
    assert cltool.update(runs / "classes", elsewhere, dry_run=True).passed


def test_the_command_says_why_and_how_to_override(cli):
    run_on(month(0), method="ranpac")
    save(month(1).assign(y=lambda rows: 1 - rows.y))
    said = cli("update run table.csv", exits=3).stderr
    assert "'0' and '1' look exchanged" in said
    assert "--no-default-gates" in said
    assert cli("update run table.csv --no-default-gates --json").json["gates"] == []
