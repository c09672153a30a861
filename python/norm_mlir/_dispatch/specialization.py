"""Chooses between a shape's own kernel and a dynamic one.

Static kernels are faster, and each costs a compilation. Two kernels may round
differently, so a shape keeps its first choice for as long as the process lives,
whatever becomes of the kernels in the caches.
"""

from collections.abc import Hashable
from typing import NamedTuple

from .._ir.programs import Program
from .layouts import Shape

# A family is the calls that differ only in their batch and image sizes. A network
# uses one channel count at a few resolutions.
FREE_SHAPES = 3
# Channel counts beyond this many share one family.
MAX_CHANNEL_COUNTS = 32
# A DenseNet has dozens of channel counts at one image size, and a few image sizes.
FREE_CHANNEL_COUNTS, MAX_IMAGES = 3, 16


class Row(NamedTuple):
    """All about a layer or RMS norm that does not depend on its number of rows."""

    kind: Hashable
    shape: Shape
    """That of the normalized axes."""
    behind: Shape
    """The sizes of any other axes that follow them in memory, as an image's do."""
    any_batch: Program
    """With both of those static."""


class Image(NamedTuple):
    """All about a batch or group norm that does not depend on its channels."""

    any_channels: Program
    has_channels_last: bool
    """If not, a static number of channels does nothing for the inner loops."""


class Programs(NamedTuple):
    """Those that can run a call."""

    exact: Program
    resizable: Program
    """With only the channels static."""
    general: Program
    row: Row | None = None
    image: Image | None = None


class History:
    """Its places only fill up, so a shape that found none will never find one."""

    def __init__(self) -> None:
        self._places: dict[Hashable, set[Hashable]] = {}

    def _admit(self, kind: Hashable, member: Hashable, limit: int) -> bool:
        members = self._places.setdefault(kind, set())
        if len(members) < limit:
            members.add(member)
        return member in members

    def choose(self, programs: Programs) -> Program:
        exact, family, general, row, image = programs
        if (
            image
            and self._admit(("images", general), image, MAX_IMAGES)
            and not self._admit(("counts", image), exact, FREE_CHANNEL_COUNTS)
        ):
            return general
        if row is None:
            if not self._admit(("channels", general), family, MAX_CHANNEL_COUNTS):
                family = general
        else:
            # A row's bits may depend on whether its width is static, so that is
            # settled once for any number of rows. Several axes are an image's.
            is_image = len(row.shape) > 1
            limit = FREE_SHAPES if is_image else MAX_CHANNEL_COUNTS
            if not self._admit(("widths", row.kind, is_image), row.shape, limit):
                return general
            # So is whether the image behind the channels is.
            images = "images", row.kind, row.shape
            if row.behind and not self._admit(images, row.behind, FREE_SHAPES):
                return family
            family = row.any_batch
        if self._admit(("shapes", family), exact, FREE_SHAPES):
            return exact
        return general if image and not image.has_channels_last else family
