"""Arrays as coloured images, such as a carpet plot or a slice of the brain. The window and reports show them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxelkeep.display.charts import Mark
from voxelkeep.io.slices import Position, Slicer

Pixels = NDArray[np.uint8]  # rows x columns x RGBA

_OUTLINE = (255, 176, 0, 255)


class ColourScale(NamedTuple):
    """How values become colours."""

    low: float
    high: float
    colours: Literal["gray", "viridis", "Spectral_r"]
    unit: str = ""
    is_percent: bool = False

    def paint(self, values: NDArray[Any]) -> Pixels:
        """Colours each value. NaN is transparent."""
        from matplotlib import colormaps  # The window opens without matplotlib.

        fractions = (values - self.low) / max(self.high - self.low, 1e-30)
        pixels: Pixels = colormaps[self.colours](fractions.clip(0, 1), bytes=True)
        return pixels

    def label(self, value: float) -> str:
        return f"{100 * value:.3g}%" if self.is_percent else f"{value:.3g}"

    @staticmethod
    def up_to(values: NDArray[Any], colours: Literal["gray", "viridis"], unit: str = "") -> ColourScale:
        """Runs from zero to nearly the highest value, so that one stray voxel does not darken the rest."""
        finite = values[np.isfinite(values)]
        return ColourScale(0.0, float(np.quantile(finite, 0.99)) if finite.size else 1.0, colours, unit)


BACKDROP = ColourScale(-1, 6, "gray")  # It paints zeros dark grey.


@dataclass(frozen=True, eq=False)
class Raster:
    """An image with what it takes to read it. One without axis labels keeps its proportions, and others stretch."""

    title: str
    caption: str
    pixels: Pixels
    scale: ColourScale | None = None  # for its colour bar
    x_label: str = ""
    y_label: str = ""
    sections: list[Mark] = field(default_factory=list)  # where each part, such as a run, begins: from 0 to 1
    # For each slice in it: the left and the right edge, from 0 to 1, and what lies there.
    sides: list[tuple[float, float, str, str]] = field(default_factory=list)

    is_empty = False

    @property
    def keeps_proportions(self) -> bool:
        return not self.x_label

    def section_centres(self) -> list[Mark]:
        """Puts each section's label at its middle."""
        ends = [*(section.x for section in self.sections[1:]), 1.0]
        return [Mark((section.x + end) / 2, section.label) for section, end in zip(self.sections, ends, strict=False)]


def sections_by_run(runs: NDArray[np.int64]) -> list[Mark]:
    """Marks where each run begins, given the run of each column."""
    starts = np.flatnonzero(np.diff(runs, prepend=runs[0] - 1))
    return [Mark(start / len(runs), str(runs[start])) for start in starts.tolist()]


def over(top: Pixels, bottom: Pixels) -> Pixels:
    """Shows `bottom` wherever `top` is transparent."""
    return np.where(top[..., 3:] > 0, top, bottom)


def _edge(inside: NDArray[np.bool_]) -> NDArray[np.bool_]:
    padded = np.pad(inside, 1)
    is_surrounded = padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]
    return inside & ~is_surrounded


def three_slices(
    title: str,
    caption: str,
    slicer: Slicer,
    position: Position,
    volume: NDArray[Any],
    scale: ColourScale,
    outlined: NDArray[np.bool_] | None = None,
    has_backdrop: bool = False,
) -> Raster:
    """Shows the three slices through `position` of an upright volume, and perhaps the outline of a mask.

    With a backdrop, the voxels that have no value are dark, and not transparent.
    """
    pixels = scale.paint(slicer.side_by_side(volume, position))
    if has_backdrop:
        pixels = over(pixels, BACKDROP.paint(slicer.side_by_side(np.zeros(volume.shape), position)))
    if outlined is not None:
        pixels[_edge(slicer.side_by_side(outlined, position) == 1)] = _OUTLINE
    if not slicer.is_oriented:
        caption += " The files do not say which side is left."
    return Raster(title, caption, pixels, scale if scale.unit else None, sides=slicer.sides_in_a_row())
