"""The pack's parts on the simulator, and what they do when a case faults or hangs."""

import json
import math
import os
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import faulty
import harness
import programs
import pytest
from benchmark import contest, gpu, gpu_command, report
from benchmark.jobs import GPU_SUITES, Job, list_gpu_jobs
from benchmark.problem import Problem
from benchmark.results import COMPILED, EAGER, NORM, Results, Row
from cases import BACKWARD, FORWARD, SCHEDULE_CASES, SMALL_CHIP, added_cases
from layers import noise
from pack import demo, make, neighbours, sanitizer, tests, tune
from pack.session import Session, serve_with
from test_benchmark import TINY, command

SERVE = partial(serve_with, faulty.check)


@pytest.fixture
def session(tmp_path):
    return Session(tmp_path, tmp_path, "cuda-sim", [], 1, time.monotonic(), 1200)


def read_log(session, part):
    """The cases of each status, with their notes' first lines."""
    statuses = {}
    for line in (session.output / f"{part}.log").read_text().splitlines():
        if line[:8].strip() in ("passed", "skipped", "FAILED", "not run"):
            statuses.setdefault(line[:8].strip(), []).append(line[8:])
    return statuses


def test_cases_follow_those_that_fail_or_crash(session):
    cases = ["fail", "a", "crash", "b", "exit", "skip", "c"]
    assert not session.check("part", SERVE, cases)
    assert read_log(session, "part") == {
        "FAILED": ["fail", "crash", "exit"],
        "passed": ["a", "b", "c"],
        "skipped": ["skip: it needs two GPUs"],
    }
    log = (session.output / "part.log").read_text()
    for words in "ILLEGAL_ADDRESS", "ended: Segmentation fault", "last words":
        assert words in log


def is_running(pid):
    status = Path(f"/proc/{pid}/status")
    return status.exists() and "zombie" not in status.read_text()


@pytest.mark.full
def test_a_case_that_hangs_is_ended_with_its_children(session):
    hang = f"hang {session.output / 'pid'}"
    assert not replace(session, seconds=30).check("part", SERVE, [hang, "a"])
    assert read_log(session, "part") == {"FAILED": [hang], "passed": ["a"]}
    log = (session.output / "part.log").read_text()
    assert "it hung" in log and "faulty.py" in log
    assert not is_running((session.output / "pid").read_text())


def test_the_time_limit_ends_cases_that_hang(session):
    cases = [f"hang {session.output / str(number)}" for number in range(9)]
    assert not replace(session, seconds=2).check("part", SERVE, cases)
    log = read_log(session, "part")
    assert log["FAILED"][0].startswith(cases[0])
    assert log["not run"][-1] == cases[-1]


def test_each_outcome_is_saved_at_once(session):
    def read():
        yield "a", ("passed", "")
        assert read_log(session, "part") == {"passed": ["a"]}

    class Known(list):
        __iter__ = staticmethod(read)

    assert session.check("part", SERVE, [], Known([None]))


TESTS = """
import os, pytest
@pytest.mark.parametrize("n", range(2))
def test_crash(gpu, n): assert n or os.abort()
def test_fail(gpu): assert gpu == "a real one"
def test_skip(gpu): pytest.skip("no clusters")
def test_on_the_cpu(): assert False
@pytest.mark.full
def test_slow(gpu): assert False
"""


def test_the_part_for_tests(session):
    make.add_sources(session.pack)
    files = {
        "test_a.py": TESTS,
        "test_gpu_first.py": "def test_first(gpu): pass",
        "test_optional.py": "raise ImportError(\"No module named 'onnx'\")",
        "test_broken.py": "import torch_mlir_missing",
    }
    for name, text in files.items():
        (session.pack / "test" / name).write_text(text)
    assert not tests.run(replace(session, arguments=[f"test/{n}" for n in files]))
    assert read_log(session, "tests") == {
        "passed": [
            "test/test_gpu_first.py::test_first[cuda-sim]",
            "test/test_a.py::test_crash[cuda-sim-1]",
        ],
        "FAILED": [
            "test/test_broken.py",
            "test/test_a.py::test_crash[cuda-sim-0]",
            "test/test_a.py::test_fail[cuda-sim]",
        ],
        "skipped": [
            "test/test_optional.py: needs onnx",
            "test/test_a.py::test_skip[cuda-sim]: no clusters",
        ],
    }


