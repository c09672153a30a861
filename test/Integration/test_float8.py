"""8-bit floats: every conversion against ml_dtypes, and norms that quantize."""

import itertools
import math
import re
from collections import Counter
from dataclasses import dataclass

import count_gpu
import harness
import ml_dtypes
import norm_mlir
import numpy as np
import pytest
import sass
from norm_mlir.testing import contract
from scalar_types import ALL_DTYPES, FLOAT8, FLOATS, get_info

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
each_target = pytest.mark.parametrize("target", harness.TARGETS)
each_type = pytest.mark.parametrize("narrow", FLOAT8)


def write_conversion(op, source, result, name="main"):
    source, result = f"tensor<?x{source}>", f"tensor<?x{result}>"
    return f"""
    func.func @{name}(%x: {source}) -> {result} {{
      %y = arith.{op} %x : {source} to {result}
      return %y : {result}
    }}"""


def list_every(type):
    dtype = np.dtype(ALL_DTYPES[type])
    return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)


def list_hard(wide, narrow):
    """Each value of `narrow`, each tie, their neighbours, and all kinds of NaN."""
    dtype = np.dtype(wide.replace("f32", "f4").replace("f64", "f8"))
    values = list_every(narrow)[:128].astype("f8")
    values = values[np.isfinite(values)]
    values = np.append(values, 2 * values[-1] - values[-2])
    powers = 2.0 ** np.arange(-1074, 1024)
    points = [values, (values[1:] + values[:-1]) / 2, powers, [np.inf, np.nan]]
    bits = np.concatenate(points).astype(dtype).view(f"i{dtype.itemsize}")
    x = np.add.outer(bits, np.arange(-2, 3, dtype=bits.dtype)).ravel().view(dtype)
    return np.concatenate([x, -x])


def assert_same(actual, expected):
    """Only a NaN's sign and payload are free."""
    assert actual.dtype == expected.dtype
    actual, expected = actual.astype("f8"), expected.astype("f8")
    np.testing.assert_array_equal(actual, expected)
    assert np.all((np.signbit(actual) == np.signbit(expected)) | np.isnan(expected))


@pytest.mark.parametrize(
    ("target", "chip"),
    # The oldest chip has no instruction for this.
    [(t, None) for t in harness.TARGETS] + [(t, "sm_75") for t in harness.GPU_TARGETS],
)
@each_type
def test_every_conversion_is_exact(target, chip, narrow):
    module = norm_mlir.compile(
        "".join(
            write_conversion("truncf", wide, narrow, f"from_{wide}")
            + write_conversion("extf", narrow, wide, f"to_{wide}")
            for wide in FLOATS
        ),
        target,
        chip=chip,
    )
    codes = list_every(narrow)
    for wide in FLOATS:
        x = list_every(wide) if wide.endswith("16") else list_hard(wide, narrow)
        assert_same(module[f"from_{wide}"](x), x.astype("f8").astype(codes.dtype))
        expected = codes.astype("f8").astype(x.dtype)
        assert_same(module[f"to_{wide}"](codes), expected)


@each_target
@each_type
def test_moving_keeps_every_bit(target, narrow):
    program = f"""
    !x = tensor<16x?x{narrow}>
    !t = tensor<?x16x{narrow}>
    !s = tensor<5x3x{narrow}>
    !c = tensor<3x{narrow}>
    func.func @main(%x: !x, %filler: {narrow}) -> (!x, !t, !s, !x, !x, !c) {{
      %c1 = arith.constant 1 : index
      %n = tensor.dim %x, %c1 : !x
      %empty = tensor.empty(%n) : !t
      %t = linalg.transpose ins(%x : !x) outs(%empty : !t) permutation = [1, 0]
      %s = tensor.extract_slice %x[1, 2] [5, 3] [3, 4] : !x to !s
      %filled = linalg.fill ins(%filler : {narrow}) outs(%x : !x) -> !x
      %inserted = tensor.insert_slice %s into %x[0, 0] [5, 3] [1, 1] : !s into !x
      %c = arith.constant dense<[1.5, -0.0, 0x7F]> : !c
      return %x, %t, %s, %filled, %inserted, %c : !x, !t, !s, !x, !x, !c
    }}"""
    x = list_every(narrow).reshape(16, 16)
    inserted = x.copy()
    inserted[:5, :3] = part = x[1::3, 2::4][:, :3]
    constant = np.array([1.5, -0.0, 0], x.dtype)
    constant[2:] = x[7, 15:]
    expected = x, x.T, part, np.full_like(x, -2.5), inserted, constant
    results = norm_mlir.compile(program, target).main(x, -2.5)
    assert [each.dtype for each in results] == [x.dtype] * 6
    assert [each.tobytes() for each in results] == [e.tobytes() for e in expected]


