"""What test_cuda_calls.py runs. The argument names a function of this file.

The driver's memory is the host's and its kernels do nothing, so tensors on the host can
pose as CUDA tensors, and only the calls can be checked.
"""

import ctypes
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


def pose_as_cuda(stream=77):
    """Returns PyTorch, a type that passes for CUDA tensors, and their workspaces."""
    import torch

    class CUDATensor(torch.Tensor):
        is_cpu, is_cuda, device = False, True, torch.device("cuda", 0)

    workspaces, empty = [], torch.empty

    def allocate(*size, **options):
        if options.get("device") != CUDATensor.device:
            return empty(*size, **options)
        workspaces.append(empty(*size, dtype=options["dtype"]))
        return workspaces[-1]

    torch.empty = allocate
    torch.cuda.current_stream = {0: SimpleNamespace(cuda_stream=stream)}.get
    # Then later calls are replays, as they are for real CUDA tensors.
    norm_mlir._core.add_tensor_type(CUDATensor, torch.autograd.graph.increment_version)
    return torch, CUDATensor, workspaces


def cuda_tensors():
    torch, tensor_type, workspaces = pose_as_cuda()

    def check_only_launches():
        calls = take_calls()
        assert calls[-1].startswith("cuLaunchKernel"), calls
        for call in calls:
            # A team zeroes its counters first.
            assert re.match(r"cuLaunchKernel|cuMemset\w+Async", call), calls
            assert "stream=77" in call.split(), calls

    # Too large for a cluster, so it needs a workspace.
    x = torch.ones(2, 4, 500_000).as_subclass(tensor_type)
    for calls in (1, 2):
        y, mean, var, count = norm_mlir.batch_norm(x)
        assert type(y) is type(count) is tensor_type
        assert len(workspaces) == calls and workspaces[-1].numel() > 0
        check_only_launches()
    assert norm_mlir._dispatch.kernels.replays
    assert type(norm_mlir.batch_norm_grad(y, x, mean=mean, var=var).dx) is tensor_type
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
    assert type(norm_mlir.compile(negate, "cuda").main(mean)) is tensor_type
    check_only_launches()

    with pytest.raises(ValueError, match="scale is on cpu, but x is on cuda:0"):
        norm_mlir.batch_norm(x, torch.ones(4))
    with pytest.raises(ValueError, match="target is 'cpu', but x is on cuda:0"):
        norm_mlir.batch_norm(x, target="cpu")


TEAM, CLUSTER = (2, 4, 500_000), (2, 64, 100_000)


def launch(x):
    """The kind of each kernel that a batch norm of x launches."""
    norm_mlir.batch_norm(x, target="cuda")
    lines = [line for line in take_calls() if line.startswith("cuLaunch")]
    return [line.split()[1].split("_")[0] for line in lines]


SPLIT = ["partial", "merge", "apply"]


def process_group():
    torch, tensor_type, _ = pose_as_cuda()
    x = torch.ones(TEAM).as_subclass(tensor_type)
    assert launch(x) == launch(x) == ["team"]
    store = torch.distributed.HashStore()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    assert launch(x) == launch(np.ones(TEAM, "f4")) == SPLIT
    torch.distributed.destroy_process_group()
    assert launch(x) == SPLIT


def launcher_of_ranks():
    os.environ["WORLD_SIZE"] = "8"
    assert launch(np.ones(TEAM, "f4")) == SPLIT


def green_context():
    torch, tensor_type, _ = pose_as_cuda()
    team, cluster = (torch.empty(n).as_subclass(tensor_type) for n in (TEAM, CLUSTER))
    for stream in (77, 99, 77):
        torch.cuda.current_stream(0).cuda_stream = stream
        expected = (SPLIT, SPLIT) if stream == 99 else (["team"], ["cluster"])
        assert (launch(team), launch(cluster)) == expected


def mig_and_mps():
    os.environ.update(NORM_TEST_CUDA_CLUSTER="2", NORM_TEST_CUDA_AFFINITY="16")
    for shape in (TEAM, CLUSTER):
        assert launch(np.zeros(shape, "f4")) == SPLIT


def capture():
    torch, tensor_type, _ = pose_as_cuda()
    os.environ["NORM_TEST_CUDA_CAPTURING"] = "1"
    for side in (8, 9, 10, 14):
        x = torch.ones(8, 16, side, side).as_subclass(tensor_type)
        assert len(launch(x)) == 1
    for _ in range(70):
        norm_mlir.batch_norm(x)
    assert "cuModule" not in LOG.read_text()


def addresses():
    torch, tensor_type, _ = pose_as_cuda()
    memory = torch.ones(8 * 16 * 64 + 4).as_subclass(tensor_type)
    for offset in (0, 1, 2, 4, 0, 1):
        norm_mlir.batch_norm(memory[offset:][: 8 * 16 * 64].view(8, 16, 64))
    calls = take_calls()
    assert len(calls) == 6
    assert len(set(calls)) == 1, calls


def current_gpu():
    os.environ["NORM_TEST_CUDA_GPUS"] = "2"
    program = """
    func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> { return %x : tensor<4xf32> }"""
    module = norm_mlir.compile(program, "cuda")
    assert "Ctx" not in LOG.read_text()

    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 1) == 0
    assert driver.cuCtxPushCurrent_v2(context) == 0
    x = np.ones((4, 4), "f4")
    module.main(x[0])
    norm_mlir.batch_norm(x, target="cuda")
    assert "device=0" not in LOG.read_text()

    import torch

    torch.cuda.is_available, torch.cuda.current_device = lambda: True, lambda: 0
    norm_mlir.batch_norm(x, target="cuda")
    assert "device=0" in LOG.read_text()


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
