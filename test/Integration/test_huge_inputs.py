"""Tensors of more than 2**31 elements: run on the CPU, and compiled for a GPU."""

import json
import re

import contract
import harness
import numpy as np
import pytest
from layers import Layer, Schedule, noise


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
def test_cpu(layer, channels, tmp_path):
    """The batch repeats one piece, so that piece gives all the expected values.

    Its size is no power of two, so an index that wraps lands on other values.
    """
    piece = layer.lay_out(3 + noise(3, channels, 1_000_003 // channels))
    repeats = 2**31 // piece.size + 2
    shape = (repeats * len(piece), *piece.shape[1:])
    axis = layer.get_axis(piece.ndim)
    (tmp_path / "layer.mlir").write_text(layer.write(shape, 3, []))
    running = layer.get_running(channels)
    for position, array in enumerate(running, 1):
        np.save(tmp_path / f"in{position}.npy", array)

    try:
        x = np.lib.format.open_memmap(tmp_path / "in0.npy", "w+", layer.dtype, shape)
        x.reshape(repeats, *piece.shape)[:] = piece
        del x
        done = harness.command(
            "norm-run",
            "layer.mlir",
            "--target=cpu",
            *layer.options,
            *(f"--input=in{i}.npy" for i in range(1 + len(running))),
            "--in-place=0:0",
            "--output=out{result}.npy",
            "--report=-",
            cwd=tmp_path,
        )
        assert done.returncode == 0, done.stderr
        layer.check_schedule(json.loads(done.stdout))

        if layer.op == "group":
            expected = contract.group_norm(piece, 3, channel_axis=axis)
        else:
            *expected, count = contract.batch_norm(piece, feature_axes=[axis])
            assert np.load(tmp_path / "out3.npy") == repeats * count.value
        for position, wanted in enumerate(expected):
            actual = np.load(tmp_path / f"out{position}.npy", mmap_mode="r")
            first, *others = actual.reshape(-1, *wanted.value.shape)
            wanted.check(first)
            for other in others:
                if other.tobytes() != first.tobytes():
                    wanted.check(other)
    finally:
        for path in tmp_path.glob("*0.npy"):
            path.unlink()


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

    def lower(pipeline):
        done = harness.command("norm-opt", pipeline, stdin=program)
        assert done.returncode == 0, done.stderr
        return done.stdout

    _, kernels = lower("--norm-to-nvvm").split("gpu.module", 1)
    assert set(re.findall(r"getelementptr.*\(!llvm.ptr, (\w+)\)", kernels)) == {"i64"}
    assert set(re.findall(r"llvm\.(?:mul|shl) .* : (.*)", kernels)) == {"i64"}

    # Divisions may be narrow only in a schedule that long panels do not reach.
    schedules = re.findall(r"schedule<(.*?)>", lower("--norm-to-gpu"))
    is_narrow = ["index_bits = 32" in schedule for schedule in schedules]
    if has_long_panels:
        assert not (any(is_narrow) if sizes == "static" else is_narrow[-1])
