"""Each arith and math op, with each type and attribute, wherever it can stand."""

import itertools
import os
import re
from dataclasses import replace

import harness
import norm_mlir
import numpy as np
import pytest
import scalar_ops
from scalar_ops import FLOAT8_OPS, OPS, REFUSED
from scalar_types import EXACT, FLOAT8, STORED, draw, list_specials, load, spell, store

# NORM_TEST_SAMPLES=100000 tries the bounds harder.
SAMPLES = int(os.getenv("NORM_TEST_SAMPLES", "500"))
ALL_OPS = OPS | FLOAT8_OPS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def make_operands(types, specials, samples):
    """Every combination of the first special values, then random ones."""
    numbers = np.random.default_rng(0)
    count = round(specials ** (1 / len(types)))
    grid = itertools.product(*(list_specials(type)[:count] for type in types))
    return [
        np.concatenate([np.array(column, EXACT), draw(numbers, type, samples)])
        for type, column in zip(types, zip(*grid, strict=True), strict=True)
    ]


class Function:
    """Applies forms of one signature, to tensors of the given `shape` or to scalars."""

    def __init__(self, operands, shape="{}"):
        self.shape, self.lines, self.results, self.checks = shape, [], [], []
        self.arguments = [STORED.get(type, type) for type in operands]
        self.names = [
            self.convert(f"%x{i}", stored, type)
            for i, (stored, type) in enumerate(
                zip(self.arguments, operands, strict=True)
            )
        ]

    def emit(self, op, results=1):
        names = [f"%v{len(self.lines)}_{i}" for i in range(results)]
        self.lines.append(f"{', '.join(names)} = {op}")
        return names

    def convert(self, name, source, type):
        if source == type:
            return name
        op = {"i24": "trunci", "i32": "extsi"}.get(type, "index_cast")
        types = " to ".join(map(self.shape.format, (source, type)))
        return self.emit(f"arith.{op} {name} : {types}")[0]

    def apply(self, form, names, operands, target, flagged=False):
        results = self.emit(form.write(names, self.shape, flagged), len(form.results))
        for name, expected in zip(results, form.expect(operands, target), strict=True):
            stored = STORED.get(expected.type, expected.type)
            self.results.append((self.convert(name, expected.type, stored), stored))
            self.checks.append((form, operands, expected))

    def check(self, arrays):
        for (form, operands, expected), array in zip(self.checks, arrays, strict=True):
            failures = [
                f"{[each[i] for each in operands]} gave {load(array)[i]!r}, "
                f"not {expected.values[i]!r}"
                for i in expected.find_wrong(array)[:5]
            ]
            assert not failures, "\n".join([form.write([]), *failures])


def write_function(name, arguments, lines, results):
    listed = ", ".join(f"%{argument}: {type}" for argument, type in arguments)
    names, types = (", ".join(column) for column in zip(*results, strict=True))
    lines = [*lines, f"return {names} : {types}"]
    return f"func.func @{name}({listed}) -> ({types}) {{\n" + "\n".join(lines) + "\n}"


def write_tensors(name, function):
    arguments = [
        (f"x{i}", function.shape.format(t)) for i, t in enumerate(function.arguments)
    ]
    results = [(value, function.shape.format(t)) for value, t in function.results]
    return write_function(name, arguments, function.lines, results)


def write_generic(name, function, size):
    """Reading backwards keeps it from being fused."""
    shape = f"tensor<{size}x{{}}>".format
    ins = [(f"%in{i}", shape(type)) for i, type in enumerate(function.arguments)]
    outs = [(f"%out{i}", shape(type)) for i, (_, type) in enumerate(function.results)]
    maps = [f"affine_map<(i) -> ({size - 1} - i)>"] * len(ins)
    maps += ["affine_map<(i) -> (i)>"] * len(outs)
    scalars = [*function.arguments, *(type for _, type in function.results)]

    def group(pairs):
        return " : ".join(", ".join(column) for column in zip(*pairs, strict=True))

    lines = [f"{out} = tensor.empty() : {type}" for out, type in outs]
    lines += [
        f"%y:{len(outs)} = linalg.generic {{indexing_maps = [{', '.join(maps)}],",
        f'iterator_types = ["parallel"]}} ins({group(ins)}) outs({group(outs)}) {{',
        f"^bb0({', '.join(f'%x{i}: {type}' for i, type in enumerate(scalars))}):",
        *function.lines,
        f"linalg.yield {group(function.results)}",
        f"}} -> ({', '.join(type for _, type in outs)})",
    ]
    results = [(f"%y#{i}", type) for i, (_, type) in enumerate(outs)]
    return write_function(name, [(n[1:], t) for n, t in ins], lines, results)


def write_host(name, function):
    lines, results = list(function.lines), []
    for i, (value, type) in enumerate(function.results):
        lines.append(f"%y{i} = tensor.splat {value} : tensor<1x{type}>")
        results.append((f"%y{i}", f"tensor<1x{type}>"))
    arguments = [(f"x{i}", type) for i, type in enumerate(function.arguments)]
    return write_function(name, arguments, lines, results)


def call(compiled, *arguments):
    results = compiled(*arguments)
    return results if isinstance(results, tuple) else (results,)


