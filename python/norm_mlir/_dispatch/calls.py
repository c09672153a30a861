"""The record in which a call's arguments travel, from the caller to the kernel.

Its fields mean what the public functions' arguments do. Every warm call makes one, and
mostly uses it as two tuples. As a dataclass, it would make that call a tenth slower.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from .._ir.programs import FISHER, INFERENCE, ROW_NORMS, SAVED
from . import checks
from .arrays import Array
from .devices import TARGETS
from .layouts import Shape

EpsMode = Literal["add", "max"]
Activation = Literal[
    "relu", "relu6", "leaky_relu", "hardswish", "silu", "gelu", "gelu_tanh"
]

UPDATE = "update_running"
# The order of `Call.arrays`. Results are of the kind of the first that is not None.
ARRAYS = (
    "x", "scale", "bias", "residual", "mask", "dy", "out", "running_mean",
    "running_var", "mean", "var", "mean_square", "count", "factor", "loss_scale",
    "skip", "sum_out", "dsum", "y",
)  # fmt: skip
_OPTIONS = (
    "op", "axis", "groups", "activation", "eps", "eps_mode", "target", "wrt", "flags",
    "caller", "is_synchronized",
)  # fmt: skip


class Peers(NamedTuple):
    """With whom a synchronized op talks, and as which layer."""

    comm: Any
    name: str | None
    timeout: float | None
    token: Any = None
    """A `Token`, or its fields as a tensor, which is an input of a compiled graph."""


def make_peers(comm: Any, name: str | None, timeout: float | None) -> Peers | None:
    """For an op that is alone unless it is given `comm`."""
    return None if comm is None else Peers(comm, name, timeout)


@dataclass(frozen=True, eq=False)
class Caller:
    """A framework that wraps the ops. It has replays of its own."""

    labels: Mapping[str, str]
    """What messages about an array's memory call it, if not by its field."""
    shows_statistics: bool
    """If not, on the host they are NumPy arrays, which are the cheapest to make."""
    sorts_rows: bool = False
    """Whether layer and RMS norm put contiguous rows in row-major order, however x
    has them."""


_USER = Caller({}, shows_statistics=True)


def _field(name: str) -> Any:
    if name in ARRAYS:
        place = ARRAYS.index(name)
        return property(lambda call: call.arrays[place])
    place = _OPTIONS.index(name)
    return property(lambda call: call.options[place])


class Call:
    """Only the fields that a warm call reads have slots. The others read the tuples."""

    __slots__ = (
        "activation", "arrays", "axis", "bias", "eps", "groups", "mask", "op",
        "options", "peers", "residual", "scale", "skip", "x",
    )  # fmt: skip

    arrays: tuple[Array, ...]
    """As the extension takes them."""
    options: tuple[Any, ...]
    """All else that decides the kernel, as a key for the caches."""
    peers: Peers | None

    op: str
    """For a gradient, the name of the forward op."""
    axis: Any
    """The feature axis, the channel axis or the first normalized axis. Several feature
    axes are a tuple, and so are the normalized axes if each is named."""
    groups: int
    activation: str | None
    eps: float
    eps_mode: str = _field("eps_mode")
    target: str | None = _field("target")
    wrt: tuple[str, ...] = _field("wrt")
    """Empty for a forward op."""
    flags: tuple[str, ...] = _field("flags")
    """Which of "diagonal", "unbiased" and "in_place" are set."""
    caller: Caller = _field("caller")
    is_synchronized: bool = _field("is_synchronized")

    x: Array
    scale: Array
    bias: Array
    residual: Array
    mask: Array
    skip: Array
    """Is added to x first. That sum follows y among the results."""
    dy, dsum = _field("dy"), _field("dsum")
    """The gradients of y and of that sum, which is then the call's x."""
    y = _field("y")
    """The result of a ReLU, with which its gradient needs no residual. The residual's
    gradient then has this dtype."""
    out, sum_out = _field("out"), _field("sum_out")
    running_mean, running_var = _field("running_mean"), _field("running_var")
    """A batch norm that is given these updates them in place."""
    mean, var = _field("mean"), _field("var")
    mean_square, count = _field("mean_square"), _field("count")
    factor, loss_scale = _field("factor"), _field("loss_scale")
    """These may be floats."""

    def replace_x(self, x: Array) -> None:
        _, *others = self.arrays
        self.x, self.arrays = x, (x, *others)

    def check_options(self) -> None:
        """A call that has a replay need not, since its options have passed before."""
        checks.choice("eps_mode", self.eps_mode, ("add", "max"))
        checks.choice("activation", self.activation, checks.ACTIVATIONS)
        checks.epsilon(self.eps)
        checks.choice("target", self.target, (None, *TARGETS))

    def select_arrays(self) -> tuple[dict[str, Array], frozenset[str]]:
        """Those that are given or required, and which the kernel takes as numbers."""
        required: tuple[str, ...] = ("x",)
        if self.op == UPDATE:
            required = ("running_mean", "running_var", "mean", "var")
        elif self.op == FISHER:
            required += ("dy",)
        elif self.wrt or self.op == INFERENCE:
            required += ("dy",) * bool(self.wrt) + SAVED[self.op]
        pairs = zip(ARRAYS, self.arrays, strict=True)
        given = {
            name: each for name, each in pairs if each is not None or name in required
        }
        scalars = [n for n in ("factor", "loss_scale") if type(given.get(n)) is float]
        if self.op == UPDATE and isinstance(self.count, np.ndarray):
            scalars.append("count")
        return given, frozenset(scalars)


def _read_axis(op: str, value: object) -> int | Shape:
    if op == "group_norm":
        return checks.integer("channel_axis", value)
    if op not in ROW_NORMS:
        return checks.integers("feature_axes", value)
    if isinstance(value, tuple):
        return checks.integers("axes", value)
    return checks.integer("first_axis", value)


# Those after `mask` go by name. As keyword-only ones, each default would cost a lookup.
def make_call(
    op: str, axis: Any = 1, x: Array = None, scale: Array = None, bias: Array = None,
    residual: Array = None, activation: str | None = None, eps: float = 1e-5,
    eps_mode: str = "add", out: Array = None, target: str | None = None,
    mask: Array = None, caller: Caller = _USER, groups: int = 0, mean: Array = None,
    var: Array = None, running_mean: Array = None, running_var: Array = None,
    factor: Array = None, dy: Array = None, wrt: tuple[str, ...] = (),
    peers: Peers | None = None, count: Array = None, mean_square: Array = None,
    loss_scale: Array = None, flags: tuple[str, ...] = (), skip: Array = None,
    sum_out: Array = None, dsum: Array = None, y: Array = None,
) -> Call:  # fmt: skip
    # Numbers of other types may be wrong, and yet equal to those of a replay.
    axis = axis if type(axis) is int else _read_axis(op, axis)
    eps = eps if type(eps) is float else checks.epsilon(eps)
    if (is_synchronized := peers is not None) and op == "batch_norm":
        op = "sync_batch_norm"
    call = Call()
    call.op, call.axis, call.groups = op, axis, groups
    call.activation, call.eps, call.peers = activation, eps, peers
    call.x, call.scale, call.bias = x, scale, bias
    call.residual, call.mask, call.skip = residual, mask, skip
    call.arrays = (
        x, scale, bias, residual, mask, dy, out, running_mean,
        running_var, mean, var, mean_square, count, factor, loss_scale,
        skip, sum_out, dsum, y,
    )  # fmt: skip
    call.options = (
        op, axis, groups, activation, eps, eps_mode, target, wrt, flags, caller,
        is_synchronized,
    )  # fmt: skip
    return call
