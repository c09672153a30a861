"""The shapes that reshapes and transposes give."""

from collections.abc import Callable
from typing import Any

from .._ir.sizes import Shape, describe, exact_quotient, is_static, product
from .._ir.syntax import UnsupportedError
from ._nodes import Node, axes, axis, sizes


def _reshape(node: Node, operands: list[Any]) -> Shape:
    shape, asked = operands[0].shape, sizes("shape", operands[1])
    refusal = ValueError(f"cannot reshape {describe(shape)} to {describe(asked)}")
    target = list(asked)
    for position, size in enumerate(asked):
        if size == 0 and not node.attributes.get("allowzero"):
            if position >= len(shape):
                raise refusal
            target[position] = shape[position]
    if -1 in target:
        others = product(size for size in target if size != -1)
        if others != 0:
            target[target.index(-1)] = exact_quotient(product(shape), others)
    if any(isinstance(size, int) and size < 0 for size in target):
        raise refusal
    if is_static([*shape, *target]) and product(shape) != product(target):
        raise refusal
    return tuple(target)


def _flatten(node: Node, operands: list[Any]) -> Shape:
    shape, cut = operands[0].shape, node.attributes["axis"]
    if cut != len(shape):
        cut = axis(cut, len(shape))
    return product(shape[:cut]), product(shape[cut:])


def _squeeze(node: Node, operands: list[Any]) -> Shape:
    shape = operands[0].shape
    dropped = axes(node, operands, len(shape))
    if not dropped and not is_static(shape):
        raise UnsupportedError(
            "has a rank that depends on symbolic sizes; give it axes"
        )
    dropped = dropped or [number for number, size in enumerate(shape) if size == 1]
    if any(isinstance(shape[number], int) and shape[number] != 1 for number in dropped):
        raise ValueError(f"cannot drop the axes {dropped} of {describe(shape)}")
    return tuple(size for number, size in enumerate(shape) if number not in dropped)


def _unsqueeze(node: Node, operands: list[Any]) -> Shape:
    shape = list(operands[0].shape)
    given = operands[1] if len(operands) > 1 else node.attributes["axes"]
    for number in axes(node, operands, len(shape) + len(sizes("axes", given))):
        shape.insert(number, 1)
    return tuple(shape)


RESHAPES: dict[str, Callable[[Node, list[Any]], Shape]] = {
    "Flatten": _flatten,
    "Identity": lambda node, operands: operands[0].shape,
    "Reshape": _reshape,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
}


def permutation(node: Node, rank: int) -> list[int]:
    order: list[int] = node.attributes.get("perm", list(range(rank))[::-1])
    if sorted(order) != list(range(rank)):
        raise ValueError(f"has perm {order}, which does not permute {rank} axes")
    return order


def expansion(operand: Any) -> Shape:
    """The shape that an input of Expand or ConstantOfShape holds."""
    shape = tuple(sizes("shape", operand))
    if any(isinstance(size, int) and size < 0 for size in shape):
        raise ValueError(f"asks for the shape {describe(shape)}")
    return shape
