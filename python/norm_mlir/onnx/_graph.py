"""A model's nodes, and what can be known of its tensors before it runs."""

from collections import defaultdict
from functools import cached_property
from typing import Any

import onnx

from .._ir.sizes import Known, Type
from .._ir.syntax import UnsupportedError
from ._files import Model, Source
from ._folding import FOLDERS, dtype_of, fold, value_inputs
from ._inference import declared_types, infer_types
from ._nodes import Node, apply_schema, domain, read_node, text
from ._operators import OPERATORS


class Graph:
    """Holds only the nodes that the outputs need, each after those that it reads."""

    def __init__(self, model: Model) -> None:
        self.source = Source(model)
        graph = self.source.model.graph
        if graph.sparse_initializer:
            raise ValueError("the model has sparse initializers; make them dense")
        self._initializers = {text(each.name): each for each in graph.initializer}
        # Old models list their weights among the inputs.
        inputs = [e for e in graph.input if text(e.name) not in self._initializers]
        self.inputs = [text(each.name) for each in inputs]
        self.input_types = declared_types(inputs)
        self.outputs = [text(each.name) for each in graph.output]
        self._known: dict[str, Known | None] = {}
        self.set_nodes(self._read_nodes())

    def _read_nodes(self) -> list[Node]:
        model = self.source.model
        opsets = {domain(each.domain): each.version for each in model.opset_import}
        defined = {*self.inputs, *self._initializers}
        if len(defined) != len(self.inputs) + len(model.graph.initializer):
            raise ValueError("two of the model's inputs or weights have the same name")
        nodes = [read_node(proto, opsets) for proto in model.graph.node]
        for node, proto in zip(nodes, model.graph.node, strict=True):
            with node.blamed():
                if node.op in OPERATORS:
                    apply_schema(node, proto)
                for name in filter(None, node.inputs):
                    if name not in defined:
                        raise ValueError(
                            f"reads {name!r}, which nothing before defines"
                        )
                for name in filter(None, node.outputs):
                    if name in defined:
                        raise ValueError(f"defines {name!r} a second time")
                    defined.add(name)
        if missing := [name for name in self.outputs if name not in defined]:
            raise ValueError(f"nothing defines the model's output {missing[0]!r}")
        return nodes

    def set_nodes(self, nodes: list[Node]) -> None:
        self.users: dict[str, list[Node]] = defaultdict(list)
        self.nodes: list[Node] = []
        for node in reversed(nodes):
            if any(map(self.is_used, node.outputs)):
                self.nodes.append(node)
                for name in dict.fromkeys(filter(None, node.inputs)):
                    self.users[name].append(node)
        self.nodes.reverse()
        self.producers = {name: n for n in self.nodes for name in n.outputs if name}
        # This spares `known` a walk through the data's nodes, and their weights.
        self._foldable = {"", *self._initializers}
        for node in self.nodes:
            if node.op in FOLDERS and self._foldable.issuperset(value_inputs(node)):
                self._foldable.update(node.outputs)

    def is_used(self, name: str) -> bool:
        return bool(self.users[name]) or name in self.outputs

    def sole_user(self, name: str) -> Node | None:
        users = self.users[name]
        return users[0] if len(users) == 1 and name not in self.outputs else None

    @cached_property
    def _inferred(self) -> dict[str, Type]:
        return infer_types(self.source) | self.input_types

    def type(self, name: str) -> Type | None:
        """None if not even the rank is known."""
        known = self.known(name)
        if known is None:
            return self._inferred.get(name)
        return Type(dtype_of(known), known.shape)

    def read_attributes(self, node: Node) -> None:
        """Loads the tensors among them, which may be large or external."""
        for name, value in node.attributes.items():
            if isinstance(value, onnx.TensorProto):
                node.attributes[name] = self.source.read(value)

    def known(self, name: str) -> Known | None:
        """The tensor's values, if they follow from weights and symbolic sizes."""
        if not name or name not in self._foldable:
            return None
        pending = [name]
        while pending:
            top = pending.pop()
            if top in self._known:
                continue
            if top in self._initializers:
                self._known[top] = self.source.read(self._initializers[top])
                continue
            node = self.producers[top]
            needed = filter(None, value_inputs(node))
            if waiting := [each for each in needed if each not in self._known]:
                pending += [top, *waiting]
            else:
                self._known[top] = self._fold(node)
        return self._known[name]

    def constant(self, name: str) -> Known | None:
        known = self.known(name)
        return None if known is None or known.dtype == object else known

    def operands(self, node: Node) -> list[Any] | None:
        """Each input's values or else its type; None if one has neither."""
        operands: list[Any] = []
        for name in node.inputs:
            known = self.known(name)
            operands.append(self.type(name) if name and known is None else known)
            if name and operands[-1] is None:
                return None
        return operands

    def _fold(self, node: Node) -> Known | None:
        operands = self.operands(node)
        try:
            with node.blamed():
                self.read_attributes(node)
                return None if operands is None else fold(node, operands)
        except UnsupportedError:
            return None
