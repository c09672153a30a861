"""Any axes, a sum before the norm, parameters that broadcast, activations, slices."""

import itertools

import norm_mlir.torch as ours
import norm_mlir.torch.functional as N
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.autograd import gradcheck, gradgradcheck
from torch.profiler import ProfilerActivity, profile
from torch.testing import assert_close
from torch_forms import (
    ACTIVATIONS,
    FORMS,
    ROUTES,
    ROWS,
    VIDEOS,
    Recorder,
    along,
    run_compiled,
    run_plainly,
    take_query,
    watch,
)
from torch_support import assert_steps_agree, randn, randomize

TIGHT = {"atol": 1e-11, "rtol": 1e-11}
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=list(FORMS))
each_route = pytest.mark.parametrize("run", ROUTES.values(), ids=list(ROUTES))


@each_form
def test_a_form_agrees_with_pytorch_on_every_route(form):
    wanted = run_plainly(form.theirs, form.make_inputs())
    # The second plain call is a replay.
    for run in (run_plainly, *ROUTES.values(), run_compiled):
        assert_close(run(form.ours, form.make_inputs()), wanted, **TIGHT)


@pytest.mark.full
@each_form
@pytest.mark.parametrize(
    ("backend", "dynamic"), [("aot_eager", True), ("inductor", False)]
)
def test_a_form_compiles(form, backend, dynamic):
    actual = run_compiled(form.ours, form.make_inputs(), backend, dynamic)
    assert_close(actual, run_plainly(form.theirs, form.make_inputs()), **TIGHT)


@each_form
def test_higher_and_batched_derivatives(form):
    inputs = form.make_inputs()
    checks = {"check_forward_ad": True, "check_batched_grad": True}
    assert gradcheck(form.ours, inputs, fast_mode=True, **checks)
    assert gradgradcheck(form.ours, inputs, fast_mode=True)


@each_form
def test_vmap(form):
    inputs = [torch.stack([each, each.sin()]) for each in form.make_inputs()]
    assert_close(torch.vmap(form.ours)(*inputs), torch.vmap(form.theirs)(*inputs))


@each_form
def test_the_ops_of_a_form_pass_pytorchs_checks(form):
    with Recorder() as recorder:
        run_plainly(form.ours, form.make_inputs())
    calls = [each for each in recorder.calls if each[0].namespace == "norm_mlir"]
    (forward, arguments), (backward, gradient_arguments) = calls
    checks = ("test_schema", "test_faketensor")
    torch.library.opcheck(
        forward, arguments, test_utils=(*checks, "test_autograd_registration")
    )
    with torch.no_grad():
        torch.library.opcheck(backward, gradient_arguments, test_utils=checks)


def test_the_released_ops_keep_their_schema():
    arguments = (
        "Tensor x, Tensor? weight, Tensor? bias, Tensor? residual, Tensor? mask, "
        "Tensor[] statistics, int axis, SymInt groups, float eps, str? activation, "
        "str? group, str? name, float? timeout) -> Tensor[]"
    )
    norms = "batch_norm sync_batch_norm batch_norm_inference group_norm layer_norm"
    for name in (*norms.split(), "rms_norm"):
        forward = getattr(torch.ops.norm_mlir, name).default
        assert str(forward._schema) == f"norm_mlir::{name}({arguments}"
        backward = getattr(torch.ops.norm_mlir, f"{name}_grad").default
        leading = f"norm_mlir::{name}_grad(Tensor dy, bool[] wanted, "
        assert str(backward._schema) == leading + arguments


def test_a_released_gradient_op_still_takes_the_residual():
    x, residual, dy = (randn(*ROWS, seed=seed).requires_grad_() for seed in range(3))
    y = (F.layer_norm(x, (4,)) + residual).relu()
    with torch.no_grad():
        statistics = [x.mean(-1), x.var(-1, correction=0)]
        gradients = torch.ops.norm_mlir.layer_norm_grad(
            dy, [True, False, False, True], x, None, None, residual, None, statistics,
            -1, 0, 1e-5, "relu", None, None, None,
        )  # fmt: skip
    assert_close(gradients, torch.autograd.grad(y, (x, residual), dy))


