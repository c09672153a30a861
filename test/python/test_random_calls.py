"""Random shapes, types, layouts and options against the accuracy contract."""

from contextlib import contextmanager

import norm_mlir
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from norm_cases import Case
from norm_mlir._dispatch import kernels, specialization
from norm_mlir.testing import contract
from support import (
    ACTIVATIONS,
    FLOATS,
    TARGETS,
    fuse,
    lay_out,
    normal,
    same_layout,
    spread_out,
)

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
activations = st.sampled_from([None, None, *ACTIVATIONS])
sizes = st.sampled_from([3, 2, 5, 1, 4, 8, 17, 1, 6, 2, 3, 0])


def draw_array(draw, shape, dtype=None):
    values = normal(shape, dtype or draw(dtypes), draw(st.integers(0, 999)))
    if not shape:
        return values
    values = lay_out(values, draw(st.permutations(range(len(shape)))))
    return draw_view(draw, values)


def draw_view(draw, values):
    match draw(st.integers(0, 7)):
        case 7:
            return np.flip(values, 0)
        case 5 | 6:
            return spread_out(values, draw(st.integers(0, values.ndim - 1)))
    return values


def draw_optional(draw, shape):
    return draw_array(draw, shape) if draw(st.booleans()) else None


def draw_features(draw):
    shape = tuple(draw(sizes) for _ in range(draw(st.sampled_from([3, 4, 2, 5, 1, 0]))))
    axes = [axis for axis in range(len(shape)) if draw(st.booleans())]
    spelled = [axis - len(shape) * draw(st.booleans()) for axis in axes]
    return shape, axes, spelled, tuple(shape[axis] for axis in axes)


@contextmanager
def draw_history(draw, target):
    norm_mlir.cache_clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(kernels._histories, target, specialization.History())
        # Brings forward the dynamic kernels, and then those with dynamic channels.
        for limit in ["FREE_SHAPES", "MAX_CHANNEL_COUNTS"][: draw(st.integers(0, 2))]:
            patch.setattr(specialization, limit, 0)
        yield


def check_call(draw, shape, parameter_shape, target, op, expect):
    """Draws what all ops have in common."""
    x = draw_array(draw, shape)
    scale, bias = (draw_optional(draw, parameter_shape) for _ in range(2))
    eps = draw(st.sampled_from([1e-5, 1e-3, 2.0]))
    eps_mode = draw(st.sampled_from(["add", "max"]))
    residual = draw_optional(draw, shape)
    activation = draw(activations)
    out = [None, x, draw_array(draw, shape, x.dtype)][draw(st.integers(0, 2))]
    y, *statistics = expect(x, scale, bias, epsilon=eps, epsilon_mode=eps_mode)
    expected = [fuse(y, residual, activation), *statistics]

    with draw_history(draw, target):
        fused = {"residual": residual, "activation": activation, "out": out}
        results = op(x, scale, bias, eps=eps, eps_mode=eps_mode, target=target, **fused)
    contract.check(expected, results)
    assert [each.dtype for each in results] == [each.dtype for each in expected]
    if out is not None:
        assert results[0] is out
    else:
        assert same_layout(x.copy("K"), results[0])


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


def draw_form(draw, op):
    """A group, layer or RMS norm, whose parameters may broadcast."""
    shape = [draw(sizes) for _ in range(draw(st.sampled_from([3, 4, 2])))]
    rank = least_rank = len(shape)
    if op == "group_norm":
        axes, groups = (
            [draw(st.integers(1, rank - 1))],
            draw(st.sampled_from([2, 3, 1])),
        )
        shape[axes[0]] *= groups
        options = {"groups": groups, "channel_axis": axes[0]}
    elif draw(st.booleans()):
        options = {"first_axis": -draw(st.integers(1, rank))}
        axes, least_rank = range(rank)[options["first_axis"] :], 0
    else:
        axes = sorted(draw(st.sets(st.integers(0, rank - 1), min_size=1)))
        spelled = [axis - rank * draw(st.booleans()) for axis in axes]
        options = {"axes": draw(st.permutations(spelled))}
    for name in ("scale", "bias"):
        own = [size if draw(st.booleans()) else 1 for size in shape]
        own = own[rank - draw(st.integers(least_rank, rank)) :]
        chosen = draw(st.sampled_from([own, [shape[axis] for axis in axes], own, None]))
        options[name] = None if chosen is None else draw_array(draw, tuple(chosen))
    options["eps"] = draw(st.sampled_from([1e-5, 1e-3, 2.0]))
    options["eps_mode"] = draw(st.sampled_from(["add", "max"]))
    options["activation"] = draw(activations)

    shape, order = tuple(shape), draw(st.permutations(range(rank)))

    def draw_data():
        """Mostly in one order, so that strides are all that tells them apart."""
        values = normal(shape, draw(dtypes), draw(st.integers(0, 999)))
        is_alike = draw(st.integers(0, 3)) < 3
        return (
            draw_view(draw, lay_out(values, order))
            if is_alike
            else draw_array(draw, shape)
        )

    x, dy, other = (
        draw_data(),
        draw_data(),
        draw_data() if draw(st.booleans()) else None,
    )
    if op.startswith("add"):
        return Case(op, x, options, skip=draw_data(), dsum=other), dy
    return Case(op, x, options | {"residual": other}), dy


FORMS = ["layer_norm", "rms_norm", "add_layer_norm", "add_rms_norm", "group_norm"]


def check_form(draw, target):
    case, dy = draw_form(draw, draw(st.sampled_from(FORMS)))
    # One rank sends nothing, but runs the kernels of several.
    more = {}
    if draw(st.integers(0, 3)) == 3:
        more["comm"] = pytest.importorskip("mpi4py.MPI").COMM_SELF
    with draw_history(draw, target):
        y = case.check_forward(target, **more).y
        case.check_gradients(dy, target, **more)
    assert same_layout(case.inputs[0].astype(y.dtype, "K"), y)


@settings(seeded, max_examples=10)
@given(st.data())
def test_forms_and_their_gradients(target, data):
    check_form(data.draw, target)


@pytest.mark.full
@settings(seeded, max_examples=100)
@given(st.data())
def test_more_forms_and_their_gradients(target, data):
    check_form(data.draw, target)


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
