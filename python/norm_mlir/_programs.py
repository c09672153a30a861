"""The MLIR behind the ops. A program is a hashable value, and so its own cache key."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ._layouts import Shape

Sizes = tuple[int | None, ...]
"""A shape in which None is a dynamic size."""

# What an axis of a kernel's x stands for. GROUP appears only where the channels are
# split in two axes, the second of which is CHANNEL.
REDUCED, FEATURE, SAMPLE, GROUP, CHANNEL = "rfngc"

_ELEMENTS = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float64": "f64",
    "int64": "i64",
}
_ACTIVATIONS = {
    # Unlike maxnumf, maximumf keeps a NaN.
    "relu": """\
    %zero = arith.constant 0.0 : {type}
    %activated = arith.maximumf {value}, %zero : {type}""",
    "silu": """\
    %one = arith.constant 1.0 : {type}
    %negated = arith.negf {value} : {type}
    %power = math.exp %negated : {type}
    %divisor = arith.addf %one, %power : {type}
    %activated = arith.divf {value}, %divisor : {type}""",
}


def statistics_dtype(dtype: str) -> str:
    return "float64" if dtype == "float64" else "float32"


class Normalization(NamedTuple):
    """y = activation(op(x) + residual), on an x whose axes are in memory order."""

    op: str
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

    def axes(self, *roles: str) -> list[int]:
        order = self.permutation or range(len(self.roles))
        return [axis for axis in order if self.roles[axis] in roles]

    def operand_axes(self, name: str) -> list[int]:
        if name in ("x", "residual"):
            return list(range(len(self.roles)))
        return self.axes(FEATURE, GROUP, CHANNEL)

    def with_dynamic(self, *roles: str) -> "Normalization":
        pairs = zip(self.roles, self.sizes, strict=True)
        return self._replace(sizes=tuple(None if r in roles else n for r, n in pairs))

    def source(self) -> str:
        return _NormalizationWriter(self).write()


class RunningUpdate(NamedTuple):
    """update_running on flat arrays of any length."""

    mean_dtype: str
    var_dtype: str
    batch_dtype: str
    factor_dtype: str
    count_is_scalar: bool
    factor_is_scalar: bool
    """A scalar stays on the host when the kernel runs on a GPU."""
    unbiased: bool

    def source(self) -> str:
        mean, var, batch = (
            _tensor([None], dtype)
            for dtype in (self.mean_dtype, self.var_dtype, self.batch_dtype)
        )
        arguments = [f"%running_mean: {mean}", f"%running_var: {var}"]
        arguments += [f"%mean: {batch}", f"%var: {batch}"]
        lines = []
        for name, dtype, is_scalar in (
            ("count", "int64", self.count_is_scalar),
            ("factor", self.factor_dtype, self.factor_is_scalar),
        ):
            tensor = _tensor([], dtype)
            if is_scalar:
                arguments.append(f"%{name}_value: {_ELEMENTS[dtype]}")
                lines.append(f"%{name} = tensor.from_elements %{name}_value : {tensor}")
            else:
                arguments.append(f"%{name}: {tensor}")
        lines.append(
            "%new:2 = norm.update_running"
            f" running(%running_mean, %running_var : {mean}, {var})"
            f" batch(%mean, %var, %count : {batch})"
            f" factor(%factor : {_tensor([], self.factor_dtype)})"
            + (" unbiased" if self.unbiased else "")
        )
        return _function(arguments, lines, {"%new#0": mean, "%new#1": var})


Program = Normalization | RunningUpdate


def _tensor(sizes: Iterable[int | None], dtype: str) -> str:
    dimensions = "".join("?x" if size is None else f"{size}x" for size in sizes)
    return f"tensor<{dimensions}{_ELEMENTS[dtype]}>"


def _function(arguments: list[str], lines: list[str], results: dict[str, str]) -> str:
    types = ", ".join(results.values())
    body = "\n  ".join([*lines, f"return {', '.join(results)} : {types}"])
    return f"func.func @main({', '.join(arguments)}) -> ({types}) {{\n  {body}\n}}\n"


def _cast(source: str, target: str) -> str:
    """The op that converts to or from the statistics' dtype."""
    widens = target == "float64" or (target == "float32" and source != "float64")
    return "arith.extf" if widens else "arith.truncf"


