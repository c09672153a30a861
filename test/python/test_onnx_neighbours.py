"""The reshapes, casts, arithmetic and activations round a norm, and symbolic sizes."""

import random

import norm_mlir
import numpy as np
import pytest
from norm_mlir.onnx import Backend, to_mlir
from onnx_models import agrees_with_peer, assert_close, fuses_and_agrees, parse, peer
from support import TARGETS, normal

FORMULAS = [
    *(f"{op}(x)" for op in ("Abs", "Erf", "Exp", "Log", "Neg", "Reciprocal", "Sqrt")),
    *(f"{op}(x)" for op in ("Elu", "Gelu", "HardSigmoid", "HardSwish", "Mish", "Relu")),
    *(f"{op}(x)" for op in ("Selu", "Sigmoid", "Softplus", "Softsign", "Tanh")),
    *(f"{op}(x, w)" for op in ("Add", "Div", "Mul", "PRelu", "Sub")),
    *(f"{op}(x, w, three)" for op in ("Max", "Min", "Sum")),
    "Celu<alpha=0.5>(x)",
    "Clip(x, , three)",
    "Clip(x, three)",
    "Dropout(x)",
    'Gelu<approximate="tanh">(x)',
    "LeakyRelu<alpha=0.2>(x)",
    "Pow(x, three)",
    "Pow(x, two)",
]


@pytest.mark.parametrize("target", TARGETS)
def test_formulas(target):
    outputs = ", ".join(f"float[] y{n}" for n in range(len(FORMULAS)))
    nodes = "\n".join(f"y{n} = {formula}" for n, formula in enumerate(FORMULAS))
    weights = {"w": normal(3, seed=1), "three": np.float32(3), "two": np.int64(2)}
    model = parse(f"(float[n, 3] x) => ({outputs}) {{ {nodes} }}", **weights)
    x = np.vstack([normal((9, 3)), np.float32([-60, 0, 60])])
    assert_close(Backend.run_model(model, x, target=target), peer(model, {"x": x}))


def test_clip_takes_attributes_in_old_opsets():
    model = parse("(float[n] x) => (float[] y) { y = Clip<max=1.5>(x) }", 9)
    agrees_with_peer(model, x=normal(9))


def test_swish_and_relu_keep_a_nan():
    graph = "(double[3] x) => (double[] y) { t = Relu(x) y = Swish<alpha=2.0>(t) }"
    x = np.array([np.nan, -1, 1])
    expected = np.array([np.nan, 0, 1 / (1 + np.exp(-2))])
    assert_close(Backend.run_model(parse(graph, 24), x), [expected])


def test_a_cast_rounds():
    graph = """(float[n] x, bool[n] keep) => (float[] y) {
        narrow = Cast<to=10>(x)  wide = CastLike(narrow, x)
        factor = Cast<to=1>(keep)  y = Mul(wide, factor) }"""
    x, keep = normal(9), normal(9, seed=1) > 0
    (y,) = Backend.run_model(parse(graph), [x, keep])
    np.testing.assert_array_equal(y, x.astype("f2").astype("f4") * keep, strict=True)


@pytest.mark.parametrize(
    "nodes",
    [
        """wide = Cast<to=1>(x)  other = Cast<to=1>(skip)  sum = Add(wide, other)
           t = LayerNormalization(sum, g, g)  u = Gelu(t)""",
        """wide = Cast<to=1>(x)  last = Transpose<perm=[0, 2, 1]>(wide)
           t = LayerNormalization(last, c, c)  u = Transpose<perm=[0, 2, 1]>(t)""",
        """wide = Cast<to=1>(x)  rows = Flatten<axis=2>(wide)
           t = LayerNormalization(rows, g)  shape = Shape(x)
           back = Reshape(t, shape)  u = Relu(back)""",
        """rows = Flatten<axis=2>(x)  wide = Cast<to=1>(rows)  v = Abs(g)
           t = BatchNormalization(wide, g, g, g, v)  shape = Shape(x)
           back = Reshape(t, shape)  u = Relu(back)""",
        """wide = Cast<to=1>(x)  image = Unsqueeze(wide, three)
           t = InstanceNormalization(image, c, c)  line = Squeeze(t, three)
           other = Cast<to=1>(skip)  sum = Add(line, other)  u = HardSwish(sum)""",
    ],
    ids=["residual", "transposes", "rows", "channels last", "unit axis"],
)
def test_a_norm_and_its_neighbours_are_one_launch(gpu, nodes):
    model = parse(
        f"""(float16[n, 4, 8] x, float16[n, 4, 8] skip) => (float16[] y) {{
        {nodes}  y = Cast<to=10>(u) }}""",
        g=normal(8, seed=1),
        c=normal(4, seed=2),
        three=[3],
    )
    x, skip = normal((2, 3, 4, 8), "f2")
    fuses_and_agrees(gpu, model, x=x, skip=skip)


