"""The types of a model's tensors: those it declares, and those that ONNX infers."""

import math
from collections.abc import Iterable
from contextlib import suppress

import onnx
from onnx import helper, numpy_helper, shape_inference, version_converter
from onnx.checker import ValidationError

from .._ir.sizes import Size, Type, symbol
from ._files import Source
from ._nodes import domain, element_type, text

# Before this opset, inference does not follow sizes from Shape into Reshape, and so
# loses every rank behind a transformer's first attention.
_PROPAGATING_OPSET = 15
# Larger tensors hold no shapes or axes, so inference needs only their types.
_LARGEST_SHAPE = 64
# Inference lacks a rule for some of their versions.
_KEEP_THEIR_TYPE = ("GroupNormalization", "MeanVarianceNormalization")
_FAILURES = (
    RuntimeError,
    ValueError,
    IndexError,
    ValidationError,
    shape_inference.InferenceError,
    version_converter.ConvertError,
)


def declared_types(values: Iterable[onnx.ValueInfoProto]) -> dict[str, Type]:
    """Leaves out what is no tensor, or has no rank."""
    types = {}
    for value in values:
        name, tensor = text(value.name), value.type.tensor_type
        if tensor.HasField("shape"):
            dims = enumerate(tensor.shape.dim)
            shape = tuple(_size(dim, (name, axis)) for axis, dim in dims)
            with suppress(ValueError):
                types[name] = Type(element_type(tensor.elem_type), shape)
    return types


def _size(dim: onnx.TensorShapeProto.Dimension, place: tuple[str, int]) -> Size:
    # Some exporters write -1 or "?" for a size that they do not know.
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    return symbol(place if dim.dim_param in ("", "?") else dim.dim_param)


def infer_types(source: Source) -> dict[str, Type]:
    model = source.model
    # Each step that fails leaves the types that were known before it.
    with suppress(*_FAILURES):
        model = _without_weights(source)
    opsets = [each.version for each in model.opset_import if not domain(each.domain)]
    if min(opsets, default=_PROPAGATING_OPSET) < _PROPAGATING_OPSET:
        with suppress(*_FAILURES):
            model = version_converter.convert_version(model, _PROPAGATING_OPSET)
    with suppress(*_FAILURES):
        model = shape_inference.infer_shapes(model, data_prop=True)
    graph = model.graph
    return declared_types([*graph.output, *graph.value_info, *graph.input])


def _without_weights(source: Source) -> onnx.ModelProto:
    original = source.model.graph
    model = onnx.ModelProto(
        ir_version=onnx.IR_VERSION, opset_import=source.model.opset_import
    )
    graph = model.graph
    weights = {tensor.name for tensor in original.initializer}
    graph.input.extend(each for each in original.input if each.name not in weights)
    graph.value_info.extend(original.value_info)
    graph.node.extend(original.node)
    # Exporters give the outputs' sizes new names, which would hide those inferred.
    graph.output.extend(original.output)
    for output in graph.output:
        for dim in output.type.tensor_type.shape.dim:
            dim.ClearField("dim_param")
    for tensor in original.initializer:
        name = tensor.name
        if math.prod(tensor.dims) <= _LARGEST_SHAPE:
            graph.initializer.append(numpy_helper.from_array(source.read(tensor), name))
        else:
            info = helper.make_tensor_value_info(name, tensor.data_type, tensor.dims)
            graph.input.append(info)
    for node in graph.node:
        if node.op_type in _KEEP_THEIR_TYPE and not domain(node.domain):
            node.op_type = "Identity"
            del node.input[1:], node.attribute[:]
    return model
