"""The forms of norm_mlir.torch.functional meet the contract in the narrow types.

On cuda-sim the tensors are on the host, so the kernels are the CPU's.
"""

import norm_mlir.torch.functional as N
import numpy as np
import pytest
import torch
from gpu_support import find_device, to_arrays, to_tensor
from norm_mlir.testing import contract
from support import BF16, fuse, normal
from torch_forms import ACTIVATIONS

SHAPE = (3, 20, 48)
DTYPES = [BF16, *(pytest.param(np.dtype(t), marks=pytest.mark.full) for t in "ef")]
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
# For each: the norm, its axis, and the shapes of the weight and the bias.
CASES = {
    "channels": ("rms_norm", 1, (20,), (20,)),
    "adaptive": ("layer_norm", 2, (3, 1, 48), (3, 1, 48)),
    "add_layer_norm": ("add_layer_norm", 2, (48,), (48,)),
    "add_rms_norm": ("add_rms_norm", 2, (48,), (3, 20, 1)),
}


@each_dtype
@pytest.mark.parametrize("case", CASES)
def test_results_and_gradients(case, dtype, gpu):
    name, axis, *shapes = CASES[case]
    device, terms = find_device(gpu), 1 + name.startswith("add")
    data = [normal(SHAPE, dtype, seed) for seed in range(terms)]
    dy, *dsum = incoming = [normal(SHAPE, dtype, 2 + seed) for seed in range(terms)]
    parameters = [normal(shape, seed=seed) for seed, shape in enumerate(shapes, 4)]
    # The input is a slice of wider rows.
    x = to_tensor(np.tile(data[0], 3), device)[..., SHAPE[-1] : -SHAPE[-1]]
    inputs = [x, *(to_tensor(each, device) for each in data[1:] + parameters)]
    *tensors, weight, bias = (each.requires_grad_() for each in inputs)

    results = getattr(N, name)(
        *tensors, (SHAPE[axis],), weight, bias=bias, eps=1e-5, axes=axis
    )
    results = results if dsum else [results]
    assert all(each.dtype == x.dtype for each in results)
    expected = getattr(contract, name)(*data, *parameters, axes=[axis])
    contract.check(expected[:terms], to_arrays(results))

    # A gradient's contract takes the statistics that it was given as exact.
    saved = [torch.as_tensor(a).cpu().numpy() for a in results[0].grad_fn.statistics]
    clauses = {"axes": [axis], "dsum": dsum[0]} if dsum else {"axes": [axis]}
    total = expected[1].value.astype(dtype) if dsum else data[0]
    dx, *sums = getattr(contract, f"{name}_grad")(
        dy, total, *saved, *parameters, **clauses
    )
    incoming = [to_tensor(each, device) for each in incoming]
    gradients = torch.autograd.grad(results, inputs, incoming)
    contract.check([dx] * terms + sums, to_arrays(gradients))


@each_dtype
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_an_activation_is_rounded_once(activation, dtype, gpu):
    device = find_device(gpu)
    arrays = [normal(SHAPE, dtype, seed) for seed in range(2)]
    arrays += [normal((3, 20, 1), seed=2), normal(20, seed=3)]
    x, residual, weight, bias = (to_tensor(each, device) for each in arrays)
    y = N.group_norm(x, 4, weight, bias, residual=residual, activation=activation)
    expected = contract.group_norm(arrays[0], 4, *arrays[2:])[0]
    contract.check([fuse(expected, arrays[1], activation)], to_arrays([y]))
