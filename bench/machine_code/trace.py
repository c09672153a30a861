"""Runs the control flow of a sample of a grid's blocks, and scales up the counts."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .instruction import Instruction, NotModelled, consecutive, parse
from .integers import WORD, Bits
from .loads import Loads
from .registers import DATA, KNOWN, WARP, Lanes, Registers, Value, known

SAMPLED_BLOCKS = 32
_MAX_STEPS = 5_000_000
_INSTRUCTION_BYTES = 16
_FIRST_PARAMETER = 0x210
# Each pointer is in the middle of a region of its own, which identifies it.
_REGION_BITS = 40
_CONTROL = ("BRA", "CALL", "RET", "EXIT")
_REFUSED = ("BRX", "BRXU", "JMP", "JMX", "BPT", "UBLKCP", "UTMALDG", "ARRIVES")


@dataclass(frozen=True)
class Grid:
    blocks: int
    threads: int
    arguments: Sequence[str | tuple[int, int | None]] = ()
    """Each is "tensor", or "pointer" for the small arrays that stay in the caches, or
    a scalar's size in bytes and its value, if that is known."""
    cluster_blocks: int = 1
    blocks_y: int = 1
    """How many rows the `blocks` form."""


@dataclass(frozen=True)
class Trace:
    """Only tensors count as loaded, stored or in flight."""

    opcodes: Counter[str]
    """How often each was issued in the grid, times 32. A false predicate saves none."""
    loaded_bytes: int
    stored_bytes: int
    bytes_in_flight: int
    """The most in a block, on average over the blocks that load."""
    merges: bool
    """Whether a block's warps exchange values at a barrier."""
    first_idle: int | None
    """The first sampled block that does so with nothing in flight."""
    loads_after_merging: bool
    loads_after_idling: bool

    @property
    def instructions(self) -> int:
        return self.opcodes.total()


