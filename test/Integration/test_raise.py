"""--norm-raise finds the formula however it is written, and nothing else."""

import re

import harness
import numpy as np
import pytest
from rewriting import assert_close, norm_ops, normal, opt, run_stock

# ------------------------------------------------------------------------------
# Our own lowerings
# ------------------------------------------------------------------------------

# The op, the input's shape, the parameters' shape, and the statistics' shape.
OPS = [
    ("batch_norm %x {affine}", "4x6x5x7", "6x", "6x"),
    ("batch_norm %x {affine}", "?x?x?", "?x", "?x"),
    ("batch_norm %x {affine}", "1x6x9", "6x", "6x"),
    ("batch_norm %x {scale} feature_axes([1, 2])", "?x6x5x3", "6x5x", "6x5x"),
    ("batch_norm %x feature_axes([2]) epsilon_mode(max)", "4x9x6", "6x", "6x"),
    ("batch_norm %x {bias} feature_axes([]) epsilon(1.0e-3)", "4x6", "", ""),
    ("batch_norm_inference %x {given} {affine}", "?x6x5", "6x", None),
    ("batch_norm_inference %x {given} epsilon(0.0)", "1x6", "6x", None),
    ("group_norm %x groups(2) {affine}", "4x6x5x7", "6x", "4x2x"),
    ("group_norm %x groups(2) {affine}", "?x?x?x?", "?x", "?x2x"),
    ("group_norm %x groups(3) {affine} channel_axis(2)", "1x9x6", "6x", "1x3x"),
    ("group_norm %x groups(6) {scale}", "?x6x9", "6x", "?x6x"),
    ("group_norm %x groups(1) {affine}", "4x6x9", "6x", "4x1x"),
    ("group_norm %x groups(2)", "4x6x9", "6x", "4x2x"),
    ("layer_norm %x {affine}", "?x5x48", "48x", "?x5x"),
    ("layer_norm %x {scale} first_axis(1)", "4x5x6", "5x6x", "4x"),
    ("rms_norm %x {scale}", "?x48", "48x", "?x"),
    ("layer_norm %x {affine} axes([1])", "?x6x5x7", "6x", "?x5x7x"),
    ("layer_norm %x axes([1])", "4x6x5x7", "6x", "4x5x7x"),
    ("layer_norm %x {bias} axes([0, 2])", "4x6x5", "4x5x", "6x"),
    ("rms_norm %x {scale} axes([1])", "1x6x?x?", "6x", "1x?x?x"),
    ("rms_norm %x axes([1, 2])", "4x6x5x7", "6x5x", "4x7x"),
]


def function(number, op, shape, parameters, statistics, dtype):
    x, p = f"tensor<{shape}x{dtype}>", f"tensor<{parameters}{dtype}>"
    s = f"tensor<{statistics}{'f64' if dtype == 'f64' else 'f32'}>"
    types = {
        "batch_norm": [x, s, s, "tensor<i64>"],
        "batch_norm_inference": [x],
        "rms_norm": [x, s],
    }.get(op.split()[0], [x, s, s])
    scale, bias = f"scale(%g : {p})", f"bias(%b : {p})"
    given = f"mean(%m : {p}) variance(%v : {p})"
    op = op.format(scale=scale, bias=bias, affine=f"{scale} {bias}", given=given)
    # A lowered count is a product of sizes, which is no part of the formula.
    returned = ", ".join(types[:3])
    return f"""
    func.func @f{number}(%x: {x}, %g: {p}, %b: {p}, %m: {p}, %v: {p}) -> ({returned}) {{
      %r:{len(types)} = norm.{op} : {x}
      return {", ".join(f"%r#{i}" for i in range(len(types[:3])))} : {returned}
    }}"""


@pytest.mark.parametrize(
    "dtype",
    ["f32", *(pytest.param(t, marks=pytest.mark.full) for t in ("bf16", "f64"))],
)
@pytest.mark.parametrize("cleanup", [(), ("--canonicalize", "--cse")], ids=len)
@pytest.mark.parametrize(
    "lowering",
    [
        "--norm-decompose",
        "--convert-norm-to-linalg=check-sizes=false",
        "--convert-norm-to-linalg=check-sizes=false accumulate-in-f64=false",
    ],
)
def test_raising_undoes_lowering(lowering, cleanup, dtype):
    program = "".join(function(i, *case, dtype) for i, case in enumerate(OPS))
    raised = opt(program, lowering, *cleanup, "--norm-raise", "--canonicalize")
    assert raised.split("func.func") == opt(program).split("func.func")


