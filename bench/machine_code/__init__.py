"""Follows sm_90 machine code through a launch, to count what it executes."""

from .instruction import NotModelled
from .trace import Grid, Trace, trace

__all__ = ["Grid", "NotModelled", "Trace", "trace"]
