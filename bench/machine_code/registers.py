"""The registers of many threads, as far as they follow from the launch alone."""

import functools
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .instruction import Instruction, NotModelled, consecutive, words
from .integers import MODELS, WORD, Bits

WARP = 32
Lanes = NDArray[np.bool_]

# Doubts. Each higher one is something that is not modelled, and the highest prevails.
KNOWN, DATA = 0, 1
_GIVES_DATA = re.compile(
    r"F(?!2I|LO).*|H.*|D(ADD|MUL|FMA|SETP)|MUFU|I2FP?|LD[GS]?|ATOM.?|B2R|SYNCS"
)
# ptxas loads constants through the half-precision unit too.
_HALF_CONSTANTS = re.compile(r"-RZ RZ( [-+\d.eINF]+){2}")


class Value(NamedTuple):
    """Each field has an entry for every thread, or one for all of them."""

    bits: Bits
    doubt: NDArray[np.uint8]


@functools.cache
def _uniform(bits: int, doubt: int = KNOWN) -> Value:
    return Value(np.array([bits]), np.array([doubt], np.uint8))


def known(bits: Bits | int) -> Value:
    return Value(np.atleast_1d(bits).astype(np.int64), _uniform(0).doubt)


def _worst(values: list[Value]) -> NDArray[np.uint8]:
    doubts = [v.doubt for v in values if v.doubt.size > 1 or v.doubt[0]]
    return functools.reduce(np.maximum, doubts) if doubts else _uniform(0).doubt


def _next_words(operand: str, count: int) -> list[str]:
    """The operands that make up a wide one."""
    if match := re.fullmatch(r"(c\[\w+\])\[(0x\w+)\]", operand):
        return [f"{match[1]}[{int(match[2], 16) + 4 * i:#x}]" for i in range(count)]
    if operand.startswith(("0x", "-0x")):
        return [operand, "-0x1" if operand[0] == "-" else "RZ"]
    if operand[0] in "-~":
        low, high = _next_words(operand[1:], count)
        return [operand[0] + low, f"~{high}"]
    return consecutive(operand, count)


def _stack_slots(address: str, count: int) -> list[str] | None:
    """Spills are at fixed offsets, and so can be named like registers."""
    match = re.fullmatch(r"\[R1(?:\+(0x\w+))?\]", address)
    return match and [f"stack{int(match[1] or '0', 16) + 4 * i}" for i in range(count)]


@functools.lru_cache(maxsize=1 << 14)
def _resolve(instruction: Instruction) -> tuple[str, list[str], list[str]]:
    """How to execute it, and its results and sources word by word."""
    opcode, modifiers = instruction.opcode, instruction.modifiers
    results, sources = list(instruction.results), list(instruction.sources)
    if opcode == "HFMA2" and _HALF_CONSTANTS.fullmatch(" ".join(sources)):
        halves = np.array([float(x) for x in sources[:1:-1]], np.float16)
        return "MOV", results, [hex(halves.view(np.uint32)[0])]
    if _GIVES_DATA.fullmatch(opcode):
        return "data", results, []
    if opcode in ("SHFL", "VOTE", "VOTEU", "P2R", "R2P"):
        return opcode, results, sources
    if opcode.endswith("LEA") and sources[0].startswith("-"):
        opcode, sources[0] = f"-{opcode}", sources[0][1:]
    if opcode not in MODELS or not MODELS[opcode][1].issuperset(modifiers):
        return "unknown", results, []
    if opcode in ("LDL", "STL"):
        slots = _stack_slots(sources[0], words(modifiers))
        if slots is None:
            return "unknown", results, []
        if opcode == "LDL":
            return opcode, results, slots
        return opcode, slots, consecutive(sources[1], len(slots))
    if opcode in ("LDC", "ULDC", "CS2R"):
        sources = _next_words(sources[0], len(results))
    elif opcode.endswith("IMAD") and {"WIDE", "HI"} & set(modifiers):
        sources[2:3] = _next_words(sources[2], 2)
    elif opcode in ("LOP3", "ULOP3"):
        results.reverse()
    return opcode, results, sources


