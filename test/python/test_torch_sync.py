"""Which layers `convert(sync=True)` synchronizes. on_torch_ranks.py trains them."""

import copy
import pickle

import norm_mlir.torch as ours
import pytest
import torch
import torch.nn.functional as F
from batch_norm_classes import KINDS, Activated, Conditional, Renamed, make_model
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils import parametrize
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_support import assert_steps_agree, needs_torchscript, randn

IMAGES = (6, 4, 3, 2)


@pytest.mark.parametrize("kind", KINDS)
def test_alone_a_layer_computes_what_it_did(kind):
    model, theirs = ours.convert(make_model(kind), sync=True), make_model(kind)
    for seed in range(2):
        assert_steps_agree(model, theirs, randn(*IMAGES, seed=seed))
    assert_steps_agree(model.eval(), theirs.eval(), randn(*IMAGES))
    assert list(model.state_dict()) == list(theirs.state_dict())
    assert isinstance(model[1], ours.SyncBatchNorm) and model[1].name == "1"
    assert not isinstance(model[1], nn.SyncBatchNorm)


@pytest.mark.parametrize("kind", [k for k in KINDS if k != "parametrized"])
def test_copies_pickles_and_a_second_conversion(kind):
    model = ours.convert(make_model(kind), sync=True)
    model(randn(*IMAGES))
    before = type(model[1])
    assert b"norm_mlir.torch._" not in pickle.dumps(model)
    twins = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    assert_steps_agree(*twins, randn(*IMAGES))
    for each in (*twins, ours.convert(model, sync=True), ours.convert(model)):
        assert type(each[1]) is before


def test_a_layer_is_still_of_its_class_and_of_no_other():
    kinds = [nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d]
    for kind in kinds:
        layer = ours.convert(kind(4), sync=True)
        assert isinstance(layer, ours.SyncBatchNorm)
        assert [each for each in kinds if isinstance(layer, each)] == [kind]
    assert isinstance(ours.convert(Activated(4), sync=True), Activated)
    assert isinstance(ours.SyncBatchNorm(4), nn.BatchNorm2d)


def test_a_subclass_refuses_an_activation_that_it_would_ignore():
    layer = ours.convert(Conditional(4), sync=True)
    with pytest.raises(AttributeError, match="would ignore an activation"):
        layer.activation = "relu"


def test_a_layer_that_may_be_thawed_is_synchronized():
    layer = Renamed(4)
    layer.frozen = True
    assert isinstance(ours.convert(layer, sync=True), ours.SyncBatchNorm)


def test_a_recognized_layer_can_be_synchronized_later_and_reverted():
    model = ours.convert(make_model("functional"))
    assert not isinstance(model[1], ours.SyncBatchNorm)
    assert isinstance(ours.convert(model, sync=True)[1], ours.SyncBatchNorm)
    assert ours.report(model) == [
        ("1", True, "sync_batch_norm, within its own forward")
    ]
    assert_steps_agree(model, make_model("functional"), randn(*IMAGES))
    assert type(ours.revert(model)[1]) is KINDS["functional"]


@pytest.mark.parametrize("kind", KINDS)
def test_revert_undoes_synchronization(kind):
    model, theirs = ours.convert(make_model(kind), sync=True), make_model(kind)
    assert_steps_agree(model, theirs, randn(*IMAGES))
    ours.revert(model)
    for layer, wanted in zip(model.modules(), theirs.modules(), strict=True):
        kinds = map(parametrize.type_before_parametrizations, (layer, wanted))
        assert len(set(kinds)) == 1 and vars(layer).keys() == vars(wanted).keys()
    assert_steps_agree(model, theirs, randn(*IMAGES))


def test_a_parametrization_can_still_be_removed():
    model = make_model("parametrized")
    earlier = copy.deepcopy(model)
    ours.convert(model, sync=True)
    parametrize.remove_parametrizations(model[1], "weight")
    assert type(model[1]) is ours.SyncBatchNorm
    assert_close(model(randn(*IMAGES)), earlier(randn(*IMAGES)))


class ByHand(nn.BatchNorm2d):
    def forward(self, x):
        if not self.training:
            return super().forward(x)
        return (x - x.mean((0, 2, 3), keepdim=True)).relu()


class Renormalized(nn.BatchNorm2d):
    def forward(self, x):
        return super().forward(x) * x.detach().std((0, 2, 3), keepdim=True)


class PerSample(nn.BatchNorm2d):
    def forward(self, x):
        joined = x.reshape(1, -1, *x.shape[2:])
        own = F.batch_norm(joined, None, None, training=True).view_as(x)
        return super().forward(x) + own


class Gated(nn.BatchNorm2d):
    def forward(self, x):
        gate = self.weight[:, None, None]
        return gate * super().forward(x) + (1 - gate) * (x - x.mean(0))


class Ghost(nn.BatchNorm2d):
    def forward(self, x):
        return torch.cat([nn.BatchNorm2d.forward(self, each) for each in x.split(64)])


