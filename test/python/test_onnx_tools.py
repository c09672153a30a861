"""Models as optimizers, converters and other exporters write them."""

import copy
import random
import warnings

import harness
import norm_mlir
import numpy as np
import onnx
import pytest
import torch
from norm_mlir.onnx import Backend, find_subgraphs, to_mlir
from onnx_models import (
    activations,
    agrees_with_peer,
    assert_close,
    check_subgraphs,
    norm_ops,
    parse,
    peer,
)
from support import normal

pytestmark = pytest.mark.filterwarnings("error:some norms were skipped")

G, B, C = normal((3, 8), seed=1)
X = normal((2, 3, 8))


def names(subgraphs):
    return [each.name for each in subgraphs]


# ------------------------------------------------------------------------------
# Ranks and order
# ------------------------------------------------------------------------------


def test_ranks_pass_through_the_runtimes_operators(gpu):
    graph = """(float[n, 3, 8] x) => (float[] y) {
        a = LayerNormalization(x, g)  m = com.microsoft.FusedMatMul(a, w)
        b = com.microsoft.BiasGelu(m, g)  y = LayerNormalization(b, g) }"""
    model = parse(graph, g=G, w=normal((8, 8)))
    found = check_subgraphs(gpu, model, x=X)
    assert [each.nodes for each in found] == [("a",), ("b", "y")]


@pytest.mark.parametrize(
    "node",
    [
        "DynamicQuantizeMatMul(x, bytes, one)",
        "MatMulIntegerToFloat(q, bytes, one, one)",
        'FusedConv<activation="Relu">(x, filters)',
        "DequantizeLinear(q, one)",
        "GatherBlockQuantized<block_size=16, bits=4>(packed, ids, scales)",
    ],
)
def test_ranks_pass_through_fused_and_quantized_operators(gpu, node):
    model = parse(
        f"""(float[n, 3, 8] x, uint8[n, 3, 8] q, int64[n, 3] ids) => (float[] y) {{
        a = com.microsoft.{node}  y = LayerNormalization(a, g) }}""",
        g=normal(16 if "packed" in node else 8),
        bytes=np.eye(8, dtype="u1") * 3,
        packed=np.arange(32, dtype="u1").reshape(4, 8) * 7,
        scales=np.ones((4, 1), "f4"),
        one=np.float32(1),
        filters=normal((2, 3, 1)),
    )
    feeds = {"x": X, "q": np.uint8(abs(X) * 9), "ids": np.int64([[0, 3, 1]] * 2)}
    assert names(check_subgraphs(gpu, model, **feeds)) == ["layer_norm_0"]


@pytest.mark.parametrize(
    "nodes",
    [
        "rows = Reshape(x, flat)  p = Gemm(rows, w)  h = Reshape(p, shape)",
        "same = Equal(shape, shape)  to = Where(same, shape, shape)  h = Expand(g, to)",
    ],
)
def test_sizes_that_inference_cannot_follow(gpu, nodes):
    graph = f"""(float[n, 3, 8] x) => (float[] y) {{ shape = Shape(x)  {nodes}
        s = Mul(h, h)  v = ReduceMean<axes=[2]>(s)  t = Sqrt(v)  y = Div(h, t) }}"""
    model = parse(graph, 17, g=G, w=normal((8, 8)), flat=[-1, 8])
    assert names(check_subgraphs(gpu, model, x=X)) == ["rms_norm_0"]


def test_a_group_norm_whose_sizes_another_tensor_has(gpu):
    graph = """(float[n, 8, h, w] x) => (float[] y) {
        r = Relu(x)  c = Conv(r, filters)  shape = Shape(c)  parts = Reshape(c, groups)
        unit = InstanceNormalization(parts, ones, zeros)  back = Reshape(unit, shape)
        y = Mul(back, g) }"""
    weights = {
        "ones": np.ones(2, "f4"),
        "zeros": np.zeros(2, "f4"),
        "groups": [0, 2, -1],
    }
    model = parse(graph, filters=normal((8, 8, 1, 1)), g=G[:, None, None], **weights)
    (found,) = check_subgraphs(gpu, model, x=normal((2, 8, 3, 5)))
    assert (found.name, found.inputs, found.outputs) == ("group_norm_0", ("c",), ("y",))


