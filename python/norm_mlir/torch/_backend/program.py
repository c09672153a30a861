"""Writes a group as a function of reductions and linalg.

Each value is rounded to its node's dtype, as it is in eager mode.
"""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx import Node

from ..._ir import layers, scalars, syntax
from ..._ir.builder import Builder, Tensor, working_type
from ..._ir.norms import write_op
from ..._ir.scalars import Scalar
from ..._ir.sizes import Shape, Size, Type, product, symbol, to_known
from . import nodes
from .groups import Group
from .loops import Axis, Loop, Loops
from .nodes import Kind, aten, get_dtype, get_op, get_value, list_tensors


class _Stored(NamedTuple):
    tensor: Tensor
    loops: Axis


def list_numbers(group: Group) -> list[Node]:
    """The numbers that the members compute with, and that follow from sizes."""
    given = (
        each
        for node, kind in group.members.items()
        if kind is Kind.MAP and get_op(node) is not operator.getitem
        for each in nodes.get_formula(node).operands
        if isinstance(each, Node) and nodes.is_number(get_value(each))
    )
    return list(dict.fromkeys(given))


class Writer:
    """The arguments are the group's inputs, and then its numbers in f64."""

    def __init__(self, group: Group, loops: Loops, order: Sequence[Loop]) -> None:
        self._b, self._group, self._loops = Builder(), group, loops
        every = (loop for node in group.inputs for loop in loops.flatten(node))
        others = [loop for loop in dict.fromkeys(every) if loop not in order]
        self._places = {loop: n for n, loop in enumerate([*others, *order])}
        self._kinds = group.members
        self._stored: dict[Node, list[_Stored]] = {}
        self._depths: dict[Node, int] = dict.fromkeys(group.inputs, 0)
        for node, kind in self._kinds.items():
            depth = max(map(self._depths.__getitem__, list_tensors(node)), default=0)
            self._depths[node] = depth + (kind is Kind.REDUCTION)

    def arrange(self, node: Node) -> Axis:
        """Its loops, as the function's tensor has them."""
        return sorted(self._loops.flatten(node), key=self._places.__getitem__)

    def write(self) -> str:
        for node in self._group.inputs:
            dtype, loops = get_dtype(node), self.arrange(node)
            if nodes.is_scalar(get_value(node)):
                tensor = self._take_number(node, dtype)
            else:
                type = Type(dtype, self._get_shape(loops))
                tensor = self._b.argument(type, is_checked=False)
            self._stored[node] = [_Stored(tensor, loops)]
        for node in list_numbers(self._group):
            self._stored[node] = [_Stored(self._take_number(node, syntax.F64), [])]
        for node in self._list_roots():
            self._store(node)
        results = [self._store(node).tensor for node in self._group.outputs]
        return self._b.finish("main", results)

    def _take_number(self, node: Node, dtype: np.dtype[Any]) -> Tensor:
        return self._b.scalar_argument(dtype)

    def _list_roots(self) -> list[Node]:
        """Data comes first, since the fuser grows from the first reduction."""
        return sorted(self._group.outputs, key=nodes.count_elements, reverse=True)

    def _get_size(self, loop: Loop) -> Size:
        return int(loop.size) if loop.size.is_number else symbol(self._places[loop])

    def _get_shape(self, loops: Axis) -> Shape:
        return tuple(map(self._get_size, loops))

    def _is_read(self, node: Node) -> bool:
        """Otherwise it is computed in place, so that the fuser meets no odd shapes."""
        return self._kinds.get(node, Kind.REDUCTION) is Kind.REDUCTION or (
            node in self._stored and nodes.count_elements(node) == self._group.size
        )

    def _store(self, node: Node) -> _Stored:
        if self._kinds.get(node) is Kind.REDUCTION:
            return self._compute(node, get_dtype(node))
        if node not in self._stored:
            self._stored[node] = [self._compute(node, get_dtype(node))]
        return self._stored[node][0]

    def _compute(self, root: Node, dtype: np.dtype[Any]) -> _Stored:
        """One `linalg.generic`."""
        for node in self._find_cone(root):
            if self._kinds.get(node) is Kind.REDUCTION:
                self._reduce(node)
        cone = self._find_cone(root)
        read = {node: self._stored[node] for node in cone if self._is_read(node)}
        inputs = [each for some in read.values() for each in some]
        loops = self.arrange(root)

        def body(*elements: Scalar) -> Scalar:
            loaded, values = iter(elements), dict[Node, Any]()
            for node in cone:
                if node not in read:
                    values[node] = self._evaluate(node, values)
                    continue
                values[node], *others = [next(loaded) for _ in read[node]]
                if self._kinds.get(node) is Kind.REDUCTION:
                    values[node] = _finish(node, values[node], *others)
            return _convert(values[root], dtype)

        maps = [[loops.index(loop) for loop in each.loops] for each in inputs]
        self._locate(root)
        tensor = self._b.generic(
            body,
            [each.tensor for each in inputs],
            Type(dtype, self._get_shape(loops)),
            [*maps, range(len(loops))],
        )
        return _Stored(tensor, loops)

    def _locate(self, node: Node) -> None:
        """Only a survey names places. They would keep layers from sharing a text."""

    def _find_cone(self, root: Node) -> list[Node]:
        cone, pending = {root}, [root]
        while pending:
            if self._is_read(node := pending.pop()):
                continue
            sources = set(list_tensors(node))
            if self._kinds[node] is Kind.MAP:
                sources.update(n for n in node.all_input_nodes if n in self._stored)
            pending += sources - cone
            cone |= sources
        return sorted(cone)

    def _evaluate(self, node: Node, values: dict[Node, Any]) -> Any:
        op, sources = get_op(node), list_tensors(node)
        if self._kinds[node] is Kind.VIEW:
            return values[sources[0]]
        if op is operator.getitem:
            return values[sources[0]][node.args[1]]
        function, args, kwargs = nodes.get_formula(node)
        dtype = get_dtype(node)
        given = working = dtype if op in nodes.LOGIC else working_type(dtype)
        if op in nodes.COMPARISONS:
            operands = (get_value(a) if a in sources else 0 for a in args)
            given = nodes.to_numpy(torch.result_type(*operands))
            working = working_type(given)

        def load(argument: Any) -> Scalar:
            if not isinstance(argument, Node):
                return scalars.constant(self._b.emit, argument, given).to(working)
            return _convert(values[argument], given).to(working)

        condition = [values[sources[0]]] if op is aten.where else []
        loaded = map(load, args[len(condition) :])
        named = {name: load(each) for name, each in kwargs.items()}
        result = function(*condition, *loaded, **named)
        if op in nodes.COMPARISONS:
            return Scalar(result.emit, result.name, dtype)
        return result.to(dtype)

    def _describe(self, node: Node) -> tuple[Any, ...]:
        """Sums that are alike in this can be one op."""
        source, dtype = list_tensors(node)[0], working_type(get_dtype(node))
        is_sum = get_op(node) in nodes.SUMS
        return (
            self.arrange(source),
            self.arrange(node),
            dtype,
            self._depths[node],
            is_sum,
        )

    def _list_fellows(self, node: Node) -> list[Node]:
        reductions = (n for n, kind in self._kinds.items() if kind is Kind.REDUCTION)
        return [n for n in reductions if self._describe(n) == self._describe(node)]

    def _reduce(self, node: Node) -> None:
        """Leaves what `_finish` takes."""
        if node in self._stored:
            return
        b, (loops, kept, dtype, _, is_sum) = self._b, self._describe(node)
        fellows = self._list_fellows(node) if is_sum else [node]
        terms = []
        for source in (list_tensors(each)[0] for each in fellows):
            is_wide = get_dtype(source) == dtype
            stored = self._store(source) if is_wide else self._compute(source, dtype)
            terms.append(stored.tensor)
        places = [loops.index(loop) for loop in kept]
        axes = layers.other_axes(terms[0], places)
        self._locate(node)
        size = product(terms[0].shape[axis] for axis in axes)
        count = _Stored(b.tensor(to_known(size)), [])
        if is_sum:
            types = [layers.statistic_type(terms[0], places)] * len(terms)
            sums = write_op(b, "sum", terms, types, axes=axes)
            for each, total in zip(fellows, sums, strict=True):
                self._stored[each] = [_Stored(total, kept)]
                self._stored[each] += [count] * (get_op(each) is aten.mean)
        else:
            _, mean, m2 = layers.moments(b, terms[0], places)
            self._stored[node] = [_Stored(m2, kept), count, _Stored(mean, kept)]


