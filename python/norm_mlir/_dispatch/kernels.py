"""The kernels in memory. Beneath them, the C library keeps a cache on disk."""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from .. import _core
from . import forks
from .calls import Call
from .devices import choose_gpu, open_device
from .settings import Settings, Sizes
from .specialization import History, Programs

MAX_KERNELS = 512
MAX_REPLAYS = 4096

Replay = Callable[[tuple[Any, ...], _core.Communicator | None], tuple[Any, ...] | None]
"""Takes a call's arrays and returns its results, or None if it needs a new plan."""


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
class Kernel:
    function: _core.Function
    aliases: frozenset[tuple[int, int]] = frozenset()
    """Each argument and result that the function has accepted in the same memory."""


@dataclass
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    kernel: Kernel | None = None


class Source(Hashable, Protocol):
    """Equal ones have one kernel."""

    def source(self) -> str: ...


class _Key(NamedTuple):
    program: Source
    target: str
    gpu: int | None
    is_on_host: bool
    chip: str | None
    schedule: str | None


class _Cache:
    def __init__(self) -> None:
        self.entries: OrderedDict[_Key, _Entry] = OrderedDict()
        self.compilations = 0
        self.disk_hits = 0

    def find(self, key: _Key) -> _Entry:
        if (entry := self.entries.get(key)) is not None:
            self.entries.move_to_end(key)
            return entry
        if len(self.entries) >= MAX_KERNELS:
            self.evict()
        return self.entries.setdefault(key, _Entry())

    def evict(self) -> None:
        # Kernels that a caller's stream has seen stay loaded, so dropping them would
        # free nothing.
        oldest = next((key for key in self.entries if key.is_on_host), None)
        if oldest is not None:
            del self.entries[oldest]
            replays.clear()


_lock = forks.make_lock()
_cache = _Cache()
_histories: defaultdict[str, History] = defaultdict(History)
_settings = Settings()
replays: dict[Hashable, Replay] = {}
"""Calls that can be repeated as they are. Reading needs no lock."""


def get_settings() -> Settings:
    return _settings


def choose_kernel(
    programs: Programs,
    target: str,
    gpu: int | None,
    settings: Settings,
) -> Kernel:
    program = programs.exact if settings.sizes == "static" else programs.general
    if settings.sizes == "auto":
        with _lock:
            program = _histories[target].choose(programs)
    return load_kernel(program, target, gpu, settings)


def load_kernel(
    program: Source, target: str, gpu: int | None, settings: Settings
) -> Kernel:
    chip, schedule = settings.restrict(target)
    is_on_host, gpu = gpu is None, choose_gpu(target, gpu)
    with _lock:
        cache = _cache
        entry = cache.find(_Key(program, target, gpu, is_on_host, chip, schedule))
    if entry.kernel is not None:
        return entry.kernel
    # Threads that want this kernel wait here, and the others carry on.
    with forks.postponed(), entry.lock:
        if entry.kernel is None:
            source, device = program.source().encode(), open_device(target, gpu, chip)
            module = _core.compile(source, target, device, chip, schedule)
            (function,) = module.functions()
            entry.kernel = Kernel(function)
            with _lock:
                cache.disk_hits += module.from_disk
                cache.compilations += not module.from_disk
        return entry.kernel


def find_replay(call: Call) -> Replay | None:
    """What repeats an earlier call of these options, on arrays that were like these."""
    try:
        return replays.get((_core.fingerprint(call.arrays), call.options))
    except TypeError:
        # An option cannot be hashed, and the checks will say which.
        return None


def remember(key: Hashable, replay: Replay, settings: Settings) -> None:
    """Keeps a replay, unless the settings that chose its kernel have since changed."""
    with _lock:
        if len(replays) >= MAX_REPLAYS:
            replays.clear()
        if settings == _settings:
            replays[key] = replay


def _apply(settings: Settings) -> Settings:
    """Returns the settings that these replace."""
    global _settings
    with _lock:
        previous, _settings = _settings, settings
        replays.clear()
    return previous


def configure(
    *, chip: str | None = None, schedule: str | None = None, sizes: Sizes = "auto"
) -> AbstractContextManager[object]:
    """Chooses the kernels of all later calls, from any thread and from PyTorch.

    An argument that is left out returns to its default. In a `with` statement, the
    earlier settings come back at the end.

    Args:
        chip: The GPU to compile for and to simulate, such as "sm_80" or
            "sm_90:multiprocessors=114". The default is the GPU present, or "sm_90".
        schedule: The kind of schedule to prefer wherever it can run, such as "split".
        sizes: "static" compiles a kernel for each shape, and "dynamic" one for all.
            "auto" gives the first few shapes their own, and the rest a shared one.

    >>> with configure(chip="sm_80", schedule="split"):
    ...     batch_norm(np.ones((4, 2)), target="cuda-sim").mean
    array([1., 1.])
    """
    settings = Settings(chip, schedule, sizes)
    settings.check()
    undo = ExitStack()
    undo.callback(_apply, _apply(settings))
    return undo


def cache_info() -> CacheInfo:
    """Counts the ops' kernels. Modules from `compile` are not among them.

    >>> cache_clear()
    >>> for scale in (1.0, 2.0, 3.0):
    ...     _ = batch_norm(np.ones((4, 2)), np.full(2, scale))
    >>> cache_info().size
    1
    """
    with _lock:
        size = sum(entry.kernel is not None for entry in _cache.entries.values())
        return CacheInfo(_cache.compilations, _cache.disk_hits, size, MAX_KERNELS)


def cache_clear() -> None:
    """Forgets the kernels in memory, and the counts.

    The disk cache stays. A shape gets the kernel that it had, and so the same bits.

    >>> cache_clear()
    >>> cache_info()
    CacheInfo(compilations=0, disk_hits=0, size=0, max_size=512)
    """
    global _cache
    with _lock:
        _cache = _Cache()
        replays.clear()
