"""What each suite runs."""

import dataclasses
import fnmatch
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cases import (
    CPU_L2_BYTES,
    FORWARD,
    GPU_BATCH,
    Case,
    added_cases,
    extra_cases,
    main_cases,
    single_rows,
)
from linalg_cases import list_cases
from model_cases import list_models

from .growth import list_chains

SUITES = ("main", "extra", "added", "linalg", "dynamic", "torch", "model", "growth")
# These are also the ones that have peers.
GPU_SUITES = SUITES[:3]
WIDENING = 10


@dataclass(frozen=True)
class Job:
    table: str
    """The suite's name, or "scaling", which is a part of "extra"."""
    case: Case
    form: str = ""
    """In the suite "added"."""
    left_out: tuple[str, ...] = ()
    """The directions that a filter has dropped."""

    def __str__(self) -> str:
        return f"{self.table}: {self.case}"

    @property
    def directions(self) -> tuple[str, ...]:
        directions = (FORWARD,) if self.table == "scaling" else self.case.directions
        return tuple(each for each in directions if each not in self.left_out)


def with_channels(case: Case, channels: int) -> Case:
    return dataclasses.replace(case, shape=(case.shape[0], channels, *case.shape[2:]))


def list_jobs(suites: Iterable[str], batch: int) -> list[Job]:
    main = main_cases(batch)
    largest = max(main, key=lambda case: (case.bytes, not case.channels_last))
    jobs = {
        "extra": [
            *(Job("extra", case) for case in extra_cases(batch)),
            Job("scaling", with_channels(largest, largest.shape[1] * WIDENING)),
        ],
        "added": [
            Job("added", case, form)
            for form, cases in added_cases().items()
            for case in cases
        ],
        "linalg": [Job("linalg", case) for case in list_cases()],
        "torch": [Job("torch", case) for case in main + single_rows()],
        "model": [Job("model", model) for model in list_models()],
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


def _has(job: Job, direction: str, word: str) -> bool:
    tags = [direction, f"form={job.form}", "large" * (job.case.bytes > CPU_L2_BYTES)]
    return word in tags or fnmatch.fnmatchcase(str(job.case), f"*{word}*")


def select(jobs: Iterable[Job], filters: Sequence[str]) -> list[Job]:
    """Keeps each case in the directions that have all the words of any filter."""

    def restrict(job: Job) -> Job:
        left_out = tuple(
            direction
            for direction in job.directions
            if not any(
                all(_has(job, direction, word) for word in words.split())
                for words in filters or [""]
            )
        )
        return dataclasses.replace(job, left_out=left_out)

    return [job for job in map(restrict, jobs) if job.directions]
