"""Which loads of the tensors are in flight, as the warps of some blocks run."""

import numpy as np

from .integers import Bits
from .registers import Lanes

# A wait can leave at most 63 groups of asynchronous copies pending.
_GROUPS = 65


class Loads:
    """Sizes are in bytes for each warp, and `warps` are those that execute."""

    def __init__(self, blocks: int, block_warps: int) -> None:
        self._shape = blocks, block_warps
        self._pending: list[tuple[frozenset[str], Bits]] = []
        # The open group of copies, and then the committed ones from the newest on.
        self._groups = np.zeros((_GROUPS, blocks * block_warps), np.int64)
        self._now = np.zeros(blocks * block_warps, np.int64)
        self._most = self._now.copy()
        self._is_prefetching = np.zeros(blocks, bool)
        self._is_merging = np.zeros(blocks, bool)
        self.has_merged = np.zeros(blocks, bool)
        self.has_idled = np.zeros(blocks, bool)
        """Whether the block has merged with nothing in flight."""
        self.loads_after_merging = False
        self.loads_after_idling = False

    @property
    def most(self) -> Bits:
        """For each block. Its warps do not wait for each other's loads."""
        most: Bits = self._most.reshape(self._shape).sum(axis=1)
        return most

    def _blocks(self, warps: Lanes | Bits) -> Lanes:
        return np.asarray(warps.reshape(self._shape).any(axis=1))

    def _issue(self, sizes: Bits) -> None:
        self._now += sizes
        np.maximum(self._most, self._now, out=self._most)
        blocks = self._blocks(sizes)
        self._is_prefetching &= ~blocks
        self.loads_after_merging |= bool((blocks & self.has_merged).any())
        self.loads_after_idling |= bool((blocks & self.has_idled).any())

    def _arrive(self, sizes: Bits) -> None:
        self._now -= sizes
        self._is_merging &= ~self._blocks(sizes)

    def load(self, registers: tuple[str, ...], sizes: Bits) -> None:
        self._pending.append((frozenset(registers), sizes))
        self._issue(sizes)

    def use(self, registers: frozenset[str], warps: Lanes) -> None:
        """Loads return in order, so a wait for one is a wait for those before it."""
        waiting = None
        for index in reversed(range(len(self._pending))):
            results, sizes = self._pending[index]
            if not results.isdisjoint(registers):
                own = warps & (sizes > 0)
                waiting = own if waiting is None else waiting | own
            if waiting is not None:
                self._arrive(sizes * waiting)
                self._pending[index] = results, sizes * ~waiting
                if not self._pending[index][1].any():
                    del self._pending[index]

    def copy(self, sizes: Bits) -> None:
        self._groups[0] += sizes
        self._issue(sizes)

    def commit(self, warps: Lanes) -> None:
        groups = np.roll(self._groups[:, warps], 1, axis=0)
        groups[-1] += groups[0]
        groups[0] = 0
        self._groups[:, warps] = groups

    def wait(self, pending_groups: int, warps: Lanes) -> None:
        older = self._groups[1 + pending_groups :]
        self._arrive(older.sum(axis=0) * warps)
        older[:, warps] = 0

    def prefetch(self, warps: Lanes) -> None:
        """Nothing waits for a prefetch, so it counts until the block's next load."""
        self._is_prefetching |= self._blocks(warps)

    def exchange(self, warps: Lanes) -> None:
        """Tells a merge's barrier from one that only follows a wait for copies."""
        self._is_merging |= self._blocks(warps) & self._blocks(self._most)

    def barrier(self, warps: Lanes) -> None:
        merging = self._blocks(warps) & self._is_merging
        self.has_merged |= merging
        self.has_idled |= merging & ~self._blocks(self._now) & ~self._is_prefetching
