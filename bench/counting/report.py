"""The tables and the plot of the counts."""

from dataclasses import dataclass
from pathlib import Path

import sass
from cases import BACKWARD, FORWARD, Case

from .execution import Execution, execute
from .launches import Launch
from .traffic import Counts, count

_CODE_COLUMNS = (
    "Case | Schedule | Launches | Instructions | Registers | Spilled bytes "
    "| Blocks | Threads | Resident | In flight, KB | During merges"
)
_TRAFFIC_COLUMNS = "Traffic | Over the least | Simulated | Conflicts"


def _line(cells: list[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def get_header(simulate: bool) -> str:
    names = " | ".join([_CODE_COLUMNS, *[_TRAFFIC_COLUMNS] * simulate])
    return f"| {names} |\n|---|---|" + "--:|" * (names.count("|") - 1)


@dataclass(frozen=True)
class Row:
    case: Case
    direction: str
    execution: Execution
    counts: Counts | None

    @classmethod
    def measure(cls, case: Case, direction: str, simulate: bool = True) -> "Row":
        counts = count(case, direction) if simulate else None
        return cls(case, direction, execute(case, direction), counts)

    @property
    def simulated(self) -> Counts:
        assert self.counts
        return self.counts

    @property
    def first(self) -> Launch:
        return self.execution.launches[0].launch

    @property
    def kernel(self) -> sass.Kernel:
        return self.execution.launches[0].kernel

    def __str__(self) -> str:
        execution = self.execution
        cells = [
            self.case,
            self.first.schedule["kind"],
            len(execution.launches),
            f"{execution.instructions:.1f}",
            execution.registers,
            execution.local_bytes,
            self.first.blocks,
            self.first.threads,
            execution.launches[0].resident_blocks,
            f"{execution.bytes_in_flight / 1024:.0f}",
            execution.overlap,
        ]
        if counts := self.counts:
            cells += [
                f"{counts.traffic:.2f}T",
                f"{counts.over_least:.2f}",
                f"1/{counts.fraction}" if counts.fraction > 1 else "all",
                counts.panel_bank_conflicts,
            ]
        return _line(cells)


def list_opcodes(execution: Execution) -> str:
    """A line for each launch, and one of instructions per element by opcode."""
    lines = [
        f"{each.launch.kernel}: {each.trace.instructions / execution.elements:.2f}, "
        + " ".join(f"{name}={value}" for name, value in each.launch.schedule.items())
        for each in execution.launches
    ]
    common = [f"{name} {n:.2f}" for name, n in execution.opcodes.items() if n >= 0.02]
    return "\n".join(f"    {line}" for line in [*lines, ", ".join(common)])


def summarize(rows: list[Row]) -> str:
    """A line for each op, direction and number of launches."""

    def get_group(row: Row) -> tuple[str, str, int]:
        return row.direction, str(row.case).split()[0], row.simulated.launches

    def get_range(values: list[float], form: str) -> str:
        return " to ".join(dict.fromkeys(map(form.format, (min(values), max(values)))))

    lines = [
        "| Op | Direction | Cases | Launches | Traffic | Over the least | Registers |",
        "|---|---|--:|--:|--:|--:|--:|",
    ]
    for direction, op, launches in dict.fromkeys(map(get_group, rows)):
        group = [row for row in rows if get_group(row) == (direction, op, launches)]
        traffic = get_range([row.simulated.traffic for row in group], "{:.2f}T")
        registers = get_range([row.kernel.registers for row in group], "{}")
        ratio = get_range([row.simulated.over_least for row in group], "{:.2f}")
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
                sizes,
                [r.simulated.over_least for r in own],
                20,
                marker=marker,
                label=kind,
            )
        axes.set(title=direction.capitalize(), xscale="log", xlabel="tensor, MB")
        axes.grid(color="0.9")
    panels[0].set_ylabel("counted traffic over the least")
    panels[0].legend(fontsize=8)
    figure.savefig(path, dpi=100)
