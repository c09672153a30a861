"""Recognizes the norms that exporters write as several nodes.

Only a pattern's last node is replaced. The others go if nothing else reads them.
"""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from .._ir.sizes import Shape, Type
from ._graph import Graph
from ._nodes import Node, axes
from ._norms import runs_along
from ._views import RESHAPES


class _MismatchError(ValueError):
    """A node that is malformed raises ValueError too. Its lowering will report it."""


def _require(condition: object) -> None:
    if not condition:
        raise _MismatchError


class _Match:
    """An attempt to match, from the last node backwards."""

    def __init__(self, graph: Graph, last: Node) -> None:
        self.graph, self.last = graph, last
        self.nodes = [last]

    def has_op(self, name: str, *ops: str) -> bool:
        return name in self.graph.producers and self.graph.producers[name].op in ops

    def producer(self, name: str, *ops: str) -> Node:
        _require(self.has_op(name, *ops))
        self.nodes.insert(0, self.graph.producers[name])
        return self.nodes[0]

    def is_copy(self, name: str, original: str) -> bool:
        """Mixed-precision code leaves casts that do nothing in float32."""
        if name != original and self.has_op(name, "Cast", "Identity"):
            is_direct = self.producer(name, "Cast", "Identity").inputs == [original]
            return is_direct and self.type(name).dtype == self.type(original).dtype
        return name == original

    def is_reciprocal_root(self, name: str) -> bool:
        return self.has_op(name, "Reciprocal", "Div") and self.has_op(
            self.graph.producers[name].inputs[-1], "Sqrt"
        )

    def type(self, name: str) -> Type:
        type = self.graph.type(name)
        if type is None:
            raise _MismatchError
        return type

    def number(self, name: str, rank: int) -> float:
        """A constant that adds no axes to a tensor of this rank."""
        value = self.graph.constant(name)
        if value is None or value.size != 1 or value.ndim > rank:
            raise _MismatchError
        return float(value.item())

    def operands(self, node: Node, first: Type) -> list[Any]:
        """Inference may have given the first input's sizes other names."""
        others = [(name, self.graph.known(name)) for name in node.inputs[1:]]
        _require(all(value is not None for name, value in others if name))
        return [first, *(value for _, value in others)]

    def reshaped(self, node: Node, first: Type) -> Shape:
        return RESHAPES[node.op](node, self.operands(node, first))

    def first_reduced_axis(self, mean: Node, x: Type) -> int:
        rank = len(x.shape)
        reduced = axes(mean, self.operands(mean, x), rank)
        _require(reduced and reduced == list(range(reduced[0], rank)))
        _require(mean.attributes["keepdims"])
        return reduced[0]

    def parameter(self, op: str, x: Type, along: range) -> str:
        """Takes in the next node if it scales or shifts `along` these axes."""
        (y,) = self.last.outputs
        user = self.graph.sole_user(y)
        if user is None or user.op != op:
            return ""
        other = user.inputs[user.inputs[0] == y]
        type = self.graph.type(other)
        if other == y or type is None or type.dtype != x.dtype:
            return ""
        if not runs_along(type.shape, x.shape, along):
            return ""
        self.nodes.append(user)
        self.last = user
        return other

    def finish(
        self, core: Node, op: str, x: str, along: range, **attributes: Any
    ) -> Node:
        type = self.type(x)
        scale = self.parameter("Mul", type, along)
        bias = "" if op == "RMSNormalization" else self.parameter("Add", type, along)
        return replace(
            core,
            op=op,
            inputs=[x, scale, bias],
            outputs=self.last.outputs,
            attributes=attributes,
            parts=tuple(node.name for node in dict.fromkeys(self.nodes)),
        )


def _group_norm(match: _Match) -> Node:
    """Reshape to groups, InstanceNormalization, Reshape back, and then Mul and Add."""
    back = match.last
    _require(back.op == "Reshape")
    core = match.producer(back.inputs[0], "InstanceNormalization")
    there = match.producer(core.inputs[0], "Reshape")
    x = match.type(there.inputs[0])
    grouped = match.reshaped(there, x)
    _require(len(x.shape) > 1 and len(grouped) > 1 and grouped[0] == x.shape[0])
    _require(match.reshaped(back, Type(x.dtype, grouped)) == x.shape)

    scale, bias = map(match.graph.constant, core.inputs[1:])
    if scale is None or bias is None:
        raise _MismatchError
    groups, channels = scale.size, x.shape[1]
    _require(groups and scale.shape == bias.shape == grouped[1:2])
    _require(np.all(scale == 1) and np.all(bias == 0))
    _require(not isinstance(channels, int) or channels % groups == 0)
    return match.finish(
        core,
        "GroupNormalization",
        there.inputs[0],
        range(1, 2),
        num_groups=groups,
        epsilon=core.attributes["epsilon"],
    )


def _trailing_norm(match: _Match) -> Node:
    """d / sqrt(mean(d * d) + epsilon). It is a layer norm if d is x - mean(x)."""
    core = match.last
    _require(core.op in ("Div", "Mul"))
    d, root = core.inputs
    numerators: list[str] = []
    if core.op == "Mul":
        if not match.is_reciprocal_root(root):
            d, root = root, d
        *numerators, root = match.producer(root, "Reciprocal", "Div").inputs
    shifted = match.producer(match.producer(root, "Sqrt").inputs[0], "Add")
    mean_name, epsilon_name = shifted.inputs
    if not match.has_op(mean_name, "ReduceMean"):
        mean_name, epsilon_name = epsilon_name, mean_name
    mean = match.producer(mean_name, "ReduceMean")
    square = match.producer(mean.inputs[0], "Pow", "Mul")

    type = match.type(d)
    rank = len(type.shape)
    _require(all(match.number(name, rank) == 1 for name in numerators))
    if square.op == "Pow":
        _require(match.is_copy(square.inputs[0], d))
        _require(match.number(square.inputs[1], rank) == 2)
    else:
        _require(all(match.is_copy(name, d) for name in square.inputs))
    first = match.first_reduced_axis(mean, type)
    epsilon = match.number(epsilon_name, rank)
    _require(0 <= epsilon < math.inf)

    op, x = "RMSNormalization", d
    centring = _Match(match.graph, core)
    with suppress(ValueError):
        minuend, subtrahend = centring.producer(d, "Sub").inputs
        centre = centring.producer(subtrahend, "ReduceMean")
        _require(centre.inputs[0] == minuend)
        _require(centring.first_reduced_axis(centre, match.type(minuend)) == first)
        op, x = "LayerNormalization", minuend
        match.nodes[:0] = centring.nodes[:-1]
    return match.finish(core, op, x, range(first, rank), axis=first, epsilon=epsilon)


def recognize_norms(graph: Graph) -> None:
    replacements: dict[Node, Node] = {}
    for node in graph.nodes:
        for pattern in (_group_norm, _trailing_norm):
            with suppress(ValueError):
                match = _Match(graph, node)
                norm = pattern(match)
                replacements.setdefault(match.last, norm)
    graph.set_nodes([replacements.get(node, node) for node in graph.nodes])
