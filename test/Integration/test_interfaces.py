"""Upstream's tiling, bufferization and sharding keep the ops' results."""

import pickle
import re
import sys
from pathlib import Path

import harness
import numpy as np
import pytest
from norm_mlir.testing import contract
from rewriting import assert_close, norm_ops, normal, opt, run_stock, tensor

X = (4, 8, 6)
AFFINE = "scale(%g : {g}) bias(%b : {b})"
GIVEN = "mean(%m : {m}) variance(%v : {v})"
MASK = "mask(%keep : {keep})"
# The shapes of the statistics and of the parameters.
BATCH, GROUP, LAYER = ((8,), (8,)), ((4, 4), (8,)), ((4, 8), (6,))

# The op's text, its shapes, and for each result an operand of the same shape.
OPS = {
    "batch_norm": (f"%x {AFFINE} {MASK} : {{x}}", BATCH, "xmmn"),
    "batch_norm_grad": (f"%dy, %x {GIVEN} {AFFINE} {MASK} : {{x}}", BATCH, "xgg"),
    "batch_norm_inference": (f"%x {GIVEN} {AFFINE} : {{x}}", BATCH, "x"),
    "batch_norm_inference_grad": (f"%dy, %x {GIVEN} : {{x}}", BATCH, "xgg"),
    "batch_norm_fisher": ("%dy, %x diagonal wrt(scale) : {x}", BATCH, "g"),
    "group_norm": (f"%x groups(4) {AFFINE} : {{x}}", GROUP, "xmm"),
    "group_norm_grad": (f"%dy, %x groups(4) {GIVEN} {AFFINE} : {{x}}", GROUP, "xgg"),
    "layer_norm": (f"%x {AFFINE} : {{x}}", LAYER, "xmm"),
    "layer_norm_grad": (f"%dy, %x {GIVEN} {AFFINE} : {{x}}", LAYER, "xgg"),
    "rms_norm": (f"%x {AFFINE} : {{x}}", LAYER, "xm"),
    "rms_norm_grad": ("%dy, %x mean_square(%v : {v}) : {x}", LAYER, "xgg"),
    "update_running": (
        "running(%g, %b : {g}, {b}) batch(%m, %v, %n : {m}) factor(%f : {f}) unbiased",
        BATCH,
        "gb",
    ),
    "moments": (f"%x axes([0, 2]) {MASK} : {{x}}", BATCH, "nmm"),
    "sum": ("%x, %dy axes([0, 2]) : {x}", BATCH, "mm"),
}


def program_for(name, dynamic=False, masked=True, **given):
    """A function of one op, and its inputs."""
    text, (statistics, parameters), results = OPS[name]
    arrays = {
        "dy": normal(X, seed=1),
        "x": normal(X, mean=3),
        "m": normal(statistics, mean=3, seed=2),
        "v": 0.5 + abs(normal(statistics, seed=3)),
        "g": normal(parameters, seed=4),
        "b": normal(parameters, seed=5),
        "keep": normal((4, 6), seed=6) > -0.5,
        "n": np.array(24),
        "f": np.array(0.25, np.float32),
    } | given
    types = {n: tensor(a, range(3) if dynamic else ()) for n, a in arrays.items()}
    if dynamic and "groups" in text:
        types["m"] = types["v"] = tensor(arrays["m"], [0])
    text = (text if masked else text.replace(MASK, "")).format(**types)
    used = re.findall(r"%(\w+)", text)
    returned = ", ".join(types[result] for result in results)
    program = f"""
    func.func @main({", ".join(f"%{n}: {types[n]}" for n in used)}) -> ({returned}) {{
      %r:{len(results)} = norm.{name} {text}
      return {", ".join(f"%r#{i}" for i in range(len(results)))} : {returned}
    }}"""
    return program, [arrays[n] for n in used]


def with_script(program, name, step, results):
    """Adds a transform script, which applies `step` to the op `name`."""
    handles = ", ".join(["!transform.any_op"] * results)
    return f"""
    module attributes {{transform.with_named_sequence}} {{
      {program}
      transform.named_sequence @__transform_main(%root: !transform.any_op) {{
        %op = transform.structured.match ops{{["{name}"]}} in %root
            : (!transform.any_op) -> !transform.any_op
        %new:{results} = transform.structured.{step}
            : (!transform.any_op) -> ({handles})
        transform.yield
      }}
    }}"""


