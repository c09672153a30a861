"""A tool that rebuilds or folds a layer keeps its activation, or fails."""

import copy
import pickle

import norm_mlir.torch as ours
import pytest
import torch
from torch import nn
from torch.nn.utils import fusion
from torch.testing import assert_close
from torch_support import needs_torchscript, randn

LOST = "would lose the activation"
pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit|quantiz)")


def make_block(how):
    layer = nn.BatchNorm2d(3)
    if how == "made":
        layer = ours.BatchNorm2d(3, activation="relu")
    else:
        ours.convert(layer, sync=how == "synchronized").activation = "relu"
    return nn.Sequential(nn.Conv2d(3, 3, 1), layer).eval()


each_block = pytest.mark.parametrize("how", ["made", "converted", "synchronized"])


@each_block
def test_tools_that_read_the_layer_fail(how):
    from torch.ao.nn import quantized

    block = make_block(how)
    for tool in (
        lambda: nn.SyncBatchNorm.convert_sync_batchnorm(block),
        lambda: fusion.fuse_conv_bn_eval(*block),
        lambda: fusion.fuse_linear_bn_eval(nn.Linear(3, 3).eval(), block[1]),
    ):
        with pytest.raises(RuntimeError, match=LOST):
            tool()
    block[1].activation_post_process = torch.ao.quantization.MinMaxObserver()
    block[1].activation_post_process(torch.randn(3))
    with pytest.raises(RuntimeError, match=LOST):
        quantized.BatchNorm2d.from_float(block[1])
    assert block(randn(2, 3, 4, 4).float()).min() == 0

    block[1].activation = None
    x = randn(2, 3, 4, 4).float()
    assert_close(fusion.fuse_conv_bn_eval(*block)(x), block(x))


@each_block
def test_tools_that_match_classes_do_not_fold_it(how):
    from torch.fx.experimental.optimization import fuse

    class Leaves(torch.fx.Tracer):
        def is_leaf_module(self, module, name):
            return True

    block, x = make_block(how), randn(2, 3, 4, 4).float()
    with pytest.raises(RuntimeError, match=LOST):
        torch.ao.quantization.fuse_modules(block, ["0", "1"])
    graph = torch.fx.GraphModule(block, Leaves().trace(block))
    assert_close(fuse(graph, no_trace=True)(x), block(x))


@pytest.mark.full
@each_block
def test_timms_tools_fail(how):
    import timm

    layers = timm.layers
    for tool in (layers.freeze_batch_norm_2d, layers.convert_sync_batchnorm):
        with pytest.raises(RuntimeError, match=LOST):
            tool(make_block(how))


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("BatchNorm1d", (4,)),
        ("SyncBatchNorm", (4,)),
        ("GroupNorm", (2, 4)),
        ("InstanceNorm1d", (4,)),
        ("LayerNorm", (4,)),
        ("RMSNorm", (4,)),
    ],
)
def test_no_kind_of_layer_can_be_rebuilt(name, args):
    layer = getattr(ours, name)(*args, eps=0.5, activation="relu").eval()
    x = randn(2, 4, 4).float()
    with pytest.raises((RuntimeError, TypeError), match=r"[Ee]ps"):
        getattr(nn, name)(*args, eps=layer.eps)(x)

    layer.eps = 0.25
    assert "eps=0.25" in repr(layer)
    wanted = getattr(nn, name)(*args, eps=0.25).eval()(x).relu()
    assert_close(copy.deepcopy(layer)(x), wanted)
    with pytest.raises(ValueError, match="activation must be"):
        layer.activation = nn.ReLU()


@needs_torchscript
@pytest.mark.filterwarnings("ignore:Converting a tensor")
def test_a_trace_keeps_the_activation():
    block, x = make_block("made"), randn(2, 3, 4, 4).float()
    assert_close(torch.jit.trace(block, x)(-x), block(-x))


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("how", ["made", "converted", "rms"])
def test_a_transformers_fast_path_keeps_an_activation(how):
    block = ours.convert(nn.TransformerEncoderLayer(8, 2, 16, 0, batch_first=True))
    if how == "converted":
        block.norm2.activation = "relu"
    else:
        kind = ours.LayerNorm if how == "made" else ours.RMSNorm
        block.norm2 = kind(8, eps=1e-5, activation="relu")
    model, x = nn.TransformerEncoder(block, 2).eval(), randn(2, 3, 8).float()
    expected = model.train()(x)
    assert expected.min() == 0
    torch.compiler.reset()
    compiled = torch.compile(model.eval(), fullgraph=True, backend="eager")
    with torch.no_grad():
        for each in (model, pickle.loads(pickle.dumps(model)), compiled):
            assert_close(each(x), expected)
    block.norm2.activation = None
    assert not block.norm2._forward_pre_hooks
