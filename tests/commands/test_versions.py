"""history, rollback and forget."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import METHOD_NAMES, ROOT, killed_at_each_rename, snapshot
from own_data import readings, save, table_run

import cltool
from cltool import InputError
from cltool.config.registry import METHODS


def update(site, **options):
    return cltool.update("run", save(readings(site), f"site{site}.csv"), **options)


def events():
    return [(event.event, event.domain) for event in cltool.history("run").events]


def predictions():
    return cltool.predict("run", save(readings(7), "other.csv"), proba=True).predictions


def rows_stored(site):
    """How many of a site's rows lie in any file of the run."""
    stored = b"".join(file.read_bytes() for file in Path("run").rglob("*") if file.is_file())
    return sum(row.tobytes() in stored for row in readings(site)[["level", "drift"]].to_numpy(np.float32))


def test_history_lists_versions_rejections_rollbacks_and_erasures_in_order(cli):
    table_run()
    update(3, at_least={"new.acc": 101})
    update(3, at_least={"new.acc": 50})
    cltool.rollback("run")
    cltool.forget("run", 1)
    update(4)
    assert events() == [
        ("learned", "1"),
        ("learned", "2"),
        ("rejected", "site3"),
        ("learned", "site3"),
        ("rolled_back", "site3"),
        ("forgot", "1"),
        ("learned", "site4"),
    ]
    listed = json.loads(cli("history run --json").stdout)["events"]
    assert [event["gates"][0]["passed"] for event in listed[2:4]] == [False, True]
    assert [event["time"] for event in listed] == sorted(event["time"] for event in listed)
    assert "--at-least new.acc=101: missed" in cli("history run").stdout


def test_a_rollback_restores_the_version_to_the_bit_and_the_update_can_be_repeated(cli):
    table_run()
    update(3)
    before, results = snapshot("run/checkpoints"), Path("run/results.json").read_text()
    first = update(4), update(5)
    assert "Undid 'site4', 'site5'" in cli("rollback run --to SITE3").stdout
    assert (snapshot("run/checkpoints"), Path("run/results.json").read_text()) == (before, results)
    assert update(4).matrix == first[0].matrix


def test_what_repeated_rollbacks_undo_is_set_aside_and_comes_back():
    table_run()
    update(3), update(4)
    before = predictions()
    cltool.rollback("run"), cltool.rollback("run")
    assert cltool.history("run").domains == ["1", "2"]
    shutil.copytree("run/undone", "run", dirs_exist_ok=True)
    assert (cltool.history("run").domains, predictions()) == (["1", "2", "site3", "site4"], before)


def test_a_copy_over_an_older_copy_serves_the_version_that_the_history_names():
    table_run()
    update(3)
    shutil.copytree("run", "serve")
    cltool.rollback("run")
    shutil.copytree("run", "serve", dirs_exist_ok=True)
    assert cltool.predict("serve", readings(7)).equals(cltool.predict("run", readings(7)))
    assert cltool.update("serve", readings(4), name="4").domains == ["1", "2", "4"]


def test_where_names_are_numbers_a_position_is_not_taken_for_one(cli):
    table_run(sites=(3, 7, 12))
    before = snapshot("run")
    cli("forget run 2", exits=2), cli("rollback run --to 2", exits=2)
    assert snapshot("run") == before


def test_starting_again_sets_a_run_aside_whose_description_is_damaged():
    table_run()
    update(3)
    before = sorted(snapshot("run/checkpoints").values())
    Path("run/run.json").write_text("{")
    cltool.train("er", stream="run.h5", out="run", settings={"train.steps": 2}, force=True)
    assert sorted(snapshot("run/replaced-1/checkpoints").values()) == before


def test_a_rollback_into_the_stream_can_be_updated_or_trained_on():
    trained = table_run(sites=(1, 2, 3))
    with pytest.raises(InputError, match="no update to undo"):
        cltool.rollback("run")
    assert cltool.rollback("run", to=1).undone == ["2", "3"]
    assert table_run(sites=(1, 2, 3)).matrix == trained.matrix
    cltool.rollback("run", to="1")
    updated = update(4)
    assert updated.domains == ["1", "site4"]
    assert cltool.evaluate("run").matrix == table_run(sites=(1, 2, 3)).matrix == updated.matrix


