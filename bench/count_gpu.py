"""Counts what the cases' kernels would do on an H100. Nothing here is timed.

Traffic comes from the simulator, and the rest from following the machine code for
sm_90. Instructions are per element, and the baseline is that count for plain Triton
kernels. Prints a row for each case, and then the summary of docs/gpu.md.
"""

import argparse
import random
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmark import command, jobs
from cases import BACKWARD, FORWARD
from counting import plot, sweep
from counting.launches import MULTIPROCESSORS, compile_to_ptx, plan
from counting.row import Row, get_header, list_opcodes
from counting.summary import summarize, summarize_forms, summarize_goals
from counting.traffic import count

__all__ = ["MULTIPROCESSORS", "Row", "compile_to_ptx", "count", "plan", "summarize"]


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "words",
        nargs="*",
        help="as in --filter of scripts/bench, such as: layer_norm bf16 forward",
    )
    parser.add_argument(
        "--suite",
        type=command.names_among(jobs.GPU_SUITES),
        default=list(jobs.GPU_SUITES),
        metavar="LIST",
        help=f"some of {','.join(jobs.GPU_SUITES)}; all by default",
    )
    parser.add_argument("--code-only", action="store_true", help="do not simulate")
    parser.add_argument("--no-baseline", action="store_true", help="leave out Triton")
    parser.add_argument(
        "--opcodes", action="store_true", help="divide each count by launch and opcode"
    )
    parser.add_argument("--plot", type=Path, help="draw the counts in this image")
    parser.add_argument(
        "--sweep",
        action="store_true",
        help=f"instead, look for spills and hungry row norms in {sweep.SHAPES} shapes "
        f"on {', '.join(sweep.CHIPS)}; a word may name a chip",
    )
    parser.add_argument(
        "--sample", type=int, metavar="N", help="take only N, always the same ones"
    )
    return parser.parse_args()


def _count(options: argparse.Namespace) -> list[Row]:
    chosen = jobs.select(jobs.list_gpu_jobs(options.suite), [" ".join(options.words)])
    if options.sample is not None and options.sample < len(chosen):
        indices = random.Random(0).sample(range(len(chosen)), options.sample)
        chosen = [chosen[index] for index in sorted(indices)]
    steps = {"simulate": not options.code_only, "compare": not options.no_baseline}
    rows = []
    for direction in (FORWARD, BACKWARD):
        own = [job for job in chosen if direction in job.directions]
        if own:
            print(f"\n### {direction.capitalize()}\n\n{get_header(steps['simulate'])}")
        with ProcessPoolExecutor() as pool:
            for future in [
                pool.submit(Row.measure, job.case, direction, job.table, **steps)
                for job in own
            ]:
                rows.append(row := future.result())
                print(row, flush=True)
                if options.opcodes:
                    for execution in filter(None, [row.execution, row.baseline]):
                        print(list_opcodes(execution))
    return rows


def main() -> None:
    options = _parse_options()
    if options.sweep:
        sys.exit(0 if sweep.run(options.words, options.sample) else 1)
    rows = _count(options)
    if not rows:
        sys.exit(f"no case has all of the words '{' '.join(options.words)}'")
    print(f"\n### Summary\n\n{summarize_goals(rows)}\n\n{summarize_forms(rows)}")
    if not options.code_only:
        print(f"\n{summarize(rows)}")
    if options.plot:
        plot.draw(rows, options.plot)


if __name__ == "__main__":
    main()
