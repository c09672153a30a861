"""Changes to all the norm layers of a model."""

import warnings
from contextlib import suppress
from typing import Any, TypeVar

from torch import nn
from torch.ao.nn.intrinsic import _FusedModule
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.utils import parametrize

from . import _classes, _modules, _probe, _quantization, _sequences
from ._classes import LEAF, Convertible, get_class, get_original, is_patched
from ._modules import Fused, SyncBatchNorm
from ._recognized import Recognized, derive_recognized, recognize
from ._sequences import Fusing
from ._steps import Mismatch
from ._subclasses import Redirected, derive_synchronized
from ._synchronized import SYNCHRONIZATION, Synchronized

Model = TypeVar("Model", bound=nn.Module)

_OURS: dict[Any, Any] = {
    getattr(nn, layer.__name__): layer
    for layer in (
        _modules.BatchNorm1d,
        _modules.BatchNorm2d,
        _modules.BatchNorm3d,
        SyncBatchNorm,
        _modules.InstanceNorm1d,
        _modules.InstanceNorm2d,
        _modules.InstanceNorm3d,
        _modules.GroupNorm,
        _modules.LayerNorm,
        _modules.RMSNorm,
    )
}
_SYNCHRONIZED: dict[Any, Any] = {
    _modules.BatchNorm1d: _modules.SyncBatchNorm1d,
    _modules.BatchNorm2d: SyncBatchNorm,
    _modules.BatchNorm3d: _modules.SyncBatchNorm3d,
    SyncBatchNorm: SyncBatchNorm,
}
_NORMS = (_NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)
PATCHED = "its forward has been replaced on the layer itself"

_quantization.register(_OURS)
_quantization.register(
    {k: _SYNCHRONIZED[v] for k, v in _OURS.items() if v in _SYNCHRONIZED}
)


