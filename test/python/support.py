"""Arrays in any layout, and the accuracy contract for fused results."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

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


def fuse(y, residual=None, activation=None):
    """What to expect of activation(y + residual), with no rounding in between."""
    unit = float(np.finfo(contract.statistics_type(y.dtype)).eps)
    value, allowance = y.value, y.allowance
    if residual is not None:
        added = residual.astype("f8")
        allowance = allowance + unit * (np.abs(value) + np.abs(added))
        value = value + added
    if activation == "relu":
        value = np.maximum(value, 0)
    elif activation == "silu":
        # Its slope is below 1.1, and exp and the division each round.
        allowance = 1.1 * allowance + 4 * unit * np.abs(value)
        value = value / (1 + np.exp(-value))
    return replace(y, value=np.asarray(value), allowance=np.asarray(allowance))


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