@pytest.mark.full
def test_the_demo(session):
    layer = [each.astype("f4") for each in (noise(5, 8, 6, 6), noise(8), 1 + noise(8))]
    demo.save_activations(session.pack, {"stem": layer})
    assert demo.run(session)
    assert len(read_log(session, "demo")["passed"]) == 9
    for op in demo.OPS:
        assert ".entry" in (session.output / f"{op}.ptx").read_text()


def test_the_sanitizer_meets_every_schedule(session):
    assert sanitizer.run(session)
    passed = {line.split()[1] for line in read_log(session, "sanitizer")["passed"]}
    assert passed == {*SCHEDULE_CASES, "stream"}


def test_the_sanitizers_findings_fail_a_case(tmp_path):
    """The stand-in runs the program, and then gives the status that it was told to."""
    tool = tmp_path / "compute-sanitizer"
    tool.write_text(
        '#!/bin/sh\necho "$1 finds it"; status=${2#*=}\n'
        'while [ "${1#--}" != "$1" ]; do shift; done\n"$@" && exit $status'
    )
    tool.chmod(0o755)
    check = sanitizer.Check("racecheck", "shared", FORWARD)
    with pytest.raises(AssertionError, match="--tool=racecheck finds it"):
        sanitizer._check("cuda-sim", str(tool), check)


def test_the_benchmark_rehearses(tmp_path):
    options = ["--target=cuda-sim", "--rounds=1", "--jobs=1", f"--output={tmp_path}"]
    filters = ["--filter=sync bf16 NHWC", "--filter=inference f32 NCHW"]
    done = command(*options, *filters)
    assert done.returncode == 0, done.stderr
    results = Results.load(tmp_path / report.JSON)
    assert list(results.checks.values()) == ["3 of 3 passed"]
    for row in results.rows:
        assert row.errors.keys() >= {NORM, EAGER}
        assert row.speedup() and row.over_floor() and not row.notes
    assert "mean nothing" in (tmp_path / report.TABLE).read_text()


def serve_with_a_fault(serve, direction, settings, tasks, report):
    """In that direction, norm's kernel ends its process."""
    bind = gpu.Runner._bind
    gpu.Runner._bind = lambda *given: (
        (given[2] == direction and os.abort()) or bind(*given)
    )
    getattr(gpu, serve)(settings, tasks, report)


@pytest.mark.full
@pytest.mark.parametrize("serve", ["serve_trials", "serve_rows"])
def test_the_benchmark_goes_on_after_a_fault(serve, monkeypatch):
    monkeypatch.setattr(gpu, serve, partial(serve_with_a_fault, serve, FORWARD))
    settings = gpu.Settings("cuda-sim", None, [], 1)
    jobs = [Job("main", SCHEDULE_CASES["subgroup"])]
    lost, timed = gpu_command._measure(settings, jobs, 1, float("inf"))
    assert (lost.direction, timed.direction) == (FORWARD, BACKWARD)
    assert lost.missing[NORM] == "its process ended: Aborted"
    assert NORM in timed.seconds


def serve_with_a_faulty_peer(serve, settings, tasks, report):
    gpu._PEERS[COMPILED] = lambda *_: os.abort()
    getattr(gpu, serve)(settings, tasks, report)


@pytest.mark.full
def test_a_peer_that_faults_is_left_out(monkeypatch):
    for serve in ("serve_trials", "serve_rows"):
        monkeypatch.setattr(gpu, serve, partial(serve_with_a_faulty_peer, serve))
    settings = gpu.Settings("cuda-sim", None, [COMPILED, EAGER], 1)
    jobs = [Job("main", SCHEDULE_CASES["subgroup"], left_out=(BACKWARD,))]
    (row,) = gpu_command._measure(settings, jobs, 1, float("inf"))
    assert row.missing == {COMPILED: "its process ended: Aborted"}
    assert row.fastest_peer == EAGER and not row.failures


def find_neighbours(case, direction=FORWARD):
    program = programs.write(case, direction)
    return neighbours.find(program, SMALL_CHIP, math.prod(case.shape))


