"""norm-run and norm-compile, as their users meet them."""

import json
import os
import pickle
import resource
import shutil
import statistics
import subprocess
from pathlib import Path

import contract
import harness
import ml_dtypes
import numpy as np
import pytest

NORM = """
!x = tensor<?x3x5xf32>
!c = tensor<3xf32>
func.func @main(%x: !x, %g: !c) -> (!x, !c, !c, tensor<i64>) {
  %y:4 = norm.batch_norm %x scale(%g : !c) : !x
  return %y#0, %y#1, %y#2, %y#3 : !x, !c, !c, tensor<i64>
}
"""

SYNC = """
!x = tensor<?x?xf32>
!c = tensor<?xf32>
func.func @main(%comm: !norm.communicator, %x: !x, %g: !c) -> (!x, !c, !c) {
  %y:4 = norm.sync_batch_norm %x over %comm scale(%g : !c) : !x
  return %y#0, %y#1, %y#2 : !x, !c, !c
}
"""

TRAIN = """
!x = tensor<?x?x?xf32>
!c = tensor<?xf32>
func.func @main(%x: !x, %g: !c, %rm: !c, %rv: !c, %f: tensor<f32>) -> (!x, !c, !c) {
  %world = norm.world
  %y, %m, %v, %n = norm.sync_batch_norm %x over %world scale(%g : !c) : !x
  %new:2 = norm.update_running running(%rm, %rv : !c, !c) batch(%m, %v, %n : !c)
      factor(%f : tensor<f32>) unbiased
  return %y, %new#0, %new#1 : !x, !c, !c
}
"""

X = np.random.default_rng(0).normal(3, 2, (4, 3, 5)).astype(np.float32)
G = np.array([1, -2, 0.5], np.float32)
FILES = ("norm.mlir", "--input=x.npy", "--input=g.npy")
DRIVER = {"LD_LIBRARY_PATH": str(harness.BIN.parent / "test" / "recording-driver")}
NO_GPU = {**DRIVER, "NORM_TEST_CUDA_FAIL": "cuInit=100"}

on_targets = pytest.mark.parametrize("target", harness.TARGETS)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("norm.mlir").write_text(NORM)
    Path("sync.mlir").write_text(SYNC)
    Path("train.mlir").write_text(TRAIN)
    np.save("x.npy", X)
    np.save("g.npy", G)


def succeed(*arguments, tool="norm-run", environment=NO_GPU, **keywords):
    done = harness.command(tool, *arguments, environment=environment, **keywords)
    assert done.returncode == 0, done.stderr
    return done


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def fail(*arguments, tool="norm-run", environment=NO_GPU, **keywords):
    """Returns the message, after checking all that a failure promises."""
    Path("old.npy").write_text("old")
    before = snapshot()
    done = harness.command(tool, *arguments, environment=environment, **keywords)
    assert done.returncode == 1, done.stderr
    assert done.stderr.startswith(f"{tool}: ")
    assert done.stderr.count("\n") == 1, done.stderr
    assert snapshot() == before
    return done.stderr


def identity(*types):
    names = ", ".join(f"%a{i}" for i in range(len(types)))
    arguments = ", ".join(f"%a{i}: {t}" for i, t in enumerate(types))
    results = ", ".join(types)
    return (
        f"func.func @main({arguments}) -> ({results}) {{ return {names} : {results} }}"
    )


def report(path="report.json"):
    return json.loads(Path(path).read_text())


