"""The arithmetic of merging moments, on more ranks than a test could start.

The ranks run one after another, over a transport that keeps their messages and then
hands the last of them what a real one would.
"""

import ctypes
import functools
from fractions import Fraction

import norm_mlir
import numpy as np
import pytest
from norm_mlir import _core
from norm_mlir._dispatch.ranks import Ranks

RANK_COUNTS = (2, 3, 7, 64, pytest.param(1024, marks=pytest.mark.full))

PROGRAM = """!s = tensor<?x{0}>
func.func @main(%n: tensor<i64>, %mean: !s, %m2: !s, %comm: !norm.communicator)
    -> (tensor<i64>, !s, !s) {{
  %all:3 = norm.all_reduce moments(%n, %mean, %m2) over %comm : tensor<i64>, !s, !s
  return %all#0, %all#1, %all#2 : tensor<i64>, !s, !s
}}"""


def doubles(address, count):
    return np.frombuffer((ctypes.c_double * count).from_address(address))


class Recorder:
    """Answers with `total`, or else as if all ranks had sent the same."""

    def __init__(self, size, total=()):
        self.size, self.total, self.sent = size, total, None

    def start_all_reduce(self, address, count):
        values = doubles(address, count)
        self.sent = values.copy()
        with np.errstate(all="ignore"):
            values[:] = self.total if len(self.total) == count else values * self.size

    def poll(self):
        return True


@pytest.fixture(scope="module", params=["f4", "f8"])
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture
def merge(dtype, monkeypatch):
    """Takes each rank's count, means and m2s."""
    main = compile_for(dtype).main
    monkeypatch.setattr(
        "norm_mlir._dispatch.modules.find_ranks", lambda _, ranks: ranks
    )

    def call(recorder, rank, n, mean, m2):
        over = _core.Communicator.over(recorder, rank, recorder.size, True, False)
        ranks = Ranks(rank, recorder.size, lambda _: over)
        return main(np.array(n), np.array(mean, dtype), np.array(m2, dtype), ranks)

    def run(moments):
        recorders = [Recorder(len(moments)) for _ in moments]
        for rank, recorder in enumerate(recorders):
            call(recorder, rank, *moments[rank])
        with np.errstate(invalid="ignore"):
            total = functools.reduce(np.add, (each.sent for each in recorders))
        return call(Recorder(len(moments), total), 0, *moments[0])

    return run


@functools.cache
def compile_for(dtype):
    return norm_mlir.compile(PROGRAM.format(f"f{8 * dtype.itemsize}"))


def draw(random, size, cases, most, dtype):
    """Normally distributed shards, some empty, with a statistic for each case."""
    means, deviations = np.array(cases).T
    moments = []
    for rank in range(size):
        n = 0 if rank % 5 == 2 else int(random.integers(1, most, endpoint=True))
        mean = means + deviations * random.normal(size=len(cases)) / np.sqrt(n or 1)
        m2 = max(n - 1, 0) * deviations**2
        moments.append((n, mean.astype(dtype), m2.astype(dtype)))
    return moments


def check_accuracy(moments, merged, dtype):
    """Allows half of the contract, which leaves the rest to each rank's reduction."""
    count = sum(n for n, _, _ in moments)
    assert merged[0] == count
    for i, (got_mean, got_m2) in enumerate(zip(*merged[1:], strict=True)):
        exact = [
            (n, Fraction(float(m[i])), Fraction(float(q[i]))) for n, m, q in moments
        ]
        mean = sum(n * m for n, m, _ in exact) / count
        m2 = sum(q + n * (m - mean) ** 2 for n, m, q in exact)
        deviation = float(m2 / count) ** 0.5
        allowance = float(np.finfo(dtype).eps) * (32 * deviation + 2 * abs(mean))
        assert abs(Fraction(float(got_mean)) - mean) <= allowance
        assert abs(Fraction(float(got_m2)) - m2) / count <= allowance * deviation


@pytest.mark.parametrize("size", RANK_COUNTS)
def test_meets_the_contract(merge, dtype, size):
    random = np.random.default_rng(size)
    cases = [(0, 1), (100, 0.01), (1e4, 1), (-1e6, 1), (1e-6, 1e3)]
    for most in (2, 1000, 2**33):
        moments = draw(random, size, cases, most, dtype)
        check_accuracy(moments, merge(moments), dtype)
    for place in (0, -1):
        moments = draw(random, size, [(0.3, 1)], 2**30, dtype)
        moments[place] = (1, [1e6], [0])
        check_accuracy(moments, merge(moments), dtype)


@pytest.mark.parametrize("size", RANK_COUNTS)
def test_keeps_equal_values_exact(merge, dtype, size):
    random = np.random.default_rng(size)
    values = np.append(10 ** random.uniform(-30, 38, 30), np.finfo(dtype).max)
    values = np.append(values, -values).astype(dtype)
    for most in (2, 2**20, 2**39):
        counts = random.integers(1, most, size)
        _, mean, m2 = merge([(n, values, 0 * values) for n in counts])
        np.testing.assert_equal(mean, values)
        np.testing.assert_equal(m2, 0)


@pytest.mark.parametrize("dtype", [np.dtype("f8")])
def test_keeps_the_variance_of_values_one_unit_apart(merge, dtype):
    even = np.array([1.0, 1e10, 2.0**-300])
    odd = np.nextafter(even, np.inf)
    _, mean, m2 = merge([(1, even, [0] * 3)] + [(1, odd, [0] * 3)] * 1023)
    np.testing.assert_equal(mean, odd)
    np.testing.assert_allclose(m2, (odd - even) ** 2 * 1023 / 1024, rtol=1e-14)


def test_ignores_what_empty_ranks_hold(merge):
    empty = (0, [np.nan], [np.inf])
    np.testing.assert_equal(merge([empty, (3, [2.5], [7]), empty]), (3, [2.5], [7]))
    np.testing.assert_equal(merge([empty, empty]), (0, [0], [0]))


def test_counts_without_statistics(merge):
    np.testing.assert_equal(merge([(2, [], []), (3, [], [])]), (5, [], []))


def test_confines_nan_and_infinity(merge):
    spoiled = (1, [np.nan, 1, np.inf, 0], [np.nan, 0, np.nan, np.inf])
    count, mean, m2 = merge([spoiled, (1, [0, 3, 0, 0], [0] * 4)])
    assert (count, mean[1]) == (2, 2)
    assert not np.isfinite(mean[[0, 2]]).any()
    np.testing.assert_equal(m2, [np.nan, 2, np.nan, np.inf])


def test_refuses_moments_of_two_sizes(merge):
    with pytest.raises(
        ValueError, match="m2 has 1 elements on axis 0, but the mean has 2"
    ):
        merge([(2, [1, 2], [0])] * 2)