def test_a_norm_behind_a_spectrum(gpu):
    graph = """(float[1, n, 1] x) => (float[] y) {
        spectrum = STFT(x, step, , length)  real = Gather<axis=3>(spectrum, zero)
        square = Mul(real, real)  mean = ReduceMean<axes=[-1]>(square)
        shifted = Add(mean, eps)  root = Sqrt(shifted)  y = Div(real, root) }"""
    model = parse(graph, 17, step=4, length=16, zero=0, eps=np.float32(1e-5))
    assert names(check_subgraphs(gpu, model, x=normal((1, 40, 1)))) == ["rms_norm_0"]


def test_nodes_come_in_any_order(gpu):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    graph = "(float[n, 3, 8] x) => (float[n, 3, 8] y) { y = LayerNormalization(x, g) }"
    model = convert_float_to_float16(parse(graph, g=G), keep_io_types=True)
    nodes = sorted(copy.deepcopy(model.graph.node), key=lambda node: node.op_type)
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    (y,), (expected,) = Backend.run_model(model, X, gpu), peer(model, {"x": X})
    assert_close([y.astype("f2")], [expected.astype("f2")])
    assert names(find_subgraphs(model)) == ["layer_norm_0"]


def test_a_cycle_is_refused():
    model = parse("(float[2] x) => (float[] y) { a = Add(x, y)  y = Relu(a) }")
    with pytest.raises(ValueError, match=r"^node .* depends on its own result"):
        find_subgraphs(model)


def test_a_bodys_input_hides_an_outer_weight():
    graph = """(float[3, 2, 8] x) => (float[] y) {
        y = Scan(x) <num_scan_inputs=1, body = step (float[2, 8] w) => (float[] p) {
            p = LayerNormalization(w, g) }> }"""
    (found,) = find_subgraphs(parse(graph, g=G, w=normal((2, 8))))
    assert found.inputs == ("w",)


def test_norms_in_branches():
    model = parse(
        """(float[n, 3, 8] x, bool c) => (float[] y) {
        eps = Constant<value=float {0.5}>()
        a = If(c) <
            then_branch = yes () => (float[] p) { p = LayerNormalization(x, g) },
            else_branch = no () => (float[] p) {
                s = Mul(x, x)  m = ReduceMean<axes=[2]>(s)  v = Add(m, eps)
                r = Sqrt(v)  p = Div(x, r) }>
        y = LayerNormalization(a, g) }""",
        17,
        g=G,
    )
    found = find_subgraphs(model)
    assert names(found) == ["layer_norm_0", "rms_norm_0", "layer_norm_1"]
    module = norm_mlir.compile("".join(each.mlir for each in found))
    for branch, taken in zip(found, (True, False), strict=False):
        y = module.layer_norm_1(module[branch.name](X))
        assert_close([y], peer(model, {"x": X, "c": np.array(taken)}))


# ------------------------------------------------------------------------------
# ONNX Runtime's operators
# ------------------------------------------------------------------------------


