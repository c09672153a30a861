"""Cuts each norm out of a model, with the neighbours that fuse with it.

Only a subgraph's last tensor and its norm's statistics are read outside it, so it can
always stand in the model as one node.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

from .._ir.norms import raise_norms
from .._ir.sizes import is_static
from .._ir.syntax import FLOATS, UnsupportedError
from ._formulas import FORMULAS
from ._graph import Graph
from ._inference import infer_types
from ._nodes import Node
from ._norms import NORMS, REDUCTIONS
from ._raising import Findings
from ._runtime import ACTIVATIONS, RUNTIME_NORMS
from ._writer import Writer

_NEIGHBOURS = {*FORMULAS, *ACTIVATIONS, "Cast", "CastLike", "Identity", "Transpose"}
# The first of these words that an operator's name has gives its function's.
_STEMS = {
    "Batch": "batch_norm",
    "Group": "group_norm",
    "Instance": "instance_norm",
    "MeanVariance": "mean_variance_norm",
    "RMS": "rms_norm",
    "Simplified": "rms_norm",
    "Layer": "layer_norm",
}
# How many nodes may lie between a norm's reduction and its root.
_REACH = 12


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
    writer, names = Writer(graph, {}), []
    members = sorted(members, key=lambda node: node.position)
    for member in members:
        for node in member.parts or [member]:
            writer.add(replace(node, is_in_norm=bool(member.parts)))
            names.append(node.name)
    outputs = tuple(
        name
        for node in members
        for name in filter(None, node.outputs)
        if name in graph.outputs or not set(graph.users[name]) <= set(members)
    )
    text = writer.finish(symbol, outputs)
    if any(member.parts for member in members):
        text, _ = raise_norms(text)
    return Subgraph(symbol, tuple(names), tuple(writer.inputs), outputs, text)


def _find_skipped(graph: Graph, found: Findings) -> Iterator[str]:
    """Operators that are norms by name, and roots of sums that are in no norm."""
    parts = {part for norm in found.norms.values() for part in norm.parts}
    for node in graph.nodes:
        if node in found.remarks:
            yield f"{node.subject}: {found.remarks[node]}"
        elif node in found.failures and ("Norm" in node.op or node.op == "LRN"):
            yield found.failures[node]
        elif node not in parts and found.is_root(node):
            path = [node]
            while len(path) < _REACH and path[-1].op not in REDUCTIONS:
                inputs = (n for n in path[-1].inputs if n not in graph.fixed)
                if not (earlier := graph.producers.get(next(inputs, ""))):
                    break
                path.append(earlier)
            near = [*reversed(path), *graph.users[node.outputs[0]]]
            failed = [found.failures[each] for each in near if each in found.failures]
            if failed and path[-1].op in REDUCTIONS:
                yield f"{node.subject}: this looks like a norm, but {failed[0]}"


def _extract(
    graph: Graph, counts: Counter[str], skipped: list[str]
) -> Iterator[Subgraph]:
    found = Findings(graph, {}, lambda node: _admit(graph, node))
    skipped += _find_skipped(graph, found)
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
            stem = next((s for word, s in _STEMS.items() if word in node.op), node.op)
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
