"""Finds all that a layer's `forward` can read, without running it.

One trace stands for many calls only if `forward` changes nothing, and if each value
that could steer it is still the same. So this reads the bytecode of `forward`, and of
whatever that may call. It errs on the safe side: a name anywhere in the code counts as
read on every object in reach, and anything unknown is refused.
"""

import builtins
import dis
import enum
import functools
import itertools
import math
import operator
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ._classes import Derived, is_observed
from ._steps import Mismatch

_ATOMS = (
    type(None), type(...), int, float, str, bytes, slice, range, enum.Enum, torch.Size,
    torch.dtype, torch.device, torch.memory_format,
)  # fmt: skip
_BUILTINS = (
    "abs all any bool enumerate float int isinstance len list max min pow range "
    "reversed round slice sorted str sum super tuple zip"
)
# What these give depends on their arguments alone, or on what a plan is found by.
_TRUSTED = (
    *[getattr(builtins, name) for name in _BUILTINS.split()],
    *filter(callable, vars(math).values()),
    *[
        each
        for name, each in vars(torch).items()
        if name.startswith(("is_", "get_")) and "autocast" in name
    ],
    Tensor, torch.Size, torch._assert, torch.autocast, torch.compiler.is_compiling,
    torch.finfo, torch.is_tensor, torch.jit.is_scripting, torch.jit.is_tracing,
    warnings.warn,
)  # fmt: skip
# A trace sees each call of these modules' functions.
_TRACED = (torch._C._VariableFunctions, torch._C._nn, torch._C._linalg)
_TRACED_BY_NAME = ("torch.functional", "torch.nn.functional")

_WRITES = frozenset(
    f"{verb}_{what}"
    for verb in ("STORE", "DELETE")
    for what in ("ATTR", "GLOBAL", "SLICE", "SUBSCR")
)
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
_READ_ONLY = frozenset(["copy", "count", "get", "index", "items", "keys", "values"])
# No expression calls these. Any other special method may run without being named.
_NEVER_CALLED = frozenset(
    f"__{name}__"
    for name in (
        "copy", "deepcopy", "delattr", "dir", "getstate", "init", "post_init", "reduce",
        "reduce_ex", "replace", "repr", "setattr", "setstate", "annotate_func",
    )
)  # fmt: skip
# Through these, code could reach values by other names, or tell a fake tensor.
_INTERNAL = frozenset([
    "__class__", "__dict__", "__getattr__", "__getattribute__", "__globals__",
    "_buffers", "_parameters",
])  # fmt: skip
_STORES = ("_parameters", "_buffers", "_modules")
_OF_TENSORS = frozenset(dir(Tensor))
# Reloading a module in IPython replaces these within each function.
_PARTS = [*map(operator.attrgetter, ("__code__", "__defaults__", "__kwdefaults__"))]
_NATIVE_METHODS = type(object.__init__), type(list.append)
_MAX_VALUES = 1000


class _Code(NamedTuple):
    paths: tuple[tuple[str, ...], ...]
    """Each starts with a global or a variable of a closure. Attributes follow."""
    attributes: tuple[str, ...]
    imports: tuple[str, ...]
    catches: bool


def _list_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG")
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _list_instructions(each)


@functools.lru_cache(1024)
def _scan(code: CodeType) -> _Code:
    paths: list[list[str]] = []
    attributes, imports, path, catches = [], [], None, False
    instructions = list(_list_instructions(code))
    for place, each in enumerate(instructions):
        op, name = each.opname, each.argval
        catches |= op == "PUSH_EXC_INFO"
        is_free = op.endswith("_DEREF") and name in code.co_freevars
        if op in _WRITES or (is_free and op != "LOAD_DEREF"):
            what = "an item" if name is None else name
            raise Mismatch(f"it assigns to {what}")
        if op in _ATTRIBUTES:
            attributes.append(name)
            if path and not each.is_jump_target:
                path.append(name)
                continue
        path = None
        if op == "LOAD_GLOBAL" or is_free:
            paths.append(path := [name])
        elif op == "IMPORT_NAME":
            # Its level and its list of names are loaded just before.
            if instructions[place - 2].argval:
                raise Mismatch("it imports from its own package")
            imports.append(name)
    unique = tuple(dict.fromkeys(map(tuple, paths)))
    return _Code(unique, tuple(attributes), tuple(imports), catches)


