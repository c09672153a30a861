"""What each rank runs for test_process_groups.py: RANK RANKS STORE CHECK..."""

import os
import signal
import sys
import threading

import disagreements
import norm_mlir
import pytest
import torch
import torch.distributed as dist
from norm_mlir.testing import contract
from support import TARGETS, normal

RANK, SIZE = int(sys.argv[1]), int(sys.argv[2])


def check_shards(group, shards, **options):
    rank = group.rank()
    results = norm_mlir.sync_batch_norm(
        torch.from_numpy(shards[rank]), comm=group, **options
    )
    results = [each.numpy() for each in results]
    contract.check(contract.sync_batch_norm(shards)[rank], results)
    bits = [None] * group.size()
    dist.all_gather_object(bits, results[1].tobytes() + results[2].tobytes(), group)
    assert len(set(bits)) == 1


def uneven_and_empty():
    for target in TARGETS:
        dtype = "f8" if target == "cpu" else "f4"
        shards = [normal((n, 4), dtype, n) for n in (3, 0, 5)]
        check_shards(dist.group.WORLD, shards, target=target)


def subgroups():
    group = dist.new_group([2, 0])
    shards = [normal((3, 4), seed=seed) for seed in range(2)]
    if RANK == 1:
        with pytest.raises(ValueError, match="comm is a group without this rank"):
            norm_mlir.sync_batch_norm(shards[0], comm=group)
    else:
        check_shards(group, shards)


def other_channel_count():
    world = dist.group.WORLD
    # First as a new layer, then as one on which the ranks once agreed.
    for _ in range(2):
        x = normal((2, 4 + RANK // 2))
        with pytest.raises(RuntimeError, match=r"'stem': rank 0 has 4 .* 2 has 5"):
            norm_mlir.sync_batch_norm(x, comm=world, name="stem")
        check_shards(world, [normal((2, 4))] * SIZE, name="stem")


def other_layers():
    disagreements.check_all(dist.group.WORLD, RANK, SIZE)


def missing_rank():
    late, interrupted = dist.new_group(), dist.new_group()
    x = normal((2, 4))
    if RANK == 0:
        with pytest.raises(RuntimeError, match=r"layer 'head': .*waited 0\.2 s"):
            norm_mlir.sync_batch_norm(x, comm=late, name="head", timeout=0.2)
        with pytest.raises(RuntimeError, match=r"layer 'tail': .*never finished"):
            norm_mlir.sync_batch_norm(x, comm=late, name="tail")
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            norm_mlir.sync_batch_norm(x, comm=interrupted, timeout=100)
    dist.barrier()


def killed_rank():
    x = normal((2, 4))
    for step in range(3):
        if (RANK, step) == (1, 2):
            os.kill(os.getpid(), signal.SIGKILL)
        norm_mlir.sync_batch_norm(x, comm=dist.group.WORLD, name="block.bn")


if __name__ == "__main__":
    dist.init_process_group(
        "gloo", init_method=f"file://{sys.argv[3]}", rank=RANK, world_size=SIZE
    )
    for name in sys.argv[4:]:
        globals()[name]()
