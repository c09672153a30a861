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
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._allowances import (
    EpsilonMode,
    add,
    add_to_dx,
    add_up,
    average,
    backward,
    expect_sum,
    get_unit,
    inverse_std,
    normalize,
    spread,
    train,
    widen,
)
from ._allowances import statistics_type as statistics_type
from ._expected import Array as Array
from ._expected import Expected as Expected
from ._expected import check as check
from ._shaping import Places, find_rows, group, pad, shape_like, split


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
        places = Places(mask, feature_axes)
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
    results = train(x, scale, bias, feature_axes, feature_axes, epsilon, epsilon_mode)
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
    return [[part, *statistics] for part in split(y, shards, shard_axis)]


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
    data, scale, bias = (group(each, x, groups, c) for each in (x, scale, bias))
    y, *statistics = train(data, scale, bias, (0, c), (c, c + 1), epsilon, epsilon_mode)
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
    mean = spread(mean, x, feature_axes)
    r = inverse_std(spread(variance, x, feature_axes), epsilon, epsilon_mode)
    exact = widen(x, x.dtype) == mean
    return [normalize(x, mean, r, exact, scale, bias, feature_axes)]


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
    outer, inner = find_rows(x, first_axis, axes)
    scale, bias = (pad(each, x, inner) for each in (scale, bias))
    return train(x, scale, bias, outer, inner, epsilon, epsilon_mode)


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
    outer, inner = find_rows(x, first_axis, axes)
    scale, bias = (pad(each, x, inner) for each in (scale, bias))
    with np.errstate(all="ignore"):
        square = average(widen(x, x.dtype) ** 2, outer)
        r = inverse_std(square, epsilon, epsilon_mode)
        allowance = 64 * get_unit(x.dtype) / r**2
    y = normalize(x, np.zeros_like(square), r, square == 0, scale, bias, inner)
    statistic = Expected("variance", statistics_type(x.dtype), square, allowance)
    return [y, statistic.map(lambda a: a.reshape([x.shape[n] for n in outer]))]


def add_layer_norm(
    x: Array, skip: Array, *parameters: Array | None, **clauses: Any
) -> list[Expected]:
    """y, the sum, mean and variance. What is normalized is the rounded sum."""
    total = add(x, skip)
    y, *statistics = layer_norm(total.value.astype(total.dtype), *parameters, **clauses)
    return [y, total, *statistics]


def add_rms_norm(
    x: Array, skip: Array, *parameters: Array | None, **clauses: Any
) -> list[Expected]:
    """y, the sum and the mean square."""
    total = add(x, skip)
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
        return backward(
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
    places = Places(mask, feature_axes)
    dy, x, axes = places.gather(dy), places.gather(x), places.feature_axes
    dx, *sums = backward(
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
            split(dx, shards, 0), dys, shards, masks, strict=True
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
    return backward(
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
    dy, data, gamma, beta = (group(each, x, groups, c) for each in (dy, x, scale, bias))
    axes = (0, c), (c, c + 1)
    results = backward(
        dy, data, mean, variance, gamma, *axes, epsilon, epsilon_mode, bias=beta
    )
    return shape_like(results, [x, scale, bias], [x.shape[c]])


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
    outer, inner = find_rows(x, first_axis, axes)
    gamma, beta = (pad(each, x, inner) for each in (scale, bias))
    results = backward(
        dy, x, mean, variance, gamma, outer, inner, epsilon, epsilon_mode, bias=beta
    )
    return shape_like(results, [x, scale, bias], [x.shape[n] for n in inner])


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
    return add_to_dx(layer_norm_grad(*operands, **clauses), dsum)


def add_rms_norm_grad(
    *operands: Any, dsum: Array | None = None, **clauses: Any
) -> list[Expected]:
    """Is `rms_norm_grad` at the sum, with `dsum` added to dx."""
    return add_to_dx(rms_norm_grad(*operands, **clauses), dsum)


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
    xhat, _, _ = train(x, None, None, axes, axes, epsilon, epsilon_mode)
    dy, slack = widen(dy, x.dtype), 64 * get_unit(x.dtype)
    factor = n / (1 if loss_scale is None else widen(loss_scale, x.dtype))

    def rows(**terms: Array) -> Array:
        shape = n, math.prod(x.shape[axis] for axis in axes)
        halves = [
            add_up(a, (0, *axes)).reshape(shape)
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
    return [expect_sum("sum", widen(x, x.dtype), kept, x.dtype, 32)]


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
        old, new, f = (widen(a, widest) for a in (running, batch, factor))
        if m == 0:
            return Expected(name, running.dtype, old, np.zeros_like(old))
        with np.errstate(all="ignore"):
            kept, added = (
                (1 - f) * old,
                f * (new * m / max(m - 1, 1) if correct else new),
            )
            allowance = 4 * get_unit(widest) * (np.abs(kept) + np.abs(added))
            return Expected(
                name, running.dtype, np.asarray(kept + added), np.asarray(allowance)
            )

    return [
        update("new mean", running_mean, mean, False),
        update("new variance", running_variance, variance, unbiased),
    ]
