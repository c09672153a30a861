"""Which calls compile a kernel, from one thread and from several."""

import sys
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import norm_mlir
import numpy as np
import pytest
from norm_mlir._dispatch import kernels, specialization
from norm_mlir._ir import programs
from norm_mlir.testing import contract
from support import BF16, TARGETS, lay_out, normal, run_python

# Channels and resolution, scaled down by 16 and about 4.
RESNET50 = [(4, 28), (4, 14), (16, 14), (8, 14), (8, 7), (32, 7), (16, 7), (16, 4)]
RESNET50 += [(64, 4), (32, 4), (32, 2), (128, 2)]


@pytest.fixture(autouse=True)
def built(monkeypatch):
    """The sizes of each kernel that is built, with None for the dynamic ones."""
    sizes, write = [], programs.Normalization.source

    def record(program):
        sizes.append(program.sizes)
        return write(program)

    monkeypatch.setattr(programs.Normalization, "source", record)
    monkeypatch.setattr(kernels, "_histories", defaultdict(specialization.History))
    norm_mlir.cache_clear()
    return sizes


def count_kernels():
    info = norm_mlir.cache_info()
    return info.compilations + info.disk_hits


def test_the_layers_of_a_model_get_static_kernels(built):
    for _ in range(3):
        for channels, side in RESNET50:
            norm_mlir.batch_norm(normal((2, channels, side, side)))
    assert built == [(2, channels, side * side) for channels, side in RESNET50]


@pytest.mark.parametrize(
    ("order", "op", "expect"),
    [
        ((0, 1, 2, 3), norm_mlir.batch_norm, contract.batch_norm),
        (
            (0, 2, 3, 1),
            lambda x: norm_mlir.group_norm(x, 2),
            lambda x: contract.group_norm(x, 2),
        ),
        (
            (0, 1, 2, 3),
            lambda x: norm_mlir.batch_norm(x, feature_axes=(1, 2, 3)),
            lambda x: contract.batch_norm(x, feature_axes=(1, 2, 3)),
        ),
    ],
    ids=["batch", "group, channels last", "per activation"],
)
def test_200_image_sizes_share_a_dynamic_kernel(order, op, expect):
    for height, width in np.ndindex(10, 20):
        x = lay_out(normal((1 + width % 3, 4, 1 + height, 1 + width)), order)
        for _ in range(3):
            results = op(x)
        contract.check(expect(x), results)
    assert count_kernels() <= 5


def get_bits(results):
    return [each.tobytes() for each in results if each is not None]


def batch_norm_and_gradient(x):
    y, mean, var, _ = norm_mlir.batch_norm(x)
    return y, mean, var, *norm_mlir.batch_norm_grad(y, x, mean=mean, var=var)


@pytest.mark.parametrize(
    "op",
    [batch_norm_and_gradient, lambda x: norm_mlir.group_norm(x, 4)],
    ids=["batch", "group"],
)
def test_a_call_gives_the_same_bits_whatever_comes_between(op, built):
    arrays = [normal((8, 16, side, side)) for side in (8, 9, 10, 14)]
    first = [get_bits(op(x)) for x in arrays]
    earlier = list(built)
    for _ in range(100):
        assert get_bits(op(arrays[-1])) == first[-1]
    assert built == earlier
    norm_mlir.cache_clear()
    assert [get_bits(op(x)) for x in reversed(arrays)] == first[::-1]


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
@pytest.mark.parametrize("dtype", ["f4", BF16])
def test_bits_do_not_depend_on_addresses(order, dtype):
    """These are large enough for streaming stores, which only aligned outputs get."""
    x = lay_out(normal((32, 64, 56, 56), dtype), order)
    results = []
    for offset in (0, 1):
        memory = np.empty(x.size + 1, dtype)[offset:][: x.size]
        out = memory.reshape(x.transpose(order).shape).transpose(np.argsort(order))
        out[...] = x
        results.append(get_bits(norm_mlir.batch_norm(out, out=out)))
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [("static", [(rows, 4) for rows in range(2, 7)]), ("dynamic", [(None, None)])],
)
def test_sizes_can_be_chosen(sizes, expected, built):
    with norm_mlir.configure(sizes=sizes):
        for rows in range(2, 7):
            x = normal((rows, 4))
            contract.check(contract.batch_norm(x), norm_mlir.batch_norm(x))
    assert built == expected


