"""What only a GPU can show: its tensors, streams, graphs and contexts."""

import copy
import functools
import math
from concurrent.futures import ThreadPoolExecutor

import norm_mlir
import norm_mlir.torch
import pytest
import torch
from cases import SCHEDULE_CASES
from gpu_support import (
    IMAGES,
    Scheduled,
    assert_near,
    capture,
    draw_batch,
    find_device,
    make_models,
    stack_norms,
    stall,
    to_arrays,
    to_tensor,
    train,
)
from norm_mlir.testing import contract
from support import FLOATS, normal, run_python
from torch import nn
from torch.testing import assert_close
from torch_support import randomize

each_kind = pytest.mark.parametrize("kind", SCHEDULE_CASES)


@pytest.fixture
def device(gpu):
    return find_device(gpu)


@pytest.fixture
def api(device):
    """`torch.cuda`, or its like for the host."""
    return torch.get_device_module(device)


def assert_same_bits(tensors, others):
    assert_close(tensors, others, rtol=0, atol=0)


@pytest.mark.parametrize(
    "layout", [torch.contiguous_format, torch.channels_last], ids=str
)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_results_stay_on_the_last_gpu(gpu, device, api, dtype, layout):
    """With several GPUs, that is not the current one."""
    place = torch.device(device, api.device_count() - 1)
    x, dy = (normal(IMAGES, dtype, seed) for seed in range(2))
    given = [to_tensor(a, place).contiguous(memory_format=layout) for a in (dy, x)]
    # The second call is a replay of the first.
    for _ in range(2):
        y, mean, var, _ = results = norm_mlir.batch_norm(given[1], target=gpu)
        contract.check(contract.batch_norm(x), to_arrays(results))
        assert (y.device, y.stride()) == (given[1].device, given[1].stride())
        gradients = norm_mlir.batch_norm_grad(*given, mean=mean, var=var, target=gpu)
        expected = contract.batch_norm_grad(dy, x, *to_arrays([mean, var]))
        contract.check(expected, to_arrays(gradients[:3]))


def call_behind_a_stall(layer, source, device):
    """x holds its values only for work that keeps its place on the current stream."""
    x = torch.full_like(source, math.nan)
    stall(device)
    results = layer(x.copy_(source))
    x.fill_(math.nan)
    return results


@each_kind
def test_calls_keep_their_place_on_side_streams(gpu, device, api, kind):
    layer = Scheduled(gpu, kind)
    sources = [layer.draw(seed) for seed in range(4)]
    layer(sources[0])
    api.synchronize()
    results = []
    # A stream's first allocation may wait for the GPU, so each has a second turn.
    for stream, source in zip([api.Stream(), api.Stream()] * 2, sources, strict=True):
        with api.stream(stream):
            results.append(call_behind_a_stall(layer, source, device))
    api.synchronize()
    for source, each in zip(sources, results, strict=True):
        layer.check(source, each)


def test_threads_with_streams_of_their_own(gpu, device, api):
    def work(seed):
        x = normal(IMAGES, seed=seed)
        layer = functools.partial(norm_mlir.group_norm, groups=2, target=gpu)
        with api.stream(api.Stream()):
            for _ in range(3):
                results = call_behind_a_stall(layer, to_tensor(x, device), device)
                contract.check(contract.group_norm(x, 2), to_arrays(results))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_training_on_a_side_stream(device, api):
    """Autograd makes the backward calls from a thread of its own."""
    model, reference = make_models(device)
    api.synchronize()
    with api.stream(api.Stream()):
        for seed in range(3):
            x, dy = draw_batch(seed)
            placed = x.to(device), dy.to(device)
            stall(device)
            results = train(model, *(each.clone() for each in placed))
            assert_near(results, train(reference, x.double(), dy.double()))


@pytest.mark.parametrize(
    ("kind", "warm_ups"), [*((kind, 1) for kind in SCHEDULE_CASES), ("team", 0)]
)
def test_a_graph_replays_on_new_data(gpu, device, kind, warm_ups):
    """Without a warm-up, the driver loads the kernel during the capture."""
    layer = Scheduled(gpu, kind)
    x = layer.draw(0)
    replay = capture(device, lambda: layer(x), warm_ups)
    for seed in range(1, 4):
        x.copy_(layer.draw(seed))
        results = replay()
        layer.check(x, results)
        assert_same_bits(results, layer(x))


def test_a_graph_of_a_training_step(device):
    model, reference = make_models(device)
    batch = draw_batch(0)
    x, dy = (each.to(device, copy=True) for each in batch)
    replay = capture(device, lambda: train(model, x, dy))
    train(reference, *(each.double() for each in batch))
    for seed in range(1, 4):
        batch = draw_batch(seed)
        x.copy_(batch[0])
        dy.copy_(batch[1])
        assert_near(replay(), train(reference, *(each.double() for each in batch)))


