"""Every GPU schedule, forced on small and awkward shapes, in many orders."""

import re

import harness
import norm_mlir
import numpy as np
import pytest
import single_op
from cases import SMALL_CHIP
from layers import noise
from norm_mlir.testing import contract

KINDS = ("subgroup", "registers", "shared", "cluster", "team", "split")
BLOCK_KINDS = KINDS[2:]

# The op, the shape, its clauses, the type, and the kinds that can hold it.
SHAPES = [
    ("batch_norm", (3, 5, 36), {}, "float32", KINDS[1:]),
    ("batch_norm", (4, 3, 136), {}, "float32", KINDS),
    ("batch_norm", (5, 29, 7, 7), {}, "float32", BLOCK_KINDS),
    ("batch_norm", (5, 14, 1000), {}, "bfloat16", BLOCK_KINDS),
    ("batch_norm", (3, 2, 35, 35), {}, "float16", BLOCK_KINDS),
    ("batch_norm", (21, 80), {}, "bfloat16", KINDS),
    ("batch_norm", (1999, 40), {}, "float32", KINDS[3:]),
    ("batch_norm", (31, 65), {}, "float64", BLOCK_KINDS),
    ("group_norm", (2, 30, 96), {"groups": 3}, "float32", KINDS[1:]),
    ("group_norm", (3, 8, 1240), {"groups": 4}, "bfloat16", BLOCK_KINDS),
    ("group_norm", (2, 24, 7, 11), {"groups": 3}, "bfloat16", KINDS[1:]),
    ("group_norm", (2, 8, 23, 23), {"groups": 1}, "float32", BLOCK_KINDS),
    (
        "group_norm",
        (2, 67, 60),
        {"groups": 6, "channel_axis": 2},
        "float32",
        BLOCK_KINDS,
    ),
    ("group_norm", (3, 19, 64), {"groups": 8, "channel_axis": 2}, "float16", KINDS[1:]),
    ("layer_norm", (37, 264), {}, "bfloat16", KINDS),
    ("layer_norm", (9, 77), {}, "float32", KINDS),
    ("batch_norm", (5, 3, 30, 30), {}, "bfloat16", BLOCK_KINDS),
    ("batch_norm", (3, 8, 17, 17), {}, "bfloat16", BLOCK_KINDS),
]
# A quick run takes one case in this many.
QUICK = 4


def get_cases():
    cases = [
        (kind, direction, *shape)
        for kind in KINDS
        for direction in ("forward", "backward")
        for *shape, kinds in SHAPES
        if kind in kinds
    ]
    return [
        pytest.param(
            *case,
            id="-".join([*case[:3], "x".join(map(str, case[3])), case[5]]),
            marks=[pytest.mark.full] * (index % QUICK != 0),
        )
        for index, case in enumerate(cases)
    ]


def build(direction, op, shape, clauses, dtype, dynamic=False):
    """A program, its inputs, and what the contract allows for its results."""
    x = (100 + noise(*shape)).astype(dtype)
    channels = shape[-1 if op == "layer_norm" else clauses.get("channel_axis", 1)]
    scale = noise(channels, seed=1).astype(contract.statistics_type(x.dtype))
    clauses, data = {**clauses, "scale": scale}, [x]
    if direction == "backward":
        clauses |= single_op.save(op, x, **clauses)
        op, data = f"{op}_grad", [noise(*shape, seed=2).astype(dtype), x]
    expected = getattr(contract, op)(*data, **clauses)
    return *single_op.write(op, data, clauses, expected, dynamic), expected


def run(gpu, program, inputs, *options, chip=SMALL_CHIP):
    options = [f"--chip={chip}", *options]
    return harness.run(program, inputs, gpu, options=options, check=False)


def get_kind(result):
    return re.search(r"kind = (\w+)", result.report["kernels"][0]["schedule"])[1]


@pytest.mark.parametrize(
    ("kind", "direction", "op", "shape", "clauses", "dtype"), get_cases()
)
def test_twenty_orders_give_the_same_bits(
    gpu, kind, direction, op, shape, clauses, dtype
):
    program, inputs, expected = build(direction, op, shape, clauses, dtype)
    harness.require_kind(gpu, kind)
    chip = harness.fit_chip(gpu, SMALL_CHIP)
    module = norm_mlir.compile(program, gpu, chip=chip, schedule=kind)
    assert f"kind = {kind}," in module.schedules()[0][0]
    # The simulator goes on drawing orders from call to call.
    first, *others = (module.main(*inputs) for _ in range(20))
    contract.check(expected, first)
    for other in others:
        assert [a.tobytes() for a in other] == [a.tobytes() for a in first]


on_both = pytest.mark.parametrize("direction", ["forward", "backward"])


