from pathlib import Path

import pytest
from helpers import METHOD_NAMES

from cltool import InputError
from cltool.config.presets import load_preset, preset_names, resolve
from cltool.config.registry import find_method
from cltool.config.settings import RunSettings

NO_LIMITS = {"stand_in": False, "max_train": None, "max_test": None}
MINE = """
extend = "rmnist"
[train]
lr = 0.25
[methods."DER++"]
alpha = 2
train.batch_size = 7
"""


def settings(preset="rmnist", method="udil", **overrides):
    given = {key.replace("__", "."): value for key, value in overrides.items()}
    return resolve(load_preset(preset), find_method(method), given)


def write(text, name="mine.toml", encoding="utf-8"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text.encode(encoding))
    return name


def assert_round_trips(preset, method):
    resolved = settings(preset, method)
    assert RunSettings.read(resolved.as_dotted(), find_method(method), with_stream=True) == resolved, method


@pytest.mark.parametrize("preset", preset_names())
def test_every_preset_suits_the_methods_that_it_names_and_round_trips(preset):
    keys = [key for layer in load_preset(preset).lineage for key in layer.values]
    named = {key.split(".")[1] for key in keys if key.startswith("methods.")}
    # All methods that it does not name get the same values as finetune, and udil-plus may gain a memory.
    for method in sorted(named | {"finetune", "udil-plus"}):
        assert_round_trips(preset, method)


def test_every_methods_defaults_round_trip():
    for method in METHOD_NAMES:
        assert_round_trips("rmnist-tiny", method)


@pytest.mark.parametrize("name", ["hdballs", "pmnist", "rmnist", "core50"])
def test_fast_keeps_the_stream_and_memory_size_and_tiny_is_the_same_for_all(name):
    for method in METHOD_NAMES:
        paper, fast, tiny = (settings(name + form, method) for form in ("", "-fast", "-tiny"))
        assert (fast.stream, fast.memory.size) == (settings(name, stream__seed=0).stream, paper.memory.size)
        leak = 0.1 if (name, method) == ("hdballs", "udil-plus") else 0  # docs/results.md says why
        assert fast.model == settings(f"{name}-fast", model__leak=leak).model
        assert (tiny.train, tiny.model) == (settings(f"{name}-tiny").train, settings(f"{name}-tiny").model)
        assert not paper.train.average


def test_the_rmnist_preset_takes_the_papers_steps():
    assert 20 * settings().train.steps_for(60_000) == 93_800


def test_the_rmnist_preset_has_the_authors_angles_until_another_draw_is_asked_for():
    angles = settings().stream.angles
    assert (len(angles), angles[0], angles[-1]) == (20, 1.10, 172.04)
    for other in (settings(stream__seed=0), settings("rmnist-fast"), settings(stream__angles="none")):
        assert other.stream.model_dump() == {"kind": "rmnist", "seed": 0, "domains": 20} | NO_LIMITS
    assert settings(stream__kind="pmnist").stream == settings("pmnist").stream
    assert settings(stream__kind="rmnist").stream.angles == angles
    own = write('extend = "rmnist"\nstream.angles = [5, 10.5]')
    assert settings(own, stream__seed=3).stream.angles == (5, 10.5)


@pytest.mark.parametrize("text", ["5,10.5", "5, 10.5", "5 10.5", "[5, 10.5]", "5;10.5"])
def test_angles_as_people_type_them(text):
    assert settings(stream__angles=text).stream.angles == (5, 10.5)


def test_precedence():
    mine = write(MINE)
    assert settings(mine).method.complexity == 100
    assert (settings(mine).train.lr, settings(mine).train.batch_size) == (0.25, 128)
    assert (settings(mine, "derpp").train.batch_size, settings(mine, "derpp").method.alpha) == (7, 2)
    assert settings(mine, "derpp", train__batch_size="128").train.batch_size == 128
    over_mine = write('extend = "../mine.toml"\ntrain.batch_size = 9', "sub/over.toml")
    assert settings(over_mine, "derpp").train.batch_size == 9


