"""Every op of the arith and math dialects: its forms, its meaning and its bound.

Run this file to write the tables of docs/scalar-ops.md.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fractions import Fraction

import harness
import mpmath
import numpy as np
from scalar_types import (
    ALL_DTYPES,
    ALL_FLOATS,
    DTYPES,
    EXACT,
    FLOAT8,
    FLOATS,
    INTEGERS,
    ROUNDINGS,
    Expected,
    get_info,
    get_width,
    load,
    round_to,
    store,
    wrap,
)

REFUSED = None
SIZED = [each for each in INTEGERS if each != "index"]


@dataclass(frozen=True)
class Form:
    """An op with its types and its attribute, such as a predicate."""

    op: "Op"
    operands: tuple[str, ...]
    results: tuple[str, ...]
    choice: str | None = None

    def write(self, names, shape="{}", flagged=False):
        """With `flagged`, it promises all that it can about its operands."""
        attributes = {self.op.attribute: self.op.choices.get(self.choice)}
        attributes |= self.op.flags if flagged else {}
        settings = ", ".join(f"{k} = {v}" for k, v in attributes.items() if v)
        operands, results = (
            ", ".join(map(shape.format, types))
            for types in (self.operands, self.results)
        )
        call = f'"{self.op.name}"({", ".join(names)})'
        settings = settings and f" <{{{settings}}}>"
        return f"{call}{settings} : ({operands}) -> ({results})"

    def get_bound(self, target):
        bounds = self.op.cpu if target == "cpu" else self.op.gpu
        floats = [t for t in self.results + self.operands if t in FLOATS]
        return bounds[FLOATS.index(floats[0]) if floats else 0]

    def expect(self, operands, target):
        bound = self.get_bound(target)
        values = self.op.meaning(self, *operands)
        expected = []
        for type, value in zip(self.results, np.atleast_2d(values), strict=True):
            value = value.astype(EXACT)
            if type in ALL_FLOATS and not bound:
                value = round_to(value, type)
            ulps = np.where(self.op.is_open(*operands), np.inf, bound)
            expected.append(Expected(type, value, np.resize(ulps, value.shape)))
        return expected


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    signatures: list
    meaning: Callable
    # In ulps, by float type. 0 is for the correctly rounded result.
    cpu: tuple = (0,) * 4
    gpu: tuple = (0,) * 4
    attribute: str | None = None
    choices: dict = field(default_factory=lambda: {None: None})
    flags: dict = field(default_factory=dict)
    # Where MLIR allows several results.
    is_open: Callable = lambda *_: False

    @property
    def forms(self):
        return [
            Form(self, tuple(operands), tuple(results), choice)
            for operands, results in self.signatures
            for choice in self.choices
        ]


OPS = {}
FAST = {"fastmath": "#arith.fastmath<fast>"}
NO_OVERFLOW = {"overflowFlags": "#arith.overflow<nsw, nuw>"}
NO_REMAINDER = {"isExact": "unit"}


def add(name, signatures, meaning, **how):
    OPS[name] = Op(name, signatures, meaning, **how)


def alike(types, operands, results=1):
    return [([t] * operands, [t] * results) for t in types]


def convert(sources, targets, allows=lambda a, b: True):
    pairs = itertools.product(sources, targets)
    return [([a], [b]) for a, b in pairs if allows(get_width(a), get_width(b))]


def number(attribute, names, type="i64"):
    """The choices of an enumeration."""
    choices = {name: f"{i} : {type}" for i, name in enumerate(names)}
    return {"attribute": attribute, "choices": choices}


def truth(condition):
    return 0 - np.asarray(condition).astype(EXACT)


# Floats


def add_exact(name, operands, function, flags=FAST, **how):
    """Rounding a double's result again, to a narrower type, does these no harm."""

    def meaning(_, *values):
        return function(*(each.astype("f8") for each in values))

    add(name, alike(FLOATS, operands), meaning, flags=flags, **how)


def maximum(a, b):
    return np.where((a == 0) & (b == 0), a + b, np.maximum(a, b))


def minimum(a, b):
    return -maximum(-a, -b)


def are_opposite_zeros(a, b):
    return (a == 0) & (b == 0) & (np.signbit(a) != np.signbit(b))


@functools.partial(np.vectorize, otypes=[EXACT])
def fma(a, b, c):
    """Rounded to an odd last bit, so that rounding it again does no harm."""
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    if not exact:
        return a * b + c
    dropped = max(exact.numerator.bit_length() - 62, 0)
    kept, rest = divmod(exact.numerator, 1 << dropped)
    exponent = dropped + 1 - exact.denominator.bit_length()
    return np.ldexp(EXACT(kept | (rest != 0)), exponent)


