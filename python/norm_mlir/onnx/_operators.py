"""Turns one node into values: at once if it can be folded, and else by writing ops."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._ir.builder import Builder, Tensor, Value
from .._ir.syntax import FLOATS, UnsupportedError
from ._folding import FOLDERS, cast_type, dtype_of, fill_value, fold
from ._formulas import FORMULAS
from ._nodes import Node
from ._norms import NORMS, REDUCTIONS, Lowering
from ._runtime import ACTIVATIONS, RUNTIME_NORMS
from ._views import RESHAPES, expansion, permutation


def _require_floats(*operands: Any) -> None:
    for operand in operands:
        if operand is not None and operand.dtype not in FLOATS:
            raise UnsupportedError(
                f"works on {dtype_of(operand)}; "
                "norm computes in float16, bfloat16, float32 and float64"
            )


def _exponent(b: Builder, value: Value) -> Value:
    """Sizes and unsigned constants become signed integers."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "u":
        wide = value.astype(np.uint64)
        return np.array(np.minimum(wide, 2**63 - 2 + wide % 2), np.int64)
    return b.tensor(value) if value.dtype == object else value


def _formula(b: Builder, node: Node, operands: list[Any]) -> list[Tensor]:
    dtype = operands[0].dtype
    # An exponent may have any type.
    alike = operands[:1] if node.op == "Pow" else operands
    _require_floats(*alike)
    if others := [e.dtype for e in alike if e is not None and e.dtype != dtype]:
        raise ValueError(f"mixes {dtype} and {others[0]}; put a Cast before it")
    if node.op == "Clip":
        # The bounds are attributes before opset 11, and optional inputs since.
        x, *given = [*operands, None, None][:3]
        bounds = {"min": -math.inf, "max": math.inf} | node.attributes
        pairs = zip(given, np.array([*bounds.values()], np.float32), strict=True)
        operands = [x, *(np.asarray(bound) if e is None else e for e, bound in pairs)]
    if node.op == "Pow":
        operands = [operands[0], _exponent(b, operands[1])]
    formula = functools.partial(FORMULAS[node.op], node.attributes)
    # As a float, a large odd exponent would become even.
    return [b.elementwise(formula, operands, dtype, keep_integers=True)]


def _cast(b: Builder, node: Node, operands: list[Any]) -> list[Tensor]:
    x, dtype = b.tensor(operands[0]), cast_type(node, operands)
    if dtype != x.dtype and dtype not in FLOATS:
        raise UnsupportedError(f"casts to {dtype}; norm casts only to its four floats")
    return [b.cast(x, dtype)]


def _spread(b: Builder, value: Value, shape: Any) -> list[Tensor]:
    _require_floats(value)
    return [b.elementwise(lambda x: x, [value], value.dtype, expansion(shape))]


def _dropout(b: Builder, node: Node, operands: list[Any]) -> list[Value]:
    training = operands[2] if len(operands) > 2 else None
    if isinstance(training, Tensor) or np.any(training):
        raise UnsupportedError("drops at random; export the model for inference")
    return operands[:1]


_LOWERINGS: dict[str, Lowering] = {
    **NORMS,
    **REDUCTIONS,
    **RUNTIME_NORMS,
    **ACTIVATIONS,
    **dict.fromkeys(FORMULAS, _formula),
    **dict.fromkeys(RESHAPES, lambda b, n, o: [b.reshape(o[0], RESHAPES[n.op](n, o))]),
    "Cast": _cast,
    "CastLike": _cast,
    "ConstantOfShape": lambda b, n, o: _spread(b, fill_value(n), o[0]),
    "Dropout": _dropout,
    "Expand": lambda b, n, o: _spread(b, *o),
    "Transpose": lambda b, n, o: [b.transpose(o[0], permutation(n, len(o[0].shape)))],
}

OPERATORS = frozenset(_LOWERINGS | FOLDERS)


def require_operators(nodes: Iterable[Node]) -> None:
    for node in nodes:
        if node.fault:
            raise ValueError(f"{node.subject} {node.fault}")
        if node.op not in OPERATORS:
            raise UnsupportedError(
                f"{node.subject} is not supported: norm imports normalizations, and "
                "the reshapes, casts, arithmetic and activations round them"
            )


def lower(b: Builder, node: Node, operands: list[Any]) -> Sequence[Value | None]:
    known = fold(node, operands)
    if known is not None:
        return [known]
    if node.op not in _LOWERINGS:
        raise UnsupportedError("is supported only on constants and on sizes")
    if node.op in REDUCTIONS:
        _require_floats(operands[0])
    elif "Norm" in node.op or node.op in ACTIVATIONS:
        _require_floats(*(operands[2:7] if "Embed" in node.op else operands))
    return _LOWERINGS[node.op](b, node, operands)
