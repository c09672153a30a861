"""--convert-norm-to-linalg meets the accuracy contract as naive loops."""

import harness
import numpy as np
import pytest
import stock
from ml_dtypes import bfloat16 as bf16
from norm_mlir.testing import contract

f16, f32, f64 = np.float16, np.float32, np.float64
NAMES = {
    f16: "f16",
    bf16: "bf16",
    f32: "f32",
    f64: "f64",
    np.int64: "i64",
    np.bool: "i1",
}
CONVERT = "--convert-norm-to-linalg"
WITHOUT_F64 = f"{CONVERT}=accumulate-in-f64=false"

# One of each way to accumulate: in a wider type, and pairwise in f32 and in f64.
accumulators = pytest.mark.parametrize(
    ("dtype", "lowering"),
    [(f32, CONVERT), (f32, WITHOUT_F64), (f64, CONVERT)],
    ids=["f32", "f32-without-f64", "f64"],
)
shapes = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])


def normal(shape, dtype=f32, mean=0.0, std=1.0, seed=0):
    return np.asarray(np.random.default_rng(seed).normal(mean, std, shape), dtype)


def tensor(shape, dtype):
    return f"tensor<{''.join(f'{n}x' for n in shape)}{NAMES[np.dtype(dtype).type]}>"


def execute(op, inputs, results, lowering=CONVERT, dynamic=False, passes=()):
    """Runs one op, in whose text `%x` is an input and `{x}` is its type.

    `results` are shapes and element types. `dynamic` hides all sizes, or those
    of the inputs that it names; the results' sizes follow those of `x`.
    """

    def type_of(shape, dtype, name="x"):
        is_dynamic = dynamic if isinstance(dynamic, bool) else name in dynamic
        hidden = [n if isinstance(n, str) else "?" for n in shape]
        return tensor(hidden if is_dynamic else shape, dtype)

    types = {name: type_of(a.shape, a.dtype, name) for name, a in inputs.items()}
    returned = ", ".join(type_of(*result) for result in results)
    program = f"""
    func.func @main({", ".join(f"%{n}: {t}" for n, t in types.items())})
        -> ({returned}) {{
      %r:{len(results)} = {op.format(**types)}
      return {", ".join(f"%r#{i}" for i in range(len(results)))} : {returned}
    }}"""
    lowered = harness.command("norm-opt", lowering, stdin=program)
    assert lowered.returncode == 0, lowered.stderr
    kinds = [(np.dtype(dtype), len(shape)) for shape, dtype in results]
    return stock.run(lowered.stdout, list(inputs.values()), kinds, passes)


def check(op, x, groups=None, *, lowering=CONVERT, dynamic=False, passes=(), **clauses):
    """Runs a normalization against the contract, and returns its results."""
    text, inputs, arguments = f"norm.{op} %x", {"x": x}, [x]
    if groups is not None:
        text += f" groups({groups})"
        arguments.append(groups)
    for name, value in clauses.items():
        if isinstance(value, np.ndarray):
            inputs[name] = value
            value = f"%{name} : {{{name}}}"
        text += f" {name}({value:e})" if name == "epsilon" else f" {name}({value})"

    expected = getattr(contract, op)(*arguments, **clauses)
    results = [(e.value.shape, e.dtype) for e in expected]
    if groups is not None:
        results[1:] = [((len(x), str(groups)), expected[1].dtype)] * 2
    actual = execute(text + " : {x}", inputs, results, lowering, dynamic, passes)
    contract.check(expected, actual)
    return actual


@shapes
@pytest.mark.parametrize("dtype", [f16, bf16, f32, f64])
def test_each_type(dtype, dynamic):
    x = normal((3, 6, 5, 7), dtype, mean=2)
    affine = {"scale": normal(6, bf16, seed=1), "bias": normal(6, f64, seed=2)}
    given = {"mean": normal(6, f16), "variance": normal(6, f64) ** 2}
    check("batch_norm", x, **affine, dynamic=dynamic)
    check("group_norm", x, 3, **affine, dynamic=dynamic)
    check("batch_norm_inference", x, **given, **affine, dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [["x"], ["scale"], ["x", "bias"]], ids=str)
