"""Each normalization by opset, against ONNX Runtime or the specification's formula."""

import numpy as np
import pytest
from norm_mlir.onnx import Backend, to_mlir
from onnx import helper
from onnx_models import (
    agrees_with_peer,
    assert_close,
    fuses_and_agrees,
    norm_ops,
    parse,
)
from support import BF16, normal

EPSILON, MOMENTUM = float(np.float32(1e-5)), float(np.float32(0.9))


def run_node(op, inputs, outputs="y", opset=23, **attributes):
    names = [f"in{i}" for i in range(len(inputs))]
    node = helper.make_node(op, names, outputs.split(","), **attributes)
    return Backend.run_node(node, inputs, opset_version=opset)


def standardize(x, axes):
    x = x.astype("f8")
    mean, var = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    return (x - mean) / np.sqrt(var + EPSILON), mean, var


def batch_parameters(shape):
    g, b, m, v = (normal(shape, seed=seed) for seed in range(1, 5))
    return {"g": g, "b": b, "m": m, "v": np.abs(v)}


@pytest.mark.parametrize(
    ("opset", "attributes", "shape"),
    [
        (7, "spatial=0", (3, 5)),
        (7, "spatial=1", (3,)),
        (9, "epsilon=0.1", (3,)),
        (14, "training_mode=0", (3,)),
        (15, "momentum=0.5", (3,)),
    ],
)
def test_batch_inference(opset, attributes, shape):
    graph = f"""(float[n, c, 5] x) => (float[] y) {{
        y = BatchNormalization<{attributes}>(x, g, b, m, v) }}"""
    model = parse(graph, opset, **batch_parameters(shape))
    agrees_with_peer(model, x=normal((4, 3, 5)))


@pytest.mark.parametrize(
    ("opset", "attributes", "outputs"),
    [
        (7, {"spatial": 0}, "y,m,v,sm,sv"),
        (9, {}, "y,m,v,sm,sv"),
        (13, {}, "y,,v,,sv"),
        (14, {"training_mode": 1}, "y,m,v"),
        (15, {"training_mode": 1}, "y"),
    ],
)
def test_batch_training(opset, attributes, outputs):
    x = normal((4, 3, 5))
    shape, axes = ((3, 5), 0) if "spatial" in attributes else ((3,), (0, 2))
    g, b, m, v = batch_parameters(shape).values()
    unit, mean, var = standardize(x, axes)
    expected = {"y": unit * g.reshape(mean.shape) + b.reshape(mean.shape)}
    expected |= {"sm": mean.reshape(shape), "sv": var.reshape(shape)}
    expected["m"] = m * MOMENTUM + expected["sm"] * (1 - MOMENTUM)
    expected["v"] = v * MOMENTUM + expected["sv"] * (1 - MOMENTUM)
    assert_close(
        run_node("BatchNormalization", [x, g, b, m, v], outputs, opset, **attributes),
        [expected[name].astype("f4") for name in outputs.split(",") if name],
    )


@pytest.mark.parametrize(
    "dtypes", [("f2", "f4", "f8"), (BF16, "f2", "f4"), ("f8", BF16, "f2")], ids=str
)
def test_batch_training_in_mixed_types(dtypes):
    data, parameter, statistic = dtypes
    x, (g, b) = normal((8, 3), data), normal((2, 3), parameter, 1)
    running = np.abs(normal((2, 3), statistic, 2))
    unit, *batch = standardize(x, 0)
    y, *updated = run_node(
        "BatchNormalization", [x, g, b, *running], "y,m,v", 15, training_mode=1
    )
    assert_close([y], [(unit * g.astype("f8") + b.astype("f8")).astype(data)])
    expected = running.astype("f8") * MOMENTUM + np.vstack(batch) * (1 - MOMENTUM)
    assert [each.dtype for each in updated] == [np.dtype(statistic)] * 2
    # The batch's statistics are float32 for narrower data.
    np.testing.assert_allclose(updated, expected.astype(statistic), rtol=1e-6)


