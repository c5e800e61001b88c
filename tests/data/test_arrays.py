"""Streams that users write themselves: from arrays, or with h5py."""

import json
from hashlib import sha256
from itertools import product

import h5py
import numpy as np
import pytest
from helpers import PICTURES, arrays, read_part, train_small

import cltool
from cltool import InputError

X, Y = arrays(30)


def test_names_and_numbers_become_classes_and_the_stream_trains():
    stream = cltool.write_stream("stream.h5", {"May": (X, 5 * Y, X, 5 * Y), "June": (X, Y, X[:3], Y[:3])})
    assert (stream.classes, [each.name for each in stream.domains]) == (
        ["0", "1", "2", "5", "10"],
        ["May", "June"],
    )
    np.testing.assert_equal(read_part("stream.h5"), (X, np.take([0, 3, 4], Y)))
    assert train_small().complete
    with pytest.raises(InputError, match="force=True"):
        cltool.write_stream("stream.h5", [(X, Y, X, Y)])
    named = np.take(["c", "a", "b"], Y)
    cltool.write_stream("stream.h5", [(X.tolist(), named, X, Y)], classes=["c", "a", "b"], force=True)
    np.testing.assert_equal(read_part("stream.h5"), read_part("stream.h5", part="test"))


def test_grey_images_and_tasks():
    x = arrays(30, inputs=PICTURES)[0][..., 0]
    cltool.write_stream("stream.h5", [(x, Y + 3 * task, x, Y + 3 * task) for task in range(2)], tasks=True)
    assert read_part("stream.h5")[0].shape == (30, 8, 8, 1)
    assert train_small(settings={"train.flip": True}).complete


def test_training_rows_in_the_order_of_their_classes_are_shuffled_for_validation():
    cltool.write_stream("stream.h5", [(X[Y.argsort()], np.sort(Y), X, Y)])
    assert len(set(read_part("stream.h5")[1][-6:])) > 1


@pytest.mark.parametrize(
    ("domains", "options", "message"),
    [
        ([], {}, "needs domains"),
        ([(X, Y)], {}, "four arrays"),
        ([(X, X, Y, Y)], {}, "in the order"),
        ([(X, Y[1:], X, Y)], {}, "a row for every sample"),
        ([(X, Y, X[:, :2], Y)], {}, "one shape"),
        ([(X * np.nan, Y, X, Y)], {}, "finite"),
        ([(X, Y / 2, X, Y)], {}, "whole numbers"),
        ([(np.zeros((30, 3, 8, 8)), Y) * 2], {}, "channels first"),
        ([(X, Y, X, Y)], {"classes": ["a", "b"]}, "'2' are not among"),
        ([(X, Y, X, Y)] * 2, {"tasks": True}, "classes of their own"),
    ],
)
def test_faulty_arrays_are_refused(domains, options, message):
    with pytest.raises(InputError, match=message):
        cltool.write_stream("stream.h5", domains, **options)


@pytest.mark.parametrize("string", [str, str.encode, lambda text: np.bytes_(text.encode())])
def test_a_stream_written_with_h5py_by_the_docs_opens(string):
    manifest = {
        "classes": ["a", "b", "ü"],
        "inputs": {"kind": "numbers", "shape": [4], "dtype": "float32"},
        "domains": [{"name": "d", "train": 30, "test": 30, "classes": [0, 1, 2]}],
    }
    text = json.dumps(manifest, ensure_ascii=False)
    with h5py.File("stream.h5", "w") as file:
        file["manifest"], file["recipe"] = string(text), string("{}")
        for part, (field, values) in product(("train", "test"), {"x": X, "y": Y}.items()):
            file[f"domains/0/{part}/{field}"] = values
        digest = sha256(text.encode() + 2 * (X.tobytes() + Y.tobytes())).hexdigest()
        file.attrs.update(format=string("cltool-stream"), format_version=1, digest=string(digest))
    np.testing.assert_equal(read_part("stream.h5"), (X, Y))
