"""The nodes of Inductor's graphs that can be written as linalg, and what they compute.

Any other node stays with Inductor.
"""

import enum
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import SymFloat, SymInt, Tensor
from torch._prims_common import make_contiguous_strides_for
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from ..._dispatch.arrays import DTYPES
from ..._ir import scalars
from ..._ir.scalars import Scalar

aten, prims = torch.ops.aten, torch.ops.prims
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class Kind(enum.Enum):
    VIEW = enum.auto()
    """Has the elements of its first argument."""
    MAP = enum.auto()
    REDUCTION = enum.auto()


def _scale(x: Scalar, factor: Scalar | None) -> Scalar:
    return x if factor is None else x * factor


def _compare(predicate: str) -> Callable[..., Scalar]:
    return lambda x, other: x.apply(f"arith.cmpf {predicate},", x, other)


def _call(op: str) -> Callable[..., Scalar]:
    return lambda x, *others: x.apply(op, x, *others)


# The parameters have ATen's names. Numbers arrive as scalars too.
_CHEAP: dict[Any, Callable[..., Scalar]] = {
    aten.add: lambda x, other, alpha=None: x + _scale(other, alpha),
    aten.sub: lambda x, other, alpha=None: x - _scale(other, alpha),
    aten.mul: operator.mul,
    aten.addcmul: lambda x, a, b, value=None: x + _scale(a, value) * b,
    prims.fma: _call("math.fma"),
    aten.neg: operator.neg,
    aten.abs: _call("math.absf"),
    aten.relu: lambda x: scalars.maximum(x, 0),
    aten.clamp_min: scalars.maximum,
    aten.clamp_max: scalars.minimum,
    aten.maximum: scalars.maximum,
    aten.minimum: scalars.minimum,
    aten.where: scalars.where,
    aten.div: operator.truediv,
    aten.pow: operator.pow,
    prims.convert_element_type: lambda x: x,
    aten.full: lambda value: value,
    aten.scalar_tensor: lambda value: value,
}
_COSTLY: dict[Any, Callable[..., Scalar]] = {
    aten.reciprocal: lambda x: 1 / x,
    aten.sqrt: scalars.sqrt,
    aten.rsqrt: _call("math.rsqrt"),
    aten.exp: scalars.exp,
    aten.expm1: _call("math.expm1"),
    aten.log: _call("math.log"),
    aten.log1p: _call("math.log1p"),
    aten.tanh: _call("math.tanh"),
    aten.erf: _call("math.erf"),
    aten.sigmoid: lambda x: scalars.times_sigmoid(1, x),
}
COMPARISONS: dict[Any, Callable[..., Scalar]] = {
    aten.lt: scalars.less,
    aten.le: scalars.at_most,
    aten.gt: scalars.greater,
    aten.ge: scalars.at_least,
    aten.eq: _compare("oeq"),
    aten.ne: _compare("une"),
}
LOGIC: dict[Any, Callable[..., Scalar]] = {
    aten.bitwise_and: _call("arith.andi"),
    aten.logical_and: _call("arith.andi"),
    aten.bitwise_or: _call("arith.ori"),
    aten.logical_or: _call("arith.ori"),
    aten.bitwise_not: lambda x: x.apply("arith.xori", x, True),
    aten.logical_not: lambda x: x.apply("arith.xori", x, True),
}
_FORMULAS = _CHEAP | _COSTLY | COMPARISONS | LOGIC
# Inside these activations, a node may be as inexact as in norm's own.
_ACTIVATIONS = re.compile(r"aten\.(silu|hardswish|hardsigmoid)")
_ESTIMATES: dict[Any, Callable[..., Scalar]] = {
    aten.exp: lambda x: x.apply("math.exp", flags="afn"),
    aten.div: lambda x, other: x.apply("arith.divf", x, other, flags="afn"),
}
# As PyTorch computes them, which differs from `pow` at -0 and -inf.
_POWERS: dict[float, Callable[[Scalar], Scalar]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: scalars.sqrt,
    -0.5: _COSTLY[aten.rsqrt],
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}
SUMS, MOMENTS = (aten.sum, aten.mean), (aten.var_mean, aten.var)
_GATHERS = (
    aten.slice_scatter,
    aten.select_scatter,
    aten.constant_pad_nd,
    aten.embedding,
    aten.index,
    aten._unsafe_index,
    prims.rev,
)
_VIEWS = (
    aten.view.default,
    aten._unsafe_view.default,
    aten.reshape.default,
    aten.squeeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
    aten.unsqueeze.default,
    aten.permute.default,
    aten.expand.default,
    aten.alias.default,
    aten.clone.default,
)


def get_op(node: Node) -> Any:
    return getattr(node.target, "overloadpacket", node.target)


def get_value(node: Node) -> Any:
    """Its fake tensor or symbol. Both results of `var_mean` have one shape."""
    value = node.meta.get("val")
    return value[0] if get_op(node) is aten.var_mean and value else value


def get_dtype(node: Node) -> np.dtype[Any]:
    return to_numpy(get_value(node).dtype)


def to_numpy(dtype: torch.dtype) -> np.dtype[Any]:
    return DTYPES[str(dtype).removeprefix("torch.")]


def list_tensors(node: Node) -> list[Node]:
    """Its arguments, without sizes."""
    return [n for n in node.all_input_nodes if not is_number(get_value(n))]


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | SymInt | SymFloat)


