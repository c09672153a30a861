"""Compiles the three norms to PTX, and checks them on a network's activations."""

import math
import multiprocessing
import os
import re
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import harness
import ml_dtypes
import norm_mlir
import numpy as np
import programs
from cases import Case
from norm_mlir.testing import contract
from norm_mlir.testing.contract import Array

from .session import Session, serve_with

ACTIVATIONS = "activations.npz"
OPS = ("batch_norm", "group_norm", "sync_batch_norm")
_DTYPES = {"f32": np.float32, "bf16": ml_dtypes.bfloat16}
_CHANNELS_PER_GROUP = 4
# The second of two ranks holds this many of the samples.
_OTHER_SAMPLES = 2


@dataclass(frozen=True)
class Compile:
    op: str
    cases: Sequence[Case]

    def __str__(self) -> str:
        return f"{self.op} to PTX"


@dataclass(frozen=True)
class Run:
    layer: str
    case: Case

    def __str__(self) -> str:
        return f"{self.case} at {self.layer}"


def save_activations(pack: Path, layers: dict[str, Sequence[Array]]) -> None:
    """Each layer has its input, channels first, its scale and its bias."""
    arrays: dict[str, Any] = {
        f"{layer}/{name}": array
        for layer, given in layers.items()
        for name, array in zip(("x", "scale", "bias"), given, strict=True)
    }
    np.savez_compressed(pack / ACTIVATIONS, **arrays)


def _list_runs(pack: Path) -> list[Run]:
    with np.load(pack / ACTIVATIONS) as file:
        shapes = {k.removesuffix("/x"): file[k].shape for k in file if k[-2:] == "/x"}
    return [
        Run(layer, Case(op, shape, element, last, shape[1] // _CHANNELS_PER_GROUP))
        for element, last in (("f32", False), ("bf16", True))
        for layer, shape in shapes.items()
        for op in OPS
    ]


def _compile(session: Session, task: Compile) -> str:
    functions = [
        programs.write(c).replace("@main", f"@{c.op}_{i}")
        for i, c in enumerate(task.cases)
    ]
    ptx = norm_mlir.compile("\n".join(functions), "cuda").ptx
    path = session.output / f"{task.op}.ptx"
    path.write_text(ptx)
    (chip,) = re.findall(r"^\.target (\w+)", ptx, re.MULTILINE)
    return f"{ptx.count('.entry')} kernels for {chip}, in {path.name}"


def _run_rank(
    target: Any, store: Path, rank: int, program: str, inputs: Sequence[Array]
) -> Sequence[Array]:
    """The ranks talk over Gloo, because NCCL would need a GPU for each."""
    import torch.distributed as dist

    main = norm_mlir.compile(program, target).main
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{store}", world_size=2, rank=rank)
    try:
        results: Sequence[Array] = main(*inputs, world=dist.group.WORLD, timeout=60)
        dist.barrier()
        return results
    finally:
        dist.destroy_process_group()


def _run_on_ranks(
    target: str, texts: Sequence[str], inputs: Sequence[Sequence[Array]]
) -> list[Sequence[Array]]:
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(1, context) as pool:
        run = partial(_run_rank, target, Path(name, "store"))
        other = pool.submit(run, 1, texts[1], inputs[1])
        return [run(0, texts[0], inputs[0]), other.result()]


def _run(session: Session, task: Run) -> str:
    case, is_synchronized = task.case, task.case.op == "sync_batch_norm"
    with np.load(session.pack / ACTIVATIONS) as file:
        x, *affine = (file[f"{task.layer}/{name}"] for name in ("x", "scale", "bias"))
    axis = x.ndim - 1 if case.channels_last else 1
    x = np.moveaxis(x, 1, axis).astype(_DTYPES[case.element], order="C")
    shards = np.split(x, [-_OTHER_SAMPLES]) if is_synchronized else [x]
    texts = [
        programs.write(replace(case, shape=(len(s), *case.shape[1:]))) for s in shards
    ]
    inputs = [[shard, *affine] for shard in shards]

    # Only norm-run tells which schedules ran, so rank 0's program runs there too.
    alone = harness.run(texts[0], inputs[0], session.target, check=False)
    schedules = [kernel["schedule"] for kernel in alone.report["kernels"]]
    kinds = [re.findall(r"kind = (\w+)", schedule) for schedule in schedules]
    assert kinds and all(kinds), f"a kernel has no tuned schedule: {schedules}"

    results: Sequence[Sequence[Array]] = [alone.outputs]
    if is_synchronized:
        results = _run_on_ranks(session.target, texts, inputs)
    if case.op == "group_norm":
        expected = [contract.group_norm(x, case.groups, *affine, channel_axis=axis)]
    else:
        expected = contract.sync_batch_norm(shards, *affine, feature_axes=[axis])
    worst = max(map(contract.check, (each[:3] for each in expected), results))
    return (
        f"{' + '.join(dict.fromkeys(kind for kind, *_ in kinds))}, "
        f"{len(kinds)} launch{'es' * (len(kinds) > 1)}"
        f"{' on each of 2 ranks' * is_synchronized}, "
        f"errs by {math.ceil(100 * worst)}% of the contract's allowance"
    )


def _check(session: Session, task: Compile | Run) -> str:
    return _compile(session, task) if isinstance(task, Compile) else _run(session, task)


def run(session: Session) -> bool:
    runs = _list_runs(session.pack)
    compilations = [
        Compile(op, [r.case for r in runs if r.case.op == op]) for op in OPS
    ]
    serve = partial(serve_with, partial(_check, session))
    return session.check("demo", serve, [*compilations, *runs])
