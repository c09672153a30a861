"""The code between kernels: other ops, control flow, sizes and shared buffers."""

import harness
import numpy as np
import pytest
from norm_mlir.testing import contract

pytestmark = pytest.mark.parametrize("target", harness.TARGETS)

TYPES = """
!x = tensor<6x16x8x8xf32>
!d = tensor<?x4xf32>
!v = tensor<?xf32>
"""


def normal(*shape):
    return np.random.default_rng(0).normal(2, 3, shape).astype(np.float32)


def data():
    return normal(6, 16, 8, 8)


def run(target, program, *inputs, options=()):
    return harness.run(
        TYPES + program, inputs, target, options=options, check=False
    ).outputs


def test_a_matmul_before_and_a_transpose_after(target):
    program = """
    func.func @main(%a: tensor<?x5xf32>, %w: tensor<5x12xf32>) -> tensor<12x?xf32> {
      %c0 = arith.constant 0 : index
      %n = tensor.dim %a, %c0 : tensor<?x5xf32>
      %zero = arith.constant 0.0 : f32
      %empty = tensor.empty(%n) : tensor<?x12xf32>
      %init = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x12xf32>)
          -> tensor<?x12xf32>
      %x = linalg.matmul ins(%a, %w : tensor<?x5xf32>, tensor<5x12xf32>)
          outs(%init : tensor<?x12xf32>) -> tensor<?x12xf32>
      %y:4 = norm.batch_norm %x : tensor<?x12xf32>
      %out = tensor.empty(%n) : tensor<12x?xf32>
      %t = linalg.transpose ins(%y#0 : tensor<?x12xf32>) outs(%out : tensor<12x?xf32>)
          permutation = [1, 0]
      return %t : tensor<12x?xf32>
    }"""
    a, w = normal(37, 5), normal(5, 12)
    result = harness.run(program, [a, w], target, check=False)
    expected = contract.batch_norm(a @ w)[0].value.T
    np.testing.assert_allclose(result.outputs[0], expected, atol=1e-5)


def test_slices_in_a_loop(target):
    """Ghost batch norm: each pair of samples is a batch of its own."""
    program = f"""{TYPES}
    !part = tensor<2x16x8x8xf32>
    func.func private @layer(%x: !part) -> !part {{
      %y:4 = norm.batch_norm %x : !part
      return %y#0 : !part
    }}
    func.func @main(%x: !x) -> !x {{
      %c0 = arith.constant 0 : index
      %c2 = arith.constant 2 : index
      %c6 = arith.constant 6 : index
      %y = scf.for %i = %c0 to %c6 step %c2 iter_args(%all = %x) -> !x {{
        %part = tensor.extract_slice %x[%i, 0, 0, 0] [2, 16, 8, 8] [1, 1, 1, 1]
            : !x to !part
        %done = func.call @layer(%part) : (!part) -> !part
        %next = tensor.insert_slice %done into %all[%i, 0, 0, 0] [2, 16, 8, 8]
            [1, 1, 1, 1] : !part into !x
        scf.yield %next : !x
      }}
      return %y : !x
    }}"""
    (y,) = harness.run(program, [data()], target, check=False).outputs
    for ours, part in zip(np.split(y, 3), np.split(data(), 3), strict=True):
        contract.batch_norm(part)[0].check(ours)


def test_a_loop_carries_a_result(target):
    program = """
    func.func @main(%x: !d, %turns: index) -> !d {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %y = scf.for %i = %c0 to %turns step %c1 iter_args(%last = %x) -> !d {
        %next:4 = norm.batch_norm %last epsilon(1.0) : !d
        scf.yield %next#0 : !d
      }
      return %y : !d
    }"""
    expected = normal(9, 4)
    for _ in range(3):
        expected = contract.batch_norm(expected, epsilon=1)[0].value
    np.testing.assert_allclose(
        run(target, program, normal(9, 4), 3)[0], expected, atol=1e-5
    )


