"""norm's communicators, one for each mpi4py communicator or process group in use.

Neither mpi4py nor PyTorch is imported here: a caller who holds one has done that.
"""

import functools
import math
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from .. import _core
from . import checks, forks
from .process_groups import Transport

_MPI_TIMEOUT = 600.0

_lock = forks.make_lock()
_keyval: int | None = None
_groups: "weakref.WeakKeyDictionary[Any, Ranks]" = weakref.WeakKeyDictionary()


class Label(NamedTuple):
    """What the ranks compare, beside all that a kernel knows of its message."""

    name: str | None = None
    """Without one, each op goes by its source location."""
    note: str | None = None
    features: tuple[int, ...] = ()
    """Their shape, which a kernel may have merged into one axis."""


class Ranks:
    """The ranks of one mpi4py communicator or process group."""

    def __init__(
        self,
        rank: int,
        size: int,
        join: Callable[[float], _core.Communicator],
        transport: Transport | None = None,
    ) -> None:
        self.rank, self.size = rank, size
        # For layers with tokens: how many of each name have been called, and which
        # of those each token is.
        self.namesakes: dict[str, int] = {}
        self.numbers: dict[int, int] = {}
        # The series of layers that the ranks are known to have made in other orders.
        self.reordered: set[int] = set()
        self._join = join
        self._transport = transport
        self._lock = threading.RLock()
        self._communicator: _core.Communicator | None = None
        self._failure: str | None = None

    @contextmanager
    def use(self, timeout: float | None, label: Label) -> Iterator[_core.Communicator]:
        """Lends the communicator to one thread. The first use is collective."""
        # A process group has a timeout of its own.
        seconds = timeout or (math.inf if self._transport else _MPI_TIMEOUT)
        with self._lock:
            # A second attempt could meet a late rank's first, so there is only one.
            if self._communicator is None and self._failure is None:
                try:
                    self._communicator = self._join(seconds)
                except RuntimeError as error:
                    self._failure = str(error)
            if self._communicator is None:
                what = f"the layer '{label.name}'" if label.name else "the ranks"
                raise RuntimeError(f"cannot synchronize {what}: {self._failure}")
            if self._transport:
                self._transport.timeout = timeout
            self._communicator.set_timeout(seconds)
            self._communicator.set_layer(*label)
            yield self._communicator


def find_ranks(name: str, comm: Any) -> Ranks:
    """The ranks of the argument `name`. Sends nothing."""
    if isinstance(comm, Ranks):
        return comm
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is not None and isinstance(comm, mpi.Comm):
        return _find_mpi_ranks(name, comm, mpi)
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available():
        if isinstance(comm, distributed.ProcessGroup):
            return _find_group_ranks(comm)
        if type(comm) is int and comm == distributed.GroupMember.NON_GROUP_MEMBER:
            raise ValueError(
                f"{name} is a group without this rank; call only on its members"
            )
    raise TypeError(
        f"{name} must be an mpi4py communicator or a torch.distributed process group, "
        f"not {type(comm).__name__}"
    )


def _find_group_ranks(group: Any) -> Ranks:
    with _lock:
        if group not in _groups:
            transport = Transport(group)
            _groups[group] = Ranks(
                group.rank(), group.size(), lambda _: transport.open(), transport
            )
        return _groups[group]


def _find_mpi_ranks(name: str, comm: Any, mpi: Any) -> Ranks:
    global _keyval
    if not mpi.Is_initialized() or mpi.Is_finalized():
        raise ValueError(f"{name} cannot be used before MPI starts or after it ends")
    if comm == mpi.COMM_NULL:
        raise ValueError(f"{name} is COMM_NULL; call only on the ranks of the group")
    if comm.Is_inter():
        raise ValueError(f"{name} is an intercommunicator; pass {name}.Merge()")
    # MPI reuses the handles of freed communicators, but an attribute dies with its own.
    with _lock:
        if _keyval is None:
            _keyval = mpi.Comm.Create_keyval()
        ranks: Ranks | None = comm.Get_attr(_keyval)
        if ranks is None:
            join = functools.partial(_core.Communicator.mpi, mpi._handleof(comm))
            ranks = Ranks(comm.rank, comm.size, join)
            comm.Set_attr(_keyval, ranks)
        return ranks


def check_timeout(timeout: object) -> float | None:
    if timeout is None:
        return None
    seconds = checks.real("timeout", timeout)
    if not seconds > 0:
        raise ValueError(f"timeout must be more than 0 seconds, not {seconds}")
    return seconds
