"""One normalization layer, in each of the forms that compile to other code."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import harness
import numpy as np
from norm_mlir.testing import contract
from norm_mlir.testing.contract import Array

OPS = ("batch", "group", "sync")
LAYOUTS = ("first", "last")
# Which sizes the program leaves open: none, the batch size, or all.
SIZES = ("static", "any_batch", "dynamic")
TYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "f64": "float64"}


class Schedule(NamedTuple):
    """A target and the `kind` that must run there; None lets the compiler choose."""

    target: str
    kind: str | None = None

    def __str__(self) -> str:
        return f"{self.target}-{self.kind or 'auto'}"


AUTOMATIC = (Schedule("cpu"), Schedule("cuda-sim"))
ANY_SIZE = (
    Schedule("cpu", "cache"),
    Schedule("cpu", "split"),
    Schedule("cuda-sim", "split"),
)
ON_CHIP = tuple(
    Schedule("cuda-sim", kind)
    for kind in ("subgroup", "registers", "shared", "cluster", "team")
)
SCHEDULES = ANY_SIZE + ON_CHIP


@dataclass(frozen=True)
class Outputs:
    """A layer's results, with y channels first. Group norm has the first three."""

    y: Array
    mean: Array
    variance: Array
    count: Array | None = None
    running_mean: Array | None = None
    running_variance: Array | None = None

    def get_bits(self) -> list[bytes]:
        return [array.tobytes() for array in vars(self).values() if array is not None]