class TestRunning:
    def test_saves_some_results_and_summarizes_the_rest(self):
        done = succeed(*FILES, "--output=y.npy", "--output=m.npy")
        expected = contract.batch_norm(X, G)
        contract.check(expected[:2], [np.load("y.npy"), np.load("m.npy")])
        variance, count = done.stdout.splitlines()
        assert variance.startswith(f"result 2 (3xf32): [{X[:, 0].var():.4f}"[:23])
        assert count == "result 3 (i64): [20]"
        assert done.stderr == ""

    def test_summary_gives_the_range(self):
        np.save("v.npy", np.array([*range(9), np.nan], np.float32))
        done = succeed("-", "--input=v.npy", stdin=identity("tensor<10xf32>"))
        assert "7, ...], min 0, max 8, mean 4, 1 not finite" in done.stdout

    def test_defaults_to_the_cpu_without_a_gpu(self):
        assert json.loads(succeed(*FILES, "--report=-").stdout)["target"] == "cpu"

    def test_chooses_the_function(self):
        one, other = identity("tensor<1xf32>"), identity("tensor<2xf32>")
        one, named = one.replace("main", "one"), other.replace("main", "two")
        unusable = "func.func @unusable(%m: memref<2xf32>) { return }"
        options = ("-", "--random-inputs")
        assert "(1xf32)" in succeed(*options, stdin=one).stdout
        assert "(2xf32)" in succeed(*options, stdin=one + other + unusable).stdout
        assert (
            "(1xf32)" in succeed(*options, "--function=one", stdin=one + other).stdout
        )
        assert "no public function @main; name one of @one, @two" in fail(
            *options, stdin=one + named
        )

    @on_targets
    def test_passes_scalars(self, target):
        program = """
        #id = affine_map<(i) -> (i)>
        func.func @main(%x: tensor<3xf32>, %a: f32) -> tensor<3xf32> {
          %empty = tensor.empty() : tensor<3xf32>
          %y = linalg.generic {indexing_maps = [#id, #id],
                               iterator_types = ["parallel"]}
              ins(%x : tensor<3xf32>) outs(%empty : tensor<3xf32>) {
          ^bb0(%v: f32, %out: f32):
            %product = arith.mulf %v, %a : f32
            linalg.yield %product : f32
          } -> tensor<3xf32>
          return %y : tensor<3xf32>
        }"""
        (y,) = harness.run(program, [G, np.float32(4)], target).outputs
        np.testing.assert_array_equal(y, 4 * G)

    @on_targets
    @pytest.mark.parametrize("check", [False, True])
    def test_in_place_and_misaligned(self, target, check):
        inputs = [X, G, G, G * G, np.float32(0.1)]
        options = ["--in-place=0:0", "--in-place=1:2", "--in-place=2:3", "--misalign"]
        apart = harness.run(TRAIN, inputs, target, options=["--misalign"])
        shared = harness.run(TRAIN, inputs, target, options=options, check=check)
        np.testing.assert_equal(shared.outputs, apart.outputs)

    def test_repeat_times_calls_on_the_same_inputs(self):
        once = harness.run(NORM, [X, G])
        timed = harness.run(
            NORM, [X, G], options=["--repeat=4", "--in-place=0:0"], check=False
        )
        np.testing.assert_equal(timed.outputs, once.outputs)
        assert timed.report["launches"] == once.report["launches"]
        seconds = timed.report["seconds"]
        assert len(seconds) == 4
        assert timed.report["median_seconds"] == statistics.median(seconds)
        assert "median of 4 call(s)" in timed.stdout

    @pytest.mark.parametrize("tool", ["norm-run", "norm-compile"])
    def test_help_shows_only_norms_options(self, tool):
        text = succeed("--help", tool=tool).stdout
        assert "--chip" in text
        assert len(text.splitlines()) < 40

    @pytest.mark.full
    def test_files_past_four_gigabytes(self):
        size = 2**31 + 5
        x = np.lib.format.open_memmap("big.npy", "w+", np.float16, (size,))
        x[[0, 2**31 - 1, -1]] = 1, 2, 3
        x.flush()
        options = ("--input=big.npy", "--output=big.npy", "--in-place=0:0")
        succeed("-", *options, stdin=identity("tensor<?xf16>"))
        y = np.load("big.npy", mmap_mode="r")
        assert y.shape == (size,)
        assert list(y[[0, 2**31 - 1, -2, -1]]) == [1, 2, 0, 3]
        Path("big.npy").unlink()