add_exact("arith.addf", 2, np.add)
add_exact("arith.subf", 2, np.subtract)
add_exact("arith.mulf", 2, np.multiply)
add_exact("arith.divf", 2, np.divide)
add_exact("arith.remf", 2, np.fmod)
add_exact("arith.negf", 1, np.negative)
add_exact("arith.maximumf", 2, maximum)
add_exact("arith.minimumf", 2, minimum)
add_exact("arith.maxnumf", 2, np.fmax, is_open=are_opposite_zeros)
add_exact("arith.minnumf", 2, np.fmin, is_open=are_opposite_zeros)
add_exact("math.clampf", 3, lambda x, low, high: minimum(maximum(x, low), high))
add_exact("math.absf", 1, np.abs)
add_exact("math.copysign", 2, np.copysign, is_open=lambda _, sign: np.isnan(sign))
add_exact("math.sqrt", 1, np.sqrt)
add_exact("math.ceil", 1, np.ceil)
add_exact("math.floor", 1, np.floor)
add_exact("math.trunc", 1, np.trunc)
add_exact("math.roundeven", 1, np.rint)
add_exact("math.round", 1, ROUNDINGS["to_nearest_away"])
add_exact("math.fma", 3, fma, cpu=(0.51, 0.51, 0, 0), gpu=(0.51, 0.51, 0, 0))


def widened(f32, f64):
    """The 16-bit types compute in f32."""
    return (0.51, 0.51, f32, f64)


def add_function(name, function, cpu, gpu, signatures=None):
    add(
        f"math.{name}",
        signatures or alike(FLOATS, 1),
        lambda _, *values: function(*values),
        cpu=widened(*cpu),
        gpu=widened(*gpu) if gpu else (REFUSED,) * 4,
        flags=FAST,
    )


def precisely(name):
    """NumPy lacks these. A double will do far out, and keeps the sign of a zero."""

    def function(x):
        if not 0 < abs(x) < 30:
            return getattr(math, name)(x)
        with mpmath.workprec(80):
            return EXACT(str(getattr(mpmath, name)(float(x))))

    return np.vectorize(function, [EXACT])


def whole_power(x, n):
    """glibc's `powl` is wrong for minus infinity and the least i64."""
    return np.copysign(np.abs(x) ** n, np.where(n % 2, x, 1))


add_function("rsqrt", lambda x: 1 / np.sqrt(x), (2, 2), (2, 2))
# The GPU's ex2 instruction may be 2 ulps from the correctly rounded result.
add_function("exp", np.exp, (1.5, 1.5), (6, 1.5))
add_function("exp2", np.exp2, (1.5, 1.5), (2.5, 1.5))
add_function("expm1", np.expm1, (3, 3), (3, 3))
add_function("log", np.log, (1.5, 1.5), (1.5, 1.5))
add_function("log2", np.log2, (2.5, 2.5), (2.5, 2.5))
add_function("log10", np.log10, (2.5, 2.5), (3, 3))
add_function("log1p", np.log1p, (2, 2), (2, 2))
add_function("tanh", np.tanh, (3, 3), (3, 3))
add_function("erf", precisely("erf"), (2, 2), (2, 2))
add_function("erfc", precisely("erfc"), (5, 5), (5, 5))
add_function("powf", np.power, (3, 3), (3, 3), alike(FLOATS, 2))
_BY_INTEGER = [([t, i], [t]) for t in FLOATS for i in SIZED]
add_function("fpowi", whole_power, (3, 3), (3, 3), _BY_INTEGER)
for _name in "sin cos tan sinh cosh cbrt asin acos atan asinh acosh atanh".split():  # noqa: SIM905
    add_function(_name, getattr(np, _name), (2.5, 4), REFUSED)
add_function("atan2", np.atan2, (2.5, 4), REFUSED, alike(FLOATS, 2))
add_function(
    "sincos", lambda x: [np.sin(x), np.cos(x)], (2.5, 4), REFUSED, alike(FLOATS, 1, 2)
)

_RELATIONS = {name: getattr(operator, name) for name in ("eq", "gt", "ge", "lt", "le")}
_RELATIONS["ne"] = operator.ne


def compare_floats(form, a, b):
    unordered = np.isnan(a) | np.isnan(b)
    fixed = {"false": np.zeros_like(unordered), "ord": ~unordered, "uno": unordered}
    fixed["true"] = np.ones_like(unordered)
    if form.choice in fixed:
        return truth(fixed[form.choice])
    holds = _RELATIONS[form.choice[1:]](a, b)
    return truth(np.where(unordered, form.choice[0] == "u", holds))


