"""scripts/bench on the CPU: its checks, its arithmetic and its files, but no time."""

import dataclasses
import json
import os
import subprocess
import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import harness
import pytest
import run as bench
import torch
from benchmark import contest, growth, jobs, norm, pytorch, report, summary
from benchmark.cpu import Runner
from benchmark.libraries import LIBRARIES
from benchmark.problem import Problem
from benchmark.results import (
    COMPILED,
    EAGER,
    NORM,
    ONEDNN,
    ONNX_RUNTIME,
    QUACK,
    Results,
    Row,
)
from benchmark.runtime import Runtime
from cases import (
    BACKWARD,
    CPU_BATCH,
    FORWARD,
    Case,
    added_cases,
    extra_cases,
    main_cases,
)
from linalg_cases import LinalgCase
from model_cases import Model
from torch.nn import functional

TINY = "group_norm 2x256x7x11 f32 NCHW"
LIBRARY = bench.LIBRARIES / "libNorm.so"


def command(*arguments):
    path = str(harness.BIN.parent / "python")
    return subprocess.run(
        [sys.executable, harness.ROOT / "bench" / "run.py", *arguments],
        env=os.environ | {"PYTHONPATH": path, "OMP_WAIT_POLICY": "passive"},
        capture_output=True,
        text=True,
        check=False,
    )


# One of each op, rank and fusion, in its first and last dtype and layout.
KINDS = {}
ADDED = [case for cases in added_cases().values() for case in cases]
for each in map(Case.shrink, main_cases(CPU_BATCH) + extra_cases(CPU_BATCH) + ADDED):
    kind = dataclasses.replace(each, element="", channels_last=False)
    KINDS.setdefault(kind, []).append(each)
SMALL = [v[i] for v in KINDS.values() for i in (0, -1)]


def test_one_case_from_the_command_to_the_files(tmp_path):
    options = ["--suite=main,dynamic", "--peers=pytorch,onnxruntime", "--rounds=2"]
    done = command(*options, f"--filter={TINY}", f"--output={tmp_path}")
    assert done.returncode == 0, done.stderr
    assert "[2/2," in done.stderr

    forward, backward, *dynamic = json.loads((tmp_path / report.JSON).read_text())[
        "rows"
    ]
    assert (forward["case"], forward["direction"]) == (TINY, FORWARD)
    assert forward["errors"].keys() == {NORM, EAGER, ONNX_RUNTIME}
    assert backward["errors"].keys() == {NORM, EAGER}
    assert backward["missing"].keys() == {ONNX_RUNTIME}
    for row, copies in ((forward, 1), (backward, 1.5)):
        times = [t for name, t in row["seconds"].items() if name.startswith("copy")]
        assert row["floor"] == copies * min(times)
        assert row["launches"] >= 1
    assert [len(row["seconds"]) for row in dynamic] == [2, 2]
    assert [row["workspace_growth"] for row in dynamic] == [1, 1]
    assert (tmp_path / report.TABLE).read_text().count(f"| {TINY} |") == 4
    assert (tmp_path / report.PLOT).read_bytes().startswith(b"\x89PNG")


@pytest.mark.full
def test_every_peer_and_ranks(tmp_path):
    filters = [f"--filter={TINY}", "--filter=sync bf16 NHWC"]
    options = ["--suite=main,extra,torch", "--rounds=1", "--avx2"]
    done = command(*options, *filters, f"--output={tmp_path}")
    assert done.returncode == 0, done.stderr
    results = Results.load(tmp_path / report.JSON)
    assert len(results.rows) == 6
    for row in results.rows[:4]:
        assert row.errors.keys() >= {NORM, EAGER, COMPILED}
    if results.machine[ONEDNN].startswith("3."):
        assert all(ONEDNN in row.errors for row in results.rows[:2])


