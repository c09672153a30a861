"""Layers as users write them: norms in many spellings, and near misses."""

import random

import torch
import torch.nn.functional as F
from torch import nn
from torch_support import randn, randomize

WIDTH = 6
ROWS, IMAGES = (2, 5, WIDTH), (4, WIDTH, 3, 5)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH))
        self.bias = nn.Parameter(torch.zeros(WIDTH))
        self.eps = 0.01


def rms(x, eps, dim=-1):
    return x * torch.rsqrt(x.pow(2).mean(dim, keepdim=True) + eps)


def widen(x):
    return x.to(torch.float64 if x.dtype == torch.float64 else torch.float32)


class Spelled(Layer):
    def forward(self, x):
        return self.weight * rms(widen(x), self.eps).to(x.dtype) + self.bias


class OnePlus(Layer):
    def _norm(self, x):
        return x / (x.square().sum(-1, keepdim=True) / x.shape[-1] + self.eps).sqrt()

    def forward(self, x):
        y = self._norm(widen(x))
        y *= 1.0 + widen(self.weight)
        y += self.bias
        return y.type_as(x)


class Centred(Layer):
    def forward(self, x):
        var, mean = torch.var_mean(x, dim=-1, unbiased=False, keepdim=True)
        return (x - mean) * (var + self.eps) ** -0.5 * self.weight + self.bias


class ChannelsFirst(Layer):
    def forward(self, x):
        u = x.mean(1, keepdim=True)
        x = (x - u) / torch.sqrt((x - u).pow(2).mean(1, keepdim=True) + self.eps)
        return self.weight[:, None, None] * x + self.bias[:, None, None]


class Permuted(nn.LayerNorm):
    def __init__(self):
        super().__init__(WIDTH)

    def forward(self, x):
        return F.gelu(super().forward(x.permute(0, 2, 3, 1)).movedim(-1, 1))


class Modulated(Layer):
    def forward(self, x):
        return F.layer_norm(x, (WIDTH,), eps=self.eps) * (1 + self.weight) + self.bias


class Normalized(Layer):
    """Its epsilon is a floor."""

    def forward(self, x):
        y = F.normalize(x, dim=1, eps=self.eps) * WIDTH**0.5
        return y * self.weight.view(-1, 1, 1) + self.bias.view(-1, 1, 1)


class Grouped(Layer):
    def forward(self, x):
        groups = x.reshape(x.size(0), 2, -1)
        var = groups.var(2, correction=0, keepdim=True)
        y = (groups - groups.mean(2, keepdim=True)) / (var + self.eps).sqrt()
        return y.view_as(x) * self.weight.view(-1, 1, 1) + self.bias.view(-1, 1, 1)


class Untracked(Layer):
    def forward(self, x):
        centred = x - x.mean((0, 2, 3), keepdim=True)
        y = (
            centred
            * (centred.square().mean((0, 2, 3), keepdim=True) + self.eps).rsqrt()
        )
        return y * self.weight.view(-1, 1, 1) + self.bias.view(-1, 1, 1)


class Pixelwise(nn.Module):
    def forward(self, x):
        return rms(x, 1e-8, dim=1)


class Frozen(nn.Module):
    def __init__(self):
        super().__init__()
        for seed, name in enumerate(["weight", "bias", "running_mean", "running_var"]):
            self.register_buffer(name, randn(WIDTH, seed=seed).abs().float())

    def forward(self, x):
        scale = self.weight * (self.running_var + 1e-5).rsqrt()
        shift = self.bias - self.running_mean * scale
        return x * scale.reshape(1, -1, 1, 1) + shift.reshape(1, -1, 1, 1)


class Activated(nn.BatchNorm2d):
    def __init__(self):
        super().__init__(WIDTH)
        self.drop, self.act = nn.Dropout(0), nn.Hardswish(inplace=True)

    def forward(self, x):
        return self.act(self.drop(super().forward(x)))


class Instance(nn.InstanceNorm2d):
    def __init__(self):
        super().__init__(WIDTH, affine=True, track_running_stats=True)

    def forward(self, x):
        return super().forward(x).relu()


