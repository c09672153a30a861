"""The ops."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ._dispatch import checks
from ._dispatch.arrays import Array
from ._dispatch.calls import UPDATE, Activation, EpsMode, Peers, make_call, make_peers
from ._dispatch.devices import Target
from ._dispatch.execution import execute
from ._ir.programs import INFERENCE

# Skips the Python frames of a named tuple's own constructors.
_name_results = tuple.__new__
_NO_SKIP = "skip must be a NumPy array or a PyTorch tensor, not NoneType"


class BatchNormResult(NamedTuple):
    """The normalized data, and the statistics behind it."""

    y: Array
    mean: Array
    var: Array
    """The biased variance."""
    count: Array
    """The number of values behind each statistic, as an int64 array of no axes."""


class GroupNormResult(NamedTuple):
    """The normalized data, and statistics of the shape (samples, groups)."""

    y: Array
    mean: Array
    var: Array
    """The biased variance."""


class LayerNormResult(NamedTuple):
    """The normalized data, and statistics with the shape of its other axes."""

    y: Array
    mean: Array
    var: Array
    """The biased variance."""


class RMSNormResult(NamedTuple):
    """The normalized data, and a statistic with the shape of its other axes."""

    y: Array
    mean_square: Array


class AddLayerNormResult(NamedTuple):
    """The normalized sum, the sum itself, and its statistics."""

    y: Array
    sum: Array
    mean: Array
    var: Array
    """The biased variance."""


class AddRMSNormResult(NamedTuple):
    """The normalized sum, the sum itself, and its statistic."""

    y: Array
    sum: Array
    mean_square: Array


class RunningStatistics(NamedTuple):
    """The running mean and variance after an update."""

    mean: Array
    var: Array


def batch_norm(
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    feature_axes: int | Sequence[int] = 1,
    mask: Array | None = None,
    eps: float = 1e-5,
    eps_mode: EpsMode = "add",
    residual: Array | None = None,
    activation: Activation | None = None,
    out: Array | None = None,
    target: Target | None = None,
) -> BatchNormResult:
    """Normalizes a batch by its own mean and variance.

    y = activation((x - mean) * r * scale + bias + residual), rounded once.

    Args:
        x: A NumPy array or PyTorch tensor of float16, bfloat16, float32 or float64.
            y has its kind, dtype, layout and device. The statistics are float32, or
            float64 for float64 data.
        scale, bias: Arrays with the shape of the feature axes, of any of those dtypes.
        feature_axes: There is one statistic for each index of these axes, taken over
            all the others. The statistics' axes keep the order that they have in x.
        mask: A bool array with the shape of the other axes, true where data counts.
            Elsewhere x may hold anything, and the norm gives 0.
        eps, eps_mode: r is 1 / sqrt(var + eps) in the mode "add", and
            1 / sqrt(max(var, eps)) in the mode "max".
        residual: An array with the shape of x.
        activation: "relu", "relu6", "leaky_relu" (with the slope 0.01), "hardswish",
            "silu", "gelu" or "gelu_tanh".
        out: Receives y, and has the shape and dtype of x. It may be x.
        target: "cpu", "cuda" or "cuda-sim". The default is the device of x.

    >>> x = np.array([[1.0, 10.0], [3.0, 50.0]])
    >>> y, mean, var, count = batch_norm(x, eps=0)
    >>> y
    array([[-1., -1.],
           [ 1.,  1.]])
    >>> mean.tolist(), var.tolist(), int(count)
    ([2.0, 30.0], [1.0, 400.0], 2)
    >>> batch_norm(x, eps=0, activation="relu", out=x).y is x
    True
    >>> x
    array([[0., 0.],
           [1., 1.]])
    """
    call = make_call(
        "batch_norm", feature_axes, x, scale, bias, residual, activation, eps, eps_mode,
        out, target, mask,
    )  # fmt: skip
    return _name_results(BatchNormResult, execute(call))


def sync_batch_norm(
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    comm: Any,
    name: str | None = None,
    timeout: float | None = None,
    feature_axes: int | Sequence[int] = 1,
    mask: Array | None = None,
    eps: float = 1e-5,
    eps_mode: EpsMode = "add",
    residual: Array | None = None,
    activation: Activation | None = None,
    out: Array | None = None,
    target: Target | None = None,
) -> BatchNormResult:
    """Gives each rank its part of `batch_norm` of all ranks' data, joined.

    Ranks may hold different amounts of data, or none. They all get the same mean,
    variance and count. The other arguments are those of `batch_norm`.

    Args:
        comm: An mpi4py communicator or a torch.distributed process group. All its
            ranks must make the same calls in the same order.
        name: Tells this layer from the others, and must be alike on all ranks.
            Errors quote it. Calls without one count as one layer.
        timeout: The seconds to wait for the other ranks. By default that is the
            process group's own timeout, or 600 with MPI.

    Raises:
        RuntimeError: A rank is late, or the ranks differ in their layer, its
            direction, or the shape or type of its statistics.

    >>> from mpi4py import MPI
    >>> x = np.array([[1.0], [2.0], [3.0], [6.0]])
    >>> result = sync_batch_norm(x, comm=MPI.COMM_SELF, name="stem")
    >>> result.mean.tolist(), result.var.tolist()
    ([3.0], [3.5])
    """
    call = make_call(
        "sync_batch_norm", feature_axes, x, scale, bias, residual, activation, eps,
        eps_mode, out, target, mask, peers=Peers(comm, name, timeout),
    )  # fmt: skip
    return _name_results(BatchNormResult, execute(call))


def batch_norm_inference(
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    mean: Array,
    var: Array,
    feature_axes: int | Sequence[int] = 1,
    eps: float = 1e-5,
    eps_mode: EpsMode = "add",
    residual: Array | None = None,
    activation: Activation | None = None,
    out: Array | None = None,
    target: Target | None = None,
) -> Array:
    """Normalizes a batch by a given mean and variance, and returns y.

    `mean` and `var` have the shape of the feature axes. The other arguments are those
    of `batch_norm`.

    >>> x = np.array([[3.0], [9.0]])
    >>> batch_norm_inference(x, mean=np.array([5.0]), var=np.array([4.0]), eps=0)
    array([[-1.],
           [ 2.]])
    """
    call = make_call(
        INFERENCE, feature_axes, x, scale, bias, residual, activation, eps, eps_mode,
        out, target, mean=mean, var=var,
    )  # fmt: skip
    return execute(call)[0]


def group_norm(
    x: Array,
    groups: int,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    channel_axis: int = 1,
    comm: Any = None,
    name: str | None = None,
    timeout: float | None = None,
    eps: float = 1e-5,
    eps_mode: EpsMode = "add",
    residual: Array | None = None,
    activation: Activation | None = None,
    out: Array | None = None,
    target: Target | None = None,
) -> GroupNormResult:
    """Normalizes each group of adjacent channels of each sample.

    Axis 0 numbers the samples, and `groups` divides the size of `channel_axis`. The
    other arguments are those of `batch_norm`.

    Args:
        scale, bias: Each has one value per channel, or else has as many axes as x and
            broadcasts to its shape.
        comm, name, timeout: As in `sync_batch_norm`. Each rank holds a piece of every
            group of every sample, such as some rows of the images.

    >>> y, mean, var = group_norm(np.array([[1.0, 3.0, 10.0, 50.0]]), 2, eps=0)
    >>> y
    array([[-1.,  1., -1.,  1.]])
    >>> mean
    array([[ 2., 30.]])
    """
    groups = groups if type(groups) is int else checks.integer("groups", groups)
    call = make_call(
        "group_norm", channel_axis, x, scale, bias, residual, activation, eps, eps_mode,
        out, target, groups=groups,
        peers=make_peers(comm, name, timeout),
    )  # fmt: skip
    return _name_results(GroupNormResult, execute(call))


def layer_norm(
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    first_axis: int | None = None,
    axes: int | Sequence[int] | None = None,
    comm: Any = None,
    name: str | None = None,
    timeout: float | None = None,
    eps: float = 1e-5,
    eps_mode: EpsMode = "add",
    residual: Array | None = None,
    activation: Activation | None = None,
    out: Array | None = None,
    target: Target | None = None,
) -> LayerNormResult:
    """Normalizes over some axes, by default the last.

    The other arguments are those of `batch_norm`.

    Args:
        first_axis: Normalizes over the axes from this one on.
        axes: Normalizes over these instead. The statistics have the shape of the rest.
        scale, bias: Each has the shape of the normalized axes, or else broadcasts to
            the shape of x. Unless those axes are the last, it then needs as many as x.
        comm, name, timeout: As in `sync_batch_norm`. Each rank holds a piece of the
            normalized axes, and the scale and bias of that piece.

    >>> x = np.array([[1.0, 3.0], [11.0, 53.0]])
    >>> y, mean, var = layer_norm(x, eps=0)
    >>> y.tolist(), mean.tolist()
    ([[-1.0, 1.0], [-1.0, 1.0]], [2.0, 32.0])
    >>> layer_norm(x, axes=0).mean.tolist()
    [6.0, 28.0]
    >>> layer_norm(x, np.array([[1.0], [5.0]]), eps=0).y.tolist()
    [[-1.0, 1.0], [-5.0, 5.0]]
    """
    call = make_call(
        "layer_norm", checks.row_axes(first_axis, axes), x, scale, bias, residual,
        activation, eps, eps_mode, out, target,
        peers=make_peers(comm, name, timeout),
    )  # fmt: skip
    return _name_results(LayerNormResult, execute(call))


def rms_norm(
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    first_axis: int | None = None,
    axes: int | Sequence[int] | None = None,
    comm: Any = None,
    name: str | None = None,
    timeout: float | None = None,
    eps: float = 1e-5,
    eps_mode: EpsMode = "add",
    residual: Array | None = None,
    activation: Activation | None = None,
    out: Array | None = None,
    target: Target | None = None,
) -> RMSNormResult:
    """Is `layer_norm` with the mean taken as 0.

    >>> y, mean_square = rms_norm(np.array([[0.0, 0.0, 0.0, 8.0]]), eps=0)
    >>> y.tolist(), mean_square.tolist()
    ([[0.0, 0.0, 0.0, 2.0]], [16.0])
    """
    call = make_call(
        "rms_norm", checks.row_axes(first_axis, axes), x, scale, bias, residual,
        activation, eps, eps_mode, out, target,
        peers=make_peers(comm, name, timeout),
    )  # fmt: skip
    return _name_results(RMSNormResult, execute(call))


def add_layer_norm(
    x: Array,
    skip: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    first_axis: int | None = None,
    axes: int | Sequence[int] | None = None,
    comm: Any = None,
    name: str | None = None,
    timeout: float | None = None,
    eps: float = 1e-5,
    eps_mode: EpsMode = "add",
    activation: Activation | None = None,
    out: Array | None = None,
    sum_out: Array | None = None,
    target: Target | None = None,
) -> AddLayerNormResult:
    """Gives sum = x + skip and `layer_norm` of that, from one kernel.

    The sum is rounded to the narrowest dtype that holds both of its terms' dtypes, and
    then normalized. y has that dtype too. See `layer_norm` for the other arguments.

    Args:
        skip: An array with the shape of x.
        sum_out: Receives the sum. Like `out`, it may be x or skip.

    >>> x, stream = np.array([[1.0, 2.0]]), np.array([[0.0, 5.0]])
    >>> add_layer_norm(x, stream, eps=0, sum_out=stream).y.tolist(), stream.tolist()
    ([[-1.0, 1.0]], [[1.0, 7.0]])
    """
    if skip is None:
        raise TypeError(_NO_SKIP)
    call = make_call(
        "layer_norm", checks.row_axes(first_axis, axes), x, scale, bias, None,
        activation, eps, eps_mode, out, target, skip=skip, sum_out=sum_out,
        peers=make_peers(comm, name, timeout),
    )  # fmt: skip
    return _name_results(AddLayerNormResult, execute(call))


def add_rms_norm(
    x: Array,
    skip: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    first_axis: int | None = None,
    axes: int | Sequence[int] | None = None,
    comm: Any = None,
    name: str | None = None,
    timeout: float | None = None,
    eps: float = 1e-5,
    eps_mode: EpsMode = "add",
    activation: Activation | None = None,
    out: Array | None = None,
    sum_out: Array | None = None,
    target: Target | None = None,
) -> AddRMSNormResult:
    """Is `add_layer_norm` with the mean taken as 0.

    >>> y, sum, _ = add_rms_norm(np.array([1.0, -1.0]), np.array([2.0, -2.0]), eps=0)
    >>> y.tolist(), sum.tolist()
    ([1.0, -1.0], [3.0, -3.0])
    """
    if skip is None:
        raise TypeError(_NO_SKIP)
    call = make_call(
        "rms_norm", checks.row_axes(first_axis, axes), x, scale, bias, None,
        activation, eps, eps_mode, out, target, skip=skip, sum_out=sum_out,
        peers=make_peers(comm, name, timeout),
    )  # fmt: skip
    return _name_results(AddRMSNormResult, execute(call))


def update_running(
    running_mean: Array,
    running_var: Array,
    *,
    mean: Array,
    var: Array,
    count: int | Array,
    factor: float | Array,
    unbiased: bool = True,
    in_place: bool = False,
    target: Target | None = None,
) -> RunningStatistics:
    """Moves running statistics towards those of a batch.

    Each becomes (1 - factor) * running + factor * batch, in its own dtype. If `count`
    is 0, they stay as they are.

    Args:
        mean, var, count: The batch's statistics, as `batch_norm` returns them.
        factor: The weight of the batch, from 0 to 1. Like `count` it is a number or an
            array of one element, and a GPU is not asked for its value.
        unbiased: First multiplies `var` by count / max(count - 1, 1).
        in_place: Overwrites and returns `running_mean` and `running_var`.

    >>> _, mean, var, count = batch_norm(np.array([[1.0], [3.0]]))
    >>> update_running(
    ...     np.zeros(1), np.ones(1), mean=mean, var=var, count=count, factor=0.25
    ... )
    RunningStatistics(mean=array([0.5]), var=array([1.25]))
    """
    if type(count) is not int:
        count = checks.one_element("count", count)
    if type(count) is int or not getattr(count, "is_cuda", False):
        count = np.array(checks.count(count), np.int64)
    if type(factor) is not float:
        factor = checks.one_element("factor", factor)
        if not getattr(factor, "is_cuda", False):
            factor = checks.real("factor", factor)
    if type(factor) is float and not 0 <= factor <= 1:
        raise ValueError(f"factor must be from 0 to 1, not {factor}")
    flags: tuple[str, ...] = ("unbiased",) if unbiased else ()
    flags += ("in_place",) if in_place else ()
    call = make_call(
        UPDATE, running_mean=running_mean, running_var=running_var, mean=mean, var=var,
        count=count, factor=factor, flags=flags, target=target,
    )  # fmt: skip
    return _name_results(RunningStatistics, execute(call))
