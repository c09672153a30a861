"""What each rank runs for test_ranks.py. The arguments name functions of this file."""

import itertools
import sys

import disagreements
import norm_mlir
import numpy as np
import pytest
from mpi4py import MPI
from norm_cases import Case
from norm_mlir.testing import contract
from support import BF16, TARGETS, fuse, lay_out, normal, same_layout

WORLD = MPI.COMM_WORLD


def check_shards(comm, shards, *parameters, feature_axes=(1,), **options):
    x = shards[comm.rank]
    y, *statistics = contract.sync_batch_norm(
        shards, *parameters, feature_axes=feature_axes
    )[comm.rank]
    y = fuse(y, options.get("residual"), options.get("activation"))
    results = norm_mlir.sync_batch_norm(
        x, *parameters, comm=comm, feature_axes=feature_axes, **options
    )
    contract.check([y, *statistics], results)
    assert same_layout(x, results.y)
    assert len(set(comm.allgather(results.mean.tobytes() + results.var.tobytes()))) == 1
    return results


def uneven_and_empty():
    values = [[1], [2, 3, 6], []][: WORLD.size]
    shards = [np.array(each, "f4").reshape(-1, 1) for each in values]
    for target in TARGETS:
        _, mean, var, count = check_shards(WORLD, shards, target=target)
        assert (mean.item(), var.item(), count.item()) == pytest.approx((3, 3.5, 4))
        running = norm_mlir.update_running(
            np.zeros(1), np.ones(1), mean=mean, var=var, count=count, factor=0.1
        )
        assert running.var.round(4) == 1.3667
        check_shards(WORLD, [np.empty((0, 3, 2), "f4")] * WORLD.size, target=target)


def layouts_and_options():
    """Each rank has a layout of its own, and so its own order of the feature axes."""
    orders = [(0, 2, 3, 1), (0, 1, 2, 3), (3, 2, 1, 0)]
    cases = [(t, "f8") for t in TARGETS]
    cases += [(t, BF16 if t == "cpu" else "f4") for t in TARGETS]
    for target, dtype in cases:
        shards = [
            lay_out(normal((2 + rank, 4, 3, 4), dtype, rank), orders[rank])
            for rank in range(WORLD.size)
        ]
        x = shards[WORLD.rank]
        fused = {"residual": normal(x.shape), "activation": "relu", "target": target}
        check_shards(WORLD, shards, normal(4), normal(4), **fused)
        scale = normal((4, 3, 4))
        check_shards(WORLD, shards, scale, feature_axes=(1, 2, 3), target=target)
        check_shards(WORLD, shards, feature_axes=(1, 3), out=x, **fused)


def changing_sizes():
    for step in range(6):
        shards = [
            lay_out(normal((step + rank, 3, 2), seed=rank), (0, 2, 1))
            for rank in range(WORLD.size)
        ]
        check_shards(WORLD, shards, name="stream")
        check_shards(WORLD, shards, feature_axes=(1, 2))


def names_share_a_kernel():
    norm_mlir.cache_clear()
    for name in ("first", "second", None):
        check_shards(WORLD, [normal((2, 4))] * WORLD.size, name=name)
    assert norm_mlir.cache_info().size == 1


def subgroups():
    shards = [normal((3, 4), seed=rank) for rank in range(WORLD.size)]
    # The second group may get the handle of the first.
    for colors in ([0, 1, 0], [0, 0, 1]):
        group = WORLD.Split(colors[WORLD.rank], -WORLD.rank)
        check_shards(group, [shards[rank] for rank in group.allgather(WORLD.rank)])
        check_shards(WORLD, shards)
        group.Free()
    with pytest.raises(ValueError, match="comm is COMM_NULL"):
        norm_mlir.sync_batch_norm(shards[0], comm=group)


def compiled_program():
    module = norm_mlir.compile("""
    !x = tensor<?x4xf32>
    func.func @main(%x: !x, %comm: !norm.communicator) -> (tensor<i64>, tensor<i64>) {
      %world = norm.world
      %a:4 = norm.sync_batch_norm %x over %comm : !x
      %b:4 = norm.sync_batch_norm %x over %world : !x
      return %a#3, %b#3 : tensor<i64>, tensor<i64>
    }""")
    x = normal((2, 4))
    assert module.main(x, WORLD) == (2 * WORLD.size, 2)
    assert module.main(x, MPI.COMM_SELF, world=WORLD) == (2, 2 * WORLD.size)


def check_pieces(op, shape, axis, ends, orders, dtype, target, scale_shape, **options):
    """Cuts `axis` at the `ends`, and lays each rank's piece out in its own order."""
    bounds = [0, *ends, shape[axis]][WORLD.rank :][:2]
    order = orders[WORLD.rank]

    def cut(array):
        """Parameters that run along the axis are cut too."""
        place = axis - len(shape)
        if array.ndim < -place or array.shape[place] != shape[axis]:
            return array
        return array.take(range(*bounds), place)

    x, dy, skip, dsum = (normal(shape, dtype, seed) for seed in range(4))
    more = [skip, dsum] * op.startswith("add")
    parameters = {"scale": normal(scale_shape), "bias": normal(scale_shape, seed=1)}
    whole = Case(op, x, options | parameters, *more)
    x, own_dy, *more = (lay_out(cut(each), order) for each in (x, dy, *more))
    piece = Case(op, x, options | {n: cut(v) for n, v in parameters.items()}, *more)

    results = getattr(norm_mlir, op)(
        *piece.inputs, **piece.options, comm=WORLD, target=target
    )
    statistics = {n: v for n, v in results._asdict().items() if n not in ("y", "sum")}
    expected = whole.expect()
    count = len(piece.inputs)
    contract.check([e.map(cut) for e in expected[:count]] + expected[count:], results)
    assert (
        len(set(WORLD.allgather(b"".join(a.tobytes() for a in statistics.values()))))
        == 1
    )

    dx = whole.expect_gradients(dy, statistics)[0].map(cut)
    expected = [dx, *piece.expect_gradients(own_dy, statistics)[1:3]]
    # A rank that wants no dx must still send its sums.
    for wrt in (["x", "scale", "bias"], ["x"] if WORLD.rank else ["scale"]):
        results = piece.backward(own_dy, statistics, comm=WORLD, wrt=wrt, target=target)
        for name, wanted, actual in zip(
            ("x", "scale", "bias"), expected, results, strict=False
        ):
            if name in wrt:
                wanted.check(actual)