class VarianceOnly(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.register_buffer("moving_variance", torch.ones(channels))

    def forward(self, x):
        return x / x.var(0)


class FlooredVariance(VarianceOnly):
    def forward(self, x):
        return x / x.std(0).maximum(x)


class Talkative(nn.BatchNorm2d):
    def forward(self, x):
        torch.distributed.all_reduce(x.sum())
        return super().forward(x)


class ConditionalByHand(nn.BatchNorm2d):
    def forward(self, x, gain):
        return (x - x.mean(0)) * gain


def patched(channels):
    layer = nn.BatchNorm2d(channels)
    layer.forward = lambda x: nn.BatchNorm2d.forward(layer, x)
    return layer


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (ByHand, "takes statistics of the batch by itself"),
        (Renormalized, "takes statistics of the batch by itself"),
        (PerSample, "change with the number of samples"),
        (Gated, "takes statistics of the batch by itself"),
        (VarianceOnly, "takes statistics of the batch by itself"),
        (FlooredVariance, "takes statistics of the batch by itself"),
        (Ghost, "change with the number of samples"),
        (Talkative, "talks to other ranks"),
        (ConditionalByHand, "shows no call"),
        (patched, "forward has been replaced"),
        pytest.param(
            lambda n: torch.jit.script(nn.BatchNorm2d(n)),
            "is TorchScript",
            marks=needs_torchscript,
        ),
    ],
)
def test_a_layer_that_cannot_be_synchronized_changes_nothing(make, reason):
    model = nn.Sequential(nn.BatchNorm2d(4), nn.LayerNorm(2), Activated(4), make(4))
    before = [(type(each), set(vars(each))) for each in model]
    with pytest.raises(ValueError, match=f"cannot synchronize 3, a .*{reason}"):
        ours.convert(model, sync=True)
    assert [(type(each), set(vars(each))) for each in model] == before


def test_converting_leaves_no_trace():
    model = make_model("activated")
    model[1].activation = nn.Dropout()
    model[1].activation.register_forward_hook(lambda *_: pytest.fail("called"))
    state, random = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    assert isinstance(ours.convert(model, sync=True)[1], ours.SyncBatchNorm)
    assert_close((model.state_dict(), torch.get_rng_state()), (state, random))
    with torch.device("meta"):
        assert isinstance(ours.convert(Activated(4), sync=True), ours.SyncBatchNorm)


def test_a_layer_that_stops_calling_batch_norm_says_so():
    class Fickle(Conditional):
        def forward(self, x, gain):
            return super().forward(x, gain) if gain else x - x.mean(0)

    layer = ours.convert(Fickle(4).double(), sync=True)
    layer(randn(*IMAGES), 1)
    with pytest.raises(RuntimeError, match="its statistics are not synchronized"):
        layer(randn(*IMAGES), 0)


def test_a_frozen_layer_needs_nothing():
    class Frozen(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("running_mean", torch.zeros(4))
            self.register_buffer("running_var", torch.ones(4))

        def forward(self, x):
            return F.batch_norm(x, self.running_mean, self.running_var)

    assert not isinstance(ours.convert(Frozen(), sync=True), ours.SyncBatchNorm)


def test_a_subclass_counts_neither_a_recomputed_batch_nor_a_refused_one():
    model = ours.convert(make_model("functional"), sync=True)
    theirs, x = make_model("functional"), randn(*IMAGES)
    y = checkpoint(model, x, use_reentrant=False)
    with ours.freeze_running_stats(model):
        y.sin().sum().backward()
    with pytest.raises(ValueError, match="more than 1 value per channel"):
        model(randn(1, 4, 1, 1))
    theirs(x)
    assert_close(model.state_dict(), theirs.state_dict())


def test_a_subclass_compiles_to_one_graph():
    torch.compiler.reset()
    model = ours.convert(make_model("activated"), sync=True)
    model.compile(fullgraph=True, backend="aot_eager")
    assert_steps_agree(model, make_model("activated"), randn(*IMAGES))


@pytest.mark.full
@pytest.mark.parametrize("name", ["efficientnet_b0", "resnet10t"])
@pytest.mark.parametrize("by_timm_first", [False, True])
def test_timm_freezes_what_has_been_synchronized(name, by_timm_first):
    import timm

    model = timm.create_model(name)
    count = sum(isinstance(each, _BatchNorm) for each in model.modules())
    if by_timm_first:
        model = timm.layers.convert_sync_batchnorm(model)
    twin = copy.deepcopy(model)
    ours.convert(model, sync=True)
    assert sum(isinstance(m, ours.SyncBatchNorm) for m in model.modules()) == count
    for each in (model, twin):
        timm.utils.freeze(each)
    x = randn(2, 3, 32, 32).float() + 5
    assert_close(model(x), twin(x))
    assert not model.bn1.running_mean.any()
