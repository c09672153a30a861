"""norm-run: choosing a function, calling it and showing its results."""

import json
import statistics
from pathlib import Path

import harness
import numpy as np
import pytest
from commands import (
    FILES,
    NORM,
    TRAIN,
    G,
    X,
    fail,
    identity,
    on_targets,
    succeed,
)
from norm_mlir.testing import contract


def test_saves_some_results_and_summarizes_the_rest():
    done = succeed(*FILES, "--output=y.npy", "--output=m.npy")
    expected = contract.batch_norm(X, G)
    contract.check(expected[:2], [np.load("y.npy"), np.load("m.npy")])
    variance, count = done.stdout.splitlines()
    assert variance.startswith(f"result 2 (3xf32): [{X[:, 0].var():.4f}"[:23])
    assert count == "result 3 (i64): [20]"
    assert done.stderr == ""


def test_summary_gives_the_range():
    np.save("v.npy", np.array([*range(9), np.nan], np.float32))
    done = succeed("-", "--input=v.npy", stdin=identity("tensor<10xf32>"))
    assert "7, ...], min 0, max 8, mean 4, 1 not finite" in done.stdout


def test_defaults_to_the_cpu_without_a_gpu():
    assert json.loads(succeed(*FILES, "--report=-").stdout)["target"] == "cpu"


def test_chooses_the_function():
    one, other = identity("tensor<1xf32>"), identity("tensor<2xf32>")
    one, named = one.replace("main", "one"), other.replace("main", "two")
    unusable = "func.func @unusable(%m: memref<2xf32>) { return }"
    options = ("-", "--random-inputs")
    assert "(1xf32)" in succeed(*options, stdin=one).stdout
    assert "(2xf32)" in succeed(*options, stdin=one + other + unusable).stdout
    assert "(1xf32)" in succeed(*options, "--function=one", stdin=one + other).stdout
    assert "no public function @main; name one of @one, @two" in fail(
        *options, stdin=one + named
    )


@on_targets
def test_passes_scalars(target):
    program = """
    #id = affine_map<(i) -> (i)>
    func.func @main(%x: tensor<3xf32>, %a: f32) -> tensor<3xf32> {
      %empty = tensor.empty() : tensor<3xf32>
      %y = linalg.generic {indexing_maps = [#id, #id],
                           iterator_types = ["parallel"]}
          ins(%x : tensor<3xf32>) outs(%empty : tensor<3xf32>) {
      ^bb0(%v: f32, %out: f32):
        %product = arith.mulf %v, %a : f32
        linalg.yield %product : f32
      } -> tensor<3xf32>
      return %y : tensor<3xf32>
    }"""
    (y,) = harness.run(program, [G, np.float32(4)], target).outputs
    np.testing.assert_array_equal(y, 4 * G)


@on_targets
@pytest.mark.parametrize("check", [False, True])
def test_in_place_and_misaligned(target, check):
    inputs = [X, G, G, G * G, np.float32(0.1)]
    options = ["--in-place=0:0", "--in-place=1:2", "--in-place=2:3", "--misalign"]
    apart = harness.run(TRAIN, inputs, target, options=["--misalign"])
    shared = harness.run(TRAIN, inputs, target, options=options, check=check)
    np.testing.assert_equal(shared.outputs, apart.outputs)


def test_repeat_times_calls_on_the_same_inputs():
    once = harness.run(NORM, [X, G])
    timed = harness.run(
        NORM, [X, G], options=["--repeat=4", "--in-place=0:0"], check=False
    )
    np.testing.assert_equal(timed.outputs, once.outputs)
    assert timed.report["launches"] == once.report["launches"]
    seconds = timed.report["seconds"]
    assert len(seconds) == 4
    assert timed.report["median_seconds"] == statistics.median(seconds)
    assert "median of 4 call(s)" in timed.stdout


@pytest.mark.parametrize("tool", ["norm-run", "norm-compile"])
def test_help_shows_only_norms_options(tool):
    text = succeed("--help", tool=tool).stdout
    assert "--chip" in text
    assert len(text.splitlines()) < 40


@pytest.mark.full
def test_files_past_four_gigabytes():
    size = 2**31 + 5
    x = np.lib.format.open_memmap("big.npy", "w+", np.float16, (size,))
    x[[0, 2**31 - 1, -1]] = 1, 2, 3
    x.flush()
    options = ("--input=big.npy", "--output=big.npy", "--in-place=0:0")
    succeed("-", *options, stdin=identity("tensor<?xf16>"))
    y = np.load("big.npy", mmap_mode="r")
    assert y.shape == (size,)
    assert list(y[[0, 2**31 - 1, -2, -1]]) == [1, 2, 0, 3]
    Path("big.npy").unlink()
