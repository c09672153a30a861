"""Times norm beside other libraries and a copy. docs/benchmark.md has the method."""

import argparse
import functools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import harness
import norm_mlir
from benchmark import command, report
from benchmark.jobs import GPU_SUITES, SUITES, Job, list_gpu_jobs, list_jobs
from benchmark.results import (
    AVX2,
    COMPILED,
    EAGER,
    NATIVE,
    NORM,
    ONEDNN,
    ONNX_RUNTIME,
    Results,
    Row,
)
from cases import CPU_BATCH
from model_cases import Model

CPU_PEERS = {
    "pytorch": EAGER,
    "compile": COMPILED,
    "onednn": ONEDNN,
    "onnxruntime": ONNX_RUNTIME,
}
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "norm-bench"
LIBRARIES = harness.BIN.parent / "lib"
# PyPI's build runs on SYCL and TBB, whose threads would compete with OpenMP's.
ONEDNN_PACKAGE = "onednn=3.13.*=omp*"
RANKS = 2

# Freed memory stays mapped, so that peers do not pay page faults for their outputs.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
HOLD_TO_AVX2 = {
    "NORM_CPU": "x86-64-v3",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}
# Set in the processes that the command starts, to the part of the work that is theirs.
ROLE = "NORM_BENCH_ROLE"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    peers = CPU_PEERS | command.GPU_PEERS
    command.add_options(parser, SUITES, peers, harness.BIN.parent / "bench")
    add = parser.add_argument
    add("--target", choices=("cpu", "cuda", "cuda-sim"), help="cpu by default")
    add("--chip", metavar="NAME", help="for a GPU; by default the one that runs it")
    add(
        "--minutes",
        type=command.positive_real,
        metavar="N",
        help="for a GPU; when to stop and report",
    )
    add(
        "--jobs",
        type=command.positive,
        metavar="N",
        help="for a GPU; the processes that compile, by default one for each core",
    )
    add("--avx2", action="store_true", help="hold norm, PyTorch and oneDNN to AVX2")
    add(
        "--onednn",
        type=Path,
        metavar="PREFIX",
        help="an installation of oneDNN 3 for OpenMP; by default micromamba makes one",
    )
    mode = parser.add_mutually_exclusive_group().add_argument
    mode(
        "--warm-up-only",
        action="store_true",
        help="fill torch.compile's cache on all cores, and time nothing",
    )
    mode(
        "--merge",
        nargs="+",
        type=Path,
        metavar="RUN",
        help="make one report of earlier runs' folders or JSON files, and run nothing",
    )
    mode(
        "--pack",
        type=Path,
        metavar="DIR",
        help="do as scripts/pack does, and give the pack's benchmark these options",
    )
    options = parser.parse_args()
    options.target = options.target or ("cuda" if options.pack else "cpu")
    on_cpu = options.target == "cpu"
    suites, peers = (SUITES, CPU_PEERS) if on_cpu else (GPU_SUITES, command.GPU_PEERS)
    if options.suite is SUITES:
        options.suite = suites
    if options.peers is None:
        # Nothing holds ONNX Runtime to AVX2.
        options.peers = [p for p in peers if p != "onnxruntime" or not options.avx2]
        # On the host, torch.compile would take minutes over a rehearsal.
        if options.target == "cuda-sim":
            options.peers.remove("compile")

    for_gpus = ["chip", "pack", "minutes", "jobs"]
    foreign = for_gpus if on_cpu else ["avx2", "onednn", "warm_up_only"]
    unfit = [f"--{name.replace('_', '-')}" for name in foreign if vars(options)[name]]
    unfit += [f"--suite={name}" for name in options.suite if name not in suites]
    unfit += [f"--peers={name}" for name in options.peers if name not in peers]
    if unfit:
        parser.error(f"{unfit[0]} is not for the target {options.target}; leave it out")
    return options


