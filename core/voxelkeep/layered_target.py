"""How the `layered` target is laid out: the parts that an image is described by, and the groups that a decoder weighs.

A part is a square grid of windows over the image. Its central windows come first, and then the others.
"""

from typing import NamedTuple

# Positions are in sevenths of the image, from its centre. That is one patch of ViT-B/32.
IMAGE_SIDE = 7
_CENTRE_RADIUS = 2.1
CONTRAST_CHANNELS = 20


class Part(NamedTuple):
    """One description of an image. The shares of the variance are where the weighing of its groups starts."""

    name: str
    side: int  # of its grid of windows
    centre_share: float
    periphery_share: float = 0.0

    @property
    def positions(self) -> list[float]:
        """The positions of its windows along one side of the image."""
        return [(index + 0.5 - self.side / 2) * IMAGE_SIDE / self.side for index in range(self.side)]

    @property
    def is_central(self) -> list[bool]:
        """For each window, row by row, whether it belongs to the centre."""
        return [x**2 + y**2 < _CENTRE_RADIUS**2 for y in self.positions for x in self.positions]


EARLY = Part("early", side=3, centre_share=0.03, periphery_share=0.07)
MIDDLE = Part("middle", side=5, centre_share=0.40, periphery_share=0.20)
LATE = Part("late", side=3, centre_share=0.04, periphery_share=0.08)
CLASS = Part("class", side=1, centre_share=0.05)
CONTRAST = Part("contrast", side=10, centre_share=0.07, periphery_share=0.06)
_CLIP_PARTS = (EARLY, MIDDLE, LATE, CLASS)


class Group(NamedTuple):
    """Entries of a flattened target that are weighed together."""

    name: str
    entries: slice
    share: float  # of the variance, before the data has its say


WHOLE_TARGET = (Group("target", slice(None), 1.0),)


def layered_groups(size: int) -> list[Group]:
    """Lists the groups of a `layered` target with `size` entries, which tell how wide its CLIP is."""
    clip_entries = size - CONTRAST_CHANNELS * CONTRAST.side**2
    clip_width = clip_entries // sum(part.side**2 for part in _CLIP_PARTS)

    groups = []
    start = 0
    for part in (*_CLIP_PARTS, CONTRAST):
        width = CONTRAST_CHANNELS if part is CONTRAST else clip_width
        middle = start + width * sum(part.is_central)
        end = start + width * part.side**2
        if middle == end:
            groups.append(Group(part.name, slice(start, end), part.centre_share))
        else:
            groups.append(Group(f"{part.name} centre", slice(start, middle), part.centre_share))
            groups.append(Group(f"{part.name} periphery", slice(middle, end), part.periphery_share))
        start = end
    return groups
