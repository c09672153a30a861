"""norm's communicators, one for each mpi4py communicator in use.

mpi4py is never imported here: a caller who holds a communicator has done that.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from . import _checks, _core, _forks

DEFAULT_TIMEOUT = 600.0

_lock = _forks.make_lock()
_keyval: int | None = None


class Ranks:
    """The ranks of one mpi4py communicator."""

    def __init__(self, handle: int) -> None:
        self._handle = handle
        self._lock = threading.RLock()
        self._communicator: _core.Communicator | None = None
        self._failure: str | None = None

    @contextmanager
    def use(self, timeout: float, layer: str | None) -> Iterator[_core.Communicator]:
        """Lends the communicator to one thread. The first use is collective.

        Without a name for the `layer`, each op goes by its source location.
        """
        with self._lock:
            # A second attempt could meet a late rank's first, so there is only one.
            if self._communicator is None and self._failure is None:
                try:
                    self._communicator = _core.Communicator.mpi(self._handle, timeout)
                except RuntimeError as error:
                    self._failure = str(error)
            if self._communicator is None:
                what = f"the layer '{layer}'" if layer else "the ranks"
                raise RuntimeError(f"cannot synchronize {what}: {self._failure}")
            self._communicator.set_timeout(timeout)
            self._communicator.set_layer_name(layer)
            yield self._communicator


def find_ranks(name: str, comm: Any) -> Ranks:
    """The ranks of the argument `name`. Sends nothing."""
    global _keyval
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not isinstance(comm, mpi.Comm):
        raise TypeError(
            f"{name} must be an mpi4py communicator, not {type(comm).__name__}"
        )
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
            ranks = Ranks(mpi._handleof(comm))
            comm.Set_attr(_keyval, ranks)
        return ranks


def check_timeout(timeout: object) -> float:
    seconds = DEFAULT_TIMEOUT if timeout is None else _checks.real("timeout", timeout)
    if not seconds > 0:
        raise ValueError(f"timeout must be more than 0 seconds, not {seconds}")
    return seconds
