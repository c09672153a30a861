"""Reductions that are written in linalg get the schedules that norms do."""

import itertools
import math
import random

import harness
import numpy as np
import pytest
from linalg_cases import FORMULAS, STYLES, Writer
from scalar_types import DTYPES, FLOATS, get_width, list_specials, store

targets = pytest.mark.parametrize("target", harness.TARGETS)
KINDS = {
    "cpu": ["cache", "split"],
    "gpu": ["subgroup", "registers", "shared", "cluster", "team", "split"],
}
SMALL_CHIP = "--chip=sm_90:multiprocessors=4"


def run(program, inputs, target, *options):
    # NumPy's files have no bf16.
    inputs = [x.astype("f4") if x.dtype == DTYPES["bf16"] else x for x in inputs]
    options += (SMALL_CHIP,) * (target != "cpu")
    return harness.run(program, inputs, target, options=options, check=False)


def get_traffic(result, x):
    return (result.report["bytes_read"] + result.report["bytes_written"]) / x.nbytes


def draw_space(pick):
    shape = [math.inf]
    while math.prod(shape) > 40_000:
        sizes = [1, 2, 3, 5, 8, 16, 33, 64, 100, 257, 1024, 3000]
        shape = [pick.choice(sizes) for _ in range(pick.choice([1, 2, 2, 2, 3, 3, 4]))]
    axes = pick.sample(range(len(shape)), pick.randint(1, len(shape)))
    return Writer(shape, sorted(axes), pick.random() < 0.3, pick.choice(STYLES))


def draw_schedule(pick, target):
    kinds = KINDS["cpu" if target == "cpu" else "gpu"]
    return f"--schedule={pick.choice(['', *kinds])}"


def seeds(quick, count):
    marked = [
        pytest.param(i, marks=[pytest.mark.full] * (i >= quick)) for i in range(count)
    ]
    return pytest.mark.parametrize("seed", marked)


def check_formula(name, w, type, target, *options):
    x = np.random.default_rng(0).normal(1, 3, w.shape).astype(DTYPES[type])
    result = run(FORMULAS[name].write(w, type), [x], target, *options)
    step = {"bf16": 2**-8, "f16": 2**-11, "f32": 0, "f64": 0}[type]
    noise = 1e-13 if type == "f64" else 1e-5
    with np.errstate(invalid="ignore"):
        expected = FORMULAS[name].expect(x, w.axes)
    np.testing.assert_allclose(result.outputs[0], expected, step + noise, noise)
    return result, x


@targets
@seeds(15, 150)
def test_formulas_over_any_axes(seed, target):
    pick = random.Random(seed)
    name, type = pick.choice(list(FORMULAS)), pick.choice(["f32", *FLOATS])
    check_formula(name, draw_space(pick), type, target, draw_schedule(pick, target))


def list_layouts():
    spaces = [
        ((64, 768), [1]),
        ((768, 64), [0]),
        ((8, 16, 256), [0, 2]),
        ((4, 20_000), [1]),
    ]
    cases = itertools.product(FORMULAS, spaces, [False, True], STYLES)
    for i, (name, (shape, axes), dynamic, style) in enumerate(cases):
        marks = [pytest.mark.full] * (i % 11 != 0)
        yield pytest.param(name, shape, axes, dynamic, style, marks=marks)