def test_a_killed_rollback_has_happened_whole_or_not_at_all(monkeypatch):
    table_run()
    update(3), update(4)
    seen = []
    for _ in killed_at_each_rename(monkeypatch, lambda: cltool.rollback("run", to=2)):
        seen.append((cltool.evaluate("run").learned, events()[-1][0], update(5).learned))
    assert set(seen) == {(4, "learned", 5), (2, "rolled_back", 3)}


def test_a_killed_forget_leaves_a_sound_run_and_is_finished_by_repeating_it(monkeypatch):
    table_run(settings={"memory.policy": "reservoir"})
    before, kills = predictions(), 0
    for _ in killed_at_each_rename(monkeypatch, lambda: cltool.forget("run", 1)):
        assert predictions() == before
        cltool.forget("run", 1)
        assert rows_stored(1) == 0
        kills += 1
    assert kills > 5


REPLAYING = [name for name in METHOD_NAMES if hasattr(METHODS.find(name).load(), "move_slots")]


@pytest.mark.parametrize(
    ("method", "policy"),
    [
        *(
            pytest.param(name, "balanced", marks=[] if name == "udil-plus" else pytest.mark.slow)
            for name in REPLAYING
        ),
        ("derpp", "reservoir"),
        ("ranpac", "balanced"),
    ],
)
@pytest.mark.slow_after(1)
def test_forget_erases_one_domain_and_the_run_lives_on(method, policy):
    table_run(method, settings={"memory.policy": policy, "train.steps": 10, "train.keep_test": 1000})
    update(3, no_default_gates=True)
    before, others = predictions(), (rows_stored(1), rows_stored(3))
    assert rows_stored(2) >= 30
    assert "weights still hold" in cltool.forget("run", "2").remains[0]
    assert (rows_stored(2), (rows_stored(1), rows_stored(3)), predictions()) == (0, others, before)
    assert not list(Path("run").rglob("rows-2*"))
    result = update(4, no_default_gates=True, min_acc=0, at_most={"worst.forgetting": 100})
    assert (result.saved, result.forgotten, result.matrix[-1][1]) == (True, ["2"], None)
    assert (
        result.acc
        == cltool.evaluate("run").acc
        == pytest.approx(np.nanmean(np.array(result.matrix[-1], float)))
    )


@pytest.mark.parametrize("policy", ["balanced", "reservoir"])
def test_a_run_that_has_forgotten_everything_can_still_learn(policy):
    table_run("derpp", sites=[1], settings={"memory.policy": policy})
    cltool.forget("run", 1)
    assert (rows_stored(1), cltool.evaluate("run").acc) == (0, None)
    assert update(2).acc == 100


def test_forget_reaches_a_replaced_run_and_every_command_still_works(cli):
    table_run(sites=(1, 2, 3))
    update(4)
    cli("train er --preset table --stream run.h5 --out run --force --set train.steps=5")
    assert "still holds its samples" in cli("forget run 1").stdout
    assert rows_stored(1) == 0
    assert cltool.divergence("run", over_time=True).domains == ["2", "3"]
    assert cltool.divergence("run", against="site4.csv").divergence[0] is None
    assert "forgot" in cltool.report("run", format="html").text


def test_ranpac_drops_old_training_state_and_keeps_every_model():
    table_run("ranpac")
    results = [update(site) for site in range(3, 7)]
    assert [file.parent.name for file in sorted(Path("run").rglob("training*"))] == [
        "000",
        "003",
        "004",
        "005",
        "006",
    ]
    assert cltool.evaluate("run").matrix == results[-1].matrix
    assert cltool.history("run").rollback_to == ["site3", "site4", "site5"]
    with pytest.raises(InputError, match="no longer has its training state"):
        cltool.rollback("run", to=2)
    cltool.rollback("run", to="site3")
    assert update(4).matrix == results[1].matrix


def test_a_run_of_0_2_0_has_a_history_gates_forget_and_rollback(monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/released/0.2.0", "old"))
    Path("updated").rename("run")
    assert events() == [("learned", "2025-01"), ("learned", "2025-02"), ("learned", "march")]
    assert cltool.update("run", "march.csv", at_least={"gain.acc": -100, "worst.test_rows": 1}).passed
    cltool.forget("run", "2025-01")
    assert not list(Path("run").rglob("test-1*"))
    assert cltool.rollback("run", to="2025-02").undone == ["march"]
    assert cltool.update("run", "march.csv", at_least={"acc": 0}).saved
