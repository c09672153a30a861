"""Checks and times the kernels of this folder on a GPU, beside PyTorch and a copy."""

import argparse
import importlib.util
import os
import sys
from pathlib import Path

from . import command
from .jobs import GPU_SUITES, Job
from .packed import Manifest
from .results import EAGER, NORM, Results


def _capability(chip: str) -> int:
    """A chip's name may go on to give its sizes, as in sm_90:multiprocessors=114."""
    return int(chip.removeprefix("sm_").partition(":")[0])


def _run(
    folder: Path, manifest: Manifest, jobs: list[Job], options: argparse.Namespace
) -> None:
    import torch

    from . import gpu, nccl

    synchronized = [job.case for job in jobs if job.case.op == "sync_batch_norm"]
    if nccl.RANK in os.environ:
        return nccl.run_rank(folder, synchronized)
    if not gpu.count_gpus():
        sys.exit(f"bench: PyTorch {torch.__version__} finds no GPU; see nvidia-smi")
    try:
        device = gpu.GPU(folder, 0)
    except (OSError, RuntimeError) as error:
        sys.exit(f"bench: {error}")
    chip = device.kernels.chip
    if chip != manifest.chip:
        advice = f"the kernels are for {manifest.chip}; pack them with --chip={chip}"
        if _capability(chip) < _capability(manifest.chip):
            sys.exit(f"bench: this GPU is older, and {advice}")
        command.say(f"this GPU differs, and {advice}")
    command.make_folder(options.output)

    machine = {
        "GPU": f"{device.properties.name}, {chip}",
        NORM: f"{manifest.version}, for {manifest.chip}",
        EAGER: f"{torch.__version__}, CUDA {torch.version.cuda}",
        "cuDNN": str(torch.backends.cudnn.version()),
    }
    results = Results("cuda", machine)
    if synchronized:
        has_gpus = gpu.count_gpus() >= nccl.RANKS
        results.checks["NCCL"] = (
            nccl.check() if has_gpus else "not run: it takes two GPUs"
        )
        command.say(f"NCCL: {results.checks['NCCL']}")
    names = command.GPU_PEERS if options.peers is None else options.peers
    peers = [command.GPU_PEERS[name] for name in names]
    runner = gpu.Runner(device, peers, options.rounds)
    command.run_jobs(jobs, runner.run, results, options.output)
    passed = sum(NORM in row.seconds for row in results.rows)
    outcome = f"{passed} of {len(results.rows)} passed"
    results.checks["Results, directly and in a CUDA graph"] = outcome
    command.finish(results, options.output)


def main() -> None:
    folder = Path(sys.argv[0]).resolve().parent
    parser = argparse.ArgumentParser(description=__doc__)
    command.add_options(parser, GPU_SUITES, command.GPU_PEERS, Path("bench-cuda"))
    options = parser.parse_args()
    try:
        manifest = Manifest.load(folder)
    except OSError as error:
        sys.exit(f"bench: {error}; copy the whole folder")
    jobs = command.choose(
        (j for j in manifest.jobs if j.table in options.suite), options
    )
    if not importlib.util.find_spec("torch"):
        sys.exit(f"bench: {sys.executable} lacks PyTorch; use a Python that has it")
    _run(folder, manifest, jobs, options)
