"""Runs one op on a target or through stock MLIR, and holds it to the contract."""

from collections.abc import Sequence
from typing import Any

import harness
import numpy as np
import stock
from layers import TYPES
from norm_mlir.testing import contract
from norm_mlir.testing.contract import Array

# Besides the targets, --convert-norm-to-linalg and then the stock tools.
PLACES = (*harness.TARGETS, "linalg")

_NAMES = {**{v: k for k, v in TYPES.items()}, "bool": "i1", "int64": "i64"}
# The clauses that have a fixed place, in their order.
_REQUIRED = ("groups", "mean", "variance", "mean_square", "count")


def _tensor(sizes: Sequence[int | str], dtype: np.dtype[Any]) -> str:
    return f"tensor<{''.join(f'{n}x' for n in sizes)}{_NAMES[dtype.name]}>"


def write(
    op: str,
    data: Sequence[Array],
    clauses: dict[str, Any],
    expected: Sequence[contract.Expected],
    dynamic: bool,
) -> tuple[str, list[Array]]:
    """The program and its inputs. With `dynamic`, it knows none of their sizes."""
    inputs: list[Array] = []

    def type_of(a: Array, dtype: np.dtype[Any]) -> str:
        return _tensor(["?"] * a.ndim if dynamic else a.shape, dtype)

    def take(a: Array) -> str:
        inputs.append(a)
        return f"%in{len(inputs) - 1}"

    words = [f"norm.{op}", ", ".join(map(take, data))]
    words += ["over %world"] * op.startswith("sync")
    for name in sorted(clauses, key=lambda n: (*_REQUIRED, n).index(n)):
        value = clauses[name]
        if isinstance(value, np.ndarray):
            words.append(f"{name}({take(value)} : {type_of(value, value.dtype)})")
        elif isinstance(value, bool):
            words += [name] * value
        elif isinstance(value, float):
            words.append(f"{name}({value:.17e})")
        else:
            words.append(f"{name}({', '.join(value) if name == 'wrt' else value})")

    results = [type_of(e.value, e.dtype) for e in expected]
    if op == "group_norm":
        results[1:] = [
            _tensor(
                ["?" if dynamic else len(data[0]), clauses["groups"]], expected[1].dtype
            )
        ] * 2
    if op == "batch_norm_fisher" and clauses.get("feature_axes") == []:
        results = [_tensor(expected[0].value.shape, expected[0].dtype)]
    arguments = [f"%in{i}: {type_of(a, a.dtype)}" for i, a in enumerate(inputs)]
    returned = ", ".join(f"%r#{i}" for i in range(len(results)))
    program = f"""
    func.func @main({", ".join(arguments)}) -> ({", ".join(results)}) {{
      {"%world = norm.world" * op.startswith("sync")}
      %r:{len(results)} = {" ".join(words)} : {type_of(data[0], data[0].dtype)}
      return {returned} : {", ".join(results)}
    }}"""
    return program, inputs


def check(
    place: str,
    op: str,
    *data: Array,
    dynamic: bool = False,
    passes: Sequence[str] = (),
    lowering: str = "--convert-norm-to-linalg",
    **clauses: Any,
) -> list[Array]:
    """Runs `op` on its `data` and returns the results.

    `lowering` and then the stock `passes` are what the place "linalg" runs.
    """
    expected = getattr(contract, "total" if op == "sum" else op)(*data, **clauses)
    program, inputs = write(op, data, clauses, expected, dynamic)
    if place == "linalg":
        lowered = harness.command("norm-opt", lowering, stdin=program)
        assert lowered.returncode == 0, lowered.stderr
        kinds = [(e.dtype, e.value.ndim) for e in expected]
        actual = stock.run(lowered.stdout, inputs, kinds, passes)
    else:
        # The interpreter is a second opinion, but a slow one.
        small = data[0].size < 500_000
        actual = harness.run(program, inputs, place, check=small).outputs
    contract.check(expected, actual)
    return actual


def save(op: str, x: Array, **clauses: Any) -> dict[str, Array]:
    """The statistics that the forward `op` would save for its gradient."""
    names = ["mean_square"] if op == "rms_norm" else ["mean", "variance"]
    statistics = getattr(contract, op)(x, **clauses)[1:]
    return {
        n: np.asarray(e.value, e.dtype) for n, e in zip(names, statistics, strict=False)
    }


def check_grad(
    place: str, op: str, dy: Array, x: Array, *, dynamic: bool = False, **clauses: Any
) -> list[Array]:
    """Runs the gradient of the forward `op`, with the statistics of `x`."""
    given: dict[str, Any] = save(op.removesuffix("_inference"), x, **clauses)
    return check(place, f"{op}_grad", dy, x, dynamic=dynamic, **given, **clauses)
