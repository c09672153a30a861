"""What the integer and predicate instructions compute, for many threads at once.

A register is an int64 from 0 to 2**32 - 1, and a predicate is 0 or 1. A negated source
arrives as its complement plus one, not wrapped, since that is how it carries.
"""

import operator
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Bits = NDArray[np.int64]
Modifiers = tuple[str, ...]
Function = Callable[[Modifiers, list[Bits]], list[Bits]]

WORD = 0xFFFFFFFF
_COMPARISONS = {
    name: getattr(operator, name.lower())
    for name in ("EQ", "NE", "LT", "LE", "GT", "GE")
}
_LOGIC = {"AND": operator.and_, "OR": operator.or_, "XOR": operator.xor}

MODELS: dict[str, tuple[Function, frozenset[str]]] = {}
"""For each opcode, its results from its sources, and the modifiers that this knows."""


def _models(opcodes: str, modifiers: str = "") -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for opcode in opcodes.split():
            MODELS[opcode] = function, frozenset(modifiers.split())
        return function

    return register


def _signed(x: Bits) -> Bits:
    return x.astype(np.int32).astype(np.int64)


def _typed(modifiers: Modifiers, x: Bits) -> Bits:
    return x & WORD if "U32" in modifiers else _signed(x)


def _truth(x: NDArray[np.bool_]) -> Bits:
    return x.astype(np.int64)


def _total(terms: list[Bits]) -> Bits:
    return sum(terms[1:], terms[0])


def _look_up(table: Bits, a: Bits, b: Bits, c: Bits) -> Bits:
    def choose(bits: int, inputs: list[Bits]) -> Bits:
        half = 1 << len(inputs) >> 1
        if bits in (0, (1 << (1 << len(inputs))) - 1):
            return np.array([-bool(bits)])
        low, high = bits & ((1 << half) - 1), bits >> half
        first, *rest = inputs
        if low == high:
            return choose(low, rest)
        return first & choose(high, rest) | ~first & choose(low, rest)

    return choose(int(table[0]), [a, b, c])


@_models("MOV UMOV S2R S2UR R2UR CS2R LDC ULDC LDL STL", "32 64 128 LU")
def _move(_: Modifiers, sources: list[Bits]) -> list[Bits]:
    return sources


@_models("IADD3 UIADD3 VIADD", "X")
def _add(_: Modifiers, sources: list[Bits]) -> list[Bits]:
    total = _total(sources)
    return [total & WORD, _truth(total > WORD), total >> 33]


@_models("IMAD UIMAD", "MOV IADD SHL U32 X WIDE HI")
def _multiply_add(modifiers: Modifiers, sources: list[Bits]) -> list[Bits]:
    a, b, *addends = sources
    if not {"WIDE", "HI"} & set(modifiers):
        return [_total([a * b, *addends]) & WORD]
    product = _typed(modifiers, a) * _typed(modifiers, b)
    low = _total([product & WORD, addends[0], *addends[2:]])
    high = _total([product >> 32 & WORD, addends[1], low >> 32])
    return [low & WORD, high & WORD, high >> 32]["HI" in modifiers :]


@_models("LEA ULEA", "HI X SX32")
def _shift_add(modifiers: Modifiers, sources: list[Bits]) -> list[Bits]:
    a, b, *rest = sources
    carry = [rest.pop()] if "X" in modifiers else []
    if "HI" in modifiers:
        wide = _signed(a) if "SX32" in modifiers else rest[0] << 32 | a & WORD
        shifted = wide << rest[-1] >> 32
    else:
        shifted = a << rest[-1]
    total = _total([shifted & WORD, b, *carry])
    return [total & WORD, total >> 32]


@_models("-LEA -ULEA")
def _shift_subtract(_: Modifiers, sources: list[Bits]) -> list[Bits]:
    """LEA negates after it shifts, which matters to the carry."""
    a, b, count = sources
    return _add((), [~(a << count) & WORD, b, np.ones(1, np.int64)])


