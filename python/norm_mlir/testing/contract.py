"""The accuracy contract: each op in higher precision, with its allowed error.

Every op is a function from its stored inputs to one `Expected` per result::

    expected = contract.batch_norm(x, scale, bias, epsilon=1e-3)
    worst = contract.check(expected, [y, mean, var, count])

With u = 2**-23 (2**-52 for f64 data) and t = u * (64 + 4 * |mean| * r):

- the mean is within t / r, and the variance within t / r**2 and not negative;
- y is within t * |scale| * (1 + |xhat|) + 2u * |bias|;
- equal values give exactly that mean, a variance of 0 and y = bias;
- a NaN or an infinity spoils its own statistic and no other.

A gradient takes its mean and variance as exact. With g = scale * dy:

- dx is within 64u * r * (|g| + mean|g| + |xhat| * mean|g * xhat|);
- dscale is within 64u * sum|dy * xhat|, and dbias within 64u * sum|dy|.

The scale and bias of group, layer and RMS norm may broadcast, as in those ops.

Each result may also be off by half a unit in its type's last place, and a subnormal
may be 0.
"""

import math
import operator
from collections.abc import Callable, Sequence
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

    def map(self, move: Callable[[Array], Array]) -> "Expected":
        """The same expectation, with its elements rearranged."""
        return replace(self, value=move(self.value), allowance=move(self.allowance))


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
    mask: Array | None = None,
) -> list[Expected]:
    """y, mean, variance and count."""
    if mask is not None:
        places = _Places(mask, feature_axes)
        y, *statistics = batch_norm(
            places.gather(x),
            scale,
            bias,
            feature_axes=places.feature_axes,
            epsilon=epsilon,
            epsilon_mode=epsilon_mode,
        )
        return [y.map(places.scatter), *statistics]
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
    mask: Array | None = None,
) -> list[list[Expected]]:
    """y, mean, variance and count for each rank. Shards join along `shard_axis`.

    The `mask` is that of the joined batch.
    """
    y, *statistics = batch_norm(
        np.concatenate(shards, shard_axis),
        scale,
        bias,
        feature_axes=feature_axes,
        epsilon=epsilon,
        epsilon_mode=epsilon_mode,
        mask=mask,
    )
    return [[part, *statistics] for part in _split(y, shards, shard_axis)]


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
    data, scale, bias = (_group(each, x, groups, c) for each in (x, scale, bias))
    y, *statistics = _train(
        data, scale, bias, (0, c), (c, c + 1), epsilon, epsilon_mode
    )
    return [y.map(lambda a: a.reshape(x.shape)), *statistics]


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


def layer_norm(
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    first_axis: int = -1,
    axes: Sequence[int] | None = None,
    epsilon: float = 1e-5,
    epsilon_mode: EpsilonMode = "add",
) -> list[Expected]:
    """y, mean and variance."""
    outer, inner = _rows(x, first_axis, axes)
    scale, bias = (_pad(each, x, inner) for each in (scale, bias))
    return _train(x, scale, bias, outer, inner, epsilon, epsilon_mode)


def rms_norm(
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    first_axis: int = -1,
    axes: Sequence[int] | None = None,
    epsilon: float = 1e-5,
    epsilon_mode: EpsilonMode = "add",
) -> list[Expected]:
    """y and the mean square."""
    outer, inner = _rows(x, first_axis, axes)
    scale, bias = (_pad(each, x, inner) for each in (scale, bias))
    with np.errstate(all="ignore"):
        square = _average(_widen(x, x.dtype) ** 2, outer)
        r = _inverse_std(square, epsilon, epsilon_mode)
        allowance = 64 * _unit(x.dtype) / r**2
    y = _normalize(x, np.zeros_like(square), r, square == 0, scale, bias, inner)
    statistic = Expected("variance", statistics_type(x.dtype), square, allowance)
    return [y, statistic.map(lambda a: a.reshape([x.shape[n] for n in outer]))]


def add_layer_norm(
    x: Array, skip: Array, *parameters: Array | None, **clauses: Any
) -> list[Expected]:
    """y, the sum, mean and variance. What is normalized is the rounded sum."""
    total = _add(x, skip)
    y, *statistics = layer_norm(total.value.astype(total.dtype), *parameters, **clauses)
    return [y, total, *statistics]


def add_rms_norm(
    x: Array, skip: Array, *parameters: Array | None, **clauses: Any
) -> list[Expected]:
    """y, the sum and the mean square."""
    total = _add(x, skip)
    y, square = rms_norm(total.value.astype(total.dtype), *parameters, **clauses)
    return [y, total, square]


