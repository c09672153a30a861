"""The bits of a row of layer or RMS norm do not depend on the other rows."""

import harness
import numpy as np
import pytest
from rewriting import normal

# Few enough multiprocessors that these batches both starve and fill them.
CHIP = "sm_90:multiprocessors=16"
ROWS = 37


def write(op, shape, dtype):
    """Axis 1 is normalized. The parameters are wider than 16-bit data."""
    x = f"tensor<{'x'.join(map(str, shape))}x{dtype}>"
    p = f"tensor<{shape[1]}xf32>"
    s = f"tensor<{'x'.join(map(str, shape[:1] + shape[2:]))}xf32>"
    results = 3 if op == "layer_norm" else 2
    return f"""
    func.func @main(%x: {x}, %g: {p}) -> ({x}, {s}) {{
      %r:{results} = norm.{op} %x axes([1]) scale(%g : {p}) bias(%g : {p}) : {x}
      return %r#0, %r#{results - 1} : {x}, {s}
    }}"""


def check(op, sizes, dtype, target, chip=CHIP, dynamic_width=False):
    x, g = normal((ROWS, *sizes), mean=3), normal(sizes[0], seed=1)
    options = [f"--chip={chip}"] * (target != "cpu")

    def run(rows, batch):
        shape = (batch, "?" if dynamic_width else sizes[0], *sizes[1:])
        program = write(op, shape, dtype)
        return harness.run(program, [rows, g], target, options=options, check=False)

    whole = run(x, "?").outputs
    for rows, batch in [(np.s_[5:6], 1), (np.s_[1:4], "?"), (np.s_[2:], ROWS - 2)]:
        for part, all in zip(run(x[rows], batch).outputs, whole, strict=True):
            np.testing.assert_array_equal(part, all[rows])


def cases(quick, others):
    marks = pytest.mark.full
    return [*quick, *(pytest.param(*each, marks=marks) for each in others)]


@pytest.mark.parametrize("target", harness.TARGETS)
@pytest.mark.parametrize(
    ("op", "sizes", "dtype"),
    cases(
        [("layer_norm", (1001,), "f32"), ("rms_norm", (40_000,), "bf16")],
        [
            *(
                (op, (width,), dtype)
                for op in ("layer_norm", "rms_norm")
                for width in (7, 128, 768, 4098, 7168, 20_001, 65_536)
                for dtype in ("f32", "bf16")
            ),
            ("rms_norm", (96, 400), "bf16"),
            ("layer_norm", (96, 49), "f32"),
            ("layer_norm", (3000, 64), "f32"),
        ],
    ),
    ids=str,
)
def test_a_row_has_the_same_bits_in_any_batch(op, sizes, dtype, target):
    check(op, sizes, dtype, target)


@pytest.mark.parametrize(("dtype", "size"), [("f32", 4), ("bf16", 2)])
def test_wide_rows_of_an_odd_length_share_few_sectors(dtype, size):
    x, g = normal((ROWS, 1001)), normal(1001)
    report = harness.run(write("layer_norm", x.shape, dtype), [x, g], "cuda-sim").report
    assert report["bytes_read"] + report["bytes_written"] <= 2.2 * x.size * size


@pytest.mark.full
@pytest.mark.parametrize("target", harness.TARGETS)
@pytest.mark.parametrize("width", [768, 20_001, 65_536])
def test_with_a_dynamic_width(width, target):
    check("layer_norm", (width,), "f32", target, dynamic_width=True)


@pytest.mark.full
@pytest.mark.parametrize("dynamic", [False, True])
def test_on_a_chip_that_cannot_hold_the_row(dynamic, gpu):
    chip = "sm_80:multiprocessors=16"
    check("layer_norm", (65_536,), "f32", gpu, chip, dynamic)
