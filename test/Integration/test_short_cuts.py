"""Where a GPU takes a short cut: estimates, shared divisors and 32-bit integers."""

import math

import harness
import norm_mlir
import numpy as np
import pytest

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

on_each_target = pytest.mark.parametrize("target", harness.TARGETS)
SIZE = 4096


def run(target, op, *operands):
    type = f"tensor<{len(operands[0])}xf32>"
    program = f"""
    func.func @main(%x: {type}, %y: {type}) -> {type} {{
      %seven = arith.constant dense<7.0> : {type}
      %z = {op} fastmath<afn> : {type}
      return %z : {type}
    }}"""
    x, y = (np.asarray(each, "f4") for each in (operands[0], operands[-1]))
    return np.asarray(norm_mlir.compile(program, target).main(x, y)).reshape(-1)


def draw(least_exponent, most_exponent, seed=0):
    numbers = np.random.default_rng(seed)
    sizes = np.exp2(numbers.uniform(least_exponent, most_exponent, SIZE))
    return (sizes * numbers.choice([-1, 1], SIZE)).astype("f4").astype("f8")


def count_ulps(found, exact):
    return np.abs(found - exact) / np.spacing(np.abs(exact).astype("f4"))


@on_each_target
def test_a_quotient(target):
    x, y = draw(0, 1), draw(-126, 125, seed=1)
    assert count_ulps(run(target, "arith.divf %x, %y", x, y), x / y).max() <= 2.5
    assert count_ulps(run(target, "arith.divf %x, %seven", y), y / 7).max() <= 2.5


@on_each_target
def test_a_row_that_shares_its_divisor_is_still_rounded_correctly(target):
    program = f"""
    !rows = tensor<{SIZE}x64xf32>
    !column = tensor<{SIZE}xf32>
    func.func @main(%x: !rows, %y: !column) -> !rows {{
      %e = tensor.empty() : !rows
      %spread = linalg.broadcast ins(%y : !column) outs(%e : !rows) dimensions = [1]
      %z = arith.divf %x, %spread : !rows
      return %z : !rows
    }}"""
    rows = draw(-100, 100)[:, None]
    x = (rows * np.stack([draw(-3, 3, seed) for seed in range(64)], 1)).astype("f4")
    y = draw(-100, 100, seed=64).astype("f4")
    specials = [0.0, -0.0, np.inf, np.nan, 1e-44]
    x[:5, 0] = y[5:10] = specials
    # A divisor whose bits are all ones has the worst reciprocal.
    y[10:500] = np.nextafter(np.float32(2), 0)
    found = np.asarray(norm_mlir.compile(program, target).main(x, y)).reshape(x.shape)
    expected = x / y[:, None]
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


@on_each_target
def test_an_exponential(target):
    x = draw(-20, 6.44)
    ulps = count_ulps(run(target, "math.exp %x", x), np.exp(x))
    assert (ulps <= 3 + 1.5 * np.abs(x)).all()


@on_each_target
@pytest.mark.parametrize("sign", [1, -1])
def test_a_sigmoid(target, sign):
    program = f"""
    !x = tensor<?xf32>
    func.func @main(%x: !x) -> !x {{
      %axis = arith.constant 0 : index
      %size = tensor.dim %x, %axis : !x
      %empty = tensor.empty(%size) : !x
      %y = linalg.map ins(%x : !x) outs(%empty : !x) (%value: f32, %_: f32) {{
        %one = arith.constant 1.0 : f32
        %negated = arith.negf %value : f32
        %power = math.exp {"%negated" if sign < 0 else "%value"} fastmath<afn> : f32
        %sum = arith.addf %power, %one : f32
        %quotient = arith.divf %one, %sum fastmath<afn> : f32
        linalg.yield %quotient : f32
      }}
      return %y : !x
    }}"""
    sigmoid = norm_mlir.compile(program, target).main
    x = draw(-20, 6.44)
    ulps = count_ulps(sigmoid(x.astype("f4")), 1 / (1 + np.exp(sign * x)))
    assert (ulps <= 3 + 1.5 * np.maximum(sign * x, 0)).all()
    far = np.float32([-np.inf, -3e38, -1e9, -89, 0, np.nan, 120, 1e9, 3e38, np.inf])
    np.testing.assert_array_equal(
        sigmoid(sign * far), [1] * 4 + [0.5, np.nan] + [0] * 4
    )


@on_each_target
def test_an_error_function(target):
    x = np.concatenate([draw(-100, 3), draw(-1, 2.1)])
    found = run(target, "math.erf %x", x)
    assert count_ulps(found, np.vectorize(math.erf)(x)).max() <= 8
    far = np.float32([-np.inf, -3e38, -1e9, -4, 0, np.nan, 4, 1e9, 3e38, np.inf])
    np.testing.assert_array_equal(run(target, "math.erf %x", far), np.sign(far))


@on_each_target
def test_an_inverse_root_of_any_size(target):
    x = np.abs(draw(-149, 127))
    assert count_ulps(run(target, "math.rsqrt %x", x), x**-0.5).max() <= 2.5


@pytest.mark.parametrize(
    ("op", "reference"),
    [
        ("arith.divf %x, %y", np.divide),
        ("math.exp %x", lambda x, _: np.exp(x)),
        ("math.rsqrt %x", lambda x, _: 1 / np.sqrt(x)),
    ],
)
@on_each_target
def test_zeros_infinities_and_nan(target, op, reference):
    x, y = np.reshape(np.meshgrid(*[[0.0, -0.0, np.inf, -np.inf, np.nan]] * 2), (2, -1))
    np.testing.assert_array_equal(run(target, op, x, y), reference(x, y))


@on_each_target
@pytest.mark.parametrize(
    ("op", "reference"), [("remsi", np.remainder), ("minsi", np.minimum)]
)
def test_integers_that_fit_32_bits_only_as_unsigned_are_not_narrowed(
    target, op, reference
):
    program = f"""
    !t = tensor<32xi64>
    func.func @main(%x: !t) -> !t {{
      %low_bits = arith.constant dense<4294967295> : !t
      %thousand = arith.constant dense<1000> : !t
      %low = arith.andi %x, %low_bits : !t
      %y = arith.{op} %low, %thousand : !t
      return %y : !t
    }}"""
    x = np.random.default_rng(0).integers(1 << 62, size=32)
    found = np.reshape(norm_mlir.compile(program, target).main(x), -1)
    np.testing.assert_array_equal(found, reference(x % 2**32, 1000))