def batch_norm_grad(
    dy: Array,
    x: Array,
    mean: Array,
    variance: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    feature_axes: Sequence[int] = (1,),
    epsilon: float = 1e-5,
    epsilon_mode: EpsilonMode = "add",
    mask: Array | None = None,
) -> list[Expected]:
    """dx, dscale and dbias."""
    if mask is None:
        return _backward(
            dy,
            x,
            mean,
            variance,
            scale,
            feature_axes,
            feature_axes,
            epsilon,
            epsilon_mode,
        )
    places = _Places(mask, feature_axes)
    dy, x, axes = places.gather(dy), places.gather(x), places.feature_axes
    dx, *sums = _backward(
        dy, x, mean, variance, scale, axes, axes, epsilon, epsilon_mode
    )
    return [dx.map(places.scatter), *sums]


def sync_batch_norm_grad(
    dys: Sequence[Array],
    shards: Sequence[Array],
    *,
    mask: Array | None = None,
    **clauses: Any,
) -> list[list[Expected]]:
    """dx, dscale and dbias for each rank. Shards and the `mask` join along axis 0."""
    joined = np.concatenate(dys), np.concatenate(shards)
    dx, _, _ = batch_norm_grad(*joined, mask=mask, **clauses)
    ends = np.cumsum([len(shard) for shard in shards])[:-1]
    masks = [None] * len(shards) if mask is None else np.split(mask, ends)
    return [
        [part, *batch_norm_grad(dy, x, mask=keep, **clauses)[1:]]
        for part, dy, x, keep in zip(
            _split(dx, shards, 0), dys, shards, masks, strict=True
        )
    ]


