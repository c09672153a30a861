"""Counts what the cases' kernels would do on an H100. Nothing here is timed.

Launches and traffic come from the simulator, and the rest from the machine code for
sm_90. Prints a row for each case, and then the summary of docs/gpu.md.
"""

import argparse
import dataclasses
import itertools
import math
import re
from dataclasses import dataclass
from pathlib import Path

import harness
import programs
import sass
from benchmark import command, jobs
from cases import BACKWARD, FORWARD, ROW_NORMS, Case

MULTIPROCESSORS = 132
RESIDENT_THREADS, REGISTERS, SHARED_BYTES = 2048, 65536, 228 * 1024
L2_KILOBYTES = 50 * 1024
# Larger cases are simulated on fewer panels.
SIMULATED_BYTES = 8 << 20

HEADER = (
    "| Case | Schedule | Launches | Traffic | Over the least | Simulated | Blocks "
    "| Registers | Occupancy | In flight, KB | Conflicts |\n|---|---|" + "--:|" * 9
)


@dataclass(frozen=True)
class Launch:
    kernel: str
    schedule: dict[str, str]
    blocks: int
    threads: int
    dynamic_shared_bytes: int

    @property
    def working_threads(self) -> int:
        fields = ("strip", "row_threads", "block_panels")
        return math.prod(int(self.schedule.get(field, 1)) for field in fields)

    def resident_blocks(self, kernel: sass.Kernel) -> int:
        """On one multiprocessor, as far as the grid has them."""
        registers = self.threads * math.ceil(kernel.registers / 8) * 8
        shared = kernel.static_shared_bytes + self.dynamic_shared_bytes + 1024
        return min(
            RESIDENT_THREADS // self.threads,
            REGISTERS // registers,
            SHARED_BYTES // shared,
            max(round(self.blocks / MULTIPROCESSORS), 1),
        )

    def bytes_in_flight(self, kernel: sass.Kernel) -> int:
        """On one multiprocessor."""
        threads = self.resident_blocks(kernel) * self.working_threads
        return threads * kernel.bytes_in_flight


@dataclass(frozen=True)
class Counts:
    launches: int
    traffic: float
    """In multiples of the tensor's size."""
    over_least: float
    """The same, over that of moving each argument's and result's data once."""
    panel_bank_conflicts: int
    fraction: int
    """The case is this many times what was simulated."""


def _output(tool: str, *options: str, program: str) -> str:
    done = harness.command(tool, "-", *options, stdin=program)
    assert done.returncode == 0, done.stderr
    return done.stdout


def compile_to_ptx(program: str, chip: str = "sm_90") -> str:
    return _output("norm-compile", f"--chip={chip}", program=program)


def plan(program: str, chip: str = "sm_90", kind: str = "") -> list[Launch]:
    """The launches of a program with static sizes, on aligned tensors."""
    pipeline = f"--norm-to-gpu=chip={chip} schedule={kind}"
    text = _output("norm-opt", pipeline, program=program)
    # Each schedule's launches are in the `else` of the one before.
    text = re.sub(r"^( +)\} else \{\n(\1 .*\n)*", "", text, flags=re.M)

    def number(after: str, line: str) -> int:
        match = re.search(after + r" \(?%c(\d+)", line)
        return int(match[1]) if match else 0

    return [
        Launch(
            kernel,
            dict(re.findall(r"(\w+) = (\w+)", line.partition("schedule<")[2])),
            number("blocks in", line),
            number("threads in", line),
            number("dynamic_shared_memory_size", line),
        )
        for kernel, line in re.findall(r"gpu\.launch_func .*?::@(\w+)(.*)", text)
    ]


