"""One batch-normalization layer, which any framework's convention can steer."""

import copy
import math
from typing import Any, Literal, NamedTuple, Self, TypeVar

import numpy as np

from .._dispatch import forks
from .._dispatch.arrays import Array, check_destinations, view
from .._dispatch.calls import Activation, Peers, make_call
from .._dispatch.checks import integer, integers, optional_string
from .._dispatch.devices import Target
from .._dispatch.execution import execute
from .._dispatch.ranks import check_timeout
from .._dispatch.tokens import Token, copy_token, make_token
from .._ir.programs import INFERENCE
from .._ops import update_running
from . import state as arrays
from .conventions import CONVENTIONS, STATE, Convention
from .options import Axes, Settings, fraction

ArrayT = TypeVar("ArrayT")
ConventionName = Literal[
    "pytorch", "cudnn", "theano", "megengine", "chainer", "onnx", "keras"
]

_INITIAL = {"scale": 1.0, "bias": 0.0, "running_mean": 0.0, "running_var": 1.0}
_RUNNING = ("running_mean", "running_var")
_PLAIN = ("N", "num_batches_tracked", "name", "timeout")
# A pickle holds these in another form. It keeps all the rest, a subclass's included.
_INTERNAL = (
    "_batch",
    "_convention_name",
    "_dtype",
    "_given",
    "_token",
    "_made",
    "_settings",
    "_shape",
)
_PICKLE_VERSION = 1
# Threads that train one layer would lose each other's updates.
_updates = forks.Turns()


class _Batch(NamedTuple):
    mean: Any
    var: Any
    eps: float
    eps_mode: str


