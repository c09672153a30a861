"""A row's bits depend neither on where it lies nor on how many others there are."""

from collections import defaultdict

import norm_mlir
import numpy as np
import pytest
from norm_cases import Case
from norm_mlir._dispatch import execution, kernels, specialization
from support import BF16, TARGETS, normal, spread_out

each_target = pytest.mark.parametrize("target", TARGETS)
SLICES = {
    "query": lambda qkv: qkv[..., :64],
    "heads of the key": lambda qkv: qkv.reshape(2, -1, 3, 4, 16)[:, :, 1],
    "every other sample": lambda qkv: qkv.reshape(4, -1, 192)[::2],
}


@pytest.fixture(autouse=True)
def chosen(monkeypatch):
    """The program of each call that is planned, in a process without a history."""
    programs, choose = [], specialization.History.choose

    def record(history, candidates):
        programs.append(choose(history, candidates))
        return programs[-1]

    monkeypatch.setattr(specialization.History, "choose", record)
    monkeypatch.setattr(kernels, "_histories", defaultdict(specialization.History))
    norm_mlir.cache_clear()
    return programs


def list_strided(program):
    return [each.name for each in program.operands if each.strides]


def assert_same_bits(results, wanted):
    for result, each in zip(results, wanted, strict=True):
        assert (result is each is None) or result.tobytes() == each.tobytes()


@each_target
@pytest.mark.parametrize("cut", SLICES.values(), ids=SLICES)
def test_a_slice_gives_the_bits_of_its_copy(cut, target, chosen):
    x, skip = (cut(normal((2, 6, 192), BF16, seed)) for seed in (0, 1))
    scale = normal(x.shape[-1])
    wanted = norm_mlir.add_rms_norm(x.copy(), skip.copy(), scale, target=target)
    for _ in range(2):
        results = norm_mlir.add_rms_norm(x, skip, scale, target=target)
        assert_same_bits(results, wanted)
        assert results.y.flags.c_contiguous and results.sum.flags.c_contiguous
    assert [list_strided(each) for each in chosen] == [[], ["x", "skip"]]


@each_target
@pytest.mark.parametrize(
    "sizes", ["auto", pytest.param("dynamic", marks=pytest.mark.full)]
)
def test_the_gradient_reads_slices(sizes, target):
    x, dy, residual = (
        normal((2, 6, 192), seed=seed)[..., 64:128] for seed in (0, 1, 2)
    )
    scale, bias = np.split(normal((2, 1, 128), seed=3), 2, axis=-1)
    options = {
        "scale": scale,
        "bias": bias,
        "residual": residual,
        "activation": "relu6",
    }
    with norm_mlir.configure(sizes=sizes):
        case = Case("layer_norm", x, options)
        case.check_forward(target)
        assert case.check_gradients(dy, target).dx.flags.c_contiguous


@pytest.mark.parametrize("kind", ["numpy", "torch"])
def test_nothing_is_copied(kind, monkeypatch):
    wrap = np.asarray if kind == "numpy" else pytest.importorskip("torch").from_numpy
    qkv = normal((256, 3 * 256))
    x, dy, out = wrap(qkv[:, :256]), wrap(qkv[:, 256:512]), wrap(normal((256, 256)))
    for view in (execution.NumPyView, execution.TorchView):
        monkeypatch.setattr(view, "assign", lambda *_: pytest.fail("a copy was made"))
    for is_warm in (False, True):
        if is_warm:
            monkeypatch.delattr(execution, "_plan_and_run")
        _, square = norm_mlir.rms_norm(x, out=out)
        dx = norm_mlir.rms_norm_grad(dy, x, mean_square=square, wrt="x").dx
    monkeypatch.undo()
    case = Case("rms_norm", qkv[:, :256])
    case.expect()[0].check(np.asarray(out))
    statistics = {"mean_square": np.asarray(square)}
    case.expect_gradients(qkv[:, 256:512], statistics)[0].check(np.asarray(dx))


def test_a_gpu_copies_rows_that_have_lost_their_alignment(gpu, chosen):
    x = normal((5, 65))[:, :64]
    wanted = norm_mlir.layer_norm(x.copy(), target=gpu)
    assert_same_bits(norm_mlir.layer_norm(x, target=gpu), wanted)
    assert chosen[0] == chosen[1]


