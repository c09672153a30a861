"""Writes a whole model as one function."""

from collections.abc import Mapping
from dataclasses import replace

from .._ir.sizes import Type
from .._ir.syntax import UnsupportedError
from ._graph import Graph
from ._operators import require_operators
from ._raising import Findings
from ._writer import Writer


def write_main(graph: Graph, types: Mapping[str, Type]) -> str:
    require_operators(graph.nodes)
    for name in graph.inputs:
        if name not in types:
            raise UnsupportedError(
                f"the input {name!r} is not a tensor of known rank; give it a shape, "
                "whose sizes may be symbolic"
            )
    inputs = {name: types[name] for name in graph.inputs}
    parts = Findings(graph, inputs).parts
    nodes = [replace(node, is_in_norm=node in parts) for node in graph.nodes]
    return Writer(graph, inputs).write("main", nodes, graph.outputs)