@pytest.mark.parametrize(
    "job",
    [
        jobs.Job("torch", Case("batch_norm", (4, 8, 5, 3), "bf16", True)),
        jobs.Job("scaling", Case("batch_norm", (4, 20, 5, 3), "f32", False)),
        jobs.Job("linalg", LinalgCase("softmax", (4, 9, 20), "f32", False, axes=(1,))),
        pytest.param(
            jobs.Job("model", Model("llama", (1, 128, 512), "f32", False)),
            marks=pytest.mark.full,
        ),
    ],
    ids=str,
)
def test_the_other_suites_compare_norm_with_something(job, tmp_path):
    rows = list(Runner([], LIBRARY, tmp_path, "native", rounds=1).run(job))
    assert len(rows) == len(job.directions)
    for row in rows:
        assert row.missing == {}
        assert NORM in row.errors and row.seconds.keys() > {NORM}
    report.write(Results("cpu", rows=rows), tmp_path)
    assert (tmp_path / report.TABLE).read_text().count(f"| {job.case} |") == len(rows)


@pytest.mark.parametrize("chain", growth.list_chains(), ids=str)
def test_a_long_program_is_timed_beside_a_shorter_one(chain, tmp_path):
    job = jobs.Job("growth", dataclasses.replace(chain, length=growth.FACTOR))
    rows = list(Runner([], LIBRARY, tmp_path, "native", rounds=1).run(job))
    assert [row.missing for row in rows] == [{}] * len(job.directions)
    report.write(Results("cpu", rows=rows), tmp_path)
    table = (tmp_path / report.TABLE).read_text()
    assert table.count(f"| {job.case} |") == table.count("| norm / a tenth |") > 0


@pytest.mark.parametrize("case", SMALL, ids=str)
def test_contenders_agree_with_the_formula(case):
    problem = Problem(case)
    kernel = norm.Kernel
    makers = {
        NORM: lambda *given: kernel(Runtime(LIBRARY), *given, dynamic=False).contend(),
        EAGER: pytorch.eager,
    }
    if case.op != "sync_batch_norm" and not case.f8:
        makers["norm in Python"] = norm.through_python
    for direction in case.directions:
        row = Row.of("extra", case, direction)
        contest.admit(row, problem, makers)
        assert row.missing == {}


@pytest.mark.full
@pytest.mark.parametrize("form", added_cases())
def test_torch_compile_agrees_with_the_formula(form, tmp_path):
    job = jobs.Job("added", added_cases()[form][-1].shrink(), form)
    rows = list(Runner([COMPILED], LIBRARY, tmp_path, "native", rounds=1).run(job))
    assert [row.missing for row in rows] == [{}] * len(job.directions)
    assert all(row.speedup(COMPILED) and row.floor and row.launches for row in rows)


@pytest.mark.parametrize("form", ["add", "adaptive", "f8_rows"])
def test_every_result_is_checked(form):
    case = added_cases()[form][0].shrink()
    problem = Problem(case)
    for direction in case.directions:
        right = pytorch.eager(problem, direction)
        results = [each.detach() for each in right.read(right.call())]
        assert problem.error(direction, results) < 2**-14
        for place, result in enumerate(results):
            # In f8, this is the next number.
            wrong = (result.float() * 1.125).to(result.dtype)
            spoiled = [*results[:place], wrong, *results[place + 1 :]]
            assert problem.error(direction, spoiled) > 2**-7


def test_slabs_do_not_change_the_formula(monkeypatch):
    cases = [cases[-1].shrink() for cases in added_cases().values()]
    whole = [Problem(case) for case in cases]
    monkeypatch.setattr("benchmark.problem._SLAB", 64)
    for one in whole:
        other = Problem(one.case)
        torch.testing.assert_close(other.expected, one.expected)
        torch.testing.assert_close(other.tensors["var"], one.tensors["var"])


def test_a_filter_picks_forms_sizes_and_directions():
    def select(*filters):
        chosen = jobs.select(jobs.list_jobs(["added"], CPU_BATCH), filters)
        return [(str(job.case), *job.directions) for job in chosen]

    name = "layer_norm+gelu 8192x3072 {} NC"
    assert select("form=gelu bf16 backward", "form=gelu f32") == [
        (name.format("f32"), FORWARD, BACKWARD),
        (name.format("bf16"), BACKWARD),
    ]
    assert (len(select("form=add")), len(select("form=add large"))) == (64, 24)
    assert select("form=f8_rows backward") == []
    assert len(set(select())) == len(ADDED)


