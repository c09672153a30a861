"""Streams, graphs and models for the tests of CUDA tensors.

For the target cuda-sim the device is the host, where streams do nothing and a graph
repeats its calls. That rehearses the tests themselves on a machine without a GPU.
"""

import copy

import harness
import norm_mlir
import norm_mlir.torch
import programs
import pytest
import torch
from cases import SCHEDULE_CASES, SMALL_CHIP, Case
from norm_mlir.testing import contract
from support import normal
from torch import nn
from torch_support import randn, randomize

IMAGES = (6, 8, 12, 20)


def find_device(gpu):
    if gpu == "cuda-sim":
        return "cpu"
    if not torch.cuda.is_available():
        pytest.skip(f"PyTorch {torch.__version__} cannot use the GPU")
    return "cuda"


def to_tensor(array, device):
    """PyTorch does not take NumPy's bfloat16."""
    dtype = getattr(torch, array.dtype.name)
    return torch.from_numpy(array.astype("f8")).to(device, dtype)


def to_arrays(tensors):
    return [each.detach().double().cpu().numpy() for each in tensors]


def stall(device):
    """Keeps the current stream busy for longer than the host takes to make a call."""
    if device == "cuda":
        torch.cuda._sleep(200_000_000)


def capture(device, work, warm_ups=1):
    """Returns a call that replays `work`, and returns its results."""
    api = torch.get_device_module(device)
    stream = api.Stream()
    api.synchronize()
    with api.stream(stream):
        for _ in range(warm_ups):
            work()
    if device == "cpu":
        return work
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        results = work()

    def replay():
        graph.replay()
        return results

    return replay


class Scheduled:
    """A batch norm on one kind of schedule: on a few multiprocessors, or on all."""

    def __init__(self, gpu, kind, whole_chip=False):
        harness.require_kind(gpu, kind)
        case, chip = SCHEDULE_CASES[kind], harness.fit_chip(gpu, SMALL_CHIP)
        if whole_chip and gpu == "cuda":
            case, chip = Case("batch_norm", (16, 24, 96, 96), "f32", False), None
        module = norm_mlir.compile(programs.write(case), gpu, chip=chip, schedule=kind)
        assert f"kind = {kind}," in module.schedules()[0][0]
        self._main, self._shape = module.main, case.shape
        self._device = find_device(gpu)
        self._affine = [normal(case.shape[1], seed=seed) for seed in (1, 2)]
        self._placed = [to_tensor(each, self._device) for each in self._affine]

    def draw(self, seed):
        return to_tensor(normal(self._shape, seed=seed), self._device)

    def __call__(self, x):
        return self._main(x, *self._placed)

    def check(self, x, results):
        expected = contract.batch_norm(x.cpu().numpy(), *self._affine)
        contract.check(expected[:3], to_arrays(results))


def stack_norms(library):
    channels, row = IMAGES[1], IMAGES[-1]
    norms = [
        library.BatchNorm2d(channels),
        library.GroupNorm(2, channels),
        library.InstanceNorm2d(channels, affine=True, track_running_stats=True),
        library.BatchNorm2d(channels, momentum=None),
        library.LayerNorm(row),
        library.RMSNorm(row, eps=1e-5),
    ]
    return nn.Sequential(*(layer for norm in norms for layer in (norm, nn.SiLU())))


def make_models(device, **options):
    """Every norm in float32 on the device, converted, and in float64 on the host."""
    reference = randomize(stack_norms(nn)).double()
    # A scale near 0 would leave the next norm little but rounding errors.
    for parameter in reference.parameters():
        parameter.data.div_(8).add_(1)
    model = copy.deepcopy(reference).to(device, torch.float32)
    return norm_mlir.torch.convert(model, **options), reference


def draw_batch(seed):
    """The input, and the gradient of the output."""
    return [randn(*IMAGES, seed=2 * seed + each).float() for each in range(2)]


def train(model, x, dy):
    """The output, the gradients of the input and the parameters, and the buffers."""
    x = x.detach().requires_grad_()
    y = model(x)
    gradients = torch.autograd.grad(y, [x, *model.parameters()], dy)
    return [y.detach(), *gradients, *model.buffers()]


def assert_near(tensors, wanted):
    """Float32 keeps each to this share of its largest value, through all the layers."""
    for actual, exact in zip(tensors, wanted, strict=True):
        torch.testing.assert_close(
            actual.detach().double().cpu(),
            exact.detach().double(),
            rtol=0,
            atol=1e-4 * float(exact.detach().abs().max()),
        )
