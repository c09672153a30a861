"""Runs jobs on a GPU, or rehearses that on the simulator."""

import contextlib
import functools
import math
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import norm_mlir
import programs
import torch
from cases import SCHEDULE_CASES, Case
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
from .formulas import Tensor
from .jobs import Job
from .libraries import LIBRARIES
from .problem import Problem
from .results import COMPILED, COPY, EAGER, NO_CUDNN, NORM, Row

# Calls rotate over copies of their tensors, which together are this many times the L2
# cache. That takes too many copies of the very smallest.
_CACHES_TO_COVER, _MOST_COPIES = 3, 256
_MOST_REPLAYS = 100


class Settings(NamedTuple):
    target: Any
    chip: str | None
    peers: Sequence[str]
    rounds: int


class GPU:
    """All work goes to one stream of its own, since the default cannot be captured."""

    device = "cuda"

    def __init__(self) -> None:
        self.cache_bytes: int = cuda.get_device_properties(0).L2_cache_size
        self.stream = cuda.Stream()
        cuda.set_stream(self.stream)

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


class Host:
    """Stands in for the GPU in a rehearsal, where norm's kernels are simulated."""

    device = "cpu"
    cache_bytes = 0

    def capture(self, work: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
        returned = work()

        def replay() -> None:
            returned[:] = work()

        return replay, returned

    def time(self, call: Callable[[], Any], repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        return (time.perf_counter() - start) / repeats


def describe_machine(settings: Settings) -> dict[str, str]:
    if settings.target == "cuda" and not cuda.is_available():
        raise RuntimeError(f"PyTorch {torch.__version__} cannot use the GPU")
    program = programs.write(SCHEDULE_CASES["subgroup"])
    ptx = norm_mlir.compile(program, settings.target, chip=settings.chip).ptx
    chip = settings.chip or re.findall(r"\.target (\w+)", ptx)[0]
    versions = {NORM: f"{norm_mlir.__version__}, for {chip}", EAGER: torch.__version__}
    versions |= {n: LIBRARIES[n].describe() for n in settings.peers if n in LIBRARIES}
    if settings.target != "cuda":
        return {"GPU": "none; the times of this rehearsal mean nothing"} | versions
    libraries = f"CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"
    return {"GPU": cuda.get_device_name(0)} | versions | {"Its libraries": libraries}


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
    x, y = problem.get_copied()
    return Contender(partial(y.copy_, x), None)


def _copy_by_kernel(problem: Problem, _: str) -> Contender:
    x, y = problem.get_copied()
    return Contender(partial(torch.neg, x, out=y), None)


_PEERS: dict[str, Maker] = {EAGER: pytorch.eager, NO_CUDNN: _without_cudnn}
_PEERS[COMPILED] = pytorch.compiled
_PEERS |= {name: library.contend for name, library in LIBRARIES.items()}
COPIES = {f"{COPY} (memcpy)": _copy_by_driver, f"{COPY} (kernel)": _copy_by_kernel}


def bind(
    function: Any, operands: Sequence[str], problem: Problem, direction: str
) -> Contender:
    """A call of a case's compiled program, whose shapes may join or split axes."""

    def view(tensor: Tensor, shape: Sequence[int]) -> Tensor:
        # An empty argument only carries a size or a stride of a slice.
        if 0 in shape:
            return tensor.new_empty(shape, dtype=torch.int8)
        return tensor.as_strided([math.prod(shape)], [1]).view(shape)

    def read(returned: Any) -> list[Tensor]:
        results = returned if isinstance(returned, tuple) else [returned]
        pairs = zip(results, problem.outputs(direction), strict=False)
        return [each.as_strided(like.shape, like.stride()) for each, like in pairs]

    arguments = [
        view(problem.tensors[name], shape)
        for name, (_, _, shape) in zip(operands, function._arguments, strict=False)
    ]
    return Contender(partial(function, *arguments), read)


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
    def __init__(self, settings: Settings) -> None:
        self._gpu = GPU() if settings.target == "cuda" else Host()
        self._api = torch.get_device_module(self._gpu.device)
        self._settings = settings
        self.makers: dict[str, Maker] = {NORM: self._bind}
        self.makers |= {name: _PEERS[name] for name in settings.peers} | COPIES
        self._compile = functools.lru_cache(maxsize=1)(self._compile_case)
        # A case's directions follow each other.
        self._prepare = functools.lru_cache(maxsize=1)(self._make_problems)
        if COMPILED in settings.peers:
            from torch._inductor import config

            # It would keep what it chose while other workers shared the GPU.
            config.autotune_local_cache = False

    def try_once(self, case: Case, direction: str, make: Maker) -> None:
        """Fills the caches on disk. Only a fault raises; `run` reports other errors."""
        with contextlib.suppress(Exception):
            problem = Problem(case, self._allocate, solved=False)
            make(problem, direction).call()
            del problem
        self._api.synchronize()
        cuda.empty_cache()

    def run(self, job: Job, direction: str, makers: Mapping[str, Maker]) -> Row:
        row = Row.of(job.table, job.case, direction)
        try:
            problem, others = self._prepare(job.case)
        except cuda.OutOfMemoryError:
            row.missing["all"] = "the case does not fit in the GPU's memory"
        else:
            self._hold(row, problem, others, makers)
        # After a fault this raises, so that the next row gets a new process.
        self._api.synchronize()
        return row

    def _allocate(self, shape: Sequence[int], dtype: Any) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self._gpu.device)

    def _make_problems(self, case: Case) -> tuple[Problem, list[Problem]]:
        self._prepare.cache_clear()
        wanted = _CACHES_TO_COVER * self._gpu.cache_bytes / (2 * case.bytes)
        problem = Problem(case, self._allocate)
        count = min(int(wanted) + 1, _MOST_COPIES)
        return problem, [problem.clone() for _ in range(count)]

    def _compile_case(self, case: Case, direction: str) -> Any:
        target, chip = self._settings.target, self._settings.chip
        return norm_mlir.compile(
            programs.write(case, direction), target, chip=chip
        ).main

    def _bind(self, problem: Problem, direction: str) -> Contender:
        case = problem.case
        if not (case.is_plain or case.f8):
            return self._bind_package(problem, direction)
        function = self._compile(case, direction)
        return bind(function, case.arguments(direction), problem, direction)

    def _bind_package(self, problem: Problem, direction: str) -> Contender:
        target, count = self._settings.target, len(problem.checked(direction))
        norm_mlir.configure(sizes="static", chip=self._settings.chip)
        call = programs.bind(problem.case, direction, problem.tensors, target=target)
        return Contender(call, lambda returned: returned[:count])

    def _capture(self, direct: Contender, *_: Any) -> Contender:
        replay, returned = self._gpu.capture(direct.call)
        read = direct.read
        # Its outputs' memory may hold the results of an earlier call.
        for output in read(returned) if read else ():
            output.detach().fill_(math.nan)
        # The graph's outputs and workspaces live as long as these do.
        return Contender(
            lambda: (replay(), returned, direct), read and (lambda _: read(returned))
        )

    def _hold(
        self,
        row: Row,
        problem: Problem,
        others: Sequence[Problem],
        makers: Mapping[str, Maker],
    ) -> None:
        """Results are checked after direct calls, and again after a graph's replay."""
        makers = {n: partial(_rotate, make, others) for n, make in makers.items()}
        direct, _ = admit(row, problem, makers)
        makers = {name: partial(self._capture, each) for name, each in direct.items()}
        contenders, _ = admit(row, problem, makers)
        for name in direct.keys() - contenders.keys():
            reason = f"in a graph: {row.missing.pop(name)}"
            if name.startswith(NORM):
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
        record(row, take_turns(turns, self._settings.rounds) if turns else {})


def serve_trials(
    settings: Settings,
    tasks: Iterator[tuple[Job, str, str]],
    report: Callable[[None], None],
) -> None:
    runner = Runner(settings)
    for job, direction, name in tasks:
        runner.try_once(job.case, direction, runner.makers[name])
        report(None)


def serve_rows(
    settings: Settings,
    tasks: Iterator[tuple[Job, str, Mapping[str, str]]],
    report: Callable[[Row], None],
) -> None:
    """A task names the peers that faulted or hung in their trials, and says how."""
    runner = Runner(settings)
    for job, direction, lost in tasks:
        makers = {n: make for n, make in runner.makers.items() if n not in lost}
        row = runner.run(job, direction, makers)
        row.missing |= lost
        report(row)
