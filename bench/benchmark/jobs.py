"""What each suite runs."""

import dataclasses
import fnmatch
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cases import FORWARD, GPU_BATCH, Case, extra_cases, main_cases
from linalg_cases import list_cases

from .growth import list_chains

SUITES = ("main", "extra", "linalg", "dynamic", "torch", "model", "growth")
GPU_SUITES = SUITES[:2]
WIDENING = 10


@dataclass(frozen=True)
class Job:
    table: str
    """The suite's name, or "scaling", which is a part of "extra"."""
    case: Case
    """For a model, its input."""

    def __str__(self) -> str:
        return f"{self.table}: {self.case}"

    @property
    def directions(self) -> tuple[str, ...]:
        if self.table in ("scaling", "model"):
            return (FORWARD if self.table == "scaling" else "step",)
        return self.case.directions


def with_channels(case: Case, channels: int) -> Case:
    return dataclasses.replace(case, shape=(case.shape[0], channels, *case.shape[2:]))


def list_jobs(suites: Iterable[str], batch: int) -> list[Job]:
    main = main_cases(batch)
    largest = max(main, key=lambda case: (case.bytes, not case.channels_last))
    images = (batch, 3, 224, 224)
    jobs = {
        "extra": [
            *(Job("extra", case) for case in extra_cases(batch)),
            Job("scaling", with_channels(largest, largest.shape[1] * WIDENING)),
        ],
        "linalg": [Job("linalg", case) for case in list_cases()],
        "model": [
            Job("model", Case("resnet50", images, "f32", channels_last))
            for channels_last in (False, True)
        ],
        "growth": [Job("growth", chain) for chain in list_chains()],
    }
    return [
        job
        for suite in SUITES
        if suite in suites
        for job in jobs.get(suite) or [Job(suite, case) for case in main]
    ]


def list_gpu_jobs(suites: Iterable[str]) -> list[Job]:
    return [job for job in list_jobs(suites, GPU_BATCH) if job.table in GPU_SUITES]


def matches(job: Job, filters: Sequence[str]) -> bool:
    """Whether the case's name has all the words of any filter."""
    return not filters or any(
        all(fnmatch.fnmatchcase(str(job.case), f"*{word}*") for word in each.split())
        for each in filters
    )
