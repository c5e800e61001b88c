from pathlib import Path

import pytest
from helpers import assert_same, code_blocks, state

import cltool

PAGE = "docs/plugins.md"


@pytest.fixture(autouse=True)
def examples(sandbox):
    for name, code in zip(("pin.py", "gelu.py"), code_blocks(PAGE, "python"), strict=True):
        Path(name).write_text(code)


def test_the_examples_run_as_the_docs_say(cli):
    lines = "".join(code_blocks(PAGE, "bash")).splitlines()
    *_, table, _ = [cli(line.removeprefix("cltool ")).stdout for line in lines]
    assert "| pin | 2 |" in table
    assert "| er | 2 |" in table
    cltool.train("pin", "hdballs-tiny", out="unbroken", settings={"method.weight": 1}, plugin="pin.py")
    assert_same(state("runs/hdballs-tiny-pin-s0"), state("unbroken"))
    assert "method.model.encoder.1.weight" in state("runs/hdballs-tiny-udil-s0")


def test_its_settings_are_listed_and_checked(cli):
    assert "How firmly the memory's features are held." in cli("list settings --plugin pin.py").stdout
    assert "Replay that pins" in cli("list methods --plugin pin.py").stdout
    error = cli("train pin --plugin pin.py --preset hdballs-tiny --set method.wieght=1", exits=2).stderr
    assert "Did you mean 'method.weight'" in error


def test_a_run_never_loads_its_plugin_by_itself(cli, monkeypatch):
    cli("train pin --plugin pin.py --preset hdballs-tiny --set train.steps=2 --out run")
    monkeypatch.setattr("cltool.methods.registry.METHODS", [])
    assert "--plugin" in cli("eval run", exits=2).stderr
    assert "| pin | 1 |" in cli("report run").stdout


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("\nimport absent", "bad.py, line 2 failed: ModuleNotFoundError"),
        ("def (", "bad.py failed: SyntaxError"),
        ("import cltool.plugin as p; p.register_method('er')", "built-in method"),
        ("import cltool.plugin as p; p.register_method('../x')", "cannot name a method"),
        ("import cltool.plugin as p; p.register_encoder('mlp')", "built-in encoder"),
    ],
)
def test_a_bad_plugin_is_named(code, named, cli):
    Path("bad.py").write_text(code)
    assert named in cli("list methods --plugin bad.py", exits=2).stderr
