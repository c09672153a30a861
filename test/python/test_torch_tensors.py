"""PyTorch's tensors in, and PyTorch's results out."""

import math
import re
from pathlib import Path

import norm_mlir
import norm_mlir.torch
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import TARGETS, run_python
from torch._prims_common import suggest_memory_format
from torch_support import randn

LAYOUTS = [torch.contiguous_format, torch.channels_last]
DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_ops_agree_with_pytorch(dtype, layout, target):
    x = (3 + randn(4, 12, 5, 7)).to(dtype, memory_format=layout).requires_grad_()
    skip = randn(4, 12, 5, 7, seed=1).to(dtype)
    scale, bias = (torch.nn.Parameter(randn(12, seed=s).to(dtype)) for s in (2, 3))
    wide, gamma, beta = (each.detach().double() for each in (x, scale, bias))

    def check(y, wanted):
        torch.testing.assert_close(y, wanted.to(dtype))
        assert y.stride() == x.stride()
        assert not y.requires_grad

    theirs = [randn(12, seed=4), randn(12, seed=5).abs()]
    ours = [
        each.to(torch.promote_types(dtype, torch.float32), copy=True) for each in theirs
    ]
    y, mean, var, count = norm_mlir.batch_norm(
        x, scale, bias, residual=skip, activation="relu", target=target
    )
    check(y, F.relu(F.batch_norm(wide, *theirs, gamma, beta, training=True) + skip))
    torch.testing.assert_close(count, torch.tensor(4 * 5 * 7))

    batch = {"mean": mean, "var": var, "count": count, "factor": 0.1}
    norm_mlir.update_running(*ours, **batch, in_place=True, target=target)
    torch.testing.assert_close(ours, [each.to(mean.dtype) for each in theirs])

    y = norm_mlir.batch_norm_inference(
        x, scale, bias, mean=ours[0], var=ours[1], target=target
    )
    check(y, F.batch_norm(wide, *theirs, gamma, beta))

    y = norm_mlir.group_norm(x, 3, scale, bias, activation="silu", target=target).y
    check(y, F.silu(F.group_norm(wide, 3, gamma, beta)))


def test_views():
    base = randn(6, 4, 10)
    negated = torch.complex(base, base).conj().imag
    for x in (base[1:], base[:, :, ::2], base[:1].expand(6, 4, 10), negated, base.mT):
        wanted = F.batch_norm(x.clone(), None, None, training=True)
        torch.testing.assert_close(norm_mlir.batch_norm(x).y, wanted)


def test_a_replay_does_not_serve_tensors_that_only_look_alike():
    x = randn(6, 4)
    for _ in range(2):
        y = norm_mlir.batch_norm(x).y
    torch.testing.assert_close(norm_mlir.batch_norm(x._neg_view()).y, -y)
    zeros = torch._efficientzerotensor(6, 4, dtype=x.dtype)
    assert not norm_mlir.batch_norm(zeros).y.any()


def test_repeated_calls_copy_each_time():
    for seed in range(4):
        x, skip = randn(6, 4, 10, seed=seed)[..., ::2], randn(5, 4, 6, seed=seed + 1)
        scale, skip = randn(8, seed=seed)[::2], skip.permute(2, 1, 0)
        wanted = F.batch_norm(x, None, None, scale.clone(), training=True) + skip
        y = norm_mlir.batch_norm(x, scale, residual=skip).y
        torch.testing.assert_close(y, wanted)


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="no huge pages"
)
def test_large_results_ask_for_huge_pages():
    def is_advised(tensor):
        middle = tensor.data_ptr() + tensor.nbytes // 2
        mapping = r"^([0-9a-f]+)-([0-9a-f]+) .*?^VmFlags:(.*?)$"
        listing = Path("/proc/self/smaps").read_text()
        for begin, end, flags in re.findall(mapping, listing, re.M | re.S):
            if int(begin, 16) <= middle < int(end, 16):
                return "hg" in flags.split()

    # At this size the C library maps each block anew. The last call is a replay.
    x = torch.ones(9, 1 << 20)
    assert all(is_advised(norm_mlir.rms_norm(x).y) for _ in range(3))


def test_a_single_pixel_keeps_its_memory_format():
    for layout in LAYOUTS:
        for shape in [(2, 3, 1, 1), (2, 1, 4, 4), (1, 3, 4, 4)]:
            x = torch.empty(shape, memory_format=layout).normal_()
            assert norm_mlir.batch_norm(x).y.stride() == x.stride()


