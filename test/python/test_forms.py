"""Norms over any axes, with parameters that broadcast, and after a residual sum."""

import re

import norm_mlir
import numpy as np
import pytest
from norm_cases import Case
from norm_mlir import testing
from norm_mlir._dispatch import execution
from norm_mlir._dispatch.calls import make_call
from support import BF16, TARGETS, lay_out, normal, same_layout

TOKENS, IMAGES = (3, 5, 24), (2, 6, 5, 4)
# The op, x's shape, the shapes of the scale and the bias, and other options.
FORMS = {
    "channels": ("rms_norm", IMAGES, (6,), None, {"axes": [1], "activation": "silu"}),
    "two axes": ("layer_norm", IMAGES, (6, 4), (1, 6, 1, 1), {"axes": [-1, 1]}),
    "adaLN": ("layer_norm", TOKENS, (3, 1, 24), (3, 1, 24), {}),
    "per token": ("rms_norm", TOKENS, (5, 1), (24,), {"activation": "gelu_tanh"}),
    "whole": ("layer_norm", TOKENS, TOKENS, (), {"first_axis": 1}),
    "AdaGN": (
        "group_norm", IMAGES, (2, 6, 1, 1), (2, 6, 1, 1),
        {"groups": 2, "activation": "hardswish"},
    ),
    "add": ("add_rms_norm", TOKENS, (24,), None, {}),
    "add adaLN": ("add_layer_norm", TOKENS, (3, 1, 24), (24,), {"activation": "gelu"}),
}  # fmt: skip
each_form = pytest.mark.parametrize("form", FORMS)
each_target = pytest.mark.parametrize("target", TARGETS)


def make(form, dtype, parameter_dtype, order=None, larger=None):
    """`larger` gives other sizes in place of some."""
    op, *shapes, options = FORMS[form]
    shape, *shapes = (s and tuple((larger or {}).get(n, n) for n in s) for s in shapes)
    order = order or range(len(shape))
    x, skip, dsum = (lay_out(normal(shape, dtype, seed), order) for seed in (0, 5, 6))
    pairs = enumerate(zip(("scale", "bias"), shapes, strict=True), 1)
    given = {
        n: normal(s, parameter_dtype, seed) for seed, (n, s) in pairs if s is not None
    }
    return Case(op, x, options | given, *[skip, dsum] * op.startswith("add"))


def run_in_pytorch(case, dy):
    """y, and the gradients of x and the parameters that are given."""
    torch = pytest.importorskip("torch")
    functional, options = torch.nn.functional, case.options
    leaves = {"x": case.inputs[0]} | {
        n: options[n] for n in ("scale", "bias") if n in options
    }
    leaves = {n: torch.tensor(each, requires_grad=True) for n, each in leaves.items()}
    x = leaves["x"] + (0 if case.skip is None else torch.tensor(case.skip))
    if case.op == "group_norm":
        y, axes = functional.group_norm(x, options["groups"]), [1]
    else:
        axes = case.parameter_axes
        last = list(range(-len(axes), 0))
        norm = getattr(functional, case.op.removeprefix("add_"))
        y = norm(x.movedim(axes, last), case.parameter_shape, eps=1e-5).movedim(
            last, axes
        )
    for name, combine in (("scale", torch.mul), ("bias", torch.add)):
        if (each := leaves.get(name)) is not None:
            if each.shape == case.parameter_shape:
                each = each.view([n if a in axes else 1 for a, n in enumerate(x.shape)])
            y = combine(y, each)
    if (activation := options.get("activation")) == "gelu_tanh":
        y = functional.gelu(y, approximate="tanh")
    elif activation:
        y = getattr(functional, activation)(y)
    loss = (y * torch.tensor(dy)).sum()
    (
        loss if case.dsum is None else loss + (x * torch.tensor(case.dsum)).sum()
    ).backward()
    return y.detach().numpy(), {
        f"d{n}": each.grad.numpy() for n, each in leaves.items()
    }


