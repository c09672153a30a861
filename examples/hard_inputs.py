"""Prints the errors of norm, PyTorch and ONNX Runtime on hard inputs.

This is the table of docs/accuracy.md. The exit status is 1 if norm breaks its contract.

    .venv/bin/python examples/hard_inputs.py
"""

import functools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import norm_mlir
import numpy as np
from norm_mlir.testing import contract
from norm_mlir.testing.contract import Array, Expected

try:
    import onnx
    import onnxruntime
    import torch
except ImportError as error:
    sys.exit(f"hard_inputs: {error}; run scripts/setup")

MAX_SIMULATED_ELEMENTS = 2**22


@dataclass
class Case:
    """A layer with a scale of 1: group norm if it has `groups`, else batch norm."""

    name: str
    x: Array
    groups: int | None = None
    bias_value: float = 0
    # A mean and a variance make it inference.
    given: dict[str, Any] = field(default_factory=dict)

    @property
    def op(self) -> str:
        return "group" if self.groups else "inference" if self.given else "batch"

    def fill(self, value: float) -> Array:
        return np.full(self.x.shape[1], value, self.x.dtype)

    def expect(self) -> Expected:
        x, bias = self.x, self.fill(self.bias_value)
        if self.groups:
            return contract.group_norm(x, self.groups, bias=bias)[0]
        if self.given:
            mean, variance = self.given.values()
            return contract.batch_norm_inference(x, mean, variance, bias=bias)[0]
        return contract.batch_norm(x, bias=bias)[0]


def noise(*shape: int, mean: float = 0, std: float = 1, dtype: str = "f4") -> Array:
    return np.random.default_rng(0).normal(mean, std, shape).astype(dtype)


def start_with(value: float, x: Array) -> Array:
    x.flat[0] = value
    return x


def make_cases() -> Iterator[Case]:
    image, long = (8, 16, 32, 32), (1, 1, 1000, 1000)
    halves = np.resize(np.array([300, -300], "f2"), (2, 1, 512, 512))
    for name, x, bias in [
        ("mean 0, deviation 1", noise(*image), 0),
        ("mean 100, deviation 0.01", noise(*image, mean=100, std=0.01), 0),
        ("mean 1e4, deviation 1", noise(*image, mean=1e4), 0),
        ("every value 255.1, bias 0.3", np.full(image, 255.1, "f4"), 0.3),
        ("every value 1e10, bias 0.3", np.full(image, 1e10, "f4"), 0.3),
        ("0, then a million of 1e4 ± 1", start_with(0, noise(*long, mean=1e4)), 0),
        ("1e6, then a million of 0 ± 1", start_with(1e6, noise(*long)), 0),
        ("f16 2x1x512x512, all ±300", halves, 0),
        ("an infinity in one channel", start_with(np.inf, noise(*image)), 0),
        ("a batch of 65,536", noise(65536, 4, 2, 2), 0),
        ("65 channels of 100x100", noise(1, 65, 100, 100), 0),
    ]:
        yield Case(name, x, None, bias)
        yield Case(name, x, {1: 1, 4: 2, 16: 4, 65: 13}[x.shape[1]], bias)

    x = np.full((2, 1, 4, 4), 1e15, "f4")
    given = {"mean": x[0, :, 0, 0], "var": np.zeros(1, "f4")}
    yield Case("x = mean = 1e15, variance 0, bias 0.3", x, None, 0.3, given)
    x = np.sort(noise(30_000_000, mean=1e4)).reshape(1, 2, 3000, 5000)
    yield Case("3e7 sorted values of 1e4 ± 1", x, 1)
    yield Case("76559x32x20", noise(76559, 32, 20), 4)
    yield Case("f16 1x12x5x5 in 3 groups", noise(1, 12, 5, 5, dtype="f2"), 3)
    yield Case("one value in each group, bias 0.3", noise(7, 27), 27, 0.3)
    yield Case("1, 3, 5, 7 in one group", np.array([[1, 3, 5, 7]], "f4"), 1)


