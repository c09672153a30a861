"""The MLIR behind the ops. A program is a hashable value, and so its own cache key."""

from collections.abc import Sequence
from typing import NamedTuple

from ._builder import Body, Builder, Sizes, Tensor
from ._layouts import Shape

# What an axis of a kernel's x stands for. GROUP appears only where the channels are
# split in two axes, the second of which is CHANNEL. To layer and RMS norm, the leading
# axes are samples and the normalized ones channels.
REDUCED, FEATURE, SAMPLE, GROUP, CHANNEL = "rfngc"

# The kinds of operand.
DATA = ("x", "dy", "residual", "out")
PARAMETERS = ("scale", "bias", "running_mean", "running_var")
STATISTICS = ("mean", "var", "mean_square")
SCALARS = ("factor_value", "loss_scale_value")
"""Python floats, each of which stands in for the tensor without the suffix."""

GRADIENTS = ("x", "scale", "bias", "residual")
ROW_NORMS = ("layer_norm", "rms_norm")


def statistics_dtype(dtype: str) -> str:
    return "float64" if dtype == "float64" else "float32"


def statistics_of(op: str) -> tuple[str, ...]:
    """The results of a forward op that follow y."""
    return {
        "batch_norm_inference": (),
        "group_norm": ("mean", "var"),
        "layer_norm": ("mean", "var"),
        "rms_norm": ("mean_square",),
    }.get(op, ("mean", "var", "count"))


class Normalization(NamedTuple):
    """y = activation(op(x) + residual), on an x whose axes are in memory order.

    With the operand dy, it is the gradient of that, or else K-FAC's block.
    """

    op: str
    """The name of the forward op, or "batch_norm_fisher"."""
    dtype: str
    roles: str
    sizes: Sizes
    operands: tuple[tuple[str, str], ...]
    """The name and dtype of each argument after x."""
    eps: float
    eps_mode: str
    activation: str | None
    groups: int
    permutation: Shape | None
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
        if self.op == "batch_norm_fisher":
            return writer.write_fisher()
        return writer.write_gradient() if self.wrt else writer.write_forward()


class RunningUpdate(NamedTuple):
    """update_running on flat arrays of any length."""

    mean_dtype: str
    var_dtype: str
    batch_dtype: str
    factor_dtype: str
    count_is_scalar: bool
    factor_is_scalar: bool
    unbiased: bool

    def source(self) -> str:
        b = Builder((None,), self.batch_dtype)
        operands = [
            b.argument("running_mean", [0], self.mean_dtype),
            b.argument("running_var", [0], self.var_dtype),
            b.argument("mean", [0], self.batch_dtype),
            b.argument("var", [0], self.batch_dtype),
        ]
        for name, dtype, is_scalar in (
            ("count", "int64", self.count_is_scalar),
            ("factor", self.factor_dtype, self.factor_is_scalar),
        ):
            operands.append(
                b.scalar_argument(name, dtype)
                if is_scalar
                else b.argument(name, [], dtype)
            )
        return b.finish(_write_update(b, operands, self.unbiased))


Program = Normalization | RunningUpdate


def _write_update(
    b: Builder, operands: Sequence[Tensor], unbiased: bool
) -> list[Tensor]:
    old_mean, old_var, mean, var, count, factor = operands
    return b.define(
        f"norm.update_running running({old_mean.name}, {old_var.name}"
        f" : {old_mean.type}, {old_var.type})"
        f" batch({mean.name}, {var.name}, {count.name} : {mean.type})"
        f" factor({factor})" + (" unbiased" if unbiased else ""),
        old_mean,
        old_var,
    )


def _one_plus_exp_of_minus(s: Body, z: str) -> str:
    return s("arith.addf", s.constant(1), s("math.exp", s("arith.negf", z)))


def _activate(s: Body, activation: str | None, z: str) -> str:
    if activation == "relu":
        # Unlike maxnumf, maximumf keeps a NaN.
        return s("arith.maximumf", z, s.constant(0))
    if activation == "silu":
        return s("arith.divf", z, _one_plus_exp_of_minus(s, z))
    return z


