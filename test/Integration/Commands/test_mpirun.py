"""norm-run on several ranks."""

import os
import socket
import subprocess
from pathlib import Path

import harness
import numpy as np
import pytest
from commands import (
    DRIVER,
    NO_GPU,
    SYNC,
    G,
    X,
    fail,
    identity,
    on_targets,
    report,
    succeed,
)
from norm_mlir import testing

SHARDS = (np.float32([[1]]), np.float32([[2], [3], [6]]), np.zeros((0, 1), "f4"))
SHARD_FILES = ("--input=x{rank}.npy", "--input=g{rank}.npy")


@pytest.fixture(autouse=True)
def shards(folder):
    for rank, shard in enumerate(SHARDS):
        np.save(f"x{rank}.npy", shard)
        np.save(f"g{rank}.npy", G[:1])


def test_alone_without_a_launcher():
    environment = {**NO_GPU, "LD_DEBUG": "files"}
    options = (*SHARD_FILES, "--check", "--report=report.json")
    done = succeed("sync.mlir", *options, environment=environment)
    assert "libNormRuntime" in done.stderr
    assert "libmpi" not in done.stderr
    assert (report()["ranks"], report()["collectives"]) == (1, 0)


@on_targets
def test_uneven_ranks_are_checked_together(target):
    inputs = [[shard, G[:1]] for shard in SHARDS]
    for rank, result in enumerate(harness.run_on_ranks(SYNC, inputs, target)):
        y, mean, variance = result.outputs
        assert y.shape == SHARDS[rank].shape
        np.testing.assert_allclose([mean, variance], [[3], [3.5]], rtol=1e-6)
        assert (result.report["rank"], result.report["ranks"]) == (rank, 3)
        # The reference's own messages are not the program's.
        assert result.report["collectives"] == result.report["size_checks"] == 1
        assert result.report["collective_bytes"] > 0


def test_a_program_without_collectives_gets_its_rank():
    results = harness.run_on_ranks(identity("tensor<3xf32>"), [[G], [-G]])
    np.testing.assert_equal([r.outputs for r in results], [[G], [-G]])


def test_share_a_path_only_for_equal_values():
    options = ("--output=y{rank}.npy", "--output=mean.npy", "--report=report.json")
    succeed("sync.mlir", *SHARD_FILES, *options, ranks=3)
    np.testing.assert_allclose(np.load("mean.npy"), [3])
    assert report()["rank"] == 0
    message = fail("sync.mlir", *SHARD_FILES, "--output=old.npy", ranks=3)
    assert "rank 0 writes other values to 'old.npy'; put {rank}" in message


def fail_on_ranks(program, *options, ranks=3, **keywords):
    outputs = "--output=out{rank}/y.npy"
    for rank in range(3):
        Path(f"out{rank}").mkdir(exist_ok=True)
    return fail(program, *SHARD_FILES, outputs, *options, ranks=ranks, **keywords)


def test_all_failing_alike_say_so_once():
    assert "cannot read 'missing.mlir'" in fail_on_ranks("missing.mlir")


def test_one_lacks_its_input():
    Path("x2.npy").unlink()
    assert "rank 2: cannot read 'x2.npy'" in fail_on_ranks("sync.mlir")


def test_one_cannot_write():
    Path("out1/y.npy").mkdir(parents=True)
    assert "rank 1: cannot write 'out1/y.npy'" in fail_on_ranks("sync.mlir")


def test_one_has_other_channels():
    np.save("x1.npy", X[0].T)
    np.save("g1.npy", G)
    message = fail_on_ranks("sync.mlir")
    assert "sync.mlir:5:" in message
    assert "rank 1 has 3" in message


def test_each_may_have_a_file_of_its_own():
    for rank in range(2):
        Path(f"p{rank}.mlir").write_text(SYNC)
    succeed("p{rank}.mlir", *SHARD_FILES, "--check", ranks=2)


def test_one_is_in_another_layer():
    Path("p0.mlir").write_text(SYNC)
    Path("p1.mlir").write_text("\n" + SYNC)
    message = fail_on_ranks("p{rank}.mlir", ranks=2)
    assert "of the layer at p0.mlir:5:" in message
    assert "of the layer at p1.mlir:6:" in message


def test_one_never_calls():
    Path("p0.mlir").write_text(SYNC)
    Path("p1.mlir").write_text(identity("tensor<?x?xf32>", "tensor<?xf32>"))
    message = fail_on_ranks("p{rank}.mlir", "--timeout=1", ranks=2)
    assert "p0.mlir:5:" in message
    assert "waited 1 s" in message


def test_one_fails_while_the_other_waits_in_a_collective():
    # After the colon, mpirun takes the second rank's command.
    broken = ("env", "NORM_TEST_CUDA_FAIL=cuLaunchKernel=700")
    second = (":", "-n", "1", *broken, harness.BIN / "norm-run", "sync.mlir")
    on_mpi = {**DRIVER, "NORM_TEST_NCCL_FAIL": "ncclGetUniqueId"}
    message = fail_on_ranks(
        "sync.mlir", *second, *SHARD_FILES, ranks=1, environment=on_mpi, timeout=120
    )
    assert "rank 1: " in message
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in message


def test_a_rank_that_mpi_takes_for_the_whole_world_aborts_the_job():
    testing.require_mpi()
    launcher, rank = socket.socketpair()
    pmi = {"PMI_SIZE": "2", "PMI_RANK": "0", "PMI_FD": str(rank.fileno())}
    with launcher, rank:
        done = subprocess.run(
            [harness.BIN / "norm-run", "sync.mlir", *SHARD_FILES],
            env=os.environ
            | harness.MPI_ENVIRONMENT
            | pmi
            | {"NORM_MPI_LIBRARY": "libmpi.so.40"},
            pass_fds=[rank.fileno()],
            capture_output=True,
            text=True,
            check=False,
        )
        assert launcher.recv(100, socket.MSG_DONTWAIT) == b"cmd=abort exitcode=1\n"
    assert done.returncode == 1
    assert "started 2 ranks and libmpi.so.40 sees 1; set NORM_MPI_LIB" in done.stderr