def run_norm(target: str, case: Case, x: Array) -> Any:
    if target == "cuda-sim" and x.size > MAX_SIMULATED_ELEMENTS:
        return None
    # Or else later shapes would share a kernel for dynamic sizes.
    norm_mlir.configure(sizes="static")
    how: dict[str, Any] = {"bias": case.fill(case.bias_value), "target": target}
    if case.groups:
        return norm_mlir.group_norm(x, case.groups, **how).y
    if case.given:
        return norm_mlir.batch_norm_inference(x, **case.given, **how)
    return norm_mlir.batch_norm(x, **how).y


def run_pytorch(case: Case, x: Array) -> Any:
    data, *affine = map(torch.from_numpy, (x, case.fill(1), case.fill(case.bias_value)))
    if case.groups:
        return torch.nn.functional.group_norm(data, case.groups, *affine).numpy()
    given = [torch.tensor(a) for a in case.given.values()] or [None, None]
    return torch.nn.functional.batch_norm(data, *given, *affine, not case.given).numpy()


def run_onnx_runtime(case: Case, x: Array) -> Any:
    inputs = {"x": x, "scale": case.fill(1), "bias": case.fill(case.bias_value)}
    if case.groups:
        op, outputs, options = "GroupNormalization", ["y"], {"num_groups": case.groups}
    else:
        inputs |= case.given or {"mean": case.fill(0), "var": case.fill(1)}
        op, options = "BatchNormalization", {"training_mode": int(not case.given)}
        outputs = ["y"] if case.given else ["y", "new_mean", "new_var"]
    element = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    describe = functools.partial(onnx.helper.make_tensor_value_info, elem_type=element)
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(op, inputs, outputs, **options)],
        case.op,
        [describe(name, shape=array.shape) for name, array in inputs.items()],
        [describe("y", shape=x.shape)],
    )
    opsets = [onnx.helper.make_opsetid("", 21)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    return session.run(["y"], inputs)[0]


BOTH = ("NCHW", "NHWC")
# Each column shows the worst error in its layouts.
COLUMNS: dict[str, tuple[Callable[[Case, Array], Any], tuple[str, ...]]] = {
    "norm `cpu`": (functools.partial(run_norm, "cpu"), BOTH),
    "norm `cuda-sim`": (functools.partial(run_norm, "cuda-sim"), BOTH),
    "PyTorch NCHW": (run_pytorch, ("NCHW",)),
    "PyTorch NHWC": (run_pytorch, ("NHWC",)),
    "ONNX Runtime": (run_onnx_runtime, ("NCHW",)),
}


def judge(expected: Expected, outputs: list[Array]) -> tuple[str, bool]:
    """A cell of the table, and whether the outputs meet the contract."""
    if not outputs:
        return "-", True
    defined = np.isfinite(expected.value)
    with np.errstate(invalid="ignore"):
        errors = [
            np.abs(y - expected.value).max(where=defined, initial=0) for y in outputs
        ]
    text = f"{np.max(errors):.1e}".replace("0.0e+00", "0").replace("nan", "NaN")
    meets = all(expected.errors(y).max() <= 1 for y in outputs)
    return text if meets else f"**{text}**", meets


def main() -> int:
    print(f"| Input | Norm | {' | '.join(COLUMNS)} |")
    print(f"|---|---|{'--:|' * len(COLUMNS)}")
    is_right = True
    for case in make_cases():
        arrays = {"NCHW": case.x}
        if case.x.ndim == 4:
            arrays["NHWC"] = np.moveaxis(np.moveaxis(case.x, 1, 3).copy(), 3, 1)
        expected, cells = case.expect(), [case.name, case.op]
        for name, (run, layouts) in COLUMNS.items():
            outputs = [run(case, arrays[each]) for each in layouts if each in arrays]
            text, meets = judge(expected, [y for y in outputs if y is not None])
            cells.append(text)
            is_right &= meets or not name.startswith("norm")
        print(f"| {' | '.join(cells)} |", flush=True)
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
