"""The paths that only the CPU's kernels have."""

import harness
import ml_dtypes
import norm_mlir
import numpy as np
import pytest
from norm_mlir.testing import contract

BF16 = ml_dtypes.bfloat16
ELEMENTS = {"f32": np.float32, "bf16": BF16, "f16": np.float16}


def tensor(shape, element):
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


def scheduled(program, options):
    """The program's fusions, with the schedules of another machine."""
    passes = [f"--norm-set-cpu-target={options}", "--norm-choose-cpu-schedules"]
    done = harness.command("norm-opt", "--norm-to-fusions", *passes, stdin=program)
    assert done.returncode == 0, done.stderr
    return done.stdout


def batch_norm(shape, axis, element, dynamic=False):
    sizes = ["?" if dynamic and i != axis else size for i, size in enumerate(shape)]
    x, c = tensor(sizes, element), tensor([shape[axis]], "f32")
    return f"""
    func.func @main(%x: {x}) -> ({x}, {c}, {c}) {{
      %r:4 = norm.batch_norm %x feature_axes([{axis}]) : {x}
      return %r#0, %r#1, %r#2 : {x}, {c}, {c}
    }}"""


def check(outputs, x, axis):
    expected = contract.batch_norm(x, feature_axes=(axis,))
    for got, wanted in zip(outputs, expected, strict=False):
        wanted.check(got)


def special_floats():
    """Every bf16 with each kind of lower half, NaNs of all payloads among them."""
    lower = np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)
    upper = np.arange(1 << 16, dtype=np.uint32) << 16
    return (upper[:, None] | lower).ravel().view(np.float32)


def assert_rounded(got, exact):
    # With AVX-512 BF16, subnormal results flush to zero.
    normal = ~(np.abs(exact) < np.finfo(np.float32).tiny)
    with np.errstate(invalid="ignore"):
        wanted = exact.astype(BF16).astype(np.float32)
    np.testing.assert_array_equal(got[normal], wanted[normal])


def test_a_cast_to_bf16_rounds_to_even_and_keeps_nans():
    x = special_floats()
    wide, narrow = tensor(x.shape, "f32"), tensor(x.shape, "bf16")
    program = f"""
    func.func @main(%x: {wide}) -> {narrow} {{
      %y = arith.truncf %x : {wide} to {narrow}
      return %y : {narrow}
    }}"""
    assert_rounded(harness.run(program, [x], check=False).outputs[0], x)


def test_pairs_of_bf16_round_to_even_and_keep_nans():
    bias = special_floats()
    x = np.zeros((2, len(bias)), BF16)
    t, c = tensor(x.shape, "bf16"), tensor(bias.shape, "f32")
    program = f"""
    func.func @main(%x: {t}, %bias: {c}) -> {t} {{
      %r:4 = norm.batch_norm %x bias(%bias : {c}) : {t}
      return %r#0 : {t}
    }}"""
    assert_rounded(harness.run(program, [x, bias], check=False).outputs[0][1], bias)


@pytest.mark.parametrize("element", ELEMENTS)
@pytest.mark.parametrize(
    ("shape", "axis", "bits", "dynamic"),
    [
        ((3, 17, 1000), 1, 256, False),
        ((3, 17, 1000), 1, 512, True),
        ((2, 3, 30008), 1, 128, False),
        ((1500, 72), 1, 512, False),
        ((1500, 72), 1, 256, True),
        ((1503, 24), 1, 256, False),
        ((7, 4104), 1, 512, False),
        ((35, 40, 56), 1, 256, True),
    ],
)
def test_streaming_stores_at_each_vector_width(element, shape, axis, bits, dynamic):
    x = np.random.default_rng(0).normal(5, 2, shape).astype(ELEMENTS[element])
    program = batch_norm(shape, axis, element, dynamic)
    fusions = scheduled(program, f"vector-bits={bits} cache-bytes=1000")
    result = harness.run(fusions, [x], check=False)
    assert "streaming = true" in str(result.report["kernels"])
    check(result.outputs, x, axis)


def group_norm(element):
    x, c, statistic = tensor("???", element), tensor("?", "f32"), tensor("?8", "f32")
    return f"""
    func.func @main(%x: {x}, %scale: {c}) -> ({x}, {statistic}, {statistic}) {{
      %r:3 = norm.group_norm %x groups(8) scale(%scale : {c}) channel_axis(2) : {x}
      return %r#0, %r#1, %r#2 : {x}, {statistic}, {statistic}
    }}"""


@pytest.mark.parametrize(
    ("element", "bits"), [("f32", 256), ("bf16", 256), ("bf16", 512), ("f16", 128)]
)
def test_a_dynamic_span_of_any_length(element, bits):
    options = f"vector-bits={bits} cache-bytes=100000"
    images, groups = (
        norm_mlir.compile(scheduled(program, options)).main
        for program in (batch_norm((1, 600, 1), 1, element, True), group_norm(element))
    )
    random = np.random.default_rng(0)
    for span in (0, 1, 2, 3, 10, 16, 24, 49, 63, 64, 65, 127, 128, 129):
        x = random.normal(5, 2, (9, 600, span)).astype(ELEMENTS[element])
        check(images(x), x, 1)
        for samples, pixels in ((17, 20), (1, 301), (2, 0)):
            x = random.normal(5, 2, (samples, pixels, 8 * span)).astype(x.dtype)
            scale = random.normal(size=8 * span).astype("f4")
            expected = contract.group_norm(x, 8, scale, channel_axis=2)
            contract.check(expected, groups(x, scale))


