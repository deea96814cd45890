"""Draws retrievals as the papers do: the image that was shown, beside the images that a model ranked first."""

from __future__ import annotations

import io
import textwrap
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from voxelkeep import display
from voxelkeep.display import wording
from voxelkeep.display.charts import FIGURE_WIDTH_MM, PALETTE, EvidenceGrid
from voxelkeep.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ImageLike = str | Path | bytes | Image.Image  # a file, the bytes of one, or the image itself
Frame = Literal["shown", "hit"] | None

_FRAMES = {"shown": PALETTE[0], "hit": PALETTE[2]}
_FOR, _AGAINST = (230, 40, 20), (20, 90, 230)
_MAX_TINT = 0.7
_IMAGES_IN_A_ROW = 6
_TRIAL_GAP = 0.25
_MM_PER_INCH = 25.4
_LINE_SPACING = 1.35
_CHARACTER_WIDTH = 0.56  # of the font's size


class Tile(NamedTuple):
    """One image of a figure, under its label."""

    image: ImageLike
    label: str
    frame: Frame = None


def _opened(image: ImageLike) -> Image.Image:
    if isinstance(image, Image.Image):
        return image.convert("RGB")
    with Image.open(io.BytesIO(image) if isinstance(image, bytes) else image) as opened:
        return ImageOps.exif_transpose(opened).convert("RGB")


def _as_jpeg(image: Image.Image) -> bytes:
    image.save(jpeg := io.BytesIO(), "JPEG", quality=90)
    return jpeg.getvalue()


def with_evidence(image: ImageLike, evidence: EvidenceGrid, strongest: float) -> bytes:
    """Tints a grey copy of an image by each place's part in its score. Returns a JPEG.

    `strongest` is the evidence that gets the full tint. The images of one trial should share it.
    """
    grey = ImageOps.grayscale(_opened(image))
    shares = np.array(evidence, np.float32) / max(strongest, 1e-9)
    smooth = np.asarray(Image.fromarray(shares).resize(grey.size, Image.Resampling.BICUBIC)).clip(-1, 1)[..., None]
    tint = _MAX_TINT * abs(smooth)
    blended = (1 - tint) * np.asarray(grey)[..., None] + tint * np.where(smooth > 0, _FOR, _AGAINST)
    return _as_jpeg(Image.fromarray(blended.astype(np.uint8)))


def erased_tile() -> bytes:
    """Draws the JPEG that stands in for an image that was erased with another subject."""
    tile = Image.new("RGB", (256, 256), "#e7ebf0")
    ImageDraw.Draw(tile).text((128, 128), "erased", fill="#566070", anchor="mm", font_size=36)
    return _as_jpeg(tile)


def _show_tile(axes: Axes, tile: Tile, points: float) -> None:
    axes.imshow(_opened(tile.image), interpolation="none")
    axes.set(xticks=[], yticks=[])
    axes.set_title(tile.label, fontsize=points, parse_math=False, pad=0.45 * points)
    axes.spines[:].set(visible=tile.frame is not None, color=_FRAMES[tile.frame or "hit"], linewidth=points / 3)


def _lefts(row: Sequence[Tile]) -> list[float]:
    """Places a row's tiles, in widths of a tile. A gap comes before each further trial."""
    return list(accumulate((1 + _TRIAL_GAP * (tile.frame == "shown") for tile in row[1:]), initial=0.0))


def plot_tiles(rows: Sequence[Sequence[Tile]], title: str = "", width_mm: float = FIGURE_WIDTH_MM) -> Figure:
    """Draws rows of labelled images under a title. The height follows from the width."""
    lefts_by_row = [_lefts(row) for row in rows]
    columns = 1 + max(lefts[-1] for lefts in lefts_by_row)
    width = 72 * width_mm / _MM_PER_INCH  # All lengths are in points.
    cell = width / columns
    points = min(cell / 11, 8)
    line = _LINE_SPACING * points
    characters = int(width / (_CHARACTER_WIDTH * points))
    title_lines = [wrapped for text in title.splitlines() for wrapped in textwrap.wrap(text, characters)]
    row_heights = [cell + line * max(1 + tile.label.count("\n") for tile in row) for row in rows]
    top = line * (len(title_lines) + 0.5)
    height = top + sum(row_heights)

    figure = display.NotebookFigure(figsize=(width / 72, height / 72))
    figure.suptitle(
        "\n".join(title_lines), x=0.05 / columns, y=1 - 2 / height, ha="left", size=points, parse_math=False
    )
    for row, lefts, bottom in zip(rows, lefts_by_row, top + np.cumsum(row_heights), strict=True):
        for column, tile in zip(lefts, row, strict=True):
            box = ((column + 0.05) / columns, 1 - (bottom - 0.07 * cell) / height, 0.9 / columns, 0.9 * cell / height)
            _show_tile(figure.add_axes(box), tile, points)
    return figure


def retrieval_tiles(
    shown: ImageLike,
    retrieved: Sequence[ImageLike],
    probabilities: Sequence[float | None],
    hits: Sequence[bool],
    label: str = "Shown",
) -> list[Tile]:
    """Gives the image shown under `label`, and then each candidate under its rank and probability."""
    tiles = [Tile(shown, label, "shown")]
    for rank, (image, probability, is_hit) in enumerate(zip(retrieved, probabilities, hits, strict=True), 1):
        tiles.append(Tile(image, wording.candidate(rank, probability), "hit" if is_hit else None))
    return tiles


def in_rows(tiles: Sequence[Tile]) -> list[Sequence[Tile]]:
    """Wraps tiles into rows that fit a page."""
    return [tiles[start : start + _IMAGES_IN_A_ROW] for start in range(0, len(tiles), _IMAGES_IN_A_ROW)]


def plot_retrieval(
    shown: ImageLike,
    retrieved: Sequence[ImageLike],
    probabilities: Sequence[float | None] | None = None,
    hits: Sequence[bool] | None = None,
    title: str = "",
) -> Figure:
    """Draws the image that a trial showed beside the images that a model retrieved for it.

    Args:
        shown: The image that was shown, as a file or a PIL image.
        retrieved: The best candidates, best first.
        probabilities: Each candidate's probability, as from `predict_proba`.
        hits: Whether each candidate is the image shown, which gets a green frame. By default they are compared.
        title: A line or two above the images.

    Returns:
        A matplotlib figure, which a notebook displays and `savefig` writes.

    Example:
        >>> from PIL import Image
        >>> red, blue = Image.new("RGB", (64, 64), "red"), Image.new("RGB", (64, 64), "blue")
        >>> [axes.get_title() for axes in plot_retrieval(red, [red, blue], [0.9, 0.1]).axes]
        ['Shown', '1: 90%', '2: 10%']
    """
    if probabilities is None:
        probabilities = [None] * len(retrieved)
    if hits is None:
        hits = [candidate == shown for candidate in retrieved]
    if not len(retrieved) == len(probabilities) == len(hits):
        raise InputError("invalid_argument", "Each retrieved image needs one probability and one entry in `hits`.")

    return plot_tiles(in_rows(retrieval_tiles(shown, retrieved, probabilities, hits)), title)
