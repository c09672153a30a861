"""The copies whose fastest is the floor on the CPU."""

import ctypes
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import torch

from .contest import Contender, Maker
from .problem import Problem
from .results import COPY

# In the order of copy.c.
_METHODS = ("memcpy", "plain", "streaming")
# GCC's OpenMP is the one that PyTorch has loaded. The last flag keeps a loop a loop.
_COMPILE = "gcc -O2 -march=native -fopenmp -shared -fPIC -fno-builtin"


def build() -> dict[str, Maker]:
    with tempfile.TemporaryDirectory() as folder:
        source, path = Path(__file__).with_name("copy.c"), Path(folder, "copy.so")
        subprocess.run([*_COMPILE.split(), source, "-o", path], check=True)
        copy = ctypes.CDLL(str(path)).copyInParts

    def make(method: int, problem: Problem, _: str) -> Contender:
        x, y = problem.get_copied()
        buffers = (ctypes.c_void_p(y.data_ptr()), ctypes.c_void_p(x.data_ptr()))
        size = ctypes.c_size_t(problem.case.bytes)
        call = partial(copy, method, *buffers, size, torch.get_num_threads())
        call()
        if not torch.equal(x, y):
            raise RuntimeError("the copy differs from its source")
        return Contender(call, None)

    return {f"{COPY} ({name})": partial(make, i) for i, name in enumerate(_METHODS)}
