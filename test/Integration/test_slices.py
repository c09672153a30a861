"""A fusion reads a slice where it lies."""

import harness
import numpy as np
import pytest
from norm_mlir.testing import contract
from rewriting import normal, tensor

targets = pytest.mark.parametrize("target", harness.TARGETS)


def write_slice(name, source, array, index, dynamic):
    """`tensor.extract_slice` for a tuple of NumPy's slices, and its result's type."""
    ranges = [
        range(*each.indices(n)) for each, n in zip(index, array.shape, strict=True)
    ]
    text, lists = "", []
    for field in ("start", "size", "step"):
        numbers = [len(r) if field == "size" else getattr(r, field) for r in ranges]
        for axis in dynamic[:1] if field == "step" else dynamic:
            # Through an argument's size, so that it does not fold.
            value = f"%{name}_{field}{axis}"
            text += f"""
            {value}_c = arith.constant {numbers[axis]} : index
            {value} = arith.muli {value}_c, %one : index"""
            numbers[axis] = value
        lists.append(f"[{', '.join(map(str, numbers))}]")
    type = tensor(array[index], dynamic)
    text += f"""
    %{name} = tensor.extract_slice %{source}{" ".join(lists)}
        : {tensor(array, dynamic)} to {type}"""
    return text, type


def run_norm(op, whole, indices, target, dynamic=()):
    """`op` of slices of slices. Also gives that input."""
    x, text, name = whole, "", "whole"
    for number, index in enumerate(indices):
        more, type = write_slice(f"x{number}", name, x, index, dynamic)
        x, text, name = x[index], text + more, f"x{number}"
    program = f"""
    func.func @main(%whole: {tensor(whole, dynamic)}, %unit: tensor<?xf32>) -> {type} {{
      %c0 = arith.constant 0 : index
      %one = tensor.dim %unit, %c0 : tensor<?xf32>
      {text}
      %r:3 = norm.{op.format(f"%{name}")} : {type}
      return %r#0 : {type}
    }}"""
    inputs = [whole, np.ones(1, "f4")]
    return harness.run(program, inputs, target), x


s = np.s_
SLICES = {
    "query": ((40, 768), [s[:, :256]]),
    "value": ((40, 768), [s[:, 512:]]),
    "every third row": ((40, 256), [s[1::3, :]]),
    "heads": ((6, 12, 64), [s[:, 4:8, :]]),
    "unaligned start": ((40, 768), [s[:, 3:259]]),
    "odd stride": ((40, 301), [s[:, :256]]),
    "every other element": ((9, 200), [s[:, ::2]]),
    "slice of a slice": ((20, 768), [s[2::2, 256:], s[1:, 128:384]]),
    "one element": ((3, 5), [s[1:2, 3:4]]),
}


@targets
@pytest.mark.parametrize(
    "dynamic", [(), pytest.param((0,), marks=pytest.mark.full), (0, 1)], ids=len
)
@pytest.mark.parametrize("name", SLICES)
def test_rows_with_a_stride(name, dynamic, target):
    shape, indices = SLICES[name]
    result, x = run_norm("layer_norm {}", normal(shape), indices, target, dynamic)
    contract.check(contract.layer_norm(x)[:1], result.outputs)
    assert result.report["launches"] == 1
    if target == "cuda-sim" and name in ("query", "value", "every third row", "heads"):
        assert result.report["bytes_read"] == x.nbytes


@targets
@pytest.mark.parametrize("index", [s[:, 4:12, :, :], s[1:, :, 1:, 2:]], ids=["c", "hw"])
@pytest.mark.parametrize("op", ["group_norm {} groups(4)", "layer_norm {} axes([1])"])
def test_channels_and_windows_of_images(op, index, target):
    result, x = run_norm(op, normal((3, 16, 7, 10)), [index], target)
    is_grouped = op.startswith("group")
    y = (x.reshape(len(x), 4, -1) if is_grouped else x).astype("f8")
    over = {"axis": 2 if is_grouped else 1, "keepdims": True}
    y = (y - y.mean(**over)) / np.sqrt(y.var(**over) + 1e-5)
    np.testing.assert_allclose(result.outputs[0], y.reshape(x.shape), atol=1e-5)
    assert result.report["launches"] == 1


