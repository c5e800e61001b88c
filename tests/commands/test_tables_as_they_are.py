"""Tables of stores, dates and weights, through the commands and with their defaults."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from helpers import ROOT
from hub_models import reviews, text_encoder
from own_data import QUICK, save

import cltool
from cltool import InputError
from cltool.estimators import ContinualRegressor
from cltool.plugin import register_model
from cltool.runs.loaded_run import LoadedRun

MONTHLY = {"time": "day", "every": "month"}
LEVELS = {"east": 150, "north": 100, "7": 120, "west": 200}


def trained(table, out="run", method="auto", settings=None, **flags):
    flags = flags if "label" in flags else flags | {"target": "y"}
    stream = cltool.prepare("table", source=save(table, "history.csv"), out=f"{out}.h5", **flags).path
    return cltool.train(method, stream=stream, out=out, settings=settings, device="cpu")


def predicted(table, run="run"):
    return cltool.predict(run, save(table, "asked.csv"), as_frame=True).prediction.to_numpy()


def error(table, run="run"):
    return np.abs(predicted(table.drop(columns="y"), run) - table.y).mean()


def weekly_sales(*months, stores=20):
    """Each store has a level of its own, which an offer raises."""
    days = pd.date_range("2024-01-05", periods=26, freq="7D")
    random = np.random.default_rng(0)
    store = np.tile(np.arange(stores), len(days))
    offer = random.integers(0, 2, len(store))
    y = random.uniform(20, 120, stores)[store] + 10 * offer + random.normal(size=len(store))
    table = pd.DataFrame({"day": days.repeat(stores), "store": store, "offer": offer, "y": y.round(2)})
    return table.assign(store="shop-" + table.store.astype(str))[table.day.dt.month.isin(months)]


def bare_sales(*months):
    return weekly_sales(*months).drop(columns="offer")


def store_rows(*stores, rows=80, seed=0):
    """Only `store` tells a row's level."""
    random = np.random.default_rng(seed)
    store = np.repeat(stores, rows)
    p, noise = random.normal(size=(2, len(store))).round(3)
    return pd.DataFrame({"p": p, "store": store, "y": [LEVELS[name] for name in store] + 5 * p + noise})


def daily_rows(start, days, seed=0):
    random = np.random.default_rng(seed)
    day = pd.date_range(start, periods=days).repeat(8)
    return pd.DataFrame({"day": day, "p": random.normal(size=len(day)).round(3)})


@pytest.mark.parametrize("is_numbered", [False, True])
def test_stores_that_start_with_one_month_beat_their_own_means(is_numbered):
    def sales(*months):
        table = weekly_sales(*months)
        return table.assign(store=table.store.str[5:]) if is_numbered else table

    trained(sales(1), **MONTHLY)
    for month in (2, 3):
        assert cltool.update("run", save(sales(month))).domain == f"2024-0{month}"
    april = sales(4)
    means = april.store.map(sales(1, 2, 3).groupby("store").y.mean())
    assert error(april) < (april.y - means).abs().mean()


def test_the_next_month_of_a_bare_panel_is_new_and_its_history_is_known():
    trained(bare_sales(1, 2, 3), **MONTHLY)
    scored = cltool.evaluate("run", save(bare_sales(4)))
    assert (scored.rows, scored.known_rows) == (80, 0)
    scored = cltool.evaluate("run", save(bare_sales(1, 2, 3, 4)))
    assert (scored.rows, scored.known_rows) == (80, 260)


def test_a_growing_export_of_a_bare_panel_adds_only_its_new_month():
    trained(bare_sales(1, 2, 3), **MONTHLY)
    assert not cltool.update("run", save(bare_sales(2))).saved
    assert cltool.update("run", save(bare_sales(1, 2, 3, 4).sort_values("store"))).new_domains == ["2024-04"]
    april = LoadedRun.open("run").manifest.domains[-1]
    assert april.train + april.test == 80


def test_a_period_is_replaced_and_learned_again_by_its_own_name():
    months = ["2024-01", "2024-02", "2024-03"]
    trained(bare_sales(1, 2, 3), **MONTHLY)
    corrected = save(bare_sales(2).eval("y = y + 1"), "corrected.csv")
    replaced = cltool.update("run", corrected, replace=True)
    assert (replaced.saved, replaced.domains) == (True, months)
    cltool.forget("run", "2024-01")
    again = cltool.update("run", save(bare_sales(1)))
    assert (again.saved, again.domains, again.forgotten) == (True, months, [])
    with pytest.raises(InputError, match="2024-04"):
        cltool.update("run", save(bare_sales(4)), replace=True)


