"""`BatchNorm` over several MPI ranks."""

import sys
from pathlib import Path

import harness
import norm_mlir


def test_groups():
    result = harness.command(
        sys.executable,
        # This ends all ranks when one fails.
        *("-m", "mpi4py"),
        Path(__file__).parent / "Inputs" / "layer_ranks.py",
        ranks=3,
        environment={"PYTHONPATH": str(Path(norm_mlir.__file__).parents[1])},
        timeout=200,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("checked") == 3
