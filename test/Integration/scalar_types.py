"""The scalar types, with their values held exactly as long doubles."""

from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np

EXACT = np.longdouble
FLOATS = ["f16", "bf16", "f32", "f64"]
# The last two cannot be stored.
INTEGERS = ["i1", "i8", "i16", "i32", "i64", "i24", "index"]
STORED = {"i24": "i32", "index": "i64"}
DTYPES = {
    **{"f16": "f2", "bf16": ml_dtypes.bfloat16, "f32": "f4", "f64": "f8"},
    **{"i1": "?", "i8": "i1", "i16": "i2", "i32": "i4", "i64": "i8"},
}
# These are only converted and moved.
FLOAT8 = {"f8E4M3FN": ml_dtypes.float8_e4m3fn, "f8E5M2": ml_dtypes.float8_e5m2}
ALL_FLOATS, ALL_DTYPES = [*FLOAT8, *FLOATS], FLOAT8 | DTYPES
FLUSHES_BF16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()


def get_width(type):
    return 64 if type == "index" else int(type.lstrip("bfi").partition("E")[0])


def get_info(type):
    return ml_dtypes.finfo(ALL_DTYPES[type])


def wrap(integers, type):
    """Python's integers as signed ones of `type`. A true i1 is -1."""
    half = 1 << get_width(type) - 1
    return np.array([(int(n) + half) % (2 * half) - half for n in integers], EXACT)


def store(values, type):
    dtype = ALL_DTYPES[STORED.get(type, type)]
    return values.astype("f8" if type in ALL_FLOATS else "i8").astype(dtype)


def load(array):
    if array.dtype == bool:
        # A byte other than 0 and 1 is no value that anything expects.
        return 0 - array.view("u1").astype(EXACT)
    return (array if array.dtype.kind == "i" else array.astype("f8")).astype(EXACT)


def get_ulp(values, type):
    info = get_info(type)
    exponent = np.where(values == 0, info.minexp, np.frexp(values)[1] - 1)
    return np.ldexp(EXACT(1), np.maximum(exponent, info.minexp) - info.nmant)


ROUNDINGS = {
    "to_nearest_even": np.rint,
    "downward": np.floor,
    "upward": np.ceil,
    "toward_zero": np.trunc,
    "to_nearest_away": lambda x: np.trunc(x) + np.trunc(2 * np.modf(x)[0]),
}


def round_to(values, type, mode="to_nearest_even"):
    ulp, largest = get_ulp(values, type), EXACT(float(get_info(type).max))
    rounded = np.copysign(ROUNDINGS[mode](values / ulp) * ulp, values)
    inward = {"toward_zero": True, "upward": values < 0, "downward": values > 0}
    stays = inward.get(mode, False) & np.isfinite(values)
    overflow = np.copysign(np.where(stays, largest, np.inf), values)
    overflow = np.nan if type == "f8E4M3FN" else overflow
    return np.where(np.abs(rounded) > largest, overflow, rounded)


def is_subnormal(values, type):
    return (values != 0) & (np.abs(values) < float(get_info(type).smallest_normal))


def spell(value, type):
    """A constant's text, without its type."""
    if type in ALL_FLOATS:
        bits = store(np.array(value), type).view(f"u{get_width(type) // 8}")
        return f"0x{int(bits):X}"
    return str(abs(int(value)) if type == "i1" else int(value))


def list_specials(type):
    """The most telling come first."""
    if type not in ALL_FLOATS:
        w = get_width(type)
        half = 1 << w - 1
        values = [0, -1, 1, half, half - 1, 2, -2, w, w - 1, 3, -3, 7, -7, half + 1]
        return np.array(list(dict.fromkeys(wrap(values, type))))
    info = get_info(type)
    limits = [info.max, info.smallest_subnormal, info.smallest_normal, 1 + info.eps]
    sizes = [0, np.inf, 1, 0.5, 2, *map(float, limits), 3, 4, 1.5, 2.5, 10]
    values = [np.nan, *(sign * float(size) for size in sizes for sign in (1, -1))]
    return round_to(np.array(values, EXACT), type)


def draw(numbers, type, count):
    """Random values: ordinary ones, those at the functions' limits, and any bits."""
    width = get_width(type)
    if type not in ALL_FLOATS:
        bits = numbers.integers(-(2**63), 2**63, count)
        return wrap(bits >> numbers.integers(64 - width, 64, count), type)
    info = get_info(type)
    signs = numbers.choice([-1, 1], count)
    bits = numbers.integers(0, 2**width, count, dtype=f"u{width // 8}")
    near = 1 + numbers.normal(0, 1, count) * 2.0 ** -numbers.integers(2, 30, count)
    kinds = [
        numbers.normal(0, 1, count),
        numbers.normal(0, 8, count),
        numbers.uniform(info.minexp - info.nmant, info.maxexp, count),
        signs * near,
        signs * near * np.log(2) * info.maxexp,
        signs * np.rint(near * 2.0 ** numbers.integers(0, 65, count)),
        signs * 2.0 ** numbers.uniform(-60, 0, count),
        numbers.integers(-40, 40, count) / 2,
        bits.view(ALL_DTYPES[type]).astype("f8"),
    ]
    chosen = np.choose(numbers.integers(0, len(kinds), count), kinds)
    return round_to(np.where(np.isnan(chosen), np.nan, chosen).astype(EXACT), type)


@dataclass
class Expected:
    """True values, and how many ulps from each a result may be."""

    type: str
    values: np.ndarray
    # 0 asks for the value itself, and infinity for nothing.
    ulps: np.ndarray

    def measure(self, actual):
        """The distance in ulps, which is infinite for the wrong kind of value."""
        if self.type not in ALL_FLOATS:
            return np.where(actual == self.values, 0, np.inf)
        # Infinity stands in the place of the first power of two out of range.
        end = np.ldexp(EXACT(1), get_info(self.type).maxexp)
        true, got = (np.clip(each, -end, end) for each in (self.values, actual))
        distance = np.abs(got - true) / get_ulp(np.nextafter(true, 0), self.type)
        is_wrong = np.isnan(got) | (np.isinf(self.values) & (got != true))
        is_wrong |= (np.signbit(got) != np.signbit(true)) | (true == 0) & (got != 0)
        distance = np.where(is_wrong, np.inf, distance)
        return np.where(np.isnan(true), np.where(np.isnan(got), 0, np.inf), distance)

    def find_wrong(self, array):
        actual = load(array).reshape(self.values.shape)
        is_wrong = self.measure(actual) > self.ulps
        if self.type == "bf16" and FLUSHES_BF16:
            is_wrong &= ~is_subnormal(self.values, self.type)
        return np.flatnonzero(is_wrong)
