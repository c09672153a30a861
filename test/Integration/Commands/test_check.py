"""norm-run --check."""

import harness
import ml_dtypes
import numpy as np
import pytest
from commands import DRIVER, FILES, NORM, G, X, fail, on_targets, succeed
from norm_mlir.testing import contract


@on_targets
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("f16", np.float16),
        ("bf16", ml_dtypes.bfloat16),
        ("f32", np.float32),
        ("f64", np.float64),
    ],
)
def test_agrees_with_the_contract_in_numpy(target, name, dtype):
    program = NORM.replace("5xf32", f"5x{name}")
    if name == "f64":
        program = program.replace("f32", "f64")
    x = X.astype(dtype)
    result = harness.run(program, [x, G], target)
    for expected, actual, entry in zip(
        contract.batch_norm(x, G),
        result.outputs,
        result.report["results"],
        strict=True,
    ):
        ratio = pytest.approx(expected.check(actual), rel=0.01, abs=1e-4)
        assert entry["error_over_allowance"] == ratio
    assert result.stdout.count("worst error over allowance") == 4


def test_fails_wrong_results():
    # The recording driver's kernels do nothing, so y stays x.
    options = ("--check", "--in-place=0:0", "--output=old.npy", "--report=r.json")
    message = fail(*FILES, *options, environment=DRIVER)
    assert "result 0 breaks the accuracy contract: element [" in message


def test_names_an_op_that_it_cannot_evaluate():
    program = """
    func.func @main(%x: tensor<3xi32>) -> tensor<3xi32> {
      %empty = tensor.empty() : tensor<3xi32>
      %y = linalg.map {arith.maxui} ins(%x, %x : tensor<3xi32>, tensor<3xi32>)
          outs(%empty : tensor<3xi32>)
      return %y : tensor<3xi32>
    }"""
    succeed("-", "--random-inputs", stdin=program)
    message = fail("-", "--random-inputs", "--check", stdin=program)
    assert "the reference cannot evaluate 'arith.maxui'" in message
