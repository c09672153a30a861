"""ONNX's normalizations, and ReduceMean, as ops of the norm dialect."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .._ir.builder import Builder, Tensor, Value, unjoin, working_type
from .._ir.norms import COUNT, write_op, write_update
from .._ir.scalars import Scalar, maximum, minimum, sqrt
from .._ir.sizes import Shape, Type, broadcast, describe, exact_quotient, merge, pad
from .._ir.syntax import FLOATS
from ._nodes import Node, axes, axis, element_type

Lowering = Callable[[Builder, Node, list[Any]], Sequence[Value | None]]
"""Takes a value for each input, or None, and gives one for each output that is used."""

# Before opset 29, the definition of MeanVarianceNormalization has this built in.
_MVN_EPSILON = float(np.float32(1e-9))
# A tensor has at most 2**48 elements, so their sum times this cannot overflow.
_SHRINK = 2.0**-49


def _epsilon(node: Node) -> float:
    epsilon: float = node.attributes.get("epsilon", _MVN_EPSILON)
    if not 0 <= epsilon < math.inf:
        raise ValueError(f"has epsilon {epsilon}, which must be finite and at least 0")
    return abs(epsilon)


def _pick(shape: Shape, kept: Sequence[int]) -> Shape:
    return tuple(shape[number] for number in kept)


def _keep_dims(shape: Shape, kept: Sequence[int]) -> Shape:
    return tuple(size if n in kept else 1 for n, size in enumerate(shape))


def _statistic(x: Tensor, kept: Sequence[int]) -> Type:
    return Type(working_type(x.dtype), _pick(x.shape, kept))


def _batch_statistics(
    b: Builder,
    x: Tensor,
    kept: Sequence[int],
    parameters: Mapping[str, Tensor],
    epsilon: float,
) -> list[Tensor]:
    types = x, _statistic(x, kept), _statistic(x, kept), COUNT
    return write_op(
        b,
        "batch_norm",
        [x],
        types,
        parameters,
        feature_axes=list(kept),
        epsilon=epsilon,
    )


def _bind(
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


def _rejoin(b: Builder, y: Value, shape: Shape) -> Tensor:
    """Keeps the static sizes that y has learnt from the parameters."""
    return b.reshape(y, merge(y.shape, shape) or shape)


def _require_rank(x: Value, least: int) -> None:
    if len(x.shape) < least:
        raise ValueError(f"has an input of rank {len(x.shape)}, but needs {least} axes")


def runs_along(parameter: Shape, x: Shape, along: Sequence[int]) -> bool:
    """Whether `parameter`, when broadcast to x, has just x's sizes on these axes."""
    padded, expected = pad(parameter, len(x)), _keep_dims(x, along)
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
    fit = all(runs_along(each.shape, x.shape, along) for each in given.values())
    if not fit or x.dtype != dtype:
        x = b.cast(x, working_type(x.dtype, dtype))
    if fit:
        flat = {
            name: b.reshape(value, _pick(pad(value.shape, len(x.shape)), along))
            for name, value in given.items()
        }
        y, *statistics = normalize(*_bind(b, x, along, flat))
        return [b.cast(y, dtype), *statistics]

    def affine(y: Scalar, *parameters: Scalar) -> Scalar:
        for name, parameter in zip(given, parameters, strict=True):
            y = y * parameter if name == "scale" else y + parameter
        return y

    y, *statistics = normalize(b.tensor(x), {})
    return [b.elementwise(affine, [y, *given.values()], dtype), *statistics]


def _batch(b: Builder, node: Node, operands: list[Any]) -> list[Value | None]:
    x, *parameters = operands
    _require_rank(x, 1)
    shape = x.shape
    if len(shape) == 1:
        # A vector is one channel.
        x = b.reshape(x, (*shape, 1))
    kept = [1] if node.attributes.get("spatial", 1) else range(1, len(x.shape))
    y, statistics = _batch_along(b, node, *unjoin(x, kept), parameters)
    return [_rejoin(b, y, shape), *statistics]


