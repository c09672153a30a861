"""The MLIR behind the ops. A program is a hashable value, and so its own cache key."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .builder import Builder, Tensor, working_type
from .norms import COUNT, write_op, write_update
from .scalars import Scalar, constant, maximum, times_sigmoid
from .sizes import Groups, Type, group_sizes, symbol

# What an axis of a kernel's x stands for. GROUP appears only where the channels are
# split in two axes, the second of which is CHANNEL. To layer and RMS norm, the leading
# axes are samples and the normalized ones channels.
REDUCED, FEATURE, SAMPLE, GROUP, CHANNEL = "rfngc"

# The kinds of operand.
DATA = ("x", "dy", "residual", "out")
PARAMETERS = ("scale", "bias", "running_mean", "running_var")
STATISTICS = ("mean", "var", "mean_square")

GRADIENTS = ("x", "scale", "bias", "residual")
ROW_NORMS = ("layer_norm", "rms_norm")
INFERENCE, FISHER = "batch_norm_inference", "batch_norm_fisher"

# For each forward op, the results that follow y.
RETURNED = {
    "batch_norm": ("mean", "var", "count"),
    "sync_batch_norm": ("mean", "var", "count"),
    INFERENCE: (),
    "group_norm": ("mean", "var"),
    "layer_norm": ("mean", "var"),
    "rms_norm": ("mean_square",),
}
# And the statistics that its gradient takes.
SAVED = RETURNED | dict.fromkeys(("batch_norm", INFERENCE), ("mean", "var"))


class Normalization(NamedTuple):
    """y = activation(op(x) + residual), on an x whose axes are in memory order.

    With the operand dy, it is the gradient of that, or else K-FAC's block.
    """

    op: str
    """The name of the forward op, or `FISHER`."""
    roles: str
    sizes: tuple[int | None, ...]
    """None where dynamic."""
    operands: tuple[tuple[str, str], ...]
    """The name and dtype of each argument, from x on."""
    scalars: frozenset[str]
    """The names of those that are numbers, and not tensors."""
    eps: float
    eps_mode: str
    activation: str | None
    groups: int
    permutation: tuple[int, ...] | None
    """The order in which the op must see x's axes, if it is not theirs in memory."""
    wrt: tuple[str, ...]
    diagonal: bool

    def axes(self, *roles: str) -> list[int]:
        order = self.permutation or range(len(self.roles))
        return [axis for axis in order if self.roles[axis] in roles]

    def operand_axes(self, name: str) -> list[int]:
        if name in DATA:
            return list(range(len(self.roles)))
        if name in PARAMETERS:
            return self.axes(FEATURE, GROUP, CHANNEL)
        if name in STATISTICS:
            return self.axes(FEATURE, SAMPLE, GROUP)
        return self.axes(REDUCED) if name == "mask" else []

    def with_dynamic(self, *roles: str) -> "Normalization":
        pairs = zip(self.roles, self.sizes, strict=True)
        return self._replace(sizes=tuple(None if r in roles else n for r, n in pairs))

    def source(self) -> str:
        writer = _Writer(self)
        if self.op == FISHER:
            return writer.write_fisher()
        return writer.write_gradient() if self.wrt else writer.write_forward()


class RunningUpdate(NamedTuple):
    """update_running on flat arrays of any length."""

    operands: tuple[tuple[str, str], ...]
    scalars: frozenset[str]
    unbiased: bool

    def source(self) -> str:
        b, given = Builder(), {}
        for name, dtype in self.operands:
            if name in self.scalars:
                given[name] = b.scalar_argument(np.dtype(dtype))
            else:
                shape = () if name in ("count", "factor") else (symbol(0),)
                given[name] = b.argument(Type(np.dtype(dtype), shape), is_checked=False)
        running = [given["running_mean"], given["running_var"]]
        batch = [given["mean"], given["var"], given["count"]]
        results = write_update(
            b, running, batch, given["factor"], unbiased=self.unbiased
        )
        return b.finish("main", results)


Program = Normalization | RunningUpdate


def _activate(activation: str | None, z: Scalar) -> Scalar:
    if activation == "relu":
        return maximum(z, 0)
    return times_sigmoid(z, z) if activation == "silu" else z


def _differentiate(activation: str | None, z: Scalar, dy: Scalar) -> Scalar:
    """dy times the activation's slope at z."""
    if activation == "relu":
        return dy.apply("arith.select", z.apply("arith.cmpf ole,", z, 0), 0, dy)
    sigmoid = times_sigmoid(1, z)
    return dy * (sigmoid * (z * (1 - sigmoid) + 1))


