"""`torch.compile(backend="norm")`, against eager PyTorch in float64."""

import copy
import random
import re
import subprocess
import sys
from contextlib import contextmanager
from unittest.mock import patch

import norm_mlir
import norm_mlir.torch
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from norm_mlir._dispatch import kernels
from torch import nn
from torch.testing import assert_close
from torch_support import (
    assert_steps_agree,
    count_saved_bytes,
    randn,
    randomize,
    take_step,
)

pytestmark = pytest.mark.filterwarnings("ignore")
full = pytest.mark.full
# The smallest that get a kernel.
IMAGES, TOKENS = (4, 32, 24, 22), (3, 90, 256)


@pytest.fixture(autouse=True)
def _forget_graphs():
    torch.compiler.reset()


@contextmanager
def watch_programs():
    """Lists the text of each program that runs, once for each shape."""
    texts, load = [], kernels.load_kernel

    def watch(program, *others):
        texts.append(program.source())
        return load(program, *others)

    kernels.replays.clear()
    with patch.object(kernels, "load_kernel", watch):
        yield texts


def count_fusions(text):
    return len(norm_mlir.compile(text).schedules())


def compile_copy(model, **options):
    return torch.compile(copy.deepcopy(model), backend="norm", **options)


class Formula(nn.Module):
    def __init__(self, formula, size=None):
        super().__init__()
        self.formula = formula
        self.weight = size and nn.Parameter(torch.ones(size))

    def forward(self, *inputs):
        if self.weight is None:
            return self.formula(*inputs)
        return self.formula(*inputs, self.weight)


def rms(x, dim=-1):
    return x * (x.pow(2).mean(dim, keepdim=True) + 1e-6).rsqrt()


def standardize(x, dim=-1):
    centred = x - x.mean(dim, keepdim=True)
    return centred / (centred.square().mean(dim, keepdim=True) + 1e-5).sqrt()


def textbook(x):
    variance = x.var(-1, keepdim=True, unbiased=False)
    return (x - x.mean(-1, keepdim=True)) / (variance + 1e-5).sqrt()


def shift_windows(x, windows):
    """As Swin does. No strides describe these rows in the order of x's."""
    rows = windows.view(3, 3, 3, 2, 5, 256).transpose(2, 3).reshape(x.shape)
    return F.layer_norm(x + rows, (256,))


CASES = {
    "batch norm": (nn.Sequential(nn.BatchNorm2d(32), nn.Hardswish()), IMAGES),
    "group norm": (nn.Sequential(nn.GroupNorm(8, 32), nn.SiLU()), IMAGES),
    "instance norm": (nn.InstanceNorm2d(32, affine=True), IMAGES),
    "layer norm": (nn.Sequential(nn.LayerNorm(256), nn.GELU()), TOKENS),
    "RMS norm": (nn.Sequential(nn.RMSNorm(256, 1e-6), nn.ReLU6()), TOKENS),
    "Gemma's": (Formula(lambda x, w: rms(x) * (1 + w), 256), TOKENS),
    "after a sum": (Formula(lambda x, s, w: rms(x + s) * w, 256), TOKENS, TOKENS),
    "textbook": (Formula(textbook), TOKENS),
    "gated": (Formula(lambda x, g: standardize(x) * g.sigmoid()), TOKENS, TOKENS),
    "over channels": (
        Formula(lambda x, w: standardize(x, 1) * w[:, None, None], 32),
        IMAGES,
    ),
    "permuted": (
        Formula(lambda x: F.layer_norm(x.permute(0, 2, 3, 1), (32,)).tanh()),
        IMAGES,
    ),
    "heads": (Formula(lambda x, w: rms(x.unflatten(-1, (4, 64))) * w, 64), TOKENS),
    "a slice": (Formula(lambda x: rms(x[..., 256:])), (3, 90, 512)),
    "adaptive": (
        Formula(lambda x, a, b: F.layer_norm(x, (256,)) * (1 + a) + b),
        *(TOKENS, (3, 1, 256), (3, 1, 256)),
    ),
    "windows": (Formula(shift_windows), TOKENS, (27, 10, 256)),
}
QUICK = ("batch norm", "group norm", "after a sum", "textbook", "windows")
each_case = pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else full) for n in CASES]
)


def make_case(name, dtype=torch.float64):
    model, *shapes = CASES[name]
    inputs = [randn(*shape, seed=n).to(dtype) for n, shape in enumerate(shapes)]
    return randomize(copy.deepcopy(model)).to(dtype), inputs


@each_case
def test_both_passes_run_on_kernels(name):
    model, inputs = make_case(name)
    with watch_programs() as texts:
        assert_steps_agree(compile_copy(model, fullgraph=True), model, *inputs)
    assert len(texts) == 2
    assert count_fusions(texts[0]) == 1


