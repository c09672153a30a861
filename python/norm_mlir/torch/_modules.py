"""The layers. Each derives from PyTorch's, whose state and checkpoints it keeps."""

import abc
from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from .._dispatch import checks
from .._dispatch.calls import Activation
from .._dispatch.ranks import check_timeout
from . import functional
from ._arguments import check_kind
from ._classes import LEAF, Convertible
from ._modes import is_plain, needs_pytorchs_ops, record_class
from ._rows import normalize_rows
from ._synchronized import Splittable, Synchronized


class Fused(Convertible):
    """Adds `activation` to the arguments of a layer of PyTorch's."""

    activation: Activation | None = None
    _op: str

    def __init__(
        self, *args: Any, activation: Activation | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.activation = activation
        self.__dict__.update(LEAF)

    def _normalize(
        self, input: Tensor, residual: Tensor | None, activation: Activation | None
    ) -> Tensor:
        raise NotImplementedError

    def _find_option(self) -> str | None:
        return "activation" if self.activation else super()._find_option()

    def _stands_aside(self, input: Tensor) -> bool:
        """Whether the layer was converted, and this call is one for PyTorch's ops."""
        if self._original is None or not needs_pytorchs_ops(self, input):
            return False
        if issubclass(self._original, Fused):
            return False
        if is_pytorchs := self._is_pytorchs():
            record_class(self._original)
        return is_pytorchs

    def _is_pytorchs(self) -> bool:
        return self._find_option() is None

    def _run_fused(self, input: Tensor, activation: Any) -> Tensor | None:
        """`forward` and then the activation, if one kernel can do both.

        The caller has ruled out `needs_pytorchs_ops`.
        """
        return None if self.activation else self._normalize(input, None, activation)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "activation":
            checks.choice("activation", value, checks.ACTIVATIONS)
        super().__setattr__(name, value)

    # A copy for `forward`. Dynamo 2.11 takes `__dict__["eps"]` for the property.
    _eps: Any

    @property
    def eps(self) -> Any:
        """Cannot be read while the layer has an activation.

        Whatever rebuilds or folds a norm must read its epsilon, and many such tools
        never look at the class. They know of no activation, and would drop it.
        """
        if self.activation:
            return self._withhold_eps()
        return self._eps

    @eps.setter
    def eps(self, value: float | None) -> None:
        self.__dict__.update(eps=value, _eps=value)

    def _withhold_eps(self) -> Any:
        raise RuntimeError(_explain_withheld_eps(self))

    def __dir__(self) -> list[str]:
        # The JIT's tracer reads every attribute that is listed.
        return [n for n in super().__dir__() if n != "eps" or not self.activation]

    def extra_repr(self) -> str:
        suffix = f", activation={self.activation!r}" if self.activation else ""
        return f"{super().extra_repr()}{suffix}"

    def __getstate__(self) -> dict[str, Any]:
        # A copy would stay frozen for ever.
        state: dict[str, Any] = super().__getstate__()
        state.pop("_holds_stats", None)
        state.pop("_eps", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.eps = state["eps"]


def _explain_withheld_eps(layer: Fused) -> str:
    return (
        f"a {type(layer).__name__} with activation={layer.activation!r} withholds its "
        "eps, because a tool that rebuilds or folds it would lose the activation; set "
        "activation=None and apply the activation after the layer. To synchronize it, "
        'use norm_mlir.torch.convert. To read the number, use vars(layer)["eps"]'
    )


def _check_rank(layer: Any, input: Tensor) -> None:
    if not isinstance(input, Tensor):
        check_kind("input", input)
    layer._check_input_dim(input)


def _weigh_next_batch(counter: Tensor) -> float | Tensor:
    if counter.is_cpu and is_plain(counter):
        return 1 / (int(counter) + 1)
    # As a tensor, it neither waits for a GPU nor breaks a compiled graph.
    return 1 / (counter + 1).double()


class _BatchNorm(Fused):
    _op = "batch_norm"

    def forward(
        self, input: Tensor, residual: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        """`mask` is true where data counts, and is shaped like input without axis 1."""
        if residual is None and mask is None and self._stands_aside(input):
            return self._run_pytorchs(input)
        return self._normalize(input, residual, self.activation, mask)

    def _run_pytorchs(self, input: Tensor) -> Tensor:
        is_tracking = self.training and self.track_running_stats
        counts = self.momentum is None and self.num_batches_tracked is not None
        if not (is_tracking and (self._holds_stats or counts)):
            return super().forward(input)
        # PyTorch's layer would update what is frozen, or break a graph to count.
        self._check_input_dim(input)
        running = self.running_mean, self.running_var
        mean, var = (None if each is None else each.clone() for each in running)
        y = F.batch_norm(input, mean, var, self.weight, self.bias, True, 1.0, self._eps)
        if not self._holds_stats:
            count = self.num_batches_tracked.add_(1)
            for old, new in zip(running, (mean, var), strict=True):
                if old is not None:
                    old.add_((new - old) / count)
        return y

    def _normalize(
        self,
        input: Tensor,
        residual: Tensor | None,
        activation: Activation | None,
        mask: Tensor | None = None,
    ) -> Tensor:
        _check_rank(self, input)
        mean, var, momentum = self.running_mean, self.running_var, self.momentum
        counter = None
        if self.training:
            if self.track_running_stats and not self._holds_stats:
                counter = self.num_batches_tracked
            else:
                mean = var = None
        if momentum is None:
            momentum = 0.0 if counter is None else _weigh_next_batch(counter)
        y = self._call_batch_norm(
            input,
            mean,
            var,
            self.weight,
            self.bias,
            self.training or (mean is None and var is None),
            momentum,
            self._eps,
            residual=residual,
            activation=activation,
            mask=mask,
        )
        if counter is not None:
            counter.add_(1)
        return y

    _call_batch_norm = staticmethod(functional.batch_norm)


class BatchNorm1d(_BatchNorm, nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d`, with `activation=`, a residual and a mask."""


class BatchNorm2d(_BatchNorm, nn.BatchNorm2d):
    """`torch.nn.BatchNorm2d`, with `activation=`, a residual and a mask."""


class BatchNorm3d(_BatchNorm, nn.BatchNorm3d):
    """`torch.nn.BatchNorm3d`, with `activation=`, a residual and a mask."""


class SyncBatchNorm(Synchronized, _BatchNorm, nn.BatchNorm2d, metaclass=abc.ABCMeta):
    """`torch.nn.SyncBatchNorm` for CPUs too, with `activation=`, a residual and a mask.

    It is no subclass of that one, which DistributedDataParallel refuses on a CPU. It
    derives from `torch.nn.BatchNorm2d` so that other code finds it, and yet takes any
    rank. Every layer that `convert` synchronizes counts as an instance.

    Args:
        name: Tells the layer from the others, alike on all ranks. Errors quote it.
        timeout: The seconds to wait for the other ranks.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Any = None,
        dtype: Any = None,
        *,
        name: str | None = None,
        timeout: float | None = None,
        **kwargs: Any,
    ) -> None:
        checks.optional_string("name", name)
        check_timeout(timeout)
        common = (num_features, eps, momentum, affine, track_running_stats)
        super().__init__(*common, device, dtype, **kwargs)
        self.process_group, self.name, self.timeout = process_group, name, timeout
        self._name_by_default(None)

    _check_input_dim = nn.SyncBatchNorm._check_input_dim


@SyncBatchNorm.register
class SyncBatchNorm1d(Synchronized, BatchNorm1d):
    """What `convert` makes of a `torch.nn.BatchNorm1d`, which it still is."""


@SyncBatchNorm.register
class SyncBatchNorm3d(Synchronized, BatchNorm3d):
    """What `convert` makes of a `torch.nn.BatchNorm3d`, which it still is."""


class _InstanceNorm(Fused):
    _op = "instance_norm"

    def forward(self, input: Tensor, residual: Tensor | None = None) -> Tensor:
        if residual is None and self._stands_aside(input):
            return super().forward(input)
        return self._normalize(input, residual, self.activation)

    def _normalize(
        self, input: Tensor, residual: Tensor | None, activation: Activation | None
    ) -> Tensor:
        _check_rank(self, input)
        if input.dim() == self._get_no_batch_dim():
            batched = None if residual is None else residual.unsqueeze(0)
            return self._normalize(input.unsqueeze(0), batched, activation).squeeze(0)
        return functional.instance_norm(
            input, *self._list_arguments(), residual=residual, activation=activation
        )

    # PyTorch's `forward` calls this.
    def _apply_instance_norm(self, input: Tensor) -> Tensor:
        return F.instance_norm(input, *self._list_arguments())

    def _list_arguments(self) -> tuple[Any, ...]:
        uses_input = self.training or not self.track_running_stats
        mean, var = self.running_mean, self.running_var
        # Without them the call would save other tensors, which checkpointing refuses.
        if self._holds_stats:
            mean, var = (None if a is None else a.clone() for a in (mean, var))
        momentum = 0.0 if self.momentum is None else self.momentum
        return mean, var, self.weight, self.bias, uses_input, momentum, self._eps


class InstanceNorm1d(_InstanceNorm, nn.InstanceNorm1d):
    """`torch.nn.InstanceNorm1d`, with `activation=` and a residual."""


class InstanceNorm2d(_InstanceNorm, nn.InstanceNorm2d):
    """`torch.nn.InstanceNorm2d`, with `activation=` and a residual."""


class InstanceNorm3d(_InstanceNorm, nn.InstanceNorm3d):
    """`torch.nn.InstanceNorm3d`, with `activation=` and a residual."""


class GroupNorm(Splittable, Fused, nn.GroupNorm):
    """`torch.nn.GroupNorm`, with `activation=` and a residual.

    It also takes `process_group`, `name` and `timeout`, as its function does.
    """

    _op = "group_norm"

    def forward(self, input: Tensor, residual: Tensor | None = None) -> Tensor:
        if residual is None and self._stands_aside(input):
            return super().forward(input)
        return self._normalize(input, residual, self.activation)

    def _normalize(
        self, input: Tensor, residual: Tensor | None, activation: Activation | None
    ) -> Tensor:
        return functional._group_norm(
            input, self.num_groups, self.weight, self.bias, self._eps, residual,
            activation, self._find_peers(),
        )  # fmt: skip

    def _describe(self) -> str:
        return f"GroupNorm({self.num_groups}, {self.num_channels})"


# What PyTorch's layer and RMS norm would ignore.
_OWN_SETTINGS = ("activation", "axes", "process_group", "_missing_group")


def _insist_on_forward(layer: nn.Module, arguments: Any) -> None:
    """A transformer layer's fast path skips its norms, unless one has a hook."""


class _WithheldEps:
    """Can be compared, as a transformer layer does with its norms', and no more."""

    def __init__(self, layer: Fused) -> None:
        self._value = layer._eps
        self._explanation = _explain_withheld_eps(layer)

    def __eq__(self, other: object) -> bool:
        return bool(other == self._value)

    def __ne__(self, other: object) -> bool:
        return bool(other != self._value)

    def __repr__(self) -> str:
        return repr(self._value)

    def _refuse(self, *operands: object) -> Any:
        raise RuntimeError(self._explanation)

    __float__ = __add__ = __radd__ = _refuse


class _RowNorm(Splittable, Fused):
    axes: Sequence[int] | int | None = None

    def __init__(
        self, *args: Any, axes: Sequence[int] | int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.axes = axes

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "axes" and value is not None:
            value = checks.integers("axes", value)
        super().__setattr__(name, value)
        if name in _OWN_SETTINGS:
            self._update_hook()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._update_hook()

    def _find_option(self) -> str | None:
        return super()._find_option() if self.axes is None else "axes"

    def _update_hook(self) -> None:
        # A handle's number could be that of another hook in an unpickled layer.
        if any(getattr(self, each) is not None for each in _OWN_SETTINGS):
            self._forward_pre_hooks["activation"] = _insist_on_forward
        else:
            self._forward_pre_hooks.pop("activation", None)

    def _withhold_eps(self) -> Any:
        return _WithheldEps(self)

    def extra_repr(self) -> str:
        suffix = "" if self.axes is None else f", axes={self.axes}"
        return f"{super().extra_repr()}{suffix}"


class LayerNorm(_RowNorm, nn.LayerNorm):
    """`torch.nn.LayerNorm`, with `activation=` and a residual.

    It also takes `axes`, `process_group`, `name` and `timeout`, as
    `functional.layer_norm` does.
    """

    _op = "layer_norm"

    def forward(self, input: Tensor, residual: Tensor | None = None) -> Tensor:
        if residual is None and self._stands_aside(input):
            return super().forward(input)
        return self._normalize(input, residual, self.activation)

    def _normalize(
        self, input: Tensor, residual: Tensor | None, activation: Activation | None
    ) -> Tensor:
        return normalize_rows(
            "layer_norm", input, self.normalized_shape, self.weight, self.bias,
            self._eps, residual, activation, self.axes, self._find_peers(),
        )  # fmt: skip

    def _describe(self) -> str:
        return "LayerNorm"


class RMSNorm(_RowNorm, nn.RMSNorm):
    """`torch.nn.RMSNorm`, with a residual and the other options of `LayerNorm`."""

    _op = "rms_norm"

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if residual is None and self._stands_aside(x):
            return super().forward(x)
        return self._normalize(x, residual, self.activation)

    def _normalize(
        self, input: Tensor, residual: Tensor | None, activation: Activation | None
    ) -> Tensor:
        return normalize_rows(
            "rms_norm", input, self.normalized_shape, self.weight, None, self._eps,
            residual, activation, self.axes, self._find_peers(),
        )  # fmt: skip

    def _describe(self) -> str:
        return "RMSNorm"
