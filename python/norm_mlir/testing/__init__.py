"""Tests programs and kernels against the accuracy contract.

`contract` gives each op's true results, with their allowed errors. `run` takes a whole
program through norm-run, which checks it against the reference interpreter.

>>> import numpy as np
>>> import norm_mlir
>>> from norm_mlir.testing import contract
>>> x = np.random.default_rng(0).normal(100, 1, (8, 4, 16)).astype(np.float32)
>>> contract.check(contract.batch_norm(x), norm_mlir.batch_norm(x)) <= 1
True
"""

from . import contract
from ._machine import (
    MPI_ENVIRONMENT,
    count_gpus,
    find_commands,
    find_targets,
    require_mpi,
)
from ._running import Result, command, run, run_on_ranks

__all__ = [
    "MPI_ENVIRONMENT",
    "Result",
    "command",
    "contract",
    "count_gpus",
    "find_commands",
    "find_targets",
    "require_mpi",
    "run",
    "run_on_ranks",
]
