"""PyTorch's tools make the same of a converted model as of the original."""

import copy
import io

import norm_mlir.torch as ours
import pytest
import torch
from layer_classes import IMAGES, ROWS, WIDTH, Activated, ChannelsFirst, Frozen, Spelled
from torch import nn
from torch.ao import quantization
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch_support import (
    assert_steps_agree,
    needs_torchscript,
    randn,
    randomize,
    watch_kernels,
)

pytestmark = pytest.mark.filterwarnings("ignore")
X = randn(*IMAGES).float()


def convolve():
    return nn.Conv2d(WIDTH, WIDTH, 1)


def make_pair(*layers, **options):
    layers = layers or (
        nn.Sequential(convolve(), nn.BatchNorm2d(WIDTH), nn.ReLU()),
        nn.GroupNorm(2, WIDTH),
        nn.SiLU(),
        nn.InstanceNorm2d(WIDTH, affine=True),
        nn.LayerNorm(IMAGES[-1]),
        ChannelsFirst(),
        Frozen(),
    )
    theirs = randomize(nn.Sequential(*layers))
    theirs(X + 1)
    model = ours.convert(copy.deepcopy(theirs.eval()), **options)
    assert all(record.converted for record in ours.report(model))
    return model, theirs


def list_targets(graph):
    return [str(node.target) for node in graph.nodes if node.op.startswith("call")]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("sync", [False, True])
def test_torch_compile_gets_the_originals_graph(training, sync):
    graphs = []

    def backend(graph, inputs):
        graphs.append(list_targets(graph.graph))
        return graph

    models = make_pair(sync=sync)
    for model in models:
        model.extend([nn.RMSNorm(IMAGES[-1]), Activated()]).train(training)
    ours.convert(models[0], sync=sync)
    compiled = (torch.compile(m, fullgraph=True, backend=backend) for m in models)
    assert_steps_agree(*compiled, X, atol=0, rtol=0)
    assert len(graphs) == 2 and graphs[0] == graphs[1]


def test_after_a_graph_break_the_compiler_still_sees_pytorchs_ops():
    class Break(nn.Module):
        def forward(self, x):
            torch._dynamo.graph_break()
            return x

    targets = []

    def backend(graph, inputs):
        targets.extend(list_targets(graph.graph))
        return graph

    model, theirs = make_pair(
        Break(), nn.BatchNorm2d(WIDTH), nn.ReLU(), ChannelsFirst()
    )
    with watch_kernels() as calls:
        assert_close(torch.compile(model, backend=backend)(X), theirs(X))
    assert targets and not calls and "norm_mlir" not in str(targets)


@pytest.mark.parametrize(
    "backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)]
)
def test_one_graph_with_a_cumulative_average_or_frozen_statistics(backend):
    tracking = nn.InstanceNorm2d(WIDTH, track_running_stats=True)
    layers = nn.BatchNorm2d(WIDTH, momentum=None), nn.BatchNorm2d(WIDTH), tracking
    model, theirs = (m.train().double() for m in make_pair(*layers, Activated()))
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    for samples in (3, 7):
        x = randn(samples, *IMAGES[1:])
        assert_steps_agree(compiled, theirs, x)
    with ours.freeze_running_stats(model):
        y = compiled(x + 1)
    assert_close(model.state_dict(), theirs.state_dict())
    assert_close(y, theirs(x + 1))


@pytest.mark.parametrize("strict", [False, True])
def test_torch_export(strict):
    programs = [torch.export.export(m, (X,), strict=strict) for m in make_pair()]
    assert list_targets(programs[0].graph) == list_targets(programs[1].graph)
    assert torch.equal(*(program.module()(X) for program in programs))


def test_make_fx_and_transforms():
    models = make_pair()
    first, second = (list_targets(make_fx(model)(X).graph) for model in models)
    assert first == second
    assert torch.equal(*(torch.func.vmap(model)(X[None]) for model in models))


def export_onnx(model, dynamo):
    onnx = pytest.importorskip("onnx")
    runtime = pytest.importorskip("onnxruntime")
    if dynamo:
        proto = torch.onnx.export(model, (X,), verbose=False).model_proto
    else:
        torch.onnx.export(model, (X,), file := io.BytesIO(), dynamo=False)
        proto = onnx.load_from_string(file.getvalue())
    session = runtime.InferenceSession(proto.SerializeToString())
    (y,) = session.run(None, {session.get_inputs()[0].name: -X.numpy()})
    return [node.op_type for node in proto.graph.node], torch.from_numpy(y)


each_exporter = pytest.mark.parametrize(
    "dynamo", [False, pytest.param(True, marks=pytest.mark.full)]
)


@each_exporter
def test_onnx_export(dynamo):
    (ops, y), (wanted_ops, wanted) = (export_onnx(m, dynamo) for m in make_pair())
    assert ops == wanted_ops and torch.equal(y, wanted)