class BatchNorm:
    """Batch normalization that keeps its parameters and running statistics.

    Args:
        num_features: The number of channels, or the shape of the features where
            there are several axes of them, as in per-activation mode.
        convention: Whose option names, defaults and running statistics to follow.
        dtype: The type of the arrays that the layer makes; float32 by default.
        name: What to call the layer when its ranks fail to meet.
        timeout: How many seconds to wait for the other ranks.
        **options: The convention's options, and any of the layer's four arrays.

    >>> import numpy as np
    >>> from norm_mlir import BatchNorm
    >>> layer = BatchNorm(1, convention="chainer", decay=0.5)
    >>> x = np.array([[1.0], [3.0]], np.float32)
    >>> layer(x, mode="train").round(3).tolist()
    [[-1.0], [1.0]]
    >>> layer.running_mean.tolist(), layer.running_var.tolist()
    ([1.0], [1.5])

    Options and arrays are attributes too, under the framework's own names:

    >>> layer.decay = 0.99
    >>> layer.avg_mean is layer.running_mean
    True
    >>> layer.eps_mode  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    AttributeError: the chainer convention has no 'eps_mode', which belongs to ...

    An array given to the layer is not copied, so running statistics are updated in
    the caller's memory. None does without it.

    >>> mean = np.zeros((1, 1, 1, 1), np.float32)
    >>> layer.running_mean = mean
    >>> _ = layer(x, mode="finetune")
    >>> mean.item()
    2.0
    """

    scale: Any
    bias: Any
    running_mean: Any
    running_var: Any
    #: The batches of fine-tuning so far.
    N: int
    #: The batches that have updated the running statistics, in any mode.
    num_batches_tracked: int
    # The arrays that the layer made, and so may move to its input's device.
    _made: frozenset[str]

    def __init__(
        self,
        num_features: int | tuple[int, ...],
        *,
        convention: ConventionName = "pytorch",
        dtype: Any = None,
        name: str | None = None,
        timeout: float | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(convention, str) or convention not in CONVENTIONS:
            raise ValueError(
                f"convention is {convention!r}; use one of {', '.join(CONVENTIONS)}"
            )
        self._convention_name = convention
        self._shape = integers("num_features", num_features)
        if any(n < 1 for n in self._shape):
            raise ValueError(f"num_features is {num_features}; use positive sizes")
        self._dtype = arrays.float_type("dtype", "float32" if dtype is None else dtype)
        self._batch: _Batch | None = None
        self.name, self.timeout = name, timeout
        self._token: Token | None = None
        self.N = self.num_batches_tracked = 0

        given = {
            key: options.pop(key)
            for key, value in list(options.items())
            if self._convention.names_array(key, value)
        }
        self._configure(options)
        self._take_token()
        self._make_state()
        self._adopt(given)

    def __call__(
        self,
        x: ArrayT,
        mode: Literal["train", "eval", "test", "finetune"] = "train",
        *,
        residual: Array | None = None,
        activation: Activation | None = None,
        out: Array | None = None,
        target: Target | None = None,
    ) -> ArrayT:
        """Returns activation(norm(x) + residual).

        "train" uses the batch's statistics, and moves the running ones towards them.
        "finetune" makes the running ones the plain average of its batches. "eval",
        which Chainer calls "test", uses the running ones. The other arguments are
        those of `batch_norm`.

        >>> import numpy as np
        >>> from norm_mlir import BatchNorm
        >>> layer = BatchNorm(2, convention="onnx", epsilon=0, input_var=[4, 16])
        >>> layer(np.array([[6.0, -8.0]]), mode="eval", activation="relu").tolist()
        [[3.0, 0.0]]
        """
        if mode not in ("train", "eval", "test", "finetune"):
            raise ValueError(f"mode is {mode!r}; use 'train', 'eval' or 'finetune'")
        settings = self._settings
        training = mode in ("train", "finetune") and not settings.frozen
        shape = view("x", x).form.shape
        axes = self._feature_axes(shape)
        for key in self._made:
            if arrays.beside(x, self.__dict__[key]) is not self.__dict__[key]:
                with _updates.lock:
                    self.__dict__[key] = arrays.beside(x, self.__dict__[key])

        scale, bias, mean, var = state = [self.__dict__[key] for key in STATE]
        if not axes:
            scale, bias, mean, var = (a if a is None else a.reshape(()) for a in state)
        eps, eps_mode = settings.eps, settings.eps_mode
        common = axes, x, scale, bias, residual, activation, eps, eps_mode, out, target
        has_running = self._has_running()
        y: ArrayT
        if not training and has_running:
            (y,) = execute(make_call(INFERENCE, *common, mean=mean, var=var))
            return y

        comm = settings.comm if training else None
        self._check_batch_statistics(shape, training, alone=comm is None)
        updates = training and has_running and settings.tracks
        if updates:
            # Whatever can refuse the update comes first, since `out` may be `x`.
            self._factor(mode)
            if out is not None or not self._made.issuperset(_RUNNING):
                written = {"out": out, "running_mean": mean, "running_var": var}
                check_destinations(
                    {key: view(key, a) for key, a in written.items() if a is not None}
                )
        if comm is None:
            call = make_call("batch_norm", *common)
        else:
            call = make_call("sync_batch_norm", *common, peers=self._find_peers(comm))
        y, batch_mean, batch_var, count = execute(call)
        self._batch = _Batch(batch_mean, batch_var, eps, eps_mode)
        if not updates:
            return y
        with _updates.lock:
            update_running(
                mean,
                var,
                mean=batch_mean,
                var=batch_var,
                count=count,
                factor=self._factor(mode),
                unbiased=self._convention.unbiased,
                in_place=True,
                target=target,
            )
            self.__dict__["num_batches_tracked"] += 1
            # An empty batch adds nothing to the average, so it must not dilute it.
            if mode == "finetune" and (math.prod(shape) > 0 or int(count) > 0):
                self.N += 1
        return y

    def _take_token(self) -> None:
        """As soon as the layer has ranks, which compare the order of that."""
        if self._settings.comm is not None and not (self.name or self._token):
            self._token = make_token(self, self._default_name)

    def _find_peers(self, comm: Any) -> Peers:
        if self.name:
            return Peers(comm, self.name, self.timeout)
        self._take_token()
        return Peers(comm, self._default_name, self.timeout, self._token)

    @property
    def _default_name(self) -> str:
        return f"BatchNorm({self.num_features})"

    @property
    def convention(self) -> str:
        """The name of the convention that the layer follows."""
        return self._convention_name

    @property
    def num_features(self) -> int | tuple[int, ...]:
        """The number of channels, or the shape of several feature axes."""
        return self._shape[0] if len(self._shape) == 1 else self._shape

    @property
    def saved_mean(self) -> Any:
        """The latest batch statistics' mean, or None before there are any."""
        return None if self._batch is None else self._batch.mean.reshape(self._shape)

    @property
    def saved_inv_std(self) -> Any:
        """The inverse standard deviation that went with `saved_mean`, with epsilon.

        >>> import numpy as np
        >>> from norm_mlir import BatchNorm
        >>> layer = BatchNorm(1, convention="cudnn", epsilon=7)
        >>> _ = layer(np.array([[1.0], [7.0]]))
        >>> layer.saved_mean.tolist(), layer.saved_inv_std.tolist()
        ([4.0], [0.25])
        """
        if self._batch is None:
            return None
        _, var, eps, eps_mode = self._batch
        var = var.reshape(self._shape)
        with np.errstate(divide="ignore"):
            return (var.clip(min=eps) if eps_mode == "max" else var + eps) ** -0.5

    def start_finetuning(self) -> None:
        """Resets `N`, so that the next fine-tuning batch starts a new average.

        >>> import numpy as np
        >>> from norm_mlir import BatchNorm
        >>> layer = BatchNorm(1, convention="chainer")
        >>> _ = layer(np.full((2, 1), 100.0), mode="finetune")
        >>> layer.start_finetuning()
        >>> for value in (1.0, 2.0):
        ...     _ = layer(np.full((2, 1), value), mode="finetune")
        >>> layer.N, layer.running_mean.tolist()
        (2, [1.5])
        """
        self.N = 0

    def reset_running_stats(self) -> None:
        """Sets the running mean to 0 and variance to 1 in place, and both counters."""
        for key in _RUNNING:
            if self.__dict__[key] is not None:
                self.__dict__[key][...] = _INITIAL[key]
        self.N = self.num_batches_tracked = 0

    def __getattr__(self, name: str) -> Any:
        # pickle and copy look for hooks before the layer has any attributes.
        if name.startswith("_"):
            raise AttributeError(name)
        convention = self._convention
        if key := convention.state_name(name):
            return self.__dict__[key]
        if name not in convention.options:
            raise AttributeError(convention.refusal(name))
        option = convention.options[name]
        return next((self._given[n] for n in self._synonyms(name)), option.default)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("N", "num_batches_tracked"):
            value = _count(name, value)
        elif name == "name":
            optional_string(name, value)
        elif name == "timeout":
            check_timeout(value)
        if name.startswith("_") or name in _PLAIN or hasattr(type(self), name):
            super().__setattr__(name, value)
        elif key := self._convention.state_name(name):
            self._assign(key, name, value)
        elif name not in self._convention.options:
            # Otherwise another framework's name would be stored, and ignored.
            raise AttributeError(self._convention.refusal(name))
        elif self._convention.options[name].fixed:
            raise AttributeError(
                f"{name} only applies when a layer is made; assign to "
                f"{' or '.join(self._convention.state)} instead"
            )
        else:
            replaced = self._synonyms(name)
            kept = {n: v for n, v in self._given.items() if n not in replaced}
            self._configure(kept | {name: value})
            self._take_token()

    def __getstate__(self) -> dict[str, Any]:
        # Checkpoints keep this form, so it names nothing private. To change it, raise
        # the version and go on reading the old ones.
        return {
            "version": _PICKLE_VERSION,
            "convention": self.convention,
            "shape": self._shape,
            "dtype": self._dtype.name,
            "options": self._given,
            "attributes": {k: v for k, v in vars(self).items() if k not in _INTERNAL},
            "movable": sorted(self._made),
            "batch": None if self._batch is None else tuple(self._batch),
            "token": self._token and tuple(self._token),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (version := state.get("version")) != _PICKLE_VERSION:
            raise ValueError(
                f"the pickled layer has version {version}, but this norm_mlir reads "
                f"{_PICKLE_VERSION}; load it with the release that wrote it"
            )
        self._convention_name = state["convention"]
        self._shape = state["shape"]
        self._dtype = arrays.float_type("dtype", state["dtype"])
        self._configure(state["options"])
        self.__dict__.update(state["attributes"])
        self._made = frozenset(state["movable"])
        self._token = Token(*token) if (token := state.get("token")) else None
        self._batch = None if state["batch"] is None else _Batch(*state["batch"])

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # A copy talks to the same ranks.
        memo[id(self._settings.comm)] = self._settings.comm
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__dict__.update(copy.deepcopy(self.__dict__, memo))
        if self._token:
            twin._token = copy_token(twin, self._default_name, self._token)
        return twin

    def __repr__(self) -> str:
        options = {"convention": self.convention, **self._given}
        listed = ", ".join(f"{name}={value!r}" for name, value in options.items())
        return f"{type(self).__name__}({self.num_features}, {listed})"

    @property
    def _convention(self) -> Convention:
        return CONVENTIONS[self._convention_name]

    def _configure(self, given: dict[str, Any]) -> None:
        self._settings: Settings = self._convention.settings(given)
        self._given = given

    def _synonyms(self, name: str) -> list[str]:
        """The given options that set the same thing as `name`, itself included."""
        options = self._convention.options
        return [n for n in self._given if options[n].setting == options[name].setting]

    def _make_state(self) -> None:
        settings = self._settings
        wanted = (
            settings.affine and settings.has_scale,
            settings.affine and settings.has_bias,
            settings.tracks,
            settings.tracks,
        )
        self._made = frozenset()
        for key, name, has in zip(STATE, self._convention.state, wanted, strict=True):
            initial = getattr(settings, f"initial_{key}")
            self.__dict__[key] = None
            if has:
                self._make(key, name, _INITIAL[key] if initial is None else initial)

    def _adopt(self, given: dict[str, Any]) -> None:
        """Puts the constructor's arrays in place of those that the options made."""
        names: dict[str | None, str] = {}
        for name, value in given.items():
            key = self._convention.state_name(name)
            if (first := names.setdefault(key, name)) != name:
                raise TypeError(f"{first} and {name} mean the same; give only one")
            if value is not None and key not in self._made:
                causes = ("tracks",) if key in _RUNNING else ("affine", f"has_{key}")
                flag = next(
                    n
                    for n, option in self._convention.options.items()
                    if option.setting in causes and not self._given.get(n, True)
                )
                raise TypeError(f"{flag}=False leaves out {name}; give only one")
            setattr(self, name, value)

    def _make(self, key: str, name: str, values: Any) -> None:
        self.__dict__[key] = arrays.make(name, values, self._shape, self._dtype)
        self._made |= {key}

    def _assign(self, key: str, name: str, value: Any) -> None:
        if isinstance(value, bool | np.bool_):
            raise TypeError(f"{name} is {value}; use an array, a number or None")
        # `layer.scale *= 2` assigns the same array back, which changes no ownership.
        if value is self.__dict__[key]:
            return
        if value is not None and not arrays.is_array(value):
            self._make(key, name, value)
            return
        if value is not None:
            value = arrays.fit(name, value, self._shape)
        self.__dict__[key] = value
        self._made -= {key}

    def _feature_axes(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The axes of an input of `shape` that the layer's arrays lie along."""
        rule = self._settings.axes or Axes(tuple(range(1, len(self._shape) + 1)))
        axes = rule.features(len(shape))
        # As in ONNX, a vector is a batch of single values.
        if not axes and len(shape) == 1 and self._shape == (1,):
            return ()
        if axes is None:
            raise ValueError(
                f"x has shape {shape}, but the layer needs axes {list(rule.axes)}; "
                "pass an array with more axes"
            )
        features = tuple(shape[axis] for axis in axes)
        if features != self._shape:
            size = features[0] if len(features) == 1 else features
            raise ValueError(
                f"x of shape {shape} has features {features} on axes {list(axes)}, "
                f"but the layer has {self._shape}; use BatchNorm({size}, ...), or "
                "other feature axes"
            )
        return axes

    def _has_running(self) -> bool:
        if (self.running_mean is None) != (self.running_var is None):
            mean, var = self._convention.state[2:]
            raise ValueError(f"only one of {mean} and {var} is None; give both or none")
        return self.running_mean is not None

    def _check_batch_statistics(
        self, shape: tuple[int, ...], training: bool, alone: bool
    ) -> None:
        """Raises where the framework would not normalize by this batch."""
        convention = self._convention
        if not training and (
            self._settings.frozen or not convention.evaluates_on_batch
        ):
            mean, var = convention.state[2:]
            raise ValueError(
                f"evaluation needs running statistics, and the layer has none; assign "
                f"{mean} and {var}"
            )
        if not convention.refuses_degenerate:
            return
        if self._settings.eps == 0:
            raise ValueError(
                f"eps is 0, which {convention.name} refuses in training; "
                "use a positive eps"
            )
        if alone and math.prod(shape) == math.prod(self._shape):
            raise ValueError(
                f"x has shape {shape}, but {convention.name} needs more than 1 value "
                "per channel in training; use a larger batch, or running statistics"
            )

    def _factor(self, mode: str) -> Any:
        """The weight of the coming batch in the running statistics."""
        momentum = self._settings.momentum
        if mode == "finetune":
            return 1 / (self.N + 1)
        if momentum is None:
            return 1 / (self.num_batches_tracked + 1)
        if arrays.is_tensor(momentum) and not momentum.is_cpu:
            # Reading it would wait for the device.
            momentum = momentum.detach().reshape(())
        elif not isinstance(momentum, float):
            momentum = fraction(self._convention.momentum, float(momentum.item()))
        return 1 - momentum if self._convention.weighs_old else momentum


def _count(name: str, value: Any) -> int:
    """Reads a counter, which a checkpoint may hold as an array of one integer."""
    count = integer(name, value)
    if count < 0:
        raise ValueError(f"{name} is {count}; use an integer, at least 0")
    return count
