"""Chooses the nodes that share a kernel with a norm.

A group becomes one call, which must come after all that it reads and before all that
reads it. So the first node that needs the group and cannot join sets a *deadline*, and
nothing joins that would have to wait beyond it.
"""

import functools
import heapq
import operator
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import torch
from torch.fx import Node

from .nodes import (
    Kind,
    classify,
    count_elements,
    get_value,
    is_costly,
    is_inlined,
    list_tensors,
)

# Bounds the time for a graph that is one long formula.
_MOST_MEMBERS = 256


class Group(NamedTuple):
    """Its nodes are in the graph's order."""

    members: dict[Node, Kind | None]
    inputs: list[Node]
    outputs: list[Node]
    """The members whose other users are to read the call's results."""
    size: int
    """The elements of the tensor that is normalized."""


def _picks_result(node: Node) -> bool:
    """Such a node cannot be parted from its reduction."""
    return node.target is operator.getitem


class Grower:
    def __init__(self, seed: Node, scope: Callable[[Node], bool] = bool) -> None:
        """Only nodes in `scope` may be members."""
        self._seed, self._device = seed, get_value(seed).device
        self._scope = scope
        self._size = count_elements(list_tensors(seed)[0])
        self._classify = functools.cache(self._find_kind)
        self._deadline: Node | None = None

    def _find_kind(self, node: Node) -> Kind | None:
        kind = classify(node) if self._scope(node) else None
        return kind if kind and get_value(node).device == self._device else None

    def _is_large(self, node: Node) -> bool:
        return count_elements(node) >= self._size

    def _is_elementwise(self, node: Node) -> bool:
        is_map = self._classify(node) in (Kind.VIEW, Kind.MAP)
        return is_map and not _picks_result(node) and count_elements(node) <= self._size

    def _get_base(self, node: Node, within: Collection[Node]) -> Node:
        while self._classify(node) is Kind.VIEW and list_tensors(node)[0] in within:
            (node,) = list_tensors(node)
        return node

    def _is_late(self, node: Node) -> bool:
        return self._deadline is not None and node >= self._deadline

    def _find_rim(
        self, nodes: Iterable[Node], matters: Callable[[Node], bool] = bool
    ) -> set[Node]:
        """What a kernel would read to compute them, of all that matters."""
        cone, rim, pending = set[Node](), set[Node](), list(nodes)
        while pending:
            if (node := pending.pop()) in cone or not matters(node):
                continue
            if self._is_elementwise(node) and len(cone) < _MOST_MEMBERS:
                cone.add(node)
                pending += list_tensors(node)
            else:
                rim.add(node)
        return rim

    def _can_hasten(self, node: Node, members: Collection[Node]) -> bool:
        """Whether the group can compute all that `node` needs and is late."""
        return not self._find_rim(
            list_tensors(node), lambda each: each not in members and self._is_late(each)
        )

    def _follow(
        self,
        starts: Iterable[Node],
        admits: Callable[[Node], bool],
        last: Node | None = None,
    ) -> list[Node]:
        """Reductions, and what is computed from them. Nothing large follows `last`."""
        self._deadline = None
        members: dict[Node, None] = {}
        pending, seen = sorted({self._seed, *starts}), set(starts)
        while pending:
            node = heapq.heappop(pending)
            kind = self._classify(node)
            if kind is Kind.REDUCTION:
                fits = admits(node)
            else:
                fits = kind is not None and count_elements(node) <= self._size
                fits = fits and not (last and node > last and self._is_large(node))
            has_room = _picks_result(node) or len(members) < _MOST_MEMBERS
            if fits and has_room and self._can_hasten(node, members):
                members[node] = None
                for user in node.users.keys() - seen:
                    seen.add(user)
                    heapq.heappush(pending, user)
            elif any(each in members for each in node.all_input_nodes):
                self._deadline = self._deadline or node
        return list(members)

    def _find_last(self, members: list[Node]) -> Node:
        """The last member after which the graph goes on from one large tensor.

        Beyond it, each branch would have to be stored, where Inductor can compute it
        inside its consumer. What the graph returns is stored in any case.
        """
        last, within = self._seed, set(members)
        waiting: dict[Node, set[Node]] = {}
        for node in members:
            for users in waiting.values():
                users.discard(node)
            if self._is_large(base := self._get_base(node, within)):
                users = {each for each in node.users if each.op != "output"}
                waiting.setdefault(base, set()).update(users)
            if sum(map(bool, waiting.values())) <= 1:
                last = node
        return last

    def _is_cheap_again(self, node: Node) -> bool:
        """Whether computing it twice moves less data than storing it."""
        users = list(node.users)
        for user in users:
            if classify(user) is None:
                return False
            users += user.users if classify(user) is Kind.VIEW else ()
        read = sum(get_value(each).itemsize for each in self._list_sources(node))
        return bool(read <= get_value(node).itemsize)

    def _needs_storing(self, node: Node) -> bool:
        """Whether a kernel for it would read what Inductor otherwise never stores."""
        return any(map(is_inlined, self._list_sources(node)))

    def _list_sources(self, node: Node) -> list[Node]:
        """The large tensors from which a kernel would compute it."""
        return list(filter(self._is_large, self._find_rim([node])))

    def _precede(self, core: list[Node]) -> tuple[set[Node], set[Node]]:
        """All members, and those of them that no one else is to compute."""
        members, owned = set(core), set(core)
        pending = {each for node in core for each in list_tensors(node)} - members
        while pending:
            pending.remove(node := max(pending))
            if not self._is_elementwise(node):
                continue
            others = [user for user in node.users if user not in owned]
            if self._is_late(node) or self._classify(node) is Kind.VIEW:
                is_owned = not others
            elif len(members) >= _MOST_MEMBERS:
                continue
            elif not self._is_large(node):
                # A kernel might compute it again for each element.
                if is_costly(node):
                    continue
                is_owned = not others
            elif sum(map(self._needs_storing, list_tensors(node))) > 1:
                # Inductor stores one tensor, where it would have to store each operand.
                continue
            elif others and self._is_cheap_again(node):
                is_owned = False
            elif not (is_owned := self._can_store(node, others)):
                continue
            members.add(node)
            owned.update([node] * is_owned)
            pending.update(set(list_tensors(node)) - members)
        return members, owned

    def _can_store(self, node: Node, others: list[Node]) -> bool:
        # Inductor draws a mask's random numbers without storing them.
        if others and get_value(node).dtype == torch.bool:
            return False
        return all(self._is_late(each) or each.op == "output" for each in others)

    def grow(self, starts: Collection[Node], admits: Callable[[Node], bool]) -> Group:
        """`starts` are the norm's reductions, and `admits` says which may join."""
        last = self._find_last(self._follow(starts, admits))
        members, owned = self._precede(self._follow(starts, admits, last))
        inputs = {each for node in members for each in list_tensors(node)} - members
        outputs = []
        for node in sorted(owned, reverse=True):
            if owned.issuperset(node.users):
                continue
            if self._classify(node) is Kind.VIEW:
                owned.remove(node)
            else:
                outputs.append(node)
        kinds = {node: self._classify(node) for node in sorted(members)}
        return Group(kinds, sorted(inputs), sorted(outputs), self._size)
