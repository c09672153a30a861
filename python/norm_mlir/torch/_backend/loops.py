"""The loops that a group's tensors run along.

A reshape splits loops, and an elementwise op shows that two are one. Afterwards each
axis of each tensor is a list of loops, so that views leave nothing to compute, and the
loops can take whatever order the data has in memory.
"""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import sympy
from torch.fx import Node
from torch.utils._sympy.functions import FloorDiv

from .groups import Group, Grower
from .nodes import (
    Kind,
    aten,
    count_elements,
    get_op,
    get_reduced,
    get_value,
    list_tensors,
)

_LARGE = sympy.Integer(1 << 20)


class _TangledError(Exception):
    """No set of loops fits all of a group's views."""

    node: Node
    """The first member that shows it."""


@dataclass(eq=False)
class Loop:
    size: sympy.Expr
    parts: "list[Loop] | None" = None
    """What has replaced it, from the outermost."""


Axis: TypeAlias = list[Loop]


def to_expression(number: Any) -> sympy.Expr:
    return number.node.expr if hasattr(number, "node") else sympy.sympify(number)


def _resolve(loops: Iterable[Loop]) -> Axis:
    return [
        each
        for loop in loops
        for each in (_resolve(loop.parts) if loop.parts else [loop])
    ]


def _divide(size: sympy.Expr, divisor: sympy.Expr) -> sympy.Expr | None:
    """The quotient, if it is an integer whatever the symbols are."""
    quotient = size / divisor
    if not quotient.is_number:
        quotient = sympy.cancel(quotient)
    return quotient if sympy.fraction(sympy.together(quotient))[1] == 1 else None


def _take(loops: Axis, size: sympy.Expr) -> tuple[Axis, Axis]:
    """The outermost loops that make up `size`, and the others."""
    taken, rest = list[Loop](), _resolve(loops)
    while size != 1:
        if not rest:
            raise _TangledError
        first = rest.pop(0)
        if (left := _divide(size, first.size)) is None:
            if (inner := _divide(first.size, size)) is None:
                raise _TangledError
            first.parts = [Loop(size), Loop(inner)]
            return [*taken, first.parts[0]], [first.parts[1], *rest]
        taken.append(first)
        size = left
    return taken, rest


def _unite(first: Axis, second: Axis) -> None:
    while first := _resolve(first):
        loop, *first = first
        same, second = _take(second, loop.size)
        # Taking may have split `loop` itself.
        if same != [loop]:
            if loop in same or loop.parts:
                raise _TangledError
            loop.parts = same
    if second:
        raise _TangledError


def _list_exact_sizes(node: Node) -> list[sympy.Expr]:
    """PyTorch leaves sizes such as `s**2 // s` as they are."""

    def simplify(size: sympy.Expr, divisor: sympy.Expr) -> sympy.Expr:
        return _divide(size, divisor) or FloorDiv(size, divisor)

    sizes = map(to_expression, get_value(node).shape)
    return [size.replace(FloorDiv, simplify) for size in sizes]


class Loops:
    def __init__(self, group: Group) -> None:
        self._axes: dict[Node, list[Axis]] = {}
        shape_env = get_value(group.inputs[0]).fake_mode.shape_env
        self._hints = shape_env.backed_var_to_val if shape_env else {}
        for node in group.inputs:
            self._axes[node] = self._broadcast(node, [])
        try:
            for node, kind in group.members.items():
                self._axes[node] = self._infer(node, kind)
                # Joining a tensor with its transpose makes one loop of two.
                if any(map(self._repeats_loop, group.inputs)):
                    raise _TangledError
            known = {loop for each in group.inputs for loop in self.flatten(each)}
            for node in group.members:
                if self._repeats_loop(node) or not known.issuperset(self.flatten(node)):
                    raise _TangledError
        except _TangledError as error:
            error.node = node
            raise

    def _repeats_loop(self, node: Node) -> bool:
        return len(set(loops := self.flatten(node))) != len(loops)

    def guess(self, size: Any) -> int:
        """Its value in the call that is being compiled, if data does not decide it."""
        size = sympy.sympify(size)
        return int(
            size.xreplace({s: self._hints.get(s, _LARGE) for s in size.free_symbols})
        )

    def get_axes(self, node: Node) -> Sequence[Axis]:
        return [_resolve(axis) for axis in self._axes[node]]

    def flatten(self, node: Node) -> Axis:
        return _resolve(loop for axis in self._axes[node] for loop in axis)

    def _broadcast(self, node: Node, sources: Sequence[Node]) -> list[Axis]:
        axes = [[] if size == 1 else [Loop(size)] for size in _list_exact_sizes(node)]
        for source in sources:
            for own, other in zip(axes[::-1], self._axes[source][::-1], strict=False):
                if other:
                    _unite(own, other)
        return axes

    def _infer(self, node: Node, kind: Kind | None) -> list[Axis]:
        op, sources = get_op(node), list_tensors(node)
        if kind is Kind.MAP or op is aten.expand:
            return self._broadcast(node, sources)
        axes = self._axes[sources[0]]
        if op is aten.permute:
            order: Any = node.args[1]
            return [axes[number] for number in order]
        reduced = get_reduced(node) if kind is Kind.REDUCTION else []
        rest = [
            loop for n, axis in enumerate(axes) if n not in reduced for loop in axis
        ]
        result = []
        for size in _list_exact_sizes(node):
            axis, rest = _take(rest, size)
            result.append(axis)
        return result

    def find_order(self, node: Node, strides: Sequence[Any] | None = None) -> Axis:
        """Its loops from the outermost in memory, by default as it was traced."""
        given = strides or list(map(to_expression, get_value(node).stride()))
        axes = self.get_axes(node)
        places = sorted(range(len(axes)), key=lambda n: -self.guess(given[n]))
        return [loop for number in places for loop in axes[number]]

    def find_strides(self, node: Node, order: Axis) -> Sequence[sympy.Expr] | None:
        """Those that lay its loops out densely in this order, if any do."""
        strides = []
        for axis in self.get_axes(node):
            end = order.index(axis[-1]) + 1 if axis else 0
            if order[end - len(axis) : end] != axis:
                return None
            strides.append(sympy.sympify(math.prod(loop.size for loop in order[end:])))
        return strides


def fit_group(
    seed: Node,
    starts: Collection[Node],
    admits: Callable[[Node], bool],
    scope: Callable[[Node], bool] = bool,
) -> tuple[Group, Loops] | None:
    """What a `Grower` finds without the nodes that no loops fit, if that is a norm."""
    tangled = set[Node]()
    while tangled.isdisjoint(starts):
        grower = Grower(seed, lambda node: scope(node) and node not in tangled)
        group = grower.grow(starts, admits)
        # For the statistics alone, Inductor would have to read the data again.
        if tangled and group.size not in map(count_elements, group.outputs):
            break
        try:
            return group, Loops(group)
        except _TangledError as error:
            # It was a member, and is none from now on.
            tangled.add(error.node)
    return None