@each_exporter
def test_onnx_export_keeps_norms_own_options(dynamo):
    layers = ours.BatchNorm2d(WIDTH, activation="relu"), ours.RMSNorm(WIDTH, axes=1)
    model = randomize(nn.Sequential(*layers)).eval()
    assert_close(export_onnx(model, dynamo)[1], model(-X))


@pytest.mark.parametrize("sync", [False, True])
def test_a_symbolic_trace_follows_the_mode_of_training(sync):
    layers = nn.BatchNorm2d(WIDTH), nn.ReLU(), Frozen(), nn.LayerNorm(IMAGES[-1])
    models = make_pair(*layers, ChannelsFirst(), nn.SiLU(), sync=sync)
    traced = [torch.fx.symbolic_trace(model.double()) for model in models]
    assert list_targets(traced[0].graph) == list_targets(traced[1].graph)
    for training in (True, False):
        assert_steps_agree(*(each.train(training) for each in traced), X.double())


def test_a_symbolic_trace_keeps_an_activation():
    model = nn.Sequential(ours.BatchNorm2d(WIDTH, activation="relu"))
    assert torch.fx.symbolic_trace(model)(X).min() == 0


@needs_torchscript
def test_torchscript():
    model, theirs = make_pair()
    assert_close(torch.jit.trace(model, X)(-X), theirs(-X))
    assert_close(torch.jit.script(model)(X), theirs(X))


@pytest.mark.full
def test_a_feature_extractor_gets_the_values_before_an_activation():
    from torchvision.models import feature_extraction, mobilenet_v2

    theirs = mobilenet_v2(width_mult=0.25).features[:3].append(nn.Conv2d(8, 8, 1))
    theirs.extend([nn.BatchNorm2d(8), nn.ReLU()]).double()
    models = ours.convert(copy.deepcopy(theirs)), theirs
    assert ours.report(models[0])[-1].reason == "batch_norm + relu"
    names = [feature_extraction.get_graph_node_names(model) for model in models]
    assert names[0] == names[1]
    nodes = ["2.conv.0", "2.conv.3", "4", "5"]
    cut = [feature_extraction.create_feature_extractor(m, nodes) for m in models]
    for training in (True, False):
        features = [each.train(training)(randn(2, 3, 16, 16)) for each in cut]
        assert_close(*features)
        assert features[0]["4"].min() < 0 == features[0]["5"].min()


@pytest.mark.parametrize("is_qat", [False, True])
def test_fuse_modules(is_qat):
    block = convolve(), nn.BatchNorm2d(WIDTH), nn.ReLU()
    models = make_pair(*block, nn.BatchNorm2d(WIDTH), nn.ReLU())
    fuse = quantization.fuse_modules_qat if is_qat else quantization.fuse_modules
    fused = [fuse(m.train(is_qat), [["0", "1", "2"], ["3", "4"]]) for m in models]
    for each in (fused[0], ours.convert(fused[0])):
        kinds = [[type(m) for m in model.modules()][1:] for model in (each, fused[1])]
        assert kinds[0] == kinds[1]
    assert_steps_agree(*fused, X, atol=0, rtol=0)


def make_quantizable(**options):
    layers = [convolve(), nn.BatchNorm2d(WIDTH), nn.ReLU(), nn.BatchNorm2d(WIDTH)]
    layers += [
        nn.GroupNorm(2, WIDTH),
        nn.InstanceNorm2d(WIDTH),
        nn.LayerNorm(IMAGES[-1]),
    ]
    stubs = quantization.QuantStub(), quantization.DeQuantStub()
    return make_pair(stubs[0], *layers, stubs[1], **options)


def quantize(model):
    model = quantization.fuse_modules(model, ["1", "2", "3"])
    model.qconfig = quantization.default_qconfig
    quantization.prepare(model, inplace=True)(X)
    return quantization.convert(model)


@pytest.mark.parametrize("sync", [False, True])
def test_static_quantization(sync):
    model, theirs = map(quantize, make_quantizable(sync=sync))
    assert list(map(type, model)) == list(map(type, theirs))
    assert_close(model(X), theirs(X))


def test_quantization_of_a_symbolic_trace():
    quantize_fx = pytest.importorskip("torch.ao.quantization.quantize_fx")

    def run(model):
        mapping = quantization.QConfigMapping().set_global(quantization.default_qconfig)
        graph = quantize_fx.prepare_fx(model, mapping, (X,))
        graph(X)
        return quantize_fx.convert_fx(graph)

    model, theirs = make_pair(convolve(), nn.BatchNorm2d(WIDTH), nn.ReLU())
    exact, graph = theirs(X), run(copy.deepcopy(model))
    assert "quantized" in type(graph.get_submodule("0")).__module__
    # Each of the 7-bit roundings is off by up to a 254th of its range.
    assert (graph(X) - exact).norm() < 0.05 * exact.norm()
    assert torch.equal(run(ours.revert(model))(X), run(theirs)(X))