@pytest.mark.parametrize(
    ("name", "shape", "axes", "dynamic", "style"), list(list_layouts())
)
def test_one_launch_reads_the_data_once(name, shape, axes, dynamic, style):
    w = Writer(shape, axes, dynamic, style)
    result, x = check_formula(name, w, "f32", "cuda-sim")
    assert result.report["launches"] == 1
    assert get_traffic(result, x) <= 2.2


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("op", "results"),
    [("batch_norm %x", 4), ("group_norm %x groups(4)", 3), ("layer_norm %x", 3)],
)
def test_the_linalg_of_a_norm_is_as_good_as_the_norm(op, results, dynamic, tmp_path):
    type = "tensor<?x16x?xf32>" if dynamic else "tensor<8x16x256xf32>"
    program = f"""func.func @main(%x: {type}) -> {type} {{
      %y:{results} = norm.{op} : {type}
      return %y#0 : {type}
    }}"""
    linalg = harness.command(
        "norm-opt", "--convert-norm-to-linalg", stdin=program
    ).stdout
    x = np.random.default_rng(0).normal(100, 1, (8, 16, 256)).astype("f4")
    result = run(linalg, [x], "cuda-sim")
    assert result.report["launches"] == 1
    assert get_traffic(result, x) <= 2.2

    rows = x.astype("f8").reshape(
        8, 4 if "group" in op else 16 if "batch" in op else 1, -1
    )
    if "layer" in op:
        rows = rows.reshape(-1, 1, 256)
    over = {"axis": (0, 2) if "batch" in op else 2, "keepdims": True}
    exact = ((rows - rows.mean(**over)) / np.sqrt(rows.var(**over) + 1e-5)).reshape(
        x.shape
    )
    allowance = 2**-23 * (64 + 4 * 100) * (1 + abs(exact))
    assert np.all(abs(result.outputs[0] - exact) <= allowance)


def as_unsigned(function):
    return lambda a, b: function(
        a.view(f"u{a.itemsize}"), b.view(f"u{a.itemsize}")
    ).view(a.dtype)


FLOAT_OPS = {
    **{"addf": np.add, "subf": np.subtract, "mulf": np.multiply},
    **{
        "maximumf": np.maximum,
        "minimumf": np.minimum,
        "maxnumf": np.fmax,
        "minnumf": np.fmin,
    },
}
INTEGER_OPS = {
    **{"addi": np.add, "subi": np.subtract, "muli": np.multiply},
    **{"andi": np.bitwise_and, "ori": np.bitwise_or, "xori": np.bitwise_xor},
    **{"maxsi": np.maximum, "minsi": np.minimum},
    **{"maxui": as_unsigned(np.maximum), "minui": as_unsigned(np.minimum)},
}


def get_terms(w, x):
    """The terms in the order of the loops, each shaped like the result."""
    kept = [1 if i is None else w.shape[i] for i in w.get_axes(is_full=False)]
    count = math.prod(w.shape[i] for i in w.axes)
    return np.moveaxis(x, w.axes, range(len(w.axes))).reshape(count, *kept)


def draw_values(seed, type, shape, op=""):
    """No order of adding or multiplying these rounds."""
    numbers, count = np.random.default_rng(seed), max(math.prod(shape), 1)
    if type not in FLOATS:
        half = 1 << get_width(type) - 1
        values = numbers.integers(-half, half, shape) | (op == "muli")
        return np.array(values, DTYPES[type])
    if op == "mulf":
        values = numbers.choice([-1.0, 1.0], shape)
    else:
        values = numbers.integers(-9, 10, shape) * (numbers.random(shape) < 20 / count)
    special = numbers.choice([np.inf, -np.inf, np.nan], shape)
    return np.where(numbers.random(shape) < 1.5 / count, special, values).astype(
        DTYPES[type]
    )


@targets
@seeds(17, 170)
def test_each_combiner(seed, target):
    pick = random.Random(seed)
    op, function = list((FLOAT_OPS | INTEGER_OPS).items())[seed % 17]
    type = pick.choice(FLOATS if op in FLOAT_OPS else ["i8", "i16", "i32", "i64"])
    w = draw_space(pick)
    if w.dynamic and pick.random() < 0.3:
        w.shape[pick.randrange(len(w.shape))] = 0
    body = f"%y0 = arith.{op} %b, %a : !t"
    program = w.finish(*w.generic(body, [w.argument(type)], [w.argument(type, False)]))
    x = draw_values(seed, type, w.shape, op)
    terms = get_terms(w, x)
    expected = init = draw_values(seed + 1, type, terms.shape[1:], op)
    with np.errstate(all="ignore"):
        for term in terms:
            expected = function(np.asarray(expected), np.asarray(term))
    result = run(program, [x, init], target, draw_schedule(pick, target))
    (output,) = result.outputs
    np.testing.assert_array_equal(output, expected.astype(output.dtype))
    assert "plain" not in str(result.report)


def choose(condition):
    value, index = "arith.select %p, %a, %b : !t", "arith.select %p, %i, %c : !i"
    return f"{condition}; %y0 = {value}; %y1 = {index}"