@on_both
@pytest.mark.parametrize(
    ("kind", "shape", "axis"),
    [
        ("subgroup", (4, 6, 32), 1),
        ("registers", (4, 6, 400), 1),
        ("cluster", (4, 6, 4000), 1),
        ("team", (4, 2, 11_000), 1),
        ("team", (4, 2, 50_000), 1),
        ("cluster", (4, 200, 40), 2),
        ("cluster", (4, 6, 1225), 1),
    ],
)
def test_dynamic_sizes_find_their_schedule(gpu, direction, kind, shape, axis):
    harness.require_kind(gpu, "cluster")
    clauses = {"feature_axes": [axis]}
    chip = "sm_90:multiprocessors=12:shared_kilobytes=48:cluster_blocks=4"
    x = noise(*shape).astype("f4")
    data, op = [x], "batch_norm"
    if direction == "backward":
        clauses |= single_op.save(op, x, **clauses)
        data, op = [x[::-1].copy(), x], "batch_norm_grad"
    expected = getattr(contract, op)(*data, **clauses)
    result = run(gpu, *single_op.write(op, data, clauses, expected, True), chip=chip)
    contract.check(expected, result.outputs)
    assert get_kind(result) == kind


@on_both
@pytest.mark.parametrize("kind", ["cluster", "team"])
@pytest.mark.parametrize("shape", [(0, 4, 64), (3, 0, 64), (3, 4, 0)])
def test_empty_tensors(gpu, direction, kind, shape):
    program, inputs, expected = build(direction, "batch_norm", shape, {}, "f4", True)
    result = run(gpu, program, inputs, f"--schedule={kind}")
    contract.check(expected, result.outputs)
    assert get_kind(result) == kind


@on_both
@pytest.mark.parametrize("kind", ["cluster", "team"])
def test_in_place(gpu, direction, kind):
    program, inputs, expected = build(direction, "batch_norm", (7, 14, 1000), {}, "f4")
    result = run(gpu, program, inputs, f"--schedule={kind}", "--in-place=0:0")
    contract.check(expected, result.outputs)


@on_both
@pytest.mark.parametrize(
    ("kind", "op", "shape", "clauses", "dtype"),
    [
        pytest.param(kind, *case, marks=[pytest.mark.full] * (i != j))
        for i, kind in enumerate(KINDS[1:])
        for j, case in enumerate(
            [
                ("batch_norm", (2, 3, 1027), {}, "bfloat16"),
                ("batch_norm", (5, 3, 517), {}, "float32"),
                ("group_norm", (3, 4, 1030), {"groups": 2}, "float16"),
                ("batch_norm", (7, 2, 257), {}, "float64"),
                ("batch_norm", (1, 5, 2055), {}, "bfloat16"),
            ]
        )
    ],
    ids=str,
)
def test_long_odd_runs_are_peeled(gpu, direction, kind, op, shape, clauses, dtype):
    program, inputs, expected = build(direction, op, shape, clauses, dtype)
    result = run(gpu, program, inputs, f"--schedule={kind}", "--in-place=0:0")
    contract.check(expected, result.outputs)
    schedule = result.report["kernels"][0]["schedule"]
    assert f"vector = {16 // inputs[0].itemsize}," in schedule


# Each of these has panels that are larger than the small chip.
OVERSIZED = [
    ("batch_norm", (5, 2, 36_000), {}, "float32"),
    ("batch_norm", (3, 1, 111_111), {}, "bfloat16"),
    ("batch_norm", (9001, 64), {}, "bfloat16"),
    ("group_norm", (1, 9000, 40), {"groups": 4, "channel_axis": 2}, "float32"),
    ("group_norm", (2, 8, 50_000), {"groups": 2}, "float32"),
]


@on_both
@pytest.mark.parametrize(
    ("op", "shape", "clauses", "dtype", "dynamic", "name"),
    [
        pytest.param(*case, dynamic, name, marks=[pytest.mark.full] * (i % 3 != j))
        for i, case in enumerate(OVERSIZED)
        for j, (dynamic, name) in enumerate(
            [(False, "sm_90"), (False, "sm_75"), (True, "sm_90")]
        )
        # With dynamic sizes, groups are split.
        if not (dynamic and case[0] == "group_norm")
    ],
    ids=str,
)
def test_a_team_reads_again_what_it_cannot_hold(
    direction, op, shape, clauses, dtype, dynamic, name
):
    program, inputs, expected = build(direction, op, shape, clauses, dtype, dynamic)
    chip = SMALL_CHIP.replace("sm_90", name)
    result = run("cuda-sim", program, inputs, "--in-place=0:0", chip=chip)
    contract.check(expected, result.outputs)
    # A dynamic run that turns out odd is split.
    if dynamic and shape[-1] % 2:
        assert get_kind(result) == "split"
        return
    assert get_kind(result) == "team"
    size = inputs[0].nbytes * (2 if direction == "backward" else 1)
    assert size < result.report["bytes_read"] < 2 * size


@pytest.mark.parametrize("length", [150_000, 400_003])
def test_a_team_takes_several_phases_over_what_it_cannot_hold(gpu, length):
    type = f"tensor<2x{length}xf32>"
    program = f"""
    func.func @main(%x: {type}) -> {type} {{
      %empty = tensor.empty() : {type}
      %y = linalg.softmax dimension(1) ins(%x : {type}) outs(%empty : {type}) -> {type}
      return %y : {type}
    }}"""
    x = noise(2, length).astype("f4")
    result = run(gpu, program, [x])
    assert get_kind(result) == "team" and result.report["launches"] == 1
    powers = np.exp(x.astype("f8"))
    expected = powers / powers.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(result.outputs[0], expected, rtol=2e-6)


