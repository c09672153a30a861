"""What this machine offers a test: norm's commands, GPUs and MPI."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import SkipTest

from .. import _core

# Lets Open MPI start as root and on few cores, and keeps it off the network.
MPI_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}

# This asks the driver and not norm, whose faults must fail the tests, not hide them.
_COUNT_GPUS = """
import ctypes
driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
if driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0:
    print(count.value)
"""


def count_gpus() -> int:
    """How many the driver finds, or else $NORM_TEST_GPUS, which this sets."""
    # A child counts them, because a process that has started CUDA cannot fork.
    if "NORM_TEST_GPUS" not in os.environ:
        line = [sys.executable, "-I", "-S", "-c", _COUNT_GPUS]
        done = subprocess.run(line, capture_output=True, text=True, check=False)
        os.environ["NORM_TEST_GPUS"] = done.stdout.strip()
    return int(os.environ["NORM_TEST_GPUS"] or 0)


def find_targets() -> tuple[str, ...]:
    """The targets that run on this machine."""
    return ("cpu", "cuda-sim", "cuda") if count_gpus() else ("cpu", "cuda-sim")


def find_commands() -> Path:
    """The folder of norm-run: $NORM_BIN_DIR, or else that of this wheel or build."""
    if folder := os.environ.get("NORM_BIN_DIR"):
        return Path(folder)
    package = Path(_core.__file__).parent
    return package / "bin" if (package / "bin").is_dir() else package.parents[1] / "bin"


@functools.cache
def require_mpi() -> None:
    """Raises `unittest.SkipTest`, which pytest honours too, without Open MPI."""
    line = ["mpirun", "--version"]
    if not shutil.which(line[0]) or b"open-mpi" not in subprocess.check_output(line):
        raise SkipTest("needs Open MPI's mpirun")
