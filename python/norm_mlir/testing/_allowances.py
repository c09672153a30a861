"""The formulas that the contract's ops share, in higher precision, with bounds."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from ._expected import Array, Expected
from ._shaping import find_span

EpsilonMode = Literal["add", "max"]


def statistics_type(data: np.dtype[Any]) -> np.dtype[Any]:
    """The type of the mean and variance of `data`."""
    return np.dtype(np.float64 if data == np.float64 else np.float32)


def get_unit(data: np.dtype[Any]) -> float:
    return float(np.finfo(statistics_type(data)).eps)


def widen(a: Array, data: np.dtype[Any]) -> Array:
    """`a` in the precision of the reference for `data`."""
    wide = np.asarray(a).astype(np.float64)
    return wide.astype(np.longdouble) if data == np.float64 else wide


def spread(a: Array, x: Array, axes: Sequence[int]) -> Array:
    """`a`, widened and shaped to broadcast along `axes` of `x`."""
    shape = [n if axis in axes else 1 for axis, n in enumerate(x.shape)]
    return widen(a, x.dtype).reshape(shape)


def add(x: Array, skip: Array) -> Expected:
    """The sum as it is stored, in the narrowest type that holds both terms' types."""
    wide = np.promote_types(statistics_type(x.dtype), statistics_type(skip.dtype))
    dtype = x.dtype if x.dtype == skip.dtype else wide
    with np.errstate(all="ignore"):
        value = widen((x.astype(wide) + skip.astype(wide)).astype(dtype), dtype)
    return Expected("sum", dtype, value, np.zeros_like(value))


def add_to_dx(gradients: list[Expected], dsum: Array | None) -> list[Expected]:
    if dsum is None:
        return gradients
    dx, *others = gradients
    added = widen(dsum, dx.dtype)
    allowance = dx.allowance + get_unit(dx.dtype) * (np.abs(dx.value) + np.abs(added))
    return [replace(dx, value=dx.value + added, allowance=allowance), *others]


def add_up(a: Array, axes: Sequence[int]) -> Array:
    """The sum for each index of `axes`, shaped to broadcast."""
    shape = [n if axis in axes else 1 for axis, n in enumerate(a.shape)]
    # NumPy sums pairwise only along a contiguous axis.
    rows = np.ascontiguousarray(np.moveaxis(a, axes, range(len(axes))))
    rows = rows.reshape(math.prod(shape), a.size // max(math.prod(shape), 1))
    return np.asarray(rows.sum(1)).reshape(shape)


def average(a: Array, axes: Sequence[int]) -> Array:
    count = math.prod(n for axis, n in enumerate(a.shape) if axis not in axes)
    return np.asarray(add_up(a, axes) / max(count, 1))


def expect_sum(
    name: str, terms: Array, axes: Sequence[int], data: np.dtype[Any], units: int
) -> Expected:
    """The sum for each index of `axes`, within `units` of that of the magnitudes."""
    allowance = np.asarray(units * get_unit(data) * add_up(np.abs(terms), axes))
    expected = Expected(name, statistics_type(data), add_up(terms, axes), allowance)
    return expected.map(lambda a: a.reshape([terms.shape[axis] for axis in axes]))


def inverse_std(variance: Array, epsilon: float, mode: EpsilonMode) -> Array:
    with np.errstate(all="ignore"):
        guarded = np.maximum(variance, epsilon) if mode == "max" else variance + epsilon
        return np.asarray(1 / np.sqrt(guarded))


def _moments(x: Array, axes: Sequence[int]) -> tuple[Array, Array]:
    """The mean and variance for each index of `axes`, shaped to broadcast."""
    shape = [n if axis in axes else 1 for axis, n in enumerate(x.shape)]
    if x.size == 0:
        zeros = widen(np.zeros(shape), x.dtype)
        return zeros, zeros
    x = widen(x, x.dtype)
    first = x[tuple(map(slice, shape))]
    with np.errstate(all="ignore"):
        mean = first + average(x - first, axes)
        mean += average(x - mean, axes)
        return np.asarray(mean), average((x - mean) ** 2, axes)


def normalize(
    x: Array,
    mean: Array,
    r: Array,
    exact: Array,
    scale: Array | None,
    bias: Array | None,
    parameter_axes: Sequence[int],
) -> Expected:
    """y, which must be the bias itself where `exact`."""
    gamma, beta = (
        np.array(default)
        if a is None
        else spread(a, x, find_span(a, x, parameter_axes))
        for a, default in ((scale, 1.0), (bias, 0.0))
    )
    u = get_unit(x.dtype)
    with np.errstate(all="ignore"):
        xhat = (widen(x, x.dtype) - mean) * r
        t = u * (64 + 4 * np.abs(mean) * r)
        allowance = t * np.abs(gamma) * (1 + np.abs(xhat)) + 2 * u * np.abs(beta)
        # A bias wider than the statistics rounds on the way in and on the way out.
        bias_rounding = np.abs(beta.astype(statistics_type(x.dtype)) - beta)
        allowance = np.where(exact, 2 * bias_rounding, allowance)
        return Expected("y", x.dtype, np.asarray(gamma * xhat + beta), allowance)


def train(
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
    r = inverse_std(variance, epsilon, epsilon_mode)
    constant = np.asarray(variance == 0)
    shape = [x.shape[axis] for axis in statistic_axes]

    def statistic(name: str, value: Array, power: int) -> Expected:
        with np.errstate(all="ignore"):
            t = get_unit(x.dtype) * (64 + 4 * np.abs(mean) * r)
            allowance = np.where(constant, 0, t / r**power)
        dtype = statistics_type(x.dtype)
        return Expected(name, dtype, value.reshape(shape), allowance.reshape(shape))

    return [
        normalize(x, mean, r, constant, scale, bias, parameter_axes),
        statistic("mean", mean, 1),
        statistic("variance", variance, 2),
    ]


def backward(
    dy: Array,
    x: Array,
    mean: Array | None,
    variance: Array,
    scale: Array | None,
    statistic_axes: Sequence[int],
    parameter_axes: Sequence[int],
    epsilon: float,
    epsilon_mode: EpsilonMode,
    frozen: bool = False,
    bias: Array | None = None,
) -> list[Expected]:
    """dx, dscale and dbias. The statistics depend on x, unless they are `frozen`."""
    scale_axes, bias_axes = (
        find_span(each, x, parameter_axes) for each in (scale, bias)
    )
    variance, dy = spread(variance, x, statistic_axes), widen(dy, x.dtype)
    r = inverse_std(variance, epsilon, epsilon_mode)
    with np.errstate(all="ignore"):
        centre = 0 if mean is None else spread(mean, x, statistic_axes)
        xhat = (widen(x, x.dtype) - centre) * r
        g = dy if scale is None else dy * spread(scale, x, scale_axes)
        rest, bound = g, np.abs(g)
        if not frozen and mean is not None:
            rest = rest - average(g, statistic_axes)
            bound = bound + average(np.abs(g), statistic_axes)
        if not frozen:
            k = ~(variance < epsilon) | (epsilon_mode == "add")
            rest = rest - xhat * np.where(k, average(g * xhat, statistic_axes), 0)
            bound = bound + np.abs(xhat) * average(np.abs(g * xhat), statistic_axes)
        allowance = np.asarray(64 * get_unit(x.dtype) * r * bound)
        return [
            Expected("dx", x.dtype, np.asarray(r * rest), allowance),
            expect_sum("dscale", dy * xhat, scale_axes, x.dtype, 64),
            expect_sum("dbias", dy, bias_axes, x.dtype, 64),
        ]
