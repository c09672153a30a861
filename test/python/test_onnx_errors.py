"""Models that cannot be imported, their files, and the command norm-import-onnx."""

import os
import random
import re
import signal
import subprocess

import harness
import norm_mlir
import numpy as np
import onnx
import pytest
from norm_mlir.onnx import Backend, find_subgraphs, to_mlir
from onnx_models import assert_close, norm_ops, parse, peer
from support import normal


def layer(nodes="y = LayerNormalization(x, g)", opset=21):
    graph = f"(float[n, 4] x) => (float[] y) {{ {nodes} }}"
    return parse(graph, opset, g=normal(4, seed=1), h=normal(3), ints=[3, 5])


def network():
    return layer("a = Softmax(x)  b = LayerNormalization(a, g)  y = Relu(b)")


@pytest.mark.parametrize(
    ("node", "opset", "message"),
    [
        ("Softmax(x)", 13, "(Softmax, opset 13) is not supported"),
        ("other.Relu(x)", 13, "(other.Relu, opset 3) is not supported"),
        ("Gather(x, ints)", 13, "is supported only on constants and on sizes"),
        ("Cast<to=7>(x)", 13, "casts to int64"),
        ("Relu(x)", 6, "is older than opset 7"),
        ("Relu(x)", 999, "upgrade the onnx package"),
        ("Relu(z)", 13, "reads 'z', which nothing defines"),
        ("Relu(x, x)", 13, "has 2 inputs, but takes at most 1"),
        ("Relu(ints)", 14, "works on int64"),
        ("Add(x, h)", 13, "cannot broadcast the shapes (?, 4) and (3) together"),
        ("Reshape(g, ints)", 13, "cannot reshape (4) to (3, 5)"),
        ("Reshape(x, x)", 13, "takes its shape from a tensor's values"),
        ("Transpose<perm=[0, 0]>(x)", 13, "does not permute 2 axes"),
        ("RMSNormalization(x, g)", 21, "does not exist in that opset"),
        ("LayerNormalization(x)", 17, "lacks its input 'Scale'"),
        ("LayerNormalization<axis=2>(x, g)", 17, "names axis 2 of a tensor of rank 2"),
        ("LayerNormalization<epsilon=-1.0>(x, g)", 17, "has epsilon -1.0"),
        ("LayerNormalization<axis=1.0>(x, g)", 17, "attribute 'axis' of type INT"),
        ("BatchNormalization<spatial=0>(x, g, g, g, g)", 9, "attribute 'spatial'"),
        ("BatchNormalization(x, g, h, g, g)", 9, "has a bias of shape (3)"),
        ("GroupNormalization(x, g, g)", 21, "needs an attribute 'num_groups'"),
        ("GroupNormalization<num_groups=3>(x, g, g)", 21, "a positive divisor"),
        ("GroupNormalization<num_groups=2>(x, g, g)", 18, "each of its 2 groups"),
    ],
)
def test_an_error_names_its_node(node, opset, message):
    model = layer(f"y = {node}", opset)
    model.graph.node[0].name = "block/1"
    with pytest.raises(ValueError, match=rf"^node 'block/1' .*{re.escape(message)}"):
        to_mlir(model)
    assert not Backend.is_compatible(model)


def test_a_huge_constant_is_left_to_a_kernel():
    graph = "() => (float[] y) { c = ConstantOfShape(shape)  y = Cast<to=11>(c) }"
    assert len(to_mlir(parse(graph, shape=[1 << 20, 1 << 20]))) < 2000
    y = norm_mlir.compile(to_mlir(parse(graph, shape=[1025, 1024]))).main()
    np.testing.assert_array_equal(y, np.zeros((1025, 1024)), strict=True)
    with pytest.raises(ValueError, match=r"past the limit of 2\^48 elements"):
        norm_mlir.compile(to_mlir(parse(graph, shape=[1 << 28, 1 << 28])))


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Concat<axis=0>(c, c)",
        "i = ConstantOfShape<value=int64[1]{0}>(long)  y = Gather(c, i)",
    ],
)
def test_a_small_model_cannot_ask_for_a_huge_array(nodes):
    graph = f"() => (float[] y) {{ c = ConstantOfShape(wide)  {nodes} }}"
    with pytest.raises(ValueError, match="is supported only on constants and on sizes"):
        to_mlir(parse(graph, wide=[1, 1 << 20], long=[1 << 20]))


