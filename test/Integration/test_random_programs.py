"""Seeded random programs on each target and as plain linalg, against two references.

NORM_TEST_SEEDS=0:5000 runs those seeds in place of the usual ones, and
NORM_TEST_PLACES=cpu,cuda-sim,linalg runs each of them in all those places.
"""

import os
import re

import harness
import pytest
import stock
from random_programs import Program
from rewriting import opt

# Each seed takes the next place, which covers more programs in the same time.
PLACES = ["cpu", "cuda-sim", "cpu", "cuda-sim", "linalg"]

# Seeds past the usual ones that have found a fault.
KEPT = [1811, 2150, 2458, 2941]


def list_cases():
    seeds, places = os.getenv("NORM_TEST_SEEDS"), os.getenv("NORM_TEST_PLACES")
    for seed in range(*map(int, seeds.split(":"))) if seeds else [*range(1000), *KEPT]:
        marks = pytest.mark.full if 200 <= seed < 1000 and not seeds else ()
        usual = harness.with_gpu(PLACES[seed % len(PLACES)])
        for place in places.split(",") if places else usual:
            yield pytest.param(seed, place, marks=marks)


def test_the_quick_seeds_have_every_form():
    texts = [(p := Program(seed)).write(p.results) for seed in range(200)]
    rows = [f"norm.{op}_norm{way} " for op in ("layer", "rms") for way in ("", "_grad")]
    groups = ["norm.group_norm ", "norm.group_norm_grad "]
    patterns = [
        *(rf"{op}.* axes\(" for op in rows),
        *(f"{op}.* over %" for op in rows + groups),
        r"extract_slice \S+\[[^]]*%",
        r"extract_slice .*\[[^]]*[23][^]]*\] :",
        r"(%v\d+) = tensor.extract_slice (.|\n)*expand_shape \1 ",
        r"(%v\d+) = tensor.extract_slice (.|\n)*collapse_shape \1 ",
        r"-> \(d0, 0, d2",
    ]
    assert [p for p in patterns if not any(re.search(p, t) for t in texts)] == []


def check_steps(program, results, outputs):
    """Holds each op to contract.py, if its operands are inputs, views or `results`."""
    arrays = program.inputs | program.views
    for value, output in zip(results, outputs, strict=True):
        assert list(output.shape) == value.type.shape
        arrays[value] = output.astype(value.type.dtype)
        if value in program.views:
            assert arrays[value].tobytes() == program.views[value].tobytes()
    for step in program.steps:
        for value, expected in step.expect(arrays):
            if value in arrays:
                expected.check(arrays[value])


def check_target(program, target):
    """norm-run compares the whole program with the interpreter."""
    text, options = program.write(program.results), program.options[target]
    result = harness.run(text, list(program.inputs.values()), target, options=options)
    check_steps(program, program.results, result.outputs)


def check_linalg(program):
    """Nothing is fused here, so it can return every value and have each op checked."""
    lowering = f"--convert-norm-to-linalg={' '.join(program.options['linalg'])}"
    lowered = opt(program.write(program.values), lowering)
    kinds = [(value.type.dtype, len(value.type.axes)) for value in program.values]
    outputs = stock.run(lowered, list(program.inputs.values()), kinds)
    check_steps(program, program.values, outputs)


@pytest.mark.parametrize(("seed", "place"), list(list_cases()))
def test_program(seed, place):
    # Stock MLIR has no lowering for some of the rare ops.
    program = Program(seed, rare_ops=place != "linalg")
    # pytest shows this on a failure.
    print(f"// seed {seed} on {place}:", *program.options[place])
    print("// shapes:", *(array.shape for array in program.inputs.values()))
    print(program.write(program.results))
    if place == "linalg":
        check_linalg(program)
    else:
        check_target(program, place)
