"""The forms of norm_mlir.torch.functional, each with its formula in PyTorch's ops."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import norm_mlir.torch.functional as N
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch_support import randn

ACTIVATIONS = {
    "relu": F.relu,
    "relu6": F.relu6,
    "leaky_relu": F.leaky_relu,
    "hardswish": F.hardswish,
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
}


def along(norm, x, axes):
    """PyTorch's layer or RMS norm over any axes."""
    last = tuple(range(-len(axes), 0))
    moved = x.movedim(axes, last)
    return norm(moved, moved.shape[-len(axes) :], eps=1e-5).movedim(last, axes)


def modulate(norm, x, modulation):
    """Adaptive layer norm, whose weight and bias are chunks of one tensor."""
    return norm(x, *modulation[:, None].chunk(2, -1))


def add(norm, x, skip):
    total = x + skip
    return norm(total), total


def take_query(fused):
    """From (N, L, 3 * H * D) to (N, L, H, D)."""
    return fused.unflatten(-1, (3, 2, -1))[:, :, 0]


class Form(NamedTuple):
    shapes: list[tuple[int, ...]]
    ours: Callable
    theirs: Callable

    def make_inputs(self):
        pairs = enumerate(self.shapes)
        return [randn(*shape, seed=seed).requires_grad_() for seed, shape in pairs]


ROWS, IMAGES, VIDEOS = (2, 3, 4), (2, 4, 3, 2), (2, 3, 2, 2, 2)
LAST_3D = (0, 4, 1, 2, 3)
FORMS = {
    "rms over channels": Form(
        [VIDEOS, (3,), (3,)],
        lambda x, w, b: N.rms_norm(x, (3,), w, 1e-5, bias=b, axes=1),
        lambda x, w, b: (
            along(F.rms_norm, x, (1,)) * w.view(3, 1, 1, 1) + b.view(3, 1, 1, 1)
        ),
    ),
    "rms over channels last": Form(
        [(2, 2, 2, 2, 3), (3,)],
        lambda x, w: N.rms_norm(x.permute(LAST_3D), (3,), w, 1e-5, axes=(1,)),
        lambda x, w: F.rms_norm(x, (3,), w, 1e-5).permute(LAST_3D),
    ),
    "layer over axes apart": Form(
        [IMAGES, (4, 2), (2, 1, 3, 1)],
        lambda x, w, b: N.layer_norm(x, (4, 2), w, b, axes=(-1, 1)),
        lambda x, w, b: along(F.layer_norm, x, (1, 3)) * w[:, None] + b,
    ),
    "add_layer_norm": Form(
        [ROWS, ROWS, (4,), (4,)],
        lambda x, s, w, b: N.add_layer_norm(x, s, (4,), w, b),
        lambda x, s, w, b: add(lambda a: F.layer_norm(a, (4,), w, b), x, s),
    ),
    "add_rms_norm": Form(
        [ROWS, ROWS, (4,)],
        lambda x, s, w: N.add_rms_norm(x, s, (4,), w),
        lambda x, s, w: add(lambda a: F.rms_norm(a, (4,), w), x, s),
    ),
    "add with all options": Form(
        [IMAGES, IMAGES, IMAGES, (2, 4, 1, 1), (1, 4, 3, 1)],
        lambda x, s, r, w, b: N.add_layer_norm(
            x, s, (4,), w, b, axes=1, residual=r, activation="relu"
        ),
        lambda x, s, r, w, b: add(
            lambda a: (along(F.layer_norm, a, (1,)) * w + b + r).relu(), x, s
        ),
    ),
    "adaptive layer norm": Form(
        [ROWS, (2, 8)],
        functools.partial(modulate, lambda x, w, b: N.layer_norm(x, (4,), w, b)),
        functools.partial(modulate, lambda x, w, b: F.layer_norm(x, (4,)) * w + b),
    ),
    "a weight for each head": Form(
        [IMAGES, (3, 2), ()],
        lambda x, w, b: N.rms_norm(x, (2,), w, bias=b),
        lambda x, w, b: F.rms_norm(x, (2,)) * w + b,
    ),
    "adaptive group norm": Form(
        [IMAGES, (2, 4, 1, 1), (2, 1, 3, 1)],
        lambda x, w, b: N.group_norm(x, 2, w, b, activation="gelu"),
        lambda x, w, b: F.gelu(F.group_norm(x, 2) * w + b),
    ),
    "a query": Form(
        [(2, 3, 24), (4,)],
        lambda x, w: N.rms_norm(take_query(x), (4,), w),
        lambda x, w: F.rms_norm(take_query(x), (4,), w),
    ),
    "a query with heads first": Form(
        [(2, 3, 24), (4,), (4,)],
        lambda x, w, b: N.layer_norm(take_query(x).transpose(1, 2), (4,), w, b),
        lambda x, w, b: F.layer_norm(take_query(x).transpose(1, 2), (4,), w, b),
    ),
    "the end of a block": Form(
        [IMAGES, IMAGES, (4,), (4,)],
        lambda x, r, w, b: N.batch_norm(
            x, None, None, w, b, True, residual=r, activation="relu"
        ),
        lambda x, r, w, b: (F.batch_norm(x, None, None, w, b, True) + r).relu(),
    ),
}


class Recorder(TorchDispatchMode):
    """Makes norm use its registered ops, and lists all ops with their arguments."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.calls.append((op, args))
        return op(*args, **(kwargs or {}))


def watch(uses_ops):
    return Recorder() if uses_ops else nullcontext()


def _make_gradients(results):
    if isinstance(results, tuple):
        return tuple(randn(*y.shape, seed=20 + i).to(y) for i, y in enumerate(results))
    return randn(*results.shape, seed=20).to(results)


def run_plainly(function, inputs):
    results = function(*inputs)
    return results, torch.autograd.grad(results, inputs, _make_gradients(results))


def run_ops(function, inputs):
    with Recorder():
        return run_plainly(function, inputs)


def run_compiled(function, inputs, backend="aot_eager", dynamic=None):
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, backend=backend, dynamic=dynamic)
    return run_plainly(compiled, inputs)


def run_formulas(function, inputs):
    results, pull_back = torch.func.vjp(function, *inputs)
    return results, pull_back(_make_gradients(results))


def run_for_a_second_derivative(function, inputs):
    results = function(*inputs)
    gradients = _make_gradients(results)
    return results, torch.autograd.grad(results, inputs, gradients, create_graph=True)


# Each gives the results and the inputs' gradients.
ROUTES = {
    "plain": run_plainly,
    "ops": run_ops,
    "formulas": run_formulas,
    "create_graph": run_for_a_second_derivative,
}
