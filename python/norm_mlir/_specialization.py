"""Chooses between a shape's own kernel and a dynamic one.

Static kernels are faster, and each costs a compilation. The choice depends on the
sequence of calls alone, never on time or on what is cached: two kernels may round
differently, and a program must give the same bits on every run.
"""

from collections import Counter
from dataclasses import dataclass, field

from ._programs import Program

# A family is the calls that differ only in their batch and image sizes. A network
# uses one channel count at a few resolutions.
FREE_SHAPES = 3
# Each further static kernel of a family asks for this many more calls than the last,
# so that a stream of sizes which all recur compiles only a few.
PROMOTION_CALLS = 32
# Channel counts beyond this many share one family.
MAX_CHANNEL_COUNTS = 32
MAX_COUNTED_SHAPES = 1024


@dataclass
class _Family:
    static: set[Program] = field(default_factory=set)
    calls: Counter[Program] = field(default_factory=Counter)

    def admit(self, exact: Program) -> bool:
        """Counts a call, and says whether its shape has a static kernel."""
        if exact in self.static:
            return True
        self.calls[exact] += 1
        if self.calls[exact] >= PROMOTION_CALLS * (len(self.static) + 1 - FREE_SHAPES):
            del self.calls[exact]
            self.static.add(exact)
            return True
        if len(self.calls) > MAX_COUNTED_SHAPES:
            del self.calls[next(iter(self.calls))]
        return False


class History:
    """Once a shape is static it stays so, and its calls need not be reported."""

    def __init__(self) -> None:
        self._families: dict[Program, _Family] = {}
        self._channel_counts: Counter[Program] = Counter()

    def choose(self, exact: Program, resizable: Program, general: Program) -> Program:
        if resizable not in self._families:
            if self._channel_counts[general] < MAX_CHANNEL_COUNTS:
                self._channel_counts[general] += 1
            else:
                resizable = general
            self._families.setdefault(resizable, _Family())
        return exact if self._families[resizable].admit(exact) else resizable
