"""The gradients, masks and K-FAC's block, against the accuracy contract."""

import itertools

import norm_mlir
import numpy as np
import pytest
from norm_cases import Case
from norm_mlir.testing import contract
from support import BF16, FLOATS, TARGETS, lay_out, normal, same_layout

SHAPE = (3, 6, 5, 7)
LAST = (0, 2, 3, 1)
OPS = {
    "batch_norm": {},
    "batch_norm_inference": {},
    "group_norm": {"groups": 2},
    "layer_norm": {"first_axis": 2},
    "rms_norm": {"first_axis": 2},
}
each_op = pytest.mark.parametrize("op", OPS)
each_target = pytest.mark.parametrize("target", TARGETS)


def make(op, x=None, **options):
    x = normal(SHAPE) if x is None else x
    return Case(op, x, OPS[op] | options).with_parameters()


def fused(op, x, activation="relu"):
    return make(op, x, residual=normal(x.shape, x.dtype, 4), activation=activation)


def gradient(x):
    return normal(x.shape, x.dtype, 3)


@each_target
@each_op
def test_plain(op, target):
    case = make(op)
    case.check_gradients(gradient(case.x), target)


@each_target
@each_op
def test_fused_in_16_bits(op, target):
    case = fused(op, lay_out(normal(SHAPE, BF16), LAST), "silu")
    results = case.check_gradients(gradient(case.x), target)
    assert same_layout(results.dx, case.x) and same_layout(results.dresidual, case.x)


@pytest.mark.full
@each_target
@each_op
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("activation", [None, "relu", "silu"])
def test_every_type(activation, dtype, op, target):
    x = normal((4, 8, 33, 40), dtype)
    fused(op, x, activation).check_gradients(gradient(x), target)


@pytest.mark.parametrize(
    "orders",
    [
        [(2, 1, 0), (1, 0, 2)],
        pytest.param(list(itertools.permutations(range(3))), marks=pytest.mark.full),
    ],
    ids=["some", "all"],
)
@each_op
def test_layouts(op, orders):
    for order in orders:
        case = make(op, lay_out(normal((3, 4, 5)), order))
        assert same_layout(case.check_gradients(gradient(case.x)).dx, case.x)


@each_op
def test_dynamic_kernels(op):
    with norm_mlir.configure(sizes="dynamic"):
        for shape in [SHAPE, (2, 4, 9, 2), (0, 4, 9, 2)]:
            case = fused(op, normal(shape))
            case.check_gradients(gradient(case.x))


@each_target
@pytest.mark.parametrize("op", ["batch_norm", "group_norm"])
def test_views(op, target):
    case = make(op)
    dy = gradient(case.x)
    read_only = dy.copy()
    read_only.flags.writeable = False
    for view in (
        lay_out(dy, LAST),
        np.broadcast_to(dy[:1, :, :1], SHAPE),
        np.repeat(dy, 2, axis=3)[..., ::2],
        np.append(np.float32(0), dy)[1:].reshape(SHAPE),
        read_only,
    ):
        results = case.check_gradients(view, target)
        assert same_layout(results.dx, case.x)


def test_strides_of_axes_of_size_1_mean_nothing():
    x = normal((4, 6, 1, 1))
    dy = np.lib.stride_tricks.as_strided(gradient(x), strides=(24, 4, 1000, -8))
    make("batch_norm", x).check_gradients(dy)


@each_target
@each_op
def test_dx_in_the_buffer_of_dy(op, target):
    case = fused(op, lay_out(normal(SHAPE, BF16), LAST), "silu")
    # The second call is a replay.
    for _ in range(2):
        dy = lay_out(gradient(case.x), LAST)
        assert case.check_gradients(dy, target, out=dy).dx is dy


@each_op
@pytest.mark.parametrize("has_residual", [False, True])
def test_dx_in_the_buffer_of_a_dy_that_other_results_read(op, has_residual):
    case = fused(op, normal(SHAPE), None) if has_residual else make(op)
    dy = gradient(case.x)
    assert case.check_gradients(dy, out=dy).dx is dy


@pytest.mark.parametrize("shape", [(3, 6), (3, 6, 1), (1, 6), (1, 6, 5)], ids=str)
@pytest.mark.parametrize("op", ["batch_norm", "group_norm"])
def test_dx_in_the_buffer_of_dy_without_a_batch_or_an_image(op, shape):
    case = make(op, normal(shape))
    dy = gradient(case.x)
    assert case.check_gradients(dy, out=dy).dx is dy


@each_target
@pytest.mark.parametrize("has_residual", [False, True])
def test_a_replay_with_another_out_does_not_decide_for_dy(target, has_residual):
    """dresidual may still need dy, and only the compiled function knows if it does."""
    case = (
        fused("batch_norm", normal(SHAPE), None) if has_residual else make("batch_norm")
    )
    for in_place in (False, True, True, False):
        dy = gradient(case.x)
        out = dy if in_place else np.empty_like(dy)
        assert case.check_gradients(dy, target, out=out).dx is out


def test_an_accepted_alias_is_replayed(monkeypatch):
    x, residual = normal(SHAPE), normal(SHAPE, seed=1)
    for out in (x, residual):
        norm_mlir.batch_norm(x, residual=residual, out=out)
    monkeypatch.delattr("norm_mlir._dispatch.execution._plan_and_run")
    for out in (x, residual, np.empty_like(x)):
        assert norm_mlir.batch_norm(x, residual=residual, out=out).y is out


def test_dx_in_the_buffer_of_x():
    case = make("batch_norm")
    assert case.check_gradients(gradient(case.x), out=case.x).dx is case.x


