"""Small models of timm, torchvision, transformers and diffusers, converted whole."""

import copy
import importlib
from functools import partial

import norm_mlir.torch as ours
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch_support import randn, watch_kernels

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]
IMAGES = (4, 3, 64, 64)


def make_timm(name, **options):
    import timm

    return timm.create_model(name, num_classes=8, **options), lambda m, new: m(
        new(*IMAGES)
    )


def make_torchvision(name, **options):
    from torchvision import models

    return models.get_model(name, num_classes=8, **options), lambda m, new: m(
        new(*IMAGES)
    )


def make_transformer(name, config, **options):
    transformers = importlib.import_module("transformers")
    return getattr(transformers, name)(getattr(transformers, config)(**options))


def make_decoder(name):
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 48,
        "head_dim": 8,
        "vocab_size": 16,
    }
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 2}
    model = make_transformer(f"{name}Model", f"{name}Config", **sizes, **heads)
    return model, lambda m, new: m(inputs_embeds=new(2, 7, 32))[0]


def make_t5():
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
    model = make_transformer(
        "T5Model", "T5Config", **sizes, vocab_size=16, dropout_rate=0.0
    )
    return model, lambda m, new: m(
        inputs_embeds=new(2, 7, 32), decoder_inputs_embeds=new(2, 5, 32)
    )[0]


def make_detr():
    from transformers import ResNetConfig

    stages = {"hidden_sizes": [16, 32], "depths": [1, 1], "out_features": ["stage2"]}
    backbone = ResNetConfig(embedding_size=8, **stages)
    model = make_transformer(
        "DetrModel", "DetrConfig", backbone_config=backbone,
        d_model=32, encoder_layers=1, decoder_layers=1, encoder_ffn_dim=16,
        decoder_ffn_dim=16, num_queries=5, dropout=0.0,
    )  # fmt: skip
    return model, lambda m, new: m(new(2, 3, 32, 32))[0]


def make_sd35():
    from diffusers import SD3Transformer2DModel

    model = SD3Transformer2DModel(
        sample_size=8, in_channels=4, out_channels=4, num_layers=2, qk_norm="rms_norm",
        attention_head_dim=8, num_attention_heads=4, joint_attention_dim=16,
        caption_projection_dim=32, pooled_projection_dim=16, pos_embed_max_size=8,
        dual_attention_layers=(0,),
    )  # fmt: skip
    time = torch.tensor([1, 2])
    return model, lambda m, new: m(new(2, 4, 8, 8), new(2, 5, 16), new(2, 16), time)[0]


def make_wan():
    from diffusers import WanTransformer3DModel

    model = WanTransformer3DModel(
        num_attention_heads=2, attention_head_dim=12, in_channels=4, out_channels=4,
        text_dim=16, freq_dim=16, ffn_dim=32, num_layers=2, rope_max_seq_len=16,
    )  # fmt: skip
    time = torch.tensor([1, 2])
    return model, lambda m, new: m(new(2, 4, 2, 4, 4), time, new(2, 5, 16))[0]


def make_wan_vae():
    from diffusers import AutoencoderKLWan

    model = AutoencoderKLWan(
        base_dim=6, z_dim=4, dim_mult=[1, 1, 1, 1], num_res_blocks=1
    )
    return model, lambda m, new: m(new(1, 3, 1, 16, 16))[0]


# With the number of norms, and how many of them take on an activation.
MODELS = {
    "resnet50": (partial(make_torchvision, "resnet50", width_per_group=8), 53, 0),
    "resnet18": (partial(make_torchvision, "resnet18"), 20, 0),
    "mobilenet_v2": (
        partial(make_torchvision, "mobilenet_v2", width_mult=0.25, dropout=0),
        52,
        35,
    ),
    "efficientnet": (partial(make_timm, "efficientnet_b0"), 49, 33),
    "mobilenetv3": (partial(make_timm, "mobilenetv3_large_100"), 46, 31),
    "regnet": (partial(make_timm, "regnety_002"), 44, 27),
    "convnext": (partial(make_timm, "convnext_tiny", dims=(8, 16, 24, 32)), 23, 0),
    "resnetv2": (partial(make_timm, "resnetv2_50d_gn", channels=(128,) * 4), 51, 51),
    "llama": (partial(make_decoder, "Llama"), 5, 0),
    "gemma3": (partial(make_decoder, "Gemma3Text"), 13, 0),
    "qwen3": (partial(make_decoder, "Qwen3"), 9, 0),
    "t5": (make_t5, 12, 0),
    "detr": (make_detr, 15, 0),
    "sd3.5": (make_sd35, 18, 0),
    "wan": (make_wan, 15, 0),
    "wan_vae": (make_wan_vae, 36, 0),
}


