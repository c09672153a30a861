"""Writes some of a graph's nodes as one function."""

from collections.abc import Mapping, Sequence

from .._ir import syntax
from .._ir.builder import Builder, Value
from .._ir.sizes import Type
from .._ir.syntax import UnsupportedError
from ._files import Model
from ._graph import Graph
from ._nodes import Node
from ._operators import lower, require_operator
from ._patterns import recognize_norms


def load_graph(model: Model) -> Graph:
    graph = Graph(model)
    recognize_norms(graph)
    return graph


def require_operators(graph: Graph) -> None:
    for node in graph.nodes:
        with node.blamed():
            require_operator(node)


def write_main(graph: Graph, types: Mapping[str, Type]) -> str:
    require_operators(graph)
    for name in graph.inputs:
        if name not in types:
            raise UnsupportedError(
                f"the input {name!r} is not a tensor of known rank; give it a shape, "
                "whose sizes may be symbolic"
            )
    arguments = {name: types[name] for name in graph.inputs}
    return write_function(graph, "main", graph.nodes, arguments, graph.outputs)


def _label(name: str, type: Type) -> str:
    """The attribute of an argument or a result, whose type must be one of norm's."""
    try:
        syntax.element(type.dtype)
    except UnsupportedError as error:
        raise UnsupportedError(f"the tensor {name!r} {error}") from None
    return f" {{onnx.name = {syntax.string(name)}}}"


def write_function(
    graph: Graph,
    symbol: str,
    nodes: Sequence[Node],
    inputs: Mapping[str, Type],
    outputs: Sequence[str],
) -> str:
    """Whatever the nodes read, other than `inputs`, must be constant."""
    b = Builder()
    values: dict[str, Value | None] = {"": None}
    for name, type in inputs.items():
        values[name] = b.argument(type, _label(name, type))

    def get(name: str) -> Value:
        value = values[name] if name in values else graph.constant(name)
        assert value is not None, name
        return value

    for node in nodes:
        b.location = syntax.location(node.names)
        with node.blamed():
            graph.read_attributes(node)
            operands = [get(name) if name else None for name in node.inputs]
            lowered = lower(b, node, operands)
            if extra := list(filter(graph.is_used, node.outputs[len(lowered) :])):
                raise UnsupportedError(f"cannot give its output {extra[0]!r}")
            values.update(zip(node.outputs, lowered, strict=False))

    results = []
    for name in outputs:
        b.location = syntax.location([name])
        try:
            results.append(b.tensor(get(name)))
        except UnsupportedError as error:
            raise UnsupportedError(f"the output {name!r} {error}") from None
    return b.finish(symbol, results, list(map(_label, outputs, results)))