class TestReport:
    @on_targets
    def test_lists_each_launch(self, target):
        result = harness.run(NORM, [X, G], target, options=["--schedule=split"]).report
        assert result["target"] == target
        assert result["launches"] == len(result["kernels"]) > 0
        assert all(k["name"] and k["schedule"] for k in result["kernels"])
        assert any("split" in k["schedule"] for k in result["kernels"])
        assert result["collectives"] == result["collective_bytes"] == 0
        assert ("bytes_read" in result) == (target == "cuda-sim")

    def test_simulator_counts_traffic(self):
        x = np.tile(X, (64, 1, 1))
        options = ["--chip=sm_75", "--sim-seed=7"]
        result = harness.run(NORM, [x, G], "cuda-sim", options=options).report
        assert result["chip"] == "sm_75"
        assert result["parameter_bytes_read"] >= G.nbytes
        for key in ("bytes_read", "bytes_written"):
            assert result[key] == sum(k[key] for k in result["kernels"]) >= x.nbytes


class TestCheck:
    @on_targets
    @pytest.mark.parametrize(
        ("name", "dtype"),
        [
            ("f16", np.float16),
            ("bf16", ml_dtypes.bfloat16),
            ("f32", np.float32),
            ("f64", np.float64),
        ],
    )
    def test_agrees_with_the_contract_in_numpy(self, target, name, dtype):
        program = NORM.replace("5xf32", f"5x{name}")
        if name == "f64":
            program = program.replace("f32", "f64")
        x = X.astype(dtype)
        result = harness.run(program, [x, G], target)
        for expected, actual, entry in zip(
            contract.batch_norm(x, G),
            result.outputs,
            result.report["results"],
            strict=True,
        ):
            ratio = pytest.approx(expected.check(actual), rel=0.01, abs=1e-4)
            assert entry["error_over_allowance"] == ratio
        assert result.stdout.count("worst error over allowance") == 4

    def test_fails_wrong_results(self):
        # The recording driver's kernels do nothing, so y stays x.
        options = ("--check", "--in-place=0:0", "--output=old.npy", "--report=r.json")
        message = fail(*FILES, *options, environment=DRIVER)
        assert "result 0 breaks the accuracy contract: element [" in message

    def test_names_an_op_that_it_cannot_evaluate(self):
        program = """
        func.func @main(%x: tensor<3xi32>) -> tensor<3xi32> {
          %empty = tensor.empty() : tensor<3xi32>
          %y = linalg.map {arith.maxui} ins(%x, %x : tensor<3xi32>, tensor<3xi32>)
              outs(%empty : tensor<3xi32>)
          return %y : tensor<3xi32>
        }"""
        succeed("-", "--random-inputs", stdin=program)
        message = fail("-", "--random-inputs", "--check", stdin=program)
        assert "the reference cannot evaluate 'arith.maxui'" in message


class TestFiles:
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
    def test_reads_what_numpy_writes(self, array, version):
        with Path("déjà 100%.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version)
        Path("50% off").mkdir()
        options = ("--input=déjà 100%.npy", "--output=50% off/é.npy")
        done = succeed("-", *options, stdin=identity("tensor<4x3x5xf32>"))
        np.testing.assert_array_equal(np.load("50% off/é.npy"), X, strict=True)
        assert done.stderr == ""

    @on_targets
    def test_every_type_comes_back(self, target):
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

    def test_bf16_is_written_as_f32(self):
        narrow = X.astype(ml_dtypes.bfloat16)
        program = identity("tensor<4x3x5xbf16>")
        for array in (narrow, X):
            (y,) = harness.run(program, [array]).outputs
            np.testing.assert_array_equal(y, narrow.astype(np.float32), strict=True)

    def test_notes_a_conversion_that_rounds(self):
        np.save("v.npy", np.array([0.5, 0.1, 1e10]))
        done = succeed("-", "--input=v.npy", stdin=identity("tensor<3xf16>"))
        assert done.stderr == (
            "norm-run: note: converting 'v.npy' from f64 to f16 rounded 2 of its 3 "
            "values, 1 of them to infinity\n"
        )

    def test_reads_programs_as_editors_save_them(self):
        clean = succeed(*FILES).stdout
        Path("norm.mlir").write_bytes(NORM.replace("\n", "\r\n").encode("utf-8-sig"))
        assert succeed(*FILES).stdout == clean
        Path("norm.mlir").write_bytes(NORM.encode("utf-16"))
        assert "is in UTF-16" in fail(*FILES)

    def test_keeps_links_permissions_and_devices(self):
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
    def test_refuses_a_bad_input(self, write, message):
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
    def test_refuses_a_bad_output(self, option, message):
        assert message in fail(*FILES, "--output=old.npy", option)

    def test_a_write_that_fails_midway_leaves_nothing(self):
        Path("p.mlir").write_text(identity("tensor<2xf32>", "tensor<9999xf32>"))
        Path("old.npy").write_text("old")
        before = snapshot()
        options = ("--random-inputs", "--output=old.npy", "--output=new.npy")
        done = subprocess.run(
            [harness.BIN / "norm-run", "p.mlir", "--target=cpu", *options],
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999)),
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 1
        assert (
            done.stderr == "norm-run: error: cannot write 'new.npy': File too large\n"
        )
        assert snapshot() == before


