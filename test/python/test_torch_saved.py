"""What the norms save for the backward pass."""

import gc
import weakref

import norm_mlir.torch.functional as N
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch_forms import FORMS, run_plainly, watch
from torch_support import randn

IMAGES = (2, 4, 5, 4)
RUNNING = randn(4, seed=5), randn(4, seed=6).abs()
NORMS = {
    "batch": lambda f, x, w, b, **k: f.batch_norm(x, None, None, w, b, True, **k),
    "inference": lambda f, x, w, b, **k: f.batch_norm(x, *RUNNING, w, b, **k),
    "group": lambda f, x, w, b, **k: f.group_norm(x, 2, w, b, **k),
    "layer": lambda f, x, w, b, **k: f.layer_norm(x, (4,), w, b, **k),
    "rms": lambda f, x, w, b, **k: f.rms_norm(x, (4,), w, **k),
}
each_norm = pytest.mark.parametrize("norm", NORMS.values(), ids=list(NORMS))
each_route = pytest.mark.parametrize("uses_ops", [False, True], ids=["plain", "ops"])


def make_inputs():
    shapes = (IMAGES, (4,), (4,), IMAGES)
    return [randn(*s, seed=seed).requires_grad_() for seed, s in enumerate(shapes)]


def end_block(library, norm, x, weight, bias, residual):
    if library is N:
        return norm(N, x, weight, bias, residual=residual, activation="relu")
    return (norm(F, x, weight, bias) + residual).relu()


def find_saved(function):
    """The result, and the bytes of each distinct storage by its address."""
    sizes = {}

    def note(tensor):
        storage = tensor.untyped_storage()
        sizes[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        return function(), sizes


@each_norm
@each_route
@pytest.mark.parametrize("convolves", [False, True])
def test_a_residual_and_relu_save_no_more_than_pytorch(norm, uses_ops, convolves):
    inputs, filters = make_inputs(), randn(4, 4, 3, 3).requires_grad_()
    x, _, bias, residual = inputs

    def run(library):
        y = end_block(library, norm, *inputs)
        return y, F.conv2d(y, filters) if convolves else y

    with watch(uses_ops):
        (y, _), saved = find_saved(lambda: run(N))
    assert sum(saved.values()) <= sum(find_saved(lambda: run(F))[1].values())
    large = {address for address, size in saved.items() if size == x.nbytes}
    assert large == {x.data_ptr(), y.data_ptr()}
    assert not {bias.data_ptr(), residual.data_ptr()} & saved.keys()


@each_norm
@each_route
def test_the_residual_and_the_bias_may_change_but_y_may_not(norm, uses_ops):
    inputs = make_inputs()
    wrt = inputs[:2] + inputs[3:]
    wanted = torch.autograd.grad(end_block(F, norm, *inputs).sin().sum(), wrt)
    x, weight, bias, residual = (each.clone() for each in inputs)
    with watch(uses_ops):
        y = end_block(N, norm, x, weight, bias, residual)
    bias.zero_()
    residual.zero_()
    assert_close(torch.autograd.grad(y.sin().sum(), wrt, retain_graph=True), wanted)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.mul_(2).sum().backward()


@each_route
def test_a_frozen_branch_saves_only_y(uses_ops):
    *frozen, residual = make_inputs()
    frozen = [each.detach() for each in frozen]

    def run(library):
        return run_plainly(
            lambda r: end_block(library, NORMS["inference"], *frozen, r), [residual]
        )

    with watch(uses_ops):
        results, saved = find_saved(lambda: run(N))
    assert_close(results, run(F))
    assert [size for size in saved.values() if size > RUNNING[0].nbytes] == [
        residual.nbytes
    ]


@each_route
def test_relu_alone_saves_x_and_not_y(uses_ops):
    x, weight, bias, _ = make_inputs()
    with watch(uses_ops):
        _, saved = find_saved(
            lambda: N.group_norm(x, 2, weight, bias, activation="relu")
        )
    assert [address for address, n in saved.items() if n == x.nbytes] == [x.data_ptr()]


@each_route
@pytest.mark.parametrize("name", ["add_layer_norm", "add_rms_norm"])
def test_an_add_saves_the_sum_and_neither_term(name, uses_ops):
    inputs = FORMS[name].make_inputs()
    with watch(uses_ops):
        (_, total), saved = find_saved(lambda: FORMS[name].ours(*inputs))
    large = [address for address, size in saved.items() if size == total.nbytes]
    assert large == [total.data_ptr()]


@pytest.mark.parametrize("uses_ops", [False, True], ids=["plain", "ops"])
def test_saved_results_need_no_garbage_collection(uses_ops):
    class Subclass(torch.Tensor):
        pass

    form = FORMS["add with all options"]
    inputs = form.make_inputs()
    inputs = [each.as_subclass(Subclass) if uses_ops else each for each in inputs]
    # A first call imports and compiles, which makes cycles of its own.
    form.ours(*inputs)
    gc.disable()
    try:
        storages = [weakref.ref(each.untyped_storage()) for each in form.ours(*inputs)]
        assert [each() for each in storages] == [None, None]
    finally:
        gc.enable()
