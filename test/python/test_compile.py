"""Programs in MLIR, through `compile`."""

import gc

import norm_mlir
import numpy as np
import pytest
import torch
from norm_mlir.testing import contract
from support import BF16, TARGETS, normal

PROGRAM = """
func.func @main(%x: tensor<?x4xbf16>, %scale: tensor<4xf32>)
    -> (tensor<?x4xbf16>, tensor<4xf32>, tensor<4xf32>, tensor<i64>) {
  %y, %mean, %var, %count = norm.batch_norm %x scale(%scale : tensor<4xf32>)
      : tensor<?x4xbf16>
  return %y, %mean, %var, %count
      : tensor<?x4xbf16>, tensor<4xf32>, tensor<4xf32>, tensor<i64>
}

func.func @scaled(%x: tensor<?x?xf32>, %scale: tensor<?xf32>) -> tensor<?x?xf32> {
  %y:4 = norm.batch_norm %x scale(%scale : tensor<?xf32>) : tensor<?x?xf32>
  return %y#0 : tensor<?x?xf32>
}

func.func @ptx(%size: index, %value: f32) -> tensor<?xf32> {
  %filled = tensor.splat %value[%size] : tensor<?xf32>
  return %filled : tensor<?xf32>
}
"""


@pytest.fixture(scope="module", params=TARGETS)
def module(request):
    return norm_mlir.compile(PROGRAM, request.param)


def test_several_results_from_any_layout(module):
    x, scale = normal((4, 18), BF16).T[::2], normal(4)
    contract.check(contract.batch_norm(x, scale), module.main(x, scale))


def test_one_result_of_the_kind_of_the_input(module):
    x, scale = normal((9, 3)), normal(3)
    y = module.scaled(torch.from_numpy(x), scale)
    contract.batch_norm(x, scale)[0].check(y.numpy())


def test_scalars_and_a_name_that_is_taken(module):
    np.testing.assert_array_equal(module["ptx"](3, 2.5), np.full(3, 2.5, "f4"))


def test_a_module_lists_its_functions(module):
    assert sorted(module) == ["main", "ptx", "scaled"]
    assert "main" in module and "other" not in module


def test_bad_calls(module):
    x, scale = normal((9, 4), BF16), normal(4)
    with pytest.raises(TypeError, match="main takes 2 arguments, but was given 1"):
        module.main(x)
    with pytest.raises(TypeError, match=r"0 of main has dtype float32, .* bfloat16"):
        module.main(x.astype("f4"), scale)
    with pytest.raises(ValueError, match=r"shape \(9, 3\), .* shape \(any, 4\)"):
        module.main(x[:, :3], scale)
    with pytest.raises(ValueError, match=r"scale.*\b3\b.*\b4\b"):
        module.scaled(x.astype("f4"), scale[:3])
    with pytest.raises(TypeError, match="argument 0 of ptx must be an integer"):
        module["ptx"](3.0, 2.5)
    with pytest.raises(ValueError, match="does not fit in int64"):
        module["ptx"](2**63, 2.5)
    with pytest.raises(AttributeError, match="no public function 'other'"):
        module.other()


def test_a_function_keeps_its_module_alive():
    scaled = norm_mlir.compile(PROGRAM).scaled
    gc.collect()
    x, scale = normal((9, 3)), normal(3)
    contract.batch_norm(x, scale)[0].check(scaled(x, scale))


def test_stages_and_ptx_need_no_gpu():
    module = norm_mlir.compile(PROGRAM, "cuda", chip="sm_80")
    assert ".target sm_80" in module.ptx
    first, *middle, last = module.stages()
    assert first.name == "input" and "norm.batch_norm" in first.ir
    assert any("gpu.func" in stage.ir for stage in middle)
    assert last.name == "host-llvm" and "define" in last.ir


def test_bad_programs_and_options():
    with pytest.raises(ValueError, match=r"1:\d+.*norm\.nothing"):
        norm_mlir.compile("func.func @main() { norm.nothing }")
    with pytest.raises(ValueError, match="sm_1"):
        norm_mlir.compile(PROGRAM, "cuda-sim", chip="sm_1")
    with pytest.raises(ValueError, match="quick"):
        norm_mlir.compile(PROGRAM, schedule="quick")
    with pytest.raises(AttributeError, match="'cpu' has no PTX"):
        _ = norm_mlir.compile(PROGRAM).ptx
    with pytest.raises(TypeError, match="source must be str or bytes, not NoneType"):
        norm_mlir.compile(None)
    with pytest.raises(ValueError, match="pass the file's contents"):
        norm_mlir.compile("models/net.mlir")
