"""Targets, and the devices behind them, which stay open once they are used."""

from typing import Literal

from . import _core, _forks
from ._arrays import View

Target = Literal["cpu", "cuda", "cuda-sim"]
TARGETS = ("cpu", "cuda", "cuda-sim")

_lock = _forks.make_lock()
_gpus: dict[int, _core.Device] = {}
_simulators: dict[str | None, _core.Device] = {}


def open_device(
    target: str, gpu: int | None, chip: str | None = None
) -> _core.Device | None:
    """Host arrays, whose `gpu` is None, visit the first GPU."""
    if target == "cpu":
        return None
    with _lock:
        if target == "cuda-sim":
            if chip not in _simulators:
                _simulators[chip] = _core.Device.simulator(chip)
            return _simulators[chip]
        ordinal = gpu or 0
        if ordinal not in _gpus:
            _gpus[ordinal] = _core.Device.cuda(ordinal)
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
