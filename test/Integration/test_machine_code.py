"""The counts of executed machine code, on kernels whose behaviour is known."""

import math
import random

import count_gpu
import pytest
import sass
from cases import BACKWARD, DATA, FORWARD, Case
from counting import baseline, plot
from counting.execution import Overlap, TracedLaunch, execute
from counting.launches import MULTIPROCESSORS, Launch
from counting.summary import summarize_forms, summarize_goals
from machine_code import Grid, NotModelled, trace

KERNEL = """
.version 8.4
.target sm_90
.address_size 64
.shared .align 16 .b8 buffer[16384];
.visible .entry k(.param .u64 px, .param .u64 pw, .param .u32 pn) {
  .reg .b64 x, w, d<40>;
  .reg .b32 n, t, b, i, s, r<40>;
  .reg .b16 h;
  .reg .f32 f<16>;
  .reg .pred p, q;
  ld.param.u64 x, [px];
  ld.param.u64 w, [pw];
  ld.param.u32 n, [pn];
  mov.u32 t, %tid.x;
  mov.u32 b, %ctaid.x;
  mad.wide.u32 x, t, 16, x;
  mov.u32 s, buffer;
  mad.lo.u32 s, t, 16, s;
  cvt.rn.f32.u32 f0, t;
  BODY
  st.global.f32 [w], f0;
  ret;
}"""
# No other instruction becomes this opcode, so it counts the trips through a place.
MARK = "sin.approx.ftz.f32 f0, f0;"
MERGE = """st.shared.f32 [buffer], f0; bar.sync 0; ld.shared.f32 f0, [buffer+4];"""


def assemble(body):
    return sass.assemble(KERNEL.replace("BODY", body), "sm_90", read=True)["k"]


def grid(blocks=1, threads=32, n=0):
    return Grid(blocks, threads, ["tensor", "pointer", (4, n)])


def run(body, **shape):
    return trace(assemble(body).code, grid(**shape))


def marks(result):
    """The times that a warp passed the mark."""
    return result.opcodes["MUFU.SIN"] / 32


def loop(trips, body):
    return f"""mov.u32 i, 0;
    top: .pragma "nounroll";
      setp.ge.u32 p, i, {trips}; @p bra end;
      {body}
      add.u32 i, i, 1; bra top;
    end:"""


def test_a_predicate_parked_in_an_unset_register_is_known():
    code = [
        "LOP3.LUT R2, R2, 0xffffffdf, RZ, 0xc0, !PT",
        "LOP3.LUT R2, R2, 0x20, RZ, 0xfc, !PT",
        "LOP3.LUT P0, RZ, R2, 0x20, RZ, 0xc0, !PT",
        "@P0 EXIT",
        "MUFU.SIN R0, R0",
        "EXIT",
    ]
    assert trace(code, grid()).instructions == 4 * 32


def test_straight_code_counts_each_instruction_for_whole_warps():
    code = assemble(MARK).code
    result = trace(code, grid(blocks=1000, threads=40))
    assert result.instructions == 1000 * 64 * (code.index("EXIT") + 1)


def test_a_loop_is_weighted_by_its_trips():
    code = assemble(loop("n", MARK)).code
    for trips in (0, 1, 37):
        assert marks(trace(code, grid(3, 64, trips))) == 3 * 2 * trips


def test_a_warp_stays_for_its_longest_thread_and_then_converges():
    assert marks(run(loop("t", MARK) + MARK, threads=64)) == 31 + 63 + 2


def test_a_sample_of_blocks_stands_for_the_grid():
    code = assemble("and.b32 r0, b, 7;" + loop("r0", MARK)).code
    assert marks(trace(code, grid(32))) == 32 * 3.5
    assert marks(trace(code, grid(4096))) == 4096 * 3.5
    code = assemble("shr.u32 r0, b, 6;" + loop("r0", MARK)).code
    assert marks(trace(code, grid(4096))) == pytest.approx(4096 * 31.5, rel=0.05)


