"""Installs norm into a temporary folder, and runs one part of this pack.

  demo       batch, group and synchronized batch norm on a network's activations
  tests      the tests that run kernels; further options go to pytest
  sanitizer  compute-sanitizer on a kernel of each schedule
  bench      the benchmark; it takes --suite, --filter, --peers, --rounds and --list
  tune       times the schedules near the chosen ones; it takes --suite, --filter,
             --rounds, --chip, --skip and --list

The exit status is 1 if a case fails.
"""

import argparse
import importlib
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# A pack has this file at its top.
PACK = Path(__file__).resolve().parent
PARTS = ("demo", "tests", "sanitizer", "bench", "tune")


def parse_options() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("part", choices=PARTS)
    add("--output", type=Path, default="results", help="the results' folder")
    add(
        "--target",
        choices=("cuda", "cuda-sim"),
        default="cuda",
        help="cuda by default; cuda-sim rehearses without a GPU",
    )
    add("--minutes", type=float, default=7.5, help="when to stop; 7.5 by default")
    add("--jobs", type=int, help="cases at a time; by default the cores, up to 16")
    options, others = parser.parse_known_args()
    if others and options.part not in ("tests", "bench", "tune"):
        parser.error(f"{options.part} does not take {others[0]}")
    for name in ("minutes", "jobs"):
        if (value := vars(options)[name]) is not None and not value > 0:
            parser.error(f"--{name} is {value}, but must be positive")
    return options, others


def check_machine() -> None:
    if not (PACK / "pack.json").exists():
        sys.exit(f"pack: {PACK} has no pack.json; copy all that scripts/pack wrote")
    if sys.version_info[:2] != (3, 12):
        sys.exit(f"pack: {sys.executable} is not Python 3.12, which the wheels need")
    for package in ("torch", "pytest"):
        if not importlib.util.find_spec(package):
            sys.exit(f"pack: {sys.executable} lacks {package}; use one that has it")


def install(folder: Path) -> None:
    """Not every environment has pip, so the pack's runs from its wheel."""
    wheels = PACK / "wheels"
    (pip,) = wheels.glob("pip-*.whl")
    line = [sys.executable, str(pip / "pip"), "--isolated", "install", "--quiet"]
    line += ["--no-index", f"--find-links={wheels}", f"--target={folder}", "norm-mlir"]
    line += ["--no-cache-dir", "--no-warn-conflicts", "--root-user-action=ignore"]
    if subprocess.run(line, check=False).returncode:
        sys.exit(f"pack: cannot install {wheels}; they need Linux with glibc 2.34")


def enter(site: Path, scratch: Path) -> None:
    """Makes this process and its children use the pack, and cache in `scratch`."""
    folders = [str(each) for each in (site, PACK / "bench", PACK / "test/Integration")]
    sys.path[:1] = folders
    os.environ.update(
        PYTHONPATH=os.pathsep.join(
            [*folders, *filter(None, [os.getenv("PYTHONPATH")])]
        ),
        # Those in bin/ would start Python for each of thousands of commands.
        NORM_BIN_DIR=str(site / "norm_mlir" / "bin"),
        NORM_CACHE_DIR=str(scratch / "norm"),
        # Kernels pass from the workers that compile to the one that times by these.
        NORM_CACHE_SIZE="1g",
        CUDA_CACHE_PATH=str(scratch / "cuda"),
        TORCHINDUCTOR_CACHE_DIR=str(scratch / "inductor"),
        HYPOTHESIS_STORAGE_DIRECTORY=str(scratch / "hypothesis"),
        TMPDIR=str(scratch),
        # Each core has a case of its own.
        OMP_NUM_THREADS="1",
        TORCHINDUCTOR_COMPILE_THREADS="1",
    )


def main() -> None:
    start = time.monotonic()
    options, others = parse_options()
    check_machine()
    try:
        options.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"pack: cannot make the folder {options.output}: {error.strerror}")

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        site = Path(name, "site")
        install(site)
        enter(site, Path(name))
        import harness
        from workers import count_cores

        from pack.session import Session

        if options.target not in harness.TARGETS:
            sys.exit("pack: the driver finds no GPU; rehearse with --target=cuda-sim")
        stored = json.loads((PACK / "pack.json").read_text())
        session = Session(
            pack=PACK,
            output=options.output.resolve(),
            target=options.target,
            arguments=[*stored.get(options.part, []), *others],
            jobs=options.jobs or min(count_cores(), 16),
            start=start,
            seconds=60 * options.minutes,
        )
        passed = importlib.import_module(f"pack.{options.part}").run(session)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
