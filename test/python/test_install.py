"""Installs the package as its users do, outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

# What a manylinux wheel may take from the system.
SYSTEM_LIBRARIES = re.compile(r"ld-linux.*|lib(c|dl|gcc_s|m|pthread|rt|stdc\+\+|z)")

# These let Open MPI start as root and on few cores, and keep it off the network.
MPIRUN = ["mpirun", "--oversubscribe", "--bind-to", "none", "--timeout", "300"]
MPI_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def python(tmp_path, monkeypatch):
    """The interpreter of a fresh environment, where every kernel is compiled."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("NORM_CACHE_DISABLE", "1")
    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton-cache"))
    for name, value in MPI_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    shutil.copy(Path(__file__).parent / "Inputs/installed.py", tmp_path)
    run(sys.executable, "-m", "venv", "env")
    return tmp_path / "env/bin/python"


def check_self_contained(package):
    libraries = list(package.glob("*.so"))
    assert len(libraries) == 2
    for library in libraries:
        table = run("readelf", "--dynamic", library)
        for name in re.findall(r"NEEDED.*\[(.*?)\.so", table):
            assert name == "libNorm" or SYSTEM_LIBRARIES.fullmatch(name), library
        assert set(re.findall(r"R(?:UN)?PATH.*\[(.*)\]", table)) <= {"$ORIGIN"}

    headers = "".join(path.read_text() for path in ROOT.glob("include/norm-c/*.h"))
    exported = run("nm", "-Dj", "--defined-only", package / "libNorm.so").split()
    assert set(exported) == set(re.findall(r"\b(norm\w+)\(", headers))


def check_installation(python):
    (package,) = python.parents[1].glob("lib/python*/site-packages/norm_mlir")
    check_self_contained(package)
    assert (package / "py.typed").exists()
    assert (package / "onnx/__init__.py").exists()
    importer = [python.with_name("norm-import-onnx"), "model.onnx"]
    assert b"norm-mlir[onnx]" in subprocess.run(importer, capture_output=True).stderr
    run(*MPIRUN, "-n", "2", python, "installed.py", "", "norm_mlir")


@pytest.mark.full
def test_wheel(python):
    run(python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", "dist", ROOT)
    (wheel,) = Path("dist").glob("norm_mlir-*.whl")
    run(python, "-m", "pip", "install", f"{wheel}[mpi]")
    check_installation(python)

    peers = sysconfig.get_path("platlib")
    for order in (("norm_mlir", "torch", "triton"), ("torch", "triton", "norm_mlir")):
        run(*MPIRUN, "-n", "1", python, "installed.py", peers, *order)


@pytest.mark.full
def test_git_url(python):
    run(python, "-m", "pip", "install", f"git+{ROOT.as_uri()}", "mpi4py")
    check_installation(python)


@pytest.mark.parametrize(
    ("package", "name"),
    [(None, "LLVM 22's clang and lld"), ("MLIR", "MLIR 22"), ("Boost", "Boost")],
)
def test_missing_system_package_is_named(package, name, tmp_path):
    command = [shutil.which("cmake"), "--preset=wheel", "-S", ROOT, "-B", tmp_path]
    if package:
        command.append(f"-DCMAKE_DISABLE_FIND_PACKAGE_{package}=ON")
    environment = os.environ if package else {"PATH": ""}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode != 0
    assert f"norm needs {name}" in done.stderr
    assert "apt-get install clang-22" in done.stderr