@pytest.mark.parametrize("type", ["float", "float16"])
@pytest.mark.parametrize(
    ("node", "op"),
    [
        ("y = LayerNormalization(x, g, b)", "layer_norm"),
        ("y, r = SimplifiedLayerNormalization<epsilon=0.1>(x, g)", "rms_norm"),
        ("y = com.microsoft.SkipLayerNormalization(x, s, g)", "layer_norm"),
        (
            'y, "", "", t = com.microsoft.SkipLayerNormalization(x, s, g, b, c)',
            "layer_norm",
        ),
        ("y = com.microsoft.SkipLayerNormalization(x, table, g, , c)", "layer_norm"),
        (
            'y, "", "", t = com.microsoft.SkipSimplifiedLayerNormalization(x, s, g, c)',
            "rms_norm",
        ),
    ],
)
def test_the_runtimes_row_norms(gpu, node, op, type):
    dtype = {"float": "f4", "float16": "f2"}[type]
    results = [name for name in node.split(" = ")[0].split(", ") if name != '""']
    outputs = ", ".join(f"{'float' if n == 'r' else type}[] {n}" for n in results)
    weights = {"g": G, "b": B, "c": C, "table": normal((3, 8), seed=3)}
    model = parse(
        f"({type}[n, 3, 8] x, {type}[n, 3, 8] s) => ({outputs}) {{ {node} }}",
        14,
        **{name: array.astype(dtype) for name, array in weights.items()},
    )
    x, s = normal((2, 2, 3, 8), dtype)
    assert norm_ops(to_mlir(model)) == [op]
    assert names(check_subgraphs(gpu, model, x=x, s=s)) == [f"{op}_0"]


@pytest.mark.parametrize(
    "node", ["Gelu(x)", "BiasGelu(x, g)", "FastGelu(x, g)", "QuickGelu(x)"]
)
def test_the_runtimes_activations(node):
    graph = f"(float[n, 3, 8] x) => (float[] y) {{ y = com.microsoft.{node} }}"
    agrees_with_peer(parse(graph, g=G), x=X)


@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("skip", [None, (2, 8), (2, 3, 5, 8), (2, 1, 1, 8)])
def test_the_runtimes_group_norms(gpu, last, skip):
    """It has no kernel for a CPU, so PyTorch is the reference."""

    def arrange(array):
        return array if last or array.ndim < 4 else array.transpose(0, 3, 1, 2).copy()

    x, s = normal((2, 3, 5, 8)), normal(skip or (2, 8), seed=4)
    total = x + s.reshape(2, *s.shape[1:-1] or (1, 1), 8) + C if skip else x
    given = (torch.from_numpy(a) for a in (total.transpose(0, 3, 1, 2), G, B))
    y = torch.nn.functional.group_norm(next(given), 2, *given)
    y = (torch.nn.functional.silu(y) if last else y).numpy().transpose(0, 2, 3, 1)

    options = f"<groups=2, activation={last}, channels_last={last}>"
    node = f"y = com.microsoft.GroupNorm{options}(x, g, b)"
    if skip:
        node = f"y, t = com.microsoft.SkipGroupNorm{options}(x, g, b, s, c)"
    x, s = arrange(x), arrange(s)
    inputs = f"float{list(x.shape)} x, float{list(s.shape)} s"
    outputs = "float[] y, float[] t" if skip else "float[] y"
    model = parse(f"({inputs}) => ({outputs}) {{ {node} }}", g=G, b=B, c=C)
    expected = [arrange(y), arrange(total)][: 1 + bool(skip)]
    assert_close(Backend.run_model(model, [x, s], gpu), expected)
    assert names(find_subgraphs(model)) == ["group_norm_0"]


@pytest.mark.parametrize(
    "operands",
    [
        "ids, kinds, words, places, segments, g, b, mask",
        "ids, , words, places, , g, b",
        "ids, , words, places, , g, b, mask, order",
    ],
)
def test_the_norm_within_an_embedding(gpu, operands):
    model = parse(
        f"""(int32[n, m] ids, int32[n, m] kinds, int32[n, m] mask, int32[1, m] order)
        => (float[] y, int32[] lengths, float[] sum) {{
        y, lengths, sum = com.microsoft.EmbedLayerNormalization({operands}) }}""",
        words=normal((9, 8), seed=5),
        places=normal((4, 8), seed=6),
        segments=normal((2, 8), seed=7),
        g=G,
        b=B,
    )
    rows = {"ids": [[8, 0, 3], [1, 1, 5]], "kinds": [[0, 1, 1], [0, 0, 1]]}
    rows |= {"mask": [[1, 1, 1], [1, 0, 0]], "order": [[3, 0, 2]]}
    feeds = {name: np.int32(each) for name, each in rows.items()}
    assert_close(Backend.run_model(model, feeds, gpu), peer(model, feeds))
    assert names(find_subgraphs(model)) == ["layer_norm_0"]
    with pytest.raises((ValueError, RuntimeError), match="an index outside axis 0"):
        Backend.run_model(model, feeds | {"ids": feeds["ids"] + 1})


