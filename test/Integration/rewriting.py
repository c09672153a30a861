"""Rewrites programs with norm-opt, and runs what it gives."""

import re

import harness
import numpy as np
import stock


def opt(program, *passes):
    done = harness.command("norm-opt", *passes, stdin=program)
    assert done.returncode == 0, f"{done.stderr}\n{program}"
    return done.stdout


def norm_ops(program):
    return tuple(re.findall(r"= norm\.(\w+)", program))


def normal(shape, dtype=np.float32, mean=0.0, std=1.0, seed=0):
    return np.asarray(np.random.default_rng(seed).normal(mean, std, shape), dtype)


def tensor(array, dynamic=()):
    """The type of `array`, with the sizes of the `dynamic` axes left out."""
    sizes = ["?" if axis in dynamic else n for axis, n in enumerate(array.shape)]
    bits = 1 if array.dtype == bool else 8 * array.itemsize
    element = f"{'f' if array.dtype.kind == 'f' else 'i'}{bits}"
    return f"tensor<{''.join(f'{n}x' for n in sizes)}{element}>"


def run_stock(program, inputs):
    """Runs @main as upstream's naive loops, whatever norm ops it has."""
    returned = re.search(r"@main\(.*\) -> (.*) \{", opt(program))[1]
    results = [
        (np.dtype(f"{kind}{int(bits) // 8}"), sizes.count("x"))
        for sizes, kind, bits in re.findall(r"<([\d?x]*)([fi])(\d+)>", returned)
    ]
    return stock.run(opt(program, "--convert-norm-to-linalg"), inputs, results)


def assert_close(actual, expected, units=64):
    """Compares results, in units in the last place of each one's largest value."""
    for a, e in zip(actual, expected, strict=True):
        assert a.shape == e.shape
        if e.dtype.kind == "f":
            bound = units * np.finfo(e.dtype).eps * np.abs(e).max(initial=0)
            np.testing.assert_allclose(a, e, rtol=0, atol=bound, equal_nan=False)
        else:
            np.testing.assert_array_equal(a, e)