def _finish_sum(value: Scalar, operands: dict[str, Scalar]) -> Scalar:
    """Takes the steps after x̂ that `operands` has, rounding as the ops do."""
    if "scale" in operands:
        value = value.apply("arith.mulf", value, operands["scale"], flags="contract")
    if "bias" in operands:
        value = value.apply("arith.addf", value, operands["bias"], flags="contract")
    if "mask" in operands:
        value = value.where(operands["mask"], 0)
    return value + operands["residual"] if "residual" in operands else value


def _pair(rank: int, place: int) -> Groups:
    """Joins the axes `place` and `place + 1`."""
    return [[a, a + 1] if a == place else [a] for a in range(rank) if a != place + 1]


@dataclass(frozen=True)
class _Operand(Tensor):
    axes: Sequence[int] = ()
    """The axes of the kernel's x that this one's run along."""


def _along(axes: Sequence[int], tensor: Tensor) -> _Operand:
    return _Operand(tensor.dtype, tensor.shape, tensor.name, axes=axes)


class _Writer:
    """Writes an op, and around it the casts and the elementwise work."""

    def __init__(self, program: Normalization) -> None:
        self.program, self.b = program, Builder()
        self.sizes = [
            symbol(a) if n is None else n for a, n in enumerate(program.sizes)
        ]
        self.all_axes = program.operand_axes("x")
        self.op_axes = list(program.permutation or self.all_axes)
        self.wide = working_type(np.dtype(dict(program.operands)["x"]))
        self.operands = {
            n: self.add_argument(n, np.dtype(t)) for n, t in program.operands
        }
        self.x = self.operands["x"]

    def add_argument(self, name: str, dtype: np.dtype[Any]) -> _Operand:
        axes = self.program.operand_axes(name)
        if name in self.program.scalars:
            return _along(axes, self.b.scalar_argument(dtype))
        # Bytes load as vectors, which i1 elements do not.
        type = self.type(axes, np.dtype(np.int8) if name == "mask" else dtype)
        # The plan has checked the shapes.
        argument = _along(axes, self.b.argument(type, is_checked=False))
        if name == "mask":
            return self.map(lambda byte: byte, [argument], axes, dtype)
        return argument

    def type(self, axes: Iterable[int], dtype: np.dtype[Any]) -> Type:
        return Type(dtype, tuple(self.sizes[axis] for axis in axes))

    def map(
        self,
        formula: Callable[..., Scalar],
        inputs: Sequence[_Operand],
        axes: Sequence[int],
        dtype: np.dtype[Any],
    ) -> _Operand:
        """Computes in the statistics' type, and rounds once, to `dtype`."""

        def body(*elements: Scalar) -> Scalar:
            wide = (e if e.dtype.kind in "bi" else e.to(self.wide) for e in elements)
            return formula(*wide).to(dtype)

        order = sorted(axes)
        loops = [
            [order.index(a) for a in each] for each in (*(i.axes for i in inputs), axes)
        ]
        return _along(axes, self.b.generic(body, inputs, self.type(axes, dtype), loops))

    def cast(self, x: _Operand, axes: Sequence[int], dtype: np.dtype[Any]) -> _Operand:
        """The same values, with the axes in another order or in another type."""
        is_same = (x.axes, x.dtype) == (axes, dtype)
        return x if is_same else self.map(lambda a: a, [x], axes, dtype)

    def given(self, *names: str) -> dict[str, _Operand]:
        return {name: self.operands[name] for name in names if name in self.operands}

    def places(self, *roles: str) -> list[int]:
        return [self.op_axes.index(axis) for axis in self.program.axes(*roles)]

    def write_norm(
        self,
        op: str,
        data: Sequence[Tensor],
        results: Sequence[Type],
        operands: Mapping[str, Tensor],
        **attributes: Any,
    ) -> list[Tensor]:
        """`data` has the axes `op_axes`, with groups and channels perhaps joined."""
        program, channels = self.program, self.places(GROUP, CHANNEL)
        if op.startswith("group_norm"):
            attributes.update(groups=program.groups, channel_axis=channels[0])
        elif op.startswith(ROW_NORMS):
            attributes.update(first_axis=channels[0])
        else:
            roles = [FEATURE] if op == FISHER else [FEATURE, SAMPLE, GROUP]
            attributes.update(feature_axes=self.places(*roles))
        attributes.update(epsilon=program.eps, epsilon_mode=program.eps_mode)
        clauses = {"variance" if n == "var" else n: v for n, v in operands.items()}
        return write_op(self.b, op, data, results, clauses, **attributes)

    def write_forward(self) -> str:
        program = self.program
        op, clauses = program.op, self.given("mean", "var", "scale", "bias", "mask")
        late = self.given("residual")
        # norm.group_norm needs the samples outermost. Elsewhere, samples and groups
        # are the features of a batch norm, and the epilogue scales each channel.
        if GROUP in program.roles:
            op, clauses, late = "batch_norm", {}, clauses | late
        has_epilogue = bool(late or program.activation or program.permutation)
        # With x widened, the epilogue's cast is the only rounding.
        x = self.cast(self.x, self.op_axes, self.wide if has_epilogue else self.x.dtype)

        statistic = self.type(program.operand_axes("mean"), self.wide)
        if op == "group_norm":
            statistic = replace(statistic, shape=(*statistic.shape, program.groups))
        types = [COUNT if name == "count" else statistic for name in RETURNED[op]]
        y, *statistics = self.write_norm(op, [x], [x, *types], clauses)

        def epilogue(value: Scalar, *others: Scalar) -> Scalar:
            z = _finish_sum(value, dict(zip(late, others, strict=True)))
            return _activate(program.activation, z)

        if has_epilogue:
            inputs = [_along(self.op_axes, y), *late.values()]
            y = self.map(epilogue, inputs, self.all_axes, self.x.dtype)
        results = [y, *statistics[: len(RETURNED[program.op])]]
        if running := list(self.given("running_mean", "running_var").values()):
            factor = self.operands["factor"]
            results += write_update(self.b, running, statistics, factor, unbiased=True)
        return self.b.finish("main", results)

    def write_gradient(self) -> str:
        program, b, dz = self.program, self.b, self.operands["dy"]
        is_plain = dz.dtype == self.x.dtype and not program.activation
        dtype = self.x.dtype if is_plain and not program.permutation else self.wide
        x = self.cast(self.x, self.op_axes, dtype)
        if program.activation:
            dz = self.write_activation_gradient(x)
        clauses: dict[str, Tensor] = {
            **self.given(*STATISTICS, "count", "scale", "mask")
        }
        data: list[Tensor] = [self.cast(dz, self.op_axes, dtype), x]
        parameter = self.type(program.operand_axes("scale"), self.wide)

        pair = None
        if groups := self.places(GROUP):
            pair = _pair(len(x.shape), groups[0])
            data = [b.collapse(each, pair) for each in data]
            parameter = Type(self.wide, group_sizes(parameter.shape, [[0, 1]]))
            if "scale" in clauses:
                clauses["scale"] = b.collapse(clauses["scale"], [[0, 1]])
        op, types = f"{program.op}_grad", [data[0], parameter, parameter]
        dx, dscale, dbias = self.write_norm(op, data, types, clauses)
        if pair:
            dx = b.expand(dx, pair, x.shape)

        results = {"scale": dscale, "bias": dbias}
        results["x"] = self.cast(_along(self.op_axes, dx), self.all_axes, self.x.dtype)
        for name, residual in self.given("residual").items():
            results[name] = self.map(lambda a: a, [dz], self.all_axes, residual.dtype)
        return b.finish("main", [results[name] for name in program.wrt])

    def write_activation_gradient(self, x: _Operand) -> _Operand:
        """The gradient of the activation's input, which this computes again."""
        statistics = self.given("mean", "var")
        if square := self.operands.get("mean_square"):
            zero = self.map(
                lambda a: constant(a.emit, 0, a.dtype),
                [square],
                square.axes,
                square.dtype,
            )
            statistics = {"mean": zero, "var": square}
        # With the forward op's roundings, ReLU opens at the same places.
        has_features = CHANNEL not in self.program.roles
        affine = self.given("scale", "bias")
        clauses = statistics | affine if has_features else statistics
        (normalized,) = self.write_norm(INFERENCE, [x], [x], clauses)
        late = ({} if has_features else affine) | self.given("mask", "residual")

        def compute(dy: Scalar, value: Scalar, *others: Scalar) -> Scalar:
            z = _finish_sum(value, dict(zip(late, others, strict=True)))
            return _differentiate(self.program.activation, z, dy)

        inputs = [self.operands["dy"], _along(x.axes, normalized), *late.values()]
        return self.map(compute, inputs, self.all_axes, self.wide)

    def write_fisher(self) -> str:
        program, dy = self.program, self.operands["dy"]
        dtype = dy.dtype if dy.dtype == self.x.dtype else self.wide
        data = [self.cast(each, self.op_axes, dtype) for each in (dy, self.x)]
        factors = (len(program.wrt), *self.type(program.axes(FEATURE), dtype).shape)
        (side,) = group_sizes(factors, [list(range(len(factors)))])
        block = Type(self.wide, (side,) if program.diagonal else (side, side))
        wrt, clauses = ", ".join(program.wrt), self.given("loss_scale")
        results = self.write_norm(
            FISHER, data, [block], clauses, wrt=wrt, diagonal=program.diagonal
        )
        return self.b.finish("main", results)
