"""What test_cuda_calls.py runs. The argument names a function of this file.

The driver's memory is the host's and its kernels do nothing, so tensors on the host can
pose as CUDA tensors, and only the calls can be checked.
"""

import os
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import norm_mlir
import numpy as np
import pytest

LOG = Path(os.environ["NORM_TEST_CUDA_LOG"])


def take_calls():
    lines = LOG.read_text().splitlines()
    LOG.write_text("")
    return [
        line for line in lines if line.startswith(("cuMem", "cuLaunch", "cuStream"))
    ]


def host_arrays():
    x = np.ones((2, 4, 8), "f4")
    norm_mlir.batch_norm(x, out=x, target="cuda")
    names = [line.split()[0] for line in take_calls()]
    # One buffer holds x and y, and three the statistics.
    assert names.count("cuMemAlloc_v2") == names.count("cuMemFree_v2") == 4
    assert [name for name in names if "Memcpy" in name or "Launch" in name] == [
        "cuMemcpyHtoDAsync_v2",
        "cuLaunchKernel",
        *["cuMemcpyDtoHAsync_v2"] * 4,
    ]


def cuda_tensors():
    import torch

    class CUDATensor(torch.Tensor):
        is_cpu, is_cuda, device = False, True, torch.device("cuda", 0)

    workspaces, empty = [], torch.empty

    def allocate(size, *, dtype, device):
        assert device == CUDATensor.device
        workspaces.append(empty(size, dtype=dtype))
        return workspaces[-1]

    torch.empty = allocate
    torch.cuda.current_stream = {0: SimpleNamespace(cuda_stream=77)}.get

    def check_only_launches():
        calls = take_calls()
        assert calls[-1].startswith("cuLaunchKernel"), calls
        for call in calls:
            # A team zeroes its counters first.
            assert re.match(r"cuLaunchKernel|cuMemset\w+Async", call), calls
            assert "stream=77" in call.split(), calls

    # Too large for a cluster, so it needs a workspace.
    x = torch.ones(2, 4, 500_000).as_subclass(CUDATensor)
    # Then the later calls are replays, as they are for real CUDA tensors.
    norm_mlir._core.add_tensor_type(CUDATensor, torch.autograd.graph.increment_version)
    for calls in (1, 2):
        y, mean, var, count = norm_mlir.batch_norm(x)
        assert type(y) is type(count) is CUDATensor
        assert len(workspaces) == calls and workspaces[-1].numel() > 0
        check_only_launches()
    assert norm_mlir._kernels.replays
    assert type(norm_mlir.batch_norm_grad(y, x, mean=mean, var=var).dx) is CUDATensor
    check_only_launches()
    for factor in (0.1, mean[:1]):
        norm_mlir.update_running(
            mean, var, mean=mean, var=var, count=count, factor=factor
        )
        check_only_launches()
    negate = """
    func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %y = arith.negf %x : tensor<4xf32>
      return %y : tensor<4xf32>
    }"""
    assert type(norm_mlir.compile(negate, "cuda").main(mean)) is CUDATensor
    check_only_launches()

    with pytest.raises(ValueError, match="scale is on cpu, but x is on cuda:0"):
        norm_mlir.batch_norm(x, torch.ones(4))
    with pytest.raises(ValueError, match="target is 'cpu', but x is on cuda:0"):
        norm_mlir.batch_norm(x, target="cpu")


def no_gpu():
    os.environ["NORM_TEST_CUDA_FAIL"] = "cuInit=100"
    with pytest.raises(RuntimeError, match="finds no GPU"):
        norm_mlir.batch_norm(np.ones((2, 2)), target="cuda")
    module = norm_mlir.compile("func.func @main() { return }", "cuda")
    with pytest.raises(RuntimeError, match="finds no GPU"):
        module.main()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    print("passed")
