"""From the axes of x and their order in memory to the axes of a kernel.

A kernel's axis is a run of x's axes that every operand treats as one.
"""

import math
from collections.abc import Iterable, Mapping

from .._ir.programs import FISHER, ROW_NORMS
from .axes import GROUP, Side, Sides
from .layouts import Shape

# Axes of size 1 that x lacks, but an op or a family of kernels needs.
_OUTER, _INNER = GROUP - 1, GROUP - 2


def find_order(side: Side, sides: Sides, order: Shape, *, is_shared: bool) -> Shape:
    """The order in memory of an operand's axes, which follows x's `order`.

    Statistics that are shared, with ranks or in a matrix, are row-major instead.
    """
    if is_shared and side is sides.statistics:
        return tuple(range(len(side.axes)))
    axes = [sides.parameters.axes[0] if a == GROUP else a for a in side.axes]
    return tuple(axes.index(axis) for axis in order if axis in axes)


class Geometry:
    sizes: Shape
    """Of the kernel's axes, which are in the order of x in memory."""
    order: Shape
    """The order in which the op must see them."""

    def __init__(
        self,
        op: str,
        sides: Sides,
        order: Shape,
        operands: Iterable[tuple[Side, Shape | None]],
        *,
        is_shared: bool,
    ) -> None:
        """Each operand comes with its strides in elements, unless it is dense."""
        self._sides = sides
        self._channel: int | None = None
        self._sizes = {**dict(enumerate(sides.data.shape)), _OUTER: 1, _INNER: 1}
        self._kept, self._usual = {*sides.statistics.axes}, {*sides.parameters.axes}
        self._axes = [axis for axis in order if self._sizes[axis] != 1]
        self._add_needed_axes(op)

        seen = self._axes
        if is_shared:
            kept = (a for a in (_OUTER, *sides.statistics.axes) if a in self._axes)
            canonical = (axis for axis in kept if axis in self._kept)
            seen = [next(canonical) if a in self._kept else a for a in seen]
        spans = [self._kept, self._usual]
        if op == FISHER:
            seen = sorted(seen, key=lambda axis: axis != 0)
            spans.append({0})
        steps = []
        for side, strides in operands:
            spans.append(self._find_span(side))
            steps += [self._find_steps(side, strides)] if strides else []

        def is_run(a: int, b: int) -> bool:
            return (
                seen.index(b) == seen.index(a) + 1
                and all((a in span) == (b in span) for span in spans)
                and all(s[a] == s[b] * self._sizes[b] for s in steps if a in s)
            )

        self._runs: list[list[int]] = []
        for axis in self._axes:
            if not (self._runs and is_run(self._runs[-1][-1], axis)):
                self._runs.append([])
            self._runs[-1].append(axis)
        self.sizes = tuple(math.prod(self._sizes[a] for a in run) for run in self._runs)
        places = range(len(self._runs))
        self.order = tuple(sorted(places, key=lambda n: seen.index(self._runs[n][0])))

    def _add_needed_axes(self, op: str) -> None:
        """Those of size 1 have no place in memory. With them, a batch of one shares
        its dynamic kernel with the larger batches."""
        axes = self._axes
        if op in ROW_NORMS:
            if self._kept.isdisjoint(axes):
                axes.insert(0, _OUTER)
                self._kept.add(_OUTER)
            if self._usual.isdisjoint(axes):
                axes.append(_INNER)
                self._usual.add(_INNER)
        elif op in ("group_norm", FISHER):
            if 0 not in axes:
                axes.insert(0, 0)
        elif not axes or axes[0] in self._kept:
            axes.insert(0, _OUTER)
        if op == "group_norm":
            (channel,) = self._usual
            if channel not in axes:
                axes.insert(axes.index(0) + 1, channel)
            axes.insert(axes.index(channel), GROUP)
            self._channel, self._sizes[GROUP] = channel, self._sides.statistics.shape[1]
            self._sizes[channel] //= self._sizes[GROUP]
            self._usual.add(GROUP)

    def _find_span(self, side: Side) -> set[int]:
        """The axes that an operand runs along."""
        sides = self._sides
        if side is sides.data:
            return set(self._axes)
        if side is sides.statistics:
            return self._kept
        if side is sides.parameters:
            return self._usual
        if side is sides.mask:
            return set(self._axes) - self._kept
        pairs = zip(side.axes, side.shape, strict=True)
        span = {axis for axis, size in pairs if size == sides.data.shape[axis]}
        return span | {GROUP} if self._channel in span else span

    def _find_steps(self, side: Side, strides: Shape) -> Mapping[int, int]:
        """An operand's stride along each axis that it runs along."""
        given = dict(zip(side.axes, strides, strict=True))
        if self._channel is not None and self._channel in given:
            given[GROUP] = given[self._channel] * self._sizes[self._channel]
        span, steps, dense = self._find_span(side), {}, 1
        for axis in [each for each in reversed(self._axes) if each in span]:
            steps[axis] = dense if self._sizes[axis] == 1 else given[axis]
            dense = steps[axis] * self._sizes[axis]
        return steps

    def find_axes(self, side: Side) -> Shape:
        """The kernel's axes that an operand runs along, in its order in memory."""
        span = self._find_span(side)
        places = (
            self.order if side is self._sides.statistics else range(len(self.sizes))
        )
        return tuple(place for place in places if self._runs[place][0] in span)

    def find_strides(self, side: Side, strides: Shape) -> Shape:
        """An operand's `strides` along those axes."""
        steps = self._find_steps(side, strides)
        return tuple(steps[self._runs[place][-1]] for place in self.find_axes(side))