@_models("SHF USHF", "L R U32 S32 U64 S64 HI W")
def _funnel_shift(modifiers: Modifiers, sources: list[Bits]) -> list[Bits]:
    low, count, high = sources
    limit = 64 if {"U64", "S64"} & set(modifiers) else 32
    count = count % limit if "W" in modifiers else np.minimum(count, limit)
    wide = high << 32 | low
    if "L" in modifiers:
        wide = wide << count
    elif {"S32", "S64"} & set(modifiers):
        wide = wide >> count
    else:
        wide = (wide.view(np.uint64) >> count.view(np.uint64)).view(np.int64)
    return [(wide >> 32 if "HI" in modifiers else wide) & WORD]


@_models("ISETP UISETP", "EQ NE LT LE GT GE U32 AND OR XOR EX")
def _compare(modifiers: Modifiers, sources: list[Bits]) -> list[Bits]:
    a, b = (_typed(modifiers, x) for x in sources[:2])
    holds = _truth(_COMPARISONS[modifiers[0]](a, b))
    if "EX" in modifiers:
        holds = np.where(a == b, sources[3], holds)
    combine = next(_LOGIC[each] for each in modifiers if each in _LOGIC)
    return [combine(holds, sources[2]), combine(holds ^ 1, sources[2])]


@_models("LOP3 ULOP3", "LUT")
def _logic(_: Modifiers, sources: list[Bits]) -> list[Bits]:
    """The predicate, where it is asked for, is named first."""
    a, b, c, table, predicate = sources
    bits = _look_up(table, a, b, c) & WORD
    return [bits, _truth(bits != 0) | predicate]


@_models("PLOP3 UPLOP3", "LUT")
def _predicate_logic(_: Modifiers, sources: list[Bits]) -> list[Bits]:
    return [_look_up(table, *sources[:3]) & 1 for table in sources[3:]]


@_models("SEL USEL")
def _select(_: Modifiers, sources: list[Bits]) -> list[Bits]:
    return [np.where(sources[2], sources[0], sources[1])]


@_models("IMNMX VIMNMX VIADDMNMX", "U32")
def _extreme(modifiers: Modifiers, sources: list[Bits]) -> list[Bits]:
    *addends, other, is_minimum = sources
    a, b = _typed(modifiers, _total(addends)), _typed(modifiers, other)
    return [np.where((a < b) == is_minimum, a, b) & WORD]


@_models("IABS")
def _absolute(_: Modifiers, sources: list[Bits]) -> list[Bits]:
    return [np.abs(_signed(sources[0]))]


@_models("SGXT USGXT", "U32")
def _extend(modifiers: Modifiers, sources: list[Bits]) -> list[Bits]:
    unused = 32 - np.minimum(sources[1], 32)
    return [_typed(modifiers, sources[0] << unused) >> unused & WORD]


@_models("BMSK UBMSK")
def _mask(_: Modifiers, sources: list[Bits]) -> list[Bits]:
    start, width = (np.minimum(x, 32) for x in sources)
    return [((1 << width) - 1) << start & WORD]


@_models("PRMT UPRMT")
def _permute(_: Modifiers, sources: list[Bits]) -> list[Bits]:
    low, selectors, high = sources
    wide, result = high << 32 | low, np.zeros(1, np.int64)
    for i in range(4):
        selector = selectors >> 4 * i
        byte = wide >> 8 * (selector & 7) & 255
        result = result | np.where(selector & 8, (byte >> 7) * 255, byte) << 8 * i
    return [result]


@_models("POPC UPOPC")
def _count_ones(_: Modifiers, sources: list[Bits]) -> list[Bits]:
    return [np.bitwise_count(sources[0]).astype(np.int64)]


@_models("FLO UFLO", "U32")
def _find_leading_one(_: Modifiers, sources: list[Bits]) -> list[Bits]:
    return [(np.frexp(sources[0])[1].astype(np.int64) - 1) & WORD]