@pytest.mark.parametrize("target", TARGETS)
def test_one_compilation_serves_all_sizes(target):
    model = parse(
        """(float[n, 6, h, w] x) => (float[] y) {
        shape = Shape(x)  batch = Slice(shape, zero, one)  height = Gather(shape, two)
        width = Shape<start=-1>(x)  area = Mul(height, width)
        channels = Shape<start=1, end=2>(x)  half = Div(channels, two)
        target = Concat<axis=0>(batch, two, half, area)  parts = Reshape(x, target)
        t = InstanceNormalization(parts, g, g)  back = Reshape(t, shape)
        y = Add(back, x) }""",
        zero=[0],
        one=[1],
        two=[2],
        g=normal(2, seed=1),
    )
    program = to_mlir(model)
    assert "(%arg0: tensor<?x6x?x?xf32>" in program
    main = norm_mlir.compile(program, target).main
    for shape in [(1, 6, 1, 3), (3, 6, 5, 2)]:
        x = normal(shape)
        assert_close([main(x)], peer(model, {"x": x}))
    assert main(normal((0, 6, 2, 2))).shape == (0, 6, 2, 2)


def test_random_reshapes():
    rng = random.Random(0)

    def factors():
        shape = [1] * rng.randint(1, 4)
        for prime in (2, 2, 3):
            shape[rng.randrange(len(shape))] *= prime
        return shape

    inputs, nodes, targets, feeds = [], [], {}, {}
    for n in range(24):
        shape, target = factors(), factors()
        sizes = (rng.choice([str(s), f"s{n}_{i}"]) for i, s in enumerate(shape))
        inputs.append(f"float[{', '.join(sizes)}] x{n}")
        target[rng.randrange(len(target))] = -1
        nodes.append(f"y{n} = Reshape(x{n}, t{n})")
        targets[f"t{n}"], feeds[f"x{n}"] = target, normal(shape, seed=n)
    outputs = ", ".join(f"float[] y{n}" for n in range(len(nodes)))
    graph = f"({', '.join(inputs)}) => ({outputs}) {{ {' '.join(nodes)} }}"
    model = parse(graph, **targets)
    results = norm_mlir.compile(to_mlir(model)).main(*feeds.values())
    assert_close(results, peer(model, feeds))


@pytest.mark.parametrize("target", [[2, -1], [3], [1, 3], []], ids=str)
def test_a_reshape_is_checked_at_run_time(target):
    graph = "(float[n] x) => (float[] y) { y = Reshape(x, to) }"
    model = Backend.prepare(parse(graph, to=np.array(target, "i8")))
    with pytest.raises(ValueError, match="has 5 elements"):
        model.run(normal(5))


def test_a_split_into_two_symbolic_sizes():
    graph = """(float[n] x, float[m] like) => (float[] y) {
        rows = Shape(like)  to = Concat<axis=0>(rows, rest)  y = Reshape(x, to) }"""
    main = norm_mlir.compile(to_mlir(parse(graph, rest=[-1]))).main
    np.testing.assert_array_equal(main(normal(6), normal(2)), normal(6).reshape(2, 3))
    for rows in 0, 4:
        with pytest.raises(ValueError, match="has 6 elements on axis 0, but its parts"):
            main(normal(6), normal(rows))


def test_sizes_as_data():
    graph = """(float[n, m] x) => (float[] y, float[] z, int64[] shape, float[] same) {
        shape = Shape(x)  count = Size(x)  more = Add(count, one)  f = Cast<to=1>(more)
        y = Div(x, f)  z = ConstantOfShape(shape)  same = Identity(x) }"""
    agrees_with_peer(parse(graph, one=1), x=normal((2, 3)))


def test_only_the_backend_stretches_a_symbolic_size_of_one():
    model = parse("(float[n, 3] x, float[m, 3] r) => (float[] y) { y = Add(x, r) }")
    x, r = normal((4, 3)), normal((1, 3), seed=1)
    agrees_with_peer(model, x=x, r=r)
    with pytest.raises(ValueError, match="has 1 elements on axis 0"):
        norm_mlir.compile(to_mlir(model)).main(x, r)


def test_sizes_of_one_name_must_be_equal():
    model = Backend.prepare(parse("(float[n, n] x) => (int64[] y) { y = Shape(x) }"))
    with pytest.raises(ValueError, match="axis 1 of argument 0 differs in size"):
        model.run(normal((2, 3)))


def test_the_backend_takes_inputs_of_any_rank(gpu):
    graph = "(float[] x) => (float[] y) { y = LayerNormalization(x, g) }"
    model = parse(graph, g=normal(3, seed=1))
    prepared = Backend.prepare(model, gpu)
    for x in normal(3), normal((2, 2, 3)):
        assert_close([prepared.run({"x": x})["y"]], peer(model, {"x": x}))
    with pytest.raises(ValueError, match="'x' is not a tensor of known rank"):
        to_mlir(model)