@pytest.mark.parametrize(
    "name",
    ["group norm", *(pytest.param(n, marks=full) for n in ("batch norm", "Gemma's"))],
)
@pytest.mark.parametrize("is_square", [False, pytest.param(True, marks=full)])
def test_one_program_takes_any_size(name, is_square):
    model, (x,) = make_case(name)
    compiled = compile_copy(model, dynamic=True)
    with watch_programs() as texts:
        for batch, side in ((5, 70), (3, 9), (2, 33)):
            sizes = (32, side, side + 1 - is_square) if x.dim() == 4 else (side, 256)
            assert_steps_agree(compiled, model, randn(batch, *sizes))
    assert (len(texts), len(set(texts))) == (6, 2)


@full
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.half], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_it_is_as_close_to_float64_as_inductor_or_eager_mode(name, dtype):
    model, inputs = make_case(name, dtype)
    exact = take_step(copy.deepcopy(model).double(), *(x.double() for x in inputs))

    def measure(candidate):
        y, gradients, _ = take_step(candidate, *inputs)
        pairs = zip((y, *gradients), (exact[0], *exact[1]), strict=True)
        return np.array(
            [float((a - b).abs().mean() / b.abs().mean()) for a, b in pairs]
        )

    theirs = np.maximum(measure(torch.compile(copy.deepcopy(model))), measure(model))
    assert (measure(compile_copy(model)) <= 1.5 * theirs).all()


@pytest.mark.parametrize("name", ["batch norm", pytest.param("adaptive", marks=full)])
def test_the_programs_are_right_on_a_gpu(name, gpu):
    model, inputs = make_case(name, torch.float32)
    with watch_programs() as texts:
        take_step(compile_copy(model), *inputs)
    for text in texts:
        types = re.findall(r"%arg\d+: tensor<([\dx]*)f32>", text)
        shapes = [[int(size) for size in each.split("x")[:-1]] for each in types]
        arrays = [randn(*s, seed=n).float().numpy() for n, s in enumerate(shapes)]
        found, wanted = (norm_mlir.compile(text, t).main(*arrays) for t in (gpu, "cpu"))
        for a, b in zip(found, wanted, strict=True):
            np.testing.assert_allclose(a, b, atol=1e-5 * np.abs(b).max())


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.main, self.side = (
            nn.Sequential(nn.Conv2d(32, 32, 1, bias=False), nn.BatchNorm2d(32))
            for _ in range(2)
        )
        self.last = nn.Conv2d(32, 4, 1)

    def forward(self, x):
        return self.last((self.main(x) + self.side(x)).relu())


def test_a_residual_block_takes_the_convolutions_layout():
    model, x = Block(), randn(*IMAGES).float()
    compiled = compile_copy(model)
    with watch_programs() as texts:
        assert_steps_agree(compiled, model, x, atol=1e-3, rtol=1e-4)
    assert len(texts) == 3
    assert all("4x24x22x32xf32" in text and "4x32x24" not in text for text in texts)


@full
def test_rows_of_channels_keep_their_layout_between_convolutions():
    def normalize(x, weight):
        y = F.layer_norm((x + x.flip(0)).permute(0, 2, 3, 1), (32,), weight)
        return y.permute(0, 3, 1, 2)

    first, last = (nn.Conv2d(32, 32, 1) for _ in range(2))
    model, x = nn.Sequential(first, Formula(normalize, 32), last), randn(*IMAGES)
    with watch_programs() as texts:
        assert_steps_agree(compile_copy(model), model, x.float(), atol=1e-3, rtol=1e-4)
    assert ["4x24x22x32xf32" in text for text in texts] == [True, True]


@full
def test_it_saves_no_more_than_inductor():
    model, x = Block(), randn(*IMAGES).float()
    saved = count_saved_bytes(compile_copy(model), x)
    assert 0 < saved <= count_saved_bytes(torch.compile(model), x)


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (nn.BatchNorm2d(32).eval(), IMAGES),
        (nn.LayerNorm(256), (4, 256)),
        (Formula(lambda x: x - x.mean(-1, keepdim=True)), TOKENS),
        pytest.param(nn.Softmax(-1), TOKENS, marks=full),
    ],
    ids=["inference", "tiny", "no norm", "softmax"],
)
def test_what_inductor_does_better_stays_with_it(model, shape):
    x = randn(*shape).float()
    with watch_programs() as texts, torch.no_grad():
        assert_close(compile_copy(model)(x), model(x))
    assert texts == []


def test_a_converted_model_and_an_input_that_changes():
    def formula(norm, x):
        y = norm(x + 1)
        x.mul_(2)
        return y

    layer, (ours, theirs) = (
        nn.LayerNorm(256).double(),
        randn(*TOKENS).repeat(2, 1, 1, 1),
    )
    converted = norm_mlir.torch.convert(copy.deepcopy(layer))
    with watch_programs() as texts, torch.no_grad():
        y = torch.compile(formula, backend="norm")(converted, ours := ours.clone())
        assert_close((y, ours), (formula(layer, theirs), theirs))
    assert len(texts) == 1