def test_a_graph_of_many_calls_to_a_dynamic_kernel(gpu, device):
    """The fourth shape gets that kernel. The graph must outlive the cache."""
    for samples in range(2, 6):
        x = to_tensor(normal((samples, 8, 20)), device)
        norm_mlir.batch_norm(x, target=gpu)
    replay = capture(
        device, lambda: [norm_mlir.batch_norm(x, target=gpu) for _ in range(20)]
    )
    norm_mlir.cache_clear()
    new = normal(x.shape, seed=1)
    x.copy_(to_tensor(new, device))
    for results in replay():
        contract.check(contract.batch_norm(new), to_arrays(results))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(
    "layer",
    [
        nn.BatchNorm2d(IMAGES[1]),
        nn.GroupNorm(2, IMAGES[1]),
        nn.InstanceNorm2d(IMAGES[1], affine=True),
        nn.LayerNorm(IMAGES[-1]),
        nn.RMSNorm(IMAGES[-1], eps=1e-5),
    ],
    ids=lambda layer: type(layer).__name__,
)
@pytest.mark.filterwarnings("ignore:Mismatch dtype")
def test_autocast_gives_the_dtypes_of_pytorchs_layers(device, layer, dtype):
    theirs = randomize(copy.deepcopy(layer)).to(device)
    exact = copy.deepcopy(theirs).to("cpu", torch.float64)
    model = norm_mlir.torch.convert(copy.deepcopy(theirs))
    x, dy = (each.to(dtype) for each in draw_batch(0))
    placed = x.to(device, copy=True).requires_grad_()
    with torch.autocast(device, dtype):
        y = model(placed)
        assert y.dtype == theirs(placed).dtype
    gradients = torch.autograd.grad(y, [placed, *model.parameters()], dy.to(y))
    assert [each.dtype for each in gradients[:2]] == [dtype, torch.float32]
    wanted = train(exact, x.double(), dy.double())
    for actual, value in zip([y, *gradients], wanted, strict=False):
        # Each is computed in float32, and rounded once.
        rounding, error = torch.finfo(actual.dtype).eps, 1e-5 * float(value.abs().max())
        assert_close(actual.double().cpu(), value, rtol=rounding, atol=error)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_torch_compile(device, mode):
    """The second mode records CUDA graphs in its second step, and then replays them."""
    torch.compiler.reset()
    _, reference = make_models(device)
    # A converted model would give the compiler PyTorch's own ops.
    model = stack_norms(norm_mlir.torch).to(device)
    model.load_state_dict(reference.state_dict())
    # test_torch_compile.py runs Inductor on the host, where it needs a C++ compiler.
    how = {"mode": mode} if device == "cuda" else {"backend": "aot_eager"}
    compiled = torch.compile(model, fullgraph=True, **how)
    for seed in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        x, dy = draw_batch(seed)
        assert_near(
            train(compiled, x.to(device), dy.to(device)),
            train(reference, x.double(), dy.double()),
        )


@pytest.mark.parametrize("kind", ["team", "cluster"])
def test_beside_a_busy_stream(gpu, device, api, kind):
    """Blocks that wait for each other must all get onto a chip that others fill."""
    layer = Scheduled(gpu, kind, whole_chip=True)
    x = layer.draw(0)
    alone = layer(x)
    layer.check(x, alone)
    matrix = torch.ones((4096 if device == "cuda" else 8,) * 2, device=device)
    busy, *streams = (api.Stream() for _ in range(3))
    api.synchronize()
    results = []
    for _ in range(20 if device == "cuda" else 1):
        with api.stream(busy):
            matrix @ matrix
        for stream in streams:
            with api.stream(stream):
                results.append(layer(x))
    api.synchronize()
    assert_same_bits(results, [alone] * len(results))


@functools.cache
def make_green_context():
    """It is kept, because PyTorch's allocator remembers its streams."""
    contexts = pytest.importorskip("torch.cuda.green_contexts")
    if not (contexts.SUPPORTED and hasattr(contexts.GreenContext, "Stream")):
        pytest.skip(f"PyTorch {torch.__version__} has no streams in green contexts")
    return contexts.GreenContext.create(num_sms=16, device_id=0)


@pytest.mark.parametrize("kind", ["team", "cluster"])
def test_on_a_part_of_the_chip(gpu, device, api, kind):
    layer = Scheduled(gpu, kind, whole_chip=True)
    x = layer.draw(0)
    stream = (make_green_context() if device == "cuda" else api).Stream()
    api.synchronize()
    with api.stream(stream):
        layer.check(x, call_behind_a_stall(layer, x, device))


DIGEST = """
import hashlib, sys, norm_mlir, numpy as np
target, samples = sys.argv[1], int(sys.argv[2])
digest = hashlib.sha256()
for shape in (samples, 8, 56, 56), (samples * 256, 40):
    x, dy = np.random.default_rng(0).normal(3, 2, (2, *shape)).astype("f4")
    for name, given in ("batch_norm", (x,)), ("group_norm", (x, 4)):
        y, mean, var, *_ = getattr(norm_mlir, name)(*given, target=target)
        grad = getattr(norm_mlir, name + "_grad")
        gradients = grad(dy, *given, mean=mean, var=var, target=target)
        for each in y, mean, var, *gradients[:3]:
            assert np.isfinite(each).all()
            digest.update(each.tobytes())
print(digest.hexdigest())
"""


def test_new_processes_give_the_same_bits(gpu):
    """Each compiles for itself, and so does the driver."""
    uncached = {"NORM_CACHE_DISABLE": "1", "CUDA_CACHE_DISABLE": "1"}
    line = ("-c", DIGEST, gpu, 256 if gpu == "cuda" else 1)
    assert run_python(*line, environment=uncached) == run_python(
        *line, environment=uncached
    )


@each_kind
def test_repeated_calls_give_the_same_bits(gpu, device, kind):
    layer = Scheduled(gpu, kind, whole_chip=kind in ("team", "cluster", "split"))
    x = layer.draw(0)
    first = layer(x)
    layer.check(x, first)
    for _ in range(200 if device == "cuda" else 1):
        assert_same_bits(layer(x), first)