def test_a_side_that_is_out_of_line_rejoins_its_warp():
    code = [
        "S2R R0, SR_TID.X",
        "ISETP.GT.U32.AND P0, PT, R0, 0x3, PT",
        "BSSY B0, @5",
        "@P0 BRA @7",
        "BSYNC B0",
        "MUFU.SIN R1, R1",
        "EXIT",
        "BRA @4",
    ]
    assert marks(trace(code, grid())) == 1


def test_a_division_and_a_root_take_their_fast_paths():
    body = "ld.global.v2.f32 {f1, f2}, [x]; div.rn.f32 f0, f1, f2; sqrt.rn.f32 f0, f0;"
    kernel = assemble(body + "rcp.rn.f32 f0, f0;")
    assert sum("CALL" in line for line in kernel.code) == 3
    opcodes = trace(kernel.code, grid()).opcodes
    assert not any(name.startswith("CALL") for name in opcodes)
    assert (opcodes["MUFU.RCP"], opcodes["MUFU.RSQ"]) == (64, 32)


def test_polling_succeeds_at_once():
    body = f"""poll: {MARK} ld.acquire.gpu.global.u32 r0, [w];
      setp.lt.u32 p, r0, n; @p bra poll;"""
    assert marks(run(body, n=5)) == 1


def test_one_block_in_each_team_is_the_last_to_arrive():
    body = f"""setp.eq.u32 q, t, 0;
      @q atom.global.add.u32 r0, [w], 1; @q st.shared.u32 [buffer], r0;
      bar.sync 0; ld.shared.u32 r1, [buffer];
      setp.ne.u32 p, r1, 3; @p bra end; {loop("n", MARK)}"""
    assert marks(run(body, blocks=24, threads=64, n=10)) == 24 / 4 * 2 * 10


def test_any_other_branch_on_data_runs_both_sides():
    body = f"""ld.global.f32 f1, [x]; setp.lt.f32 q, f1, 0.0;
      @q bra other; {loop("n", MARK)} bra done; other: {MARK * 20} done:"""
    assert marks(run(body, n=3)) == 23


@pytest.mark.parametrize(
    ("setup", "message"),
    [("mov.u32 r0, %smid;", "SR_VIRTUALSMID"), ("dp4a.u32.u32 r0, t, n, b;", "IDP")],
)
def test_control_flow_is_never_guessed(setup, message):
    with pytest.raises(NotModelled, match=message):
        run(setup + loop("r0", MARK))


def test_trips_that_depend_on_data_are_refused():
    with pytest.raises(NotModelled, match="trips"):
        run("ld.global.u32 r0, [x];" + loop("r0", MARK))


def _signed(x, bits):
    return x - (x >> bits - 1 << bits)


