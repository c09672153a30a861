"""What every synchronized layer has: a process group, a name and a timeout."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from .._dispatch.calls import Peers
from .._dispatch.tokens import Token, copy_token, make_token
from . import functional
from ._calls import BatchNormArguments


class _SavedToken(list[int]):
    """Lets `__setstate__` tell a deep copy from a pickle, which holds a plain list."""

    def __deepcopy__(self, memo: Any) -> Token:
        return Token(*self)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (tuple(self),)


class Synchronized(nn.Module):
    """Comes first among the bases of a batch norm."""

    process_group: Any = None
    name: str | None = None
    timeout: float | None = None
    # The name and ranks of a group that a pickle held, and this process lacked.
    _missing_group: tuple[str, list[int]] | None = None
    # Tells the layer from others while its name is the one that norm gave it.
    _token: Tensor | None = None
    _token_name: str | None = None

    def _get_label(self) -> str:
        return str(self.name or f"SyncBatchNorm({getattr(self, 'num_features', '')})")

    def _name_by_default(self, path: str | None) -> None:
        """Unless the layer has a name, calls it by its path in a model or its class."""
        if self.name or (self._token is not None and not path):
            return
        self.__dict__["name"] = path
        name = self._get_label()
        token = torch.tensor(make_token(self, name), device="cpu")
        self.__dict__.update(_token=token, _token_name=name)

    def _call_batch_norm(self, *args: Any, **kwargs: Any) -> Tensor:
        """Takes the arguments of `functional.batch_norm`."""
        # Without running statistics, evaluation uses this rank's batch alone.
        if not self.training:
            return functional.batch_norm(*args, **kwargs)
        group = self.process_group
        if group is None and self._missing_group:
            group = self._require_saved_group(self._missing_group)
        name = self._get_label()
        token = self._token if name == self._token_name else None
        peers = Peers(group, name, self.timeout, token)
        return functional._synchronize(BatchNormArguments(*args), peers, **kwargs)

    def _require_saved_group(self, identity: tuple[str, list[int]]) -> Any:
        """All ranks would give other statistics than the group's, or never answer."""
        self.process_group = _find_group(identity)
        if self.process_group is None and torch.distributed.is_initialized():
            raise RuntimeError(_explain_missing_group(identity))
        return self.process_group

    def __getstate__(self) -> dict[str, Any]:
        """A process group cannot be copied or pickled, so its name stands for it."""
        state: dict[str, Any] = super().__getstate__()
        group = self.process_group
        missing = state.pop("_missing_group", None)
        if isinstance(group, getattr(torch.distributed, "ProcessGroup", ())):
            is_world = group is torch.distributed.group.WORLD
            state["process_group"] = None if is_world else _identify(group)
        elif group is None:
            state["process_group"] = missing
        # `torch.load` would move a tensor to the GPU.
        if self._token is not None:
            state["_token"] = _SavedToken(self._token.tolist())
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if (token := state.get("_token")) is not None:
            if isinstance(token, Token):
                token = copy_token(self, str(self._token_name), token)
            self.__dict__["_token"] = torch.tensor(token, device="cpu")
        if isinstance(identity := self.process_group, tuple):
            self.process_group = _find_group(identity)
            if self.process_group is None:
                self._missing_group = identity
                warnings.warn(_explain_missing_group(identity), stacklevel=2)


def _identify(group: Any) -> tuple[str, list[int]]:
    return group.group_name, torch.distributed.get_process_group_ranks(group)


def _find_group(identity: tuple[Any, ...]) -> Any:
    try:
        group = torch.distributed.distributed_c10d._resolve_process_group(identity[0])
        return group if _identify(group) == identity else None
    except (RuntimeError, ValueError):
        return None


def _explain_missing_group(identity: tuple[Any, ...]) -> str:
    return (
        f"a SyncBatchNorm was saved with a process group of the ranks {identity[1]}, "
        "which this process lacks; to train it across ranks, set its process_group, "
        "if need be to torch.distributed.group.WORLD"
    )
