"""PyTorch's normalization layers, on norm's kernels.

>>> import torch
>>> import norm_mlir.torch
>>> model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8))
>>> type(norm_mlir.torch.convert(model)[1])
<class 'norm_mlir.torch.BatchNorm2d'>
>>> model(torch.randn(4, 3, 9, 9)).square().mean().backward()
"""

from . import _version as _version
from . import functional
from ._models import convert, freeze_running_stats, revert
from ._modules import (
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    GroupNorm,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
    LayerNorm,
    RMSNorm,
    SyncBatchNorm,
    SyncBatchNorm1d,
    SyncBatchNorm3d,
)
from ._recognized import new_recognized as new_recognized
from ._report import report
from ._sequences import new_fusing as new_fusing
from ._subclasses import new_synchronized as new_synchronized

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "GroupNorm",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "LayerNorm",
    "RMSNorm",
    "SyncBatchNorm",
    "SyncBatchNorm1d",
    "SyncBatchNorm3d",
    "convert",
    "freeze_running_stats",
    "functional",
    "report",
    "revert",
]

# A pickle names a class by its module, and must outlive the private ones.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
for _new in (new_fusing, new_recognized, new_synchronized):
    _new.__module__ = __name__