def test_a_peer_that_is_absent_idle_or_wrong_is_left_out(tmp_path):
    case = Case("batch_norm", (4, 8, 5), "f32", False)
    runner = Runner([ONEDNN], LIBRARY, tmp_path / "libdnnl.so.3", "native", rounds=1)
    row = next(runner.run(jobs.Job("main", case)))
    assert row.missing.keys() == {ONEDNN}
    assert row.speedup() is None

    def idle(problem, direction):
        return contest.Contender(lambda: None, lambda _: problem.outputs(direction))

    def wrong(problem, direction):
        right = pytorch.eager(problem, direction)
        return contest.Contender(right.call, lambda y: [right.read(y)[0] * 1.001])

    row = Row.of("main", case, FORWARD)
    makers = {EAGER: pytorch.eager, ONEDNN: idle, NORM: wrong}
    contest.hold_on_host(row, Problem(case), makers, rounds=1)
    assert row.seconds.keys() == {EAGER}
    assert len(row.failures) == 1
    assert "wrong results" in row.missing[ONEDNN]


def rms(x, weight, eps=1):
    return functional.rms_norm(x, weight.shape, weight, eps)


def layer(x, weight, bias, eps=1):
    return functional.layer_norm(x, weight.shape, weight, bias, eps)


def quack_rms(x, weight=None, bias=None, residual=None, *, eps=1, prenorm=False):
    x = x if residual is None else x + residual
    return (rms(x, weight, eps), x) if prenorm else rms(x, weight, eps)


def quack_forward(x, weight, bias=None, eps=1, return_rstd=False, return_mean=False):
    y, mean, rstd = torch.native_layer_norm(x, weight.shape, weight, bias, eps)
    return (y, rstd, mean) if return_rstd and return_mean else y


def quack_backward(x, weight, dout, rstd, mean):
    given = (dout, x, weight.shape, mean, rstd, weight, weight, [True] * 3)
    return torch.ops.aten.native_layer_norm_backward(*given)


class ApexGroupNorm(torch.nn.GroupNorm):
    def __init__(self, num_groups, num_channels, eps=1, *, act=""):
        super().__init__(num_groups, num_channels, eps)
        self.act = {"": torch.clone, "silu": functional.silu}[act]

    def forward(self, x):
        return self.act(super().forward(x))


# The libraries need a GPU. These take their arguments in the same order.
STAND_INS = {
    "liger_kernel": {},
    "liger_kernel.functional": {
        "rms_norm": rms,
        "layer_norm": layer,
        "fused_add_rms_norm": lambda x, r, w, eps: (rms(s := x + r, w, eps), s),
    },
    "liger_kernel.transformers.functional": {
        "liger_group_norm": lambda x, w, b, _, groups, eps: functional.group_norm(
            x, groups, w, b, eps
        )
    },
    "quack": {},
    "quack.rmsnorm": {
        "rmsnorm": quack_rms,
        "layernorm_fwd": quack_forward,
        "layernorm_bwd": quack_backward,
    },
    "apex": {},
    "apex.contrib.group_norm": {"GroupNorm": ApexGroupNorm},
    "apex.normalization.fused_layer_norm": {
        "fused_rms_norm_affine": lambda x, w, _, eps: rms(x, w, eps),
        "fused_layer_norm_affine": lambda x, w, b, _, eps: layer(x, w, b, eps),
    },
}


@pytest.mark.parametrize("name", LIBRARIES)
def test_a_gpu_library_is_called_for_each_form_that_it_has(name, monkeypatch):
    for module, members in STAND_INS.items():
        stand_in = SimpleNamespace(__spec__=ModuleSpec(module, None), **members)
        monkeypatch.setitem(sys.modules, module, stand_in)
    library, forms = LIBRARIES[name], set()
    cases = {job.case.shrink() for job in jobs.list_gpu_jobs(jobs.GPU_SUITES)}
    for case in (each for each in cases if each.element == "f32" and library.has(each)):
        problem, (op, *_, layout) = Problem(case), str(case).split()
        forms.add(f"{op.removeprefix('slice+')} {layout}")
        for direction in case.directions:
            row = Row.of("added", case, direction)
            contest.admit(row, problem, {name: library.contend})
            assert row.missing == {} and row.errors[name] < 2**-14
    assert forms == set(library.forms)


