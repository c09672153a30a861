"""--norm-fold-into-weights and --norm-split-training keep a program's results."""

import harness
import numpy as np
import pytest
from rewriting import assert_close, norm_ops, normal, opt, run_stock, tensor

FOLD = "--norm-fold-into-weights"
UNCHECKED = f"{FOLD}=allow-unchecked"

# The op, the shapes of x, the weights and the result, and the feature axes.
PRODUCTS = {
    "nchw": ("conv_2d_nchw_fchw", (2, 3, 5, 5), (4, 3, 2, 2), (2, 4, 4, 4), [1]),
    "nhwc": ("conv_2d_nhwc_hwcf", (2, 5, 5, 3), (2, 2, 3, 4), (2, 4, 4, 4), [3]),
    "1d": ("conv_1d_ncw_fcw", (1, 3, 5), (4, 3, 2), (1, 4, 4), [1]),
    "grouped": (
        "conv_2d_ngchw_fgchw",
        (2, 2, 3, 4, 4),
        (3, 2, 3, 2, 2),
        (2, 2, 3, 3, 3),
        [1, 2],
    ),
    "depthwise": (
        "depthwise_conv_2d_nhwc_hwcm",
        (2, 4, 4, 3),
        (2, 2, 3, 2),
        (2, 3, 3, 3, 2),
        [3, 4],
    ),
    "matmul": ("matmul", (4, 4), (4, 4), (4, 4), [1]),
    "batch matmul": ("batch_matmul", (2, 3, 4), (2, 4, 5), (2, 3, 5), [2]),
}


def layer(op, x, w, out, axes, /, *, dtype=np.float32, constant=True, tail="", **given):
    """A product with an offset, and a norm. Returns the program and its inputs."""
    features = [out[axis] for axis in axes]
    arrays = {
        "x": normal(x, dtype),
        "w": normal(w, dtype, seed=1),
        "offset": normal(features, dtype, seed=2),
        "mean": normal(features, seed=3),
        "variance": 0.5 + abs(normal(features, seed=4)),
        "scale": normal(features, seed=5),
        "bias": normal(features, seed=6),
    }
    for name, value in given.items():
        arrays[name][...] = value
    types = {name: tensor(array) for name, array in arrays.items()}
    passed = ["x"] if constant else list(arrays)
    constants = "\n".join(
        f'%{name} = arith.constant dense<"0x{array.tobytes().hex()}"> : {types[name]}'
        for name, array in arrays.items()
        if name not in passed
    )
    y = tensor(np.empty(out, dtype))
    clauses = " ".join(f"{n}(%{n} : {types[n]})" for n in list(arrays)[3:])
    product = f"""linalg.{op} ins(%x, %w : {types["x"]}, {types["w"]})
        outs(%init : {y}) -> {y}"""
    tail = tail.format(y=y, product=product, **types) or f"return %y, %y : {y}, {y}"
    program = f"""
    func.func @main({", ".join(f"%{n}: {types[n]}" for n in passed)}) -> ({y}, {y}) {{
      {constants}
      %empty = tensor.empty() : {y}
      %init = linalg.broadcast ins(%offset : {types["offset"]}) outs(%empty : {y})
          dimensions = {[axis for axis in range(len(out)) if axis not in axes]}
      %sum = {product}
      %y = norm.batch_norm_inference %sum {clauses} feature_axes({axes}) : {y}
      {tail}
    }}"""
    return program, [arrays[name] for name in passed]


def check_folds(program, inputs, *passes):
    folded = opt(program, *passes)
    assert norm_ops(folded) == ()
    assert_close(run_stock(folded, inputs), run_stock(program, inputs), units=8)
    return folded


def check_stays(program, fold=FOLD):
    assert opt(program, fold) == opt(program)


@pytest.mark.parametrize("name", PRODUCTS)
def test_constants_leave_only_the_product(name):
    folded = check_folds(*layer(*PRODUCTS[name]), FOLD)
    assert "linalg.generic" not in folded


@pytest.mark.parametrize("name", ["nchw", "grouped", "matmul"])
def test_generic_products_of_arguments(name):
    program, inputs = layer(*PRODUCTS[name], constant=False)
    check_stays(program)
    check_folds(program, inputs, "--linalg-generalize-named-ops", UNCHECKED)


