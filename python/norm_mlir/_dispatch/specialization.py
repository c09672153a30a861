"""Chooses between a shape's own kernel and a dynamic one.

Static kernels are faster, and each costs a compilation. Two kernels may round
differently, so a shape keeps its first choice for as long as the process lives,
whatever becomes of the kernels in the caches.
"""

from collections import Counter

from .._ir.programs import Program

# A family is the calls that differ only in their batch and image sizes. A network
# uses one channel count at a few resolutions.
FREE_SHAPES = 3
# Channel counts beyond this many share one family.
MAX_CHANNEL_COUNTS = 32


class History:
    """Its places only fill up, so a shape that found none will never find one."""

    def __init__(self) -> None:
        self._static: dict[Program, set[Program]] = {}
        self._channel_counts: Counter[Program] = Counter()

    def choose(self, exact: Program, resizable: Program, general: Program) -> Program:
        if resizable not in self._static:
            if self._channel_counts[general] < MAX_CHANNEL_COUNTS:
                self._channel_counts[general] += 1
            else:
                resizable = general
        static = self._static.setdefault(resizable, set())
        if len(static) < FREE_SHAPES:
            static.add(exact)
        return exact if exact in static else resizable
