"""The layer and the functions against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from norm_mlir import BatchNorm, group_norm
from onnx import helper

SHAPES = [(7, 6), (3, 6, 5), (2, 6, 5, 3), (2, 6, 2, 3, 2)]


def run(op, opset, inputs, results=1, **attributes):
    """Runs one node. Result 0 has the type of x, the others that of the last input."""

    def describe(name, like):
        kind = helper.np_dtype_to_tensor_dtype(like.dtype)
        return helper.make_tensor_value_info(name, kind, like.shape)

    feeds = {f"in{i}": array for i, array in enumerate(inputs)}
    outputs = {f"out{i}": inputs[-1 if i else 0] for i in range(results)}
    graph = helper.make_graph(
        [helper.make_node(op, list(feeds), list(outputs), **attributes)],
        op,
        [describe(*item) for item in feeds.items()],
        [describe(*item) for item in outputs.items()],
    )
    model = helper.make_model_gen_version(
        graph, opset_imports=[helper.make_opsetid("", opset)]
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    # It may update the running statistics in its inputs' memory.
    return session.run(None, {name: array.copy() for name, array in feeds.items()})


@pytest.fixture
def sample():
    rng = np.random.default_rng(0)
    return lambda shape, dtype=np.float32: rng.uniform(0.5, 3, shape).astype(dtype)


def assert_close(actual, expected):
    assert actual.dtype == expected.dtype
    tolerance = {2: 2e-3, 4: 1e-5, 8: 1e-12}[expected.itemsize]
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("attributes", [{}, {"momentum": 0.3, "epsilon": 0.1}], ids=str)
def test_training_then_inference(sample, attributes, dtype, shape):
    scale, bias, mean, var = sample((4, 6), dtype)
    layer = BatchNorm(6, convention="onnx", scale=scale, B=bias, **attributes)
    layer.input_mean, layer.input_var = mean.copy(), var.copy()
    # A model holds its attributes in float32, which float64 data would show.
    layer.momentum = np.float32(layer.momentum)
    layer.epsilon = np.float32(layer.epsilon)
    for step in range(3):
        x = sample(shape, dtype) * (step + 1)
        inputs = [x, scale, bias, mean, var]
        y, mean, var = run(
            "BatchNormalization", 15, inputs, 3, training_mode=1, **attributes
        )
        assert_close(layer(x, mode="train"), y)
        assert_close(layer.running_mean, mean)
        assert_close(layer.running_var, var)
    (y,) = run("BatchNormalization", 15, [x, scale, bias, mean, var], **attributes)
    assert_close(layer(x, mode="eval"), y)


@pytest.mark.parametrize(
    "opset, attributes, shape, size, dtype",
    [
        (7, {"spatial": 0}, (2, 6, 5), (6, 5), np.float32),
        (9, {}, (2, 6, 5), (6,), np.float32),
        (15, {}, (7,), (1,), np.float32),
        (15, {}, (2, 6, 5), (6,), np.float16),
    ],
)
def test_inference(sample, opset, attributes, shape, size, dtype):
    x, state = sample(shape, dtype), sample((4, *size), dtype)
    names = dict(zip(["scale", "B", "input_mean", "input_var"], state, strict=True))
    layer = BatchNorm(size, convention="onnx", **names, **attributes)
    (y,) = run("BatchNormalization", opset, [x, *state], **attributes)
    assert_close(layer(x, mode="eval"), y)


@pytest.mark.parametrize("shape", SHAPES[1:])
@pytest.mark.parametrize("groups", [1, 3, 6])
def test_group_normalization(sample, groups, shape):
    x, (scale, bias) = sample(shape), sample((2, 6))
    (y,) = run("GroupNormalization", 21, [x, scale, bias], num_groups=groups)
    assert_close(group_norm(x, groups, scale, bias).y, y)


@pytest.mark.parametrize("shape", SHAPES[1:])
@pytest.mark.parametrize("eps", [1e-5, 0.1])
def test_instance_normalization(sample, eps, shape):
    x, (scale, bias) = sample(shape), sample((2, 6))
    (y,) = run("InstanceNormalization", 22, [x, scale, bias], epsilon=eps)
    assert_close(group_norm(x, 6, scale, bias, eps=eps).y, y)
