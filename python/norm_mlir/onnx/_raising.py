"""Asks the compiler's raiser which nodes spell out a norm.

It is shown all that can be translated, with each node's number as its location.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from .._ir.builder import Tensor
from .._ir.norms import find_norms
from .._ir.sizes import Type, is_static
from .._ir.syntax import UnsupportedError
from ._formulas import FORMULAS
from ._graph import Graph
from ._nodes import Node
from ._norms import NORMS, REDUCTIONS
from ._operators import require_operators
from ._writer import Writer

# How many nodes may lie between a norm's reduction and the product with its root.
_REACH = 20


def _admit(graph: Graph, node: Node) -> None:
    """A symbolic size may be 1 at run time, and fused code would not stretch it."""
    types = {name: graph.types[name] for name in node.inputs if name in graph.types}
    shapes = [
        type.shape
        for name, type in types.items()
        if name not in graph.fixed or not is_static(type.shape)
    ]
    columns = zip_longest(*map(reversed, shapes), fillvalue=1)
    if node.op in FORMULAS and any(len({1, *column}) > 2 for column in columns):
        raise UnsupportedError(f"{node.subject} has inputs whose sizes may differ")


class Findings:
    def __init__(self, graph: Graph, inputs: Mapping[str, Type]) -> None:
        self._graph, self._writer = graph, Writer(graph, inputs)
        self.failures: dict[Node, str] = {}
        self._writer.places = {e.position: str(n) for n, e in enumerate(graph.nodes)}
        for node in graph.nodes:
            try:
                require_operators([node])
                _admit(graph, node)
                # Weights are read only if a node that is written needs them.
                if node.outputs[0] not in graph.fixed:
                    self._writer.add(replace(node, is_in_norm=True))
            except ValueError as error:
                self.failures[node] = str(error)
        read = [name for node in self.failures for name in node.inputs] + graph.outputs
        results = [n for n in read if isinstance(self._writer.values.get(n), Tensor)]
        norms, remarks = find_norms(self._writer.finish("survey", results))

        self._remarks = {graph.nodes[n]: why for why, places in remarks for n in places}
        found = [(op, [graph.nodes[n] for n in places]) for op, places in norms]
        self._ends = {nodes[-1] for _, nodes in found}
        self.parts: set[Node] = set()
        self.norms = {nodes[-1]: self._join(op, nodes) for op, nodes in found}
        """For the last node of each norm, one node that stands for all of them."""

    def _join(self, op: str, found: list[Node]) -> Node:
        # A node that only gives a view may have left no op to have its location.
        found = [node for node in found[:-1] if node not in self._ends] + found[-1:]
        for node in found:
            for earlier in filter(None, map(self._graph.producers.get, node.inputs)):
                if earlier not in found and self._is_view(earlier):
                    found.append(earlier)
        self.parts.update(found)
        found.sort(key=lambda node: node.position)
        defined = {name for node in found for name in node.outputs}
        inputs = [name for node in found for name in node.inputs if name not in defined]
        parts = tuple(replace(node, is_in_norm=True) for node in found)
        return replace(found[-1], op=op, inputs=inputs, parts=parts)

    def _is_view(self, node: Node) -> bool:
        values = map(self._writer.values.get, [node.outputs[0], *node.inputs[:1]])
        names = [(e.base or e).name for e in values if isinstance(e, Tensor)]
        return len(names) == 2 and names[0] == names[1] and node not in self._ends

    def _is_root(self, node: Node) -> bool:
        with suppress(ValueError, TypeError):
            if node.op == "Pow" and not node.fault:
                return bool(np.all(abs(self._writer.read(node.inputs[1])) == 0.5))
        return node.op in ("ReduceL2", "Sqrt")

    def list_skipped(self) -> Iterator[str]:
        """The raiser cannot remark on a norm that a failure has cut in two."""
        # For what derives from a reduction: its distance, any root and any failure.
        trails: dict[str, tuple[int, Node | None, str]] = {}
        for node in self._graph.nodes:
            failure = self.failures.get(node, "")
            if failure and re.search("LRN|Norm(?!al$|alLike|alizer)", node.op):
                yield failure
            elif node.op.endswith(".GroupQueryAttention") and any(node.inputs[14:16]):
                yield f"{node.subject} normalizes its queries and keys within itself"
            elif node in self._remarks and node.op not in NORMS:
                yield f"{node.subject}: {self._remarks[node]}"
            known = [trails[name] for name in node.inputs if name in trails]
            if node.op in REDUCTIONS:
                known = [(0, None, "")]
            if not known or node in self.parts or node in self._remarks:
                continue
            age, root, first = min(known, key=lambda each: (not each[1], each[0]))
            root = root or (node if self._is_root(node) else None)
            failure = first or failure
            data = [name for name in node.inputs if name not in self._graph.fixed]
            if root and len(data) > 1 and node.op.endswith(("Div", "Mul")):
                if failure and "MatMul" not in node.op:
                    yield f"{root.subject}: this looks like a norm, but {failure}"
            elif age < _REACH and (len(data) == 1 or node.op in FORMULAS):
                trails |= dict.fromkeys(node.outputs[:1], (age + 1, root, failure))
