"""norm_mlir.torch under torch.compile, torch.export and tensor subclasses."""

import copy

import norm_mlir.torch as ours
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_support import assert_steps_agree, randn, randomize

IMAGES = (3, 4, 5, 6)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fused = ours.BatchNorm2d(4, momentum=None, activation="relu")
        self.rest = nn.Sequential(
            ours.SyncBatchNorm(4),
            ours.GroupNorm(2, 4, activation="silu"),
            ours.InstanceNorm2d(4, track_running_stats=True),
            ours.LayerNorm((5, 6)),
            ours.RMSNorm((5, 6)),
        )
        randomize(self.double())

    def forward(self, x):
        return self.rest(self.fused(x, x.sin()))


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def test_inductor_compiles_one_graph():
    eager = Block()
    model = torch.compile(copy.deepcopy(eager), fullgraph=True)
    for seed in range(2):
        assert_steps_agree(model, eager, randn(*IMAGES, seed=seed))


@pytest.mark.parametrize(
    "backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)]
)
def test_dynamic_sizes_channels_last_and_evaluation(backend):
    eager = Block()
    twin = copy.deepcopy(eager)
    model = torch.compile(twin, fullgraph=True, dynamic=True, backend=backend)
    for samples in (3, 7):
        x = randn(samples, *IMAGES[1:]).to(memory_format=torch.channels_last)
        assert_steps_agree(model, eager, x)
    assert_steps_agree(model.eval(), eager.eval(), x)


def test_a_compiled_model_can_be_frozen_and_checkpointed():
    eager = ours.BatchNorm2d(4, dtype=torch.float64)
    layer, x = copy.deepcopy(eager), randn(*IMAGES).requires_grad_()

    @torch.compile(fullgraph=True, backend="aot_eager")
    def run(x):
        return checkpoint(layer, x, use_reentrant=False).sin()

    run(x).sum().backward()
    with ours.freeze_running_stats(layer):
        run(x)
    eager(x).sin().sum().backward()
    assert_close(layer.state_dict(), eager.state_dict())
    assert_close(layer.weight.grad, eager.weight.grad)


def test_export_keeps_the_ops():
    model, x = Block().eval(), randn(*IMAGES)
    exported = torch.export.export(model, (x,))
    for op in ("batch_norm_inference", "group_norm", "layer_norm", "rms_norm"):
        assert f"torch.ops.norm_mlir.{op}" in exported.graph_module.code
    assert_close(exported.module()(x), model(x))


def test_a_subclass_comes_back_as_itself():
    class Image(torch.Tensor):
        pass

    eager = Block()
    model, x = copy.deepcopy(eager), randn(*IMAGES)
    assert_steps_agree(model, eager, x)
    y = model(x.as_subclass(Image))
    assert type(y) is Image
    assert_close(y, eager(x))
    assert_close(model.state_dict(), eager.state_dict())


@pytest.mark.parametrize("op", ["batch_norm", "group_norm", "layer_norm", "rms_norm"])
def test_the_registrations_pass_pytorchs_checks(op):
    axis, size = (1, 4) if op in ("batch_norm", "group_norm") else (-1, 6)
    x = randn(*IMAGES).to(torch.bfloat16, memory_format=torch.channels_last)
    tensors = [each.requires_grad_() for each in (x, randn(size).float())]
    arguments = (*tensors, None, x.detach().clone(), None, [], axis, 2, 1e-5, "relu")
    torch.library.opcheck(
        getattr(torch.ops.norm_mlir, op).default,
        (*arguments, None, None, None),
        test_utils=("test_schema", "test_autograd_registration", "test_faketensor"),
    )
