"""The ranks of a call, and the name by which a registered op knows them."""

from typing import Any

import torch

from .._dispatch.calls import Peers
from .._dispatch.ranks import find_ranks

_PROCESS_GROUP = getattr(torch.distributed, "ProcessGroup", ())


def find_peers(
    process_group: Any,
    comm: Any,
    name: str | None,
    timeout: float | None,
    token: Any = None,
) -> Peers | None:
    """None for a rank that is alone. `comm` is another name for `process_group`."""
    if comm is None:
        if process_group is None:
            return None
        keyword, comm = "process_group", process_group
    elif process_group is None:
        keyword = "comm"
    else:
        raise TypeError("process_group and comm are both given; pass only one of them")
    if isinstance(comm, _PROCESS_GROUP):
        size = torch.distributed.get_world_size(comm)
    else:
        size = find_ranks(keyword, comm).size
    return None if size == 1 else Peers(comm, name, timeout, token)


def get_group_name(comm: Any) -> Any:
    if not isinstance(comm, _PROCESS_GROUP):
        raise TypeError(
            f"process_group is of type {type(comm).__name__}, but must be one of "
            "torch.distributed's for torch.compile, tensor subclasses, transforms and "
            "higher derivatives"
        )
    return comm.group_name


def find_group(name: str) -> Any:
    return torch.distributed.distributed_c10d._resolve_process_group(name)
