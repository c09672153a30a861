"""Symbolic sizes, with enough algebra to follow them through reshapes."""

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Size: TypeAlias = "int | Dynamic"
Shape: TypeAlias = tuple[Size, ...]

Known: TypeAlias = NDArray[Any]
"""A value that is known on import. With the dtype `object`, it holds sizes."""


@dataclass(frozen=True)
class Type:
    dtype: np.dtype[Any]
    shape: Shape


class Formula(NamedTuple):
    """A size that is no product, as an op of the `arith` dialect."""

    op: str
    left: Size
    right: Size


@dataclass(frozen=True)
class Dynamic:
    """A coefficient times powers of symbols and formulas. Equal ones are one size."""

    coefficient: Fraction
    powers: tuple[tuple[Hashable, int], ...]

    def __mul__(self, other: Size) -> Size:
        return _combine(self, other, 1)

    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __add__(self, other: Size) -> Size:
        return symbol(Formula("addi", self, other))

    __radd__ = __add__

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def is_whole(self) -> bool:
        """Whether this is an integer, whatever the symbols are."""
        return self.coefficient.denominator == 1 and all(n > 0 for _, n in self.powers)


def symbol(name: Hashable) -> Dynamic:
    return Dynamic(Fraction(1), ((name, 1),))


def as_dynamic(size: Size) -> Dynamic:
    return symbol(Formula("addi", size, 0)) if isinstance(size, int) else size


def _combine(left: Size, right: Size, exponent: int) -> Size:
    coefficient = Fraction(1)
    powers: Counter[Hashable] = Counter()
    for size, sign in ((left, 1), (right, exponent)):
        if isinstance(size, Dynamic):
            coefficient *= size.coefficient**sign
            powers.update({name: power * sign for name, power in size.powers})
        else:
            coefficient *= Fraction(size) ** sign
    left_over = sorted((item for item in powers.items() if item[1]), key=repr)
    if coefficient and left_over:
        return Dynamic(coefficient, tuple(left_over))
    return math.trunc(coefficient)


def exact_quotient(size: Size, divisor: Size) -> Size:
    """For a division that the caller knows, or will check, to leave no remainder."""
    if divisor == 0:
        raise ValueError("divides a size by 0")
    return _combine(size, divisor, -1)


def quotient(size: Size, divisor: Size) -> Size:
    """Rounds towards zero."""
    exact = exact_quotient(size, divisor)
    if isinstance(exact, int) or exact.is_whole():
        return exact
    if isinstance(divisor, Dynamic):
        # An empty tensor must not make the host divide by zero.
        divisor = symbol(Formula("maxsi", divisor, 1))
    return symbol(Formula("divsi", size, divisor))


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def is_static(shape: Iterable[Size]) -> bool:
    return all(isinstance(size, int) for size in shape)


def describe(shape: Iterable[Size]) -> str:
    return f"({', '.join(str(n) if isinstance(n, int) else '?' for n in shape)})"


def merge(left: Shape, right: Shape) -> Shape | None:
    """What two shapes must both be if they are to be equal; None if they cannot."""
    if len(left) != len(right):
        return None
    pairs = list(zip(left, right, strict=True))
    if any(a != b and is_static((a, b)) for a, b in pairs):
        return None
    return tuple(b if isinstance(b, int) else a for a, b in pairs)


def pad(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def broadcast(shapes: Sequence[Shape]) -> Shape:
    """Only a static 1 is stretched. Other sizes have to agree at run time."""
    rank = max(map(len, shapes))
    result = []
    for column in zip(*(pad(shape, rank) for shape in shapes), strict=True):
        sizes = [size for size in column if size != 1] or [1]
        static = [size for size in sizes if isinstance(size, int)]
        if len(set(static)) > 1:
            listed = " and ".join(map(describe, shapes))
            raise ValueError(f"cannot broadcast the shapes {listed} together")
        result.append((static or sizes)[0])
    return tuple(result)


def to_known(sizes: Any) -> Known:
    """An array of sizes, which is one of plain integers if it can be."""
    array = np.array(sizes, object)
    return array.astype(np.int64) if is_static(array.flat) else array


Groups: TypeAlias = list[list[int]]


def match_axes(source: Shape, target: Shape) -> tuple[Groups, Groups]:
    """Cuts both shapes into as many runs of axes as can be shown to be equal."""
    if not (source and target):
        return [], []
    cuts = [(0, 0)]
    for i, j in itertools.product(range(1, len(source)), range(1, len(target))):
        last_i, last_j = cuts[-1]
        before = product(source[last_i:i]) == product(target[last_j:j])
        after = product(source[i:]) == product(target[j:]) != 0
        if i > last_i and j > last_j and (before or after):
            cuts.append((i, j))
    runs = list(itertools.pairwise([*cuts, (len(source), len(target))]))
    return (
        [list(range(start[0], end[0])) for start, end in runs],
        [list(range(start[1], end[1])) for start, end in runs],
    )


def group_sizes(shape: Shape, groups: Groups) -> Shape:
    """For MLIR a product is dynamic if any factor is, even where another is 0."""
    runs = [[shape[axis] for axis in group] for group in groups]
    return tuple(
        product(run) if is_static(run) else as_dynamic(product(run)) for run in runs
    )
