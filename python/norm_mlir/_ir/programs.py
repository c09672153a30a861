"""The MLIR behind the ops. A program is a hashable value, and so its own cache key."""

import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import scalars
from .activations import ACTIVATIONS
from .builder import Builder, Tensor, promote, working_type
from .norms import COUNT, write_op, write_update
from .scalars import Scalar
from .sizes import Groups, Type, group_sizes, symbol
from .space import Axes, Numbers, Operand, Placed, Space, place

# The kinds of operand.
DATA = ("x", "skip", "residual", "y", "dy", "dsum", "out", "sum_out")
PARAMETERS = ("scale", "bias", "running_mean", "running_var")
STATISTICS = ("mean", "var", "mean_square")

GRADIENTS = ("x", "scale", "bias", "residual")
ROW_NORMS = ("layer_norm", "rms_norm")
INFERENCE, FISHER = "batch_norm_inference", "batch_norm_fisher"

# For each forward op, the results that follow y and any sum.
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
    """y = activation(op(x + skip) + residual), with x's axes in memory order.

    With the operand dy, it is the gradient of that, or else K-FAC's block.
    """

    op: str
    """The name of the forward op, or `FISHER`."""
    sizes: Numbers
    order: Axes
    """The order in which the op must see the axes."""
    statistics: Axes
    parameters: Axes
    """The axes of the op's own scale and bias. Group norm's channels are two axes: the
    groups, and the channels of each."""
    operands: tuple[Operand, ...]
    broadcasts: frozenset[str]
    """Which of scale and bias have shapes of their own."""
    eps: float
    eps_mode: str
    activation: str | None
    is_synchronized: bool
    wrt: tuple[str, ...]
    diagonal: bool

    def with_static(self, axes: Collection[int]) -> "Normalization":
        """All other sizes become dynamic, and so do all strides but the innermost."""
        # The number of groups is an attribute.
        kept = [*axes, *self.parameters[: self.op == "group_norm"]]
        return self._replace(
            sizes=tuple(n if a in kept else None for a, n in enumerate(self.sizes)),
            operands=tuple(
                each._replace(strides=(*[None] * (len(each.axes) - 1), 1))
                if each.strides
                else each
                for each in self.operands
            ),
        )

    def source(self) -> str:
        writer = _Writer(self)
        if self.op == FISHER:
            return writer.write_fisher()
        return writer.write_gradient() if self.wrt else writer.write_forward()


class RunningUpdate(NamedTuple):
    """update_running on flat arrays of any length."""

    operands: tuple[Operand, ...]
    unbiased: bool

    def source(self) -> str:
        b, given = Builder(), {}
        for each in self.operands:
            type = Type(np.dtype(each.dtype), tuple(map(symbol, each.axes)))
            if each.is_number:
                given[each.name] = b.scalar_argument(type.dtype)
            else:
                given[each.name] = b.argument(type, is_checked=False)
        running = [given["running_mean"], given["running_var"]]
        batch = [given["mean"], given["var"], given["count"]]
        results = write_update(
            b, running, batch, given["factor"], unbiased=self.unbiased
        )
        return b.finish("main", results)


Program = Normalization | RunningUpdate


def _finish_sum(value: Scalar, operands: dict[str, Scalar]) -> Scalar:
    """Takes the steps after x̂ that `operands` has, rounding as the ops do."""
    if "scale" in operands:
        value = value.apply("arith.mulf", value, operands["scale"], flags="contract")
    if "bias" in operands:
        value = value.apply("arith.addf", value, operands["bias"], flags="contract")
    if "mask" in operands:
        value = scalars.where(operands["mask"], value, 0)
    return value + operands["residual"] if "residual" in operands else value


def _pair(rank: int, first: int) -> Groups:
    """Joins the axes `first` and `first + 1`."""
    return [[a, a + 1] if a == first else [a] for a in range(rank) if a != first + 1]