def test_static_and_dynamic_sizes_mix(dynamic):
    x, affine = normal((3, 6, 5)), {"scale": normal(6), "bias": normal(6, seed=1)}
    check("batch_norm", x, **affine, dynamic=dynamic)
    check("group_norm", x, 2, **affine, dynamic=dynamic)


@accumulators
@pytest.mark.parametrize("axes", [[], [0], [2], [0, 2], [1, 2], [0, 1, 2]], ids=str)
def test_feature_axes(dtype, lowering, axes):
    x = normal((37, 5, 41), dtype)
    scale = normal([x.shape[axis] for axis in axes], seed=1)
    check("batch_norm", x, scale=scale, feature_axes=axes, lowering=lowering)


@accumulators
def test_rank_zero(dtype, lowering):
    x, bias = np.array(7, dtype), np.array(0.3, f32)
    check("batch_norm", x, bias=bias, feature_axes=[], lowering=lowering)


@shapes
@pytest.mark.parametrize(
    ("shape", "groups", "axis"),
    [
        ((1, 12, 5, 5), 3, 1),
        ((2, 9, 10, 65), 13, 3),
        ((7, 27), 27, 1),
        ((0, 4, 3), 2, 1),
    ],
)
def test_group_layouts(shape, groups, axis, dynamic):
    x, bias = normal(shape, f16), normal(shape[axis])
    check("group_norm", x, groups, bias=bias, channel_axis=axis, dynamic=dynamic)


def test_known_values():
    y, mean, variance = check("group_norm", f32([[1, 3, 5, 7]]), 1)
    np.testing.assert_allclose(y, [[-1.3416, -0.4472, 0.4472, 1.3416]], atol=1e-4)
    assert (mean.item(), variance.item()) == (4, 5)


def hard_channels(dtype, m):
    """Channels that have broken other implementations."""
    noise = normal(m, f64)
    first = np.arange(m) == 0
    one_up = np.nextafter(dtype(1e10), dtype(np.inf))
    channels = [
        100 + 0.01 * noise,
        1e4 + noise,
        np.sort(1e4 + noise),
        np.where(first, 0, 1e4 + noise),
        np.where(first, 1e6, noise),
        np.where(first, 1e6, 0.1),
        np.where(first, one_up, 1e10),
        np.where(first, 1e10, one_up),
        np.where(first, np.inf, noise),
        np.where(first, np.nan, noise),
        *(np.full(m, c) for c in (255.1, 1e10, -np.finfo(dtype).max)),
    ]
    return np.stack(channels, axis=1).astype(dtype)


@accumulators
@pytest.mark.parametrize("mode", ["add", "max"])
@pytest.mark.parametrize("m", [1, 2, 32, 33, 65, 1000, 200_003])
def test_hard_channels(dtype, lowering, mode, m):
    x = hard_channels(dtype, m)
    bias = np.full(x.shape[1], 0.3, dtype)
    check(
        "batch_norm", x, bias=bias, epsilon_mode=mode, lowering=lowering, dynamic=True
    )


@accumulators
def test_hard_channels_with_reductions_reordered(dtype, lowering):
    passes = [
        "--transform-preload-library=transform-library-paths="
        f"{harness.ROOT}/test/Integration/Inputs/split-reductions.mlir",
        "--transform-interpreter",
    ]
    check("batch_norm", hard_channels(dtype, 1000), lowering=lowering, passes=passes)


@accumulators
def test_long_sorted_group(dtype, lowering):
    x = np.sort(normal(3_000_000, dtype, mean=1e4)).reshape(1, 2, -1)
    check("group_norm", x, 1, lowering=lowering)


@pytest.mark.parametrize("lowering", [CONVERT, WITHOUT_F64])
def test_half_neither_overflows_nor_miscounts(lowering):
    x = np.resize(f16([300, -300]), (2, 1, 512, 512))
    y, _, variance, count = check("batch_norm", x, lowering=lowering)
    assert (variance.item(), count) == (90000, x.size)
    assert np.array_equal(y, np.sign(x))


