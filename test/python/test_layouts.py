"""Layouts, views and calls in place give the results of a contiguous copy."""

import array
import itertools
import tracemalloc

import norm_mlir
import numpy as np
import pytest
from norm_mlir.testing import contract
from numpy.lib.stride_tricks import as_strided
from support import BF16, TARGETS, fuse, lay_out, normal, same_layout

SHAPE = (3, 8, 5)
SCALE, BIAS, MEAN = (normal(8, seed=seed) for seed in (1, 2, 3))
VAR = np.abs(normal(8, seed=4))

# Each op, and what the contract expects of it.
OPS = {
    "batch": (
        lambda x, **options: norm_mlir.batch_norm(x, SCALE, BIAS, **options),
        lambda x: contract.batch_norm(x, SCALE, BIAS),
    ),
    "group": (
        lambda x, **options: norm_mlir.group_norm(x, 2, SCALE, BIAS, **options),
        lambda x: contract.group_norm(x, 2, SCALE, BIAS),
    ),
    "inference": (
        lambda x, **options: [
            norm_mlir.batch_norm_inference(
                x, SCALE, BIAS, mean=MEAN, var=VAR, **options
            )
        ],
        lambda x: contract.batch_norm_inference(x, MEAN, VAR, SCALE, BIAS),
    ),
}
every_op = pytest.mark.parametrize(("op", "expect"), OPS.values(), ids=OPS)
every_target = pytest.mark.parametrize("target", TARGETS)


@pytest.fixture(autouse=True)
def static_kernels():
    norm_mlir.cache_clear()
    with norm_mlir.configure(sizes="static"):
        yield


def shifted(a, offset):
    """A copy that starts `offset` bytes past a 16-byte boundary."""
    memory = np.zeros(a.nbytes + 32, np.uint8)
    start = -memory.ctypes.data % 16 + offset
    copy = memory[start : start + a.nbytes].view(a.dtype).reshape(a.shape)
    copy[...] = a
    return copy


def read_only(a):
    copy = a.copy()
    copy.flags.writeable = False
    return copy


def field(a):
    records = np.zeros(a.shape, [("value", a.dtype), ("tag", "u1")])
    records["value"] = a
    return records["value"]


WRITABLE_VIEWS = {
    "off a 16-byte boundary": lambda a: shifted(a, a.itemsize),
    "unaligned": lambda a: shifted(a, 1),
    "steps": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "negative strides": lambda a: np.flip(np.flip(a).copy()),
    "byte-swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "a field of records": field,
    "column-major": np.asfortranarray,
}
VIEWS = {
    **WRITABLE_VIEWS,
    "read-only": read_only,
    "broadcast": lambda a: np.broadcast_to(a[:1], a.shape),
}


@every_target
@every_op
def test_every_permutation(op, expect, target):
    for order in itertools.permutations(range(3)):
        x = lay_out(normal(SHAPE), order)
        results = op(x, target=target)
        contract.check(expect(x), results)
        assert results[0].strides == x.strides


