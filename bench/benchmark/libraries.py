"""Libraries of GPU kernels as contenders, where they are installed."""

import importlib
import importlib.metadata
import importlib.util
from functools import partial
from typing import NamedTuple

import torch
from cases import EPSILON, FORWARD, Case

from . import pytorch
from .contest import Contender, LackingError, Maker
from .formulas import Tensor
from .problem import Problem
from .results import APEX, LIGER, QUACK

_load = importlib.import_module


def _liger(problem: Problem, direction: str) -> Contender:
    case = problem.case

    def layer(*arguments: Tensor) -> list[Tensor]:
        if case.op == "group_norm":
            call = _load("liger_kernel.transformers.functional").liger_group_norm
            return [call(*arguments, case.channels, case.groups, EPSILON)]
        # These choose among Liger's backends, and leave dy as it was.
        functional = _load("liger_kernel.functional")
        if case.skip:
            return list(functional.fused_add_rms_norm(*arguments, eps=EPSILON))
        return [getattr(functional, case.op)(*arguments, eps=EPSILON)]

    return pytorch.contend(layer, problem, direction)


def _quack(problem: Problem, direction: str) -> Contender:
    kernels = _load("quack.rmsnorm")

    def rms_norm(x: Tensor, scale: Tensor) -> list[Tensor]:
        return [kernels.rmsnorm(x, scale, eps=EPSILON)]

    def add_rms_norm(x: Tensor, skip: Tensor, scale: Tensor) -> list[Tensor]:
        return list(kernels.rmsnorm(x, scale, residual=skip, eps=EPSILON, prenorm=True))

    if problem.case.op == "rms_norm":
        layer = add_rms_norm if problem.case.skip else rms_norm
        return pytorch.contend(layer, problem, direction)

    # Its layer norm has no autograd, and takes its parameters in f32.
    x, scale, bias = (problem.tensors[name] for name in ("x", "scale", "bias"))
    forward = partial(kernels.layernorm_fwd, x, scale, bias, eps=EPSILON)
    if direction == FORWARD:
        return Contender(forward, lambda y: [y])
    _, inv_std, mean = forward(return_rstd=True, return_mean=True)
    dy = problem.tensors["dy"]
    return Contender(partial(kernels.layernorm_bwd, x, scale, dy, inv_std, mean), list)


def _apex(problem: Problem, direction: str) -> Contender:
    case = problem.case
    if case.op == "group_norm":
        module = _load("apex.contrib.group_norm").GroupNorm(
            case.groups, case.channels, eps=EPSILON, act=case.activation or ""
        )

        def layer(*arguments: Tensor) -> list[Tensor]:
            x, scale, bias = arguments
            parameters = {"weight": scale, "bias": bias}
            return [torch.func.functional_call(module, parameters, x)]
    else:
        kernels = _load("apex.normalization.fused_layer_norm")
        call = getattr(kernels, f"fused_{case.op}_affine")

        def layer(*arguments: Tensor) -> list[Tensor]:
            return [call(*arguments, (case.channels,), EPSILON)]

    return pytorch.contend(layer, problem, direction)


class Library(NamedTuple):
    module: str
    distribution: str
    make: Maker
    forms: tuple[str, ...]
    """What it has kernels for: a case's name without the shape and the dtype."""

    @property
    def is_installed(self) -> bool:
        return importlib.util.find_spec(self.module) is not None

    def describe(self) -> str:
        try:
            return importlib.metadata.version(self.distribution)
        except importlib.metadata.PackageNotFoundError:
            return "of an unknown version" if self.is_installed else "not installed"

    def has(self, case: Case) -> bool:
        op, _, _, layout = str(case).removeprefix("slice+").split()
        return f"{op} {layout}" in self.forms

    def contend(self, problem: Problem, direction: str) -> Contender:
        if not self.is_installed:
            raise LackingError(f"{self.distribution} is not installed")
        if not self.has(problem.case):
            raise LackingError("it has no kernel for this form")
        return self.make(problem, direction)


_ROWS = ("layer_norm NC", "rms_norm NC", "rms_norm NWC")
LIBRARIES = {
    LIGER: Library(
        "liger_kernel",
        "liger-kernel",
        _liger,
        (*_ROWS, "add+rms_norm NC", "group_norm NCHW", "group_norm NCDHW"),
    ),
    QUACK: Library("quack", "quack-kernels", _quack, (*_ROWS, "add+rms_norm NC")),
    APEX: Library(
        "apex", "apex", _apex, (*_ROWS, "group_norm NHWC", "group_norm+silu NHWC")
    ),
}
