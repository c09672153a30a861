"""A bad argument is named, with its value and the one that was needed."""

import re

import numpy as np
import pytest
from norm_mlir import (
    batch_norm,
    batch_norm_inference,
    group_norm,
    sync_batch_norm,
    update_running,
)
from numpy.lib.stride_tricks import as_strided

X = np.ones((2, 6, 3), "f4")
C = np.ones(6, "f4")
LONG = np.ones(7, "f4")


class OnDevice:
    def __dlpack_device__(self):
        return 2, 0


def update(running_mean=C, running_var=C, **options):
    batch = {"mean": C, "var": C, "count": 2, "factor": 0.1}
    return update_running(running_mean, running_var, **batch | options)


VALUE_ERRORS = {
    "scale has shape (5,), but must have shape (6,)": lambda: batch_norm(X, C[:5]),
    "bias has shape (1, 6), but must have shape (6,)": (
        lambda: group_norm(X, 2, C, C[None])
    ),
    "var has shape (4,), but must have shape (6,)": (
        lambda: batch_norm_inference(X, mean=C, var=C[:4])
    ),
    "residual has shape (6, 3), but must have shape (2, 6, 3)": (
        lambda: batch_norm(X, residual=X[0])
    ),
    "out has shape (3, 6, 2), but must have shape (2, 6, 3)": (
        lambda: batch_norm(X, out=X.T)
    ),
    "out is read-only": lambda: batch_norm(X, out=np.broadcast_to(X, X.shape)),
    "feature_axes names axis -4, but x has 3 axes": (
        lambda: batch_norm(X, feature_axes=-4)
    ),
    "feature_axes names axis 1, but x has 1 axes": lambda: batch_norm(C),
    "feature_axes (1, -2) names an axis twice": (
        lambda: batch_norm(X, feature_axes=[1, -2])
    ),
    "groups is 0, but must be a positive divisor of the 6": lambda: group_norm(X, 0),
    "groups is 4, but must be a positive divisor of the 6": lambda: group_norm(X, 4),
    "channel_axis -3 is axis 0": lambda: group_norm(X, 2, channel_axis=-3),
    "x has shape (6,), but group_norm needs at least 2": lambda: group_norm(C, 2),
    "eps must be finite and at least 0, not -1.0": lambda: batch_norm(X, eps=-1),
    "eps must be finite and at least 0, not nan": lambda: batch_norm(X, eps=np.nan),
    "eps_mode must be 'add' or 'max', not 'min'": lambda: batch_norm(X, eps_mode="min"),
    "'silu', 'gelu' or 'gelu_tanh', not ['relu']": (
        lambda: batch_norm(X, activation=["relu"])
    ),
    "'cuda' or 'cuda-sim', not 'gpu'": lambda: batch_norm(X, target="gpu"),
    "timeout must be more than 0 seconds, not 0.0": (
        lambda: sync_batch_norm(X, comm=None, timeout=0)
    ),
    "mean has shape (2,), but must have shape (6,)": lambda: update(mean=C[:2]),
    "count must be from 0 to 2**63 - 1, not -1": lambda: update(count=-1),
    "factor has shape (6,), but must have one element": lambda: update(factor=C),
    "running_mean and running_var share memory": lambda: update(in_place=True),
    "running_var share memory; pass separate arrays": (
        lambda: update(LONG[:6], LONG[1:], in_place=True)
    ),
    "out has shape (2, 6, 3) and strides of (4, 4, 4) bytes": (
        lambda: batch_norm(X, out=as_strided(X.copy(), X.shape, (4, 4, 4)))
    ),
    "factor must be from 0 to 1, not 90.0": lambda: update(factor=90),
    "factor must be from 0 to 1, not nan": lambda: update(factor=np.array([np.nan])),
    "must be below 2**31 where x has no channels": lambda: group_norm(X[:, :0], 2**70),
}
TYPE_ERRORS = {
    "x must be a NumPy array or a PyTorch tensor, not list": lambda: batch_norm(
        [[1.0]]
    ),
    "x must be a NumPy array or a PyTorch tensor, not None": lambda: batch_norm(None),
    "mean must be a NumPy array": lambda: batch_norm_inference(X, mean=None, var=C),
    "x has dtype int32": lambda: batch_norm(X.astype("i4")),
    "scale has dtype object": lambda: batch_norm(X, C.astype(object)),
    "x has dtype complex64": lambda: batch_norm(X.astype("c8")),
    "x is a masked array": lambda: batch_norm(np.ma.array(X)),
    "pass torch.from_dlpack(x)": lambda: batch_norm(OnDevice()),
    "out has dtype float64, but must have that of x, float32": (
        lambda: batch_norm(X, out=X.astype("f8"))
    ),
    "groups must be an integer, not 2.0": lambda: group_norm(X, 2.0),
    "feature_axes must be an integer, not 1.0": lambda: batch_norm(X, feature_axes=1.0),
    "eps must be a real number, not True": lambda: batch_norm(X, eps=True),
    "scale must be a NumPy array or a PyTorch tensor, not float": (
        lambda: batch_norm(X, 1.0)
    ),
    "eps must be a real number, not '1'": lambda: batch_norm(X, eps="1"),
    "process group, not int": lambda: sync_batch_norm(X, comm=0),
    "name must be a string, not 3": lambda: sync_batch_norm(X, comm=None, name=3),
    "count must be an integer, not 2.5": lambda: update(count=2.5),
    "factor must be a real number, not None": lambda: update(factor=None),
    "var has dtype float64, but must have that of mean, float32": (
        lambda: update(var=C.astype("f8"))
    ),
}


@pytest.fixture(scope="module", autouse=True)
def valid_calls_first():
    """A call that has been checked must not let a similar one through."""
    batch_norm(X)
    batch_norm(X, eps=1.0)
    batch_norm(X, out=X.copy())
    group_norm(X, 2)
    update(C.copy(), C.copy(), in_place=True)


@pytest.mark.parametrize(
    ("kind", "message", "call"),
    [
        pytest.param(kind, message, call, id=message)
        for kind, calls in ((ValueError, VALUE_ERRORS), (TypeError, TYPE_ERRORS))
        for message, call in calls.items()
    ],
)
def test_the_message(kind, message, call):
    with pytest.raises(kind, match=re.escape(message)) as raised:
        call()
    assert not re.search(r"\n|tensor<|<input>", str(raised.value))
