"""The contract's checks accept right results and refuse wrong ones."""

import numpy as np
import pytest
from norm_mlir.testing import contract

f32 = np.float32


def test_sync_batch_norm_joins_the_shards():
    ranks = contract.sync_batch_norm([f32([[1]]), f32([[2], [3], [6]])], epsilon=0.5)
    for expected, y in zip(ranks, ([[-1]], [[-0.5], [0], [1.5]]), strict=True):
        assert contract.check(expected, [f32(y), f32([3]), f32([3.5]), 4]) == 0


def test_refuses_the_variance_from_sums_of_squares():
    x = np.random.default_rng(0).normal(1e4, 1, (1000, 1)).astype(f32)
    _, _, variance, _ = contract.batch_norm(x)
    assert variance.check(x.astype(np.float64).var(0).astype(f32)) < 0.1
    with pytest.raises(AssertionError, match="variance"):
        variance.check((x * x).mean(0) - x.mean(0) ** 2)


@pytest.mark.parametrize(
    ("result", "wrong"),
    [
        (0, np.full((4, 1), np.nextafter(f32(0.3), f32(1)))),
        (0, np.full((4, 1), np.nan)),
        (0, np.full((4,), f32(0.3))),
        (1, np.nextafter(f32([255.1]), f32(0))),
        (1, f32([np.inf])),
        (2, f32([1e-30])),
        (2, f32([-1e-45])),
        (3, np.array(5)),
    ],
)
def test_equal_values_allow_no_error(result, wrong):
    expected = contract.batch_norm(np.full((4, 1), 255.1, f32), bias=f32([0.3]))
    right = [np.full((4, 1), 0.3, f32), f32([255.1]), f32([0]), 4]
    assert contract.check(expected, right) == 0
    with pytest.raises(AssertionError):
        expected[result].check(wrong)


def test_a_nan_must_spoil_its_own_statistic_and_no_other():
    _, mean, _, _ = contract.batch_norm(f32([[np.nan, 1], [1, 3]]))
    assert mean.check(f32([np.nan, 2])) == 0
    for wrong in ([1, 2], [np.nan, np.nan]):
        with pytest.raises(AssertionError):
            mean.check(f32(wrong))


@pytest.mark.parametrize("mode", ["add", "max"])
@pytest.mark.parametrize(
    ("op", "shape", "clauses"),
    [
        ("batch_norm", (4,), {}),
        ("batch_norm", (4,), {"mask": np.arange(6).reshape(3, 2) != 1}),
        ("group_norm", (4,), {"groups": 2}),
        ("layer_norm", (4, 2), {"first_axis": 1}),
        ("rms_norm", (2,), {}),
    ],
)
def test_gradients_are_the_derivatives(op, shape, clauses, mode):
    random = np.random.default_rng(0)
    dy, x = random.normal(size=(2, 3, 4, 2))
    point = {"x": x, "scale": random.normal(size=shape), "bias": np.zeros(shape)}
    # In mode max, this epsilon replaces some of the variances.
    clauses = {**clauses, "epsilon": 0.8, "epsilon_mode": mode}
    forward = getattr(contract, op)
    names = ["mean_square"] if op == "rms_norm" else ["mean", "variance"]
    values = [e.value for e in forward(**point, **clauses)[1:]]
    given = dict(zip(names, values, strict=False))
    gradients = getattr(contract, f"{op}_grad")(dy, **point, **given, **clauses)

    for (name, at), gradient in zip(point.items(), gradients, strict=True):
        step = 1e-6 * random.normal(size=at.shape)
        ahead, behind = (
            np.sum(dy * forward(**{**point, name: moved}, **clauses)[0].value)
            for moved in (at + step, at - step)
        )
        assert (ahead - behind) / 2 == pytest.approx(np.sum(gradient.value * step))
