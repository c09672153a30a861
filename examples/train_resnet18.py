"""Trains a ResNet-18 twice, with norm's batch norms and with PyTorch's, and compares.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by
E. Alpaydin and C. Kaynak, from the UCI Machine Learning Repository.

    scripts/setup --full
    .venv/bin/python examples/train_resnet18.py
    .venv/bin/torchrun --standalone --nproc-per-node=3 examples/train_resnet18.py

Under torchrun, rank r takes r + 1 shares of each batch for the converted model, whose
layers synchronize over Gloo. PyTorch's model always sees whole batches in one process.
"""

import argparse
import copy
import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

try:
    import norm_mlir.torch
    import torch
    import torch.distributed as dist
    from matplotlib.figure import Figure
    from sklearn.datasets import load_digits
    from torchvision.models import resnet18
    from tqdm import tqdm
except ImportError as error:
    sys.exit(f"train_resnet18: {error}; run scripts/setup --full")

BATCH = 32
HELD_OUT = 261
COMPARED = 20
SIDE = 16


def load(dtype: Any) -> tuple[Any, Any]:
    """Returns the images and labels, of which the first are held out."""
    digits = load_digits()
    images = torch.from_numpy(digits.images)[:, None] / 16
    images = torch.nn.functional.interpolate(images, SIDE, mode="bilinear")
    return images.expand(-1, 3, -1, -1).to(dtype), torch.from_numpy(digits.target)


def draw_batches(samples: int) -> Iterator[Any]:
    generator = torch.Generator().manual_seed(0)
    while True:
        order = HELD_OUT + torch.randperm(samples - HELD_OUT, generator=generator)
        yield from order.split(BATCH)


def take_share(batch: Any, rank: int, ranks: int) -> Any:
    shares = ranks * (ranks + 1)
    begin, end = (len(batch) * r * (r + 1) // shares for r in (rank, rank + 1))
    return batch[begin:end]


def train(model: Any, data: tuple[Any, Any], steps: int, title: str) -> list[float]:
    """Returns each whole batch's mean loss."""
    images, labels = data
    rank, ranks = 0, 1
    if dist.is_initialized():
        rank, ranks = dist.get_rank(), dist.get_world_size()
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.003, momentum=0.9)
    losses = []
    batches = itertools.islice(draw_batches(len(labels)), steps)
    with tqdm(batches, title, steps, disable=rank != 0) as progress:
        for batch in progress:
            own = take_share(batch, rank, ranks)
            loss = torch.nn.functional.cross_entropy(
                model(images[own]), labels[own], reduction="sum"
            ) / len(batch)
            optimizer.zero_grad()
            # DistributedDataParallel averages the gradients, where these must add up.
            (loss * ranks).backward()
            optimizer.step()
            total = loss.detach()
            if ranks > 1:
                dist.all_reduce(total)
            losses.append(float(total))
            progress.set_postfix(loss=f"{losses[-1]:.3f}")
    return losses


def measure_accuracy(model: Any, data: tuple[Any, Any]) -> float:
    images, labels = (each[:HELD_OUT] for each in data)
    with torch.no_grad():
        return float((model.eval()(images).argmax(1) == labels).double().mean())


def plot(ours: list[float], theirs: list[float], title: str, path: Path) -> None:
    figure = Figure(figsize=(7, 5.5), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    steps = range(1, len(ours) + 1)
    top.plot(steps, theirs, linewidth=4, color="0.75", label="PyTorch")
    top.plot(steps, ours, ".-", linewidth=1, label="norm")
    top.set(title=title, ylabel="training loss")
    top.legend()
    differences = [abs(a - b) for a, b in zip(ours, theirs, strict=True)]
    bottom.semilogy(steps, [each or float("nan") for each in differences], ".")
    bottom.set(xlabel="step", ylabel="difference, where not 0")
    bottom.locator_params("x", integer=True)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=48, help="48 are one epoch")
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float64")
    parser.add_argument("--plot", type=Path, default=Path("losses.png"))
    options = parser.parse_args()
    if options.steps < 1:
        parser.error(f"--steps is {options.steps}; take at least 1")
    if not options.plot.parent.is_dir():
        parser.error(f"--plot is in {options.plot.parent}, which is no folder; make it")

    dtype = getattr(torch, options.dtype)
    data = load(dtype)
    torch.manual_seed(0)
    original = resnet18(num_classes=10).to(dtype)
    ranks = int(os.environ.get("WORLD_SIZE", "1"))
    converted = norm_mlir.torch.convert(copy.deepcopy(original), sync=ranks > 1)

    if ranks > 1:
        dist.init_process_group("gloo")
    ours = train(converted, data, options.steps, "norm   ")
    if ranks > 1:
        is_first = dist.get_rank() == 0
        dist.destroy_process_group()
        if not is_first:
            return
    theirs = train(original, data, options.steps, "PyTorch")

    where = f"on {ranks} uneven ranks" if ranks > 1 else "in one process"
    plot(ours, theirs, f"ResNet-18 in {options.dtype}, norm {where}", options.plot)
    gaps = [abs(a - b) for a, b in zip(ours, theirs, strict=True)][:COMPARED]
    accuracies = [measure_accuracy(model, data) for model in (converted, original)]
    print(f"{'':18}  {'norm':>8}  {'PyTorch':>8}")
    print(f"{'first loss':18}  {ours[0]:8.4f}  {theirs[0]:8.4f}")
    print(f"{'last loss':18}  {ours[-1]:8.4f}  {theirs[-1]:8.4f}")
    print(f"{'held-out accuracy':18}  {accuracies[0]:8.1%}  {accuracies[1]:8.1%}")
    print(f"largest difference in the first {len(gaps)} losses  {max(gaps):.1e}")
    print(f"wrote {options.plot}")


if __name__ == "__main__":
    main()
