"""norm follows the installed PyTorch, and none of its defaults leads it astray."""

import contextlib
import copy
import itertools
import re
import runpy
import tomllib
from unittest.mock import Mock

import harness
import norm_mlir
import norm_mlir.torch as ours
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from norm_mlir._dispatch import process_groups
from norm_mlir.torch import _version
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close
from torch_support import randn, randomize

IMAGES = (2, 4, 3, 6)
NORMS = {
    "batch_norm": (None, None, None, None, True),
    "group_norm": (2,),
    "instance_norm": (),
    "layer_norm": ((6,),),
    "rms_norm": ((6,),),
}


def test_an_old_pytorch_is_refused_by_name(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch, "__version__", "2.9.1+cpu")
        with pytest.raises(ImportError, match=r"needs PyTorch 2\.11.* 2\.9\.1\+cpu is"):
            runpy.run_path(_version.__file__)


@pytest.mark.skipif(not (harness.ROOT / "pyproject.toml").exists(), reason="no source")
def test_the_package_declares_the_same_minimum():
    project = tomllib.loads((harness.ROOT / "pyproject.toml").read_text())["project"]
    (requirement,) = project["optional-dependencies"]["torch"]
    assert tuple(map(int, re.findall(r"\d+", requirement))) == _version.OLDEST


@contextlib.contextmanager
def cuda_autocast(enabled):
    """`torch.autocast` switches itself off where there is no GPU."""
    torch.set_autocast_enabled("cuda", enabled)
    try:
        yield
    finally:
        torch.set_autocast_enabled("cuda", False)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("name", ["group_norm", "layer_norm", "rms_norm"])
def test_on_a_gpu_a_result_has_pytorchs_dtype_and_layout(name, autocast):
    # Fake tensors go through the same dispatch as real ones.
    with FakeTensorMode(), cuda_autocast(autocast):
        for layout in (torch.contiguous_format, torch.channels_last):
            x = torch.empty(
                IMAGES, device="cuda", dtype=torch.half, memory_format=layout
            )
            y, wanted = (
                getattr(f, name)(x, *NORMS[name]) for f in (ours.functional, F)
            )
            assert (y.dtype, y.stride()) == (wanted.dtype, wanted.stride())


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
@pytest.mark.parametrize("dtype", [torch.half, torch.float], ids=str)
def test_under_autocast_an_add_has_pytorchs_dtypes(name, dtype):
    with FakeTensorMode(), cuda_autocast(True):
        x, skip = (
            torch.empty(2, 6, device="cuda", dtype=t) for t in (torch.half, dtype)
        )
        y, total = getattr(ours.functional, f"add_{name}")(x, skip, (6,))
        assert (y.dtype, total.dtype) == (getattr(F, name)(x + skip, (6,)).dtype, dtype)


@contextlib.contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


DEFAULTS = {
    "meta": lambda: torch.device("meta"),
    "bfloat16": lambda: default_dtype(torch.bfloat16),
}


@pytest.mark.parametrize("default", DEFAULTS)
def test_the_default_device_and_dtype_change_nothing(default):
    tracked = {"affine": True, "track_running_stats": True}
    layers = [nn.BatchNorm2d(4, momentum=None), nn.InstanceNorm2d(4, **tracked)]
    layers += [nn.GroupNorm(2, 4), nn.LayerNorm(6), nn.RMSNorm(6)]
    model = ours.convert(randomize(nn.Sequential(*layers)), sync=True)
    x = randn(*IMAGES).float().requires_grad_()

    def run(model):
        results = []
        for training, create_graph in itertools.product([True, False], repeat=2):
            y = model.train(training)(x)
            results += (
                y,
                torch.autograd.grad(y.sin().sum(), x, create_graph=create_graph),
            )
        layer = norm_mlir.BatchNorm(4)
        results += layer(x), layer.running_var, layer.saved_inv_std
        return results, model.state_dict(), tuple(norm_mlir.batch_norm(x))

    wanted = run(copy.deepcopy(model))
    with DEFAULTS[default]():
        actual = run(model)
    assert_close(actual, wanted, atol=0, rtol=0)


def test_a_message_on_a_gpu_is_not_copied_to_the_default_device(monkeypatch):
    # Host memory stands in for the GPU's.
    message = np.zeros(8, np.uint8)
    monkeypatch.setattr(process_groups, "SimpleNamespace", lambda **_: message)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: Mock(cuda_stream=7))
    with torch.device("meta"):
        tensor = process_groups.Transport._on_gpu(Mock(_torch=torch), 0, 8, 7)
    assert tensor.data_ptr() == message.ctypes.data
