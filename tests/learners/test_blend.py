"""What every model of `blend` promises: exactness, effects, export, and sense on odd data."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import load_file

from cltool.data.manifest import Column, Inputs
from cltool.learners.base import Batch
from cltool.learners.synthetic_rows import SyntheticRows
from cltool.onnx_graph import Graph
from tests.learners.made_up import (
    INPUTS,
    Driver,
    Summary,
    at_site,
    reordered,
    table,
    table_inputs,
    with_sites,
)

NAMES = ["c", "a", "b"]
SITES = ["north", "south", "new"]
RELEASED = Path(__file__).parents[1] / "released" / "0.4.0"


@pytest.fixture(scope="module", params=[0, 2, 3], ids=["numbers", "two", "three"])
def trained(request):
    """Two sites that their inputs tell apart, and rows that take every path through the model."""
    driver = Driver(with_sites(INPUTS, SITES), NAMES[: request.param], is_sequence=False)
    for code in range(2):
        x, y = table(300, code, request.param, shift=12 * code)
        x[::7, 0] = np.nan
        if not request.param:
            y += 100 * (x[:, 1] == 2)  # The shops get levels.
        driver.learn(at_site(x, code), y, SITES[code])
    x = np.vstack([table(30, 9, shift=shift)[0] for shift in (0, 12)])
    x = at_site(x, np.resize([0, 1, 2, 3, np.nan], len(x)))
    x[3, 1] = np.nan
    x[4, 1] = 4
    x[5, 0] = np.nan
    x[9, [0, 2]] = np.nan
    x[14, [0, 2]] = -50, 50
    return driver, x


def onnx_predictions(model, x, inputs):
    graph = Graph()
    output = model.onnx_nodes(graph, graph.input("x", np.float32, ["rows", x.shape[1]]), inputs)
    graph.output("y", output, np.float32, ["rows", *model(x, inputs).shape[1:]])
    session = onnxruntime.InferenceSession(graph.model().SerializeToString())
    return lambda rows: session.run(None, {"x": rows})[0]


def assert_same_arrays(first, second, but=()):
    assert first.keys() == second.keys()
    for name in first.keys() - set(but):
        np.testing.assert_array_equal(first[name], second[name], name)


def test_a_prediction_depends_on_its_own_row_and_on_names(trained):
    driver, x = trained
    together = driver(x)
    np.testing.assert_allclose(np.concatenate([driver(row[None]) for row in x]), together, atol=1e-9)
    values, inputs = reordered(x[5:, :3])
    other = driver.model(np.column_stack([values, x[5:, 3]]), with_sites(inputs, SITES))
    np.testing.assert_array_equal(other, driver(x[5:]))
    assert len(driver(x[:0])) == 0


def test_effects_add_up_to_the_prediction_less_a_constant(trained):
    driver, x = trained
    predictions = np.exp(driver(x)[:, 1]) if driver.classes else driver(x)
    effects = driver.model.effects(x, driver.inputs, np.ones(len(x), np.intp))
    assert np.ptp(predictions - effects.sum(axis=1)) < 1e-6
    assert not effects[np.isnan(x[:, 3]), 3].any()


@pytest.mark.parametrize("columns", [4, 2])
def test_onnx_gives_what_a_call_gives(trained, columns):
    driver, x = trained
    x = x[:, :columns]
    inputs = table_inputs(*driver.inputs.columns[:columns])
    exported = onnx_predictions(driver.model, x, inputs)
    for rows in x, x[:1]:
        np.testing.assert_allclose(exported(rows), driver.model(rows, inputs), rtol=1e-5, atol=1e-5)


def test_damaged_arrays_are_refused(trained):
    driver, _ = trained
    arrays = driver.fit()
    damaged = [
        name for name in arrays if name.endswith(("features", "encoding.starts", "weights", "outputs"))
    ]
    for name in damaged:
        with pytest.raises(ValueError, match="do not fit"):
            driver.learner.predictor_of(arrays | {name: arrays[name] + 1000}, driver.summaries)
    with pytest.raises(ValueError, match="do not fit"):
        driver.learner.predictor_of({"names": arrays["names"]}, driver.summaries)


@pytest.mark.parametrize("is_sequence", [True, False])
def test_the_model_has_no_trace_of_orders_or_of_forgotten_names(is_sequence):
    plain = Driver(INPUTS, ["no", "yes"], is_sequence)
    other = Driver(reordered(table(1)[0])[1], ["forgotten", "yes", "no"], is_sequence)
    for seed in range(3):
        x, y = table(150, seed)
        plain.learn(x, y)
        other.learn(reordered(x)[0], 2 - y)
    if not is_sequence:
        other.summaries.reverse()
    assert_same_arrays(plain.fit(), other.fit(), but=["names"])
    x = table(50, 9)[0]
    np.testing.assert_array_equal(plain(x), other(reordered(x)[0])[:, :0:-1])


@pytest.mark.parametrize("run", ["classes", "number"])
def test_the_arrays_of_format_4_predict_explain_export_and_can_be_fitted_again(run):
    folder = RELEASED / run / "checkpoints" / "002"
    made = SyntheticRows.from_arrays(load_file(folder / "stand-ins-2.safetensors"))
    model = Driver().learner.predictor_of(load_file(folder / "state.safetensors"), [])
    predictions = model(made.x, made.inputs)
    exported = onnx_predictions(model, made.x, made.inputs)
    np.testing.assert_allclose(exported(made.x), predictions, rtol=1e-4, atol=1e-4)
    values = np.exp(predictions[:, 0]) if made.classes else predictions
    effects = model.effects(made.x, made.inputs, np.zeros(len(made.x), np.intp))
    assert np.ptp(values - effects.sum(axis=1)) < 1e-6

    driver = Driver(made.inputs, model.classes)
    driver.summaries = [Summary(None, made.rows, made, None)]
    refitted = np.exp(driver(made.x)[:, 0]) if made.classes else driver(made.x)
    assert np.corrcoef(refitted, values)[0, 1] > 0.8


def test_summaries_without_experts_still_show_a_flip():
    driver = Driver(classes=NAMES[:2])
    for seed in range(3):
        x, y = table(300, seed)
        driver.learn(x, y if seed < 2 else 1 - y)
    driver.summaries = [replace(summary, expert=None) for summary in driver.summaries]
    assert driver.accuracy(x, 1 - y) > 0.88


def test_predicting_imports_no_library_that_only_fitting_needs():
    script = """
