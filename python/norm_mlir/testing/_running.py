"""Runs programs through norm's commands, on NumPy arrays."""

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._machine import MPI_ENVIRONMENT, find_commands, require_mpi


@dataclass(frozen=True)
class Result:
    """What one rank gave. Results of bf16 and of 8-bit floats arrive as f32."""

    outputs: list[NDArray[Any]]
    report: dict[str, Any]
    """What `norm-run --report` wrote."""
    stdout: str


def command(
    tool: str,
    *arguments: str | Path,
    ranks: int | None = None,
    cwd: Path | None = None,
    stdin: str = "",
    environment: Mapping[str, str] | None = None,
    timeout: float = 600,
) -> subprocess.CompletedProcess[str]:
    """Runs one such as "norm-opt" to its end, under mpirun if `ranks` is given."""
    line = [str(find_commands() / tool), *map(str, arguments)]
    if ranks is not None:
        require_mpi()
        launcher = ["mpirun", "--quiet", "--oversubscribe", "--bind-to", "none"]
        line = [*launcher, "--timeout", str(int(timeout)), "-n", str(ranks), *line]
        # mpirun must outlive its own limit in order to end the ranks.
        timeout += 30
    return subprocess.run(
        line,
        cwd=cwd,
        input=stdin,
        env={**os.environ, **MPI_ENVIRONMENT, **(environment or {})},
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )


def run(
    program: str,
    inputs: Sequence[ArrayLike],
    target: str = "cpu",
    *,
    options: Sequence[str] = (),
    check: bool = True,
) -> Result:
    """Runs a program's text on `inputs`, without MPI.

    `options` go to norm-run as they are. With `check`, the results must also
    meet the accuracy contract. Any failure is an AssertionError.
    """
    return _run(program, [inputs], target, options, check, ranks=None)[0]


def run_on_ranks(
    program: str,
    inputs: Sequence[Sequence[ArrayLike]],
    target: str = "cpu",
    *,
    options: Sequence[str] = (),
    check: bool = True,
) -> list[Result]:
    """Like `run`, under mpirun, with a list of inputs for each rank."""
    return _run(program, inputs, target, options, check, ranks=len(inputs))


def _run(
    program: str,
    inputs: Sequence[Sequence[ArrayLike]],
    target: str,
    options: Sequence[str],
    check: bool,
    ranks: int | None,
) -> list[Result]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "program.mlir").write_text(program)
        for rank, arrays in enumerate(inputs):
            for position, array in enumerate(arrays):
                np.save(folder / f"in{position}.{rank}.npy", array)

        done = command(
            "norm-run",
            "program.mlir",
            f"--target={target}",
            *(f"--input=in{i}.{{rank}}.npy" for i in range(len(inputs[0]))),
            "--output=out{result}.{rank}.npy",
            "--report=report.{rank}.json",
            *(["--check"] if check else []),
            *options,
            ranks=ranks,
            cwd=folder,
        )
        if done.returncode != 0:
            raise AssertionError(f"{done.stderr}{done.stdout}\n{program}")

        results = []
        for rank in range(len(inputs)):
            report = json.loads((folder / f"report.{rank}.json").read_text())
            count = len(report["results"])
            outputs = [np.load(folder / f"out{i}.{rank}.npy") for i in range(count)]
            results.append(Result(outputs, report, done.stdout))
        return results