def transform(*arguments):
    """The program after `with_script`'s script has run, without the script."""
    text = opt(with_script(*arguments), "--transform-interpreter")
    return text[: text.index("transform.named_sequence")] + "}"


def check(changed, program, inputs):
    assert_close(run_stock(changed, inputs), run_stock(program, inputs), units=8)


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


def quick(names, *chosen):
    """Leaves all but the `chosen` names to the full run."""
    return [name if name in chosen else full(name) for name in names]


# ------------------------------------------------------------------------------
# Tiling
# ------------------------------------------------------------------------------

TILES = {
    "batch_norm": [0, 3],
    "batch_norm_grad": [0, 3],
    "batch_norm_inference": [3, 3, 4],
    "batch_norm_inference_grad": [0, 3],
    "group_norm": [3, 2],
    "group_norm_grad": [0, 1],
    "layer_norm": [3, 3],
    "rms_norm": [1, 5],
    "update_running": [3],
    "moments": [0, 3],
    "sum": [0, 3],
}


def tile_using_for(sizes):
    return f"tile_using_for %op tile_sizes {sizes}", 1 + np.count_nonzero(sizes)


@pytest.mark.parametrize("dynamic", [False, full(True)])
@pytest.mark.parametrize(
    "name", quick(TILES, "batch_norm", "group_norm", "group_norm_grad")
)
def test_tiles_along_independent_axes(name, dynamic):
    program, inputs = program_for(name, dynamic)
    tiled = transform(program, f"norm.{name}", *tile_using_for(TILES[name]))
    assert re.search(r"scf\.for.*norm\.", tiled, re.DOTALL)
    check(tiled, program, inputs)


def test_parallel_tiles_of_dynamic_groups():
    program, inputs = program_for("group_norm", dynamic=True)
    step = "tile_using_forall %op tile_sizes [3, 2]"
    check(transform(program, "norm.group_norm", step, 2), program, inputs)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("batch_norm", [2]),
        ("batch_norm_fisher", [0, 2]),
        ("group_norm", [0, 0, 2]),
        ("group_norm", [0, 3]),
        ("group_norm_grad", [2]),
        ("layer_norm_grad", [2]),
        ("moments", [2]),
    ],
)
def test_tiles_that_depend_on_others_are_refused(name, sizes):
    script = with_script(program_for(name)[0], f"norm.{name}", *tile_using_for(sizes))
    done = harness.command("norm-opt", "--transform-interpreter", stdin=script)
    assert done.returncode == 1
    assert "error" in done.stderr


def test_a_collective_is_not_tiled():
    program = program_for("layer_norm")[0].replace("%x scale", "%x over %comm scale")
    program = program.replace("@main(", "@main(%comm: !norm.communicator, ")
    script = with_script(program, "norm.layer_norm", *tile_using_for([2]))
    done = harness.command("norm-opt", "--transform-interpreter", stdin=script)
    assert done.returncode == 1
    assert "tile" in done.stderr


@pytest.mark.parametrize(("sizes", "fuses"), [([0, 3, 0], True), ([2, 0, 0], False)])
def test_fusion_into_a_tiled_consumer(sizes, fuses):
    program = """
    func.func @main(%x: !x) -> !x {
      %y, %mean, %var, %count = norm.batch_norm %x : !x
      %z = linalg.exp ins(%y : !x) outs(%x : !x) -> !x
      return %z : !x
    }""".replace("!x", "tensor<?x8x?xf32>")
    fused = transform(program, "linalg.exp", f"fuse %op tile_sizes {sizes}", 2)
    fused = opt(fused, "--resolve-ranked-shaped-type-result-dims", "--cse")
    assert (fused.index("norm.batch_norm") > fused.index("scf.for")) == fuses
    check(fused, program, [normal(X)])


SEQUENTIAL = "tile_reduction_using_for %op reduction_dims = [0, 2] by tile_sizes"
PARALLEL = "tile_reduction_using_forall %op reduction_dims = [0, 2] by num_threads"