# PTX with a result R, sources A and B, a width N and a small constant K.
STEPS = {
    "add.uN R, A, B;": lambda a, b, n, k: a + b,
    "sub.uN R, A, B;": lambda a, b, n, k: a - b,
    "sub.uN R, K, A;": lambda a, b, n, k: k - a,
    "mul.lo.uN R, A, B;": lambda a, b, n, k: a * b,
    "mul.hi.uN R, A, B;": lambda a, b, n, k: a * b >> n,
    "mul.hi.sN R, A, B;": lambda a, b, n, k: _signed(a, n) * _signed(b, n) >> n,
    "mad.lo.uN R, A, -K, B;": lambda a, b, n, k: b - a * k,
    "shl.bN R, A, K; add.uN R, R, B;": lambda a, b, n, k: (a << k) + b,
    "shl.bN R, A, K; sub.uN R, B, R;": lambda a, b, n, k: b - (a << k),
    "shr.uN R, A, K; add.uN R, R, B;": lambda a, b, n, k: (a >> k) + b,
    "shr.sN R, A, K; add.uN R, R, B;": lambda a, b, n, k: (_signed(a, n) >> k) + b,
    "mul.hi.uN R, A, K; mad.lo.uN R, R, -K, B;": lambda a, b, n, k: (
        b - (a * k >> n) * k
    ),
    "cvt.u16.uN h, A; mul.hi.u16 h, h, 43691; cvt.uN.u16 R, h;": (
        lambda a, b, n, k: a % 65536 * 43691 >> 16
    ),
    "min.uN R, A, B;": lambda a, b, n, k: min(a, b),
    "max.sN R, A, B;": lambda a, b, n, k: max(_signed(a, n), _signed(b, n)),
    "abs.sN R, A;": lambda a, b, n, k: abs(_signed(a, n)),
    "not.bN R, A; or.bN R, R, B;": lambda a, b, n, k: ~a | b,
    "bfe.uN R, A, 8, 8; xor.bN R, R, B;": lambda a, b, n, k: a >> 8 & 255 ^ b,
    "bfe.sN R, A, 0, K;": lambda a, b, n, k: _signed(a % (1 << k), k),
    "setp.le.sN p, A, K; selp.bN R, A, B, p;": (
        lambda a, b, n, k: a if _signed(a, n) <= k else b
    ),
}


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.full) for n in range(1, 12))]
)
def test_integers_are_computed_as_ptx_defines_them(seed, bits):
    """Each thread stores as many times as a hash of all its values says."""
    draw, name = random.Random(seed), "r" if bits == 32 else "d"
    factors = [draw.getrandbits(bits - 1) | 1 for _ in range(3)]
    values = [[(t + 1) * k % (1 << bits) for k in factors] for t in range(64)]
    lines = ["add.u32 i, t, 1;"]
    for index, factor in enumerate(factors):
        lines.append(f"cvt.u{bits}.u32 {name}{index}, i;")
        lines.append(f"mul.lo.u{bits} {name}{index}, {name}{index}, {factor};")
    for text, function in draw.sample(list(STEPS.items()), len(STEPS)):
        count, k = len(values[0]), draw.randrange(3, 31)
        a, b = draw.sample(range(count), 2)
        words = {"R": f"{name}{count}", "A": f"{name}{a}", "B": f"{name}{b}"}
        lines.append(
            text.translate(str.maketrans(words | {"N": f"{bits}", "K": f"{k}"}))
        )
        for own in values:
            own.append(function(own[a], own[b], bits, k) % (1 << bits))
    total = f"{name}39"
    lines.append(f"mov.b{bits} {total}, 0;")
    for index in range(len(values[0])):
        lines.append(f"add.u{bits} {total}, {total}, {name}{index};")
        lines.append(f"mul.lo.u{bits} {total}, {total}, {factors[0]};")
    lines.append(f"mul.hi.u{bits} {total}, {total}, 61; cvt.u32.u{bits} r38, {total};")
    store = "st.volatile.global.u32 [x], i;"
    result = run("\n".join(lines) + loop("r38", store), threads=64)
    hashes = [
        sum(v * factors[0] ** i for i, v in enumerate(own[::-1], 1)) for own in values
    ]
    assert result.stored_bytes == 4 * sum(
        each % (1 << bits) * 61 >> bits for each in hashes
    )


LOAD = "ld.global.v4.f32 {f1, f2, f3, f4}, [x]; add.u64 x, x, 4096;"
USE = "".join(f"add.f32 f0, f0, f{i};" for i in range(1, 5))
COPY = """rem.u32 r0, i, 3; mad.lo.u32 r0, r0, 4096, s;
  cp.async.cg.shared.global [r0], [x], 16; cp.async.commit_group; add.u64 x, x, 4096;"""


def test_only_the_tensors_distinct_loads_are_in_flight_until_used():
    body = """ld.global.v2.f32 {f1, f2}, [x]; ld.global.f32 f3, [w];
      setp.lt.u32 q, t, 5; mov.f32 f4, 0.0; @q ld.global.f32 f4, [x+4096];"""
    result = run(body + USE, threads=64)
    assert result.bytes_in_flight == result.loaded_bytes == 64 * 8 + 5 * 4
    result = run(loop("n", LOAD + USE), n=4)
    assert (result.bytes_in_flight, result.loaded_bytes) == (512, 2048)
    assert run("ld.param.u64 x, [px];" + LOAD + USE).bytes_in_flight == 16


@pytest.mark.parametrize("pending", [0, 2])
def test_copies_are_in_flight_until_their_group_is_waited_for(pending):
    result = run(loop("n", f"{COPY} cp.async.wait_group {pending};"), n=9)
    assert result.bytes_in_flight == (pending + 1) * 512
    assert result.loaded_bytes == 9 * 512