def _differentiate(s: Body, activation: str | None, z: str, dy: str) -> str:
    """dy times the activation's slope at z."""
    if activation == "relu":
        zero = s.constant(0)
        return s("arith.select", s("arith.cmpf ole,", z, zero), zero, dy)
    one = s.constant(1)
    sigmoid = s("arith.divf", one, _one_plus_exp_of_minus(s, z))
    growth = s("arith.addf", one, s("arith.mulf", z, s("arith.subf", one, sigmoid)))
    return s("arith.mulf", dy, s("arith.mulf", sigmoid, growth))


def _finish_sum(s: Body, value: str, operands: dict[str, str]) -> str:
    """Takes the steps after x̂ that `operands` has, rounding as the ops do."""
    if "scale" in operands:
        value = s("arith.mulf", value, operands["scale"], contract=True)
    if "bias" in operands:
        value = s("arith.addf", value, operands["bias"], contract=True)
    if "mask" in operands:
        value = s("arith.select", operands["mask"], value, s.constant(0))
    if "residual" in operands:
        value = s("arith.addf", value, operands["residual"])
    return value


class _Writer:
    """Writes an op, and around it the casts and elementwise work that will fuse."""

    def __init__(self, program: Normalization) -> None:
        self.program = program
        self.wide = statistics_dtype(program.dtype)
        self.b = b = Builder(program.sizes, self.wide)
        self.all_axes = program.operand_axes("x")
        self.op_axes = list(program.permutation or self.all_axes)
        self.operands: dict[str, Tensor] = {}
        for name, dtype in (("x", program.dtype), *program.operands):
            axes = program.operand_axes(name)
            if name in SCALARS:
                scalar = b.scalar_argument(name, dtype)
                self.operands[name.removesuffix("_value")] = scalar
            elif name == "mask":
                # Bytes load as vectors, which i1 elements do not.
                as_bytes = b.argument(name, axes, "int8")
                self.operands[name] = b.copy(as_bytes, axes, "bool")
            else:
                self.operands[name] = b.argument(name, axes, dtype)

    def given(self, *names: str) -> dict[str, Tensor]:
        return {name: self.operands[name] for name in names if name in self.operands}

    def write_op(
        self,
        op: str,
        data: Sequence[Tensor],
        clauses: dict[str, Tensor],
        results: Sequence[Tensor],
        more: str = "",
    ) -> list[Tensor]:
        """`data` has the axes `op_axes`, with groups and channels perhaps joined."""
        program = self.program
        words = [f"norm.{op}", ", ".join(each.name for each in data)]
        if op.startswith("sync"):
            words.append(f"over {self.b.value('norm.world')}")
        if op.startswith("group_norm"):
            words.append(f"groups({program.groups})")
        for name, tensor in clauses.items():
            words.append(f"{'variance' if name == 'var' else name}({tensor})")
        channels = self.places(GROUP, CHANNEL)
        if op.startswith("group_norm"):
            words.append(f"channel_axis({channels[0]})")
        elif op.startswith(ROW_NORMS):
            words.append(f"first_axis({channels[0]})")
        elif op == "batch_norm_fisher":
            words.append(f"feature_axes({self.places(FEATURE)}) {more}")
        else:
            words.append(f"feature_axes({self.places(FEATURE, SAMPLE, GROUP)})")
        words.append(f"epsilon({program.eps:.17e}) epsilon_mode({program.eps_mode})")
        return self.b.define(f"{' '.join(words)} : {data[0].type}", *results)

    def places(self, *roles: str) -> list[int]:
        return [self.op_axes.index(axis) for axis in self.program.axes(*roles)]

    def write_forward(self) -> str:
        program, b = self.program, self.b
        op, clauses = program.op, self.given("mean", "var", "scale", "bias", "mask")
        late = self.given("residual")
        # norm.group_norm needs the samples outermost. Elsewhere, samples and groups
        # are the features of a batch norm, and the epilogue scales each channel.
        if GROUP in program.roles:
            op, clauses, late = "batch_norm", {}, clauses | late
        has_epilogue = bool(late or program.activation or program.permutation)
        # With x widened, the epilogue's cast is the only rounding.
        dtype = self.wide if has_epilogue else program.dtype
        x = b.cast(self.operands["x"], self.op_axes, dtype)

        statistic = b.describe(program.operand_axes("mean"), self.wide)
        if op == "group_norm":
            statistic = statistic._replace(sizes=(*statistic.sizes, program.groups))
        types = [
            b.describe((), "int64") if name == "count" else statistic
            for name in statistics_of(op)
        ]
        y, *statistics = self.write_op(op, [x], clauses, [x, *types])

        def epilogue(s: Body, value: str, *others: str) -> str:
            z = _finish_sum(s, value, dict(zip(late, others, strict=True)))
            return _activate(s, program.activation, z)

        if has_epilogue:
            y = b.elementwise(self.operands["x"], [y, *late.values()], epilogue)
        results = [y, *statistics[: len(statistics_of(program.op))]]
        if running := self.given("running_mean", "running_var"):
            update = [*running.values(), *statistics, self.operands["factor"]]
            results += _write_update(b, update, unbiased=True)
        return b.finish(results)

    def write_gradient(self) -> str:
        program, b = self.program, self.b
        x, dz = self.operands["x"], self.operands["dy"]
        is_plain = dz.dtype == x.dtype and not program.activation
        dtype = x.dtype if is_plain and not program.permutation else self.wide
        clauses = self.given(*STATISTICS)
        x = b.cast(x, self.op_axes, dtype)
        if program.activation:
            dz = self.write_activation_gradient(x, clauses)
        clauses |= self.given("count", "scale", "mask")
        data = [b.cast(dz, self.op_axes, dtype), x]
        parameter = b.describe(program.operand_axes("scale"), self.wide)

        groups = self.places(GROUP)
        if groups:
            data = [b.join(each, groups[0]) for each in data]
            parameter = b.describe_joined(parameter, 0)
            if "scale" in clauses:
                clauses["scale"] = b.join(clauses["scale"], 0)
        op, types = f"{program.op}_grad", [data[1], parameter, parameter]
        dx, dscale, dbias = self.write_op(op, data, clauses, types)
        if groups:
            dx = b.split(dx, groups[0], self.op_axes)

        results = {"scale": dscale, "bias": dbias}
        results["x"] = b.cast(dx, self.all_axes, program.dtype)
        for name, residual in self.given("residual").items():
            results[name] = b.copy(dz, self.all_axes, residual.dtype)
        return b.finish([results[name] for name in program.wrt])

    def write_activation_gradient(
        self, x: Tensor, statistics: dict[str, Tensor]
    ) -> Tensor:
        """The gradient of the activation's input, which this computes again."""
        b = self.b
        if square := statistics.get("mean_square"):
            zero = b.elementwise(square, [square], lambda s, _: s.constant(0))
            statistics = {"mean": zero, "var": square}
        # With the forward op's roundings, ReLU opens at the same places.
        has_features = CHANNEL not in self.program.roles
        affine = self.given("scale", "bias")
        clauses = statistics | affine if has_features else statistics
        (normalized,) = self.write_op("batch_norm_inference", [x], clauses, [x])
        late = ({} if has_features else affine) | self.given("mask", "residual")

        def compute(s: Body, dy: str, value: str, *others: str) -> str:
            z = _finish_sum(s, value, dict(zip(late, others, strict=True)))
            return _differentiate(s, self.program.activation, z, dy)

        inputs = [self.operands["dy"], normalized, *late.values()]
        return b.elementwise(b.describe(self.all_axes, self.wide), inputs, compute)

    def write_fisher(self) -> str:
        program, b = self.program, self.b
        given = self.given("dy", "x").values()
        is_plain = len({each.dtype for each in given}) == 1
        dtype = program.dtype if is_plain else self.wide
        data = [b.cast(each, self.op_axes, dtype) for each in given]
        side: int | None = len(program.wrt)
        for size in b.describe(program.axes(FEATURE), dtype).sizes:
            side = None if side is None or size is None else side * size
        block = Tensor("", (), (side,) if program.diagonal else (side, side), self.wide)
        more = f"wrt({', '.join(program.wrt)})" + " diagonal" * program.diagonal
        clauses = self.given("loss_scale")
        return b.finish(self.write_op(program.op, data, clauses, [block], more))
