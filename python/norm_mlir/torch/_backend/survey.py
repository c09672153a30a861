"""Marks the reductions that belong to a norm, or to the gradient of one.

PyTorch's own norms go by their names. Any other reduction is shown to the compiler's
raiser, with the nodes around it. A gradient's nodes carry the sequence number of the
forward op that they differentiate.
"""

import functools
import logging
import re

from torch.fx import Graph, Node

from ..._ir.norms import find_norms
from .groups import Group, Grower
from .loops import fit_group
from .nodes import Kind, classify, comes_from, count_elements, list_tensors
from .program import Survey

MARK = "norm_mlir"
"""In a reduction's `meta`, the number of its norm."""

# On fewer elements a call costs more than it saves, as Inductor's kernel makes none.
MIN_ELEMENTS = 1 << 16
# How many casts, views and squares may lie between data and its reduction.
_REACH = 4
_NATIVE = re.compile(r"(batch|group|instance|layer|rms)_norm")

log = logging.getLogger("norm_mlir.torch.compile")


@functools.lru_cache(256)
def _raise(text: str) -> list[list[int]]:
    """For each norm, the places of its nodes among the members."""
    norms, remarks = find_norms(text)
    for remark, _ in remarks:
        log.debug("a formula stays with Inductor: %s", remark)
    return [places for _, places in norms]


def _is_unary(node: Node) -> bool:
    is_elementwise = classify(node) in (Kind.VIEW, Kind.MAP)
    return is_elementwise and len(list_tensors(node)) == 1


def _list_siblings(seed: Node) -> list[Node]:
    """The reductions of its data from it on, as a variance may be beside a mean."""
    source, size = list_tensors(seed)[0], count_elements(list_tensors(seed)[0])
    for _ in range(_REACH):
        if _is_unary(source) and count_elements(list_tensors(source)[0]) == size:
            (source,) = list_tensors(source)
    found, reached = {seed}, {source}
    for _ in range(2 * _REACH):
        users = {user for node in reached for user in node.users}
        found.update(n for n in users if n > seed and classify(n) is Kind.REDUCTION)
        reached = set(filter(_is_unary, users))
    return sorted(found)


def _find_reductions(seed: Node) -> list[Node]:
    """Those of the norm that `seed` is a part of, if there is one."""
    if comes_from(seed, _NATIVE):
        return [seed]
    if fitted := fit_group(seed, _list_siblings(seed), admits=bool):
        group, loops = fitted
        members = list(group.members)
        text = Survey(group, loops, loops.flatten(list_tensors(seed)[0])).write()
        for places in _raise(text):
            if seed in (parts := [members[place] for place in places]):
                return [n for n in parts if group.members[n] is Kind.REDUCTION]
    return []


def _copy_forward(joint: Graph) -> tuple[Graph, dict[Node, Node]]:
    """The forward pass alone, and the original of each of its nodes."""
    backward = {n for n in joint.find_nodes(op="placeholder") if "tangent" in n.name}
    *body, output = joint.nodes
    for node in body:
        if not backward.isdisjoint(node.all_input_nodes):
            backward.add(node)
    forward, copies = Graph(), dict[Node, Node]()
    for node in body:
        if node not in backward:
            copies[node] = forward.node_copy(node, copies.__getitem__)
    forward.output([copies[n] for n in output.all_input_nodes if n in copies])
    forward.eliminate_dead_code()
    return forward, {copy: node for node, copy in copies.items()}


def _list_ops(group: Group, seed: Node) -> list[int]:
    """The sequence numbers of the norm, and of the neighbours that follow it."""
    return [n.meta["seq_nr"] for n in group.members if n >= seed and "seq_nr" in n.meta]


def mark_norms(joint: Graph) -> None:
    forward, originals = _copy_forward(joint)
    norms: dict[int, int] = {}
    for number, seed in enumerate(forward.nodes):
        if classify(seed) is not Kind.REDUCTION or MARK in originals[seed].meta:
            continue
        if count_elements(list_tensors(seed)[0]) < MIN_ELEMENTS:
            continue
        if reductions := _find_reductions(seed):
            for node in reductions:
                originals[node].meta[MARK] = number
            group = Grower(seed).grow(reductions, admits=reductions.__contains__)
            for op in _list_ops(group, seed):
                norms.setdefault(op, number)
    seen = {originals[node] for node in forward.nodes if node in originals}
    for node in joint.nodes:
        is_gradient = node not in seen and node.meta.get("seq_nr") in norms
        if is_gradient and classify(node) is Kind.REDUCTION:
            node.meta[MARK] = norms[node.meta["seq_nr"]]