def test_an_exported_form_is_saved_and_loaded(tmp_path):
    form = FORMS["add with all options"]

    class Model(nn.Module):
        def forward(self, x, skip, residual, weight, bias):
            return form.ours(x, skip, residual, weight, bias)

    inputs = form.make_inputs()
    torch.export.save(torch.export.export(Model(), (*inputs,)), tmp_path / "model.pt2")
    loaded = torch.export.load(tmp_path / "model.pt2").module()
    assert_close(run_plainly(loaded, inputs), run_plainly(form.theirs, inputs))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_an_activation_on_every_route(activation):
    def fused(x, weight, bias):
        return N.layer_norm(x, (9,), weight, bias, activation=activation)

    def apart(x, weight, bias):
        return ACTIVATIONS[activation](F.layer_norm(x, (9,), weight, bias))

    # Where the weight is 0, the activation gets the bias: a kink, or far out.
    weight = torch.tensor([0, 0, 0, 0, 0, 0, 1, 3, 5.0]).double()
    bias = torch.tensor([0, 6, -3, 3, -800, 800, 0, 1, 2.0]).double()
    inputs = [each.requires_grad_() for each in (randn(8, 9), weight, bias)]
    wanted = run_plainly(apart, inputs)
    for run in ROUTES.values():
        assert_close(run(fused, inputs), wanted, **TIGHT)
    assert gradgradcheck(lambda x: fused(x, weight, bias), inputs[:1], fast_mode=True)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_an_activation_where_no_kernel_applies_it(activation):
    activate, rows = ACTIVATIONS[activation], [randn(2, 4), randn(5, 4, seed=1)]
    nested = torch.nested.nested_tensor(rows, layout=torch.jagged)
    y = N.rms_norm(nested, (4,), bias=rows[0][0], activation=activation)
    wanted = [activate(F.rms_norm(row, (4,)) + rows[0][0]) for row in rows]
    assert_close(y.unbind(), wanted)

    mask, running = torch.arange(5) < 3, (randn(4), randn(4).abs())
    inputs = [rows[1].requires_grad_()]
    actual = run_plainly(
        lambda x: N.batch_norm(x, *running, mask=mask, activation=activation), inputs
    )
    wanted = run_plainly(
        lambda x: activate(F.batch_norm(x, *running) * mask[:, None]), inputs
    )
    assert_close(actual, wanted)


@pytest.mark.parametrize(
    ("name", "args", "activation"),
    [
        ("BatchNorm2d", (4,), "relu6"),
        ("SyncBatchNorm", (4,), "hardswish"),
        ("InstanceNorm2d", (4,), "leaky_relu"),
        ("GroupNorm", (2, 4), "gelu"),
        ("RMSNorm", (5,), "gelu_tanh"),
    ],
)
def test_a_layer_takes_the_activations(name, args, activation):
    layer = randomize(getattr(ours, name)(*args, activation=activation).double())
    theirs = randomize(getattr(nn, name)(*args).double())
    theirs.register_forward_hook(lambda _, __, y: ACTIVATIONS[activation](y))
    assert_steps_agree(layer, theirs, randn(2, 4, 3, 5))


@each_route
@pytest.mark.parametrize("norm", ["layer_norm", "rms_norm"])
def test_a_norm_over_the_channels_keeps_the_memory_format(norm, run):
    for layout in (torch.contiguous_format, torch.channels_last_3d):
        x = randn(*VIDEOS).to(memory_format=layout).requires_grad_()
        y, _ = run(lambda x: getattr(N, norm)(x, (3,), eps=1e-5, axes=1), [x])
        assert y.stride() == x.stride()
        assert_close(y, along(getattr(F, norm), x, (1,)))


@pytest.mark.parametrize("name", ["LayerNorm", "RMSNorm"])
def test_a_layer_takes_axes(name):
    layer = randomize(getattr(ours, name)(3, axes=1).double())
    theirs = randomize(getattr(nn, name)(3).double())
    assert repr(layer) == f"{repr(theirs)[:-1]}, axes=(1,))"
    theirs.register_forward_pre_hook(lambda _, inputs: inputs[0].movedim(1, -1))
    theirs.register_forward_hook(lambda _, __, y: y.movedim(-1, 1))
    assert_steps_agree(layer, theirs, randn(*VIDEOS))


def test_a_transformers_fast_path_keeps_the_axes():
    block = ours.convert(nn.TransformerEncoderLayer(4, 2, 8, 0, batch_first=True))
    block.norm2.axes, x = 1, randn(2, 4, 4).float()
    wanted = block(x)
    with torch.no_grad():
        assert_close(block.eval()(x), wanted)


def list_strides(x):
    """Those of axes of size 1 mean nothing."""
    return [
        stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1
    ]


def make_slices():
    """Each with whether the kernel can read it where it lies."""
    fused = randn(2, 3, 24)
    yield fused[..., :8], True
    yield fused[..., 8:16], True
    yield fused[:, 2:, 16:], True
    yield take_query(fused), True
    yield take_query(fused).transpose(1, 2), True
    yield take_query(fused[:, :1]).transpose(1, 2), False
    yield fused[..., ::3], False
    yield fused[:1, :, :8].expand(2, 3, 8), False
    yield take_query(fused).permute(0, 3, 1, 2), False


