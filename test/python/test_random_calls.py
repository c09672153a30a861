"""Random shapes, types, layouts and options against the accuracy contract."""

import norm_mlir
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from norm_mlir._dispatch import kernels, specialization
from norm_mlir.testing import contract
from support import FLOATS, TARGETS, fuse, lay_out, normal, same_layout

pytestmark = pytest.mark.parametrize("target", TARGETS)
# Shrinking would compile a kernel for each attempt.
seeded = settings(
    max_examples=30,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)

dtypes = st.sampled_from(FLOATS)
sizes = st.sampled_from([3, 2, 5, 1, 4, 8, 17, 1, 6, 2, 3, 0])


def draw_array(draw, shape, dtype=None):
    values = normal(shape, dtype or draw(dtypes), draw(st.integers(0, 999)))
    if not shape:
        return values
    values = lay_out(values, draw(st.permutations(range(len(shape)))))
    return np.flip(values, 0) if draw(st.integers(0, 7)) == 7 else values


def draw_optional(draw, shape):
    return draw_array(draw, shape) if draw(st.booleans()) else None


def draw_features(draw):
    shape = tuple(draw(sizes) for _ in range(draw(st.sampled_from([3, 4, 2, 5, 1, 0]))))
    axes = [axis for axis in range(len(shape)) if draw(st.booleans())]
    spelled = [axis - len(shape) * draw(st.booleans()) for axis in axes]
    return shape, axes, spelled, tuple(shape[axis] for axis in axes)


def check_call(draw, shape, parameter_shape, target, op, expect):
    """Draws what all ops have in common."""
    x = draw_array(draw, shape)
    scale, bias = (draw_optional(draw, parameter_shape) for _ in range(2))
    eps = draw(st.sampled_from([1e-5, 1e-3, 2.0]))
    eps_mode = draw(st.sampled_from(["add", "max"]))
    residual = draw_optional(draw, shape)
    activation = draw(st.sampled_from([None, "relu", "silu"]))
    out = [None, x, draw_array(draw, shape, x.dtype)][draw(st.integers(0, 2))]
    y, *statistics = expect(x, scale, bias, epsilon=eps, epsilon_mode=eps_mode)
    expected = [fuse(y, residual, activation), *statistics]

    norm_mlir.cache_clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(kernels._histories, target, specialization.History())
        # Brings forward the dynamic kernels, and then those with dynamic channels.
        for limit in ["FREE_SHAPES", "MAX_CHANNEL_COUNTS"][: draw(st.integers(0, 2))]:
            patch.setattr(specialization, limit, 0)
        fused = {"residual": residual, "activation": activation, "out": out}
        results = op(x, scale, bias, eps=eps, eps_mode=eps_mode, target=target, **fused)
    contract.check(expected, results)
    assert [each.dtype for each in results] == [each.dtype for each in expected]
    if out is not None:
        assert results[0] is out
    elif min(x.strides, default=0) >= 0:
        assert same_layout(x, results[0])


@seeded
@given(st.data())
def test_batch_norm(target, data):
    shape, axes, spelled, features = draw_features(data.draw)

    def op(*arrays, **options):
        return norm_mlir.batch_norm(*arrays, feature_axes=spelled, **options)

    def expect(*arrays, **options):
        return contract.batch_norm(*arrays, feature_axes=axes, **options)

    check_call(data.draw, shape, features, target, op, expect)


@seeded
@given(st.data())
def test_batch_norm_inference(target, data):
    shape, axes, spelled, features = draw_features(data.draw)
    mean = draw_array(data.draw, features)
    var = np.asarray(np.abs(draw_array(data.draw, features)))

    def op(*arrays, **options):
        options |= {"mean": mean, "var": var, "feature_axes": spelled}
        return [norm_mlir.batch_norm_inference(*arrays, **options)]

    def expect(x, *parameters, **options):
        return contract.batch_norm_inference(
            x, mean, var, *parameters, feature_axes=axes, **options
        )

    check_call(data.draw, shape, features, target, op, expect)


@seeded
@given(st.data())
def test_group_norm(target, data):
    draw = data.draw
    shape = [draw(sizes) for _ in range(draw(st.sampled_from([3, 4, 2])))]
    axis, groups = (
        draw(st.integers(1, len(shape) - 1)),
        draw(st.sampled_from([2, 3, 1])),
    )
    shape[axis] *= groups
    spelled = axis - len(shape) * draw(st.booleans())

    def op(x, *parameters, **options):
        return norm_mlir.group_norm(
            x, groups, *parameters, channel_axis=spelled, **options
        )

    def expect(x, *parameters, **options):
        return contract.group_norm(x, groups, *parameters, channel_axis=axis, **options)

    check_call(draw, tuple(shape), (shape[axis],), target, op, expect)


@settings(seeded, max_examples=12)
@given(st.data())
def test_update_running(target, data):
    draw = data.draw
    shape = tuple(draw(st.lists(sizes, max_size=3)))
    running = [draw_array(draw, shape) for _ in range(2)]
    dtype = draw(dtypes)
    mean, var = (draw_array(draw, shape, dtype) for _ in range(2))
    count = draw(st.sampled_from([7, 0, 1, 70_000, 2**40]))
    factor, unbiased = draw(st.sampled_from([0.1, 0.0, 1.0])), draw(st.booleans())
    expected = contract.update_running(
        *running, mean, var, count, np.array(factor), unbiased=unbiased
    )
    results = norm_mlir.update_running(
        *running,
        mean=mean,
        var=var,
        count=draw(st.sampled_from([count, np.array(count), np.array([count])])),
        factor=draw(st.sampled_from([factor, np.array([factor])])),
        unbiased=unbiased,
        in_place=draw(st.booleans()),
        target=target,
    )
    contract.check(expected, results)
    assert [each.dtype for each in results] == [each.dtype for each in running]
