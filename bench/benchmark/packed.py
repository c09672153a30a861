"""The files of a packed folder, and the calls into its kernels."""

import ctypes
import dataclasses
import json
import re
from collections.abc import Callable, Sequence
from ctypes import byref, c_int64, c_void_p
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from cases import Case

from .jobs import Job
from .runtime import Context, Runtime

SCRIPT, MANIFEST = "bench.pyz", "cases.json"
SOURCE, KERNELS, RUNTIME = "kernels.mlir", "kernels.so", "libNormRuntime.so"
PREFIX = "bench"


def name_function(case: Case, direction: str) -> str:
    return re.sub(r"\W", "_", f"{case} {direction}")


@dataclass(frozen=True)
class Manifest:
    version: str
    chip: str
    jobs: list[Job]

    def save(self, folder: Path) -> None:
        text = json.dumps(dataclasses.asdict(self), indent=1)
        (folder / MANIFEST).write_text(text + "\n")

    @classmethod
    def load(cls, folder: Path) -> "Manifest":
        def make_job(table: str, case: dict[str, Any]) -> Job:
            case["shape"] = tuple(case["shape"])
            return Job(table, Case(**case))

        fields = json.loads((folder / MANIFEST).read_text())
        return cls(**fields | {"jobs": [make_job(**job) for job in fields["jobs"]]})


class Kernels:
    """The functions that norm-compile wrote, on one GPU."""

    def __init__(self, folder: Path, ordinal: int) -> None:
        self.runtime = Runtime(folder / RUNTIME)
        self.library = ctypes.CDLL(str(folder / KERNELS))
        self.device = self.runtime.create("normDeviceCreateCUDA", ordinal)
        self.chip: str = self.runtime.library.normDeviceGetChip(self.device).decode()

    def count_workspace_bytes(self, case: Case, direction: str) -> int:
        size = c_int64()
        query = self.library[
            f"{PREFIX}_{name_function(case, direction)}_workspace_size"
        ]
        self.runtime.check(query(byref(size)))
        return size.value

    def bind(
        self, case: Case, direction: str, context: Context, addresses: Sequence[int]
    ) -> Callable[[], int]:
        """The call enqueues the function, and returns its status."""
        function = self.library[f"{PREFIX}_{name_function(case, direction)}"]
        return partial(function, byref(context), *map(c_void_p, addresses))