# ------------------------------------------------------------------------------
# Spellings
# ------------------------------------------------------------------------------


class Spelled(torch.nn.Module):
    """A formula between two convolutions, which keep the model from being whole."""

    def __init__(self, formula):
        super().__init__()
        self.formula = formula
        self.before, self.after = (torch.nn.Conv2d(6, 6, 1) for _ in range(2))
        self.g, self.b = (torch.nn.Parameter(torch.randn(6, 1, 1)) for _ in range(2))

    def forward(self, x):
        return self.after(self.formula(self.before(x)) * self.g + self.b)


def mean(x, axes=1):
    return x.mean(axes, keepdim=True)


def variance(x, axes=1):
    return mean((x - mean(x, axes)) ** 2, axes)


def distributed(x):
    r = (variance(x) + 1e-3).rsqrt()
    return x * r - mean(x) * r


def transposed(x):
    d, v = (x - mean(x)).transpose(1, 3), variance(x).transpose(1, 3)
    return (d / (v + 1e-3).sqrt()).transpose(1, 3)


def grouped(x):
    parts = x.reshape(x.shape[0], 2, -1)
    return ((parts - mean(parts, 2)) / (variance(parts, 2) + 1e-3).sqrt()).view_as(x)


def pooled(x):
    d = x - torch.nn.functional.adaptive_avg_pool2d(x, 1)
    return d / (torch.nn.functional.adaptive_avg_pool2d(d * d, 1) + 1e-3).sqrt()


SPELLINGS = {
    "axis 1": ("layer", lambda x: (x - mean(x)) / (variance(x) + 1e-3).sqrt()),
    "power": ("layer", lambda x: (x - mean(x)) * (variance(x) + 1e-3) ** -0.5),
    "var": (
        "layer",
        lambda x: (x - mean(x)) / (x.var(1, False, True) + 1e-3).sqrt(),
    ),
    "distributed": ("layer", distributed),
    "transposed": ("layer", transposed),
    "clamped": (
        "layer",
        lambda x: (
            (x - mean(x)) * ((mean(x * x) - mean(x) ** 2).clamp(0) + 1e-3).rsqrt()
        ),
    ),
    "rms": ("rms", lambda x: x * (mean(x * x) + 1e-3).rsqrt()),
    "sum": ("rms", lambda x: x * ((x * x).sum(1, True) / x.shape[1] + 1e-3).rsqrt()),
    "length": ("rms", lambda x: torch.nn.functional.normalize(x) * 6**0.5),
    "groups": ("group", grouped),
    "pooled": ("group", pooled),
}


def export(formula, dynamo, folder):
    torch.manual_seed(0)
    sizes = {0: "n", 2: "h", 3: "w"}
    options = {"dynamic_shapes": (sizes,)} if dynamo else {"dynamic_axes": {"x": sizes}}
    torch.onnx.export(
        Spelled(formula).eval(),
        (torch.randn(2, 6, 4, 5),),
        folder / "model.onnx",
        input_names=["x"],
        opset_version=18 if dynamo else 13,
        dynamo=dynamo,
        verbose=False,
        **options,
    )
    return onnx.load(folder / "model.onnx")


