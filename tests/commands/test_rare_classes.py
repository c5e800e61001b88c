"""Class weights, thresholds and calibrated confidence."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from own_data import QUICK, save

import cltool
from cltool import InputError


def cases(rows, share, seed, noise_columns=1):
    """`signal` is 2 higher in the `share` of rows that are positive."""
    random = np.random.default_rng(seed)
    is_positive = random.random(rows) < share
    frame = pd.DataFrame(random.normal(size=(rows, noise_columns))).add_prefix("noise")
    return frame.assign(signal=random.normal(2 * is_positive), label=np.where(is_positive, "yes", "no"))


def train(method, frame, settings=None, out="run"):
    stream = cltool.prepare("table", source=save(frame), label="label", chunks=2).path
    return cltool.train(method, "table", stream=stream, out=out, settings=QUICK | (settings or {}))


def predictions(run, frame, **options):
    return pd.DataFrame(cltool.predict(run, save(frame, "new.csv"), proba=True, **options).predictions)


@pytest.mark.parametrize("method", ["finetune", "udil", "ranpac"])
@pytest.mark.slow_after(1)
def test_class_weights_find_the_rare_class_and_leave_its_probability_honest(method):
    new = cases(20_000, 0.01, 1)
    train(method, cases(12_000, 0.01, 0), {"train.class_weights": "balanced"})
    assert min(cltool.evaluate("run", save(new, "new.csv")).recall) > 65
    assert predictions("run", new).p_yes.mean() < 0.04


def test_a_model_that_misses_the_rare_class_is_caught(caplog):
    train("ranpac", cases(12_000, 0.01, 0).assign(signal=0.5))
    assert "finds no test row of 'yes'" in caplog.text
    result = cltool.evaluate("run", min_acc=95, at_least={"recall:yes": 20})
    assert [gate.passed for gate in result.gates] == [True, False]


def test_calibration_brings_an_overfitted_models_confidence_down_to_its_accuracy():
    new, gaps = cases(4000, 0.5, 1, 40), []
    for share in (0, 0.3):
        train(
            "finetune",
            cases(1500, 0.5, 0, 40),
            {"train.calibration": share, "train.steps": 200},
            f"run{share}",
        )
        said = predictions(f"run{share}", new)
        gaps.append(said.confidence.mean() - (said.prediction == new.label).mean())
    assert gaps[0] > 0.12
    assert abs(gaps[1]) < 0.05


def test_a_threshold_gives_the_same_answers_in_predict_eval_and_export():
    train("er", cases(3000, 0.1, 0))
    new, threshold = cases(500, 0.1, 1), {"yes": 0.1}
    said = predictions("run", new, threshold=threshold)
    assert ((said.prediction == "yes") == (said.p_yes >= 0.1)).all()
    assert said.confidence.min() < 0.5
    scored = cltool.evaluate("run", "new.csv", threshold=threshold)
    assert scored.acc == pytest.approx(100 * (said.prediction == new.label).mean())
    cltool.export("run", out="model.onnx", by_name=True, threshold=threshold)
    columns = {name: new[name].to_numpy("float32") for name in ("noise0", "signal")}
    prediction, confidence, p = onnxruntime.InferenceSession("model.onnx").run(None, columns)
    assert prediction.tolist() == said.prediction.tolist()
    np.testing.assert_allclose(np.c_[confidence, p], said[["confidence", "p_no", "p_yes"]], atol=1e-5)


@pytest.mark.parametrize(
    ("threshold", "message"),
    [
        (["yes"], "CLASS=P"),
        (["yes=20"], "from 0 to 1"),
        (["si=0.2"], "Unknown class"),
        (["yes=1", "no=1"], "Leave"),
    ],
)
def test_a_mistyped_threshold_is_refused(threshold, message):
    train("ranpac", frame := cases(100, 0.5, 0))
    with pytest.raises(InputError, match=message):
        predictions("run", frame, threshold=threshold)