def add_test(name, function):
    signatures = convert(FLOATS, ["i1"])
    add(name, signatures, lambda form, x: truth(function(form, x)), flags=FAST)


def is_normal(form, x):
    least = float(get_info(form.operands[0]).smallest_normal)
    return np.isfinite(x) & (np.abs(x) >= least)


_ORDERED, _UNORDERED = ([prefix + name for name in _RELATIONS] for prefix in "ou")
add(
    "arith.cmpf",
    [([t, t], ["i1"]) for t in FLOATS],
    compare_floats,
    flags=FAST,
    **number("predicate", ["false", *_ORDERED, "ord", *_UNORDERED, "uno", "true"]),
)
add_test("math.isnan", lambda _, x: np.isnan(x))
add_test("math.isinf", lambda _, x: np.isinf(x))
add_test("math.isfinite", lambda _, x: np.isfinite(x))
add_test("math.isnormal", is_normal)


# Integers


def on_integers(function, signed=True):
    """`function` takes the width and Python's integers. Its results wrap."""

    def meaning(form, *operands):
        width = get_width(form.operands[0])
        columns = [
            [int(n) if signed else int(n) % 2**width for n in each] for each in operands
        ]
        rows = [function(width, *each) for each in zip(*columns, strict=True)]
        results = np.array(rows, object).reshape(-1, len(form.results)).T
        return [wrap(*each) for each in zip(results, form.results, strict=True)]

    return meaning


def add_integer(name, function, signed=True, signatures=None, **how):
    signatures = signatures or alike(INTEGERS, function.__code__.co_argcount - 1)
    add(name, signatures, on_integers(function, signed), **how)


def divide(rounding):
    return lambda _, a, b: rounding(Fraction(a, b)) if b else 0


def remainder(_, a, b):
    return a - b * math.trunc(Fraction(a, b)) if b else 0


def power(width, a, b):
    return pow(a, b, 2**width) if b >= 0 else a ** (b % 2) * (abs(a) == 1)


def multiply_wide(width, a, b):
    return a * b, a * b >> width


def compare_integers(form, a, b):
    holds = _RELATIONS[form.choice[-2:]]
    return on_integers(lambda _, a, b: holds(a, b), form.choice[0] != "u")(form, a, b)


add_integer("arith.addi", lambda _, a, b: a + b, flags=NO_OVERFLOW)
add_integer("arith.subi", lambda _, a, b: a - b, flags=NO_OVERFLOW)
add_integer("arith.muli", lambda _, a, b: a * b, flags=NO_OVERFLOW)
add_integer("arith.andi", lambda _, a, b: a & b)
add_integer("arith.ori", lambda _, a, b: a | b)
add_integer("arith.xori", lambda _, a, b: a ^ b)
add_integer("arith.floordivsi", divide(math.floor))
for _sign, _signed in (("s", True), ("u", False)):
    add_integer(f"arith.div{_sign}i", divide(math.trunc), _signed, flags=NO_REMAINDER)
    add_integer(f"arith.ceildiv{_sign}i", divide(math.ceil), _signed)
    add_integer(f"arith.rem{_sign}i", remainder, _signed)
    add_integer(f"arith.max{_sign}i", lambda _, a, b: max(a, b), _signed)
    add_integer(f"arith.min{_sign}i", lambda _, a, b: min(a, b), _signed)
    add_integer(
        f"arith.shr{_sign}i",
        lambda w, a, b: a >> min(b % 2**w, w),
        _signed,
        flags=NO_REMAINDER,
    )
    add_integer(
        f"arith.mul{_sign}i_extended", multiply_wide, _signed, alike(INTEGERS, 2, 2)
    )
add_integer("arith.shli", lambda w, a, b: a << min(b, w), False, flags=NO_OVERFLOW)
add_integer(
    "arith.addui_extended",
    lambda w, a, b: (a + b, a + b >> w),
    False,
    [([t, t], [t, "i1"]) for t in INTEGERS],
)
add_integer("math.absi", lambda _, a: abs(a))
add_integer("math.ctlz", lambda w, a: w - a.bit_length(), False)
add_integer("math.cttz", lambda w, a: (a & -a).bit_length() - 1 if a else w, False)
add_integer("math.ctpop", lambda _, a: a.bit_count(), False)
add_integer("math.ipowi", power)
_SIGNED = [sign + name for sign in "su" for name in ("lt", "le", "gt", "ge")]
add(
    "arith.cmpi",
    [([t, t], ["i1"]) for t in INTEGERS],
    compare_integers,
    **number("predicate", ["eq", "ne", *_SIGNED]),
)
add(
    "arith.select",
    [(["i1", t, t], [t]) for t in FLOATS + INTEGERS],
    lambda _, condition, a, b: np.where(condition != 0, a, b),
)