# Each has the term %a at the index %i, and the old value %b with its index %c.
SELECTIONS = {
    "greater": (FLOATS, choose("%p = arith.cmpf ogt, %a, %b : !t"), lambda a, b: a > b),
    "last": (FLOATS, choose("%p = arith.cmpf ole, %b, %a : !t"), lambda a, b: a >= b),
    "less": (FLOATS, choose("%p = arith.cmpf olt, %a, %b : !t"), lambda a, b: a < b),
    "signed": (
        ["i8", "i64"],
        choose("%p = arith.cmpi sle, %a, %b : !t"),
        lambda a, b: a <= b,
    ),
    "unsigned": (
        ["i16", "i32"],
        choose("%p = arith.cmpi ugt, %a, %b : !t"),
        lambda a, b: a.view(f"u{a.itemsize}") > b.view(f"u{b.itemsize}"),
    ),
    "numpy": (
        FLOATS,
        choose(
            "%gt = arith.cmpf ugt, %a, %b : !t; %ord = arith.cmpf ord, %b, %b : !t; "
            "%wins = arith.andi %gt, %ord : i1; %eq = arith.cmpf oeq, %a, %b : !t; "
            "%lt = arith.cmpi slt, %i, %c : !i; %tie = arith.andi %eq, %lt : i1; "
            "%p = arith.ori %wins, %tie : i1"
        ),
        lambda a, b: (a > b) | np.isnan(a) & ~np.isnan(b),
    ),
}


def write_selection(w, body, type, index_type):
    lines = ["%n0 = arith.constant 0 : index"]
    for i, axis in enumerate(w.axes):
        lines += [
            f"%k{i} = linalg.index {axis} : index",
            f"%m{i} = arith.muli %n{i}, {w.size(axis)} : index",
            f"%n{i + 1} = arith.addi %m{i}, %k{i} : index",
        ]
    lines += [f"%i = arith.index_cast %n{len(w.axes)} : index to !i", body]
    inits = [w.arguments[1], w.fill(-1, index_type)]
    return w.finish(
        *w.generic("; ".join(lines).replace("!i", index_type), w.arguments[:1], inits)
    )


@targets
@seeds(12, 120)
def test_a_value_with_its_index(seed, target):
    pick = random.Random(seed)
    types, body, takes = list(SELECTIONS.values())[seed % len(SELECTIONS)]
    w, type = draw_space(pick), pick.choice(types)
    if w.dynamic and pick.random() < 0.3:
        w.shape[pick.randrange(len(w.shape))] = 0
    w.argument(type), w.argument(type, False)
    program = write_selection(w, body, type, pick.choice(["i32", "i64"]))
    specials = store(list_specials(type), type)
    pool = specials[pick.sample(range(len(specials)), pick.choice([1, 3, 9]))]
    numbers = np.random.default_rng(seed)
    x = numbers.choice(pool, w.shape)
    terms = get_terms(w, x)
    value = init = np.asarray(numbers.choice(specials, terms.shape[1:]))
    index = np.full(init.shape, -1)
    for i, term in enumerate(terms):
        taken = takes(np.asarray(term), value)
        value, index = np.where(taken, term, value), np.where(taken, i, index)
    result = run(program, [x, init], target, draw_schedule(pick, target))
    np.testing.assert_array_equal(
        result.outputs[0], value.astype(result.outputs[0].dtype)
    )
    np.testing.assert_array_equal(result.outputs[1], index)
    assert "plain" not in str(result.report)


@pytest.mark.parametrize("axes", [[1], [0], [0, 1]], ids=["rows", "columns", "all"])
@pytest.mark.parametrize("op", ["addf", "maximumf", "argmax"])
def test_a_lone_reduction_reads_once_and_fills_the_chip(op, axes):
    w = Writer((512, 512), axes)
    data, init = w.argument("f32"), w.argument("f32", False)
    if op == "argmax":
        program = write_selection(w, SELECTIONS["greater"][1], "f32", "i64")
    else:
        program = w.finish(*w.generic(f"%y0 = arith.{op} %a, %b : f32", [data], [init]))
    x = np.ones(w.shape, "f4")
    result = run(program, [x, get_terms(w, x)[0]], "cuda-sim")
    assert result.report["launches"] <= 2
    assert get_traffic(result, x) <= 1.05
    assert result.report["kernels"][0]["blocks"] >= 4


