"""New data against a run that has only synthetic rows: changes of shape count, and the calendar does not."""

import numpy as np
import pandas as pd
import pytest
from own_data import run_on, save

import cltool
from cltool.analysis.trees import tree_divergence


def sensors(seed, rows=600):
    """`echo` follows `pressure` closely. The rest has what synthetic rows blur: rounding and rare values."""
    random = np.random.default_rng(seed)
    pressure = random.normal(50, 10, rows)
    return pd.DataFrame(
        {
            "pressure": pressure.round(1),
            "echo": (pressure + random.normal(0, 1, rows)).round(1),
            "flow": random.normal(size=rows).round(2),
            "count": random.geometric(0.03, rows),
            "mode": 1,
            "part": [f"part {number}" for number in random.zipf(1.5, rows) % 60],
            "y": (pressure + random.normal(0, 5, rows) > 50).astype(int),
        }
    )


def test_every_change_of_shape_is_seen_and_its_columns_are_named():
    run_on(sensors(0, 1200))
    new = sensors(1)
    for honest in (new, new[:100]):
        found = cltool.divergence("run", against=honest, max=0.3)
        assert (found.passed, found.columns_behind) == (True, [])
    changes = [
        ({"flow": 0.0}, 1.9, {"flow"}),
        ({"flow": np.nan}, 1.9, {"flow"}),
        ({"flow": new.flow.where(new.index % 3 == 0)}, 1.2, {"flow"}),
        ({"flow": new.flow * 6}, 1, {"flow"}),
        ({"flow": new.flow / 6}, 1, {"flow"}),
        ({"mode": 1 + new.flow}, 1.9, {"mode"}),
        ({"part": None}, 1.5, {"part"}),
        ({"flow": 0.0, "count": 20}, 1.9, {"flow", "count"}),
        ({"echo": new.echo.to_numpy()[::-1]}, 0.9, {"echo", "pressure"}),
    ]
    for change, least, names in changes:
        found = cltool.divergence("run", against=new.assign(**change), max=least)
        assert (found.passed, set(found.columns_behind)) == (False, names), found


@pytest.mark.parametrize("method", ["auto", "er"])
def test_a_stuck_sensor_misses_the_gate_which_names_it(method, cli):
    run_on(sensors(0), method=method)
    save(sensors(1, 100).assign(flow=0.0))
    said = cli("divergence run --against table.csv --max 1", exits=3)
    assert "The columns behind the divergence: 'flow'" in said.stdout
    assert "the data differs from 'm1' in 'flow'" in said.stderr
    first, second = (cli("divergence run --against table.csv --json").json for _ in range(2))
    assert (first["columns_behind"], first["space"], first) == (["flow"], "inputs", second)


def test_time_that_passes_is_no_drift_and_a_longer_delay_is():
    def snapshot(seed, taken, delay=3):
        random = np.random.default_rng(seed)
        taken = pd.Timestamp(taken)
        ordered = taken - pd.to_timedelta(random.integers(20, 30, 400), "D")
        return sensors(seed, 400).assign(
            day=taken,
            joined=pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(20, size=400), "D"),
            ordered=ordered,
            shipped=ordered + pd.to_timedelta(random.poisson(delay, 400), "D"),
        )

    run_on(
        pd.concat([snapshot(0, "2025-02-01 06:00"), snapshot(1, "2025-03-01 06:00")]),
        time="day",
        every="month",
    )
    assert cltool.divergence("run", against=snapshot(2, "2025-05-01 09:00"), max=0.35).passed
    delayed = cltool.divergence("run", against=snapshot(2, "2025-05-01 06:00", delay=12), max=1)
    assert not delayed.passed
    assert all("shipped" in name for name in delayed.columns_behind)


def test_a_new_site_is_no_drift():
    run_on(pd.concat([sensors(0).assign(site="north"), sensors(1).assign(site="south")]), domain="site")
    for site in ("west", "north"):
        found = cltool.divergence("run", against=sensors(2).assign(site=site))
        assert max(found.divergence) < 0.3
        assert "site" not in [column.name for column in found.columns]


@pytest.mark.parametrize(("rows", "passes"), [(59, False), (60, True)])
def test_a_small_domain_is_too_small_however_many_synthetic_rows_it_has(rows, passes):
    run_on(sensors(0, rows))
    assert cltool.divergence("run", against=sensors(1), max=1.5).passed == passes


@pytest.mark.parametrize(("spread", "least", "most"), [(1, 0, 0.2), (2, 1.5, 2)])
def test_trees_see_the_spread_of_many_features(spread, least, most):
    random = np.random.default_rng(0)
    old, new = (random.normal(0, deviation, (2, 400, 300)) for deviation in (1, spread))
    assert least <= tree_divergence(list(old), list(new), [], 800).divergence.value <= most
