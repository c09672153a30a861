"""Lends a layer the communicator of its peers, under the label that they compare."""

from contextlib import AbstractContextManager

from .. import _core
from . import checks
from .arrays import Array
from .calls import Call, Peers
from .ranks import Label, check_timeout, find_ranks
from .tokens import Token, introduce


class World:
    def __init__(self, peers: Peers) -> None:
        """Checks the arguments that the synchronized ops share. Sends nothing."""
        checks.optional_string("name", peers.name)
        self.name = peers.name or "sync_batch_norm"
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
        shape = x.shape
        axes = sorted(axis % len(shape) for axis in call.feature_axes)
        features = [shape[axis] for axis in axes]
        label = Label(self.name, self.find_note(x, call.target), tuple(features))
        return self.ranks.use(self.timeout, label)
