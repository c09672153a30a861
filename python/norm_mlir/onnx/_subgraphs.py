"""Cuts each norm out of a model, with the neighbours that fuse with it.

Only a subgraph's last tensor and its norm's statistics are read outside it, so it can
always stand in the model as one node.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from .._ir.syntax import FLOATS
from ._formulas import FORMULAS
from ._graph import Graph
from ._inference import infer_types
from ._nodes import Node
from ._norms import NORMS
from ._raising import Findings
from ._runtime import ACTIVATIONS, RUNTIME_NORMS
from ._writer import Writer

_NEIGHBOURS = {*FORMULAS, *ACTIVATIONS, "Cast", "CastLike", "Identity", "Transpose"}
_KIND = re.compile("batch|group|instance|layer|meanvariance|rms|simplified")
_STEMS = {"meanvariance": "mean_variance_norm", "simplified": "rms_norm"}


class Subgraph(NamedTuple):
    """One normalization of a model, with its neighbours, as a function."""

    name: str
    """The function's symbol, such as "batch_norm_0"."""
    nodes: tuple[str, ...]
    """The names of the model's nodes. One without a name goes by its output's."""
    inputs: tuple[str, ...]
    """The model's tensors that are the function's arguments. Weights are built in."""
    outputs: tuple[str, ...]
    """The model's tensors that are the function's results."""
    mlir: str
    """The function. Those of one model can be joined into a module."""


def _can_join(graph: Graph, node: Node, data: str | None = None) -> bool:
    """Whether the node fuses, and if `data` is among its inputs, keeps its size."""
    if node.op not in _NEIGHBOURS or node.outputs[0] in graph.fixed:
        return False
    for name in filter(None, [*node.inputs, *node.outputs]):
        type = graph.types.get(name)
        is_exponent = node.op == "Pow" and name == node.inputs[1]
        if type is None or (type.dtype not in FLOATS and not is_exponent):
            return False
    if node.op not in FORMULAS:
        return data in (None, node.inputs[0])

    def outline(name: str) -> list[bool]:
        return [size == 1 for size in graph.types[name].shape]

    candidates = filter(None, node.inputs) if data is None else [data]
    return outline(node.outputs[0]) in map(outline, candidates)


def _grow_forwards(graph: Graph, norm: Node, taken: set[Node]) -> list[Node]:
    """Goes as far as it can while ending in a single tensor."""
    if any(graph.users[name] for name in norm.outputs[1:]):
        return [norm]
    members, count = [norm], 1
    # The nodes that have yet to read each of the members' results.
    waiting = {norm.outputs[0]: set(graph.users[norm.outputs[0]])}
    while readers := set().union(*waiting.values()):
        node = min(readers, key=lambda node: node.position)
        read = [name for name in node.inputs if name in waiting]
        if node in taken or any(name in graph.outputs for name in read):
            break
        if not _can_join(graph, node, read[0]):
            break
        members.append(node)
        waiting = {n: left for n, users in waiting.items() if (left := users - {node})}
        if not waiting:
            count = len(members)
        waiting[node.outputs[0]] = set(graph.users[node.outputs[0]])
    return members[:count]


def _grow_backwards(graph: Graph, members: list[Node], taken: set[Node]) -> None:
    """Adds what only the members read."""
    # The loop also visits what it appends.
    for member in members:
        for name in member.inputs:
            node = graph.producers.get(name)
            if node is None or node in taken or name in graph.outputs:
                continue
            if set(graph.users[name]) <= set(members) and _can_join(graph, node):
                members.append(node)
                taken.add(node)


def _write(graph: Graph, symbol: str, members: list[Node]) -> Subgraph:
    members = sorted(members, key=lambda node: node.position)
    nodes = [node for member in members for node in member.parts or [member]]
    outputs = tuple(
        name
        for node in members
        for name in filter(None, node.outputs)
        if name in graph.outputs or not set(graph.users[name]) <= set(members)
    )
    writer, names = Writer(graph, {}), tuple(node.name for node in nodes)
    text = writer.write(symbol, nodes, outputs)
    return Subgraph(symbol, names, tuple(writer.inputs), outputs, text)


def _extract(
    graph: Graph, counts: Counter[str], skipped: list[str]
) -> Iterator[Subgraph]:
    found = Findings(graph, {})
    skipped += found.list_skipped()
    graph.set_nodes([found.norms.get(node, node) for node in graph.nodes])
    taken, groups = set(found.failures), {}
    for node in graph.nodes:
        if node not in taken and (node.parts or node.op in NORMS | RUNTIME_NORMS):
            groups[node] = _grow_forwards(graph, node, taken)
            taken.update(groups[node])

    for node in graph.nodes:
        for body in node.bodies.values():
            yield from _extract(body, counts, skipped)
        if node in groups:
            _grow_backwards(graph, groups[node], taken)
            # No name from the file becomes a symbol, which might be the C library's.
            kind = _KIND.findall(node.op.lower())[0]
            stem = _STEMS.get(kind, f"{kind}_norm")
            try:
                yield _write(graph, f"{stem}_{counts[stem]}", groups[node])
                counts[stem] += 1
            except ValueError as error:
                skipped.append(str(error))


def extract(graph: Graph) -> tuple[list[Subgraph], list[str]]:
    """The subgraphs, and a line on each norm that is skipped."""
    infer_types(graph)
    skipped: list[str] = []
    return list(_extract(graph, Counter(), skipped)), skipped
