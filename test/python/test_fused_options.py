"""residual= and activation= at the edges of the number line."""

import norm_mlir
import numpy as np
import pytest
from norm_mlir.testing import contract
from support import BF16, TARGETS, fuse, normal

pytestmark = pytest.mark.parametrize("target", TARGETS)


@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_a_16_bit_result_rounds_once(dtype, target):
    """The residual cancels all the digits that an early rounding would keep."""
    x = normal((16, 4, 9), dtype)
    residual = -norm_mlir.batch_norm(x, target=target).y
    y = norm_mlir.batch_norm(x, residual=residual, target=target).y
    fuse(contract.batch_norm(x)[0], residual).check(y)
    assert np.count_nonzero(y) > y.size / 2


@pytest.mark.parametrize("activation", ["relu", "silu"])
def test_a_nan_survives_and_spoils_one_channel(activation, target):
    x = normal((16, 4, 9))
    x[3, 2, 1] = np.nan
    y = norm_mlir.batch_norm(x, activation=activation, target=target).y
    assert np.isnan(y[:, 2]).all()
    fuse(contract.batch_norm(x)[0], None, activation).check(y)


def test_silu_of_large_values(target):
    x = np.array([[-1e30, -200, -20, 0, 20, 200, 1e30, np.inf]], "f4").T
    unit = {"mean": np.zeros(1, "f4"), "var": np.ones(1, "f4"), "eps": 0}
    y = norm_mlir.batch_norm_inference(x, **unit, activation="silu", target=target)
    wanted = [0, 0, -20 / (1 + np.exp(20)), 0, 20, 200, 1e30, np.inf]
    np.testing.assert_allclose(y[:, 0], wanted, rtol=1e-5, atol=1e-35)
