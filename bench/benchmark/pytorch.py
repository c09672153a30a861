"""PyTorch as a contender, eager or compiled, on any device."""

import functools
from collections.abc import Mapping
from typing import Any

import torch
from cases import EPSILON, FORWARD, Case

from .contest import Contender, LackingError
from .formulas import Layer, Tensor, make_layer
from .problem import Problem


def find_arguments(problem: Problem, *, training: bool) -> dict[str, Tensor]:
    case, x = problem.case, problem.tensors["x"]
    tensors = {name: problem.tensors[name] for name in case.arguments(FORWARD)}
    # These want parameters of the data's dtype, or else would widen the result.
    narrows = case.op == "rms_norm" or case.per_sample
    if narrows or (x.is_cuda and "batch_norm" not in case.op):
        tensors |= {name: tensors[name].to(x.dtype) for name in case.parameters}
    return {n: each.detach().requires_grad_(training) for n, each in tensors.items()}


def _forward(layer: Layer, arguments: Mapping[str, Tensor]) -> Contender:
    return Contender(functools.partial(layer, *arguments.values()), list)


def _backward(
    layer: Layer,
    arguments: Mapping[str, Tensor],
    problem: Problem,
    *,
    direct: bool = True,
) -> Contender:
    """If `direct`, calls a graph of one node without the cost of autograd's engine."""
    results = layer(*arguments.values())
    gradients = [problem.tensors[name] for name in ("dy", "dsum")[: len(results)]]
    # The gradient of the skip is that of x.
    leaves = [arguments[name] for name in ("x", *problem.case.parameters)]
    node = results[0].grad_fn
    targets = [getattr(each, "variable", each) for each, _ in node.next_functions]
    places = [i for leaf in leaves for i, each in enumerate(targets) if each is leaf]
    if not direct or len(places) != len(leaves):
        grad = functools.partial(torch.autograd.grad, retain_graph=True)
        return Contender(functools.partial(grad, results, leaves, gradients), list)
    # The node that torch.compile makes is written in Python.
    apply = getattr(node, "apply", node)
    # The statistics have no gradient, where a node takes one for them.
    gradients += [None] * (len(node._input_metadata) - 1 if apply is node else 0)

    def call() -> Any:
        with torch.no_grad():
            return apply(*gradients), results

    return Contender(call, lambda returned: [returned[0][i] for i in places])


def eager(problem: Problem, direction: str) -> Contender:
    case, tensors = problem.case, problem.tensors
    arguments = find_arguments(problem, training=direction != FORWARD)
    if direction != FORWARD:
        return _backward(make_layer(case), arguments, problem)
    if case.is_plain and case.op.endswith("batch_norm") and not tensors["x"].is_cuda:
        # This is the one kernel that can be given its outputs.
        out = (tensors["y"], *problem.scratch.values())
        given = (*arguments.values(), None, None, True, 0.0, EPSILON)
        call = functools.partial(torch.native_batch_norm, *given, out=out)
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
        contender = _backward(_compile(case), arguments, problem)
    contender.call()
    return contender


def contend(layer: Layer, problem: Problem, direction: str) -> Contender:
    """Another library's layer, whose backward pass goes through autograd's engine."""
    arguments = find_arguments(problem, training=direction != FORWARD)
    if direction == FORWARD:
        return _forward(layer, arguments)
    return _backward(layer, arguments, problem, direct=False)


def in_training(functional: Any, problem: Problem, direction: str) -> Contender:
    """The calls as a model makes them, with all of autograd's costs."""
    layer = make_layer(problem.case, functional)
    arguments = find_arguments(problem, training=True)
    if direction == FORWARD:
        return _forward(layer, arguments)
    return _backward(layer, arguments, problem, direct=False)