def test_a_running_update_takes_the_raised_statistics():
    program = """
    !x = tensor<?x6x9xf32>
    !c = tensor<6xf32>
    func.func @main(%x: !x, %rm: !c, %rv: !c, %f: tensor<f32>) -> (!x, !c, !c) {
      %y, %mean, %var, %count = norm.batch_norm %x : !x
      %new:2 = norm.update_running running(%rm, %rv : !c, !c)
          batch(%mean, %var, %count : !c) factor(%f : tensor<f32>) unbiased
      return %y, %new#0, %new#1 : !x, !c, !c
    }"""
    assert norm_ops(opt(program, "--norm-decompose", "--norm-raise")) == ("batch_norm",)


def test_a_count_may_be_a_tensor_of_indices():
    program = """
    !x = tensor<4x?xf32>
    #all = affine_map<(n, c) -> (n, c)>
    #row = affine_map<(n, c) -> (n)>
    func.func @main(%x: !x) -> !x {
      %c1 = arith.constant 1 : index
      %size = tensor.dim %x, %c1 : !x
      %count = tensor.from_elements %size : tensor<index>
      %moments:3 = norm.moments %x axes([1]) : !x
      %y = linalg.generic {
        indexing_maps = [#all, #row, #row, affine_map<(n, c) -> ()>, #all],
        iterator_types = ["parallel", "parallel"]
      } ins(%x, %moments#1, %moments#2, %count
            : !x, tensor<4xf32>, tensor<4xf32>, tensor<index>) outs(%x : !x) {
      ^bb0(%value: f32, %mean: f32, %m2: f32, %index: index, %out: f32):
        %integer = arith.index_cast %index : index to i64
        %n = arith.sitofp %integer : i64 to f32
        %variance = arith.divf %m2, %n : f32
        %r = math.rsqrt %variance : f32
        %deviation = arith.subf %value, %mean : f32
        %result = arith.mulf %deviation, %r : f32
        linalg.yield %result : f32
      } -> !x
      return %y : !x
    }"""
    assert norm_ops(opt(program, "--norm-raise")) == ("layer_norm",)


@pytest.mark.parametrize("clause", ["mask(%keep : tensor<4x9xi1>)", "over %comm"])
def test_masks_and_ranks_are_left_alone(clause):
    program = f"""
    !x = tensor<4x6x9xf32>
    func.func @main(%x: !x, %keep: tensor<4x9xi1>, %comm: !norm.communicator) -> !x {{
      %r:4 = norm.{"sync_" * ("over" in clause)}batch_norm %x {clause} : !x
      return %r#0 : !x
    }}"""
    decomposed = opt(program, "--norm-decompose", "--cse")
    assert opt(decomposed, "--norm-raise") == decomposed


# ------------------------------------------------------------------------------
# Formulas that are written out
# ------------------------------------------------------------------------------

# All sizes are equal, so that only the indexing maps tell the axes apart.
ARGUMENTS = {"x": "ijk", "z": "ijk", "g": "j", "b": "j"}
OPERATIONS = {
    "+": "arith.addf",
    "-": "arith.subf",
    "*": "arith.mulf",
    "/": "arith.divf",
    "max": "arith.maximumf",
    "maxnum": "arith.maxnumf",
    "pow": "math.powf",
    "sqrt": "math.sqrt",
    "rsqrt": "math.rsqrt",
}


def type_of(axes):
    return f"tensor<{'4x' * len(axes)}f32>"