def _sample(blocks: int, count: int) -> Bits:
    """Spread evenly over the grid, and over each period that divides it."""
    golden = round(blocks * (math.sqrt(5) - 1) / 2)
    step = next(n for n in itertools.count(golden) if math.gcd(n, blocks) == 1)
    return np.sort((blocks // 2 + step * np.arange(min(count, blocks))) % blocks)


def _describe_launch(grid: Grid, block: Bits, thread: Bits) -> dict[str, Value]:
    columns, lane = grid.blocks // grid.blocks_y, thread % WARP
    given: dict[str, Bits | int] = {
        "SR_TID.X": thread,
        "SR_LANEID": lane,
        "SR_LTMASK": (1 << lane) - 1,
        "SR_CTAID.X": block % columns,
        "SR_CTAID.Y": block // columns,
        "SR_CgaCtaId": block % grid.cluster_blocks,
        # Whether there are clusters, their size along x, their number and their size.
        "c[0x0][0x140]": int(grid.cluster_blocks > 1),
        "c[0x0][0x144]": grid.cluster_blocks,
        "c[0x0][0x15c]": columns // grid.cluster_blocks,
        "c[0x0][0x188]": grid.cluster_blocks,
    }
    given |= dict.fromkeys(("SR_TID.Y", "SR_TID.Z", "SR_CTAID.Z"), 0)
    constants = dict(enumerate([grid.threads, 1, 1, columns, grid.blocks_y, 1]))
    word = _FIRST_PARAMETER // 4
    for index, argument in enumerate(grid.arguments):
        address = (2 * index + 1) << _REGION_BITS - 1
        size, value = (8, address) if isinstance(argument, str) else argument
        word += word % 2 * (size == 8)
        for shift in range(0, 8 * size, 32):
            if value is not None:
                constants[word] = value >> shift & WORD
            word += 1
    given |= {f"c[0x0][{4 * word:#x}]": value for word, value in constants.items()}
    return {name: known(bits) for name, bits in given.items()}


def _warps(lanes: Lanes) -> Lanes:
    return np.asarray(np.packbits(lanes).view(np.uint32) != 0)


class _Run:
    """Threads at the same instruction run together, and the lowest address first."""

    def __init__(self, code: Sequence[str], grid: Grid, blocks: Bits) -> None:
        self.code = [parse(line) for line in code]
        block_warps = math.ceil(grid.threads / WARP)
        thread = np.tile(np.arange(block_warps * WARP), len(blocks))
        given = _describe_launch(grid, blocks.repeat(block_warps * WARP), thread)
        self.registers = Registers(thread.size, given)
        self.loads = Loads(len(blocks), block_warps)
        self.is_tensor = np.array([each == "tensor" for each in grid.arguments] + [0])
        self.waiting: dict[int, Lanes] = {0: thread < grid.threads}
        # The threads that each convergence barrier expects.
        self.expected: dict[str, Lanes] = {}
        self.ordinal = np.arange(len(blocks)).repeat(block_warps * WARP)
        self.has_arrived = np.zeros(len(blocks), bool)
        self.issued = [0] * len(code)
        self.loaded_bytes = self.stored_bytes = 0

    def finish(self) -> None:
        steps = 0
        while self.waiting:
            ready = (pc for pc in sorted(self.waiting) if not self._is_blocked(pc))
            pc = next(ready, min(self.waiting))
            steps += self._run_from(pc, self.waiting.pop(pc))
            if steps > _MAX_STEPS:
                raise NotModelled(f"the loop at '{self.code[pc].text}' does not end")

    def _is_blocked(self, pc: int) -> bool:
        """Without this, threads would run away from a side that is out of line."""
        if self.code[pc].opcode != "BSYNC":
            return False
        expected, here = self.expected[self.code[pc].sources[0]], self.waiting[pc]
        others = (lanes for at, lanes in self.waiting.items() if at != pc)
        return any((_warps(lanes & expected) & _warps(here)).any() for lanes in others)

    def _send(self, pc: int, lanes: Lanes) -> None:
        if lanes.any():
            self.waiting[pc] = self.waiting.get(pc, lanes) | lanes

    def _run_from(self, start: int, lanes: Lanes) -> int:
        """Up to a branch, or to where other threads may join. Returns the length."""
        warps = _warps(lanes)
        count, pc = int(warps.sum()), start
        while True:
            instruction = self.code[pc]
            self.issued[pc] += count
            if instruction.opcode in _CONTROL:
                self._branch(pc, lanes)
                return pc + 1 - start
            self.loads.use(instruction.registers_read, warps)
            self._observe(instruction, lanes, warps)
            self.registers.execute(instruction, lanes, not self.waiting)
            pc += 1
            if pc in self.waiting or (self.waiting and self.code[pc].opcode == "BSYNC"):
                self._send(pc, lanes)
                return pc - start

    def _enabled(self, instruction: Instruction, lanes: Lanes) -> tuple[Lanes, Lanes]:
        """The lanes whose predicates may hold, and those where it depends on data."""
        unsure = np.zeros_like(lanes)
        extra = [x for x in instruction.sources if re.fullmatch(r"!?U?P[\dT]", x)]
        for name in filter(None, [instruction.guard, *extra]):
            predicate = self.registers.read(name)
            holds = predicate.bits != 0
            if not self.registers.require(predicate, lanes, instruction):
                unsure |= predicate.doubt != 0
                holds = holds | (predicate.doubt != 0)
            lanes = lanes & holds
        return lanes, lanes & unsure

    def _branch(self, pc: int, lanes: Lanes) -> None:
        instruction = self.code[pc]
        taken, unsure = self._enabled(instruction, lanes)
        if "DIV" in instruction.modifiers:
            # The warps are converged wherever ptxas asks.
            taken = np.zeros_like(lanes)
        elif unsure.any():
            taken = taken & ~unsure | self._decide(pc, unsure)
        self._send(pc + 1, lanes & ~taken)
        if instruction.opcode == "RET":
            address = self.registers.read(instruction.sources[0])
            if not self.registers.require(address, taken, instruction):
                raise NotModelled(f"'{instruction.text}' returns to an unknown address")
            for each in np.unique(np.broadcast_to(address.bits, taken.shape)[taken]):
                self._send(each // _INSTRUCTION_BYTES, taken & (address.bits == each))
        elif instruction.opcode != "EXIT":
            self._send(instruction.target, taken)

    def _straight_on(self, pc: int) -> Iterator[int]:
        """The instructions that are certain to follow, up to the next choice."""
        for _ in self.code:
            yield pc
            instruction = self.code[pc]
            if instruction.opcode not in _CONTROL:
                pc += 1
            elif instruction.text.startswith("BRA @"):
                pc = instruction.target
            else:
                return

    def _decide(self, pc: int, lanes: Lanes) -> Lanes:
        """Which lanes take a branch on data. See `trace`."""
        instruction, nobody = self.code[pc], np.zeros_like(lanes)
        if instruction.opcode == "CALL":
            return nobody
        if instruction.opcode == "BRA":
            avoiding_a_division = []
            for start, taken in ((instruction.target, nobody), (pc + 1, lanes)):
                path = list(self._straight_on(start))
                text = "\n".join(self.code[each].text for each in path)
                polls = path[-1] == pc and re.search("STRONG|ATOM|SYNCS", text)
                if polls or self.code[path[-1]].text.startswith("CALL"):
                    return taken
                avoiding_a_division += [taken] * ("FCHK" in text)
            if len(avoiding_a_division) == 1:
                return avoiding_a_division[0]
            if instruction.target <= pc:
                raise NotModelled(f"the trips of '{instruction.text}' depend on data")
        rank = lanes.reshape(-1, WARP).cumsum(axis=1)
        last: Lanes = (rank == rank[:, -1:]) & (rank > 1)
        return lanes & last.ravel()

    def _tensor_bytes(self, instruction: Instruction, lanes: Lanes) -> Bits:
        """For each warp. Neighbours that name the same address share an access."""
        lanes, _ = self._enabled(instruction, lanes)
        match = re.search(r"\[(R\d+)\.64", instruction.text)
        if not match:
            raise NotModelled(f"'{instruction.text}' has an unknown form of address")
        low, high = (self.registers.read(name) for name in consecutive(match[1], 2))
        if not self.registers.require(high, lanes, instruction):
            # An index that was loaded picks from the workspace, not from a tensor.
            lanes = lanes & (high.doubt == 0)
        region = np.minimum(high.bits >> _REGION_BITS - 32, len(self.is_tensor) - 1)
        lanes = lanes & (self.is_tensor[region] != 0)
        address = np.broadcast_to(low.bits, lanes.shape)
        repeats = np.append(False, (address[1:] == address[:-1]) & lanes[:-1])
        repeats[::WARP] = False
        accesses = np.bitwise_count(np.packbits(lanes & ~repeats).view(np.uint32))
        return accesses.astype(np.int64) * instruction.access_bytes

    def _choose_last(self, instruction: Instruction, lanes: Lanes) -> None:
        """After an atomic, asking whether data is n finds the last of n + 1 blocks."""
        arrival, last = (self.registers.read(x) for x in instruction.sources[:2])
        lanes = lanes & (arrival.doubt == DATA) & (last.doubt == KNOWN)
        if instruction.modifiers[0] in ("EQ", "NE") and lanes.any():
            # The last is in the middle, so that a sample's share rounds to nearest.
            order = (self.ordinal + (last.bits + 1) // 2) % (last.bits + 1)
            self.registers.write(instruction.sources[0], known(order), lanes)
            self.has_arrived[self.ordinal[lanes]] = False

    def _observe(self, instruction: Instruction, lanes: Lanes, warps: Lanes) -> None:
        """Notes the effects that are not on registers."""
        opcode, sources = instruction.opcode, instruction.sources
        if opcode in ("LDG", "LDGSTS"):
            sizes = self._tensor_bytes(instruction, lanes)
            self.loaded_bytes += int(sizes.sum())
            if opcode == "LDGSTS":
                self.loads.copy(sizes)
            elif sizes.any():
                self.loads.load(instruction.results, sizes)
        elif opcode == "STG":
            self.stored_bytes += int(self._tensor_bytes(instruction, lanes).sum())
        elif opcode == "LDGDEPBAR":
            self.loads.commit(_warps(self._enabled(instruction, lanes)[0]))
        elif opcode == "DEPBAR" and sources[0] == "SB0":
            waiting = _warps(self._enabled(instruction, lanes)[0])
            self.loads.wait(int(sources[1], 16), waiting)
        elif opcode == "UBLKPF" or "PF2" in instruction.modifiers:
            self.loads.prefetch(_warps(self._enabled(instruction, lanes)[0]))
        elif opcode in ("SHFL", "STS", "ST"):
            self.loads.exchange(warps)
        elif opcode in ("BAR", "UCGABAR_WAIT"):
            self.loads.barrier(warps)
        elif opcode.startswith("ATOM") and instruction.results[1:] != ("RZ",):
            self.has_arrived[self.ordinal[lanes]] = True
        elif opcode == "ISETP" and self.has_arrived.any():
            self._choose_last(instruction, lanes & self.has_arrived[self.ordinal])
        elif opcode == "BSSY":
            before = self.expected.get(sources[0], lanes)
            self.expected[sources[0]] = lanes | before & ~warps.repeat(WARP)
        elif opcode == "BREAK":
            leaving = self._enabled(instruction, lanes)[0]
            self.expected[sources[-1]] = self.expected[sources[-1]] & ~leaving
        elif opcode in _REFUSED:
            raise NotModelled(f"there is no model of '{instruction.text}'; add one")


def trace(code: Sequence[str], grid: Grid, sample: int = SAMPLED_BLOCKS) -> Trace:
    """Follows integers and predicates only: floats and what is loaded are unknown.

    A branch on such data avoids a call, which is the slow path of a division or a root,
    and then a whole division, which is that of a product with a reciprocal. It leaves a
    polling loop. One block in n is the last of n to arrive. At any other such branch,
    each warp is taken to run both sides.
    """
    blocks = _sample(grid.blocks, sample)
    run = _Run(code, grid, blocks)
    run.finish()
    scale = grid.blocks / len(blocks)
    warps: Counter[str] = Counter()
    for instruction, count in zip(run.code, run.issued, strict=True):
        warps[".".join([instruction.opcode, *instruction.modifiers])] += count
    loads = run.loads
    return Trace(
        Counter({name: round(n * WARP * scale) for name, n in warps.items() if n}),
        round(run.loaded_bytes * scale),
        round(run.stored_bytes * scale),
        int(loads.most.sum()) // max(int(np.count_nonzero(loads.most)), 1),
        bool(loads.has_merged.any()),
        min(map(int, blocks[loads.has_idled]), default=None),
        loads.loads_after_merging,
        loads.loads_after_idling,
    )
