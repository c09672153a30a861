"""Asks the compiler's raiser which nodes spell out a norm.

It is shown all that can be translated, with each node's number as its location.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from .._ir.builder import Tensor
from .._ir.norms import raise_norms
from .._ir.sizes import Type
from ._graph import Graph
from ._nodes import Node
from ._operators import require_operators
from ._writer import Writer

_RAISED = re.compile(r"= norm\.(\w+_norm)\w* .* loc\(fused(.*)$", re.MULTILINE)


class Findings:
    """Leaves out the nodes that `admit` raises ValueError for."""

    def __init__(
        self, graph: Graph, inputs: Mapping[str, Type], admit: Callable[[Node], None]
    ) -> None:
        self._graph, writer = graph, Writer(graph, inputs)
        self.failures: dict[Node, str] = {}
        """Why a node was not translated."""
        for number, node in enumerate(graph.nodes):
            try:
                require_operators([node])
                admit(node)
                # Weights are read only if a node that is written needs them.
                if node.outputs[0] not in graph.fixed:
                    writer.add(replace(node, is_in_norm=True), str(number))
            except ValueError as error:
                self.failures[node] = str(error)
        tensors = {n: v for n, v in writer.values.items() if isinstance(v, Tensor)}
        self._writer = writer
        read = [name for node in self.failures for name in node.inputs]
        results = [name for name in (*read, *graph.outputs) if name in tensors]
        text, remarks = raise_norms(writer.finish("survey", results))

        self.remarks = {n: why for place, why in remarks for n in self._nodes(place)}
        """Why a root that looks like a norm's is none."""
        norms = (self._join(*found) for found in _RAISED.findall(text))
        self.norms = {norm.parts[-1]: norm for norm in norms}
        """For the last node of each norm, one node that stands for all of them."""

    def _nodes(self, location: str) -> list[Node]:
        return [self._graph.nodes[int(n)] for n in re.findall(r'"(\d+)"', location)]

    def _join(self, op: str, location: str) -> Node:
        found = self._nodes(location)
        # A node that only gives a view may have left no op to have its location.
        seen = set(found)
        for node in found:
            for name in node.inputs:
                earlier = self._graph.producers.get(name)
                if earlier and earlier not in seen and self._is_view(earlier):
                    seen.add(earlier)
                    found.append(earlier)
        parts = tuple(sorted(found, key=lambda node: node.position))
        defined = {name for node in parts for name in node.outputs}
        inputs = [name for node in parts for name in node.inputs if name not in defined]
        return replace(parts[-1], op=op, inputs=inputs, parts=parts)

    def _is_view(self, node: Node) -> bool:
        values = map(self._writer.values.get, [node.outputs[0], *node.inputs[:1]])
        names = [(e.base or e).name for e in values if isinstance(e, Tensor)]
        return len(names) == 2 and names[0] == names[1]

    def is_root(self, node: Node) -> bool:
        if node.op == "Pow" and node.inputs[-1] in self._graph.fixed:
            exponent = self._writer.read(node.inputs[-1])
            return isinstance(exponent, np.ndarray) and bool(
                np.all(abs(exponent) == 0.5)
            )
        return node.op in ("ReduceL2", "Sqrt")