def generic(statement):
    """One op, from a statement such as `s[j] = s[j] x[ijk] +`, in postfix.

    A tensor that reads itself is a reduction from 0, or from the number after `:`.
    """
    name, axes, start, formula = re.match(
        r"(\w+)\[(\w*)\](?::(\S+))? = (.*)", statement
    ).groups()
    reads = [r for r in re.findall(r"(\w+)\[(\w*)\]", formula) if r[0] != name]
    reads = list(dict.fromkeys(reads))
    loops = sorted({*axes, *"".join(at for _, at in reads)})

    body, stack = [], []
    for step, word in enumerate(formula.split()):
        value = f"%t{step}"
        if word in OPERATIONS:
            operands = [stack.pop() for _ in range(1 if "sqrt" in word else 2)]
            body.append(f"{value} = {OPERATIONS[word]} {', '.join(operands[::-1])}")
        elif word[0].isalpha():
            value = "%" + word.replace("[", ".").rstrip("]")
        else:
            body.append(f"{value} = arith.constant {float(word):e}")
        stack.append(value)

    operands = [*reads, (name, axes)]
    maps = (
        f"affine_map<({', '.join(loops)}) -> ({', '.join(a)})>" for _, a in operands
    )
    kinds = ('"parallel"' if loop in axes else '"reduction"' for loop in loops)
    result = type_of(axes)
    return f"""
      %init_{name} = arith.constant dense<{start or "0.0"}> : {result}
      %{name} = linalg.generic
          {{indexing_maps = [{", ".join(maps)}], iterator_types = [{", ".join(kinds)}]}}
          ins({", ".join(f"%{n}" for n, _ in reads)}
              : {", ".join(type_of(at) for _, at in reads)})
          outs(%init_{name} : {result}) {{
      ^bb0({", ".join(f"%{n}.{at}: f32" for n, at in operands)}):
        {"".join(f"{line} : f32 " for line in body)}
        linalg.yield {stack[0]} : f32
      }} -> {result}"""


def written_out(*changes):
    """Batch norm, with some statements replaced. The unused ones are dropped."""
    statements = [
        "s[j] = s[j] x[ijk] +",
        "m[j] = s[j] 16 /",
        "d[ijk] = x[ijk] m[j] -",
        "q[j] = q[j] d[ijk] d[ijk] * +",
        "v[j] = q[j] 16 /",
        "r[j] = v[j] 0.125 + rsqrt",
        "y[ijk] = d[ijk] r[j] * g[j] * b[j] +",
    ]
    by_name = {statement[0]: statement for statement in [*statements, *changes]}
    by_name["y"] = by_name.pop("y")
    arguments = ", ".join(f"%{n}: {type_of(axes)}" for n, axes in ARGUMENTS.items())
    program = f"""
    func.func @main({arguments}) -> {type_of("ijk")} {{
      {"".join(map(generic, by_name.values()))}
      return %y : {type_of("ijk")}
    }}"""
    return opt(program, "--cse")


HITS = {
    "plain": ("batch_norm", []),
    "division": (
        "batch_norm",
        ["r[j] = 0.125 v[j] + sqrt", "y[ijk] = b[j] g[j] d[ijk] * r[j] / +"],
    ),
    "distributed": (
        "batch_norm",
        ["y[ijk] = x[ijk] r[j] g[j] * * b[j] m[j] r[j] * g[j] * - +"],
    ),
    "mean of squares": (
        "batch_norm",
        ["q[j] = q[j] x[ijk] 2 pow +", "v[j] = q[j] 0.0625 * m[j] m[j] * -"],
    ),
    "clamped variance": (
        "batch_norm",
        ["q[j] = q[j] x[ijk] 2 pow +", "v[j] = 0 q[j] 16 / m[j] m[j] * - max"],
    ),
    "length times the root of the count": (
        "rms_norm",
        [
            "q[j] = q[j] x[ijk] x[ijk] * +",
            "r[j] = q[j] sqrt 9 max",
            "y[ijk] = x[ijk] r[j] / 4 * g[j] *",
        ],
    ),
    "scaled length with a floor": (
        "rms_norm",
        [
            "q[j] = q[j] x[ijk] x[ijk] * +",
            "r[j] = q[j] sqrt 0.25 * 1 max",
            "y[ijk] = x[ijk] r[j] /",
        ],
    ),
    "sum of sums": (
        "batch_norm",
        ["s[jk] = s[jk] x[ijk] +", "m[j] = m[j] s[jk] 16 / +"],
    ),
    "power and floor": ("batch_norm", ["r[j] = 0.125 v[j] max -0.5 pow"]),
    "fused residual and activation": (
        "batch_norm",
        ["y[ijk] = d[ijk] r[j] * g[j] * b[j] + z[ijk] + 0 max"],
    ),
    "transposed": ("batch_norm", ["y[kij] = d[ijk] r[j] * g[j] * b[j] +"]),
    "scale on another axis": ("batch_norm", ["y[ijk] = d[ijk] r[j] * g[k] *"]),
    "bias on another axis": ("batch_norm", ["y[ijk] = d[ijk] r[j] * g[j] * b[i] +"]),
    "given": ("batch_norm_inference", ["m[j] = b[j]", "v[j] = g[j]"]),
}


