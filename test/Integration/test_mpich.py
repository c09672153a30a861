"""norm-run, C and mpi4py on an MPICH that is on no search path, beside Open MPI.

`scripts/setup --full` installs it. $NORM_TEST_MPICH names the prefix of another MPI
with its ABI.
"""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import harness
import norm_mlir
import numpy as np
import pytest

PREFIX = Path(os.environ.get("NORM_TEST_MPICH") or Path(sys.prefix, "mpich")).resolve()
MPIEXEC = PREFIX / "bin/mpiexec.hydra"

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(
        not MPIEXEC.exists(),
        reason="needs MPICH; run scripts/setup --full with micromamba on the path, "
        "or set NORM_TEST_MPICH to its prefix",
    ),
]

SECONDS = 120
# Keeps the ranks on shared memory and loopback, whichever transport MPI was built for.
ENVIRONMENT = {
    **harness.MPI_ENVIRONMENT,
    "UCX_TLS": "self,sm",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
    "I_MPI_FABRICS": "shm",
    "MPIEXEC_TIMEOUT": str(SECONDS),
    "OMP_NUM_THREADS": "1",
}
LOCAL = (
    "-launcher",
    "fork",
    "-iface",
    "lo",
    "-localhost",
    "127.0.0.1",
    "-hosts",
    "127.0.0.1",
)

