"""The benchmark's cases: layers of real models, with scale and bias."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any, Literal

GROUPS, EPSILON = 32, 1e-5
# ResNet-50's batch.
CPU_BATCH, GPU_BATCH = 32, 128
ELEMENT_BYTES = {"f32": 4, "bf16": 2}
SECTOR_BYTES = 32
# A core's L2 cache. No added case lies between 1 and 2 MiB, so it may be either.
CPU_L2_BYTES = 2 << 20

# Channels first, without the batch.
RESNET_50 = [(64, 112, 112), (256, 56, 56), (128, 28, 28), (1024, 14, 14), (512, 7, 7)]
STABLE_DIFFUSION = [
    (2, 320, 64, 64),
    (8, 1920, 32, 32),
    (8, 2560, 8, 8),
    (1, 512, 96, 96),
]
FCOS = [(2, 256, 100, 168), (2, 256, 7, 11)]
MOBILENET = [(32, 96, 112, 112), (32, 144, 56, 56), (32, 960, 7, 7)]
LANGUAGE_MODELS = [
    *itertools.product((1, 32, 8192), (768, 2048, 3072, 4096, 7168)),
    (65536, 128),
]

# The activations that take an exponential.
SMOOTH = ("silu", "gelu", "gelu_tanh")

FORWARD, BACKWARD = "forward", "backward"
ROW_NORMS = ("layer_norm", "rms_norm")
_RETURNED = {
    "batch_norm": ["mean", "var", "count"],
    "sync_batch_norm": ["mean", "var", "count"],
    "batch_norm_inference": [],
    "group_norm": ["mean", "var"],
    "layer_norm": ["mean", "var"],
    "rms_norm": ["mean_square"],
}
# Those with the shape of x. The last three are results.
DATA = ("x", "dy", "residual", "skip", "sum", "dsum", "y", "sum_out", "dx")
STATISTICS = ("mean", "var", "mean_square")
F8, F8_MAX = "f8E4M3FN", 448.0
_BYTES = ELEMENT_BYTES | {F8: 1}


@dataclass(frozen=True)
class Case:
    op: str
    shape: tuple[int, ...]
    """As PyTorch shows it, whatever the layout."""
    element: str
    channels_last: bool
    groups: int = GROUPS
    residual: bool = False
    activation: str | None = None
    dynamic: bool = False
    """Whether the programs leave the batch and image sizes open."""
    forward_only: bool = False
    channel_axis: int = 1
    """In `shape`. Layer and RMS norm reduce it."""
    skip: bool = False
    """Whether a residual is added before the norm, and the sum returned."""
    per_sample: bool = False
    """Whether each sample has a scale and a bias of its own."""
    pitch: int = 0
    """If x is a slice, the elements from one sample's start to the next one's."""
    f8: Literal["given", "rows"] | None = None
    """If the result is in f8, where its scale comes from."""

    def __str__(self) -> str:
        steps = ["slice" * bool(self.pitch), "add" * self.skip, self.op]
        steps += ["adaptive" * self.per_sample, "residual" * self.residual]
        steps += [self.activation or "", f"f8_{self.f8}" * bool(self.f8)]
        space = "DHW"[5 - len(self.shape) :]
        is_last = self.channels_last or self.channel_axis > 1
        layout = f"N{space}C" if is_last else f"NC{space}"
        sizes = "x".join(map(str, self.shape))
        return f"{'+'.join(filter(None, steps))} {sizes} {self.element} {layout}"

    @property
    def directions(self) -> tuple[str, ...]:
        if self.forward_only or self.op == "batch_norm_inference":
            return (FORWARD,)
        return (FORWARD, BACKWARD)

    @property
    def is_classic(self) -> bool:
        """Whether it is a plain norm, but for a residual or an activation after it."""
        has_odd_rows = self.op in ROW_NORMS and len(self.shape) > 2
        return not (
            self.skip or self.per_sample or self.pitch or self.f8 or has_odd_rows
        )

    @property
    def is_plain(self) -> bool:
        """Whether it is one op on dense data, as every library has it."""
        return self.is_classic and not (self.residual or self.activation)

    def copies(self, direction: str) -> float:
        """The least traffic, in copies of the tensor: all data is moved once."""
        names = self.arguments(direction) + self.results(direction)
        moved = sum(_BYTES[self.get_element(name)] for name in names if name in DATA)
        return moved / (2 * ELEMENT_BYTES[self.element])

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * ELEMENT_BYTES[self.element]

    @property
    def panel_bytes(self) -> int:
        """The data of the fewest adjacent statistics whose contiguous runs are whole
        sectors, and at least two."""
        batch, channels, *space = self.shape
        grouped = self.op == "group_norm"
        width = (channels // self.groups if grouped else 1) * ELEMENT_BYTES[
            self.element
        ]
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
    def channels(self) -> int:
        return self.shape[self.channel_axis]

    @property
    def statistics(self) -> list[str]:
        """Names the op's results after y. Only the norms have any."""
        return _RETURNED.get(self.op, [])

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        if self.op == "group_norm":
            return (self.shape[0], self.groups)
        if self.op in ROW_NORMS:
            return self.shape[: self.channel_axis] + self.shape[self.channel_axis + 1 :]
        return (self.channels,)

    @property
    def parameters(self) -> list[str]:
        return ["scale"] if self.op == "rms_norm" else ["scale", "bias"]

    def arguments(self, direction: str) -> list[str]:
        """Names the arguments, as the package's functions do."""
        if direction == BACKWARD:
            data = ["sum", "dsum"] if self.skip else ["x"]
            count = ["count"] * (self.op == "sync_batch_norm")
            needed = (
                self.parameters if self.activation or self.per_sample else ["scale"]
            )
            return ["dy", *data, *self.statistics[:2], *count, *needed]
        given = ["mean", "var"] * (self.op == "batch_norm_inference")
        last = ["residual"] * self.residual + ["f8_scale"] * (self.f8 == "given")
        return ["x", *["skip"] * self.skip, *given, *self.parameters, *last]

    def results(self, direction: str) -> list[str]:
        if direction == BACKWARD:
            return [f"d{name}" for name in ["x", *self.parameters]]
        if self.f8:
            return ["y", *["f8_scale"] * (self.f8 == "rows")]
        return ["y", *["sum_out"] * self.skip, *self.statistics[:2]]

    def get_shape(self, name: str) -> tuple[int, ...]:
        """That of an argument or a result."""
        if name in DATA:
            return self.shape
        if name.removeprefix("d") in self.parameters:
            between = [1] * (len(self.shape) - 2)
            return (*[self.shape[0], *between] * self.per_sample, self.channels)
        is_number = name == "count" or (name, self.f8) == ("f8_scale", "given")
        return () if is_number else self.statistics_shape

    def get_strides(self, name: str) -> list[int]:
        """Those of one among `DATA`, in elements."""
        axes, strides, step = list(range(len(self.shape))), [0] * len(self.shape), 1
        if self.channels_last:
            axes.append(axes.pop(1))
        for axis in reversed(axes):
            strides[axis], step = step, step * self.shape[axis]
        return [self.pitch, *strides[1:]] if self.pitch and name == "x" else strides

    def get_element(self, name: str) -> str:
        if name == "y" and self.f8:
            return F8
        return self.element if name in DATA else "i64" if name == "count" else "f32"

    def shrink(self) -> "Case":
        """The same form on a few elements."""
        return replace(self, shape=(3, 64, 5, 3, 2)[: len(self.shape)])


