"""Hard inputs of gradients, masks, sums, Fisher blocks, layer norm and RMS norm.

`check` holds every result to the accuracy contract. The tests add what is known
exactly.
"""

import harness
import numpy as np
import pytest
from layers import noise
from ml_dtypes import bfloat16 as bf16
from norm_mlir.testing import contract
from single_op import PLACES, check, check_grad, save, write

f16, f32, f64 = np.float16, np.float32, np.float64
FULL = pytest.mark.full
TRAINING = ("batch_norm", "group_norm", "layer_norm", "rms_norm")

everywhere = pytest.mark.parametrize("place", PLACES)
on_targets = pytest.mark.parametrize("target", harness.TARGETS)


def each_op(ops=TRAINING, turn=0):
    """Deals `ops` out among the places; the other pairings are for a full run."""
    cases = [
        pytest.param(op, place, marks=FULL if (i + j + turn) % 3 else ())
        for i, op in enumerate(ops)
        for j, name in enumerate(["cpu", "cuda-sim", "linalg"])
        for place in harness.with_gpu(name)
    ]
    return pytest.mark.parametrize(("op", "place"), cases)


def pair(*shape, dtype=f32, mean=0.0, std=1.0):
    """dy and x."""
    x = noise(*shape) * std + mean
    return (noise(*shape, seed=1) + 0.5).astype(dtype), x.astype(dtype)


def get_clauses(op, x, groups=2):
    """A scale, and what else `op` needs."""
    length = x.shape[-1 if op in ("layer_norm", "rms_norm") else 1]
    scale = {"scale": f32(noise(length, seed=2) + 3)}
    return {**scale, "groups": groups} if op == "group_norm" else scale


def backward(place, op, dy, x, **clauses):
    return check_grad(place, op, dy, x, **{**get_clauses(op, x), **clauses})