def merge(paths: Sequence[Path]) -> Results:
    merged = None
    for path in paths:
        try:
            results = Results.load(path / report.JSON if path.is_dir() else path)
            merged = merged or Results(results.target)
            merged.merge(results)
        except (OSError, ValueError, TypeError, KeyError) as error:
            sys.exit(
                f"bench: cannot merge {path} ({error}); give a run's {report.JSON}"
            )
    assert merged
    return merged


def find_onednn(options: argparse.Namespace) -> Path:
    prefix: Path = options.onednn or CACHE / "onednn"
    return prefix.absolute() / "lib" / "libdnnl.so.3"


def install_onednn(options: argparse.Namespace) -> None:
    library = find_onednn(options)
    if library.exists():
        return
    if options.onednn:
        sys.exit(f"bench: {library} does not exist; give --onednn another prefix")
    if not shutil.which("micromamba"):
        command.say("leaving out oneDNN; install micromamba, or give --onednn")
        return
    command.say(f"installing conda-forge's oneDNN into {library.parents[1]}")
    create = ["micromamba", "create", "--quiet", "--yes", "--channel=conda-forge"]
    subprocess.run(
        [*create, "--prefix", library.parents[1], ONEDNN_PACKAGE], check=False
    )


def make_environment(options: argparse.Namespace, role: str) -> dict[str, str]:
    """Libraries read these as they load, so only a new process can take them."""
    environment = os.environ | KEEP_MEMORY | (HOLD_TO_AVX2 if options.avx2 else {})
    environment.setdefault("TORCHINDUCTOR_CACHE_DIR", str(CACHE / "inductor"))
    # Its pool of compilers would still be starting while the first cases are timed.
    environment["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    if options.warm_up_only:
        environment["OMP_WAIT_POLICY"] = "passive"
    # conda-forge's oneDNN needs a newer C++ library than the system may have.
    newer = find_onednn(options).with_name("libstdc++.so.6")
    if "onednn" in options.peers and newer.exists():
        environment["LD_PRELOAD"] = f"{newer} {environment.get('LD_PRELOAD', '')}"
    return environment | {ROLE: role}


def is_synchronized(job: Job) -> bool:
    return job.case.op == "sync_batch_norm"


def count_threads(job: Job) -> int:
    """Ranks divide the cores between them."""
    threads = int(os.environ.get("OMP_NUM_THREADS") or len(os.sched_getaffinity(0)))
    return max(1, threads // RANKS) if is_synchronized(job) else threads


def run_on_ranks(options: argparse.Namespace, jobs: list[Job]) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        environment = make_environment(options, f"rank {folder}")
        environment["OMP_NUM_THREADS"] = str(count_threads(jobs[0]))
        environment |= harness.MPI_ENVIRONMENT
        launcher = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", str(RANKS)]
        # Under this module, an exception on one rank ends them all.
        line = [*launcher, sys.executable, "-m", "mpi4py", *sys.argv]
        status = subprocess.run(line, env=environment, check=False).returncode
        if status == 0:
            return Results.load(Path(folder, report.JSON)).rows
    isa = AVX2 if options.avx2 else NATIVE
    rows = [Row.of(j.table, j.case, each, isa) for j in jobs for each in j.directions]
    for row in rows:
        row.missing[NORM] = f"mpirun ended with status {status}"
    return rows


def measure(
    options: argparse.Namespace, jobs: list[Job], rank_folder: str = ""
) -> None:
    from benchmark.cpu import Runner

    runner = Runner(
        [CPU_PEERS[peer] for peer in options.peers],
        LIBRARIES / "libNorm.so",
        find_onednn(options),
        AVX2 if options.avx2 else NATIVE,
        options.rounds,
    )
    results = Results("cpu", runner.machine)
    synchronized = list(filter(is_synchronized, jobs))
    if rank_folder:
        from mpi4py.MPI import COMM_WORLD

        for job in synchronized:
            results.rows += runner.run(job, COMM_WORLD)
        if COMM_WORLD.rank == 0:
            results.save(Path(rank_folder, report.JSON))
        return

    # Ranks take seconds to start, so they run all their cases in one go.
    rows_of_ranks = functools.cache(lambda: run_on_ranks(options, synchronized))

    def run(job: Job) -> Iterable[Row]:
        if is_synchronized(job):
            return [row for row in rows_of_ranks() if row.case == str(job.case)]
        return runner.run(job)

    command.run_jobs(jobs, run, results, options.output)
    command.finish(results, options.output)


def compile_peer(jobs: list[Job]) -> None:
    import torch
    from benchmark import model, pytorch
    from benchmark.problem import Problem

    for number, job in enumerate(jobs, 1):
        # The code is written for a number of threads.
        torch.set_num_threads(count_threads(job))
        if isinstance(job.case, Model):
            for mode in job.directions:
                model.fill_cache(job.case, mode)
        else:
            problem = Problem(job.case, solved=False)
            for direction in job.directions:
                pytorch.compiled(problem, direction)
        command.say(f"[{number}/{len(jobs)} of this process] compiled {job.case}")


def warm_up(options: argparse.Namespace, jobs: list[Job]) -> None:
    # A process that holds one of the largest cases needs about this much.
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // (8 << 30)
    count = max(1, min(len(jobs), len(os.sched_getaffinity(0)), memory))
    processes = [
        subprocess.Popen(
            sys.orig_argv, env=make_environment(options, f"share {i}/{count}")
        )
        for i in range(count)
    ]
    statuses = [process.wait() for process in processes]
    sys.exit(any(statuses))


def write_pack(options: argparse.Namespace) -> None:
    from pack import make

    try:
        norm_mlir.compile("func.func @main() { return }", "cuda", chip=options.chip)
    except ValueError as error:
        sys.exit(f"bench: {error}")
    line = [f"--suite={','.join(options.suite)}", f"--rounds={options.rounds}"]
    line += [f"--filter={words}" for words in options.filter]
    line += [f"--chip={options.chip}"] * bool(options.chip)
    if options.peers != list(command.GPU_PEERS):
        line.append(f"--peers={','.join(options.peers) or 'none'}")
    make.write(options.pack, bench=line)


def run_on_gpu(options: argparse.Namespace) -> None:
    start = time.monotonic()
    jobs = command.choose(list_gpu_jobs(options.suite), options)
    if options.pack:
        return write_pack(options)
    if options.target not in harness.TARGETS:
        sys.exit("bench: the driver finds no GPU. For another machine's, use --pack")
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(CACHE / "inductor"))
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    from benchmark import gpu_command

    gpu_command.run(jobs, options, start)


def restart(options: argparse.Namespace) -> None:
    command.make_folder(options.output)
    if "OMP_WAIT_POLICY" in os.environ:
        command.say("OMP_WAIT_POLICY is set, and changes the small cases' times")
    if "onednn" in options.peers:
        install_onednn(options)
    os.execve(sys.executable, sys.orig_argv, make_environment(options, "whole"))


def main() -> None:
    options = parse_options()
    if options.merge:
        results = merge(options.merge)
        command.make_folder(options.output)
        return command.finish(results, options.output)
    if options.target != "cpu":
        return run_on_gpu(options)

    jobs = list_jobs(options.suite, CPU_BATCH)
    if options.warm_up_only:
        jobs = [job for job in jobs if job.table in (*GPU_SUITES, "model")]
    jobs = command.choose(jobs, options)
    match os.environ.get(ROLE, "").split(maxsplit=1):
        case ["whole"]:
            measure(options, jobs)
        case ["rank", folder]:
            measure(options, jobs, folder)
        case ["share", fraction]:
            number, count = map(int, fraction.split("/"))
            compile_peer(jobs[number::count])
        case _ if options.warm_up_only:
            warm_up(options, jobs)
        case _:
            restart(options)


if __name__ == "__main__":
    main()
