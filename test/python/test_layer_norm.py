"""The forward pass of layer and RMS norm."""

import norm_mlir
import numpy as np
import pytest
from norm_mlir.testing import contract
from support import BF16, TARGETS, fuse, lay_out, normal, same_layout


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("op", ["layer_norm", "rms_norm"])
@pytest.mark.parametrize(
    ("order", "first_axis", "dtype", "activation"),
    [
        ((0, 1, 2), -1, "f4", None),
        ((0, 2, 1), 1, BF16, "relu"),
        ((0, 2, 1), 2, "f2", "silu"),
        ((2, 1, 0), 0, "f8", None),
    ],
)
def test_the_contract(order, first_axis, dtype, activation, op, target):
    x = lay_out(normal((3, 5, 37), dtype), order)
    scale, bias = (normal(x.shape[first_axis:], seed=seed) for seed in (1, 2))
    residual = normal(x.shape, dtype, 3) if activation else None
    fused = {"residual": residual, "activation": activation}
    y, *statistics = getattr(contract, op)(x, scale, bias, first_axis=first_axis % 3)
    results = getattr(norm_mlir, op)(
        x, scale, bias, first_axis=first_axis, **fused, target=target
    )
    contract.check([fuse(y, **fused), *statistics], results)
    assert same_layout(results.y, x)


def test_bad_arguments():
    x = normal((3, 5))
    with pytest.raises(ValueError, match="first_axis names axis 2, but x has 2 axes"):
        norm_mlir.layer_norm(x, first_axis=2)
    with pytest.raises(ValueError, match=r"shape \(5,\), from the normalized axes"):
        norm_mlir.rms_norm(x, np.ones(3))
