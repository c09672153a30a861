"""The synchronized norms under mpirun."""

from pathlib import Path

import harness
import pytest
from norm_mlir import testing
from support import run_python


@pytest.mark.all_targets
@pytest.mark.parametrize(
    ("ranks", "checks"),
    [
        (2, "uneven_and_empty changing_sizes compiled_program other_channel_count"),
        (3, "uneven_and_empty layouts_and_options subgroups"),
        (2, "other_layers"),
        (3, "pieces_of_images pieces_of_rows other_statistics"),
        pytest.param(3, "pieces_in_any_layout", marks=pytest.mark.full),
        (2, "names_share_a_kernel missing_rank missing_rank_in_backward"),
    ],
)
def test_on_ranks(ranks, checks):
    testing.require_mpi()
    pytest.importorskip("mpi4py")
    launcher = ["mpirun", "--quiet", "--oversubscribe", "--bind-to", "none"]
    launcher += ["--timeout", "300", "-n", str(ranks)]
    # Under `-m mpi4py`, a rank that fails ends the others.
    script = ["-m", "mpi4py", Path(__file__).with_name("on_ranks.py"), *checks.split()]
    environment = {**harness.MPI_ENVIRONMENT, "OMP_NUM_THREADS": "1"}
    assert run_python(*script, launcher=launcher, environment=environment) == "passed\n"
