"""norm_mlir.torch's layers, against those of PyTorch."""

import copy
import io
import itertools
import pickle
from contextlib import nullcontext

import norm_mlir.torch as ours
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_support import assert_steps_agree, randn, randomize

IMAGES = (3, 4, 5, 6)
TRACKED = {"affine": True, "track_running_stats": True}
LAYERS = [
    ("BatchNorm1d", (4,), {"momentum": None}, (7, 4)),
    ("BatchNorm2d", (4,), {}, IMAGES),
    ("BatchNorm2d", (4,), {"affine": False, "track_running_stats": False}, IMAGES),
    ("BatchNorm3d", (4,), {"momentum": 1}, (3, 4, 5, 2, 3)),
    ("SyncBatchNorm", (4,), {}, IMAGES),
    ("GroupNorm", (2, 4), {}, IMAGES),
    ("InstanceNorm1d", (4,), {}, (4, 30)),
    ("InstanceNorm2d", (4,), TRACKED, IMAGES),
    ("InstanceNorm3d", (4,), TRACKED, (3, 4, 5, 2, 3)),
    ("LayerNorm", ((5, 6),), {}, IMAGES),
    ("RMSNorm", ((5, 6),), {}, IMAGES),
]
each_layer = pytest.mark.parametrize(
    ("name", "args", "options", "shape"), LAYERS, ids=[each[0] for each in LAYERS]
)


def make_pair(name, *args, dtype=torch.float64, activation=None, **options):
    theirs = randomize(getattr(nn, name)(*args, **options, dtype=dtype))
    layer = getattr(ours, name)(*args, **options, dtype=dtype, activation=activation)
    layer.load_state_dict(theirs.state_dict())
    return layer, theirs


def make_model():
    layers = [nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4, momentum=None), nn.ReLU(True)]
    layers += [nn.InstanceNorm2d(4, **TRACKED), nn.GroupNorm(2, 4), nn.LayerNorm(6)]
    return randomize(nn.Sequential(*layers).double())


@each_layer
def test_a_layer_trains_and_evaluates_as_pytorchs(name, args, options, shape):
    layer, theirs = make_pair(name, *args, **options)
    assert repr(layer) == repr(theirs)
    for seed in range(3):
        assert_steps_agree(layer, theirs, randn(*shape, seed=seed))
    assert_steps_agree(layer.eval(), theirs.eval(), randn(*shape))
    theirs.load_state_dict(layer.state_dict())


@pytest.mark.parametrize(
    ("name", "args"),
    [("BatchNorm2d", (4,)), ("GroupNorm", (2, 4)), ("LayerNorm", (6,))],
)
def test_autocast_and_memory_formats(name, args):
    layer, theirs = make_pair(name, *args, dtype=torch.float32)
    x = randn(*IMAGES).bfloat16()
    last = x.to(memory_format=torch.channels_last)
    for each in (last, x.mT.contiguous().mT, last.repeat(1, 2, 1, 1)[:, :4]):
        with torch.autocast("cpu"):
            y, wanted = layer(each), theirs(each)
        assert_close(y, wanted, check_stride=True, atol=0.04, rtol=0.02)
    y.sum().backward()
    assert layer.weight.grad.dtype == torch.float32


@pytest.mark.parametrize(
    ("name", "args", "options"),
    [
        ("BatchNorm2d", (4,), {}),
        ("GroupNorm", (2, 4), {}),
        ("InstanceNorm2d", (4,), TRACKED),
        ("LayerNorm", (6,), {}),
        ("RMSNorm", (6,), {}),
    ],
)
def test_any_layout_gives_the_strides_of_pytorchs_result(name, args, options):
    layer, theirs = make_pair(name, *args, **options)
    for training in (True, False):
        for order in itertools.permutations(range(4)):
            x = torch.empty_permuted(IMAGES, order, dtype=torch.float64)
            x.copy_(randn(*IMAGES))
            y, wanted = layer.train(training)(x), theirs.train(training)(x)
            assert_close(y, wanted, check_stride=True)