@each_target
@each_type
def test_norm_run_reads_writes_and_checks_them(target, narrow):
    codes, x = list_every(narrow), list_hard("f32", narrow)
    (wide,) = harness.run(
        write_conversion("extf", narrow, "f32"), [codes], target
    ).outputs
    assert_same(wide, codes.astype("f4"))
    (rounded,) = harness.run(
        write_conversion("truncf", "f32", narrow), [x], target
    ).outputs
    assert_same(rounded, x.astype(codes.dtype).astype("f4"))

    # Here it is norm-run that rounds, as it reads the file.
    program = write_conversion("extf", narrow, "f32")
    assert_same(harness.run(program, [x], target).outputs[0], rounded)
    options = ["--random-inputs", "--shape=0:1000"]
    assert (
        0.8 < harness.run(program, [], target, options=options).outputs[0].std() < 1.2
    )


def test_a_file_of_the_other_type_is_refused():
    for given, wanted in itertools.permutations(FLOAT8):
        with pytest.raises(AssertionError, match=f"holds 256x{given} but .*x{wanted}>"):
            harness.run(write_conversion("extf", wanted, "f32"), [list_every(given)])


@each_type
def test_pytorch_tensors(narrow):
    torch = pytest.importorskip("torch")
    dtype = getattr(torch, np.dtype(ALL_DTYPES[narrow]).name)
    module = norm_mlir.compile(
        write_conversion("truncf", "f32", narrow, "down")
        + write_conversion("extf", narrow, "f32", "up")
    )
    x = torch.linspace(-440, 440, 1001)
    q = module.down(x)
    assert q.dtype == dtype
    assert torch.equal(module.up(q[::2]), x.to(dtype).float()[::2])
    with pytest.raises(
        TypeError, match=r"x has dtype float8_.*; convert it to float16"
    ):
        norm_mlir.layer_norm(q)


@each_type
def test_the_ops_refuse_them(narrow):
    with pytest.raises(
        TypeError, match=r"x has dtype float8_.*; convert it to float16"
    ):
        norm_mlir.rms_norm(np.ones((2, 8), ALL_DTYPES[narrow]))


@pytest.mark.parametrize("op", ["addf", "mulf", "maximumf"])
def test_a_reduction_in_8_bits_is_refused(op):
    program = f"""
    !x = tensor<4x64xf8E5M2>
    !r = tensor<4xf8E5M2>
    func.func @main(%x: !x, %init: !r) -> !r {{
      %r = linalg.reduce {{ arith.{op} }} ins(%x : !x) outs(%init : !r) dimensions = [1]
      return %r : !r
    }}"""
    with pytest.raises(ValueError, match=f"'arith.{op}' op computes in 'f8E5M2'"):
        norm_mlir.compile(program)


