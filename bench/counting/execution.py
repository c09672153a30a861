"""Counts what a call executes on an H100, from its machine code."""

import math
from collections import Counter
from dataclasses import dataclass
from enum import StrEnum

import programs
import sass
from cases import Case
from machine_code import Trace, trace

from .launches import MULTIPROCESSORS, Launch, compile_to_ptx, plan

CHIP = "sm_90"


class Overlap(StrEnum):
    """What keeps memory busy while a block merges, from the worst to the best."""

    IDLE = "idle"
    NOTHING_LEFT = "nothing left"
    """The grid is one wave, which has asked for all its data before it merges."""
    OWN_LOADS = "own loads"
    """The block's copies, prefetches or loads are pending at the barriers."""
    OTHER_BLOCKS = "other blocks"
    NO_BARRIER = "no barrier"


@dataclass(frozen=True)
class TracedLaunch:
    launch: Launch
    kernel: sass.Kernel
    trace: Trace

    @property
    def resident_blocks(self) -> int:
        return self.launch.resident_blocks(self.kernel)

    @property
    def bytes_in_flight(self) -> int:
        """On one multiprocessor."""
        return self.resident_blocks * self.trace.bytes_in_flight

    @property
    def overlap(self) -> Overlap:
        if not self.trace.merges:
            return Overlap.NO_BARRIER
        wave = MULTIPROCESSORS * self.launch.capacity(self.kernel)
        is_one_wave = self.launch.blocks <= wave
        if is_one_wave and not self.trace.loads_after_merging:
            return Overlap.NOTHING_LEFT
        if self.resident_blocks >= 2:
            return Overlap.OTHER_BLOCKS
        # A block's last merge holds up only a block that takes its place.
        first = self.trace.first_idle
        has_successor = first is not None and first + wave < self.launch.blocks
        idles = has_successor or self.trace.loads_after_idling
        return Overlap.IDLE if idles else Overlap.OWN_LOADS


@dataclass(frozen=True)
class Execution:
    elements: int
    launches: list[TracedLaunch]

    @property
    def instructions(self) -> float:
        """For each element, in all the launches."""
        return sum(each.trace.instructions for each in self.launches) / self.elements

    @property
    def opcodes(self) -> dict[str, float]:
        """For each element, the commonest first."""
        total = sum((each.trace.opcodes for each in self.launches), Counter[str]())
        return {name: count / self.elements for name, count in total.most_common()}

    @property
    def registers(self) -> int:
        return max(each.kernel.registers for each in self.launches)

    @property
    def local_bytes(self) -> int:
        return max(each.kernel.local_bytes for each in self.launches)

    @property
    def passes(self) -> list[TracedLaunch]:
        """The launches that read the tensors. The others only finish statistics."""
        most = max(each.trace.loaded_bytes for each in self.launches)
        return [each for each in self.launches if 8 * each.trace.loaded_bytes >= most]

    @property
    def bytes_in_flight(self) -> int:
        """On one multiprocessor, in the pass that has the fewest."""
        return min(each.bytes_in_flight for each in self.passes)

    @property
    def overlap(self) -> Overlap:
        return min((each.overlap for each in self.passes), key=list(Overlap).index)


def follow(ptx: str, launches: list[Launch]) -> list[TracedLaunch]:
    names = [launch.kernel for launch in launches]
    kernels = sass.assemble(ptx, CHIP, read=True, only=names)
    return [
        TracedLaunch(launch, kernels[name], trace(kernels[name].code, launch.grid))
        for name, launch in zip(names, launches, strict=True)
    ]


def execute(case: Case, direction: str) -> Execution:
    program = programs.write(case, direction)
    launches = follow(compile_to_ptx(program, CHIP), plan(program, CHIP))
    return Execution(math.prod(case.shape), launches)