class TestRandomInputs:
    def test_follow_the_seed(self):
        first, again, other = (
            succeed("norm.mlir", "--random-inputs", f"--seed={seed}").stdout
            for seed in (1, 1, 2)
        )
        assert first == again != other

    def test_suit_their_use_on_each_rank(self):
        program = """
        !x = tensor<2x500xf32>
        !c = tensor<500xf32>
        func.func @main(%x: !x, %m: !c, %v: !c, %rv: !c, %n: tensor<i64>,
                        %f: tensor<f32>)
            -> (!x, !c, !c, !c, tensor<i64>, tensor<f32>, !x, !c) {
          %y = norm.batch_norm_inference %x mean(%m : !c) variance(%v : !c) : !x
          %new:2 = norm.update_running running(%m, %rv : !c, !c)
              batch(%m, %v, %n : !c) factor(%f : tensor<f32>)
          return %x, %m, %v, %rv, %n, %f, %y, %new#1
              : !x, !c, !c, !c, tensor<i64>, tensor<f32>, !x, !c
        }"""
        first, second = harness.run_on_ranks(
            program, [[], []], options=["--random-inputs"]
        )
        x, mean, variance, running, count, factor, *_ = first.outputs
        assert abs(x.mean()) < 0.2 and 0.8 < x.std() < 1.2
        assert mean.min() < 0 < min(variance.min(), running.min())
        assert count > 1 and 0 < factor < 1
        assert not np.array_equal(x, second.outputs[0])
        np.testing.assert_equal(first.outputs[1:6], second.outputs[1:6])

    @pytest.mark.parametrize(
        ("scale", "options", "shape"),
        [
            ("?", [], "8x8x12"),
            ("36", [], "8x8x36"),
            ("?", ["--shape=0:2x5x24"], "2x5x24"),
            ("?", ["--shape=1:48"], "8x8x48"),
        ],
    )
    def test_find_sizes_that_agree(self, scale, options, shape):
        program = f"""
        !x = tensor<?x?x?xf32>
        !c = tensor<{scale}xf32>
        func.func @main(%x: !x, %g: !c) -> !x {{
          %y:3 = norm.group_norm %x groups(12) channel_axis(2) scale(%g : !c) : !x
          return %y#0 : !x
        }}"""
        done = succeed("-", "--random-inputs", "--check", *options, stdin=program)
        assert f"({shape}xf32)" in done.stdout

    def test_suit_a_gradient(self):
        program = """
        !x = tensor<?x?x50xf32>
        !c = tensor<?xf32>
        !k = tensor<?x?xi1>
        func.func @main(%dy: !x, %x: !x, %m: !c, %v: !c, %k: !k) -> (!c, !k, !x) {
          %d:3 = norm.batch_norm_grad %dy, %x mean(%m : !c) variance(%v : !c)
              feature_axes([2]) mask(%k : !k) : !x
          return %v, %k, %d#0 : !c, !k, !x
        }"""
        variance, mask, dx = harness.run(
            program, [], options=["--random-inputs"]
        ).outputs
        assert variance.min() > 0 and 0.2 < mask.mean() < 0.8
        np.testing.assert_array_equal(dx.any(axis=2), mask)

    def test_follow_the_given_inputs(self):
        options = ("--input=x.npy", "--random-inputs", "--check")
        assert "result 1 (3xf32)" in succeed("train.mlir", *options).stdout

    def test_ask_for_sizes_that_they_cannot_find(self):
        options = ("--random-inputs", "--shape=1:3", "--shape=2:4")
        assert "give them with --shape=0:" in fail("train.mlir", *options)