def _batch_along(
    b: Builder, node: Node, x: Value, kept: list[int], operands: list[Value]
) -> tuple[Tensor, list[Tensor | None]]:
    scale, bias, mean, variance = operands
    given = {"mean": mean, "variance": variance, "scale": scale, "bias": bias}
    x, parameters = _bind(b, x, kept, given)
    has_statistics = any(node.outputs[1:])
    # Before opset 14, only the outputs show the mode.
    if not node.attributes.get("training_mode", has_statistics):
        if has_statistics:
            raise ValueError("has running statistics as outputs; set training_mode")
        op, epsilon = "batch_norm_inference", _epsilon(node)
        (y,) = write_op(b, op, [x], [x], parameters, feature_axes=kept, epsilon=epsilon)
        return y, []

    running = [parameters.pop("mean"), parameters.pop("variance")]
    y, mean, variance, count = _batch_statistics(b, x, kept, parameters, _epsilon(node))
    if not has_statistics:
        return y, []
    dtype = working_type(x.dtype, *(each.dtype for each in running))
    factor = b.tensor(np.array(1 - node.attributes["momentum"], dtype))
    running = write_update(b, running, [mean, variance, count], factor, unbiased=False)
    saved = zip(node.outputs[3:], (mean, variance), strict=False)
    return y, [*running, *(b.cast(s, x.dtype) if name else None for name, s in saved)]


def _grouped(
    b: Builder, x: Tensor, parameters: dict[str, Tensor], groups: int, epsilon: float
) -> list[Tensor]:
    if isinstance(x.shape[1], int) and x.shape[1] % groups:
        raise ValueError(f"cannot split {x.shape[1]} channels into {groups} groups")
    statistic = Type(working_type(x.dtype), (x.shape[0], groups))
    types = x, statistic, statistic
    return write_op(
        b, "group_norm", [x], types, parameters, groups=groups, epsilon=epsilon
    )


def _group(b: Builder, node: Node, operands: list[Any]) -> list[Tensor]:
    x, scale, bias = operands
    _require_rank(x, 2)
    groups = node.attributes["num_groups"]
    if groups < 1 or (isinstance(x.shape[1], int) and x.shape[1] % groups):
        raise ValueError(
            f"has num_groups {groups}, which must be a positive divisor of the "
            f"channels of {describe(x.shape)}"
        )

    def normalize(x: Tensor, parameters: dict[str, Tensor]) -> list[Tensor]:
        return _grouped(b, x, parameters, groups, _epsilon(node))[:1]

    if node.parts:
        return _with_broadcast_parameters(b, normalize, x, [1], scale, bias, x.dtype)

    def per_channel(name: str, value: Value) -> Tensor:
        if merge(value.shape, (groups,)) is None:
            raise ValueError(
                f"has a {name} of shape {describe(value.shape)}, but before opset 21 "
                f"takes one value for each of its {groups} groups"
            )
        shape = groups, exact_quotient(x.shape[1], groups)
        column = b.reshape(value, (groups, 1))
        spread = b.elementwise(lambda each: each, [column], value.dtype, shape)
        return b.reshape(spread, (x.shape[1],))

    given = {"scale": scale, "bias": bias}
    if node.opset is not None and node.opset < 21:
        given = {name: per_channel(name, value) for name, value in given.items()}
    return normalize(*_bind(b, x, [1], given))


def _instance(b: Builder, node: Node, operands: list[Any]) -> list[Tensor]:
    x, scale, bias = operands
    _require_rank(x, 2)
    x, parameters = _bind(b, x, [1], {"scale": scale, "bias": bias})
    channels = x.shape[1]
    if isinstance(channels, int):
        return _grouped(b, x, parameters, max(channels, 1), _epsilon(node))[:1]
    # The number of groups is an attribute, and so cannot follow the channels.
    wide = b.cast(x, working_type(x.dtype))
    y = _batch_statistics(b, wide, [0, 1], {}, _epsilon(node))[0]
    spread = [b.reshape(each, _keep_dims(x.shape, [1])) for each in parameters.values()]
    return [b.elementwise(lambda y, g, c: y * g + c, [y, *spread], x.dtype)]


