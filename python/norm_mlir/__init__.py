"""Batch, group, layer and RMS normalization, compiled for your arrays.

>>> import numpy as np
>>> import norm_mlir
>>> images = np.random.default_rng(0).normal(5, 3, (8, 4, 16, 16)).astype(np.float32)
>>> y, mean, var, count = norm_mlir.batch_norm(images)
>>> y.shape, mean.shape, int(count)
((8, 4, 16, 16), (4,), 2048)
"""

from . import _core
from ._dispatch.kernels import CacheInfo, cache_clear, cache_info, configure
from ._dispatch.modules import Function, Module, Stage, compile
from ._gradients import (
    Gradients,
    add_layer_norm_grad,
    add_rms_norm_grad,
    batch_norm_fisher,
    batch_norm_grad,
    batch_norm_inference_grad,
    group_norm_grad,
    layer_norm_grad,
    rms_norm_grad,
    sync_batch_norm_grad,
)
from ._layer.batch_norm import BatchNorm
from ._ops import (
    AddLayerNormResult,
    AddRMSNormResult,
    BatchNormResult,
    GroupNormResult,
    LayerNormResult,
    RMSNormResult,
    RunningStatistics,
    add_layer_norm,
    add_rms_norm,
    batch_norm,
    batch_norm_inference,
    group_norm,
    layer_norm,
    rms_norm,
    sync_batch_norm,
    update_running,
)

__version__: str = _core.version

__all__ = [
    "AddLayerNormResult",
    "AddRMSNormResult",
    "BatchNorm",
    "BatchNormResult",
    "CacheInfo",
    "Function",
    "Gradients",
    "GroupNormResult",
    "LayerNormResult",
    "Module",
    "RMSNormResult",
    "RunningStatistics",
    "Stage",
    "add_layer_norm",
    "add_layer_norm_grad",
    "add_rms_norm",
    "add_rms_norm_grad",
    "batch_norm",
    "batch_norm_fisher",
    "batch_norm_grad",
    "batch_norm_inference",
    "batch_norm_inference_grad",
    "cache_clear",
    "cache_info",
    "compile",
    "configure",
    "group_norm",
    "group_norm_grad",
    "layer_norm",
    "layer_norm_grad",
    "rms_norm",
    "rms_norm_grad",
    "sync_batch_norm",
    "sync_batch_norm_grad",
    "update_running",
]

# A pickle names a class by its module, and must outlive the private ones.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