def pieces_of_images():
    """Channels first, channels last, and with the samples inside the channels."""
    orders = [(0, 1, 2, 3), (0, 2, 3, 1), (1, 0, 2, 3)]
    for target, dtype, ends in zip(
        TARGETS, ["f8", "f4", BF16], [(1, 4), (3, 3)] * 2, strict=False
    ):
        check_pieces(
            "group_norm", (2, 6, 7, 3), 2, ends, orders, dtype, target, (6,), groups=2,
            activation="silu",
        )  # fmt: skip


def pieces_of_rows():
    orders = [(0, 1, 2), (1, 0, 2), (2, 1, 0)]
    check_pieces("add_rms_norm", (2, 3, 9), 2, (0, 1), orders, BF16, "cpu", (9,))
    check_pieces(
        "layer_norm", (2, 3, 9), 2, (4, 5), orders, "f4", TARGETS[-1], (2, 1, 9)
    )


def pieces_in_any_layout():
    orders = list(itertools.permutations(range(3)))
    for target, first, sizes in itertools.product(TARGETS, (0, 3), ("auto", "dynamic")):
        common = orders[first:], "f8" if first else "f2", target
        with norm_mlir.configure(sizes=sizes):
            check_pieces("rms_norm", (2, 9, 3), 1, (1, 1), *common, (1, 9, 1), axes=[1])
            check_pieces("add_layer_norm", (2, 3, 9), 2, (2, 8), *common, (9,))
            check_pieces(
                "group_norm", (2, 4, 9), 2, (0, 8), *common, (2, 4, 1), groups=2
            )


def other_statistics():
    """Rank 1 strays, and the communicator survives each time."""
    x, ones = normal((6, 4)), np.ones(6, "f4")

    def forward(op, shape):
        return lambda: getattr(norm_mlir, op)(normal(shape), comm=WORLD, name="ln")

    def backward():
        return norm_mlir.rms_norm_grad(x, x, mean_square=ones, comm=WORLD, name="ln")

    with norm_mlir.configure(sizes="dynamic"):
        for most, stray, parts in [
            (
                forward("layer_norm", (2, 3, 4)),
                forward("layer_norm", (3, 2, 4)),
                ("2x3", "3x2"),
            ),
            (
                forward("rms_norm", (6, 4)),
                forward("rms_norm", (0, 4)),
                (" 6 f32", " 0 f32"),
            ),
            (forward("rms_norm", (6, 4)), forward("layer_norm", (6, 4)), ("RMS",)),
            (forward("rms_norm", (6, 4)), backward, ()),
        ]:
            with disagreements.refused("'ln'", "rank 0 has", "rank 1 has", *parts):
                (stray if WORLD.rank == 1 else most)()
            most()


def other_channel_count():
    x = normal((2, 4 + WORLD.rank))
    with pytest.raises(RuntimeError, match=r"'stem': rank 0 has 4 .* rank 1 has 5"):
        norm_mlir.sync_batch_norm(x, comm=WORLD, name="stem")
    check_shards(WORLD, [normal((2, 4))] * WORLD.size)


def other_layers():
    disagreements.check_all(WORLD, WORLD.rank, WORLD.size)


def missing_rank():
    x = normal((2, 4))
    used, unused = WORLD.Dup(), WORLD.Dup()
    norm_mlir.sync_batch_norm(x, comm=used)
    if WORLD.rank == 0:
        for comm in (used, unused):
            with pytest.raises(RuntimeError, match=r"layer 'head': .*waited 0\.2 s"):
                norm_mlir.sync_batch_norm(x, comm=comm, name="head", timeout=0.2)
            with pytest.raises(RuntimeError, match="layer 'tail'"):
                norm_mlir.sync_batch_norm(x, comm=comm, name="tail")
    WORLD.Barrier()


def missing_rank_in_backward():
    module = norm_mlir.compile("""
    !x = tensor<?x4xf32>
    !c = tensor<4xf32>
    func.func @main(%x: !x, %c: !c, %n: tensor<i64>, %comm: !norm.communicator) -> !x {
      %d:3 = norm.sync_batch_norm_grad %x, %x over %comm mean(%c : !c) variance(%c : !c)
          count(%n : tensor<i64>) : !x loc("head")
      return %d#0 : !x
    }""")
    arguments = (normal((2, 4)), np.ones(4, "f4"), np.array(4), WORLD.Dup())
    module.main(*arguments)
    if WORLD.rank == 0:
        with pytest.raises(RuntimeError, match=r"layer at head: .*waited 0\.2 s"):
            module.main(*arguments, timeout=0.2)
    WORLD.Barrier()


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
    if len(WORLD.gather(None) or []) == WORLD.size:
        print("passed")