EXPORTERS = [False, pytest.param(True, marks=pytest.mark.full)]
EXPORTING = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning",
    "ignore::FutureWarning",
    "ignore::torch.jit.TracerWarning",
)


@EXPORTING
@pytest.mark.parametrize("dynamo", EXPORTERS)
@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings(gpu, name, dynamo, tmp_path):
    kind, formula = SPELLINGS[name]
    model = export(formula, dynamo, tmp_path)
    (found,) = check_subgraphs(gpu, model, x=normal((3, 6, 2, 7)))
    assert (found.name, norm_ops(found.mlir)) == (f"{kind}_norm_0", [f"{kind}_norm"])
    assert len(found.inputs) == 1


def test_a_scale_may_meet_the_root_first(gpu):
    """As TensorFlow and Flax write it."""
    graph = """(float[n, m, 8] x) => (float[] y) {
        mean = ReduceMean<axes=[2]>(x)  d = Sub(x, mean)  s = Mul(d, d)
        v = ReduceMean<axes=[2]>(s)  e = Add(v, eps)  root = Sqrt(e)
        r = Reciprocal(root)  gain = Mul(r, g)  scaled = Mul(x, gain)
        offset = Mul(mean, gain)  shift = Sub(b, offset)  y = Add(scaled, shift) }"""
    model = parse(graph, 13, g=G, b=B, eps=np.float32(1e-3))
    (found,) = check_subgraphs(gpu, model, x=X)
    assert (found.name, len(found.nodes)) == ("layer_norm_0", 12)
    assert "linalg" not in found.mlir


# ------------------------------------------------------------------------------
# What is skipped
# ------------------------------------------------------------------------------


@EXPORTING
@pytest.mark.parametrize(
    ("formula", "reason"),
    [
        (lambda x: (x - mean(x)) / (x.var(1, keepdim=True) + 1e-3).sqrt(), "norm, but"),
        (lambda x: (x - mean(x)) / (variance(x).sqrt() + 1e-3), "outside the root"),
        (lambda x: x / (variance(x.cos()) + 1e-3).sqrt(), "tensor that it scales"),
        (
            lambda x: x / (mean(x * x).floor() + 1).sqrt(),
            "Floor, opset 13. is not supp",
        ),
    ],
)
def test_a_near_miss_is_named(formula, reason, tmp_path):
    with pytest.warns(UserWarning, match=f"node '/Sqrt' .*{reason}"):
        assert find_subgraphs(export(formula, False, tmp_path)) == []


@pytest.mark.parametrize(
    "middle",
    [
        "e = Add(v, eps)  t = Sqrt(e)  i = Reciprocal(t)  r = Round(i)",
        "w = Round(v)  e = Add(given, w)  t = Sqrt(e)  r = Reciprocal(t)",
    ],
)
def test_a_norm_that_is_cut_in_two_is_named(middle):
    graph = f"""(float[n, 8] x, float[1] given) => (float[] y) {{
        s = Mul(x, x)  v = ReduceMean<axes=[1]>(s)  {middle}  y = Mul(x, r) }}"""
    with pytest.warns(UserWarning, match="node 't' .*Round, opset 17. is not supp"):
        assert find_subgraphs(parse(graph, 17, eps=np.float32(1))) == []


@pytest.mark.parametrize("batch", ["2", "n"])
def test_a_norm_may_start_where_another_ends(gpu, batch):
    graph = f"""(float[{batch}, 4, 8] x) => (float[] y) {{
        shape = Shape(x)  parts = Reshape(x, groups)
        unit = InstanceNormalization(parts, ones, zeros)  a = Reshape(unit, shape)
        m = ReduceMean<axes=[2]>(a)  d = Sub(a, m)  s = Mul(d, d)
        v = ReduceMean<axes=[2]>(s)  t = Sqrt(v)  y = Div(d, t) }}"""
    weights = {"ones": np.ones(2, "f4"), "zeros": np.zeros(2, "f4")}
    model = parse(graph, 17, groups=[0, 2, -1], **weights)
    assert len(check_subgraphs(gpu, model, x=normal((2, 4, 8)))) == 2


