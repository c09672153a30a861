"""Targets, and the devices behind them, which stay open once they are used."""

import sys
from typing import Literal

from .. import _core
from . import forks, teams
from .arrays import View

Target = Literal["cpu", "cuda", "cuda-sim"]
TARGETS = ("cpu", "cuda", "cuda-sim")

_lock = forks.make_lock()
_gpus: dict[int, _core.Device] = {}
_simulators: dict[str | None, _core.Device] = {}


def choose_gpu(target: str, gpu: int | None) -> int | None:
    """Host arrays, whose `gpu` is None, visit the calling thread's current GPU."""
    if target != "cuda" or gpu is not None:
        return gpu
    torch = sys.modules.get("torch")
    # PyTorch may put off making the context of its current device.
    if torch is not None and torch.cuda.is_available():
        return int(torch.cuda.current_device())
    return _core.current_gpu()


def open_device(
    target: str, gpu: int | None, chip: str | None = None
) -> _core.Device | None:
    """This gives a GPU no context, and so takes none of its memory."""
    if target == "cpu":
        return None
    ordinal = choose_gpu(target, gpu)
    with _lock:
        if ordinal is None:
            if chip not in _simulators:
                _simulators[chip] = _core.Device.simulator(chip)
            return _simulators[chip]
        if ordinal not in _gpus:
            _gpus[ordinal] = _core.Device.cuda(ordinal)
            teams.watch(_gpus[ordinal])
        return _gpus[ordinal]


def choose_target(target: str | None, tensors: dict[str, View]) -> str:
    """Checks that the arrays share a device and that `target` can reach it."""
    first_name, first = next(iter(tensors.items()))
    for name, other in tensors.items():
        if other.gpu != first.gpu:
            raise ValueError(
                f"{name} is on {other.device}, but {first_name} is on {first.device}; "
                "move them to one device"
            )
    if first.gpu is None:
        return target or "cpu"
    if target not in (None, "cuda"):
        raise ValueError(
            f"target is {target!r}, but {first_name} is on {first.device}; "
            "use the target 'cuda', or move the arrays to the host"
        )
    return "cuda"
