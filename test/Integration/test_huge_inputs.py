"""Tensors of more than 2**31 elements: run on the CPU, and compiled for a GPU."""

import fcntl
import re
from pathlib import Path

import harness
import norm_mlir
import numpy as np
import pytest
from layers import Layer, Schedule, noise
from norm_mlir.testing import contract


@pytest.fixture
def alone():
    """Keeps other workers waiting, as one of these tests takes 9 GB of memory."""
    with Path(__file__).open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@pytest.mark.full
@pytest.mark.parametrize(
    ("layer", "channels"),
    [
        (Layer(Schedule("cpu", "cache"), "batch", "first", "static", "f16"), 3),
        (Layer(Schedule("cpu", "split"), "batch", "last", "dynamic", "bf16"), 48),
        (Layer(Schedule("cpu", "cache"), "sync", "first", "dynamic", "f16"), 1),
        (Layer(Schedule("cpu", "split"), "batch", "first", "static", "bf16"), 1),
        (Layer(Schedule("cpu", "cache"), "group", "first", "dynamic", "bf16"), 6),
        (Layer(Schedule("cpu", "split"), "group", "last", "static", "f16"), 48),
    ],
    ids=str,
)
@pytest.mark.usefixtures("alone")
def test_cpu(layer, channels):
    """The batch repeats one piece, so that piece gives all the expected values.

    Its size is no power of two, so an index that wraps lands on other values.
    """
    piece = layer.lay_out(3 + noise(3, channels, 1_000_003 // channels))
    repeats = 2**31 // piece.size + 2
    x = np.tile(piece, (repeats, 1, 1))
    axis, kind = layer.get_axis(x.ndim), layer.schedule.kind
    module = norm_mlir.compile(layer.write(x.shape, 3, []), schedule=kind)
    assert f"kind = {kind}," in module.schedules()[0][0]

    results = module.main(x, *layer.get_running(channels))

    if layer.op == "group":
        expected = contract.group_norm(piece, 3, channel_axis=axis)
    else:
        *expected, count = contract.batch_norm(piece, feature_axes=[axis])
        assert results[3] == repeats * count.value
    for wanted, actual in zip(expected, results[:3], strict=True):
        first, *others = actual.reshape(-1, *wanted.value.shape)
        wanted.check(first)
        for other in others:
            if other.tobytes() != first.tobytes():
                wanted.check(other)


@pytest.mark.parametrize(
    ("op", "layout", "sizes", "shape", "has_long_panels"),
    [
        ("group", "first", "static", (70_000, 64, 1024), False),
        ("group", "last", "static", (2, 2**34, 64), True),
        ("batch", "first", "static", (3, 5, 2**34), True),
        ("batch", "last", "static", (2**13, 2**13, 64), False),
        ("sync", "last", "any_batch", (2**34, 3, 64), True),
        ("batch", "first", "dynamic", (3, 5, 2**34), True),
    ],
)
def test_gpu_kernels_index_in_64_bits(op, layout, sizes, shape, has_long_panels):
    program = Layer(Schedule("cuda"), op, layout, sizes, "f16").write(shape, 32, [])

    def lower(*options):
        done = harness.command("norm-opt", *options, stdin=program)
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    _, kernels = lower("--norm-to-nvvm").split("gpu.module", 1)
    assert set(re.findall(r"getelementptr.*\(!llvm.ptr, (\w+)\)", kernels)) == {"i64"}
    assert "i64" in re.findall(r"llvm\.(?:mul|shl) .* : (.*)", kernels)
    # A bound that had been cut to 32 bits would be negative.
    assert not re.search(r"constant\(-\d{9,} : i32", kernels)
    # Only the analysis of ranges makes a product narrow.
    before = lower("--norm-to-nvvm", "--mlir-print-ir-before=norm-narrow-indices")
    assert set(re.findall(r"arith\.(?:muli|shli) .* : (.*)", before)) == {"index"}

    # Divisions may be narrow only in a schedule that long panels do not reach.
    schedules = re.findall(r"schedule<(.*?)>", lower("--norm-to-gpu"))
    is_narrow = ["index_bits = 32" in schedule for schedule in schedules]
    if has_long_panels:
        assert not (any(is_narrow) if sizes == "static" else is_narrow[-1])