def test_values_that_are_not_finite_spoil_what_they_do_in_pytorch():
    x = randn(*TOKENS).float()
    x[0, 0, 5], x[0, 1, 7], x[0, 2] = torch.inf, torch.nan, 1e30
    with watch_programs() as texts:
        assert_close(torch.compile(rms, backend="norm")(x), rms(x), equal_nan=True)
    assert len(texts) == 1


def test_a_formula_that_reduces_a_16_bit_input_as_it_is():
    x = randn(*TOKENS).bfloat16()
    with watch_programs() as texts:
        y = torch.compile(standardize, backend="norm")(x)
    assert_close(y, standardize(x))
    assert len(texts) == 1


def test_an_epsilon_that_dynamo_makes_a_tensor():
    def formula(x, eps):
        return x * (x.pow(2).mean(-1, keepdim=True) + eps).rsqrt()

    compiled, x = torch.compile(formula, backend="norm", dynamic=True), randn(*TOKENS)
    with watch_programs() as texts:
        for eps in (0.5, 0.25):
            assert_close(compiled(x, eps), formula(x, eps))
    assert len(texts) == 1
    # It is an argument that would stay on the host.
    assert re.search(r"%arg\d: f64", texts[0])


def view_what_inductor_stores(x, _):
    square = x * x
    return square.cumsum(-1), F.layer_norm(
        square.as_strided((256, 512), (512, 1)), (512,)
    )


def take_rows_whose_pitch_is_data(x, pitch):
    torch._check((size := pitch.item()) >= 256)
    torch._check(size <= 512)
    return F.layer_norm(x.view(256, 512)[:, :size].cumsum(0)[:, :256], (256,))


@full
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (view_what_inductor_stores, {}),
        (take_rows_whose_pitch_is_data, {}),
        (lambda x, _: rms(x), {"cpp_wrapper": True}),
    ],
)
def test_unusual_graphs(formula, options):
    inputs = randn(512, 256), torch.tensor(300)
    compiled = torch.compile(formula, backend="norm", options=options, fullgraph=True)
    with watch_programs() as texts:
        assert_close(compiled(*inputs), formula(*inputs))
    assert len(texts) == 1


def test_the_users_own_passes_and_options_still_apply():
    graphs, x = [], randn(*TOKENS)
    options = {"post_grad_custom_post_pass": graphs.append}
    with watch_programs() as texts:
        assert_close(torch.compile(rms, backend="norm", options=options)(x), rms(x))
    assert (len(graphs), len(texts)) == (1, 1)


@full
def test_it_needs_no_import_and_runs_from_inductors_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    program = """
import torch
x, layer = torch.randn(300, 256), torch.nn.LayerNorm(256)
torch.testing.assert_close(torch.compile(layer, backend="norm")(x), layer(x))
import norm_mlir
hits = torch._dynamo.utils.counters["inductor"]["fxgraph_cache_hit"]
print(norm_mlir.cache_info().size, hits)
"""
    for hits in range(2):
        line = [sys.executable, "-c", program]
        assert subprocess.check_output(line, text=True).split() == ["1", str(hits)]


def draw_formula(seed):
    """Norms, views and elementwise steps, each on any earlier value."""
    draw = random.Random(seed)
    unary = [
        *(rms, standardize, F.silu, F.relu, F.leaky_relu, F.hardswish),
        lambda x: x.cumsum(-1) / 8,
        lambda x: F.layer_norm(x, x.shape[-2:]),
        lambda x: F.group_norm(x, 4),
        lambda x: F.batch_norm(x, None, None, training=True),
        lambda x: rms(x, (0, 2)),
        lambda x: x.transpose(1, 2),
        lambda x: x.permute(1, 0, 2).reshape(x.shape),
        lambda x: x * x.mean(1, keepdim=True).sigmoid(),
        lambda x: x + x[:1],
        lambda x: x.where(x.abs() < 1, 0.5),
        lambda x: x @ x[0] / 8,
    ]
    binary = [torch.add, torch.mul, torch.maximum, lambda a, b: a.sub(b, alpha=2)]
    steps = [
        (
            function,
            [max(draw.choices(range(n), k=3)) for _ in range(1 + (function in binary))],
        )
        for n, function in enumerate(draw.choices(unary + 2 * binary, k=10), 2)
    ]
    returned = draw.sample(range(2, 11), 2)

    def formula(*values):
        values = [rms(values[0]), values[1]]
        for function, places in steps:
            values.append(function(*(values[place] for place in places)))
        return torch.stack([values[place] for place in (0, 1, -1, *returned)])

    return Formula(formula)


@pytest.mark.parametrize(
    "seed", [n if n in (0, 11) else pytest.param(n, marks=full) for n in range(40)]
)
def test_random_formulas(seed):
    model, inputs = draw_formula(seed), randn(2, 16, 64, 64).unbind()
    compiled = compile_copy(model, dynamic=seed % 4 == 3)
    with watch_programs() as texts:
        assert_steps_agree(compiled, model, *inputs, atol=1e-8, rtol=1e-8)
    assert texts
