"""A converted `nn.Sequential` runs a norm and the next activation as one kernel."""

import copy
import functools
import pickle

import norm_mlir.torch as ours
import pytest
import torch
from layer_classes import IMAGES, WIDTH, Activated, ChannelsFirst, Frozen
from torch import nn
from torch.nn.utils import fusion
from torch.testing import assert_close
from torch_support import (
    assert_steps_agree,
    count_saved_bytes,
    randn,
    randomize,
    watch_kernels,
)


def make_pair(*layers):
    theirs = randomize(nn.Sequential(nn.Conv2d(WIDTH, WIDTH, 1), *layers).double())
    return ours.convert(copy.deepcopy(theirs)), theirs


def list_kernels(model, theirs):
    with watch_kernels() as calls:
        assert_steps_agree(model, theirs, randn(*IMAGES))
    return calls


@pytest.mark.parametrize(
    ("activation", "fused"),
    [
        (nn.ReLU(inplace=True), " + relu"),
        (nn.ReLU6(), " + relu6"),
        (nn.Hardtanh(0, 6), " + relu6"),
        (nn.LeakyReLU(), " + leaky_relu"),
        (nn.Hardswish(), " + hardswish"),
        (nn.SiLU(), " + silu"),
        (nn.GELU(), " + gelu"),
        (nn.GELU("tanh"), " + gelu_tanh"),
        (nn.Hardtanh(), ""),
        (nn.LeakyReLU(0.2), ""),
        (type("Shifted", (nn.ReLU,), {"forward": lambda _, x: x.relu() + 1})(), ""),
    ],
    ids=str,
)
def test_each_activation(activation, fused):
    model, theirs = make_pair(nn.BatchNorm2d(WIDTH), activation)
    assert list_kernels(model, theirs) == [f"batch_norm{fused}"]
    assert ours.report(model) == [("1", True, f"batch_norm{fused}")]
    assert repr(model) == repr(theirs)


def test_each_kind_of_layer():
    layers = [nn.GroupNorm(2, WIDTH), nn.InstanceNorm2d(WIDTH), nn.LayerNorm(5)]
    layers += [nn.RMSNorm(5), ChannelsFirst(), Frozen(), Activated()]
    model, theirs = make_pair(*(m for layer in layers for m in (layer, nn.SiLU())))
    calls = list_kernels(model, theirs)
    assert [call.partition(" + ")[2] for call in calls] == ["silu"] * 6 + ["hardswish"]


def test_the_layers_stay_whole():
    model, theirs = (m.eval() for m in make_pair(nn.BatchNorm2d(WIDTH), nn.ReLU()))
    x = randn(*IMAGES)
    for part in (1, 2, slice(0, 2), slice(1, 3), slice(2, 3)):
        assert_close(model[part](x), theirs[part](x))
    rebuilt = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(model))
    assert type(rebuilt[1]) is nn.SyncBatchNorm
    assert_close(rebuilt(x), theirs(x))
    model[0], model[1] = fusion.fuse_conv_bn_eval(*model[:2]), nn.Identity()
    assert_close(model(x), theirs(x))


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m[1].register_forward_hook(lambda _, args, y: -y),
        lambda m: m[1].register_forward_pre_hook(lambda _, args: args[0].sin()),
        lambda m: m[2].register_forward_pre_hook(lambda _, args: args[0] - 1),
        lambda m: m[2].register_full_backward_hook(lambda _, dx, dy: (dx[0] * 2,)),
        lambda m: setattr(m[2], "forward", torch.sin),
        lambda m: m.insert(2, nn.Tanh()),
        lambda m: m.pop(2),
    ],
)
def test_a_later_change_is_followed(change):
    model, theirs = make_pair(nn.BatchNorm2d(WIDTH), nn.ReLU())
    assert list_kernels(model, theirs) == ["batch_norm + relu"]
    for each in (model, theirs):
        change(each)
    assert list_kernels(model, theirs) == ["batch_norm"]
    assert ours.report(model)[0].reason == "batch_norm"


