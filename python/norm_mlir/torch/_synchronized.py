"""What every layer over ranks has: a process group, a name and a timeout."""

import warnings
from typing import Any

import torch
from torch import Tensor

from .._dispatch import checks
from .._dispatch.calls import Peers
from .._dispatch.ranks import check_timeout
from .._dispatch.tokens import Token, copy_token, make_token
from . import functional
from ._calls import BatchNormArguments
from ._classes import Convertible
from ._peers import find_group, find_peers

_Identity = tuple[str, list[int]]
"""A process group's name and ranks."""
# That of all ranks, however many there are when the pickle is loaded.
_WORLD: _Identity = ("", [])
SYNCHRONIZATION = "synchronization"


class _SavedToken(list[int]):
    """Lets `__setstate__` tell a deep copy from a pickle, which holds a plain list."""

    def __deepcopy__(self, memo: Any) -> Token:
        return Token(*self)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (tuple(self),)


class _OverRanks(Convertible):
    process_group: Any = None
    name: str | None = None
    timeout: float | None = None
    # The name and ranks of a group that a pickle held, and this process lacked.
    _missing_group: _Identity | None = None
    # Tells the layer from others while its name is the one that norm gave it.
    _token: Tensor | None = None
    _token_name: str | None = None
    # What a pickle holds in place of the group of all ranks.
    _saved_world: _Identity | None = _WORLD

    def _describe(self) -> str:
        """The name of a layer that has none, which must be alike on all ranks."""
        raise NotImplementedError

    def _get_label(self) -> str:
        return str(self.name or self._describe())

    def _name_by_default(self, path: str | None) -> None:
        """Unless the layer has a name, calls it by its path in a model or its class."""
        if self.name or (self._token is not None and not path):
            return
        self.__dict__["name"] = path
        name = self._get_label()
        token = torch.tensor(make_token(self, name), device="cpu")
        self.__dict__.update(_token=token, _token_name=name)

    def _get_peers(self) -> Peers:
        group = self.process_group
        if group is None and self._missing_group:
            group = self._require_saved_group(self._missing_group)
        name = self._get_label()
        token = self._token if name == self._token_name else None
        return Peers(group, name, self.timeout, token)

    def _require_saved_group(self, identity: _Identity) -> Any:
        """Other ranks would give other statistics than the group's, or never answer."""
        if (group := _find_group(identity)) is not None:
            self.process_group = group
        elif torch.distributed.is_initialized():
            raise RuntimeError(self._explain_missing_group(identity))
        return group

    def _explain_missing_group(self, identity: _Identity) -> str:
        return (
            f"a {type(self).__name__} was saved with a process group of the ranks "
            f"{identity[1]}, which this process lacks; to use it across ranks, set its "
            "process_group, if need be to torch.distributed.group.WORLD"
        )

    def __getstate__(self) -> dict[str, Any]:
        """A process group cannot be copied or pickled, so its name stands for it."""
        state: dict[str, Any] = super().__getstate__()
        group = self.process_group
        missing = state.pop("_missing_group", None)
        if isinstance(group, getattr(torch.distributed, "ProcessGroup", ())):
            is_world = group is torch.distributed.group.WORLD
            state["process_group"] = self._saved_world if is_world else _identify(group)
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
                if identity != _WORLD:
                    warnings.warn(self._explain_missing_group(identity), stacklevel=2)


class Synchronized(_OverRanks):
    """Comes first among the bases of a batch norm. No group means all ranks."""

    _saved_world = None

    def _describe(self) -> str:
        return f"SyncBatchNorm({getattr(self, 'num_features', '')})"

    def _may_talk(self) -> bool:
        distributed = torch.distributed
        return bool(
            self.training
            and distributed.is_available()
            and distributed.is_initialized()
        )

    def _find_option(self) -> str | None:
        return super()._find_option() or SYNCHRONIZATION

    def _is_pytorchs(self) -> bool:
        return self._find_option() == SYNCHRONIZATION and not self._may_talk()

    def _call_batch_norm(self, *args: Any, **kwargs: Any) -> Tensor:
        """Takes the arguments of `functional.batch_norm`."""
        # Without running statistics, evaluation uses this rank's batch alone.
        if not self.training:
            return functional.batch_norm(*args, **kwargs)
        given = BatchNormArguments(*args)
        return functional._synchronize(given, self._get_peers(), **kwargs)


class Splittable(_OverRanks):
    """A layer whose samples may be split over ranks. Without a group it is alone."""

    def __init__(
        self,
        *args: Any,
        process_group: Any = None,
        name: str | None = None,
        timeout: float | None = None,
        **kwargs: Any,
    ) -> None:
        checks.optional_string("name", name)
        check_timeout(timeout)
        super().__init__(*args, **kwargs)
        self.name, self.timeout, self.process_group = name, timeout, process_group

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "process_group":
            self.__dict__.pop("_missing_group", None)
            if value is not None:
                self._name_by_default(None)
        super().__setattr__(name, value)

    def _find_option(self) -> str | None:
        is_alone = self.process_group is None and self._missing_group is None
        return super()._find_option() if is_alone else "process_group"

    def _find_peers(self) -> Peers | None:
        if self.process_group is None and self._missing_group is None:
            return None
        group, name, timeout, token = self._get_peers()
        return find_peers(group, None, name, timeout, token)


def _identify(group: Any) -> _Identity:
    return group.group_name, torch.distributed.get_process_group_ranks(group)


def _find_group(identity: _Identity) -> Any:
    if identity == _WORLD:
        return torch.distributed.group.WORLD
    try:
        group = find_group(identity[0])
        return group if _identify(group) == identity else None
    except (RuntimeError, ValueError):
        return None
