"""residual= and activation= at the edges of the number line."""

import norm_mlir
import numpy as np
import pytest
from norm_mlir.testing import contract
from support import ACTIVATIONS, BF16, TARGETS, fuse, normal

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


def activate(activation, z, target):
    """Its values and slopes, behind a norm that changes nothing."""
    unit = {"mean": np.zeros(1, z.dtype), "var": np.ones(1, z.dtype), "eps": 0}
    options = {"activation": activation, "target": target, **unit}
    x = z[:, None]
    y = norm_mlir.batch_norm_inference(x, **options)
    dx = norm_mlir.batch_norm_inference_grad(np.ones_like(x), x, **options, wrt="x").dx
    return y[:, 0], dx[:, 0]


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("dtype", ["f4", pytest.param("f8", marks=pytest.mark.full)])
def test_activations_against_pytorch(activation, dtype, target):
    """At the kinks and beside them, at the infinities, on NaN, and in between."""
    torch = pytest.importorskip("torch")
    kinks = np.array([-3, 3, 6], dtype)
    beside = [np.nextafter(kinks, side) for side in (-kinks, 2 * kinks)]
    special = [0, -0.0, 1e-30, -1e-30, 1e30, -1e30, np.inf, -np.inf, np.nan]
    z = np.concatenate(
        [kinks, *beside, special, np.linspace(-20, 20, 401)], dtype=dtype
    )
    name, _, approximate = activation.partition("_t")
    options = {"approximate": "tanh"} if approximate else {}
    leaf = torch.tensor(z, dtype=torch.float64, requires_grad=True)
    values = getattr(torch.nn.functional, name)(leaf, **options)
    (slopes,) = torch.autograd.grad(values.sum(), leaf)

    y, dx = activate(activation, z, target)
    unit = np.finfo(dtype).eps
    size = np.where(np.isfinite(z) & (z != 0), abs(z), 1)
    np.testing.assert_allclose(
        y / size, values.detach().numpy() / size, rtol=0, atol=8 * unit
    )
    np.testing.assert_allclose(dx, slopes, rtol=0, atol=8 * unit + 64 * 2.0**-52)

    # PyTorch's GELUs cancel below 0, as 1 + erf does in f32. In the others, only the
    # rounding of the exponent shows.
    if (activation, dtype) == ("gelu", "f4"):
        return
    tail = (z > -9) & (z < -2)
    exact = z[tail].astype(np.longdouble)
    function, slope, *_ = ACTIVATIONS[activation]
    for actual, wanted in ((y, function(exact)), (dx, slope(exact))):
        units = 16 + 2 * exact**2
        assert (abs(actual[tail] - wanted) <= units * unit * abs(wanted)).all()
