"""Runs clang-tidy on C++ files and the headers among them, for scripts/lint.

A source that passed is not checked again until its text, a header that it
includes, its command or clang-tidy's checks change. The record is kept in
~/.cache/norm/tidy, where all checkouts share it.
"""

import functools
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "norm/tidy"
JOBS = len(os.sched_getaffinity(0))

# The build's commands name the precompiled header, so clang-tidy reads that too
# and does not parse MLIR again for every file.
TIDY = ["clang-tidy-22", "--quiet", "-p", str(BUILD)]


@dataclass(frozen=True)
class Unit:
    source: Path
    command: str
    # The object file, as Ninja names it.
    target: str


def read_output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def read_units() -> list[Unit]:
    """The build's own sources, without the generated ones."""
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    return [
        Unit(
            Path(entry["file"]).resolve(),
            entry["command"],
            entry["command"].rpartition(" -o ")[2].partition(" -c ")[0],
        )
        for entry in entries
        if not Path(entry["file"]).resolve().is_relative_to(BUILD)
    ]


@functools.cache
def resolve(name: str) -> Path:
    return (BUILD / name).resolve()


def read_inputs(unit: Unit) -> set[Path]:
    """Every file that the compiler read for `unit`."""
    lines = read_output("ninja", "-C", str(BUILD), "-t", "deps", unit.target)
    return {resolve(line.strip()) for line in lines.splitlines() if line[:1] == " "}


@functools.cache
def hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@functools.cache
def read_configuration(folder: Path) -> str:
    version = read_output(TIDY[0], "--version").splitlines()[0]
    dump = read_output(*TIDY, "--dump-config", str(folder / "any.cpp"))
    return version + dump


def get_record(unit: Unit, inputs: set[Path]) -> Path:
    """The file whose presence says that `unit` passes."""
    parts = [*TIDY, read_configuration(unit.source.parent), unit.command]
    parts += (f"{path} {hash_file(path)}" for path in inputs)
    text = "\n".join(sorted(part.replace(str(ROOT), "") for part in parts))
    return CACHE / hashlib.sha256(text.encode()).hexdigest()


def check(unit: Unit, record: Path) -> bool:
    done = subprocess.run([*TIDY, str(unit.source)], capture_output=True, text=True)
    if done.returncode != 0:
        print(done.stdout or done.stderr, end="", flush=True)
        return False
    record.touch()
    return True


def build(*targets: str) -> None:
    if subprocess.run(
        ["ninja", "-C", BUILD, f"-j{JOBS}", "--quiet", *targets]
    ).returncode:
        sys.exit("clang-tidy needs code that compiles")


def main() -> int:
    files = {Path(name).resolve() for name in sys.argv[1:]}
    # A header is checked through the sources that include it.
    any_header = any(file.suffix == ".h" for file in files)

    # Compiling brings the generated headers and the lists of inputs up to date.
    build("build.ninja")
    units = [unit for unit in read_units() if any_header or unit.source in files]
    if units:
        build(*(unit.target for unit in units))

    unreached = set(files)
    records: dict[Unit, Path] = {}
    for unit in units:
        inputs = read_inputs(unit)
        if inputs & files:
            unreached -= inputs
            records[unit] = get_record(unit, inputs)
    for file in sorted(unreached):
        print(f"{file}: error: the build does not use this file")

    stale = {unit: record for unit, record in records.items() if not record.exists()}
    print(f"checking {len(stale)} of {len(records)} sources", flush=True)
    CACHE.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(JOBS) as pool:
        passed = list(pool.map(check, stale, stale.values()))
    return 0 if all(passed) and not unreached else 1


if __name__ == "__main__":
    sys.exit(main())