class TestErrors:
    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ([], "no program"),
            (["missing.mlir"], "cannot read 'missing.mlir'"),
            (["norm.mlir", "--input=x.npy"], "takes 2 input(s) (tensor<?x3x5xf32>, "),
            ([*FILES, "--input=g.npy"], "but got 3"),
            ([*FILES, *(f"--output={i}.npy" for i in range(5))], "has 4 result(s)"),
            ([*FILES, "--function=other"], "no public function @other"),
            ([*FILES, "--target=tpu"], "unknown target 'tpu'; use cpu, cuda or"),
            ([*FILES, "--target=cuda"], "use --target=cpu, or --target=cuda-sim"),
            ([*FILES, "--chip=sm_50"], "unknown chip 'sm_50'; use one of sm_75"),
            ([*FILES, "--schedule=quick"], "'quick'"),
            ([*FILES, "--target=cuda-sim", "--schedule=quick"], "'quick'"),
            ([*FILES, "--target=cuda-sim", "--repeat=2"], "says nothing about time"),
            ([*FILES, "--repeat=-1"], "--repeat"),
            ([*FILES, "--timeout=0"], "--timeout must be a positive"),
            ([*FILES, "--in-place=0"], "cannot read --in-place=0"),
            ([*FILES, "--in-place=0:2"], "out of range"),
            ([*FILES, "--in-place=0:1"], "cannot put a tensor<4x3x5xf32> in the"),
            ([*FILES, "--in-place=1:1", "--in-place=2:1"], "name each once"),
            ([*FILES, "--shape=0:2"], "add --random-inputs"),
            ([*FILES, "--random-inputs", "--shape=0:2x3x5"], "names argument 0"),
            (["norm.mlir", "--random-inputs", "--shape=2x3"], "cannot read --shape"),
            (["norm.mlir", "--random-inputs", "--shape=0:2x3"], "--shape gives 2x3"),
            (
                ["norm.mlir", "--random-inputs", f"--shape=0:{10**13}x3x5"],
                "cannot allocate 600000000000000 bytes",
            ),
        ],
    )
    def test_bad_command_line(self, arguments, message):
        assert message in fail(*arguments)

    @pytest.mark.parametrize("tool", ["norm-run", "norm-compile"])
    @pytest.mark.parametrize(
        ("program", "message"),
        [
            ("", "has no public function"),
            ("func.func @main(", "bad.mlir:1:16: "),
            (
                NORM.replace(" scale", " epsilon(-1.0) scale"),
                "bad.mlir:5:10: 'norm.batch_norm' op ",
            ),
            (identity("tensor<*xf32>"), "1:1: argument 0 of @main has type tensor<*x"),
            (identity("f32"), "1:1: result 0 of @main has type f32"),
            (
                """func.func private @outside(tensor<2xf32>) -> tensor<2xf32>
                func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
                  %y = call @outside(%x) : (tensor<2xf32>) -> tensor<2xf32>
                  return %y : tensor<2xf32>
                }""",
                "bad.mlir:",
            ),
        ],
    )
    def test_bad_program(self, tool, program, message):
        Path("bad.mlir").write_text(program)
        text = fail("bad.mlir", tool=tool)
        assert message in text
        assert "%" not in text

    @on_targets
    def test_sizes_that_disagree_at_run_time(self, target):
        np.save("x.npy", np.ones((2, 7), np.float32))
        options = (*FILES[1:], "--output=old.npy", f"--target={target}")
        message = fail("sync.mlir", *options)
        assert all(part in message for part in ("sync.mlir:5:", "scale", " 7", " 3"))


