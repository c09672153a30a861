"""A sum over the ranks, with derivatives of any order, for the norms' formulas."""

from typing import Any

import torch
from torch import Tensor

from .._dispatch.calls import Peers
from .._dispatch.ranks import Label
from .._dispatch.tokens import sum_over_ranks
from .._dispatch.worlds import World
from ._peers import find_group, get_group_name


def _run(
    tensor: Tensor,
    term: str,
    group: str,
    name: str | None,
    timeout: float | None,
    token: Tensor | None,
) -> Tensor:
    world = World(Peers(find_group(group), name, timeout, token))
    note = world.find_note(tensor, None)
    label = Label(world.name, f"{note}, {term}" if note else term)
    values = tensor.detach().double().flatten()
    total: Tensor = sum_over_ranks(world.ranks, values, label, world.timeout)
    return total.to(tensor.dtype).view(tensor.shape)


_sum = torch.library.custom_op("norm_mlir::sum_over_ranks", _run, mutates_args=())
_sum.register_fake(lambda tensor, *_: tensor.new_empty(tensor.shape))
_sum.register_effect(torch.library.EffectType.ORDERED)


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(tensor: Tensor, term: str, group: Any, *others: Any) -> Tensor:
        return _sum(tensor, term, get_group_name(group), *others)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, ctx.term, *peers = inputs
        ctx.peers = Peers(*peers)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
        total = over_ranks(gradient, f"the gradient of {ctx.term}", ctx.peers)
        return total, None, *[None] * len(ctx.peers)

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, *_: None) -> Tensor:
        return over_ranks(tangent, f"the tangent of {ctx.term}", ctx.peers)

    @staticmethod
    def vmap(_: Any, axes: Any, tensor: Tensor, *others: Any) -> tuple[Tensor, int]:
        return _SumOverRanks.apply(tensor.movedim(axes[0], 0), *others), 0


def over_ranks(tensor: Tensor, term: str, peers: Peers | None) -> Tensor:
    """`term` tells the sums of one layer apart."""
    return tensor if peers is None else _SumOverRanks.apply(tensor, term, *peers)