@dataclass(frozen=True)
class Quantized:
    """A norm in f32, whose result is scaled, clamped and rounded to 8 bits.

    With `per_row`, each statistic's largest magnitude gives its scale. A row of group
    norm is a group.
    """

    norm: str
    residual: bool
    per_row: bool
    dynamic: bool
    data: str
    narrow: str
    rows: int = 24

    def __str__(self):
        flags = [name for name, value in vars(self).items() if value is True]
        return "-".join([self.norm, *flags, self.data, self.narrow])

    @property
    def shape(self):
        """Group norm takes this as 2 groups of 8 channels."""
        return (self.rows, 16, 256) if self.norm == "group" else (self.rows, 4096)

    def write(self):
        rows = "?" if self.dynamic else self.rows
        n = "%n" if self.dynamic else ""
        if self.norm == "group":
            sizes, grouped, kept = f"{rows}x16x256", f"{rows}x2x8x256", f"{rows}x2"
            loops, row, reduced = "i, j, k, l", "i, j", [2, 3]
            norm = "%z:3 = norm.group_norm %in groups(2)"
            view = f"""tensor.expand_shape %z#0 [[0], [1, 2], [3]]
                output_shape [{n or rows}, 2, 8, 256] : !wide into !y"""
        else:
            sizes = grouped = f"{rows}x4096"
            kept, loops, row, reduced = rows, "i, j", "i", [1]
            norm = f"%z:{3 if self.norm == 'layer' else 2} = norm.{self.norm}_norm %in"
            view = "tensor.cast %z#0 : !wide to !y"
        widen = "tensor.cast" if self.data == "f32" else "arith.extf"
        arguments, results = ["%x: !x", "%g: !g"], {"%q": "!q"}

        before = f"%in = {widen} %x : !x to !wide"
        if self.residual:
            arguments.append("%skip: !x")
            results["%sum"] = "!x"
            before = f"""%sum = arith.addf %x, %skip : !x
                %in = {widen} %sum : !x to !wide"""
        if self.per_row:
            results["%scale"] = "!s"
            scale = f"""%zero = arith.constant 0.0 : f32
              %rows = tensor.empty({n}) : !s
              %zeros = linalg.fill ins(%zero : f32) outs(%rows : !s) -> !s
              %amax = linalg.reduce ins(%y : !y) outs(%zeros : !s)
                  dimensions = {reduced} (%value: f32, %most: f32) {{
                %magnitude = math.absf %value : f32
                %larger = arith.maximumf %most, %magnitude : f32
                linalg.yield %larger : f32
              }}
              %scale = linalg.map ins(%amax : !s) outs(%rows : !s) (%a: f32, %o: f32) {{
                %quotient = arith.divf %a, %high : f32
                linalg.yield %quotient : f32
              }}"""
        else:
            arguments.append("%scale: !s")
            scale, row = "", ""
        kinds = ", ".join(['"parallel"'] * len(loops.split()))
        high = float(get_info(self.narrow).max)
        return f"""
        !x = tensor<{sizes}x{self.data}>
        !wide = tensor<{sizes}xf32>
        !g = tensor<{self.shape[1]}x{self.data}>
        !y = tensor<{grouped}xf32>
        !q = tensor<{grouped}x{self.narrow}>
        !s = tensor<{f"{kept}x" * self.per_row}f32>
        #all = affine_map<({loops}) -> ({loops})>
        func.func @main({", ".join(arguments)}) -> ({", ".join(results.values())}) {{
          %c0 = arith.constant 0 : index
          %n = tensor.dim %x, %c0 : !x
          %high = arith.constant {high} : f32
          %low = arith.constant {-high} : f32
          {before}
          {norm} scale(%g : !g) : !wide
          %y = {view}
          {scale}
          %empty = tensor.empty({n}) : !q
          %q = linalg.generic {{iterator_types = [{kinds}],
              indexing_maps = [#all, affine_map<({loops}) -> ({row})>, #all]}}
              ins(%y, %scale : !y, !s) outs(%empty : !q) {{
          ^bb0(%value: f32, %s: f32, %o: {self.narrow}):
            %scaled = arith.{"divf" if self.per_row else "mulf"} %value, %s : f32
            %clamped = math.clampf %scaled to [%low, %high] : f32
            %rounded = arith.truncf %clamped : f32 to {self.narrow}
            linalg.yield %rounded : {self.narrow}
          }} -> !q
          return {", ".join(results)} : {", ".join(results.values())}
        }}"""


