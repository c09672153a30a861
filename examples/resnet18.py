"""Checks the three norms against PyTorch, on the activations of a trained ResNet-18.

Photographs that come with scikit-image go through the model, which is downloaded from
Hugging Face on the first run. Whatever enters each batch-norm layer is then normalized
by norm-run with that layer's weights, and by PyTorch in f64.

    scripts/setup --full
    .venv/bin/python examples/resnet18.py
"""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from norm_mlir import testing
from norm_mlir.testing import contract
from norm_mlir.testing.contract import Array, Expected

try:
    import skimage.data
    import timm
    import torch
except ImportError as error:
    sys.exit(f"resnet18: {error}; run scripts/setup --full")

MODEL = "resnet18.a1_in1k"
PHOTOGRAPHS = (
    "astronaut",
    "chelsea",
    "coffee",
    "hubble_deep_field",
    "immunohistochemistry",
    "retina",
    "rocket",
)
GROUPS = 32


@dataclass(frozen=True)
class Layer:
    name: str
    x: Array
    scale: Array
    bias: Array
    epsilon: float


@dataclass(frozen=True)
class Norm:
    title: str
    op: str
    # How many of the photographs each rank holds.
    samples: tuple[int, ...] = (len(PHOTOGRAPHS),)

    def split(self, batch: Array) -> list[Array]:
        return np.split(batch, np.cumsum(self.samples)[:-1])


NORMS = (
    Norm("batch", "batch_norm"),
    Norm("group", "group_norm"),
    Norm("sync 5+2", "sync_batch_norm", (5, 2)),
    Norm("sync 1+4+2", "sync_batch_norm", (1, 4, 2)),
)


def record_layers() -> list[Layer]:
    """Runs the model on the photographs, and keeps what enters its batch norms."""
    try:
        model = timm.create_model(MODEL, pretrained=True).eval().requires_grad_(False)
    except (OSError, RuntimeError) as error:
        sys.exit(f"resnet18: cannot load timm/{MODEL} from Hugging Face: {error}")
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    photographs = [getattr(skimage.data, name)() for name in PHOTOGRAPHS]
    batch = [prepare(torch.from_numpy(p).permute(2, 0, 1) / 255) for p in photographs]

    names = {module: name for name, module in model.named_modules()}
    layers = []

    def record(module: Any, inputs: Sequence[Any]) -> None:
        arrays = (t.numpy().copy() for t in (inputs[0], module.weight, module.bias))
        x, scale, bias = arrays
        layers.append(Layer(names[module], x, scale, bias, module.eps))

    for module in names:
        if isinstance(module, torch.nn.BatchNorm2d):
            module.register_forward_pre_hook(record)
    model(torch.stack(batch))
    return layers


def write_program(norm: Norm, layers: Sequence[Layer]) -> str:
    """One function that takes each layer's x, scale and bias to y, mean, variance."""
    arguments, body, returned, results = [], ["%ranks = norm.world"], [], []
    for i, layer in enumerate(layers):
        samples, channels, height, width = layer.x.shape
        batch = samples if len(norm.samples) == 1 else "?"
        data = f"tensor<{batch}x{channels}x{height}x{width}xf32>"
        vector = f"tensor<{channels}xf32>"
        count, clause, statistic = {
            "batch_norm": (4, "", vector),
            "group_norm": (3, f"groups({GROUPS})", f"tensor<{batch}x{GROUPS}xf32>"),
            "sync_batch_norm": (4, "over %ranks", vector),
        }[norm.op]

        arguments += [f"%x{i}: {data}", f"%scale{i}: {vector}", f"%bias{i}: {vector}"]
        body.append(
            f"%r{i}:{count} = norm.{norm.op} %x{i} {clause} "
            f"scale(%scale{i} : {vector}) bias(%bias{i} : {vector}) "
            f"epsilon({layer.epsilon:.16e}) : {data}"
        )
        returned += [f"%r{i}#{position}" for position in range(3)]
        results += [data, statistic, statistic]

    body.append(f"return {', '.join(returned)} : {', '.join(results)}")
    header = f"func.func @main({', '.join(arguments)}) -> ({', '.join(results)})"
    return "\n".join([header + " {", *body, "}"])