@pytest.mark.parametrize("name", ["LayerNorm", "RMSNorm"])
def test_a_nested_tensor(name):
    layer, theirs = make_pair(name, 6, activation="relu")
    rows = [randn(2, 6), randn(5, 6, seed=1)]
    x = torch.nested.nested_tensor(rows, layout=torch.jagged)
    assert_close(layer(x, x).unbind(), [(theirs(row) + row).relu() for row in rows])


def test_a_model_in_16_bits():
    layer, theirs = make_pair("BatchNorm2d", 4, dtype=torch.bfloat16)
    x = randn(*IMAGES).bfloat16()
    assert_steps_agree(layer, theirs, x, atol=0.1, rtol=0.03)


@pytest.mark.parametrize("activation", [None, "relu", "silu"])
def test_the_fused_options(activation):
    layer, theirs = make_pair("BatchNorm2d", 4, activation=activation)
    activate = getattr(nn.functional, activation) if activation else torch.clone
    theirs.forward = lambda x, skip: activate(nn.BatchNorm2d.forward(theirs, x) + skip)
    inputs = randn(*IMAGES), randn(*IMAGES, seed=1)
    assert_steps_agree(layer, theirs, *inputs)
    assert_steps_agree(layer.eval(), theirs.eval(), *inputs)


@pytest.mark.parametrize("training", [True, False])
def test_padding_counts_for_nothing(training):
    layer, theirs = (each.train(training) for each in make_pair("BatchNorm1d", 4))
    mask = torch.arange(6) < torch.tensor([[6], [2], [3]])

    def pad(module, args):
        padded = args[0].new_full((3, 6, 4), torch.nan).index_put((mask,), args[0])
        return padded.mT, None, mask

    layer.register_forward_pre_hook(pad)
    layer.register_forward_hook(lambda module, args, y: y.mT[mask])
    assert_steps_agree(layer, theirs, randn(11, 4))


def test_an_empty_batch():
    layer, theirs = make_pair("BatchNorm2d", 4)
    assert_steps_agree(layer, theirs, randn(0, 4, 5, 6))


def test_convert_changes_only_classes():
    class WithActivation(nn.BatchNorm2d):
        def forward(self, x):
            return super().forward(x).tanh()

    model = make_model().extend([WithActivation(4).double(), nn.SyncBatchNorm(4)])
    model[3].eval()
    model[7].process_group = "its own"
    calls = []
    model[1].register_forward_hook(lambda *_: calls.append(1))
    before = model.state_dict(keep_vars=True)

    assert ours.convert(model) is model
    kinds = [nn.Conv2d, ours.BatchNorm2d, nn.ReLU, ours.InstanceNorm2d, ours.GroupNorm]
    kinds += [ours.LayerNorm, WithActivation, ours.SyncBatchNorm]
    assert list(map(type, model)) == kinds
    after = model.state_dict(keep_vars=True)
    assert list(after) == list(before) and all(after[k] is before[k] for k in after)
    assert model[1].training and not model[3].training
    model[:7](randn(*IMAGES))
    assert calls == [1]

    ours.convert(model, sync=True, process_group="given")
    assert type(model[1]) is ours.SyncBatchNorm
    assert isinstance(model[6], WithActivation) and model[6].process_group == "given"
    assert not isinstance(model[1], nn.SyncBatchNorm)
    assert (model[1].name, model[1].process_group) == ("1", "given")
    assert model[7].process_group == "its own"
    assert model[4].process_group is None and model[5].process_group is None


def test_copies_and_pickles():
    model = ours.convert(make_model(), sync=True)
    model[4].activation = "silu"
    file = io.BytesIO()
    torch.save(model, file)
    assert b"norm_mlir.torch._" not in pickle.dumps(model)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert_steps_agree(copy.deepcopy(model), loaded, randn(*IMAGES))
    assert_close(model(randn(*IMAGES)), loaded(randn(*IMAGES)))


@pytest.mark.parametrize(
    ("name", "args"), [("GroupNorm", (2, 4)), ("LayerNorm", (6,)), ("RMSNorm", (6,))]
)
def test_a_pickle_from_before_axes_and_process_groups(name, args):
    layer, theirs = make_pair(name, *args)
    state = layer.__getstate__()
    old = {key: state[key] for key in (*vars(theirs), "activation")}
    loaded = object.__new__(type(layer))
    loaded.__setstate__(old)
    assert repr(loaded) == repr(theirs)
    assert_steps_agree(copy.deepcopy(loaded), theirs, randn(*IMAGES))


