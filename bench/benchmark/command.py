"""What the command does alike for the CPU and for a GPU."""

import argparse
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from . import report
from .jobs import Job, select
from .results import (
    APEX,
    COMPILED,
    EAGER,
    LIGER,
    NO_CUDNN,
    NORM,
    ORIGINAL,
    QUACK,
    Results,
    Row,
)

GPU_PEERS = {"pytorch": EAGER, "no-cudnn": NO_CUDNN, "compile": COMPILED}
GPU_PEERS |= {"liger": LIGER, "quack": QUACK, "apex": APEX}
FAILED = "FAILED"


def names_among(choices: Iterable[str]) -> Callable[[str], list[str]]:
    allowed = list(choices)

    def parse(text: str) -> list[str]:
        names = [] if text == "none" else text.split(",")
        for name in names:
            if name not in allowed:
                raise argparse.ArgumentTypeError(
                    f"'{name}' is unknown; choose among {', '.join(allowed)}"
                )
        return names

    return parse


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive integer")
    return int(text)


def positive_real(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive number")
    return float(text)


def add_choices(parser: argparse.ArgumentParser, suites: Sequence[str]) -> None:
    """The options that `choose` reads."""
    add = parser.add_argument
    add(
        "--suite",
        type=names_among(suites),
        default=suites,
        metavar="LIST",
        help=f"some of {','.join(suites)}; all by default",
    )
    add(
        "--filter",
        action="append",
        default=[],
        metavar="WORDS",
        help="keep the cases whose names have all these words, which may also be "
        "forward, backward, a model's mode, large and form=NAME; may be repeated",
    )
    add("--list", action="store_true", help="print the chosen cases, and run nothing")


def add_options(
    parser: argparse.ArgumentParser,
    suites: Sequence[str],
    peers: Mapping[str, str],
    output: Path,
) -> None:
    add_choices(parser, suites)
    add = parser.add_argument
    add(
        "--peers",
        type=names_among(peers),
        metavar="LIST",
        help=f"some of {','.join(peers)}, or none; by default all that suit the target",
    )
    add(
        "--rounds", type=positive, default=7, metavar="N", help="each contender's turns"
    )
    add(
        "--output", type=Path, default=output, metavar="DIR", help="the report's folder"
    )


def say(message: str) -> None:
    print(f"bench: {message}", file=sys.stderr, flush=True)


def choose(jobs: Iterable[Job], options: argparse.Namespace) -> list[Job]:
    chosen = select(jobs, options.filter)
    if not chosen:
        sys.exit(
            "bench: no case fits --suite and --filter; --list alone shows them all"
        )
    if options.list:
        print("\n".join(map(str, chosen)))
        sys.exit()
    return chosen


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"bench: cannot make the folder {folder}: {error.strerror}")


def describe(row: Row) -> str:
    if NORM in row.missing:
        return f"{FAILED}: {row.missing[NORM]}"
    if NORM not in row.seconds:
        return "not run"
    words = [f"{report.format_time(row.seconds[NORM])} ms"]
    if speedup := row.speedup():
        words.append(f"{speedup:.2f} times as fast as {row.fastest_peer}")
    if speedup := row.speedup(ORIGINAL):
        words.append(f"{speedup:.2f} times as fast as the original")
        words.append(f"noise {row.noise:.2f}, ceiling {row.ceiling:.2f}")
    if over_floor := row.over_floor():
        words.append(f"{over_floor:.2f} times the floor")
    return ", ".join(words)


def run_jobs(
    jobs: Sequence[Job],
    run: Callable[[Job], Iterable[Row]],
    results: Results,
    folder: Path,
) -> None:
    """Saves each row at once, so that a crash loses only the next."""
    start = time.monotonic()
    for number, job in enumerate(jobs, 1):
        for row in run(job):
            results.rows.append(row)
            results.save(folder / report.JSON)
            progress = f"[{number}/{len(jobs)}, {time.monotonic() - start:.0f} s]"
            say(f"{progress} {job} {row.direction}: {describe(row)}")


def find_failures(results: Results) -> list[str]:
    failures = [failure for row in results.rows for failure in row.failures]
    return failures + [
        f"{name}: {outcome}"
        for name, outcome in results.checks.items()
        if outcome.startswith(FAILED)
    ]


def finish(results: Results, folder: Path) -> None:
    report.write(results, folder)
    print(report.tabulate_summary(results))
    say(f"the report is {folder / report.TABLE}")
    if failures := find_failures(results):
        sys.exit(f"bench: norm failed {len(failures)} checks, the first {failures[0]}")
