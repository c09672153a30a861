"""What torch-mlir exports is raised and folded, and gives PyTorch's results."""

import runpy
import subprocess
import sys

import harness
import numpy as np
import pytest
from rewriting import assert_close, norm_ops, normal, opt

torch = pytest.importorskip("torch")

FOLDER = harness.ROOT / "test" / "Integration" / "Inputs" / "torch-mlir"
EXPORT = runpy.run_path(str(FOLDER / "export.py"))
CASES, STORED = EXPORT["CASES"], EXPORT["STORED"]


def check_results(program, case, target="cpu"):
    model, x = case.build()
    with torch.no_grad():
        y = model(x)
    # The updated buffers come before the output.
    expected = [*model.buffers(), y] if case.training else [y]
    actual = harness.run(program, [x.numpy()], target, check=False).outputs
    units = 2 if case.dtype == torch.half else 32
    assert_close(actual, [t.numpy() for t in expected], units)


def check_raising(path, case, target="cpu"):
    exported = path.read_text()
    raised = opt(exported, "--norm-raise")
    assert norm_ops(raised) == case.ops
    if case.ops:
        assert '"reduction"' not in raised
        assert "sqrt" not in raised
        assert "feature_axes" not in raised
        check_results(raised, case, target)
    else:
        assert raised == opt(exported)


@pytest.mark.parametrize("name", STORED)
def test_stored_exports(name):
    check_raising(FOLDER / f"{name}.mlir", CASES[name])


def test_a_raised_block_runs_on_the_gpu(gpu):
    check_raising(FOLDER / "group_block.mlir", CASES["group_block"], gpu)


@pytest.mark.parametrize("name", ["residual_eval", "separable"])
def test_folding(name):
    exported = (FOLDER / f"{name}.mlir").read_text()
    folded = opt(exported, "--norm-raise", "--norm-fold-into-weights")
    assert norm_ops(folded) == ()
    assert "sqrt" not in folded
    check_results(folded, CASES[name])


def test_a_gather_that_reorders_is_no_reshape():
    exported = opt((FOLDER / "group_block.mlir").read_text())
    zero, one = "00" * 8, "01" + "00" * 7
    assert zero + one in exported
    swapped = exported.replace(zero + one, one + zero)
    assert opt(swapped, "--norm-raise") == swapped


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    subprocess.run([sys.executable, FOLDER / "export.py", folder], check=True)
    return folder


@pytest.mark.full
@pytest.mark.parametrize("name", CASES)
def test_fresh_exports(fresh, name):
    check_raising(fresh / f"{name}.mlir", CASES[name])


@pytest.mark.full
@pytest.mark.parametrize("name", [name for name in CASES if "transposed" in name])
def test_transposed_convolutions_fold(fresh, name):
    exported = (fresh / f"{name}.mlir").read_text()
    folded = opt(exported, "--norm-raise", "--norm-fold-into-weights")
    assert norm_ops(folded) == ()
    assert "sqrt" not in folded
    check_results(folded, CASES[name])


@pytest.mark.full
@pytest.mark.parametrize("name", [name for name in CASES if CASES[name].dynamic])
def test_dynamic_exports_compile_as_they_are(fresh, name, gpu):
    check_results((fresh / f"{name}.mlir").read_text(), CASES[name], gpu)


@pytest.mark.full
@pytest.mark.parametrize(
    ("op", "axis", "raised"),
    [
        ("LayerNormalization", 2, "layer_norm"),
        ("InstanceNormalization", 1, "group_norm"),
    ],
)
def test_onnx_with_any_batch(op, axis, raised, tmp_path):
    import onnx

    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 17]>
        main (float[N, 4, 4] x, float[4] g, float[4] b) => (float[N, 4, 4] y) {{
        y = {op}(x, g, b) }}""")
    onnx.save(model, path := tmp_path / "model.onnx")
    imported = subprocess.check_output(["iree-import-onnx", path])
    line = ["torch-mlir-opt", "--torch-onnx-to-torch-backend-pipeline"]
    line.append("--torch-backend-to-linalg-on-tensors-backend-pipeline")
    program = opt(
        subprocess.check_output(line, input=imported).decode(), "--norm-raise"
    )
    assert norm_ops(program) == (raised,)
    assert "linalg" not in program

    g, b = normal((2, 4), seed=1)
    shape = (4,) + (1,) * (2 - axis)
    for x in normal((1, 4, 4)), normal((3, 4, 4)):
        unit = (x - x.mean(2, keepdims=True)) / np.sqrt(x.var(2, keepdims=True) + 1e-5)
        expected = unit * g.reshape(shape) + b.reshape(shape)
        assert_close(harness.run(program, [x, g, b], check=False).outputs, [expected])
