"""`torch.compile(model, backend="norm")`: Inductor, with the norms on norm's kernels.

One pass marks the norms' reductions in the joint graph. Once that is partitioned,
another replaces each norm and its neighbours with a call. The call's program is written
only when Inductor lowers it, since the layouts are not known before.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._inductor import config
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


class _Pass(CustomGraphPass):
    """Runs after the user's own passes."""

    def __init__(self, run: Callable[[Graph], None], earlier: Any) -> None:
        self._run = run
        is_list = isinstance(earlier, Sequence)
        self._earlier = list(earlier if is_list else filter(None, [earlier]))

    def __call__(self, graph: Graph) -> None:
        for each in (*self._earlier, self._run):
            each(graph)

    def uuid(self) -> Any:
        """None turns the cache off, as a pass without an identity does."""
        others = [
            each.uuid() if isinstance(each, CustomGraphPass) else None
            for each in self._earlier
        ]
        return (get_hash_for_files(_SOURCES), *others) if all(others) else None


def compile_graph(
    graph: GraphModule,
    example_inputs: list[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """`mode` and `options` are Inductor's."""
    patches = dict(torch._inductor.list_mode_options(mode) if mode else {})
    patches |= {key.replace("-", "_"): each for key, each in (options or {}).items()}
    for name, run in _PASSES.items():
        patches[name] = _Pass(run, patches.get(name, getattr(config, name)))
    return torch._inductor.compile(graph, example_inputs, patches)
