"""Group, layer and RMS norm under torchrun. The arguments name the checks to run."""

import copy
import functools
import itertools
import pickle
import sys
from unittest import mock

import norm_mlir.torch as ours
import norm_mlir.torch.functional as N
import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from norm_mlir._dispatch.process_groups import Transport
from torch import nn
from torch.testing import assert_close
from torch_forms import along, watch
from torch_support import randn, randomize

TIGHT = {"atol": 1e-10, "rtol": 1e-10}


def list_pieces():
    """The whole length and this rank's part. In the last, rank 0 has nothing."""
    for least in (2, 0):
        sizes = [least + 3 * rank for rank in range(dist.get_world_size())]
        begin = sum(sizes[: dist.get_rank()])
        yield sum(sizes), slice(begin, begin + sizes[dist.get_rank()])


# For each: the shapes, in which None is the split axis; norm's call; and PyTorch's.
FORMS = {
    "group": (
        [(2, 4, None, 3), (4,), (4,)],
        lambda x, w, b, **k: N.group_norm(x, 2, w, b, activation="silu", **k),
        lambda x, w, b: F.silu(F.group_norm(x, 2, w, b)),
    ),
    "layer": (
        [(2, 3, None), (2, 1, None), (None,), (2, 3, None)],
        lambda x, w, b, r, **k: N.layer_norm(
            x, x.shape[2:], w, b, residual=r, activation="relu", **k
        ),
        lambda x, w, b, r: (F.layer_norm(x, x.shape[2:]) * w + b + r).relu(),
    ),
    "rms": (
        [(2, None, 3), (None,)],
        lambda x, w, **k: N.rms_norm(x, w.shape, w, 1e-5, axes=1, **k),
        lambda x, w: along(F.rms_norm, x, (1,)) * w[:, None],
    ),
    "add_layer": (
        [(3, None), (3, None), (None,)],
        lambda x, s, w, **k: torch.mul(*N.add_layer_norm(x, s, w.shape, w, **k)),
        lambda x, s, w: F.layer_norm(x + s, w.shape, w) * (x + s),
    ),
    "add_rms": (
        [(3, None), (3, None), (None,)],
        lambda x, s, w, **k: torch.mul(*N.add_rms_norm(x, s, w.shape, w, **k)),
        lambda x, s, w: F.rms_norm(x + s, w.shape, w) * (x + s),
    ),
}


def cut(tensor, shape, piece):
    return tensor[tuple(piece if size is None else slice(None) for size in shape)]


def differentiate(function, inputs):
    y = function(*inputs)
    return y, torch.autograd.grad(y.sin().sum(), inputs)


def compare(name, run=differentiate, prepare=lambda function: function):
    shapes, split, whole = FORMS[name]
    function = prepare(functools.partial(split, process_group=dist.group.WORLD))
    for length, piece in list_pieces():
        joined = [
            randn(*[n or length for n in shape], seed=seed).requires_grad_()
            for seed, shape in enumerate(shapes)
        ]
        own = [
            cut(each, shape, piece).detach().clone().requires_grad_()
            for each, shape in zip(joined, shapes, strict=True)
        ]
        y, gradients = run(function, own)
        wanted_y, wanted = run(whole, joined)
        assert_close(y, cut(wanted_y, shapes[0], piece), **TIGHT)
        for gradient, total, shape in zip(gradients, wanted, shapes, strict=False):
            # Each rank has its share of the gradient of a parameter that all hold.
            if None not in shape:
                dist.all_reduce(gradient)
            assert_close(gradient, cut(total, shape, piece), **TIGHT)


def plain_and_ops():
    for name, uses_ops in itertools.product(FORMS, [False, True]):

        def run(function, inputs, uses_ops=uses_ops):
            with watch(uses_ops):
                return differentiate(function, inputs)

        compare(name, run)


def formulas():
    def penalize(function, inputs):
        y = function(*inputs)
        (dx,) = torch.autograd.grad(y.sin().sum(), inputs[0], create_graph=True)
        return dx, torch.autograd.grad(dx.square().sum(), inputs)

    def map_twice(function, inputs):
        return torch.vmap(function)(*[torch.stack([a, a.sin()]) for a in inputs])[1], ()

    for name, run in itertools.product(FORMS, [penalize, map_twice]):
        compare(name, run)


def compiled(backend="aot_eager"):
    for name in ("group", "add_rms"):
        torch.compiler.reset()
        compare(name, prepare=torch.compile(fullgraph=True, backend=backend))


