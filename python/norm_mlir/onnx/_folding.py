"""Evaluates on import the nodes that only arrange weights or compute shapes."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .._ir.sizes import Known, Shape, broadcast, is_static, product, quotient, to_known
from .._ir.syntax import FLOATS, UnsupportedError
from ._nodes import Node, axis, element_type, integers
from ._views import RESHAPES, expansion, permutation

# A few bytes of a model can ask for any number of elements. More than this are data,
# not sizes or axes, and are left to the kernels.
_MOST_MADE = 1 << 20

Folder = Callable[[Node, list[Any]], Any]
"""Gives an array, or None for what has to be computed at run time after all."""


def value_inputs(node: Node) -> list[str]:
    """The inputs of which the node needs more than the type."""
    count = {"Shape": 0, "Size": 0, "CastLike": 1}.get(node.op)
    return node.inputs[:count]


def fold(node: Node, operands: list[Any]) -> Known | None:
    """`operands` are arrays, types where the values are unknown, or None if absent."""
    needed = operands[: len(value_inputs(node))]
    if node.op not in FOLDERS or not all(
        each is None or isinstance(each, np.ndarray) for each in needed
    ):
        return None
    with np.errstate(all="ignore"):
        result = FOLDERS[node.op](node, operands)
    if result is None:
        return None
    result = np.asarray(result)
    return to_known(result) if result.dtype == object else result


def dtype_of(operand: Any) -> np.dtype[Any]:
    return np.dtype(np.int64 if operand.dtype == object else operand.dtype)


def cast_type(node: Node, operands: list[Any]) -> np.dtype[Any]:
    if node.op == "CastLike":
        return dtype_of(operands[1])
    return element_type(node.attributes["to"])


def _numpy(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    try:
        return function(*arguments, **options)
    except (ValueError, IndexError, TypeError, OverflowError) as error:
        raise ValueError(f"has operands that do not fit it: {error}") from None


def _outgrows(size: int, operands: list[Any]) -> bool:
    """Whether a result is large, and larger than all that the model has stored."""
    distinct = {id(each): each for each in operands if each is not None}.values()
    # A broadcast stores nothing along its new axes.
    stored = sum(
        math.prod(n for n, step in zip(each.shape, each.strides, strict=True) if step)
        for each in distinct
    )
    return size > max(stored, _MOST_MADE)


def _constant(node: Node, operands: list[Any]) -> Any:
    for name, value in node.attributes.items():
        if name == "value":
            return value
        if name.startswith(("value_int", "value_float")):
            return np.array(value, np.int64 if "int" in name else np.float32)
    raise UnsupportedError("is not a dense tensor of numbers")


def _cast(node: Node, operands: list[Any]) -> Any:
    value, dtype = operands[0], cast_type(node, operands)
    if value.dtype == object:
        return value if dtype.kind == "i" else None
    # NumPy rounds to the 8-bit floats by other rules than ONNX's.
    return value.astype(dtype) if dtype.kind in "iub" or dtype in FLOATS else None


def _shape(node: Node, operands: list[Any]) -> Any:
    start, end = node.attributes.get("start"), node.attributes.get("end")
    return to_known(operands[0].shape[start:end])


def _gather(node: Node, operands: list[Any]) -> Any:
    data, indices = operands
    integers("indices", indices)
    along = axis(node.attributes["axis"], data.ndim)
    if _outgrows(data.size // max(data.shape[along], 1) * indices.size, operands):
        return None
    return _numpy(np.take, data, indices, along)


def _concat(node: Node, operands: list[Any]) -> Any:
    if _outgrows(sum(np.size(each) for each in operands), operands):
        return None
    return _numpy(np.concatenate, operands, node.attributes["axis"])


def _slice(node: Node, operands: list[Any]) -> Any:
    data, names = operands[0], ("starts", "ends", "axes", "steps")
    given = node.attributes | dict(zip(names, operands[1:], strict=False))
    starts, ends, axes, steps = (
        None if given.get(name) is None else integers(name, given[name])
        for name in names
    )
    count = len(starts or [])
    columns = [axes or range(count), starts or [], ends or [], steps or [1] * count]
    if any(len(column) != count for column in columns) or 0 in columns[3]:
        raise ValueError("needs one start, end and step other than 0 for each axis")
    index = [slice(None)] * data.ndim
    for number, start, end, step in zip(*columns, strict=True):
        number = axis(number, data.ndim)
        # Going backwards, Python would let a start fall off the front.
        index[number] = slice(max(start, -data.shape[number]), end, step)
    return data[tuple(index)]


def _fits(shape: Shape, most: int) -> bool:
    count = product(shape)
    return is_static(shape) and isinstance(count, int) and count <= most


def _expand(value: Any, shape_operand: Any) -> Any:
    shape = broadcast([value.shape, expansion(shape_operand)])
    if not _fits(shape, max(value.size, _MOST_MADE)):
        return None
    return _numpy(np.broadcast_to, value, shape)


def fill_value(node: Node) -> Known:
    """The element of a ConstantOfShape."""
    value: Known = node.attributes.get("value", np.zeros(1, np.float32))
    if value.size != 1:
        raise ValueError(f"has {value.size} values, but takes one")
    return value.reshape(())


def _range(node: Node, operands: list[Any]) -> Any:
    if any(each.dtype.kind != "i" or each.size != 1 for each in operands):
        return None
    start, limit, step = (each.item() for each in operands)
    if step == 0 or (limit - start) // step > _MOST_MADE:
        return None
    return np.arange(start, limit, step, dtype=operands[0].dtype)


def _on_sizes(function: Callable[..., Any]) -> Folder:
    """Floats are left to the kernels, where they fuse."""

    def folder(node: Node, operands: list[Any]) -> Any:
        if any(each.dtype.kind not in "iO" for each in operands):
            return None
        if not _fits(broadcast([each.shape for each in operands]), _MOST_MADE):
            return None
        each_element = np.frompyfunc(function, len(operands), 1)
        result = np.array(each_element(*operands), object)
        if is_static(result.flat):
            return _numpy(result.astype, dtype_of(operands[0]))
        return result

    return folder


FOLDERS: dict[str, Folder] = {
    **dict.fromkeys(RESHAPES, lambda n, o: o[0].reshape(RESHAPES[n.op](n, o))),
    "Add": _on_sizes(operator.add),
    "Cast": _cast,
    "CastLike": _cast,
    "Concat": _concat,
    "Constant": _constant,
    "ConstantOfShape": lambda n, o: _expand(fill_value(n), o[0]),
    "Div": _on_sizes(quotient),
    "Expand": lambda n, o: _expand(*o),
    "Gather": _gather,
    "Mul": _on_sizes(operator.mul),
    "Neg": _on_sizes(operator.neg),
    "Range": _range,
    "Shape": _shape,
    "Size": lambda n, o: to_known(product(o[0].shape)),
    "Slice": _slice,
    "Sub": _on_sizes(operator.sub),
    "Transpose": lambda n, o: o[0].transpose(permutation(n, o[0].ndim)),
}
