"""The kernels in memory. Beneath them, the C library keeps a cache on disk."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from . import _core, _forks
from ._devices import open_device
from ._programs import Program
from ._specialization import History

MAX_KERNELS = 512
MAX_REPLAYS = 4096

Replay = Callable[[tuple[Any, ...], _core.Communicator | None], tuple[Any, ...] | None]
"""Takes an op's arrays and returns its results, or None if it needs a new plan."""


class CacheInfo(NamedTuple):
    """What the ops have built since the start, or since `cache_clear`."""

    compilations: int
    """Kernels that were compiled."""
    disk_hits: int
    """Kernels that were loaded from the disk cache instead."""
    size: int
    """Kernels now in memory."""
    max_size: int


@dataclass
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    function: _core.Function | None = None


class _Cache:
    def __init__(self) -> None:
        self.entries: OrderedDict[tuple[str, int | None, Program], _Entry]
        self.entries = OrderedDict()
        self.histories: dict[str, History] = {}
        self.compilations = 0
        self.disk_hits = 0

    def find(self, target: str, gpu: int | None, program: Program) -> _Entry:
        key = (target, gpu, program)
        if (entry := self.entries.get(key)) is not None:
            self.entries.move_to_end(key)
            return entry
        if len(self.entries) >= MAX_KERNELS:
            self.evict()
        return self.entries.setdefault(key, _Entry())

    def evict(self) -> None:
        # Kernels that a caller's stream has seen stay loaded, so dropping them would
        # free nothing.
        oldest = next((key for key in self.entries if key[1] is None), None)
        if oldest is not None:
            del self.entries[oldest]
            replays.clear()


_lock = _forks.make_lock()
_cache = _Cache()
replays: dict[Hashable, Replay] = {}
"""Calls that can be repeated as they are. Reading needs no lock."""


def choose_kernel(
    programs: tuple[Program, Program, Program], target: str, gpu: int | None
) -> tuple[_core.Function, bool]:
    """Returns this call's kernel, and whether all calls like it will get the same."""
    with _lock:
        cache = _cache
        if target not in cache.histories:
            cache.histories[target] = History()
        program = cache.histories[target].choose(*programs)
        entry = cache.find(target, gpu, program)
    if entry.function is not None:
        return entry.function, program is programs[0]
    # Threads that want this kernel wait here, and the others carry on.
    with _forks.postponed(), entry.lock:
        if entry.function is None:
            source = program.source().encode()
            module = _core.compile(source, target, open_device(target, gpu))
            (entry.function,) = module.functions()
            with _lock:
                cache.disk_hits += module.from_disk
                cache.compilations += not module.from_disk
        return entry.function, program is programs[0]


def remember(key: Hashable, replay: Replay) -> None:
    with _lock:
        if len(replays) >= MAX_REPLAYS:
            replays.clear()
        replays[key] = replay


def cache_info() -> CacheInfo:
    """Counts the ops' kernels. Modules from `compile` are not among them.

    >>> cache_clear()
    >>> for scale in (1.0, 2.0, 3.0):
    ...     _ = batch_norm(np.ones((4, 2)), np.full(2, scale))
    >>> cache_info().size
    1
    """
    with _lock:
        size = sum(entry.function is not None for entry in _cache.entries.values())
        return CacheInfo(_cache.compilations, _cache.disk_hits, size, MAX_KERNELS)


def cache_clear() -> None:
    """Forgets the kernels in memory, the counts, and which shapes have been seen.

    The disk cache stays.

    >>> cache_clear()
    >>> cache_info()
    CacheInfo(compilations=0, disk_hits=0, size=0, max_size=512)
    """
    global _cache
    with _lock:
        _cache = _Cache()
        replays.clear()