@targets
@pytest.mark.parametrize(
    "body",
    [
        "%y0 = arith.subf %a, %b : !t",
        "%h = arith.addf %b, %b : !t; %y0 = arith.addf %a, %h : !t",
        "%p = arith.cmpf one, %a, %b : !t; %y0 = arith.select %p, %a, %b : !t",
        "%m = math.absf %b : !t; %p = arith.cmpf ogt, %a, %m : !t; "
        "%y0 = arith.select %p, %a, %b : !t",
    ],
)
def test_a_body_whose_order_matters_keeps_its_order(body, target):
    w = Writer((3, 20), [1])
    program = w.finish(
        *w.generic(body, [w.argument("f32")], [w.argument("f32", False)])
    )
    x = np.random.default_rng(0).integers(-9, 9, (3, 20)).astype("f4")
    harness.run(program, [x, np.float32([-20, 0, 5])], target, check=True)


@targets
def test_a_long_sum_is_accurate_and_keeps_an_infinity(target):
    w = Writer((2, 300_000), [1])
    program = w.finish(w.reduce("addf", 0.0, w.argument("f32")))
    x = np.full(w.shape, 0.1, "f4")
    x[1, 5] = np.inf
    (sums,) = run(program, [x], target).outputs
    np.testing.assert_allclose(sums, x.sum(1, "f8"), rtol=1e-6)


@targets
def test_the_reference_allows_any_order_of_a_sum(target):
    w = Writer((64, 4), [1])
    program = w.finish(w.reduce("addf", 0.0, w.argument("f32")))
    x = np.tile(np.float32([1e8, -1e8, 1, 1]), (64, 1))
    harness.run(program, [x], target, check=True)


@targets
@pytest.mark.parametrize("axis", [0, 1])
def test_the_named_softmax(axis, target):
    program = f"""!t = tensor<?x64xf32>
    func.func @main(%x: !t) -> !t {{
      %y = linalg.softmax dimension({axis}) ins(%x : !t) outs(%x : !t) -> !t
      return %y : !t
    }}"""
    x = np.random.default_rng(0).normal(0, 3, (96, 64)).astype("f4")
    result = harness.run(program, [x], target, check=True)
    expected = FORMULAS["softmax"].expect(x, [axis])
    np.testing.assert_allclose(result.outputs[0], expected, 1e-5)
    assert result.report["launches"] == 1


def test_a_small_tensor_is_not_spread_over_a_team():
    w = Writer((1000, 100), [0])
    x = np.ones(w.shape, "f4")
    result = harness.run(FORMULAS["softmax"].write(w, "f32"), [x], "cuda-sim")
    assert get_traffic(result, x) <= 2.2


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_few_long_sums_fill_an_h100(dynamic):
    w = Writer((2, 1 << 20), [1], dynamic)
    program = w.finish(w.reduce("addf", 0.0, w.argument("f32")))
    result = harness.run(program, [np.ones(w.shape, "f4")], "cuda-sim", check=False)
    np.testing.assert_array_equal(result.outputs[0], 1 << 20)
    (launch,) = result.report["kernels"]
    assert launch["blocks"] >= 0.9 * 132


@targets
@seeds(6, 60)
def test_reductions_across_the_rows(seed, target):
    """A row is scaled by its largest magnitude, and each column is reduced too."""
    pick = random.Random(seed)
    op, function = pick.choice([("addf", np.sum), ("minimumf", np.min)])
    type = pick.choice(FLOATS)
    shape = pick.choice([3, 130, 257, 700]), pick.choice([2, 7, 64, 200, 1024])
    w = Writer(shape, [1], pick.random() < 0.4)
    data = w.convert(w.argument(type), "f64" if type == "f64" else "f32")
    scaled = w.convert(FORMULAS["magnitude"].emit(w, data), type)
    w.axes = [0]
    program = w.finish(scaled, w.reduce(op, 0.0, data))
    x = np.random.default_rng(seed).choice([-4, -2, 1, 2], shape).astype(DTYPES[type])
    y, columns = run(program, [x], target).outputs
    np.testing.assert_array_equal(y, FORMULAS["magnitude"].expect(x, [1]))
    np.testing.assert_array_equal(columns, function(x.astype("f8"), 0, initial=0))


