"""Keeps teams off the GPUs of a process that is one rank of several.

A team waits until it has the whole GPU. A collective's kernel may hold part of that
while it waits for another rank, and so at best the two take turns. The runtime's own
sign of collectives, that NCCL is loaded, is true of every program that imports PyTorch.
"""

import os
import sys

from .. import _core
from . import forks

# What torchrun, Open MPI, MPICH and Slurm call the number of ranks.
_RANK_COUNTS = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS")

_lock = forks.make_lock()
_with_teams: list[_core.Device] = []


def watch(gpu: _core.Device) -> None:
    """Allows teams on a GPU that has just been opened, while this process is alone."""
    is_alone = all(os.environ.get(name, "") in ("", "1") for name in _RANK_COUNTS)
    gpu.allow_teams(is_alone)
    if is_alone:
        _with_teams.append(gpu)


def check() -> None:
    """Comes before each call on a GPU, since a process may join a group at any time."""
    if not _with_teams:
        return
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        with _lock:
            for gpu in list(_with_teams):
                gpu.allow_teams(False)
                _with_teams.remove(gpu)