def test_a_copy_that_only_fills_with_zeros_loads_nothing():
    body = """setp.lt.u32 q, t, 5; selp.u32 r0, 16, 0, q;
      cp.async.cg.shared.global [s], [x], 16, r0; cp.async.wait_all;"""
    assert run(body).loaded_bytes == 5 * 16


@pytest.mark.parametrize(
    ("body", "waves", "rounds", "expected"),
    [
        (LOAD + USE + MERGE, 1, 3, Overlap.IDLE),
        (LOAD + USE + MERGE, 1, 1, Overlap.NOTHING_LEFT),
        (LOAD + USE + MERGE, 2, 1, Overlap.IDLE),
        (LOAD + USE, 1, 3, Overlap.NO_BARRIER),
        (LOAD + USE + "prefetch.global.L2 [x];" + MERGE, 1, 3, Overlap.OWN_LOADS),
        (COPY + "cp.async.wait_group 1;" + MERGE, 1, 3, Overlap.OWN_LOADS),
        (COPY + "cp.async.wait_group 0;" + MERGE, 1, 3, Overlap.IDLE),
        ("cp.async.wait_all; bar.sync 0;" + COPY + MERGE, 1, 3, Overlap.OWN_LOADS),
    ],
    ids=range(8),
)
def test_what_overlaps_the_merges_of_a_lone_block(body, waves, rounds, expected):
    kernel = assemble(loop("n", body))
    shape = grid(waves * MULTIPROCESSORS, 64, rounds)
    result = trace(kernel.code, shape)
    lone = Launch("k", {}, shape, 150_000)
    assert TracedLaunch(lone, kernel, result).overlap == expected
    crowd = Launch("k", {}, grid(100 * MULTIPROCESSORS), 0)
    if result.merges:
        assert TracedLaunch(crowd, kernel, result).overlap == Overlap.OTHER_BLOCKS


@pytest.mark.parametrize("direction", [FORWARD, BACKWARD])
@pytest.mark.parametrize("count", [execute, baseline.execute], ids=["norm", "triton"])
@pytest.mark.parametrize(
    "case",
    [
        Case("layer_norm", (512, 3072), "bf16", False, skip=True),
        *(
            pytest.param(case, marks=pytest.mark.full)
            for case in (
                Case("rms_norm", (8192, 768), "f32", False),
                Case("batch_norm", (128, 128, 28, 28), "bf16", False),
                Case("batch_norm", (128, 256, 56, 56), "bf16", True),
                Case("group_norm", (8, 1920, 32, 32), "f32", False),
                Case("group_norm", (2, 256, 100, 168), "bf16", True),
            )
        ),
    ],
    ids=str,
)
def test_a_real_call_stores_its_results_once(case, count, direction):
    execution = count(case, direction)
    if not execution:
        pytest.skip("Triton is not installed")
    traces = [each.trace for each in execution.launches]
    read, written = (
        case.bytes * sum(name in DATA for name in names)
        for names in (case.arguments(direction), case.results(direction))
    )
    assert sum(each.stored_bytes for each in traces) == pytest.approx(written, rel=0.03)
    assert 0.97 <= sum(each.loaded_bytes for each in traces) / read <= 2.1


def test_the_summaries_and_the_plot(tmp_path):
    shapes = {"main": (4096, 1024), "added": (8, 256), "extra": (8, 64)}
    rows = [
        count_gpu.Row.measure(
            Case("rms_norm", shape, "bf16", False), FORWARD, suite, simulate=False
        )
        for suite, shape in shapes.items()
    ]
    counts = [row.execution.instructions for row in rows]
    goals = summarize_goals(rows)
    assert f"activations | 2 | {math.sqrt(counts[0] * counts[1]):.1f} | 13 |" in goals
    assert f"activations | 2 | {max(counts[:2]):.3g} | 18 |" in goals
    assert "KB in flight | 1 |" in goals
    mean = math.prod(counts) ** (1 / 3)
    assert f"| rms_norm | 3 | {mean:.1f} |" in summarize_forms(rows)
    plot.draw(rows, tmp_path / "counts.png")
    assert (tmp_path / "counts.png").stat().st_size