def _is_trusted(value: Any) -> bool:
    if isinstance(value, type) and issubclass(value, BaseException):
        return True
    if any(value is each for each in _TRUSTED):
        return True
    if isinstance(value, FunctionType):
        home = value.__globals__.get("__name__")
        return home in _TRACED_BY_NAME and "torch_function" not in value.__name__
    name = getattr(value, "__name__", None) if type(value) is type(len) else None
    return bool(name) and any(getattr(m, str(name), None) is value for m in _TRACED)


def _holds(copy: Any, container: Any) -> bool:
    """Whether the two have the same objects in the same order."""
    # A set's copy may have another order.
    if isinstance(copy, set):
        return bool(copy == container)
    pairs = (copy.values(), container.values()) if isinstance(copy, dict) else ((), ())
    return len(copy) == len(container) and all(
        map(operator.is_, itertools.chain(copy, pairs[0]), (*container, *pairs[1]))
    )


class Reads:
    """What `forward` can read of a layer as it is now, and of its surroundings."""

    def __init__(self, layer: nn.Module, original: type) -> None:
        self.names: dict[str, None] = {}
        """The attributes that the code mentions."""
        self.functions: set[str] = set()
        """The names of PyTorch's and Python's functions that it mentions."""
        self.problem: str | None = None
        """Why no trace can stand for `forward`, if so."""
        self._layer = layer
        self._checks: list[tuple[Callable[[Any], Any], Any, Any]] = []
        self._places: list[tuple[dict[str, Any], str]] = []
        self._values: list[Any] = []
        self._seen: dict[int, tuple[int, Any]] = {}
        self._owners: list[tuple[Any, set[str]]] = []
        self._absent: list[tuple[Mapping[str, Any], str]] = []
        self._containers: list[Any] = []
        self._catches = False
        try:
            self._visit(layer, "the layer")
            forward = self._check(functools.partial(getattr, original), "forward")
            self._visit(forward, "forward")
            self._follow_names()
            # Only code that catches errors can tell that an attribute is missing.
            for place, name in self._absent if self._catches else ():
                self._read(place, name)
        except Mismatch as mismatch:
            self.problem = str(mismatch)
        self._getters, self._keys, self._expected = zip(*self._checks, strict=True)
        self.signature = tuple(self._values)
        """Is equal for layers that compute the same of their tensors."""

    def are_current(self) -> bool:
        found = map(operator.call, self._getters, self._keys)
        return all(map(operator.is_, found, self._expected))

    def get_tensors(self) -> list[Any]:
        """Tools swap these freely, so only their places are fixed."""
        return [place.get(name) for place, name in self._places]

    @contextmanager
    def refusing_changes(self) -> Iterator[None]:
        """Undoes what a trace does by `self.float()`, or by `+=` on a list's alias."""
        pairs = [(each.copy(), each) for each in self._containers]
        try:
            yield
        finally:
            changed = [pair for pair in pairs if not _holds(*pair)]
            for before, container in changed:
                container.clear()
                (container.extend if type(before) is list else container.update)(before)
        if changed or not self.are_current():
            raise Mismatch("it changes its own state")

    def _check(self, getter: Callable[[Any], Any], key: Any) -> Any:
        self._checks.append((getter, key, value := getter(key)))
        return value

    def _read(self, place: Mapping[str, Any], name: str) -> None:
        if name not in place:
            self._check(place.__contains__, name)
            return
        self._values.append(name)
        if isinstance(place[name], Tensor) and isinstance(place, dict):
            self._values.append(Tensor)
            self._places.append((place, name))
        else:
            self._visit(self._check(place.get, name), name)

    def _visit(self, value: Any, label: str) -> None:
        if len(self._values) > _MAX_VALUES:
            raise Mismatch("it may read too many values to check on each call")
        if isinstance(value, _ATOMS):
            self._values.append((type(value), repr(value)))
        elif type(value) in (tuple, frozenset):
            self._visit_items(value, label)
        elif _is_trusted(value):
            self._values.append(value)
            self.functions.add(value.__name__)
        elif id(value) in self._seen:
            self._values.append(self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self._visit_object(value, label)

    def _visit_items(self, items: Any, label: str) -> None:
        self._values.append((type(items), len(items)))
        for each in items.items() if isinstance(items, dict) else items:
            self._visit(each, label)

    def _visit_object(self, value: Any, label: str) -> None:
        kind = type(value)
        if kind is FunctionType:
            self._visit_function(value)
        elif kind is MethodType:
            self._visit((value.__func__, value.__self__), label)
        elif kind is staticmethod:
            self._visit(value.__func__, label)
        elif kind is property:
            self._visit(value.fget, label)
        elif kind is functools.partial:
            self._visit((value.func, value.args, value.keywords), label)
        elif kind in (list, set, dict):
            self._check(functools.partial(_holds, value.copy()), value)
            self._visit_items(value, label)
            self._owners.append((value, set()))
            self._containers.append(value)
        elif isinstance(value, type) and issubclass(value, nn.Module):
            # As in `super(Layer, self)` or `nn.LayerNorm.forward(self, x)`.
            if not isinstance(self._layer, value):
                raise Mismatch(f"it uses the class {label}")
            self._values.append(value)
        elif isinstance(value, Tensor | ModuleType | type) or not _is_record(value):
            raise Mismatch(f"it uses {label}, whose effects are unknown")
        else:
            self._visit_instance(value, label)

    def _visit_instance(self, value: Any, label: str) -> None:
        self._check(type, value)
        self._values.append(tuple(_list_classes(value)))
        self._owners.append((value, set()))
        for each in _list_classes(value):
            for name, method in vars(each).items():
                is_special = name.startswith("__") and name not in _NEVER_CALLED
                if is_special and isinstance(method, FunctionType):
                    self.names[name] = None
        if not isinstance(value, nn.Module):
            return
        for store in _STORES:
            self._containers.append(self._check(vars(value).get, store))
        if value is not self._layer:
            self.names["forward"] = None
            if self._check(is_observed, value):
                raise Mismatch(f"its {label} has a hook")

    def _visit_function(self, function: FunctionType) -> None:
        bytecode, *defaults = (self._check(get, function) for get in _PARTS)
        self._values += [function, bytecode]
        code = _scan(bytecode)
        self._catches |= code.catches
        self._owners.append((function, set()))
        self._visit(tuple(defaults), "a default")
        self.names.update(dict.fromkeys(code.attributes))
        for module in code.imports:
            if self._check(sys.modules.__contains__, module):
                raise Mismatch(f"it imports {module}")
        free = function.__code__.co_freevars
        cells = dict(zip(free, function.__closure__ or (), strict=True))
        for path in code.paths:
            if path[0] in cells:
                self._follow_path(self._check(_read_cell, cells[path[0]]), path)
            elif self._check(function.__globals__.__contains__, path[0]):
                self._follow_path(self._check(function.__globals__.get, path[0]), path)
            else:
                self._follow_path(getattr(builtins, path[0], None), path)

    def _follow_path(self, value: Any, path: tuple[str, ...]) -> None:
        length = 1
        while isinstance(value, ModuleType) and length < len(path):
            if path[length] not in vars(value):
                break
            value, length = self._check(vars(value).get, path[length]), length + 1
        self._visit(value, ".".join(path[: length + isinstance(value, ModuleType)]))

    def _follow_names(self) -> None:
        """Each object that is visited may bring more names, and each name objects."""
        while pending := [
            (owner, done, name)
            for owner, done in self._owners
            for name in self.names
            if name not in done
        ]:
            for owner, done, name in pending:
                done.add(name)
                self._follow_name(owner, name)

    def _follow_name(self, owner: Any, name: str) -> None:
        if type(owner) in (list, set, dict):
            if hasattr(owner, name) and name not in _READ_ONLY:
                raise Mismatch(f"it may change a {type(owner).__name__} by {name}")
            return
        if name in _INTERNAL:
            raise Mismatch(f"it uses {name}")
        classes, places = _list_classes(owner), [vars(owner)]
        # norm's `forward`, and what has wrapped the layer's, only call the original.
        if name == "forward":
            classes = [each for each in classes if not issubclass(each, Derived)]
            places = [] if owner is self._layer else places
        if any(name in vars(each) for each in classes):
            places += map(vars, classes)
        if isinstance(owner, nn.Module):
            if (
                name in vars(nn.Module)
                and name != "forward"
                and name not in _OF_TENSORS
            ):
                raise Mismatch(f"it may call a module's {name}")
            places += [vars(owner)[store] for store in _STORES]
        if not any(name in each for each in places):
            self._absent += [(each, name) for each in (*places, *map(vars, classes))]
            return
        for place in places:
            self._read(place, name)


def _read_cell(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _list_classes(value: Any) -> list[type]:
    """Without the bases that norm and PyTorch give to any module."""
    common = [c for c in type(value).__mro__ if Derived in c.__bases__]
    return [c for c in type(value).__mro__ if c not in (*common, *Derived.__mro__)]


def _is_record(value: Any) -> bool:
    """Whether all its state is in `vars`, and all its methods are in Python."""
    return hasattr(value, "__dict__") and all(
        each.__name__ == "SimpleNamespace"
        or not any(isinstance(m, _NATIVE_METHODS) for m in vars(each).values())
        for each in _list_classes(value)
    )
