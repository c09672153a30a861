"""The ops' gradients, and K-FAC's block."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ._dispatch import checks
from ._dispatch.arrays import Array
from ._dispatch.calls import Activation, EpsMode, Peers, make_call, make_peers
from ._dispatch.devices import Target
from ._dispatch.execution import execute
from ._ir.programs import FISHER, GRADIENTS, INFERENCE


class Gradients(NamedTuple):
    """The gradients of a loss. Those that `wrt` leaves out are None."""

    dx: Array | None
    dscale: Array | None
    """It has the scale's shape and the statistics' dtype. So it is with `dbias`."""
    dbias: Array | None
    dresidual: Array | None
    """None without a residual."""


def _check_wrt(wrt: str | Iterable[str]) -> tuple[str, ...]:
    return GRADIENTS if wrt is GRADIENTS else checks.subset("wrt", wrt, GRADIENTS)


def batch_norm_grad(
    dy: Array,
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    mean: Array,
    var: Array,
    feature_axes: int | Sequence[int] = 1,
    mask: Array | None = None,
    eps: float = 1e-5,
    eps_mode: EpsMode = "add",
    residual: Array | None = None,
    activation: Activation | None = None,
    wrt: str | Iterable[str] = GRADIENTS,
    out: Array | None = None,
    target: Target | None = None,
) -> Gradients:
    """Takes dy, the gradient of `batch_norm`'s y, back to that op's inputs.

    Pass the forward call's arguments again. The activation's input is recomputed, so
    y is not needed.

    Args:
        dy: An array with the shape of x.
        mean, var: The statistics that the forward call returned.
        wrt: The gradients to compute, among "x", "scale", "bias" and "residual".
        out: Receives dx, and has the shape and dtype of x. It may be dy.

    >>> x = np.array([[-1.0], [-1.0], [1.0], [1.0]])
    >>> _, mean, var, _ = batch_norm(x, eps=0)
    >>> dy = np.array([[0.0], [0.0], [2.0], [4.0]])
    >>> dx, dscale, dbias, _ = batch_norm_grad(dy, x, mean=mean, var=var, eps=0)
    >>> dx.ravel().tolist(), dscale.tolist(), dbias.tolist()
    ([0.0, 0.0, -1.0, 1.0], [6.0], [6.0])
    """
    call = make_call(
        "batch_norm", feature_axes, x, scale, bias, residual, activation, eps, eps_mode,
        out, target, mask, mean=mean, var=var, dy=dy, wrt=_check_wrt(wrt),
    )  # fmt: skip
    return tuple.__new__(Gradients, execute(call))


def sync_batch_norm_grad(
    dy: Array,
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    mean: Array,
    var: Array,
    count: int | Array,
    comm: Any,
    name: str | None = None,
    timeout: float | None = None,
    feature_axes: int | Sequence[int] = 1,
    mask: Array | None = None,
    eps: float = 1e-5,
    eps_mode: EpsMode = "add",
    residual: Array | None = None,
    activation: Activation | None = None,
    wrt: str | Iterable[str] = GRADIENTS,
    out: Array | None = None,
    target: Target | None = None,
) -> Gradients:
    """The gradient of `sync_batch_norm`, whose `count` it also takes.

    dx is that of all ranks' losses, summed. dscale and dbias cover only this rank's
    data, for data-parallel training to reduce. All ranks must call. The other
    arguments are those of `batch_norm_grad`.
    """
    count = checks.one_element("count", count)
    if getattr(count, "is_cuda", False):
        count = count.reshape(())
    elif getattr(x, "is_cuda", False):
        count = x.new_full((), checks.count(count), dtype=int)
    else:
        count = np.array(checks.count(count), np.int64)
    call = make_call(
        "sync_batch_norm", feature_axes, x, scale, bias, residual, activation, eps,
        eps_mode, out, target, mask, mean=mean, var=var, count=count,
        peers=Peers(comm, name, timeout), dy=dy, wrt=_check_wrt(wrt),
    )  # fmt: skip
    return tuple.__new__(Gradients, execute(call))


def batch_norm_inference_grad(
    dy: Array,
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
    wrt: str | Iterable[str] = GRADIENTS,
    out: Array | None = None,
    target: Target | None = None,
) -> Gradients:
    """The gradient of `batch_norm_inference`, to which `mean` and `var` are constants.

    The arguments are those of `batch_norm_grad`.

    >>> x = np.array([[3.0], [9.0]])
    >>> given = {"mean": np.ones(1), "var": np.full(1, 4.0)}
    >>> batch_norm_inference_grad(np.ones_like(x), x, **given, eps=0, wrt="x")
    Gradients(dx=array([[0.5],
           [0.5]]), dscale=None, dbias=None, dresidual=None)
    """
    call = make_call(
        INFERENCE, feature_axes, x, scale, bias, residual, activation, eps, eps_mode,
        out, target, mean=mean, var=var, dy=dy, wrt=_check_wrt(wrt),
    )  # fmt: skip
    return tuple.__new__(Gradients, execute(call))


def group_norm_grad(
    dy: Array,
    x: Array,
    groups: int,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    mean: Array,
    var: Array,
    channel_axis: int = 1,
    comm: Any = None,
    name: str | None = None,
    timeout: float | None = None,
    eps: float = 1e-5,
    eps_mode: EpsMode = "add",
    residual: Array | None = None,
    activation: Activation | None = None,
    wrt: str | Iterable[str] = GRADIENTS,
    out: Array | None = None,
    target: Target | None = None,
) -> Gradients:
    """The gradient of `group_norm`. See `layer_norm_grad` for the arguments."""
    groups = groups if type(groups) is int else checks.integer("groups", groups)
    call = make_call(
        "group_norm", channel_axis, x, scale, bias, residual, activation, eps, eps_mode,
        out, target, groups=groups, mean=mean, var=var, dy=dy, wrt=_check_wrt(wrt),
        peers=make_peers(comm, name, timeout),
    )  # fmt: skip
    return tuple.__new__(Gradients, execute(call))


def layer_norm_grad(
    dy: Array,
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    mean: Array,
    var: Array,
    first_axis: int | None = None,
    axes: int | Sequence[int] | None = None,
    comm: Any = None,
    name: str | None = None,
    timeout: float | None = None,
    eps: float = 1e-5,
    eps_mode: EpsMode = "add",
    residual: Array | None = None,
    activation: Activation | None = None,
    wrt: str | Iterable[str] = GRADIENTS,
    out: Array | None = None,
    target: Target | None = None,
) -> Gradients:
    """The gradient of `layer_norm`. See `batch_norm_grad` for the arguments.

    With `comm`, all ranks must call, whatever their `wrt`. dx is that of all ranks'
    losses, summed, and dscale and dbias cover only this rank's data.
    """
    call = make_call(
        "layer_norm", checks.row_axes(first_axis, axes), x, scale, bias, residual,
        activation, eps, eps_mode, out, target, mean=mean, var=var, dy=dy,
        wrt=_check_wrt(wrt), peers=make_peers(comm, name, timeout),
    )  # fmt: skip
    return tuple.__new__(Gradients, execute(call))


def rms_norm_grad(
    dy: Array,
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    mean_square: Array,
    first_axis: int | None = None,
    axes: int | Sequence[int] | None = None,
    comm: Any = None,
    name: str | None = None,
    timeout: float | None = None,
    eps: float = 1e-5,
    eps_mode: EpsMode = "add",
    residual: Array | None = None,
    activation: Activation | None = None,
    wrt: str | Iterable[str] = GRADIENTS,
    out: Array | None = None,
    target: Target | None = None,
) -> Gradients:
    """The gradient of `rms_norm`. See `layer_norm_grad` for the arguments."""
    call = make_call(
        "rms_norm", checks.row_axes(first_axis, axes), x, scale, bias, residual,
        activation, eps, eps_mode, out, target, mean_square=mean_square, dy=dy,
        wrt=_check_wrt(wrt), peers=make_peers(comm, name, timeout),
    )  # fmt: skip
    return tuple.__new__(Gradients, execute(call))


def add_layer_norm_grad(
    dy: Array,
    sum: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    dsum: Array | None = None,
    mean: Array,
    var: Array,
    first_axis: int | None = None,
    axes: int | Sequence[int] | None = None,
    comm: Any = None,
    name: str | None = None,
    timeout: float | None = None,
    eps: float = 1e-5,
    eps_mode: EpsMode = "add",
    activation: Activation | None = None,
    wrt: str | Iterable[str] = GRADIENTS,
    out: Array | None = None,
    target: Target | None = None,
) -> Gradients:
    """The gradient of `add_layer_norm`, whose dx is that of both x and skip.

    The other arguments are those of `layer_norm_grad`.

    Args:
        sum: What the forward call returned.
        dsum: The gradient that reaches the sum from its other uses. It is added to dx
            before that is rounded, and `out` may be it.

    >>> y, sum, mean, var = add_layer_norm(np.array([1.0, 2.0]), np.array([0.0, 5.0]))
    >>> dy, dsum = np.ones(2), np.array([3.0, 4.0])
    >>> add_layer_norm_grad(dy, sum, dsum=dsum, mean=mean, var=var).dx.tolist()
    [3.0, 4.0]
    """
    call = make_call(
        "layer_norm", checks.row_axes(first_axis, axes), sum, scale, bias, None,
        activation, eps, eps_mode, out, target, mean=mean, var=var, dy=dy,
        wrt=_check_wrt(wrt), peers=make_peers(comm, name, timeout),
        dsum=dsum,
    )  # fmt: skip
    return tuple.__new__(Gradients, execute(call))


def add_rms_norm_grad(
    dy: Array,
    sum: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    dsum: Array | None = None,
    mean_square: Array,
    first_axis: int | None = None,
    axes: int | Sequence[int] | None = None,
    comm: Any = None,
    name: str | None = None,
    timeout: float | None = None,
    eps: float = 1e-5,
    eps_mode: EpsMode = "add",
    activation: Activation | None = None,
    wrt: str | Iterable[str] = GRADIENTS,
    out: Array | None = None,
    target: Target | None = None,
) -> Gradients:
    """The gradient of `add_rms_norm`. See `add_layer_norm_grad` for the arguments."""
    call = make_call(
        "rms_norm", checks.row_axes(first_axis, axes), sum, scale, bias, None,
        activation, eps, eps_mode, out, target, mean_square=mean_square, dy=dy,
        wrt=_check_wrt(wrt), peers=make_peers(comm, name, timeout),
        dsum=dsum,
    )  # fmt: skip
    return tuple.__new__(Gradients, execute(call))


def batch_norm_fisher(
    dy: Array,
    x: Array,
    *,
    diagonal: bool = False,
    wrt: str | Iterable[str] = ("scale", "bias"),
    loss_scale: float | Array = 1.0,
    feature_axes: int | Sequence[int] = 1,
    eps: float = 1e-5,
    eps_mode: EpsMode = "add",
    target: Target | None = None,
) -> Array:
    """K-FAC's block of the Fisher matrix for a batch-norm layer.

    Axis 0 numbers the n samples. Row i of G is n / loss_scale times sample i's share of
    dscale and then of dbias, each flattened. The result is G.T @ G / n, in the
    statistics' dtype.

    Args:
        dy: The gradient of a loss that is the mean over the samples.
        diagonal: Returns only the diagonal, as a vector.
        wrt: The halves of G to keep. The scale's comes first in any case.
        loss_scale: What the loss was multiplied by: a number, or an array of one
            element. A GPU is not asked for its value.

    >>> x, dy = np.array([[1.0], [3.0]]), np.array([[1.0], [2.0]])
    >>> batch_norm_fisher(dy, x, eps=0).tolist()
    [[10.0, 6.0], [6.0, 10.0]]
    """
    halves = checks.subset("wrt", wrt, ("scale", "bias"))
    given = checks.one_element("loss_scale", loss_scale)
    if getattr(given, "is_cuda", False):
        given = given.reshape(())
    elif not 0 < (given := checks.real("loss_scale", given)) < math.inf:
        raise ValueError(f"loss_scale must be finite and more than 0, not {given}")
    call = make_call(
        FISHER, feature_axes, x, eps=eps, eps_mode=eps_mode, target=target, dy=dy,
        wrt=halves, loss_scale=given, flags=("diagonal",) if diagonal else (),
    )  # fmt: skip
    return execute(call)[0]
