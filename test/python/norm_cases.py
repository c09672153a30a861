"""One description of every norm, from which its calls and its true results follow."""

from dataclasses import dataclass, field, replace

import norm_mlir
import numpy as np
from norm_mlir.testing import contract
from support import ACTIVATIONS, fuse, normal

PARAMETERS = ("scale", "bias")
FUSED = ("residual", "activation")


def _split(results):
    named = {n: v for n, v in results._asdict().items() if n not in ("count", "sum")}
    return named.pop("y"), named


def _as_clauses(options):
    return {
        name.replace("eps", "epsilon").replace("var", "variance"): value
        for name, value in options.items()
        if name not in FUSED
    }


@dataclass
class Case:
    """`options` go to the op and to its gradient. An op such as add_rms_norm also has
    `skip` and `dsum`."""

    op: str
    x: np.ndarray
    options: dict = field(default_factory=dict)
    skip: np.ndarray | None = None
    dsum: np.ndarray | None = None

    def __post_init__(self):
        shape, given = self.x.shape, self.options
        self.inputs = [self.x]
        if self.skip is not None:
            self.inputs.append(self.skip)
            total = contract.add_rms_norm(*self.inputs)[1]
            self.x = total.value.astype(total.dtype)
        # The reference sees x with the channels split into groups.
        self.shape = shape
        if self.op == "group_norm":
            c, groups = given.get("channel_axis", 1) % len(shape), given["groups"]
            self.shape = (*shape[:c], groups, shape[c] // groups, *shape[c + 1 :])
            self.statistic_axes, self.parameter_axes = (0, c), (c, c + 1)
            self.parameter_shape = (shape[c],)
            return
        if self.op.endswith(("layer_norm", "rms_norm")):
            axes = range(len(shape))
            named = given.get("axes", axes[given.get("first_axis", -1) :])
            self.parameter_axes = sorted(axes[axis] for axis in named)
            self.statistic_axes = [a for a in axes if a not in self.parameter_axes]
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
        return _split(call(*self.inputs, **self.options, **more))

    def expect(self):
        """The results of the forward op."""
        reference = getattr(contract, self.op)
        y, *others = reference(*self.inputs, **_as_clauses(self.options))
        return [fuse(y, *map(self.options.get, FUSED)), *others]

    def check_forward(self, target="cpu", **more):
        expected, call = self.expect(), getattr(norm_mlir, self.op)
        results = call(*self.inputs, **self.options, target=target, **more)
        contract.check(expected, results)
        assert [each.dtype for each in results] == [each.dtype for each in expected]
        return results

    def backward(self, dy, statistics, **more):
        call = getattr(norm_mlir, f"{self.op}_grad")
        more |= {} if self.dsum is None else {"dsum": self.dsum}
        return call(dy, self.x, **statistics, **self.options, **more)

    def check_gradients(self, dy, target="cpu", **more):
        _, statistics = self.forward(
            target=target, **({"comm": more["comm"]} if "comm" in more else {})
        )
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

    def _spread_parameter(self, name, default):
        if (given := self.options.get(name)) is None:
            return default
        if given.shape == self.parameter_shape:
            return self._spread(given, self.parameter_axes)
        return self._spread(
            np.broadcast_to(given, self.x.shape), range(len(self.shape))
        )

    def _undo_activation(self, dy, statistics):
        """The gradient of the activation's input, and what bounds its rounding."""
        given, everything = self.options, range(len(self.shape))
        dy = self._spread(dy, everything)
        if given.get("activation") is None:
            return dy, None
        *mean, var = (self._spread(a, self.statistic_axes) for a in statistics.values())
        guard = np.maximum if given.get("eps_mode") == "max" else np.add
        deviation = np.sqrt(guard(var, given.get("eps", 1e-5)))
        xhat = (self._spread(self.x, everything) - sum(mean)) / deviation
        terms = [
            xhat * self._spread_parameter("scale", 1),
            self._spread_parameter("bias", 0),
        ]
        if "mask" in given:
            keep = np.expand_dims(given["mask"], self.statistic_axes)
            terms = [np.where(keep, each, 0) for each in terms]
        if given.get("residual") is not None:
            terms.append(self._spread(given["residual"], everything))
        _, slope, _, roundings = ACTIVATIONS[given["activation"]]
        # A smooth slope has a root, and moves by less than z's own few roundings.
        units = abs(dy) * (roundings + 2 * sum(map(abs, terms)))
        return dy * slope(sum(terms)), units if roundings else None

    def expect_gradients(self, dy, statistics):
        """dx, dscale, dbias and dresidual, taking the statistics as exact."""
        dz, units = self._undo_activation(dy, statistics)
        clauses = _as_clauses(self.options | statistics)
        reference = getattr(contract, f"{self.op}_grad")
        added = {} if self.dsum is None else {"dsum": self.dsum}
        results = reference(dz, self.x, **clauses, **added)
        allowance = np.zeros_like(dz)
        if units is not None:
            # The contract allows 64 units of each term that dy contributes.
            further = reference(units / 64, self.x, **clauses)
            results = [
                replace(each, allowance=each.allowance + more.allowance)
                for each, more in zip(results, further, strict=True)
            ]
            allowance = units * np.finfo(results[1].dtype).eps
        if self.options.get("residual") is None:
            return [*results, None]
        dtype = self.options["residual"].dtype
        return [*results, contract.Expected("dresidual", dtype, dz, allowance)]
