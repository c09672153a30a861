"""Runs the three norms from an installed package, for test_install.py.

The arguments are a folder that holds PyTorch and Triton, and the order in
which to import and use the packages.
"""

import importlib
import sys
from pathlib import Path

import numpy as np

X = np.random.default_rng(0).normal(3, 2, (4, 6, 5)).astype(np.float32)


def normalize(x, axes):
    x = x.astype(np.float64)
    deviation = np.sqrt(x.var(axes, keepdims=True) + 1e-5)
    return (x - x.mean(axes, keepdims=True)) / deviation


def use_norm_mlir(norm):
    from mpi4py import MPI

    assert Path(norm.__file__).is_relative_to(sys.prefix)
    comm = MPI.COMM_WORLD
    batch = normalize(X, (0, 2))
    groups = normalize(X.reshape(4, 2, 15), 2).reshape(X.shape)
    shard = slice(comm.rank, None, comm.size)
    for target in ("cpu", "cuda-sim"):
        x = np.ascontiguousarray(X[shard])
        for result, expected in [
            (norm.batch_norm(X, target=target), batch),
            (norm.group_norm(X, 2, target=target), groups),
            (norm.sync_batch_norm(x, comm=comm, target=target), batch[shard]),
        ]:
            np.testing.assert_allclose(result.y, expected, rtol=0, atol=1e-5)


def use_torch(torch):
    y = torch.nn.functional.batch_norm(torch.from_numpy(X), None, None, training=True)
    np.testing.assert_allclose(y, normalize(X, (0, 2)), rtol=0, atol=1e-5)


def use_triton(triton):
    """Runs Triton's own MLIR and LLVM, which needs no GPU."""
    import triton.language as tl
    from triton.backends.compiler import GPUTarget

    @triton.jit
    def fill(out):
        tl.store(out + tl.arange(0, 32), 1.0)

    source = triton.compiler.ASTSource(fill, {"out": "*fp32"})
    kernel = triton.compile(source, target=GPUTarget("cuda", 90, 32))
    assert "st.global" in kernel.asm["ptx"]


def main():
    peers, *names = sys.argv[1:]
    if peers:
        sys.path.append(peers)
    # The second round runs each compiler with all the others in the process.
    for name in names * 2:
        globals()[f"use_{name}"](importlib.import_module(name))


if __name__ == "__main__":
    main()
