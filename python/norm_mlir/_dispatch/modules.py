"""Programs that the caller writes in MLIR."""

import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from . import checks, forks
from .arrays import DTYPES, Array, NumPyView, View, dense, view
from .devices import TARGETS, Target, choose_target, open_device
from .kernels import get_settings
from .ranks import Label, Ranks, check_timeout, find_ranks

# NormValueKind.
_TENSOR, _SCALAR, _COMMUNICATOR = range(3)
_ELEMENTS = list(DTYPES)


class Stage(NamedTuple):
    """The whole program at one point of its compilation."""

    name: str
    """One of "input", the pass that has just run, "device-llvm" and "host-llvm"."""
    ir: str


class Module:
    """A compiled program, from `compile`.

    Each public function is an attribute, and an item for names that are taken or that
    Python cannot spell: `module.main(x)` is `module["main"](x)`. Iterating gives the
    names.
    """

    def __init__(
        self, source: bytes, target: str, chip: str | None, schedule: str | None
    ) -> None:
        self._source, self._target = source, target
        self._chip, self._schedule = chip, schedule
        self._lock = threading.Lock()
        self._loaded: dict[_core.Device | None, list[_core.Function]] = {}
        with forks.postponed():
            try:
                device = open_device(target, None, chip)
            except RuntimeError:
                # The code can be read without a GPU. A call will report the error.
                device = None
            self._module = _core.compile(source, target, device, chip, schedule)
        functions = self._loaded[device] = self._module.functions()
        self._functions = {
            function.name: Function(self, number, function)
            for number, function in enumerate(functions)
        }

    @property
    def ptx(self) -> str:
        """The GPU kernels. The target "cpu" has none, and so lacks this attribute."""
        if self._target == "cpu":
            raise AttributeError
        return self._module.ptx()

    def stages(self) -> list[Stage]:
        """Compiles the program again, and returns its IR after every step."""
        with forks.postponed():
            return [Stage(*stage) for stage in self._module.stages()]

    def schedules(self) -> list[list[str]]:
        """Each fusion's schedules, of which a call takes the first that it can."""
        ir = next(ir for name, ir in self.stages() if name.endswith("-schedules"))
        return [
            re.findall(r"#norm_kernel\.\w*schedule<.*?>", listed)
            for listed in re.findall(r" schedules \[(.*?)\]", ir)
        ]

    def __getitem__(self, name: str) -> "Function":
        return self._functions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __getattr__(self, name: str) -> "Function":
        # Python drops the property's own error, and asks here.
        if name == "ptx":
            raise AttributeError(
                "the target 'cpu' has no PTX; compile for 'cuda' or 'cuda-sim'"
            )
        functions: dict[str, Function] = vars(self).get("_functions", {})
        if name not in functions:
            raise AttributeError(
                f"the module has no public function {name!r}, only {list(functions)}"
            )
        return functions[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._functions]

    def __repr__(self) -> str:
        return f"<Module for {self._target} with {', '.join(self._functions)}>"

    def _load(self, gpu: int | None) -> list[_core.Function]:
        """Code is linked for one device, so each GPU needs its own."""
        device = open_device(self._target, gpu, self._chip)
        if device in self._loaded:
            return self._loaded[device]
        with forks.postponed(), self._lock:
            if device not in self._loaded:
                self._loaded[device] = _core.compile(
                    self._source, self._target, device, self._chip, self._schedule
                ).functions()
            return self._loaded[device]