def test_neighbours_are_other_kinds_and_steps_that_compile():
    formula, *others = find_neighbours(SCHEDULE_CASES["shared"])
    (old,) = map(neighbours._parse, formula.schedules)
    new = [
        neighbours._parse(schedule) for each in others for schedule in each.schedules
    ]
    assert not formula.change and len({each.change for each in others}) == len(new)
    assert {each["kind"] for each in new} >= {"shared", "cluster", "split"}
    threads = {int(each["row_threads"]) for each in new if each["kind"] == old["kind"]}
    assert len(threads) > 1 and int(old["row_threads"]) in threads
    for each in others:
        # With a second schedule, a call might run that one.
        assert each.source.count("schedule<") == 1
        assert (
            each.schedules[0]
            in harness.command(
                "norm-opt", "-", "--norm-to-gpu", stdin=each.source
            ).stdout
        )


def test_every_number_of_a_schedule_takes_a_step():
    old = {"kind": "team", "vector": "8", "tile": "3", "new_field": "2"}
    changes = {neighbours._compare(old, new) for new in neighbours._step(old)}
    steps = ["tile 3 → 6", "tile 3 → 2", "new_field 2 → 4", "new_field 2 → 1"]
    assert changes > {f"team: {step}" for step in (*steps, "strip 1 → 2")}
    assert not any("vector" in each or "→ 0" in each for each in changes)


@pytest.mark.parametrize("form", ["add", "adaptive", "channels", "slice", "f8_rows"])
def test_a_fused_forms_program_takes_the_cases_tensors(form):
    case = added_cases()[form][-1].shrink()
    problem, direction = Problem(case), case.directions[-1]
    source, operands = programs.describe(case, direction)
    make = tune._make(gpu.Settings("cuda-sim", None, [], 1), operands, source)
    row = Row.of("added", case, direction)
    contest.admit(row, problem, {NORM: make})
    assert row.missing == {} and NORM in row.errors


def test_tuning_takes_each_large_shape_before_it_repeats_one():
    cases = [job.case for job in tune.order(list_gpu_jobs(GPU_SUITES))]
    assert {case.op for case in cases[:12]} == {case.op for case in cases}
    first = {(c.op, c.shape, c.channels_last, c.element) for c in cases[:40]}
    assert len(first) == 40 and {element for *_, element in first} == {"bf16"}
    small = [case.bytes < 2 << 20 for case in cases]
    assert small == sorted(small)


def read_tuning(session):
    cases = json.loads((session.output / tune.JSON).read_text())["cases"]
    return cases, (session.output / tune.TABLE).read_text()


@pytest.mark.full
def test_tuning_rehearses_without_times(session):
    options = ["--filter=inference bf16 NCHW", "--filter=sync f32 NCHW", "--skip=2"]
    assert tune.run(replace(session, arguments=[*options, "--rounds=1"]))
    (case,), table = read_tuning(session)
    assert (case["case"].split()[0], case["direction"]) == ("sync_batch_norm", BACKWARD)
    assert sum(entry["passed"] for entry in case["entries"]) > 8
    times = [case["loss"], case["floor"], *(e["seconds"] for e in case["entries"])]
    assert set(times) == {None}
    assert "gives no times" in table and "%" not in table


def test_tuning_stops_in_time(session, capsys):
    assert not tune.run(replace(session, arguments=[f"--filter={TINY}"], seconds=0))
    assert "2 not run in time; go on with --skip=0" in capsys.readouterr().out
    assert read_tuning(session)[0] == []


def serve_trials_with_a_fault(settings, tasks, report):
    def watch(task):
        return os.abort() if "fault" in task.sources.values() else task

    tune.serve_trials(settings, map(watch, tasks), report)