@targets
def test_a_slice_is_read_before_its_source_changes(target):
    program = """
    !x = tensor<4x16xf32>
    !half = tensor<4x8xf32>
    func.func @main(%x: !x) -> (!x, !half) {
      %whole = arith.negf %x : !x
      %left = tensor.extract_slice %whole[0, 0] [4, 8] [1, 1] : !x to !half
      %zeros = arith.constant dense<0.0> : !half
      %cleared = tensor.insert_slice %zeros into %whole[0, 4] [4, 8] [1, 1]
          : !half into !x
      %y = arith.addf %left, %left : !half
      return %cleared, %y : !x, !half
    }"""
    x = normal((4, 16))
    cleared, y = harness.run(program, [x], target, check=False).outputs
    np.testing.assert_array_equal(y, -2 * x[:, :8])
    np.testing.assert_array_equal(cleared, np.where(abs(np.r_[:16] - 7.5) < 4, 0, -x))


@targets
@pytest.mark.parametrize("length", ["5", "?"])
def test_a_slice_whose_rows_are_joined_and_whose_heads_are_split(length, target):
    rows = "15" if length == "5" else "?"
    program = f"""
    !qkv = tensor<3x{length}x192xf32>
    !k = tensor<3x{length}x64xf32>
    !heads = tensor<{rows}x2x32xf32>
    func.func @main(%qkv: !qkv) -> !heads {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %n = tensor.dim %qkv, %c1 : !qkv
      %k = tensor.extract_slice %qkv[0, 0, 64] [3, {length.replace("?", "%n")}, 64]
          [1, 1, 1] : !qkv to !k
      %rows = tensor.collapse_shape %k [[0, 1], [2]] : !k into tensor<{rows}x64xf32>
      %m = tensor.dim %rows, %c0 : tensor<{rows}x64xf32>
      %heads = tensor.expand_shape %rows [[0], [1, 2]]
          output_shape [{rows.replace("?", "%m")}, 2, 32]
          : tensor<{rows}x64xf32> into !heads
      %y:2 = norm.rms_norm %heads : !heads
      return %y#0 : !heads
    }}"""
    qkv = normal((3, 5, 192))
    result = harness.run(program, [qkv], target)
    heads = qkv[..., 64:128].reshape(15, 2, 32)
    contract.check(contract.rms_norm(heads)[:1], result.outputs)
    assert result.report["launches"] == 1


def test_a_slice_that_drops_one_unit_axis_and_keeps_another():
    program = """
    !x = tensor<1x?x2x2xf32>
    !part = tensor<1x8x2xf32>
    func.func @main(%x: !x) -> (!part, !x) {
      %c1 = arith.constant 1 : index
      %c27 = arith.constant 27 : index
      %size = tensor.dim %x, %c1 : !x
      %step = arith.subi %size, %c27 : index
      %part = tensor.extract_slice %x[0, 3, 1, 0] [1, 8, 1, 2] [1, %step, 2, 1]
          : !x to !part
      %moved = tensor.insert_slice %part into %x[0, 2, 0, 0] [1, 8, 1, 2]
          [1, %step, 2, 1] : !part into !x
      return %part, %moved : !part, !x
    }"""
    x = normal((1, 30, 2, 2))
    part, moved = harness.run(program, [x], check=False).outputs
    np.testing.assert_array_equal(part, x[:, 3:27:3, 1])
    x[:, 2:26:3, 0] = part
    np.testing.assert_array_equal(moved, x)


@pytest.mark.parametrize("size", [800, 799])
def test_a_view_must_end_within_its_source(size):
    program = """
    func.func @main(%flat: tensor<?xf32>) -> tensor<9x32xf32> {
      %rows = norm_kernel.view %flat to offset: [0], sizes: [9, 32], strides: [96, 1]
          : tensor<?xf32> to tensor<9x32xf32>
      return %rows : tensor<9x32xf32>
    }"""
    flat = normal(9 * 96)
    if size == 800:
        (rows,) = harness.run(program, [flat[:size]], check=False).outputs
        np.testing.assert_array_equal(rows, flat.reshape(9, 96)[:, :32])
    else:
        with pytest.raises(AssertionError, match=r"'norm_kernel\.view' op .*799"):
            harness.run(program, [flat[:size]], check=False)