# With the shape of an input, and the kernel that it gets in training.
NORMS = {
    Spelled: (ROWS, "rms_norm"),
    OnePlus: (ROWS, "rms_norm"),
    Centred: (ROWS, "layer_norm"),
    ChannelsFirst: (IMAGES, "layer_norm"),
    Permuted: (IMAGES, "layer_norm + gelu"),
    Modulated: (ROWS, "layer_norm"),
    Normalized: (IMAGES, "rms_norm"),
    Grouped: (IMAGES, "group_norm"),
    Untracked: (IMAGES, "batch_norm"),
    Pixelwise: (IMAGES, "rms_norm"),
    Frozen: (IMAGES, "batch_norm_inference"),
    Activated: (IMAGES, "batch_norm + hardswish"),
    Instance: (IMAGES, "group_norm + relu"),
}


def make(kind):
    return randomize(kind().double())


def define(forward):
    return type("OddNorm", (Layer,), {"forward": forward})


class HalvedGradient(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, dy: dy / 2)


def spell(self, x):
    return rms(x, self.eps) * self.weight + self.bias


def keep_the_input(self, x):
    self.last = x
    return spell(self, x)


def log_the_call(self, x):
    LOG.append(1)
    return spell(self, x)


def catch_the_refusal(self, x):
    try:
        x = x.tanh()
    except Exception:
        x = x.clone()
    return spell(self, x)


def cut_the_gradient(self, x):
    with torch.no_grad():
        r = torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.eps)
    return x * r * self.weight + self.bias


def change_a_view(self, x):
    y = spell(self, x)
    y.view(-1).mul_(2)
    return y


LOG = []
# None is a norm alone. With a part of the reason that `report` gives.
NEAR_MISSES = {
    "residual": (lambda s, x: spell(s, x) + x, "more than a norm"),
    "gain": (lambda s, x: spell(s, x) * 1.000001, "more than a norm"),
    "shifted input": (lambda s, x: spell(s, x + 1e-9), "more than a norm"),
    "two norms": (lambda s, x: spell(s, spell(s, x)), "more than a norm"),
    "far clamp": (lambda s, x: spell(s, x).clamp(min=-1e30), "more than a norm"),
    "other activation": (lambda s, x: F.mish(spell(s, x)), "also calls mish"),
    "other slope": (lambda s, x: F.leaky_relu(spell(s, x), 0.2), "its leaky_relu"),
    "two activations": (lambda s, x: F.silu(spell(s, x)).relu(), "its silu"),
    "activation before": (lambda s, x: spell(s, x.relu()), "more than its relu"),
    "epsilon outside": (
        lambda s, x: x / (x.square().mean(-1, True).sqrt() + 1e-12) * s.weight + s.bias,
        "something else",
    ),
    "unbiased": (
        lambda s, x: (
            (x - x.mean(-1, True)) / x.std(-1, keepdim=True) * s.weight + s.bias
        ),
        "unbiased",
    ),
    "reordered": (lambda s, x: spell(s, x)[..., [1, 0, 2, 3, 4, 5]], "getitem"),
    "rounded": (lambda s, x: spell(s, x.half().to(x.dtype)), "rounds"),
    "dropout": (
        lambda s, x: F.dropout(spell(s, x), 0.5, s.training),
        "in training, it also calls dropout",
    ),
    "in evaluation": (
        lambda s, x: spell(s, x) if s.training else spell(s, x) * 2,
        "more than a norm",
    ),
    "magnitude": (lambda s, x: spell(s, x / 9 if x.max() > 1e6 else x), "calls max"),
    "random": (
        lambda s, x: spell(s, x) * (2 if random.random() < 0.3 else 1),
        "uses random.random",
    ),
    "grad mode": (
        lambda s, x: spell(s, x) * (2 if torch.is_grad_enabled() else 1),
        "is_grad_enabled",
    ),
    "needs gradients": (
        lambda s, x: spell(s, x) * (2 if x.requires_grad else 1),
        "requires_grad",
    ),
    "real tensor": (
        lambda s, x: spell(s, x) * (2 if type(x) is torch.Tensor else 1),
        "uses type",
    ),
    "detached": (
        lambda s, x: rms(x, 1) * s.weight + s.bias.detach() + 0 * s.bias,
        "detach",
    ),
    "own gradient": (lambda s, x: HalvedGradient.apply(spell(s, x)), "HalvedGradient"),
    "no_grad": (cut_the_gradient, "torch.no_grad"),
    "second argument": (
        lambda s, x, gate=None: spell(s, x if gate is None else x * gate),
        "more than one argument",
    ),
    "state": (keep_the_input, "assigns to last"),
    "log": (log_the_call, "may change a list"),
    "caught": (catch_the_refusal, "calls tanh"),
    "view": (change_a_view, "in place"),
}
