"""The scripts in examples/ run, and print what they promise."""

import re
import subprocess
import sys

import harness
import pytest


def run_example(name, *arguments):
    """Returns the rows of its output, each as a list of cells."""
    line = [sys.executable, harness.ROOT / "examples" / name, *arguments]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return [re.split(r"\s{2,}", row) for row in done.stdout.splitlines()]


def test_demo(tmp_path):
    rows = {tuple(row[:2]): row[2:] for row in run_example("demo.py", tmp_path)}
    for program, ranks, launches, traffic in [
        ("batch_norm", 1, 1, 2.1),
        ("group_norm", 1, 1, 2.1),
        ("sync_batch_norm", 2, 3, 3.2),
    ]:
        assert ".entry" in (tmp_path / f"{program}.ptx").read_text()
        for target in harness.TARGETS:
            row = rows[program, target]
            assert int(row[0]) == ranks
            assert int(row[2]) <= launches
            assert 0 < int(row[5].removesuffix("%")) <= 100
        assert 2 <= float(rows[program, "cuda-sim"][3].removesuffix(" T")) <= traffic


def test_vae_ranks():
    (title,), _, *rows = run_example("vae_ranks.py")
    assert title.endswith("the rows 0 to 9, 10 to 41, 42 to 63")
    errors = {dtype: tuple(map(float, cells)) for dtype, *cells in rows}
    assert errors["float32"][0] <= 1e-5
    assert errors["float64"][0] <= 1e-13
    # Otherwise the comparison could not tell whether the norms had talked.
    assert all(apart > 1e-2 for _, apart in errors.values())


@pytest.mark.full
def test_resnet18():
    columns = 2 + 4 * len(harness.TARGETS)
    layers = [row for row in run_example("resnet18.py") if len(row) == columns]
    assert len(layers) == 20
    assert all(0 < float(error) <= 1 for row in layers for error in row[2:])


@pytest.mark.full
def test_hard_inputs():
    """The script fails if norm breaks the contract. Figures vary with the CPU."""
    page = (harness.ROOT / "docs" / "accuracy.md").read_text()
    rows = [row.split(" | ") for (row,) in run_example("hard_inputs.py")]
    assert len(rows) > 2
    assert [row for row in rows if " | ".join(row[:2]) not in page] == []
