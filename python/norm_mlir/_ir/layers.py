"""Norms and reductions on tensors with symbolic sizes, as graphs have them.

An error's message goes on from the name of the node that it is about.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .builder import Builder, Tensor, Value, unjoin, working_type
from .norms import COUNT, write_op
from .scalars import Scalar, maximum, minimum
from .sizes import Shape, Type, broadcast, describe, merge, pad

# A tensor has at most 2**48 elements, so their sum times this cannot overflow.
_SHRINK = 2.0**-49


def _pick(shape: Shape, kept: Sequence[int]) -> Shape:
    return tuple(shape[number] for number in kept)


def keep_dims(shape: Shape, kept: Sequence[int]) -> Shape:
    return tuple(size if n in kept else 1 for n, size in enumerate(shape))


def other_axes(x: Value, axes: Sequence[int]) -> list[int]:
    return [number for number in range(len(x.shape)) if number not in axes]


def statistic_type(x: Tensor, kept: Sequence[int]) -> Type:
    return Type(working_type(x.dtype), _pick(x.shape, kept))


def bind(
    b: Builder, x: Value, along: Sequence[int], given: Mapping[str, Value]
) -> tuple[Tensor, dict[str, Tensor]]:
    """Gives parameters that run `along` some axes of x the same sizes as those."""
    sizes = _pick(x.shape, along)
    for name, value in given.items():
        merged = merge(sizes, value.shape)
        if merged is None:
            raise ValueError(
                f"has a {name} of shape {describe(value.shape)}, but an input of shape "
                f"{describe(x.shape)} needs {describe(sizes)}"
            )
        sizes = merged
    refined = dict(zip(along, sizes, strict=True))
    shape = tuple(refined.get(n, size) for n, size in enumerate(x.shape))
    parameters = {name: b.conform(value, sizes) for name, value in given.items()}
    return b.conform(x, shape), parameters


def _runs_along(parameter: Shape, x: Shape, along: Sequence[int]) -> bool:
    """Whether `parameter`, when broadcast to x, has just x's sizes on these axes."""
    padded, expected = pad(parameter, len(x)), keep_dims(x, along)
    return merge(padded, expected) is not None and all(
        (size == 1) == (other == 1)
        for size, other in zip(padded, expected, strict=True)
    )


def _with_broadcast_parameters(
    b: Builder,
    normalize: Callable[[Tensor, dict[str, Tensor]], list[Tensor]],
    x: Value,
    along: Sequence[int],
    scale: Value | None,
    bias: Value | None,
    dtype: np.dtype[Any],
) -> list[Tensor]:
    """The op takes parameters that run `along` its axes. Others follow, and fuse."""
    given = {n: v for n, v in (("scale", scale), ("bias", bias)) if v is not None}
    for name, value in given.items():
        if merge(broadcast([x.shape, value.shape]), x.shape) is None:
            raise ValueError(
                f"has a {name} of shape {describe(value.shape)}, "
                f"which is larger than its input's, {describe(x.shape)}"
            )
    fit = all(_runs_along(each.shape, x.shape, along) for each in given.values())
    if not fit or x.dtype != dtype:
        x = b.cast(x, working_type(x.dtype, dtype))
    if fit:
        flat = {
            name: b.reshape(value, _pick(pad(value.shape, len(x.shape)), along))
            for name, value in given.items()
        }
        y, *statistics = normalize(*bind(b, x, along, flat))
        return [b.cast(y, dtype), *statistics]

    def affine(y: Scalar, *parameters: Scalar) -> Scalar:
        for name, parameter in zip(given, parameters, strict=True):
            y = y * parameter if name == "scale" else y + parameter
        return y

    y, *statistics = normalize(b.tensor(x), {})
    return [b.elementwise(affine, [y, *given.values()], dtype), *statistics]


def rejoin(b: Builder, y: Value, shape: Shape) -> Tensor:
    """Undoes `unjoin`, but keeps the static sizes that y has learnt from parameters."""
    return b.reshape(y, merge(y.shape, shape) or shape)


