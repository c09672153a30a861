"""Checks the synchronized cases on two GPUs, with a process for each."""

import ctypes
import dataclasses
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_double, c_void_p
from pathlib import Path

from cases import Case

from .command import FAILED
from .contest import Contender, admit
from .gpu import GPU, Kernel
from .problem import Problem
from .results import NORM, Row

RANKS = 2
# Set in the ranks' processes, to the rank and the file in which they meet.
RANK = "NORM_BENCH_RANK"
_COLLECTIVE_SECONDS, _TOTAL_SECONDS, _POLL_SECONDS = 120, 600, 0.05


class _UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * 128),)


def _connect(rank: int, meeting: Path) -> c_void_p:
    """Returns an ncclComm_t for the current GPU. PyTorch has loaded the library."""
    nccl = ctypes.CDLL("libnccl.so.2")
    nccl.ncclGetErrorString.restype = c_char_p

    def check(result: int) -> None:
        if result:
            raise RuntimeError(
                f"NCCL failed: {nccl.ncclGetErrorString(result).decode()}"
            )

    if rank == 0:
        made = _UniqueId()
        check(nccl.ncclGetUniqueId(byref(made)))
        meeting.with_suffix(".partial").write_bytes(bytes(made))
        meeting.with_suffix(".partial").replace(meeting)
    while not meeting.exists():
        time.sleep(_POLL_SECONDS)
    comm, shared = c_void_p(), _UniqueId.from_buffer_copy(meeting.read_bytes())
    check(nccl.ncclCommInitRank(byref(comm), RANKS, shared, rank))
    return comm


def run_rank(folder: Path, cases: Sequence[Case]) -> None:
    """Each rank holds a part of one batch, so only global statistics can pass."""
    number, meeting = os.environ[RANK].split(maxsplit=1)
    rank = int(number)
    gpu = GPU(folder, rank)
    runtime = gpu.kernels.runtime
    world = runtime.create("normCommunicatorCreateNCCL", _connect(rank, Path(meeting)))
    limit = c_double(_COLLECTIVE_SECONDS)
    runtime.check(runtime.library.normCommunicatorSetTimeout(world, limit))

    def make(problem: Problem, direction: str) -> Contender:
        kernel = Kernel(gpu, problem, direction, world)

        def call() -> object:
            outputs = kernel.enqueue()
            runtime.check(runtime.library.normCommunicatorSynchronize(world))
            return outputs

        return Contender(call, list)

    for case in cases:
        whole = dataclasses.replace(
            case, shape=(RANKS * case.shape[0], *case.shape[1:])
        )
        problem = Problem(whole, gpu.allocate).shard(rank, case)
        for direction in case.directions:
            row = Row.of("extra", case, direction)
            admit(row, problem, {NORM: make})
            if row.failures:
                sys.exit(f"bench: on rank {rank}: {row.failures[0]}")
    runtime.library.normCommunicatorDestroy(world)


def check() -> str:
    """Starts this command again for each rank, and returns the outcome."""
    with tempfile.TemporaryDirectory() as folder:
        environment = {"NCCL_SOCKET_IFNAME": "lo"} | dict(os.environ)
        ranks = [
            subprocess.Popen(
                sys.orig_argv, env=environment | {RANK: f"{i} {folder}/id"}
            )
            for i in range(RANKS)
        ]
        deadline = time.monotonic() + _TOTAL_SECONDS
        try:
            while time.monotonic() < deadline:
                statuses = [rank.poll() for rank in ranks]
                if any(statuses):
                    return f"{FAILED}: the ranks' statuses are {statuses}"
                if None not in statuses:
                    return f"passed on {RANKS} GPUs"
                time.sleep(_POLL_SECONDS)
            return f"{FAILED}: the ranks did not end within {_TOTAL_SECONDS} s"
        finally:
            for rank in ranks:
                rank.kill()
                rank.wait()