class TestGradients:
    @each_op()
    @pytest.mark.parametrize(("mean", "std"), [(100, 0.01), (1e4, 1)])
    def test_cancellation(self, op, place, mean, std):
        backward(place, op, *pair(3, 4, 333, mean=mean, std=std))

    @each_op(turn=1)
    @pytest.mark.parametrize("std", [1e-14, 1e16])
    def test_extreme_variances_without_epsilon(self, op, place, std):
        dy, x = pair(3, 4, 100, std=std)
        backward(place, op, dy * f32(1e12 if std < 1 else 1e-12), x, epsilon=0.0)

    @each_op(TRAINING[:3], turn=2)
    def test_constants(self, op, place):
        dy, x = pair(3, 4, 50, mean=1e10, std=0)
        assert not backward(place, op, dy, x)[1].any()

    @each_op(TRAINING[:3])
    def test_one_value(self, op, place):
        dy, x = pair(*{"batch_norm": (1, 27), "group_norm": (7, 27)}.get(op, (7, 1)))
        dx, dscale, _ = check_grad(place, op, dy, x, **get_clauses(op, x, 27))
        assert not dx.any() and not dscale.any()

    @each_op((*TRAINING, "batch_norm_inference"), turn=1)
    @pytest.mark.parametrize("dynamic", [False, True])
    def test_empty(self, op, place, dynamic):
        dx, *sums = backward(place, op, *pair(0, 4, 4), dynamic=dynamic)
        assert dx.shape == (0, 4, 4)
        np.testing.assert_equal(sums, [np.zeros(4)] * 2)

    @each_op(turn=2)
    def test_half_overflow(self, op, place):
        x = np.full((2, 2, 70_000), 300, f16)
        x[..., ::2] = -300
        dy = np.abs(x) + x / 3
        _, dscale, dbias = backward(place, op, dy, x)
        assert np.isfinite(dscale).all() and np.isfinite(dbias).all()

    @each_op()
    @pytest.mark.parametrize("length", [300_001, pytest.param(5_000_000, marks=FULL)])
    def test_long_sums(self, op, place, length):
        dy, x = pair(1, 2, length, mean=1e4)
        backward(place, op, np.sort(dy + 100), np.sort(x))

    @each_op(TRAINING[1:], turn=1)
    def test_many_samples(self, op, place):
        dy, x = pair(70_000, 4)
        backward(place, op, dy + 100, x)

    @each_op(turn=2)
    def test_epsilon_replaces_the_variance(self, op, place):
        dy, x = pair(3, 4, 50, std=1e-3)
        dx, _, _ = backward(place, op, dy, x, epsilon=0.25, epsilon_mode="max")
        other, _, _ = backward(place, op, dy, x * 2, epsilon=0.25, epsilon_mode="max")
        np.testing.assert_array_equal(dx, other)

    @everywhere
    def test_variances_next_to_epsilon(self, place):
        # The first is below 1e-5, although it is what 1e-5 rounds to.
        variance = np.array([f32(1e-5), np.nextafter(f32(1e-5), f32(1))])
        _, x = pair(50, 2, std=3e-3)
        given = {"mean": np.zeros(2, f32), "variance": variance}
        check(place, "batch_norm_grad", x, x, **given, epsilon_mode="max")

    @everywhere
    def test_a_wide_mean_is_not_rounded(self, place):
        dy, x = pair(50, 3, mean=1e4, std=0.01)
        check(place, "batch_norm_grad", dy, x, **save("batch_norm", f64(x)))

    @everywhere
    def test_one_infinity(self, place):
        dy, x = pair(5, 4, 30)
        clean = backward(place, "batch_norm", dy, x)
        dy[2, 1, 7] = x[3, 2, 9] = np.inf
        dx, dscale, _ = backward(place, "batch_norm", dy, x)
        assert not np.isfinite(dx[:, 1:3]).any()
        np.testing.assert_array_equal(dx[:, ::3], clean[0][:, ::3])
        np.testing.assert_array_equal(dscale[::3], clean[1][::3])

    @everywhere
    def test_inference_does_not_read_x_for_dx(self, place):
        dy, x = pair(6, 2)
        given = {"mean": f32([0, 1e15]), "variance": f32([4, 0.25]), "epsilon": 0.0}
        dx, _, _ = check(place, "batch_norm_inference_grad", dy, x * np.nan, **given)
        np.testing.assert_array_equal(dx, dy * f32([0.5, 2]))

    @everywhere
    @pytest.mark.parametrize(
        ("shape", "groups", "axis"), [((1, 12, 5, 5), 3, 1), ((2, 9, 10, 65), 13, 3)]
    )
    def test_odd_sizes(self, place, shape, groups, axis):
        clauses = {"scale": f16(noise(shape[axis])), "channel_axis": axis}
        check_grad(
            place, "group_norm", *pair(*shape, dtype=f16), groups=groups, **clauses
        )

    @on_targets
    def test_sizes_are_checked_at_run_time(self, target):
        dy, x = pair(2, 4, 3)
        clauses = {"groups": 2, **save("group_norm", x, groups=2)}
        expected = contract.group_norm_grad(dy, x, **clauses)
        program, inputs = write("group_norm_grad", [dy, x], clauses, expected, True)
        for position, shape, message in [
            (0, (2, 4, 5), "gradient has 5 elements on axis 2, but the input has 3"),
            (2, (2, 4), "mean has 4 elements on axis 1, but there are 2 groups"),
        ]:
            wrong = [*inputs[:position], np.ones(shape, f32), *inputs[position + 1 :]]
            with pytest.raises(AssertionError, match=message):
                harness.run(program, wrong, target)
        harness.run(program, [], target, options=["--random-inputs"])


def pad(a, mask):
    """`a`, of three axes, with NaN and infinities wherever `mask` is false."""
    junk = np.resize(np.array([np.nan, np.inf, -np.inf], a.dtype), a.shape)
    return np.where(mask[..., None], a, junk)


@everywhere
class TestMasks:
    def run(self, place, dy, x, mask, **clauses):
        dy, x = pad(dy, mask), pad(x, mask)
        affine = {name: f32([0.3, -2, 5]) for name in ("scale", "bias")}
        clauses |= {"feature_axes": [2], "mask": mask, **affine}
        forward = check(place, "batch_norm", x, **clauses)
        gradients = check_grad(place, "batch_norm", dy, x, **clauses)
        assert not forward[0][~mask].any() and not gradients[0][~mask].any()
        assert all(np.isfinite(result).all() for result in forward + gradients)
        return forward, gradients

    @pytest.mark.parametrize(("dtype", "dynamic"), [(f32, False), (bf16, True)])
    def test_padding(self, place, dtype, dynamic):
        mask = np.arange(300) >= np.array([[300], [129], [0], [299]])
        dy, x = pair(4, 300, 3, dtype=dtype, mean=100)
        forward, _ = self.run(place, dy, x, mask, dynamic=dynamic)
        assert forward[3] == 472

    def test_all_false(self, place):
        mask = np.zeros((4, 9), bool)
        forward, gradients = self.run(place, *pair(4, 9, 3), mask, epsilon=0.0)
        assert not any(result.any() for result in forward + gradients)

    def test_one_true(self, place):
        mask = np.arange(400).reshape(4, 100) == 333
        dy, x = pair(4, 100, 3, mean=1e10)
        (y, mean, variance, _), (dx, _, _) = self.run(place, dy, x, mask)
        np.testing.assert_equal([y[mask][0], mean], [f32([0.3, -2, 5]), x[mask][0]])
        assert not variance.any() and not dx.any()

    def test_more_than_a_half_can_count(self, place):
        mask = noise(2, 50_000, seed=3) < 1
        forward, _ = self.run(place, *pair(2, 50_000, 3, dtype=f16), mask)
        assert forward[3] == mask.sum() > 65504


