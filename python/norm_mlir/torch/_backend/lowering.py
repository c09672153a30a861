"""Replaces each group with a node that Inductor lowers to a call of its program."""

import itertools
import operator
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch._inductor import ir
from torch._inductor.lowering import lowerings, register_lowering
from torch._inductor.virtualized import V
from torch.fx import Graph, Node

from .calls import encode, library, run_program
from .groups import Group
from .loops import Axis, Loops, fit_group, to_expression
from .nodes import Kind, aten, classify, count_elements, get_op, get_value, list_tensors
from .program import Writer, list_numbers
from .survey import MARK, MIN_ELEMENTS, log


def _lower(op: Any, *args: Any, **kwargs: Any) -> Any:
    return lowerings[op.default](*args, **kwargs)


def _list_sizes(loops: Axis) -> list[Any]:
    return [loop.size for loop in loops]


def _realize(box: Any) -> Any:
    """Its storage and its layout, which Inductor now has to settle."""
    return ir.as_storage_and_layout(ir.ExternKernel.realize_input(box))


def _view_densely(box: Any, loops: Axis) -> Any:
    sizes = _list_sizes(loops)
    strides = ir.FlexibleLayout.contiguous_strides(sizes)
    storage, layout = _realize(box)
    dense = ir.FixedLayout(layout.device, layout.dtype, sizes, strides, layout.offset)
    return ir.TensorBox(ir.ReinterpretView(data=storage, layout=dense))


def _is_laid_out(box: Any) -> bool:
    return bool(
        ir.is_storage_and_layout(box) and isinstance(box.get_layout(), ir.FixedLayout)
    )


def _save_as_it_lies(result: Node, strides: Sequence[int]) -> None:
    """Near convolutions, Inductor would copy a tensor of four axes to channels last
    before it saves it, even if the second axis is not that of the channels."""

    def minds_strides(user: Node) -> bool:
        is_ours = user.op == "output" or user.target is _group or classify(user)
        return not is_ours or get_op(user) is aten.as_strided

    near = V.graph.nodes_prefer_channels_last
    if (
        len(strides) == 4
        and result in near
        and not any(map(minds_strides, result.users))
    ):
        near.discard(result)
        value = get_value(result)
        order = sorted(range(value.dim()), key=lambda axis: -strides[axis])
        with value.fake_mode:
            result.meta["val"] = torch.empty_permuted(
                value.shape, order, dtype=value.dtype, device=value.device
            )


class _Call:
    """Holds copies of the group's nodes, since the graph loses its own."""

    def __init__(self, group: Group) -> None:
        """`group` is from `fit_group`, so loops fit its copy too."""
        self._graph, copies = Graph(), dict[Node, Node]()

        def find(node: Node) -> Node:
            if node not in copies:
                with self._graph.inserting_before():
                    copies[node] = self._graph.placeholder(node.name)
                copies[node].meta["val"] = get_value(node)
            return copies[node]

        for node in group.members:
            copies[node] = self._graph.node_copy(node, find)
        self._group = Group(
            {copies[node]: kind for node, kind in group.members.items()},
            [copies[node] for node in group.inputs],
            [copies[node] for node in group.outputs],
            group.size,
        )
        self._loops = Loops(self._group)

    def _choose_order(self, boxes: Sequence[Any]) -> Axis:
        """That of most large inputs. Between equals, that which Inductor chose."""
        inputs = dict(zip(self._group.inputs, boxes, strict=True))
        most = max(map(count_elements, inputs))
        large = [node for node in inputs if count_elements(node) == most]
        votes: Counter[Any] = Counter()
        for node in [n for n in large if _is_laid_out(inputs[n])] or large[:1]:
            strides = _realize(inputs[node])[1].stride
            own = self._loops.find_order(node, strides)
            votes[tuple(own)] += len(large) + (own != self._loops.find_order(node))
        return list(votes.most_common(1)[0][0])

    def _take(self, node: Node, box: Any, order: Axis) -> Any:
        if (strides := self._loops.find_strides(node, order)) is not None:
            box = ir.ExternKernel.require_exact_strides(box, strides)
        else:
            own = self._loops.flatten(node)
            box = _lower(aten.view, box, _list_sizes(own))
            box = _lower(aten.permute, box, [own.index(loop) for loop in order])
            box = ir.ExternKernel.require_contiguous(box)
        return _view_densely(box, order)

    def _allocate(self, node: Node, order: Axis) -> tuple[Any, Any]:
        """The memory for the program, and the node's value in it."""
        value, strides = get_value(node), self._loops.find_strides(node, order)
        shape = list(map(to_expression, value.shape))
        like = {"dtype": value.dtype, "device": value.device}
        if strides is not None:
            box = _lower(aten.empty_strided, shape, strides, **like)
            return _view_densely(box, order), box
        box = _lower(aten.empty_strided, _list_sizes(order), None, **like)
        places = [order.index(loop) for loop in self._loops.flatten(node)]
        return box, _lower(aten.view, _lower(aten.permute, box, places), shape)

    def fake(self) -> list[Tensor]:
        values = map(get_value, self._group.outputs)
        return [each.new_empty_strided(each.shape, each.stride()) for each in values]

    def lower(self, boxes: Sequence[Any]) -> list[Any]:
        group = self._group
        writer = Writer(group, self._loops, self._choose_order(boxes))
        inputs = [
            self._take(node, box, writer.arrange(node))
            for node, box in zip(group.inputs, boxes, strict=True)
        ]
        like = {"dtype": torch.float64, "device": torch.device("cpu")}
        for node in list_numbers(group):
            number = _lower(aten.full, [], to_expression(get_value(node)), **like)
            inputs.append(ir.ExternKernel.realize_input(number))
        outputs = [self._allocate(node, writer.arrange(node)) for node in group.outputs]
        memory = [each for each, _ in outputs]
        ir.FallbackKernel.create(run_program, inputs, memory, encode(writer.write()))
        for user in V.graph.current_node.users:
            node = group.outputs[user.args[1]]
            if strides := self._loops.find_strides(node, writer.arrange(node)):
                _save_as_it_lies(user, list(map(self._loops.guess, strides)))
        return [value for _, value in outputs]