def check_model(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")


def is_named_norm(layer: nn.Module) -> bool:
    """Whether its class says so. That never makes `convert` take a layer."""
    name = getattr(layer, "original_name", type(layer).__name__)
    return isinstance(layer, _NORMS) or "norm" in str(name).lower()


def list_candidates(model: nn.Module) -> list[tuple[str, nn.Module]]:
    """The modules that may be one norm: no other lies inside, nor a weight."""

    def is_candidate(layer: nn.Module) -> bool:
        if isinstance(layer, Fusing):
            return False
        return isinstance(layer, (*_NORMS, Convertible)) or not any(
            each._parameters or each._buffers or is_named_norm(each)
            for each in layer.modules()
            if each is not layer
        )

    return [(name, each) for name, each in model.named_modules() if is_candidate(each)]


def choose_class(layer: nn.Module, old: type) -> Any:
    """The class that runs the layer on a kernel, or raises `Mismatch`."""
    if isinstance(layer, _probe.SCRIPTED):
        raise Mismatch("it is TorchScript")
    if is_patched(layer):
        raise Mismatch(PATCHED)
    if old in _OURS:
        return _OURS[old]
    if parametrize.is_parametrized(layer):
        raise Mismatch("it has a parametrization")
    recognize(layer, old)
    _classes.check_derivable(layer, Recognized)
    return derive_recognized(old)


def convert(model: Model, sync: bool = False, process_group: Any = None) -> Model:
    """Turns the norm layers of `model` into norm's, in place, and returns it.

    Only their classes change, so they keep their parameters, buffers, hooks and
    training flags. A layer of another class than PyTorch's is taken if it computes a
    norm, and at most an activation. `report` tells which were.

    Args:
        sync: Synchronizes every batch norm, and names it by its place in `model`.
        process_group: For the synchronized layers that have none yet.

    Raises:
        ValueError: A batch norm cannot be synchronized. Nothing has changed.
    """
    check_model(model)
    candidates = {layer for _, layer in list_candidates(model)}
    # Quantization's own containers insist on PyTorch's classes inside.
    for each in model.modules():
        if isinstance(each, _FusedModule):
            candidates.difference_update(each.modules())
    changes = []
    for name, layer in model.named_modules():
        try:
            change = _plan_sync(layer) if sync else None
        except _probe.Refusal as refusal:
            raise ValueError(
                f"cannot synchronize {name or 'the model'}, a {type(layer).__name__}: "
                f"{refusal}. No layer has been converted"
            ) from None
        if change is None and isinstance(layer, Convertible):
            change = get_class(layer), {}
        elif change is None and layer in candidates:
            with suppress(Mismatch):
                change = choose_class(layer, get_class(layer)), {}
        if change:
            changes.append((name, layer, *change))

    for name, layer, new, attributes in changes:
        before = set(vars(layer))
        _change(layer, new, attributes)
        if isinstance(layer, Synchronized):
            layer._name_by_default(name or None)
            if layer.process_group is None:
                layer.__dict__["process_group"] = process_group
        if added := sorted(vars(layer).keys() - before):
            vars(layer)["_added"] = (*layer._added, *added)
    for each in list(model.modules()):
        if _sequences.can_fuse(each):
            _classes.set_class(each, _sequences.derive_fusing(get_class(each)))
    return model


def _change(layer: nn.Module, new: type, attributes: dict[str, Any]) -> None:
    state, old = vars(layer), get_class(layer)
    original = get_original(layer) or old
    if new is not old:
        _classes.set_class(layer, new)
    if isinstance(layer, Fused | Redirected):
        # A lazy layer changes its class again in its first call.
        later = getattr(original, "cls_to_become", None)
        state.update(LEAF, _original=later or original)
        if later and isinstance(layer, Redirected):
            state["cls_to_become"] = _derive(later)
        if "eps" in state:
            state["_eps"] = state["eps"]
    state.update(attributes)


def _plan_sync(layer: nn.Module) -> tuple[type, dict[str, Any]] | None:
    """A batch norm's synchronized class, and the attributes that go with it."""
    if isinstance(layer, Synchronized):
        return None
    is_extended = False
    if isinstance(layer, Recognized):
        is_extended = _classes.is_extended(layer)
        layer = _classes.copy_as(layer, get_original(layer))
    if not _probe.is_batch_norm(layer):
        _probe.check_lookalike(layer)
        return None
    if is_extended:
        raise _probe.Refusal("its class has been replaced since it was converted")
    if is_patched(layer) and not isinstance(layer, _probe.SCRIPTED):
        raise _probe.Refusal(f"{PATCHED}; convert the model before that is done")
    old = get_class(layer)
    if new := _SYNCHRONIZED.get(_OURS.get(old, old)):
        return new, {}
    if (must_call := _probe.examine(layer)) is None:
        return None
    return derive_synchronized(old), {"_must_call": True} if must_call else {}


def _derive(old: type) -> Any:
    return _SYNCHRONIZED.get(_OURS.get(old, old)) or derive_synchronized(old)


def revert(model: Model) -> Model:
    """Gives the layers of `model` the classes that `convert` found, and returns it.

    They are no longer synchronized, unless they were before. A layer that has since
    been given another class, or an option that its own lacked, stays as it is, with a
    warning.
    """
    check_model(model)
    for name, layer in model.named_modules():
        if (original := get_original(layer)) is None:
            continue
        option = layer._find_option()
        if _classes.is_extended(layer):
            loss = "that class; revert the model before its classes are replaced"
        elif option in (None, SYNCHRONIZATION) or issubclass(original, Fused):
            _classes.restore(layer, original)
            continue
        else:
            loss = f"its {option}; set that to None first"
        warnings.warn(
            f"cannot revert {name or 'the model'}, a {type(layer).__name__}, which "
            f"would lose {loss}",
            stacklevel=2,
        )
    return model


class freeze_running_stats:
    """A context in which norm's layers in `model` leave their running statistics alone.

    In training they still normalize by the batch. Activation checkpointing runs layers
    again during the backward pass, so that is where this belongs:

    >>> from torch.utils.checkpoint import checkpoint
    >>> layer = norm_mlir.torch.BatchNorm1d(3)
    >>> y = checkpoint(layer, torch.randn(8, 3), use_reentrant=False)
    >>> with norm_mlir.torch.freeze_running_stats(layer):
    ...     y.square().sum().backward()
    >>> int(layer.num_batches_tracked)
    1

    It holds for all threads, and may be nested or entered again.
    """

    def __init__(self, model: nn.Module) -> None:
        check_model(model)
        self._model = model
        self._entries: list[list[Convertible]] = []

    def __enter__(self) -> None:
        layers = []
        for name, layer in self._model.named_modules():
            if isinstance(layer, Convertible):
                layers.append(layer)
            elif layer.training and getattr(layer, "track_running_stats", False):
                warnings.warn(
                    f"cannot freeze {name or 'the model'}, a {type(layer).__name__} "
                    "that is not norm's; convert the model first",
                    stacklevel=2,
                )
        self._entries.append([each for each in layers if not each._holds_stats])
        for layer in self._entries[-1]:
            layer._holds_stats = True

    def __exit__(self, *exception: object) -> None:
        for layer in self._entries.pop():
            del layer._holds_stats
