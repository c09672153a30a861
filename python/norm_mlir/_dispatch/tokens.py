"""Tells apart the synchronized layers that their user has not named.

The ranks must arrive at the same name for a layer, though each may have made others
that it never calls. So a layer only gets a token when it is made. In its first call on
a communicator the ranks show each other their tokens, and number it by that order. A
pickle shares the token, and a deep copy gets its own.

That leaves the first calls themselves. The layers of one name that are made between two
of those are a series. Where the ranks made theirs by the same lines of code, a layer
must have the same place in each, or else be held under the same key.
"""

import functools
import gc
import hashlib
import secrets
import sys
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from . import forks, modules
from .arrays import Array
from .ranks import Label, Ranks

# An f64 holds these exactly.
_BITS = 48
# How far above a layer its key may be. A module takes up to three levels.
_LEVELS = 24

_SUM = """
func.func @main(%a: tensor<?xf64>, %comm: !norm.communicator) -> tensor<?xf64> {
  %sum = norm.all_reduce sum(%a) over %comm : tensor<?xf64>
  return %sum : tensor<?xf64>
}"""


class Token(NamedTuple):
    number: int
    """Random."""
    series: int
    place: int


@dataclass
class _Series:
    number: int
    lines: int = 0
    """A digest of the stacks that made its layers."""
    layers: list[weakref.ref[Any]] = field(default_factory=list)


_lock = forks.make_lock()
# All that this process made, by number, and those that still grow, by name.
_series: dict[int, _Series] = {}
_growing: dict[str, _Series] = {}
# What each deep copy was made from, by the number of its token.
_origins: dict[int, Token] = {}


def _digest(value: object) -> int:
    hashed = hashlib.blake2b(repr(value).encode(), digest_size=_BITS // 8)
    return int.from_bytes(hashed.digest())


def make_token(layer: object, name: str) -> Token:
    lines = []
    frame: Any = sys._getframe(1)
    while frame:
        lines.append((frame.f_code.co_name, frame.f_lineno))
        frame = frame.f_back
    with _lock:
        series = _growing.setdefault(name, _Series(secrets.randbits(_BITS)))
        _series[series.number] = series
        series.lines = _digest((series.lines, lines))
        series.layers.append(weakref.ref(layer))
        return Token(secrets.randbits(_BITS), series.number, len(series.layers))


def copy_token(layer: object, name: str, token: Token) -> Token:
    """For `layer`, a deep copy of one that has `token`."""
    new = make_token(layer, name)
    _origins[new.number] = token
    return new


def _inherit(ranks: Ranks, token: Token) -> None:
    """A copy that has outlived its original takes that one's place."""
    origin = _origins.get(token.number)
    while origin and origin.number not in ranks.numbers:
        origin = _origins.get(origin.number)
    if origin is None:
        return
    if series := _series.get(origin.series):
        original = series.layers[origin.place - 1]
        if original() is not None:
            gc.collect()
        if original() is not None:
            return
    ranks.numbers[token.number] = ranks.numbers[origin.number]


def introduce(
    ranks: Ranks,
    token: Token,
    name: str,
    timeout: float | None,
    x: Array,
    target: str | None,
) -> str | None:
    """The note for the layer's label. Its first call is collective, and runs on the
    `target` or device of x."""

    def gather(*numbers: int) -> list[list[int]]:
        rows = np.zeros((ranks.size, len(numbers)))
        rows[ranks.rank] = numbers
        sent = rows.ravel()
        if getattr(x, "is_cuda", False):
            sent = x.new_tensor(sent, dtype=sys.modules["torch"].float64)
        label = Label(name, "in its first call")
        sums = sum_over_ranks(ranks, sent, label, timeout, target).tolist()
        return np.array(sums, np.int64).reshape(rows.shape).tolist()

    if ranks.size == 1:
        return None
    if token.number not in ranks.numbers:
        _inherit(ranks, token)
    if token.number not in ranks.numbers:
        _number(ranks, token, name, gather)
    number = ranks.numbers[token.number]
    return f"number {number} of that name" if number > 1 else None


def _number(
    ranks: Ranks, token: Token, name: str, gather: Callable[..., list[list[int]]]
) -> None:
    with _lock:
        _growing.clear()
        # A series from another process is complete, and known by its own number.
        series = _series.get(token.series, _Series(token.series, token.series))
    tokens = [Token(*row) for row in gather(token.number, series.lines, token.place)]

    firsts: dict[int, int] = {}
    disputes = [
        (first, rank)
        for rank, each in enumerate(tokens)
        if tokens[first := firsts.setdefault(each.series, rank)].place != each.place
        and each.series not in ranks.reordered
    ]
    if disputes:
        places = {each.place for each in tokens if each.series == series.lines}
        rival = min(places - {token.place}, default=token.place)
        keys = gather(_find_key(series.layers, token.place, rival))
        for first, rank in disputes:
            if keys[first] != keys[rank] or keys[rank] == [0]:
                raise RuntimeError(
                    f"cannot synchronize the layer '{name}': rank {first} is in number "
                    f"{tokens[first].place} of the layers of that name that it made, "
                    f"and rank {rank} is in number {tokens[rank].place}; make every "
                    "rank train the same layers in the same order, or name each layer"
                )
        ranks.reordered.update(tokens[rank].series for _, rank in disputes)

    number = ranks.namesakes[name] = ranks.namesakes.get(name, 0) + 1
    # A rank may yet load another's copy of the layer.
    for each in tokens:
        ranks.numbers.setdefault(each.number, number)


def _find_key(layers: Sequence[weakref.ref[Any]], place: int, rival: int) -> int:
    """A digest of the nearest keys that tell one of the layers from its rival, or 0."""
    own, other = ([ref() for ref in layers[at - 1 : at]] for at in (place, rival))
    for _ in range(_LEVELS):
        if any(each is None for each in own + other) or not (own and other):
            break
        (keys, own), (other_keys, other) = _find_holders(own), _find_holders(other)
        if keys and other_keys and keys != other_keys:
            return _digest(keys)
    return 0


def _find_holders(held: list[Any]) -> tuple[list[str], list[Any]]:
    """The keys or attributes under which objects are held, and what holds them.

    A layer has no link to its holder, so this searches the heap. A position in a
    sequence is no key, and neither is a global variable, which may be a loop's.
    """
    addresses = set(map(id, held))
    keys, holders = set(), []
    for each in gc.get_referrers(*held):
        entries = each if isinstance(each, dict) else getattr(each, "__dict__", None)
        if isinstance(entries, dict) and "__builtins__" not in entries:
            holders.append(each)
            keys |= {
                repr(key)
                for key, value in list(entries.items())
                if id(value) in addresses
                and not (isinstance(key, str) and key.isdigit())
            }
    return sorted(keys), holders


@functools.cache
def _compile_sum(target: Any) -> modules.Function:
    return modules.compile(_SUM, target)["main"]


def sum_over_ranks(
    ranks: Ranks,
    values: Array,
    label: Label,
    timeout: float | None,
    target: str | None = None,
) -> Array:
    """`values` are float64, along one axis."""
    target = target or ("cuda" if getattr(values, "is_cuda", False) else "cpu")
    return _compile_sum(target)._run((values, ranks), None, timeout, label)
