"""Small ONNX models, and two ways to run them."""

import re

import harness
import numpy as np
import onnx
import onnxruntime
from norm_mlir.onnx import Backend, find_subgraphs, to_mlir
from onnx import helper, numpy_helper


def parse(graph, opset=21, **weights):
    """Takes a graph in ONNX's text syntax, without its name."""
    others = '"other": 3' + ', "com.microsoft": 1' * ("com.microsoft" in graph)
    header = f'<ir_version: 10, opset_import: ["": {opset}, {others}]>'
    model = onnx.parser.parse_model(f"{header} model {graph}")
    for name, array in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def peer(model, feeds, outputs=()):
    """Runs ONNX Runtime, which can also give any `outputs` from inside the model."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    present = {each.name for each in model.graph.output}
    extra = [name for name in outputs if name not in present]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, extra))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = (
        onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    )
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    # It may update running statistics in its inputs' memory.
    return session.run(list(outputs), {name: a.copy() for name, a in feeds.items()})


def assert_close(actual, expected):
    """Allows for a few roundings of values near 1 in each result's type."""
    tolerances = {"bfloat16": 8e-3, "float16": 2e-3, "float32": 1e-5, "float64": 1e-12}
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        tolerance = tolerances.get(ours.dtype.name, 0)
        np.testing.assert_allclose(
            ours.astype("f8"), theirs.astype("f8"), rtol=tolerance, atol=tolerance
        )


def agrees_with_peer(model, **feeds):
    assert_close(Backend.run_model(model, feeds), peer(model, feeds))


def fuses_and_agrees(gpu, model, **feeds):
    """The imported text is one launch. Returns that text."""
    program = to_mlir(model)
    result = harness.run(program, list(feeds.values()), gpu, check=False)
    assert_close(result.outputs, peer(model, feeds))
    assert result.report["launches"] == 1
    return program


def norm_ops(program):
    return re.findall(r"= norm\.(\w+)", program)


def activations(model, subgraphs, feeds):
    """The tensors at the subgraphs' edges, from ONNX Runtime."""
    edges = {name for each in subgraphs for name in (*each.inputs, *each.outputs)}
    names = sorted(edges - feeds.keys())
    return feeds | dict(zip(names, peer(model, feeds, names), strict=True))


def check_subgraphs(gpu, model, **feeds):
    subgraphs = find_subgraphs(model)
    tensors = activations(model, subgraphs, feeds)
    for each in subgraphs:
        inputs = [tensors[name] for name in each.inputs]
        result = harness.run(each.mlir, inputs, gpu, check=False)
        assert_close(result.outputs, [tensors[name] for name in each.outputs])
        assert result.report["launches"] == 1
    return subgraphs
