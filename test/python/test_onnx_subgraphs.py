"""Whole models: their subgraphs, PyTorch's exports, and pretrained networks."""

import json
import re
from pathlib import Path

import harness
import norm_mlir
import numpy as np
import onnx
import pytest
import torch
from norm_mlir.onnx import find_subgraphs, to_mlir
from onnx_models import activations, assert_close, check_subgraphs, norm_ops, parse
from support import TARGETS, normal

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning",
    "ignore::FutureWarning",
    "ignore::UserWarning",
    "ignore::torch.jit.TracerWarning",
)


def test_a_subgraph_ends_in_one_tensor(gpu):
    model = parse(
        """(float[n, 4, 4] x) => (float[] y) {
        a = MatMul(x, w)  biased = Add(a, g)
        b = LayerNormalization(biased, g)  gate = Sigmoid(b)  silu = Mul(b, gate)
        c = MatMul(silu, w)  d = InstanceNormalization(c, g, g)
        e = InstanceNormalization(silu, g, g)
        sum = Add(d, e)  relu = Relu(sum)
        f = LayerNormalization(relu, g)  half = Tanh(f)  h = MatMul(half, w)
        y = Add(f, h) }""",
        w=normal((4, 4), seed=1),
        g=normal(4, seed=2),
    )
    assert [each[:4] for each in check_subgraphs(gpu, model, x=normal((3, 4, 4)))] == [
        ("layer_norm_0", ("biased", "b", "gate", "silu"), ("a",), ("silu",)),
        ("instance_norm_0", ("d", "sum", "relu"), ("c", "e"), ("relu",)),
        ("instance_norm_1", ("e",), ("silu",), ("e",)),
        ("layer_norm_1", ("f",), ("relu",), ("f",)),
    ]


def test_what_may_broadcast_stays_outside(gpu):
    model = parse(
        """(float[n, 4] x, float[m, 4] r, float[2, n, 4] more) => (float[] y) {
        a = Add(x, r)  b = LayerNormalization(a, g)  y = Mul(b, more) }""",
        g=normal(4, seed=1),
    )
    feeds = {"x": normal((3, 4)), "r": normal((1, 4)), "more": normal((2, 3, 4))}
    assert [each.nodes for each in check_subgraphs(gpu, model, **feeds)] == [("b",)]


def test_what_a_branch_reads_is_a_result():
    model = parse(
        """(float[2, 4] x, bool c) => (float[] y, float[] z) {
        a = LayerNormalization(x, g)  y = Relu(a)
        z = If(c) <then_branch = yes () => (float[2, 4] p) { p = Neg(a) },
                   else_branch = no () => (float[2, 4] q) { q = Neg(x) }> }""",
        g=normal(4),
    )
    assert [each.outputs for each in find_subgraphs(model)] == [("a",)]


def export(module, x, dynamo, opset, path, dynamic=(0, 2, 3), **options):
    sizes = {axis: f"size{axis}" for axis in dynamic}
    if dynamic and dynamo:
        options["dynamic_shapes"] = (sizes,)
    elif dynamic:
        options["dynamic_axes"] = {"x": sizes}
    torch.onnx.export(
        module.eval(),
        (torch.from_numpy(x),),
        path,
        input_names=["x"],
        opset_version=opset,
        dynamo=dynamo,
        verbose=False,
        **options,
    )
    return onnx.load(path)


def randomize(module):
    torch.manual_seed(0)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter)
    return module


@pytest.mark.parametrize(
    ("dynamo", "opset", "dynamic", "affine"),
    [
        (False, 11, (), True),
        (False, 13, (0, 2, 3), False),
        (False, 18, (0, 2, 3), True),
        (True, 18, (0, 2, 3), True),
        pytest.param(True, 18, (), True, marks=pytest.mark.full),
        pytest.param(True, 18, (0,), False, marks=pytest.mark.full),
        pytest.param(True, 21, (0, 2, 3), True, marks=pytest.mark.full),
    ],
    ids=str,
)
def test_pytorch_group_norm_is_one_op(dynamo, opset, dynamic, affine, tmp_path):
    layer, x = randomize(torch.nn.GroupNorm(2, 6, affine=affine)), normal((2, 6, 4, 5))
    program = to_mlir(export(layer, x, dynamo, opset, tmp_path / "m.onnx", dynamic))
    assert norm_ops(program) == ["group_norm"]
    assert "_shape" not in program
    if affine:
        assert "linalg" not in program
    if dynamic:
        x = normal((3, 6, 7, 2) if 2 in dynamic else (3, 6, 4, 5))
    expected = layer(torch.from_numpy(x)).detach().numpy()
    assert_close([norm_mlir.compile(program).main(x)], [expected])


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = (torch.nn.Conv2d(6, 6, 3) for _ in range(2))
        self.outer, self.inner = (torch.nn.GroupNorm(n, 6) for n in (2, 3))
        self.layer = torch.nn.LayerNorm(6)

    def forward(self, x):
        x = torch.nn.functional.silu(self.outer(self.first(x)))
        x = self.inner(self.second(x)).flatten(2).transpose(1, 2)
        return torch.nn.functional.gelu(self.layer(x))


