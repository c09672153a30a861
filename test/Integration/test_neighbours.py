"""Norms among other ops: what fuses costs no launch, and the rest still runs."""

import math

import harness
import ml_dtypes
import numpy as np
import pytest
from norm_mlir.testing import contract

pytestmark = pytest.mark.parametrize("target", harness.TARGETS)

TYPES = """
!x = tensor<6x16x8x8xf32>
!h = tensor<6x16x8x8xbf16>
!c = tensor<16xf32>
"""


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(2, 3, shape).astype(np.float32)


def data(seed=0):
    return normal(6, 16, 8, 8, seed=seed)


def test_residual_relu_casts_and_running_update_are_one_launch(target):
    program = f"""{TYPES}
    func.func @main(%h: !h, %skip: !h, %rm: !c, %rv: !c, %f: f32) -> (!h, !c, !c) {{
      %x = arith.extf %h : !h to !x
      %y, %mean, %var, %count = norm.batch_norm %x : !x
      %wide = arith.extf %skip : !h to !x
      %empty = tensor.empty() : !x
      %sum = linalg.add ins(%y, %wide : !x, !x) outs(%empty : !x) -> !x
      %zero = arith.constant dense<0.0> : !x
      %relu = arith.maximumf %sum, %zero : !x
      %out = arith.truncf %relu : !x to !h
      %factor = tensor.from_elements %f : tensor<f32>
      %new:2 = norm.update_running running(%rm, %rv : !c, !c)
          batch(%mean, %var, %count : !c) factor(%factor : tensor<f32>)
      return %out, %new#0, %new#1 : !h, !c, !c
    }}"""
    x, skip = (data(seed).astype(ml_dtypes.bfloat16) for seed in (0, 1))
    inputs = [x, skip, np.zeros(16, "f4"), np.ones(16, "f4"), np.float32(0.5)]
    result = harness.run(program, inputs, target, check=False)
    y, mean, variance, _ = (each.value for each in contract.batch_norm(x))
    relu = np.maximum(y + skip.astype("f8"), 0)
    np.testing.assert_allclose(result.outputs[0], relu, rtol=2**-8, atol=1e-5)
    np.testing.assert_allclose(result.outputs[1], mean / 2, rtol=1e-5)
    np.testing.assert_allclose(result.outputs[2], (1 + variance) / 2, rtol=1e-5)
    assert result.report["launches"] == 1
    if target == "cuda-sim":
        assert result.report["bytes_read"] == 2 * x.nbytes
        assert result.report["bytes_written"] == x.nbytes


def test_the_running_update_adds_no_launch_to_any_op(target):
    def launches(op, results, schedule):
        program = f"""{TYPES}
        func.func @main(%x: !x, %rm: !c, %rv: !c, %f: tensor<f32>) -> (!x, !c, !c) {{
          %world = norm.world
          %y, %mean, %var, %count = {op} : !x
          %new:2 = norm.update_running running(%rm, %rv : !c, !c)
              batch(%mean, %var, %count : !c) factor(%f : tensor<f32>) unbiased
          return %y, {results} : !x, !c, !c
        }}"""
        options = ["--random-inputs", *schedule]
        return harness.run(program, [], target, options=options).report["launches"]

    for op in ("norm.batch_norm %x", "norm.sync_batch_norm %x over %world"):
        for schedule in ([], ["--schedule=split"]):
            assert launches(op, "%new#0, %new#1", schedule) == launches(
                op, "%mean, %var", schedule
            )


def test_the_running_update_alone_is_one_launch(target):
    program = """
    !c = tensor<?xf32>
    func.func @main(%rm: !c, %rv: !c, %m: !c, %v: !c, %n: tensor<i64>, %f: tensor<f32>)
        -> (!c, !c) {
      %new:2 = norm.update_running running(%rm, %rv : !c, !c)
          batch(%m, %v, %n : !c) factor(%f : tensor<f32>) unbiased
      return %new#0, %new#1 : !c, !c
    }"""
    options = ["--random-inputs", "--in-place=0:0", "--in-place=1:1"]
    assert harness.run(program, [], target, options=options).report["launches"] == 1


def test_two_branches_join_without_an_intermediate(target):
    program = f"""{TYPES}
    func.func @main(%a: !x, %b: !x) -> !x {{
      %p:4 = norm.batch_norm %a : !x
      %q:4 = norm.batch_norm %b : !x
      %sum = arith.addf %p#0, %q#0 : !x
      return %sum : !x
    }}"""
    result = harness.run(program, [data(0), data(1)], target, check=False)
    expected = sum(contract.batch_norm(data(seed))[0].value for seed in (0, 1))
    np.testing.assert_allclose(result.outputs[0], expected, atol=1e-5)
    assert result.report["launches"] == 2
    assert result.report["workspace_bytes"] < data().nbytes / 4


def test_constants_and_selection_by_a_mask(target):
    scale = np.arange(16, dtype="f4")
    program = f"""{TYPES}
    !keep = tensor<6x16x8x8xi1>
    func.func @main(%x: !x, %keep: !keep) -> (!x, !keep, !c) {{
      %scale = arith.constant dense<{scale.tolist()}> : !c
      %y:4 = norm.batch_norm %x scale(%scale : !c) : !x
      %chosen = arith.select %keep, %y#0, %x : !keep, !x
      %above = arith.cmpf ogt, %x, %chosen : !x
      return %chosen, %above, %scale : !x, !keep, !c
    }}"""
    x, keep = data(), data(1) > 2
    chosen, above, same = harness.run(program, [x, keep], target, check=False).outputs
    expected = np.where(keep, contract.batch_norm(x, scale)[0].value, x)
    np.testing.assert_allclose(chosen, expected, atol=1e-4)
    np.testing.assert_array_equal(above, x > chosen)
    np.testing.assert_array_equal(same, scale)