def test_results_are_of_the_kind_of_x():
    x, scale = randn(6, 4), randn(4, seed=1)
    tensors = norm_mlir.batch_norm(x, scale.numpy())
    arrays = norm_mlir.batch_norm(x.numpy(), scale)
    for tensor, array in zip(tensors, arrays, strict=True):
        assert type(array) is np.ndarray
        np.testing.assert_array_equal(tensor.numpy(), array)


@pytest.mark.parametrize("step", [1, 2])
def test_autograd_notices_a_write_to_a_saved_tensor(step):
    x, weight = randn(6, 8)[:, ::step], randn(1).requires_grad_()
    loss = (x * weight).sum()
    assert norm_mlir.batch_norm(x, out=x).y is x
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_out_that_requires_gradients():
    x = randn(6, 4).requires_grad_()
    with pytest.raises(ValueError, match=r"out requires gradients.*out\.detach\(\)"):
        norm_mlir.batch_norm(x, out=x)
    wanted = norm_mlir.batch_norm(x).y
    with torch.no_grad():
        norm_mlir.batch_norm(x, out=x)
    assert torch.equal(x, wanted)
    with pytest.raises(ValueError, match="out requires gradients"):
        norm_mlir.batch_norm(x, out=x)


def test_in_place_under_inference_mode():
    with torch.inference_mode():
        x = randn(6, 4)
        wanted = norm_mlir.batch_norm(x).y
        assert torch.equal(norm_mlir.batch_norm(x, out=x).y, wanted)


def test_tensors_that_are_refused():
    x = randn(6, 4)
    with pytest.raises(TypeError, match="x has dtype int64"):
        norm_mlir.batch_norm(x.long())
    with pytest.raises(TypeError, match="x is sparse"):
        norm_mlir.batch_norm(x.to_sparse())
    with pytest.raises(ValueError, match="scale is on meta"):
        norm_mlir.batch_norm(x, x[0].to("meta"))
    with pytest.raises(ValueError, match="out is a broadcast view"):
        norm_mlir.batch_norm(x, out=randn(4).expand(6, 4))


@pytest.mark.parametrize("held", [0, 92])
def test_a_view_of_a_storage_that_shrank(held):
    base = torch.ones(24)
    x = base[12:].view(4, 3)
    for _ in range(2):
        norm_mlir.batch_norm(x)
    base.untyped_storage().resize_(held)
    with pytest.raises((TypeError, ValueError), match=r"without memory|needs 96 bytes"):
        norm_mlir.batch_norm(x)


def test_running_statistics_that_overlap():
    both = torch.ones(4)
    batch = {"mean": torch.ones(3), "var": torch.ones(3), "count": 2, "factor": 0.5}
    with pytest.raises(ValueError, match="share memory"):
        norm_mlir.update_running(both[:3], both[1:], **batch, in_place=True)


def test_neither_torch_nor_mpi4py_is_imported():
    script = (
        "import sys, numpy, norm_mlir; norm_mlir.batch_norm(numpy.ones((2, 2)));"
        "print({'torch', 'mpi4py'} & set(sys.modules))"
    )
    assert run_python("-c", script) == "set()\n"


@pytest.mark.parametrize("shape", [(1, 8, 3, 4), (1, 8, 2, 3, 4), (2, 8, 3, 1)])
@pytest.mark.parametrize(
    "norm",
    [
        lambda module, x: module.group_norm(x, 2),
        lambda module, x: module.batch_norm(x, None, None, training=True),
        lambda module, x: module.rms_norm(x, x.shape[-1:], eps=1e-5),
    ],
    ids=["group", "batch", "rms"],
)
def test_an_axis_of_size_1_counts_for_the_layout_as_in_pytorch(shape, norm):
    # As after a VAE's attention.
    tokens = randn(shape[0], math.prod(shape[2:]), 8).requires_grad_()
    x = tokens.transpose(1, 2).reshape(shape)
    wanted = norm(torch.nn.functional, x)
    for _ in range(2):
        y = norm(norm_mlir.torch.functional, x)
        assert suggest_memory_format(y) == suggest_memory_format(wanted)
        assert y.is_contiguous() == wanted.is_contiguous()
        torch.testing.assert_close(y, wanted)