@pytest.mark.parametrize("training", [True, False])
def test_a_branch_on_dynamic_sizes(target, training):
    program = """
    func.func @main(%x: !d, %training: i1) -> !d {
      %y = scf.if %training -> !d {
        %batch:4 = norm.batch_norm %x : !d
        scf.yield %batch#0 : !d
      } else {
        %negated = arith.negf %x : !d
        scf.yield %negated : !d
      }
      return %y : !d
    }"""
    x = normal(9, 4)
    expected = contract.batch_norm(x)[0].value if training else -x
    np.testing.assert_allclose(
        run(target, program, x, training)[0], expected, atol=1e-5
    )


def test_a_size_from_a_scalar(target):
    program = """
    func.func @main(%x: !d, %n: index) -> !d {
      %part = tensor.extract_slice %x[0, 0] [%n, 4] [1, 1] : !d to !d
      %y:4 = norm.batch_norm %part : !d
      return %y#0 : !d
    }"""
    x = normal(9, 4)
    contract.batch_norm(x[:3])[0].check(run(target, program, x, 3)[0])
    with pytest.raises(AssertionError, match="out-of-bounds"):
        run(target, program, x, 10)


def test_constant_data(target):
    x = normal(8, 4)
    program = f"""
    ml_program.global private mutable @unused(dense<0> : tensor<i64>) : tensor<i64>
    func.func @main() -> tensor<8x4xf32> {{
      %x = arith.constant dense<{x.tolist()}> : tensor<8x4xf32>
      %y:4 = norm.batch_norm %x : tensor<8x4xf32>
      return %y#0 : tensor<8x4xf32>
    }}"""
    contract.batch_norm(x)[0].check(run(target, program)[0])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "tensor.insert_slice %b into %a[2, 0] [%n, 4] [1, 1] : !d into !d",
            "destination has 5 elements on axis 0, but is indexed from 2 to 8",
        ),
        (
            "tensor.concat dim(1) %a, %b : (!d, !d) -> tensor<?x8xf32>",
            "operand 1 has 7 elements on axis 0, but must have 5",
        ),
        (
            """linalg.generic {iterator_types = ["parallel", "parallel"],
                indexing_maps = [affine_map<(i, j) -> (6 - i, j)>,
                                 affine_map<(i, j) -> (i, j)>]}
                ins(%a : !d) outs(%b : !d) {
              ^bb0(%in: f32, %out: f32):
                linalg.yield %in : f32
            } -> !d""",
            "operand 0 has 5 elements on axis 0, but is indexed from 0 to 6",
        ),
    ],
)
def test_sizes_that_would_overrun_are_refused(target, body, message):
    program = f"""
    func.func @main(%a: !d, %b: !d) {{
      %c0 = arith.constant 0 : index
      %n = tensor.dim %b, %c0 : !d
      %y = {body}
      return
    }}"""
    with pytest.raises(AssertionError, match=message):
        run(target, program, normal(5, 4), normal(7, 4))


@pytest.mark.parametrize(
    "body",
    [
        # x is itself a result.
        "%z = arith.negf %x : !d\n %y = tensor.cast %x : !d to !d",
        # x is read again after the collective.
        """%world = norm.world
        %y, %s:3 = norm.sync_batch_norm %x over %world : !d
        %z, %t:3 = norm.batch_norm %x : !d""",
    ],
)
def test_in_place_is_refused_if_it_would_change_a_result(target, body):
    program = (
        f"func.func @main(%x: !d) -> (!d, !d) {{ {body}\n return %z, %y : !d, !d }}"
    )
    with pytest.raises(AssertionError, match=r"result 0 cannot share .* argument 0"):
        run(target, program, normal(9, 4), options=["--in-place=0:0"])


