import numpy as np
import onnxruntime
import pytest

from cltool.data.manifest import Column, Inputs
from cltool.learners.base import MODEL
from cltool.learners.blend.model import MEMBERS, Model
from cltool.onnx_graph import Graph
from tests.learners.made_up import INPUTS, Driver, reordered, table, table_inputs

NAMES = ["c", "a", "b"]


@pytest.fixture(scope="module", params=[0, 2, 3], ids=["numbers", "two", "three"])
def trained(request):
    """A model in which every member has a say, and rows with gaps and an unknown category."""
    driver = Driver()
    for seed in range(2):
        x, y = table(300, seed, request.param, shift=seed)
        x[::7, 0] = np.nan
        driver.learn(x, y, NAMES[: request.param])
    model = driver.learner.model
    x = table(50, 9)[0]
    x[3, 1], x[4, 1], x[5, 0], x[6, 2] = np.nan, 4, np.nan, np.nan
    return Model(model.parts, np.full(len(MEMBERS), 1 / len(MEMBERS)), model.classes), x


@pytest.mark.slow_after(1)
def test_an_answer_depends_on_its_own_row_and_on_names(trained):
    model, x = trained
    together = model(x, INPUTS)
    np.testing.assert_allclose(np.concatenate([model(row[None], INPUTS) for row in x]), together, atol=1e-9)
    np.testing.assert_array_equal(model(*reordered(x[5:])), together[5:])
    assert len(model(x[:0], INPUTS)) == 0


def test_effects_add_up_to_the_answer_less_a_constant(trained):
    model, x = trained
    answers = np.exp(model(x, INPUTS)[:, 1]) if model.classes else model(x, INPUTS)
    effects = model.effects(x, INPUTS, np.ones(len(x), np.intp))
    assert np.ptp(answers - effects.sum(axis=1)) < 1e-6
    b, shop, a = np.abs(effects).mean(axis=0)
    assert a > max(b, shop)


@pytest.mark.parametrize("columns", [3, 2])
def test_onnx_gives_what_a_call_gives(trained, columns):
    model, x = trained
    x, inputs = x[:, :columns], table_inputs(*INPUTS.columns[:columns])
    expected, graph = model(x, inputs), Graph()
    answer = model.onnx_nodes(graph, graph.input("x", np.float32, ["rows", columns]), inputs)
    graph.output("y", answer, np.float32, ["rows", *expected.shape[1:]])
    [found] = onnxruntime.InferenceSession(graph.model().SerializeToString()).run(None, {"x": x})
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def test_damaged_arrays_are_refused(trained):
    arrays = trained[0].to_arrays()
    for name in "trees.features", "ridge.encoding.starts", "weights", "trees.outputs":
        with pytest.raises(ValueError, match="do not fit"):
            Model.from_arrays(arrays | {name: arrays[name] + 1000})


@pytest.mark.slow
def test_it_remembers_domains_whose_rows_are_gone():
    driver = Driver()
    for shift in -4, 0, 4:
        x, _ = table(600, shift + 4, shift=shift)
        driver.learn(x, 10 * np.sin(x[:, 2]))
    x, _ = table(500, 1, shift=-4)
    assert np.abs(driver(x) - 10 * np.sin(x[:, 2])).mean() < 1.2


def test_a_strange_end_does_not_make_it_forget():
    old = table(400, classes=0, shift=8)[0]
    driver = Driver().learn(old, 100 + old[:, 2])
    x, y = table(400, 1, classes=0)
    x[320:, 0] += 8  # these look like the old rows, and are not
    x[320:, 2] += 4
    y[320:] = y[:80]
    assert np.abs(driver.learn(x, y)(old) - 100 - old[:, 2]).mean() < 15


@pytest.mark.slow_after(1)
def test_it_follows_labels_that_flip():
    driver = Driver()
    for seed in range(4):
        x, y = table(500, seed)
        driver.learn(x, y if seed < 3 else 1 - y, NAMES[:2])
    x, y = table(500, 9)
    assert np.mean(driver(x).argmax(axis=1) != y) > 0.88
    assert np.mean(driver.scored(x, INPUTS).argmax(axis=1) != y) > 0.85


@pytest.mark.slow
def test_a_rebuilt_model_has_no_trace_of_an_erased_domain():
    first, last, x = table(200, 1), table(200, 2), table(100, 3)[0]
    plain = (
        Driver().learn(*table(200, 4), ["no", "yes"]).learn(*first, ["no", "yes"]).learn(*last, ["no", "yes"])
    )
    other = Driver().learn(*table(90, 5, 3), ["odd", "yes", "no"])
    for rows, y in first, last:
        rows, inputs = reordered(rows)
        other.learn(rows, 2 - y, ["odd", "yes", "no"], inputs)
    for driver in plain, other:
        driver.learner.rebuild([None, *driver.stand_ins[1:]], ["no", "yes"])
    np.testing.assert_array_equal(plain(x), other(x))
    assert np.mean(plain(x).argmax(axis=1) == table(100, 3)[1]) > 0.85
    plain.learner.rebuild([None], ["no", "yes"])
    assert plain.learner.predictor() is None


