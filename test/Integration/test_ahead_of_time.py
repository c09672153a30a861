"""Objects and shared libraries from norm-compile, called from C."""

import ctypes
import os
import platform
import subprocess
from pathlib import Path

import harness
import ml_dtypes
import numpy as np
import pytest
from norm_mlir.testing import contract

LIB = harness.BIN.parent / "lib"
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", f"-I{harness.ROOT}/include"]

NORM = """
!x = tensor<?x?xf32>
!c = tensor<?xf32>
func.func @main(%x: !x, %scale: !c) -> (!x, !c) {
  %y:4 = norm.batch_norm %x scale(%scale : !c) : !x
  return %y#0, %y#1 : !x, !c
}
"""

PRELUDE = """
#include "norm-c/Context.h"
#include <stdio.h>
#include <stdlib.h>
#define OK(call) if (call) return puts(normGetLastError()), 1
#define FAILS(call) if (call) puts(normGetLastError()); else return 1
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def compile_program(program, *options):
    done = harness.command("norm-compile", "-", "--target=cpu", *options, stdin=program)
    assert done.returncode == 0, done.stderr


def run_c(body, *objects, compiler="cc", launcher=(), environment=None, prelude=""):
    headers = "".join(f'#include "{Path(name).stem}.h"\n' for name in objects)
    Path("main.c").write_text(
        f"{headers}{PRELUDE}{prelude}int main(void) {{ {body} return 0; }}\n"
    )
    libraries = [f"-L{LIB}", f"-Wl,-rpath,{LIB}", "-lNormRuntime", "-lm"]
    subprocess.run(
        [compiler, "-std=c11", *STRICT, "main.c", *objects, *libraries], check=True
    )
    done = subprocess.run(
        [*launcher, "./a.out"],
        env={**os.environ, **(environment or {})},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines()


def list_exports(path):
    line = ["nm", "--extern-only", "--defined-only", "--just-symbols", path]
    return subprocess.check_output(line, text=True).split()


def test_objects_link_together_and_check_their_calls():
    compile_program(NORM, "-o", "first.o")
    compile_program(NORM.replace("%x scale", "%x epsilon(3.0) scale"), "-o", "2nd.o")
    assert list_exports("first.o") == [
        "first_main",
        "first_main_result_sizes",
        "first_main_workspace_size",
    ]
    output = run_c(
        r"""
        float x[] = {1, 10, 3, 12}, scale[] = {1, 2}, y[4], mean[2];
        int64_t sizes[3];
        size_t bytes;
        OK(first_main_result_sizes(7, 2, 2, sizes, sizes + 1, sizes + 2));
        printf("%d %d %d\n", (int)sizes[0], (int)sizes[1], (int)sizes[2]);
        OK(first_main_workspace_size(2, 2, 2, &bytes));
        NormContext context = {.workspace = aligned_alloc(64, (bytes / 64 + 1) * 64)};
        OK(first_main(&context, x, 2, 2, scale, 2, y, mean));
        printf("%.2f %.2f %.2f\n", y[0], y[3], mean[1]);
        OK(model2nd_main(&context, x, 2, 2, scale, 2, y, mean));
        printf("%.2f %.2f %.2f\n", y[0], y[3], mean[1]);
        FAILS(first_main(&context, x, 2, 2, scale, 3, y, mean));
        FAILS(first_main_workspace_size(-1, 2, 2, &bytes));
        FAILS(first_main(NULL, x, 2, 2, scale, 2, y, mean));
        FAILS(first_main(&context, NULL, 2, 2, scale, 2, y, mean));
        FAILS(first_main(&context, x, 2, 2, scale, 2, y, NULL));
        FAILS(first_main_workspace_size(2, 2, 2, NULL));
        OK(first_main(&context, NULL, 0, 2, scale, 2, NULL, mean));
        """,
        *("first.o", "2nd.o"),
    )
    assert output[:3] == ["7 2 2", "-1.00 2.00 11.00", "-0.50 1.00 11.00"]
    assert "scale" in output[3]
    assert "argument 0 has -1 elements on axis 0" in output[4]
    nulls = [line.partition(" is null;")[0] for line in output[5:]]
    assert nulls == ["the context", "in_x", "out_1", "bytes"]


def test_scalars_go_by_value():
    types = ["i1", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64"]
    results = ", ".join(f"tensor<{t}>" for t in types)
    program = (
        f"func.func @f({', '.join(f'%{t}: {t}' for t in types)}) -> ({results}) {{"
    )
    for t in types:
        program += f"%t{t} = tensor.from_elements %{t} : tensor<{t}>\n"
    program += f"return {', '.join(f'%t{t}' for t in types)} : {results} }}"
    compile_program(program, "-o", "s.o")
    output = run_c(
        r"""
        bool a; int8_t b; int16_t c; int32_t d; int64_t e; uint16_t g, h;
        float i; double j;
        NormContext context = {0};
        OK(s_f(&context, true, -2, -3, -4, -5, 0x3c00, 0x3f80, 0.5f, 0.25,
               &a, &b, &c, &d, &e, &g, &h, &i, &j));
        printf("%d %d %d %d %d %x %x %g %g", a, b, c, d, (int)e, g, h, i, j);
        """,
        "s.o",
    )
    assert output == ["1 -2 -3 -4 -5 3c00 3f80 0.5 0.25"]


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_names_stay_harmless(target):
    program = r"""
    !x = tensor<?xf32>
    func.func @"a */ #error \0A\"{0}\\ é"(%int: !x, %int_dim0: !x, %a.b: !x, %a-b: !x,
        %n: !x loc("*/ \0A"), %context: !x) -> !x {
      %y = arith.addf %int, %n : !x
      return %y : !x
    }
    """
    compile_program(program, f"--target={target}", "--emit=object", "-o", "x *")
    header = Path("x *.h").read_text()
    assert "const float *in_int," in header
    for language in ("c", "c++"):
        subprocess.run(
            ["cc", *STRICT, "-fsyntax-only", "-x", language, "x *.h"], check=True
        )
    assert all(f"NormStatus {name}(" in header for name in list_exports("x *"))


@pytest.mark.parametrize("element", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("cpu", ["native", "generic"])
def test_a_shared_library_loads_by_itself(element, cpu):
    name = "f16" if element is np.float16 else "bf16"
    program = NORM.replace("?x?xf32", f"?x5x33x{name}")
    program = program.replace("?xf32", "5xf32")
    compile_program(program, "--emit=shared", f"--cpu={cpu}", "-o", "libnet.so")
    libraries = subprocess.check_output(["ldd", "libnet.so"], text=True)
    assert "LLVM" not in libraries
    library = ctypes.CDLL(str(Path("libnet.so").resolve()))

    x = np.random.default_rng(0).normal(3, 2, (7, 5, 33)).astype(element)
    scale = np.arange(5, dtype=np.float32)
    y, mean, size = np.empty_like(x), np.empty_like(scale), ctypes.c_size_t()
    samples = ctypes.c_int64(len(x))
    assert library.net_main_workspace_size(samples, ctypes.byref(size)) == 0
    workspace = np.empty(size.value + 64, np.uint8)
    context = np.zeros(16, np.uint64)
    context[2] = (workspace.ctypes.data + 63) // 64 * 64
    pointers = [ctypes.c_void_p(a.ctypes.data) for a in (context, x, scale, y, mean)]
    assert library.net_main(*pointers[:2], samples, *pointers[2:]) == 0
    contract.check(contract.batch_norm(x, scale)[:2], [y, mean])


def test_gpu_objects_each_load_their_own_kernels():
    compile_program(NORM, "--target=cuda", "--emit=object", "-o", "a.o")
    compile_program(NORM, "--target=cuda", "--emit=object", "-o", "b.o")
    output = run_c(
        """
        NormContext context = {0};
        size_t bytes;
        void *x, *c, *mean;
        OK(a_main_workspace_size(8, 4, 4, &bytes));
        NormDevice *gpu;
        OK(normDeviceCreateCUDA(0, &gpu));
        OK(normDeviceAllocate(gpu, bytes, &context.workspace));
        OK(normDeviceAllocate(gpu, 128, &x));
        OK(normDeviceAllocate(gpu, 16, &c));
        OK(normDeviceAllocate(gpu, 16, &mean));
        FAILS(a_main(&context, x, 8, 4, c, 4, x, mean));
        context.device = gpu;
        for (int i = 0; i < 2; ++i) {
          OK(a_main(&context, x, 8, 4, c, 4, x, mean));
          OK(b_main(&context, x, 8, 4, c, 4, x, mean));
        }
        OK(normDeviceSynchronize(gpu, NULL));
        normDeviceDestroy(gpu);
        """,
        *("a.o", "b.o"),
        environment={
            "LD_LIBRARY_PATH": str(LIB.parent / "test" / "recording-driver"),
            "NORM_TEST_CUDA_LOG": "calls.log",
        },
    )
    assert "the context has no device" in output[0]
    calls = Path("calls.log").read_text()
    assert calls.count("cuModuleLoadDataEx") == calls.count("cuModuleUnload") == 2
    assert calls.count("cuLaunch") >= 4


def test_ranks_need_only_the_runtime():
    program = """
    func.func @main(%x: tensor<1x1xf32>, %comm: !norm.communicator) -> tensor<1x1xf32> {
      %y:4 = norm.sync_batch_norm %x over %comm : tensor<1x1xf32>
      return %y#0 : tensor<1x1xf32>
    }"""
    compile_program(program, "-o", "sync.o")
    output = run_c(
        r"""
        MPI_Init(NULL, NULL);
        NormCommunicator *ranks;
        OK(normCommunicatorCreateMPI(MPI_COMM_WORLD, 60, &ranks));
        size_t bytes;
        OK(sync_main_workspace_size(&bytes));
        NormContext context = {.workspace = aligned_alloc(64, (bytes / 64 + 1) * 64)};
        float x = 10.0f * normCommunicatorGetRank(ranks), y;
        OK(sync_main(&context, &x, ranks, &y));
        printf("%g %.3f\n", x, y);
        normCommunicatorDestroy(ranks);
        MPI_Finalize();
        """,
        "sync.o",
        compiler="mpicc",
        prelude="#include <mpi.h>\n",
        launcher=["mpirun", "--oversubscribe", "--bind-to", "none", "-n", "2"],
        environment=harness.MPI_ENVIRONMENT,
    )
    assert sorted(output) == ["0 -1.000", "10 1.000"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86's processors")
@pytest.mark.parametrize(
    ("cpu", "widest"), [("x86-64", "xmm"), ("x86-64-v3", "ymm"), ("znver4", "zmm")]
)
def test_the_cpu_decides_the_registers(cpu, widest):
    compile_program(NORM, f"--cpu={cpu}", "-o", "net.o")
    code = subprocess.check_output(["objdump", "-d", "net.o"], text=True)
    assert max(name for name in ("xmm", "ymm", "zmm") if name in code) == widest
    assert f"Compiled for {cpu} " in Path("net.h").read_text()


TWINS = 'func.func @"a.b"() { return }\nfunc.func @a_b() { return }'


@pytest.mark.parametrize(
    ("program", "options", "message"),
    [
        (NORM, [], "--emit=object is binary; name a file for it with -o"),
        (NORM, ["-o", "mine.o"], "would replace 'mine.h', which norm did not write"),
        (NORM, ["-o", "a.h"], "the code and its header both go to 'a.h'"),
        (NORM, ["-o", "a.o", "--header=no/a.h"], "cannot write 'no/a.h'"),
        (NORM, ["-o", "a.o", "--prefix=a-b"], "the prefix 'a-b' is no C identifier"),
        (NORM, ["-o", "a.o", "--triple=i686-linux-gnu"], "for the triple 'i686"),
        (NORM, ["-o", "a.o", "--triple=arm64-apple-macos"], "for the triple 'arm64"),
        (NORM, ["-o", "a.o", "--triple=aarch64", "--cpu=znver4"], "is no aarch64"),
        (NORM, ["-o", "a.so", "--emit=shared"], "cannot link with 'false'"),
        (TWINS, ["-o", "a.o"], "@a.b and @a_b would both export a_a_b; rename one"),
        ("", ["-o", "a.o"], "has no public function"),
    ],
    ids=lambda value: value if isinstance(value, str) and "{" not in value else "",
)
def test_refuses(program, options, message):
    Path("mine.h").write_text("mine")
    done = harness.command(
        "norm-compile",
        *("-", "--target=cpu", *options),
        stdin=program,
        environment={"CC": "false"},
    )
    assert done.returncode == 1
    assert message in done.stderr
    assert done.stderr.count("\n") == 1
    assert {p.name: p.read_text() for p in Path().iterdir()} == {"mine.h": "mine"}