def test_an_axis_splits_into_two_dynamic_sizes(target):
    program = """
    func.func @main(%x: tensor<?x?xf32>, %rows: index, %columns: index)
        -> tensor<?x?x?xf32> {
      %c0 = arith.constant 0 : index
      %n = tensor.dim %x, %c0 : tensor<?x?xf32>
      %twice = arith.addf %x, %x : tensor<?x?xf32>
      %y = tensor.expand_shape %twice [[0], [1, 2]] output_shape [%n, %rows, %columns]
          : tensor<?x?xf32> into tensor<?x?x?xf32>
      return %y : tensor<?x?x?xf32>
    }"""
    x = np.arange(24, dtype=np.float32).reshape(2, 12)
    inputs = [x, np.int64(3), np.int64(4)]
    (y,) = harness.run(program, inputs, target, check=False).outputs
    np.testing.assert_array_equal(y, 2 * x.reshape(2, 3, 4))


@pytest.mark.parametrize(
    ("sizes", "shape"),
    [("0x5", (0, 5)), ("5x0", (5, 0)), ("?x0", (5, 0)), ("0x?", (0, 5))],
)
def test_an_empty_tensor_is_reshaped(target, sizes, shape):
    x, flat = f"tensor<{sizes}xf32>", f"tensor<{'?' if '?' in sizes else 0}xf32>"
    program = f"""
    func.func @main(%x: {x}) -> ({x}, {flat}, {flat}) {{
      %y:4 = norm.batch_norm %x : {x}
      %flat = tensor.collapse_shape %y#0 [[0, 1]] : {x} into {flat}
      %z:4 = norm.batch_norm %flat feature_axes([0]) : {flat}
      return %y#0, %flat, %z#0 : {x}, {flat}, {flat}
    }}"""
    outputs = run(target, program, normal(*shape))
    assert [output.shape for output in outputs] == [shape, (0,), (0,)]


@pytest.mark.parametrize(
    ("op", "expected"),
    [("remsi", [0, 1, 1]), ("remui", [0, 1, 1]), ("floordivsi", [7, 3, 2])],
)
def test_no_lane_past_the_end_divides_by_zero(target, op, expected):
    program = f"""
    func.func @main(%a: tensor<?xi32>, %b: tensor<?xi32>) -> tensor<?xi32> {{
      %c = arith.{op} %a, %b : tensor<?xi32>
      return %c : tensor<?xi32>
    }}"""
    inputs = [np.int32([7, 7, 7]), np.int32([1, 2, 3])]
    (result,) = harness.run(program, inputs, target, check=False).outputs
    assert result.tolist() == expected


@pytest.mark.parametrize("count", [1, 3, 70])
def test_a_resource_of_booleans(target, count):
    mask = np.arange(count) % 3 != 1
    bits = mask.tobytes().hex()
    x, keep = f"tensor<{count}xf32>", f"tensor<{count}xi1>"
    program = f"""
    func.func @main(%x: {x}) -> ({x}, {keep}) {{
      %mask = arith.constant dense_resource<mask> : {keep}
      %negated = arith.negf %x : {x}
      %y = arith.select %mask, %x, %negated : {keep}, {x}
      return %y, %mask : {x}, {keep}
    }}
    {{-# dialect_resources: {{builtin: {{mask: "0x01000000{bits}"}}}} #-}}
    """
    y, returned = harness.run(program, [normal(count)], target).outputs
    np.testing.assert_array_equal(y, np.where(mask, 1, -1) * normal(count))
    np.testing.assert_array_equal(returned, mask)


def test_a_resource_of_the_wrong_length_is_refused(target):
    program = """
    func.func @main() -> tensor<999xf32> {
      %x = arith.constant dense_resource<short> : tensor<999xf32>
      return %x : tensor<999xf32>
    }
    {-# dialect_resources: {builtin: {short: "0x040000000000803F"}} #-}"""
    with pytest.raises(AssertionError, match="has a resource of 4 bytes"):
        run(target, program)
