"""The types of a model's tensors. A node that cannot be inferred costs only its own."""

import math
from collections import ChainMap
from contextlib import suppress

import onnx
import onnx_ir as ir
from onnx_shape_inference import ShapeInferenceContext, registry

from .._ir.sizes import Size, Type, symbol
from .._ir.syntax import F32
from ._graph import Graph, declared_types
from ._nodes import Node, element_type, text

# Larger tensors hold no shapes or axes, so inference needs only their types.
_LARGEST_SHAPE = 64
# ONNX Runtime's operators that lack a rule: one that fits, and whose type they give.
_ALIKE = {
    "DynamicQuantizeLSTM": ("LSTM", 0),
    "DynamicQuantizeMatMul": ("MatMul", 0),
    "FusedConv": ("Conv", 0),
    "FusedGemm": ("Gemm", 0),
    "GatherBlockQuantized": ("Gather", 2),
    "MatMulIntegerToFloat": ("MatMul", 2),
}


def _is_typed(value: ir.Value) -> bool:
    return value.shape is not None and bool(value.dtype)


def _ask_onnx(node: Node, values: ChainMap[str, ir.Value]) -> dict[str, Type]:
    """ONNX's own rules know a rank from the length of a shape, for one."""
    types = {n: ir.serde.serialize_value(values[n]).type for n in node.inputs if n}
    schema = onnx.defs.get_schema(node.op, node.opset)
    found = onnx.shape_inference.infer_node_outputs(schema, node.proto, types)
    return declared_types(onnx.helper.make_value_info(*each) for each in found.items())


class _Inference:
    def __init__(self, graph: Graph) -> None:
        registry.collect()
        self._source = graph.source
        self._context = ShapeInferenceContext(graph.source.opsets)
        # The library would read a size's own name as a formula.
        self._names: dict[Size, ir.SymbolicDim] = {}

    def _declare(self, value: ir.Value, type: Type) -> None:
        for size in type.shape:
            if size not in self._names:
                self._names[size] = self._context.new_symbolic_dim()
        value.dtype = ir.DataType.from_numpy(type.dtype)
        value.shape = ir.Shape(
            n if isinstance(n, int) else self._names[n] for n in type.shape
        )

    def visit(self, graph: Graph, values: ChainMap[str, ir.Value]) -> ir.Graph:
        """Fills in `graph.types`. The result has only the graph's outputs."""
        proto = graph.proto
        declared = declared_types([*proto.output, *proto.value_info, *proto.input])
        for name in graph.inputs:
            values[name] = ir.Value(name=name)
            if name in declared:
                self._declare(values[name], declared[name])
        for name, tensor in graph.initializers.items():
            values[name] = value = ir.Value(name=name, shape=ir.Shape(tensor.dims))
            with suppress(ValueError):
                value.dtype = ir.DataType(tensor.data_type)
                if math.prod(tensor.dims) <= _LARGEST_SHAPE:
                    value.const_value = ir.tensor(self._source.read(tensor))
        for node in graph.nodes:
            values.update({name: ir.Value(name=name) for name in node.outputs if name})
            # Whatever a rule raises for, the model may still declare the type.
            with suppress(Exception):
                self._infer(node, values)
            if not all(_is_typed(values[name]) for name in node.outputs if name):
                with suppress(Exception):
                    for name, type in _ask_onnx(node, values).items():
                        declared.setdefault(name, type)
            cause = next(filter(None, map(graph.causes.get, node.inputs)), None)
            for name in filter(None, node.outputs):
                if name in declared:
                    self._refine(values[name], declared[name])
                if not _is_typed(values[name]):
                    graph.causes[name] = cause or name
        for name in (*values.maps[0], *graph.captures):
            if _is_typed(value := values[name]):
                shape = (
                    n if isinstance(n, int) else symbol(str(n)) for n in value.shape
                )
                graph.types[name] = Type(element_type(value.dtype), tuple(shape))
        ends = (values[name] for name in graph.outputs)
        outputs = [ir.Value(type=each.type, shape=each.shape) for each in ends]
        return ir.Graph([], outputs, nodes=[])

    def _refine(self, value: ir.Value, type: Type) -> None:
        """Exporters name each size anew, which would hide that two are equal."""
        if not _is_typed(value):
            self._declare(value, type)
        elif len(value.shape) == len(type.shape):
            pairs = zip(value.shape, type.shape, strict=True)
            value.shape = ir.Shape(
                b if isinstance(b, int) and not isinstance(a, int) else a
                for a, b in pairs
            )

    def _infer(self, node: Node, values: ChainMap[str, ir.Value]) -> None:
        attributes = [
            ir.AttrGraph(name, self.visit(body, values.new_child()))
            for name, body in node.bodies.items()
        ]
        for each in node.proto.attribute:
            if each.HasField("t"):
                tensor = ir.tensor(self._source.read(each.t))
                attributes.append(ir.AttrTensor(each.name, tensor))
            elif not each.HasField("g"):
                attributes.append(ir.serde.deserialize_attribute(each))
        owner, _, op = node.op.rpartition(".")
        inputs = [values.get(text(name)) for name in node.proto.input]
        outputs = [values.get(text(name)) or ir.Value() for name in node.proto.output]
        if owner == "com.microsoft.nchwc":
            # ONNX Runtime's optimizer writes these for images.
            shape = tuple(symbol((node, axis)) for axis in range(4))
            return self._declare(outputs[0], Type(F32, shape))
        typed = None
        if owner == "com.microsoft" and not registry.has(owner, op):
            owner, (op, typed) = "", _ALIKE.get(op, (op, None))
        # ONNX Runtime takes some operators in opsets that are older than they are.
        version = self._source.opsets.get(owner, 1)
        rule = registry.get(owner, op, version) or registry.get(owner, op, 999)
        rule(self._context, ir.Node(owner, op, inputs, attributes, outputs=outputs))
        if typed is not None:
            outputs[0].dtype = values[node.inputs[typed]].dtype
        if node.op.endswith("BlockQuantized"):
            # A byte may hold several elements.
            last = self._context.new_symbolic_dim()
            outputs[0].shape = ir.Shape([*outputs[0].shape[:-1], last])


def infer_types(graph: Graph) -> None:
    _Inference(graph).visit(graph, ChainMap())