UNIT = harness.ROOT / "test/unit"
BUILD = harness.BIN.parent
NORM_RUN = (
    *(harness.BIN / "norm-run", "p{rank}.mlir", "--target=cpu", "--input=x{rank}.npy"),
    *("--output=y{rank}.npy", "--output=mean{rank}.npy", "--report=report{rank}.json"),
)
PROGRAM = """
!x = tensor<?x3xf32>
func.func @main(%comm: !norm.communicator, %x: !x) -> (!x, tensor<3xf32>) {
  %y:4 = norm.sync_batch_norm %x over %comm : !x loc("stem")
  return %y#0, %y#1 : !x, tensor<3xf32>
}
"""
X = np.random.default_rng(0).normal(3, 2, (7, 3)).astype(np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for rank, shard in enumerate(np.split(X, [2, 7])):
        Path(f"p{rank}.mlir").write_text(PROGRAM)
        np.save(f"x{rank}.npy", shard)


def run(*line, **environment):
    return subprocess.run(
        list(map(str, line)),
        env={**os.environ, **ENVIRONMENT, **environment},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=SECONDS + 30,
        check=False,
    )


def launch(ranks, *line, **environment):
    start = time.monotonic()
    done = run(MPIEXEC, *LOCAL, "-n", ranks, *line, **environment)
    assert time.monotonic() - start < SECONDS, f"the ranks hung: {done.stderr}"
    return done


def succeeded(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def failed(done):
    assert done.returncode != 0
    assert not list(Path().glob("y*.npy"))
    return done.stderr


def find_library(name):
    path = PREFIX / "lib" / f"lib{name}.so"
    if not path.exists():
        pytest.skip(f"this MPI has no {path.name}")
    return path


@pytest.fixture(params=["MPICH", "standard"])
def abi(request):
    """Its name, and the flags that build a program for it."""
    is_standard = request.param == "standard"
    library = find_library("mpi_abi" if is_standard else "mpi")
    flags = [f"-I{PREFIX}/include", library, f"-Wl,-rpath,{library.parent}"]
    return request.param, flags + ["-DMPI_ABI"] * is_standard


def test_the_tables_match_the_header(abi):
    name, flags = abi
    source = UNIT / "Runtime/Collectives/MPIABITest.cpp"
    succeeded(run("c++", "-std=c++20", f"-I{harness.ROOT}/lib", source, *flags))
    assert succeeded(run("./a.out")) == f"{name}\n"


def check_against_one_rank():
    expected = harness.run(PROGRAM, [X]).outputs
    y = np.concatenate([np.load(f"y{rank}.npy") for rank in range(3)])
    np.testing.assert_allclose(y, expected[0], atol=1e-6)
    for rank in range(3):
        np.testing.assert_allclose(np.load(f"mean{rank}.npy"), expected[1], rtol=1e-6)
        report = json.loads(Path(f"report{rank}.json").read_text())
        assert (report["rank"], report["ranks"], report["collectives"]) == (rank, 3, 1)


@pytest.mark.parametrize(
    "between",
    [(), ("sh", "-c", '"$@"; exit $?', "sh"), ("-pmi-port",)],
    ids=["directly", "through a shell", "without PMI_SIZE"],
)
def test_norm_run_finds_the_launchers_library(between):
    done = launch(3, *between, *NORM_RUN, "--check")
    succeeded(done)
    assert "libxml" not in done.stderr
    check_against_one_rank()


def test_norm_run_on_the_standard_abi():
    library = str(find_library("mpi_abi"))
    succeeded(launch(3, *NORM_RUN, "--check", NORM_MPI_LIBRARY=library))
    check_against_one_rank()


@pytest.mark.parametrize("options", [(), ("-pmi-port",)], ids=["PMI_FD", "PMI_PORT"])
def test_norm_run_refuses_open_mpi_under_hydra(options):
    message = failed(launch(2, *options, *NORM_RUN, NORM_MPI_LIBRARY="libmpi.so.40"))
    assert "started 2 ranks and libmpi.so.40 sees 1; set NORM_MPI_LIBRARY" in message


@pytest.mark.parametrize(
    ("options", "library", "message"),
    [
        ((), "missing.so", "cannot load MPI (missing.so"),
        ((), "libmpi.so.40", "sees 1"),
        (("-pmi-port",), "missing.so", "cannot load MPI (missing.so"),
    ],
    ids=["missing", "Open MPI", "missing, with PMI_PORT"],
)
def test_no_rank_waits_for_one_with_the_wrong_library(options, library, message):
    second = (":", "-n", 1, "env", f"NORM_MPI_LIBRARY={library}", *NORM_RUN)
    assert message in failed(launch(1, *options, *NORM_RUN, *second))


def test_norm_run_gives_up_on_a_rank_that_never_calls():
    Path("p1.mlir").write_text("""
    !x = tensor<?x3xf32>
    func.func @main(%x: !x) -> (!x, !x) { return %x, %x : !x, !x }""")
    message = failed(launch(2, *NORM_RUN, "--timeout=1"))
    assert "stem: rank 0 of 2 waited 1 s" in message


def test_the_runtimes_tests():
    program = BUILD / "test/unit/Runtime/Collectives/NormMPITests"
    line = ("--gtest_brief=1", "--gtest_filter=Ranks.*:TypedRanks*")
    assert re.search(r"PASSED  \] [1-9]", succeeded(launch(3, program, *line)))


def test_c(abi):
    norm = [f"-I{harness.ROOT}/include", f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib"]
    norm += ["-lNorm", "-lNormRuntime"]
    succeeded(run("cc", "-Wall", "-Werror", UNIT / "CAPI/RanksTest.c", *abi[1], *norm))
    succeeded(launch(3, "./a.out"))


INITIALIZE_ALL = """
import ctypes, sys
for name in sys.argv[2:]:
    ctypes.CDLL(name).MPI_Init(None, None)
norm, made = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
norm.normGetLastError.restype = ctypes.c_char_p
if norm.normCommunicatorCreateMPI(0x44000000, ctypes.c_double(1), ctypes.byref(made)):
    print(norm.normGetLastError())
"""


def test_a_handle_among_two_mpis_is_refused():
    libraries = BUILD / "lib/libNormRuntime.so", find_library("mpi"), "libmpi.so.40"
    done = run(sys.executable, "-c", INITIALIZE_ALL, *libraries)
    assert "initialize only one MPI" in succeeded(done)


@pytest.mark.parametrize(
    ("ranks", "checks"),
    [(3, "uneven_and_empty subgroups"), (2, "other_channel_count missing_rank")],
)
def test_mpi4py(ranks, checks):
    pytest.importorskip("mpi4py")
    # mpi4py's wheel picks its ABI by the library that it is given.
    library = find_library("mpi")
    paths = [Path(norm_mlir.__file__).parents[1], Path(__file__).parent]
    script = harness.ROOT / "test/python/on_ranks.py"
    done = launch(
        ranks,
        *(sys.executable, "-m", "mpi4py", script, *checks.split()),
        MPI4PY_LIBMPI=str(library),
        PYTHONPATH=os.pathsep.join(map(str, paths)),
    )
    assert "passed" in succeeded(done).splitlines()
