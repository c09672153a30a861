"""`torch.nn.functional`'s norms, with their own signatures and the fused options.

Each returns activation(norm(input) + residual), rounded once to the type of `input`.
`residual` has the shape of `input`, and `activation` is "relu" or "silu".
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._dispatch import checks
from .._dispatch.calls import Activation, Call, Peers, make_call
from .._ir.programs import INFERENCE
from .._ops import update_running
from . import _arguments, _formulas
from ._calls import PYTORCH, BatchNormArguments, as_tensor
from ._modes import is_plain
from ._routes import normalize

__all__ = [
    "batch_norm",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "rms_norm",
    "sync_batch_norm",
]

# What autocast runs in float32 on a GPU, which depends on PyTorch's version.
_WIDENED = tuple(
    op
    for op in ("group_norm", "layer_norm", "rms_norm")
    if torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{op}", "AutocastCUDA")
)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
    activation: Activation | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """Normalizes each channel over the batch, or else by the running statistics.

    Args:
        momentum: May be a tensor of no axes, on the device of `input`.
        mask: A bool tensor shaped like `input` without axis 1, true where data counts.
            Elsewhere the norm gives 0.

    >>> x = torch.tensor([[1.0, 10.0], [3.0, 50.0]])
    >>> mean, var = torch.zeros(2), torch.ones(2)
    >>> batch_norm(x, mean, var, training=True, momentum=0.5, activation="relu")
    tensor([[0.0000, 0.0000],
            [1.0000, 1.0000]])
    >>> mean
    tensor([ 1., 15.])
    """
    # PyTorch lets this one through, though it has no axis of channels.
    if getattr(input, "ndim", None) == 1 and _get_shape(input) == (0,):
        return input.clone() if residual is None else input + residual
    if not training:
        call = make_call(
            INFERENCE, 1, input, weight, bias, residual, activation, eps, mask=mask,
            mean=running_mean, var=running_var, caller=PYTORCH,
        )  # fmt: skip
        return _infer(call)
    factor = None if running_mean is None else _read_momentum(momentum)
    call = make_call(
        "batch_norm", 1, input, weight, bias, residual, activation, eps, mask=mask,
        running_mean=running_mean, running_var=running_var, factor=factor,
        caller=PYTORCH,
    )  # fmt: skip
    return normalize(call)


def sync_batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
    activation: Activation | None = None,
    mask: Tensor | None = None,
    process_group: Any = None,
    name: str | None = None,
    timeout: float | None = None,
) -> Tensor:
    """`batch_norm` of all ranks' inputs, joined. Alone, or in evaluation, it is that.

    Args:
        process_group: By default, all ranks.
        name, timeout: As for `norm_mlir.sync_batch_norm`.
    """
    given = BatchNormArguments(
        input, running_mean, running_var, weight, bias, training, momentum, eps
    )
    peers = Peers(process_group, name, timeout)
    return _synchronize(given, peers, residual, activation, mask)


def _synchronize(
    given: BatchNormArguments,
    peers: Peers,
    residual: Tensor | None = None,
    activation: Activation | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    input, mean, var, weight, bias, training, momentum, eps = given
    distributed = torch.distributed
    if training and distributed.is_available() and distributed.is_initialized():
        group = distributed.group.WORLD if peers.comm is None else peers.comm
        if distributed.get_world_size(group) != 1:
            factor = None if mean is None else _read_momentum(momentum)
            peers = Peers(group, peers.name, peers.timeout, peers.token)
            call = make_call(
                "sync_batch_norm", 1, input, weight, bias, residual, activation, eps,
                mask=mask, running_mean=mean, running_var=var, factor=factor,
                peers=peers, caller=PYTORCH,
            )  # fmt: skip
            return normalize(call)
    return batch_norm(*given, residual=residual, activation=activation, mask=mask)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
    activation: Activation | None = None,
) -> Tensor:
    """Normalizes each group of adjacent channels of each sample."""
    if type(num_groups) is not int and not isinstance(num_groups, torch.SymInt):
        num_groups = checks.integer("num_groups", num_groups)
    if getattr(input, "is_cuda", False):
        input = _autocast("group_norm", input)
    call = make_call(
        "group_norm", 1, input, weight, bias, residual, activation, eps,
        groups=num_groups, caller=PYTORCH,
    )  # fmt: skip
    return normalize(call)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
    activation: Activation | None = None,
) -> Tensor:
    """Normalizes each channel of each sample, or else by the running statistics.

    The result is contiguous, as PyTorch's is. `group_norm` with a group for each
    channel computes the same, and keeps a channels-last layout.
    """
    channels = _arguments.count_channels(_get_shape(input))
    if input.layout == torch.strided:
        input = input.contiguous()
    if not use_input_stats:
        call = make_call(
            INFERENCE, 1, input, weight, bias, residual, activation, eps,
            mean=running_mean, var=running_var, caller=PYTORCH,
        )  # fmt: skip
        return _infer(call)
    count = math.prod(input.shape[2:])
    if count == 1:
        raise ValueError(
            "Expected more than 1 spatial element when training, but input has shape "
            f"{tuple(input.shape)}; use a larger image, or the running statistics"
        )
    call = make_call(
        "group_norm", 1, input, weight, bias, residual, activation, eps,
        groups=max(channels, 1), caller=PYTORCH,
    )  # fmt: skip
    if not _arguments.has_running(input, running_mean, running_var):
        return normalize(call)

    factor = checks.real("momentum", momentum)
    statistics: list[Any] = []
    y = normalize(call, statistics)
    if input.numel() != 0:
        _update_by_samples((running_mean, running_var), statistics, count, factor)
    return y


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
    activation: Activation | None = None,
) -> Tensor:
    """Normalizes over the last axes, whose sizes are `normalized_shape`.

    A nested tensor goes to PyTorch's own function, here and in `rms_norm`.
    """
    if getattr(input, "is_nested", False):
        y = torch.nn.functional.layer_norm(input, normalized_shape, weight, bias, eps)
        return _finish(y, residual, activation)
    axis = _find_first_axis(input, normalized_shape)
    if getattr(input, "is_cuda", False):
        input = _autocast("layer_norm", input)
    call = make_call(
        "layer_norm", axis, input, weight, bias, residual, activation, eps,
        caller=PYTORCH,
    )  # fmt: skip
    return normalize(call)


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    residual: Tensor | None = None,
    activation: Activation | None = None,
) -> Tensor:
    """Divides by the root mean square over the last axes.

    By default, `eps` is the machine epsilon of the statistics' type.
    """
    if getattr(input, "is_nested", False):
        y = torch.nn.functional.rms_norm(input, normalized_shape, weight, eps)
        return _finish(y, residual, activation)
    axis = _find_first_axis(input, normalized_shape)
    if eps is None:
        eps = 2.0**-52 if input.dtype == torch.float64 else 2.0**-23
    if getattr(input, "is_cuda", False):
        input = _autocast("rms_norm", input)
    call = make_call(
        "rms_norm", axis, input, weight, None, residual, activation, eps,
        caller=PYTORCH,
    )  # fmt: skip
    return normalize(call)


def _get_shape(input: Tensor) -> Any:
    if not isinstance(input, Tensor) or input.is_nested:
        _arguments.check_kind("input", input)
    return input.shape


def _read_momentum(momentum: float | Tensor) -> float | Tensor:
    if type(momentum) is float or isinstance(momentum, Tensor):
        return momentum
    return checks.real("momentum", momentum)


def _update_by_samples(
    running: tuple[Tensor, Tensor], statistics: list[Any], count: int, factor: float
) -> None:
    """Moves the running statistics towards the average of the samples' own."""
    mean, var = (as_tensor(each).mean(0) for each in statistics[:2])
    if is_plain(mean, *running) and 0 <= factor <= 1:
        batch = {"mean": mean, "var": var, "count": count}
        update_running(*running, **batch, factor=factor, in_place=True)
    else:
        _formulas.update_running(running, (mean, var, mean.new_full((), count)), factor)


