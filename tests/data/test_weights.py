"""A column of weights, from the file to the stream."""

import h5py
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from own_data import save
from table_streams import inputs_read, labelled_read, manifest_of, stream_of, update_of

import cltool
from cltool import InputError
from cltool.data.manifest import PARTS
from cltool.data.reader import open_stream
from cltool.sweeps.streams import in_random_orders


def weighted(rows=40, seed=0):
    """The weight is a quarter of the target, so the first row has none."""
    y = np.arange(rows)
    return pd.DataFrame({"a": np.random.default_rng(seed).random(rows), "w": y / 4, "site": y % 2, "y": y})


def assert_weights_follow_their_rows(stream):
    for position in range(len(stream.manifest.domains)):
        for part in PARTS:
            np.testing.assert_array_equal(stream.weights(position, part), stream.labels(position, part) / 4)


def test_weights_are_no_input_stay_with_their_rows_and_are_in_the_digest(cli, tmp_path):
    table = weighted()
    result = cli(
        f"prepare table --source {save(table)} --target y --domain site --weight W --out s.h5 --json"
    )
    assert result.json["rows"] == {"used": 39, "of weight 0": 1}
    with open_stream(tmp_path / "s.h5") as stream:
        assert [column.name for column in stream.manifest.inputs.columns] == ["a"]
        for each in (stream, *in_random_orders(stream, 2)):
            assert_weights_follow_their_rows(each)
    with h5py.File("s.h5", "r+") as file:
        file["domains/0/train/weights"][0] = 99
    with pytest.raises(InputError, match="does not match its digest"), open_stream(tmp_path / "s.h5"):
        pass


def test_a_stream_without_weights_keeps_its_older_format():
    with stream_of(weighted()) as stream:
        assert (stream.weights(0, "train"), stream.manifest.format_version) == (None, 2)


def test_weights_are_read_as_other_numbers_are_and_a_domain_may_be_only_tested_on():
    table = weighted()
    table.to_csv("german.csv", sep=";", decimal=",", index=False)
    save(table.assign(w=[f"${weight}" for weight in table.w]), "money.csv")
    for source in ("german.csv", "money.csv"):
        with stream_of(source, weight="w", domain="site", test_only="0") as stream:
            assert_weights_follow_their_rows(stream)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("-2", "Row 4 .* negative weight -2 in 'w'"),
        ("", "Row 4 .* no weight in 'w'"),
        ("NA", "Row 4 .* no weight in 'w'"),
        ("heavy", "Row 4 .* 'heavy' in 'w'"),
        ("inf", "A weight must be a finite number"),
    ],
)
def test_a_bad_weight_is_named(cell, message):
    table = weighted().astype(str)
    table.loc[3, "w"] = cell
    with pytest.raises(InputError, match=message):
        manifest_of(save(table), weight="w")


def test_weights_that_are_all_zero_or_also_the_target_are_refused():
    with pytest.raises(InputError, match=r"weight of every labelled row .* is zero"):
        manifest_of(weighted().assign(w=0), weight="w")
    with pytest.raises(InputError, match="or weigh them"):
        manifest_of(weighted(), weight="y")


def test_an_update_needs_the_weights_eval_uses_them_and_predict_ignores_them(caplog):
    manifest = manifest_of(weighted(), weight="w")
    new = weighted(seed=1)
    bare = new.drop(columns="w")
    with update_of(manifest, new) as stream:
        assert_weights_follow_their_rows(stream)
    with pytest.raises(InputError, match=r"(?s)no column 'w'.*--absent"), update_of(manifest, bare):
        pass
    with update_of(manifest, bare, absent="w") as stream:
        assert stream.weights(0, "train").tolist() == [1] * 32
    np.testing.assert_array_equal(labelled_read(manifest, new).weights, new.w[1:])
    assert labelled_read(manifest, bare).weights is None
    caplog.clear()
    assert [len(inputs_read(manifest, data).x) for data in (new.assign(w=-1), new, bare)] == [40] * 3
    assert not caplog.text


def test_a_released_stream_of_format_4_opens_and_is_what_prepare_writes():
    folder = ROOT / "tests/released/0.5.0"
    flags = {"target": "y", "time": "ordered", "every": "month", "weight": "w"}
    with open_stream(folder / "weighted.h5") as stream:
        assert stream.manifest.format_version == 4
        assert stream.manifest.inputs.columns[-1].calendar.sources == ("ordered", "joined")
        assert_weights_follow_their_rows(stream)
        assert cltool.prepare("table", source=folder / "weighted.csv", **flags).digest == stream.digest