class Function:
    """A public function of a `Module`."""

    def __init__(self, module: Module, number: int, function: _core.Function) -> None:
        self._module, self._number, self._name = module, number, function.name
        self._arguments = function.arguments
        self._result_dtypes = [_ELEMENTS[dtype] for _, dtype, _ in function.results]

    def __call__(
        self, *arguments: Any, world: Any = None, timeout: float | None = None
    ) -> Any:
        """Returns the one result, or a tuple if there are more or none.

        Results are row-major, and of the kind of the first array.

        Args:
            arguments: An array for each tensor, a number for each scalar, and an
                mpi4py communicator or a process group for each `!norm.communicator`.
            world: The communicator that `norm.world` gives; a single rank by default.
            timeout: The seconds to wait for other ranks, as in `sync_batch_norm`.
        """
        return self._run(arguments, world, timeout, Label())

    def _run(
        self, arguments: tuple[Any, ...], world: Any, timeout: object, label: Label
    ) -> Any:
        """A call whose collectives carry `label`."""
        if len(arguments) != len(self._arguments):
            raise TypeError(
                f"{self._name} takes {len(self._arguments)} arguments, "
                f"but was given {len(arguments)}"
            )
        seconds = check_timeout(timeout)
        tensors: dict[str, View] = {}
        inputs: list[View | Ranks] = []
        for number, (kind, element, shape) in enumerate(self._arguments):
            name, value = f"argument {number} of {self._name}", arguments[number]
            if kind == _COMMUNICATOR:
                inputs.append(find_ranks(name, value))
            elif kind == _SCALAR:
                inputs.append(_view_scalar(name, value, _ELEMENTS[element]))
            else:
                tensors[name] = _view_tensor(name, value, _ELEMENTS[element], shape)
                inputs.append(tensors[name])
        world_ranks = None if world is None else find_ranks("world", world)
        if tensors:
            choose_target(self._module._target, tensors)
        first = next(iter(tensors.values()), None) or NumPyView(np.empty(0))
        function = self._module._load(first.gpu)[self._number]

        with ExitStack() as stack:

            def join(ranks: Ranks) -> _core.Communicator:
                return stack.enter_context(ranks.use(seconds, label))

            addresses = [
                (each if isinstance(each, View) else join(each)).address
                for each in inputs
            ]
            shapes = [
                each.form.shape if isinstance(each, View) else () for each in inputs
            ]
            call = _core.Call(function, shapes, [], addresses)
            outputs = [
                first.allocate(dense(dtype, tuple(shape)))
                for dtype, shape in zip(
                    self._result_dtypes, call.result_shapes, strict=True
                )
            ]
            addresses += [each.address for each in outputs]
            first.run(call, addresses, join(world_ranks) if world_ranks else None)
        results = tuple(each.array for each in outputs)
        return results[0] if len(results) == 1 else results


def _view_tensor(name: str, value: Array, dtype: str, sizes: list[int]) -> View:
    tensor = view(name, value)
    given, shape, _ = tensor.form
    if given != dtype:
        raise TypeError(f"{name} has dtype {given}, but must have dtype {dtype}")
    if len(shape) != len(sizes) or any(
        size not in (-1, actual) for size, actual in zip(sizes, shape, strict=True)
    ):
        expected = str(tuple(sizes)).replace("-1", "any")
        raise ValueError(f"{name} has shape {shape}, but must have shape {expected}")
    return tensor.with_layout(dense(dtype, shape).strides)


def _view_scalar(name: str, value: Any, dtype: str) -> View:
    if "float" in dtype:
        return NumPyView(np.array(checks.real(name, value), DTYPES[dtype]))
    is_truth = isinstance(value, bool | np.bool_)
    number = int(value) if is_truth else checks.integer(name, value)
    limit = 2 ** (8 * DTYPES[dtype].itemsize - 1)
    if number not in (range(2) if dtype == "bool" else range(-limit, limit)):
        raise ValueError(f"{name} is {number}, which does not fit in {dtype}")
    return NumPyView(np.array(number, DTYPES[dtype]))


def compile(
    source: str | bytes,
    target: Target = "cpu",
    *,
    chip: str | None = None,
    schedule: str | None = None,
) -> Module:
    """Compiles the public functions of a program in MLIR text or bytecode.

    Args:
        target: "cpu", "cuda" or "cuda-sim". Compiling needs no GPU.
        chip: "sm_75" to "sm_120", or a description such as
            "sm_90:multiprocessors=114". The default is the GPU present, or "sm_90".
        schedule: The kind of schedule to prefer, such as "split". This and `chip`
            override what `configure` has set.

    Raises:
        ValueError: The program is invalid. The message has the line and column.

    >>> module = compile('''
    ... func.func @main(%x: tensor<?x2xf32>) -> tensor<2xf32> {
    ...   %y, %mean, %var, %count = norm.batch_norm %x : tensor<?x2xf32>
    ...   return %mean : tensor<2xf32>
    ... }''', target="cuda-sim")
    >>> module.main(np.array([[1, 10], [3, 50]], np.float32))
    array([ 2., 30.], dtype=float32)
    >>> ".target sm_90" in module.ptx
    True
    >>> [stage.name for stage in module.stages()][-2:]
    ['device-llvm', 'host-llvm']
    """
    if not isinstance(source, str | bytes):
        raise TypeError(f"source must be str or bytes, not {type(source).__name__}")
    if isinstance(source, str) and re.fullmatch(r".*\.mlir(bc)?", source):
        raise ValueError(
            f"source is the file name {source!r}; pass the file's contents"
        )
    checks.choice("target", target, TARGETS)
    checks.optional_string("chip", chip)
    checks.optional_string("schedule", schedule)
    encoded = source.encode() if isinstance(source, str) else source
    set_chip, set_schedule = get_settings().restrict(target)
    return Module(
        encoded,
        target,
        set_chip if chip is None else chip,
        set_schedule if schedule is None else schedule,
    )