class Registers:
    def __init__(self, threads: int, given: Mapping[str, Value]) -> None:
        """The `given` values are special registers and constants."""
        self._threads = threads
        self._values = dict.fromkeys(("RZ", "URZ", "SRZ"), _uniform(0))
        self._values |= dict.fromkeys(("PT", "UPT"), _uniform(1)) | dict(given)
        self._fixed = set(self._values)
        self._culprits = ["", ""]

    def _not_modelled(self, culprit: str) -> Value:
        if culprit not in self._culprits:
            self._culprits.append(culprit)
        return _uniform(0, self._culprits.index(culprit))

    def read(self, operand: str) -> Value:
        if value := self._values.get(operand):
            return value
        if operand.startswith(("0x", "-0x")):
            self._values[operand] = _uniform(int(operand, 16) & WORD)
        elif operand[0] in "-~!":
            bits, doubt = self.read(operand[1:])
            flipped = bits ^ (1 if operand[0] == "!" else WORD)
            return Value(flipped + 1 if operand[0] == "-" else flipped, doubt)
        elif re.fullmatch(r"U?[RP]\d+|stack\d+", operand):
            # ptxas lets threads compute on leftovers whose results they never use.
            return _uniform(0, DATA)
        else:
            self._values[operand] = self._not_modelled(operand)
        return self._values[operand]

    def require(self, value: Value, lanes: Lanes, user: Instruction) -> bool:
        """Whether the lanes know the value. Only data may keep them from it."""
        doubts = value.doubt * lanes if value.doubt.size > 1 else value.doubt
        doubt = int(doubts.max())
        if doubt > DATA:
            culprit = self._culprits[doubt]
            raise NotModelled(f"'{user.text}' depends on {culprit}; add a model of it")
        return doubt == KNOWN

    def execute(self, instruction: Instruction, lanes: Lanes, are_all: bool) -> None:
        """`are_all` says that no thread outside `lanes` will run again."""
        how, results, names = _resolve(instruction)
        if how == "R2P":
            results = [f"P{i}" for i in range(7) if int(names[2], 16) >> i & 1]
        if not results:
            return
        if how == "LOP3" and results[0] == names[0]:
            # ptxas parks predicates, bit by bit, in a register that it never clears.
            self._values.setdefault(names[0], _uniform(0))
        values = self._compute(how, instruction, names, results, lanes)
        if instruction.guard:
            guard = self.read(instruction.guard)
            values = [Value(value.bits, _worst([value, guard])) for value in values]
            lanes, are_all = lanes & ((guard.bits != 0) | (guard.doubt != 0)), False
        for name, value in zip(results, values, strict=False):
            self.write(name, value, None if are_all else lanes)

    def write(self, name: str, value: Value, lanes: Lanes | None) -> None:
        if name not in self._fixed:
            self._values[name] = (
                value if lanes is None else self._mix(lanes, value, name)
            )

    def _mix(self, lanes: Lanes, new: Value, name: str) -> Value:
        old = self.read(name)
        if new is old:
            return old
        is_unknown = new.doubt.size == 1 and new.doubt[0]
        bits = old.bits if is_unknown else np.where(lanes, new.bits, old.bits)
        if new.doubt.size == old.doubt.size == 1 and new.doubt[0] == old.doubt[0]:
            return Value(bits, old.doubt)
        return Value(bits, new.doubt * lanes + old.doubt * ~lanes)

    def _compute(
        self,
        how: str,
        instruction: Instruction,
        names: list[str],
        results: list[str],
        lanes: Lanes,
    ) -> list[Value]:
        modifiers = instruction.modifiers
        if how == "data":
            return [_uniform(0, DATA)] * len(results)
        if how == "unknown":
            name = ".".join([instruction.opcode, *modifiers])
            return [self._not_modelled(name)] * len(results)
        if how in ("P2R", "R2P"):
            return self._move_predicates(instruction, results)
        sources = [self.read(name) for name in names]
        if how == "SHFL":
            return self._shuffle(modifiers[0], *sources)
        if how.startswith("VOTE"):
            return self._vote(modifiers[0], sources[0], lanes)[-len(results) :]
        if how in ("LDL", "STL", "LDC", "ULDC", "MOV"):
            return sources
        if how in ("SEL", "USEL") and (
            sources[0].doubt.any() or sources[1].doubt.any()
        ):
            a, b, choice = sources
            doubt = np.maximum(np.where(choice.bits, a.doubt, b.doubt), choice.doubt)
        else:
            doubt = _worst(sources)
        if doubt.size > 1 and doubt.min() == doubt.max():
            doubt = doubt[:1]
        if doubt.all():
            return [Value(_uniform(0).bits, doubt)] * len(results)
        computed = MODELS[how][0](modifiers, [source.bits for source in sources])
        return [Value(bits, doubt) for bits in computed]

    def _move_predicates(
        self, instruction: Instruction, results: list[str]
    ) -> list[Value]:
        _, name, mask = instruction.sources
        name, *byte = name.split(".")
        shift = 8 * int([*byte, *instruction.modifiers, "B0"][0][1])
        word = self.read(name)
        if instruction.opcode == "R2P":
            places = [shift + int(result[1]) for result in results]
            return [Value(word.bits >> place & 1, word.doubt) for place in places]
        chosen = {i: self.read(f"P{i}") for i in range(7) if int(mask, 16) >> i & 1}
        bits = word.bits & ~(int(mask, 16) << shift)
        for i, predicate in chosen.items():
            bits = bits | predicate.bits << shift + i
        return [Value(bits, _worst([word, *chosen.values()]))]

    def _shuffle(
        self, mode: str, value: Value, other: Value, bounds: Value
    ) -> list[Value]:
        if value.doubt.all():
            return [self._not_modelled("the predicate of a SHFL"), value]
        thread = np.arange(self._threads)
        lane, segment, step = thread % WARP, bounds.bits >> 8 & 31, other.bits & 31
        limit = lane & segment | bounds.bits & 31 & ~segment
        source = {
            "UP": lane - step,
            "DOWN": lane + step,
            "BFLY": lane ^ step,
            "IDX": lane & segment | step & ~segment,
        }[mode]
        is_valid = source >= limit if mode == "UP" else source <= limit
        source = np.where(is_valid, thread - lane + source, thread)
        bits = np.broadcast_to(value.bits, self._threads)[source]
        doubt = np.broadcast_to(value.doubt, self._threads)[source]
        own = _worst([other, bounds])
        return [Value(is_valid * 1, own), Value(bits, np.maximum(doubt, own))]

    def _vote(self, mode: str, predicate: Value, lanes: Lanes) -> list[Value]:
        def ballot(votes: Lanes) -> Bits:
            packed = np.packbits(votes, bitorder="little").view("<u4")
            return packed.astype(np.int64).repeat(WARP)

        ayes, voters = ballot(lanes & (predicate.bits != 0)), ballot(lanes)
        outcomes = {"ANY": ayes != 0, "ALL": ayes == voters}
        outcome = outcomes.get(mode, (ayes == 0) | (ayes == voters))
        doubt = (predicate.doubt * lanes).reshape(-1, WARP).max(axis=1).repeat(WARP)
        return [Value(ayes, doubt), Value(outcome * 1, doubt)]