def inductor():
    compiled("inductor")


def an_unused_result_is_still_sent():
    """A compiler that dropped rank 0's first call would leave the others waiting."""
    group, is_first = dist.group.WORLD, dist.get_rank() == 0

    @torch.compile(fullgraph=True, backend="aot_eager")
    def run(x):
        y = N.rms_norm(x, (4,), process_group=group, name="first", timeout=60)
        z = N.rms_norm(x + 1, (4,), process_group=group, name="second", timeout=60)
        return z if is_first else z + 0 * y

    x = randn(3, 4)
    assert_close(run(x), F.rms_norm(x + 1, (4,)))


def one_collective_each_way():
    for shapes, split, _ in FORMS.values():
        inputs = [randn(*[n or 2 for n in s]).requires_grad_() for s in shapes]
        function = functools.partial(split, comm=dist.group.WORLD)
        differentiate(function, inputs)
        choose = Transport._choose_group
        with mock.patch.object(Transport, "_choose_group", autospec=True) as sends:
            sends.side_effect = choose
            y = function(*inputs)
            assert sends.call_count == 1
            y.sum().backward()
            assert sends.call_count == 2


def no_group_means_alone():
    x = randn(2, 4, 3, seed=dist.get_rank())
    for group in (None, dist.new_subgroups(1)[0]):
        assert_close(N.group_norm(x, 2, process_group=group), F.group_norm(x, 2))
    layer = ours.convert(nn.GroupNorm(2, 4).double(), True, dist.group.WORLD)
    assert_close(layer(x), F.group_norm(x, 2))


def layers():
    world = dist.group.WORLD
    length, piece = next(list_pieces())
    x, size = randn(2, 4, length), piece.stop - piece.start
    bare = {"elementwise_affine": False}
    whole = [
        nn.GroupNorm(2, 4),
        nn.LayerNorm(length, **bare),
        nn.RMSNorm(length, **bare),
    ]
    whole = randomize(nn.Sequential(*whole).double())
    model = nn.Sequential(
        ours.convert(copy.deepcopy(whole[0])),
        ours.LayerNorm(size, **bare, process_group=world),
        ours.RMSNorm(size, **bare, process_group=dist.new_group(), name="last"),
    )
    model[0].process_group = world
    assert model.state_dict().keys() == whole.state_dict().keys()
    twins = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    twins.append(torch.compile(model, fullgraph=True, backend="aot_eager"))
    y, (dx,) = differentiate(whole, [x.requires_grad_()])
    for each in (model, *twins, copy.deepcopy(model).eval()):
        own = differentiate(each, [x[..., piece].detach().requires_grad_()])
        assert_close(own, (y[..., piece], (dx[..., piece],)), **TIGHT)

    saved = pickle.dumps(model[2])
    dist.destroy_process_group(model[2].process_group)
    with pytest.warns(UserWarning, match="a RMSNorm .* which this process lacks"):
        loaded = pickle.loads(saved)
    with pytest.raises(RuntimeError, match="set its process_group"):
        loaded(x[..., piece])
    loaded.process_group = None
    assert_close(loaded(x[..., piece]), F.rms_norm(x[..., piece], (size,)))


def ranks_that_disagree():
    rank, world = dist.get_rank(), dist.group.WORLD
    with pytest.raises(RuntimeError, match=r"'query'.* 0 has 2 .* rank 1 has 3"):
        N.rms_norm(randn(2 + rank, 4), (4,), process_group=world, name="query")
    pair = [ours.GroupNorm(2, 4, process_group=world).double() for _ in range(2)]
    for each in pair:
        each(randn(2, 4, 3))
    with pytest.raises(RuntimeError, match=r"'GroupNorm\(2, 4\)'.*number \d+ of"):
        pair[rank % 2](randn(2, 4, 3))


if __name__ == "__main__":
    dist.init_process_group("gloo")
    for name in sys.argv[1:]:
        globals()[name]()
    if dist.get_rank() == 0:
        print("passed")
    saved = pickle.dumps(ours.GroupNorm(2, 4, process_group=dist.group.WORLD).double())
    dist.destroy_process_group()
    # Where there are no ranks, a layer that was saved with all of them is alone.
    assert_close(pickle.loads(saved)(randn(2, 4, 3)), F.group_norm(randn(2, 4, 3), 2))
