"""Makes a program of linalg ops from a seed, and computes its results in NumPy.

Where random_programs.py varies the norms, this varies what may stand round them:
any scalar op on any values, and any indexing map and init.
"""

import math
import random
from dataclasses import dataclass, replace

import numpy as np
from scalar_ops import FLOAT8_OPS, OPS, REFUSED
from scalar_types import (
    ALL_DTYPES,
    DTYPES,
    EXACT,
    FLOAT8,
    FLOATS,
    FLUSHES_BF16,
    Expected,
    draw,
    is_subnormal,
    list_specials,
    round_to,
    spell,
    store,
)

SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 33, 70]
MAX_POINTS = 600
# A reduction by these may take its terms in any order.
REORDERED = ["arith.addf", "arith.subf", "arith.mulf"]
FORMS = [op.forms for op in OPS.values()]
FLOAT8_FORMS = [op.forms for op in FLOAT8_OPS.values()]


def join(items):
    return ", ".join(map(str, items))


@dataclass(frozen=True)
class Index:
    """A result of an indexing map, with its value at each point of the loops."""

    text: str
    values: np.ndarray
    # Set if the index is just that loop, whose size the axis must then have.
    loop: int | None = None


@dataclass(frozen=True)
class Scalar:
    """A value in a body, at each point of the loops."""

    name: str
    expected: Expected

    @property
    def type(self):
        return self.expected.type


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple
    dynamic: tuple
    expected: Expected
    # The simulator fails a read of what nothing has written, so it is given none.
    is_readable: bool = True

    @property
    def type(self):
        pairs = zip(self.shape, self.dynamic, strict=True)
        sizes = "".join("?x" if is_dynamic else f"{n}x" for n, is_dynamic in pairs)
        return f"tensor<{sizes}{self.expected.type}>"


def known(type, values):
    return Expected(type, values, np.zeros(len(values)))


def take(expected, places):
    return Expected(expected.type, expected.values[places], expected.ulps[places])


def evaluate(form, operands, target):
    """Nothing is asked of a result whose operands could have other bits."""
    results = form.expect([each.values for each in operands], target)
    for result in results:
        if form.op.name.endswith("itofp"):
            # Upstream merges this rounding with that of a truncation behind it.
            result.ulps = result.ulps + 1e-9 * (result.values != operands[0].values)
        is_open = (form.op.name == "arith.bitcast") & np.isnan(result.values)
        for each in operands:
            is_open |= each.ulps > 0
            if each.type == "bf16" and FLUSHES_BF16:
                is_open |= is_subnormal(each.values, each.type)
        result.ulps = np.where(is_open, np.inf, result.ulps)
    return results


def find_order_dependent(form, init, terms, places):
    """The elements that have several terms, unless no order of them can round."""
    counts = np.bincount(places, minlength=len(init.values))

    def measure(values):
        is_whole = (values == np.round(values)) & (values != 0)
        return np.where(is_whole, abs(values), np.inf).astype("f8")

    # Even bf16 holds every whole number up to 256.
    reach = measure(init.values)
    combine = np.multiply if form.op.name == "arith.mulf" else np.add
    combine.at(reach, places, measure(terms.values))
    return (counts > 1) & ~(reach <= 256)