def test_quantization_drops_no_option():
    model, _ = make_quantizable()
    model[7].axes = 3
    with pytest.raises(RuntimeError, match="would lose the axes"):
        quantize(model)
    model, _ = make_quantizable(sync=True)
    with pytest.raises(RuntimeError, match="would lose the synchronization"):
        quantization.fuse_modules_qat(model.train(), ["1", "2"])


@pytest.mark.full
@pytest.mark.parametrize("is_qat", [False, True])
def test_pt2e_quantization(is_qat):
    from torchao.quantization.pt2e import quantize_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    def run(model):
        config = x86.get_default_x86_inductor_quantization_config(is_qat=is_qat)
        quantizer = x86.X86InductorQuantizer().set_global(config)
        prepare = (
            quantize_pt2e.prepare_qat_pt2e if is_qat else quantize_pt2e.prepare_pt2e
        )
        graph = prepare(
            torch.export.export(model.train(is_qat), (X,)).module(), quantizer
        )
        graph(X)
        return quantize_pt2e.convert_pt2e(graph)

    model, theirs = map(run, make_pair())
    targets = list_targets(model.graph)
    assert targets == list_targets(theirs.graph) and "quantize_per" in str(targets)
    assert torch.equal(model(X), theirs(X))


def split_the_sequence(rank, store):
    from torch.distributed.tensor import DeviceMesh
    from torch.distributed.tensor.parallel import SequenceParallel, parallelize_module

    torch.distributed.init_process_group(
        "gloo", f"file://{store}", rank=rank, world_size=2
    )
    mesh, x = DeviceMesh("cpu", [0, 1]), randn(2, 4, WIDTH)
    for converts_first in (False, True):
        layers = nn.LayerNorm(WIDTH), nn.ReLU(), nn.RMSNorm(WIDTH), Spelled()
        whole = randomize(nn.Sequential(*layers).double())
        model = copy.deepcopy(whole)
        model = ours.convert(model) if converts_first else model
        parallelize_module(model, mesh, {name: SequenceParallel() for name in "023"})
        assert [record.converted for record in ours.report(ours.convert(model))] == [
            True
        ] * 3
        y = model(x.chunk(2, 1)[rank]).full_tensor()
        assert_close(y, whole(x))
        for each in (y, whole(x)):
            each.sin().sum().backward()
        gradients = [each.grad.full_tensor() for each in model.parameters()]
        assert_close(gradients, [each.grad for each in whole.parameters()])
    torch.distributed.destroy_process_group()


@pytest.mark.full
def test_sequence_parallel_dtensors(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(split_the_sequence, (tmp_path / "store",), nprocs=2)


@pytest.mark.full
@pytest.mark.parametrize("converts_first", [False, True])
def test_layers_with_accelerates_hooks_run_the_kernels(converts_first):
    import accelerate

    theirs = randomize(nn.Sequential(nn.LayerNorm(WIDTH), nn.ReLU(), Spelled()))
    model, x = copy.deepcopy(theirs), randn(*ROWS).float()
    model = ours.convert(model) if converts_first else model
    ours.convert(accelerate.cpu_offload(model, torch.device("cpu")))
    assert model[2].weight.is_meta

    def count_kernels(model):
        with watch_kernels() as calls:
            assert_close(model(x), theirs(x))
        return len(calls)

    assert count_kernels(model) == count_kernels(copy.deepcopy(model)) == 2
    assert [record.converted for record in ours.report(model)] == [True] * 2
    assert count_kernels(ours.revert(model)) == 0
    accelerate.hooks.remove_hook_from_module(model, recurse=True)
    assert count_kernels(ours.convert(model)) == 2


@pytest.mark.parametrize("sync", [False, True])
def test_a_layer_made_as_norms_keeps_its_op_in_a_converted_model(sync):
    model = nn.Sequential(ours.BatchNorm2d(WIDTH), nn.GroupNorm(2, WIDTH)).double()
    program = torch.export.export(ours.convert(model, sync).eval(), (randn(*IMAGES),))
    ops = [str(node.target) for node in program.graph.nodes]
    assert sum(op.startswith("norm_mlir.") for op in ops) == 1


@pytest.mark.parametrize(
    "names", [("running_mean", "running_var"), ("num_batches_tracked",)]
)
def test_pytorchs_ops_take_a_batch_norm_that_lacks_buffers(names):
    theirs = nn.BatchNorm2d(WIDTH, momentum=None).double()
    for name in names:
        setattr(theirs, name, None)
    layer = ours.convert(copy.deepcopy(theirs))
    with torch.autograd.forward_ad.dual_level():
        assert_steps_agree(layer, theirs, randn(*IMAGES))
