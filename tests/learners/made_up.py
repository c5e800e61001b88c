"""Small tables whose truth is known."""

import numpy as np

from cltool.data.manifest import Column, Inputs

SHOPS = ["web", "shop", "phone", "someone@example.org"]


def table_inputs(*columns):
    return Inputs(kind="table", shape=(len(columns),), dtype="float32", columns=list(columns))


INPUTS = table_inputs(Column(name="b"), Column(name="shop", categories=SHOPS), Column(name="a"))


def table(rows, seed=0, classes=2, shift=0.0):
    """Rows of INPUTS. One of them has the last shop. Without classes, the targets have a noise of 1."""
    rng = np.random.default_rng(seed)
    b, a = rng.normal(shift, 1, (2, rows))
    shop = np.append(3, rng.integers(3, size=rows - 1))
    signal = 2 * a - b + (shop == 1) - shift
    x = np.stack([b, shop, a], axis=1).astype(np.float32)
    if not classes:
        return x, (50 + 5 * signal + rng.normal(size=rows)).astype(np.float32)
    return x, np.digitize(signal + rng.normal(0, 0.5, rows), np.linspace(-4, 4, classes + 1)[1:-1])


def reordered(x):
    """The same rows and their Inputs, with the columns and the categories in reverse."""
    x = x[:, ::-1].copy()
    x[:, 1] = 3 - x[:, 1]
    return x, table_inputs(Column(name="a"), Column(name="shop", categories=SHOPS[::-1]), Column(name="b"))
