"""The sample inputs with which PyTorch tests its own norms, forward and backward.

The reference is PyTorch's result in float64 on the same values. Left out are only those
with a negative eps, which norm refuses: four of group norm, and one each of layer and
RMS norm.
"""

import norm_mlir.torch.functional as N
import pytest
import torch
from torch.testing import assert_close
from torch_support import randn

NORMS = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm"]
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.bfloat16: 2e-2}


def find_entry(norm):
    # This import takes seconds, which collecting the tests should not.
    from torch.testing._internal.common_methods_invocations import op_db

    return next(each for each in op_db if each.name == f"nn.functional.{norm}")


def run(function, sample, dtype):
    """The output, the gradients, and all tensors afterwards."""
    tensors = []

    def copy(value):
        if not isinstance(value, torch.Tensor):
            return value
        twin = torch.empty_strided(value.shape, value.stride(), dtype=dtype)
        tensors.append(twin.copy_(value.detach()).requires_grad_(value.requires_grad))
        return twin

    keywords = {name: copy(value) for name, value in sample.kwargs.items()}
    y = function(*map(copy, [sample.input, *sample.args]), **keywords)
    dy = randn(*y.shape).to(sample.input.dtype).to(dtype)
    leaves = [each for each in tensors if each.requires_grad]
    return [y, *torch.autograd.grad(y, leaves, dy, materialize_grads=True), *tensors]


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize(
    "dtype",
    [
        torch.float64,
        pytest.param(torch.float32, marks=pytest.mark.full),
        pytest.param(torch.bfloat16, marks=pytest.mark.full),
    ],
    ids=str,
)
def test_samples(norm, dtype):
    entry = find_entry(norm)
    torch.manual_seed(0)
    samples = list(entry.sample_inputs("cpu", dtype, requires_grad=True))
    refused = [each for each in samples if each.kwargs.get("eps", 0) < 0]
    assert len(refused) < len(samples) / 3
    for sample in samples:
        if any(sample is each for each in refused):
            with pytest.raises(ValueError, match="eps must be finite and at least 0"):
                run(getattr(N, norm), sample, dtype)
            continue
        results = run(getattr(N, norm), sample, dtype)
        expected = run(entry.op, sample, torch.float64)
        for actual, wanted in zip(results, expected, strict=True):
            assert actual.dtype == dtype
            assert_close(
                actual.double(),
                wanted,
                atol=TOLERANCES[dtype],
                rtol=TOLERANCES[dtype],
                msg=lambda text, sample=sample: f"{text}\n{sample.summary()}",
            )