@each_target
def test_the_last_token_of_a_growing_sequence_shares_a_kernel(target):
    for length in range(2, 40):
        Case("rms_norm", normal((2, length, 16))[:, -1]).check_forward(target)
    assert norm_mlir.cache_info().size == 1 + specialization.FREE_SHAPES


@each_target
def test_out_that_overlaps_a_slice(target):
    values = normal((6, 16))
    # The first place overlaps nothing, and so leaves a call to repeat.
    for start in (200, 0, 16, 80, None):
        memory = np.zeros(400, "f4")
        x = memory[:192].reshape(6, 32)[:, :16]
        x[...] = values
        out = x if start is None else memory[start:][:96].reshape(6, 16)
        assert Case("layer_norm", x).check_forward(target, out=out).y is out


def test_out_in_the_memory_of_a_skip_whose_rows_are_in_another_order():
    """The two cover the same bytes, but no row of one is that row of the other."""
    x, memory = normal((3, 40, 16)), normal((40, 3, 16), seed=1)
    case = Case("add_rms_norm", x, skip=memory.transpose(1, 0, 2))
    case.check_forward(out=memory.reshape(x.shape))


def check_row_counts(op, shape, dtype, target, counts, per_row=False):
    """Takes the first rows, and the last ones, of the largest count."""
    x, skip, scales = (normal((max(counts), *shape), dtype, seed) for seed in (0, 1, 2))
    scale, bias = normal(shape, seed=3), normal(shape, seed=4)

    def run(rows):
        inputs = [x[rows], skip[rows]][: 1 + op.startswith("add")]
        parameters = scales[rows] if per_row else scale, bias
        return getattr(norm_mlir, op)(*inputs, *parameters, first_axis=1, target=target)

    whole = run(slice(None))
    for count in counts:
        for rows in (slice(count), slice(-count, None)):
            assert_same_bits(run(rows), [each[rows] for each in whole])


@each_target
@pytest.mark.parametrize(
    ("op", "shape", "dtype", "per_row"),
    [
        ("add_rms_norm", (768,), BF16, False),
        ("layer_norm", (333,), "f4", False),
        ("layer_norm", (4, 25), "f4", True),
    ],
    ids=str,
)
def test_any_number_of_rows(op, shape, dtype, per_row, target):
    check_row_counts(op, shape, dtype, target, (1, 2, 7, 33, 300), per_row)


@pytest.mark.full
@each_target
@pytest.mark.parametrize("sizes", ["static", "dynamic"])
@pytest.mark.parametrize(
    ("op", "width", "dtype"),
    [
        ("rms_norm", 7, "f4"),
        ("layer_norm", 64, "f2"),
        ("add_layer_norm", 1025, "f8"),
        ("rms_norm", 4096, "f4"),
        ("layer_norm", 20_001, BF16),
        ("add_rms_norm", 65_536, "f4"),
    ],
    ids=str,
)
def test_any_number_of_rows_of_any_width(op, width, dtype, sizes, target):
    counts = [n for n in (1, 2, 7, 33, 300, 5000) if n * width < 2_500_000]
    with norm_mlir.configure(sizes=sizes):
        check_row_counts(op, (width,), dtype, target, counts)


@pytest.mark.parametrize("leading", [(), (2,)], ids=["one axis", "two axes"])
def test_a_width_is_static_for_all_calls_or_for_none(leading, chosen, monkeypatch):
    def stop(*_):
        raise InterruptedError

    monkeypatch.setattr(kernels._Cache, "find", stop)
    is_static = defaultdict(set)
    for rows in (5, 1, 2, 3, 4, 6):
        for width in range(2, 50):
            x = normal((rows, *leading, width))
            for each in (x, spread_out(x), x[None]):
                with pytest.raises(InterruptedError):
                    norm_mlir.layer_norm(each, first_axis=-1 - len(leading))
                is_static[width].add(chosen[-1].sizes[-1] is not None)
    assert set(map(frozenset, is_static.values())) == {
        frozenset([True]),
        frozenset([False]),
    }


@each_target
def test_any_number_of_samples_with_channels_first(target, monkeypatch):
    monkeypatch.setattr(specialization, "FREE_SHAPES", 1)
    # The first image's size is static, and the second's dynamic.
    for image in ((3, 5), (2, 7)):
        x = normal((5, 300, *image))
        whole, *parts = (
            norm_mlir.layer_norm(x[:n], axes=1, target=target) for n in (5, 1, 3)
        )
        for part in parts:
            assert_same_bits(part, [each[: len(part.y)] for each in whole])
