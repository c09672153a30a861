"""Derivatives of norm_mlir.torch.functional, of any order and by any transform."""

import norm_mlir.torch.functional as N
import pytest
import torch
import torch.nn.functional as F
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close
from torch_support import randn

SHAPE = (2, 4, 3)
MEAN, VAR = randn(4, seed=5), randn(4, seed=6).abs()
MASK = torch.tensor([[True, True, False], [True, True, True]])
# Each takes the library, x, the weight, the bias and any fused options.
CALLS = {
    "batch": lambda f, x, w, b, **k: f.batch_norm(x, None, None, w, b, True, **k),
    "inference": lambda f, x, w, b, **k: f.batch_norm(x, MEAN, VAR, w, b, **k),
    "group": lambda f, x, w, b, **k: f.group_norm(x, 2, w, b, **k),
    "instance": lambda f, x, w, b, **k: f.instance_norm(x, None, None, w, b, **k),
    "layer": lambda f, x, w, b, **k: f.layer_norm(x.mT, (4,), w, b, **k).mT,
    "rms": lambda f, x, w, b, **k: f.rms_norm(x.mT, (4,), w, **k).mT + b[:, None],
}
each_norm = pytest.mark.parametrize("norm", CALLS)


def make_inputs():
    shapes = (SHAPE, (4,), (4,), SHAPE)
    return [randn(*s, seed=seed).requires_grad_() for seed, s in enumerate(shapes)]


@pytest.mark.parametrize(
    ("norm", "options"),
    [
        *[(norm, {"activation": "silu"}) for norm in CALLS],
        ("batch", {}),
        ("batch", {"activation": "relu", "mask": MASK}),
        *[
            pytest.param(norm, {"activation": activation}, marks=pytest.mark.full)
            for norm in CALLS
            for activation in (None, "relu")
        ],
    ],
    ids=lambda value: value if isinstance(value, str) else value.get("activation"),
)
def test_gradcheck_and_gradgradcheck(norm, options):
    def call(x, weight, bias, skip):
        skip = skip.mT if norm in ("layer", "rms") else skip
        return CALLS[norm](N, x, weight, bias, residual=skip, **options)

    inputs = make_inputs()
    assert gradcheck(call, inputs, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(call, inputs)
    # gradgradcheck trusts the first derivative that it differentiates.
    dy = randn(*SHAPE, seed=9)
    first = [
        torch.autograd.grad(call(*inputs), inputs, dy, create_graph=again)
        for again in (False, True)
    ]
    assert_close(*first, atol=1e-12, rtol=1e-12)


@each_norm
def test_a_gradient_penalty(norm):
    def differentiate(library):
        x, weight, bias, _ = inputs = make_inputs()
        loss = CALLS[norm](library, x, weight, bias).sin().sum()
        (dx,) = torch.autograd.grad(loss, x, create_graph=True)
        return torch.autograd.grad(dx.square().sum(), inputs[:3])

    assert_close(differentiate(N), differentiate(F))


@each_norm
def test_per_sample_gradients_by_torch_func(norm):
    _, weight, bias, _ = make_inputs()

    def differentiate(library):
        gradient = torch.func.grad(
            lambda w, x: CALLS[norm](library, x, w, bias).sin().sum()
        )
        return torch.vmap(gradient, (None, 0))(weight, randn(3, *SHAPE))

    assert_close(differentiate(N), differentiate(F))


@pytest.mark.parametrize("place", range(4))
def test_one_input_alone_needs_a_gradient(place):
    inputs = [each.detach() for each in make_inputs()]
    inputs[place].requires_grad_()
    fused = CALLS["batch"](N, *inputs[:3], residual=inputs[3])
    plain = CALLS["batch"](F, *inputs[:3]) + inputs[3]
    losses = (y.sin().sum() for y in (fused, plain))
    assert_close(*(torch.autograd.grad(loss, inputs[place]) for loss in losses))


def test_gradients_that_are_broadcast_or_have_no_memory():
    x, weight, bias, _ = make_inputs()
    losses = (CALLS["group"](f, x, weight, bias).sum() for f in (N, F))
    assert_close(*(torch.autograd.grad(loss, x) for loss in losses))
    # PyTorch 2.11's own group norm reads the memory that these zeros lack.
    (dx,) = torch.autograd.grad(CALLS["group"](N, x, weight, bias).sgn().sum(), x)
    assert torch.equal(dx, torch.zeros_like(x))


def test_a_gradient_in_another_layout_on_every_step():
    x, weight, bias, _ = make_inputs()
    for seed in range(4):
        dy = randn(3, 4, 2, seed=seed).permute(2, 1, 0)
        ys = (CALLS["batch"](f, x, weight, bias) for f in (N, F))
        assert_close(*(torch.autograd.grad(y, (x, weight, bias), dy) for y in ys))
