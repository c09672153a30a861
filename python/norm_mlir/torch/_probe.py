"""Finds out whether a batch norm of an unknown class can be synchronized.

It can if its samples meet only in calls of PyTorch's function. To see that, a stand-in
for the layer trains on small batches, while those calls pass their input through.
"""

import copy
import inspect
import re
import warnings
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.instancenorm import _InstanceNorm
from torch.overrides import TorchFunctionMode

from ._calls import match_batch_norm
from ._modules import Fused
from ._subclasses import derive

# Some layers split their batch into equal parts.
_SAMPLES = 24
_SIDE = 4
# Others split it into parts of a fixed size.
_MANY_SAMPLES = 22 * _SAMPLES
_RUNNING = frozenset(["running_mean", "running_var"])
SCRIPTED = getattr(torch.jit, "ScriptModule", ())
_REMEDY = "make its forward use torch.nn.functional.batch_norm alone for statistics"


class Refusal(Exception):
    """Why a layer cannot be synchronized, and what to do about it."""


class _Trial(NamedTuple):
    rank: int
    channels: list[int]
    """Of each call that took a batch's statistics."""
    results: list[Tensor]
    """The first sample's output, and the running statistics."""


def is_batch_norm(layer: nn.Module) -> bool:
    """Whether it has the class of one, or its buffers, or others for its function."""
    if isinstance(layer, SCRIPTED):
        with suppress(AttributeError, RuntimeError):
            return "aten::batch_norm" in str(layer.inlined_graph)
        return False
    if isinstance(layer, _BatchNorm | _InstanceNorm):
        return isinstance(layer, _BatchNorm)
    return layer._buffers.keys() >= _RUNNING or (
        len(_find_vectors(layer)) >= 2
        and "batch_norm" in read_names(layer) - layer._modules.keys()
    )


def check_lookalike(layer: nn.Module) -> None:
    """Refuses a module that keeps a running statistic and mixes samples by itself."""
    names = (re.match("(running|moving)_(mean|var)", name) for name in layer._buffers)
    if isinstance(layer, _InstanceNorm) or not any(names):
        return
    first = second = None
    with suppress(Exception):
        first = _find_trial(layer)
        # A small change in a statistic may be lost in a maximum.
        second = first and _train(layer, first.rank, _SAMPLES, 64)
    if first and second:
        _compare(first.results[:1], second.results[:1])


def _find_trial(layer: nn.Module) -> _Trial | None:
    """Trains on the first rank of input that the layer takes, if there is one."""
    for rank in (4, 3, 2, 5):
        try:
            return _train(layer, rank, _SAMPLES, 1)
        except Refusal:
            raise
        except Exception:
            continue
    return None


def _find_vectors(layer: nn.Module) -> list[Tensor]:
    return [each for each in layer.buffers(recurse=False) if each.ndim == 1]


def read_names(layer: nn.Module) -> set[str]:
    """The attributes and globals that its `forward` mentions."""
    forward = inspect.unwrap(inspect.getattr_static(type(layer), "forward"))
    code = getattr(forward, "__code__", None)
    return set(code.co_names if code else ())


def examine(layer: nn.Module) -> bool | None:
    """Whether each training call must reach PyTorch's function, or raises `Refusal`.

    Gives None for a module that only looks like a batch norm, as a frozen one does.
    """
    if isinstance(layer, SCRIPTED):
        raise Refusal("it is TorchScript; convert the model that it was made from")
    if first := _find_trial(layer):
        _compare(first.results, _train(layer, first.rank, _SAMPLES, 2).results)
        if _count_calls_with_more_samples(layer, first.rank) != first.channels:
            raise Refusal(
                "its calls of batch_norm change with the number of samples, "
                "in which ranks may differ; give them the whole batch"
            )
        if first.channels or isinstance(layer, _BatchNorm):
            return bool(first.channels)
        # It may be frozen only for now.
        return False if {"batch_norm", "training"} <= read_names(layer) else None

    # It takes more than a batch, or has no size yet. Its code must then tell.
    if not {"batch_norm", "forward"} & read_names(layer):
        raise Refusal(f"it shows no call of PyTorch's batch norm; {_REMEDY}")
    return not isinstance(layer, Fused)


def _count_calls_with_more_samples(layer: nn.Module, rank: int) -> list[int]:
    # Larger images would take long, and few layers need them.
    with suppress(RuntimeError, ValueError):
        return _train(layer, rank, _MANY_SAMPLES, 1, side=1).channels
    return _train(layer, rank, _MANY_SAMPLES, 1).channels


def _compare(first: list[Tensor], second: list[Tensor]) -> None:
    for a, b in zip(first, second, strict=True):
        if not torch.allclose(a, b, equal_nan=True):
            raise Refusal(f"it takes statistics of the batch by itself; {_REMEDY}")


class _PassThrough(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.channels: list[int] = []

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if str(getattr(function, "__module__", "")).startswith("torch.distributed"):
            raise Refusal(f"it talks to other ranks by itself; {_REMEDY}")
        given = match_batch_norm(function, args, kwargs or {})
        if given is None:
            return function(*args, **(kwargs or {}))
        if given.training:
            self.channels.append(given.input.shape[1])
        return given.input.clone()


def _train(
    layer: nn.Module, rank: int, samples: int, spread: float, side: int = _SIDE
) -> _Trial:
    """`spread` changes every sample but the first."""
    with (
        torch.random.fork_rng(devices=[]),
        torch.device("cpu"),
        torch.no_grad(),
        warnings.catch_warnings(action="ignore"),
    ):
        torch.default_generator.manual_seed(0)
        twin = _make_stand_in(layer)
        channels = getattr(twin, "num_features", None) or len(_find_vectors(twin)[0])
        x = torch.rand(samples, channels, *[side] * (rank - 2)) + 1
        x[1:] *= spread
        with _PassThrough() as mode:
            y = twin.forward(x)
        first = (y if isinstance(y, Tensor) else y[0])[0]
        return _Trial(rank, mode.channels, [first, *_find_vectors(twin)])


class _Inert(nn.Module):
    """Takes the kernels out of a subclass of norm's own layers."""

    def _call_batch_norm(self, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return input.clone()


def _make_stand_in(module: nn.Module) -> Any:
    """A copy in training mode, without hooks, whose tensors are new ones on the host.

    The real ones may be on a GPU, sharded or without data. A batch norm inside is
    examined by itself, and so left out.
    """
    kind: Any = type(module)
    if isinstance(module, Fused):
        kind = derive(kind, kind.__name__, _Inert)
    elif isinstance(module, nn.SyncBatchNorm):
        kind = derive(kind, kind.__name__)
    twin = object.__new__(kind)
    state = vars(twin)
    for name, value in vars(module).items():
        state[name] = {} if name.endswith("_hooks") else _replace(value)
    state.pop("forward", None)
    state.pop("_original", None)
    state.update(training=True, _compiled_call_impl=None)
    return twin


def _replace(value: Any) -> Any:
    if isinstance(value, Tensor):
        # A gate of 0 or 1 would hide what lies behind it.
        if value.is_floating_point():
            return torch.rand(value.shape) / 2 + 0.25
        # It may be a switch.
        if not value.is_meta:
            return value.to("cpu", copy=True)
        return torch.zeros(value.shape, dtype=value.dtype)
    if isinstance(value, nn.Module):
        return nn.Identity() if is_batch_norm(value) else _make_stand_in(value)
    if isinstance(value, dict):
        return {key: _replace(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_replace(each) for each in value]
    return copy.copy(value) if isinstance(value, set) else value
