"""Steps of whole models: as they are, with norm, and without norms and activations."""

import copy
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import norm_mlir
import torch
from model_cases import (
    COMPILED_TRAINING,
    FROZEN_INFERENCE,
    INFERENCE,
    TRAINING,
    Model,
)
from norm_mlir.torch import convert, report
from torch import nn

from .contest import Turn, record, take_turns
from .formulas import Tensor
from .results import AGAIN, CEILING, NORM, ORIGINAL, Row

# Of the result's norm. Deep networks amplify each rounding.
_TOLERANCE = 1e-3
_TURN_SECONDS = 0.2
Step = Callable[[], Tensor]


def _strip(model: nn.Module) -> nn.Module:
    """Gates keep their sigmoids, without which values would overflow."""
    names = [each.name for each in report(convert(model)) if each.converted]
    for name, module in model.named_modules():
        kind = f"{type(module).__module__}.{type(module).__name__}".lower()
        is_activation = ".activation" in kind and not list(module.parameters())
        if is_activation and "sigmoid" not in kind:
            names.append(name)
    # A norm may hold its activation.
    for name in sorted(names, reverse=True):
        model.set_submodule(name, nn.Identity())
    return model


def _make_steps(case: Model, mode: str, names: Sequence[str]) -> dict[str, Step]:
    torch.manual_seed(0)
    torch.compiler.reset()
    (original, call), x = case.build(), torch.randn(case.shape)
    # Some scales start at 0, which would hide whole branches from the check.
    for each in original.parameters():
        each.data += torch.randn_like(each) / 10 * (each.dim() == 1)
    trains, is_eager = (
        mode in (TRAINING, COMPILED_TRAINING),
        mode in (TRAINING, INFERENCE),
    )

    def make(name: str) -> Step:
        model = copy.deepcopy(original).train(trains)
        model = _strip(model) if name == CEILING else model
        run: Any = convert(model) if name == NORM and is_eager else model
        if not is_eager:
            backend = "norm" if name == NORM else "inductor"
            run = torch.compile(model, backend=backend, dynamic=False)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-6, momentum=0.9)

        def step() -> Tensor:
            with torch.set_grad_enabled(trains):
                y = call(run, x)
            if trains:
                optimizer.zero_grad()
                y.sin().mean().backward()
                optimizer.step()
            return y.detach()

        return step

    return {name: make(name) for name in names}


@contextmanager
def _count_saved(storages: dict[int, int]) -> Iterator[None]:
    """Notes the bytes of each storage that is saved for the backward pass."""

    def pack(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        storages[storage.data_ptr()] = storage.nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        yield


def _set_freezing(mode: str) -> Any:
    return torch._inductor.config.patch(freezing=mode == FROZEN_INFERENCE)


def fill_cache(case: Model, mode: str) -> None:
    if mode not in (TRAINING, INFERENCE):
        with _set_freezing(mode):
            for step in _make_steps(case, mode, (ORIGINAL, NORM, CEILING)).values():
                step()


def _make_turn(step: Step) -> Turn:
    def turn() -> list[float]:
        start, count = time.perf_counter(), 0
        while (seconds := time.perf_counter() - start) < _TURN_SECONDS:
            step()
            count += 1
        return [seconds / count]

    return turn


def time_steps(row: Row, case: Model, rounds: int) -> None:
    norm_mlir.configure()
    norm_mlir.cache_clear()
    with _set_freezing(row.direction):
        steps = _make_steps(case, row.direction, (ORIGINAL, NORM, AGAIN, CEILING))
        results = {}
        for name, step in steps.items():
            with _count_saved(storages := dict[int, int]()):
                results[name] = step()
            row.saved_bytes[name] = sum(storages.values())
        row.kernels = norm_mlir.cache_info().size
        error = (results[NORM] - results[ORIGINAL]).norm() / results[ORIGINAL].norm()
        if not error < _TOLERANCE:
            row.missing[NORM] = f"wrong results, with an error of {error:.2g}"
            return
        row.errors[NORM] = float(error)
        samples = take_turns({n: _make_turn(each) for n, each in steps.items()}, rounds)
    record(row, samples)
    pairs = zip(samples[ORIGINAL], samples[AGAIN], strict=True)
    row.noise = statistics.median(max(pair) / min(pair) for pair in pairs)
