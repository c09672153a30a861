"""A model's nodes, and what can be known of its tensors before it runs."""

import graphlib
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import onnx

from .._ir.sizes import Size, Type, symbol
from ._files import Source
from ._folding import FOLDERS, value_inputs
from ._nodes import Node, apply_schema, element_type, read_node, text
from ._operators import OPERATORS
from ._runtime import SCHEMAS


def declared_types(values: Iterable[onnx.ValueInfoProto]) -> dict[str, Type]:
    """Leaves out what is no tensor, or has no rank."""
    types = {}
    for value in values:
        name, tensor = text(value.name), value.type.tensor_type
        if tensor.HasField("shape"):
            dims = enumerate(tensor.shape.dim)
            shape = tuple(_size(dim, (name, axis)) for axis, dim in dims)
            with suppress(ValueError):
                types[name] = Type(element_type(tensor.elem_type), shape)
    return types


def _size(dim: onnx.TensorShapeProto.Dimension, place: tuple[str, int]) -> Size:
    # Some exporters write -1 or "?" for a size that they do not know.
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    return symbol(place if dim.dim_param in ("", "?") else dim.dim_param)


def _sort(nodes: list[Node]) -> list[Node]:
    """Keeps the file's order if that is a valid one."""
    homes = {name: n for n, node in enumerate(nodes) for name in node.outputs if name}
    needs = [[homes[e] for e in node.inputs if e in homes] for node in nodes]
    if any(max(earlier, default=-1) >= n for n, earlier in enumerate(needs)):
        try:
            order = graphlib.TopologicalSorter(dict(enumerate(needs))).static_order()
            nodes = [nodes[n] for n in order]
        except graphlib.CycleError as error:
            subject = nodes[error.args[1][0]].subject
            raise ValueError(f"{subject} depends on its own result") from None
    for position, node in enumerate(nodes):
        node.position = position
    return nodes


class Graph:
    """Holds only the nodes that the outputs need, each after those that it reads."""

    def __init__(
        self, source: Source, body: onnx.GraphProto | None = None, outer: Any = None
    ) -> None:
        """A `body`, such as a branch of If, may read an `outer` graph's tensors."""
        self.source, self.outer = source, outer
        self.proto = graph = source.model.graph if body is None else body
        if graph.sparse_initializer:
            raise ValueError("the model has sparse initializers; make them dense")
        self.initializers = {text(each.name): each for each in graph.initializer}
        # Old models list their weights among the inputs.
        inputs = [e for e in graph.input if text(e.name) not in self.initializers]
        self.inputs = [text(each.name) for each in inputs]
        self.input_types = declared_types(inputs)
        self.outputs = [text(each.name) for each in graph.output]
        self.types: dict[str, Type] = {}
        """Those that `infer_types` has found."""
        self.causes: dict[str, str] = {}
        """For each other tensor, the first on its way whose type is unknown."""
        self.set_nodes(_sort(self._read_nodes()))

    def _read_nodes(self) -> list[Node]:
        defined = {*self.inputs, *self.initializers}
        if len(defined) != len(self.inputs) + len(self.proto.initializer):
            raise ValueError("two of the model's inputs or weights have the same name")
        nodes = [read_node(proto, self.source.opsets) for proto in self.proto.node]
        for node in nodes:
            if node.op in OPERATORS:
                try:
                    apply_schema(node, SCHEMAS.get(node.op))
                except ValueError as error:
                    node.fault = str(error)
            with node.blamed():
                for each in filter(lambda e: e.HasField("g"), node.proto.attribute):
                    body = node.bodies[each.name] = Graph(self.source, each.g, self)
                    node.inputs += body.captures
                for name in filter(None, node.outputs):
                    if name in defined:
                        raise ValueError(f"defines {name!r} a second time")
                    defined.add(name)
        read = {name: f"{n.subject} reads" for n in nodes for name in n.inputs if name}
        read |= dict.fromkeys(self.outputs, "the model gives")
        self.captures: dict[str, str] = {n: read[n] for n in read if n not in defined}
        if self.captures and not self.outer:
            name = min(self.captures)
            raise ValueError(f"{read[name]} {name!r}, which nothing defines")
        return nodes

    def set_nodes(self, nodes: list[Node]) -> None:
        self.users: dict[str, list[Node]] = defaultdict(list)
        self.nodes: list[Node] = []
        for node in reversed(nodes):
            if any(map(self.is_used, node.outputs)):
                self.nodes.append(node)
                for name in dict.fromkeys(filter(None, node.inputs)):
                    self.users[name].append(node)
        self.nodes.reverse()
        self.producers = {name: n for n in self.nodes for name in n.outputs if name}
        self.fixed = set(self.initializers)
        """The tensors that follow from weights and sizes alone."""
        for node in self.nodes:
            needed = filter(None, value_inputs(node))
            if node.op in FOLDERS and not node.fault and self.fixed.issuperset(needed):
                self.fixed.update(node.outputs)

    def is_used(self, name: str) -> bool:
        return bool(self.users[name]) or name in self.outputs