def _convert(value: Scalar, dtype: np.dtype[Any]) -> Scalar:
    if value.dtype.itemsize == dtype.itemsize == 2 and value.dtype != dtype:
        value = value.to(syntax.F32)
    return value.to(dtype)


def _finish(
    node: Node, total: Scalar, count: Scalar | None = None, mean: Scalar | None = None
) -> Any:
    op, dtype = get_op(node), get_dtype(node)
    if count is None:
        return total.to(dtype)
    divisor = count.to(total.dtype)
    if op in nodes.MOMENTS:
        correction: Any = node.kwargs.get("correction")
        if correction != 0:
            divisor = scalars.maximum(divisor - (correction or 1), 0)
    quotient = (total / divisor).to(dtype)
    return (quotient, mean.to(dtype)) if mean and op is aten.var_mean else quotient


class Survey(Writer):
    """For the raiser: sizes are numbers, and each node is an op with its place."""

    def _take_number(self, node: Node, dtype: np.dtype[Any]) -> Tensor:
        """The raiser wants an epsilon to be a constant, but any will do."""
        value = get_value(node)
        number = nodes.estimate(value) if nodes.is_number(value) else 2**-10
        return self._b.tensor(np.array(number, dtype))

    def _list_roots(self) -> list[Node]:
        return [node for node, kind in self._kinds.items() if kind is Kind.MAP]

    def _get_size(self, loop: Loop) -> Size:
        return self._loops.guess(loop.size)

    def _is_read(self, node: Node) -> bool:
        return node in self._stored or super()._is_read(node)

    def _list_fellows(self, node: Node) -> list[Node]:
        return [node]

    def _locate(self, node: Node) -> None:
        # An input may be widened for a reduction, and has no place.
        place = list(self._kinds).index(node) if node in self._kinds else "input"
        self._b.location = syntax.location(str(place))
