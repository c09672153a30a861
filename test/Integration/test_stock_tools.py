"""The three norms under tools that know nothing of norm."""

import re

import harness
import numpy as np
import pytest
import stock
from norm_mlir.testing import contract

PLUGIN = harness.BIN.parent / "lib" / "NormPlugin.so"
RUNTIME = harness.BIN.parent / "lib" / "libNormRuntime.so"

X = np.random.default_rng(0).normal(100, 2, (3, 4, 300)).astype(np.float32)
SCALE = np.array([1, -2, 0.5, 3], np.float32)
EXPECTED = [
    contract.batch_norm(X, SCALE)[0],
    contract.group_norm(X, 2, SCALE)[0],
    contract.batch_norm(X, feature_axes=[2])[0],
]

NORMS = """
!x = tensor<3x4x300xf32>
func.func @norms(%x: !x, %g: tensor<4xf32>) -> (!x, !x, !x) {
  %world = norm.world
  %a:4 = norm.batch_norm %x scale(%g : tensor<4xf32>) : !x
  %b:3 = norm.group_norm %x groups(2) scale(%g : tensor<4xf32>) : !x
  %c:4 = norm.sync_batch_norm %x over %world feature_axes([2]) : !x
  return %a#0, %b#0, %c#0 : !x, !x, !x
}
"""

# The results are printed as their bits, which loses no digit.
CALL_ON_TENSORS = f"""
!bits = tensor<3x4x300xi32>
func.func private @printMemrefI32(tensor<*xi32>)
func.func @print(%y: !x) {{
  %bits = arith.bitcast %y : !x to !bits
  %unranked = tensor.cast %bits : !bits to tensor<*xi32>
  call @printMemrefI32(%unranked) : (tensor<*xi32>) -> ()
  return
}}
func.func @main() {{
  %x = arith.constant dense<"0x{X.tobytes().hex()}"> : !x
  %g = arith.constant dense<{SCALE.tolist()}> : tensor<4xf32>
  %y:3 = call @norms(%x, %g) : (!x, tensor<4xf32>) -> (!x, !x, !x)
  call @print(%y#0) : (!x) -> ()
  call @print(%y#1) : (!x) -> ()
  call @print(%y#2) : (!x) -> ()
  return
}}
"""


def lower_with_plugin(program, pipeline, flags=("dialect", "pass")):
    loads = [f"--load-{flag}-plugin={PLUGIN}" for flag in flags]
    pipeline = f"--pass-pipeline=builtin.module({pipeline})"
    return stock.tool("mlir-opt", *loads, pipeline, stdin=program)


def run_main(program, *libraries):
    names = ("libmlir_runner_utils.so", "libmlir_c_runner_utils.so")
    libraries += tuple(stock.llvm() / "lib" / name for name in names)
    flags = [f"--shared-libs={library}" for library in libraries]
    return stock.tool("mlir-runner", "--entry-point-result=void", *flags, stdin=program)


def check_bits(text):
    bits = np.array(re.findall(r"-?\d+", text), np.int64).astype(np.int32)
    contract.check(EXPECTED, bits.view(np.float32).reshape(3, *X.shape))


@pytest.mark.parametrize("flags", [("dialect", "pass"), ("dialect",)])
def test_mlir_runner_runs_the_plugins_linalg(flags):
    pipeline = "convert-norm-to-linalg{single-rank},convert-elementwise-to-linalg"
    upstream = lower_with_plugin(NORMS + CALL_ON_TENSORS, pipeline, flags)
    passes = [each for each in stock.NAIVE_LOOPS if "c-wrappers" not in each]
    output = run_main(stock.tool("mlir-opt", *passes, stdin=upstream))
    check_bits(re.sub("Unranked Memref.*", "", output))


def call_through_the_runtime():
    """A @main in the LLVM dialect that calls @norms as norm-c/Runtime.h says."""
    empty = np.zeros_like(X)
    buffers = {"workspace": np.zeros(1 << 16, np.int64)}
    for k, array in enumerate([X, SCALE, empty, empty, empty]):
        buffers |= {f"data{k}": array, f"shape{k}": np.array(array.shape, np.int64)}
    records = {
        "context": ["null", "null", "workspace", "null", "null"],
        "values": list(buffers)[1:],
    }

    lines = [
        f'llvm.mlir.global @{name}(dense<"0x{array.tobytes().hex()}"> '
        f": tensor<{array.nbytes}xi8>) {{alignment = 64}} "
        f": !llvm.array<{array.nbytes} x i8>"
        for name, array in buffers.items()
    ]
    lines += ["llvm.func @printI64(i64)", "llvm.func @printComma()"]
    lines += ["llvm.func @main() {", "%null = llvm.mlir.zero : !llvm.ptr"]
    lines += [f"%{name} = llvm.mlir.addressof @{name} : !llvm.ptr" for name in buffers]
    lines += ["%words = arith.constant 16 : i64"]
    for record, fields in records.items():
        lines += [f"%{record} = llvm.alloca %words x i64 : (i64) -> !llvm.ptr"]
        for i, field in enumerate(fields):
            lines += [
                f"%{record}{i} = llvm.getelementptr %{record}[{i}] "
                ": (!llvm.ptr) -> !llvm.ptr, i64",
                f"llvm.store %{field}, %{record}{i} : !llvm.ptr, !llvm.ptr",
            ]
    lines += [
        "llvm.call @norm_run_norms(%context, %values) : (!llvm.ptr, !llvm.ptr) -> i32",
        "%zero = arith.constant 0 : i64",
        "%one = arith.constant 1 : i64",
        f"%size = arith.constant {X.size} : i64",
    ]
    lines += [
        f"""scf.for %i = %zero to %size step %one : i64 {{
          %at = llvm.getelementptr %data{k}[%i] : (!llvm.ptr, i64) -> !llvm.ptr, i32
          %bits = llvm.load %at : !llvm.ptr -> i32
          %wide = llvm.sext %bits : i32 to i64
          llvm.call @printI64(%wide) : (i64) -> ()
          llvm.call @printComma() : () -> ()
        }}"""
        for k in (2, 3, 4)
    ]
    return "\n".join([*lines, "llvm.return", "}"])


def test_mlir_runner_runs_the_plugins_kernels():
    before, _, after = lower_with_plugin(NORMS, "norm-to-cpu").rpartition("}")
    program = before + call_through_the_runtime() + "}" + after
    passes = ("--convert-scf-to-cf", "--convert-to-llvm")
    check_bits(run_main(stock.tool("mlir-opt", *passes, stdin=program), RUNTIME))


@pytest.mark.full
@pytest.mark.parametrize("batch", ["3", "?"])
@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ("accumulate-in-f64=false check-sizes=false", []),
        ("", ["--iree-input-demote-f64-to-f32=false"]),
    ],
)
def test_iree_runs_the_linalg(batch, options, flags):
    from iree import compiler, runtime

    lowered = harness.command(
        "norm-opt",
        f"--convert-norm-to-linalg=single-rank {options}",
        stdin=NORMS.replace("<3x", f"<{batch}x"),
    )
    assert lowered.returncode == 0, lowered.stderr
    code = compiler.compile_str(
        lowered.stdout,
        target_backends=["llvm-cpu"],
        extra_args=["--iree-llvmcpu-target-cpu=host", *flags],
    )
    module = runtime.load_vm_flatbuffer(code, driver="local-sync")
    contract.check(EXPECTED, [y.to_host() for y in module.norms(X, SCALE)])
