"""Arrays in any layout, and the accuracy contract for fused results."""

import math
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import harness
import ml_dtypes
import norm_mlir
import numpy as np
from norm_mlir.testing import contract

TARGETS = harness.TARGETS
BF16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [np.dtype("f2"), BF16, np.dtype("f4"), np.dtype("f8")]


def normal(shape, dtype="f4", seed=0):
    return np.asarray(np.random.default_rng(seed).normal(1, 2, shape)).astype(dtype)


def lay_out(array, order):
    """The same values, with the axes lying in memory in `order`."""
    return array.transpose(order).copy().transpose(np.argsort(order))


def same_layout(a, b):
    pairs = zip(a.shape, a.strides, b.strides, strict=True)
    return a.size == 0 or all(size == 1 or s == t for size, s, t in pairs)


def _sigmoid(z):
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-z))


def _cdf(z):
    erfc = np.vectorize(math.erfc, otypes="d")
    return erfc(np.asarray(-z / np.sqrt(np.longdouble(2)), "f8")) / 2


def _cubic(z, times=1):
    return np.sqrt(8 / np.longdouble(math.pi)) * (1 + times * 0.044715 * z * z)


class Reference(NamedTuple):
    """An activation, written apart from the package's."""

    value: Callable
    slope: Callable
    steepest: float
    """A bound on the slope."""
    roundings: int
    """The units that its own arithmetic may lose, of |z| or of a slope of 1."""


ACTIVATIONS = {
    "relu": Reference(lambda z: np.maximum(z, 0), lambda z: ~(z <= 0), 1, 0),
    "relu6": Reference(lambda z: np.clip(z, 0, 6), lambda z: (z > 0) & (z < 6), 1, 0),
    "leaky_relu": Reference(
        lambda z: np.where(z > 0, z, z / 100), lambda z: np.where(z > 0, 1, 0.01), 1, 1
    ),
    "hardswish": Reference(
        lambda z: z * np.clip(z + 3, 0, 6) / 6,
        lambda z: np.where(z <= -3, 0, np.where(z >= 3, 1, z / 3 + 0.5)),
        1.5,
        2,
    ),
    "silu": Reference(
        lambda z: z * _sigmoid(z),
        lambda z: _sigmoid(z) * (1 + z * _sigmoid(-z)),
        1.1,
        4,
    ),
    # erfc itself may be off by 5 units.
    "gelu": Reference(
        lambda z: z * _cdf(z),
        lambda z: _cdf(z) + z * np.exp(-z * z / 2) / math.sqrt(2 * math.pi),
        1.13,
        7,
    ),
    "gelu_tanh": Reference(
        lambda z: z * _sigmoid(z * _cubic(z)),
        lambda z: _sigmoid(v := z * _cubic(z)) * (1 + z * _sigmoid(-v) * _cubic(z, 3)),
        1.13,
        4,
    ),
}


def fuse(y, residual=None, activation=None):
    """What to expect of activation(y + residual), with no rounding in between."""
    unit = float(np.finfo(contract.statistics_type(y.dtype)).eps)
    value, allowance = y.value, y.allowance
    if residual is not None:
        added = residual.astype("f8")
        allowance = allowance + unit * (np.abs(value) + np.abs(added))
        value = value + added
    if activation is not None:
        function, _, steepest, roundings = ACTIVATIONS[activation]
        if roundings:
            allowance = steepest * allowance + roundings * unit * np.abs(value)
        value = function(value)
    return replace(y, value=np.asarray(value), allowance=np.asarray(allowance))


def spread_out(array, axis=0, gap=16):
    """The same values in the same order, with NaN between the slices along `axis`."""
    order = np.argsort([-stride for stride in array.strides], kind="stable")
    ordered, place = array.transpose(order), list(order).index(axis)
    rows = math.prod(ordered.shape[: place + 1]), math.prod(ordered.shape[place + 1 :])
    memory = np.full((rows[0], rows[1] + 2 * gap), np.nan, array.dtype)
    view = memory[:, gap:-gap].reshape(ordered.shape)
    view[...] = ordered
    return view.transpose(np.argsort(order))


def python_environment(settings=None):
    """Lets a new interpreter find the same modules."""
    folders = [
        Path(norm_mlir.__file__).parents[1],
        Path(__file__).parent,
        harness.ROOT / "bench",
        harness.ROOT / "test/Integration",
    ]
    path = os.pathsep.join(map(str, folders))
    return {**os.environ, "PYTHONPATH": path, **(settings or {})}


def run_python(*arguments, launcher=(), environment=None):
    """Runs a new interpreter, and returns its output."""
    done = subprocess.run(
        [*launcher, sys.executable, *map(str, arguments)],
        env=python_environment(environment),
        capture_output=True,
        text=True,
        timeout=330,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