@accumulators
@shapes
@pytest.mark.parametrize("shape", [(0, 3, 40), (40, 3, 0), (40, 0, 2)], ids=str)
def test_empty(dtype, lowering, dynamic, shape):
    check("batch_norm", np.zeros(shape, dtype), lowering=lowering, dynamic=dynamic)


def test_inference_at_a_large_mean():
    given = {"mean": f32([1e15]), "variance": f32([0]), "bias": f32([0.3])}
    (y,) = check("batch_norm_inference", np.full((2, 1), 1e15, f32), **given)
    assert np.all(y == f32(0.3))


@pytest.mark.parametrize("mode", ["add", "max"])
def test_epsilon(mode):
    given = {"mean": f32([0, 0, 0]), "variance": f32([1, 9, np.nan])}
    x = np.ones((1, 3), f32)
    (y,) = check("batch_norm_inference", x, **given, epsilon=4.0, epsilon_mode=mode)
    guarded = {"add": [5, 13, np.nan], "max": [4, 9, np.nan]}[mode]
    np.testing.assert_allclose(y[0], 1 / np.sqrt(guarded), rtol=1e-6)


def update(rm, rv, mean, var, count, f, unbiased):
    inputs = {"rm": rm, "rv": rv, "mean": mean, "var": var}
    inputs |= {"count": np.array(count), "f": np.array(f)}
    op = (
        """norm.update_running running(%rm, %rv : {rm}, {rv})
        batch(%mean, %var, %count : {mean}) factor(%f : {f})"""
        + " unbiased" * unbiased
    )
    actual = execute(op, inputs, [(a.shape, a.dtype) for a in (rm, rv)], dynamic=True)
    contract.check(contract.update_running(*inputs.values(), unbiased=unbiased), actual)
    return actual


@pytest.mark.parametrize("unbiased", [False, True])
@pytest.mark.parametrize("count", [0, 1, 2, 70_000, 2**24 + 1, 2**40])
@pytest.mark.parametrize(
    ("rm", "rv", "batch"), [(f32, f32, f32), (f16, bf16, f32), (f64, f32, f16)]
)
def test_update_running(rm, rv, batch, count, unbiased):
    running = normal(50, rm), normal(50, rv, seed=1) ** 2
    mean, var = normal(50, batch, seed=2), normal(50, batch, seed=3) ** 2
    update(*running, mean, var, count, f32(0.1), unbiased)


def test_update_running_known_values():
    mean, var = update(f32([0]), f32([1]), f32([3]), f32([3.5]), 4, f32(0.1), True)
    np.testing.assert_allclose([mean, var], [[0.3], [1.3667]], atol=1e-4)


def test_update_running_ignores_an_empty_batch():
    nan = f32([np.nan])
    mean, var = update(f32([2]), f32([3]), nan, nan, 0, f32(0.1), True)
    assert (mean.item(), var.item()) == (2, 3)


def check_moments(x, keep, **how):
    """norm.moments over the rows of `x` that `keep` selects; the others hold NaN."""
    op, inputs, rows = "norm.moments %x axes([0])", {"x": x}, x
    if keep is not None:
        op += " mask(%keep : {keep})"
        inputs = {"x": np.where(keep[:, None], x, x.dtype.type(np.nan)), "keep": keep}
        rows = x[keep]
    results = [((), np.int64)] + [(x.shape[1:], x.dtype)] * 2
    count, mean, m2 = execute(op + " : {x}", inputs, results, **how)
    variance = m2.astype(np.longdouble) / max(count, 1)
    contract.check(contract.batch_norm(rows)[1:], [mean, variance, count])


@accumulators
@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 1])
def test_masked_moments(dtype, lowering, kept):
    keep = np.random.default_rng(0).random(1000) < kept
    check_moments(hard_channels(dtype, 1000), keep, lowering=lowering, dynamic=True)


@pytest.mark.parametrize("dtype", [f32, f64])
@pytest.mark.parametrize(
    ("rows", "prefix"), [(1, None), (7, None), (64, None), (64, 0), (64, 1), (64, 37)]
)
def test_tile_moments(dtype, rows, prefix):
    keep = None if prefix is None else np.arange(rows) < prefix
    check_moments(hard_channels(dtype, rows), keep, lowering="--test-tile-moments")
