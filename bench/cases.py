"""The 44 main cases: layers of real models, in training mode, with scale and bias."""

import itertools
import math
from dataclasses import dataclass

GROUPS = 32
# ResNet-50's batch.
CPU_BATCH, GPU_BATCH = 32, 128
ELEMENT_BYTES = {"f32": 4, "bf16": 2}
SECTOR_BYTES = 32

# Channels first, without the batch.
RESNET_50 = [(64, 112, 112), (256, 56, 56), (128, 28, 28), (1024, 14, 14), (512, 7, 7)]
STABLE_DIFFUSION = [
    (2, 320, 64, 64),
    (8, 1920, 32, 32),
    (8, 2560, 8, 8),
    (1, 512, 96, 96),
]
FCOS = [(2, 256, 100, 168), (2, 256, 7, 11)]


@dataclass(frozen=True)
class Case:
    op: str
    shape: tuple[int, ...]
    """Channels first, whatever the layout."""
    element: str
    channels_last: bool

    def __str__(self) -> str:
        layout = "NHWC" if self.channels_last else "NCHW"
        return f"{self.op} {'x'.join(map(str, self.shape))} {self.element} {layout}"

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * ELEMENT_BYTES[self.element]

    @property
    def panel_bytes(self) -> int:
        """The data of the fewest adjacent statistics whose contiguous runs are whole
        sectors, and at least two."""
        batch, channels, *space = self.shape
        grouped = self.op == "group_norm"
        width = (channels // GROUPS if grouped else 1) * ELEMENT_BYTES[self.element]
        run = width * (1 if self.channels_last else math.prod(space))
        adjacent = next(
            n
            for n in itertools.count(1)
            if n * run % SECTOR_BYTES == 0 and n * run >= 2 * SECTOR_BYTES
        )
        return adjacent * width * math.prod(space) * (1 if grouped else batch)

    @property
    def panels(self) -> int:
        return self.bytes // self.panel_bytes

    @property
    def program(self) -> str:
        batch, channels, *space = self.shape
        shape = (batch, *space, channels) if self.channels_last else self.shape
        axis = len(shape) - 1 if self.channels_last else 1
        data = f"tensor<{'x'.join(map(str, shape))}x{self.element}>"
        parameter = f"tensor<{channels}xf32>"
        if self.op == "group_norm":
            results, statistic = 3, f"tensor<{batch}x{GROUPS}xf32>"
            clauses = f"groups({GROUPS}) channel_axis({axis})"
        else:
            results, statistic = 4, parameter
            clauses = f"feature_axes([{axis}])"
        return f"""\
func.func @main(%x: {data}, %g: {parameter}, %b: {parameter})
    -> ({data}, {statistic}, {statistic}) {{
  %r:{results} = norm.{self.op} %x {clauses}
      scale(%g : {parameter}) bias(%b : {parameter}) : {data}
  return %r#0, %r#1, %r#2 : {data}, {statistic}, {statistic}
}}
"""


def main_cases(batch: int) -> list[Case]:
    layers: list[tuple[str, tuple[int, ...]]] = []
    layers += [("batch_norm", (batch, *shape)) for shape in RESNET_50]
    layers += [("group_norm", shape) for shape in STABLE_DIFFUSION + FCOS]
    return [
        Case(op, shape, element, channels_last)
        for op, shape in layers
        for channels_last in (False, True)
        for element in ELEMENT_BYTES
    ]
