"""Times what a call from Python costs apart from its kernel.

Each figure has its target beside it. Other work on the machine only adds time, so the
minimum is shown as well as the median.

    .venv/bin/python bench/call_overhead.py
"""

import multiprocessing
import os
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import norm_mlir
import numpy as np

PROCESSES = 5
LAYER = (8, 64, 56, 56)
TINY = (2, 4, 3, 3)

Result = TypeVar("Result")


def make_call(shape: tuple[int, ...]) -> Callable[[], object]:
    random = np.random.default_rng(0)
    x = random.standard_normal(shape, np.float32)
    scale, bias = random.standard_normal((2, shape[1]), np.float32)
    return partial(norm_mlir.batch_norm, x, scale, bias)


def time_first_call(disk_hits: int) -> float:
    call = make_call(LAYER)
    start = time.perf_counter()
    call()
    seconds = time.perf_counter() - start
    info = norm_mlir.cache_info()
    if (info.compilations, info.disk_hits) != (1 - disk_hits, disk_hits):
        raise RuntimeError(
            f"expected {disk_hits} disk hits in one call, but got {info}"
        )
    return seconds


def time_warm_calls() -> list[float]:
    call, number = make_call(TINY), 200
    call()
    return [each / number for each in timeit.repeat(call, number=number, repeat=500)]


def count_compilations() -> int:
    for height, width in np.ndindex(10, 20):
        call = make_call((1, 16, 32 + 8 * height, 32 + 4 * width))
        for _ in range(3):
            call()
    return norm_mlir.cache_info().compilations


def time_compiling_densenet() -> float:
    """How much longer its first training step takes than its second."""
    import torch
    from norm_mlir.torch import convert
    from torchvision.models import densenet121

    model, images, seconds = densenet121(), torch.randn(2, 3, 224, 224), []
    # PyTorch's own first step is slower too.
    model(images).sum().backward()
    convert(model)
    for _ in range(2):
        start = time.perf_counter()
        model(images).sum().backward()
        seconds.append(time.perf_counter() - start)
    return seconds[0] - seconds[1]


def in_new_process(work: Callable[[], Result], cache: str) -> Result:
    os.environ["NORM_CACHE_DIR"] = cache
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(work)


def report(what: str, seconds: list[float], unit: str, target: int) -> None:
    scale = {"ms": 1e3, "µs": 1e6}[unit]
    median, least = statistics.median(seconds) * scale, min(seconds) * scale
    print(f"| {what} | {median:.1f} {unit} | {least:.1f} {unit} | {target} {unit} |")


def main() -> None:
    os.environ.pop("NORM_CACHE_DISABLE", None)
    cold, cached = [], []
    for _ in range(PROCESSES):
        with tempfile.TemporaryDirectory() as cache:
            cold.append(in_new_process(partial(time_first_call, 0), cache))
            cached.append(in_new_process(partial(time_first_call, 1), cache))
    with tempfile.TemporaryDirectory() as cache:
        warm = in_new_process(time_warm_calls, cache)
        compilations = in_new_process(count_compilations, cache)
    densenet = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            densenet.append(in_new_process(time_compiling_densenet, cache))

    print("| f32 batch norm with scale and bias | Median | Minimum | Target |")
    print("|---|--:|--:|--:|")
    report(f"first call on {LAYER}, empty cache", cold, "ms", 300)
    report(f"first call on {LAYER}, from the disk cache", cached, "ms", 20)
    report("DenseNet-121's first step, over its second", densenet, "ms", 3000)
    report(f"warm call on {TINY}", warm, "µs", 5)
    print(f"| compilations for 200 image sizes, 3 calls each | {compilations} | | 5 |")


if __name__ == "__main__":
    main()
