"""Makes a fork wait until no other thread is compiling or holds a shared lock.

The child has only the thread that forked, so nothing there could release a lock of this
package, or of LLVM.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

# A fork holds this while it waits, so that new work cannot keep it waiting for ever.
_entrance = threading.Lock()
_changed = threading.Condition(threading.Lock())
_busy = 0
_locks: list[threading.Lock] = []


@contextmanager
def postponed() -> Iterator[None]:
    """Holds forks back. Any threads may be inside at once, but none twice."""
    global _busy
    with _entrance, _changed:
        _busy += 1
    try:
        yield
    finally:
        with _changed:
            _busy -= 1
            _changed.notify()


def make_lock() -> AbstractContextManager[bool]:
    """A global lock that is free in a child. Its holder must take no other lock."""
    _locks.append(threading.Lock())
    return _locks[-1]


class Turns:
    """A lock under which a thread may compile. A fork does not wait for its holder."""

    def __init__(self) -> None:
        self._renew()
        os.register_at_fork(after_in_child=self._renew)

    def _renew(self) -> None:
        self.lock = threading.RLock()


def _before() -> None:
    _entrance.acquire()
    _changed.acquire()
    _changed.wait_for(lambda: _busy == 0)
    for lock in _locks:
        lock.acquire()


def _after() -> None:
    _entrance.release()
    _changed.release()
    for lock in _locks:
        lock.release()


os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after)