class Program:
    def __init__(self, seed, target):
        self.target, self.random = target, random.Random(seed)
        self.numbers, self.pick = np.random.default_rng(seed), self.random.choice
        self.arguments, self.values, self.lines, self.names = [], [], [], 0
        self.dynamic = self.pick([0, 0, 0.4, 1])
        for _ in range(self.pick([1, 1, 1, 2, 2, 3])):
            Generic(self).emit()
            last = self.values[-1]
            if len(last.shape) > 1 and self.maybe(0.15) and last.is_readable:
                self.flatten(last)
        self.results = [v for v in self.values[:-1] if self.maybe()] + self.values[-1:]
        for _ in range(self.pick([0, 0, 1, 2])):
            Epilogue(self).emit()
            self.results.append(self.values[-1])

    def maybe(self, chance=0.5):
        return self.random.random() < chance

    def name(self):
        self.names += 1
        return f"%v{self.names}"

    def emit(self, op):
        self.lines.append(f"{(name := self.name())} = {op}")
        return name

    def draw(self, type, count):
        """Small whole numbers keep long chains from ending in NaN."""
        small = self.numbers.integers(
            -1 if type == "i1" else -9, 1 if type == "i1" else 10, count
        ).astype(EXACT)
        small = round_to(small, type) if type in FLOAT8 else small
        special = self.numbers.choice(list_specials(type), count)
        kinds = [small, special, draw(self.numbers, type, count)]
        shares = self.pick([[1, 0, 0], [0.2, 0.2, 0.6], [0, 0.05, 0.95]])
        return np.choose(self.numbers.choice(3, count, p=shares), kinds)

    def make_tensor(self, type, shape):
        """Upstream's verifier misjudges the indices of a static, empty loop."""
        dynamic = tuple(size == 0 or self.maybe(self.dynamic) for size in shape)
        values = self.draw(type, math.prod(shape))
        return Tensor(self.name(), tuple(shape), dynamic, known(type, values))

    def make_argument(self, type, shape):
        self.arguments.append(self.make_tensor(type, shape))
        return self.arguments[-1]

    def flatten(self, x):
        shape, dynamic = (math.prod(x.shape),), (any(x.dynamic),)
        flat = replace(x, name=self.name(), shape=shape, dynamic=dynamic)
        self.lines.append(
            f"{flat.name} = tensor.collapse_shape {x.name} "
            f"[{[*range(len(x.shape))]}] : {x.type} into {flat.type}"
        )
        self.values.append(flat)

    def get_inputs(self):
        return [
            store(each.expected.values, each.expected.type).reshape(each.shape)
            for each in self.arguments
        ]

    def write(self):
        arguments = join(f"{each.name}: {each.type}" for each in self.arguments)
        types = join(each.type for each in self.results)
        lines = [
            f"func.func @main({arguments}) -> ({types}) {{",
            *self.lines,
            f"return {join(each.name for each in self.results)} : {types}",
        ]
        return "\n  ".join(lines) + "\n}\n"


