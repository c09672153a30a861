"""Times the main cases' forward pass on the CPU, beside eager PyTorch.

The two take turns on the same threads, and each figure is a median. Prints the table
of docs/performance.md.

    scripts/setup --full
    .venv/bin/python bench/time_cpu.py [part of a case's name]
"""

import math
import os
import statistics
import sys
import time

import harness
import torch
from cases import CPU_BATCH, GROUPS, Case, main_cases

ROUNDS = 3
BYTES_PER_ROUND = 1 << 30
# Lets PyTorch reuse its outputs' memory, so that it is not charged for page faults.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}


def time_norm(case: Case, calls: int, check: bool) -> list[float]:
    options = ["--random-inputs", f"--repeat={calls}"]
    result = harness.run(case.program, [], "cpu", options=options, check=check)
    return list(result.report["seconds"])


def time_pytorch(case: Case, calls: int) -> list[float]:
    element = torch.float32 if case.element == "f32" else torch.bfloat16
    x = torch.randn(case.shape).to(element)
    if case.channels_last:
        x = x.contiguous(memory_format=torch.channels_last)
    scale, bias = torch.randn(2, case.shape[1])
    seconds = []
    for _ in range(calls + 1):
        start = time.perf_counter()
        if case.op == "group_norm":
            torch.nn.functional.group_norm(x, GROUPS, scale, bias)
        else:
            torch.nn.functional.batch_norm(x, None, None, scale, bias, training=True)
        seconds.append(time.perf_counter() - start)
    return seconds[1:]


def main() -> None:
    if not KEEP_MEMORY.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, {**os.environ, **KEEP_MEMORY})
    os.environ["OMP_NUM_THREADS"] = str(torch.get_num_threads())
    wanted = " ".join(sys.argv[1:])
    cases = [case for case in main_cases(CPU_BATCH) if wanted in str(case)]
    if not cases:
        sys.exit(f"no case has '{wanted}' in its name")

    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads\n")
    print("| Case | norm, ms | PyTorch, ms | Ratio |\n|---|--:|--:|--:|")
    ratios = []
    for case in cases:
        calls = min(max(BYTES_PER_ROUND // case.bytes, 10), 500)
        ours, theirs = [], []
        for turn in range(ROUNDS):
            ours += time_norm(case, calls, check=turn == 0)
            theirs += time_pytorch(case, calls)
        norm, pytorch = (1e3 * statistics.median(each) for each in (ours, theirs))
        ratios.append(pytorch / norm)
        print(f"| {case} | {norm:.3g} | {pytorch:.3g} | {ratios[-1]:.2f} |", flush=True)
    mean = math.prod(ratios) ** (1 / len(ratios))
    print(f"| geometric mean | | | {mean:.2f} |")


if __name__ == "__main__":
    main()
