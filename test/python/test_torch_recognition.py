"""`convert` takes a layer for what it computes, and never changes what that is."""

import copy
import gc
import pickle
import random
import subprocess
import sys
import types
import weakref
from functools import partial
from unittest.mock import patch

import layer_classes
import norm_mlir.torch as ours
import pytest
import torch
import torch.nn.functional as F
from layer_classes import (
    IMAGES,
    NEAR_MISSES,
    NORMS,
    ROWS,
    WIDTH,
    Activated,
    Frozen,
    Normalized,
    OnePlus,
    Spelled,
    define,
    make,
    rms,
    spell,
)
from torch import nn
from torch.nn.utils import parametrize, prune
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch_support import (
    assert_steps_agree,
    count_saved_bytes,
    randn,
    take_step,
    watch_kernels,
)

each_norm = pytest.mark.parametrize("kind", NORMS, ids=lambda kind: kind.__name__)
GAIN, SETTINGS = 1, types.SimpleNamespace(gain=1)


class Watching(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.ops = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.ops.add(function.name())
        return function(*args, **(kwargs or {}))


def make_pair(kind):
    return ours.convert(make(kind)), make(kind)


def count_kernels(layer, theirs, x):
    """In a step, whose results must agree."""
    with watch_kernels() as calls:
        assert_steps_agree(layer, theirs, x)
    return len(calls)


@each_norm
def test_a_norm_runs_as_one_kernel(kind):
    (layer, theirs), (shape, kernel) = make_pair(kind), NORMS[kind]
    assert isinstance(layer, kind) and repr(layer) == repr(theirs)
    assert list(layer.state_dict()) == list(theirs.state_dict())
    assert [record.converted for record in ours.report(layer)] == [True]
    with watch_kernels() as calls:
        for seed in range(2):
            assert_steps_agree(layer, theirs, randn(*shape, seed=seed))
    assert calls == [kernel] * 2
    assert count_kernels(layer.eval(), theirs.eval(), randn(*shape)) == 1


@each_norm
def test_a_result_lies_as_it_did(kind):
    (layer, theirs), (shape, _) = make_pair(kind), NORMS[kind]
    orders = [(1, 0, 2), (2, 1, 0)] if shape == ROWS else [(0, 2, 3, 1), (3, 1, 0, 2)]
    for order in orders:
        x = torch.empty_permuted(shape, order, dtype=torch.float64).copy_(randn(*shape))
        with watch_kernels() as calls:
            assert_close(layer(x), theirs(x), check_stride=True)
        assert len(calls) == 1


@pytest.mark.parametrize("kind", [Spelled, OnePlus, Frozen])
@pytest.mark.parametrize("of_input", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("of_layer", [torch.bfloat16, torch.float32], ids=str)
def test_mixed_types_give_the_same_type(kind, of_input, of_layer):
    layer, theirs = (each.to(of_layer) for each in make_pair(kind))
    x = randn(*NORMS[kind][0]).to(of_input)
    exact = copy.deepcopy(theirs).double()(x.double())
    with watch_kernels() as calls:
        y, wanted = layer(x), theirs(x)
    assert y.dtype == wanted.dtype and len(calls) == 1
    assert (y - exact).norm() <= (wanted - exact).norm() + 2**-23 * exact.norm()


def test_a_floor_under_the_norm_stays_a_floor():
    layer, theirs = make_pair(Normalized)
    x = randn(*IMAGES) * torch.tensor([0, 1e-3, 4e-3, 1], dtype=torch.float64).view(
        4, 1, 1, 1
    )
    assert count_kernels(layer, theirs, x) == 1
    with Watching() as mode:
        assert_steps_agree(layer, theirs, x)
    assert {"norm_mlir::normalize", "norm_mlir::normalize_grad"} <= mode.ops


@pytest.mark.parametrize("kind", [Spelled, Normalized, Frozen])
def test_second_derivatives(kind):
    x = (randn(*NORMS[kind][0]) / 200).requires_grad_()

    def differentiate(layer):
        (dx,) = torch.autograd.grad(layer(x).sin().sum(), x, create_graph=True)
        return torch.autograd.grad(dx.square().sum(), x)

    assert_close(*map(differentiate, make_pair(kind)))


@each_norm
def test_it_saves_no_more_for_the_backward_pass(kind):
    shape = (64, *NORMS[kind][0][1:])
    saved = [
        count_saved_bytes(m, randn(*shape).requires_grad_()) for m in make_pair(kind)
    ]
    # The allowance is for copies of vectors along the channels.
    assert saved[0] <= saved[1] + 4 * WIDTH * 8


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_is_left_alone(name):
    forward, reason = NEAR_MISSES[name]
    kind = define(forward)
    layer_classes.LOG.clear()
    layer = make(kind)
    before = set(vars(layer)), random.getstate(), torch.get_rng_state().tolist()
    assert type(ours.convert(layer)) is kind and not layer_classes.LOG
    assert before == (
        set(vars(layer)),
        random.getstate(),
        torch.get_rng_state().tolist(),
    )
    (record,) = ours.report(layer)
    assert not record.converted and reason in record.reason


def test_a_layer_that_changes_its_tensors_or_its_input_is_left_alone():
    def update_other_statistics(self, x):
        F.batch_norm(x.movedim(-1, 1), self.weight, self.bias, training=True)
        return rms(x, 1)

    for forward, reason in [
        (update_other_statistics, "also normalizes something else"),
        (lambda s, x: rms(x, 1) * s.weight.mul_(2), "changes its own tensors"),
        (lambda s, x: x.div_(x.square().mean(-1, True).sqrt()), "changes its input"),
        (lambda s, x: (rms(x, 1), x), "returns a tuple"),
    ]:
        (record,) = ours.report(ours.convert(make(define(forward))))
        assert not record.converted and reason in record.reason


@pytest.mark.parametrize(
    ("is_special", "special"),
    [
        (lambda x: x.dim() == 2, randn(3, WIDTH)),
        (lambda x: x.shape[0] == 77, randn(77, 2, WIDTH)),
        (lambda x: x.numel() > 5000, randn(40, 40, WIDTH)),
        (lambda x: not x.is_contiguous(), randn(2, WIDTH, 5).mT),
    ],
    ids=["rank", "size", "volume", "layout"],
)
def test_a_call_that_computes_more_runs_the_layers_own_forward(is_special, special):
    kind = define(lambda s, x: spell(s, x).tanh() if is_special(x) else spell(s, x))
    layer, theirs = make_pair(kind)
    inputs = randn(*ROWS), special, randn(*ROWS), special
    assert [count_kernels(layer, theirs, x) for x in inputs] == [1, 0, 1, 0]
    assert "own forward, as it also calls tanh" in ours.report(layer)[0].reason


def test_a_type_or_autocast_may_change_what_a_layer_does():
    def forward(self, x):
        is_special = x.dtype == torch.half or torch.is_autocast_enabled("cpu")
        return rms(x, 1) * 2 if is_special else rms(x, 1)

    layer, theirs = make_pair(define(forward))
    x = randn(*ROWS).float()
    with watch_kernels() as calls:
        assert_close(layer(x), theirs(x))
        assert torch.equal(layer(x.half()), theirs(x.half()))
        with torch.autocast("cpu"):
            assert torch.equal(layer(x), theirs(x))
    assert len(calls) == 1


def test_a_weight_keeps_its_own_rounding():
    kind = define(lambda s, x: rms(x, 1) * s.weight.half().to(x.dtype) + s.bias)
    assert count_kernels(*make_pair(kind), randn(*ROWS)) == 1


@pytest.mark.parametrize(
    "forward",
    [
        lambda s, x: F.rms_norm(x.double(), x.shape[-1:]).float(),
        lambda s, x: F.rms_norm(x, x.shape[-1:]).double(),
    ],
)
def test_a_default_epsilon_is_that_of_the_type_passed(forward):
    (layer, theirs), x = make_pair(define(forward)), randn(*ROWS).float() / 1e4
    with watch_kernels() as calls:
        assert_close(layer(x).float(), theirs(x).float())
    assert calls == ["rms_norm"]


def test_a_layer_that_widens_to_float64_keeps_its_range():
    layer, theirs = make_pair(define(lambda s, x: rms(x.double(), 1e-80).float()))
    with watch_kernels() as calls:
        for size in (1e-30, 1e30):
            x = randn(*ROWS).float() * size
            assert_close(layer(x), theirs(x))
    assert len(calls) == 2


def test_a_trace_leaves_nothing_in_the_layer():
    class CastingNorm(Frozen):
        def forward(self, x):
            self.double()
            return super().forward(x)

    class LoggingNorm(Frozen):
        def forward(self, x):
            log = self.log
            log += [x]
            return super().forward(x)

    for kind in (CastingNorm, LoggingNorm):
        layer = kind()
        layer.log, buffers = [], list(layer.buffers())
        (record,) = ours.report(ours.convert(layer))
        assert record.reason == "it changes its own state" and not layer.log
        assert list(map(id, layer.buffers())) == list(map(id, buffers))


@pytest.mark.parametrize("part", ["__code__", "__defaults__", "__kwdefaults__"])
def test_a_function_may_be_reloaded_in_place(part):
    def old(x, a=1, *, b=1):
        return rms(x, a + b)

    def new(x, a=2, *, b=2):
        return rms(x, a + b + 1)

    layers = make_pair(define(lambda s, x: old(x) * s.weight + s.bias))
    assert count_kernels(*layers, randn(*ROWS)) == 1
    setattr(old, part, getattr(new, part))
    assert count_kernels(*layers, randn(*ROWS)) == 1


def test_a_relative_import_is_not_taken_for_a_constant(monkeypatch):
    monkeypatch.setitem(sys.modules, "package", types.ModuleType("package"))
    monkeypatch.setitem(sys.modules, "package.tuned", types.SimpleNamespace(EPS=1))
    scope = {"__package__": "package", "rms": rms}
    exec("def forward(s, x):\n from .tuned import EPS\n return rms(x, EPS)", scope)
    (record,) = ours.report(ours.convert(define(scope["forward"])()))
    assert record.reason == "it imports from its own package"


def test_a_layers_own_names_keep_their_meaning():
    class Named(Activated):
        _is_frozen = True

        def _reduce(self, x):
            return x

        def forward(self, x):
            return self._reduce(super().forward(x))

    assert count_kernels(*make_pair(Named), randn(*IMAGES)) == 1
    for name in ("_original", "_planner", "__reduce__"):
        layer = type("OddNorm", (Spelled,), {name: None})()
        (record,) = ours.report(ours.convert(layer))
        assert record.reason == f"norm's class would hide its {name}"


def test_a_registry_of_subclasses_is_left_alone():
    registry = []

    class Registered(nn.Module):
        def __init_subclass__(cls):
            registry.append(cls)

    class Norm(Registered, Spelled): ...

    class Sequence(Registered, nn.Sequential): ...

    model = ours.convert(Sequence(Norm(), nn.LayerNorm(WIDTH), nn.ReLU()))
    assert registry == [Norm, Sequence]
    assert [record.converted for record in ours.report(model)] == [False, True]


@pytest.mark.parametrize(
    "kind",
    [
        Activated,
        partial(nn.BatchNorm2d, WIDTH),
        lambda: nn.Sequential(Frozen(), nn.ReLU()),
    ],
    ids=["recognized", "pytorchs", "sequence"],
)
def test_a_class_that_a_tool_adds_later_stays(kind):
    class Negated:
        def forward(self, x):
            return -super().forward(x)

    layers, x = make_pair(kind), randn(*IMAGES)
    for layer in layers:
        layer.__class__ = type("Extended", (Negated, type(layer)), {})
    model, theirs = (nn.Sequential(layer, nn.ReLU()) for layer in layers)
    assert_steps_agree(ours.convert(model), theirs, x)
    assert_steps_agree(copy.deepcopy(model), copy.deepcopy(theirs), x)
    if kind is Activated:
        with pytest.raises(ValueError, match="its class has been replaced"):
            ours.convert(model, sync=True)
    with pytest.warns(UserWarning, match="cannot revert 0, .* lose that class"):
        ours.revert(model)
    assert_steps_agree(model, theirs, x)


def test_whatever_forward_reads_may_change_later(monkeypatch):
    closed = [1]

    def helper():
        return helper.gain

    class Tunable(Spelled):
        of_class = 1

        def forward(self, x):
            gain = GAIN * SETTINGS.gain * self.of_class * self.gain * self.gains["a"][0]
            gain *= closed[0] * helper()
            y = self.after(super().forward(x))
            return y if gain == 1 else y * gain

    def make_tunable():
        layer = Tunable()
        layer.gain, layer.gains, layer.after = 1, {"a": [1]}, nn.Identity()
        return layer

    helper.gain = 1
    layers, x = make_pair(make_tunable), randn(*ROWS)
    changes = [
        lambda m, _: m.setitem(globals(), "GAIN", 2),
        lambda m, _: m.setattr(SETTINGS, "gain", 2),
        lambda m, _: m.setattr(helper, "gain", 2),
        lambda m, _: m.setattr(Tunable, "of_class", 2),
        lambda m, layer: m.setattr(type(layer), "of_class", 2),
        lambda m, layer: m.setitem(vars(layer), "of_class", 2),
        lambda m, layer: m.setattr(layer, "gain", 2),
        lambda m, layer: m.setitem(layer.gains, "a", [2]),
        lambda m, layer: m.setitem(layer._modules, "after", nn.Tanh()),
        lambda m, layer: m.setitem(vars(layer.after), "forward", torch.sin),
        lambda m, layer: m.setitem(layer.after._forward_hooks, 0, lambda *a: -a[-1]),
        lambda m, _: m.setattr(layer_classes, "rms", lambda x, eps: x.cos()),
        lambda m, _: m.setattr(Spelled, "forward", lambda s, x: x * s.weight + s.bias),
        lambda m, _: m.setattr(Tunable, "forward", lambda s, x: x * s.weight + s.bias),
    ]
    for change in changes:
        assert count_kernels(*layers, x) == 1
        with monkeypatch.context() as m:
            for layer in layers:
                change(m, layer)
            assert count_kernels(*layers, x) == 0
    assert count_kernels(*layers, x) == 1
    closed[0] = 2
    assert count_kernels(*layers, x) == 0


def test_a_set_may_change_later():
    kind = define(lambda s, x: spell(s, x).tanh() if 2 in s.flags else spell(s, x))
    layer, theirs = make(kind), make(kind)
    layer.flags = theirs.flags = flags = set(range(100))
    for each in set(range(100)) - {1, 32}:
        flags.remove(each)
    assert count_kernels(ours.convert(layer), theirs, randn(*ROWS)) == 1
    flags.add(2)
    assert count_kernels(layer, theirs, randn(*ROWS)) == 0


def test_an_attribute_that_was_missing_may_appear():
    def forward(self, x):
        try:
            return spell(self, x) * self.gain
        except AttributeError:
            return spell(self, x)

    layers = make_pair(define(forward))
    assert count_kernels(*layers, randn(*ROWS)) == 1
    for layer in layers:
        layer.gain = 2
    assert count_kernels(*layers, randn(*ROWS)) == 0


def test_a_function_that_was_imported_by_name():
    function = F.layer_norm
    kind = define(lambda s, x: function(x, (WIDTH,), s.weight, s.bias))
    assert count_kernels(*make_pair(kind), randn(*ROWS)) == 1


def test_settings_and_tensors_may_be_replaced():
    layers, x = make_pair(Spelled), randn(*ROWS)
    assert count_kernels(*layers, x) == 1
    for layer in layers:
        layer.eps, layer.weight = 3.0, nn.Parameter(randn(WIDTH, seed=5))
    assert count_kernels(*layers, x) == 1
    swapped = {"weight": randn(WIDTH, seed=6)}
    assert_close(*(torch.func.functional_call(m, swapped, x) for m in layers))
    for layer in layers:
        prune.l1_unstructured(layer, "weight", 2)
    assert [count_kernels(*layers, x) for _ in range(2)][-1] == 1
    for layer in layers:
        parametrize.register_parametrization(layer, "bias", nn.Softplus())
    assert_steps_agree(*layers, x)
    assert_steps_agree(ours.revert(layers[0]), layers[1], x)


def test_statistics_that_need_gradients_get_them():
    layers, x = make_pair(Frozen), randn(*IMAGES)
    for layer in layers:
        layer.running_var.requires_grad_()
        layer(x).sin().sum().backward()
    assert_close(*(layer.running_var.grad for layer in layers))


def test_odd_calls_give_what_they_did():
    layer, theirs = make_pair(Spelled)
    x = randn(*ROWS)
    assert_close(layer(x=x), theirs(x))
    for each in (x[:0], x[0, 0], x[..., :1], x[:1].expand(ROWS), x.long(), x.cdouble()):
        with torch.no_grad():
            assert_close(layer(each), theirs(each))
    assert layer.to("meta")(x.to("meta")).shape == ROWS
    with pytest.raises(RuntimeError, match="must match the size"):
        make_pair(Spelled)[0](randn(2, WIDTH + 1))


def test_a_first_call_may_come_in_any_context():
    x = randn(*ROWS)
    for eps, context in enumerate([torch.inference_mode(), torch.device("meta")], 5):
        layer, theirs = make_pair(Spelled)
        layer.eps = theirs.eps = eps
        wanted = theirs(x)
        with context, watch_kernels() as calls:
            y = layer(x)
        assert_close(y, wanted)
        assert calls == ["rms_norm"]
    with torch.device("meta"):
        assert ours.report(ours.convert(Spelled()))[0].converted


def test_a_first_call_under_selective_checkpointing():
    layer, theirs = make_pair(Spelled)
    layer.eps = theirs.eps = 7.5
    contexts = partial(create_selective_checkpoint_contexts, [])
    layer.forward = partial(
        checkpoint, layer.forward, use_reentrant=False, context_fn=contexts
    )
    with Watching() as mode:
        assert_steps_agree(layer, theirs, randn(*ROWS))
    assert "norm_mlir::rms_norm_grad" in mode.ops


def test_the_raiser_is_asked_once_for_all_layers_and_batches():
    layers = [make(OnePlus) for _ in range(3)]
    for layer in layers:
        layer.eps = 0.375
    model = ours.convert(nn.Sequential(*layers))
    model(randn(*ROWS))
    with patch("subprocess.run", wraps=subprocess.run) as run, watch_kernels() as calls:
        for length in (7, 8, 9):
            model(randn(3, length, WIDTH))
    assert run.call_count == 0 and len(calls) == 9


@pytest.mark.parametrize("kind", [Spelled, Activated])
def test_copies_pickles_hooks_and_revert(kind):
    (layer, theirs), x = make_pair(kind), randn(*NORMS[kind][0])
    assert_steps_agree(layer, theirs, x)
    assert b"norm_mlir.torch._" not in pickle.dumps(layer)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert count_kernels(twin, copy.deepcopy(theirs), x) == 1

    replica = copy.copy(layer)
    replica._parameters = {"weight": layer.weight * 0, "bias": layer.bias * 0}
    replica._buffers = copy.deepcopy(layer._buffers)
    assert not replica(x).any()

    for each in (layer, theirs):
        each.register_forward_hook(lambda module, args, y: y * 3)
    assert count_kernels(ours.convert(layer), theirs, x) == 1
    assert (
        type(ours.revert(layer)) is kind and vars(layer).keys() == vars(theirs).keys()
    )
    assert count_kernels(layer, theirs, x) == 0


def test_plans_keep_no_layer_alive():
    layer = ours.convert(make(OnePlus))
    layer(randn(*ROWS))
    weight = weakref.ref(layer.weight)
    del layer
    gc.collect()
    assert weight() is None


@pytest.mark.parametrize("act", [nn.Hardswish(), nn.Tanh(), nn.Identity()], ids=str)
def test_checkpointing_updates_running_statistics_once(act):
    model, theirs = (nn.Sequential(make(Activated), nn.ReLU()) for _ in range(2))
    ours.convert(model)
    model[0].act = theirs[0].act = act
    x = randn(*IMAGES).requires_grad_()
    y = checkpoint(model, x, use_reentrant=False)
    with ours.freeze_running_stats(model):
        y.sin().sum().backward()
    theirs(x).sin().sum().backward()
    assert_close(model.state_dict(), theirs.state_dict())
    assert_close(model[0].weight.grad, theirs[0].weight.grad)


def test_the_report():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.GroupNorm(2, WIDTH)

    class Whitening(nn.Module):
        def forward(self, x):
            return x / x.std(0)

    patched = nn.LayerNorm(WIDTH)
    patched.forward = torch.sin
    layers = [nn.Linear(2, 2), nn.BatchNorm2d(WIDTH), nn.SiLU(), Block(), Spelled()]
    model = nn.Sequential(
        *layers, nn.ReLU(), Whitening(), nn.LazyBatchNorm1d(), patched
    )
    waiting = "convert has not been called on it"
    assert [record.reason for record in ours.report(model)][:3] == [waiting] * 3
    assert str(ours.report(ours.convert(model))).splitlines() == [
        "name    converted  reason",
        "1       yes        batch_norm + silu",
        "3.norm  yes        group_norm",
        "4       yes        rms_norm + relu",
        "6       no         its variance is the unbiased one",
        "7       no         it is lazy, and has not been called yet",
        "8       no         its forward has been replaced on the layer itself",
    ]
    assert not any(record.converted for record in ours.report(ours.revert(model)))
    for function in (ours.report, ours.revert):
        with pytest.raises(TypeError, match=r"model must be a torch\.nn\.Module"):
            function(layers)


def test_revert_keeps_what_a_layer_computes():
    model = nn.Sequential(nn.LayerNorm(WIDTH), nn.SyncBatchNorm(5), ours.RMSNorm(WIDTH))
    ours.convert(model.double().eval())
    model[0].activation = model[2].activation = "relu"
    before = take_step(model, randn(*ROWS))
    with pytest.warns(UserWarning, match="cannot revert 0, .* lose its activation"):
        ours.revert(model)
    assert list(map(type, model)) == [ours.LayerNorm, nn.SyncBatchNorm, ours.RMSNorm]
    assert_close(take_step(model, randn(*ROWS)), before)