def check_raised(program, op):
    raised = opt(program, "--norm-raise")
    assert norm_ops(raised) == (op,)
    inputs = [
        abs(normal([4] * len(axes), seed=seed))
        for seed, axes in enumerate(ARGUMENTS.values())
    ]
    assert_close(run_stock(raised, inputs), run_stock(program, inputs), units=16)
    return raised


@pytest.mark.parametrize("name", HITS)
def test_other_spellings(name):
    op, changes = HITS[name]
    assert '"reduction"' not in check_raised(written_out(*changes), op)


# Each with words of its remark.
MISSES = {
    "unbiased variance": ("unbiased", ["v[j] = q[j] 15 /"]),
    "sum of squares": ("not divided by the count", ["v[j] = q[j]"]),
    "wrong root of the count": (
        "not divided by the count",
        ["r[j] = q[j] rsqrt 4.001 *"],
    ),
    "epsilon outside the root": ("outside", ["r[j] = 1 v[j] sqrt 0.125 + /"]),
    "negative epsilon": ("is negative", ["r[j] = v[j] 0.125 - rsqrt"]),
    "epsilon that varies": ("not a constant", ["r[j] = v[j] g[j] + rsqrt"]),
    "floor that drops a NaN": ("root is not", ["r[j] = v[j] 0.125 maxnum rsqrt"]),
    "floor and epsilon": ("", ["r[j] = v[j] 0.5 max 0.125 + rsqrt"]),
    "floor whose square underflows": (
        "",
        ["r[j] = q[j] sqrt 1e-30 max", "y[ijk] = d[ijk] r[j] / 4 *"],
    ),
    "no root": (None, ["r[j] = 1 v[j] 0.125 + /"]),
    "root as a factor": ("", ["r[j] = v[j] 0.125 + sqrt"]),
    "variance over other axes": ("", ["q[k] = q[k] d[ijk] d[ijk] * +"]),
    "statistics applied along another axis": (
        "axes",
        ["y[ijk] = x[ijk] m[k] - r[k] *"],
    ),
    "variance of another input": ("", ["q[j] = q[j] z[ijk] m[j] - 2 pow +"]),
    "applied to another input": (
        "tensor that it scales",
        ["y[ijk] = z[ijk] m[j] - r[j] *"],
    ),
    "covariance with the transpose": ("root is not", ["q[j] = q[j] d[ijk] d[kji] * +"]),
    "uncentered variance": ("", ["q[j] = q[j] x[ijk] x[ijk] * +"]),
    "uncentered output": ("", ["y[ijk] = x[ijk] r[j] *"]),
    "mean added": ("", ["y[ijk] = x[ijk] m[j] + r[j] *"]),
    "given variance": (None, ["v[j] = g[j]"]),
}


@pytest.mark.parametrize("name", MISSES)
def test_near_misses_are_left_alone(name):
    reason, changes = MISSES[name]
    program = written_out(*changes)
    done = harness.command("norm-opt", "--norm-raise", stdin=program)
    assert done.stdout == program
    remarks = re.findall("remark: this looks like a norm, but (.*)", done.stderr)
    assert [reason in each for each in remarks] == [True] * (reason is not None)


def test_a_norm_that_two_scales_share_is_computed_once():
    changes = [
        "n[ijk] = d[ijk] r[j] *",
        "p[ijk] = n[ijk] g[j] *",
        "t[ijk] = n[ijk] b[j] *",
    ]
    check_raised(written_out(*changes, "y[ijk] = p[ijk] t[ijk] max"), "batch_norm")


