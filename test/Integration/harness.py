"""What the tests add to `norm_mlir.testing`: the checkout, the build and the GPU."""

import functools
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from unittest import SkipTest

from norm_mlir import testing
from norm_mlir.testing import MPI_ENVIRONMENT as MPI_ENVIRONMENT
from norm_mlir.testing import command as command
from numpy.typing import ArrayLike

ROOT = Path(__file__).resolve().parents[2]
BIN = testing.find_commands()
GPUS = testing.count_gpus()
TARGETS = testing.find_targets()
GPU_TARGETS = tuple(target for target in TARGETS if target != "cpu")


def _find_settings(pattern: str) -> list[str]:
    cache = (BIN.parent / "CMakeCache.txt").read_text()
    return re.findall(f"^{pattern}", cache, re.MULTILINE)


def get_header_settings() -> list[str]:
    """CMake options that give another build the headers which this one found."""
    return [f"-D{setting}" for setting in _find_settings(r"NORM_\w+_INCLUDE_DIR:.*")]


def get_sanitizer_environment() -> dict[str, str]:
    """What a project needs to link with this build. Empty without sanitizers."""
    flags = _find_settings(r"CMAKE_CXX_FLAGS:\w+=(.*-fsanitize=.*)")
    if not flags:
        return {}
    return {
        "CXX": _find_settings(r"CMAKE_CXX_COMPILER:\w+=(.*)")[0],
        "CXXFLAGS": flags[0],
        "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),
    }


def with_gpu(target: str) -> tuple[str, ...]:
    """Where to run a case that is meant for `target`."""
    return GPU_TARGETS if target == "cuda-sim" else (target,)


@functools.cache
def _find_architecture() -> int:
    """The GPU's, as 90 for sm_90."""
    program = "func.func @main() { return }"
    done = command("norm-run", "-", "--target=cuda", "--report=-", stdin=program)
    assert done.returncode == 0, done.stderr
    return int(json.loads(done.stdout)["chip"].partition(":")[0].removeprefix("sm_"))


def fit_chip(target: str, chip: str) -> str:
    """A GPU keeps the chip's figures, but has its own architecture and limits."""
    name, colon, figures = chip.partition(":")
    if target != "cuda" or name == "sm_75":
        return chip
    return f"sm_{_find_architecture()}{colon}{figures}"


def require_kind(target: str, kind: str | None) -> None:
    if (target, kind) == ("cuda", "cluster") and _find_architecture() < 90:
        raise SkipTest("this GPU has no clusters")


def _fit_option(target: str, option: str) -> str:
    name, _, value = option.partition("=")
    if name == "--schedule":
        require_kind(target, value)
    return f"{name}={fit_chip(target, value)}" if name == "--chip" else option


def run(
    program: str,
    inputs: Sequence[ArrayLike],
    target: str = "cpu",
    *,
    options: Sequence[str] = (),
    check: bool = True,
) -> testing.Result:
    """`testing.run`, with a chip and a schedule that a real GPU can follow."""
    fitted = [_fit_option(target, option) for option in options]
    return testing.run(program, inputs, target, options=fitted, check=check)


def run_on_ranks(
    program: str,
    inputs: Sequence[Sequence[ArrayLike]],
    target: str = "cpu",
    *,
    options: Sequence[str] = (),
    check: bool = True,
) -> list[testing.Result]:
    fitted = [_fit_option(target, option) for option in options]
    return testing.run_on_ranks(program, inputs, target, options=fitted, check=check)
