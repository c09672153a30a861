"""Counts a case's launches and traffic in the simulator."""

import dataclasses
import itertools
from dataclasses import dataclass

import harness
import programs
from cases import BACKWARD, ROW_NORMS, Case

from .launches import MULTIPROCESSORS, Launch, plan

L2_KILOBYTES = 50 * 1024
# Larger cases are simulated on fewer panels.
SIMULATED_BYTES = 8 << 20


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

    def is_too_large(part: Case, first: Launch) -> bool:
        held = part.panel_bytes * (2 if direction == BACKWARD else 1)
        room = first.blocks * first.dynamic_shared_bytes
        return first.schedule["kind"] == "team" and 0 < room < held

    def describe(part: Case, launches: list[Launch]) -> object:
        first = launches[0]
        ignored = ("tasks", "across_tasks", "min_panels", "panel_blocks", "max_rows")
        fields = {k: v for k, v in first.schedule.items() if k not in ignored}
        return (
            len(launches),
            fields,
            first.dynamic_shared_bytes,
            is_too_large(part, first),
        )

    def shrink(part: Case, multiprocessors: int) -> tuple[Case, int, str] | None:
        """Halves the part, and the chip too if that keeps the same choice."""
        half = _halve(part, keep_panels=is_chunked or overflows)
        sizes = [max(multiprocessors // 2, 1), multiprocessors]
        if overflows:
            # The chip must hold the same part of a panel.
            sizes = [multiprocessors // 2] * (multiprocessors % 2 == 0)
        for forced, size in itertools.product(kinds, sizes):
            if half and wanted == describe(
                half,
                plan(programs.write(half, direction), get_chip(half, size), forced),
            ):
                return half, size, forced
        return None

    whole = plan(programs.write(case, direction))
    wanted, kind = describe(case, whole), whole[0].schedule["kind"]
    is_chunked = kind in ("split", "stream")
    overflows = is_too_large(case, whole[0])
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