def reduce_in_tiles(program, name, step):
    accumulators = len(OPS[name][2])
    return transform(program, f"norm.{name}", step, accumulators + 3)


@pytest.mark.parametrize(
    "step", [f"{SEQUENTIAL} = [3, 0, 4]", f"{PARALLEL} = [3, 0, 2]"]
)
@pytest.mark.parametrize(("name", "dynamic"), [("moments", True), ("sum", False)])
def test_partial_reductions(name, dynamic, step):
    keep = normal((4, 6)) > 0
    keep[:3, :4] = False
    program, inputs = program_for(name, dynamic, keep=keep)
    check(reduce_in_tiles(program, name, step), program, inputs)


@pytest.mark.parametrize(("mean", "std"), [(1e4, 1), (1e10, 0)])
def test_partial_moments_meet_the_contract(mean, std):
    x = normal((20000, 8, 6), mean=mean, std=std)
    program, _ = program_for("moments", dynamic=True, masked=False)
    tiled = reduce_in_tiles(program, "moments", f"{SEQUENTIAL} = [1, 0, 2]")
    count, mean, m2 = run_stock(tiled, [x])
    contract.check(contract.batch_norm(x)[1:], [mean, m2 / np.float32(count), count])


# ------------------------------------------------------------------------------
# Decomposition and bufferization
# ------------------------------------------------------------------------------


# Upstream's transform op takes only ops with one result. Bufferization decomposes
# the others in the same way.
@pytest.mark.parametrize("name", ["batch_norm_inference", "batch_norm_fisher"])
def test_decomposition(name):
    program, inputs = program_for(name)
    decomposed = transform(program, f"norm.{name}", "decompose_interface %op", 1)
    assert name not in norm_ops(decomposed)
    check(decomposed, program, inputs)


def bufferize(program):
    options = "function-boundary-type-conversion=identity-layout-map"
    return opt(program, f"--one-shot-bufferize=bufferize-function-boundaries {options}")


@pytest.mark.parametrize("dynamic", [False, full(True)])
@pytest.mark.parametrize(
    "name", quick(OPS, "batch_norm", "group_norm_grad", "update_running")
)
def test_bufferization(name, dynamic):
    program, inputs = program_for(name, dynamic)
    buffers = bufferize(program)
    assert "tensor<" not in buffers
    if name not in ("batch_norm_fisher", "moments", "sum"):
        assert re.search(r"return %arg0\b", opt(buffers, "--canonicalize"))
    check(buffers, program, inputs)


def test_operands_that_are_read_later_are_kept():
    program = """
    !x = tensor<8xf32>
    func.func @main(%x: !x, %dy: !x, %v: !x) -> (!x, !x, !x, !x, !x) {
      %y:3 = norm.layer_norm %x scale(%x : !x) : !x
      %g:3 = norm.batch_norm_inference_grad %dy, %x mean(%v : !x) variance(%v : !x)
          feature_axes([0]) : !x
      %z:2 = norm.rms_norm %v : !x
      return %y#0, %g#0, %g#2, %z#0, %v : !x, !x, !x, !x, !x
    }"""
    inputs = [abs(normal(8, seed=seed)) for seed in range(3)]
    check(bufferize(program), program, inputs)


# ------------------------------------------------------------------------------
# Sharding
# ------------------------------------------------------------------------------


def partition(program, split_axes, grid="2"):
    """Shards the first argument, and leaves the rest to upstream's passes."""
    name, type_ = re.search(r"@main\((%\w+): (tensor<.*?>)", program).groups()
    head, body = program.split("{\n", 1)
    body = re.sub(rf"{name}\b", "%sharded", body)
    annotated = f"""
    shard.grid @grid(shape = {grid})
    {head} {{
      %sharding = shard.sharding @grid split_axes = {split_axes} : !shard.sharding
      %sharded = shard.shard {name} to %sharding : {type_}
      {body}"""
    passes = "func.func(sharding-propagation,shard-partition)"
    return opt(annotated, f"--pass-pipeline=builtin.module({passes})")


