"""Says what `convert` has done with each normalization layer, or why nothing."""

from typing import NamedTuple

from torch import nn

from . import _models, _sequences
from ._classes import Convertible, get_class, get_original, is_patched
from ._modules import Fused
from ._probe import read_names
from ._recognized import Recognized, recognize
from ._sequences import Fusing
from ._steps import Mismatch
from ._synchronized import Synchronized


class Record(NamedTuple):
    name: str
    """The layer's place in the model, as in `named_modules`."""
    converted: bool
    reason: str
    """What its kernel computes, or else why it has none."""


class Report(list[Record]):
    """Prints as a table."""

    def __repr__(self) -> str:
        rows = [Record._fields]
        rows += [
            (r.name or "(model)", "yes" if r.converted else "no", r.reason)
            for r in self
        ]
        width = max(len(row[0]) for row in rows)
        return "\n".join(f"{a:{width}}  {b:9}  {c}" for a, b, c in rows)


def _looks_like_norm(layer: nn.Module) -> bool:
    """Whether a reader would miss it in the report."""
    if _models.is_named_norm(layer):
        return True
    if any(
        sum(n > 1 for n in each.shape) > 1
        for each in layer.parameters()
        if not nn.parameter.is_lazy(each)
    ):
        return False
    names = read_names(layer)
    has_spread = names & {"mean", "var", "running_var"} and names & {"sqrt", "rsqrt"}
    return bool(has_spread or "std" in names or any(n.endswith("_norm") for n in names))


def _describe(layer: Convertible, following: str | None) -> str:
    if isinstance(layer, Recognized):
        text = recognize(layer, get_original(layer)).describe(following)
        if layer._planner and layer._planner.refusal:
            text += f"; a call ran its own forward, as {layer._planner.refusal}"
        return text
    if not isinstance(layer, Fused):
        return "sync_batch_norm, within its own forward"
    op = "sync_batch_norm" if isinstance(layer, Synchronized) else layer._op
    return " + ".join(filter(None, [op, layer.activation or following]))


def report(model: nn.Module) -> Report:
    """A record for each normalization layer, with `name`, `converted` and `reason`.

    >>> model = torch.nn.Sequential(torch.nn.BatchNorm2d(8), torch.nn.ReLU6())
    >>> norm_mlir.torch.report(norm_mlir.torch.convert(model))
    name  converted  reason
    0     yes        batch_norm + relu6
    """
    _models.check_model(model)
    activations = {
        layer: _sequences.find_activation(layer, following)
        for sequence in model.modules()
        if isinstance(sequence, Fusing)
        for layer, following in _sequences.list_pairs(sequence)
    }
    records = Report()
    for name, layer in _models.list_candidates(model):
        try:
            if is_patched(layer):
                raise Mismatch(_models.PATCHED)
            if isinstance(layer, Convertible):
                records.append(
                    Record(name, True, _describe(layer, activations.get(layer)))
                )
                continue
            _models.choose_class(layer, get_class(layer))
            records.append(Record(name, False, "convert has not been called on it"))
        except Mismatch as mismatch:
            if isinstance(layer, Convertible) or _looks_like_norm(layer):
                records.append(Record(name, False, str(mismatch)))
    return records