def list_quantized(quick):
    """Types take turns, and a quick run takes one case in `quick`."""
    norms = [("layer", False), ("rms", False), ("rms", True), ("layer", True)]
    forms = itertools.product([*norms, ("group", False)], *[[False, True]] * 2)
    for i, (norm, per_row, dynamic) in enumerate(forms):
        data, narrow = ["bf16", "f32", "f16"][i % 3], list(FLOAT8)[i % 5 % 2]
        case = Quantized(*norm, per_row, dynamic, data, narrow)
        yield pytest.param(
            case, id=str(case), marks=[pytest.mark.full] * (i % quick > 0)
        )


@each_target
@pytest.mark.parametrize("case", list(list_quantized(quick=3)))
def test_quantizing_a_norm_adds_no_launch_and_no_traffic(target, case):
    numbers = np.random.default_rng(0)
    x, skip = numbers.normal(1, 3, (2, *case.shape)).astype(ALL_DTYPES[case.data])
    weight = numbers.normal(1, 0.3, case.shape[1]).astype(x.dtype)
    high = float(get_info(case.narrow).max)
    # This clamps a few values in a hundred.
    given = np.float32(high / 2)
    inputs = [x, weight] + [skip] * case.residual + [given] * (not case.per_row)
    result = harness.run(case.write(), inputs, target)
    q, *others = result.outputs

    x = x + skip if case.residual else x
    if case.residual:
        np.testing.assert_array_equal(others[0], x.astype("f4"))
    groups = [2] * (case.norm == "group")
    y = getattr(contract, f"{case.norm}_norm")(x.astype("f4"), *groups, weight)[0]
    y = y.value.reshape(-1, math.prod(case.shape[1:]) // math.prod(groups))
    if case.per_row:
        scale = np.abs(y).max(axis=1, keepdims=True) / high
        np.testing.assert_allclose(others[-1].reshape(-1, 1), scale, rtol=1e-6)
    true = np.clip(y / scale if case.per_row else y * given, -high, high)
    # A value that is within f32's error of a tie may round either way.
    low, up = (
        (true + sign * 1e-6 * high).astype(ALL_DTYPES[case.narrow]).astype("f4")
        for sign in (-1, 1)
    )
    assert np.all((low <= q.reshape(y.shape)) & (q.reshape(y.shape) <= up))

    assert result.report["launches"] == 1
    if target == "cuda-sim":
        least = q.size + x.nbytes * (3 if case.residual else 1)
        traffic = result.report["bytes_read"] + result.report["bytes_written"]
        assert least <= traffic <= 1.1 * least


@pytest.mark.parametrize("chip", ["sm_80", "sm_90", "sm_100"])
@pytest.mark.parametrize("case", list(list_quantized(quick=15)))
def test_kernels_assemble_and_store_whole_words(case, chip):
    ptx = count_gpu.compile_to_ptx(case.write(), chip)
    assert all(each.local_bytes == 0 for each in sass.assemble(ptx, chip).values())
    assert ("cvt.rn.satfinite" in ptx) == (chip != "sm_80")
    # Later kernels are for buffers that are not aligned.
    stores = re.findall(r"st\.global(?:\.v(\d))?\.b(\d+)", ptx.split(".entry")[1])
    widths = Counter(int(lanes or 1) * int(bits) // 8 for lanes, bits in stores)
    # A store holds as many elements as a load of 16 bytes. A row's scale takes 4.
    assert widths[4 if case.data == "f32" else 8] > case.per_row
    assert min(widths) >= 4


@each_target
def test_the_example(target):
    program = (harness.ROOT / "examples/rms_norm_fp8.mlir").read_text()
    x = np.random.default_rng(0).normal(0, 1, (9, 4096)).astype(ml_dtypes.bfloat16)
    x[0] = 0
    result = harness.run(program, [x, np.ones(4096, x.dtype)], target)
    assert result.report["launches"] == 1
    assert np.abs(result.outputs[0]).max(axis=1).tolist() == [0] + [448] * 8