def test_a_split_that_the_user_gave_is_never_learned():
    x, y = table(200, classes=0)
    changed = np.where(np.arange(200) < 160, y, 0).astype(np.float32)
    first, second = (Driver().learn(x, targets, may_learn_held_out=False) for targets in (y, changed))
    np.testing.assert_array_equal(first(x), second(x))
    np.testing.assert_array_equal(first.stand_ins[0].outcomes, second.stand_ins[0].outcomes)


def test_a_class_that_only_the_held_out_end_has_is_learned():
    x, y = table(500, classes=3)
    order = np.argsort(y == 2, kind="stable")[:430]
    x, y = x[order], y[order]
    y[:344] = np.minimum(y[:344], 1)
    driver = Driver().learn(x, y, [*NAMES, "never"])
    x, y = table(300, 1, classes=3)
    assert np.mean(driver(x).argmax(axis=1)[y == 2] == 2) > 0.5
    assert np.isfinite(driver(x)).all() and driver(x)[:, 3].max() < -50


@pytest.mark.parametrize("place", [5, 470, 599])
@pytest.mark.slow_after(1)
def test_an_absurd_target_spoils_nothing(place):
    x, y = table(600, classes=0)
    y[place] = 9_999_999
    driver, (x, y) = Driver().learn(x, y), table(400, 1, classes=0)
    assert np.abs(driver(x) - y).mean() < 1.3
    assert np.abs(driver.learn(*table(300, 2, classes=0))(x) - y).mean() < 1.3


@pytest.mark.slow
def test_predictions_of_a_target_that_is_mostly_zero_add_up():
    rng = np.random.default_rng(0)
    x = table(3000)[0]
    y = ((rng.random(3000) < 0.1 + 0.1 * (x[:, 2] > 0)) * rng.exponential(20, 3000)).astype(np.float32)
    driver = Driver().learn(x[:1500], y[:1500]).learn(x[1500:], y[1500:])
    assert driver(x).sum() == pytest.approx(y.sum(), rel=0.1)


@pytest.mark.parametrize("before", ["absent", "constant", "full"])
@pytest.mark.slow_after(1)
def test_it_takes_up_a_column_that_starts_to_matter(before):
    def rows(seed):
        x, y = table(500, seed, classes=0)
        on = np.random.default_rng(seed).random(500) < 0.4
        values = np.where(on, np.nan if before == "full" else 1, 0)
        return np.column_stack([x, values]).astype(np.float32), y + 20 * on.astype(np.float32)

    wider, (x, y) = table_inputs(*INPUTS.columns, Column(name="new")), table(500, classes=0)
    driver = (
        Driver().learn(x, y)
        if before == "absent"
        else Driver().learn(np.pad(x, ((0, 0), (0, 1))), y, (), wider)
    )
    x, y = rows(2)
    assert np.abs(driver.learn(*rows(1), (), wider)(x, wider) - y).mean() < 2


def test_it_lives_without_a_retired_column():
    fewer, (x, y) = table_inputs(*INPUTS.columns[1:]), table(200, 1, classes=0)
    driver = Driver().learn(*table(500, classes=0)).learn(x[:, 1:], y, (), fewer)
    x, y = table(500, 2, classes=0)
    assert np.std(driver(x[:, 1:], fewer) - y) < 5.8  # the retired column alone adds a spread of 5


@pytest.mark.parametrize("rows", [1, 2, 12, 150])
def test_one_class_or_a_constant_target_gives_that_answer(rows):
    inputs = Inputs(kind="numbers", shape=(1,), dtype="float32")
    x = table(rows)[0][:, :1]
    constant = Driver().learn(x, np.full(rows, 7, np.float32), (), inputs)
    np.testing.assert_allclose(constant(x + 1, inputs), 7)
    assert (
        Driver().learn(x, np.ones(rows, int), NAMES, inputs)(x + 1, inputs).argmax(axis=1).tolist()
        == [1] * rows
    )


def test_a_single_new_row_changes_little():
    driver, (x, y) = Driver().learn(*table(500, classes=0)), table(300, 1, classes=0)
    assert np.abs(driver.learn(x[:1], y[:1])(x) - y).mean() < 1.3
    assert driver.stand_ins[1] is None


def test_balanced_classes_are_chosen_by_their_odds():
    x, y = table(1000)
    y = y * (np.arange(1000) % 4 == 0)
    model = Driver(balanced=True).learn(x, y, NAMES[:2]).learner.predictor()
    np.testing.assert_allclose(np.exp(-model.class_bias), [1 - y.mean(), y.mean()], rtol=1e-3)


def test_the_model_part_alone_predicts():
    driver, other, x = Driver().learn(*table(80), NAMES[:2]), Driver(), table(10)[0]
    other.learner.load({MODEL: driver.learner.state()[MODEL]}, 1)
    np.testing.assert_array_equal(other(x), driver(x))


def test_a_rebuilt_model_still_follows_a_flip():
    driver = Driver()
    for seed in range(3):
        x, y = table(300, seed)
        driver.learn(x, y if seed < 2 else 1 - y, NAMES[:2])
    driver.learner.rebuild(driver.stand_ins, NAMES[:2])
    assert np.mean(driver(x).argmax(axis=1) != y) > 0.88