class Generic:
    """One linalg.generic. Its first input has each loop once."""

    forms, stored = FORMS, DTYPES

    def __init__(self, program):
        self.program, self.pick, self.maybe = program, program.pick, program.maybe
        earlier = [v for v in program.values if math.prod(v.shape) <= MAX_POINTS]
        earlier = [v for v in earlier if v.is_readable]
        if earlier and self.maybe(0.8):
            self.lead = self.pick(earlier)
        else:
            self.lead = program.make_argument(self.pick_type(), self.pick_shape())
        self.order = self.shuffle(range(len(self.lead.shape)), 0.3)
        self.sizes = [self.lead.shape[self.order.index(i)] for i in sorted(self.order)]
        self.count = math.prod(self.sizes)
        points = np.indices(self.sizes).reshape(len(self.sizes), self.count)
        self.loops = [Index(f"d{i}", values, i) for i, values in enumerate(points)]
        self.operands, self.block, self.body, self.scalars = [], [], [], []

    def pick_type(self):
        return self.pick([*DTYPES, *FLOATS, "f32", "i32"])

    def pick_shape(self):
        shape, rank = [math.inf], self.pick([0, 1, 1, 1, 2, 2, 2, 3])
        while math.prod(shape) > MAX_POINTS:
            shape = [self.pick(SIZES) * self.maybe(0.98) for _ in range(rank)]
        return shape

    def shuffle(self, items, chance):
        items = list(items)
        return (
            self.program.random.sample(items, len(items))
            if self.maybe(chance)
            else items
        )

    def pick_index(self):
        c = self.pick([2, 2, 3, 4])
        if not self.loops or self.maybe(0.1):
            return Index(str(c - 2), np.full(self.count, c - 2))
        i, j = self.pick(self.loops), self.pick(self.loops)
        a, b, m, n = i.values, j.values, self.sizes[i.loop], self.sizes[j.loop] + 2
        others = [
            (f"{i.text} + {c - 1}", a + c - 1),
            (f"{i.text} * {c}", a * c),
            (f"{i.text} + {j.text}", a + b),
            (f"{i.text} * {n} + {j.text}", a * n + b),
            (f"{m} - {i.text}", m - a),
            (f"{i.text} - {j.text} + {n}", a - b + n),
            (f"{i.text} floordiv {c}", a // c),
            (f"{i.text} ceildiv {c}", -(-a // c)),
            (f"{i.text} mod {c}", a % c),
        ]
        return i if self.maybe() else Index(*self.pick(others))

    def pick_map(self, plain):
        """A permutation, with the chance `plain`."""
        if self.maybe(plain):
            return self.shuffle(self.loops, 0.3)
        if self.maybe(0.3):
            return [each for each in self.shuffle(self.loops, 0.3) if self.maybe()]
        indices = [self.pick_index() for _ in range(self.pick([1, 1, 2, 2, 3]))]
        return (
            indices if math.prod(self.fit(indices)) < 20_000 else self.pick_map(plain)
        )

    def fit(self, indices, spare=0):
        return [
            int(each.values.max(initial=0)) + 1 + spare
            if each.loop is None
            else self.sizes[each.loop]
            for each in indices
        ]

    def find_earlier(self, type, indices):
        """A tensor that the indices stay inside, or None."""
        fitting = [
            tensor
            for tensor in self.program.values + self.program.arguments
            if tensor.is_readable
            and type in (None, tensor.expected.type)
            and len(tensor.shape) == len(indices)
            and all(
                size >= needed if index.loop is None else size == needed
                for size, needed, index in zip(
                    tensor.shape, self.fit(indices), indices, strict=True
                )
            )
        ]
        return self.pick(fitting) if fitting and self.maybe(0.6) else None

    def bind(self, tensor, indices):
        """Adds an operand. Gives its block argument, and each point's place in it."""
        places = np.zeros(self.count, int)
        for size, index in zip(tensor.shape, indices, strict=True):
            places = places * size + index.values
        self.operands.append((tensor, indices))
        self.block.append(Scalar(self.program.name(), take(tensor.expected, places)))
        return self.block[-1], places

    def add_inputs(self):
        self.scalars.append(
            self.bind(self.lead, [self.loops[i] for i in self.order])[0]
        )
        for _ in range(self.pick([0, 1, 1, 2])):
            indices = self.pick_map(0.5)
            type = self.pick([self.scalars[0].type, self.pick_type()])
            tensor = self.find_earlier(None, indices) or self.program.make_argument(
                type, self.fit(indices, self.pick([0, 0, 2]))
            )
            self.scalars.append(self.bind(tensor, indices)[0])
        if self.loops and self.maybe(0.1):
            loop = self.pick(self.loops)
            values = known("index", loop.values.astype(EXACT))
            self.scalars += self.define(f"linalg.index {loop.loop} : index", [values])

    def define(self, op, results):
        scalars = [Scalar(self.program.name(), each) for each in results]
        self.body.append(f"{join(each.name for each in scalars)} = {op}")
        return scalars

    def pick_scalar(self, type):
        alike = [each for each in self.scalars if each.type == type]
        if alike and self.maybe(0.75):
            return self.pick(alike)
        (value,) = self.program.draw(type, 1)
        values = known(type, np.full(self.count, value))
        return self.define(f"arith.constant {spell(value, type)} : {type}", [values])[0]

    def pick_form(self, allows):
        """Each op is as likely as any other, however many forms it has."""
        target = self.program.target
        while True:
            forms = [form for form in self.pick(self.forms) if allows(form)]
            if forms and forms[0].get_bound(target) is not REFUSED:
                return self.pick(forms)

    def add_step(self, x, allows):
        form = self.pick_form(lambda form: x.type in form.operands and allows(form))
        place = self.pick([i for i, t in enumerate(form.operands) if t == x.type])
        operands = [
            x if i == place else self.pick_scalar(type)
            for i, type in enumerate(form.operands)
        ]
        results = evaluate(
            form, [each.expected for each in operands], self.program.target
        )
        return self.define(form.write([each.name for each in operands]), results)

    def is_exact(self, form):
        return form.get_bound(self.program.target) == 0

    def make_init(self, type, indices):
        program, shape = self.program, self.fit(indices, self.pick([0, 0, 2]))
        kind = self.pick(["argument", "argument", "empty", "fill"])
        if earlier := self.find_earlier(type, indices):
            return earlier
        if kind == "argument":
            return program.make_argument(type, shape)
        tensor, sizes = program.make_tensor(type, shape), []
        for size, is_dynamic, index in zip(shape, tensor.dynamic, indices, strict=True):
            if is_dynamic and index.loop is None:
                sizes.append(program.emit(f"arith.constant {size} : index"))
            elif is_dynamic:
                axis = program.emit(
                    f"arith.constant {self.order.index(index.loop)} : index"
                )
                sizes.append(
                    program.emit(
                        f"tensor.dim {self.lead.name}, {axis} : {self.lead.type}"
                    )
                )
        name = program.emit(f"tensor.empty({join(sizes)}) : {tensor.type}")
        (value,) = program.draw(type, 1)
        expected = known(type, np.full(math.prod(shape), value))
        if kind == "empty":
            expected.ulps += np.inf
            tensor = replace(tensor, is_readable=program.target == "cpu")
        else:
            filler = program.emit(f"arith.constant {spell(value, type)} : {type}")
            name = program.emit(
                f"linalg.fill ins({filler} : {type}) "
                f"outs({name} : {tensor.type}) -> {tensor.type}"
            )
        return replace(tensor, name=name, expected=expected)

    def add_output(self, x):
        """Writes or accumulates `x`. Gives the yield and the result."""
        indices = self.pick_map(0.45)
        if self.maybe(0.1):
            indices = self.pick(self.operands)[1]
        init = self.make_init(x.type, indices)
        old, places = self.bind(init, indices)
        form, yielded = None, x
        if self.maybe(0.35) and init.is_readable and x.type not in FLOAT8:
            signature = (x.type, x.type), (x.type,)
            form = self.pick_form(
                lambda f: (f.operands, f.results) == signature and self.is_exact(f)
            )
            (yielded,) = self.define(form.write([old.name, x.name]), [x.expected])

        # The points that meet an element take turns, in the order of the loops.
        result, waiting = (
            take(init.expected, np.arange(math.prod(init.shape))),
            np.arange(self.count),
        )
        start = take(result, np.arange(len(result.values)))
        while waiting.size:
            written, first = np.unique(places[waiting], return_index=True)
            new = take(x.expected, waiting[first])
            if form:
                (new,) = evaluate(
                    form, [take(result, written), new], self.program.target
                )
            result.values[written], result.ulps[written] = new.values, new.ulps
            waiting = np.delete(waiting, first)
        if form and form.op.name in REORDERED:
            result.ulps[find_order_dependent(form, start, x.expected, places)] = np.inf
        is_whole = len(set(places)) == len(result.values)
        init = replace(init, is_readable=init.is_readable or is_whole)
        return yielded, replace(init, name=self.program.name(), expected=result)

    def emit(self):
        self.add_inputs()
        inputs = len(self.operands)
        for _ in range(self.pick([0, 1, 1, 2, 3, 5])):
            self.scalars += self.add_step(self.pick(self.scalars[-2:]), self.is_exact)
        outputs = []
        for x in self.scalars[-self.pick([1, 1, 1, 2]) :]:
            if x.type not in self.stored or self.maybe(0.4):
                x = self.add_step(x, lambda form: form.results[0] in self.stored)[0]
            outputs.append(self.add_output(x))
        yielded, results = zip(*outputs, strict=True)

        def group(values):
            return f"{join(v.name for v in values)} : {join(v.type for v in values)}"

        loops = join(each.text for each in self.loops)
        maps = [join(each.text for each in indices) for _, indices in self.operands]
        kinds = [
            "parallel" if each.text in maps[inputs] or self.maybe(0.2) else "reduction"
            for each in self.loops
        ]
        tensors = [tensor for tensor, _ in self.operands]
        attributes = join(f"affine_map<({loops}) -> ({each})>" for each in maps)
        self.program.lines += [
            f"{join(each.name for each in results)} = linalg.generic {{",
            f"    indexing_maps = [{attributes}],",
            f"    iterator_types = {kinds}}}".replace("'", '"'),
            f"    ins({group(tensors[:inputs])}) outs({group(tensors[inputs:])}) {{",
            f"^bb0({join(f'{each.name}: {each.type}' for each in self.block)}):",
            *(f"  {line}" for line in self.body),
            f"  linalg.yield {group(yielded)}",
            f"}} -> ({join(each.type for each in results)})",
        ]
        self.program.values += results


class Epilogue(Generic):
    """Also takes 8-bit floats, and mostly converts its results to them."""

    forms, stored = FORMS + FLOAT8_FORMS * 3, ALL_DTYPES

    def pick_type(self):
        return self.pick([*FLOAT8, super().pick_type()])

    def add_output(self, x):
        if self.maybe(0.7):
            x = self.add_step(x, lambda form: form.results[0] in FLOAT8)[0]
        return super().add_output(x)
