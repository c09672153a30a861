"""ONNX Runtime's own operators, in terms of ONNX's."""

from functools import partial
from typing import Any

import numpy as np

from .._ir import layers
from .._ir.builder import Builder, Tensor, Value, working_type
from .._ir.scalars import Scalar, where
from .._ir.sizes import describe, merge
from .._ir.syntax import F32
from ._formulas import FORMULAS
from ._nodes import Node, make_schema
from ._norms import Lowering, normalize_rows, read_epsilon

_SUMS = "y mean? inverse? sum?"
_GROUPS = {"activation": int, "groups": int, "channels_last": 1, "epsilon": 1e-5}
SCHEMAS = {
    "SimplifiedLayerNormalization": make_schema(
        "x scale", "y inverse?", axis=-1, epsilon=1e-5, stash_type=1
    ),
    "com.microsoft.BiasGelu": make_schema("x bias", "y"),
    "com.microsoft.EmbedLayerNormalization": make_schema(
        "ids segment_ids? words positions segments? gamma beta mask? position_ids?",
        "y mask_index? sum?",
        epsilon=1e-12,
        mask_index_type=1,
    ),
    "com.microsoft.FastGelu": make_schema("x bias?", "y"),
    "com.microsoft.Gelu": make_schema("x", "y"),
    "com.microsoft.GroupNorm": make_schema("x gamma beta", "y", **_GROUPS),
    "com.microsoft.QuickGelu": make_schema("x", "y", alpha=1.702),
    "com.microsoft.SkipGroupNorm": make_schema(
        "x gamma beta skip bias?", "y sum?", **_GROUPS
    ),
    "com.microsoft.SkipLayerNormalization": make_schema(
        "x skip gamma beta? bias?", _SUMS, epsilon=1e-12
    ),
    "com.microsoft.SkipSimplifiedLayerNormalization": make_schema(
        "x skip gamma bias?", _SUMS, epsilon=1e-12
    ),
}


def _add(b: Builder, *terms: Value | None) -> Tensor:
    """Does not round to 16 bits."""
    given = [each for each in terms if each is not None]
    dtype = working_type(given[0].dtype)
    return b.elementwise(lambda *each: FORMULAS["Sum"]({}, *each), given, dtype)


def _gelu(b: Builder, node: Node, operands: list[Any]) -> list[Tensor]:
    given = node.attributes | {"approximate": b"tanh" if "Fast" in node.op else b"none"}
    formula = partial(FORMULAS["Swish" if "alpha" in given else "Gelu"], given)
    return [b.elementwise(formula, [_add(b, *operands)], operands[0].dtype)]


def _skip_rows(b: Builder, node: Node, operands: list[Any]) -> list[Value | None]:
    x, skip, *parameters, bias = operands
    total = _add(b, x, skip, bias)
    y, *statistics = normalize_rows(b, node, [total, *parameters])
    return [y, *[None, None, *statistics][-2:], b.cast(total, x.dtype)]


def _groups(b: Builder, node: Node, operands: list[Any]) -> list[Tensor]:
    x, scale, bias, *terms = operands
    rank, given = len(x.shape), node.attributes
    layers.require_rank(x, 3)
    channel = rank - 1 if given["channels_last"] else 1

    def spread(value: Any) -> Any:
        """Of a tensor with an element per channel, or per sample and channel."""
        if value is None or len(value.shape) not in (1, 2):
            return value
        sizes = {0: (1, *value.shape)[-2], channel: value.shape[-1]}
        return b.reshape(value, tuple(sizes.get(n, 1) for n in range(rank)))

    total = _add(b, x, *map(spread, terms))
    affine, epsilon = {"scale": scale, "bias": bias}, read_epsilon(node)
    y = layers.group_norm(b, total, channel, given["groups"], affine, epsilon)
    if given["activation"]:
        y = b.elementwise(lambda y: FORMULAS["Swish"]({"alpha": 1}, y), [y], y.dtype)
    return [b.cast(y, x.dtype), b.cast(total, x.dtype)]


def _embed(b: Builder, node: Node, operands: list[Any]) -> list[Value | None]:
    ids, segment_ids, words, positions, segments, scale, bias, mask, places = operands
    if any(len(e.shape) != 2 for e in (*operands[:5], mask, places) if e is not None):
        raise ValueError("needs two axes in its ids, its mask and its embeddings")
    if any(e.dtype.kind != "i" for e in (ids, segment_ids, places) if e is not None):
        raise ValueError("needs integers for its ids")
    if (segment_ids is None) != (segments is None):
        raise ValueError("needs both segment ids and their embeddings, or neither")
    shape = (*ids.shape, words.shape[1])
    rows = []
    for table, picks in (words, ids), (positions, places), (segments, segment_ids):
        if table is not None and merge(table.shape[1:], shape[2:]) is None:
            raise ValueError(f"cannot add rows of {describe(table.shape)} to its words")
        rows.append(None if table is None else b.look_up(table, picks, shape))
    total = _add(b, *rows)
    y = normalize_rows(b, node, [total, scale, bias])[0]

    def is_kept(flag: Scalar) -> Scalar:
        return where(flag.apply("arith.cmpf oeq,", flag, 1), flag, 0)

    flags = np.zeros((), F32) if mask is None else mask
    kept = b.elementwise(is_kept, [flags], F32, ids.shape)
    count = b.cast(layers.total(b, kept, [0]), np.dtype(np.int32))
    return [y, count, b.cast(total, words.dtype)]


ACTIVATIONS: dict[str, Lowering] = {op: _gelu for op in SCHEMAS if "Gelu" in op}
RUNTIME_NORMS: dict[str, Lowering] = {
    "SimplifiedLayerNormalization": normalize_rows,
    "com.microsoft.EmbedLayerNormalization": _embed,
    "com.microsoft.GroupNorm": _groups,
    "com.microsoft.SkipGroupNorm": _groups,
    "com.microsoft.SkipLayerNormalization": _skip_rows,
    "com.microsoft.SkipSimplifiedLayerNormalization": _skip_rows,
}