def test_a_vector_is_one_channel():
    x, (g, b, m, v) = normal(7), batch_parameters(1).values()
    (y,) = run_node("BatchNormalization", [x, g, b, m, v])
    assert_close([y], [(x - m) / np.sqrt(v + np.float32(EPSILON)) * g + b])


def test_training_is_one_launch(gpu):
    model = parse(
        """(float[n, 3, h] x, float[3] g, float[3] b, float[3] m, float[3] v)
            => (float[] y, float[] m1, float[] v1) {
        t, m1, v1 = BatchNormalization<training_mode=1, momentum=0.7>(x, g, b, m, v)
        y = Relu(t) }""",
        15,
    )
    fuses_and_agrees(gpu, model, x=normal((4, 3, 5)), **batch_parameters(3))


@pytest.mark.parametrize(("opset", "size"), [(18, 2), (21, 6)])
@pytest.mark.parametrize("channels", ["6", "c"])
def test_group_parameters_are_per_group_and_then_per_channel(opset, size, channels):
    model = parse(
        f"""(float[n, {channels}, h] x, float[{size}] g, float[{size}] b)
        => (float[] y) {{ y = GroupNormalization<num_groups=2>(x, g, b) }}""",
        opset,
    )
    x, (g, b) = normal((3, 6, 5)), normal((2, size), seed=1)
    unit = standardize(x.reshape(3, 2, -1), 2)[0].reshape(3, size, -1)
    expected = (unit * g[:, None] + b[:, None]).reshape(x.shape).astype("f4")
    assert_close(Backend.run_model(model, [x, g, b]), [expected])


@pytest.mark.parametrize(("opset", "channels"), [(7, "3"), (22, "c")])
def test_instance(gpu, opset, channels):
    model = parse(
        f"""(float[n, c, h, 2] x, float[{channels}] g, float[{channels}] b)
        => (float[] y) {{ y = InstanceNormalization<epsilon=0.01>(x, g, b) }}""",
        opset,
    )
    g, b = normal((2, 3), seed=1)
    fuses_and_agrees(gpu, model, x=normal((2, 3, 5, 2)), g=g, b=b)


@pytest.mark.parametrize("shape", [(3, 5), (1, 3, 5), (5,), (3, 1), (), (2, 3, 5)])
def test_layer_parameters_broadcast(shape):
    x, g, b = normal((2, 3, 5), "f2"), normal(shape, "f2", 1), normal(shape, "f2", 2)
    unit, mean, var = standardize(x, (1, 2))
    inverse = 1 / np.sqrt(var + EPSILON)
    assert_close(
        run_node("LayerNormalization", [x, g, b], "y,m,r", 17, axis=-2),
        [(unit * g + b).astype("f2"), mean.astype("f4"), inverse.astype("f4")],
    )


def test_layer_statistics_have_the_stash_type():
    x, g = normal((4, 6), "f8"), normal(6, "f8", 1)
    unit, _, var = standardize(x, 1)
    assert_close(
        run_node("LayerNormalization", [x, g], "y,,r", stash_type=16),
        [unit * g, (1 / np.sqrt(var + EPSILON)).astype(BF16)],
    )


@pytest.mark.parametrize(
    ("data", "scale"), [("f2", "f4"), ("f4", BF16), ("f4", "f8")], ids=str
)
def test_rms_has_the_type_of_its_scale(data, scale):
    x, g = normal((3, 8), data), normal(8, scale, 1)
    wide = x.astype("f8")
    y = wide / np.sqrt((wide**2).mean(1, keepdims=True) + EPSILON) * g.astype("f8")
    assert_close(run_node("RMSNormalization", [x, g]), [y.astype(scale)])


