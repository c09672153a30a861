"""The benchmark's whole models, with random weights. Their libraries load on demand."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cases import Case

TRAINING, INFERENCE = "training", "inference"
COMPILED_TRAINING, COMPILED_INFERENCE = "compiled-training", "compiled-inference"
FROZEN_INFERENCE = "frozen-inference"
MODES = (TRAINING, INFERENCE, COMPILED_TRAINING, COMPILED_INFERENCE, FROZEN_INFERENCE)

TIMM_MODELS = ("efficientnet_b0", "mobilenetv3_large_100", "regnety_016")
BATCH_NORM_MODELS = ("resnet50", "mobilenet_v2", *TIMM_MODELS)

Call = Callable[[Any, Any], Any]
"""Takes a model and its input, and gives one tensor."""


@dataclass(frozen=True)
class Model(Case):
    """`op` is its name, and `shape` that of its input."""

    def __str__(self) -> str:
        return f"{self.op} {'x'.join(map(str, self.shape))}"

    @property
    def directions(self) -> tuple[str, ...]:
        return MODES

    def build(self) -> tuple[Any, Call]:
        return _MODELS[self.op][0](self.op)


def _call_plainly(model: Any, x: Any) -> Any:
    return model(x)


def _from_torchvision(name: str) -> tuple[Any, Call]:
    models = importlib.import_module("torchvision.models")
    options = {"dropout": 0.0} if name == "mobilenet_v2" else {}
    return models.get_model(name, **options), _call_plainly


def _from_timm(name: str) -> tuple[Any, Call]:
    return importlib.import_module("timm").create_model(name), _call_plainly


def _make_vae_decoder(_: str) -> tuple[Any, Call]:
    vae = importlib.import_module("diffusers.models.autoencoders.vae")
    blocks = {"up_block_types": ["UpDecoderBlock2D"] * 3, "layers_per_block": 1}
    return vae.Decoder(4, 3, block_out_channels=[64, 128, 128], **blocks), _call_plainly


def _make_dit_block(_: str) -> tuple[Any, Call]:
    """Stable Diffusion 3.5's. The first 77 tokens are the prompt's."""
    attention = importlib.import_module("diffusers.models.attention")
    block = attention.JointTransformerBlock(384, 6, 64, qk_norm="rms_norm")
    return block, lambda model, x: model(x[:, 77:], x[:, :77], x[:, 0])[1]


def _make_decoder(name: str) -> tuple[Any, Call]:
    transformers = importlib.import_module("transformers")
    prefix = {"llama": "Llama", "gemma3": "Gemma3Text"}[name]
    config = getattr(transformers, f"{prefix}Config")(
        hidden_size=512, intermediate_size=1408, num_hidden_layers=2, head_dim=64,
        num_attention_heads=8, num_key_value_heads=4, vocab_size=16, use_cache=False,
    )  # fmt: skip
    decoder = getattr(transformers, f"{prefix}Model")(config)
    return decoder, lambda model, x: model(inputs_embeds=x)[0]


_IMAGES, _TOKENS = (8, 3, 224, 224), (4, 256, 512)
_MODELS = {
    "resnet50": (_from_torchvision, _IMAGES),
    "mobilenet_v2": (_from_torchvision, _IMAGES),
    **dict.fromkeys(TIMM_MODELS, (_from_timm, _IMAGES)),
    "convnext_tiny": (_from_timm, (4, 3, 224, 224)),
    "vae_decoder": (_make_vae_decoder, (1, 4, 32, 32)),
    "dit_block": (_make_dit_block, (2, 1101, 384)),
    "llama": (_make_decoder, _TOKENS),
    "gemma3": (_make_decoder, _TOKENS),
}


def list_models() -> list[Model]:
    return [Model(name, shape, "f32", False) for name, (_, shape) in _MODELS.items()]
