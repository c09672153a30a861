"""Seeded random programs, on every target and schedule, against the reference."""

import math
import random

import harness
import ml_dtypes
import numpy as np
import pytest

TYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
}
SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 32, 49, 64, 65, 100, 196, 256, 777]
MAX_ELEMENTS = 150_000
SCHEDULES = {
    "cpu": [None, "cache", "split"],
    "cuda-sim": [
        None,
        None,
        "subgroup",
        "registers",
        "shared",
        "cluster",
        "team",
        "split",
    ],
}


class Program:
    """A function on data of one shape, whose axes are dynamic at random."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.values = np.random.default_rng(seed)
        self.arguments, self.inputs, self.lines, self.results = [], [], [], []
        self.element = self.random.choice(["f32", "f32", *TYPES])
        rank = self.random.randint(1, 5)
        self.shape = [MAX_ELEMENTS + 1]
        while math.prod(self.shape) > MAX_ELEMENTS:
            self.shape = self.random.choices(SIZES, k=rank)
        if self.maybe(0.04):
            self.shape[self.random.randrange(rank)] = 0
        dynamic = self.random.choice([0, 0, 0.4, 1])
        self.sizes = ["?" if self.maybe(dynamic) else n for n in self.shape]
        self.axes = list(range(rank))

    def maybe(self, chance=0.5):
        return self.random.random() < chance

    def type(self, axes=None, element=None):
        sizes = [self.sizes[axis] for axis in (self.axes if axes is None else axes)]
        return f"tensor<{''.join(f'{n}x' for n in sizes)}{element or self.element}>"

    def argument(self, axes, element, mean=0.0, positive=False):
        values = self.values.normal(mean, 1, [self.shape[axis] for axis in axes])
        values = np.abs(values) + 0.1 if positive else values
        self.inputs.append(np.asarray(values).astype(TYPES[element]))
        name = f"%a{len(self.arguments)}"
        self.arguments.append(f"{name}: {self.type(axes, element)}")
        return name

    def define(self, text, count=1):
        names = [f"%v{len(self.lines)}_{i}" for i in range(count)]
        self.lines.append(f"{', '.join(names)} = {text}")
        return names if count > 1 else names[0]

    def offer(self, value, type, chance=0.7):
        if self.maybe(chance):
            self.results.append((value, type))

    def clause(self, name, axes, **options):
        element = self.random.choice([self.element, "f32", *TYPES])
        value = self.argument(axes, element, **options)
        return f"{name}({value} : {self.type(axes, element)})"

    def clauses(self, axes):
        clauses = [
            self.clause(name, axes) for name in ("scale", "bias") if self.maybe()
        ]
        if self.maybe(0.3):
            clauses.append("epsilon_mode(max) epsilon(0.5)")
        return " ".join(clauses)

    def elementwise(self, x):
        """Adds another operand, perhaps broadcast or transposed, or activates."""
        t, result = self.element, self.element
        operands = [(x, self.axes)]
        kind = self.random.choice(["add", "add", "relu", "silu", "cast"])
        if kind == "add":
            axes = self.axes
            if self.maybe(0.4):
                axes = self.random.sample(axes, self.random.randint(0, len(axes)))
            operands.append((self.argument(axes, t), axes))
            body = f"%y = arith.addf %x0, %x1 : {t}"
        elif kind == "silu":
            body = f"""%one = arith.constant 1.0 : {t}
                %n = arith.negf %x0 : {t}
                %e = math.exp %n : {t}
                %d = arith.addf %e, %one : {t}
                %y = arith.divf %x0, %d : {t}"""
        elif kind == "cast":
            narrow = t in ("f16", "bf16")
            result = "f32" if narrow else self.random.choice(["f16", "bf16"])
            body = f"%y = arith.{'extf' if narrow else 'truncf'} %x0 : {t} to {result}"
        else:
            body = f"""%zero = arith.constant 0.0 : {t}
                %y = arith.maximumf %x0, %zero : {t}"""

        sizes = [
            self.define(
                f"tensor.dim %a0, {self.define(f'arith.constant {axis} : index')} "
                f": {self.arguments[0].split(': ')[1]}"
            )
            for axis in self.axes
            if self.sizes[axis] == "?"
        ]
        output = self.type(element=result)
        empty = self.define(f"tensor.empty({', '.join(sizes)}) : {output}")
        loops = ", ".join(f"d{axis}" for axis in self.axes)
        maps = ", ".join(
            f"affine_map<({loops}) -> ({', '.join(f'd{axis}' for axis in axes)})>"
            for axes in [axes for _, axes in operands] + [self.axes]
        )
        iterators = ", ".join(['"parallel"'] * len(self.axes))
        scalars = "".join(f"%x{i}: {t}, " for i in range(len(operands)))
        y = self.define(
            f"""linalg.generic {{indexing_maps = [{maps}],
                                 iterator_types = [{iterators}]}}
              ins({", ".join(value for value, _ in operands)} :
                  {", ".join(self.type(axes) for _, axes in operands)})
              outs({empty} : {output}) {{
              ^bb0({scalars}%out: {result}):
                {body}
                linalg.yield %y : {result}
            }} -> {output}"""
        )
        self.element = result
        return y

    def norm(self, x):
        statistic = "f64" if self.element == "f64" else "f32"
        kind = self.random.choice(["batch", "batch", "group", "group", "sync", "infer"])
        if kind == "group" and len(self.axes) > 1:
            axis = self.random.choice(self.axes[1:])
            channels = self.shape[axis]
            groups = self.random.choice(
                [n for n in range(1, max(channels, 1) + 1) if channels % n == 0]
            )
            y, *moments = self.define(
                f"norm.group_norm {x} groups({groups}) channel_axis({axis}) "
                f"{self.clauses([axis])} : {self.type()}",
                3,
            )
            for moment in moments:
                self.offer(moment, f"tensor<{self.sizes[0]}x{groups}x{statistic}>")
            return y

        count = min(self.random.choice([0, 1, 1, 1, 1, 2, 3]), len(self.axes))
        axes = sorted(self.random.sample(self.axes, count))
        rest = f"feature_axes({axes}) {self.clauses(axes)} : {self.type()}"
        if kind == "infer":
            return self.define(
                f"norm.batch_norm_inference {x} {self.clause('mean', axes)} "
                f"{self.clause('variance', axes, positive=True)} {rest}"
            )
        op = f"norm.batch_norm {x}"
        if kind == "sync":
            op = f"norm.sync_batch_norm {x} over {self.define('norm.world')}"
        y, mean, variance, count = self.define(f"{op} {rest}", 4)
        statistics = self.type(axes, statistic)
        self.offer(mean, statistics)
        self.offer(variance, statistics)
        self.offer(count, "tensor<i64>")
        if self.maybe():
            element = self.random.choice(list(TYPES))
            running = self.type(axes, element)
            old = [self.argument(axes, element, positive=True) for _ in range(2)]
            factor = self.define("arith.constant dense<0.25> : tensor<f32>")
            for new in self.define(
                f"norm.update_running running({', '.join(old)} : {running}, {running}) "
                f"batch({mean}, {variance}, {count} : {statistics}) "
                f"factor({factor} : tensor<f32>) {'unbiased' * self.maybe()}",
                2,
            ):
                self.offer(new, running, 1)
        return y

    def build(self):
        x = self.argument(self.axes, self.element, self.random.choice([0, 3, 100]))
        if self.maybe(0.25):
            x = self.elementwise(x)
            self.offer(x, self.type(), 0.3)
        for _ in range(self.random.choice([1, 1, 1, 2])):
            x = self.norm(x)
            while self.maybe(0.3):
                self.offer(x, self.type(), 0.2)
                x = self.elementwise(x)
        self.offer(x, self.type(), 0.9 if self.results else 1)
        values, types = (", ".join(each) for each in zip(*self.results, strict=True))
        return "\n  ".join(
            [
                f"func.func @main({', '.join(self.arguments)}) -> ({types}) {{",
                *self.lines,
                f"return {values} : {types}\n}}",
            ]
        )


def check(seed, target):
    program = Program(seed)
    text = program.build()
    options = [f"--sim-seed={seed}"] if target == "cuda-sim" else []
    if schedule := program.random.choice(SCHEDULES[target]):
        options.append(f"--schedule={schedule}")
    if target == "cuda-sim" and program.maybe(0.2):
        options.append("--chip=sm_75")
    report = harness.run(text, program.inputs, target, options=options).report
    assert all(each["error_over_allowance"] <= 1 for each in report["results"])


@pytest.mark.parametrize("target", harness.TARGETS)
@pytest.mark.parametrize("seed", range(100))
def test_random_program(seed, target):
    check(seed, target)


@pytest.mark.full
@pytest.mark.parametrize("target", harness.TARGETS)
@pytest.mark.parametrize("seed", range(100, 400))
def test_more_random_programs(seed, target):
    check(seed, target)