import sys
from safetensors.numpy import load_file
from cltool.learners.blend.learner import Blend
model = Blend(None).predictor_of(load_file(sys.argv[1]), [])
inputs = model.pooled.members[0].inputs
model(sys.modules["numpy"].zeros((1, *inputs.shape), "float32"), inputs)
assert not {"scipy", "lightgbm", "torch"} & sys.modules.keys()
"""
    subprocess.run(
        [sys.executable, "-c", script, RELEASED / "number/checkpoints/002/state.safetensors"], check=True
    )


def test_rows_count_by_their_weights():
    x, y = table(600, classes=0)
    is_heavy = np.arange(600) % 2 == 0
    driver = Driver().learn(x, y + 20 * is_heavy, weights=np.where(is_heavy, 9.0, 1))
    assert (driver(x) - y).mean() == pytest.approx(18, abs=1)
    assert driver.summaries[0].synthetic_rows.soft_labels.mean() == pytest.approx(y.mean() + 18, abs=1.5)


def test_domains_count_by_their_weights_and_the_unit_of_weights_does_not_matter():
    def fitted(unit):
        driver = Driver(is_sequence=False)
        for seed, (level, weight) in enumerate([(0, 1.0), (8, 3.0)]):
            x, y = table(200, seed, classes=0)
            driver.learn(x, y + level, weights=np.full(200, weight * unit))
        return driver

    x, y = table(300, 9, classes=0)
    for unit in 1, 1000:
        assert (fitted(unit)(x) - y).mean() == pytest.approx(6, abs=0.6)


def test_an_outlying_target_spoils_nothing():
    x, y = table(400, classes=0)
    y[5] = 9_999_999
    driver = Driver().learn(x, y).learn(*table(200, 2, classes=0))
    x, y = table(400, 1, classes=0)
    assert np.abs(driver(x) - y).mean() < 1.3


def test_a_store_that_sells_far_more_than_all_others_is_no_outlier():
    rng = np.random.default_rng(0)
    levels = np.append(20_000, rng.uniform(100, 1000, 29))
    stores = np.tile(np.arange(30), 4)
    y = levels[stores] + rng.normal(0, 5, len(stores))
    y[1] = 9_999_999
    driver = Driver(table_inputs(Column(name="store", categories=[f"store {code}" for code in range(30)])))
    driver.learn(stores[:, None], y)
    np.testing.assert_allclose(driver(np.arange(30)[:, None]), levels, atol=25)


def join(driver, x, y):
    """Add late rows, each of another named person, to the driver's only domain."""
    (earlier,) = driver.summaries
    batch = Batch(x, y, people=np.arange(len(x), dtype=np.uint64))
    made, expert = driver.learner.summarise(batch, driver.problem, earlier.synthetic_rows)
    driver.summaries = [Summary(None, earlier.rows + len(x), made, expert)]
    return driver


@pytest.mark.parametrize("rows", [1, 5])
def test_an_outlier_among_a_few_late_rows_spoils_nothing(rows):
    x, y = table(rows, 1, classes=0)
    y[0] = 99_999
    driver = join(Driver().learn(*table(400, classes=0)), x, y)
    x, y = table(400, 2, classes=0)
    assert np.abs(driver(x) - y).mean() < 1.3