def get_shares(arrays, types, rank, ranks):
    """The parts of `arrays` that have the `types`."""
    shares = []
    for array, sizes in zip(arrays, re.findall(r"<([\d?x]*)[fi]", types), strict=True):
        for axis, size in enumerate(sizes.split("x")[:-1]):
            if size != str(array.shape[axis]):
                array = np.array_split(array, ranks, axis)[rank]
        shares.append(array)
    return shares


def check_on_ranks(partitioned, program, inputs, run, ranks=2):
    arguments, results = re.search(r"@main\((.*)\) -> (.*)", partitioned).groups()
    actual = run([get_shares(inputs, arguments, r, ranks) for r in range(ranks)])
    expected = run_stock(program, inputs)
    for rank, outputs in enumerate(actual):
        assert_close(outputs, get_shares(expected, results, rank, ranks), units=16)


@pytest.mark.parametrize(
    ("name", "axis", "ops"),
    [
        ("batch_norm", 0, "world sync_batch_norm"),
        ("batch_norm", 1, "batch_norm"),
        full("batch_norm", 2, "world sync_batch_norm"),
        ("batch_norm_grad", 0, "world all_reduce sync_batch_norm_grad all_reduce"),
        full("batch_norm_grad", 1, "batch_norm_grad"),
        full("batch_norm_inference", 2, "batch_norm_inference"),
        full(
            "batch_norm_inference_grad", 0, "batch_norm_inference_grad world all_reduce"
        ),
        full("group_norm", 0, "group_norm"),
        ("group_norm", 1, "group_norm"),
        ("group_norm_grad", 0, "group_norm_grad world all_reduce"),
        full("group_norm_grad", 1, "group_norm_grad"),
        ("group_norm", 2, "world group_norm"),
        ("group_norm_grad", 2, "world group_norm_grad all_reduce"),
        full("layer_norm", 1, "layer_norm"),
        full("layer_norm", 2, "world layer_norm"),
        ("layer_norm_grad", 2, "world layer_norm_grad"),
        ("rms_norm", 2, "world rms_norm"),
        full("rms_norm_grad", 2, "world rms_norm_grad"),
        full("rms_norm_grad", 1, "rms_norm_grad world all_reduce"),
        full("update_running", 0, "update_running"),
        full("moments", 0, "moments world all_reduce"),
        full("sum", 2, "sum world all_reduce"),
    ],
)
def test_sharding(name, axis, ops):
    program, inputs = program_for(name)
    partitioned = partition(program, [[]] * axis + [[0]])
    assert norm_ops(partitioned) == tuple(ops.split())

    def run(shares):
        return [r.outputs for r in harness.run_on_ranks(partitioned, shares)]

    check_on_ranks(partitioned, program, inputs, run)


def test_uneven_shards_of_a_row():
    program = """
    shard.grid @grid(shape = 2)
    !x = tensor<2x7xf32>
    func.func @main(%x: !x) -> !x {
      %uneven = shard.sharding @grid split_axes = [[], [0]]
          sharded_dims_offsets = [0, 5, 7] : !shard.sharding
      %given = shard.shard %x to %uneven : !x
      %used = shard.shard %given to %uneven annotate_for_users : !x
      %r:2 = norm.rms_norm %used : !x
      %y = shard.shard %r#0 to %uneven : !x
      %returned = shard.shard %y to %uneven annotate_for_users : !x
      return %returned : !x
    }"""
    passes = "--pass-pipeline=builtin.module(func.func(shard-partition))"
    x = normal((2, 7))
    results = harness.run_on_ranks(opt(program, passes), [[x[:, :5]], [x[:, 5:]]])
    y = np.concatenate([each.outputs[0] for each in results], axis=1)
    contract.check(contract.rms_norm(x)[:1], [y])


@pytest.mark.parametrize("target", harness.TARGETS)
def test_the_ranks_must_be_the_grids_devices(target):
    program, (x, *others) = program_for("batch_norm", masked=False)
    message = "the number of ranks is 1, but the program is partitioned for 2 devices"
    with pytest.raises(AssertionError, match=message):
        harness.run(partition(program, [[0]]), [x[:2], *others], target, check=False)


