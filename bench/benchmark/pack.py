"""Writes the GPU benchmark as a folder that needs nothing but PyTorch."""

import shutil
import sys
import tempfile
import zipapp
from collections.abc import Sequence
from pathlib import Path

import harness
import norm_mlir

from .jobs import Job
from .packed import KERNELS, PREFIX, RUNTIME, SCRIPT, SOURCE, Manifest, name_function
from .runtime import Runtime

_RUNTIME = harness.BIN.parent / "lib" / RUNTIME
_PACKAGE = Path(__file__).parent
_COMPILE_SECONDS = 3600


def find_chip() -> str:
    """That of the first GPU. Without one, the RuntimeError says why."""
    runtime = Runtime(_RUNTIME)
    device = runtime.create("normDeviceCreateCUDA", 0)
    chip: str = runtime.library.normDeviceGetChip(device).decode()
    runtime.library.normDeviceDestroy(device)
    return chip


def _belongs_in_script(path: Path) -> bool:
    is_module = path.parent.name == _PACKAGE.name and path.suffix == ".py"
    return is_module or str(path) in ("cases.py", _PACKAGE.name)


def write(folder: Path, jobs: Sequence[Job], chip: str) -> None:
    """Leaves `folder` as it was unless all the kernels compile."""
    functions = [
        job.case.function(direction, name_function(job.case, direction))
        for job in jobs
        for direction in job.directions
    ]
    with tempfile.TemporaryDirectory() as name:
        stage = Path(name, "stage")
        stage.mkdir()
        (stage / SOURCE).write_text("\n".join(functions))
        done = harness.command(
            "norm-compile",
            SOURCE,
            *("--target=cuda", f"--chip={chip}", "--emit=shared", f"--prefix={PREFIX}"),
            *("-o", KERNELS, f"--header={name}/unused.h"),
            cwd=stage,
            timeout=_COMPILE_SECONDS,
        )
        if done.returncode:
            sys.exit(f"bench: {done.stderr.strip()}")
        shutil.copy(_RUNTIME, stage)
        Manifest(norm_mlir.__version__, chip, list(jobs)).save(stage)
        zipapp.create_archive(
            _PACKAGE.parent,
            stage / SCRIPT,
            interpreter="/usr/bin/env python3",
            main=f"{_PACKAGE.name}.gpu_command:main",
            filter=_belongs_in_script,
        )
        folder.mkdir(parents=True, exist_ok=True)
        for file in stage.iterdir():
            shutil.copy(file, folder)
