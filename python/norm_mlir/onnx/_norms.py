"""ONNX's normalizations, and its reductions, as ops of the norm dialect."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._ir import layers
from .._ir.builder import Builder, Tensor, Value, unjoin, working_type
from .._ir.norms import COUNT, write_op, write_update
from .._ir.scalars import Scalar, sqrt
from .._ir.sizes import describe, exact_quotient, merge
from .._ir.syntax import FLOATS
from ._nodes import Node, axes, axis, element_type

Lowering = Callable[[Builder, Node, list[Any]], Sequence[Value | None]]
"""Takes a value for each input, or None, and gives one for each output that is used."""

# Before opset 29, the definition of MeanVarianceNormalization has this built in.
_MVN_EPSILON = float(np.float32(1e-9))


def read_epsilon(node: Node) -> float:
    epsilon: float = node.attributes.get("epsilon", _MVN_EPSILON)
    if not 0 <= epsilon < math.inf:
        raise ValueError(f"has epsilon {epsilon}, which must be finite and at least 0")
    return abs(epsilon)


def _batch(b: Builder, node: Node, operands: list[Any]) -> list[Value | None]:
    x, *parameters = operands
    layers.require_rank(x, 1)
    shape = x.shape
    if len(shape) == 1:
        # A vector is one channel.
        x = b.reshape(x, (*shape, 1))
    kept = [1] if node.attributes.get("spatial", 1) else range(1, len(x.shape))
    y, statistics = _batch_along(b, node, *unjoin(x, kept), parameters)
    return [layers.rejoin(b, y, shape), *statistics]


def _batch_along(
    b: Builder, node: Node, x: Value, kept: list[int], operands: list[Value]
) -> tuple[Tensor, list[Tensor | None]]:
    scale, bias, mean, variance = operands
    given = {"mean": mean, "variance": variance, "scale": scale, "bias": bias}
    x, parameters = layers.bind(b, x, kept, given)
    clauses: dict[str, Any] = {"feature_axes": kept, "epsilon": read_epsilon(node)}
    has_statistics = any(node.outputs[1:])
    # Before opset 14, only the outputs show the mode.
    if not node.attributes.get("training_mode", has_statistics):
        if has_statistics:
            raise ValueError("has running statistics as outputs; set training_mode")
        return write_op(b, "batch_norm_inference", [x], [x], parameters, **clauses)[
            0
        ], []

    running = [parameters.pop("mean"), parameters.pop("variance")]
    types = x, layers.statistic_type(x, kept), layers.statistic_type(x, kept), COUNT
    y, mean, variance, count = write_op(
        b, "batch_norm", [x], types, parameters, **clauses
    )
    if not has_statistics:
        return y, []
    dtype = working_type(x.dtype, *(each.dtype for each in running))
    factor = b.tensor(np.array(1 - node.attributes["momentum"], dtype))
    running = write_update(b, running, [mean, variance, count], factor, unbiased=False)
    saved = zip(node.outputs[3:], (mean, variance), strict=False)
    return y, [*running, *(b.cast(s, x.dtype) if name else None for name, s in saved)]


def _group(b: Builder, node: Node, operands: list[Any]) -> list[Tensor]:
    x, scale, bias = operands
    layers.require_rank(x, 2)
    layers.require_groups(groups := node.attributes["num_groups"], x, 1)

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
    return [layers.group_norm(b, x, 1, groups, given, read_epsilon(node))]


def _instance(b: Builder, node: Node, operands: list[Any]) -> list[Tensor]:
    given, scale, bias = operands
    layers.require_rank(given, 2)
    x, parameters = layers.bind(b, given, [1], {"scale": scale, "bias": bias})
    channels, epsilon = x.shape[1], read_epsilon(node)

    def normalize(d: Scalar, variance: Scalar, *affine: Scalar) -> Scalar:
        y = d / sqrt(variance + epsilon)
        return y * affine[0] + affine[1] if affine else y

    # PyTorch writes a group norm so. Spelled out, the raiser can see the rest of it.
    is_plain = np.all(scale == 1) and np.all(bias == 0)
    if node.is_in_norm and is_plain and getattr(given, "base", None):
        return [layers.standardize(b, x, [0, 1], normalize)]
    if isinstance(channels, int):
        return [layers.group_norm(b, x, 1, max(channels, 1), parameters, epsilon)]
    # The number of groups is an attribute, and so cannot follow the channels.
    spread = [
        b.reshape(each, layers.keep_dims(x.shape, [1])) for each in parameters.values()
    ]
    return [layers.standardize(b, x, [0, 1], normalize, *spread)]


def normalize_rows(b: Builder, node: Node, operands: list[Any]) -> list[Tensor]:
    """Layer and RMS norm. Gives y, any mean, and the inverse deviation."""
    x, scale = operands[:2]
    bias = operands[2] if len(operands) > 2 else None
    is_rms, epsilon = "RMS" in node.op or "Simplified" in node.op, read_epsilon(node)
    first = axis(node.attributes.get("axis", -1), len(x.shape))
    # ONNX Runtime's own operators also give the result the scale's type.
    dtype = scale.dtype if is_rms or (node.opset or 0) < 17 else x.dtype
    op = "rms_norm" if is_rms else "layer_norm"
    y, *means, variance = layers.row_norm(b, op, x, first, scale, bias, epsilon, dtype)
    if not any(node.outputs[1:3]):
        return [y]

    stash = element_type(node.attributes.get("stash_type", 1))
    if stash not in FLOATS:
        raise ValueError(f"has the stash_type {stash}, which must be a float")
    results = [b.cast(mean, stash) for mean in means]
    results.append(b.elementwise(lambda v: 1 / sqrt(v + epsilon), [variance], stash))
    shape = layers.keep_dims(x.shape, range(first))
    return [y, *(b.reshape(each, shape) for each in results)]


def _kept_axes(node: Node, operands: list[Any]) -> list[int]:
    """Naming no axes reduces them all."""
    rank = len(operands[0].shape)
    return layers.other_axes(operands[0], axes(node, operands, rank) or range(rank))


def _mean_variance(b: Builder, node: Node, operands: list[Any]) -> list[Tensor]:
    x, kept, epsilon = (
        b.tensor(operands[0]),
        _kept_axes(node, operands),
        read_epsilon(node),
    )
    return [layers.standardize(b, x, kept, lambda d, v: d / (sqrt(v) + epsilon))]


def _reduce(b: Builder, node: Node, operands: list[Any]) -> list[Tensor]:
    x = b.tensor(operands[0])
    rank, dtype = len(x.shape), x.dtype
    kept = [0, 1][:rank] if "Pool" in node.op else _kept_axes(node, operands)
    if node.attributes.get("noop_with_empty_axes") and not axes(node, operands, rank):
        kept = list(range(rank))
    if node.op in ("ReduceL2", "ReduceSumSquare"):
        x = b.elementwise(lambda x: x * x, [x], working_type(dtype))
    if len(kept) == rank:
        y = x
    elif node.op not in ("GlobalAveragePool", "ReduceMean"):
        y = layers.total(b, x, kept)
    elif node.is_in_norm:
        y = layers.moments(b, x, kept)[1]
    else:
        y = layers.mean_of_any(b, x, kept)
    y = b.elementwise(sqrt, [y], dtype) if node.op == "ReduceL2" else b.cast(y, dtype)
    keeps = node.attributes.get("keepdims", 1)
    return [b.reshape(y, layers.keep_dims(x.shape, kept)) if keeps else y]


REDUCTIONS: dict[str, Lowering] = {
    "GlobalAveragePool": _reduce,
    **{f"Reduce{kind}": _reduce for kind in ("L2", "Mean", "Sum", "SumSquare")},
}
NORMS: dict[str, Lowering] = {
    "BatchNormalization": _batch,
    "GroupNormalization": _group,
    "InstanceNormalization": _instance,
    "LayerNormalization": normalize_rows,
    "MeanVarianceNormalization": _mean_variance,
    "RMSNormalization": normalize_rows,
}