@every_op
@pytest.mark.parametrize("order", [(0, 2, 3, 1), (3, 2, 1, 0), (2, 0, 1, 3)])
def test_a_permuted_array_is_not_copied(op, expect, order):
    x = lay_out(normal((4, 8, 64, 64)), order)
    expected = expect(x)
    tracemalloc.start()
    results = op(x, out=x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    contract.check(expected, results)
    assert peak < x.nbytes / 4


@every_target
@pytest.mark.parametrize("order", [(0, 2, 3, 1), (3, 2, 1, 0), (3, 0, 1, 2)])
def test_feature_axes_whose_order_changes(order, target):
    x = lay_out(normal((3, 4, 2, 4)), order)
    scale, bias = normal((4, 4), seed=1), normal((4, 4), seed=2).T
    results = norm_mlir.batch_norm(x, scale, bias, feature_axes=(1, -1), target=target)
    contract.check(contract.batch_norm(x, scale, bias, feature_axes=(1, 3)), results)


@every_target
@every_op
def test_strides_of_axes_of_size_one_mean_nothing(op, expect, target):
    x = normal((1, 8, 1, 5))
    for first, third in [(0, 0), (4, 4000), (-12, 3), (20, 20)]:
        odd = as_strided(x, strides=(first, 20, third, 4))
        contract.check(expect(x), op(odd, target=target))
    assert norm_mlir.cache_info().size == 1


@every_target
@every_op
def test_views_of_x_and_the_residual(op, expect, target):
    for make in VIEWS.values():
        x, residual = make(normal(SHAPE)), normal(SHAPE, seed=5)
        for a, b in [(x, residual), (residual, x)]:
            y, *statistics = expect(np.array(a, "f4"))
            # The second call repeats the first without checking it again.
            for _ in range(2):
                results = op(a, residual=b, target=target)
                contract.check([fuse(y, b), *statistics], results)
                assert results[0].dtype == np.float32


@every_target
def test_views_of_parameters(target):
    x = normal(SHAPE)
    for make in VIEWS.values():
        scale, bias = make(SCALE), make(BIAS)
        results = norm_mlir.batch_norm(x, scale, bias, target=target)
        contract.check(contract.batch_norm(x, scale, bias), results)


@every_target
@every_op
def test_views_as_out(op, expect, target):
    x = normal(SHAPE)
    for make in WRITABLE_VIEWS.values():
        for _ in range(2):
            out = make(np.zeros_like(x))
            results = op(x, out=out, target=target)
            assert results[0] is out
            contract.check(expect(x), results)
        inside = make(x.copy())
        contract.check(expect(x), op(inside, out=inside, target=target))


@every_target
@every_op
@pytest.mark.parametrize("shape", [SHAPE, (2, 8, 40_003)])
@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)])
def test_in_place(op, expect, shape, order, target):
    x, residual = (lay_out(normal(shape, BF16, seed), order) for seed in (0, 1))
    apart = op(x, residual=residual, target=target)
    y, *statistics = expect(x)
    contract.check([fuse(y, residual), *statistics], apart)
    for place in (0, 1):
        copies = [x.copy("K"), residual.copy("K")]
        out = copies[place]
        results = op(copies[0], residual=copies[1], out=out, target=target)
        assert results[0] is out
        for result, wanted in zip(results, apart, strict=True):
            np.testing.assert_array_equal(result, wanted)


@every_target
@every_op
def test_out_that_partly_overlaps_x(op, expect, target):
    x = normal(SHAPE)
    # The first shift overlaps nothing, and so leaves a call to repeat.
    for shift in (x.size, 1, -1, 7, -40):
        memory = np.zeros(3 * x.size, "f4")
        source, out = (
            memory[start : start + x.size].reshape(SHAPE)
            for start in (x.size, x.size + shift)
        )
        source[...] = x
        contract.check(expect(x), op(source, out=out, target=target))


@every_target
def test_out_that_overlaps_in_other_ways(target):
    x = normal((6, 6))
    expected = contract.batch_norm(x)
    contract.check(expected, norm_mlir.batch_norm(x, out=x.T, target=target))

    x, out = normal((40, 6)), normal((40, 6), seed=1)
    expected = contract.batch_norm(x, out[0], out[1])
    results = norm_mlir.batch_norm(x, out[0], out[1], out=out, target=target)
    contract.check(expected, results)


@every_target
def test_running_statistics_in_place(target):
    batch = {"mean": MEAN, "var": VAR, "count": 4, "factor": 0.25, "target": target}
    apart = norm_mlir.update_running(SCALE, BIAS, **batch)
    expected = contract.update_running(
        SCALE, BIAS, MEAN, VAR, 4, np.array(0.25, "f4"), unbiased=True
    )
    contract.check(expected, apart)
    columns = np.stack([SCALE, BIAS], axis=1)
    pairs = [
        (make(SCALE.copy()), make(BIAS.copy())) for make in WRITABLE_VIEWS.values()
    ]
    for running in [*pairs, (columns[:, 0], columns[:, 1])]:
        results = norm_mlir.update_running(*running, **batch, in_place=True)
        for result, own, wanted in zip(results, running, apart, strict=True):
            assert result is own
            np.testing.assert_array_equal(own, wanted)


@every_target
@every_op
def test_an_empty_batch(op, expect, target):
    x = np.empty((0, 8, 5), "f4")
    contract.check(expect(x), op(x, target=target))


def test_large_results_start_on_a_cache_line():
    x = lay_out(normal((4, 8, 4096)), (0, 2, 1))
    for _ in range(4):
        y = norm_mlir.batch_norm(x).y
        assert y.ctypes.data % 64 == 0
        assert same_layout(x, y)
        assert y.flags.writeable


def test_other_host_arrays_are_viewed_by_buffer_or_dlpack():
    class Foreign:
        def __dlpack__(self, **options):
            return BIAS.__dlpack__(**options)

        def __dlpack_device__(self):
            return BIAS.__dlpack_device__()

    x = normal(SHAPE)
    results = norm_mlir.batch_norm(memoryview(x), array.array("f", SCALE), Foreign())
    contract.check(contract.batch_norm(x, SCALE, BIAS), results)