def _trailing(b: Builder, node: Node, operands: list[Any]) -> list[Tensor | None]:
    """LayerNormalization and RMSNormalization."""
    x, scale = operands[:2]
    bias = operands[2] if len(operands) > 2 else None
    is_rms, epsilon = node.op == "RMSNormalization", _epsilon(node)
    shape, first = x.shape, axis(node.attributes["axis"], len(x.shape))
    statistics_shape = _keep_dims(shape, range(first))
    if all(
        each is None or len(each.shape) <= len(shape) - first for each in operands[1:]
    ):
        x, (first, *_) = unjoin(x, range(first, len(shape)))

    def normalize(x: Tensor, parameters: dict[str, Tensor]) -> list[Tensor]:
        op, count = ("rms_norm", 1) if is_rms else ("layer_norm", 2)
        types = [x, *[_statistic(x, range(first))] * count]
        return write_op(
            b, op, [x], types, parameters, first_axis=first, epsilon=epsilon
        )

    dtype = scale.dtype if is_rms and scale is not None else x.dtype
    along = range(first, len(x.shape))
    y, *statistics = _with_broadcast_parameters(
        b, normalize, x, along, scale, bias, dtype
    )
    y = _rejoin(b, y, shape)
    if not any(node.outputs[1:]):
        return [y]

    stash = element_type(node.attributes["stash_type"])
    if stash not in FLOATS:
        raise ValueError(f"has the stash_type {stash}, which must be a float")
    mean, variance = statistics
    results = [
        b.cast(mean, stash),
        b.elementwise(lambda v: 1 / sqrt(v + epsilon), [variance], stash),
    ]
    return [y, *(b.reshape(s, statistics_shape) for s in results)]


def _kept_axes(node: Node, operands: list[Any]) -> list[int]:
    """Naming no axes reduces them all."""
    rank = len(operands[0].shape)
    reduced = axes(node, operands, rank) or range(rank)
    return [number for number in range(rank) if number not in reduced]


def _mean_variance(b: Builder, node: Node, operands: list[Any]) -> list[Tensor]:
    x, kept, epsilon = b.tensor(operands[0]), _kept_axes(node, operands), _epsilon(node)
    # Its epsilon is added after the square root, so the op's own y is of no use.
    _, mean, variance, _ = _batch_statistics(b, x, kept, {}, 0)
    deviation = b.elementwise(lambda v: sqrt(v) + epsilon, [variance], variance.dtype)
    spread = [b.reshape(each, _keep_dims(x.shape, kept)) for each in (mean, deviation)]
    return [b.elementwise(lambda x, m, d: (x - m) / d, [x, *spread], x.dtype)]


def reduce_mean(b: Builder, node: Node, operands: list[Any]) -> list[Tensor]:
    x = b.tensor(operands[0])
    rank = len(x.shape)
    if node.attributes.get("noop_with_empty_axes") and not axes(node, operands, rank):
        return [x]
    kept = _kept_axes(node, operands)
    mean = _mean(b, x, kept)
    if node.attributes["keepdims"]:
        mean = b.reshape(mean, _keep_dims(x.shape, kept))
    return [mean]


def _mean(b: Builder, x: Tensor, kept: Sequence[int]) -> Tensor:
    """`norm.moments` may give NaN beside an infinity, or where a difference overflows.

    Then the mean comes from the sums of the values above and below 0. They are scaled
    so that only an infinity of their own sign, or a NaN, keeps them from being finite.
    """
    statistic = _statistic(x, kept)
    reduced = [n for n in range(len(x.shape)) if n not in kept]
    types = COUNT, statistic, statistic
    count, mean, _ = write_op(b, "moments", [x], types, axes=reduced)
    above = b.elementwise(lambda x: maximum(x, 0) * _SHRINK, [x], statistic.dtype)
    below = b.elementwise(lambda x: minimum(x, 0) * _SHRINK, [x], statistic.dtype)
    sums = write_op(b, "sum", [above, below], [statistic] * 2, axes=reduced)

    def repair(mean: Scalar, count: Scalar, above: Scalar, below: Scalar) -> Scalar:
        total = above.if_finite(math.inf) + below.if_finite(-math.inf)
        return mean.if_finite(total / (count * _SHRINK))

    return b.elementwise(repair, [mean, count, *sums], x.dtype)


NORMS: dict[str, Lowering] = {
    "BatchNormalization": _batch,
    "GroupNormalization": _group,
    "InstanceNormalization": _instance,
    "LayerNormalization": _trailing,
    "MeanVarianceNormalization": _mean_variance,
    "RMSNormalization": _trailing,
}