@each_form
@pytest.mark.parametrize(
    "target",
    [pytest.param(t, marks=[pytest.mark.full] * (t != "cpu")) for t in TARGETS],
)
def test_against_pytorch_in_float64(form, target):
    case = make(form, "f8", "f8")
    dy = normal(case.x.shape, "f8", 3)
    y, gradients = run_in_pytorch(case, dy)
    close = {"rtol": 1e-12, "atol": 1e-12, "strict": True}
    np.testing.assert_allclose(case.check_forward(target).y, y, **close)
    results = case.check_gradients(dy, target)
    for name, wanted in gradients.items():
        np.testing.assert_allclose(getattr(results, name), wanted, **close)


@each_form
def test_in_16_bits(form, gpu):
    case = make(form, BF16, "f4")
    case.check_forward(gpu)
    case.check_gradients(normal(case.x.shape, BF16, 3), gpu)


@pytest.mark.full
@each_form
@each_target
@pytest.mark.parametrize(("dtype", "sizes"), [("f2", "static"), ("f4", "dynamic")])
def test_with_the_axes_reversed_in_memory(form, dtype, sizes, target):
    case = make(form, dtype, dtype, range(len(FORMS[form][1]))[::-1])
    with norm_mlir.configure(sizes=sizes):
        assert same_layout(case.check_forward(target).y, case.x)
        case.check_gradients(normal(case.x.shape, dtype, 3), target)


@each_form
def test_one_launch_with_the_least_traffic(form, monkeypatch):
    case, programs = make(form, "f4", "f4", larger={24: 512, 4: 32}), []

    def stop(candidates, *_):
        programs.append(candidates.exact)
        raise InterruptedError

    norm_mlir.cache_clear()
    monkeypatch.setattr(execution, "choose_kernel", stop)
    with pytest.raises(InterruptedError):
        case.forward()
    options = ["--random-inputs"]
    report = testing.run(programs[0].source(), [], "cuda-sim", options=options).report
    assert report["launches"] == 1
    scale = case.options["scale"]
    least = 2 * len(case.inputs) * case.x.nbytes + scale.nbytes * (
        scale.size == case.x.size
    )
    assert report["bytes_read"] + report["bytes_written"] <= 1.1 * least


@each_target
@pytest.mark.parametrize(
    ("dtype", "other", "promoted"),
    [(BF16, BF16, BF16), ("f2", BF16, "f4"), ("f4", "f8", "f8")],
    ids=str,
)
def test_the_stored_sum_is_what_is_normalized(dtype, other, promoted, target):
    """The skip is mostly below the last digit of x, which the sum rounds away."""
    x, skip = (100 + normal((4, 40))).astype(dtype), normal((4, 40), other, 1) / 8
    skip = skip.astype(other)
    results = Case("add_layer_norm", x, skip=skip).check_forward(target)
    wanted = (x.astype("f8") + skip.astype("f8")).astype(promoted)
    np.testing.assert_array_equal(results.sum, wanted, strict=True)


@each_target
@pytest.mark.parametrize("width", [24, pytest.param(300_000, marks=pytest.mark.full)])
def test_the_stream_is_updated_in_place(width, target, monkeypatch):
    inputs = [normal((2, width), BF16, seed) for seed in (0, 1)]
    apart = norm_mlir.add_rms_norm(*inputs, target=target)
    for turn, (out, sum_out) in enumerate([(0, 1), (1, 0)] * 2):
        if turn == 2:
            # Only a call that needed no copy is replayed.
            monkeypatch.delattr(execution, "_plan_and_run")
        arrays = [each.copy() for each in inputs]
        places = {"out": arrays[out], "sum_out": arrays[sum_out]}
        results = norm_mlir.add_rms_norm(*arrays, **places, target=target)
        assert results.y is arrays[out] and results.sum is arrays[sum_out]
        for result, wanted in zip(results, apart, strict=True):
            np.testing.assert_array_equal(result, wanted)


def test_dx_in_the_buffer_of_dsum():
    case = make("add", "f4", "f4")
    assert case.check_gradients(normal(TOKENS, seed=3), out=case.dsum).dx is case.dsum