@dataclass(frozen=True)
class Layer:
    """A form of a layer. Both batch norms also update running statistics."""

    schedule: Schedule
    op: str
    layout: str
    sizes: str
    element: str

    def __str__(self) -> str:
        return "-".join(map(str, vars(self).values()))

    @property
    def target(self) -> str:
        return self.schedule.target

    def with_gpu(self) -> list["Layer"]:
        """This layer, and its like on the GPU if it is one for the simulator."""
        targets = harness.with_gpu(self.target)
        return [
            replace(self, schedule=Schedule(t, self.schedule.kind)) for t in targets
        ]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(TYPES[self.element])

    @property
    def options(self) -> list[str]:
        kind = self.schedule.kind
        return [f"--schedule={kind}"] if kind else []

    def get_axis(self, rank: int) -> int:
        return 1 if self.layout == "first" else rank - 1

    def lay_out(self, x: Array) -> Array:
        """Channels-first `x`, as the program takes it."""
        return np.moveaxis(x, 1, self.get_axis(x.ndim)).astype(self.dtype, order="C")

    def write(
        self, shape: Sequence[int], groups: int, parameters: Sequence[str]
    ) -> str:
        """The program for an x of that shape, as laid out.

        It takes x, the `parameters`, then any running statistics and their factor.
        """
        axis = self.get_axis(len(shape))
        hidden = {"static": 0, "any_batch": 1, "dynamic": len(shape)}[self.sizes]
        sizes = ["?" if i < hidden else str(n) for i, n in enumerate(shape)]
        wide = "f64" if self.element == "f64" else "f32"
        arguments = ["%x: !x", *(f"%{name}: !c" for name in parameters)]
        clauses = " ".join(f"{name}(%{name} : !c)" for name in parameters)

        if self.op == "group":
            results = ["!x", *[f"tensor<{sizes[0]}x{groups}x{wide}>"] * 2]
            returned = "%y, %mean, %var"
            body = f"""%y, %mean, %var = norm.group_norm %x groups({groups})
                channel_axis({axis}) {clauses} : !x"""
        else:
            arguments += ["%rm: !c", "%rv: !c", f"%f: tensor<{wide}>"]
            results = ["!x", "!c", "!c", "tensor<i64>", "!c", "!c"]
            returned = "%y, %mean, %var, %count, %new#0, %new#1"
            world, op = "", "batch_norm %x"
            if self.op == "sync":
                world, op = "%comm = norm.world", "sync_batch_norm %x over %comm"
            body = f"""{world}
            %y, %mean, %var, %count = norm.{op}
                feature_axes([{axis}]) {clauses} : !x
            %new:2 = norm.update_running running(%rm, %rv : !c, !c)
                batch(%mean, %var, %count : !c) factor(%f : tensor<{wide}>) unbiased"""
        return f"""
        !x = tensor<{"x".join(sizes)}x{self.element}>
        !c = tensor<{sizes[axis]}x{wide}>
        func.func @main({", ".join(arguments)}) -> ({", ".join(results)}) {{
            {body}
            return {returned} : {", ".join(results)}
        }}"""

    def get_running(self, channels: int, factor: float = 0.1) -> list[Array]:
        """The last arguments: a running mean of 0.5, a variance of 1, and f."""
        if self.op == "group":
            return []
        wide = contract.statistics_type(self.dtype)
        running = [np.full(channels, value, wide) for value in (0.5, 1)]
        return [*running, np.array(factor, wide)]

    def check_schedule(self, report: dict[str, Any]) -> None:
        if self.schedule.kind:
            ran = report["kernels"][0]["schedule"]
            # A team could wait for blocks that a collective keeps off the chip.
            is_allowed = (self.op, self.schedule.kind) != ("sync", "team")
            assert (f"kind = {self.schedule.kind}," in ran) == is_allowed, ran

    def run(self, x: Array, groups: int = 1, **keywords: Any) -> Outputs:
        """`run_on_ranks`, in one process."""
        return self.run_on_ranks([x], groups, **keywords)[0]

    def run_on_ranks(
        self,
        shards: Sequence[Array],
        groups: int = 1,
        *,
        factor: float = 0.1,
        options: Sequence[str] = (),
        **parameters: Array | float,
    ) -> list[Outputs]:
        """Runs on channels-first shards, and holds all results to the contract.

        `parameters` are `scale` and `bias`. Only group norm heeds `groups`.
        """
        channels, axis = shards[0].shape[1], self.get_axis(shards[0].ndim)
        shards = [self.lay_out(shard) for shard in shards]
        wide = contract.statistics_type(self.dtype)
        affine: dict[str, Any] = {
            name: np.full(channels, value, wide) for name, value in parameters.items()
        }
        running = self.get_running(channels, factor)

        program = self.write(shards[0].shape, groups, list(affine))
        inputs = [[shard, *affine.values(), *running] for shard in shards]
        how: dict[str, Any] = {
            "target": self.schedule.target,
            "options": [*self.options, *options],
            # A second opinion, and it poisons the results' buffers; but it is slow.
            "check": shards[0].size < 500_000,
        }
        if len(shards) == 1:
            results = [harness.run(program, inputs[0], **how)]
        else:
            results = harness.run_on_ranks(program, inputs, **how)

        if self.op == "group":
            expected = [
                contract.group_norm(shard, groups, **affine, channel_axis=axis)
                for shard in shards
            ]
        else:
            expected = contract.sync_batch_norm(shards, **affine, feature_axes=[axis])

        outputs = []
        for shard, result, wanted in zip(shards, results, expected, strict=True):
            y, *statistics = result.outputs
            if running:
                (rm, rv, f), (mean, variance, count) = running, statistics[:3]
                wanted += contract.update_running(
                    rm, rv, mean, variance, count, f, unbiased=True
                )
            contract.check(wanted, result.outputs)
            if shard.size:
                self.check_schedule(result.report)
            outputs.append(Outputs(np.moveaxis(y, axis, 1), *statistics))
        return outputs


def noise(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).standard_normal(shape)


def product(
    schedules: Sequence[Schedule] = SCHEDULES,
    ops: Sequence[str] = OPS,
    layouts: Sequence[str] = LAYOUTS,
    sizes: Sequence[str] = SIZES,
    types: Sequence[str] = tuple(TYPES),
    where: Callable[[Layer], bool] = lambda _: True,
) -> list[Layer]:
    """Every layer with these traits."""
    traits = itertools.product(schedules, ops, layouts, sizes, types)
    return [layer for layer in itertools.starmap(Layer, traits) if where(layer)]


def cover(layers: Sequence[Layer], together: int = 2) -> list[Layer]:
    """A few of `layers`, among which any `together` traits still meet somewhere."""
    missing = {
        layer: set(itertools.combinations(vars(layer).items(), together))
        for layer in layers
    }
    chosen = []
    while any(missing.values()):
        best = max(missing, key=lambda layer: len(missing[layer]))
        chosen.append(best)
        found = missing[best]
        missing = {layer: traits - found for layer, traits in missing.items()}
    return chosen