def test_a_huge_file_is_refused_unread(tmp_path):
    with (path := tmp_path / "model.onnx_data").open("wb") as file:
        file.truncate(2**36)
    with pytest.raises(ValueError, match=f"'model.onnx_data' has {2**36} bytes, past"):
        to_mlir(path)


@pytest.mark.parametrize("depth", [34, 100_000])
def test_deep_subgraphs_are_refused(depth):
    model = parse("(float[2] x) => (float[2] y) { y = Relu(x) }")
    graph = model.graph
    for _ in range(depth):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch").g
    graph.name = "innermost"
    # Protobuf itself would crash in writing the deeper one.
    for form in [model, model.SerializeToString()] if depth < 100 else [model]:
        with pytest.raises(ValueError, match="past Protobuf's limit of 100 levels"):
            find_subgraphs(form)


def test_the_backend_checks_its_arguments():
    assert Backend.is_compatible(layer())
    assert not Backend.supports_device("TPU")
    with pytest.raises(ValueError, match="device must be one of"):
        Backend.prepare(layer(), "TPU")
    with pytest.raises(TypeError, match="model must be a ModelProto"):
        Backend.prepare(3)
    model = Backend.prepare(layer())
    with pytest.raises(TypeError, match="'x' has dtype float64"):
        model.run(np.ones((2, 4)))
    with pytest.raises(ValueError, match=r"has shape \(2, 3\), but must .* \(\?, 4\)"):
        model.run(normal((2, 3)))
    with pytest.raises(ValueError, match=r"takes \['x'\], not \['z'\]"):
        model.run({"z": normal((2, 4))})


def test_names_stay_text():
    name = 'a"\\) }\n// {0} %x \x1b[2J \0 é'
    model, x = layer(), normal((2, 4))
    expected = peer(model, {"x": x})
    graph = model.graph
    graph.node[0].name = graph.node[0].input[0] = graph.input[0].name = name
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    program = to_mlir(model)
    assert r'loc("a\22\5C) }\0A// {0} %x \1B[2J \00 \C3\A9")' in program
    assert_close([norm_mlir.compile(program).main(x)], expected)
    assert find_subgraphs(model)[0][:3] == ("layer_norm_0", (name,), (name,))


def test_every_truncation_is_refused():
    model = layer()
    del model.opset_import[1]
    data = model.SerializeToString()
    for length in range(len(data)):
        with pytest.raises(ValueError, match="may be truncated"):
            to_mlir(data[:length])


