"""The files that the commands read and write."""

import json
import os
import pickle
import subprocess
from pathlib import Path

import harness
import ml_dtypes
import numpy as np
import pytest
from commands import FILES, NORM, G, X, fail, identity, on_targets, snapshot, succeed
from norm_mlir.testing import contract


@pytest.mark.parametrize(
    ("array", "version"),
    [
        (X, (2, 0)),
        (X, (3, 0)),
        (np.asfortranarray(X), (1, 0)),
        (X.astype(">f4"), (1, 0)),
        (np.asfortranarray(X.astype(">f8")), (1, 0)),
    ],
)
def test_reads_what_numpy_writes(array, version):
    with Path("déjà 100%.npy").open("wb") as file:
        np.lib.format.write_array(file, array, version)
    Path("50% off").mkdir()
    options = ("--input=déjà 100%.npy", "--output=50% off/é.npy")
    done = succeed("-", *options, stdin=identity("tensor<4x3x5xf32>"))
    np.testing.assert_array_equal(np.load("50% off/é.npy"), X, strict=True)
    assert done.stderr == ""


@on_targets
def test_every_type_comes_back(target):
    arrays = {
        "tensor<f64>": np.float64(0.1),
        "tensor<0x?xf32>": np.zeros((0, 3), np.float32),
        "tensor<3xf16>": G.astype(np.float16),
        "tensor<3xi1>": G > 0,
        "tensor<2xi8>": np.array([-128, 127], np.int8),
        "tensor<i64>": np.int64(2**62 + 1),
    }
    result = harness.run(identity(*arrays), list(arrays.values()), target)
    for output, array in zip(result.outputs, arrays.values(), strict=True):
        np.testing.assert_array_equal(output, array, strict=True)


def test_bf16_is_written_as_f32():
    narrow = X.astype(ml_dtypes.bfloat16)
    program = identity("tensor<4x3x5xbf16>")
    for array in (narrow, X):
        (y,) = harness.run(program, [array]).outputs
        np.testing.assert_array_equal(y, narrow.astype(np.float32), strict=True)


def test_notes_a_conversion_that_rounds():
    np.save("v.npy", np.array([0.5, 0.1, 1e10]))
    done = succeed("-", "--input=v.npy", stdin=identity("tensor<3xf16>"))
    assert done.stderr == (
        "norm-run: note: converting 'v.npy' from f64 to f16 rounded 2 of its 3 "
        "values, 1 of them to infinity\n"
    )


@pytest.mark.parametrize(
    ("tool", "options"),
    [("norm-run", FILES[1:]), ("norm-compile", ()), ("norm-opt", ())],
)
def test_reads_programs_as_editors_save_them(tool, options):
    clean = succeed("norm.mlir", *options, tool=tool).stdout
    path = Path("mon modèle.mlir")
    path.write_bytes(NORM.replace("\n", "\r\n").encode("utf-8-sig"))
    assert succeed(path, *options, tool=tool).stdout == clean
    path.write_bytes(NORM.encode("utf-16"))
    assert f"'{path}' is in UTF-16" in fail(path, *options, tool=tool)


def test_keeps_links_permissions_and_devices():
    Path("real.npy").touch(0o600)
    Path("link.npy").symlink_to("real.npy")
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    succeed(*FILES, "--output=link.npy", "--output=pipe")
    assert os.read(reader, 6) == b"\x93NUMPY"
    os.close(reader)
    assert Path("pipe").is_fifo()
    assert Path("link.npy").is_symlink()
    assert np.load("real.npy").shape == X.shape
    assert Path("real.npy").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "cannot read 'bad.npy': No such file"),
        (Path.mkdir, "cannot read 'bad.npy': Is a directory"),
        (Path.touch, "'bad.npy' is not a .npy file"),
        (
            lambda path: path.write_bytes(Path("x.npy").read_bytes()[:-1]),
            "'bad.npy' is truncated: 4x3x5xf32 takes 240 bytes but it has 239",
        ),
        (lambda path: path.write_bytes(pickle.dumps(X)), "'bad.npy' is a pickle"),
        (lambda path: np.save(path, X.astype(object)), "pickled Python objects"),
        (lambda path: np.save(path, X.astype(complex)), "NumPy's type '<c16'"),
        (
            lambda path: np.save(path, X.T),
            "holds 5x3x4xf32 but argument 0 of @main is tensor<?x3x5xf32>",
        ),
        (lambda path: np.save(path, X[0]), "holds 3x5xf32 but"),
        (lambda path: np.save(path, X.astype(int)), "an array of NumPy's floats"),
        (
            lambda path: np.save(path, X.astype(ml_dtypes.bfloat16)),
            "holds 4x3x5xbf16 but",
        ),
    ],
)
def test_refuses_a_bad_input(write, message):
    write(Path("bad.npy"))
    options = ("--input=bad.npy", "--input=g.npy", "--output=old.npy")
    assert message in fail("norm.mlir", *options)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--output=missing/m.npy", "cannot write 'missing/m.npy': No such file"),
        ("--report=missing/r.json", "cannot write 'missing/r.json': No such file"),
        ("--output=.", "cannot write '.': Is a directory"),
        ("--output=./old.npy", "two outputs go to './old.npy'"),
        ("--output=", "path is empty"),
    ],
)
def test_refuses_a_bad_output(option, message):
    assert message in fail(*FILES, "--output=old.npy", option)


@pytest.mark.parametrize(
    ("tool", "arguments", "victim"),
    [
        ("norm-run", [*FILES, "--output=./norm.mlir"], "norm.mlir"),
        ("norm-run", [*FILES, "--report=g.npy"], "g.npy"),
        ("norm-compile", ["norm.mlir", "-o", "norm.mlir"], "norm.mlir"),
        (
            "norm-compile",
            ["norm.mlir", "--target=cpu", "-o", "a.o", "--header=norm.mlir"],
            "norm.mlir",
        ),
    ],
)
def test_an_output_spares_the_inputs(tool, arguments, victim):
    assert f"would replace the input '{victim}'" in fail(*arguments, tool=tool)


def test_a_result_may_replace_an_input():
    succeed(*FILES, "--output=x.npy")
    contract.check(contract.batch_norm(X, G)[:1], [np.load("x.npy")])


@pytest.mark.parametrize("name", ["-", "/dev/stdout", "/dev/fd/1"])
def test_adds_to_a_file_that_the_shell_opened(name):
    Path("log").write_text("earlier\n")
    with Path("log").open("a") as log:
        line = [harness.BIN / "norm-compile", "norm.mlir", "-o", name]
        subprocess.run(line, stdout=log, check=True)
    ptx = succeed("norm.mlir", tool="norm-compile").stdout
    assert Path("log").read_text() == "earlier\n" + ptx


@pytest.mark.parametrize("name", ["-", "/dev/stdout", "/dev/fd/1"])
def test_standard_output_holds_only_the_file(name):
    assert json.loads(succeed(*FILES, f"--report={name}").stdout)["launches"] == 1


def test_norm_opt_replaces_a_file_only_if_it_succeeds():
    before = snapshot()
    options = ("norm.mlir", "-o", "norm.mlir")
    done = harness.command("norm-opt", *options, "--norm-to-gpu=chip=none")
    assert (done.returncode, snapshot()) == (1, before)
    succeed(*options, "--norm-decompose", tool="norm-opt")
    assert "norm.moments" in Path("norm.mlir").read_text()
    assert snapshot().keys() == before.keys()
