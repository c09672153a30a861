"""Inputs that have broken other implementations, on the CPU and the simulator.

`Layer.run` holds every result to the accuracy contract, and asserts that the layer's
schedule is the one that ran. The tests add what is known exactly.
Tensors of more than 2**31 elements are in test_huge_inputs.py.
"""

import harness
import ml_dtypes
import numpy as np
import pytest
from layers import (
    ANY_SIZE,
    AUTOMATIC,
    ON_CHIP,
    SCHEDULES,
    Layer,
    Schedule,
    cover,
    noise,
    product,
)
from norm_mlir.testing import contract

BATCH_NORMS = ("batch", "sync")
HALVES = ("f16", "bf16")
FULL = pytest.mark.full

on_targets = pytest.mark.parametrize("target", harness.TARGETS)


def each(layers, quick=None):
    """All but the `quick` ones are for a full run."""
    cases = [
        pytest.param(twin, marks=() if layer in (quick or layers) else FULL)
        for layer in layers
        for twin in layer.with_gpu()
    ]
    return pytest.mark.parametrize("layer", cases, ids=str)


def each_pair(*schedules, **traits):
    return each(cover(product(*schedules, **traits)))


def each_shape(shapes, layers):
    """Deals `layers` out among `shapes`; the other pairings are for a full run."""
    cases = [
        pytest.param(
            twin,
            shape,
            groups,
            id=f"{twin}-{'x'.join(map(str, shape))}",
            marks=() if (i + j) % len(shapes) == 0 else FULL,
        )
        for i, layer in enumerate(layers)
        for j, (shape, groups) in enumerate(shapes)
        for twin in layer.with_gpu()
    ]
    return pytest.mark.parametrize(("layer", "shape", "groups"), cases)


def affine(channels):
    return {"scale": noise(channels, seed=1), "bias": noise(channels, seed=2)}


def put(values, index, value):
    values = values.copy()
    values[index] = value
    return values


