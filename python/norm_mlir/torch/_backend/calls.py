"""The op by which Inductor's code runs a program. The text is an argument, so that a
graph from Inductor's cache needs nothing else."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _core
from ..._dispatch import kernels
from ..._dispatch.arrays import TorchView
from ..._dispatch.kernels import Replay


class _Text(NamedTuple):
    text: str

    def source(self) -> str:
        return self.text.replace("`", '"')


def encode(text: str) -> str:
    """Inductor's wrappers in C++ put a string between quotes as it is."""
    return " ".join(text.replace('"', "`").split())


def _prepare(text: str, inputs: Sequence[Tensor], result: Tensor, key: Any) -> Replay:
    first, settings = TorchView(result), kernels.get_settings()
    target = "cpu" if first.gpu is None else "cuda"
    function = kernels.load_kernel(_Text(text), target, first.gpu, settings).function
    shapes = [each.shape for each in inputs]
    call = _core.Call(function, shapes, [], [each.data_ptr() for each in inputs])
    launch, count = first.launcher(call) or call.run, len(inputs)
    is_on_host = first.gpu is None

    def replay(tensors: tuple[Tensor, ...], world: _core.Communicator | None) -> None:
        addresses = [each.data_ptr() for each in tensors]
        if is_on_host:
            for address, output in zip(addresses[count:], tensors[count:], strict=True):
                _core.prefer_huge_pages(address, output.nbytes)
        launch(addresses, world)

    kernels.remember(key, replay, settings)
    return replay


def _run(inputs: list[Tensor], outputs: list[Tensor], text: str) -> None:
    """All tensors are dense, and have the types and shapes that the text asks for.

    Its scalars are tensors on the host.
    """
    key = text, outputs[0].device, *[each.shape for each in inputs]
    replay = kernels.replays.get(key) or _prepare(text, inputs, outputs[0], key)
    replay((*inputs, *outputs), None)


library = torch.library.Library("norm_mlir", "FRAGMENT")
library.define("_run_program(Tensor[] inputs, Tensor(a!)[] outputs, str text) -> ()")
library.impl("_run_program", _run, "CompositeExplicitAutograd")
torch.library.register_fake("norm_mlir::_run_program", lambda *_: None, lib=library)
run_program = torch.ops.norm_mlir._run_program.default