def is_scalar(value: Any) -> bool:
    """Whether it is a float that stays on the host, as Dynamo makes of an epsilon."""
    return bool(value.dim() == 0 and value.is_cpu and value.dtype in _FLOATS)


def estimate(number: Any) -> Any:
    """Its value in the call that is being compiled, or None if data decides it."""
    return number.node.hint if isinstance(number, SymInt | SymFloat) else number


def count_elements(node: Node) -> int:
    return math.prod(map(estimate, get_value(node).shape))


def is_costly(node: Node) -> bool:
    return get_op(node) in _COSTLY


def is_inlined(node: Node) -> bool:
    """Whether Inductor computes it inside its users, though no formula here does."""
    op = node.target
    return isinstance(op, torch._ops.OpOverload) and (
        torch.Tag.pointwise in op.tags or get_op(node) in _GATHERS
    )


def comes_from(node: Node, names: re.Pattern[str]) -> bool:
    """Whether it is a part of such an op of PyTorch's."""
    return bool(names.search(str(node.meta.get("original_aten"))))


class Formula(NamedTuple):
    function: Callable[..., Scalar]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any] = {}

    @property
    def operands(self) -> tuple[Any, ...]:
        return *self.args, *self.kwargs.values()


def get_formula(node: Node) -> Formula:
    op, args = get_op(node), node.args
    last: Any = args[-1]
    if op is aten.full:
        return Formula(_FORMULAS[op], args[1:2])
    if op in (aten.scalar_tensor, prims.convert_element_type):
        return Formula(_FORMULAS[op], args[:1])
    if op is aten.pow and last in _POWERS:
        return Formula(_POWERS[last], args[:1])
    if op in _ESTIMATES and comes_from(node, _ACTIVATIONS):
        if is_number(last):
            return Formula(operator.mul, (args[0], 1 / last))
        return Formula(_ESTIMATES[op], args)
    return Formula(_FORMULAS[op], args, node.kwargs)


def get_reduced(node: Node) -> list[int]:
    rank = get_value(list_tensors(node)[0]).dim()
    given: Any = node.args[1] if len(node.args) > 1 else node.kwargs.get("dim")
    return sorted(axis % rank for axis in given or range(rank))


def _is_plain(value: Any) -> bool:
    """Whether a kernel can take it, and no size depends on data."""
    if isinstance(value, SymInt | SymFloat):
        symbols = value.node.expr.free_symbols
        return estimate(value) is not None and all(s.is_integer for s in symbols)
    return is_number(value) or (
        isinstance(value, Tensor)
        and value.dtype in (*_FLOATS, torch.bool)
        and value.layout == torch.strided
        and value.device.type in ("cpu", "cuda")
        and all(_is_plain(size) and estimate(size) for size in value.shape)
    )


def _is_reshape(node: Node) -> bool:
    """Whether `as_strided` takes all of a new, contiguous tensor in its order."""
    source = list_tensors(node)[0]
    before, after = get_value(source), get_value(node)
    return (
        get_op(source) in _FORMULAS
        and statically_known_true(before.numel() == after.numel())
        and all(
            statically_known_true(each.storage_offset() == 0)
            and statically_known_true(
                sym_eq(tuple(each.stride()), make_contiguous_strides_for(each.shape))
            )
            for each in (before, after)
        )
    )


def _fits_formula(node: Node) -> bool:
    op, operands = get_op(node), get_formula(node).operands
    dtypes = [get_value(each).dtype for each in list_tensors(node)]
    if not all(isinstance(a, Node) or is_number(a) for a in operands):
        return False
    if op is aten.pow:
        # Any other power is a call for each element.
        return node.args[1] in _POWERS and get_value(node).dtype in _FLOATS
    if op in LOGIC:
        return len(dtypes) == len(operands) and set(dtypes) == {torch.bool}
    if op in COMPARISONS:
        return torch.bool not in dtypes
    return get_value(node).dtype in _FLOATS


def _fits_reduction(node: Node) -> bool:
    source, dtype = get_value(list_tensors(node)[0]), get_value(node).dtype
    is_moments = node.target in (aten.var_mean.correction, aten.var.correction)
    return (
        source.dim() > 0
        and source.dtype in _FLOATS
        and torch.promote_types(source.dtype, dtype) == dtype
        and (get_op(node) in SUMS or is_moments)
        and is_number(node.kwargs.get("correction") or 0)
        and dtype in _FLOATS
    )


def classify(node: Node) -> Kind | None:
    op, value = get_op(node), get_value(node)
    if op is operator.getitem:
        source = node.all_input_nodes[0]
        return (
            Kind.MAP if get_op(source) is aten.var_mean and classify(source) else None
        )
    if not isinstance(node.target, torch._ops.OpOverload):
        return None
    given = [get_value(each) for each in node.all_input_nodes]
    if not isinstance(value, Tensor) or not all(map(_is_plain, [value, *given])):
        return None
    tensors = (each for each in given if not is_number(each) and not is_scalar(each))
    if any(each.device != value.device for each in tensors):
        return None
    if node.target in _VIEWS or (op is aten.as_strided and _is_reshape(node)):
        return Kind.VIEW
    if op in _FORMULAS and _fits_formula(node):
        return Kind.MAP
    return Kind.REDUCTION if op in SUMS + MOMENTS and _fits_reduction(node) else None
