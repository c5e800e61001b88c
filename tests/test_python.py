"""DataFrames in place of files, and the estimators for scikit-learn."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import snapshot
from hub_models import reviews, text_encoder
from own_data import QUICK, demand, month, readings, save, table_run
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import cltool
from cltool import ContinualClassifier, ContinualRegressor, InputError
from cltool.data.tables.source import Tables
from cltool.runs.loaded_run import LoadedRun
from cltool.storage.run import Run

SMALL = {"methods.ranpac.width": 128, "train.steps": 25, "train.lr": 0.01, "model.width": 32}


def test_a_dataframe_gives_what_its_file_does():
    table = pd.concat([readings(1).assign(site=1), readings(2).assign(site=2)])
    of_frame, of_file = (
        cltool.prepare("table", source=each, label="state", domain="site") for each in (table, save(table))
    )
    assert of_frame.digest == of_file.digest
    settings = QUICK | {"stream.label": "state", "stream.domain": "site"}
    assert cltool.train("er", "table", source=table, out="run", settings=settings).acc == 100
    new = readings(3).set_index(np.arange(150)[::-1] * 2)
    path = save(new, "new.csv")
    assert cltool.evaluate("run", new).acc == cltool.evaluate("run", path).acc
    assert (
        cltool.divergence("run", against=new).divergence == cltool.divergence("run", against=path).divergence
    )
    said = cltool.predict("run", new)
    pd.testing.assert_frame_equal(said, cltool.predict("run", path, as_frame=True).set_axis(new.index))
    assert cltool.update("run", new).saved
    assert not cltool.update("run", path).saved


def test_each_row_of_a_dataframe_gets_an_answer_and_other_objects_a_message():
    table_run()
    rows = readings(1, 3).drop(columns="state")
    rows.loc[1] = None
    assert cltool.predict("run", rows).row.tolist() == [1, 2, 3]
    with pytest.raises(InputError, match="not a numpy ndarray"):
        cltool.predict("run", np.zeros((2, 3)))


def unequal_to_repeated_rows(estimator):
    reason = "Repeating a row changes the random split and the synthetic rows, which a weight does not."
    return {"check_sample_weight_equivalence_on_dense_data": reason}


def needing_weights(estimator):
    checks = ["s_pandas_series", "s_not_an_array", "s_list", "s_shape", "s_not_overwritten"]
    names = [f"check_sample_weight{name}" for name in [*checks, "_equivalence_on_dense_data"]]
    names.append("check_classifiers_one_label_sample_weights")
    return dict.fromkeys(names, "This method cannot weigh rows.")


@parametrize_with_checks(
    [ContinualClassifier(), ContinualRegressor()], expected_failed_checks=unequal_to_repeated_rows
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@parametrize_with_checks(
    [ContinualClassifier("ranpac", settings=SMALL), ContinualRegressor("udil-plus", settings=SMALL)],
    expected_failed_checks=needing_weights,
)
def test_scikit_learns_checks_with_networks(estimator, check):
    check(estimator)


def test_labels_of_another_type_are_the_same_classes():
    first, second = month(0), month(1)
    estimator = ContinualClassifier().fit(*parted(first)).partial_fit(second.drop(columns="y"), second.y == 1)
    assert (estimator.classes_.tolist(), estimator.predict(second).dtype) == ([0, 1], np.int64)
    assert estimator.predict_proba(second).sum(1) == pytest.approx(1)
    flags = ContinualClassifier().fit(first.drop(columns="y"), first.y == 1)
    assert flags.predict(second).dtype == bool
    assert flags.partial_fit(second.drop(columns="y"), second.y + (second.a > 1)).classes_.tolist() == [
        0,
        1,
        2,
    ]


def test_partial_fit_learns_whatever_it_gets():
    flipped = month(1).assign(y=lambda rows: 1 - rows.y)
    estimator = (
        ContinualClassifier()
        .fit(*parted(month(0)))
        .partial_fit(*parted(flipped))
        .partial_fit(*parted(flipped))
    )
    assert estimator.results_.learned == 3


def test_partial_fit_leaves_out_an_erased_person():
    def with_people(seed):
        return month(seed, 100).assign(member=np.arange(100) % 5)[["a", "b", "member", "y"]]

    cltool.train(source=with_people(0), settings={"stream.label": "y"}, out="run", keep_rows=True)
    cltool.forget("run", where="member=3")
    ContinualClassifier.load("run").partial_fit(*parted(with_people(1))).save("later")
    assert [domain.train + domain.test for domain in Run("later").manifest.domains] == [80, 80]


def test_partial_fit_leaves_out_an_erased_site_unless_it_comes_alone():
    table = sites("north", "south", "west")
    x = table[["a", "b"]]
    ContinualClassifier().fit(x[:120], table.y[:120], table.site[:120]).save("run")
    cltool.forget("run", "north")
    ContinualClassifier.load("run").partial_fit(x, table.y, domains=table.site).save("among others")
    ContinualClassifier.load("run").partial_fit(x[:60], table.y[:60], domains=table.site[:60]).save("alone")
    assert remembered_sites("among others") == {"south", "west"}
    assert remembered_sites("alone") == {"north", "south"}


def remembered_sites(run):
    return {summary.site for summary in LoadedRun.open(run).state.remembered}


def test_estimators_in_threads_give_what_they_give_in_turn():
    def fitted(seed):
        return (
            ContinualClassifier("er", settings=SMALL, random_state=seed)
            .fit(*parted(month(0)))
            .predict_proba(month(1))
        )

    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(list(pool.map(fitted, range(3))), list(map(fitted, range(3))))


def parted(table):
    return table.iloc[:, :-1], table.iloc[:, -1]


def test_an_estimator_touches_no_disk_until_it_saves_a_run_that_the_command_line_continues(cli):
    estimator = ContinualClassifier("udil-plus", settings=QUICK, random_state=0)
    for site in (1, 2):
        estimator.partial_fit(*parted(readings(site)))
    assert estimator.score(*parted(readings(1, seed=1))) == 1
    assert not list(Path().iterdir())
    estimator.save("run")
    assert cltool.evaluate("run").matrix == estimator.results_.matrix
    path = save(new := readings(3, classes=("high", "low", "broken")))
    assert cli(f"update run {path} --json").json["saved"]
    with pytest.raises(InputError, match="holds another run"):
        estimator.save("run")
    loaded = pickle.loads(pickle.dumps(ContinualClassifier.load("run")))
    assert loaded.classes_.tolist() == ["broken", "high", "low"]
    in_memory = estimator.partial_fit(*parted(new)).predict_proba(new)
    assert loaded.predict_proba(new) == pytest.approx(in_memory)
    assert in_memory[:, 0] == pytest.approx(cltool.predict("run", new, proba=True).p_broken, abs=1e-5)
    before = snapshot("run")
    loaded.partial_fit(*parted(readings(4)))
    assert snapshot("run") == before
    loaded.save("run")
    assert len(cltool.history("run").domains) == 4
    with pytest.raises(InputError, match="with a target"):
        ContinualRegressor.load("run")


def test_in_a_pipeline_with_domains():
    table = pd.concat([demand(1), demand(2, scale=2)]).drop(columns="shift")
    pipeline = make_pipeline(StandardScaler(), ContinualRegressor(random_state=0))
    pipeline.fit(*parted(table), continualregressor__domains=table.drift // 1)
    assert pipeline.score(*parted(table)) > 0.7
    assert pipeline[-1].results_.domains == ["1", "2"]


def sites(*names):
    return pd.concat(
        [month(seed, 60).assign(site=name) for seed, name in enumerate(names)], ignore_index=True
    )


def test_domains_are_learned_in_the_order_of_an_ordered_categorical():
    table, later = sites("low", "high", "mid"), sites("x", "y", "low", "z")[60:]
    order = pd.CategoricalDtype(["z", "y", "low", "mid", "unused", "high"], ordered=True)
    estimator = ContinualClassifier().fit(table[["a", "b"]], table.y, domains=table.site.astype(order))
    estimator.partial_fit(later[["a", "b"]], later.y, domains=later.site.astype(order))
    assert estimator.results_.domains == ["low", "mid", "high", "z", "y", "low (2)"]


def test_partial_fit_learns_no_index_but_finds_the_sites_in_it():
    table = sites("north", "south", "west").assign(nurse=["Ann", "Bob"] * 90).set_index(["site", "nurse"])
    first, later = table[:120], table[120:]
    estimator = ContinualClassifier().fit(first[["a", "b"]], first.y, domains=first.index.get_level_values(0))
    estimator.partial_fit(later[["a", "b"]], later.y).save("run")
    assert estimator.results_.domains == ["north", "south", "west"]
    assert [column.name for column in Run("run").manifest.inputs.columns] == ["a", "b", "site"]


def test_partial_fit_takes_domains_and_weights_that_fit_did_not_have_and_the_reverse():
    table = sites("north", "south")
    x, weights = table[["a", "b"]].to_numpy(), np.tile([0, 1, 2], 40)
    estimator = ContinualClassifier().fit(*parted(month(5, 60)[["a", "b", "y"]]))
    estimator.partial_fit(table[["a", "b"]], table.y, domains=list(table.site), sample_weight=weights)
    assert estimator.partial_fit(table[["a", "b"]], table.y).results_.domains[1:3] == ["north", "south"]
    weighted = ContinualClassifier().fit(x, table.y, table.site.to_numpy(), sample_weight=weights)
    weighted.partial_fit(x, table.y).save("run")
    assert [domain.train + domain.test for domain in Run("run").manifest.domains] == [40, 40, 120]
    assert ContinualClassifier.load("run").settings is None
    with pytest.raises(ValueError, match="negative weight"):
        weighted.partial_fit(x, table.y, sample_weight=-weights)


@pytest.mark.parametrize(("inputs", "column"), [(["a"], "site"), (["a", "site"], "site (domain)")])
def test_the_site_reaches_the_model_from_domains_or_from_the_frame(inputs, column, monkeypatch):
    table = sites("north", "south")
    estimator = ContinualClassifier().fit(table[inputs], table.y, domains=table.site)
    frames, read = [], Tables.read_inputs
    monkeypatch.setattr(Tables, "read_inputs", lambda data, *more: frames.append(data) or read(data, *more))
    estimator.predict(table[["a", "site"]])
    estimator.predict_proba(table[inputs], domains="south")
    assert [frame.table[column].iloc[0] for frame in frames] == ["north", "south"]


@pytest.mark.parametrize("labels", [[10, 9], [True, False], [1.0, -2.0], ["01", "1"], ["NA", "b"]])
def test_labels_keep_their_type_through_a_saved_run(labels):
    x, y = np.arange(60.0)[:, None] % 2 + np.random.default_rng(0).random((60, 1)) / 9, np.array(labels * 30)
    ContinualClassifier().fit(x, y).save("run")
    said = ContinualClassifier.load("run").predict(x)
    assert (said.tolist(), said.dtype) == (y.tolist(), y.dtype)


def test_a_class_that_is_announced_has_a_column_before_it_comes():
    estimator = ContinualClassifier()
    estimator.partial_fit(*parted(readings(1)), classes=["low", "broken", "high"])
    p = estimator.partial_fit(*parted(readings(2))).predict_proba(readings(2, 2))
    assert (estimator.classes_.tolist(), p.round().tolist()) == (
        ["broken", "high", "low"],
        [[0, 1, 0], [0, 0, 1]],
    )


def test_an_estimator_reads_text():
    text_encoder()
    settings = {"stream.text": "review", "model.encoder": "Tiny-Bert"}
    estimator = ContinualClassifier(preset="text", settings=settings).fit(*parted(reviews(0)))
    assert estimator.partial_fit(*parted(reviews(1))).score(*parted(reviews(1, seed=1))) > 0.9
    assert not Path("home").exists()


def test_partial_fit_takes_wholly_new_classes_but_not_old_ones_in_other_words():
    estimator, (x, y) = ContinualClassifier().fit(*parted(month(0, 100))), parted(month(1, 100))
    with pytest.raises(ValueError, match="None of the labels"):
        estimator.partial_fit(x, y.map({0: "no", 1: "yes"}))
    assert estimator.partial_fit(x, y + 2).classes_.tolist() == [0, 1, 2, 3]