@targets
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize(("shape", "axes"), [((40, 1003), [1]), ((20, 9, 70), [1])])
def test_the_result_may_replace_the_input(name, shape, axes, target):
    check_formula(name, Writer(shape, axes), "f32", target, "--in-place=0:0")


@pytest.mark.parametrize(("rows", "kind"), [(20, "cache"), (600, "split")])
def test_tall_columns_are_streamed_on_a_cpu(rows, kind):
    w = Writer((rows, 4096), [0], dynamic=True)
    result, _ = check_formula("softmax", w, "f32", "cpu")
    assert f"kind = {kind}" in result.report["kernels"][0]["schedule"]


@targets
def test_an_argmax_as_torch_mlir_writes_it_finds_the_first_nan(target):
    w = Writer((3, 200), [1])
    w.argument("f32"), w.argument("f32", False)
    body = (
        "%y0 = arith.maximumf %a, %b : !t; %p = arith.cmpf ogt, %a, %b : !t; "
        "%y1 = arith.select %p, %i, %c : !i"
    )
    x = np.random.default_rng(0).normal(size=w.shape).astype("f4")
    x[1, [99, 150]] = x[2, 0] = np.nan
    inputs = [x, np.full(3, -np.inf, "f4")]
    result = harness.run(write_selection(w, body, "f32", "i64"), inputs, target)
    np.testing.assert_array_equal(result.outputs[1], x.argmax(1))


@targets
@pytest.mark.parametrize(("predicate", "place"), [("ogt", 5), ("oge", 150)])
def test_a_tie_goes_by_the_loops_whatever_the_labels(predicate, place, target):
    w = Writer((4, 200), [1])
    body = (
        f"%p = arith.cmpf {predicate}, %a, %c : f32; "
        "%y0 = arith.select %p, %a, %c : f32; %y1 = arith.select %p, %b, %d : i8"
    )
    ins = [w.argument("f32"), w.argument("i8")]
    program = w.finish(*w.generic(body, ins, [w.fill(-1.0, "f32"), w.fill(0, "i8")]))
    x = np.zeros(w.shape, "f4")
    x[:, [5, 70, 150]] = 1
    labels = np.random.default_rng(0).integers(-128, 128, w.shape).astype("i1")
    result = run(program, [x, labels], target)
    np.testing.assert_array_equal(result.outputs[1], labels[:, place])
    assert "plain" not in str(result.report)


@targets
def test_a_narrow_sum_meets_its_init_before_it_is_rounded(target):
    w = Writer((2, 100), [1])
    program = w.finish(w.reduce("addf", -60_000.0, w.argument("f16")))
    (sums,) = run(program, [np.full(w.shape, 1000, "f2")], target).outputs
    np.testing.assert_array_equal(sums, 40_000)


@targets
def test_a_sum_of_broadcasts_is_accurate(target):
    w = Writer((2, 300_000), [1])
    wide = w.map("", w.argument("f32", False), is_full=True)
    program = w.finish(w.reduce("addf", 0.0, wide))
    (sums,) = run(program, [np.float32([0.1, 0.7])], target).outputs
    np.testing.assert_allclose(sums, [30_000, 210_000], rtol=1e-6)


def test_a_transpose_leaves_the_accesses_in_the_order_of_memory():
    program = """!x = tensor<64x256xf32>
    !t = tensor<256x64xf32>
    func.func @main(%x: !x) -> !x {
      %e = tensor.empty() : !t
      %t = linalg.transpose ins(%x : !x) outs(%e : !t) permutation = [1, 0]
      %s = linalg.softmax dimension(1) ins(%t : !t) outs(%e : !t) -> !t
      %y = linalg.transpose ins(%s : !t) outs(%x : !x) permutation = [1, 0]
      return %y : !x
    }"""
    x = np.random.default_rng(0).normal(size=(64, 256)).astype("f4")
    result = run(program, [x], "cuda-sim")
    expected = FORMULAS["softmax"].expect(x, [0])
    np.testing.assert_allclose(result.outputs[0], expected, 1e-5)
    assert get_traffic(result, x) <= 2.2
