"""A learner that is no network goes through a run's whole life in a process that cannot import torch."""

import subprocess
import sys
from pathlib import Path

import pytest
from own_data import month, save

SCRIPT = """
import sys
from importlib.abc import MetaPathFinder

class NoTorch(MetaPathFinder):
    def find_spec(self, name, *_):
        if name == "torch":
            raise ModuleNotFoundError("torch is blocked", name=name)

sys.meta_path.insert(0, NoTorch())
import pandas as pd
import cltool

plugin, method = sys.argv[1:]
cltool.train(method, source="first.csv", settings={"stream.label": "y"}, out="run", plugin=plugin)
before = cltool.predict("run", "second.csv", proba=True).predictions
assert not cltool.update("run", "flipped.csv").saved
assert not cltool.update("run", "second.csv", at_least={"new.acc": 100}).saved
assert cltool.update("run", "second.csv", at_least={"new.acc": 75}).saved
assert cltool.predict("run", "second.csv", proba=True).predictions != before
assert cltool.evaluate("run").measured_at == [1, 2]
cltool.rollback("run")
assert cltool.predict("run", "second.csv", proba=True).predictions == before
assert cltool.inspect("run").rows == 0
print(*(event.event for event in cltool.history("run").events))
first, second = pd.read_csv("first.csv"), pd.read_csv("second.csv")
model = cltool.ContinualClassifier(method).fit(first[["a", "b"]], first.y)
model.partial_fit(second[["a", "b"]], second.y)
assert model.score(second[["a", "b"]], second.y) > 0.85
"""


@pytest.mark.parametrize("method", ["centroids", "auto"])
def test_a_runs_life(method):
    save(month(0), "first.csv"), save(month(1, noise=0.6), "second.csv")
    save(month(2).assign(y=lambda rows: 1 - rows.y), "flipped.csv")
    command = [sys.executable, "-c", SCRIPT, Path(__file__).with_name("centroids.py"), method]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout.split() == ["learned", "rejected", "rejected", "learned", "rolled_back"], (
        result.stderr
    )
    assert result.returncode == 0, result.stderr
