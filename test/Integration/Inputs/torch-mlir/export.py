"""Exports small PyTorch models to linalg, with torch-mlir's default options.

python export.py            # rewrites the .mlir files beside this script
python export.py FOLDER     # writes every model to FOLDER
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from torch import nn


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(4, 4, 3, padding=1, bias=False),
            nn.BatchNorm2d(4),
            nn.ReLU(),
            nn.Conv2d(4, 4, 3, padding=1, bias=False),
            nn.BatchNorm2d(4),
        )

    def forward(self, x):
        return torch.relu(x + self.body(x))


class Formula(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def group_block():
    return nn.Sequential(nn.GroupNorm(2, 6), nn.SiLU(), nn.Conv2d(6, 4, 3, padding=1))


def separable():
    return nn.Sequential(
        nn.Conv2d(4, 4, 3, groups=4, bias=False),
        nn.BatchNorm2d(4),
        nn.Conv2d(4, 6, 1, groups=2),
        nn.BatchNorm2d(6),
        nn.Flatten(),
        nn.Linear(12, 5),
        nn.BatchNorm1d(5),
    )


def written_out(correction, epsilon_inside=True):
    def function(x):
        variance = x.var((0, 2), correction=correction, keepdim=True)
        std = (variance + 1e-3).sqrt() if epsilon_inside else variance.sqrt() + 1e-3
        return (x - x.mean((0, 2), keepdim=True)) / std

    return lambda: Formula(function)


def clamped(clamp):
    def function(x):
        mean = x.mean(1, keepdim=True)
        variance = (x * x).mean(1, keepdim=True) - mean**2
        return (x - mean) * (clamp(variance) + 1e-5).rsqrt()

    return lambda: Formula(function)


def transposed(**options):
    return lambda: nn.Sequential(
        nn.ConvTranspose2d(4, 6, 3, **options), nn.BatchNorm2d(6)
    )


def instance_blocks():
    return nn.Sequential(
        nn.Conv2d(6, 4, 3, stride=2),
        nn.InstanceNorm2d(4, affine=True),
        nn.ReLU(),
        nn.Conv2d(4, 4, 3, padding=1),
        nn.InstanceNorm2d(4),
    )


def tokens(x):
    y = nn.functional.layer_norm(x.flatten(2).transpose(1, 2), (6,))
    return y.transpose(1, 2).reshape(x.shape)


@dataclass(frozen=True)
class Case:
    make: Callable[[], nn.Module]
    shape: tuple[int, ...]
    # The norm ops that it should be raised to.
    ops: tuple[str, ...]
    training: bool = False
    dtype: torch.dtype = torch.float32
    dynamic: tuple[int, ...] = ()

    def build(self):
        """The model and an input, the same under any version of PyTorch."""
        model = self.make().train(self.training)
        random = np.random.RandomState(0)
        for name, tensor in model.state_dict().items():
            if tensor.is_floating_point():
                low = 0.5 if name.endswith("running_var") else -1
                tensor.copy_(torch.tensor(random.uniform(low, 1, tensor.shape)))
        x = torch.tensor(random.normal(1, 2, self.shape))
        return model.to(self.dtype), x.to(self.dtype)


BATCH, GROUP, INFERENCE = ("batch_norm",), ("group_norm",), ("batch_norm_inference",)
LAYER, IMAGES, MAPS = ("layer_norm",), (3, 6, 5, 7), (2, 4, 5, 7)

STORED = {
    "residual_eval": Case(Residual, (2, 4, 5, 7), INFERENCE * 2),
    "residual_train": Case(Residual, (2, 4, 5, 7), BATCH * 2, training=True),
    "group_block": Case(group_block, IMAGES, GROUP),
    "separable": Case(separable, (2, 4, 3, 4), INFERENCE * 3),
}
CASES = STORED | {
    "eval_dynamic": Case(Residual, (2, 4, 5, 7), INFERENCE * 2, dynamic=(0,)),
    "eval_half": Case(lambda: nn.BatchNorm2d(6), IMAGES, INFERENCE, dtype=torch.half),
    "eval_one_row": Case(lambda: nn.BatchNorm1d(6), (1, 6), INFERENCE),
    "train_dynamic": Case(
        lambda: nn.BatchNorm2d(6, track_running_stats=False),
        IMAGES,
        BATCH,
        dynamic=(0,),
    ),
    "train_f64": Case(lambda: nn.BatchNorm1d(6), (9, 6), BATCH, True, torch.double),
    "train_one_image": Case(lambda: nn.BatchNorm2d(6), (1, 6, 5, 7), BATCH, True),
    "train_plain": Case(lambda: nn.BatchNorm2d(6, affine=False), IMAGES, BATCH, True),
    "group_half": Case(lambda: nn.GroupNorm(3, 6), IMAGES, GROUP, dtype=torch.half),
    "group_one_image": Case(lambda: nn.GroupNorm(2, 6), (1, 6, 5, 7), GROUP),
    "group_plain": Case(lambda: nn.GroupNorm(2, 6, affine=False), IMAGES, GROUP),
    "group_rows": Case(lambda: nn.GroupNorm(2, 8), (3, 8), GROUP),
    "group_per_channel": Case(lambda: nn.GroupNorm(6, 6), IMAGES, GROUP),
    "group_single": Case(lambda: nn.GroupNorm(1, 6), IMAGES, GROUP),
    "instance": Case(lambda: nn.InstanceNorm2d(6, affine=True), IMAGES, GROUP),
    "instance_any_image": Case(
        lambda: nn.InstanceNorm2d(6, affine=True), IMAGES, GROUP, dynamic=(2, 3)
    ),
    # Its sizes are computed twice, so the second layer keeps its samples as channels.
    "instance_blocks": Case(
        instance_blocks, (2, 6, 9, 11), GROUP + BATCH, dynamic=(0, 2, 3)
    ),
    "layer": Case(lambda: nn.LayerNorm((5, 7)), IMAGES, LAYER),
    "tokens": Case(lambda: Formula(tokens), IMAGES, LAYER, dynamic=(0, 2, 3)),
    "clamp": Case(clamped(lambda v: v.clamp(min=0)), IMAGES, LAYER),
    "relu": Case(clamped(torch.relu), IMAGES, LAYER, dynamic=(0, 2)),
    "maximum": Case(clamped(lambda v: torch.zeros(()).maximum(v)), IMAGES, LAYER),
    "transposed": Case(transposed(), MAPS, INFERENCE),
    "transposed_strides": Case(
        transposed(stride=(2, 3), padding=1, output_padding=1), MAPS, INFERENCE
    ),
    "transposed_groups": Case(
        transposed(stride=2, groups=2, dilation=2, bias=False),
        MAPS,
        INFERENCE,
        dynamic=(0,),
    ),
    "rms": Case(lambda: nn.RMSNorm(7, eps=1e-6), IMAGES, ("rms_norm",)),
    "written_out": Case(written_out(0), (3, 6, 5), BATCH),
    "unbiased": Case(written_out(1), (3, 6, 5), ()),
    "epsilon_outside": Case(written_out(0, epsilon_inside=False), (3, 6, 5), ()),
}


def export(case):
    from torch_mlir import fx

    dynamic = (dict.fromkeys(case.dynamic, torch.export.Dim.DYNAMIC),)
    module = fx.export_and_import(
        *case.build(), output_type="linalg-on-tensors", dynamic_shapes=dynamic
    )
    tools = f"torch-mlir {version('torch-mlir')} and PyTorch {version('torch')}"
    return f"// Written by export.py, with {tools}.\n{module}"


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
    for name, case in (CASES if sys.argv[1:] else STORED).items():
        (folder / f"{name}.mlir").write_text(export(case))
