"""Runs jobs on a GPU, with the kernels of a packed folder."""

import math
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_void_p
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import cuda

from . import pytorch
from .contest import (
    TURN_SECONDS,
    Contender,
    LackingError,
    Maker,
    Turn,
    admit,
    record,
    take_turns,
)
from .jobs import Job
from .packed import Kernels
from .problem import Problem, Tensor
from .results import COMPILED, COPY, EAGER, NO_CUDNN, NORM, Row
from .runtime import Context

# Calls rotate over copies of their tensors, which together are this many times the L2
# cache. That takes too many copies of the very smallest.
_CACHES_TO_COVER, _MOST_COPIES = 3, 256
_MOST_REPLAYS = 100


def count_gpus() -> int:
    return int(cuda.device_count()) if cuda.is_available() else 0


class GPU:
    """All work goes to one stream of its own, since the default cannot be captured."""

    def __init__(self, folder: Path, ordinal: int) -> None:
        self._ordinal = ordinal
        self.kernels = Kernels(folder, ordinal)
        cuda.set_device(ordinal)
        self.properties = cuda.get_device_properties(ordinal)
        self.stream = cuda.Stream()
        cuda.set_stream(self.stream)

    def allocate(self, shape: Sequence[int], dtype: Any) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=f"cuda:{self._ordinal}")

    def capture(self, work: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
        """Returns a call that replays the work, and what the work returned."""
        graph = cuda.CUDAGraph()
        with cuda.graph(graph, stream=self.stream):
            returned = work()
        return graph.replay, returned

    def time(self, call: Callable[[], Any], repeats: int) -> float:
        """The seconds for each call."""
        start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
        # With a call ahead of it, the start does not wait for the host.
        call()
        start.record()
        for _ in range(repeats):
            call()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / repeats


class Kernel:
    """One of norm's functions, bound to a problem's tensors."""

    def __init__(
        self, gpu: GPU, problem: Problem, direction: str, world: c_void_p | None = None
    ) -> None:
        self._runtime, case = gpu.kernels.runtime, problem.case
        self._outputs = problem.outputs(direction)
        self.workspace_bytes = gpu.kernels.count_workspace_bytes(case, direction)
        self._workspace = gpu.allocate([self.workspace_bytes], torch.uint8)
        self._context = Context(
            device=gpu.kernels.device,
            stream=gpu.stream.cuda_stream,
            workspace=self._workspace.data_ptr(),
            world=world,
        )
        addresses = [each.data_ptr() for each in problem.operands(direction)]
        self._call = gpu.kernels.bind(case, direction, self._context, addresses)

    def enqueue(self) -> list[Tensor]:
        self._runtime.check(self._call())
        return self._outputs

    def count_launches(self) -> int:
        return self._runtime.count_launches(self._context, self._call)


def _without_cudnn(problem: Problem, direction: str) -> Contender:
    if "batch_norm" not in problem.case.op:
        raise LackingError(f"the same as {EAGER}, which uses cuDNN for batch norm only")
    with torch.backends.cudnn.flags(enabled=False):
        contender = pytorch.eager(problem, direction)

    def call() -> Any:
        with torch.backends.cudnn.flags(enabled=False):
            return contender.call()

    return Contender(call, contender.read)


def _copy_by_driver(problem: Problem, _: str) -> Contender:
    return Contender(partial(problem.tensors["y"].copy_, problem.tensors["x"]), None)


def _copy_by_kernel(problem: Problem, _: str) -> Contender:
    x, y = problem.tensors["x"], problem.tensors["y"]
    return Contender(partial(torch.neg, x, out=y), None)


_PEERS = {EAGER: pytorch.eager, NO_CUDNN: _without_cudnn, COMPILED: pytorch.compiled}
_COPIES = {f"{COPY} (memcpy)": _copy_by_driver, f"{COPY} (kernel)": _copy_by_kernel}


def _rotate(
    make: Maker, others: Sequence[Problem], problem: Problem, direction: str
) -> Contender:
    """One call on each copy. Results are kept, so that a peer's outputs rotate too."""
    contenders = [make(each, direction) for each in (problem, *others)]
    read = contenders[0].read
    return Contender(
        lambda: [each.call() for each in contenders],
        read and (lambda returned: read(returned[0])),
    )


class Runner:
    def __init__(self, gpu: GPU, peers: Sequence[str], rounds: int) -> None:
        self._gpu, self._rounds = gpu, rounds
        self._makers: dict[str, Maker] = {NORM: self._bind}
        self._makers |= {name: _PEERS[name] for name in peers} | _COPIES

    def run(self, job: Job) -> Iterator[Row]:
        case = job.case
        rows = [Row.of(job.table, case, direction) for direction in job.directions]
        wanted = (
            _CACHES_TO_COVER * self._gpu.properties.L2_cache_size / (2 * case.bytes)
        )
        try:
            problem = Problem(case, self._gpu.allocate)
            others = [
                problem.clone() for _ in range(min(int(wanted) + 1, _MOST_COPIES))
            ]
        except cuda.OutOfMemoryError:
            for row in rows:
                row.missing["all"] = "the case does not fit in the GPU's memory"
                yield row
            return
        for row in rows:
            self._hold(row, problem, others)
            yield row

    def _bind(self, problem: Problem, direction: str) -> Contender:
        return Contender(Kernel(self._gpu, problem, direction).enqueue, list)

    def _capture(self, direct: Contender, *_: Any) -> Contender:
        replay, returned = self._gpu.capture(direct.call)
        read = direct.read
        # The graph's outputs and workspaces live as long as these do.
        return Contender(
            lambda: (replay(), returned, direct), read and (lambda _: read(returned))
        )

    def _hold(self, row: Row, problem: Problem, others: Sequence[Problem]) -> None:
        """Results are checked after direct calls, and again after a graph's replay."""
        makers = {n: partial(_rotate, make, others) for n, make in self._makers.items()}
        direct, _ = admit(row, problem, makers)
        makers = {name: partial(self._capture, each) for name, each in direct.items()}
        contenders, _ = admit(row, problem, makers)
        for name in direct.keys() - contenders.keys():
            reason = f"in a graph: {row.missing.pop(name)}"
            if name == NORM:
                row.missing[name] = reason
            else:
                contenders[name] = direct[name]
                row.notes[name] = f"called directly; {reason}"

        def make_turn(call: Callable[[], Any]) -> Turn:
            repeats = min(
                math.ceil(TURN_SECONDS / self._gpu.time(call, 1)), _MOST_REPLAYS
            )
            return lambda: [self._gpu.time(call, repeats) / (1 + len(others))]

        turns = {name: make_turn(each.call) for name, each in contenders.items()}
        record(row, take_turns(turns, self._rounds) if turns else {})
        if NORM in contenders:
            kernel = Kernel(self._gpu, problem, row.direction)
            row.launches = kernel.count_launches()
            row.workspace_bytes = kernel.workspace_bytes
