"""The norms over ranks under torchrun, and the example that trains a ResNet-18."""

import re
from pathlib import Path

import harness
import pytest
from norm_mlir import testing
from support import run_python

SCRIPT = Path(__file__).with_name("on_torch_ranks.py")
EAGER = ["ddp", "gradient_penalty", "fused_and_masked", "arrays"]
EAGER += ["subclasses", "another_default_device"]


def torchrun(ranks, *arguments):
    options = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    line = ["-m", "torch.distributed.run", *options, *arguments]
    return run_python(*line, environment={"GLOO_SOCKET_IFNAME": "lo"})


def test_two_ranks():
    last = ["compiled", "copies_keep_their_group", "errors_name_the_layer"]
    assert torchrun(2, SCRIPT, *EAGER, *last) == "passed\n"


SPLIT = Path(__file__).with_name("on_split_ranks.py")
SPLIT_CHECKS = ["plain_and_ops", "formulas", "one_collective_each_way", "layers"]
SPLIT_CHECKS += ["no_group_means_alone", "an_unused_result_is_still_sent", "compiled"]


def test_samples_split_over_two_ranks():
    assert torchrun(2, SPLIT, *SPLIT_CHECKS, "ranks_that_disagree") == "passed\n"


@pytest.mark.full
def test_samples_split_over_three_ranks():
    assert torchrun(3, SPLIT, *SPLIT_CHECKS) == "passed\n"


@pytest.mark.full
def test_split_samples_under_inductor():
    assert torchrun(2, SPLIT, "inductor") == "passed\n"


ON_MPI = """
import norm_mlir.torch.functional as N, pytest, torch, torch.nn.functional as F
from mpi4py.MPI import COMM_WORLD as comm
from torch_support import randn

x, piece = randn(3, 7).requires_grad_(), (slice(0, 2), slice(2, 7))[comm.rank]
own = x[:, piece].detach().requires_grad_()
y, wanted = N.layer_norm(own, own.shape[1:], comm=comm), F.layer_norm(x, (7,))
(y.sin().sum() + wanted.sin().sum()).backward()
torch.testing.assert_close((y, own.grad), (wanted[:, piece], x.grad[:, piece]))
with pytest.raises(TypeError, match="process_group is of type Intracomm, but must"):
    torch.func.vjp(lambda a: N.layer_norm(a, a.shape[1:], comm=comm), own)
if comm.rank == 0:
    print("passed")
"""


def test_plain_tensors_take_an_mpi4py_communicator():
    testing.require_mpi()
    pytest.importorskip("mpi4py")
    launcher = ["mpirun", "--quiet", "--oversubscribe", "--bind-to", "none"]
    launcher += ["--timeout", "300", "-n", "2"]
    environment = {**harness.MPI_ENVIRONMENT, "OMP_NUM_THREADS": "1"}
    script = "-m", "mpi4py", "-c", ON_MPI
    assert run_python(*script, launcher=launcher, environment=environment) == "passed\n"


STRAYING = Path(__file__).with_name("on_straying_ranks.py")


def test_ranks_in_different_layers():
    checks = "other_order unnamed functional formulas no_false_alarms"
    checks += " made_in_other_orders beside_a_busy_group"
    assert torchrun(2, STRAYING, *checks.split()) == "passed\n"


@pytest.mark.full
def test_three_ranks_in_different_layers():
    checks = "other_order compiled checkpointed no_false_alarms made_in_other_orders"
    checks += " the_groups_timeout evaluating"
    assert torchrun(3, STRAYING, *checks.split()) == "passed\n"


@pytest.mark.full
def test_three_ranks():
    assert torchrun(3, SCRIPT, *EAGER) == "passed\n"


@pytest.mark.full
def test_inductor():
    assert torchrun(2, SCRIPT, "inductor") == "passed\n"


@pytest.mark.full
@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_resnet18_trains_as_it_does_unconverted(ranks, tmp_path):
    plot = tmp_path / "losses.png"
    line = [harness.ROOT / "examples/train_resnet18.py", "--steps=20", "--plot", plot]
    output = run_python(*line) if ranks == 1 else torchrun(ranks, *line)
    rows = {n: cells for n, *cells in (re.split(r"  +", r) for r in output.split("\n"))}
    assert float(rows["largest difference in the first 20 losses"][0]) <= 1e-6
    assert float(rows["last loss"][0]) < float(rows["first loss"][0]) / 2
    assert len(set(rows["held-out accuracy"])) == 1
    assert plot.read_bytes().startswith(b"\x89PNG")
