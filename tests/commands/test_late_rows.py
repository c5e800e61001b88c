"""Rows that arrive late, or in pieces, join their own period or site."""

import shutil

import numpy as np
import pandas as pd
import pytest
from own_data import month, run_on, stored_bytes

import cltool
from cltool import InputError
from cltool.storage.run import Run

MONTHS = ["2025-01", "2025-02"]
both_kinds = pytest.mark.parametrize("keeps", [False, True], ids=["default", "kept rows"])


def dated(number, rows=200, seed=0, first=1, days=25):
    dates = pd.date_range(f"2025-{number:02}-{first:02}", periods=days)
    return month([number, seed], rows).assign(day=dates[np.arange(rows) * days // rows])


def trained(keeps=False, months=(1, 2), out="run", **settings):
    table = pd.concat(map(dated, months))
    run_on(table, time="day", every="month", out=out, settings={"train.keep_rows": keeps} | settings)


def sizes(run="run"):
    return {domain.name: domain.train + domain.test for domain in Run(run).manifest.domains}


def answers(run="run"):
    return cltool.predict(run, dated(5, 50), proba=True)


@both_kinds
def test_late_rows_join_their_period_and_go_with_it(keeps):
    trained(keeps)
    trained(keeps, months=[2], out="never")
    late = [dated(1, rows, seed).assign(region="secret") for seed, rows in enumerate([40, 1], 1)]
    alone = cltool.update("run", late[0])
    assert (alone.saved, alone.domains, alone.joined, alone.new_domains) == (True, MONTHS, ["2025-01"], [])
    together = cltool.update("run", pd.concat([dated(3), late[1]]), at_least={"new.acc": 80})
    assert (together.saved, together.joined, together.new_domains) == (True, ["2025-01"], ["2025-03"])
    assert sizes() == {"2025-01": 241, "2025-02": 200, "2025-03": 200}
    assert b"secret" in stored_bytes("run")
    cltool.forget("run", "2025-01")
    cltool.update("never", dated(3))
    assert b"secret" not in stored_bytes("run")
    pd.testing.assert_frame_equal(answers(), answers("never"), check_exact=True)


@both_kinds
def test_weekly_files_fill_one_month_and_each_can_be_undone(keeps, cli):
    trained(keeps)
    weeks = [dated(3, 210, week, first=1 + 7 * week, days=7) for week in range(3)]
    seen = []
    for week in weeks:
        seen.append(answers())
        result = cltool.update("run", week, at_least={"new.acc": 80})
    assert (result.domains, result.version, result.newest.domains) == ([*MONTHS, "2025-03"], 5, ["2025-03"])
    assert result.measured_at == ([5, 5, 5] if keeps else [2, 2, 3])
    assert cltool.evaluate("run").measured_at == result.measured_at
    events = cltool.history("run").events[2:]
    assert [(own.domain, own.version, own.new > 80, own.next > 80) for own in events] == [
        ("2025-03", version, True, True) for version in (3, 4, 5)
    ]
    cli("report run --out run.html")
    assert not cltool.update("run", pd.concat([dated(2), *weeks]).sort_values("a")).saved
    for before in seen[:0:-1]:
        assert cltool.rollback("run").undone == ["2025-03"]
        pd.testing.assert_frame_equal(answers(), before)
    assert sizes()["2025-03"] == 210


def test_a_period_that_comes_late_takes_its_place_in_time():
    trained(months=(1, 3))
    trained(months=(1, 2, 3), out="in order")
    assert cltool.update("run", dated(2)).new_domains == ["2025-02"]
    pd.testing.assert_frame_equal(answers(), answers("in order"), check_exact=True)


def test_the_first_rows_of_a_new_period_wait_there_and_are_not_judged():
    trained(**{"train.aim": "recall:1=80"})
    export = pd.concat([dated(3), dated(4, 3, days=1)])
    for _ in range(2):
        result = cltool.update("run", export, at_least={"new.acc": 80})
        assert result.passed
    assert result.rare_class.threshold is not None
    assert cltool.update("run", dated(4, seed=1, first=2), no_default_gates=True).joined == ["2025-04"]
    assert sizes()["2025-04"] == 203


def test_divergence_leaves_out_a_period_that_has_only_begun(caplog):
    trained()
    cltool.update("run", pd.concat([dated(2, seed=1), dated(3, rows=1)]))
    assert cltool.divergence("run").domains == MONTHS
    assert "too few samples left of the domain '2025-03'" in caplog.text


def test_batches_too_small_for_synthetic_rows_are_refused_before_they_add_up():
    trained()
    assert cltool.update("run", dated(1, 6, seed=1)).saved
    with pytest.raises(InputError, match="--keep-rows"):
        cltool.update("run", dated(1, 6, seed=2))


def test_a_sites_first_rows_do_not_fade_as_batches_of_other_rows_join_it():
    def batch(seed, shift):
        rows = month(seed, 300).assign(site="north")
        return rows.assign(idle=rows.idle + shift, y=rows.y if shift else 1 - rows.y)

    run_on(pd.concat([batch(0, 0), month(9).assign(site="south")]), domain="site")
    for seed in range(1, 6):
        assert cltool.update("run", batch(seed, 10), no_default_gates=True).domains == ["north", "south"]
    assert min(cltool.evaluate("run", batch(7, shift)).acc for shift in (0, 10)) > 85


def test_a_broken_batch_of_a_learned_period_is_stopped():
    trained()
    broken = dated(2, 200, seed=1, first=26, days=3)
    result = cltool.update("run", broken.assign(y=np.random.default_rng(0).permutation(broken.y)))
    assert (result.saved, sizes()["2025-02"]) == (False, 200)


@pytest.mark.parametrize("method", ["auto", "er"])
def test_forgetting_a_site_takes_its_batches_of_other_names_too(method):
    run_on(pd.concat(month(n).assign(site=f"s{n}") for n in (1, 2)), domain="site", method=method)
    cltool.update("run", month(3).assign(site="s1", region="secret"), name="spring", no_default_gates=True)
    if method == "auto":
        cltool.update("run", month(4).assign(site="s1"), name="spring", no_default_gates=True)
        assert cltool.inspect("run").names["site"] == 2
    cltool.forget("run", "s1")
    assert cltool.evaluate("run").forgotten == ["s1", "spring"]
    assert b"secret" not in stored_bytes("run")


def test_a_network_says_which_domain_took_a_forgotten_periods_late_rows():
    run_on(pd.concat(map(dated, (1, 2))), time="day", every="month", method="er")
    cltool.update("run", pd.concat([dated(1, 20, seed=1), dated(3)]), no_default_gates=True)
    assert "as part of '2025-03', which stays" in " ".join(cltool.forget("run", "2025-01").remains)


def test_a_lost_version_among_joined_batches_is_noticed():
    trained()
    for seed in (1, 2):
        cltool.update("run", dated(2, 60, seed), no_default_gates=True)
    shutil.rmtree("run/checkpoints/003")
    with pytest.raises(InputError, match="is missing"):
        answers()
