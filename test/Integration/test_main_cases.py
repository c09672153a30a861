"""What the benchmark's GPU kernels must achieve, short of a timing."""

import dataclasses
import math
import re

import count_gpu
import programs
import pytest
import sass
from cases import (
    BACKWARD,
    CPU_L2_BYTES,
    FORWARD,
    GPU_BATCH,
    ROW_NORMS,
    Case,
    added_cases,
    extra_cases,
    main_cases,
)

MAIN = main_cases(GPU_BATCH)
VAE = Case("group_norm", (1, 128, 1024, 1024), "bf16", True, activation="silu")
# All the shared memory that an H100 has for data.
CHIP_BYTES = 132 * 216 * 1024


def each(cases, quick):
    """Every case and direction, of which a quick run takes one in `quick`."""
    pairs = [(case, direction) for case in cases for direction in case.directions]
    marked = [
        pytest.param(*pair, marks=[pytest.mark.full] * (index % quick != 0))
        for index, pair in enumerate(pairs)
    ]
    return pytest.mark.parametrize(("case", "direction"), marked, ids=str)


@pytest.mark.parametrize("chip", ["sm_75", "sm_80", "sm_86", "sm_100", "sm_120"])
@each(MAIN, quick=29)
def test_other_chips_need_no_local_memory_and_no_f64(case, direction, chip):
    ptx = count_gpu.compile_to_ptx(programs.write(case, direction), chip)
    assert not re.search(r"\.local\b|\.f64\b|\b(atom|red)\S*\.f32", ptx)
    kernels = sass.assemble(ptx, chip)
    assert len(kernels) == ptx.count(".entry")
    assert all(kernel.local_bytes == 0 for kernel in kernels.values())


@pytest.mark.parametrize("chip", ["sm_90", "sm_100", "sm_103"])
def test_the_assembler_rounds_a_product_before_it_is_added(chip):
    program = """
    !t = tensor<64x256xf32>
    func.func @main(%x: !t, %a: !t, %b: !t) -> !t {
      %y:4 = norm.batch_norm %x : !t
      %product = arith.mulf %y#0, %a : !t
      %sum = arith.addf %product, %b : !t
      return %sum : !t
    }"""
    ptx = count_gpu.compile_to_ptx(program, chip)
    # ptxas honours `.rn` only in the scalar forms.
    assert "mul.rn.f32 " in ptx.replace("\t", " ")
    assert "f32x2" not in ptx
    kernels = sass.assemble(ptx, chip, read=True).values()
    assert not any("FFMA2" in line for kernel in kernels for line in kernel.code)


@each(MAIN + extra_cases(GPU_BATCH), quick=11)
def test_an_h100_is_kept_busy(case, direction):
    program = programs.write(case, direction)
    kernels = sass.assemble(count_gpu.compile_to_ptx(program), "sm_90", read=True)
    assert all(kernel.local_bytes == 0 for kernel in kernels.values())
    if case.bytes < 4e6:
        return
    row = count_gpu.Row.measure(case, direction, compare=False, simulate=False)
    for each in row.execution.passes:
        assert each.launch.blocks >= 0.9 * count_gpu.MULTIPROCESSORS
    read = case.bytes * (2 if direction == BACKWARD else 1)
    share = read / count_gpu.MULTIPROCESSORS
    assert row.execution.bytes_in_flight >= min(32 << 10, share)


@pytest.mark.parametrize(
    ("case", "direction", "most"),
    [
        (Case("layer_norm", (8192, 3072), "bf16", False), FORWARD, 13),
        (Case("layer_norm", (8192, 3072), "bf16", False), BACKWARD, 22),
        (Case("batch_norm", (128, 256, 56, 56), "bf16", True), FORWARD, 18),
        (Case("batch_norm", (128, 288, 35, 35), "bf16", False), FORWARD, 18),
        (VAE, FORWARD, 24),
    ],
    ids=str,
)
def test_instructions_per_element(case, direction, most):
    row = count_gpu.Row.measure(case, direction, compare=False, simulate=False)
    assert row.execution.instructions <= most


@pytest.mark.full
def test_a_vae_that_outgrows_the_chip_is_one_launch():
    counts = count_gpu.count(VAE, FORWARD)
    assert counts.launches == 1
    # The chip is filled once for each of two strips.
    assert counts.traffic <= 3.02 - 2 * 0.8 * CHIP_BYTES / VAE.bytes


