from math import erf, log, sqrt

import numpy as np
import pytest
import torch
from helpers import make_stream, snapshot, train_small

import cltool
from cltool.analysis.h_divergence import estimate


def gaussians(centres, counts, discriminator="linear", dimensions=10, seed=0, deviations=None):
    torch.manual_seed(seed)
    direction = torch.ones(dimensions) / sqrt(dimensions)
    forms = list(zip(centres, counts, deviations or [1] * len(counts), strict=True))
    fitting, scoring = (
        [
            deviation * torch.randn(count, dimensions) + centre * direction
            for centre, count, deviation in forms
        ]
        for _ in range(2)
    )
    return estimate([str(centre) for centre in centres], fitting, scoring, discriminator, "inputs")


def known(distance):
    return 2 * erf(abs(distance) / sqrt(8))


@pytest.mark.parametrize("discriminator", ["linear", "mlp"])
@pytest.mark.parametrize("counts", [[4000] * 5, [16_000, 2000, 2000, 16_000, 2000]], ids=["equal", "8 to 1"])
@pytest.mark.slow_after(1)
def test_unit_gaussians_give_the_known_answer(counts, discriminator):
    centres = [0, 0, 1, 2, 12]
    result = gaussians(centres, counts, discriminator)
    matrix = np.array(result.matrix)
    np.testing.assert_allclose(matrix, [[known(a - b) for b in centres] for a in centres], atol=0.08)
    np.testing.assert_array_equal(matrix, matrix.T)
    assert not matrix.diagonal().any()
    assert (np.diff([0 * matrix, result.lower, matrix, result.upper, 0 * matrix + 2], axis=0) >= 0).all()


def test_the_interval_has_the_binomial_width_and_covers_the_truth():
    centres = [0.3 * n for n in range(12)]
    result = gaussians(centres, [2000] * 12, dimensions=2)
    pairs = [(i, j) for i in range(12) for j in range(i)]
    covered = [result.lower[i][j] <= known(centres[i] - centres[j]) <= result.upper[i][j] for i, j in pairs]
    assert np.mean(covered) > 0.85
    miss = (1 - known(1.5) / 2) / 2
    width = 2 * 1.96 * 2 * sqrt(2 * miss * (1 - miss) / 2000)
    assert result.upper[0][5] - result.lower[0][5] == pytest.approx(width, rel=0.05)


def test_what_was_memorised_does_not_count():
    assert gaussians([0, 0], [1000, 100], "mlp", dimensions=500).lower[0][1] == 0


def test_only_the_mlp_sees_a_difference_of_spread():
    linear, mlp = (
        gaussians([0, 0], [2000] * 2, kind, deviations=[1, 3]).matrix[0][1] for kind in ("linear", "mlp")
    )
    assert linear < 1.1
    assert mlp > 1.8


def test_one_against_the_rest():
    alike = gaussians([0, 0, 0], [2000] * 3).one_against_rest[0]
    assert (alike.loss, alike.brief_loss) == pytest.approx((log(2), log(2)), abs=0.01)
    assert alike.divergence < 0.1
    apart = gaussians([12, 0, 0], [2000] * 3).one_against_rest[0]
    assert (apart.error, apart.divergence) == pytest.approx((0, 2), abs=0.01)
    assert apart.loss < 0.05 < apart.brief_loss < log(2)


def test_a_stream_is_compared_by_inputs_and_a_run_by_features():
    make_stream(sizes=[200] * 3)
    train_small()
    before = snapshot("run")
    inputs, features = cltool.divergence("stream.h5", device="cpu"), cltool.divergence("run", device="cpu")
    assert (inputs.space, features.space) == ("inputs", "features")
    assert inputs.domains == features.domains == ["d0", "d1", "d2"]
    assert inputs.matrix != features.matrix
    assert inputs == cltool.divergence("stream.h5", device="cpu")
    assert snapshot("run") == before


@pytest.mark.parametrize("sizes", [[40], [1, 2]])
def test_tiny_streams(sizes):
    result = cltool.divergence(make_stream(sizes=sizes))
    assert np.array(result.matrix).shape == (len(sizes), len(sizes))
    assert np.isfinite(result.upper).all()