# Conversions


def unsigned(form, x):
    return np.where(x < 0, x + EXACT(2) ** get_width(form.operands[0]), x)


def saturate(signed):
    def meaning(form, x):
        end = EXACT(2) ** (get_width(form.results[0]) - signed)
        return wrap(np.clip(np.nan_to_num(x), -end * signed, end - 1), form.results[0])

    return meaning


def reinterpret(form, x):
    return load(store(x, form.operands[0]).view(ALL_DTYPES[form.results[0]]))


def truncate(form, x):
    return round_to(x, form.results[0], form.choice or "to_nearest_even")


_WIDER, _NARROWER = (
    convert(SIZED, SIZED, operator.lt),
    convert(SIZED, SIZED, operator.gt),
)
_INDICES = convert(SIZED, ["index"]) + convert(["index"], SIZED)
add_integer("arith.extsi", lambda _, a: a, True, _WIDER)
add_integer("arith.extui", lambda _, a: a, False, _WIDER)
add_integer("arith.trunci", lambda _, a: a, True, _NARROWER, flags=NO_OVERFLOW)
add_integer("arith.index_cast", lambda _, a: a, True, _INDICES)
add_integer("arith.index_castui", lambda _, a: a, False, _INDICES)
_THROUGH_F32 = {"cpu": (0, 0.51, 0, 0), "gpu": (0, 0.51, 0, 0)}
add("arith.sitofp", convert(SIZED, FLOATS), lambda _, x: x, **_THROUGH_F32)
add("arith.uitofp", convert(SIZED, FLOATS), unsigned, **_THROUGH_F32)
add("arith.fptosi", convert(FLOATS, SIZED), saturate(signed=True))
add("arith.fptoui", convert(FLOATS, SIZED), saturate(signed=False))
add("arith.extf", convert(FLOATS, FLOATS, operator.lt), lambda _, x: x, flags=FAST)
_MODES = number("roundingmode", ROUNDINGS, "i32")
_MODES["choices"][None] = None
add(
    "arith.truncf", convert(FLOATS, FLOATS, operator.gt), truncate, flags=FAST, **_MODES
)
add(
    "arith.bitcast", convert(DTYPES, DTYPES, operator.eq), reinterpret, is_open=np.isnan
)
for _name, _source, _result in (("extf", "f16", "f32"), ("truncf", "f32", "f16")):
    add(
        f"arith.scaling_{_name}",
        [([_source, "f32"], [_result])],
        None,
        cpu=(REFUSED,) * 4,
        gpu=(REFUSED,) * 4,
    )

# All that an 8-bit float can meet. Each is exact, and rounds to nearest even.
FLOAT8_OPS = {
    f"{name}-f8": replace(
        OPS[name],
        signatures=signatures,
        cpu=(0,) * 4,
        gpu=(0,) * 4,
        choices={None: None},
    )
    for name, signatures in {
        "arith.truncf": convert(FLOATS, FLOAT8),
        "arith.extf": convert(FLOAT8, FLOATS),
        "arith.sitofp": convert(SIZED, FLOAT8),
        "arith.uitofp": convert(SIZED, FLOAT8),
        "arith.bitcast": convert([*FLOAT8, "i8"], FLOAT8) + convert(FLOAT8, ["i8"]),
        "arith.select": [(["i1", t, t], [t]) for t in FLOAT8],
    }.items()
}


def write_tables():
    def describe(bound):
        return "refused" if bound is REFUSED else str(bound or "exact")

    rows, integers = {}, []
    for name, op in sorted(OPS.items()):
        if any(set(FLOATS) & {*a, *b} for a, b in op.signatures):
            rows.setdefault(op.cpu + op.gpu, []).append(f"`{name}`")
        else:
            integers.append(f"`{name}`")
    heads = [f"{target} {type}" for target in ("CPU", "GPU") for type in FLOATS]
    lines = [f"| Op | {' | '.join(heads)} |", "|---" * (1 + len(heads)) + "|"]
    for bounds, names in rows.items():
        lines.append(f"| {', '.join(names)} | {' | '.join(map(describe, bounds))} |")
    lines += ["", "| Op | Every integer type, on both targets |", "|---|---|"]
    return "\n".join([*lines, f"| {', '.join(integers)} | exact |"])


PAGE = harness.ROOT / "docs/scalar-ops.md"


def write_page():
    start, end = "<!-- generated -->\n", "\n<!-- end -->"
    before, _, rest = PAGE.read_text().partition(start)
    return before + start + write_tables() + end + rest.partition(end)[2]


if __name__ == "__main__":
    PAGE.write_text(write_page())
