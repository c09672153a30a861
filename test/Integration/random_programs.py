"""Makes a valid program, its inputs and the options to run it with, from a seed."""

import math
import random
from dataclasses import replace
from functools import partial

import numpy as np
from layers import SCHEDULES, TYPES
from norm_mlir._ir import scalars
from norm_mlir._ir.activations import ACTIVATIONS
from norm_mlir.testing import contract
from program_builder import Axis, Builder, Cut, Step, Tensor, flatten

NORMS = [
    *["batch_norm", "group_norm"] * 2,
    "sync_batch_norm",
    "batch_norm_inference",
    "layer_norm",
    "rms_norm",
]
# With these, the norms that take `axes` or `over` are most of a block's.
BLOCK_NORMS = [*NORMS, *["layer_norm", "rms_norm"] * 3, "group_norm"]
SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 32, 49, 64, 65, 100, 196, 256, 777]
# Most programs are small, to be quick. A few need several tasks or blocks.
MAX_ELEMENTS = [*[3_000] * 6, *[20_000] * 3, 150_000]
CHIPS = [*["sm_90"] * 3, "sm_75", "sm_120", "sm_90:multiprocessors=3"]
COUNT = Tensor((), "i64")

# The bodies of elementwise ops on the type T.
UNARY = [
    "%y = arith.mulf %x0, %x0 : T",
    """%zero = arith.constant 0.0 : T
    %y = arith.maximumf %x0, %zero : T""",
    """%one = arith.constant 1.0 : T
    %negated = arith.negf %x0 : T
    %power = math.exp %negated : T
    %divisor = arith.addf %power, %one : T
    %y = arith.divf %x0, %divisor : T""",
]
# These have a generator of their own, so that a seed keeps its shapes and norms.
RARE_UNARY = [
    *(f"%y = math.{name} %x0 : T" for name in ("absf", "erf", "floor", "tanh")),
    """%low = arith.constant -0.5 : T
    %high = arith.constant 1.5 : T
    %y = math.clampf %x0 to [%low, %high] : T""",
    """%size = math.absf %x0 : T
    %y = math.log1p %size : T""",
    """%limit = arith.constant 3.0 : T
    %limited = arith.minimumf %x0, %limit : T
    %y = math.expm1 %limited : T""",
]
BINARY = [
    *["%y = arith.addf %x0, %x1 : T"] * 2,
    "%y = arith.mulf %x0, %x1 : T",
    """%zero = arith.constant 0.0 : T
    %passes = arith.cmpf ogt, %x1, %zero : T
    %y = arith.select %passes, %x0, %zero : T""",
]


def get_statistics(x, axes):
    return x.type.along(axes, "f64" if x.type.element == "f64" else "f32")


def get_axes(x, without=()):
    return [axis for axis in range(len(x.type.axes)) if axis not in without]


def write_body(formula, *operands):
    """What the package writes for a formula on scalars, as an elementwise op's body."""
    lines = []

    def emit(op):
        lines.append(f"%s{len(lines)} = {op}")
        return f"%s{len(lines) - 1}"

    dtype = operands[0].type.dtype
    # The package computes in the statistics' type, and rounds once.
    wide = contract.statistics_type(dtype)
    given = [
        scalars.Scalar(emit, f"%x{i}", dtype).to(wide) for i in range(len(operands))
    ]
    result = formula(*given).to(dtype)
    return "\n    ".join(lines).replace(f"{result.name} = ", "%y = ")


def write_clause(name, value):
    if name == "over":
        return f"over {value}"
    if isinstance(value, bool):
        return name * value
    if hasattr(value, "type"):
        return f"{name}({value} : {value.type})"
    return f"{name}({', '.join(value) if name == 'wrt' else value})"