def test_the_later_of_steps_and_epochs_holds():
    assert settings(train__steps=5).train.steps_for(1000) == 5
    assert settings("rmnist-tiny", train__epochs=2, train__batch_size=300).train.steps_for(1000) == 8


def test_values_as_people_type_them():
    typed = settings(train__lr=".5", train__flip="True", model__encoder="MLP", method__kd_threshold="none")
    assert (typed.train.lr, typed.train.flip, typed.method.kd_threshold) == (0.5, True, None)
    assert settings(memory__batch_size="32").memory.batch_size == 32


def test_a_file_as_windows_saves_it_in_other_spellings():
    text = MINE.replace("\n", "\r\n").replace("[train]", "[Train]").replace("batch_size", "Batch-Size")
    assert settings(write(text, "b.toml", "utf-8-sig"), "derpp") == settings(write(MINE), "derpp")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train__lrr": 1}, "Did you mean 'train.lr'"),
        ({"trian__lr": 1}, "Did you mean 'train.lr'"),
        ({"lr": 1}, "Did you mean 'train.lr'"),
        ({"udil__complexity": 1}, "Did you mean 'method.complexity'"),
        ({"methods__derpp__alpah": 1}, "Did you mean 'method.alpha'"),
        ({"methods__derp__alpha": 1}, "Did you mean 'derpp'"),
        ({"train__lr": "nan"}, "train.lr = 'nan'.*finite"),
        ({"train__lr": "0,1"}, "train.lr = '0,1'.*number"),
        ({"stream__angles": "1,5 11,4"}, "decimal marks"),
        ({"memory__size": True}, "memory.size = True"),
        ({"memory__size": 1.5}, "memory.size = 1.5"),
        ({"memory__size": -1}, "memory.size = -1"),
        ({"train__steps": 1, "train__epochs": 1}, "one of train.epochs and train.steps"),
        ({"stream__split": "random"}, "Unknown setting 'stream.split'"),
    ],
)
def test_a_bad_setting_is_named(overrides, message):
    with pytest.raises(InputError, match=message):
        settings(**overrides)


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("[train", "utf-8", "mine.toml is not valid TOML"),
        (MINE, "utf-16", "mine.toml is not UTF-8"),
        ('extend = "mine.toml"', "utf-8", "extends itself"),
        ('extend = "rmnst"', "utf-8", "Did you mean 'rmnist'"),
        ("train.lr = 1\nTrain.LR = 2", "utf-8", "given twice"),
        ("train.steps = 1", "utf-8", "No stream is named"),
    ],
)
def test_a_bad_file_is_named(text, encoding, message):
    with pytest.raises(InputError, match=message):
        settings(write(text, encoding=encoding))


def test_the_papers_spellings():
    assert [find_method(name).name for name in ("DER++", "UDIL", "Fine-tune")] == [
        "derpp",
        "udil",
        "finetune",
    ]


@pytest.mark.parametrize("preset", ["rmnist", "rmnist-fast"])
def test_udil_plus_gets_a_memory_where_the_presets_sketches_do_not_serve(preset):
    def kept(**overrides):
        resolved = settings(preset, "udil-plus", **overrides)
        return resolved.method.sketch_mb, resolved.memory.size

    assert kept() == kept(method__coefficients="off") == (3, 0)
    assert kept(method__coefficients="adaptive") == (3, 200)
    assert kept(method__sketch_mb=0) == (0, 200)
    assert kept(method__sketch_mb=0, memory__size=0) == (0, 0)


def test_udils_coefficients_keep_the_table_presets_memory():
    assert settings("table", "udil-plus", stream__label="y", method__coefficients="er").memory.size == 200


def test_udil_plus_has_a_memory_only_where_it_has_no_sketches():
    def size(preset, **settings):
        return resolve(preset, find_method("udil-plus"), settings).memory.size

    table, images = load_preset("table"), load_preset("images")
    assert [
        size(table),
        size(table.for_adopted()),
        size(images),
        size(images, model={"adapter": "lora"}),
    ] == [0] * 4
    assert [size(table, method={"sketch_mb": 0}), size(images, model={"frozen": False})] == [200, 200]
