"""Each framework's batch normalization, as a table of its names and habits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import options as read
from .options import PER_ACTIVATION, SPATIAL, Option, Settings

STATE = ("scale", "bias", "running_mean", "running_var")

_NEW = "the weight of the new batch"
_OLD = "the weight of the old running statistics"
_REDUCED = "the axes that are reduced"


@dataclass(frozen=True)
class Convention:
    """All that sets one framework's layer apart."""

    name: str
    options: Mapping[str, Option]
    # The framework's own names for `STATE`.
    state: tuple[str, str, str, str]
    # Whether the running variance gets the factor m / (m - 1).
    unbiased: bool
    # Whether a layer without running statistics evaluates with the batch's.
    evaluates_on_batch: bool = False
    # Whether batch statistics need more than one value and a positive epsilon.
    refuses_degenerate: bool = False

    @property
    def momentum(self) -> str:
        """The name of the option that weighs old statistics against new ones."""
        return next(n for n, o in self.options.items() if o.setting == "momentum")

    @property
    def weighs_old(self) -> bool:
        """Whether that option is the weight of the old statistics."""
        return self.options[self.momentum].meaning == _OLD

    def state_name(self, name: str) -> str | None:
        """The member of `STATE` that `name` means here, if any."""
        if name in self.state:
            return STATE[self.state.index(name)]
        return name if name in STATE else None

    def names_array(self, name: str, value: Any) -> bool:
        """Whether a keyword gives one of `STATE`, rather than an option."""
        # PyTorch's `bias` and Keras's `scale` are flags that share an array's name.
        is_flag = isinstance(value, bool | np.bool_)
        return self.state_name(name) is not None and not is_flag

    def settings(self, given: Mapping[str, Any]) -> Settings:
        """Checks the `given` options, and takes the defaults for the others."""
        values = {o.setting: o.read(n, o.default) for n, o in self.options.items()}
        names: dict[str, str] = {}
        for name, value in given.items():
            option = self.options.get(name)
            if option is None:
                raise TypeError(self.refusal(name))
            if (first := names.setdefault(option.setting, name)) != name:
                raise TypeError(f"{first} and {name} mean the same; give only one")
            values[option.setting] = option.read(name, value)
        settings = Settings(**values)
        if settings.frozen and not settings.tracks:
            raise ValueError(
                f"a frozen layer uses its running statistics; drop {names['frozen']} "
                f"or {names['tracks']}"
            )
        return settings

    def refusal(self, name: str) -> str:
        """Says that `name` is unknown here, and what to use in its place."""
        problem = f"the {self.name} convention has no {name!r}"
        if name in ("train", "eval", "training", "training_mode", "finetune"):
            return f"{problem}; choose at each call, as in layer(x, mode='train')"
        owners = [c for c in CONVENTIONS.values() if name in c.options]
        owners = owners or [c for c in CONVENTIONS.values() if name in c.state]
        if not owners:
            return f"{problem}; its options are {', '.join(self.options)}"

        problem += f", which belongs to {', '.join(c.name for c in owners)}"
        if name not in owners[0].options:
            return f"{problem}; use {self.state[owners[0].state.index(name)]}"
        topic = owners[0].options[name].topic
        ours = [
            f"{n} ({o.meaning})" if o.meaning else n
            for n, o in self.options.items()
            if o.topic == topic
        ]
        if ours:
            return f"{problem}; use {' or '.join(ours)}"
        if topic == "tracks":
            return f"{problem}; use {self.state[2]}=None and {self.state[3]}=None"
        return f"{problem}; its options are {', '.join(self.options)}"


_PYTORCH = Convention(
    "pytorch",
    {
        "eps": Option("eps", 1e-5, read.number(0)),
        "momentum": Option("momentum", 0.1, read.optional(read.fraction), _NEW),
        "affine": Option("affine", True, read.flag),
        "bias": Option("has_bias", True, read.flag),
        "track_running_stats": Option("tracks", True, read.flag),
        "process_group": Option("comm", None, read.communicator),
    },
    state=("weight", "bias", "running_mean", "running_var"),
    unbiased=True,
    evaluates_on_batch=True,
    refuses_degenerate=True,
)

