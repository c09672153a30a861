"""Seeded random gradients, masks, sums, Fisher blocks, layer norms and RMS norms."""

import math
import random

import numpy as np
import pytest
from layers import TYPES
from single_op import PLACES, check, check_grad

SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 32, 49, 64, 65, 100, 256, 777]
OPS = [
    "batch_norm",
    "layer_norm",
    "rms_norm",
    "batch_norm_grad",
    "batch_norm_inference_grad",
    "group_norm_grad",
    "layer_norm_grad",
    "rms_norm_grad",
    "batch_norm_fisher",
    "sum",
]


class Case:
    def __init__(self, op, seed):
        self.op, self.random = op, random.Random(f"{op} {seed}")
        self.values = np.random.default_rng(seed)
        self.dtype = self.random.choice(["float32", *TYPES.values()])
        rank = self.random.randint(2 if op.startswith("group") else 1, 4)
        self.shape = [math.inf]
        while math.prod(self.shape) > 30_000:
            self.shape = self.random.choices(SIZES, k=rank)
        if self.maybe(0.05):
            self.shape[self.random.randrange(rank)] = 0
        self.axes = list(range(rank))

    def maybe(self, chance=0.5):
        return self.random.random() < chance

    def tensor(self, axes, dtype, mean=0):
        shape = [self.shape[axis] for axis in axes]
        return np.asarray(self.values.normal(mean, 1, shape)).astype(dtype)

    def some(self, axes):
        count = min(self.random.choice([0, 1, 1, 1, 2, 3]), len(axes))
        return sorted(self.random.sample(axes, count))

    def choose_axes(self):
        """The clauses that do so, and the parameters' axes."""
        if self.op.startswith("group"):
            axis = self.random.choice(self.axes[1:])
            channels = self.shape[axis]
            divisors = [n for n in range(1, max(channels, 1) + 1) if channels % n == 0]
            return {"groups": self.random.choice(divisors), "channel_axis": axis}, [
                axis
            ]
        if self.op.startswith(("layer", "rms")):
            first = self.random.choice(self.axes)
            return (
                ({"first_axis": first}, self.axes[first:])
                if self.maybe()
                else ({}, self.axes[-1:])
            )
        features = self.some(self.axes)
        clauses = {"feature_axes": features}
        if self.op == "batch_norm" or (self.op == "batch_norm_grad" and self.maybe()):
            others = [axis for axis in self.axes if axis not in features]
            clauses["mask"] = np.asarray(self.tensor(others, "float32") < 0.5)
        return clauses, features

    def choose_fisher(self):
        features = self.some(self.axes[1:])
        size = math.prod(self.shape[axis] for axis in features)
        clauses = {
            "feature_axes": features,
            "diagonal": self.maybe(0.3) or self.shape[0] * size**2 > 100_000,
            "wrt": self.random.choice([["scale"], ["bias"], *[["scale", "bias"]] * 2]),
        }
        if self.maybe():
            clauses["loss_scale"] = np.array(48, self.random.choice([*TYPES.values()]))
        return clauses

    def run(self, place):
        x = self.tensor(self.axes, self.dtype, self.random.choice([0, 3, 100]))
        dy = self.tensor(self.axes, self.dtype, self.random.choice([0, 1]))
        how = {"dynamic": self.maybe(0.4)}
        if self.op == "sum":
            return check(place, "sum", x, axes=self.some(self.axes), **how)
        if self.maybe(0.3):
            how |= {"epsilon": 1.0, "epsilon_mode": "max"}
        if self.op == "batch_norm_fisher":
            return check(place, self.op, dy, x, **self.choose_fisher(), **how)
        clauses, axes = self.choose_axes()
        for name in ("scale", "bias"):
            if self.maybe(0.6):
                dtype = self.random.choice(["float32", *TYPES.values()])
                clauses[name] = self.tensor(axes, dtype)
        if self.op.endswith("_grad"):
            return check_grad(
                place, self.op.removesuffix("_grad"), dy, x, **clauses, **how
            )
        return check(place, self.op, x, **clauses, **how)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "seed",
    [pytest.param(n, marks=pytest.mark.full if n > 1 else ()) for n in range(20)],
)
def test_meets_the_contract(op, place, seed):
    # Each place gets other cases, which covers more in the same time.
    Case(op, seed * len(PLACES) + PLACES.index(place)).run(place)
