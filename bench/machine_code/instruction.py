"""Splits a line of nvdisasm's into its parts."""

import functools
import re
from dataclasses import dataclass

_REGISTER = re.compile(r"U?R(\d+|Z)")
_PREDICATE = re.compile(r"U?P[\dT]")
_NO_RESULT = ("BAR", "BRA", "BRX", "CALL", "EXIT", "NANOSLEEP", "RET", "WARPSYNC")


class NotModelled(Exception):
    """The count would be a guess."""


@dataclass(frozen=True)
class Instruction:
    text: str
    guard: str
    """A predicate or its negation, and empty if there is none."""
    opcode: str
    modifiers: tuple[str, ...]
    results: tuple[str, ...]
    """Each register of a wide result has its own entry."""
    sources: tuple[str, ...]

    @functools.cached_property
    def registers_read(self) -> frozenset[str]:
        names = re.findall(r"\bR\d+", " ".join(self.sources))
        if self.opcode.startswith("ST"):
            names += consecutive(self.sources[-1], words(self.modifiers))
        return frozenset(names)

    @functools.cached_property
    def access_bytes(self) -> int:
        sizes = {"U8": 1, "S8": 1, "U16": 2, "S16": 2}
        narrow = [sizes[each] for each in self.modifiers if each in sizes]
        return narrow[0] if narrow else 4 * words(self.modifiers)

    @property
    def target(self) -> int:
        return int(self.sources[-1].removeprefix("@"))


def words(modifiers: tuple[str, ...]) -> int:
    return 4 if "128" in modifiers else 2 if {"64", "WIDE"} & set(modifiers) else 1


def consecutive(register: str, count: int) -> list[str]:
    match = re.fullmatch(r"(U?R)(\d+)", register)
    if not match:
        return [register] * count
    return [f"{match[1]}{int(match[2]) + i}" for i in range(count)]


def _count_results(opcode: str, operands: list[str]) -> int:
    if not operands or opcode in _NO_RESULT:
        return 0
    if opcode.startswith("VOTE"):
        return len(operands) - 1
    if _PREDICATE.fullmatch(operands[0]):
        return 1 if opcode == "FCHK" else 2
    if not _REGISTER.fullmatch(operands[0]):
        return 0
    # Carries follow the sum.
    return 1 + sum(bool(_PREDICATE.fullmatch(each)) for each in operands[1:3])


def _result_words(opcode: str, modifiers: tuple[str, ...]) -> int:
    if opcode == "CS2R":
        return 1 if "32" in modifiers else 2
    wide = {"F2F": {"F64"}, "I2F": {"F64"}, "F2I": {"U64", "S64"}}.get(opcode, set())
    is_double = opcode in ("DADD", "DMUL", "DFMA") or wide & set(modifiers[:1])
    return 2 if is_double else words(modifiers)


def parse(text: str) -> Instruction:
    match = re.fullmatch(r"(?:@(\S+) +)?(\S+) *(.*)", text.replace(".reuse", ""))
    assert match, text
    opcode, *rest = match[2].split(".")
    modifiers = tuple(rest)
    operands = match[3].replace(",", " ").split()
    count = _count_results(opcode, operands)
    results = []
    for name in operands[:count]:
        is_register = _REGISTER.fullmatch(name)
        width = _result_words(opcode, modifiers) if is_register else 1
        results += consecutive(name, width)
    sources = tuple(operands[count:])
    return Instruction(text, match[1] or "", opcode, modifiers, tuple(results), sources)