@pytest.mark.parametrize("how", ["context_fn", "backward", "reentrant"])
def test_checkpointing_updates_running_statistics_once(how):
    theirs, x = make_model(), randn(*IMAGES).requires_grad_()
    model = ours.convert(copy.deepcopy(theirs))
    frozen = ours.freeze_running_stats(model)
    options = {"use_reentrant": how == "reentrant"}
    if how == "context_fn":
        options["context_fn"] = lambda: (nullcontext(), frozen)
    for _ in range(2):
        y = checkpoint(model, x, **options)
        with nullcontext() if how == "context_fn" else frozen:
            y.sin().sum().backward()
        theirs(x).sin().sum().backward()
    assert_close(model.state_dict(), theirs.state_dict())
    assert_close(*([p.grad for p in m.parameters()] for m in (model, theirs)))


def test_autograd_sees_the_running_statistics_change():
    layer, _ = make_pair("BatchNorm2d", 4)
    # The later calls are replays.
    for _ in range(3):
        loss = (layer.running_var * layer.weight).sum()
        layer(randn(*IMAGES))
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_what_may_change_before_the_backward_pass():
    layer, theirs = (each.eval() for each in make_pair("BatchNorm2d", 4))
    x, skip = randn(*IMAGES).requires_grad_(), randn(*IMAGES, seed=1)
    wanted = torch.autograd.grad((theirs(x) + skip).relu().sum(), x)
    y = layer(x, skip).relu_()
    skip.zero_()
    layer.train()(randn(*IMAGES, seed=2))
    assert_close(torch.autograd.grad(y.sum(), x), wanted)

    changed = x.clone()
    y = layer(changed)
    changed.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("name", ["BatchNorm2d", "InstanceNorm2d"])
def test_a_checkpoint_from_before_the_counter(name):
    layer, theirs = make_pair(name, 4, **TRACKED)
    old = {k: v + 1 for k, v in theirs.state_dict().items() if v.is_floating_point()}
    for each in (layer, theirs):
        each.load_state_dict(old)
    assert_steps_agree(layer, theirs, randn(*IMAGES))


def test_inference_mode_and_the_meta_device():
    layer, theirs = make_pair("BatchNorm2d", 4)
    with torch.inference_mode():
        for _ in range(2):
            assert_close(layer(randn(*IMAGES)), theirs(randn(*IMAGES)))
    assert_close(layer.state_dict(), theirs.state_dict())
    y = ours.convert(make_model()).to("meta")(randn(*IMAGES).to("meta"))
    assert y.is_meta and y.shape == IMAGES


def test_a_refused_call_changes_nothing():
    layer, theirs = make_pair("BatchNorm2d", 4)
    for x, message in [
        (randn(1, 4, 1, 1), "more than 1 value per channel"),
        (randn(3, 5, 2, 2), r"has shape \(4,\), but must have shape \(5,\)"),
        (randn(3, 4), "expected 4D input"),
    ]:
        with pytest.raises(ValueError, match=message):
            layer(x)
    assert_close(layer.state_dict(), theirs.state_dict())
    with pytest.raises(ValueError, match=r"activation must be.*not 'elu'"):
        ours.GroupNorm(2, 4, activation="elu")
    with pytest.raises(TypeError, match=r"model must be a torch.nn.Module, not list"):
        ours.convert([layer])


def test_freezing_warns_of_layers_that_it_cannot_freeze():
    model = nn.Sequential(ours.BatchNorm1d(3), nn.BatchNorm1d(3))
    with (
        pytest.warns(UserWarning, match="cannot freeze 1, a BatchNorm1d"),
        ours.freeze_running_stats(model),
    ):
        model(torch.randn(4, 3))
    assert [int(layer.num_batches_tracked) for layer in model] == [0, 1]


@pytest.mark.parametrize("name", ["BatchNorm1d", "InstanceNorm1d", "LayerNorm"])
def test_a_layer_refuses_a_numpy_array(name):
    with pytest.raises(TypeError, match="input must be a PyTorch tensor, not ndarray"):
        getattr(ours, name)(3)(torch.randn(2, 3, 3).numpy())