@pytest.mark.parametrize(
    ("name", "axis", "grid"),
    [("group_norm", 1, 8), ("batch_norm_fisher", 0, 2)],
)
def test_axes_that_cannot_be_shared_are_gathered(name, axis, grid):
    partitioned = partition(program_for(name)[0], [[]] * axis + [[0]], grid)
    assert "shard.all_gather" in partitioned
    assert re.search(rf"norm\.{name} .* : tensor<4x8x6xf32>", partitioned)


def run_with_upstream_mpi(program, shares, folder):
    """Runs on a grid with upstream's MPI lowering, and without norm's runtime."""
    lowered = opt(program, "--convert-norm-to-shard", "--convert-norm-to-linalg")
    assert "norm." not in lowered
    (folder / "job").write_bytes(pickle.dumps((lowered, shares)))
    script = Path(__file__).with_name("on_grid.py")
    done = harness.command(sys.executable, script, folder, ranks=len(shares))
    assert done.returncode == 0, done.stderr
    return [pickle.loads((folder / str(r)).read_bytes()) for r in range(len(shares))]


@pytest.mark.parametrize(
    ("name", "axis"),
    [
        ("batch_norm", 0),
        full("batch_norm_grad", 0),
        full("rms_norm", 2),
        full("group_norm_grad", 2),
    ],
)
def test_collectives_in_the_shard_dialect(name, axis, tmp_path):
    program, inputs = program_for(name)
    partitioned = partition(program, [[]] * axis + [[0]])
    check_on_ranks(
        partitioned,
        program,
        inputs,
        lambda shares: run_with_upstream_mpi(partitioned, shares, tmp_path),
    )


@pytest.mark.parametrize("dtype", [np.float32, full(np.float64)])
def test_hard_inputs_in_the_shard_dialect(dtype, tmp_path):
    # A channel each: cancellation, equal values, and ranks that are far apart.
    x = normal((8, 3, 5), dtype, std=np.array([1, 0, 1])[:, None])
    x += np.array([1e4, 1e10 + 0.1, 0], dtype)[:, None]
    x[0, 2] += 1e6
    shards = [x[:1], x[1:1], x[1:]]
    data, statistic = tensor(x, [0]), tensor(x[0, :, 0])
    types = f"{data}, {statistic}, {statistic}, tensor<i64>"
    program = f"""
    shard.grid @grid(shape = 3)
    func.func @main(%x: {data}, %comm: !norm.communicator) -> ({types}) {{
      %r:4 = norm.sync_batch_norm %x over %comm : {data}
      return %r#0, %r#1, %r#2, %r#3 : {types}
    }}"""
    actual = run_with_upstream_mpi(program, [[shard] for shard in shards], tmp_path)
    for expected, outputs in zip(contract.sync_batch_norm(shards), actual, strict=True):
        contract.check(expected, outputs)


@pytest.mark.full
def test_a_grid_of_batches_by_channels(tmp_path):
    program, inputs = program_for("batch_norm", masked=False)
    partitioned = partition(program, [[0], [1]], grid="2x2")
    assert "norm.subgrid @grid axes([0])" in partitioned

    def cut(array, rank):
        row, column = divmod(rank, 2)
        if array.ndim == 3:
            return np.split(np.split(array, 2)[row], 2, axis=1)[column]
        return np.split(array, 2)[column] if array.ndim else array

    shares = [[cut(array, rank) for array in inputs] for rank in range(4)]
    expected = run_stock(program, inputs)
    for rank, actual in enumerate(run_with_upstream_mpi(partitioned, shares, tmp_path)):
        assert_close(actual, [cut(array, rank) for array in expected], units=16)


def test_a_grid_of_rows_by_columns():
    """The statistics are merged along one axis, and dscale along the other."""
    partitioned = partition(program_for("layer_norm_grad")[0], [[0], [], [1]], "2x2")
    merged, summed = (
        re.search(rf"(%\w+) = norm.subgrid @grid axes\(\[{axis}\]\)", partitioned)[1]
        for axis in (1, 0)
    )
    assert re.search(rf"norm.layer_norm_grad .* over {merged} ", partitioned)
    assert re.search(rf"norm.all_reduce sum.* over {summed} ", partitioned)