_CUDNN_MODES = {
    "spatial": SPATIAL,
    "per-activation": PER_ACTIVATION,
    "spatial-persistent": SPATIAL,
}

# A C interface has no defaults, so these are the ones PyTorch calls it with.
_CUDNN = Convention(
    "cudnn",
    {
        "mode": Option("axes", "spatial", read.choice(_CUDNN_MODES)),
        "epsilon": Option("eps", 1e-5, read.number(0)),
        "exponential_average_factor": Option("momentum", 0.1, read.fraction, _NEW),
    },
    state=("scale", "bias", "running_mean", "running_var"),
    unbiased=True,
)

_THEANO = Convention(
    "theano",
    {
        # Its cuDNN wrapper says `mode`, and its portable function says `axes`.
        "mode": Option("axes", "per-activation", read.mode_or_reduced_axes),
        "axes": Option("axes", "per-activation", read.mode_or_reduced_axes, _REDUCED),
        "epsilon": Option("eps", 1e-4, read.number(1e-5)),
        "running_average_factor": Option("momentum", 0.1, read.fraction, _NEW),
    },
    state=("gamma", "beta", "running_mean", "running_var"),
    unbiased=True,
)

_MEGENGINE = Convention(
    "megengine",
    {
        "eps": Option("eps", 1e-5, read.number(0)),
        "eps_mode": Option(
            "eps_mode", "additive", read.choice({"additive": "add", "max": "max"})
        ),
        "momentum": Option("momentum", 0.9, read.fraction_or_tensor, _OLD),
        "affine": Option("affine", True, read.flag),
        "track_running_stats": Option("tracks", True, read.flag),
        "freeze": Option("frozen", False, read.flag),
        "group": Option("comm", None, read.communicator),
    },
    state=("weight", "bias", "running_mean", "running_var"),
    unbiased=True,
    evaluates_on_batch=True,
)

_CHAINER = Convention(
    "chainer",
    {
        "decay": Option("momentum", 0.9, read.fraction, _OLD),
        "eps": Option("eps", 2e-5, read.number(0)),
        "axis": Option("axes", None, read.optional(read.reduced_axes), _REDUCED),
        "use_gamma": Option("has_scale", True, read.flag),
        "use_beta": Option("has_bias", True, read.flag),
        "initial_gamma": Option("initial_scale", None, read.initializer),
        "initial_beta": Option("initial_bias", None, read.initializer),
        "initial_avg_mean": Option("initial_running_mean", None, read.initializer),
        "initial_avg_var": Option("initial_running_var", None, read.initializer),
    },
    state=("gamma", "beta", "avg_mean", "avg_var"),
    unbiased=True,
)

_ONNX = Convention(
    "onnx",
    {
        "epsilon": Option("eps", 1e-5, read.number(0)),
        "momentum": Option("momentum", 0.9, read.fraction, _OLD),
        "spatial": Option("axes", 1, read.switch(SPATIAL, PER_ACTIVATION)),
    },
    state=("scale", "B", "input_mean", "input_var"),
    unbiased=False,
)

_KERAS = Convention(
    "keras",
    {
        "axis": Option("axes", -1, read.feature_axes, "the axis of the features"),
        "momentum": Option("momentum", 0.99, read.fraction, _OLD),
        "epsilon": Option("eps", 1e-3, read.number(0)),
        "scale": Option("has_scale", True, read.flag),
        "center": Option("has_bias", True, read.flag),
        "trainable": Option("frozen", True, read.switch(False, True)),
        "gamma_initializer": Option("initial_scale", "ones", read.initializer),
        "beta_initializer": Option("initial_bias", "zeros", read.initializer),
        "moving_mean_initializer": Option(
            "initial_running_mean", "zeros", read.initializer
        ),
        "moving_variance_initializer": Option(
            "initial_running_var", "ones", read.initializer
        ),
    },
    state=("gamma", "beta", "moving_mean", "moving_variance"),
    unbiased=False,
)

CONVENTIONS = {
    c.name: c for c in (_PYTORCH, _CUDNN, _THEANO, _MEGENGINE, _CHAINER, _ONNX, _KERAS)
}
