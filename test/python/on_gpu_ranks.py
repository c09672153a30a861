"""What each rank runs for test_gpu_ranks.py: TARGET BACKEND STORE RANKS RANK."""

import sys
from datetime import timedelta

import norm_mlir
import torch
import torch.distributed as dist
from gpu_support import (
    IMAGES,
    Scheduled,
    assert_near,
    capture,
    draw_batch,
    find_device,
    make_models,
    stall,
    to_arrays,
    to_tensor,
    train,
)
from norm_mlir._dispatch.process_groups import Transport
from norm_mlir.testing import contract
from support import BF16, normal

GPU, BACKEND, STORE = sys.argv[1:4]
RANKS, RANK = map(int, sys.argv[4:])
DEVICE = find_device(GPU)
API = torch.get_device_module(DEVICE)


def draw_shards(dtype, seed, least=2):
    sizes = [least + 3 * rank for rank in range(RANKS)]
    return [normal((n, 8, 50), dtype, (seed, n)) for n in sizes]


def synchronize(x, name):
    return norm_mlir.sync_batch_norm(x, comm=dist.group.WORLD, name=name, target=GPU)


def uneven_shards_on_a_side_stream():
    """The statistics of float64 are gathered, and the others reduced."""
    for dtype, least in ("f4", 2), ("f8", 2), (BF16, 0 if RANKS > 1 else 2):
        shards, dys = (draw_shards(dtype, seed, least) for seed in range(2))
        name = str(dtype)
        with API.stream(API.Stream()):
            # A layer's first call waits for the ranks, and its second only enqueues.
            for _ in range(2):
                x, dy = (to_tensor(each[RANK], DEVICE) for each in (shards, dys))
                stall(DEVICE)
                _, mean, var, count = results = synchronize(x.clone(), name)
                given = {"mean": mean, "var": var, "count": count, "target": GPU}
                gradients = norm_mlir.sync_batch_norm_grad(
                    dy, x, **given, comm=dist.group.WORLD, name=name
                )
                results, gradients = to_arrays(results), to_arrays(gradients[:3])
                contract.check(contract.sync_batch_norm(shards)[RANK], results)
                saved = {"mean": results[1], "variance": results[2]}
                expected = contract.sync_batch_norm_grad(dys, shards, **saved)
                contract.check(expected[RANK], gradients)
        bits = [None] * RANKS
        dist.all_gather_object(bits, results[1].tobytes() + results[2].tobytes())
        assert len(set(bits)) == 1


def data_parallel_training():
    """DDP averages the gradients of the ranks' losses, whose sum is the whole one."""
    model, reference = make_models(DEVICE, sync=True)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    rows = torch.arange(IMAGES[0]).tensor_split([2] * (RANKS - 1))[RANK]
    for seed in range(3):
        x, dy = draw_batch(seed)
        y, dx, *gradients = train(reference, x.double(), dy.double())
        part = x[rows].to(DEVICE).requires_grad_()
        parallel.zero_grad()
        own = parallel(part)
        own.backward(dy[rows].to(DEVICE))
        sums = [RANKS * each.grad for each in model.parameters()]
        wanted = [y[rows], dx[rows], *gradients[: len(sums)]]
        assert_near([own, part.grad, *sums], wanted)


def a_team_beside_collectives():
    """A collective's blocks wait for other ranks, so the team must give way."""
    layer = Scheduled(GPU, "team", whole_chip=True)
    x = layer.draw(RANK)
    bucket = torch.empty(1 << (24 if BACKEND == "nccl" else 8), device=DEVICE)
    for step in range(10 if DEVICE == "cuda" else 2):
        # The ranks take turns to be late.
        if step % RANKS == RANK:
            stall(DEVICE)
        work = dist.all_reduce(bucket.fill_(1), async_op=True)
        results = layer(x)
        work.wait()
    layer.check(x, results)
    assert bucket.eq(RANKS).all()


def a_graph_with_a_collective():
    x = to_tensor(draw_shards("f4", 0)[RANK], DEVICE)
    replay = capture(DEVICE, lambda: synchronize(x, "captured"))
    for seed in range(1, 4):
        shards = draw_shards("f4", seed)
        x.copy_(to_tensor(shards[RANK], DEVICE))
        contract.check(contract.sync_batch_norm(shards)[RANK], to_arrays(replay()))


def the_transport_alone():
    """A single rank sends nothing, so only this takes one GPU's messages to NCCL."""
    group = dist.new_group()
    transport = Transport(group)
    sent = torch.arange(5, dtype=torch.float64, device=DEVICE)
    joined = torch.zeros(RANKS, 5, dtype=torch.float64, device=DEVICE)
    gather = sent.data_ptr(), joined.data_ptr(), sent.nbytes
    reduce = joined.data_ptr(), joined.numel()
    for name, arguments in ("all_gather", gather), ("all_reduce", reduce):
        if DEVICE == "cuda":
            stream = API.current_stream().cuda_stream
            assert getattr(transport, f"enqueue_{name}")(*arguments, stream) is None
        else:
            assert getattr(transport, f"start_{name}")(*arguments) is None
            while (outcome := transport.poll()) is False:
                pass
            assert outcome is True
    assert joined.tolist() == [(RANKS * sent).tolist()] * RANKS


if __name__ == "__main__":
    API.set_device(RANK % API.device_count())
    if BACKEND == "gloo-on-stream":
        # Gloo also orders CUDA tensors with the stream, and so can pass for NCCL.
        dist.distributed_c10d.get_backend_config = lambda _: "cuda:nccl"
    dist.init_process_group(
        "nccl" if (BACKEND, DEVICE) == ("nccl", "cuda") else "gloo",
        init_method=f"file://{STORE}",
        timeout=timedelta(seconds=100),
        world_size=RANKS,
        rank=RANK,
    )
    uneven_shards_on_a_side_stream()
    data_parallel_training()
    a_team_beside_collectives()
    # Gloo's messages pass through the host, which a graph cannot do.
    if BACKEND == "nccl":
        the_transport_alone()
        a_graph_with_a_collective()
    dist.barrier()
    dist.destroy_process_group()
    print("passed")
