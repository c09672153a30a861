"""Bad arguments to norm_mlir.torch, which it names as PyTorch does."""

import norm_mlir.torch.functional as N
import pytest
import torch
from torch_support import randn


def train(x, *running, **options):
    return N.batch_norm(x, *(running or (None, None)), training=True, **options)


# Plain tensors, the registered ops, and the formulas.
WAYS = {
    "eager": lambda call, x: call(x),
    "meta": lambda call, x: call(x.to("meta")),
    "vmap": lambda call, x: torch.vmap(call)(x[None]),
}
# x has the shape (2, 4, 3), and x[0, :, 0] a value for each channel.
MISTAKES = [
    (lambda x: N.batch_norm(x, None, None), ValueError, "evaluation needs running"),
    (lambda x: N.batch_norm(x, x[0, :, 0], None), ValueError, "both or neither"),
    (lambda x: train(x, None, x[0, :, 0]), ValueError, "both or neither"),
    (lambda x: train(x, eps=0), ValueError, "eps must be positive"),
    (lambda x: train(x[:1, :, :1]), ValueError, "more than 1 value per channel"),
    (lambda x: train(x.long()), TypeError, "^input has dtype torch.int64"),
    (lambda x: train(x, weight=x[0, 0]), ValueError, r"^weight has shape \(3,\)"),
    (lambda x: train(x, weight=[1.0] * 4), TypeError, "^weight must be a PyTorch"),
    (lambda x: train(x, bias=x[0, :, 0].int()), TypeError, "^bias has dtype"),
    (lambda x: train(x, mask=x[:, 0]), TypeError, "^mask .* convert it to bool"),
    (lambda x: train(x, mask=x > 0), ValueError, "^mask .* like input without axis"),
    (
        lambda x: train(x, x[0, :, 0], x[1, :, 0], momentum=x[0, 0]),
        ValueError,
        "^momentum has shape",
    ),
    (
        lambda x: N.batch_norm(x, x[0, :, 0], x[0, 0]),
        ValueError,
        "^running_var has shape",
    ),
    (
        lambda x: N.instance_norm(x, x[0, 0], x[0, 0]),
        ValueError,
        "^running_mean has shape",
    ),
    (lambda x: N.group_norm(x, 3), ValueError, "^num_groups is 3.* channels of input"),
    (lambda x: N.group_norm(x, 2.0), TypeError, "^num_groups must be an integer"),
    (lambda x: N.group_norm(x, 2, eps=-1.0), ValueError, "eps must be finite"),
    (lambda x: N.group_norm(x[0, 0], 1), ValueError, "needs at least 2 axes"),
    (lambda x: N.group_norm([x], 1), TypeError, "^input must be a PyTorch tensor"),
    (lambda x: N.instance_norm(x[..., :1]), ValueError, "more than 1 spatial"),
    (lambda x: N.layer_norm(x, (4,)), ValueError, r"normalized_shape is \(4,\)"),
    (lambda x: N.layer_norm(x, 3), TypeError, "normalized_shape must be a sequence"),
    (
        lambda x: N.layer_norm(x, (3,), x[:, 0]),
        ValueError,
        r"^weight has shape \(2, 3\).*\(3,\).* normalized_shape, or broad.*\(2, 4, 3\)",
    ),
    (lambda x: N.rms_norm(x, (3,), bias=x[None]), ValueError, "^bias .* broadcast"),
    (
        lambda x: N.rms_norm(x, (4,), x[0, :, :1], axes=1),
        ValueError,
        r"^weight has shape \(4, 1\).*\(4,\).* or have 3 axes and broadcast",
    ),
    (lambda x: N.group_norm(x, 2, x[0]), ValueError, "^weight .* or have 3 axes and"),
    (lambda x: train(x, weight=x[:1, :, :1]), ValueError, "^weight .* each channel;"),
    (lambda x: N.rms_norm(x, (4,), axes=3), ValueError, r"^axes is \(3,\).* 3 axes of"),
    (lambda x: N.rms_norm(x, (4, 4), axes=(1, -2)), ValueError, "each only once"),
    (
        lambda x: N.rms_norm(x, (), axes=()),
        ValueError,
        r"^axes is \(\), .* one or more",
    ),
    (
        lambda x: N.rms_norm(x, (4,), axes=[1.0]),
        TypeError,
        "of axes must be an integer",
    ),
    (
        lambda x: N.layer_norm(x, (3,), axes=1),
        ValueError,
        r"^normalized_shape is \(3,\), but must be \(4,\)",
    ),
    (
        lambda x: N.add_rms_norm(x, x[0], (3,)),
        ValueError,
        r"^skip has shape \(4, 3\), but must have shape \(2, 4, 3\)",
    ),
    (lambda x: N.instance_norm(x, weight=x), ValueError, "^weight has shape"),
    (lambda x: N.add_rms_norm(x, x, x[0, 0]), TypeError, r"tensor of shape \(3,\)"),
    (lambda x: N.add_rms_norm(x, None, (3,)), TypeError, "^skip must be a PyTorch"),
    (lambda x: N.add_layer_norm(x, x.int(), (3,)), TypeError, "^skip has dtype"),
    (lambda x: N.rms_norm(x, (3,), activation="elu"), ValueError, "'gelu_tanh'.*'elu'"),
    (
        lambda x: N.group_norm(x, 2, process_group="all"),
        TypeError,
        "^process_group must be .* not str",
    ),
    (lambda x: N.rms_norm(x, (3,), process_group=1, comm=2), TypeError, "only one of"),
    (lambda x: N.rms_norm(x, (3,), residual=x[0]), ValueError, "^residual has shape"),
]
NORMS = [
    train,
    lambda x, **k: N.batch_norm(x, randn(4), randn(4).abs(), **k),
    lambda x, **k: N.group_norm(x, 2, **k),
    N.instance_norm,
    lambda x, **k: N.layer_norm(x, (4,), **k),
    lambda x, **k: N.rms_norm(x, (4,), **k),
]
each_norm = pytest.mark.parametrize("norm", NORMS)