@pytest.mark.parametrize("norm", ["layer_norm", "rms_norm"])
def test_a_slice_gives_the_strides_of_pytorchs_result(norm):
    def call(x):
        return getattr(N, norm)(x, x.shape[-1:])

    for x, _ in make_slices():
        wanted = getattr(F, norm)(x, x.shape[-1:])
        with Recorder():
            by_op = call(x)
        for y in (call(x), call(x), by_op, torch.func.vjp(call, x)[0]):
            assert_close(y, wanted)
            assert list_strides(y) == list_strides(wanted)
        with FakeTensorMode() as mode:
            assert list_strides(call(mode.from_tensor(x))) == list_strides(wanted)


@pytest.mark.parametrize("route", ["plain", "ops"])
def test_a_slice_of_rows_is_not_copied(route):
    def count_copies(x):
        x, dy = x.requires_grad_(), randn(*x.shape)
        with profile(activities=[ProfilerActivity.CPU]) as p, watch(route == "ops"):
            torch.autograd.grad(N.layer_norm(x, x.shape[-1:]), x, dy)
        return sum(each.name == "aten::copy_" for each in p.events())

    for x, is_read_in_place in make_slices():
        if is_read_in_place:
            assert count_copies(x) == count_copies(x) == 0
    # The count would show one.
    assert count_copies(randn(2, 3, 24)[..., ::3]) > 0


@each_route
@pytest.mark.parametrize("used", [0, 1])
def test_one_result_of_an_add_is_unused(used, run):
    form = FORMS["add_layer_norm"]
    x, skip, *parameters = form.make_inputs()
    actual, wanted = (
        how(lambda x, skip, f=f: f(x, skip, *parameters)[used], [x, skip])
        for how, f in ((run, form.ours), (run_plainly, form.theirs))
    )
    assert_close(actual, wanted, **TIGHT)


@pytest.mark.parametrize("recorded", [False, True])
def test_an_unused_result_gets_no_zeros(recorded):
    form = FORMS["add_rms_norm"]
    for used, kernels in ((0, 1), (1, 0)):
        inputs = form.make_inputs()
        with watch(recorded):
            result = form.ours(*inputs)[used]
        dy = torch.ones_like(result)
        with Recorder() as recorder:
            result.backward(dy)
        names = [str(op) for op, _ in recorder.calls]
        assert sum("norm_mlir" in name for name in names) == kernels
        assert not any("zero" in name for name in names)
        assert (inputs[2].grad is None) == (used == 1)


def test_any_inputs_of_an_add_need_gradients():
    form = FORMS["add_rms_norm"]
    for needs in itertools.product([False, True], repeat=3):
        inputs = list(map(torch.Tensor.requires_grad_, form.make_inputs(), needs))
        wrt = list(itertools.compress(inputs, needs))
        for route in ("plain", "ops") if wrt else ():
            actual, wanted = (
                run(lambda *_, f=f, inputs=inputs: torch.stack(f(*inputs)), wrt)
                for run, f in ((ROUTES[route], form.ours), (run_plainly, form.theirs))
            )
            assert_close(actual, wanted, **TIGHT)


@pytest.mark.parametrize("route", ["plain", "ops", "compiled"])
def test_input_and_skip_accumulate_apart(route):
    def accumulate(add_norm):
        x, skip, weight = FORMS["add_rms_norm"].make_inputs()
        # The first pass makes `grad` of what it is given, and the others add to that.
        add_norm(x, skip, weight)[0].sin().sum().backward()
        x.square().sum().backward()
        # Here the sums are on the way, between one node and the next.
        a, b = x * 2, skip * 3
        earlier = a.sin().sum() + b.cos().sum()
        y, total = add_norm(a, b, weight)
        (y.sin().sum() + total.square().sum() + earlier).backward()
        return x.grad, skip.grad

    form = FORMS["add_rms_norm"]
    function = form.ours
    if route == "compiled":
        torch.compiler.reset()
        function = torch.compile(function, fullgraph=True, backend="aot_eager")
    with watch(route == "ops"):
        actual = accumulate(function)
    assert_close(actual, accumulate(form.theirs), **TIGHT)


@each_route
def test_an_add_promotes_as_pytorch_does(run):
    form = FORMS["add_rms_norm"]
    x, skip, weight = (each.detach() for each in form.make_inputs())
    inputs = [each.requires_grad_() for each in (x.bfloat16(), skip, weight)]
    assert_close(run(form.ours, inputs), run_plainly(form.theirs, inputs))


@each_route
def test_no_rows(run):
    form = FORMS["add_layer_norm"]
    x, skip, *parameters = form.make_inputs()
    inputs = [x[:, :0], skip[:, :0], *parameters]
    assert_close(run(form.ours, inputs), run_plainly(form.theirs, inputs))
    form = FORMS["adaptive layer norm"]
    inputs = [x[:, :0], form.make_inputs()[1]]
    assert_close(run(form.ours, inputs), run_plainly(form.theirs, inputs))