def test_the_usual_shape_wins():
    """Broadcasting would lay this scale along the last axis."""
    x, scale = normal((4, 4), "f8"), normal(4, "f8", 1)
    plain = x / np.sqrt((x * x).mean(0) + 1e-5)
    np.testing.assert_allclose(
        norm_mlir.rms_norm(x, scale, axes=0).y, plain * scale[:, None]
    )


@each_target
@pytest.mark.parametrize("op", ["batch_norm", "layer_norm"])
def test_the_gradient_of_relu_from_its_result(op, target):
    x, dy, residual = (normal((6, 8), BF16, seed) for seed in (0, 1, 2))
    case = Case(op, x, {"residual": residual, "activation": "relu"}).with_parameters()
    y, statistics = case.forward(target=target)
    call = make_call(
        op, 1, x, case.options["scale"], activation="relu", target=target, dy=dy, y=y,
        wrt=("x", "scale", "bias", "residual"), **statistics,
    )  # fmt: skip
    results = execution.execute(call)
    testing.contract.check(case.expect_gradients(dy, statistics), results)
    assert results[3].dtype == BF16


X = normal((2, 6, 5))
ERRORS = {
    "first_axis is 1 and axes is 2; pass only one": (
        lambda: norm_mlir.layer_norm(X, first_axis=1, axes=2)
    ),
    "first_axis must be an integer, not (1,)": (
        lambda: norm_mlir.layer_norm(X, first_axis=(1,))
    ),
    "each of axes must be an integer, not 1.0": (
        lambda: norm_mlir.rms_norm(X, axes=(1.0,))
    ),
    "axes names axis -4, but x has 3 axes": lambda: norm_mlir.rms_norm(X, axes=-4),
    "axes (1, -2) names an axis twice": lambda: norm_mlir.rms_norm(X, axes=[1, -2]),
    "axes is empty": lambda: norm_mlir.rms_norm(X, axes=()),
    "scale has shape (6,), but must have shape (5,), from the normalized axes [2] of "
    "x's shape (2, 6, 5), or broadcast to": lambda: norm_mlir.layer_norm(X, normal(6)),
    "bias has shape (1, 2, 6, 5), but": (
        lambda: norm_mlir.layer_norm(X, None, X[None])
    ),
    "scale has shape (2, 1, 5), but": lambda: norm_mlir.layer_norm(X[:1], X[:, :1]),
    "scale has shape (6, 1), but must have shape (6,), from the normalized axes [1] "
    "of x's shape (2, 6, 5), or have 3 axes": (
        lambda: norm_mlir.layer_norm(X, normal((6, 1)), axes=1)
    ),
    "scale has shape (2, 6), but must have shape (6,), from the channel axis": (
        lambda: norm_mlir.group_norm(X, 2, normal((2, 6)))
    ),
    "scale has shape (1, 6, 1), but must have shape (6,), from the feature axes": (
        lambda: norm_mlir.batch_norm(X, normal((1, 6, 1)))
    ),
    "skip has shape (6, 5), but must have shape (2, 6, 5)": (
        lambda: norm_mlir.add_rms_norm(X, X[0])
    ),
    "skip must be a NumPy array": lambda: norm_mlir.add_rms_norm(X, None),
    "sum_out has dtype float32, but must have that of x + skip, float64": (
        lambda: norm_mlir.add_rms_norm(X, X.astype("f8"), sum_out=X)
    ),
    "out and sum_out share memory": (
        lambda: norm_mlir.add_layer_norm(X, X, out=X, sum_out=X)
    ),
    "dsum has shape (6, 5), but must have shape (2, 6, 5)": (
        lambda: norm_mlir.add_rms_norm_grad(X, X, dsum=X[0], mean_square=X[..., 0])
    ),
    "comm must be an mpi4py communicator": lambda: norm_mlir.group_norm(X, 2, comm=0),
}  # fmt: skip


@pytest.mark.parametrize("message", ERRORS)
def test_bad_arguments(message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        ERRORS[message]()