def test_dynamic_sizes():
    program, inputs = layer("matmul", (5, 7), (7, 9), (5, 9), [1], constant=False)
    for size in "579":
        program = program.replace(f"{size}x", "?x")
    sizes = """%c0 = arith.constant 0 : index
      %rows = tensor.dim %x, %c0 : tensor<?x?xf32>
      %columns = tensor.dim %mean, %c0 : tensor<?xf32>
      %empty = tensor.empty(%rows, %columns)"""
    check_folds(program.replace("%empty = tensor.empty()", sizes), inputs, UNCHECKED)


def test_weights_that_two_norms_share():
    tail = """%again = {product}
      %z = norm.batch_norm_inference %again mean(%bias : {bias})
          variance(%variance : {variance}) epsilon(1.0) epsilon_mode(max) : {y}
      return %y, %z : {y}, {y}"""
    check_folds(*layer(*PRODUCTS["nchw"], tail=tail), FOLD)


def test_a_product_with_another_reader_stays():
    check_stays(layer(*PRODUCTS["nchw"], tail="return %y, %sum : {y}, {y}")[0])


@pytest.mark.parametrize("axes", [[0], [2], [1, 2]], ids=str)
def test_a_norm_over_other_axes_stays(axes):
    program, _ = layer(*PRODUCTS["nchw"][:-1], axes)
    check_stays(program, UNCHECKED)


def test_features_along_rows_fold_into_the_left_factor():
    check_folds(*layer(*PRODUCTS["matmul"][:-1], [0], constant=False), UNCHECKED)


def test_a_large_mean_stays():
    given = {"w": np.eye(4), "offset": 0, "mean": 1e15, "variance": 0, "bias": 0.3}
    program, inputs = layer(*PRODUCTS["matmul"], **given)
    inputs[0][...] = 1e15
    assert (run_stock(opt(program, UNCHECKED), inputs)[0] == np.float32(0.3)).all()


def test_a_large_mean_that_the_offset_explains_folds():
    program, inputs = layer(*PRODUCTS["matmul"], offset=1e6, mean=1e6)
    without, _ = layer(*PRODUCTS["matmul"], offset=0, mean=0)
    folded = opt(program, FOLD)
    assert norm_ops(folded) == ()
    assert_close(run_stock(folded, inputs), run_stock(without, inputs), units=8)


@pytest.mark.parametrize(
    "given",
    [
        {"w": 1000, "variance": 0, "scale": 1, "mean": 0, "offset": 0},
        {"w": 0.01, "variance": 1e8},
        {"scale": 1e-7},
        {"variance": -1},
        {"mean": np.nan},
    ],
    ids=["overflow", "underflow", "tiny scale", "negative variance", "NaN"],
)
def test_weights_that_would_leave_their_range_stay(given):
    check_stays(layer(*PRODUCTS["matmul"], dtype=np.float16, **given)[0])


def test_half_weights_fold():
    check_folds(*layer(*PRODUCTS["nhwc"], dtype=np.float16), FOLD)


@pytest.mark.parametrize("ranks", [1, 2])
def test_split_training(ranks):
    op = "batch_norm %x" if ranks == 1 else "sync_batch_norm %x over %comm"
    program = f"""
    !x = tensor<?x9x6xf32>
    !c = tensor<6xf32>
    func.func @main(%x: !x, %g: !c, %keep: tensor<?x9xi1>)
        -> (!x, !c, !c, tensor<i64>) {{
      %comm = norm.world
      %r:4 = norm.{op} feature_axes([2]) scale(%g : !c) bias(%g : !c)
          mask(%keep : tensor<?x9xi1>) epsilon(1.0) epsilon_mode(max) : !x
      return %r#0, %r#1, %r#2, %r#3 : !x, !c, !c, tensor<i64>
    }}"""
    split = opt(program, "--norm-split-training")
    collective = ("all_reduce",) * (ranks - 1)
    assert norm_ops(split) == ("world", "moments", *collective, "batch_norm_inference")

    inputs = []
    for rank in range(ranks):
        keep = normal((3 + rank, 9), seed=rank) > 0
        x = np.where(keep[..., None], normal((3 + rank, 9, 6), mean=rank), np.nan)
        inputs.append([x, normal(6), keep])
    for actual, expected in zip(
        harness.run_on_ranks(split, inputs, check=False),
        harness.run_on_ranks(program, inputs),
        strict=True,
    ):
        assert_close(actual.outputs, expected.outputs, units=8)