def test_ever_new_channel_counts_share_a_kernel(built, monkeypatch):
    monkeypatch.setattr(specialization, "MAX_CHANNEL_COUNTS", 1)
    for channels in range(2, 40):
        x = normal((channels + 1, channels))
        contract.check(contract.batch_norm(x), norm_mlir.batch_norm(x))
    assert built == [(3, 2), (4, 3), (5, 4), (6, 5), (None, None)]


def test_many_channel_counts_at_one_image_size_share_a_kernel(built):
    for _ in range(2):
        for channels in range(2, 40):
            x = normal((3, channels, 5))
            contract.check(contract.batch_norm(x), norm_mlir.batch_norm(x))
    assert built == [(3, 2, 5), (3, 3, 5), (3, 4, 5), (None, None, None)]


def test_groups_of_adjacent_channels_keep_their_size(built):
    for channels in range(4, 14, 2):
        x = normal((3, 5, channels))
        results = norm_mlir.group_norm(x, 2, channel_axis=2)
        contract.check(contract.group_norm(x, 2, channel_axis=2), results)
    assert len(built) == 5
    assert not any(None in sizes for sizes in built)


def test_values_are_not_compiled_in():
    x = normal((5, 4))
    for step in range(1, 4):
        scale, count, factor = normal(4, seed=step), 1 + step, np.array(step / 4)
        results = norm_mlir.batch_norm(x, scale)
        contract.check(contract.batch_norm(x, scale), results)
        running = normal(step), normal(step)
        batch = normal(step, seed=1), normal(step, seed=2)
        contract.check(
            contract.update_running(*running, *batch, count, factor, unbiased=True),
            norm_mlir.update_running(
                *running, mean=batch[0], var=batch[1], count=count, factor=float(factor)
            ),
        )
    assert count_kernels() == 2


def test_eviction_bounds_memory_and_changes_no_choice(built, monkeypatch):
    monkeypatch.setattr(kernels, "MAX_KERNELS", 2)
    for _ in range(2):
        for rows in (2, 3, 4, 5):
            x = normal((rows, 4))
            contract.check(contract.batch_norm(x), norm_mlir.batch_norm(x))
            assert norm_mlir.cache_info().size <= 2
    assert built == [(2, 4), (3, 4), (4, 4), (None, 4)] * 2


def test_a_new_process_loads_the_same_kernels_from_disk(tmp_path):
    script = """
import hashlib, norm_mlir, support
ys = [norm_mlir.batch_norm(support.normal((n, 3, 70))).y for n in range(2, 9)]
print(*norm_mlir.cache_info()[:2], hashlib.sha1(b"".join(map(bytes, ys))).hexdigest())
"""
    environment = {"NORM_CACHE_DIR": str(tmp_path), "NORM_CACHE_DISABLE": ""}
    cold, warm = (
        run_python("-c", script, environment=environment).split() for _ in range(2)
    )
    assert cold[:2] == ["4", "0"]
    assert warm == ["0", "4", cold[2]]
    # What is to be dumped must be compiled.
    environment["NORM_DUMP_DIR"] = str(tmp_path / "dumps")
    assert run_python("-c", script, environment=environment).split() == cold
    assert len(list(tmp_path.glob("dumps/*/*-host-llvm.ll"))) == 4


@pytest.mark.parametrize("target", TARGETS)
def test_threads_compile_a_kernel_once_and_get_their_own_results(target):
    threads = 6
    barrier = threading.Barrier(threads)

    def work(seed):
        x = normal((3, 8, 100 + seed % 2), seed=seed)
        expected = contract.group_norm(x, 4)
        barrier.wait()
        for _ in range(20):
            contract.check(expected, norm_mlir.group_norm(x, 4, target=target))

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, range(threads)))
    assert count_kernels() == 2


@pytest.mark.parametrize("wrap", [np.asarray, memoryview])
def test_a_call_releases_the_gil(wrap):
    """With no forced switches, the other thread runs only if a call lets it."""
    x = wrap(normal((64, 8, 1024)))
    norm_mlir.batch_norm(x, out=x)
    start, ran = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: start.wait() and ran.set())
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        start.set()
        released = any(
            norm_mlir.batch_norm(x, out=x) and ran.is_set() for _ in range(5000)
        )
    finally:
        sys.setswitchinterval(interval)
        other.join()
    assert released
