"""Flax's layers reach norm as StableHLO, through IREE's conversion to linalg."""

import subprocess

import harness
import numpy as np
import pytest
from rewriting import assert_close, norm_ops, normal, opt

pytestmark = pytest.mark.full

IMAGES = (2, 5, 7, 32)


def standardize(x):
    import jax.numpy as jnp

    return (x - x.mean(1, keepdims=True)) / jnp.sqrt(x.var(1, keepdims=True) + 1e-5)


# Each makes a layer from the module `flax.linen`.
LAYERS = {
    "layer": ("layer_norm", lambda nn: nn.LayerNorm()),
    "rms": ("rms_norm", lambda nn: nn.RMSNorm()),
    "group": ("group_norm", lambda nn: nn.GroupNorm()),
    "instance": ("group_norm", lambda nn: nn.InstanceNorm()),
    "training": ("batch_norm", lambda nn: nn.BatchNorm(False)),
    "inference": ("batch_norm_inference", lambda nn: nn.BatchNorm(True)),
    "four groups": ("group_norm", lambda nn: nn.GroupNorm(4)),
    "two passes": ("layer_norm", lambda nn: nn.LayerNorm(use_fast_variance=False)),
    "axis 1": ("rms_norm", lambda nn: nn.RMSNorm(reduction_axes=1, feature_axes=1)),
    "jnp.var": ("layer_norm", lambda nn: nn.Sequential([standardize])),
}


def export(make):
    """The layer as linalg, with random weights built in, an input and its results."""
    import flax.linen
    import jax

    layer, x, random = (
        make(flax.linen),
        normal(IMAGES, mean=1),
        np.random.default_rng(0),
    )
    weights = jax.tree.map(
        lambda array: random.uniform(0.5, 1, array.shape).astype("f4"),
        layer.init(jax.random.key(0), x),
    )

    def main(x):
        y, updated = layer.apply(weights, x, mutable=["batch_stats"])
        return y, *jax.tree.leaves(updated)

    stablehlo = jax.jit(main).lower(x).as_text()
    line = ["iree-opt", "--iree-stablehlo-input-transformation-pipeline"]
    linalg = subprocess.check_output(line, input=stablehlo, text=True)
    return linalg, x, [*map(np.asarray, main(x))]


@pytest.mark.parametrize("name", LAYERS)
def test_layers_are_raised(name, gpu):
    op, make = LAYERS[name]
    linalg, x, expected = export(make)
    raised = opt(linalg, "--norm-raise")
    assert norm_ops(raised) == (op,)
    assert '"reduction"' not in raised
    for target in "cpu", gpu:
        assert_close(harness.run(raised, [x], target, check=False).outputs, expected)


@pytest.mark.parametrize(
    "convolution",
    [
        lambda nn: nn.Conv(6, (3, 3), feature_group_count=2),
        lambda nn: nn.ConvTranspose(6, (3, 3), (2, 2)),
        lambda nn: nn.ConvTranspose(6, (3, 2), (2, 1), transpose_kernel=True),
    ],
)
def test_convolutions_fold(convolution):
    linalg, x, expected = export(
        lambda nn: nn.Sequential([convolution(nn), nn.BatchNorm(True)])
    )
    folded = opt(linalg, "--norm-raise", "--norm-fold-into-weights")
    assert norm_ops(folded) == ()
    assert "sqrt" not in folded
    assert_close(harness.run(folded, [x], check=False).outputs, expected)