@on_targets
@pytest.mark.parametrize(
    ("lengths", "masked"),
    [((1, 3), False), ((5, 0, 2), False), ((0, 0), False), ((2, 4, 0), True)],
    ids=str,
)
def test_uneven_and_empty_ranks(target, lengths, masked):
    dy, x = pair(sum(lengths), 20, 3, mean=100)
    clauses = {"feature_axes": [2], "scale": f32([1, -2, 3])}
    ends = np.cumsum(lengths)[:-1]
    masks, joined = [{}] * len(lengths), {}
    if masked:
        mask = noise(len(x), 20) < 0.5
        # The first rank holds data, but none that counts.
        mask[: lengths[0]] = False
        dy, x, joined = pad(dy, mask), pad(x, mask), {"mask": mask}
        masks = [{"mask": part} for part in np.split(mask, ends)]
    dys, xs = np.split(dy, ends), np.split(x, ends)

    def run(op, data, clauses, expected):
        programs, inputs = zip(
            *(
                write(op, own, clauses | mask, expected[0], dynamic=True)
                for *own, mask in zip(*data, masks, strict=True)
            ),
            strict=True,
        )
        results = harness.run_on_ranks(programs[0], inputs, target)
        for wanted, result in zip(expected, results, strict=True):
            contract.check(wanted, result.outputs)
            assert result.report["collectives"] == 1
        return results[0].outputs

    expected = contract.sync_batch_norm(xs, **clauses, **joined)
    _, mean, variance, count = run("sync_batch_norm", [xs], clauses, expected)
    clauses |= {"mean": mean, "variance": variance}
    expected = contract.sync_batch_norm_grad(dys, xs, **clauses, **joined)
    run("sync_batch_norm_grad", [dys, xs], {**clauses, "count": count}, expected)


class TestLayerAndRMSNorm:
    @everywhere
    def test_constants(self, place):
        x, bias = np.full((3, 100), 255.1, f32), np.full(100, 0.3, f32)
        y, mean, variance = check(place, "layer_norm", x, scale=bias * 7, bias=bias)
        assert (y == bias).all() and (mean == x[0, 0]).all() and not variance.any()

    @everywhere
    def test_half_overflow(self, place):
        x = np.resize(f16([300, -300]), (2, 70_000))
        y, mean_square = check(place, "rms_norm", x)
        np.testing.assert_array_equal(y, x / 300)
        np.testing.assert_allclose(mean_square, 90_000, rtol=1e-6)

    @each_op(TRAINING[2:])
    @pytest.mark.parametrize("shape", [(1, 1_000_003), (0, 5), (5, 0)], ids=str)
    def test_long_and_empty(self, op, place, shape):
        check(place, op, np.sort(pair(*shape, mean=1e4)[1]))


@everywhere
class TestFisher:
    def test_by_hand(self, place):
        # xhat is -1 and 1, so that G is 2 / 4 * [[-3, 3], [5, 5]].
        dy, x, scale = f32([[3], [5]]), f32([[1], [3]]), np.array(4, f32)
        (block,) = check(
            place, "batch_norm_fisher", dy, x, loss_scale=scale, epsilon=0.0
        )
        np.testing.assert_array_equal(block, [[4.25, 2], [2, 4.25]])

    def test_a_large_loss_scale_does_not_overflow(self, place):
        dy, x = pair(6, 3, 10)
        scale = np.array(1e25, f32)
        (block,) = check(place, "batch_norm_fisher", dy * scale, x, loss_scale=scale)
        np.testing.assert_array_equal(block, block.T)

    @pytest.mark.parametrize("dynamic", [False, True])
    def test_no_samples(self, place, dynamic):
        (block,) = check(place, "batch_norm_fisher", *pair(0, 3, 2), dynamic=dynamic)
        np.testing.assert_array_equal(block, np.zeros((6, 6)))


@pytest.mark.parametrize(
    ("place", "how"),
    [
        *((place, {}) for place in PLACES),
        ("linalg", {"lowering": "--convert-norm-to-linalg=accumulate-in-f64=false"}),
    ],
)
@pytest.mark.parametrize("dtype", [f32, f64])
def test_a_long_sum_of_equal_terms(place, how, dtype):
    check(place, "sum", np.full((1000, 2, 1001), 0.1, dtype), axes=[0, 2], **how)
