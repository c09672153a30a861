"""Writes a whole model as one function."""

from collections.abc import Mapping
from dataclasses import replace

from .._ir.norms import raise_norms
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
    norms = Findings(graph, inputs, lambda node: None).norms.values()
    parts = {part for norm in norms for part in norm.parts}
    writer = Writer(graph, inputs)
    for node in graph.nodes:
        writer.add(replace(node, is_in_norm=node in parts))
    text = writer.finish("main", graph.outputs)
    return raise_norms(text)[0] if parts else text
