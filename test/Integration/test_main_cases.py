"""What the main cases' GPU kernels must achieve, short of a timing."""

import re

import count_gpu
import pytest
from cases import GPU_BATCH, main_cases

CASES = main_cases(GPU_BATCH)
H100_MULTIPROCESSORS = 132


def fits_on_chip(case):
    return case.panels >= H100_MULTIPROCESSORS and case.panel_bytes <= 200 * 1024


@pytest.mark.parametrize("chip", ["sm_75", "sm_80", "sm_90", "sm_100"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_assembles_without_local_memory_or_atomics(case, chip):
    ptx = count_gpu.compile_to_ptx(case, chip)
    assert not re.search(r"\.local\b|\b(atom|red)\.", ptx)
    # Data moves 16 bytes at a time, in and out.
    assert re.search(r"ld\.global\.(v4\.b32|v2\.b64)", ptx)
    assert re.search(r"st\.global\.(v4\.b32|v2\.b64)", ptx)
    kernels = count_gpu.assemble(ptx, chip)
    assert len(kernels) == ptx.count(".entry")
    assert all(kernel.local_bytes == 0 for kernel in kernels.values())


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, marks=[pytest.mark.full] * (case.bytes > 60e6))
        for case in CASES
    ],
    ids=str,
)
def test_launches_and_traffic(case):
    counts = count_gpu.count(case)
    launches, traffic = (1, 2.1) if fits_on_chip(case) else (3, 3.2)
    assert counts.launches <= launches
    assert 2 <= counts.traffic <= traffic


def test_the_cases():
    assert len(CASES) == 44
    assert sum(map(fits_on_chip, CASES)) == 7