@pytest.mark.filterwarnings("ignore:some norms were skipped")
def test_a_damaged_file_imports_or_is_refused():
    nodes = """shape = Shape(x)  a = Reshape(x, shape)  b = Transpose<perm=[0, 1]>(a)
        k = Constant<value=float[1]{2}>()  c = Pow(b, k)  d = Cast<to=1>(c)
        e = GroupNormalization<num_groups=2>(d, g, g)  y = LayerNormalization(e, g)"""
    data, rng = layer(nodes).SerializeToString(), random.Random(0)
    refusals = 0
    for _ in range(600):
        damaged = bytearray(data)
        damaged[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        for function in to_mlir, find_subgraphs:
            try:
                function(bytes(damaged))
            except ValueError as error:
                assert str(error).isprintable()
                refusals += 1
    assert 0 < refusals < 1200


@pytest.fixture
def stored(tmp_path):
    """A model whose weights are in weights.bin, beside it."""
    (tmp_path / "folder").mkdir()
    path = tmp_path / "folder/model.onnx"
    onnx.save(
        layer(),
        path,
        save_as_external_data=True,
        location="weights.bin",
        size_threshold=0,
    )
    return path


def test_external_weights_load(stored):
    assert to_mlir(stored) == to_mlir(str(stored)) == to_mlir(layer())
    with pytest.raises(ValueError, match="give the model's path"):
        to_mlir(stored.read_bytes())


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_weights_stay_in_the_folder(stored, tmp_path, way):
    weights = stored.with_name("weights.bin")
    outside = weights.rename(tmp_path / "weights.bin")
    weights.symlink_to(outside)
    places = {"parent": "../weights.bin", "absolute": outside, "link": "weights.bin"}
    model = onnx.load(stored, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = str(places[way])
    stored.write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match="leads outside the model's folder"):
        to_mlir(stored)


def test_truncated_external_weights_are_refused(stored):
    stored.with_name("weights.bin").write_bytes(bytes(10))
    with pytest.raises(ValueError, match=r"'weights.bin'.* it has 10 of 16 bytes"):
        find_subgraphs(stored)


def command(*arguments):
    return harness.command("norm-import-onnx", *arguments)


def test_the_command_writes_main(stored, tmp_path):
    done = command(stored, "-o", tmp_path / "out.mlir")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert (tmp_path / "out.mlir").read_text() == to_mlir(stored)


def test_the_command_lists_and_writes_subgraphs(tmp_path):
    onnx.save(network(), path := tmp_path / "model.onnx")
    listing = "@layer_norm_0: 'a' -> 'y'\n  nodes: 'b', 'y'\n"
    assert command(path, "--list").stdout == listing
    done = command(path)
    assert done.returncode == 0
    assert "node 'a' (Softmax, opset 21)" in done.stderr
    assert done.stderr.endswith(listing)
    assert norm_ops(done.stdout) == ["layer_norm"]


def test_the_command_keeps_the_old_file_if_it_cannot_print(tmp_path):
    onnx.save(network(), tmp_path / "mon modèle.onnx")
    (tmp_path / "old.mlir").write_text("old")
    line = [harness.BIN / "norm-import-onnx", "mon modèle.onnx", "-o", "old.mlir"]
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = subprocess.run(line, cwd=tmp_path, stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1
    assert done.stderr.endswith(b"cannot write '-': No space left on device\n")
    assert (tmp_path / "old.mlir").read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 2


def test_an_interrupted_command_prints_no_traceback(tmp_path):
    os.mkfifo(pipe := tmp_path / "model.onnx")
    with (
        subprocess.Popen(
            [harness.BIN / "norm-import-onnx", pipe],
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process,
        pipe.open("w"),
    ):
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate()
    assert (process.returncode, errors) == (130, b"")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("no model", "cannot read .*: No such file"),
        ("text", "this is not an ONNX model"),
        ("no weights", "'weights.bin', which is missing"),
        ("no norm", r"node 'y' \(Softmax, opset 21\) is not supported"),
        ("--whole", r"node 'a' \(Softmax, opset 21\) is not supported"),
        ("--unknown", "unrecognized arguments"),
        ("no folder", "cannot write .*: No such file"),
        ("own file", "is a file of the model"),
    ],
)
def test_a_failure_is_one_line_and_changes_nothing(stored, fault, message):
    output = stored.with_name("old.mlir")
    output.write_text("old")
    match fault:
        case "no model":
            stored.unlink()
        case "text":
            stored.write_text("func.func @main() {}\n")
        case "no weights":
            stored.with_name("weights.bin").unlink()
        case "no norm":
            onnx.save(layer("y = Softmax(x)"), stored)
        case "--whole":
            onnx.save(network(), stored)
        case "no folder":
            output = stored.parent / "absent/new.mlir"
        case "own file":
            output = stored.with_name("weights.bin")

    def contents():
        return {path: path.read_bytes() for path in stored.parent.iterdir()}

    before = contents()
    done = command(stored, "-o", output, *[fault] * fault.startswith("--"))
    assert (done.returncode, done.stdout) == (1, "")
    assert re.fullmatch(f"norm-import-onnx: error: .*{message}.*\n", done.stderr)
    assert contents() == before
