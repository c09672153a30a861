"""A full disk, an interruption, a lack of memory and a missing library."""

import os
import resource
import signal
import subprocess
from pathlib import Path

import harness
import pytest
from commands import DRIVER, FILES, fail, identity, report, snapshot, succeed


def run_limited(limit, value, tool, *arguments):
    """Returns the message, after checking that the command failed and wrote nothing."""
    Path("old.npy").write_text("old")
    before = snapshot()
    done = subprocess.run(
        [harness.BIN / tool, *arguments],
        preexec_fn=lambda: resource.setrlimit(limit, (value, value)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, snapshot()) == (1, before), done.stderr
    return done.stderr


def test_a_write_that_fails_midway_leaves_nothing():
    Path("p.mlir").write_text(identity("tensor<2xf32>", "tensor<9999xf32>"))
    options = ("--target=cpu", "--random-inputs", "--output=old.npy", "--output=new")
    message = run_limited(resource.RLIMIT_FSIZE, 999, "norm-run", "p.mlir", *options)
    assert message == "norm-run: error: cannot write 'new': File too large\n"


@pytest.mark.parametrize("tool", ["norm-compile", "norm-opt"])
def test_a_full_disk(tool):
    message = fail("norm.mlir", "-o", "/dev/full", tool=tool)
    assert "cannot write '/dev/full': No space left on device" in message


def test_a_closed_pipe_holds_back_the_other_outputs():
    reader, writer = os.pipe()
    os.close(reader)
    before = snapshot()
    line = [harness.BIN / "norm-run", *FILES, "--output=y.npy", "--output=-"]
    done = subprocess.run(line, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, snapshot()) == (1, before)
    assert b"cannot write '-': Broken pipe" in done.stderr


def test_a_full_disk_holds_back_the_other_outputs():
    assert "No space left" in fail(*FILES, "--output=old.npy", "--output=/dev/full")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_run_leaves_nothing(number):
    # With the first output staged, the run waits for the pipe to get a reader.
    os.mkfifo("pipe")
    Path("old.npy").write_text("old")
    before = snapshot()
    line = [harness.BIN / "norm-run", *FILES, "--output=old.npy", "--output=pipe"]
    with subprocess.Popen(
        [*line, "--target=cpu"],
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline().startswith(b"result 2")
        assert len(list(Path().glob(".norm-*"))) == 1
        process.send_signal(number)
    assert (process.returncode, snapshot()) == (-number, before)


@pytest.mark.skipif(
    bool(harness.get_sanitizer_environment()),
    reason="AddressSanitizer needs more address space than the limit",
)
@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("tensor.mlir", "argument 0: out of memory allocating 1073741824 bytes"),
        ("/dev/zero", "error: out of memory"),
    ],
)
def test_a_failed_allocation(program, message):
    Path("tensor.mlir").write_text(identity(f"tensor<{2**30}xi8>"))
    options = (program, "--target=cpu", "--random-inputs", "--output=old.npy")
    assert message in run_limited(resource.RLIMIT_AS, 2**30, "norm-run", *options)


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"NORM_TEST_CUDA_VERSION": "10020"}, "supports CUDA 10.2, and norm needs 11"),
        ({"NORM_TEST_CUDA_FAIL": "cuInit=100"}, "finds no GPU"),
        ({"LD_LIBRARY_PATH": "."}, "no NVIDIA driver is installed"),
    ],
)
def test_without_a_usable_driver_only_cuda_fails(environment, message):
    Path("libcuda.so.1").touch()
    environment = {**DRIVER, **environment}
    assert message in fail(*FILES, "--target=cuda", environment=environment)
    succeed(*FILES, "--check", "--report=report.json", environment=environment)
    assert report()["target"] == "cpu"


def test_without_mpi_only_a_launched_rank_fails():
    Path("libmpi.so.40").touch()
    environment = {"NORM_MPI_LIBRARY": "./libmpi.so.40"}
    options = ("sync.mlir", "--random-inputs", "--check", "--target=cpu")
    succeed(*options, environment=environment)
    message = fail(*options, environment={**environment, "OMPI_COMM_WORLD_SIZE": "2"})
    assert "cannot load MPI (./libmpi.so.40: " in message
