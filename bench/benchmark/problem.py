"""A case's tensors, and the results that every contender must give."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from cases import BACKWARD, DATA, EPSILON, F8, FORWARD, ROW_NORMS, STATISTICS, Case

from .formulas import Tensor, activate, broadcast, scale_for_f8

Allocator = Callable[[Sequence[int], Any], Tensor]

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, F8: torch.float8_e4m3fn}
# A prime, so that the data does not repeat in step with any axis.
_PERIOD = 1_000_003
# Temporaries cover about this many elements, whatever the tensor's size.
_SLAB = 1 << 21
# Where an activation's slope jumps. Near there a rounding may choose either side, so
# dy is made 0.
_KINKS = {"relu": [0], "relu6": [0, 6], "leaky_relu": [0], "hardswish": [-3, 3]}
_KINK_MARGIN = 1 / 16


def allocate_on_host(shape: Sequence[int], dtype: Any) -> Tensor:
    return torch.empty(shape, dtype=dtype)


def in_memory_order(tensor: Tensor, case: Case) -> Tensor:
    is_data = tuple(tensor.shape) == case.shape
    return tensor.movedim(1, -1) if case.channels_last and is_data else tensor


class Problem:
    """`tensors` holds each argument and result of the case's programs, by name.

    They have the case's shapes, whatever the layout. y and dx are one buffer, which
    every contender that can be given its output shares. The statistics that a forward
    program writes are in `scratch`. Unless it is `solved`, nothing can be checked.
    """

    def __init__(
        self, case: Case, allocate: Allocator = allocate_on_host, *, solved: bool = True
    ) -> None:
        self.case, self.allocate = case, allocate
        self.tensors: dict[str, Tensor] = {}
        self.expected: dict[str, Tensor] = {}
        given, random = self.tensors, torch.Generator().manual_seed(0)

        # These are exact in bf16, because some peers take them in the data's dtype.
        for name in case.parameters:
            values = torch.randn(case.get_shape(name), generator=random).bfloat16()
            given[name] = self._place(values.float())
        x, noise = torch.randn(2, _PERIOD, generator=random)
        given["x"] = self._allocate_data("x").copy_(self._repeat(x))
        offsets = self._place(torch.randn(case.channels, generator=random))
        given["x"] += broadcast(offsets, case).to(DTYPES[case.element])
        if case.residual:
            given["residual"] = self._repeat(noise)
        if case.skip:
            given["skip"] = self._repeat(noise.roll(1))
            given["sum"] = self._allocate_data("sum").copy_(given["x"] + given["skip"])
            given["dsum"] = self._repeat(noise.roll(2))
        if BACKWARD in case.directions:
            # Without a mean and a part along x, two of dx's three terms would vanish.
            given["dy"] = self._repeat(noise + x / 2 + 0.5)
        if case.f8:
            # As a given scale, this clamps the largest values.
            given["f8_scale"] = self._place(
                torch.full(case.get_shape("f8_scale"), 0.01)
            )
        for name in ("mean", "var"):
            given[name] = self._place(torch.ones(case.statistics_shape))
        given["mean_square"] = given["var"]
        given["count"] = self._place(
            torch.tensor(math.prod(case.shape) // case.channels)
        )
        if solved:
            self._solve()
        self._allocate_results()

    def clone(self) -> "Problem":
        """The same values in other memory."""
        other = copy.copy(self)
        other.tensors = dict(self.tensors)
        for name in {n for d in self.case.directions for n in self.case.arguments(d)}:
            if name in DATA:
                other.tensors[name] = self._allocate_data(name).copy_(
                    self.tensors[name]
                )
        other._allocate_results()
        return other

    def get_copied(self) -> tuple[Tensor, Tensor]:
        """The floor's source and destination, which are dense and alike."""
        x, y = self.tensors["x"], self.tensors["dx"]
        return x.as_strided(y.shape, y.stride()), y

    def checked(self, direction: str) -> list[str]:
        """Peers define the statistics in different ways, so those are not compared."""
        return [n for n in self.case.results(direction) if n not in STATISTICS]

    def outputs(self, direction: str) -> list[Tensor]:
        return [self.tensors[name] for name in self.checked(direction)]

    def poison(self, direction: str) -> None:
        """Keeps a contender from passing on the results of the one before."""
        for tensor in self.outputs(direction):
            tensor.fill_(math.nan)

    def error(self, direction: str, results: Sequence[Tensor]) -> float:
        """The largest error of an element, over its magnitude plus the typical one."""
        errors = []
        for name, result in zip(self.checked(direction), results, strict=True):
            got, expected = (
                in_memory_order(each.detach(), self.case).reshape(-1).split(_SLAB)
                for each in (result, self.expected[name])
            )
            typical = expected[0].abs().mean()
            errors += [
                _measure_distance(a, b).div_(b.abs().add_(typical)).max()
                for a, b in zip(got, expected, strict=True)
            ]
        return float(torch.stack(errors).max().nan_to_num(math.inf, math.inf))

    def _allocate_data(self, name: str, dtype: Any = None) -> Tensor:
        """It is all zeros, as is the rest of what a slice is taken from."""
        case, strides = self.case, self.case.get_strides(name)
        dtype = dtype or DTYPES[case.get_element(name)]
        memory = self.allocate((case.shape[0] * strides[0],), dtype).zero_()
        return memory.as_strided(case.shape, strides)

    def _allocate_results(self) -> None:
        case, tensors = self.case, self.tensors
        tensors["dx"] = self._allocate_data("dx")
        tensors["y"] = self._allocate_data("y") if case.f8 else tensors["dx"]
        if case.skip:
            tensors["sum_out"] = self._allocate_data("sum_out")
        for name in case.parameters:
            tensors[f"d{name}"] = self._place(torch.zeros(case.get_shape(name)))
        self.scratch = {
            name: self._place(torch.zeros(case.statistics_shape))
            for name in case.results(FORWARD)
            if name in STATISTICS
        }

    def _place(self, values: Tensor) -> Tensor:
        return self.allocate(values.shape, values.dtype).copy_(values)

    def _repeat(self, values: Tensor) -> Tensor:
        data = self._allocate_data("dy")
        values = values.to(data)
        for part in in_memory_order(data, self.case).view(-1).split(_PERIOD):
            part.copy_(values[: len(part)])
        return data

    def _solve(self) -> None:
        """Follows the formula in f64, a few statistics at a time."""
        case, given, expected = self.case, self.tensors, self.expected
        data, has_gradient = given["sum" if case.skip else "x"], "dy" in given
        axis = _choose_slab_axis(case)
        width = case.channels // case.groups if case.op == "group_norm" else 1
        step = width * max(1, _SLAB * case.shape[axis] // data.numel() // width)
        for name in ["y", "dx"][: 1 + has_gradient]:
            expected[name] = self._allocate_data(name, torch.float32)
        parameters = {
            name: given[name].double().requires_grad_(has_gradient)
            for name in case.parameters
        }

        def take(tensor: Tensor, start: int) -> Tensor:
            tensor = broadcast(tensor, case)
            index = (*[slice(None)] * axis, slice(start, start + step))
            return tensor[index] if tensor.shape[axis] == case.shape[axis] else tensor

        parts = defaultdict[str, list[Tensor]](list)
        for start in range(0, case.shape[axis], step):
            x = take(data, start).to(
                torch.float64, memory_format=torch.contiguous_format
            )
            x.requires_grad_(has_gradient)
            z, mean, variance = _standardize(case, x, width)
            parts["mean"].append(mean.detach())
            parts["var"].append(variance.detach())
            z = z * take(parameters["scale"], start)
            if "bias" in parameters:
                z = z + take(parameters["bias"], start)
            if case.residual:
                z = z + take(given["residual"], start)
            y = activate(z, case.activation)
            if case.f8:
                y, f8_scale = scale_for_f8(
                    y, given["f8_scale"] if case.f8 == "given" else None
                )
                parts["f8_scale"].append(f8_scale)
            take(expected["y"], start).copy_(y.detach())
            if has_gradient:
                dy = take(given["dy"], start)
                for kink in _KINKS.get(case.activation or "", ()):
                    dy.masked_fill_((z - kink).abs() < _KINK_MARGIN, 0)
                y.backward(dy.double())
                dsum = take(given["dsum"], start) if case.skip else 0
                take(expected["dx"], start).copy_(x.grad + dsum)

        for name, parameter in parameters.items():
            expected[f"d{name}"] = parameter.grad
        if case.skip:
            expected["sum_out"] = data
        if case.f8 == "rows":
            expected["f8_scale"] = torch.cat(parts["f8_scale"], axis)
        for name in ("mean", "var"):
            given[name].copy_(
                torch.cat(parts[name], axis).reshape(case.statistics_shape)
            )


def _choose_slab_axis(case: Case) -> int:
    """One that is not reduced: the outermost that is long enough, or the longest."""
    if case.op not in ROW_NORMS:
        return 1
    axes = [axis for axis in range(len(case.shape)) if axis != case.channel_axis]
    enough = math.prod(case.shape) / _SLAB
    return max(axes, key=lambda axis: min(case.shape[axis], enough))


def _standardize(case: Case, x: Tensor, width: int) -> tuple[Tensor, Tensor, Tensor]:
    """Inference is given the batch's own statistics, so it shares this formula."""
    if case.op == "group_norm":
        rows, axes = x.view(len(x), x.shape[1] // width, -1), [2]
    elif case.op in ROW_NORMS:
        rows, axes = x, [case.channel_axis]
    else:
        rows, axes = x.view(*x.shape[:2], -1), [0, 2]
    mean = rows.mean(axes, keepdim=True)
    centred = rows if case.op == "rms_norm" else rows - mean
    variance = centred.square().mean(axes, keepdim=True)
    return (centred * (variance + EPSILON).rsqrt()).view(x.shape), mean, variance


def _measure_distance(got: Tensor, expected: Tensor) -> Tensor:
    """For f8, only what lies beyond a correct rounding counts."""
    distance = (expected - got.float()).abs_()
    if got.dtype != DTYPES[F8]:
        return distance
    info = torch.finfo(got.dtype)
    power = expected.abs().clamp_(min=info.tiny).log2_().floor_().exp2_()
    return distance.sub_(power * (info.eps / 2)).clamp_(min=0)