@pytest.mark.parametrize("name", ["forward", "__call__"])
@pytest.mark.parametrize("place", [1, 2], ids=["norm", "activation"])
@pytest.mark.parametrize("kind", [nn.InstanceNorm2d, lambda _: Frozen()])
def test_a_method_that_is_wrapped_in_its_class_runs(monkeypatch, kind, place, name):
    model, _ = make_pair(kind(WIDTH), nn.ReLU())
    method = getattr(type(model[place]), name)
    wrapper = functools.wraps(method)(lambda self, x: 1 - method(self, x))
    monkeypatch.setattr(type(model[place]), name, wrapper)
    x = randn(*IMAGES)
    assert_close(model(x), model[2](model[1](model[0](x))))


def test_a_sequences_class_may_get_a_forward_later():
    class Sequence(nn.Sequential): ...

    model, theirs = make_pair(Sequence(nn.BatchNorm2d(WIDTH), nn.ReLU()))
    assert list_kernels(model, theirs) == ["batch_norm + relu"]
    Sequence.forward = lambda self, x: x + nn.Sequential.forward(self, x)
    assert list_kernels(model, theirs) == ["batch_norm"]


@pytest.mark.skipif(not torch.distributed.is_available(), reason="FSDP is not built")
def test_a_sequence_of_fsdps_can_be_sliced():
    from torch.distributed.fsdp import FSDPModule

    model = nn.Sequential(nn.LayerNorm(WIDTH), nn.ReLU())
    model.__class__ = type("FSDPSequential", (FSDPModule, nn.Sequential), {})
    assert list(ours.convert(model)[:1]) == [model[0]]


def test_a_global_hook_sees_every_module():
    model, _ = make_pair(nn.BatchNorm2d(WIDTH), nn.ReLU())
    seen = []
    with nn.modules.module.register_module_forward_hook(lambda m, *_: seen.append(m)):
        model(randn(*IMAGES))
    assert seen == [*model, model]


def test_a_shared_layer_is_fused_only_where_an_activation_follows():
    layer = nn.GroupNorm(2, WIDTH)
    calls = list_kernels(*make_pair(layer, nn.ReLU(), layer))
    assert calls == ["group_norm + relu", "group_norm"]


def test_a_sequence_with_its_own_forward_keeps_it():
    class Branching(nn.Sequential):
        def forward(self, x):
            return sum(layer(x) for layer in self)

    model, theirs = make_pair(Branching(nn.BatchNorm2d(WIDTH), nn.ReLU()))
    assert type(model[1]) is Branching
    assert list_kernels(model, theirs) == ["batch_norm"]


def test_copies_pickles_and_revert():
    model, theirs = make_pair(nn.BatchNorm2d(WIDTH), nn.ReLU())
    assert b"norm_mlir.torch._" not in pickle.dumps(model)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert list_kernels(twin, copy.deepcopy(theirs)) == ["batch_norm + relu"]
    ours.revert(ours.convert(model))
    for each, wanted in zip(model.modules(), theirs.modules(), strict=True):
        assert type(each) is type(wanted) and vars(each).keys() == vars(wanted).keys()
    assert list_kernels(model, theirs) == []


@pytest.mark.parametrize(
    "layer", [nn.BatchNorm2d(WIDTH), Frozen()], ids=["plain", "frozen"]
)
@pytest.mark.parametrize("activation", [nn.ReLU(True), nn.SiLU()], ids=str)
def test_it_saves_no_more_for_the_backward_pass(layer, activation):
    models = make_pair(layer, activation, nn.Conv2d(WIDTH, WIDTH, 1))
    assert len(list_kernels(*models)) == 1
    saved = [count_saved_bytes(model, randn(*IMAGES)) for model in models]
    # The allowance is for copies of vectors along the channels.
    assert saved[0] <= saved[1] + 4 * WIDTH * 8
