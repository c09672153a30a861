"""PyTorch as a contender, eager or compiled, on any device."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from cases import FORWARD, Case

from .contest import Contender, LackingError
from .problem import EPSILON, Problem, Tensor

Layer = Callable[..., Tensor]


def make_layer(case: Case, functional: Any = torch.nn.functional) -> Layer:
    """Takes the forward program's arguments. A synchronized layer stays on its rank."""
    groups, row, activation = case.groups, case.shape[1:], case.activation

    def batch_norm(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        return functional.batch_norm(x, None, None, scale, bias, True, eps=EPSILON)

    def inference(x: Tensor, *given: Tensor) -> Tensor:
        return functional.batch_norm(x, *given, eps=EPSILON)

    def group_norm(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        return functional.group_norm(x, groups, scale, bias, EPSILON)

    def layer_norm(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        return functional.layer_norm(x, row, scale, bias, EPSILON)

    def rms_norm(x: Tensor, scale: Tensor) -> Tensor:
        return functional.rms_norm(x, row, scale, EPSILON)

    layers: dict[str, Layer] = {
        "batch_norm": batch_norm,
        "sync_batch_norm": batch_norm,
        "batch_norm_inference": inference,
        "group_norm": group_norm,
        "layer_norm": layer_norm,
        "rms_norm": rms_norm,
    }
    norm = layers[case.op]

    def fused(
        x: Tensor, scale: Tensor, bias: Tensor, residual: Tensor = None
    ) -> Tensor:
        y = norm(x, scale, bias)
        if residual is not None:
            y += residual
        if activation:
            y = getattr(torch.nn.functional, activation)(y, inplace=True)
        return y

    return fused if case.residual or activation else norm


def find_arguments(problem: Problem, *, training: bool) -> list[Tensor]:
    case, x = problem.case, problem.tensors["x"]
    # These kernels want parameters of the data's dtype.
    narrows = case.op == "rms_norm" or (x.is_cuda and "batch_norm" not in case.op)
    tensors = [problem.tensors[name] for name in case.arguments(FORWARD)]
    return [
        (each.to(x.dtype) if narrows else each).detach().requires_grad_(training)
        for each in tensors
    ]


def _forward(layer: Layer, arguments: Sequence[Tensor]) -> Contender:
    call = functools.partial(layer, *arguments)
    return Contender(call, lambda y: [y])


def _through_autograd(y: Tensor, leaves: Sequence[Tensor], dy: Tensor) -> Contender:
    call = functools.partial(torch.autograd.grad, y, leaves, dy, retain_graph=True)
    return Contender(call, list)


def _backward(layer: Layer, leaves: Sequence[Tensor], dy: Tensor) -> Contender:
    """Calls a graph of one node directly, without the cost of autograd's engine."""
    y = layer(*leaves)
    node = y.grad_fn
    targets = [getattr(each, "variable", each) for each, _ in node.next_functions]
    places = [i for leaf in leaves for i, each in enumerate(targets) if each is leaf]
    if len(places) != len(leaves):
        return _through_autograd(y, leaves, dy)
    # The node that torch.compile makes is written in Python.
    apply = getattr(node, "apply", node)
    # The statistics have no gradient, where a node takes one for them.
    given = [dy, *[None] * (len(node._input_metadata) - 1 if apply is node else 0)]

    def call() -> Any:
        with torch.no_grad():
            return apply(*given), y

    return Contender(call, lambda returned: [returned[0][i] for i in places])


def eager(problem: Problem, direction: str) -> Contender:
    case, tensors = problem.case, problem.tensors
    arguments = find_arguments(problem, training=direction != FORWARD)
    if direction != FORWARD:
        return _backward(make_layer(case), arguments, tensors["dy"])
    is_plain = case.op.endswith("batch_norm") and len(case.directions) > 1
    if is_plain and not tensors["x"].is_cuda:
        # This is the one kernel that can be given its outputs.
        out = (tensors["y"], *problem.scratch.values())
        options = (None, None, True, 0.0, EPSILON)
        call = functools.partial(torch.native_batch_norm, *arguments, *options, out=out)
        return Contender(call, lambda results: results[:1])
    return _forward(make_layer(case), arguments)


@functools.cache
def find_vector_isa() -> str:
    """Without one, torch.compile writes scalar code and says nothing."""
    from torch._inductor import config, cpu_vec_isa

    if not cpu_vec_isa.pick_vec_isa():
        config.cpp.vec_isa_ok = True
        cpu_vec_isa.valid_vec_isa_list.cache_clear()
    if isa := cpu_vec_isa.pick_vec_isa():
        return str(isa)
    raise LackingError(
        "it found no vector instructions, and would be far from its best"
    )


@functools.lru_cache(maxsize=1)
def _compile(case: Case) -> Layer:
    from torch._functorch import config

    # The backward pass runs many times on what one forward pass saved.
    config.donated_buffer = False
    # The cases share their code, of which only a few variants would be compiled.
    torch.compiler.reset()
    layer: Layer = torch.compile(make_layer(case), fullgraph=True, dynamic=False)
    return layer


def compiled(problem: Problem, direction: str) -> Contender:
    """One training graph serves both directions, as it does in a model."""
    case = problem.case
    if not problem.tensors["x"].is_cuda:
        find_vector_isa()
    arguments = find_arguments(problem, training=len(case.directions) > 1)
    if direction == FORWARD:
        contender = _forward(_compile(case), arguments)
    else:
        contender = _backward(_compile(case), arguments, problem.tensors["dy"])
    contender.call()
    return contender


def in_training(functional: Any, problem: Problem, direction: str) -> Contender:
    """The calls as a model makes them, with all of autograd's costs."""
    layer = make_layer(problem.case, functional)
    arguments = find_arguments(problem, training=True)
    if direction == FORWARD:
        return _forward(layer, arguments)
    return _through_autograd(layer(*arguments), arguments, problem.tensors["dy"])