class TestRanks:
    SHARDS = (np.float32([[1]]), np.float32([[2], [3], [6]]), np.zeros((0, 1), "f4"))
    FILES = ("--input=x{rank}.npy", "--input=g{rank}.npy")

    @pytest.fixture(autouse=True)
    def shards(self, folder):
        for rank, shard in enumerate(self.SHARDS):
            np.save(f"x{rank}.npy", shard)
            np.save(f"g{rank}.npy", G[:1])

    def test_alone_without_a_launcher(self):
        environment = {**NO_GPU, "LD_DEBUG": "files"}
        options = (*self.FILES, "--check", "--report=report.json")
        done = succeed("sync.mlir", *options, environment=environment)
        assert "libNormRuntime" in done.stderr
        assert "libmpi" not in done.stderr
        assert (report()["ranks"], report()["collectives"]) == (1, 0)

    @on_targets
    def test_uneven_ranks_are_checked_together(self, target):
        inputs = [[shard, G[:1]] for shard in self.SHARDS]
        for rank, result in enumerate(harness.run_on_ranks(SYNC, inputs, target)):
            y, mean, variance = result.outputs
            assert y.shape == self.SHARDS[rank].shape
            np.testing.assert_allclose([mean, variance], [[3], [3.5]], rtol=1e-6)
            assert (result.report["rank"], result.report["ranks"]) == (rank, 3)
            # The reference's own messages are not the program's.
            assert result.report["collectives"] == result.report["size_checks"] == 1
            assert result.report["collective_bytes"] > 0

    def test_a_program_without_collectives_gets_its_rank(self):
        results = harness.run_on_ranks(identity("tensor<3xf32>"), [[G], [-G]])
        np.testing.assert_equal([r.outputs for r in results], [[G], [-G]])

    def test_share_a_path_only_for_equal_values(self):
        options = ("--output=y{rank}.npy", "--output=mean.npy", "--report=report.json")
        succeed("sync.mlir", *self.FILES, *options, ranks=3)
        np.testing.assert_allclose(np.load("mean.npy"), [3])
        assert report()["rank"] == 0
        message = fail("sync.mlir", *self.FILES, "--output=old.npy", ranks=3)
        assert "rank 0 writes other values to 'old.npy'; put {rank}" in message

    def fail(self, program, *options, ranks=3, **keywords):
        outputs = "--output=out{rank}/y.npy"
        for rank in range(3):
            Path(f"out{rank}").mkdir(exist_ok=True)
        return fail(program, *self.FILES, outputs, *options, ranks=ranks, **keywords)

    def test_all_failing_alike_say_so_once(self):
        assert "cannot read 'missing.mlir'" in self.fail("missing.mlir")

    def test_one_lacks_its_input(self):
        Path("x2.npy").unlink()
        assert "rank 2: cannot read 'x2.npy'" in self.fail("sync.mlir")

    def test_one_cannot_write(self):
        Path("out1/y.npy").mkdir(parents=True)
        assert "rank 1: cannot write 'out1/y.npy'" in self.fail("sync.mlir")

    def test_one_has_other_channels(self):
        np.save("x1.npy", X[0].T)
        np.save("g1.npy", G)
        message = self.fail("sync.mlir")
        assert "sync.mlir:5:" in message
        assert "rank 1 has 3" in message

    def test_one_never_calls(self):
        Path("p0.mlir").write_text(SYNC)
        Path("p1.mlir").write_text(identity("tensor<?x?xf32>", "tensor<?xf32>"))
        message = self.fail("p{rank}.mlir", "--timeout=1", ranks=2)
        assert "p0.mlir:5:" in message
        assert "waited 1 s" in message

    def test_one_fails_while_the_other_waits_in_a_collective(self):
        # After the colon, mpirun takes the second rank's command.
        broken = ("env", "NORM_TEST_CUDA_FAIL=cuLaunchKernel=700")
        second = (":", "-n", "1", *broken, harness.BIN / "norm-run", "sync.mlir")
        on_mpi = {**DRIVER, "NORM_TEST_NCCL_FAIL": "ncclGetUniqueId"}
        message = self.fail(
            "sync.mlir", *second, *self.FILES, ranks=1, environment=on_mpi, timeout=120
        )
        assert "rank 1: " in message
        assert "CUDA_ERROR_ILLEGAL_ADDRESS" in message


