"""Compiles the three norms to PTX, then runs and checks them on every target."""

import argparse
import math
import re
import sys
from pathlib import Path

import numpy as np
from norm_mlir import testing

EXAMPLES = Path(__file__).resolve().parent
PROGRAMS = ("batch_norm", "group_norm", "sync_batch_norm")
# What each of two ranks holds of the synchronized program's input.
SHARDS = ((5, 64, 28, 28), (3, 64, 28, 28))
ROW = "{:<17}{:<10}{:>5}  {:<19}{:>8}{:>9}{:>15}{:>14}"


def compile_to_ptx(program: Path, folder: Path) -> None:
    ptx = folder / program.with_suffix(".ptx").name
    done = testing.command("norm-compile", program, "--chip=sm_90", "-o", ptx)
    if done.returncode != 0:
        sys.exit(done.stderr)
    print(f"  examples/{program.name:<21} -> {ptx}", flush=True)


def run(program: Path, target: str) -> list[testing.Result]:
    text, options = program.read_text(), ["--random-inputs"]
    if "norm.world" not in text:
        return [testing.run(text, [], target, options=options)]
    random = np.random.default_rng(0)
    shards = [[random.standard_normal(shape, np.float32)] for shape in SHARDS]
    return testing.run_on_ranks(text, shards, target, options=options)


def describe(ranks: list[testing.Result]) -> list[str | int]:
    """The table's cells, from the number of ranks on."""
    reports = [rank.report for rank in ranks]
    schedules = " ".join(kernel["schedule"] for kernel in reports[0]["kernels"])
    kinds = dict.fromkeys(re.findall(r"kind = (\w+)", schedules))

    traffic = "-"
    if "bytes_read" in reports[0]:
        moved = sum(r["bytes_read"] + r["bytes_written"] for r in reports)
        traffic = f"{moved / sum(rank.outputs[0].nbytes for rank in ranks):.2f} T"

    results = [result for report in reports for result in report["results"]]
    error = max(result["largest_error"] for result in results)
    share = max(result["error_over_allowance"] for result in results)
    return [
        len(ranks),
        " + ".join(kinds),
        reports[0]["launches"],
        traffic,
        f"{error:.1e}",
        f"{math.ceil(100 * share)}%",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the PTX")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    programs = [EXAMPLES / f"{name}.mlir" for name in PROGRAMS]

    print("Compiling for sm_90")
    for program in programs:
        compile_to_ptx(program, folder)

    print("\nRunning on random inputs, against the reference interpreter\n")
    costs = "schedule", "launches", "traffic", "largest error", "of allowance"
    print(ROW.format("program", "target", "ranks", *costs))
    for program in programs:
        for target in testing.find_targets():
            try:
                cells = describe(run(program, target))
            except AssertionError as failure:
                sys.exit(f"{program.name} failed on {target}: {failure}")
            print(ROW.format(program.stem, target, *cells), flush=True)

    print("\nEvery result meets the accuracy contract.")
    print("T is the size of the input: a copy moves 2 T.")
    if not testing.count_gpus():
        print("There is no GPU here, so the GPU's kernels ran only in the simulator.")


if __name__ == "__main__":
    main()
