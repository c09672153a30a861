"""Cuts each norm out of a model, with the neighbours that fuse with it.

Only a subgraph's last tensor and its norm's statistics are read outside it, so it can
always stand in the model as one node.
"""

from collections import Counter
from typing import NamedTuple

from .._ir.sizes import Type, is_static, pad
from .._ir.syntax import FLOATS, UnsupportedError
from ._formulas import FORMULAS
from ._functions import write_function
from ._graph import Graph
from ._nodes import Node
from ._norms import NORMS

_NEIGHBOURS = {*FORMULAS, "Cast", "CastLike", "Identity", "Transpose"}
_STEMS = {
    "BatchNormalization": "batch_norm",
    "GroupNormalization": "group_norm",
    "InstanceNormalization": "instance_norm",
    "LayerNormalization": "layer_norm",
    "MeanVarianceNormalization": "mean_variance_norm",
    "RMSNormalization": "rms_norm",
}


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
    if node.op not in _NEIGHBOURS or graph.constant(node.outputs[0]) is not None:
        return False
    types: dict[str, Type] = {}
    for name in filter(None, [*node.inputs, *node.outputs]):
        type = graph.type(name)
        is_exponent = node.op == "Pow" and name == node.inputs[1]
        if type is None or (type.dtype not in FLOATS and not is_exponent):
            return False
        types[name] = type
    if node.op not in FORMULAS:
        return data in (None, node.inputs[0])

    def covers(whole: str, part: str) -> bool:
        """A symbolic size may be 1 at run time, and fused code would not stretch it."""
        shape, is_weight = types[whole].shape, graph.constant(part) is not None
        padded = pad(types[part].shape, len(shape))
        return len(padded) == len(shape) and all(
            size in (1, other) or (is_weight and not is_static([other]))
            for size, other in zip(padded, shape, strict=True)
        )

    inputs = list(filter(None, node.inputs))
    candidates = inputs if data is None else [data]
    return any(all(covers(whole, part) for part in inputs) for whole in candidates)


def _grow_forwards(
    graph: Graph, norm: Node, order: dict[Node, int], taken: set[Node]
) -> list[Node]:
    """Goes as far as it can while ending in a single tensor."""
    if any(graph.users[name] for name in norm.outputs[1:]):
        return [norm]
    members, count = [norm], 1
    # The nodes that have yet to read each of the members' results.
    waiting = {norm.outputs[0]: set(graph.users[norm.outputs[0]])}
    while readers := set().union(*waiting.values()):
        node = min(readers, key=order.__getitem__)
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


def _write(graph: Graph, symbol: str, nodes: list[Node]) -> Subgraph:
    defined = [name for node in nodes for name in node.outputs if name]
    inputs = {}
    for node in nodes:
        for name in node.inputs:
            if name and name not in defined and graph.constant(name) is None:
                type = graph.type(name)
                if type is None:
                    with node.blamed():
                        raise UnsupportedError(
                            f"reads {name!r}, whose rank cannot be inferred; "
                            "give it a shape in the model's value_info"
                        )
                inputs[name] = type
    outputs = tuple(
        name
        for name in defined
        if name in graph.outputs or not set(graph.users[name]) <= set(nodes)
    )
    names = tuple(name for node in nodes for name in node.names)
    function = write_function(graph, symbol, nodes, inputs, outputs)
    return Subgraph(symbol, names, tuple(inputs), outputs, function)


def extract(graph: Graph) -> list[Subgraph]:
    order = {node: position for position, node in enumerate(graph.nodes)}
    taken: set[Node] = set()
    groups = []
    for node in graph.nodes:
        if node.op in NORMS:
            groups.append(_grow_forwards(graph, node, order, taken))
            taken.update(groups[-1])

    # No name from the file becomes a symbol, where it might stand for the C library's.
    counts: Counter[str] = Counter()
    subgraphs = []
    for members in groups:
        stem = _STEMS[members[0].op]
        _grow_backwards(graph, members, taken)
        nodes = sorted(members, key=order.__getitem__)
        subgraphs.append(_write(graph, f"{stem}_{counts[stem]}", nodes))
        counts[stem] += 1
    return subgraphs