def from_rows(layer, rows, runs=8):
    """An x and its groups, in which each statistic has the values of one row."""
    blocks = np.reshape(rows, (len(rows), runs, -1))
    if layer.op == "group":
        return blocks.reshape(2, len(rows) // 2 * runs, -1), len(rows) // 2
    return blocks.swapaxes(0, 1), 1


def to_rows(layer, outputs):
    y = outputs.y if layer.op == "group" else outputs.y.swapaxes(0, 1)
    return y.reshape(outputs.mean.size, -1)


def get_row_length(layer):
    """A length that suits the schedule, and leaves its last tile partly filled."""
    lengths = {"subgroup": 64, "registers": 448, "shared": 3264}
    return lengths.get(layer.schedule.kind, 10_304)


def get_noise(layer):
    return from_rows(layer, 3 + noise(16, get_row_length(layer)))


# Hard values


def get_hard_rows(dtype, m):
    info = ml_dtypes.finfo(dtype)
    largest, n = float(info.max), noise(m)
    large, spike = min(1e10, largest), min(1e6, largest)
    below = float(np.nextafter(dtype.type(large), dtype.type(0)))
    signs = np.resize([1, -1], m)
    # There are 32, which a warp can share out. Constants lie between spoiled rows.
    return {
        "cancellation at 100": 100 + 0.01 * n,
        "cancellation at 1e4": 1e4 + n,
        "cancellation at -1e4": -1e4 + n,
        "cancellation to the last bits": 0.125 / float(info.eps) + n,
        "cancellation of tiny values": 1e-3 + 1e-6 * n,
        "one bit apart, in turn": np.resize([large, below], m),
        "one bit apart, first": put(np.full(m, large), 0, below),
        "one bit apart, last": put(np.full(m, large), -1, below),
        "low outlier first": put(1e4 + n, 0, 0),
        "high outlier first": put(n, 0, spike),
        "high outlier last": put(n, -1, spike),
        "outlier before equal values": put(np.full(m, 0.1), 0, spike),
        "outlier first in every tile": put(n, slice(None, None, 64), spike),
        "sorted": np.sort(1e4 + n),
        "sorted downwards": -np.sort(1e4 + n),
        "a step": 1e4 + np.sort(signs),
        "every magnitude": signs * np.geomspace(1e-4, large, m),
        "a wide spread": min(1e14, largest / 8) * n,
        "far below epsilon": 1e-6 * n,
        "squares overflow a half": 300 * signs,
        "differences overflow a half": 6e4 * np.sort(signs),
        "infinity first": put(n, 0, np.inf),
        "constant 255.1": np.full(m, 255.1),
        "infinity last": put(n, -1, -np.inf),
        "constant 1e10": np.full(m, large),
        "both infinities": put(n, [1, m // 2], [np.inf, -np.inf]),
        "constant at the limit": np.full(m, -largest),
        "NaN": put(n, m // 3, np.nan),
        "constant 0": np.zeros(m),
        "nothing but infinity": np.full(m, np.inf),
        "constant 1e-3": np.full(m, 1e-3),
        "NaN first": put(n, 0, np.nan),
    }


@each(product(), quick=cover(product(), together=3))
def test_cancellation_constants_outliers_and_infinities(layer):
    rows = get_hard_rows(layer.dtype, get_row_length(layer))
    outputs = layer.run(*from_rows(layer, list(rows.values())), bias=0.3)

    results = outputs.mean.flat, outputs.variance.flat, to_rows(layer, outputs)
    for (name, row), mean, variance, y in zip(rows.items(), *results, strict=True):
        if name.startswith("constant"):
            assert (mean, variance) == (layer.dtype.type(row[0]), 0), name
            assert np.all(y == layer.dtype.type(0.3)), name


@each_pair()
def test_one_infinity_changes_no_other_statistic(layer):
    rows = noise(16, get_row_length(layer))
    clean, spoiled = (
        layer.run(*from_rows(layer, r)) for r in (rows, put(rows, (5, 0), np.inf))
    )
    others = np.arange(len(rows)) != 5
    for before, after in [
        (to_rows(layer, clean), to_rows(layer, spoiled)),
        (clean.mean.ravel(), spoiled.mean.ravel()),
        (clean.variance.ravel(), spoiled.variance.ravel()),
    ]:
        assert before[others].tobytes() == after[others].tobytes()
        assert not np.isfinite(after[5]).any()


@on_targets
@pytest.mark.parametrize("length", [5, 3000])
def test_an_infinity_in_rms_norm_leaves_the_bias_beside_it(target, length):
    rows, bias = f"tensor<2x{length}xf32>", f"tensor<{length}xf32>"
    program = f"""
    func.func @main(%x: {rows}, %bias: {bias}) -> ({rows}, tensor<2xf32>) {{
      %y, %square = norm.rms_norm %x first_axis(1) bias(%bias : {bias}) : {rows}
      return %y, %square : {rows}, tensor<2xf32>
    }}"""
    x = np.ones((2, length), np.float32)
    x[:, 0] = -np.inf, np.nan
    y, square = harness.run(program, [x, np.full(length, 3, "f4")], target).outputs
    np.testing.assert_array_equal(square, [np.inf, np.nan])
    np.testing.assert_array_equal(y[0], [np.nan] + [3] * (length - 1))
    assert np.isnan(y[1]).all()


@on_targets
@pytest.mark.parametrize(
    ("element", "sizes", "shape", "axis"),
    [
        ("f32", "2x8x160", (2, 8, 160), 1),
        ("f32", "?x?x?", (2, 7, 9), 2),
        ("f64", "?x?x?", (2, 8, 160), 1),
        ("bf16", "2x7x32", (2, 7, 32), 2),
        ("f16", "?x3x5", (2, 3, 5), 1),
    ],
)
def test_inference_at_a_large_mean(target, element, sizes, shape, axis):
    dtype = Layer(Schedule(target), "batch", "first", "static", element).dtype
    wide = contract.statistics_type(dtype)
    x = np.full(shape, min(1e15, float(ml_dtypes.finfo(dtype).max)), dtype)
    given = [np.full(shape[axis], value, wide) for value in (x.flat[0], 0, 0.3)]
    program = f"""
    !x = tensor<{sizes}x{element}>
    !c = tensor<{shape[axis]}xf{wide.itemsize * 8}>
    func.func @main(%x: !x, %mean: !c, %var: !c, %bias: !c) -> !x {{
      %y = norm.batch_norm_inference %x mean(%mean : !c) variance(%var : !c)
          bias(%bias : !c) feature_axes([{axis}]) : !x
      return %y : !x
    }}"""
    (y,) = harness.run(program, [x, *given], target).outputs
    assert y.shape == shape
    assert np.all(y == dtype.type(0.3))


@each_pair(ANY_SIZE, types=["f32"])
def test_outlier_before_a_million_values(layer):
    signs = np.sign(noise(1_000_001))
    rows = [put(1e4 + signs, 0, 0), put(signs, 0, 1e6)]
    layer.run(*from_rows(layer, rows, runs=101))


@each_pair(ANY_SIZE, ops=["group"], sizes=["static", "dynamic"], types=["f32"])
@pytest.mark.parametrize("m", [1_000_000, pytest.param(30_000_000, marks=FULL)])
def test_long_sorted_sums(layer, m):
    layer.run(np.sort(1e4 + noise(2, m)).reshape(1, 16, -1), groups=2)


@each_pair(ANY_SIZE, types=HALVES)
def test_half_overflow(layer):
    x = np.resize([300.0, -300.0], (2, 1, 512, 512))
    x = np.random.default_rng(0).permuted(x, axis=3)
    outputs = layer.run(x)
    assert np.all(outputs.variance == 90000)
    assert np.array_equal(outputs.y, np.sign(x))


def check_count(layer, shape):
    m = shape[0] * shape[2]
    outputs = layer.run(noise(*shape), factor=1)
    assert outputs.count == m
    unbiased = outputs.variance.astype(np.float64) * m / (m - 1)
    np.testing.assert_allclose(outputs.running_variance, unbiased, rtol=2**-22)


@each_pair(ANY_SIZE, ops=BATCH_NORMS, types=HALVES)
def test_count_past_the_largest_half(layer):
    check_count(layer, (7, 2, 10_001))


@FULL
@each_pair(ANY_SIZE, ops=BATCH_NORMS, layouts=["first"], types=["bf16"])
def test_count_past_the_integers_of_f32(layer):
    check_count(layer, (97, 1, (2**24 + 1) // 97))


# Hard shapes


def fits_odd_sizes(layer):
    """Whether the schedule can be demanded of any small tensor.

    With sizes unknown, a GPU keeps only whole vectors on chip. A warp cannot hold
    every strip of columns, but it is the compiler's first choice where it can.
    """
    if layer.schedule not in ON_CHIP:
        return True
    return layer.sizes == "static" and layer.schedule.kind != "subgroup"


ODD_LAYERS = cover(product(AUTOMATIC + SCHEDULES, where=fits_odd_sizes))


@each(ODD_LAYERS)
def test_one_value(layer):
    x = 100 * noise(7 if layer.op == "group" else 1, 27)
    parameters = affine(27)
    outputs = layer.run(x, groups=27, factor=1, **parameters)
    bias = parameters["bias"].astype(outputs.mean.dtype).astype(layer.dtype)
    assert np.all(outputs.y == bias)
    assert np.array_equal(outputs.mean.ravel(), x.astype(layer.dtype).ravel())
    assert np.all(outputs.variance == 0)
    if layer.op != "group":
        assert outputs.count == 1
        assert np.all(outputs.running_variance == 0)


@each_shape([((0, 8, 16), 2), ((3, 8, 0), 2), ((3, 0, 16), 1)], ODD_LAYERS)
def test_empty(layer, shape, groups):
    outputs = layer.run(np.zeros(shape), groups, **affine(shape[1]))
    assert outputs.y.shape == shape
    assert not outputs.mean.any() and not outputs.variance.any()
    if layer.op != "group":
        assert np.all(outputs.running_mean == 0.5)
        assert np.all(outputs.running_variance == 1)


@each_shape([((1, 12, 5, 5), 3), ((3, 30, 7), 3), ((2, 7, 1, 3), 7)], ODD_LAYERS)
def test_small_odd_sizes(layer, shape, groups):
    layer.run(noise(*shape), groups, **affine(shape[1]))


@each_shape(
    [((1, 65, 100, 100), 13), ((3, 33, 1031), 3)], cover(product(AUTOMATIC + ANY_SIZE))
)
def test_large_odd_sizes(layer, shape, groups):
    layer.run(noise(*shape), groups, **affine(shape[1]))


@on_targets
@pytest.mark.parametrize(
    ("layout", "element", "shape", "groups"),
    [("last", "f32", (1, 65, 100, 100), 5), ("first", "f16", (1, 12, 5, 5), 3)],
)
@pytest.mark.parametrize("op", ["batch", "group"])
def test_odd_sizes_known_to_break_others(target, op, layout, element, shape, groups):
    Layer(Schedule(target), op, layout, "static", element).run(noise(*shape), groups)


@each_shape(
    [((1, 6, 1, 9, 1), 2), ((5, 1, 1, 8), 1), ((4, 6, 1, 1), 3), ((1, 1, 1), 1)],
    ODD_LAYERS,
)
def test_axes_of_size_one(layer, shape, groups):
    layer.run(noise(*shape), groups, **affine(shape[1]))


@each_pair(AUTOMATIC + SCHEDULES, ops=["group"], where=fits_odd_sizes)
def test_one_group(layer):
    outputs = layer.run(np.reshape([1, 3, 5, 7], (1, 2, 2)), groups=1)
    assert (outputs.mean.item(), outputs.variance.item()) == (4, 5)
    rounding = float(ml_dtypes.finfo(layer.dtype).eps) / 2
    np.testing.assert_allclose(
        outputs.y.ravel(), [-1.3416, -0.4472, 0.4472, 1.3416], atol=5e-5 + rounding
    )


@each_shape(
    [((65_537, 4, 2), 2), ((2, 65_540, 2), 32_770)],
    cover(product(AUTOMATIC + ANY_SIZE[1:])),
)
def test_grid_limits(layer, shape, groups):
    layer.run(noise(*shape), groups, **affine(shape[1]))


@FULL
@each_pair(AUTOMATIC, ops=["batch", "group"], sizes=["any_batch"], types=["f32"])
def test_grid_limits_with_many_elements(layer):
    layer.run(noise(76_559, 32, 20), groups=8)


# Buffers


@each_pair(AUTOMATIC + ANY_SIZE)
def test_buffers_off_a_16_byte_boundary(layer):
    x, groups = get_noise(layer)
    layer.run(x, groups, options=["--misalign"], **affine(x.shape[1]))


VIEWS = {
    "slice": (
        lambda a: a[1:4, 1:7, 1:21],
        "tensor.extract_slice %a[1, 1, 1] [3, 6, 20] [1, 1, 1] : !a to !x",
        (4, 8, 23),
    ),
    "steps": (
        lambda a: a[::2, :, 1::3],
        "tensor.extract_slice %a[0, 0, 1] [3, 6, 20] [2, 1, 3] : !a to !x",
        (5, 6, 60),
    ),
    "broadcast": (
        lambda a: np.broadcast_to(a, (3, 6, 20)),
        "linalg.broadcast ins(%a : !a) outs(%empty : !x) dimensions = [0]",
        (6, 20),
    ),
    "transposed": (
        lambda a: a.transpose(0, 2, 1),
        "linalg.transpose ins(%a : !a) outs(%empty : !x) permutation = [0, 2, 1]",
        (3, 20, 6),
    ),
}


@on_targets
@pytest.mark.parametrize("view", VIEWS)
def test_views_that_the_program_takes(target, view):
    take, op, shape = VIEWS[view]
    program = f"""
    !a = tensor<{"x".join(map(str, shape))}xf32>
    !x = tensor<3x6x20xf32>
    func.func @main(%a: !a) -> (!x, !x, !a) {{
      %empty = tensor.empty() : !x
      %x = {op}
      %batch:4 = norm.batch_norm %x : !x
      %group:3 = norm.group_norm %x groups(2) : !x
      return %batch#0, %group#0, %a : !x, !x, !a
    }}"""
    a = noise(*shape).astype(np.float32)
    # The reference interpreter takes no slices.
    *ys, after = harness.run(program, [a], target, check=False).outputs
    x = take(a)
    contract.check([contract.batch_norm(x)[0], contract.group_norm(x, 2)[0]], ys)
    assert np.array_equal(after, a)


@each_pair()
def test_in_place(layer):
    x, groups = get_noise(layer)
    # The arguments are x, scale, bias and the running statistics.
    pairs = ["0:0"] if layer.op == "group" else ["0:0", "4:3", "5:4"]
    apart, in_place = (
        layer.run(x, groups, options=options, **affine(x.shape[1]))
        for options in ([], [f"--in-place={pair}" for pair in pairs])
    )
    assert in_place.get_bits() == apart.get_bits()


@each_pair(AUTOMATIC)
def test_in_place_at_odd_sizes_and_addresses(layer):
    layer.run(noise(3, 15, 1031), 3, options=["--in-place=0:0", "--misalign"])


# Ranks


def run_on_ranks(layer, shards, **parameters):
    """Returns the first rank's outputs, once all ranks' statistics are the same."""
    first, *others = layer.run_on_ranks(shards, **parameters)
    for other in others:
        assert other.get_bits()[1:] == first.get_bits()[1:]
    return first


@each_pair(AUTOMATIC, ops=["sync"], layouts=["first"], sizes=["any_batch"])
def test_uneven_ranks(layer):
    outputs = run_on_ranks(layer, [np.array([[1]]), np.array([[2], [3], [6]])])
    assert (outputs.mean, outputs.count) == (3, 4)
    # The second rank's own mean, 11/3, is rounded before the merge.
    assert outputs.variance.item() == pytest.approx(3.5, rel=2**-23)
    assert outputs.running_variance.item() == pytest.approx(1.3667, abs=5e-5)


@each_pair(ops=["sync"], sizes=["any_batch", "dynamic"], types=["f32", "f64"])
def test_hard_values_on_uneven_and_empty_ranks(layer):
    rows = get_hard_rows(layer.dtype, get_row_length(layer))
    x, _ = from_rows(layer, list(rows.values()))
    run_on_ranks(layer, np.split(x, [1, 1]), bias=0.3)


@each_pair(AUTOMATIC, ops=["sync"], sizes=["any_batch"], types=["bf16", "f64"])
def test_the_first_rank_is_empty(layer):
    shards = [100 + noise(n, 6, 7) for n in (0, 5)]
    assert run_on_ranks(layer, shards, **affine(6)).count == 35


@each_pair(AUTOMATIC, ops=["sync"], types=["f16", "f64"])
def test_all_ranks_are_empty(layer):
    outputs = run_on_ranks(layer, [np.zeros((0, 6, 7))] * 2, **affine(6))
    assert outputs.count == 0
    assert np.all(outputs.running_mean == 0.5)
    assert np.all(outputs.running_variance == 1)


# The same bits on every run


@each_pair([s for s in SCHEDULES if s.target == "cuda-sim"], sizes=["static"])
def test_same_bits_in_any_order_of_gpu_threads(layer):
    x, groups = get_noise(layer)
    first, second = (layer.run(x, groups, options=[f"--sim-seed={s}"]) for s in (1, 2))
    assert first.get_bits() == second.get_bits()


@each_pair([s for s in AUTOMATIC + ANY_SIZE if s.target == "cpu"])
def test_same_bits_on_any_number_of_cpu_threads(layer, monkeypatch):
    x, groups = from_rows(layer, 3 + noise(4, 100_008))

    def run(threads):
        monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
        return layer.run(x, groups).get_bits()

    assert run(1) == run(5)


# Wrong operands

TOO_SHORT = "has 5 elements on axis 0, but the input has 6 on axis 1"
WRONG_SIZES = {
    "batch_norm %x scale(%p : !p)": f"scale {TOO_SHORT}",
    "sync_batch_norm %x over %world bias(%p : !p)": f"bias {TOO_SHORT}",
    "group_norm %x groups(2) scale(%p : !p)": f"scale {TOO_SHORT}",
    "batch_norm_inference %x mean(%p : !p) variance(%p : !p)": f"mean {TOO_SHORT}",
    "group_norm %x groups(4)": "cannot split 6 channels (axis 1) into 4 groups",
}
WRONG_ATTRIBUTES = {
    "group_norm %x groups(0)": "into 0 groups; use 1 or more",
    "batch_norm %x epsilon(-1.0)": "epsilon is -1.000000e+00; use a finite value of 0",
    "group_norm %x groups(2) epsilon(0x7FF8000000000000)": "epsilon is nan; use a",
}


@on_targets
@pytest.mark.parametrize(
    ("op", "x", "p"),
    [(op, "2x6x3", "5") for op in WRONG_SIZES | WRONG_ATTRIBUTES]
    + [(op, "?x?x?", "?") for op in WRONG_SIZES],
)
def test_wrong_operands(target, op, x, p, tmp_path):
    name = op.split()[0]
    results = {"group_norm": 3, "batch_norm_inference": 1}.get(name, 4)
    program = f"""
    !x = tensor<{x}xf32>
    !p = tensor<{p}xf32>
    func.func @main(%x: !x, %p: !p) -> !x {{
      %world = norm.world
      %y:{results} = norm.{op} : !x
      return %y#0 : !x
    }}"""
    done = harness.command(
        "norm-run",
        "-",
        f"--target={target}",
        "--random-inputs",
        "--shape=0:2x6x3",
        "--shape=1:5",
        "--output=y.npy",
        stdin=program,
        cwd=tmp_path,
    )
    assert done.returncode == 1
    (message,) = done.stderr.splitlines()
    assert f"'norm.{name}' op" in message
    assert (WRONG_SIZES | WRONG_ATTRIBUTES)[op] in message
    assert not any(tmp_path.iterdir())
