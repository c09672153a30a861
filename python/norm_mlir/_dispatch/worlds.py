"""Lends a layer the communicator of its peers, under the label that they compare."""

import functools
from contextlib import AbstractContextManager
from typing import Any

from .. import _core
from . import checks
from .arrays import Array
from .axes import find_sides
from .calls import Call, Peers
from .layouts import Shape
from .ranks import Label, check_timeout, find_ranks
from .tokens import Token, introduce


@functools.lru_cache(maxsize=1024)
def _find_statistics_shape(op: str, axis: Any, groups: int, shape: Shape) -> Shape:
    return find_sides(op, axis, groups, tuple(shape)).statistics.shape


class World:
    def __init__(self, peers: Peers, op: str = "sync_batch_norm") -> None:
        """Checks the arguments that the synchronized ops share. Sends nothing."""
        checks.optional_string("name", peers.name)
        self.name = peers.name or op
        self.timeout = check_timeout(peers.timeout)
        self.ranks = find_ranks("comm", peers.comm)
        self._token = peers.token

    def find_note(self, x: Array, target: str | None) -> str | None:
        """What tells the layer from its namesakes. Its first call is collective."""
        if (token := self._token) is None:
            return None
        token = token if isinstance(token, Token) else Token(*token.tolist())
        return introduce(self.ranks, token, self.name, self.timeout, x, target)

    def borrow(
        self, call: Call, x: Array
    ) -> AbstractContextManager[_core.Communicator]:
        """`x` is that of the call, as a NumPy array or a tensor."""
        shape = _find_statistics_shape(call.op, call.axis, call.groups, x.shape)
        note = self.find_note(x, call.target)
        if call.op == "rms_norm":
            # Its messages have the form of the other norms', with another meaning.
            note = f"{note}, an RMS norm" if note else "an RMS norm"
        return self.ranks.use(self.timeout, Label(self.name, note, shape))
