"""`torch.compile(model, backend="norm")`: Inductor, with the norms on norm's kernels.

One pass marks the norms' reductions in the joint graph. Once that is partitioned,
another replaces each norm and its neighbours with a call. The call's program is written
only when Inductor lowers it, since the layouts are not known before.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._inductor import config, custom_graph_pass
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch.fx import Graph, GraphModule

from .lowering import replace_norms
from .survey import mark_norms

_PACKAGE = Path(__file__).parents[2]
# A graph in Inductor's cache holds the programs that these files wrote.
_SOURCES = tuple(
    str(file)
    for folder in ("_ir", "torch/_backend")
    for file in sorted((_PACKAGE / folder).glob("*.py"))
)
_PASSES = {
    "joint_custom_post_pass": mark_norms,
    "post_grad_custom_post_pass": replace_norms,
}

# In later versions of PyTorch, such a pass is also told whether it is for inference.
_Informed: Any = vars(custom_graph_pass).get(
    "CustomInferenceAwareGraphPass", CustomGraphPass
)


class _Pass(_Informed):
    """Runs after the user's own passes."""

    def __init__(self, run: Callable[[Graph], None], earlier: Any) -> None:
        self._run = run
        is_list = isinstance(earlier, Sequence)
        self._earlier = list(earlier if is_list else filter(None, [earlier]))

    def __call__(self, graph: Graph, **facts: Any) -> None:
        for each in self._earlier:
            each(graph, **(facts if isinstance(each, _Informed) else {}))
        self._run(graph)

    def uuid(self) -> Any:
        """None turns the cache off, as a pass without an identity does."""
        others = [
            each.uuid() if isinstance(each, CustomGraphPass) else None
            for each in self._earlier
        ]
        return (get_hash_for_files(_SOURCES), *others) if all(others) else None


class _Backend:
    __name__ = "norm"

    def __call__(
        self,
        graph: GraphModule,
        example_inputs: list[Any],
        mode: str | None = None,
        options: Mapping[str, Any] | None = None,
        **others: Any,
    ) -> Any:
        """Takes what `torch.compile` would give Inductor."""
        inductor = torch._TorchCompileInductorWrapper(mode, options, None, **others)
        patches = inductor.config
        for name, run in _PASSES.items():
            patches[name] = _Pass(run, patches.get(name, getattr(config, name)))
        return inductor(graph, example_inputs)

    def reset(self) -> None:
        """Frees the CUDA graphs, if there are any."""
        if trees := sys.modules.get("torch._inductor.cudagraph_trees"):
            trees.reset_cudagraph_trees()


backend = _Backend()
