"""The examples in the ops' docstrings and in the pages on Python and PyTorch."""

import doctest

import harness
import norm_mlir.torch
import pytest
import torch
from support import run_python

# One example starts MPI, which this process must not do if it is to call mpirun.
SCRIPT = """
import doctest, sys, norm_mlir, numpy
names = {"np": numpy, **vars(norm_mlir)}
if sys.argv[1].endswith(".md"):
    text = open(sys.argv[1]).read().replace("```", "")
    tests = [doctest.DocTestParser().get_doctest(text, {}, sys.argv[1], None, 0)]
else:
    tests = doctest.DocTestFinder().find(sys.modules[sys.argv[1]], globs=names)
results = [doctest.DocTestRunner().run(test) for test in tests]
sys.exit(any(r.failed for r in results) or not any(r.attempted for r in results))
"""


@pytest.mark.parametrize(
    "place",
    [
        "norm_mlir",
        "norm_mlir._gradients",
        "norm_mlir._kernels",
        "norm_mlir._modules",
        "norm_mlir._ops",
        pytest.param(harness.ROOT / "docs" / "onnx.md", id="onnx.md"),
        pytest.param(harness.ROOT / "docs" / "python.md", id="python.md"),
    ],
)
def test_the_examples_pass(place):
    assert run_python("-c", SCRIPT, place, environment=harness.MPI_ENVIRONMENT) == ""


@pytest.mark.parametrize("module", [norm_mlir.torch, norm_mlir.torch.functional])
def test_the_examples_for_pytorch_pass(module):
    results = doctest.testmod(
        module, extraglobs={"norm_mlir": norm_mlir, "torch": torch}
    )
    assert results.attempted and not results.failed


def test_the_page_on_pytorch():
    text = (harness.ROOT / "docs" / "pytorch.md").read_text().replace("```", "")
    test = doctest.DocTestParser().get_doctest(text, {}, "pytorch.md", None, 0)
    results = doctest.DocTestRunner().run(test)
    assert results.attempted and not results.failed
