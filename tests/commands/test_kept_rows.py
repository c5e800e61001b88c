"""A run of --keep-rows scores old domains, takes corrections, and erases one person."""

import numpy as np
import pandas as pd
import pytest
from helpers import killed_at_each_rename, snapshot
from own_data import month, run_on, save, stored_bytes

import cltool
from cltool import InputError
from cltool.storage.run import Run

KEEP = {"train.keep_rows": True}


def orders(number, rows=200):
    """Return a month of 40 customers. Only customer 123 has the plan `unique`."""
    customers = 100 + np.arange(rows) % 40
    days = pd.date_range(f"2025-{number:02}-01", periods=25).repeat(rows // 25)
    return month(number, rows).assign(
        day=days, customer=customers, plan=np.where(customers == 123, "unique", "usual")
    )


def trained(table, out="run", **flags):
    return run_on(table, time="day", every="month", out=out, settings=KEEP, **flags)


def answers(run="run"):
    return cltool.predict(run, orders(6, 50), proba=True)


def test_old_domains_are_scored_on_rows_that_the_scored_model_has_not_learned(cli):
    noise = [month(n, 300).assign(y=np.random.default_rng(n).integers(2, size=300)) for n in range(3)]
    cli(f"prepare table --source {save(noise[0], 'a.csv')} {save(noise[1], 'b.csv')} --label y --out s.h5")
    assert "keeps all real rows" in cli("train auto --stream s.h5 --keep-rows --out run").stderr
    result = cltool.update("run", noise[2], max_forgetting=30, no_default_gates=True)
    assert (result.saved, result.measured_at) == (True, [3, 3, 3])
    assert 40 < result.acc < 60
    assert cltool.evaluate("run").matrix == result.matrix
    assert cltool.inspect("run").rows == 900


def test_gates_on_all_domains_outlast_a_month_that_began_with_three_rows_and_a_correction():
    trained(orders(1))
    gates = {"max_forgetting": 15, "min_acc": 80, "at_least": {"gain.acc": -20}}
    corrected = orders(1)[:4].assign(y=lambda table: 1 - table.y)
    for rows in pd.concat([orders(2), orders(3)[:3]]), orders(3)[3:], pd.concat([corrected, orders(4)]):
        result = cltool.update("run", rows, **gates)
        assert result.saved
    assert None not in [result.matrix[number][number] for number in range(4)]


def test_a_gate_on_forgetting_stops_an_update_that_overturns_the_old_domains():
    run_on(month(0), month(1), settings=KEEP)
    flipped = month(2, 1200).assign(y=lambda table: 1 - table.y)
    assert not cltool.update("run", flipped, max_forgetting=5, no_default_gates=True).saved


@pytest.mark.parametrize(
    "flags", [{}, {"group": "customer"}, {"categorical": "customer"}, {"numeric": "customer"}], ids=str
)
@pytest.mark.slow_after(2)
def test_erasing_a_person_gives_the_model_that_never_had_them(flags, cli):
    table = pd.concat(map(orders, (1, 2)))
    trained(table, **flags)
    trained(table[table.customer != 123], out="never", **flags)
    assert cli("forget run --where Customer=123 --json").json["rows"] == 10
    pd.testing.assert_frame_equal(answers(), answers("never"), check_exact=True)
    data = stored_bytes("run")
    assert b"unique" not in data
    assert not any(value.tobytes() in data for value in table.a[table.customer == 123].to_numpy(np.float32))
    assert (cltool.inspect("run").rows, cltool.evaluate("run").measured_at) == (390, [2, 2])


def test_an_erased_person_stays_out_of_an_export_and_of_what_was_set_aside(caplog):
    trained(orders(1))
    cltool.update("run", orders(2))
    cltool.rollback("run")
    cltool.forget("run", where={"customer": 123})
    assert b"unique" not in stored_bytes("run")
    export = pd.concat(map(orders, (1, 2)))
    assert cltool.update("run", export).joined == []
    assert "Left out 10 rows with a value" in caplog.text
    assert b"unique" not in stored_bytes("run")
    assert cltool.update("run", export[export.customer == 123]).joined == ["2025-01", "2025-02"]


def test_an_erasure_that_is_killed_happens_whole_or_not_at_all(monkeypatch):
    run_on(orders(1, 100).drop(columns="day"), settings=KEEP)
    kills = killed_at_each_rename(monkeypatch, lambda: cltool.forget("run", where="customer=123"))
    assert {cltool.predict("run", orders(2)).to_json() for _ in kills} - {
        cltool.predict("run", orders(2)).to_json()
    }
    assert cltool.inspect("run").rows == 98


def test_what_cannot_be_erased_is_refused_with_the_remedy(cli):
    trained(orders(1), drop="idle")
    run_on(orders(1), out="default")
    before = snapshot("run")
    refusals = {
        "default --where customer=123": "--keep-rows",
        "run --where customer=999": "Nothing was erased",
        "run --where idle=1": "--group",
        "run --where a=tall": "column of numbers",
        "run --where customer": "COLUMN=VALUE",
        "run --where costumer=1": "customer",
        "run 2025-01 --where customer=123": "Name the domain",
    }
    for arguments, words in refusals.items():
        assert words in cli(f"forget {arguments}", exits=2).stderr
    assert snapshot("run") == before
    assert (
        "blend" in cli(f"train er --source {save(month(0))} --set stream.label=y --keep-rows", exits=2).stderr
    )


def test_corrected_labels_replace_the_old_ones_in_an_export_of_any_order():
    old = pd.concat(map(orders, (1, 2)), ignore_index=True)
    right = old.assign(y=old.y.mask(old.index % 20 == 0, 1 - old.y))
    trained(old)
    trained(pd.concat([right, orders(3)]), out="right")
    export = pd.concat([right[50:], right[:50:20], orders(3)]).sample(frac=1, random_state=0)
    result = cltool.update("run", export)
    assert (result.saved, result.joined, result.new_domains) == (True, ["2025-01", "2025-02"], ["2025-03"])
    pd.testing.assert_frame_equal(answers(), answers("right"), check_exact=True)
    assert not cltool.update("run", export).saved
    assert not cltool.update("run", orders(3).assign(y=lambda table: 1 - table.y)).passed


def test_rows_that_repeat_by_nature_are_new_unless_their_ids_tell_otherwise():
    def coarse(seed):
        return month(seed, 200)[["a", "y"]].round().assign(order_id=1000 * seed + np.arange(200))

    run_on(coarse(1), settings=KEEP)
    changed = coarse(1)[:5].assign(y=lambda table: 1 - table.y)
    result = cltool.update("run", pd.concat([changed, coarse(1)[100:], coarse(2)]), name="next")
    assert (result.joined, cltool.inspect("run").domains[1].keeps[0][:11]) == (["m1"], "all its 200")


def test_forget_samples_turns_it_into_a_run_without_rows():
    trained(table := orders(1))
    cltool.forget("run", samples=True)
    cltool.update("run", orders(2))
    assert cltool.inspect("run").rows == 0
    assert not any(value.tobytes() in stored_bytes("run") for value in table.a.to_numpy(np.float32))


def test_runs_merge_only_if_both_keep_their_rows_and_can_then_erase_a_person():
    for number, (out, settings) in enumerate({"one": KEEP, "two": KEEP, "default": None}.items(), 1):
        run_on(orders(number).drop(columns="day"), out=out, settings=settings)
    with pytest.raises(InputError, match=r"train\.keep_rows"):
        cltool.merge(["one", "default"], out="run")
    assert cltool.merge(["one", "two"], out="run").acc > 85
    assert cltool.forget("run", where="customer=123").rows == 10


def test_an_id_finds_old_rows_that_are_too_few_to_stand_out_from_chance():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.integers(0, 14, (1900, 4)), columns=list("abcd"))
    table = table.assign(id=table.index, y=table.a + table.b > 13)
    run_on(table[:1000], settings=KEEP)
    cltool.update("run", table[900:], name="next", no_default_gates=True)
    assert [domain.train + domain.test for domain in Run("run").manifest.domains] == [1000, 900]


def test_the_validation_rows_of_a_tiny_update_are_not_learned():
    def site(sides, y):
        return pd.DataFrame(
            {"site": "A", "x": np.random.default_rng(len(sides)).random(len(sides)), "y": y, "part": sides}
        )

    run_on(
        site(["train"] * 60 + ["val"] * 20 + ["test"] * 20, np.linspace(0, 1, 100)),
        settings=KEEP,
        target="y",
        domain="site",
        split="part",
    )
    tiny = site(["train"] * 2 + ["val"] * 6, [0.5] * 2 + [1000] * 6)
    assert cltool.update("run", tiny, no_default_gates=True).saved
    assert cltool.predict("run", tiny, as_frame=True).iloc[:, -1].max() < 2
