"""Counts the main cases' launches and traffic in the simulator, at their GPU sizes.

Registers come from ptxas, for sm_90. Prints the table of docs/performance.md.

    .venv/bin/python bench/count_gpu.py
"""

import re
import subprocess
from dataclasses import dataclass

import harness
from cases import GPU_BATCH, Case, main_cases


@dataclass(frozen=True)
class Counts:
    kind: str
    launches: int
    traffic: float
    """In multiples of the tensor's size."""
    kernels: list[str]


@dataclass(frozen=True)
class Resources:
    registers: int
    local_bytes: int
    """The stack frame, which holds any spills."""


def count(case: Case) -> Counts:
    """Runs a case, and checks its results."""
    options = ["--random-inputs"]
    report = harness.run(case.program, [], "cuda-sim", options=options).report
    kind = re.findall(r"kind = (\w+)", report["kernels"][0]["schedule"])[0]
    traffic = (report["bytes_read"] + report["bytes_written"]) / case.bytes
    names = [kernel["name"] for kernel in report["kernels"]]
    return Counts(kind, report["launches"], traffic, names)


def compile_to_ptx(case: Case, chip: str) -> str:
    done = harness.command("norm-compile", "-", f"--chip={chip}", stdin=case.program)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assemble(ptx: str, chip: str) -> dict[str, Resources]:
    """What each kernel uses, by name."""
    done = subprocess.run(
        [harness.BIN / "ptxas", "-v", f"-arch={chip}", "-o", "/dev/null", "-"],
        input=ptx,
        capture_output=True,
        text=True,
        check=True,
    )
    pattern = r"entry function '(\w+)'.*?(\d+) bytes stack frame.*?Used (\d+) registers"
    return {
        name: Resources(int(registers), int(stack))
        for name, stack, registers in re.findall(pattern, done.stderr, re.DOTALL)
    }


def main() -> None:
    print("| Case | Panels | Panel, KB | Schedule | Launches | Traffic | Registers |")
    print("|---|--:|--:|---|--:|--:|--:|")
    for case in main_cases(GPU_BATCH):
        counts = count(case)
        resources = assemble(compile_to_ptx(case, "sm_90"), "sm_90")
        registers = max(resources[name].registers for name in counts.kernels)
        print(
            f"| {case} | {case.panels} | {case.panel_bytes / 1024:.0f} | {counts.kind} "
            f"| {counts.launches} | {counts.traffic:.2f}T | {registers} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