@each(MAIN + extra_cases(GPU_BATCH), quick=13)
def test_launches_and_traffic(case, direction):
    counts = count_gpu.count(case, direction)
    backward = direction == BACKWARD
    if backward and case.op in ROW_NORMS:
        launches, traffic = 2, 3.3
    elif case.op == "batch_norm_inference" or case.op in ROW_NORMS:
        launches, traffic = 1, 2.1
    elif case.op == "sync_batch_norm":
        launches, traffic = 2, 5.2 if backward else 3.1
    elif case.panel_bytes * (2 if backward else 1) <= CHIP_BYTES:
        launches, traffic = (2, 3.3) if backward else (1, 2.2)
    else:
        launches, traffic = (2, 5) if backward else (1, 3)
    assert counts.launches <= launches
    assert 2 * case.copies(direction) <= counts.traffic <= traffic + case.residual
    assert counts.panel_bank_conflicts == 0


def reduce_rows(case, rows=256):
    """Keeps the channels, and about that many values of each."""
    shape = list(case.shape)
    others = [axis for axis in range(len(shape)) if axis != case.channel_axis]
    while math.prod(shape[axis] for axis in others) > rows:
        longest = max(others, key=shape.__getitem__)
        shape[longest] = (shape[longest] + 1) // 2
    return dataclasses.replace(case, shape=tuple(shape))


def each_form():
    """A quick run takes each form's last case."""
    for form, cases in added_cases().items():
        for case in cases:
            if case.bytes > CPU_L2_BYTES:
                marks = [pytest.mark.full] * (case != cases[-1])
                yield pytest.param(reduce_rows(case), id=f"{form}: {case}", marks=marks)


@pytest.mark.parametrize("case", list(each_form()))
def test_an_added_form_is_one_launch_near_its_least_traffic(case):
    counts = count_gpu.count(case, FORWARD)
    assert counts.launches == 1
    assert 1 <= counts.over_least <= 1.1


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    ("op", "residual", "activation"),
    [("batch_norm", True, "relu"), ("group_norm", False, "silu")],
)
def test_an_epilogue_adds_only_its_residual(op, residual, activation, channels_last):
    plain = Case(op, (4, 32, 48, 48), "bf16", channels_last, groups=2)
    fused = dataclasses.replace(plain, residual=residual, activation=activation)
    before, after = (count_gpu.count(case, FORWARD) for case in (plain, fused))
    assert after.launches == before.launches == 1
    assert after.traffic == pytest.approx(before.traffic + residual)


@pytest.mark.parametrize("direction", [FORWARD, BACKWARD])
@pytest.mark.parametrize(
    "case",
    [
        Case("batch_norm", (6, 3, 35, 35), "bf16", False),
        *(
            pytest.param(case, marks=pytest.mark.full)
            for case in (
                Case("batch_norm", (16, 16, 17, 17), "bf16", False),
                Case("batch_norm", (16, 5, 17, 17), "bf16", False),
                Case("batch_norm", (24, 4, 55, 55), "f32", False),
                Case("batch_norm", (8, 4, 30, 30), "bf16", False),
                Case("batch_norm", (32, 3, 33, 33), "bf16", True),
                Case("layer_norm", (4096, 511), "f32", False),
                Case("batch_norm", (500, 100), "bf16", False),
                Case("batch_norm", (32, 2056), "bf16", False),
                Case("group_norm", (2, 12, 27, 27), "f32", False, groups=4),
            )
        ),
    ],
    ids=str,
)
def test_runs_of_odd_length_are_moved_once(case, direction):
    assert count_gpu.count(case, direction).traffic <= 2.2 * case.copies(direction)


@pytest.mark.full
def test_an_odd_row_that_one_warp_holds_costs_a_sector_per_access():
    """Batch invariance rules out padding it, so an access of 4 sectors may touch 5."""
    case = Case("layer_norm", (4096, 333), "f32", False)
    assert count_gpu.count(case, FORWARD).traffic <= 2 * 5 / 4
    assert count_gpu.count(case, BACKWARD).traffic <= 2.2 * case.copies(BACKWARD)


def test_the_summary_gives_the_range_of_like_cases():
    cases = [Case("batch_norm", (4, 8, size), "f32", False) for size in (64, 256)]
    rows = [count_gpu.Row.measure(case, FORWARD) for case in cases]
    low, high = sorted(row.kernel.registers for row in rows)
    line = f"| batch_norm | forward | 2 | 1 | 2.00T | 1.00 | {low} to {high} |"
    assert count_gpu.summarize(rows).splitlines()[2:] == [line]


def test_the_cases():
    assert len(MAIN) == 44