# Until it is lowered, a group is this op. Its node keeps the call alive.
_calls: WeakValueDictionary[int, _Call] = WeakValueDictionary()
library.define("_group(Tensor[] inputs, int call) -> Tensor[]")
_group = torch.ops.norm_mlir._group.default
torch.library.register_fake(_group, lambda _, call: _calls[call].fake(), lib=library)
register_lowering(_group, type_promotion_kind=None)(
    lambda boxes, call: _calls[call].lower(boxes)
)


def _replace(graph: Graph, group: Group, seed: Node) -> None:
    held = _Call(group)
    _calls[id(held)] = held
    with graph.inserting_after(max(*group.inputs, seed)):
        call = last = graph.call_function(_group, (group.inputs, id(held)))
    call.meta["norm_mlir_call"] = held
    call.meta["val"] = [get_value(node) for node in group.outputs]
    for number, node in enumerate(group.outputs):
        with graph.inserting_after(last):
            last = graph.call_function(operator.getitem, (call, number))
        last.meta["val"] = get_value(node)
        node.replace_all_uses_with(last)
    for node in reversed(group.members):
        if not node.users:
            graph.erase_node(node)
    # Views of the results may have stood before the call.
    early = {user for each in call.users for user in each.users if user < call}
    while early:
        early.remove(node := min(early))
        early.update(user for user in node.users if user < call)
        last.append(node)
        last = node


def _find_stretches(graph: Graph) -> dict[Node, set[Node]]:
    """For each node, all between the same two writes. No read may move across one."""
    stretches, current = {}, set[Node]()
    for node in graph.nodes:
        if node.op == "call_function" and node.is_impure():
            current = set()
        current.add(node)
        stretches[node] = current
    return stretches


def replace_norms(graph: Graph) -> None:
    norms = defaultdict(list)
    for node in graph.nodes:
        # A pattern passes the mark on to whatever replaces a node.
        if MARK in node.meta and classify(node) is Kind.REDUCTION:
            norms[node.meta[MARK]].append(node)
    stretches = _find_stretches(graph)
    for seed in sorted(itertools.chain(*norms.values())):
        if seed._erased or count_elements(list_tensors(seed)[0]) < MIN_ELEMENTS:
            continue
        fellows = [n for n in norms[seed.meta[MARK]] if not n._erased and n >= seed]
        scope = stretches[seed].__contains__
        if fitted := fit_group(seed, fellows, fellows.__contains__, scope):
            _replace(graph, fitted[0], seed)
        else:
            log.debug(
                "the norm of %s stays with Inductor: no loops fit its views", seed
            )