class Program(Builder):
    """A chain of norms, gradients and reductions, with other ops between them.

    Every third seed gives a block, which also has the forms of transformers and VAEs:
    any normalized axes, communicators, slices, a residual before the norm, a scale and
    a bias that broadcast, and the package's activations.
    """

    def __init__(self, seed, rare_ops=True):
        super().__init__()
        self.rare_ops, self.is_block = rare_ops, seed % 3 == 0
        self.sums = []
        self.seed, self.random = seed, random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.pick, self.rare = self.random.choice, random.Random(f"{seed}")

        x = self.make_data()
        for _ in range(self.pick([1, 1, 1, 1, 2, 2, 3])):
            x = self.add_neighbours(x, 0.2)
            x = self.add_norm(x) if self.maybe(0.85) else self.add_reduction(x)
        self.add_neighbours(x, 0.35)
        # Whether a value is returned decides what is stored and what is dead.
        chance = self.pick([0.3, 0.7, 1])
        self.results = [
            v
            for v in self.values[:-1]
            if v in self.sums or self.maybe(chance / (8 if v in self.views else 1))
        ]
        if not self.results or self.maybe(0.9):
            self.results.append(self.values[-1])
        if x in self.values and x not in self.results and self.maybe(0.8):
            self.results.append(x)
        self.options = self.choose_options()

    def maybe(self, chance=0.5):
        return self.random.random() < chance

    def in_block(self, chance):
        """Draws nothing for the other seeds, which so keep their programs."""
        return self.is_block and self.maybe(chance)

    def some(self, axes):
        count = min(self.pick([0, 1, 1, 1, 1, 2, 3]), len(axes))
        return sorted(self.random.sample(axes, count))

    def choose_options(self):
        """Those of norm-run for each target, and of the lowering for "linalg"."""
        options = {
            "cpu": [],
            "cuda-sim": [f"--chip={self.pick(CHIPS)}", f"--sim-seed={self.seed}"],
        }
        for target, flags in options.items():
            if self.maybe(0.7):
                kind = self.pick([s.kind for s in SCHEDULES if s.target == target])
                flags.append(f"--schedule={kind}")
        options["cuda"] = options["cuda-sim"]
        options["linalg"] = ["single-rank", f"accumulate-in-f64={self.maybe():d}"]
        return options

    def make(self, type, mean=0, positive=False):
        values = self.numbers.normal(mean, 1, type.shape)
        values = np.abs(values) + 0.1 if positive else values
        if type.axes and self.in_block(0.25):
            return self.make_view(type, values)
        return self.take(type, values)

    def make_view(self, type, values):
        """A slice of a larger argument, perhaps reshaped, that holds the `values`."""
        axis = self.random.randrange(len(type.axes))
        (size, *others), way = type.axes[axis:], self.pick(["as is", "split", "join"])
        # MLIR 22 cannot lower a split into two dynamic sizes.
        if way == "split" and others and not (size.is_dynamic and others[0].is_dynamic):
            return self.expand(self.make_slice(type.join(axis), values), axis, type)
        if way == "join" and size.size:
            inner = self.pick([n for n in range(1, 65) if size.size % n == 0])
            outer = replace(size, size=size.size // inner)
            parts = replace(type, axes=(*type.axes[:axis], outer, Axis(inner), *others))
            return self.collapse(self.make_slice(parts, values), axis)
        return self.make_slice(type, values)

    def make_slice(self, type, values):
        """The rest of its argument is NaN, which spoils whatever reads it."""
        sizes = list(type.axes)
        # Stock MLIR crashes where it cannot tell which axis of size 1 is dropped.
        if self.maybe(0.2) and (self.rare_ops or 1 not in type.shape):
            sizes.insert(self.random.randint(0, len(sizes)), None)
        narrowed = {self.random.randrange(len(sizes)) for _ in range(2)}
        cuts, axes = [], []
        for i, size in enumerate(sizes):
            n, offset, gap, step = size.size if size else 1, 0, 0, 1
            if i in narrowed or not size or not n:
                offset, step = self.pick([0, 0, 1, 3, 8, n]), self.pick([1, 1, 1, 2, 3])
                gap = self.pick([0, 1, 5, 8, n]) if n else 1
            is_dynamic = bool(size and size.is_dynamic) or self.maybe(0.1)
            axes.append(Axis(offset + max((n - 1) * step + 1, 0) + gap, is_dynamic))
            offset, step = (
                Axis(k, is_dynamic and self.maybe(0.3)) for k in (offset, step)
            )
            cuts.append(Cut(offset, size, step))
        whole = Tensor(tuple(axes), type.element)
        array = np.full(whole.shape, np.nan)
        array[tuple(cut.index for cut in cuts)] = values.reshape(type.shape)
        return self.cut(self.take(whole, array), cuts)

    def make_data(self):
        rank, limit = self.pick([1, 2, 2, 3, 3, 4, 4, 5]), self.pick(MAX_ELEMENTS)
        shape = [math.inf]
        while math.prod(shape) > limit:
            shape = self.random.choices(SIZES, k=rank)
        if self.maybe(0.04):
            shape[self.random.randrange(rank)] = 0
        dynamic = self.pick([0, 0, 0, 0.4, 1])
        axes = tuple(Axis(size, self.maybe(dynamic)) for size in shape)
        self.centre = self.pick([0, 3, 100])
        return self.make(Tensor(axes, self.pick(["f32", "f32", *TYPES])), self.centre)

    def make_parameter(self, type, **how):
        """Its element type is its own, and so may be what it knows of its sizes."""
        axes = tuple(Axis(a.size, a.is_dynamic != self.maybe(0.05)) for a in type.axes)
        return self.make(Tensor(axes, self.pick([type.element, "f32", *TYPES])), **how)

    def make_mask(self, x, features, chance):
        if not self.maybe(chance):
            return {}
        type = x.type.along(get_axes(x, without=features), "i1")
        kept = self.pick([0.02, 0.5, 0.5, 0.9])
        return {"mask": self.take(type, self.numbers.random(type.shape) < kept)}

    def choose_epsilon(self):
        clauses = {"epsilon": self.pick([0.125, 1.0]), "epsilon_mode": "max"}
        return self.pick([{}, {}, {}, {"epsilon": 0.5}, clauses])

    def add_step(self, op, data, clauses, types, formula=None):
        """The `data` comes first, and the `clauses` have the order of the syntax."""
        words = [f"norm.{op}", ", ".join(map(str, data.values()))]
        if op.startswith("sync"):
            words.append(f"over {self.emit('norm.world')}")
        words += [write_clause(name, value) for name, value in clauses.items()]
        results = self.define(f"{' '.join(words)} : {data['x'].type}", *types)
        # On one rank, the formula is that of the plain op.
        formula = formula or getattr(contract, op.removeprefix("sync_"))
        operands = {
            k: v for k, v in (data | clauses).items() if k not in ("count", "over")
        }
        self.steps.append(Step(results, formula, operands))
        return results

    def choose_axes(self, op, x):
        """The clauses that do so, the statistics' type and the parameters' axes."""
        axes = get_axes(x)
        if op == "group_norm":
            axis = self.pick(axes[1:])
            n = x.type.shape[axis]
            groups = self.pick([g for g in range(1, max(n, 1) + 1) if n % g == 0])
            type = replace(get_statistics(x, []), axes=(x.type.axes[0], Axis(groups)))
            return {"groups": groups, "channel_axis": axis}, type, [axis]
        if op in ("layer_norm", "rms_norm"):
            if self.in_block(0.6):
                chosen = self.some(axes) or [self.pick(axes)]
                return {"axes": chosen}, get_statistics(x, get_axes(x, chosen)), chosen
            first = self.pick([*axes, axes[-1]])
            clauses = {} if first == axes[-1] else {"first_axis": first}
            return clauses, get_statistics(x, axes[:first]), axes[first:]
        features = self.some(axes)
        mask = self.make_mask(x, features, 0 if op.endswith("inference") else 0.3)
        return {"feature_axes": features, **mask}, get_statistics(x, features), features

    def make_saved(self, op, x, statistics, clauses):
        """Arguments in place of the statistics that `op` would have given."""
        spread = self.make_parameter(statistics, positive=True)
        if op == "rms_norm":
            return {"mean_square": spread}
        is_given = x in self.inputs or x in self.views
        mean = self.make_parameter(statistics, mean=self.centre * is_given)
        saved = {"mean": mean, "variance": spread}
        if op == "sync_batch_norm":
            reduced = x.type.along(get_axes(x, without=clauses["feature_axes"]))
            mask = self.inputs.get(clauses.get("mask"), np.ones(reduced.shape))
            saved["count"] = self.take(COUNT, mask.sum())
        return saved

    def add_norm(self, x):
        """A norm, its gradient or both. Returns y or dx."""
        ops = BLOCK_NORMS if self.is_block else NORMS
        op = self.pick([n for n in ops if n != "group_norm" or len(x.type.axes) > 1])
        has_residual = self.in_block(0.3)
        if has_residual:
            x = self.add_residual(x)
        clauses, statistics, axes = self.choose_axes(op, x)
        if "batch" not in op and self.in_block(0.4):
            clauses["over"] = self.emit("norm.world")
        groups = {"groups": clauses.pop("groups")} if op == "group_norm" else {}
        for name in ("scale", "bias"):
            if self.maybe(0.6):
                clauses[name] = self.make_parameter(x.type.along(axes))
        clauses |= self.choose_epsilon()

        ways = ["forward"] * 5 + ["backward"] * 3 + ["both"]
        way = "both" if self.in_block(0.15) else self.pick(ways)
        if op.endswith("inference"):
            saved = self.make_saved(op, x, statistics, clauses)
            if way != "backward":
                (y,) = self.add_step(op, {"x": x}, saved | clauses, [x.type])
        elif way == "backward":
            saved = self.make_saved(op, x, statistics, clauses)
        else:
            names = ["mean_square"] if op == "rms_norm" else ["mean", "variance"]
            types = [x.type, *[statistics] * len(names), *[COUNT] * ("batch" in op)]
            y, *rest = self.add_step(op, {"x": x}, groups | clauses, types)
            if "batch" in op and self.maybe(0.4):
                self.add_update(*rest)
            names += ["count"] * op.startswith("sync")
            saved = dict(zip(names, rest, strict=False))
        if way == "forward":
            y = self.modulate(y, self.choose_broadcast(y)) if self.in_block(0.35) else y
            return self.activate(y) if self.in_block(0.4) else y

        dy = self.make(x.type, self.pick([0, 1]))
        if way == "both" or self.maybe(0.2):
            dy = self.combine(dy, y if way == "both" else x, get_axes(x))
        if self.in_block(0.3):
            dy = self.differentiate(y if way == "both" else x, dy)
        if self.in_block(0.3):
            dy = self.modulate_gradient(y if way == "both" else x, dy)
        types = [x.type, *[get_statistics(x, axes)] * 2]
        clauses = groups | saved | clauses
        dx = self.add_step(f"{op}_grad", {"dy": dy, "x": x}, clauses, types)[0]
        return self.add_residual(dx) if has_residual else dx

    def compute(self, formula, x, others):
        body = write_body(formula, x, *others)
        return self.map(x, others, body, get_axes(x), x.type.element)

    def add_residual(self, x):
        """Adds another argument. The function returns the sum."""
        skip = {self.make(x.type): get_axes(x)}
        self.sums.append(self.compute(lambda a, b: a + b, x, skip))
        return self.sums[-1]

    def choose_broadcast(self, x):
        """An operand's axes as in NumPy: the last few, some of which have size 1."""
        axes = get_axes(x)[self.pick([0, 0, 0, 1]) :]
        return [axis if self.maybe(0.6) else None for axis in axes]

    def modulate(self, y, axes):
        """Applies a scale and a bias that broadcast."""
        others = {self.make(y.type.along(axes)): axes for _ in range(2)}
        return self.compute(lambda a, scale, bias: a * scale + bias, y, others)

    def modulate_gradient(self, y, dy):
        """Sums the gradients of such a scale and bias, and returns that of y."""
        axes = self.choose_broadcast(y)
        for term in (self.compute(lambda a, b: a * b, dy, {y: get_axes(y)}), dy):
            type = get_statistics(y, [axis for axis in axes if axis is not None])
            clauses = {"axes": get_axes(y, without=axes)}
            self.add_step("sum", {"x": term}, clauses, [type], contract.total)
        scale = {self.make(y.type.along(axes)): axes}
        return self.compute(lambda a, b: a * b, dy, scale)

    def choose_activation(self):
        # Its erfc is one of the rare ops.
        names = [name for name in ACTIVATIONS if self.rare_ops or name != "gelu"]
        return ACTIVATIONS[self.pick(names)]

    def activate(self, z):
        return self.compute(partial(self.choose_activation().apply, scalars), z, {})

    def differentiate(self, z, dy):
        formula = partial(self.choose_activation().differentiate, scalars)
        return self.compute(formula, z, {dy: get_axes(z)})

    def add_update(self, mean, variance, count):
        old = [self.make_parameter(mean.type, positive=True) for _ in range(2)]
        factor = self.take(Tensor((), self.pick(["f32", "f64"])), 0.25)
        unbiased = self.maybe()
        results = self.define(
            f"norm.update_running running({old[0]}, {old[1]} : {old[0].type}, "
            f"{old[1].type}) batch({mean}, {variance}, {count} : {mean.type}) "
            f"factor({factor} : {factor.type}) {'unbiased' * unbiased}",
            *(each.type for each in old),
        )
        operands = {"running_mean": old[0], "running_variance": old[1]}
        operands |= {"mean": mean, "variance": variance, "count": count}
        operands |= {"factor": factor, "unbiased": unbiased}
        self.steps.append(Step(results, contract.update_running, operands))

    def add_reduction(self, x):
        """A sum, moments or a Fisher block on the side. Returns `x`."""
        op = self.pick(["sum", "moments", "batch_norm_fisher"])
        if op == "batch_norm_fisher":
            self.add_fisher(x)
            return x
        kept = self.some(get_axes(x))
        clauses, type = {"axes": get_axes(x, without=kept)}, get_statistics(x, kept)
        if op == "sum":
            self.add_step(op, {"x": x}, clauses, [type], contract.total)
        else:
            clauses |= self.make_mask(x, kept, 0.3)
            self.add_step(op, {"x": x}, clauses, [COUNT, type, type])
        return x

    def add_fisher(self, x):
        features = self.some(get_axes(x)[1:])
        wrt = self.pick([["scale"], ["bias"], *[["scale", "bias"]] * 2])
        side = flatten(x.type.along(features).axes, len(wrt))
        diagonal = self.maybe(0.3) or max(x.type.shape[0], 1) * side.size**2 > 100_000
        clauses = {"feature_axes": features, "diagonal": diagonal, "wrt": wrt}
        if self.maybe():
            clauses["loss_scale"] = self.take(Tensor((), self.pick([*TYPES])), 48)
        clauses |= self.choose_epsilon()
        block = replace(get_statistics(x, []), axes=(side,) * (2 - diagonal))
        data = {"dy": self.make(x.type), "x": x}
        self.add_step("batch_norm_fisher", data, clauses, [block])

    def combine(self, x, other, axes):
        t = x.type.element
        body = self.pick(BINARY).replace("T", t)
        return self.map(x, {other: axes}, body, get_axes(x), t)

    def add_neighbours(self, x, chance):
        while self.maybe(chance):
            x = self.add_neighbour(x)
        return x

    def add_neighbour(self, x):
        axes, t = get_axes(x), x.type.element
        kind = self.pick([*["binary", "unary"] * 3, "skip", "cast", "cast", "collapse"])
        if kind == "skip":
            alike = [v for v in [*self.inputs, *self.values] if v.type == x.type]
            return self.combine(x, self.pick(alike), axes)
        if kind == "binary":
            if self.maybe(0.4):
                axes = self.random.sample(axes, self.random.randint(0, len(axes)))
            return self.combine(x, self.make(x.type.along(axes)), axes)
        if kind == "collapse" and len(axes) > 1:
            return self.collapse(x, self.pick(axes[:-1]))

        order = self.random.sample(axes, len(axes)) if self.maybe(0.2) else axes
        if kind != "cast":
            body = self.pick(UNARY)
            if self.rare_ops:
                body = self.rare.choice([body, self.rare.choice(RARE_UNARY)])
            return self.map(x, {}, body.replace("T", t), order, t)
        bits = {name: int(name[-2:]) for name in TYPES}
        new = self.pick([name for name in TYPES if bits[name] != bits[t]])
        cast = "extf" if bits[new] > bits[t] else "truncf"
        return self.map(x, {}, f"%y = arith.{cast} %x0 : {t} to {new}", order, new)