@pytest.mark.parametrize(("labels", "is_learned"), [([2], False), ([2, 2, 0, 1], False), ([2, 2, 2], True)])
def test_late_rows_teach_a_new_class_only_if_three_of_them_have_it(labels, is_learned):
    x = table(len(labels), 1)[0]
    driver = join(Driver(classes=NAMES).learn(*table(200)), x, np.array(labels))
    assert (np.exp(driver(x)[0, 2]) > 1e-20) == is_learned
    assert driver.accuracy(*table(400, 2)) > 0.85


def test_predictions_of_a_target_that_is_mostly_zero_add_up():
    rng = np.random.default_rng(0)
    x = table(3000)[0]
    y = ((rng.random(3000) < 0.1 + 0.1 * (x[:, 2] > 0)) * rng.exponential(20, 3000)).astype(np.float32)
    driver = Driver().learn(x[:1500], y[:1500]).learn(x[1500:], y[1500:])
    assert driver(x).sum() == pytest.approx(y.sum(), rel=0.1)


def test_an_idle_column_far_out_of_range_changes_little_and_a_share_stays_a_share():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 4)).astype(np.float32)
    y = np.clip(0.5 + 0.3 * x[:, 0] + rng.normal(0, 0.05, 900), 0, 1).astype(np.float32)
    driver = Driver(table_inputs(*(Column(name=name) for name in "pqrs"))).learn(x[:600], y[:600])
    usual, far = (np.abs(driver(x[600:] + np.array([0, 0, 0, move])) - y[600:]).mean() for move in (0, 1e6))
    assert far < 1.25 * usual
    predictions = driver(5 * x)
    assert predictions.min() == 0 and predictions.max() == 1


@pytest.mark.parametrize("before", ["absent", "constant", "full"])
@pytest.mark.slow_after(1)
def test_it_takes_up_a_column_that_starts_to_matter(before):
    def rows(seed):
        x, y = table(500, seed, classes=0)
        on = np.random.default_rng(seed).random(500) < 0.4
        values = np.where(on, np.nan if before == "full" else 1, 0)
        return np.column_stack([x, values]), y + 20 * on.astype(np.float32)

    wider = table_inputs(*INPUTS.columns, Column(name="new"))
    x, y = table(500, classes=0)
    driver = (
        Driver().learn(x, y) if before == "absent" else Driver(wider).learn(np.pad(x, ((0, 0), (0, 1))), y)
    )
    driver.inputs = wider
    x, y = rows(2)
    assert np.abs(driver.learn(*rows(1))(x) - y).mean() < 2


def test_it_lives_without_a_retired_column():
    driver = Driver().learn(*table(500, classes=0))
    driver.inputs = table_inputs(*INPUTS.columns[1:])
    x, y = table(200, 1, classes=0)
    driver.learn(x[:, 1:], y)
    x, y = table(500, 2, classes=0)
    assert np.std(driver(x[:, 1:]) - y) < 5.8  # The retired column alone adds a spread of 5.


@pytest.mark.parametrize("rows", [12, 150])
def test_one_class_or_a_constant_target_gives_that_prediction(rows):
    inputs = Inputs(kind="numbers", shape=(1,), dtype="float32")
    x = table(rows)[0][:, :1]
    sevens = np.full(rows, 7, np.float32)
    np.testing.assert_allclose(Driver(inputs).learn(x, sevens).learn(x + 1, sevens)(x + 2), 7)
    ones = np.ones(rows, int)
    assert Driver(inputs, NAMES).learn(x, ones).learn(x + 1, ones).accuracy(x + 2, ones) == 1


def test_a_tiny_domain_leaves_only_its_mean_which_serves_while_there_is_no_other():
    x, y = table(300, 1, classes=0)
    driver = Driver().learn(x[:9], y[:9]).learn(x[9:12], y[9:12])
    assert driver.summaries[0].synthetic_rows is None
    assert b"phone" not in driver.summaries[0].expert["members"].tobytes()
    np.testing.assert_allclose(driver(x), y[:12].mean(), rtol=1e-6)
    driver.learn(*table(500, classes=0))
    np.testing.assert_array_equal(driver(x), Driver().learn(*table(500, classes=0))(x))


def test_balanced_classes_are_chosen_by_their_odds():
    x, y = table(1000)
    y = y * (np.arange(1000) % 4 == 0)
    model = Driver(classes=NAMES[:2], balanced=True).learn(x, y).model
    np.testing.assert_allclose(np.exp(-model.class_bias), [1 - y.mean(), y.mean()], rtol=1e-3)


def test_an_encoders_features_are_learned():
    rng = np.random.default_rng(0)
    direction = rng.normal(size=48)
    driver = Driver(Inputs(kind="features", shape=(48,), dtype="float32"), NAMES[:2])
    for _ in range(3):
        x = rng.normal(size=(200, 48))
        driver.learn(x, (x @ direction > 0).astype(int))
    x = rng.normal(size=(500, 48))
    assert driver.accuracy(x, x @ direction > 0) > 0.85