def test_a_gpu_library_that_is_absent_or_broken_is_left_out(tmp_path, monkeypatch):
    def find_reason(op):
        case = Case(op, (4, 8), "f32", False)
        row = Row.of("added", case, FORWARD)
        contest.admit(row, Problem(case), {QUACK: LIBRARIES[QUACK].contend})
        assert not row.failures
        return row.missing[QUACK]

    monkeypatch.setitem(sys.modules, "quack", None)
    assert find_reason("rms_norm") == "quack-kernels is not installed"
    monkeypatch.delitem(sys.modules, "quack")
    (tmp_path / "quack.py").write_text("raise ImportError('it needs CUTLASS')")
    monkeypatch.syspath_prepend(tmp_path)
    assert find_reason("rms_norm") == "ImportError: it needs CUTLASS"
    assert find_reason("batch_norm") == "it has no kernel for this form"


def timed(case, direction=FORWARD, table="main", **seconds):
    row = Row.of(table, case, direction)
    row.seconds, row.floor = seconds, 1.0
    return row


def test_the_summary_judges_against_the_fastest_peer():
    cases = main_cases(CPU_BATCH)
    rows = [timed(case, norm=1.5, PyTorch=9.0, oneDNN=6.0) for case in cases]
    rows.append(timed(cases[0], BACKWARD, norm=4.0, PyTorch=2.0))
    lines = summary.summarize(Results("cpu", rows=rows))
    assert [line[2:] for line in lines[:2] + lines[3:5]] == [
        ("4.00", "yes"),
        ("0.50 (only 1 of 44 run)", "no so far"),
        ("1.50", "yes"),
        ("1.50", "no"),
    ]
    assert lines[2].measured.startswith(f"0.50, for {cases[0]} backward; 1 of 45 miss")


def test_the_summary_judges_each_form_on_its_large_cases():
    rows = [
        timed(case, direction, "added", **{NORM: 1.0, EAGER: 0.5, COMPILED: time})
        for case in added_cases()["add"]
        for direction, large in ((FORWARD, 2.0), (BACKWARD, 1.25))
        for time in [large if case.shape[0] > 32 else 100.0]
    ]
    lines = summary.summarize(Results("cpu", rows=rows))
    assert [line[1:] for line in lines if line.what.startswith("Form add,")] == [
        ("≥ 1.5", "2.00", "yes"),
        ("≥ 1.5", "1.25", "no"),
    ]


def test_merging_replaces_rows_and_marks_the_peers_that_it_keeps(tmp_path):
    first, second = main_cases(CPU_BATCH)[:2]
    runs = [
        [timed(first, norm=5.0, PyTorch=8.0, oneDNN=6.0), timed(second, norm=1.0)],
        [timed(first, norm=2.0, PyTorch=7.0)],
    ]
    paths = [tmp_path / f"{number}.json" for number in range(2)]
    for rows, path in zip(runs, paths, strict=True):
        Results("cpu", rows=rows).save(path)
    merged = bench.merge(paths)
    assert [row.seconds for row in merged.rows] == [
        {NORM: 2.0, EAGER: 7.0, ONEDNN: 6.0},
        {NORM: 1.0},
    ]
    assert merged.rows[0].notes.keys() == {ONEDNN}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--filter=no such case"], "no case fits"),
        (["--peers=tensorflow"], "'tensorflow' is unknown; choose among pytorch"),
        (["--rounds=0"], "not a positive integer"),
        (["--merge", __file__], "cannot merge"),
        (["--onednn=/nowhere"], "give --onednn another prefix"),
        ([f"--output={__file__}"], "cannot make the folder"),
    ],
)
def test_bad_options(arguments, message, tmp_path):
    done = command(f"--output={tmp_path}", *arguments)
    assert done.returncode != 0
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())
