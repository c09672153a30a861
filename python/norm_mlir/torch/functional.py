"""`torch.nn.functional`'s norms, with their own signatures and the fused options.

Each returns activation(norm(input) + residual), rounded once to the type of `input`.
`residual` has the shape of `input`, and `activation` is "relu" or "silu".
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _checks
from .._ops import Activation
from . import _formulas
from ._autograd import normalize, normalize_openly
from ._calls import INFERENCE, Options, Peers

__all__ = [
    "batch_norm",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "rms_norm",
    "sync_batch_norm",
]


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
    shape = _get_shape(input)
    if len(shape) < 2:
        # PyTorch lets this one through, though it has no axis of channels.
        if shape == (0,):
            return input.clone() if residual is None else input + residual
        raise _too_few_axes(shape)
    inputs = (input, weight, bias, residual, mask)
    if not training:
        return _infer(inputs, running_mean, running_var, eps, activation)
    if shape[0] == 1 and math.prod(shape[2:]) == 1:
        raise ValueError(
            "Expected more than 1 value per channel when training, but input has shape "
            f"{tuple(input.shape)}; use a larger batch, or the running statistics"
        )
    options = _make_options("batch_norm", 1, 0, eps, activation)
    return _train(options, inputs, running_mean, running_var, momentum, None)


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
    distributed = torch.distributed
    if training and distributed.is_available() and distributed.is_initialized():
        group = distributed.group.WORLD if process_group is None else process_group
        if distributed.get_world_size(group) != 1:
            _count_channels(input)
            options = _make_options("sync_batch_norm", 1, 0, eps, activation)
            inputs = (input, weight, bias, residual, mask)
            peers = (group, name, timeout)
            return _train(options, inputs, running_mean, running_var, momentum, peers)
    given = (input, running_mean, running_var, weight, bias, training, momentum, eps)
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
    _count_channels(input)
    if not isinstance(num_groups, torch.SymInt):
        num_groups = _checks.integer("num_groups", num_groups)
    options = _make_options("group_norm", 1, num_groups, eps, activation)
    return normalize(options, (_autocast(input), weight, bias, residual, None))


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
    """Normalizes each channel of each sample, or else by the running statistics."""
    channels = _count_channels(input)
    inputs = (input, weight, bias, residual, None)
    if not use_input_stats:
        return _infer(inputs, running_mean, running_var, eps, activation)
    count = math.prod(input.shape[2:])
    if count == 1:
        raise ValueError(
            "Expected more than 1 spatial element when training, but input has shape "
            f"{tuple(input.shape)}; use a larger image, or the running statistics"
        )
    options = _make_options("group_norm", 1, max(channels, 1), eps, activation)
    if not _has_running(running_mean, running_var):
        return normalize(options, inputs)

    for name, each in (("running_mean", running_mean), ("running_var", running_var)):
        _check_shape(name, each, (channels,), "one value for each channel")
    factor = _checks.real("momentum", momentum)
    y, mean, var, *_ = normalize_openly(options, inputs, [], None)
    if input.numel() != 0:
        batch = (mean.mean(0), var.mean(0), mean.new_full((), count))
        _formulas.update_running((running_mean, running_var), batch, factor)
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
    """Normalizes over the last axes, whose sizes are `normalized_shape`."""
    axis = _find_first_axis(input, normalized_shape)
    options = _make_options("layer_norm", axis, 0, eps, activation)
    return normalize(options, (_autocast(input), weight, bias, residual, None))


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
    axis = _find_first_axis(input, normalized_shape)
    if eps is None:
        eps = 2.0**-52 if input.dtype == torch.float64 else 2.0**-23
    options = _make_options("rms_norm", axis, 0, eps, activation)
    return normalize(options, (_autocast(input), weight, None, residual, None))


def _make_options(
    op: str, axis: int, groups: int, eps: float, activation: str | None
) -> Options:
    if activation is not None or type(eps) is not float or not 0 <= eps < math.inf:
        eps, _, activation = _checks.norm_options(eps, "add", activation)
    return op, (axis,), groups, eps, "add", activation


def _train(
    options: Options,
    inputs: Any,
    mean: Tensor | None,
    var: Tensor | None,
    momentum: float | Tensor,
    peers: Peers,
) -> Tensor:
    if options[3] == 0:
        raise ValueError("eps must be positive during training, not 0")
    if not _has_running(mean, var):
        return normalize(options, inputs, peers=peers)
    if type(momentum) is not float and not isinstance(momentum, Tensor):
        momentum = _checks.real("momentum", momentum)
    return normalize(options, inputs, mean, var, momentum, peers)


def _infer(
    inputs: Any,
    mean: Tensor | None,
    var: Tensor | None,
    eps: float,
    activation: str | None,
) -> Tensor:
    x, weight, bias, residual, mask = inputs
    if not _has_running(mean, var):
        raise ValueError(
            "evaluation needs running_mean and running_var, but they are None; "
            "pass them, or normalize by the input's own statistics"
        )
    options = _make_options(INFERENCE, 1, 0, eps, activation)
    if mask is None:
        return normalize(options, inputs, mean, var)

    # The inference op has no mask, since its statistics need none.
    _check_shape("mask", mask, (x.shape[0], *x.shape[2:]), "as input without axis 1")
    keep = mask.unsqueeze(1)
    inputs = (x.where(keep, 0), weight, bias, None, None)
    y = normalize((*options[:5], None), inputs, mean, var).where(keep, 0)
    y = y if residual is None else (y + residual).to(y.dtype)
    return _formulas.activate(activation, y)


def _has_running(mean: Tensor | None, var: Tensor | None) -> bool:
    if (mean is None) != (var is None):
        raise ValueError(
            "only one of running_mean and running_var is None; pass both or neither"
        )
    return mean is not None


def _get_shape(input: Tensor) -> Any:
    if not isinstance(input, Tensor):
        raise TypeError(f"input must be a PyTorch tensor, not {type(input).__name__}")
    return input.shape


def _count_channels(input: Tensor) -> Any:
    shape = _get_shape(input)
    if len(shape) < 2:
        raise _too_few_axes(shape)
    return shape[1]


def _too_few_axes(shape: Sequence[int]) -> ValueError:
    return ValueError(
        f"input has shape {tuple(shape)}, but needs at least 2 axes, "
        "the samples and the channels"
    )


def _check_shape(name: str, tensor: Tensor, shape: Any, reason: str) -> None:
    if tensor.shape != shape:
        raise ValueError(
            f"{name} has shape {tuple(tensor.shape)}, but must have shape {shape}, "
            f"{reason}"
        )


def _find_first_axis(input: Tensor, normalized_shape: Sequence[int]) -> int:
    shape, sizes = tuple(_get_shape(input)), tuple(normalized_shape)
    if not sizes or shape[-len(sizes) :] != sizes:
        raise ValueError(
            f"normalized_shape is {sizes}, but must be the sizes of one or more last "
            f"axes of input, whose shape is {shape}"
        )
    return -len(sizes)


def _autocast(input: Tensor) -> Tensor:
    """On a GPU, autocast runs group, layer and RMS norm in float32."""
    if (
        input.is_cuda
        and input.element_size() == 2
        and torch.is_autocast_enabled("cuda")
    ):
        return input.float()
    return input