class Float64(TorchFunctionMode):
    """Many layers cast to float32, which would spoil the reference."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        function = torch.Tensor.double if function is torch.Tensor.float else function
        args = [torch.float64 if each is torch.float32 else each for each in args]
        return function(*args, **(kwargs or {}))


def make_pair(name):
    torch.manual_seed(0)
    theirs, call = MODELS[name][0]()
    # Some start at 0, which would hide whole branches.
    for each in theirs.parameters():
        if each.squeeze().dim() == 1:
            each.data += torch.randn_like(each) / 10
    return ours.convert(copy.deepcopy(theirs.train())), theirs, call


def run(model, call, dtype):
    seeds = iter(range(9))
    return call(model, lambda *shape: randn(*shape, seed=next(seeds)).half().to(dtype))


def differentiate(y, tensors):
    dy = randn(*y.shape, seed=9).bfloat16().to(y.dtype)
    wanted = [each for each in tensors if each.requires_grad]
    return torch.autograd.grad(y, wanted, dy, materialize_grads=True)


@pytest.mark.parametrize("name", MODELS)
def test_every_norm_runs_on_a_kernel(name):
    (model, theirs, call), (_, count, activations) = make_pair(name), MODELS[name]
    exact = copy.deepcopy(theirs).double()
    twin = copy.deepcopy(model).double()
    with watch_kernels() as calls:
        y = run(model, call, torch.float32)
    report = ours.report(model)
    assert [record.converted for record in report] == [True] * count
    assert len(calls) == count
    assert sum("+" in each for each in calls) == activations
    assert sum("+" in record.reason for record in report) == activations

    with Float64():
        y64, wanted = (run(each, call, torch.float64) for each in (twin, exact))
    assert (y - wanted).norm() <= 2 * (run(theirs, call, torch.float32) - wanted).norm()
    # In float32, one ReLU that opens by a rounding would outweigh all other errors.
    found = differentiate(y64, twin.parameters()), twin.state_dict()
    wanted = differentiate(wanted, exact.parameters()), exact.state_dict()
    assert_close(found, wanted)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_each_norm_is_as_close_to_float64_as_pytorchs(name, dtype):
    model, theirs, call = make_pair(name)
    inputs = {}
    for place, *_ in ours.report(model):
        theirs.get_submodule(place).register_forward_pre_hook(
            lambda _, args, place=place: inputs.update(
                {place: args[0].detach().clone()}
            )
        )
    with torch.no_grad():
        run(theirs, call, torch.float32)

    # Of the outputs, and of the gradients of the inputs and of the parameters.
    errors = {each: ([], [], []) for each in (model, theirs)}
    for place, given in list(inputs.items()):
        layers, x = [m.get_submodule(place).to(dtype) for m in errors], given.to(dtype)
        with Float64():
            exact = take_step(copy.deepcopy(layers[1]).double(), x.double())
        for layer, lists in zip(layers, errors.values(), strict=True):
            for n, (a, b) in enumerate(zip(take_step(layer, x), exact, strict=True)):
                lists[min(n, 2)].append((a - b).abs().flatten() / b.abs().mean())

    for found, wanted in zip(*errors.values(), strict=True):
        if found:
            # PyTorch's batch norm has its statistics in float64, and norm in float32.
            assert measure(found) <= 1.01 * measure(wanted) + 2**-25


def take_step(layer, x):
    y = layer(x := x.detach().requires_grad_())
    return y.detach(), *differentiate(y, [x, *layer.parameters()])


def measure(errors):
    """Their mean, without the few where a rounding has crossed a kink."""
    errors = torch.cat(errors)
    return errors.clamp(max=errors.kthvalue(len(errors) * 99 // 100).values).mean()
