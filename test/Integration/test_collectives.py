"""Sums, gradients and shared messages over MPI ranks, and NCCL under norm-run."""

import harness
import numpy as np
import pytest
from norm_mlir.testing import contract

DRIVER = {"LD_LIBRARY_PATH": str(harness.BIN.parent / "test" / "recording-driver")}

FORWARD = """!x = tensor<?x5x3x{0}>
!c = tensor<5x{0}>
func.func @main(%x: !x, %comm: !norm.communicator) -> (!x, !c, !c, tensor<i64>) {{
  %y, %m, %v, %n = norm.sync_batch_norm %x over %comm : !x
  return %y, %m, %v, %n : !x, !c, !c, tensor<i64>
}}"""

STEP = """!x = tensor<?x5x3x{0}>
!c = tensor<5x{0}>
func.func @main(%x: !x, %dy: !x, %comm: !norm.communicator)
    -> (!x, !c, !c, !x, !c, !c) {{
  %y, %m, %v, %n = norm.sync_batch_norm %x over %comm : !x
  %dx, %dg, %db = norm.sync_batch_norm_grad %dy, %x over %comm
      mean(%m : !c) variance(%v : !c) count(%n : tensor<i64>) : !x
  return %y, %m, %v, %dx, %dg, %db : !x, !c, !c, !x, !c, !c
}}"""

SUMS = """!s = tensor<?x{0}>
func.func @main(%a: !s, %b: !s, %comm: !norm.communicator) -> (!s, !s, !s, !s) {{
  %sum:3 = norm.all_reduce sum(%a, %b, %a) over %comm : !s, !s, !s
  return %sum#0, %sum#1, %sum#2, %a : !s, !s, !s, !s
}}"""

# The first two layers are independent, and the third needs the first.
THREE_LAYERS = """!a = tensor<?x5x3x{0}>
!b = tensor<?x?x{0}>
func.func @main(%a: !a, %b: !b, %comm: !norm.communicator) -> (!a, !b, tensor<i64>) {{
  %first:4 = norm.sync_batch_norm %a over %comm : !a
  %second:4 = norm.sync_batch_norm %b over %comm : !b
  %third:4 = norm.sync_batch_norm %first#0 over %comm : !a
  return %third#0, %second#0, %second#3 : !a, !b, tensor<i64>
}}"""

# Axis 2 is cut among the ranks, and the scale with it unless it is per channel.
PIECES = """!x = tensor<3x4x?x{dtype}>
!s = tensor<{statistics}x{dtype}>
!p = tensor<?x{dtype}>
func.func @main(%x: !x, %dy: !x, %g: !p, %comm: !norm.communicator) -> (!x, !x) {{
  %y, {results} = norm.{op} %x {groups} over %comm scale(%g : !p) : !x
  %dx:3 = norm.{op}_grad %dy, %x {groups} {given} scale(%g : !p) over %comm : !x
  return %y, %dx#0 : !x, !x
}}"""

on_targets = pytest.mark.parametrize("target", harness.TARGETS)
in_types = pytest.mark.parametrize("dtype", ["f32", "f64"])


def draw(counts, dtype="f32", features=(5, 3), seed=0):
    random = np.random.default_rng(seed)
    numpy_type = dtype.replace("f", "float")
    return [random.normal(3, 2, (n, *features)).astype(numpy_type) for n in counts]


def have_the_same_bits(results, *positions):
    return all(len({r.outputs[i].tobytes() for r in results}) == 1 for i in positions)


@on_targets
def test_sums_travel_in_f64(target):
    dtype = "f64" if target == "cpu" else "f32"
    values = [[2**25, np.nan, 1], [1, 0, 2], [-(2**25), -np.nan, 3]]
    inputs = [[a, a[::-1]] for a in np.array(values, dtype.replace("f", "float"))]
    results = harness.run_on_ranks(SUMS.format(dtype), inputs, target, check=False)
    assert have_the_same_bits(results, 0, 1, 2)
    total = [1, np.nan, 6]
    for result, (own, _) in zip(results, inputs, strict=True):
        np.testing.assert_equal(result.outputs, [total, total[::-1], total, own])
        assert result.report["collectives"] == 1


@pytest.mark.parametrize(
    ("target", "dtype"),
    [
        ("cpu", "f32"),
        pytest.param("cpu", "f64", marks=pytest.mark.full),
        *(
            pytest.param(gpu, dtype, marks=pytest.mark.full)
            for gpu in harness.GPU_TARGETS
            for dtype in ("f32", "f64")
        ),
    ],
)
def test_a_training_step_on_eight_ranks_matches_the_joined_batch(target, dtype):
    counts = [3, 0, 1, 7, 2, 2, 5, 4]
    xs, dys = draw(counts, dtype), draw(counts, dtype, seed=1)
    inputs = list(zip(xs, dys, strict=True))
    results = harness.run_on_ranks(STEP.format(dtype), inputs, target)
    assert have_the_same_bits(results, 1, 2)
    for result, expected in zip(results, contract.sync_batch_norm(xs), strict=True):
        contract.check(expected[:3], result.outputs[:3])

    x, dy = np.concatenate(xs, dtype="f8"), np.concatenate(dys, dtype="f8")
    over = {"axis": (0, 2), "keepdims": True}
    r = 1 / np.sqrt(x.var(**over) + 1e-5)
    unit = (x - x.mean(**over)) * r
    dx = r * (dy - dy.mean(**over) - unit * (dy * unit).mean(**over))
    _, _, _, dxs, dscales, dbiases = zip(*(r.outputs for r in results), strict=True)
    bound = 64 * np.finfo(xs[0].dtype).eps
    np.testing.assert_allclose(np.concatenate(dxs), dx, atol=bound * abs(dx).max())
    for parts, terms in ((dscales, dy * unit), (dbiases, dy)):
        error = abs(np.sum(parts, axis=0, dtype="f8") - terms.sum((0, 2)))
        assert (error <= bound * abs(terms).sum((0, 2))).all()

    report = results[0].report
    assert report["collectives"] == 2
    if dtype == "f32":
        pair = harness.run_on_ranks(STEP.format(dtype), inputs[:2], target)[0].report
        assert report["collective_bytes"] == pair["collective_bytes"] == 8 * (16 + 10)