def _halve(case: Case, keep_panels: bool) -> Case | None:
    batch = case.shape[0]
    if case.op in ROW_NORMS and len(case.shape) > 2:
        others = set(range(len(case.shape))) - {case.channel_axis}
        axis = max(
            others, key=lambda axis: (case.shape[axis] % 2 == 0, case.shape[axis])
        )
    elif keep_panels:
        axis = 2 if case.op == "group_norm" or batch == 2 else 0
    else:
        # With one sample, group norm's gradient would skip its last launch.
        axis = 1 if "batch" in case.op or batch <= 2 else 0
    if case.shape[axis] % 2:
        return None
    shape = tuple(n // 2 if i == axis else n for i, n in enumerate(case.shape))
    groups = case.groups // 2 if axis == case.channel_axis else case.groups
    return dataclasses.replace(case, shape=shape, groups=groups) if groups else None


def count(case: Case, direction: str) -> Counts:
    """Simulates as small a part of the case as has the same launches and blocks."""

    def get_chip(part: Case, multiprocessors: int) -> str:
        l2 = max(L2_KILOBYTES * part.bytes // case.bytes, 1)
        return f"sm_90:multiprocessors={multiprocessors}:l2_kilobytes={l2}"

    def describe(launches: list[Launch]) -> object:
        first = launches[0]
        ignored = ("tasks", "across_tasks", "min_panels", "panel_blocks", "max_rows")
        fields = {k: v for k, v in first.schedule.items() if k not in ignored}
        return len(launches), fields, first.dynamic_shared_bytes

    def shrink(part: Case, multiprocessors: int) -> tuple[Case, int, str] | None:
        """Halves the part, and the chip too if that keeps the same choice."""
        half = _halve(part, keep_panels=is_chunked)
        sizes = (max(multiprocessors // 2, 1), multiprocessors)
        for forced, size in itertools.product(kinds, sizes):
            if half and wanted == describe(
                plan(programs.write(half, direction), get_chip(half, size), forced)
            ):
                return half, size, forced
        return None

    whole = plan(programs.write(case, direction))
    wanted, kind = describe(whole), whole[0].schedule["kind"]
    is_chunked = kind in ("split", "stream")
    # With nothing to reduce there is no choice to force.
    kinds = ("",) if kind == "stream" else ("", kind)
    part, multiprocessors, forced = case, MULTIPROCESSORS, ""
    while part.bytes > SIMULATED_BYTES and (smaller := shrink(part, multiprocessors)):
        part, multiprocessors, forced = smaller

    chip = get_chip(part, multiprocessors)
    options = ["--random-inputs", f"--chip={chip}", f"--schedule={forced}"]
    program = programs.write(part, direction)
    report = harness.run(program, [], "cuda-sim", options=options, check=False).report
    traffic = (report["bytes_read"] + report["bytes_written"]) / part.bytes
    return Counts(
        report["launches"],
        traffic,
        traffic / (2 * case.copies(direction)),
        report["panel_bank_conflicts"],
        case.bytes // part.bytes,
    )


@dataclass(frozen=True)
class Row:
    case: Case
    direction: str
    counts: Counts
    first: Launch
    kernel: sass.Kernel

    @classmethod
    def measure(cls, case: Case, direction: str) -> "Row":
        program = programs.write(case, direction)
        kernels = sass.assemble(compile_to_ptx(program), "sm_90", read=True)
        first = plan(program)[0]
        return cls(
            case, direction, count(case, direction), first, kernels[first.kernel]
        )

    def __str__(self) -> str:
        first, kernel, counts = self.first, self.kernel, self.counts
        resident = first.resident_blocks(kernel) * first.threads
        cells = [
            self.case,
            first.schedule["kind"],
            counts.launches,
            f"{counts.traffic:.2f}T",
            f"{counts.over_least:.2f}",
            f"1/{counts.fraction}" if counts.fraction > 1 else "all",
            first.blocks,
            kernel.registers,
            f"{resident / RESIDENT_THREADS:.0%}",
            f"{first.bytes_in_flight(kernel) / 1024:.0f}",
            counts.panel_bank_conflicts,
        ]
        return f"| {' | '.join(map(str, cells))} |"


def summarize(rows: list[Row]) -> str:
    """A line for each op, direction and number of launches."""

    def get_group(row: Row) -> tuple[str, str, int]:
        return row.direction, str(row.case).split()[0], row.counts.launches

    def get_range(values: list[float], form: str) -> str:
        return " to ".join(dict.fromkeys(map(form.format, (min(values), max(values)))))

    lines = [
        "| Op | Direction | Cases | Launches | Traffic | Over the least | Registers |",
        "|---|---|--:|--:|--:|--:|--:|",
    ]
    for direction, op, launches in dict.fromkeys(map(get_group, rows)):
        group = [row for row in rows if get_group(row) == (direction, op, launches)]
        traffic = get_range([row.counts.traffic for row in group], "{:.2f}T")
        registers = get_range([row.kernel.registers for row in group], "{}")
        ratio = get_range([row.counts.over_least for row in group], "{:.2f}")
        cells = [op, direction, len(group), launches, traffic, ratio, registers]
        lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(lines)


def draw(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    kinds = sorted({row.first.schedule["kind"] for row in rows})
    for axes, direction in zip(panels, (FORWARD, BACKWARD), strict=True):
        for kind, marker in zip(kinds, "osP^DvX", strict=False):
            own = [r for r in rows if r.first.schedule["kind"] == kind]
            own = [r for r in own if r.direction == direction]
            sizes = [row.case.bytes / 1e6 for row in own]
            axes.scatter(
                sizes, [r.counts.over_least for r in own], 20, marker=marker, label=kind
            )
        axes.set(title=direction.capitalize(), xscale="log", xlabel="tensor, MB")
        axes.grid(color="0.9")
    panels[0].set_ylabel("counted traffic over the least")
    panels[0].legend(fontsize=8)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="as in --filter of scripts/bench")
    parser.add_argument(
        "--suite",
        type=command.names_among(jobs.GPU_SUITES),
        default=["main", "extra"],
        metavar="LIST",
        help=f"some of {','.join(jobs.GPU_SUITES)}; main,extra by default",
    )
    parser.add_argument("--plot", type=Path, help="draw the traffic in this image")
    options = parser.parse_args()
    chosen = jobs.select(jobs.list_gpu_jobs(options.suite), [" ".join(options.words)])
    rows = []
    for direction in (FORWARD, BACKWARD):
        print(f"\n### {direction.capitalize()}\n\n{HEADER}")
        for job in chosen:
            if direction in job.directions:
                rows.append(Row.measure(job.case, direction))
                print(rows[-1], flush=True)
    print(f"\n{summarize(rows)}")
    if options.plot:
        draw(rows, options.plot)


if __name__ == "__main__":
    main()