def _variants(op: str, shape: tuple[int, ...], **options: Any) -> list[Case]:
    is_image = options.get("channel_axis", 1) < len(shape) - 1
    return [
        Case(op, shape, element, channels_last, **options)
        for channels_last in ((False, True) if is_image else (False,))
        for element in ELEMENT_BYTES
    ]


def main_cases(batch: int) -> list[Case]:
    """The 44 cases that the headline figures average, all in training mode."""
    layers: list[tuple[str, tuple[int, ...]]] = []
    layers += [("batch_norm", (batch, *shape)) for shape in RESNET_50]
    layers += [("group_norm", shape) for shape in STABLE_DIFFUSION + FCOS]
    return [case for op, shape in layers for case in _variants(op, shape)]


def extra_cases(batch: int) -> list[Case]:
    block = (batch, *RESNET_50[1])
    return [
        *_variants("batch_norm", (2048, 8192)),  # Barlow Twins
        *_variants("group_norm", (1, 256, 768, 768)),  # a VAE
        *_variants("group_norm", (2, 32, 128, 128, 128)),  # 3-D U-Net
        *_variants("sync_batch_norm", (2, 256, 200, 336)),  # Mask R-CNN, on each rank
        *_variants("batch_norm_inference", block),
        *_variants(
            "batch_norm", block, residual=True, activation="relu", forward_only=True
        ),
        *_variants(
            "group_norm", STABLE_DIFFUSION[0], activation="silu", forward_only=True
        ),
        *(
            case
            for op in ROW_NORMS
            for shape in ((8192, 768), (4096, 4096))
            for case in _variants(op, shape)
        ),
    ]