@on_targets
@pytest.mark.parametrize("dtype", ["f32", pytest.param("f64", marks=pytest.mark.full)])
@pytest.mark.parametrize("op", ["group_norm", "layer_norm", "rms_norm"])
def test_uneven_pieces_of_a_statistic(op, dtype, target):
    x, dy = draw([3, 3], dtype, features=(4, 23))
    is_grouped, is_centered = op == "group_norm", op != "rms_norm"
    g = x[0, :, 0] if is_grouped else x[0, 0]
    program = PIECES.format(
        op=op,
        dtype=dtype,
        statistics="3x2" if is_grouped else "3x4",
        groups="groups(2)" * is_grouped,
        results="%m, %v" if is_centered else "%v",
        given="mean(%m : !s) variance(%v : !s)"
        if is_centered
        else "mean_square(%v : !s)",
    )
    cuts = [np.s_[..., :1], np.s_[..., 1:1], np.s_[..., 1:]]
    inputs = [[x[cut], dy[cut], g if is_grouped else g[cut]] for cut in cuts]
    results = harness.run_on_ranks(program, inputs, target)
    assert [each.report["collectives"] for each in results] == [2, 2, 2]

    def average(terms):
        rows = terms.reshape(3, 2 if is_grouped else 4, -1)
        return np.broadcast_to(rows.mean(2, keepdims=True), rows.shape).reshape(x.shape)

    scale = (g[:, None] if is_grouped else g).astype("f8")
    deviation = x - is_centered * average(x.astype("f8"))
    r = 1 / np.sqrt(average(deviation**2) + 1e-5)
    unit, scaled = deviation * r, dy * scale
    dx = r * (scaled - is_centered * average(scaled) - unit * average(scaled * unit))
    for position, expected in enumerate([unit * scale, dx]):
        actual = np.concatenate([each.outputs[position] for each in results], axis=2)
        bound = 64 * np.finfo(x.dtype).eps * abs(expected).max()
        np.testing.assert_allclose(actual, expected, rtol=0, atol=bound)


@on_targets
@in_types
def test_independent_layers_share_a_message(target, dtype):
    a, b = draw([2, 0, 3], dtype), draw([1, 4, 0], dtype, features=[7])
    inputs = list(zip(a, b, strict=True))
    results = harness.run_on_ranks(THREE_LAYERS.format(dtype), inputs, target)
    for result, expected in zip(results, contract.sync_batch_norm(b), strict=True):
        contract.check([expected[0], expected[3]], result.outputs[1:])
        assert result.report["collectives"] == 2


@on_targets
@in_types
def test_packing_costs_no_launch(target, dtype):
    program, shards = FORWARD.format(dtype), [[x] for x in draw([2, 2], dtype)]
    report = harness.run_on_ranks(program, shards, target)[0].report
    # Only merging gathered moments takes a kernel of its own.
    assert report["launches"] - (dtype == "f64") <= 3
    assert str(report).count("plain_") == (dtype == "f64")


def run_two(folder, programs, *options, **environment):
    for rank, (program, x) in enumerate(zip(programs, draw([2, 3]), strict=True)):
        (folder / f"p{rank}.mlir").write_text(program)
        np.save(folder / f"x{rank}.npy", x)
    return harness.command(
        "norm-run",
        *("p{rank}.mlir", "--input=x{rank}.npy", *options),
        ranks=2,
        cwd=folder,
        environment=environment,
        timeout=120,
    )


class TestNCCL:
    """Against the recording driver, whose kernels do nothing."""

    def run(self, folder, *options, **settings):
        settings = {"NORM_TEST_CUDA_LOG": "log", "NORM_TEST_NCCL_ECHO": "1", **settings}
        programs = [FORWARD.format("f32")] * 2
        done = run_two(
            folder, programs, "--target=cuda", *options, **DRIVER, **settings
        )
        return done, (folder / "log").read_text()

    def test_carries_the_collectives_of_gpus(self, tmp_path):
        done, log = self.run(tmp_path, "--repeat=2")
        assert done.returncode == 0, done.stderr
        assert log.count("ncclGetUniqueId") == 1
        assert log.count("ncclCommAbort") == 2
        # The label alone in the first call, and then with the message in each.
        assert log.count("ncclAllReduce count=100 ") == 2
        assert log.count(f"ncclAllReduce count={100 + 16} ") == 2 * 3
        assert log.count("ncclAll") == 2 * 4

    def test_gives_way_to_mpi(self, tmp_path):
        done, log = self.run(tmp_path, NORM_TEST_NCCL_FAIL="ncclCommInitRankConfig")
        assert done.returncode == 0, done.stderr
        assert "through the host, because rank 0 cannot connect" in done.stderr
        assert "ncclAll" not in log

    def test_aborts_what_is_stuck(self, tmp_path):
        stuck = {"NORM_TEST_CUDA_FAIL": "cuEventQuery=600"}
        done, log = self.run(tmp_path, "--timeout=3", **stuck)
        assert done.returncode == 1
        assert "the layer at p0.mlir:4:" in done.stderr
        assert "ncclCommAbort" in log