def test_a_site_is_replaced_and_learned_again_by_its_own_name_or_its_files():
    trained(store_rows("7", "east"), domain="store")
    corrected = store_rows("7", seed=1).assign(store="07")
    assert cltool.update("run", save(corrected), replace=True).domains == ["7", "east"]
    cltool.forget("run", "7")
    assert cltool.update("run", save(corrected)).domains == ["7", "east"]
    cltool.update("run", save(store_rows("north", seed=2)), name="spring")
    replaced = cltool.update("run", save(store_rows("north", seed=3), "spring.csv"), replace=True)
    assert replaced.domains == ["7", "east", "spring"]
    assert cltool.update("run", save(store_rows("east", seed=4)), name="autumn").domain == "autumn"
    with pytest.raises(InputError, match="Choose one with --name"):
        cltool.update("run", save(store_rows("east", seed=5)), replace=True)
    assert error(store_rows("7", "east", "north", seed=6)) < 4


def test_every_way_to_predict_uses_the_site():
    trained(store_rows("east", "north", "7"), domain="store")
    fresh = store_rows("east", "north", "7", rows=10, seed=1)
    answers = predicted(fresh)
    assert error(fresh) < 4
    assert cltool.evaluate("run", save(fresh)).mae == pytest.approx(error(fresh), abs=1e-2)
    respelled = fresh.replace({"east": "EAST", "north": "North", "7": "007"})
    assert predicted(respelled) == pytest.approx(answers)
    estimator = ContinualRegressor.load("run")
    assert estimator.predict(fresh[["p", "store"]]) == pytest.approx(answers, abs=1e-2)
    assert estimator.predict(fresh[["p"]], domains=fresh.store) == pytest.approx(answers, abs=1e-2)

    unplaced = predicted(fresh.drop(columns="store"))
    assert predicted(fresh.assign(store="west")) == pytest.approx(unplaced)
    assert np.abs(unplaced - 125).max() < 40

    def by_onnx(feed, by_name):
        cltool.export("run", out=f"{by_name}.onnx", by_name=by_name, force=True)
        return onnxruntime.InferenceSession(f"{by_name}.onnx").run(["prediction"], feed)[0]

    p = fresh.p.to_numpy(np.float32)
    sites = LoadedRun.open("run").manifest.inputs.columns[1].categories
    for stores, expected in ((fresh.store, answers), (pd.Series([""] * len(p)), unplaced)):
        codes = stores.map({site: code for code, site in enumerate(sites)}).to_numpy(np.float32)
        assert by_onnx({"inputs": np.stack([p, codes], 1)}, False) == pytest.approx(expected, abs=1e-2)
        assert by_onnx({"p": p, "store": stores.to_numpy(object)}, True) == pytest.approx(expected, abs=1e-2)


def test_dates_and_a_site_are_inputs_enough():
    def takings(store, start="2025-01-01", days=120):
        day = pd.date_range(start, periods=days)
        return pd.DataFrame({"day": day, "store": store, "y": LEVELS[store] + 30 * (day.day_of_week == 5)})

    history = pd.concat([takings("east"), takings("north")])
    trained(history, domain="store")
    assert cltool.update("run", save(pd.concat([history, takings("west")]))).new_domains == ["west"]
    may = pd.concat(takings(store, "2025-05-01", 14) for store in ("east", "north", "west"))
    assert error(may) < 4
    assert cltool.evaluate("run", save(may)).known_rows == 0
    with pytest.raises(InputError, match="no column left"):
        trained(history.drop(columns="day"), out="other", domain="store")


def test_texts_and_a_site_are_inputs_enough():
    def ratings(store, seed):
        table = reviews(0, 80, seed=seed)
        return table.assign(store=store, y=LEVELS[store] + 10 * (table.pop("mood") == "good"))

    text_encoder()
    history = pd.concat([ratings("east", 0), ratings("north", 1)])
    trained(history, settings={"model.encoder": "Tiny-Bert"}, domain="store", text="review")
    assert cltool.update("run", save(ratings("west", 2))).saved
    fresh = pd.concat(ratings(store, 3) for store in ("east", "north", "west"))
    assert error(fresh) < 5
    assert np.abs(predicted(fresh[["review"]]) - 155).max() < 60