@pytest.mark.parametrize(
    ("dynamo", "opset"), [(False, 11), pytest.param(True, 18, marks=pytest.mark.full)]
)
def test_norms_between_convolutions(gpu, dynamo, opset, tmp_path):
    x = normal((2, 6, 7, 8))
    model = export(randomize(Block()), x, dynamo, opset, tmp_path / "m.onnx")
    subgraphs = check_subgraphs(gpu, model, x=normal((3, 6, 6, 9)))
    assert [each.name for each in subgraphs] == [
        "group_norm_0",
        "group_norm_1",
        "layer_norm_0",
    ]
    assert "math.exp" in subgraphs[0].mlir
    assert "math.erf" in subgraphs[2].mlir


def check_pretrained(path, feeds, count, target, bound=2e-6):
    """Imports by the command. An error is relative to its tensor's largest value."""
    done = harness.command("norm-import-onnx", path)
    assert done.returncode == 0, done.stderr
    assert "skipped" not in done.stderr
    assert ["_norm" in op for op in norm_ops(done.stdout)] == [True] * count
    module, subgraphs = norm_mlir.compile(done.stdout, target), find_subgraphs(path)
    assert re.findall("^@(.*?):", done.stderr, re.MULTILINE) == list(module)
    tensors = activations(onnx.load(path), subgraphs, feeds)
    errors = []
    for each in subgraphs:
        ours = module[each.name](*(tensors[name] for name in each.inputs))
        results = ours if isinstance(ours, tuple) else [ours]
        for result, theirs in zip(results, map(tensors.get, each.outputs), strict=True):
            assert result.shape == theirs.shape
            errors.append(np.abs(result - theirs).max() / np.abs(theirs).max())
    print(f"{count} subgraphs on {target}: the worst error is {np.max(errors):.1e}")
    assert np.max(errors) < bound
    return set(norm_ops(done.stdout))


@pytest.mark.full
@pytest.mark.parametrize("target", TARGETS)
def test_resnet18(target, tmp_path):
    import skimage.data
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    photographs = skimage.data.astronaut(), skimage.data.chelsea()
    batch = [prepare(torch.from_numpy(p).permute(2, 0, 1) / 255) for p in photographs]
    x, path = torch.stack(batch).numpy(), tmp_path / "resnet18.onnx"
    # The exporter's optimizer would fold each batch norm into its convolution.
    export(model, x, True, 18, path, dynamic=(0,), optimize=False, external_data=True)
    assert check_pretrained(path, {"x": x}, 20, target) == {"batch_norm_inference"}


@pytest.mark.full
@pytest.mark.parametrize("target", TARGETS)
def test_minilm(target):
    from huggingface_hub import hf_hub_download

    repository = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Path(hf_hub_download(repository, "tokenizer.json"))
    vocabulary = json.loads(tokenizer.read_bytes())["model"]["vocab"]
    # Each word is a whole token.
    sentences = [
        "each layer takes the mean of every token in a sentence .",
        "the ferry left late , so we walked along the harbour and ate apples .",
        "why ?",
    ]
    ids = np.zeros((len(sentences), 19), "i8")
    for row, sentence in zip(ids, sentences, strict=True):
        tokens = ["[CLS]", *sentence.split(), "[SEP]"]
        row[: len(tokens)] = [vocabulary[token] for token in tokens]
    feeds = {
        "input_ids": ids,
        "attention_mask": np.sign(ids),
        "token_type_ids": np.zeros_like(ids),
    }
    path = hf_hub_download(repository, "onnx/model.onnx")
    assert check_pretrained(path, feeds, 13, target) == {"layer_norm"}


@pytest.mark.full
@pytest.mark.parametrize("name", ["model", "model_quantized"])
def test_kokoro(name):
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", f"onnx/{name}.onnx")
    feeds = {
        "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 0]]),
        "style": normal((1, 256)) / 10,
        "speed": np.float32([1]),
    }
    check_pretrained(path, feeds, 96, "cpu")


@pytest.mark.full
@pytest.mark.parametrize("tool", ["session", "transformers", "float16"])
def test_a_vit_after_the_runtimes_tools(tool, tmp_path):
    import onnxruntime
    import timm
    from onnxruntime.transformers import float16, optimizer

    vit = timm.create_model("vit_tiny_patch16_224", depth=6, img_size=64)
    for name, parameter in vit.named_parameters():
        if "norm" in name:
            torch.nn.init.normal_(parameter)
    x, plain, path = normal((2, 3, 64, 64)), tmp_path / "a.onnx", tmp_path / "b.onnx"
    model = export(vit, x, False, 14, plain, dynamic=(0,))
    if tool == "session":
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = str(path)
        onnxruntime.InferenceSession(plain, options)
    elif tool == "transformers":
        onnx.save(optimizer.optimize_model(str(plain), "vit", 3, 192).model, path)
    else:
        onnx.save(float16.convert_float_to_float16(model, keep_io_types=True), path)
    # In float16, ONNX Runtime rounds after each node of a norm that is spelled out.
    check_pretrained(path, {"x": x}, 13, "cpu", 4e-3 if tool == "float16" else 2e-6)
