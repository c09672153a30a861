"""The accuracy contract: each op in higher precision, with its allowed error.

Every op is a function from its stored inputs to one `Expected` per result::

    expected = contract.batch_norm(x, scale, bias, epsilon=1e-3)
    worst = contract.check(expected, [y, mean, var, count])

With u = 2**-23 (2**-52 for f64 data) and t = u * (64 + 4 * |mean| * r):

- the mean is within t / r, and the variance within t / r**2 and not negative;
- y is within t * |scale| * (1 + |xhat|) + 2u * |bias|;
- equal values give exactly that mean, a variance of 0 and y = bias;
- a NaN or an infinity spoils its own statistic and no other.

Each result may also be off by half a unit in its type's last place, and a subnormal
may be 0.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
EpsilonMode = Literal["add", "max"]


@dataclass(frozen=True)
class Expected:
    """A result's true `value`, and the error allowed before rounding to `dtype`."""

    name: str
    dtype: np.dtype[Any]
    value: Array
    allowance: Array

    def errors(self, actual: Array) -> Array:
        """Each element's error over its allowance. `actual` may have a wider type."""
        if actual.shape != self.value.shape:
            raise AssertionError(
                f"{self.name} has shape {actual.shape}, not {self.value.shape}"
            )
        if self.dtype.kind == "i":
            return np.where(actual == self.value, 0.0, np.inf)

        info = ml_dtypes.finfo(self.dtype)  # type: ignore[no-untyped-call]
        tiny = float(info.tiny)
        actual = actual.astype(self.value.dtype)
        with np.errstate(all="ignore"):
            magnitude = np.abs(self.value)
            _, exponent = np.frexp(np.maximum(magnitude, tiny))
            half_ulp = np.ldexp(np.ones_like(magnitude), exponent - info.nmant - 2)
            errors = np.abs(actual - self.value) / (self.allowance + half_ulp)
            flushed = (actual == 0) & (magnitude < tiny)
            overflowed = actual * np.sign(self.value) == np.inf
            overflowed &= magnitude + self.allowance > float(info.max)
        spoiled = ~np.isfinite(self.value) & ~np.isfinite(actual)
        excused = (actual == self.value) | flushed | overflowed | spoiled
        errors = np.where(excused, 0, np.where(np.isnan(errors), np.inf, errors))
        if self.name == "variance":
            errors = np.where(actual < 0, np.inf, errors)
        return errors

    def check(self, actual: Array) -> float:
        """Returns the worst of the `errors`, and asserts that it is at most 1."""
        errors = self.errors(actual)
        worst = float(errors.max(initial=0))
        if worst > 1:
            at = tuple(int(i) for i in np.unravel_index(errors.argmax(), errors.shape))
            raise AssertionError(
                f"{self.name}{list(at)} is {actual[at]} instead of {self.value[at]}, "
                f"which is {worst:.3g} times the allowed error "
                f"({np.sum(errors > 1)} of {errors.size} fail)"
            )
        return worst


def check(expected: Sequence[Expected], actual: Sequence[Array]) -> float:
    """Checks all results of an op, and returns the worst error over its allowance."""
    return max(e.check(np.asarray(a)) for e, a in zip(expected, actual, strict=True))


def batch_norm(
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    feature_axes: Sequence[int] = (1,),
    epsilon: float = 1e-5,
    epsilon_mode: EpsilonMode = "add",
) -> list[Expected]:
    """y, mean, variance and count."""
    count = math.prod(n for axis, n in enumerate(x.shape) if axis not in feature_axes)
    results = _train(x, scale, bias, feature_axes, feature_axes, epsilon, epsilon_mode)
    return [
        *results,
        Expected("count", np.dtype(np.int64), np.array(count), np.array(0)),
    ]


def sync_batch_norm(
    shards: Sequence[Array],
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    feature_axes: Sequence[int] = (1,),
    epsilon: float = 1e-5,
    epsilon_mode: EpsilonMode = "add",
    shard_axis: int = 0,
) -> list[list[Expected]]:
    """y, mean, variance and count for each rank. Shards join along `shard_axis`."""
    y, *statistics = batch_norm(
        np.concatenate(shards, shard_axis),
        scale,
        bias,
        feature_axes=feature_axes,
        epsilon=epsilon,
        epsilon_mode=epsilon_mode,
    )
    ends = np.cumsum([shard.shape[shard_axis] for shard in shards])[:-1]
    parts = zip(
        *(np.split(a, ends, shard_axis) for a in (y.value, y.allowance)), strict=True
    )
    return [[replace(y, value=v, allowance=a), *statistics] for v, a in parts]


