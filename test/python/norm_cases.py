"""One description of every norm, from which its calls and its true results follow."""

from dataclasses import dataclass, field, replace

import norm_mlir
import numpy as np
from norm_mlir.testing import contract
from support import normal

PARAMETERS = ("scale", "bias")


@dataclass
class Case:
    """`options` go to the op and to its gradient."""

    op: str
    x: np.ndarray
    options: dict = field(default_factory=dict)

    def __post_init__(self):
        shape, given = self.x.shape, self.options
        # The reference sees x with the channels split into groups.
        self.shape = shape
        if self.op == "group_norm":
            c, groups = given.get("channel_axis", 1) % len(shape), given["groups"]
            self.shape = (*shape[:c], groups, shape[c] // groups, *shape[c + 1 :])
            self.statistic_axes, self.parameter_axes = (0, c), (c, c + 1)
            self.parameter_shape = (shape[c],)
            return
        if self.op in ("layer_norm", "rms_norm"):
            first = given.get("first_axis", -1) % len(shape)
            self.statistic_axes = tuple(range(first))
            self.parameter_axes = tuple(range(first, len(shape)))
        else:
            self.statistic_axes = self.parameter_axes = given.get("feature_axes", (1,))
        self.parameter_shape = tuple(shape[axis] for axis in self.parameter_axes)

    def with_parameters(self, dtype="f4"):
        for seed, name in enumerate(PARAMETERS, 1):
            self.options[name] = normal(self.parameter_shape, dtype, seed)
        return self

    def forward(self, **more):
        """y, and the statistics by the names that the gradient takes."""
        call = getattr(norm_mlir, self.op)
        if self.op == "batch_norm_inference":
            shape, dtype = self.parameter_shape, self.x.dtype
            given = {"mean": normal(shape, dtype), "var": abs(normal(shape, dtype, 5))}
            return call(self.x, **given, **self.options, **more), given
        statistics = call(self.x, **self.options, **more)._asdict()
        statistics.pop("count", None)
        return statistics.pop("y"), statistics

    def backward(self, dy, statistics, **more):
        call = getattr(norm_mlir, f"{self.op}_grad")
        return call(dy, self.x, **statistics, **self.options, **more)

    def check_gradients(self, dy, target="cpu", **more):
        _, statistics = self.forward(target=target)
        expected = self.expect_gradients(dy, statistics)
        results = self.backward(dy, statistics, target=target, **more)
        for wanted, actual in zip(expected, results, strict=True):
            assert (wanted is None) == (actual is None)
            if wanted is not None:
                assert actual.dtype == wanted.dtype
                wanted.check(actual)
        return results

    def _spread(self, array, axes):
        precise = np.longdouble if self.x.dtype == np.float64 else np.float64
        sizes = [n if axis in axes else 1 for axis, n in enumerate(self.shape)]
        array = np.asarray(array).astype("f8").astype(precise).reshape(sizes)
        return np.broadcast_to(array, self.shape).reshape(self.x.shape)

    def _undo_activation(self, dy, statistics):
        """The gradient of the activation's input, and what bounds its rounding."""
        given, everything = self.options, range(len(self.shape))
        dy = self._spread(dy, everything)
        if given.get("activation") is None:
            return dy, None
        *mean, var = (self._spread(a, self.statistic_axes) for a in statistics.values())
        xhat = (self._spread(self.x, everything) - sum(mean)) / np.sqrt(var + 1e-5)
        scale, bias = (self._spread(given[n], self.parameter_axes) for n in PARAMETERS)
        terms = [xhat * scale, bias, self._spread(given["residual"], everything)]
        if "mask" in given:
            keep = np.expand_dims(given["mask"], self.statistic_axes)
            terms[:2] = (np.where(keep, each, 0) for each in terms[:2])
        z = sum(terms)
        if given["activation"] == "relu":
            return np.where(z <= 0, 0, dy), None
        sigmoid = 1 / (1 + np.exp(-z))
        # The slope has a root, and moves by at most half of z's own few roundings.
        units = abs(dy) * (4 + 2 * sum(map(abs, terms)))
        return dy * sigmoid * (1 + z * (1 - sigmoid)), units

    def expect_gradients(self, dy, statistics):
        """dx, dscale, dbias and dresidual, taking the statistics as exact."""
        dz, units = self._undo_activation(dy, statistics)
        clauses = {
            name.replace("eps", "epsilon").replace("var", "variance"): value
            for name, value in (self.options | statistics).items()
            if name not in ("residual", "activation")
        }
        reference = getattr(contract, f"{self.op}_grad")
        results = reference(dz, self.x, **clauses)
        allowance = np.zeros_like(dz)
        if units is not None:
            # The contract allows 64 units of each term that dy contributes.
            further = reference(units / 64, self.x, **clauses)
            results = [
                replace(each, allowance=each.allowance + more.allowance)
                for each, more in zip(results, further, strict=True)
            ]
            allowance = units * np.finfo(results[1].dtype).eps
        if "residual" not in self.options:
            return [*results, None]
        dtype = self.options["residual"].dtype
        return [*results, contract.Expected("dresidual", dtype, dz, allowance)]