def test_a_residual_is_no_bias():
    changes = ["s[ij] = s[ij] x[ijk] +", "m[ij] = s[ij] 4 /", "d[ijk] = x[ijk] m[ij] -"]
    changes += ["q[ij] = q[ij] d[ijk] d[ijk] * +", "r[ij] = q[ij] 4 / 0.125 + rsqrt"]
    program = written_out(*changes, "v[ij] = q[ij]", "y[ijk] = d[ijk] r[ij] * z[ijk] +")
    check_raised(program, "layer_norm")


# Whatever is subtracted, the rest is an RMS norm of the difference.
WRONG_MEANS = {
    "sum for a mean": ["m[j] = s[j]"],
    "mean over other axes": ["s[k] = s[k] x[ijk] +"],
    "mean of another input": ["s[j] = s[j] z[ijk] +"],
    "mean of a diagonal": ["s[j] = s[j] x[iji] 4 * +"],
    "sum that starts at 1": ["s[j]:1.0 = s[j] x[ijk] +"],
    "maximum for a sum": ["s[j] = s[j] x[ijk] max"],
    "decaying sum": ["s[j] = s[j] 0.5 * x[ijk] +"],
    "given mean": ["m[j] = b[j]"],
}


@pytest.mark.parametrize("name", WRONG_MEANS)
def test_a_wrong_mean_stays_in_front_of_an_rms_norm(name):
    check_raised(written_out(*WRONG_MEANS[name]), "rms_norm")


# Each of these is n to an algebraist, and something else in floating point.
SEQUELS = {
    "rounding": "n[ijk] 12582912 + 12582912 -",
    "rounding by a tensor": "n[ijk] z[ijk] + z[ijk] -",
    "rounding by the mean": "n[ijk] m[j] 1e6 * + m[j] 1e6 * -",
    "an infinity less itself": "n[ijk] z[ijk] z[ijk] - +",
    "an infinity times zero": "n[ijk] z[ijk] 0 * +",
    "an infinity over itself": "n[ijk] z[ijk] z[ijk] / *",
    "a factor and its inverse": "n[ijk] z[ijk] * z[ijk] /",
    "a root and its inverse": "n[ijk] z[ijk] sqrt * z[ijk] rsqrt *",
    "overflow": "n[ijk] 1e30 * 1e30 * 1e-30 * 1e-30 *",
    "underflow": "n[ijk] 1e30 / 1e30 / 1e30 * 1e30 *",
    "a multiple less another": "n[ijk] 16777216 * n[ijk] + n[ijk] 16777216 * -",
}


def one_op_each(formula):
    """The statements of a formula for y, with a tensor for each operation."""
    statements, stack = [], []
    for word in formula.split():
        if word in OPERATIONS:
            operands = [stack.pop() for _ in range(1 if "sqrt" in word else 2)]
            name = f"{chr(ord('A') + len(statements))}[ijk]"
            statements.append(f"{name} = {' '.join(operands[::-1])} {word}")
        stack.append(name if word in OPERATIONS else word)
    return [*statements, f"y[ijk] = {stack[0]}"]


@pytest.mark.parametrize("form", ["fused", "one op", "an op each"])
@pytest.mark.parametrize("name", SEQUELS)
def test_what_follows_a_norm_is_kept(name, form):
    norm, sequel = "d[ijk] r[j] * g[j] * b[j] +", SEQUELS[name]
    changes = {
        "fused": [f"y[ijk] = {sequel.replace('n[ijk]', norm, 1)}"],
        "one op": [f"y[ijk] = {sequel}"],
        "an op each": one_op_each(sequel),
    }[form]
    program = written_out(f"n[ijk] = {norm}", *changes)
    raised = opt(program, "--norm-raise")
    assert "batch_norm" in norm_ops(raised)

    x, z = normal((4, 4, 4)), np.resize(np.float32([np.inf, 0, 3e7, -1]), (4, 4, 4))
    inputs = [x + 5, z, normal(4, seed=1), normal(4, seed=2)]
    (expected,) = run_stock(program, inputs)
    (plain,) = run_stock(written_out(), inputs)
    assert not np.allclose(plain, expected, atol=1e-2)
    np.testing.assert_allclose(run_stock(raised, inputs)[0], expected, atol=1e-5)
