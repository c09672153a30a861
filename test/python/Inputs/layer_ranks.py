"""Checks a synchronized `BatchNorm`, as one of three ranks."""

import copy
import pickle

import numpy as np
from mpi4py import MPI
from norm_mlir import BatchNorm
from numpy.testing import assert_allclose

world = MPI.COMM_WORLD
shard = np.array([[1], [2, 3, 6], []][world.rank], np.float32).reshape(-1, 1)

# One value, three and none: the joined batch has the mean 3 and the variance 3.5.
for layer in (
    BatchNorm(1, convention="megengine", group=world),
    BatchNorm(1, convention="pytorch", process_group=world),
):
    assert_allclose(layer(shard), (shard - 3) / np.sqrt(3.5 + 1e-5), atol=1e-6)
    assert_allclose(layer.running_mean, 0.3, rtol=1e-6)
    assert_allclose(layer.running_var, 0.9 + 0.1 * 3.5 * 4 / 3, rtol=1e-6)

    # The empty rank counts the batches as the others do.
    layer = pickle.loads(pickle.dumps(layer))
    layer(shard, mode="finetune")
    layer(shard[:0], mode="finetune")
    layer(shard + 2, mode="finetune")
    assert layer.N == 2
    assert_allclose(layer.running_mean, 4, rtol=1e-6)

# A copy keeps its sub-group: ranks 0 and 2, or rank 1 alone.
group = world.Split(world.rank % 2)
layer = BatchNorm(1, convention="megengine", group=group, momentum=0)
twin = copy.deepcopy(layer)
assert twin.group is group
twin(shard)
assert_allclose(twin.running_mean, 11 / 3 if world.rank == 1 else 1, rtol=1e-6)

# Only training waits for the others.
if world.rank == 1:
    options = {"convention": "megengine", "group": world, "timeout": 5}
    BatchNorm(1, **options)(shard, mode="eval")
    BatchNorm(1, **options, freeze=True)(shard, mode="train")
    BatchNorm(1, **options, track_running_stats=False)(shard, mode="eval")
world.Barrier()

channels = 2 if world.rank == 0 else 3
layer = BatchNorm(
    channels, convention="megengine", group=world, name="stem", timeout=60
)
try:
    layer(np.ones((2, channels), np.float32))
except (RuntimeError, ValueError) as error:
    assert "stem" in str(error), error
else:
    raise AssertionError("the ranks' channel counts differ")

print("checked")
