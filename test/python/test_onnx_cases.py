"""The node cases that come with onnx, for the six normalizations."""

import importlib
import pkgutil
import re

import numpy as np
import pytest
from norm_mlir.onnx import Backend
from onnx.backend.test.case import node as generators
from support import TARGETS

OPERATORS = {
    f"{kind}Normalization"
    for kind in ("Batch", "Group", "Instance", "Layer", "MeanVariance", "RMS")
}


def load_cases():
    """Importing a module makes its cases. Those of all operators would take long."""
    for module in pkgutil.iter_modules(generators.__path__):
        if re.match("(batch|group|instance|layer|mean|rms).*norm", module.name):
            importlib.import_module(f"{generators.__name__}.{module.name}")
    cases = sorted(generators._NodeTestCases, key=lambda case: case.name)
    single = [c for c in cases if c.model.graph.node[0].op_type in OPERATORS]
    stems = tuple(f"{case.name}_expanded" for case in single)
    return single, [case for case in cases if case.name.startswith(stems)]


CASES, EXPANDED = load_cases()


def check(case, target):
    model = Backend.prepare(case.model, target=target)
    for inputs, expected in case.data_sets:
        for ours, theirs in zip(model.run(inputs), expected, strict=True):
            np.testing.assert_allclose(
                ours, theirs, rtol=case.rtol, atol=case.atol, strict=True
            )


def test_every_operator_has_cases():
    assert {case.model.graph.node[0].op_type for case in CASES} == OPERATORS
    assert len(CASES) >= 47


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case, target):
    check(case, target)


@pytest.mark.full
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("case", EXPANDED, ids=lambda case: case.name)
def test_case_with_the_operator_spelled_out(case, target):
    check(case, target)