def _infer(call: Call) -> Tensor:
    mean, var = call.mean, call.var
    if torch.is_grad_enabled() and (
        getattr(mean, "requires_grad", False) or getattr(var, "requires_grad", False)
    ):
        raise ValueError(
            "running_mean or running_var requires gradients, but a norm gives them "
            "none; detach them"
        )
    if call.mask is None:
        return normalize(call)

    # The inference op has no mask, since its statistics need none.
    _arguments.check(call)
    keep = call.mask.unsqueeze(1)
    x = call.x.where(keep, 0)
    plain = make_call(
        INFERENCE, 1, x, call.scale, call.bias, eps=call.eps, mean=mean, var=var,
        caller=PYTORCH,
    )  # fmt: skip
    return _finish(normalize(plain).where(keep, 0), call.residual, call.activation)


def _finish(y: Tensor, residual: Tensor | None, activation: str | None) -> Tensor:
    """The fused options, where no kernel takes them."""
    checks.choice("activation", activation, checks.ACTIVATIONS)
    y = y if residual is None else (y + residual).to(y.dtype)
    return _formulas.activate(activation, y)


def _find_first_axis(input: Tensor, normalized_shape: Sequence[int]) -> int:
    shape = tuple(_get_shape(input))
    try:
        sizes = tuple(normalized_shape)
    except TypeError:
        raise TypeError(
            f"normalized_shape must be a sequence of sizes, not {normalized_shape!r}"
        ) from None
    if not sizes or shape[-len(sizes) :] != sizes:
        raise ValueError(
            f"normalized_shape is {sizes}, but must be the sizes of one or more last "
            f"axes of input, whose shape is {shape}"
        )
    return -len(sizes)


def _autocast(op: str, input: Tensor) -> Tensor:
    """For an input on a GPU."""
    is_widened = op in _WIDENED and torch.is_autocast_enabled("cuda")
    return input.float() if is_widened and input.element_size() == 2 else input
