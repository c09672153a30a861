"""What a run measured, as it is kept in JSON."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path

from cases import Case

NORM, COPY = "norm", "copy"
EAGER, COMPILED = "PyTorch", "torch.compile"
ONEDNN, ONNX_RUNTIME, NO_CUDNN = "oneDNN", "ONNX Runtime", "PyTorch without cuDNN"
LIGER, QUACK, APEX = "Liger", "quack", "apex"
PEERS = (EAGER, NO_CUDNN, COMPILED, ONEDNN, ONNX_RUNTIME, LIGER, QUACK, APEX)
# The same case in another build, through another interface, and at a tenth the size.
STATIC, DIRECT, NARROW = "norm, static", "norm, called directly", "norm, a tenth"
BARE = "norm, without the activation"
# A whole model, a copy of it, and one without its norms and activations.
ORIGINAL, AGAIN, CEILING = "original", "original, again", "ceiling"
NATIVE, AVX2 = "native", "avx2"


@dataclass
class Row:
    """One case in one direction. Dictionaries go by contender."""

    table: str
    case: str
    direction: str
    isa: str = NATIVE
    bytes: int = 0
    channels_last: bool = False
    copies: float = 1.0
    """The floor's traffic, in copies of the tensor."""
    seconds: dict[str, float] = field(default_factory=dict)
    samples: dict[str, int] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    floor: float | None = None
    launches: int | None = None
    workspace_bytes: int | None = None
    workspace_growth: float | None = None
    """The factor by which it grows when an image that is already huge doubles."""
    kernels: int | None = None
    """How many different ones of norm's a model's step runs."""
    noise: float | None = None
    """The median factor between a model's step and that of a copy in the same round."""
    saved_bytes: dict[str, int] = field(default_factory=dict)
    """For a model's backward pass."""

    @classmethod
    def of(cls, table: str, case: Case, direction: str, isa: str = NATIVE) -> "Row":
        traits = (case.bytes, case.channels_last, case.copies(direction))
        return cls(table, str(case), direction, isa, *traits)

    @property
    def key(self) -> tuple[str, str, str, str]:
        return (self.table, self.isa, self.direction, self.case)

    @property
    def fastest_peer(self) -> str | None:
        peers = [name for name in self.seconds if name in PEERS]
        return min(peers, key=self.seconds.__getitem__, default=None)

    @property
    def failures(self) -> list[str]:
        return [
            f"{self.case} {self.direction}: {name}: {reason}"
            for name, reason in self.missing.items()
            if name.startswith(NORM)
        ]

    def speedup(self, other: str | None = None) -> float | None:
        """How many times as fast as `other` norm is, or else as the fastest peer."""
        other = other or self.fastest_peer
        if NORM not in self.seconds or other not in self.seconds:
            return None
        return self.seconds[other] / self.seconds[NORM]

    @property
    def ceiling(self) -> float | None:
        """The speedup of a model whose norms and activations took no time."""
        seconds = self.seconds
        return seconds[ORIGINAL] / seconds[CEILING] if CEILING in seconds else None

    @property
    def saved_share(self) -> float | None:
        """What norm saves for the backward pass, over what the original does."""
        theirs = self.saved_bytes.get(ORIGINAL)
        return self.saved_bytes[NORM] / theirs if theirs else None

    def over_floor(self, name: str = NORM) -> float | None:
        if self.floor is None or name not in self.seconds:
            return None
        return self.seconds[name] / self.floor


@dataclass
class Results:
    target: str
    machine: dict[str, str] = field(default_factory=dict)
    checks: dict[str, str] = field(default_factory=dict)
    """The outcome of each check that belongs to no case."""
    rows: list[Row] = field(default_factory=list)

    def select(
        self, table: str, direction: str | None = None, isa: str = NATIVE
    ) -> list[Row]:
        return [
            row
            for row in self.rows
            if (row.table, row.isa) == (table, isa)
            and direction in (None, row.direction)
        ]

    def merge(self, later: "Results") -> None:
        """A later row replaces an earlier one, but keeps the peers that it left out."""
        if later.target != self.target:
            raise ValueError(
                f"it is for {later.target}, and the others for {self.target}"
            )
        for name, value in later.machine.items():
            known = self.machine.setdefault(name, value)
            if value not in known.split("; "):
                self.machine[name] = f"{known}; {value}"
        self.checks |= later.checks
        rows = {row.key: row for row in self.rows}
        for row in later.rows:
            earlier, rows[row.key] = rows.get(row.key), row
            for peer in PEERS:
                if earlier and peer in earlier.seconds.keys() - row.seconds.keys():
                    row.seconds[peer] = earlier.seconds[peer]
                    row.notes[peer] = "timed in another run"
                    row.missing.pop(peer, None)
        self.rows = list(rows.values())

    def save(self, path: Path) -> None:
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps(dataclasses.asdict(self), indent=1) + "\n")
        partial.replace(path)

    @classmethod
    def load(cls, path: Path) -> "Results":
        fields = json.loads(path.read_text())
        return cls(**fields | {"rows": [Row(**row) for row in fields["rows"]]})
