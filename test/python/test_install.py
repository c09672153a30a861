"""Installs the package as its users do, outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import harness
import pytest

ROOT = Path(__file__).resolve().parents[2]

# What a manylinux wheel may take from the system.
SYSTEM_LIBRARIES = re.compile(r"ld-linux.*|lib(c|dl|gcc_s|m|pthread|rt|stdc\+\+|z)")

MPIRUN = ["mpirun", "--oversubscribe", "--bind-to", "none", "--timeout", "300"]

# What runs again with the oldest packages that pyproject.toml allows.
ON_THE_OLDEST = [
    "test_onnx_cases.py",
    "test_onnx_errors.py",
    "test_onnx_norms.py",
    "test_torch_backend.py",
    "test_torch_compile.py",
    "test_torch_derivatives.py",
    "test_torch_modules.py",
    "test_torch_tensors.py",
]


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
    for name, value in harness.MPI_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    shutil.copy(Path(__file__).parent / "Inputs/installed.py", tmp_path)
    run(sys.executable, "-m", "venv", "env")
    return tmp_path / "env/bin/python"


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """By their tags for Python."""
    folder = tmp_path_factory.mktemp("dist")
    paths = run(ROOT / "scripts/wheel", f"--output={folder}").splitlines()
    pattern = r"norm_mlir-[\d.]+-(\w+-\w+)-manylinux_2_34_\w+\.whl"
    return {re.fullmatch(pattern, Path(path).name)[1]: path for path in paths}


def check_self_contained(package):
    libraries = list(package.glob("*.so"))
    assert len(libraries) == 2
    for file in *libraries, *package.glob("bin/*"):
        table = run("readelf", "--dynamic", file)
        for name in re.findall(r"NEEDED.*\[(.*?)\.so", table):
            assert name == "libNorm" or SYSTEM_LIBRARIES.fullmatch(name), file
        for path in re.findall(r"R(?:UN)?PATH.*\[(.*)\]", table):
            assert path in ("$ORIGIN", "$ORIGIN/..")

    headers = [*package.glob("include/norm-c/*"), ROOT / "lib/Runtime/ABI.h"]
    declared = re.findall(r"\b(norm\w+)\(", "".join(h.read_text() for h in headers))
    exported = run("nm", "-Dj", "--defined-only", package / "libNorm.so").split()
    assert set(exported) == {*declared, "normMainCompile", "normMainOpt", "normMainRun"}


def check_commands(folder, package):
    opt, compiler = folder / "norm-opt", folder / "norm-compile"
    for name in "batch_norm", "group_norm", "sync_batch_norm":
        program = ROOT / f"examples/{name}.mlir"
        for target in harness.TARGETS:
            options = f"--target={target}", "--random-inputs", "--check"
            run(folder / "norm-run", program, *options)
        assert ".entry" in run(compiler, program, "--chip=sm_90")
    for pipeline in "convert-norm-to-linalg", "norm-to-cpu", "norm-to-nvvm":
        run(opt, program, f"--{pipeline}", "-o=lowered.mlir")
        wanted = run(harness.BIN / "norm-opt", program, f"--{pipeline}")
        assert run(opt, "lowered.mlir").split() == wanted.split()

    layer = compiler, ROOT / "examples/kernel/layer.mlir", "--target=cpu"
    run(*layer, "--triple=aarch64-linux-gnu", "-o=arm.o")
    run(*layer, "-o=layer.o")
    link = f"-L{package}", f"-Wl,-rpath,{package}", "-lNorm", "-lm"
    source = ROOT / "examples/kernel/call-kernel.c"
    run("cc", source, "layer.o", "-I.", f"-I{package}/include", *link)
    assert run("./a.out") == "-1.000 2.000 1.000 -2.000\n"
    run(*layer, "-o=liblayer.so")
    run(
        sys.executable,
        "-c",
        "import ctypes; ctypes.CDLL('./liblayer.so').layer_forward",
    )


def check_installation(python):
    (package,) = python.parents[1].glob("lib/python*/site-packages/norm_mlir")
    check_self_contained(package)
    check_commands(python.parent, package)
    assert (package / "py.typed").exists()
    for source in (ROOT / "python/norm_mlir").rglob("*.py"):
        assert (package / source.relative_to(ROOT / "python/norm_mlir")).exists()
    importer = [python.with_name("norm-import-onnx"), "model.onnx"]
    assert b"norm-mlir[onnx]" in subprocess.run(importer, capture_output=True).stderr
    run(*MPIRUN, "-n", "2", python, "installed.py", "", "norm_mlir")


@pytest.mark.full
def test_wheel(wheels, python):
    assert list(wheels) == ["cp311-cp311", "cp312-abi3"]
    wheel = wheels["cp311-cp311" if sys.version_info < (3, 12) else "cp312-abi3"]
    run(python, "-m", "pip", "install", f"{wheel}[mpi]")
    check_installation(python)

    peers = sysconfig.get_path("platlib")
    for order in (("norm_mlir", "torch", "triton"), ("torch", "triton", "norm_mlir")):
        run(*MPIRUN, "-n", "1", python, "installed.py", peers, *order)


@pytest.mark.full
def test_abi3_wheel_with_the_oldest_packages(wheels, python, monkeypatch):
    # scripts/wheel has left a Python 3.12 here.
    builder = ROOT / "build-wheel-cpython-312/env/bin/python"
    run(builder, "-m", "venv", "--clear", "env")
    run(python, "-m", "pip", "install", f"{wheels['cp312-abi3']}[mpi]", "numpy==2.0.0")
    check_installation(python)

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    oldest = [each.replace(">=", "==") for each in extras["onnx"] + extras["torch"]]
    run(python, "-m", "pip", "install", *oldest, "onnxruntime", "onnxscript", "pytest")
    monkeypatch.setenv("NORM_BIN_DIR", str(python.parent))
    tests = [ROOT / "test/python" / name for name in ON_THE_OLDEST]
    run(python, "-m", "pytest", "-q", "-m", "not full", *tests)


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
