"""What a user can choose about the kernels of the whole process."""

import functools
from typing import Literal, NamedTuple

from .. import _core
from . import checks, forks
from .devices import open_device

Sizes = Literal["auto", "static", "dynamic"]


@functools.cache
def _find_refusal(target: str, schedule: str) -> str | None:
    """What the compiler says if `target` has no schedule of that kind."""
    try:
        with forks.postponed():
            _core.compile(b"", target, None, None, schedule)
    except ValueError as error:
        return str(error).rpartition("error: ")[2].strip()
    return None


class Settings(NamedTuple):
    chip: str | None = None
    schedule: str | None = None
    sizes: Sizes = "auto"

    def check(self) -> None:
        checks.optional_string("chip", self.chip)
        checks.optional_string("schedule", self.schedule)
        checks.choice("sizes", self.sizes, ("auto", "static", "dynamic"))
        if (
            self.schedule is not None
            and (on_cpu := _find_refusal("cpu", self.schedule))
            and (on_gpu := _find_refusal("cuda", self.schedule))
        ):
            raise ValueError(f"{on_cpu}, and {on_gpu}")
        if self.chip is not None:
            # This reads the description, and needs no GPU.
            open_device("cuda-sim", None, self.chip)

    def restrict(self, target: str) -> tuple[str | None, str | None]:
        """The chip and the schedule, as far as `target` has them."""
        chip, kind = (None, "cpu") if target == "cpu" else (self.chip, "cuda")
        is_lacking = self.schedule and _find_refusal(kind, self.schedule)
        return chip, None if is_lacking else self.schedule
