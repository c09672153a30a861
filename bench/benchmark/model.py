"""One training step of ResNet-50, with and without `convert`."""

import copy
import time
from functools import partial
from typing import Any

import torch
from norm_mlir.torch import convert

from .contest import Turn, record, take_turns
from .formulas import Tensor
from .results import EAGER, NORM, Row

_CLASSES = 1000
_LOSS_TOLERANCE = 1e-3
# A step takes seconds.
_MOST_ROUNDS = 3


def _step(model: Any, optimizer: Any, images: Tensor, labels: Tensor) -> float:
    optimizer.zero_grad()
    loss = torch.nn.functional.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
    return float(loss.detach())


def time_step(row: Row, shape: tuple[int, ...], rounds: int) -> None:
    import timm

    torch.manual_seed(0)
    layout = torch.channels_last if row.channels_last else torch.contiguous_format
    images = torch.randn(shape).contiguous(memory_format=layout)
    labels = torch.randint(_CLASSES, shape[:1])
    # By default each block's last scale is zero, which would hide it from the loss.
    stock = timm.create_model("resnet50", zero_init_last=False).to(memory_format=layout)
    models = {EAGER: stock, NORM: convert(copy.deepcopy(stock))}

    steps = {}
    for contender, model in models.items():
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
        steps[contender] = partial(_step, model, optimizer, images, labels)
    losses = {contender: step() for contender, step in steps.items()}
    error = abs(losses[NORM] / losses[EAGER] - 1)
    if error < _LOSS_TOLERANCE:
        row.errors[NORM] = error
    else:
        row.missing[NORM] = f"its loss is {losses[NORM]}, not {losses[EAGER]}"
        del steps[NORM]

    def make_turn(contender: str) -> Turn:
        def turn() -> list[float]:
            start = time.perf_counter()
            steps[contender]()
            return [time.perf_counter() - start]

        return turn

    turns = {contender: make_turn(contender) for contender in steps}
    record(row, take_turns(turns, min(rounds, _MOST_ROUNDS)))
