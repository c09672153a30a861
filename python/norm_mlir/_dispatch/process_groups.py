"""Carries norm's messages over a process group of torch.distributed.

A group runs its collectives in turn, and matches them by their order. So a norm's would
wait behind DDP's all-reduce, stalling the backward pass that should overlap with it,
and on ranks that are out of step the two would meet. Only the first message therefore
uses the caller's group. It shows that all ranks are here, to make a twin for the rest.

PyTorch is never imported here: a caller who holds a group has done that.
"""

import ctypes
import sys
import weakref
from collections.abc import Callable
from datetime import timedelta
from types import SimpleNamespace
from typing import Any

from .. import _core

# With a timeout for the layer, the backend gives up a little later than norm, whose
# message says more. It must give up too, or the process could not exit.
_GRACE = 1.0
_LONGEST = timedelta(days=365).total_seconds()


class _Twin:
    """A group with the ranks, the backend and the timeout of another."""

    def __init__(self, c10d: Any, original: Any, device: Any) -> None:
        self.device = device
        self._timeout = original._get_backend(device).options._timeout
        store = c10d.PrefixStore(f"norm/{device.type}", original.get_group_store())
        place = (store, original.rank(), original.size())
        if device.type == "cpu":
            kind = c10d.ProcessGroup.BackendType.GLOO
            backend = c10d.ProcessGroupGloo(*place, timeout=self._timeout)
        else:
            kind = c10d.ProcessGroup.BackendType.NCCL
            # The next kernel waits for this message, and none waits for DDP's.
            options = c10d.ProcessGroupNCCL.Options(is_high_priority_stream=True)
            options._timeout = self._timeout
            options.group_name = f"{original.group_name}/norm"
            options.global_ranks_in_group = c10d.get_process_group_ranks(original)
            # Only the newer class takes a GPU, and would otherwise choose its own.
            is_newer = c10d.ProcessGroupNCCL is getattr(c10d, "ProcessGroupNCCL2", None)
            backend = c10d.ProcessGroupNCCL(*place, options, *[device] * is_newer)
        # `new_group` needs all ranks of the world, or alters the names of later groups.
        self.group = c10d.ProcessGroup(*place)
        self.group._set_default_backend(kind)
        self.group._register_backend(device, kind, backend)

    def follow(self, original: Any) -> None:
        timeout = original._get_backend(self.device).options._timeout
        if timeout != self._timeout:
            self.group.set_timeout(timeout)
            self._timeout = timeout


def _close(twins: dict[str, _Twin | None]) -> None:
    # Unlike a shutdown, this does not wait for peers that are gone.
    if on_gpu := twins.get("cuda"):
        on_gpu.group.abort()
    twins.clear()