class TestCUDA:
    def test_is_the_default_and_drives_the_gpu(self):
        settings = {"NORM_TEST_CUDA_LOG": "log", "NORM_TEST_CUDA_CAPABILITY": "80"}
        options = ("--output=y.npy", "--report=report.json")
        succeed(*FILES, *options, environment={**DRIVER, **settings})
        chip = "sm_80:multiprocessors=132:l2_kilobytes=51200"
        assert (report()["target"], report()["chip"]) == ("cuda", chip)

        lines = Path("log").read_text().splitlines()

        def find(prefix):
            return [i for i, line in enumerate(lines) if line.startswith(prefix)]

        launches = find("cuLaunchKernel")
        names = [kernel["name"] for kernel in report()["kernels"]]
        assert [lines[i].split()[1] for i in launches] == names != []
        uploads, downloads = find("cuMemcpyHtoD"), find("cuMemcpyDtoH")
        assert (len(uploads), len(downloads)) == (2, 4)
        assert f"bytes={X.nbytes} " in lines[uploads[0]]
        assert uploads[-1] < launches[0] <= launches[-1] < downloads[0]
        assert len(find("cuModuleLoad")) == len(find("cuModuleUnload")) == 1
        assert len(find("cuMemAlloc")) == len(find("cuMemFree"))
        assert lines[-1].startswith("cuDevicePrimaryCtxRelease")

    @pytest.mark.parametrize(
        ("failure", "message"),
        [
            ("cuMemAlloc_v2=2", "CUDA_ERROR_OUT_OF_MEMORY"),
            ("cuModuleGetFunction=500", "CUDA_ERROR_NOT_FOUND"),
            ("cuLaunchKernel=700", "CUDA_ERROR_ILLEGAL_ADDRESS"),
            ("cuStreamSynchronize=700", "CUDA_ERROR_ILLEGAL_ADDRESS"),
        ],
    )
    def test_reports_the_drivers_failures(self, failure, message):
        environment = {**DRIVER, "NORM_TEST_CUDA_FAIL": failure}
        assert message in fail(*FILES, "--output=old.npy", environment=environment)


class TestCompile:
    @pytest.mark.parametrize(
        ("options", "environment", "chip"),
        [
            ([], NO_GPU, "sm_90"),
            ([], {**DRIVER, "NORM_TEST_CUDA_CAPABILITY": "86"}, "sm_86"),
            (["--target=cuda", "--emit=ptx", "--chip=sm_120"], DRIVER, "sm_120"),
        ],
    )
    def test_emits_ptx_for_the_chip(self, options, environment, chip):
        done = succeed(
            "norm.mlir", *options, tool="norm-compile", environment=environment
        )
        assert f".target {chip}\n" in done.stdout
        assert ".entry" in done.stdout

    def test_takes_a_schedule(self):
        chosen, split = (
            succeed("norm.mlir", *options, tool="norm-compile").stdout
            for options in ([], ["--schedule=split"])
        )
        assert chosen != split

    @pytest.mark.skipif(
        not (shutil.which("ptxas") or (harness.BIN / "ptxas").exists()),
        reason="needs ptxas",
    )
    def test_emits_a_cubin(self):
        succeed("norm.mlir", "--emit=cubin", "-o", "norm.cubin", tool="norm-compile")
        assert Path("norm.cubin").read_bytes().startswith(b"\x7fELF")

    def test_reports_what_ptxas_says(self):
        ptxas = Path("toolkit/bin/ptxas")
        ptxas.parent.mkdir(parents=True)
        ptxas.write_text("#!/bin/sh\necho too old >&2\necho really >&2\nexit 1\n")
        ptxas.chmod(0o755)
        environment = {**NO_GPU, "CUDA_HOME": "toolkit"}
        options = ("--emit=cubin", "-o", "old.npy")
        assert "ptxas failed for sm_90 (too old)" in fail(
            "norm.mlir", *options, tool="norm-compile", environment=environment
        )

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            (["--target=cuda-sim"], "cannot compile for cuda-sim ahead of time"),
            (["--target=tpu"], "unknown target 'tpu'"),
            (["--emit=wasm"], "use --emit=ptx, cubin, object or shared"),
            (["--target=cpu", "--emit=ptx"], "cannot emit 'ptx' for cpu"),
            (["--prefix=net"], "--emit=ptx has no C interface"),
            (["--emit=cubin"], "name a file for it with -o"),
            (["--chip=sm_50"], "unknown chip 'sm_50'"),
            (["-o", "missing/norm.ptx"], "cannot write 'missing/norm.ptx'"),
        ],
    )
    def test_refuses(self, options, message):
        assert message in fail("norm.mlir", *options, tool="norm-compile")