def batch_norm_inference_grad(
    dy: Array,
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
    """dx, dscale and dbias."""
    axes = feature_axes
    return _backward(
        dy, x, mean, variance, scale, axes, axes, epsilon, epsilon_mode, frozen=True
    )


def group_norm_grad(
    dy: Array,
    x: Array,
    groups: int,
    mean: Array,
    variance: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    channel_axis: int = 1,
    epsilon: float = 1e-5,
    epsilon_mode: EpsilonMode = "add",
) -> list[Expected]:
    """dx, dscale and dbias."""
    c = channel_axis
    dy, data, gamma, beta = (
        _group(each, x, groups, c) for each in (dy, x, scale, bias)
    )
    axes = (0, c), (c, c + 1)
    results = _backward(
        dy, data, mean, variance, gamma, *axes, epsilon, epsilon_mode, bias=beta
    )
    return _shape_like(results, [x, scale, bias], [x.shape[c]])


def layer_norm_grad(
    dy: Array,
    x: Array,
    mean: Array | None,
    variance: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    first_axis: int = -1,
    axes: Sequence[int] | None = None,
    epsilon: float = 1e-5,
    epsilon_mode: EpsilonMode = "add",
) -> list[Expected]:
    """dx, dscale and dbias."""
    outer, inner = _rows(x, first_axis, axes)
    gamma, beta = (_pad(each, x, inner) for each in (scale, bias))
    results = _backward(
        dy, x, mean, variance, gamma, outer, inner, epsilon, epsilon_mode, bias=beta
    )
    return _shape_like(results, [x, scale, bias], [x.shape[n] for n in inner])


def rms_norm_grad(
    dy: Array,
    x: Array,
    mean_square: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    first_axis: int = -1,
    axes: Sequence[int] | None = None,
    epsilon: float = 1e-5,
    epsilon_mode: EpsilonMode = "add",
) -> list[Expected]:
    """dx, dscale and dbias."""
    return layer_norm_grad(
        dy, x, None, mean_square, scale, bias, first_axis=first_axis, axes=axes,
        epsilon=epsilon, epsilon_mode=epsilon_mode,
    )  # fmt: skip


def add_layer_norm_grad(
    *operands: Any, dsum: Array | None = None, **clauses: Any
) -> list[Expected]:
    """Is `layer_norm_grad` at the sum, with `dsum` added to dx."""
    return _add_to_dx(layer_norm_grad(*operands, **clauses), dsum)


def add_rms_norm_grad(
    *operands: Any, dsum: Array | None = None, **clauses: Any
) -> list[Expected]:
    """Is `rms_norm_grad` at the sum, with `dsum` added to dx."""
    return _add_to_dx(rms_norm_grad(*operands, **clauses), dsum)


def batch_norm_fisher(
    dy: Array,
    x: Array,
    *,
    loss_scale: Array | None = None,
    diagonal: bool = False,
    wrt: Sequence[str] = ("scale", "bias"),
    feature_axes: Sequence[int] = (1,),
    epsilon: float = 1e-5,
    epsilon_mode: EpsilonMode = "add",
) -> list[Expected]:
    """The block. xhat has the bound of y, and every sum that of dscale."""
    axes, n = feature_axes, len(x)
    xhat, _, _ = _train(x, None, None, axes, axes, epsilon, epsilon_mode)
    dy, slack = _widen(dy, x.dtype), 64 * _unit(x.dtype)
    factor = n / (1 if loss_scale is None else _widen(loss_scale, x.dtype))

    def rows(**terms: Array) -> Array:
        shape = n, math.prod(x.shape[axis] for axis in axes)
        halves = [
            _total(a, (0, *axes)).reshape(shape)
            for name, a in terms.items()
            if name in wrt
        ]
        return np.asarray(factor * np.hstack(halves))

    def square(g: Array) -> Array:
        return np.asarray(((g * g).sum(0) if diagonal else g.T @ g) / max(n, 1))

    with np.errstate(all="ignore"):
        g = rows(scale=dy * xhat.value, bias=dy)
        weight = xhat.allowance + slack * np.abs(xhat.value)
        error = rows(scale=np.abs(dy) * weight, bias=np.abs(dy) * slack)
        allowance = (1 + slack) * square(np.abs(g) + np.abs(error)) - square(np.abs(g))
        return [Expected("fisher", statistics_type(x.dtype), square(g), allowance)]


def total(x: Array, *, axes: Sequence[int]) -> list[Expected]:
    """What norm.sum gives, within 32u of that of the magnitudes."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    return [_sum("sum", _widen(x, x.dtype), kept, x.dtype, 32)]


def moments(
    x: Array, *, axes: Sequence[int], mask: Array | None = None
) -> list[Expected]:
    """The count, the mean and the sum of squared deviations."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    _, mean, variance, count = batch_norm(x, feature_axes=kept, epsilon=0, mask=mask)
    return [count, mean, variance.map(lambda a: np.asarray(a * int(count.value)))]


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


def _span(parameter: Array | None, x: Array, usual: Sequence[int]) -> Sequence[int]:
    """The axes of `x` that a parameter runs along. One that broadcasts has x's rank."""
    if parameter is None or np.ndim(parameter) != x.ndim:
        return usual
    return [axis for axis, n in enumerate(parameter.shape) if n == x.shape[axis]]


def _pad(parameter: Array | None, x: Array, usual: Sequence[int]) -> Array | None:
    """Gives x's rank to a parameter that lacks the shape of its `usual` axes."""
    if parameter is None or np.shape(parameter) == tuple(x.shape[n] for n in usual):
        return parameter
    return np.expand_dims(parameter, tuple(range(x.ndim - np.ndim(parameter))))


def _group(a: Array | None, x: Array, groups: int, axis: int) -> Any:
    """`a` with `axis` split into groups by channels per group, if it has x's rank."""
    if a is None or np.ndim(a) != x.ndim:
        return a
    split = (
        (groups, x.shape[axis] // groups) if a.shape[axis] == x.shape[axis] else (1, 1)
    )
    return a.reshape(*a.shape[:axis], *split, *a.shape[axis + 1 :])


def _rows(
    x: Array, first_axis: int, axes: Sequence[int] | None
) -> tuple[Sequence[int], Sequence[int]]:
    """The axes of the statistics, and the normalized ones."""
    everything = range(x.ndim)
    inner = (
        everything[first_axis:] if axes is None else sorted(everything[n] for n in axes)
    )
    return [axis for axis in everything if axis not in inner], inner


def _shape_like(
    gradients: Sequence[Expected], inputs: Sequence[Array | None], usual: Sequence[int]
) -> list[Expected]:
    shapes = (usual if each is None else np.shape(each) for each in inputs)
    pairs = zip(gradients, shapes, strict=True)
    return [each.map(operator.methodcaller("reshape", shape)) for each, shape in pairs]


def _add(x: Array, skip: Array) -> Expected:
    """The sum as it is stored, in the narrowest type that holds both terms' types."""
    wide = np.promote_types(statistics_type(x.dtype), statistics_type(skip.dtype))
    dtype = x.dtype if x.dtype == skip.dtype else wide
    with np.errstate(all="ignore"):
        value = _widen((x.astype(wide) + skip.astype(wide)).astype(dtype), dtype)
    return Expected("sum", dtype, value, np.zeros_like(value))


def _add_to_dx(gradients: list[Expected], dsum: Array | None) -> list[Expected]:
    if dsum is None:
        return gradients
    dx, *others = gradients
    added = _widen(dsum, dx.dtype)
    allowance = dx.allowance + _unit(dx.dtype) * (np.abs(dx.value) + np.abs(added))
    return [replace(dx, value=dx.value + added, allowance=allowance), *others]


def _split(whole: Expected, shards: Sequence[Array], axis: int) -> list[Expected]:
    ends = np.cumsum([shard.shape[axis] for shard in shards])[:-1]
    parts = (np.split(a, ends, axis) for a in (whole.value, whole.allowance))
    return [replace(whole, value=v, allowance=a) for v, a in zip(*parts, strict=True)]


class _Places:
    """Removes the places that a mask leaves out, and puts zeros back there."""

    def __init__(self, mask: Array, feature_axes: Sequence[int]) -> None:
        self._mask, self._axes = mask, feature_axes
        self._last = range(mask.ndim, mask.ndim + len(feature_axes))
        self.feature_axes = range(1, 1 + len(feature_axes))

    def gather(self, x: Array) -> Array:
        return np.asarray(np.moveaxis(x, self._axes, self._last)[self._mask])

    def scatter(self, rows: Array) -> Array:
        x = np.zeros(self._mask.shape + rows.shape[1:], rows.dtype)
        x[self._mask] = rows
        return np.moveaxis(x, self._last, self._axes)


def _total(a: Array, axes: Sequence[int]) -> Array:
    """The sum for each index of `axes`, shaped to broadcast."""
    shape = [n if axis in axes else 1 for axis, n in enumerate(a.shape)]
    # NumPy sums pairwise only along a contiguous axis.
    rows = np.ascontiguousarray(np.moveaxis(a, axes, range(len(axes))))
    rows = rows.reshape(math.prod(shape), a.size // max(math.prod(shape), 1))
    return np.asarray(rows.sum(1)).reshape(shape)


def _average(a: Array, axes: Sequence[int]) -> Array:
    count = math.prod(n for axis, n in enumerate(a.shape) if axis not in axes)
    return np.asarray(_total(a, axes) / max(count, 1))


def _sum(
    name: str, terms: Array, axes: Sequence[int], data: np.dtype[Any], units: int
) -> Expected:
    """The sum for each index of `axes`, within `units` of that of the magnitudes."""
    allowance = np.asarray(units * _unit(data) * _total(np.abs(terms), axes))
    expected = Expected(name, statistics_type(data), _total(terms, axes), allowance)
    return expected.map(lambda a: a.reshape([terms.shape[axis] for axis in axes]))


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
    x = _widen(x, x.dtype)
    first = x[tuple(map(slice, shape))]
    with np.errstate(all="ignore"):
        mean = first + _average(x - first, axes)
        mean += _average(x - mean, axes)
        return np.asarray(mean), _average((x - mean) ** 2, axes)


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
    gamma, beta = (
        np.array(default) if a is None else _spread(a, x, _span(a, x, parameter_axes))
        for a, default in ((scale, 1.0), (bias, 0.0))
    )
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


def _backward(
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
    scale_axes, bias_axes = (_span(each, x, parameter_axes) for each in (scale, bias))
    variance, dy = _spread(variance, x, statistic_axes), _widen(dy, x.dtype)
    r = _inverse_std(variance, epsilon, epsilon_mode)
    with np.errstate(all="ignore"):
        centre = 0 if mean is None else _spread(mean, x, statistic_axes)
        xhat = (_widen(x, x.dtype) - centre) * r
        g = dy if scale is None else dy * _spread(scale, x, scale_axes)
        rest, bound = g, np.abs(g)
        if not frozen and mean is not None:
            rest = rest - _average(g, statistic_axes)
            bound = bound + _average(np.abs(g), statistic_axes)
        if not frozen:
            k = ~(variance < epsilon) | (epsilon_mode == "add")
            rest = rest - xhat * np.where(k, _average(g * xhat, statistic_axes), 0)
            bound = bound + np.abs(xhat) * _average(np.abs(g * xhat), statistic_axes)
        allowance = np.asarray(64 * _unit(x.dtype) * r * bound)
        return [
            Expected("dx", x.dtype, np.asarray(r * rest), allowance),
            _sum("dscale", dy * xhat, scale_axes, x.dtype, 64),
            _sum("dbias", dy, bias_axes, x.dtype, 64),
        ]
