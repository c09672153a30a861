"""Seeded tensors, the comparison of two PyTorch models, and what a model runs."""

from contextlib import contextmanager
from unittest.mock import patch

import pytest
import torch
from norm_mlir.torch._autograd import Normalize
from torch.testing import assert_close

needs_torchscript = pytest.mark.skipif(
    not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript"
)


def randn(*shape, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, generator=generator, dtype=torch.float64)


def randomize(model):
    with torch.no_grad():
        for seed, parameter in enumerate(model.parameters(), 10):
            parameter.copy_(randn(*parameter.shape, seed=seed))
    return model


def take_step(model, *inputs):
    """The output, the gradients of the inputs and the parameters, and the buffers."""
    inputs = [each.detach().requires_grad_() for each in inputs]
    y = model(*inputs)
    dy = randn(*y.shape, seed=9).to(y.dtype)
    gradients = torch.autograd.grad(y, [*inputs, *model.parameters()], dy)
    return y, gradients, list(model.buffers())


def assert_steps_agree(model, reference, *inputs, atol=1e-10, rtol=1e-10):
    steps = (take_step(each, *inputs) for each in (model, reference))
    assert_close(*steps, atol=atol, rtol=rtol)


@contextmanager
def watch_kernels():
    """Lists each forward kernel that plain tensors reach, as "op + activation"."""
    calls, forward = [], Normalize.forward

    def watch(*arguments):
        call = arguments[-1][0]
        calls.append(" + ".join(filter(None, [call.op, call.activation])))
        return forward(*arguments)

    with patch.object(Normalize, "forward", staticmethod(watch)):
        yield calls


def count_saved_bytes(model, *inputs):
    storages = {}

    def pack(tensor):
        storages[tensor.untyped_storage().data_ptr()] = (
            tensor.untyped_storage().nbytes()
        )
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        model(*inputs)
    return sum(storages.values())