def row_norm(
    b: Builder,
    op: str,
    x: Value,
    first: int,
    scale: Value | None,
    bias: Value | None,
    epsilon: float,
    dtype: np.dtype[Any],
) -> list[Tensor]:
    """Layer or RMS norm over the axes from `first`. Gives y and the statistics."""
    shape, width = x.shape, len(x.shape) - first
    if all(each is None or len(each.shape) <= width for each in (scale, bias)):
        x, (first, *_) = unjoin(x, range(first, len(shape)))

    def normalize(x: Tensor, parameters: dict[str, Tensor]) -> list[Tensor]:
        statistics = [statistic_type(x, range(first))] * (1 if op == "rms_norm" else 2)
        types = x, *statistics
        return write_op(
            b, op, [x], types, parameters, first_axis=first, epsilon=epsilon
        )

    along = range(first, len(x.shape))
    y, *statistics = _with_broadcast_parameters(
        b, normalize, x, along, scale, bias, dtype
    )
    return [rejoin(b, y, shape), *statistics]


def require_rank(x: Value, least: int) -> None:
    if len(x.shape) < least:
        raise ValueError(f"has an input of rank {len(x.shape)}, but needs {least} axes")


def require_groups(groups: int, x: Value, channel: int) -> None:
    if groups < 1 or (isinstance(size := x.shape[channel], int) and size % groups):
        raise ValueError(
            f"has {groups} groups, which must be a positive divisor of the "
            f"channels of {describe(x.shape)}"
        )


def group_norm(
    b: Builder,
    x: Value,
    channel: int,
    groups: int,
    given: Mapping[str, Value],
    epsilon: float,
) -> Tensor:
    x, parameters = bind(b, x, [channel], given)
    require_groups(groups, x, channel)
    statistic = Type(working_type(x.dtype), (x.shape[0], groups))
    types = x, statistic, statistic
    clauses: dict[str, Any] = {"groups": groups, "channel_axis": channel}
    return write_op(
        b, "group_norm", [x], types, parameters, epsilon=epsilon, **clauses
    )[0]


def moments(b: Builder, x: Tensor, kept: Sequence[int]) -> list[Tensor]:
    """The count, the mean and the sum of squared deviations."""
    types = COUNT, statistic_type(x, kept), statistic_type(x, kept)
    return write_op(b, "moments", [x], types, axes=other_axes(x, kept))


def standardize(
    b: Builder,
    x: Tensor,
    kept: Sequence[int],
    formula: Callable[..., Scalar],
    *others: Value,
) -> Tensor:
    """`formula` takes a deviation, its variance, and an element of each of `others`."""
    count, *statistics = moments(b, x, kept)
    spread = [b.reshape(each, keep_dims(x.shape, kept)) for each in statistics]

    def compute(
        x: Scalar, n: Scalar, mean: Scalar, m2: Scalar, *rest: Scalar
    ) -> Scalar:
        return formula(x - mean, m2 / n, *rest)

    return b.elementwise(compute, [x, count, *spread, *others], x.dtype)


def total(b: Builder, x: Tensor, kept: Sequence[int]) -> Tensor:
    return write_op(b, "sum", [x], [statistic_type(x, kept)], axes=other_axes(x, kept))[
        0
    ]


def mean_of_any(b: Builder, x: Tensor, kept: Sequence[int]) -> Tensor:
    """`norm.moments` may give NaN beside an infinity, or where a difference overflows.

    Then the mean comes from the sums of the values above and below 0. They are scaled
    so that only an infinity of their own sign, or a NaN, keeps them from being finite.
    """
    count, mean, _ = moments(b, x, kept)
    above = b.elementwise(lambda x: maximum(x, 0) * _SHRINK, [x], mean.dtype)
    below = b.elementwise(lambda x: minimum(x, 0) * _SHRINK, [x], mean.dtype)
    sums = write_op(b, "sum", [above, below], [mean] * 2, axes=other_axes(x, kept))

    def repair(mean: Scalar, count: Scalar, above: Scalar, below: Scalar) -> Scalar:
        total = above.if_finite(math.inf) + below.if_finite(-math.inf)
        return mean.if_finite(total / (count * _SHRINK))

    return b.elementwise(repair, [mean, count, *sums], x.dtype)