class _NormalizationWriter:
    """Writes the op, and around it the casts and elementwise work that will fuse."""

    def __init__(self, program: Normalization) -> None:
        self.program = program
        self.operands = dict(program.operands)
        self.all_axes = program.operand_axes("x")
        self.op_axes = list(program.permutation or self.all_axes)
        self.lines: list[str] = []
        # norm.group_norm needs the samples outermost. Elsewhere, samples and groups
        # are the features of a batch norm, and the epilogue scales each channel.
        deferred = ("scale", "bias") if GROUP in program.roles else ()
        self.deferred = [n for n in (*deferred, "residual") if n in self.operands]
        self.has_epilogue = bool(
            self.deferred or program.activation or program.permutation
        )
        self.wide = statistics_dtype(program.dtype)
        self.op_dtype = self.wide if self.has_epilogue else program.dtype

    def type(self, axes: Sequence[int], dtype: str) -> str:
        return _tensor((self.program.sizes[axis] for axis in axes), dtype)

    def operand_type(self, name: str) -> str:
        return self.type(self.program.operand_axes(name), self.operands[name])

    def write(self) -> str:
        program = self.program
        data = self.type(self.all_axes, program.dtype)
        arguments = [f"%x: {data}"]
        arguments += [f"%{name}: {self.operand_type(name)}" for name in self.operands]
        normalized, statistics = self.write_op(self.write_prologue())
        y = self.write_epilogue(normalized) if self.has_epilogue else normalized
        return _function(arguments, self.lines, {y: data, **statistics})

    def write_prologue(self) -> str:
        """Widens x, so that the epilogue's cast is the only rounding."""
        dtype = self.program.dtype
        if self.op_dtype == dtype and not self.program.permutation:
            return "%x"
        body: list[str] = []
        value = self.convert(body, "%x_element", dtype, self.wide)
        inputs = [("%x", self.all_axes, dtype)]
        self.write_generic("%input", self.op_axes, self.wide, inputs, body, value)
        return "%input"

    def write_op(self, x: str) -> tuple[str, dict[str, str]]:
        """Returns the normalized tensor, and the statistics with their types."""
        program = self.program
        op = "batch_norm" if GROUP in program.roles else program.op
        clauses = ["over %world"] if op == "sync_batch_norm" else []
        for name in self.operands:
            if name not in self.deferred:
                keyword = "variance" if name == "var" else name
                clauses.append(f"{keyword}(%{name} : {self.operand_type(name)})")
        if op == "group_norm":
            clauses.insert(0, f"groups({program.groups})")
            clauses.append(f"channel_axis({program.roles.index(CHANNEL)})")
            statistic = _tensor([program.sizes[0], program.groups], self.wide)
        else:
            kept = program.axes(FEATURE, SAMPLE, GROUP)
            clauses.append(f"feature_axes({[self.op_axes.index(a) for a in kept]})")
            statistic = self.type(kept, self.wide)
        clauses.append(f"epsilon({program.eps:.17e}) epsilon_mode({program.eps_mode})")

        results = {"%mean": statistic, "%var": statistic, "%count": "tensor<i64>"}
        names = {"batch_norm_inference": [], "group_norm": ["%mean", "%var"]}
        if op == "sync_batch_norm":
            self.lines.append("%world = norm.world")
        self.lines.append(
            f"{', '.join(['%normalized', *names.get(op, results)])} = norm.{op} {x} "
            f"{' '.join(clauses)} : {self.type(self.op_axes, self.op_dtype)}"
        )
        return "%normalized", {n: results[n] for n in names.get(program.op, results)}

    def write_epilogue(self, normalized: str) -> str:
        program, wide = self.program, _ELEMENTS[self.wide]
        inputs = [(normalized, self.op_axes, self.wide)]
        body: list[str] = []
        value = f"{normalized}_element"
        for name in self.deferred:
            dtype = self.operands[name]
            inputs.append((f"%{name}", program.operand_axes(name), dtype))
            other = self.convert(body, f"%{name}_element", dtype, self.wide)
            op = "arith.mulf" if name == "scale" else "arith.addf"
            body.append(f"    %with_{name} = {op} {value}, {other} : {wide}")
            value = f"%with_{name}"
        if program.activation:
            body.append(_ACTIVATIONS[program.activation].format(value=value, type=wide))
            value = "%activated"
        value = self.convert(body, value, self.wide, program.dtype)
        self.write_generic("%y", self.all_axes, program.dtype, inputs, body, value)
        return "%y"

    def convert(self, body: list[str], value: str, source: str, target: str) -> str:
        if source == target:
            return value
        body.append(
            f"    {value}_cast = {_cast(source, target)} {value}"
            f" : {_ELEMENTS[source]} to {_ELEMENTS[target]}"
        )
        return f"{value}_cast"

    def write_generic(
        self,
        result: str,
        axes: list[int],
        dtype: str,
        inputs: list[tuple[str, list[int], str]],
        body: list[str],
        value: str,
    ) -> None:
        """An elementwise op over x's axes. `body` sees an input %a as %a_element."""
        data = self.type(self.all_axes, self.program.dtype)
        dynamic = [axis for axis in axes if self.program.sizes[axis] is None]
        for axis in dynamic:
            self.lines += [
                f"{result}_axis{axis} = arith.constant {axis} : index",
                f"{result}_size{axis} = tensor.dim %x, {result}_axis{axis} : {data}",
            ]
        sizes = ", ".join(f"{result}_size{axis}" for axis in dynamic)
        init, type = f"{result}_init", self.type(axes, dtype)
        self.lines.append(f"{init} = tensor.empty({sizes}) : {type}")

        def loops(axes: list[int]) -> str:
            return f"({', '.join(f'd{axis}' for axis in axes)})"

        operands = [*inputs, (init, axes, dtype)]
        domain = loops(self.all_axes)
        maps = ", ".join(f"affine_map<{domain} -> {loops(a)}>" for _, a, _ in operands)
        iterators = ", ".join(['"parallel"'] * len(self.all_axes))
        names = ", ".join(name for name, _, _ in inputs)
        types = ", ".join(self.type(a, t) for _, a, t in inputs)
        elements = ", ".join(f"{n}_element: {_ELEMENTS[t]}" for n, _, t in operands)
        self.lines += [
            f"{result} = linalg.generic"
            f" {{indexing_maps = [{maps}], iterator_types = [{iterators}]}}",
            f"    ins({names} : {types}) outs({init} : {type}) {{",
            f"  ^bb0({elements}):",
            *body,
            f"    linalg.yield {value} : {_ELEMENTS[dtype]}",
            f"}} -> {type}",
        ]
