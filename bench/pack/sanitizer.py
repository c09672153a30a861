"""Runs compute-sanitizer's tools on a kernel of each schedule."""

import json
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import harness
import programs
from cases import BACKWARD, FORWARD, SCHEDULE_CASES, SMALL_CHIP, Case

from .session import Session, serve_with

TOOLS = ("memcheck", "racecheck", "synccheck")
# The simulator makes such checks of its own on every launch.
SIMULATOR = "simulator"
# The tool reaches its program on one of ten ports, too few for a run on every core.
_FIRST_PORT, _PORTS = 49152, 10
_CASES = SCHEDULE_CASES | {
    "stream": Case("batch_norm_inference", (4, 9, 136), "f32", False)
}


class Check(NamedTuple):
    tool: str
    kind: str
    direction: str
    number: int = 0

    def __str__(self) -> str:
        return f"{self.tool} {self.kind} {self.direction}"


def _find_sanitizer() -> str:
    toolkits = [os.getenv("CUDA_HOME"), os.getenv("CUDA_PATH"), "/usr/local/cuda"]
    folders = [*os.get_exec_path(), *(f"{each}/bin" for each in toolkits if each)]
    found = shutil.which("compute-sanitizer", path=os.pathsep.join(folders))
    return found or sys.exit(
        "pack: cannot find compute-sanitizer; put the CUDA toolkit's on PATH"
    )


def _list_options(check: Check) -> list[str]:
    options = [f"--tool={check.tool}", "--error-exitcode=2", "--launch-timeout=0"]
    options.append(f"--port={_FIRST_PORT + _PORTS * check.number}")
    if check.tool == "memcheck":
        # An access just past one tensor could otherwise fall in the next.
        options.append("--padding=256")
    # norm asks the driver things that it may refuse, and handles the refusals.
    return [*options, "--report-api-errors=no"]


def _check(target: str, sanitizer: str | None, check: Check) -> str:
    harness.require_kind(target, check.kind)
    case = _CASES[check.kind]
    line = [str(harness.BIN / "norm-run"), "program.mlir", f"--target={target}"]
    line += [f"--chip={harness.fit_chip(target, SMALL_CHIP)}", "--report=report.json"]
    line += ["--random-inputs", "--check"]
    if check.kind in SCHEDULE_CASES:
        line.append(f"--schedule={check.kind}")
    if sanitizer:
        line = [sanitizer, *_list_options(check), *line]
    with tempfile.TemporaryDirectory() as name:
        Path(name, "program.mlir").write_text(programs.write(case, check.direction))
        done = harness.command(*line, cwd=Path(name))
        assert done.returncode == 0, done.stdout + done.stderr
        kernels = json.loads(Path(name, "report.json").read_text())["kernels"]
    ran = kernels[0]["schedule"]
    assert f"kind = {check.kind}," in ran, f"another schedule ran: {ran}"
    summaries = [s.strip("= ") for s in done.stdout.splitlines() if "SUMMARY" in s]
    return "; ".join([f"{kernels[0]['blocks']} blocks of {case}", *summaries])


def run(session: Session) -> bool:
    sanitizer = _find_sanitizer() if session.target == "cuda" else None
    checks = [
        Check(tool, kind, direction)
        for direction in (FORWARD, BACKWARD)
        for tool in (TOOLS if sanitizer else [SIMULATOR])
        for kind, case in _CASES.items()
        if direction in case.directions
    ]
    checks = [check._replace(number=number) for number, check in enumerate(checks)]
    serve = partial(serve_with, partial(_check, session.target, sanitizer))
    return session.check("sanitizer", serve, checks)
