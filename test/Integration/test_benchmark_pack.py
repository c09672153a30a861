"""The benchmark for GPUs, as far as it can run without one."""

import os
import re
import subprocess
import sys
from pathlib import Path

import harness
import pytest
from benchmark import pack, packed, report
from benchmark.jobs import GPU_SUITES, Job, list_gpu_jobs
from benchmark.results import EAGER, NORM, Results
from test_benchmark import SMALL, TINY, command

DRIVER = harness.BIN.parent / "test" / "recording-driver"
REHEARSE = Path(__file__).with_name("rehearse_pack.py")


def python(*arguments, folder, **environment):
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | {"OMP_WAIT_POLICY": "passive"} | environment,
        capture_output=True,
        text=True,
        check=False,
    )


def rehearse(folder, *options, **environment):
    log = folder / "log"
    log.touch()
    environment |= {
        "PYTHONPATH": str(harness.BIN.parent / "python"),
        "LD_LIBRARY_PATH": str(DRIVER),
        "NORM_TEST_CUDA_LOG": str(log),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    return python(
        REHEARSE, folder, "--rounds=1", *options, folder=folder, **environment
    )


def test_a_folder_needs_no_compiler(tmp_path):
    done = command(f"--pack={tmp_path}", f"--filter={TINY}", "--chip=sm_80")
    assert done.returncode == 0, done.stderr
    linked = subprocess.check_output(["ldd", tmp_path / packed.KERNELS], text=True)
    assert f"{tmp_path / packed.RUNTIME}" in linked
    assert not re.search("LLVM|MLIR|libNorm.so", linked)
    assert b".target sm_80" in (tmp_path / packed.KERNELS).read_bytes()

    # These flags hide every installed package.
    bare = ["-I", "-S", packed.SCRIPT]
    assert python(*bare, "--list", folder=tmp_path).stdout == f"main: {TINY}\n"
    assert "lacks PyTorch" in python(*bare, folder=tmp_path).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--chip=sm_60"], "sm_60"),
        (["--avx2"], "--avx2 is not for the target cuda"),
        (["--peers=onednn"], "--peers=onednn is not for the target cuda"),
        (["--target=cpu"], "--pack is not for the target cpu"),
    ],
)
def test_a_refused_folder_is_not_made(arguments, message, tmp_path):
    done = command(f"--pack={tmp_path / 'pack'}", f"--filter={TINY}", *arguments)
    assert done.returncode != 0
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_without_a_gpu(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(DRIVER))
    monkeypatch.setenv("NORM_TEST_CUDA_FAIL", "cuInit=100")
    done = command("--target=cuda")
    assert done.returncode == 1
    assert done.stderr.endswith("For another machine's GPU, use --pack\n")


@pytest.mark.full
def test_rehearsal(tmp_path):
    pack.write(tmp_path, [Job("extra", case) for case in SMALL], "sm_90")
    done = rehearse(tmp_path, "--peers=pytorch,no-cudnn")
    assert done.returncode == 0, done.stderr

    results = Results.load(tmp_path / "bench-cuda" / report.JSON)
    count = sum(len(case.directions) for case in SMALL)
    assert list(results.checks.values()) == [
        "passed on 2 GPUs",
        f"{count} of {count} passed",
    ]
    for row in results.rows:
        assert row.errors.keys() >= {NORM, EAGER}
        assert row.speedup() and row.over_floor() and row.launches
        assert NORM not in row.notes
    assert (tmp_path / "bench-cuda" / report.PLOT).exists()


@pytest.mark.full
def test_rehearsal_with_a_compiled_peer_and_with_failures(tmp_path):
    assert command(f"--pack={tmp_path}", f"--filter={TINY}").returncode == 0
    done = rehearse(tmp_path)
    assert done.returncode == 0, done.stderr
    for row in Results.load(tmp_path / "bench-cuda" / report.JSON).rows:
        assert row.errors.keys() == {NORM, EAGER, "torch.compile"}

    done = rehearse(
        tmp_path, "--peers=none", NORM_TEST_CUDA_FAIL="cuModuleLoadDataEx=218"
    )
    assert done.returncode == 1
    assert "norm failed 2 checks" in done.stderr
    done = rehearse(tmp_path, NORM_TEST_CUDA_CAPABILITY="80")
    assert "pack them with --chip=sm_80" in done.stderr


@pytest.mark.full
def test_every_case_fits_in_40_megabytes(tmp_path):
    done = command(f"--pack={tmp_path}", "--chip=sm_90")
    assert done.returncode == 0, done.stderr
    assert packed.Manifest.load(tmp_path).jobs == list_gpu_jobs(GPU_SUITES)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 40e6