@pytest.mark.parametrize("kind", ["registers", "shared", "team", "split"])
@pytest.mark.parametrize("shape", [(4, 3, 2048), (256, 8)])
@pytest.mark.parametrize("outliers", [1, 8, 64])
def test_outliers_that_become_the_first_center(gpu, kind, shape, outliers):
    x = noise(*shape).astype("f4")
    x[(0, slice(None), slice(outliers)) if x.ndim == 3 else slice(outliers)] += 3e5
    expected = contract.batch_norm(x)
    program, inputs = single_op.write("batch_norm", [x], {}, expected, False)
    contract.check(expected, run(gpu, program, inputs, f"--schedule={kind}").outputs)


def get_schedules(program, chip):
    done = harness.command(
        "norm-opt",
        "--norm-to-fusions",
        f"--norm-set-gpu-target=chip={chip}",
        "--norm-choose-gpu-schedules",
        stdin=program,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_team_that_does_not_fit_the_gpu_gives_way_to_split(gpu):
    program, inputs, expected = build("forward", "batch_norm", (4, 1, 30_000), {}, "f4")
    chosen = get_schedules(program, SMALL_CHIP)
    report = run(gpu, chosen, inputs).report
    (launch,) = report["kernels"]
    assert launch["cooperative"] and launch["blocks"] == 12
    assert (report["memsets"], report["memset_bytes"]) == (1, 4)
    if gpu == "cuda-sim":
        assert report["barrier_polls"] >= 2 * 12

    # Only the simulator can be made to lack multiprocessors.
    smaller = run("cuda-sim", chosen, inputs, chip="sm_90:multiprocessors=11")
    contract.check(expected, smaller.outputs)
    assert get_kind(smaller) == "split" and smaller.report["memsets"] == 0


@on_both
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_cluster_that_does_not_fit_the_gpu_gives_way(direction, dynamic):
    shape = (4, 2, 6000)
    program, inputs, expected = build(direction, "batch_norm", shape, {}, "f4", dynamic)
    chips = {"chip": SMALL_CHIP, "schedule": "cluster"}
    assert (
        "kind = cluster"
        in norm_mlir.compile(program, "cuda-sim", **chips).schedules()[0][0]
    )
    # The simulator refuses to launch what its chip has no room for.
    smaller = norm_mlir._core.Device.simulator(f"{SMALL_CHIP}:cluster_blocks=2")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(norm_mlir._dispatch.modules, "open_device", lambda *_: smaller)
        results = norm_mlir.compile(program, "cuda-sim", **chips).main(*inputs)
    contract.check(expected, results)


def test_no_team_runs_beside_a_communicator():
    program, *_ = build("forward", "batch_norm", (4, 1, 30_000), {}, "f4")
    assert "kind = team" in get_schedules(program, SMALL_CHIP)
    program = program.replace("@main(", "@main(%comm: !norm.communicator, ")
    assert "kind = team" not in get_schedules(program, SMALL_CHIP)


@pytest.mark.parametrize(("kind", "runs"), [("split", True), ("subgroup", False)])
def test_a_preference_that_is_not_met_gets_a_note(gpu, kind, runs):
    program, *_ = build("forward", "batch_norm", (8, 2, 28, 28), {}, "f4")
    options = [f"--target={gpu}", "--random-inputs", f"--schedule={kind}"]
    done = harness.command("norm-run", "-", *options, stdin=program)
    assert done.returncode == 0, done.stderr
    assert (f"no launch has the schedule {kind}" not in done.stderr) == runs


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("shape", "axes"), [((3, 2, 9000), [0, 2]), ((5000, 72), [0]), ((3000, 65), [0])]
)
def test_a_reduction_alone_is_one_launch(gpu, shape, axes, dynamic):
    x = noise(*shape).astype("f4")
    expected = contract.total(x, axes=axes)
    program, inputs = single_op.write("sum", [x], {"axes": axes}, expected, dynamic)
    chip = "sm_80:cluster_blocks=1"
    first, *others = (
        run(gpu, program, inputs, "--schedule=split", f"--sim-seed={seed}", chip=chip)
        for seed in range(3)
    )
    contract.check(expected, first.outputs)
    assert first.report["launches"] == first.report["memsets"] == 1
    assert not first.report["kernels"][0]["cooperative"]
    for other in others:
        np.testing.assert_array_equal(other.outputs, first.outputs)


@pytest.mark.parametrize("kind", KINDS)
def test_an_outer_product_has_no_data_to_hold(gpu, kind):
    data = [noise(300, 3, 4, seed=seed).astype("f4") for seed in range(2)]
    expected = contract.batch_norm_fisher(*data)
    program, inputs = single_op.write("batch_norm_fisher", data, {}, expected, False)
    contract.check(expected, run(gpu, program, inputs, f"--schedule={kind}").outputs)