def test_what_is_imported_is_not_also_skipped():
    graph = """(float[n, 3, 8] x) => (float[] y) {
        m = MeanVarianceNormalization<axes=[0, 2]>(x)  size = Size(x)
        mean = ReduceMean<axes=[2]>(m)  power = Pow(mean, size)
        noise = RandomNormalLike(m)  y = Sum(m, power, noise) }"""
    assert names(find_subgraphs(parse(graph, 17))) == ["mean_variance_norm_0"]


def test_a_hard_node_costs_only_its_own_norm(tmp_path):
    graph = """(float[n, 3, 8] x) => (float[] y, float[] z, float[] u, float[] w) {
        hidden = other.Custom(x)  y = LayerNormalization(hidden, g)
        square = Mul(hidden, hidden)  mean = ReduceMean<axes=[-1]>(square)
        inverse = Pow(mean, half)  z = Mul(hidden, inverse)
        wrong = LayerNormalization<depth=1>(x, g)  u = LpNormalization(wrong)
        good = LayerNormalization(x, g)  w = Gelu<approximate="x">(good) }"""
    model = parse(graph, 17, g=G, half=np.float32(-0.5))
    onnx.save(model, path := tmp_path / "model.onnx")
    done = harness.command("norm-import-onnx", path, "--list")
    assert (done.returncode, done.stderr) == (0, "")
    found, _, *skipped = done.stdout.splitlines()
    assert found == "@layer_norm_0: 'x' -> 'good'"
    reasons = {
        "y": "reads 'hidden', whose rank cannot be inferred",
        "inverse": "'square', whose rank cannot be inferred; give 'hidden' a shape",
        "wrong": "has the attribute 'depth'",
        "u": "is not supported",
    }
    for line, (node, reason) in zip(skipped, reasons.items(), strict=True):
        assert line.startswith(f"skipped node '{node}'") and reason in line


@pytest.mark.parametrize("seed", range(24))
def test_seeded_near_misses_keep_their_results(seed):
    """Each step of a layer norm may be a little wrong."""
    rng = random.Random(seed)

    def step(right, *wrong):
        return rng.choice(wrong) if rng.random() < 0.12 else right

    graph = f"""(float[n, 4, 4] x, float[n, 4, 4] z) => (float[] y) {{
        m = ReduceMean<axes=[{step(2, 1, "1, 2")}]>({step("x", "z")})
        d = {step("Sub(x, m)", "Add(x, m)", "Sub(m, x)")}
        s = {step("Mul(d, d)", "Mul(x, x)", "Abs(d)", "Pow(d, four)")}
        q = ReduceSum<axes=[{step(2, 1)}]>(s)  v = Div(q, {step("four", "three")})
        c = {step("Relu(v)", "Max(v, eps)", "Min(v, eps)")}
        e = Add(c, {step("eps", "positive")})  t = Sqrt(e)
        r = {step("Identity(t)", "Add(t, eps)", "Mul(t, t)")}
        u = Div({step("d", "x", "z")}, r)  y = Mul(u, g) }}"""
    numbers = {"eps": 0.5, "three": 3, "four": 4, "positive": [1, 2, 3, 4]}
    weights = {name: np.float32(value) for name, value in numbers.items()}
    model = parse(graph, 11, g=G[:4], **weights)
    feeds = dict(zip("xz", normal((2, 3, 4, 4), seed=seed), strict=True))
    agrees_with_peer(model, **feeds)
    with warnings.catch_warnings(action="ignore"):
        found = find_subgraphs(model)
    tensors = activations(model, found, feeds) if found else {}
    for each in found:
        y = norm_mlir.compile(each.mlir)[each.name](*map(tensors.get, each.inputs))
        assert_close([y], [tensors[name] for name in each.outputs])