def expect(norm: Norm, layer: Layer) -> list[Expected]:
    """PyTorch's y, mean and variance in f64, with the contract's allowances."""
    affine, epsilon = (layer.scale, layer.bias), layer.epsilon
    x, scale, bias = (torch.from_numpy(a).double() for a in (layer.x, *affine))
    functional = torch.nn.functional
    if norm.op == "group_norm":
        bounds = contract.group_norm(layer.x, GROUPS, *affine, epsilon=epsilon)
        y = functional.group_norm(x, GROUPS, scale, bias, epsilon)
        variance, mean = torch.var_mean(x.reshape(len(x), GROUPS, -1), 2, correction=0)
    else:
        bounds = contract.batch_norm(layer.x, *affine, epsilon=epsilon)[:3]
        y = functional.batch_norm(x, None, None, scale, bias, True, eps=epsilon)
        variance, mean = torch.var_mean(x, (0, 2, 3), correction=0)
    values = zip(bounds, (y, mean, variance), strict=True)
    return [replace(bound, value=value.numpy()) for bound, value in values]


def run(norm: Norm, layers: Sequence[Layer], target: str) -> list[testing.Result]:
    program = write_program(norm, layers)
    inputs: list[list[Array]] = [[] for _ in norm.samples]
    for layer in layers:
        for arrays, shard in zip(inputs, norm.split(layer.x), strict=True):
            arrays += [shard, layer.scale, layer.bias]
    if len(inputs) == 1:
        return [testing.run(program, inputs[0], target, check=False)]
    return testing.run_on_ranks(program, inputs, target, check=False)


def measure(norm: Norm, layers: Sequence[Layer], target: str) -> list[float]:
    """Each layer's worst error over allowance, among all results of all ranks."""
    ranks = run(norm, layers, target)
    worst = []
    for i, layer in enumerate(layers):
        y, mean, variance = expect(norm, layer)
        errors = [y.errors(np.concatenate([rank.outputs[3 * i] for rank in ranks]))]
        for rank in ranks:
            errors.append(mean.errors(rank.outputs[3 * i + 1]))
            errors.append(variance.errors(rank.outputs[3 * i + 2]))
        worst.append(max(float(e.max()) for e in errors))
    return worst


def print_table(layers: Sequence[Layer], errors: Array) -> None:
    def print_row(name: str, shape: str, cells: Sequence[str], width: int) -> None:
        print(f"{name:<23}{shape:<14}" + "".join(f"{c:>{width}}" for c in cells))

    def print_errors(name: str, shape: str, row: Array) -> None:
        print_row(name, shape, [f"{error:.3f}" for error in row], 9)

    print("\nWorst error over allowance, against PyTorch in f64; past 1 is a miss\n")
    print_row("", "", [norm.title for norm in NORMS], 9 * len(testing.find_targets()))
    print_row("layer", "input", testing.find_targets() * len(NORMS), 9)
    for layer, row in zip(layers, errors, strict=True):
        print_errors(layer.name, "x".join(map(str, layer.x.shape)), row)
    print_errors("worst", "", errors.max(axis=0))


def main() -> None:
    argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    ).parse_args()
    print(f"Running timm/{MODEL} on {len(PHOTOGRAPHS)} photographs", file=sys.stderr)
    layers = record_layers()

    runs = [(norm, target) for norm in NORMS for target in testing.find_targets()]
    columns = []
    for step, (norm, target) in enumerate(runs, 1):
        print(f"[{step}/{len(runs)}] {norm.title} on {target}", file=sys.stderr)
        try:
            columns.append(measure(norm, layers, target))
        except AssertionError as failure:
            sys.exit(f"resnet18: {failure}")

    errors = np.transpose(columns)
    print_table(layers, errors)
    if misses := np.count_nonzero(errors > 1):
        sys.exit(f"resnet18: {misses} of {errors.size} miss the accuracy contract")
    print(f"\nAll {len(layers)} layers meet the accuracy contract.")


if __name__ == "__main__":
    main()
