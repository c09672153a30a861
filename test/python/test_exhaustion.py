"""A call that asks for too much raises at once, and the next call works."""

import norm_mlir
import numpy as np
import pytest
from support import TARGETS


@pytest.mark.parametrize(
    ("shape", "kind", "message"),
    [
        ((2**23, 2**23), MemoryError, "Unable to allocate"),
        ((2**25, 2**25), ValueError, r"past the limit of 2\^48 elements"),
    ],
)
def test_a_huge_array(shape, kind, message):
    with pytest.raises(kind, match=message):
        norm_mlir.batch_norm(np.broadcast_to(np.float32(1), shape))
    assert norm_mlir.batch_norm(np.ones((2, 1), "f4")).mean == 1


@pytest.mark.parametrize(
    ("target", "kind", "message"),
    [
        ("cpu", MemoryError, r"out of memory allocating \d+ bytes of workspace"),
        ("cuda-sim", RuntimeError, "the simulator's memory is limited"),
        *[("cuda", RuntimeError, "OUT_OF_MEMORY")] * ("cuda" in TARGETS),
    ],
)
def test_a_huge_workspace(target, kind, message):
    program = """
    func.func @main(%n: index) -> tensor<f32> {
      %one = arith.constant 1.0 : f32
      %empty = tensor.empty(%n) : tensor<?xf32>
      %ones = linalg.fill ins(%one : f32) outs(%empty : tensor<?xf32>) -> tensor<?xf32>
      %zero = arith.constant dense<0.0> : tensor<f32>
      // The order of these terms matters, so they are stored and not fused.
      %last = linalg.reduce ins(%ones : tensor<?xf32>) outs(%zero : tensor<f32>)
          dimensions = [0] (%term: f32, %old: f32) {
        %new = arith.subf %term, %old : f32
        linalg.yield %new : f32
      }
      return %last : tensor<f32>
    }"""
    main = norm_mlir.compile(program, target).main
    with pytest.raises(kind, match=message):
        main(2**46)
    with pytest.raises(ValueError, match=r"past the limit of 2\^48 elements"):
        main(2**62)
    assert (main(4), main(5)) == (0, 1)