@pytest.mark.parametrize(("opset", "axes"), [(9, (0, 2, 3)), (13, (-1, 1))])
def test_mean_variance_adds_epsilon_after_the_root(opset, axes):
    x = normal((2, 3, 4, 5)) * np.float32(1e-9)
    _, mean, var = standardize(x, axes)
    assert_close(
        run_node("MeanVarianceNormalization", [x], opset=opset, axes=axes),
        [((x - mean) / (np.sqrt(var) + 1e-9)).astype("f4")],
    )


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (18, "y = GroupNormalization<num_groups=2>(x, h, h)"),
        (17, "y, mean, r = LayerNormalization(x, g, g)"),
        (17, "y = LayerNormalization<axis=1>(x, g, g)"),
        (23, "y = RMSNormalization(x, g)"),
        (13, "y = MeanVarianceNormalization<axes=[0, 2]>(x)"),
    ],
)
def test_one_launch(gpu, opset, node):
    outputs = ", ".join(f"float[] {n}" for n in node.split(" =")[0].split(", "))
    graph = f"(float[n, 4, 6] x) => ({outputs}) {{ {node} }}"
    model = parse(graph, opset, g=normal(6, seed=1), h=normal(2, seed=2))
    fuses_and_agrees(gpu, model, x=normal((3, 4, 6)))


SPELLED_OUT = """(float[n, 4, 6] x) => (float[] y) {{
    mean = ReduceMean<axes=[{}]>(x)
    d = Sub(x, mean)
    copy = Cast<to=1>(x)
    square = {}
    var = ReduceMean<axes=[{}]>(square)
    shifted = Add(eps, var)
    root = Sqrt(shifted)
    inverse = Div(one, root)
    unit = {}
    scaled = Mul(g, unit)
    y = Add(scaled, g) }}"""


@pytest.mark.parametrize(
    ("parts", "ops"),
    [
        (("-1", "Pow(d, two)", "-1", "Div(d, root)"), ["layer_norm"]),
        (("1, 2", "Mul(d, d)", "-2, -1", "Mul(inverse, d)"), ["group_norm"]),
        (("-1", "Mul(x, x)", "2", "Mul(x, inverse)"), ["rms_norm"]),
        (("-1", "Pow(copy, two)", "2", "Div(x, root)"), ["rms_norm"]),
        (("1", "Mul(d, d)", "1", "Div(d, root)"), ["group_norm"]),
        # These only look like a layer norm.
        (("1", "Mul(d, d)", "2", "Div(d, root)"), ["moments", "sum", "rms_norm"]),
        (("2", "Mul(d, d)", "2", "Div(x, root)"), ["moments", "sum"] * 2),
    ],
    ids=str,
)
def test_norms_that_are_spelled_out(parts, ops):
    numbers = {"eps": np.float32(0.01), "one": np.float32(1), "two": np.float32(2)}
    model = parse(SPELLED_OUT.format(*parts), 11, g=normal(6, seed=1), **numbers)
    assert norm_ops(to_mlir(model)) == ops
    agrees_with_peer(model, x=normal((3, 4, 6)))


@pytest.mark.parametrize(
    ("scale", "back", "matches"),
    [(1, [2, 6, 10], True), (3, [2, 6, 10], False), (1, [4, 6, 5], False)],
)
def test_nodes_that_resemble_a_group_norm(scale, back, matches):
    model = parse(
        """(float[2, 6, 10] x) => (float[] y) {
        grouped = Reshape(x, there)
        unit = InstanceNormalization(grouped, ones, zeros)
        shaped = Reshape(unit, back)
        y = Mul(shaped, g) }""",
        there=[0, 2, -1],
        back=back,
        ones=np.full(2, scale, "f4"),
        zeros=np.zeros(2, "f4"),
        g=normal((6, 1), seed=1),
    )
    assert ("collapse_shape" in to_mlir(model)) != matches
    agrees_with_peer(model, x=normal((2, 6, 10)))