def group_norm(
    x: Array,
    groups: int,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    channel_axis: int = 1,
    epsilon: float = 1e-5,
    epsilon_mode: EpsilonMode = "add",
) -> list[Expected]:
    """y, mean and variance."""
    c = channel_axis
    grouped = x.reshape(*x.shape[:c], groups, x.shape[c] // groups, *x.shape[c + 1 :])
    y, *statistics = _train(
        grouped, scale, bias, (0, c), (c, c + 1), epsilon, epsilon_mode
    )
    y = replace(
        y, value=y.value.reshape(x.shape), allowance=y.allowance.reshape(x.shape)
    )
    return [y, *statistics]


def batch_norm_inference(
    x: Array,
    mean: Array,
    variance: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    feature_axes: Sequence[int] = (1,),
    epsilon: float = 1e-5,
    epsilon_mode: EpsilonMode = "add",
) -> list[Expected]:
    """y."""
    mean = _spread(mean, x, feature_axes)
    r = _inverse_std(_spread(variance, x, feature_axes), epsilon, epsilon_mode)
    exact = _widen(x, x.dtype) == mean
    return [_normalize(x, mean, r, exact, scale, bias, feature_axes)]


def update_running(
    running_mean: Array,
    running_variance: Array,
    mean: Array,
    variance: Array,
    count: int | Array,
    factor: Array,
    *,
    unbiased: bool = False,
) -> list[Expected]:
    """The new mean and variance, each within 4u of its two terms' magnitudes."""
    m = int(count)

    def update(name: str, running: Array, batch: Array, correct: bool) -> Expected:
        widest = max(
            (a.dtype for a in (running, batch, factor)), key=lambda t: t.itemsize
        )
        old, new, f = (_widen(a, widest) for a in (running, batch, factor))
        if m == 0:
            return Expected(name, running.dtype, old, np.zeros_like(old))
        with np.errstate(all="ignore"):
            kept, added = (
                (1 - f) * old,
                f * (new * m / max(m - 1, 1) if correct else new),
            )
            allowance = 4 * _unit(widest) * (np.abs(kept) + np.abs(added))
            return Expected(
                name, running.dtype, np.asarray(kept + added), np.asarray(allowance)
            )

    return [
        update("new mean", running_mean, mean, False),
        update("new variance", running_variance, variance, unbiased),
    ]


def statistics_type(data: np.dtype[Any]) -> np.dtype[Any]:
    """The type of the mean and variance of `data`."""
    return np.dtype(np.float64 if data == np.float64 else np.float32)


def _unit(data: np.dtype[Any]) -> float:
    return float(np.finfo(statistics_type(data)).eps)


def _widen(a: Array, data: np.dtype[Any]) -> Array:
    """`a` in the precision of the reference for `data`."""
    wide = np.asarray(a).astype(np.float64)
    return wide.astype(np.longdouble) if data == np.float64 else wide


def _spread(a: Array, x: Array, axes: Sequence[int]) -> Array:
    """`a`, widened and shaped to broadcast along `axes` of `x`."""
    shape = [n if axis in axes else 1 for axis, n in enumerate(x.shape)]
    return _widen(a, x.dtype).reshape(shape)


def _inverse_std(variance: Array, epsilon: float, mode: EpsilonMode) -> Array:
    with np.errstate(all="ignore"):
        guarded = np.maximum(variance, epsilon) if mode == "max" else variance + epsilon
        return np.asarray(1 / np.sqrt(guarded))


def _moments(x: Array, axes: Sequence[int]) -> tuple[Array, Array]:
    """The mean and variance for each index of `axes`, shaped to broadcast."""
    shape = [n if axis in axes else 1 for axis, n in enumerate(x.shape)]
    if x.size == 0:
        zeros = _widen(np.zeros(shape), x.dtype)
        return zeros, zeros
    # NumPy sums pairwise only along a contiguous axis.
    rows = np.moveaxis(x, axes, range(len(axes))).reshape(math.prod(shape), -1)
    rows = _widen(np.ascontiguousarray(rows), x.dtype)
    with np.errstate(all="ignore"):
        mean = rows[:, :1] + np.mean(rows - rows[:, :1], axis=1, keepdims=True)
        mean += np.mean(rows - mean, axis=1, keepdims=True)
        variance = np.mean((rows - mean) ** 2, axis=1)
    return mean.reshape(shape), variance.reshape(shape)


def _normalize(
    x: Array,
    mean: Array,
    r: Array,
    exact: Array,
    scale: Array | None,
    bias: Array | None,
    parameter_axes: Sequence[int],
) -> Expected:
    """y, which must be the bias itself where `exact`."""
    gamma = np.array(1.0) if scale is None else _spread(scale, x, parameter_axes)
    beta = np.array(0.0) if bias is None else _spread(bias, x, parameter_axes)
    u = _unit(x.dtype)
    with np.errstate(all="ignore"):
        xhat = (_widen(x, x.dtype) - mean) * r
        t = u * (64 + 4 * np.abs(mean) * r)
        allowance = t * np.abs(gamma) * (1 + np.abs(xhat)) + 2 * u * np.abs(beta)
        # A bias wider than the statistics rounds on the way in and on the way out.
        bias_rounding = np.abs(beta.astype(statistics_type(x.dtype)) - beta)
        allowance = np.where(exact, 2 * bias_rounding, allowance)
        return Expected("y", x.dtype, np.asarray(gamma * xhat + beta), allowance)


def _train(
    x: Array,
    scale: Array | None,
    bias: Array | None,
    statistic_axes: Sequence[int],
    parameter_axes: Sequence[int],
    epsilon: float,
    epsilon_mode: EpsilonMode,
) -> list[Expected]:
    """y, mean and variance, with one statistic for each index of `statistic_axes`."""
    mean, variance = _moments(x, statistic_axes)
    r = _inverse_std(variance, epsilon, epsilon_mode)
    constant = np.asarray(variance == 0)
    shape = [x.shape[axis] for axis in statistic_axes]

    def statistic(name: str, value: Array, power: int) -> Expected:
        with np.errstate(all="ignore"):
            t = _unit(x.dtype) * (64 + 4 * np.abs(mean) * r)
            allowance = np.where(constant, 0, t / r**power)
        dtype = statistics_type(x.dtype)
        return Expected(name, dtype, value.reshape(shape), allowance.reshape(shape))

    return [
        _normalize(x, mean, r, constant, scale, bias, parameter_axes),
        statistic("mean", mean, 1),
        statistic("variance", variance, 2),
    ]