@pytest.mark.parametrize(("span", "layout"), [(10, "columns"), (129, "rows")])
def test_only_a_short_dynamic_span_takes_columns(span, layout):
    x = np.random.default_rng(0).normal(5, 2, (2, 50, 8 * span)).astype("f4")
    result = harness.run(group_norm("f32"), [x, np.ones(8 * span, "f4")])
    [kernel] = result.report["kernels"]
    assert f"layout = {layout}" in kernel["schedule"]


@pytest.mark.parametrize("element", ["bf16", "f16"])
def test_each_length_of_a_last_vector(element):
    x = tensor("??", element)
    program = f"""
    func.func @main(%x: {x}) -> {x} {{
      %r:4 = norm.batch_norm %x : {x}
      return %r#0 : {x}
    }}"""
    normalize = norm_mlir.compile(program).main
    for channels in range(1, 66):
        x = np.random.default_rng(0).normal(5, 2, (7, channels))
        x = x.astype(ELEMENTS[element])
        check([normalize(x)], x, 1)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("level", [1e4, 3e17])
def test_a_bad_guess_of_the_mean_costs_no_accuracy(dynamic, level):
    """Channel c has outliers in every place that is c modulo 1000, so some channels
    have them where the kernel takes its samples."""
    x = np.random.default_rng(0).normal(0, 1, (1, 1000, 4000)).astype(np.float32)
    for channel in range(1000):
        x[0, channel, channel::1000] = level
    program = batch_norm(x.shape, 1, "f32", dynamic)
    check(harness.run(program, [x], check=False).outputs, x, 1)


@pytest.mark.parametrize("first", [1, 4, 16])
def test_outliers_in_the_first_rows_of_columns(first):
    x = np.random.default_rng(0).normal(0, 1, (5000, 24)).astype(np.float32)
    x[:first] += 1e5
    check(harness.run(batch_norm(x.shape, 1, "f32"), [x], check=False).outputs, x, 1)


def test_fast_math_gives_the_same_bits_on_any_number_of_threads(monkeypatch):
    program = """
    !t = tensor<24x1027xf32>
    func.func @main(%x: !t, %z: !t) -> !t {
      %y:3 = norm.layer_norm %x : !t
      %square = arith.mulf %z, %z fastmath<fast> : !t
      %sum = arith.addf %y#0, %square fastmath<fast> : !t
      %ratio = arith.divf %sum, %x fastmath<fast> : !t
      return %ratio : !t
    }"""
    inputs = list(np.random.default_rng(0).normal(size=(2, 24, 1027)).astype("f4"))
    results = []
    for threads in ("1", "5"):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        results.append(harness.run(program, inputs, check=False).outputs[0])
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("threads", ["1", "3"])
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("shape", [(4000, 40), (9, 2, 9000)])
def test_the_stages_of_split_share_a_launch(monkeypatch, shape, dynamic, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    x = np.random.default_rng(0).normal(3, 2, shape).astype("f4")
    result = harness.run(batch_norm(shape, 1, "f32", dynamic), [x], check=False)
    check(result.outputs, x, 1)
    [kernel] = result.report["kernels"]
    assert "kind = split" in kernel["schedule"]


@pytest.mark.parametrize("element", ["f32", "bf16"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((37, 256), [1]),
        # A band of 512 bf16 values, and then less than a vector.
        ((37, 517), [1]),
        ((37, 5), [1]),
        ((5, 33, 301), [0, 2]),
        ((2, 40, 9001), [1]),
        ((17, 70_001), [1]),
    ],
    ids=str,
)
def test_a_costly_value_waits_between_the_passes(shape, axes, element):
    x, wide = tensor(shape, element), tensor(shape, "f32")
    kept = [axis for axis in range(len(shape)) if axis not in axes]

    def convert(op, name, source, types):
        if element == "f32":
            return f"%{name} = tensor.cast %{source} : {x} to {x}"
        return f"%{name} = arith.{op} %{source} : {' to '.join(types)}"

    program = f"""
    func.func @main(%x: {x}) -> {x} {{
      {convert("extf", "wide", "x", [x, wide])}
      %t = math.tanh %wide : {wide}
      %r:4 = norm.batch_norm %t feature_axes({kept}) : {wide}
      {convert("truncf", "y", "r#0", [wide, x])}
      return %y : {x}
    }}"""
    data = np.random.default_rng(0).normal(0, 1, shape).astype(ELEMENTS[element])
    (y,) = harness.run(
        program, [data.astype("f4")], options=["--schedule=cache"]
    ).outputs
    t, over = np.tanh(data.astype("f8")), {"axis": tuple(axes), "keepdims": True}
    wanted = (t - t.mean(**over)) / np.sqrt(t.var(**over) + 1e-5)
    np.testing.assert_allclose(y, wanted, rtol=2**-8 * (element != "f32"), atol=1e-4)
