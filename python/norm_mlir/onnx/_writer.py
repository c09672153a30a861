"""Writes some of a graph's nodes as one function."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from .._ir import syntax
from .._ir.builder import Builder, Tensor, Value
from .._ir.norms import raise_norms
from .._ir.sizes import Type
from .._ir.syntax import UnsupportedError
from ._folding import value_inputs
from ._graph import Graph
from ._nodes import Node
from ._operators import lower


def _label(name: str, type: Type) -> str:
    """The attribute of an argument or a result, whose type must be one of norm's."""
    try:
        syntax.element(type.dtype)
    except UnsupportedError as error:
        raise UnsupportedError(f"the tensor {name!r} {error}") from None
    return f" {{onnx.name = {syntax.string(name)}}}"


class Writer:
    """What the nodes read becomes an argument, unless it is a constant or a shape."""

    def __init__(self, graph: Graph, inputs: Mapping[str, Type]) -> None:
        self.graph, self.b = graph, Builder()
        self.values: dict[str, Value | None] = {"": None}
        self.inputs: dict[str, Type] = {}
        self.places: dict[int, str] = {}
        for name, type in inputs.items():
            self.add_input(name, type)

    def add_input(self, name: str, type: Type | None) -> None:
        if type is None:
            cause = self.graph.causes.get(name, name)
            problem = f"reads {name!r}, whose rank cannot be inferred"
            raise UnsupportedError(f"{problem}; give {cause!r} a shape in value_info")
        self.values[name] = self.b.argument(type, _label(name, type))
        self.inputs[name] = type

    def _receive(self, name: str) -> None:
        """A body's outer graph may have it as a constant."""
        graph = self.graph
        while name in graph.captures:
            graph = graph.outer
        is_outer = graph is not self.graph and name in graph.fixed
        value = Writer(graph, {}).read(name) if is_outer else None
        if isinstance(value, np.ndarray) and value.dtype != object:
            self.values[name] = value
        else:
            self.add_input(name, self.graph.types.get(name))

    def read(self, name: str) -> Any:
        pending = [name]
        while pending:
            top, graph = pending.pop(), self.graph
            if top in self.values:
                continue
            if top in graph.initializers:
                self.values[top] = graph.source.read(graph.initializers[top])
            elif top not in graph.fixed or not (node := graph.producers.get(top)):
                self._receive(top)
            elif waiting := [e for e in value_inputs(node) if e not in self.values]:
                pending += [top, *waiting]
            else:
                try:
                    self.add(node)
                except UnsupportedError:
                    self._receive(top)
        return self.values[name]

    def _measure(self, name: str) -> Any:
        """A tensor's type is enough, if the arguments have its sizes."""
        type = None if name in self.values else self.graph.types.get(name)
        return type if type and self.b.has_sizes(type.shape) else self.read(name)

    def add(self, node: Node) -> None:
        with node.blamed():
            # Tensors may be large or external, so they are loaded only now.
            for name, value in node.attributes.items():
                if isinstance(value, onnx.TensorProto):
                    node.attributes[name] = self.graph.source.read(value)
            count = len(value_inputs(node))
            operands = [*map(self.read, node.inputs[:count])]
            operands += map(self._measure, node.inputs[count:])
            self.b.location = syntax.location(self.places.get(node.position, node.name))
            self.b.prefers_bases = not node.is_in_norm
            lowered = lower(self.b, node, operands)
            results = dict(zip(node.outputs, lowered, strict=False))
            for name in filter(self.graph.is_used, node.outputs):
                if results.get(name) is None:
                    raise UnsupportedError(f"cannot give its output {name!r}")
            self.values.update(results | {"": None})

    def finish(self, symbol: str, outputs: Sequence[str]) -> str:
        results: list[Tensor] = []
        for name in outputs:
            self.b.location = syntax.location(name)
            try:
                results.append(self.b.tensor(self.read(name)))
            except UnsupportedError as error:
                raise UnsupportedError(f"the output {name!r} {error}") from None
        return self.b.finish(symbol, results, list(map(_label, outputs, results)))

    def write(self, symbol: str, nodes: Sequence[Node], outputs: Sequence[str]) -> str:
        """The function, with each norm that the nodes spell out as one op."""
        for node in nodes:
            self.add(node)
        text = self.finish(symbol, outputs)
        return raise_norms(text) if any(node.is_in_norm for node in nodes) else text
