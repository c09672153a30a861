"""All the counts of one case in one direction, as a row of a table."""

from collections.abc import Iterable
from dataclasses import dataclass

import sass
from cases import DATA, Case

from . import baseline
from .execution import Execution, execute
from .launches import MULTIPROCESSORS, Launch
from .traffic import Counts, count

# What a multiprocessor must have in flight to keep pace with an H100's memory.
ENOUGH_IN_FLIGHT = 32 << 10

_CODE_COLUMNS = (
    "Case | Schedule | Launches | Instructions | Baseline | Registers "
    "| Spilled bytes | Blocks | Threads | Resident | In flight, KB | During merges"
)
_TRAFFIC_COLUMNS = "Traffic | Over the least | Simulated | Conflicts"


def format_line(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def get_header(simulate: bool) -> str:
    names = " | ".join([_CODE_COLUMNS, *[_TRAFFIC_COLUMNS] * simulate])
    return f"| {names} |\n|---|---|" + "--:|" * (names.count("|") - 1)


@dataclass(frozen=True)
class Row:
    case: Case
    direction: str
    execution: Execution
    baseline: Execution | None
    counts: Counts | None
    suite: str

    @classmethod
    def measure(
        cls,
        case: Case,
        direction: str,
        suite: str = "main",
        *,
        compare: bool = True,
        simulate: bool = True,
    ) -> "Row":
        return cls(
            case,
            direction,
            execute(case, direction),
            baseline.execute(case, direction) if compare else None,
            count(case, direction) if simulate else None,
            suite,
        )

    @property
    def form(self) -> str:
        """The op and what is fused with it."""
        return str(self.case).split()[0]

    @property
    def fills_the_chip(self) -> bool:
        """Whether it reads enough to put that much in flight on each multiprocessor."""
        tensors = sum(name in DATA for name in self.case.arguments(self.direction))
        return tensors * self.case.bytes >= MULTIPROCESSORS * ENOUGH_IN_FLIGHT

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
            f"{self.baseline.instructions:.1f}" if self.baseline else "",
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
        return format_line(cells)


def list_opcodes(execution: Execution) -> str:
    """A line for each launch, and one of instructions per element by opcode."""
    lines = [
        f"{each.launch.kernel}: {each.trace.instructions / execution.elements:.2f}, "
        + " ".join(f"{name}={value}" for name, value in each.launch.schedule.items())
        for each in execution.launches
    ]
    common = [f"{name} {n:.2f}" for name, n in execution.opcodes.items() if n >= 0.02]
    return "\n".join(f"    {line}" for line in [*lines, ", ".join(common)])
