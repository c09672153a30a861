"""Runs jobs on the CPU."""

import importlib
import os
import platform
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import norm_mlir
import norm_mlir.torch.functional
import torch
from cases import SMOOTH, Case
from linalg_cases import LinalgCase
from model_cases import Model

from . import copies, growth, linalg, model, norm, pytorch
from .contest import Contender, LackingError, Maker, describe, hold_on_host
from .jobs import WIDENING, Job, with_channels
from .onednn import OneDNN
from .problem import Problem
from .results import BARE, COMPILED, DIRECT, EAGER, NARROW, NORM, ONEDNN, STATIC, Row
from .runtime import Runtime

# At this many times its height, an image has work for any number of threads.
_HUGE_STRETCH = 1 << 16
_SPARE_TENSORS, _MOST_SPARE_BYTES = 32, 1 << 30


def _describe_processor() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    words = [found[1] if found else platform.machine()]
    for cache in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index[23]")):
        level, size = ((cache / name).read_text().strip() for name in ("level", "size"))
        words.append(f"L{level} {size}")
    return ", ".join(words)


def _through_torch(problem: Problem, direction: str) -> Contender:
    norm_mlir.configure(sizes="static")
    return pytorch.in_training(norm_mlir.torch.functional, problem, direction)


class Runner:
    def __init__(
        self, peers: Sequence[str], library: Path, onednn: Path, isa: str, rounds: int
    ) -> None:
        self._runtime, self._isa, self._rounds = Runtime(library), isa, rounds
        self._copies = copies.build()
        self.machine = {
            "processor": _describe_processor(),
            "threads": str(torch.get_num_threads()),
            "OpenMP's wait policy": os.environ.get("OMP_WAIT_POLICY", "default"),
            NORM: norm_mlir.__version__,
            EAGER: f"{torch.__version__}, {torch.backends.cpu.get_cpu_capability()}",
        }
        self._peers = {name: self._load(name, onednn) for name in peers}

    def _load(self, peer: str, onednn: Path) -> Maker:
        try:
            if peer == EAGER:
                return pytorch.eager
            if peer == COMPILED:
                self.machine[peer] = pytorch.find_vector_isa()
                return pytorch.compiled
            if peer == ONEDNN:
                if not onednn.exists():
                    raise LackingError("it is not installed; see --onednn")
                library = OneDNN(onednn)
                self.machine[peer] = library.version
                return library
            from . import onnx_runtime

            self.machine[peer] = importlib.import_module("onnxruntime").__version__
            return onnx_runtime.contend
        except (ImportError, OSError, LackingError) as error:
            reason = self.machine[peer] = describe(error)

        def refuse(*_: Any) -> Contender:
            raise LackingError(reason)

        return refuse

    def run(self, job: Job, comm: Any = None) -> Iterator[Row]:
        """All ranks of `comm` hold the same data, so a peer's local result is right."""
        rows = [Row.of(job.table, job.case, each, self._isa) for each in job.directions]
        if isinstance(job.case, Model):
            for row in rows:
                model.time_steps(row, job.case, self._rounds)
                yield row
            return
        if isinstance(job.case, growth.Chain):
            for row in rows:
                growth.time_compiler(row, job.case, self._rounds)
                yield row
            return
        if isinstance(job.case, LinalgCase):
            maker = partial(self._through_c, dynamic=job.case.dynamic)
            makers: dict[str, Maker] = {NORM: maker, **self._copies}
            hold_on_host(rows[0], linalg.LinalgProblem(job.case), makers, self._rounds)
            yield from rows
            return
        problem = Problem(job.case)
        # Peers' first calls would grow the heap. This leaves them mapped memory.
        torch.zeros(
            min(_SPARE_TENSORS * job.case.bytes, _MOST_SPARE_BYTES), dtype=torch.uint8
        )
        agree = (lambda value: max(comm.allgather(value))) if comm else float
        for row in rows:
            makers = self._choose_contenders(job, comm)
            hold_on_host(row, problem, makers, self._rounds, agree)
            if job.table != "torch" and NORM not in row.missing:
                dynamic = job.table == "dynamic"
                kernel = norm.Kernel(
                    self._runtime, problem, row.direction, dynamic=dynamic
                )
                row.launches = kernel.count_launches()
                row.workspace_bytes = kernel.workspace_bytes
                if dynamic:
                    before = kernel.count_workspace_bytes(_HUGE_STRETCH)
                    after = kernel.count_workspace_bytes(2 * _HUGE_STRETCH)
                    row.workspace_growth = max(after, 1) / max(before, 1)
            yield row

    def _choose_contenders(self, job: Job, comm: Any) -> dict[str, Maker]:
        if job.table == "dynamic":
            return {
                NORM: partial(self._through_c, dynamic=True),
                STATIC: partial(self._through_c, dynamic=False),
            }
        if job.table == "torch":
            return {
                NORM: _through_torch,
                DIRECT: partial(self._through_c, dynamic=False),
                EAGER: partial(pytorch.in_training, torch.nn.functional),
            }
        if job.table == "scaling":
            return {NORM: norm.through_python, NARROW: _with_fewer_channels}
        ours: Maker = partial(norm.through_python, comm=comm)
        if job.case.f8:
            ours = partial(self._through_c, dynamic=False)
        bare = {BARE: _without_activation} if job.case.activation in SMOOTH else {}
        return {NORM: ours} | bare | self._peers | self._copies

    def _through_c(
        self, problem: Problem, direction: str, *, dynamic: bool
    ) -> Contender:
        return norm.Kernel(self._runtime, problem, direction, dynamic=dynamic).contend()


def _run_unchecked(case: Case, direction: str) -> Contender:
    """For a case that differs from a checked one only by being simpler."""
    call = norm.through_python(Problem(case, solved=False), direction).call
    call()
    return Contender(call, None)


def _with_fewer_channels(problem: Problem, direction: str) -> Contender:
    case = with_channels(problem.case, problem.case.shape[1] // WIDENING)
    return _run_unchecked(case, direction)


def _without_activation(problem: Problem, direction: str) -> Contender:
    return _run_unchecked(replace(problem.case, activation=None), direction)