@pytest.mark.full
def test_a_neighbour_that_is_wrong_faults_or_has_no_room(monkeypatch):
    case = SCHEDULE_CASES["team"]
    formula, *others = find_neighbours(case)
    sources = {
        "wrong": formula.source.replace("arith.subf", "arith.addf"),
        "fault": "fault",
        "no room": neighbours._LIST.sub(
            "#norm_kernel.schedule<kind = team, layout = rows, vector = 4, tile = 2, "
            "row_threads = 1024, panel_blocks = 1000, max_rows = 12000, tasks = 3000>",
            formula.source,
        ),
        "right": next(each.source for each in others if "split" in each.change),
    }
    found = [formula, *(neighbours.Candidate(k, [], v) for k, v in sources.items())]
    monkeypatch.setattr(neighbours, "find", lambda *_: found)
    monkeypatch.setattr(tune, "serve_trials", serve_trials_with_a_fault)
    settings = gpu.Settings("cuda-sim", SMALL_CHIP, [], 1)
    cases = [(Job("main", case), FORWARD)]
    (result,) = tune.measure(settings, SMALL_CHIP, cases, 1, float("inf"))
    assert [(e.passed, e.failure.partition(",")[0]) for e in result.entries] == [
        (True, ""),
        (False, "wrong results"),
        (False, "its process ended: Aborted"),
        (False, ""),
        (True, ""),
    ]


def test_the_report_gives_the_loss_and_the_winner(session):
    def record(name, direction, *times):
        entries = [
            tune.Entry(f"step {n}" * (n > 0), [f"<{name}{n}>"]) for n in range(3)
        ]
        row = Row("main", name, direction)
        row.seconds = {tune._name(n): time for n, time in enumerate(times)}
        row.missing = {tune._name(2): "wrong results"} if len(times) < 3 else {}
        task = tune.Task(None, direction, [], dict.fromkeys(range(3)))
        tune._record(result := tune.Result(name, direction, entries), task, row, True)
        return result

    results = [record("a", FORWARD, 1, 2), record("b", BACKWARD, 9, 6, 4)]
    tune.write(session.output, {}, results)
    cases, table = read_tuning(session)
    assert [case["loss"] for case in cases] == [1, 2.25]
    assert "Forward and backward: the formula loses 50.0%" in table
    assert "| b backward | 3/3 | 9000 | 4000 | - | 125.0% | step 2 |" in table
    assert "The best (step 2):\n\n    <b2>" in table
    assert "FAILED (step 2; wrong results):\n\n    <a2>" in table


def test_the_benchmark_without_a_gpu(monkeypatch):
    monkeypatch.setenv("NORM_TEST_GPUS", "0")
    done = command("--target=cuda")
    assert done.returncode == 1
    assert done.stderr.endswith("For another machine's, use --pack\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--chip=sm_60"], "sm_60"),
        (["--avx2"], "--avx2 is not for the target cuda"),
        (["--peers=onednn"], "--peers=onednn is not for the target cuda"),
        (["--target=cpu"], "--pack is not for the target cpu"),
    ],
)
def test_a_refused_pack_is_not_made(arguments, message, tmp_path):
    done = command(f"--pack={tmp_path / 'pack'}", f"--filter={TINY}", *arguments)
    assert done.returncode != 0
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_pack_does_not_hold_itself():
    with pytest.raises(SystemExit, match="among the files to be packed"):
        make.write(harness.ROOT / "bench" / "new")


@pytest.mark.full
def test_a_whole_pack(tmp_path):
    done = command(f"--pack={tmp_path}", f"--filter={TINY}", "--chip=sm_80")
    assert done.returncode == 0, done.stderr
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) < 60e6
    stored = json.loads((tmp_path / make.MANIFEST).read_text())
    assert {f"--filter={TINY}", "--chip=sm_80"} < {*stored["bench"]}
    assert "test/python/test_gpu_tensors.py" in stored["tests"]
    wheels = {path.name.split("-")[0] for path in (tmp_path / "wheels").iterdir()}
    assert wheels == {"ml_dtypes", "norm_mlir", "numpy", "pip"}


def test_a_pack_replaces_no_other_files(tmp_path):
    (tmp_path / "run.py").write_text("mine")
    with pytest.raises(SystemExit, match=r"has a run\.py that is no pack's"):
        make.write(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["demo"], "has no pack.json"),
        (["demo", "-k", "team"], "demo does not take -k"),
        (["tests", "--minutes=0"], "must be positive"),
    ],
)
def test_a_pack_refuses_bad_calls(arguments, message, tmp_path):
    line = [sys.executable, harness.ROOT / "bench" / "pack" / "run.py", *arguments]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode != 0 and message in done.stderr
    assert not list(tmp_path.iterdir())
