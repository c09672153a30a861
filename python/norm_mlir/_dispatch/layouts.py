"""How an array's axes lie in memory."""

import math
from collections.abc import Iterable

Shape = tuple[int, ...]


def memory_order(shape: Shape, strides: Shape) -> Shape:
    """The axes from outermost to innermost; row-major if the strides do not say."""
    axes = range(len(shape))
    if 0 in shape or repeats_elements(shape, strides):
        return tuple(axes)
    return tuple(sorted(axes, key=lambda axis: (-abs(strides[axis]), shape[axis] == 1)))


def sort_rows(shape: Shape, order: Shape) -> Shape:
    """Row-major, if `order` ends in the last axis and has others out of turn."""
    long = [axis for axis in order if shape[axis] != 1]
    is_shuffled = long != sorted(long) and long[-1] == max(long)
    return tuple(sorted(order)) if is_shuffled else order


def repeats_elements(shape: Shape, strides: Shape) -> bool:
    """Whether an axis is broadcast."""
    return 0 not in shape and any(
        size > 1 and stride == 0 for size, stride in zip(shape, strides, strict=True)
    )


def may_overlap_itself(shape: Shape, strides: Shape, itemsize: int) -> bool:
    """False if each axis steps over all those inside it, as in any slice."""
    if 0 in shape:
        return False
    extent = itemsize
    for stride, size in sorted(zip(map(abs, strides), shape, strict=True)):
        if size > 1 and stride < extent:
            return True
        extent += (size - 1) * stride
    return False


def has_whole_rows(
    shape: Shape, strides: Shape, dense: Shape, itemsize: int, alignment: int
) -> bool:
    """Whether `strides` differ from the `dense` ones only in where the innermost runs
    start, and keep as much of `alignment` as those do."""
    pairs = [(a, b) for n, a, b in zip(shape, strides, dense, strict=True) if n != 1]
    return (
        0 not in shape
        and any(own != usual for own, usual in pairs)
        and all(
            own == usual
            if usual == itemsize
            else own > 0 and own % max(itemsize, math.gcd(usual, alignment)) == 0
            for own, usual in pairs
        )
    )


def dense_strides(
    shape: Shape, itemsize: int, order: Iterable[int] | None = None
) -> Shape:
    """Strides in bytes that leave no gaps. The default order is row-major."""
    strides = [0] * len(shape)
    for axis in reversed(list(range(len(shape)) if order is None else order)):
        strides[axis] = itemsize
        itemsize *= max(shape[axis], 1)
    return tuple(strides)