def test_a_run_of_0_4_0_gains_the_site_at_its_next_update(monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/released/0.4.0-more", "old"))
    assert not any(column.is_domain for column in LoadedRun.open("classes").manifest.inputs.columns)
    assert cltool.update("classes", "site4.csv").saved
    site = LoadedRun.open("classes").manifest.inputs.columns[-1]
    assert (site.is_domain, site.categories) == (True, ["site1", "site2", "site3", "site4"])


def test_a_train_command_of_0_4_0_reads_its_source_as_it_did(monkeypatch):
    """That release made three inputs of a date, and took the stores' numbers for a quantity."""
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/released/0.4.0-dated", "old"))
    settings = {"stream.target": "y", "stream.time": "day"}
    for _ in ("paused", "finished"):
        assert cltool.train(source="sales.csv", out="paused", settings=settings).complete
    assert not list(Path("../home").rglob("*.h5"))
    save(pd.read_csv("sales.csv").eval("y = y + 1"), "sales.csv")
    with pytest.raises(InputError, match="is not the stream"):
        cltool.train(source="sales.csv", out="paused", settings=settings)


def test_the_day_of_the_month_is_learned():
    def takings(table):
        return table.assign(y=100 + 60 * table.day.dt.day.isin([1, 2, 15, 16]) + 5 * table.p)

    trained(takings(daily_rows("2025-01-01", 120)), **MONTHLY)
    assert error(takings(daily_rows("2025-05-01", 31, seed=1))) < 5


def test_the_time_between_two_dates_is_learned():
    def orders(table, seed):
        age = np.random.default_rng(seed).integers(0, 700, len(table))
        return table.assign(joined=table.day - pd.to_timedelta(age, "D"), y=(age < 300).astype(int))

    trained(orders(daily_rows("2025-01-01", 90), 0), label="y", **MONTHLY)
    assert cltool.evaluate("run", save(orders(daily_rows("2025-04-01", 30, seed=1), 1))).acc > 90


def test_an_adopted_model_gets_its_columns_beside_dates():
    def own():
        model = torch.nn.Linear(2, 2)
        model.load_state_dict({"weight": torch.tensor([[0.0, 0], [9, 0.1]]), "bias": torch.zeros(2)})
        return model

    def orders(start, seed):
        table = daily_rows(start, 40, seed)
        return table.assign(sent=table.day + pd.Timedelta(days=2), y=(table.p > 0).astype(int))

    register_model("own", columns=["p", "sent (weekday)"], classes=["0", "1"])(own)
    stream = cltool.prepare("table", source=orders("2025-01-01", 0), label="y", out="s.h5", **MONTHLY).path
    cltool.adopt("er", "table", model="own", stream=stream, out="run", settings=QUICK, device="cpu")
    assert LoadedRun.open("run").manifest.inputs.shape == (7,)
    march = orders("2025-03-01", 1)
    expected = 1 / (1 + np.exp(-9 * march.p - 0.1 * march.sent.dt.day_of_week))
    assert cltool.predict("run", march, proba=True).p_1.tolist() == pytest.approx(expected.tolist(), abs=1e-4)
    with pytest.raises(InputError, match="no value in 'sent'"):
        cltool.predict("run", march.drop(columns="sent"))
    assert cltool.update("run", march, device="cpu").saved


def survey(seed, rows=300):
    """Half the rows have the value 100 and count nine times as much as the others, which have 0."""
    random = np.random.default_rng(seed)
    is_heavy = random.random(rows) < 0.5
    p, noise = random.normal(size=(2, rows)).round(3)
    return pd.DataFrame({"p": p, "w": 1 + 8 * is_heavy, "y": 100 * is_heavy + noise})


def test_weights_change_what_is_learned_and_the_scores():
    trained(survey(0), weight="w")
    trained(survey(0), out="plain", drop="w")
    fresh = survey(1)
    answers = predicted(fresh)
    assert answers.mean() == pytest.approx(90, abs=6)
    assert predicted(fresh, "plain").mean() == pytest.approx(50, abs=10)
    errors = (answers - fresh.y).abs()
    assert cltool.evaluate("run", save(fresh)).mae == pytest.approx(np.average(errors, weights=fresh.w), 1e-3)
    assert cltool.evaluate("run", save(fresh.drop(columns="w"))).mae == pytest.approx(errors.mean(), 1e-3)
    assert cltool.update("run", save(survey(2))).saved
    assert predicted(fresh).mean() == pytest.approx(90, abs=6)


def test_kept_test_rows_keep_their_weights():
    results = trained(survey(0), settings={"train.keep_test": 100}, weight="w")
    Path("run.h5").unlink()
    assert cltool.evaluate("run").mae == pytest.approx(results.mae, 1e-4)
    assert cltool.update("run", save(survey(1))).matrix[-1][0] < 30  # it is 50 where all rows count alike


def test_a_network_refuses_weights_by_name():
    with pytest.raises(InputError, match=r"\ber\b.*weight"):
        trained(survey(0), method="er", weight="w")