def test_masked_moments_take_the_plain_schedule(target):
    program = """
    func.func @main(%x: tensor<50x3xf32>, %keep: tensor<50xi1>)
        -> (tensor<i64>, tensor<3xf32>) {
      %n, %mean, %m2 = norm.moments %x axes([0]) mask(%keep : tensor<50xi1>)
          : tensor<50x3xf32>
      return %n, %mean : tensor<i64>, tensor<3xf32>
    }"""
    x, keep = normal(50, 3), normal(50, seed=1) > 2
    x[~keep] = np.nan
    count, mean = harness.run(program, [x, keep], target, check=False).outputs
    assert count == keep.sum()
    contract.batch_norm(x[keep])[1].check(mean)


def test_a_residual_of_another_size_is_refused(target):
    program = """
    func.func @main(%x: tensor<?x4xf32>, %skip: tensor<?x4xf32>) -> tensor<?x4xf32> {
      %y:4 = norm.batch_norm %x : tensor<?x4xf32>
      %sum = arith.addf %y#0, %skip : tensor<?x4xf32>
      return %sum : tensor<?x4xf32>
    }"""
    with pytest.raises(AssertionError, match=r"operand 1 has 5 .* operand 0 has 9"):
        harness.run(program, [normal(9, 4), normal(5, 4)], target, check=False)


@pytest.mark.parametrize(
    ("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)]
)
def test_f64_is_rounded_to_16_bits_once(target, name, dtype):
    program = f"""
    func.func @main(%x: tensor<8xf64>) -> tensor<8x{name}> {{
      %y = arith.truncf %x : tensor<8xf64> to tensor<8x{name}>
      return %y : tensor<8x{name}>
    }}"""
    ulp = float(ml_dtypes.finfo(dtype).eps)
    tie, nudge = 1 + ulp / 2, 2.0**-40
    x = [tie, tie + nudge, -tie - nudge, tie + ulp - nudge, 1e300, -np.inf, np.nan, 0]
    (y,) = harness.run(program, [np.array(x)], target, check=False).outputs
    expected = [1, 1 + ulp, -1 - ulp, 1 + ulp, np.inf, -np.inf, np.nan, 0]
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize(("name", "dtype"), [("f32", "f4"), ("f64", "f8")])
def test_exp_needs_no_library(target, name, dtype):
    program = f"""
    func.func @main(%x: tensor<?x{name}>) -> tensor<?x{name}> {{
      %y = math.exp %x : tensor<?x{name}>
      return %y : tensor<?x{name}>
    }}"""
    info = np.finfo(dtype)
    x = np.linspace(np.log(info.tiny) + 1, np.log(info.max) - 1, 5000)
    saturated = np.outer([1e4, 1e30, info.max, np.inf], [1, -1])
    x = np.concatenate([x, saturated.ravel(), [0, np.nan]]).astype(dtype)
    (y,) = harness.run(program, [x], target, check=False).outputs
    with np.errstate(over="ignore"):
        expected = np.exp(x.astype(np.longdouble)).astype(dtype)
    np.testing.assert_allclose(y, expected, rtol=4 * info.eps)


def test_a_schedule_can_be_edited(target):
    program = f"""{TYPES}
    func.func @main(%x: !x) -> !x {{
      %y:4 = norm.batch_norm %x : !x
      return %y#0 : !x
    }}"""
    fused = harness.command(
        "norm-opt", "--norm-decompose", "--norm-fuse", stdin=program
    )
    axes = "axes [[0, 1, 2], [0, 1, 2]]"

    name = "cpu_schedule" if target == "cpu" else "schedule"

    def run(limit):
        schedule = (
            f"#norm_kernel.{name}<kind = split, layout = columns, vector = 2, "
            f"tile = 3, strip = 96, max_rows = {limit}, tasks = 20>"
        )
        edited = fused.stdout.replace(axes, f"{axes} schedules [{schedule}]")
        return schedule, harness.run(edited, [data()], target, check=False)

    schedule, result = run(6)
    # On a CPU, the three stages share a launch.
    launched = [kernel["schedule"] for kernel in result.report["kernels"]]
    assert launched == [schedule] * (1 if target == "cpu" else 3)
    contract.batch_norm(data())[0].check(result.outputs[0])
    with pytest.raises(AssertionError, match="none of the given schedules allows"):
        run(5)


def test_library_functions(target):
    """A GPU has small powers; a CPU also has the C library."""
    function = "math.erf" if target == "cpu" else "math.exp"
    program = f"""
    func.func @main(%x: tensor<20xf64>) -> tensor<20xf64> {{
      %three = arith.constant dense<3.0> : tensor<20xf64>
      %cube = math.powf %x, %three : tensor<20xf64>
      %y = {function} %cube : tensor<20xf64>
      return %y : tensor<20xf64>
    }}"""
    x = np.linspace(-1, 1, 20)
    (y,) = harness.run(program, [x], target, check=False).outputs
    expected = [(math.erf if target == "cpu" else math.exp)(value**3) for value in x]
    np.testing.assert_allclose(y, expected, rtol=1e-14)
