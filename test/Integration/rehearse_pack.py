"""Runs a packed benchmark without a GPU: rehearse_pack.py FOLDER [OPTION...]

The folder's own script, runtime and kernels run, on the recording driver. That driver's
kernels do nothing, so the simulator repeats each call on the same buffers. Tensors are
on the host, and `torch.cuda` is a stand-in that holds calls to the real signatures.
"""

import ctypes
import inspect
import os
import re
import runpy
import sys
import time
from contextlib import contextmanager
from ctypes import c_void_p
from pathlib import Path
from types import SimpleNamespace

import torch

FOLDER = Path(sys.argv[1])
SCRIPT = FOLDER / "bench.pyz"
sys.path.insert(0, str(SCRIPT))

from benchmark import gpu, nccl, packed, runtime  # noqa: E402

LOG = Path(os.environ["NORM_TEST_CUDA_LOG"])
STREAM = 77
state = SimpleNamespace(stream=None, graph=None, world=None)


def like(real, stand_in):
    def call(*arguments, **options):
        inspect.signature(real).bind(*arguments, **options)
        return stand_in(*arguments, **options)

    return call


class Event:
    def __init__(self, enable_timing):
        assert enable_timing
        self.is_done = False

    def record(self):
        self.seconds = time.perf_counter()

    def synchronize(self):
        self.is_done = True

    def elapsed_time(self, end):
        assert end.is_done
        return 1e3 * (end.seconds - self.seconds)


class Graph(list):
    """Holds only norm's calls. PyTorch's run while they are captured, so one that is
    given its output fails the replay's check, and is then called directly."""

    def replay(self):
        for call in self:
            call()


@contextmanager
def capture(graph, stream):
    assert stream is state.stream
    start, state.graph = LOG.stat().st_size, graph
    try:
        yield
    finally:
        state.graph = None
    # A capture ends in failure at any call that allocates, loads or waits.
    for line in LOG.read_text()[start:].splitlines():
        assert not re.match(r"cu(MemAlloc|MemFree|Module|\w*Synchronize)", line), line
        if line.startswith(("cuLaunch", "cuMem")):
            assert f"stream={STREAM}" in line, line


def swap_cuda():
    properties = SimpleNamespace(name="Rehearsal", L2_cache_size=1 << 14)
    assert all(
        hasattr(torch._C._CudaDeviceProperties, name) for name in vars(properties)
    )
    stand_ins = {
        "is_available": lambda: True,
        "device_count": lambda: 2,
        "set_device": lambda ordinal: None,
        "get_device_properties": lambda ordinal: properties,
        "Stream": lambda: SimpleNamespace(cuda_stream=STREAM),
        "set_stream": lambda stream: setattr(state, "stream", stream),
        "Event": Event,
        "CUDAGraph": Graph,
        "graph": capture,
    }
    gpu.cuda = SimpleNamespace(
        OutOfMemoryError=torch.cuda.OutOfMemoryError,
        **{name: like(getattr(torch.cuda, name), f) for name, f in stand_ins.items()},
    )
    gpu.GPU.allocate = lambda self, shape, dtype: torch.empty(shape, dtype=dtype)


def swap_kernels():
    bind, functions = packed.Kernels.bind, {}
    sources = re.findall(
        r"(?s)(func\.func @(\w+).*?\n})", (FOLDER / packed.SOURCE).read_text()
    )
    sources = {name: source for source, name in sources}

    def bind_with_simulator(kernels, case, direction, context, addresses):
        # The folder's runtime is loaded by now, and the simulator shares it.
        from norm_mlir import _core

        name = packed.name_function(case, direction)
        if name not in functions:
            device = _core.Device.simulator(kernels.chip)
            module = _core.compile(sources[name].encode(), "cuda-sim", device)
            (functions[name],) = module.functions()
        shapes = [shape for _, _, shape in functions[name].arguments]
        call = _core.Call(functions[name], shapes, [], addresses[: len(shapes)])
        world, context.world = context.world and state.world, None
        enqueue = bind(kernels, case, direction, context, addresses)

        def run():
            if state.graph is None:
                call.run(addresses, world)
            else:
                state.graph.append(lambda: call.run(addresses, world))
            return enqueue()

        return run

    packed.Kernels.bind = bind_with_simulator


def swap_nccl():
    """The ranks talk over Gloo, and meet in a file that the unique ID names."""

    def get_unique_id(made):
        path = str(LOG.with_name(f"store{os.getpid()}")).encode()
        ctypes.memmove(made, path[-127:], len(path[-127:]))
        return 0

    def connect(comm, ranks, shared, rank):
        name = Path(bytes(shared).rstrip(b"\0").decode()).name
        store = torch.distributed.FileStore(str(LOG.with_name(name)), ranks)
        torch.distributed.init_process_group(
            "gloo", store=store, rank=rank, world_size=ranks
        )
        return 0

    library = SimpleNamespace(
        ncclGetErrorString=SimpleNamespace(),
        ncclGetUniqueId=get_unique_id,
        ncclCommInitRank=connect,
    )
    nccl.ctypes = SimpleNamespace(CDLL={"libnccl.so.2": library}.get)
    create = runtime.Runtime.create

    def create_over_gloo(self, function, *arguments):
        if function != "normCommunicatorCreateNCCL":
            return create(self, function, *arguments)
        from norm_mlir._ranks import find_ranks

        assert self.library[function]
        # Python owns this one.
        self.library.normCommunicatorDestroy = lambda _: (
            torch.distributed.destroy_process_group()
        )
        with find_ranks("comm", torch.distributed.group.WORLD).use(60, None) as world:
            state.world = world
        return c_void_p(world.address)

    runtime.Runtime.create = create_over_gloo


if __name__ == "__main__":
    assert Path(gpu.__file__).is_relative_to(SCRIPT)
    swap_cuda()
    swap_kernels()
    swap_nccl()
    if nccl.RANK in os.environ:
        # The recording driver has one GPU.
        open_kernels = packed.Kernels.__init__
        packed.Kernels.__init__ = lambda self, folder, _: open_kernels(self, folder, 0)
    sys.argv = [str(SCRIPT), *sys.argv[2:]]
    runpy.run_path(str(SCRIPT), run_name="__main__")