def added_cases() -> dict[str, list[Case]]:
    """The norms of today's transformers, VAEs and mobile networks, by their form."""

    def of(op: str, *shapes: tuple[int, ...], **options: Any) -> list[Case]:
        return [case for shape in shapes for case in _variants(op, shape, **options)]

    def rows(**options: Any) -> list[Case]:
        return [c for op in ROW_NORMS for c in of(op, *LANGUAGE_MODELS, **options)]

    vae = of("group_norm", (1, 128, 1024, 1024), (1, 512, 128, 128), activation="silu")
    return {
        "rows": rows(),
        "add": rows(skip=True),
        # FLUX
        "adaptive": of("layer_norm", (2, 4096, 3072), channel_axis=2, per_sample=True),
        "groups": [case for case in vae if case.channels_last],
        # Wan's VAE
        "channels": of("rms_norm", (1, 96, 4, 480, 832), activation="silu"),
        "relu6": of("batch_norm", *MOBILENET, activation="relu6"),
        "hardswish": of("batch_norm", *MOBILENET, activation="hardswish"),
        "leaky_relu": of("batch_norm", MOBILENET[1], activation="leaky_relu"),
        "gelu": of("layer_norm", (8192, 3072), activation="gelu"),
        "gelu_tanh": of("layer_norm", (8192, 3072), activation="gelu_tanh"),
        # The queries of a fused projection, whole and head by head.
        "slice": [
            *of("rms_norm", (8192, 4096), pitch=6144),
            *of("rms_norm", (8192, 32, 128), channel_axis=2, pitch=6144),
        ],
        "f8_given": of("rms_norm", (8192, 4096), f8="given", forward_only=True),
        "f8_rows": of("rms_norm", (8192, 4096), f8="rows", forward_only=True),
    }


def single_rows() -> list[Case]:
    """As a language model has them while it generates."""
    return [case for case in added_cases()["rows"] if case.shape[0] == 1]


# So little of a GPU that small tensors need several blocks, and a team several rounds.
SMALL_CHIP = "sm_90:multiprocessors=12:shared_kilobytes=48"
# For each kind of GPU schedule, a case that it can run on that chip in both directions.
SCHEDULE_CASES = {
    "team": Case("batch_norm", (4, 3, 12_000), "f32", False),
    "cluster": Case("batch_norm", (5, 3, 4_000), "f32", False),
    "split": Case("batch_norm", (4, 3, 12_000), "f32", False),
    "shared": Case("batch_norm", (4, 14, 1_000), "f32", False),
    "registers": Case("batch_norm", (6, 5, 400), "f32", False),
    "subgroup": Case("batch_norm", (4, 9, 136), "f32", False),
}