@pytest.mark.parametrize("way", WAYS)
def test_a_mistake_has_one_message_however_the_call_runs(way):
    for call, error, message in MISTAKES:
        with pytest.raises(error, match=message):
            WAYS[way](call, randn(2, 4, 3))


@each_norm
def test_tensors_that_no_kernel_can_read(norm):
    x, weight = randn(2, 4, 4), randn(4)
    # Good calls leave a replay, which must not serve the bad ones.
    for _ in range(3):
        norm(x, weight=weight)
    with pytest.raises(TypeError, match=r"^input .*sparse_coo; pass input.to_dense"):
        norm(x.to_sparse(), weight=weight)
    with pytest.raises(TypeError, match=r"^weight .*sparse_coo; pass weight.to_dense"):
        norm(x, weight=weight.to_sparse())
    with pytest.raises(TypeError, match=r"^weight must be a PyTorch tensor"):
        norm(x, weight=weight.clone().numpy())
    with pytest.raises(ValueError, match=r"^weight is on meta, but input is on cpu"):
        norm(x, weight=weight.to("meta"))
    weight.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match=r"^weight is a Tensor without memory"):
        norm(x, weight=weight)


def test_a_nested_tensor_has_no_channels():
    x = torch.nested.nested_tensor([randn(4, 4), randn(3, 4)], layout=torch.jagged)
    others = [
        lambda x: N.rms_norm(x, (4,), axes=2),
        lambda x: N.add_rms_norm(x, x, (4,)),
    ]
    for norm in NORMS[:4] + others:
        with pytest.raises(TypeError, match=r"^(input|skip) is a nested tensor"):
            norm(x)


def test_evaluation_gives_running_statistics_no_gradient():
    x, mean, var = randn(2, 4), randn(4).requires_grad_(), randn(4).abs()
    with torch.no_grad():
        for _ in range(3):
            N.batch_norm(x, mean, var)
    with pytest.raises(ValueError, match="requires gradients, but a norm gives them"):
        N.batch_norm(x, mean, var)