class Transport:
    """The functions of a NormTransport. Each returns a string if it has failed."""

    def __init__(self, group: Any) -> None:
        self._torch = sys.modules["torch"]
        self._c10d = self._torch.distributed.distributed_c10d
        self._group = weakref.ref(group)
        self._work: Any = None
        self._device = "cpu"
        # By the kind of device. None where the backend cannot be made again.
        self._twins: dict[str, _Twin | None] = {}
        weakref.finalize(group, _close, self._twins)
        self.timeout: float | None = None
        """In place of the group's own."""

    def open(self) -> _core.Communicator:
        group = self._get_group()
        config = self._c10d.get_backend_config(group)
        backends = dict(each.split(":") for each in config.split(","))
        # Gloo takes CUDA tensors only by copying them, which norm does with less ado.
        on_stream = backends.get("cuda") not in (None, "gloo", "mpi")
        if "cpu" not in backends and not on_stream:
            raise RuntimeError(f"the group's backends are {config}; use Gloo or NCCL")
        return _core.Communicator.over(
            self, group.rank(), group.size(), "cpu" in backends, on_stream
        )

    def start_all_reduce(self, values: int, count: int) -> str | None:
        return self._try(lambda: self._all_reduce(self._on_host(values, 8 * count)))

    def start_all_gather(self, message: int, joined: int, size: int) -> str | None:
        def start() -> None:
            group = self._choose_group("cpu")
            rows = self._on_host(joined, size * group.size()).view(group.size(), size)
            options = self._limit(self._c10d.AllgatherOptions())
            sent = self._on_host(message, size)
            self._work = group.allgather([list(rows)], [sent], options)

        return self._try(start)

    def poll(self) -> bool | str:
        if not self._work.is_completed():
            return False
        return self._try(self._finish) or True

    def enqueue_all_reduce(self, values: int, count: int, stream: int) -> str | None:
        def enqueue() -> None:
            self._all_reduce(self._on_gpu(values, 8 * count, stream))
            self._finish()

        return self._try(enqueue)

    def enqueue_all_gather(
        self, message: int, joined: int, size: int, stream: int
    ) -> str | None:
        def enqueue() -> None:
            group = self._choose_group("cuda")
            rows = self._on_gpu(joined, size * group.size(), stream)
            options = self._limit(self._c10d.AllgatherOptions())
            sent = self._on_gpu(message, size, stream)
            # Older versions of PyTorch have only the private name.
            gather = getattr(group, "all_gather_single", None) or group._allgather_base
            self._work = gather(rows, sent, options)
            self._finish()

        return self._try(enqueue)

    def _all_reduce(self, message: Any) -> None:
        options = self._limit(self._c10d.AllreduceOptions())
        values = message.view(self._torch.float64)
        group = self._choose_group("cuda" if values.is_cuda else "cpu")
        self._work = group.allreduce([values], options)

    def _finish(self) -> None:
        """Raises the backend's error. With NCCL, only the current stream waits."""
        work, self._work = self._work, None
        if work is not None:
            work.wait()
        if self._device not in self._twins:
            self._twins[self._device] = self._make_twin()

    def _make_twin(self) -> _Twin | None:
        group, device = self._get_group(), self._torch.device(self._device)
        if device.type == "cuda":
            device = self._torch.device("cuda", self._torch.cuda.current_device())
        name = "ProcessGroupGloo" if device.type == "cpu" else "ProcessGroupNCCL"
        if type(group) is not self._c10d.ProcessGroup or not isinstance(
            group._get_backend(device), getattr(self._c10d, name, ())
        ):
            return None
        return _Twin(self._c10d, group, device)

    def _choose_group(self, device: str) -> Any:
        self._device = device
        group, twin = self._get_group(), self._twins.get(device)
        if twin is None:
            return group
        twin.follow(group)
        return twin.group

    def _try(self, action: Callable[[], None]) -> str | None:
        try:
            action()
        except (RuntimeError, ValueError) as error:
            cause = "perhaps because a rank is late or has ended"
            return f"torch.distributed failed, {cause}: {error}"
        return None

    def _get_group(self) -> Any:
        group = self._group()
        if group is None:
            raise RuntimeError("the process group has been destroyed")
        return group

    def _limit(self, options: Any) -> Any:
        if self.timeout is not None:
            options.timeout = timedelta(seconds=min(self.timeout + _GRACE, _LONGEST))
        return options

    def _on_host(self, address: int, size: int) -> Any:
        memory = (ctypes.c_char * size).from_address(address)
        return self._torch.frombuffer(memory, dtype=self._torch.uint8)

    def _on_gpu(self, address: int, size: int, stream: int) -> Any:
        interface = {
            "version": 2,
            "data": (address, False),
            "typestr": "|u1",
            "shape": (size,),
        }
        # Under a default device, PyTorch would make a copy there.
        with self._torch._C.DisableTorchFunction():
            tensor = self._torch.as_tensor(
                SimpleNamespace(__cuda_array_interface__=interface)
            )
        # A group orders its work with the current stream and no other.
        if self._torch.cuda.current_stream(tensor.device).cuda_stream != stream:
            raise RuntimeError("the call is not on the current stream; pass tensors")
        return tensor
