from pathlib import Path

import pytest
from helpers import assert_same, code_blocks, state

import cltool
from cltool.config.registry import METHODS
from cltool.data.settings import STREAMS
from cltool.reports.table import read_run

PAGE = "docs/plugins.md"


@pytest.fixture(autouse=True)
def examples(sandbox):
    for name, code in zip(
        ("pin.py", "routed.py", "smooth.py", "nearest.py", "gelu.py", "rings.py"),
        code_blocks(PAGE, "python"),
        strict=True,
    ):
        Path(name).write_text(code)


def test_the_examples_run_as_the_docs_say(cli):
    lines = "".join(code_blocks(PAGE, "bash")).splitlines()
    (table,) = [out for line in lines if "| pin" in (out := cli(line.removeprefix("cltool ")).stdout)]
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


def test_a_run_never_loads_its_plugin_by_itself(cli):
    cli("train pin --plugin pin.py --preset hdballs-tiny --set train.steps=2 --out run")
    METHODS.pop()
    assert "--plugin" in cli("eval run", exits=2).stderr
    assert "| pin | 1 |" in cli("report run").stdout


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("\nimport absent", "bad.py, line 2 failed: ModuleNotFoundError"),
        ("def (", "bad.py, line 1 failed: SyntaxError"),
        ("import cltool.plugin as p; p.register_method('er')(p.Method)", "built-in method"),
        ("import cltool.plugin as p; p.register_method('../x')", "cannot name a method"),
        ("import cltool.plugin as p; p.register_encoder('mlp')(object)", "built-in encoder"),
        ("import cltool.plugin as p; p.register_stream('table')(object)", "built-in kind of stream"),
        (
            "import cltool.plugin as p; p.register_method('u', p.MethodSettings)(p.Udil)",
            "derive from UdilSettings",
        ),
    ],
)
def test_a_bad_plugin_is_named(code, named, cli):
    Path("bad.py").write_text(code)
    assert named in cli("list methods --plugin bad.py", exits=2).stderr


@pytest.mark.parametrize("slip", ["1 / 0", "open('absent')"])
@pytest.mark.parametrize("line", ["train pin", "sweep --methods pin --out out"])
def test_an_error_while_it_runs_names_its_file_and_line(slip, line, cli):
    lines = Path("pin.py").read_text().splitlines()
    Path("pin.py").write_text("\n".join([*lines[:-1], f"        {slip}"]))
    assert (
        f"pin.py, line {len(lines)}" in cli(f"{line} --plugin pin.py --preset hdballs-tiny", exits=1).stderr
    )


def test_an_encoder_has_settings_of_its_own(cli):
    line = "train er --plugin gelu.py --preset hdballs-tiny --set train.steps=2 --out run --set"
    assert "Unknown setting 'model.dropout'" in cli(f"{line} model.dropout=0.5", exits=2).stderr
    cli(f"{line} methods.er.model.dropout=0.5 --set model.encoder=gelu --set methods.udil.model.dropout=0")
    assert '"model.dropout": 0.5' in Path("run/run.json").read_text()
    listed = cli("list settings --plugin gelu.py --json").json["settings"]
    assert [each["only_for"] for each in listed if each["name"] in ("model.width", "model.dropout")] == [
        [],
        ["gelu"],
    ]


def test_a_stream_follows_its_plugin_and_its_run_opens_without_it(cli):
    line = "prepare rings --plugin rings.py --json --set stream.domains=2"
    first = cli(line).json
    assert [each["name"] for each in first["domains"]] == ["shift-0", "shift-1"]
    Path("rings.py").write_text(Path("rings.py").read_text().replace("500", "400"))
    assert cli(line).json["digest"] != first["digest"]
    Path("mine.toml").write_text('stream.kind = "rings"\ntrain.steps = 2\nmodel.width = 4')
    cli("train er --plugin rings.py --preset mine.toml --out run")
    STREAMS.pop()
    assert cli("eval run --json").json["complete"]


def test_a_subclass_of_udil_has_its_preset_values_and_its_loss_in_every_domain():
    def trained(method, **settings):
        settings = {"train.steps": 3, "method": settings}
        cltool.train(method, "hdballs-tiny", out="run", force=True, plugin="smooth.py", settings=settings)
        return state("run")

    assert_same(trained("smooth", weight=0), trained("udil"))
    trained("smooth", weight=1e6)
    assert all(record.losses[0] > 100 for record in read_run(Path("run")).records[1:])