class _Writer(Space):
    """Writes an op, and around it the casts and the elementwise work."""

    def __init__(self, program: Normalization) -> None:
        terms = [o.dtype for o in program.operands if o.name in ("x", "skip")]
        self.dtype = promote(*map(np.dtype, terms))
        super().__init__(program.sizes, program.operands, working_type(self.dtype))
        self.program, self.order = program, program.order
        self.x = self.operands["x"]

        # The parameters that the op takes as clauses. The others are its neighbours.
        self.op, self.own = program.op, ["scale", "bias"]
        has_samples_first = 0 in program.statistics and 0 not in program.parameters
        if self.op == "group_norm" and not has_samples_first:
            # norm.group_norm needs the samples outermost.
            self.op, self.own = "layer_norm", []
        elif "scale" in program.broadcasts:
            self.own = []
        elif "bias" in program.broadcasts:
            self.own = ["scale"]
        self.neighbours = [name for name in ("scale", "bias") if name not in self.own]

    def write_norm(
        self,
        op: str,
        data: Sequence[Tensor],
        results: Sequence[Type],
        operands: Mapping[str, Tensor],
        **attributes: Any,
    ) -> list[Tensor]:
        """`data` has the axes `order`. Group norm's groups are split off in all that
        this takes and gives."""
        program, b = self.program, self.b
        kept = [self.order.index(axis) for axis in program.statistics]
        clauses = {"variance" if n == "var" else n: v for n, v in operands.items()}
        attributes.update(epsilon=program.eps, epsilon_mode=program.eps_mode)
        attributes.update(over=program.is_synchronized and op != INFERENCE)
        if op.startswith(ROW_NORMS):
            others = [axis for axis in self.axes if axis not in kept]
            return write_op(b, op, data, results, clauses, axes=others, **attributes)
        if not op.startswith("group_norm"):
            attributes.update(feature_axes=kept)
            return write_op(b, op, data, results, clauses, **attributes)

        axis, shape = program.parameters[0], data[0].shape
        pair = _pair(len(shape), axis)
        data = [b.collapse(each, pair) for each in data]
        for name in [each for each in clauses if each in PARAMETERS]:
            clauses[name] = b.collapse(clauses[name], [[0, 1]])
        small = results[1:]
        if op.endswith("grad"):
            small = [Type(self.wide, (data[0].shape[axis],))] * len(small)
        attributes.update(groups=program.sizes[axis], channel_axis=axis)
        first, *rest = write_op(b, op, data, [data[0], *small], clauses, **attributes)
        return [b.expand(first, pair, shape), *rest]

    def write_forward(self) -> str:
        program, x, sums = self.program, self.x, []
        if skip := self.operands.get("skip"):
            x = self.map(operator.add, [x, skip], self.axes, self.dtype)
            sums = [x]
        clauses = self.given("mean", "var", *self.own, "mask")
        late = self.given(*self.neighbours, "residual")
        has_epilogue = bool(late or program.activation or self.order != self.axes)
        # With x widened, the epilogue's cast is the only rounding.
        x = self.cast(x, self.order, self.wide if has_epilogue else self.dtype)

        statistic = self.type(program.statistics, self.wide)
        types = [COUNT if name == "count" else statistic for name in RETURNED[self.op]]
        y, *statistics = self.write_norm(self.op, [x], [x, *types], clauses)

        def epilogue(value: Scalar, *others: Scalar) -> Scalar:
            z = _finish_sum(value, dict(zip(late, others, strict=True)))
            name = program.activation
            return ACTIVATIONS[name].apply(scalars, z) if name else z

        if has_epilogue:
            inputs = [place(y, self.order), *late.values()]
            y = self.map(epilogue, inputs, self.axes, self.dtype)
        results = [y, *sums, *statistics]
        if running := list(self.given("running_mean", "running_var").values()):
            factor = self.operands["factor"]
            results += write_update(self.b, running, statistics, factor, unbiased=True)
        return self.b.finish("main", results)

    def write_gradient(self) -> str:
        program, given = self.program, self.operands
        g = dz = self.write_activation_gradient()
        if "scale" in given and "scale" in self.neighbours:
            g = self.map(operator.mul, [dz, given["scale"]], self.axes, self.wide)
        # With the data widened, the cast of dx is the only rounding.
        is_plain = g.dtype == self.dtype and "dsum" not in given
        dtype = self.dtype if is_plain and self.order == self.axes else self.wide
        data = [self.cast(each, self.order, dtype) for each in (g, self.x)]
        clauses = self.given(*STATISTICS, "count", *self.own[:1], "mask")
        parameter = self.type(program.parameters, self.wide)
        types = [data[0], parameter, parameter]
        dx, dscale, dbias = self.write_norm(f"{self.op}_grad", data, types, clauses)

        results = {"scale": dscale, "bias": dbias}
        dx = place(dx, self.order)
        if dsum := given.get("dsum"):
            results["x"] = self.map(operator.add, [dx, dsum], self.axes, self.dtype)
        else:
            results["x"] = self.cast(dx, self.axes, self.dtype)
        if "residual" in program.wrt:
            like = given.get("residual") or given["y"]
            results["residual"] = self.map(lambda a: a, [dz], self.axes, like.dtype)
        # A fusion grows forward, so these must follow the op's sums to join them.
        results |= self.write_parameter_sums(dz)
        return self.b.finish("main", [results[name] for name in program.wrt])

    def write_parameter_sums(self, dz: Placed) -> dict[str, Tensor]:
        """The gradients of the op's neighbours, where they are wanted."""
        terms: dict[Axes, dict[str, Placed]] = {}
        for name in [each for each in self.neighbours if each in self.program.wrt]:
            if name == "scale":
                inputs = [dz, self.write_normalized({})]
                term = self.map(operator.mul, inputs, self.axes, self.wide)
            else:
                term = self.map(lambda a: a, [dz], self.axes, self.wide)
            given = self.operands.get(name)
            axes = given.axes if given else self.program.parameters
            terms.setdefault(axes, {})[name] = term
        sums: dict[str, Tensor] = {}
        for axes, alike in terms.items():
            sums.update(zip(alike, self.sum([*alike.values()], axes), strict=True))
        return sums

    def write_normalized(self, affine: Mapping[str, Tensor]) -> Placed:
        """x̂, from the statistics that a gradient is given."""
        statistics = self.given("mean", "var")
        if square := self.operands.get("mean_square"):
            zero = self.map(
                lambda a: scalars.constant(a.emit, 0, a.dtype),
                [square],
                square.axes,
                square.dtype,
            )
            statistics = {"mean": zero, "var": square}
        x = self.cast(self.x, self.order, self.wide)
        (normalized,) = self.write_norm(INFERENCE, [x], [x], {**statistics, **affine})
        return place(normalized, self.order)

    def write_activation_gradient(self) -> Placed:
        """The gradient of the activation's input, which this computes again. ReLU's
        result serves as well as its input."""
        program, dy = self.program, self.operands["dy"]
        if program.activation is None:
            return dy
        differentiate = ACTIVATIONS[program.activation].differentiate
        late: dict[str, Placed] = {}
        if (value := self.operands.get("y")) is None:
            # With the forward op's roundings, ReLU opens at the same places.
            has_features = program.parameters == program.statistics
            affine = self.given("scale", "bias")
            value = self.write_normalized(affine if has_features else {})
            late = ({} if has_features else affine) | self.given("mask", "residual")

        def compute(dy: Scalar, value: Scalar, *others: Scalar) -> Scalar:
            z = _finish_sum(value, dict(zip(late, others, strict=True)))
            dz: Scalar = differentiate(scalars, z, dy)
            return dz

        return self.map(compute, [dy, value, *late.values()], self.axes, self.wide)

    def write_fisher(self) -> str:
        program, dy = self.program, self.operands["dy"]
        dtype = dy.dtype if dy.dtype == self.dtype else self.wide
        data = [self.cast(each, self.order, dtype) for each in (dy, self.x)]
        factors = (len(program.wrt), *self.type(program.statistics, dtype).shape)
        (side,) = group_sizes(factors, [list(range(len(factors)))])
        block = Type(self.wide, (side,) if program.diagonal else (side, side))
        wrt, clauses = ", ".join(program.wrt), self.given("loss_scale")
        results = self.write_norm(
            FISHER, data, [block], clauses, wrt=wrt, diagonal=program.diagonal
        )
        return self.b.finish("main", results)