def build(name, forms, place, target):
    """The text of a function, and what checks it once it is compiled."""
    types = forms[0].operands
    few = place in ("host", "folded")
    operands = make_operands(types, *((64, 10) if few else (1000, SAMPLES)))
    size = len(operands[0])
    on_tensors = place in ("fused", "folded")
    function = Function(types, f"tensor<{size}x{{}}>" if on_tensors else "{}")
    names = function.names
    if place == "folded":
        names = [
            function.emit(
                f"arith.constant dense<[{', '.join(spell(v, type) for v in values)}]>"
                f" : {function.shape.format(type)}"
            )[0]
            for values, type in zip(operands, types, strict=True)
        ]
    for form in forms:
        # Host code runs on the CPU, whatever the target.
        where = "cpu" if place == "host" else target
        if place != "constants":
            function.apply(form, names, operands, where)
            if form.op.flags and place != "folded":
                function.apply(form, names, operands, where, flagged=True)
            continue
        for position, type in enumerate(types):
            for value in list_specials(type)[: 12 if len(forms) > 1 else None]:
                given, values = list(names), list(operands)
                constant = f"arith.constant {spell(value, type)} : {type}"
                given[position] = function.emit(constant)[0]
                values[position] = np.full(size, value)
                function.apply(form, given, values, target)

    arrays = [store(*each) for each in zip(operands, types, strict=True)]

    def check(compiled):
        if place == "host":
            rows = zip(*(each.tolist() for each in arrays), strict=True)
            columns = zip(*(call(compiled, *row) for row in rows), strict=True)
            function.check([np.concatenate(column) for column in columns])
        else:
            step = 1 if on_tensors else -1
            function.check(call(compiled, *(each[::step] for each in arrays)))

    if on_tensors:
        return write_tensors(name, function), check
    if place == "host":
        return write_host(name, function), check
    return write_generic(name, function, size), check


def list_cases():
    places = ["fused", "plain", "host", "constants", "folded"]
    for name, target, place in itertools.product(ALL_OPS, harness.TARGETS, places):
        where = "cpu" if place == "host" else target
        if ALL_OPS[name].forms[0].get_bound(where) is not REFUSED:
            marks = () if place == "fused" else pytest.mark.full
            yield pytest.param(name, target, place, marks=marks)


@pytest.mark.parametrize(("name", "target", "place"), list(list_cases()))
def test_meets_its_bound(name, target, place):
    forms = ALL_OPS[name].forms
    if place == "folded" or (place == "fused" and re.search("(div|rem).i|index", name)):
        # These tensors would have to be stored.
        forms = [form for form in forms if "i24" not in form.operands + form.results]
    groups = itertools.groupby(forms, lambda f: (f.operands, f.results))
    built = [
        build(f"f{i}", list(forms), place, target)
        for i, (_, forms) in enumerate(groups)
    ]
    module = norm_mlir.compile("\n".join(text for text, _ in built), target)
    for i, (_, check) in enumerate(built):
        check(module[f"f{i}"])


@pytest.mark.parametrize("target", harness.TARGETS)
def test_the_rest_is_refused_by_name(target):
    for form in (form for op in OPS.values() for form in op.forms):
        if form.get_bound(target) is REFUSED:
            function = Function(form.operands, "tensor<4x{}>")
            names = function.emit(
                form.write(function.names, function.shape), len(form.results)
            )
            function.results = list(zip(names, form.results, strict=True))
            with pytest.raises(ValueError, match=f"'{form.op.name}' op"):
                norm_mlir.compile(write_tensors("main", function), target)


@pytest.mark.parametrize("target", harness.TARGETS)
@pytest.mark.parametrize("narrow", FLOAT8)
def test_nothing_computes_in_8_bits(target, narrow):
    def narrowed(types):
        return tuple(narrow if type == "f16" else type for type in types)

    allowed = {op.name for op in FLOAT8_OPS.values()}
    for name in sorted(OPS.keys() - allowed):
        forms = [f for f in OPS[name].forms if "f16" in f.operands + f.results]
        if not forms:
            continue
        # The first predicate of a comparison is a constant.
        form = forms[name == "arith.cmpf"]
        form = replace(
            form, operands=narrowed(form.operands), results=narrowed(form.results)
        )
        function = Function(form.operands, "tensor<4x{}>")
        names = function.emit(
            form.write(function.names, function.shape), len(form.results)
        )
        function.results = list(zip(names, form.results, strict=True))
        # The comparisons that guard this op come before it.
        named = "arith.cmpf" if name == "math.atan2" else name
        with pytest.raises(ValueError, match=f"'{named}' op"):
            norm_mlir.compile(write_tensors("main", function), target)


def test_no_op_or_attribute_is_forgotten():
    done = harness.command("norm-opt", "--test-list-scalar-ops", "-o", os.devnull)
    registered = {
        name: set(rest) for name, *rest in map(str.split, done.stdout.splitlines())
    }
    # The places "constants" and "folded" are made of these.
    del registered["arith.constant"]
    assert registered.keys() == OPS.keys()
    for name, op in OPS.items():
        if op.meaning:
            assert registered[name] == {op.attribute, *op.flags} - {None}, name


def test_the_manual_has_these_bounds():
    assert scalar_ops.PAGE.read_text() == scalar_ops.write_page()
