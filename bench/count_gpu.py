"""Counts what the cases' kernels would do on an H100. Nothing here is timed.

Traffic comes from the simulator, and the rest from following the machine code for
sm_90. Prints a row for each case, and then the summary of docs/gpu.md.
"""

import argparse
from pathlib import Path

from benchmark import command, jobs
from cases import BACKWARD, FORWARD
from counting import report
from counting.launches import MULTIPROCESSORS, compile_to_ptx, plan
from counting.report import Row, summarize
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
    parser.add_argument(
        "--opcodes", action="store_true", help="divide each count by launch and opcode"
    )
    parser.add_argument("--plot", type=Path, help="draw the counts in this image")
    return parser.parse_args()


def main() -> None:
    options = _parse_options()
    chosen = jobs.select(jobs.list_gpu_jobs(options.suite), [" ".join(options.words)])
    simulate = not options.code_only
    rows = []
    for direction in (FORWARD, BACKWARD):
        own = [job for job in chosen if direction in job.directions]
        if own:
            print(f"\n### {direction.capitalize()}\n\n{report.get_header(simulate)}")
        for job in own:
            rows.append(Row.measure(job.case, direction, simulate))
            print(rows[-1], flush=True)
            if options.opcodes:
                print(report.list_opcodes(rows[-1].execution))
    if simulate:
        print(f"\n{summarize(rows)}")
    if options.plot:
        report.draw(rows, options.plot)


if __name__ == "__main__":
    main()