@pytest.mark.parametrize("wrt", ["x", ("bias", "scale"), ["residual"]], ids=str)
def test_wrt_skips_results(wrt):
    case = fused("batch_norm", normal(SHAPE))
    dy, (_, statistics) = gradient(case.x), case.forward()
    expected = case.expect_gradients(dy, statistics)
    for _ in range(2):
        results = case.backward(dy, statistics, wrt=wrt)
        for wanted, actual in zip(expected, results, strict=True):
            if wanted.name[1:] in ([wrt] if wrt == "x" else wrt):
                wanted.check(actual)
            else:
                assert actual is None


def test_no_parameters_and_dy_of_another_type():
    case = Case("batch_norm", normal(SHAPE, "f2"), {"feature_axes": (1, 3)})
    case.check_gradients(normal(SHAPE, "f4", 3))


@each_target
def test_a_large_mean_and_a_clamped_variance(target):
    x = (1e4 + normal((50, 2, 9), "f8") * [[1], [1e-2]]).astype("f4")
    make("batch_norm", x, eps=0.01, eps_mode="max").check_gradients(gradient(x), target)


@each_target
@pytest.mark.parametrize("op", ["batch_norm", "group_norm"])
def test_an_empty_batch(op, target):
    x = normal((0, 6, 4))
    results = make(op, x).check_gradients(gradient(x), target)
    assert not results.dscale.any() and not results.dbias.any()


@each_target
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)], ids=str)
def test_padding_that_holds_nan(order, target):
    mask = np.arange(11) < np.array([[11], [0], [4], [7]])
    x, dy = lay_out(normal((4, 11, 5)), order), normal((4, 11, 5), seed=3)
    x[~mask] = dy[~mask] = np.nan
    case = make("batch_norm", x, feature_axes=(2,), mask=mask)
    y, *statistics = norm_mlir.batch_norm(x, **case.options, target=target)
    unpadded = contract.batch_norm(x[mask], case.options["scale"], case.options["bias"])
    contract.check(unpadded, [y[mask], *statistics])
    assert not y[~mask].any()
    assert not case.check_gradients(dy, target).dx[~mask].any()


def test_a_mask_leaves_the_residual_alone():
    case = fused("batch_norm", normal(SHAPE))
    mask = case.options["mask"] = normal((3, 5, 7)) > 1
    y, residual = case.forward()[0], case.options["residual"]
    padding = np.broadcast_to(~mask[:, None], SHAPE)
    np.testing.assert_array_equal(y[padding], np.maximum(residual[padding], 0))
    case.check_gradients(gradient(case.x))


@each_target
@pytest.mark.parametrize(
    ("order", "options"),
    [
        ((0, 1, 2, 3), {}),
        (LAST, {"diagonal": True, "loss_scale": np.array([128.0])}),
        ((3, 2, 0, 1), {"wrt": "scale", "feature_axes": (1, 3), "loss_scale": 4}),
    ],
    ids=["full", "diagonal", "half"],
)
def test_fisher(order, options, target):
    x = lay_out(normal(SHAPE), order)
    dy, n = gradient(x), len(x)
    within = tuple({1, 2, 3} - set(options.get("feature_axes", [1])))
    wide, axes = x.astype("f8"), (0, *within)
    mean, var = wide.mean(axes, keepdims=True), wide.var(axes, keepdims=True)
    halves = [dy * (wide - mean) / np.sqrt(var + 1e-5), dy.astype("f8")]
    halves = halves[: 1 if "wrt" in options else 2]
    rows = np.hstack([each.sum(within).reshape(n, -1) for each in halves])
    rows *= n / options.get("loss_scale", 1)
    wanted = rows.T @ rows / n
    wanted = wanted.diagonal() if "diagonal" in options else wanted
    block = norm_mlir.batch_norm_fisher(dy, x, **options, target=target)
    assert block.dtype == np.float32
    np.testing.assert_allclose(block, wanted, rtol=0, atol=1e-5 * wanted.max())


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"dy": normal((3, 6))}, ValueError, r"dy has shape \(3, 6\).*like x"),
        ({"mean": normal(5)}, ValueError, r"mean has shape \(5,\).*shape \(6,\)"),
        ({"var": None}, TypeError, "var must be a NumPy array"),
        ({"mask": normal((3, 5, 7))}, TypeError, "mask has dtype float32.*to bool"),
        ({"mask": normal(SHAPE) > 0}, ValueError, r"mask.*shape \(3, 5, 7\)"),
        ({"wrt": ("x", "weight")}, ValueError, "each of wrt must be.*not 'weight'"),
        ({"wrt": ()}, ValueError, "wrt is empty"),
        ({"wrt": "residual"}, ValueError, "only 'residual', but there is none"),
        ({"wrt": "bias", "out": normal(SHAPE)}, ValueError, "out receives dx"),
    ],
)
def test_bad_arguments(change, error, message):
    x = normal(SHAPE)
    arguments = {"dy": x, "x": x, "mean": normal(6), "var": normal(6)}
    with pytest.raises(error, match=message):
        norm_mlir.batch_norm_grad(**arguments | change)


def test_bad_arguments_of_fisher():
    x = normal(SHAPE)
    with pytest.raises(ValueError, match="axis 0 must number the samples"):
        norm_mlir.batch_norm_fisher(x, x, feature_axes=0)
    with pytest.raises(ValueError, match="loss_scale must be finite and more than 0"):
        norm_mlir.batch_norm_fisher(x, x, loss_scale=0)
