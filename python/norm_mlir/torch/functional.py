"""`torch.nn.functional`'s norms, with their own signatures and the fused options.

Each returns activation(norm(input) + residual), rounded once to the type of `input`.
`residual` has the shape of `input`. `activation` is "relu", "relu6", "leaky_relu",
"hardswish", "silu", "gelu" or "gelu_tanh".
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
from . import _activations, _arguments, _formulas
from ._calls import PYTORCH, BatchNormArguments, as_tensor
from ._modes import is_plain
from ._peers import find_peers
from ._routes import normalize
from ._rows import normalize_rows

__all__ = [
    "add_layer_norm",
    "add_rms_norm",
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
    # PyTorch lets this one through, though it has no axis of channels.
    if getattr(input, "ndim", None) == 1 and _arguments.get_shape(input) == (0,):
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
    process_group: Any = None,
    comm: Any = None,
    name: str | None = None,
    timeout: float | None = None,
) -> Tensor:
    """Normalizes each group of adjacent channels of each sample.

    Args:
        weight, bias: A value for each channel, or else a tensor with as many axes as
            `input` that broadcasts against it.
        process_group: Ranks that have the same samples and channels, and each a piece
            of the other axes. By default this rank is alone.
        comm: Another name for `process_group`.
        name, timeout: As for `norm_mlir.sync_batch_norm`.
    """
    peers = find_peers(process_group, comm, name, timeout)
    return _group_norm(
        input, num_groups, weight, bias, eps, residual, activation, peers
    )


def _group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    residual: Tensor | None,
    activation: Activation | None,
    peers: Peers | None,
) -> Tensor:
    if type(num_groups) is not int and not isinstance(num_groups, torch.SymInt):
        num_groups = checks.integer("num_groups", num_groups)
    if getattr(input, "is_cuda", False) and _arguments.is_widened("group_norm", input):
        input = input.float()
    call = make_call(
        "group_norm", 1, input, weight, bias, residual, activation, eps,
        groups=num_groups, peers=peers, caller=PYTORCH,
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
    channels = _arguments.count_channels(_arguments.get_shape(input))
    _arguments.check_per_channel(input, weight=weight, bias=bias)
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
    axes: Sequence[int] | int | None = None,
    process_group: Any = None,
    comm: Any = None,
    name: str | None = None,
    timeout: float | None = None,
) -> Tensor:
    """Normalizes over the last axes, whose sizes are `normalized_shape`.

    A nested tensor goes to PyTorch's own function, here and in `rms_norm`.

    Args:
        weight, bias: Of `normalized_shape`, or else of a shape that broadcasts against
            `input`. Unless the normalized axes are the last, that has all its axes.
        axes: Others to normalize over. `normalized_shape` has their sizes, in the order
            in which `input` has them. A channels-last input gives such a result.
        process_group: Ranks that each hold a piece of the normalized axes, which is
            what `normalized_shape` describes. By default this rank is alone.
        comm, name, timeout: As for `group_norm`.
    """
    return normalize_rows(
        "layer_norm", input, normalized_shape, weight, bias, eps, residual, activation,
        axes, find_peers(process_group, comm, name, timeout),
    )  # fmt: skip


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    activation: Activation | None = None,
    axes: Sequence[int] | int | None = None,
    process_group: Any = None,
    comm: Any = None,
    name: str | None = None,
    timeout: float | None = None,
) -> Tensor:
    """Divides by the root mean square. The options are those of `layer_norm`.

    By default, `eps` is the machine epsilon of the statistics' type.

    >>> rms_norm(torch.tensor([[1.0, 0.0], [-1.0, 2.0]]), (2,), axes=0)
    tensor([[ 1.0000,  0.0000],
            [-1.0000,  1.4142]])
    """
    return normalize_rows(
        "rms_norm", input, normalized_shape, weight, bias, eps, residual, activation,
        axes, find_peers(process_group, comm, name, timeout),
    )  # fmt: skip


def add_layer_norm(
    input: Tensor,
    skip: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
    activation: Activation | None = None,
    axes: Sequence[int] | int | None = None,
    process_group: Any = None,
    comm: Any = None,
    name: str | None = None,
    timeout: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`layer_norm` of the sum `input + skip`, and that sum, from one kernel.

    Both have the dtype that PyTorch gives the sum.

    >>> add_layer_norm(torch.tensor([0.0, 30.0]), torch.tensor([10.0, 20.0]), (2,))
    (tensor([-1.,  1.]), tensor([10., 50.]))
    """
    _arguments.check_kind("skip", skip)
    y, total = normalize_rows(
        "layer_norm", input, normalized_shape, weight, bias, eps, residual, activation,
        axes, find_peers(process_group, comm, name, timeout), skip,
    )  # fmt: skip
    return y, total


def add_rms_norm(
    input: Tensor,
    skip: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
    *,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    activation: Activation | None = None,
    axes: Sequence[int] | int | None = None,
    process_group: Any = None,
    comm: Any = None,
    name: str | None = None,
    timeout: float | None = None,
) -> tuple[Tensor, Tensor]:
    """As `add_layer_norm`, with `rms_norm`."""
    _arguments.check_kind("skip", skip)
    y, total = normalize_rows(
        "rms_norm", input, normalized_shape, weight, bias, eps, residual, activation,
        axes, find_peers(process_group, comm, name, timeout), skip,
    )  # fmt: skip
    return y, total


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
    y = normalize(plain).where(keep, 0)
    return _activations.finish(y, call.residual, call.activation)
