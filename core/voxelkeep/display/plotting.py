"""Draws charts and retrievals with matplotlib: for reports, for export and for notebooks."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator
from PIL import Image, ImageDraw, ImageOps

from voxelkeep.display import wording
from voxelkeep.display.charts import PALETTE, Chart, Series
from voxelkeep.errors import InputError

# Text stays text: the viewer's fonts draw it, and a $ in a name starts no formula.
_STYLE: Any = {"svg.fonttype": "none", "text.parse_math": False, "font.size": 9, "svg.hashsalt": "voxelkeep"}
_MARKERS = "os^Dv"
_LEGEND_ROW_INCHES = 0.19
_IMAGES_IN_A_ROW = 6
_IMAGE_INCHES = 1.5

ImageLike = str | Path | bytes | Image.Image  # a file, the bytes of one, or the image itself


def _whole_numbers() -> MaxNLocator:
    return MaxNLocator(nbins=8, integer=True, min_n_ticks=1)


def _percent(value: float, _: object) -> str:
    return f"{round(100 * value, 4):g}%"


def _legend_columns(chart: Chart) -> int:
    """Counts how many of the longest label fit side by side, up to four."""
    longest = max((len(series.label) for series in chart.series if not series.session), default=0)
    return max(1, min(4, 66 // (longest + 7)))


def _line_style(chart: Chart, index: int) -> str:
    if chart.kind == "scatter":
        return ""
    return "--" if chart.is_dashed(index) else "-"


def _draw_series(axes: Axes, chart: Chart, series: Series, index: int, colour: str) -> Line2D:
    """Draws a series and the band of its intervals. Returns its line, for the legend."""
    x = [point.x for point in series.points]
    y = [point.y for point in series.points]
    marker = _MARKERS[index % len(_MARKERS)]
    if series.is_faint:
        (line,) = axes.plot(x, y, f"{marker}:", color=colour, linewidth=1, markersize=2, alpha=0.5)
    else:
        (line,) = axes.plot(x, y, marker + _line_style(chart, index), color=colour, linewidth=1.5, markersize=3)

    intervals = [point.interval for point in series.points if point.interval]
    if chart.has_bands and intervals:
        lows = [low for low, _ in intervals]
        highs = [high for _, high in intervals]
        edge_width = 0 if len(x) > 1 else 5  # The band of a single point has no area.
        axes.fill_between(x, lows, highs, color=colour, alpha=0.15, linewidth=edge_width)
    return line


def _draw_legend(axes: Axes, chart: Chart, lines: list[Line2D], labels: list[str]) -> None:
    axes.legend(
        lines,
        labels,
        frameon=False,
        ncols=_legend_columns(chart),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        borderpad=0,
        borderaxespad=0.3,
        columnspacing=1,
    )


def _draw_lines(axes: Axes, chart: Chart) -> None:
    """Draws a chart of lines, or a scatter."""
    lines = []
    labels = []
    with_points = [series for series in chart.series if series.points]
    for index, series in enumerate(with_points):
        lines.append(_draw_series(axes, chart, series, index=index, colour=PALETTE[index % len(PALETTE)]))
        labels.append(series.label)
    for start, end in chart.links:
        axes.plot([start.x, end.x], [start.y, end.y], color="grey", linewidth=0.5, alpha=0.5, zorder=0)
    if chart.chance is not None:
        lines.append(axes.axhline(chart.chance, color="grey", linestyle="--", linewidth=1))
        labels.append(chart.chance_label)
    for mark in chart.marks:
        lines.append(axes.axvline(mark.x, color="grey", linestyle=":", linewidth=1.2))
        labels.append(mark.label)

    if len(lines) > 1:
        _draw_legend(axes, chart, lines, labels)
    if chart.is_percent:
        axes.yaxis.set_major_formatter(_percent)
    axes.set_ylabel(chart.y_label)
    axes.grid(axis="y", alpha=0.25)


def _draw_heat_map(axes: Axes, chart: Chart) -> None:
    columns, rows, values = chart.grid()
    mesh = axes.pcolormesh(np.array(values, float), cmap="viridis", rasterized=True)
    for axis, labels in ((axes.xaxis, columns), (axes.yaxis, rows)):
        step = 1 + len(labels) // 10
        cell_centres = np.arange(len(labels)) + 0.5
        axis.set_ticks(cell_centres[::step], [f"{label:g}" for label in labels[::step]])
    axes.invert_yaxis()
    axes.set_ylabel(chart.row_label)
    formatter = FuncFormatter(_percent) if chart.is_percent else None
    axes.figure.colorbar(mesh, ax=axes, label=chart.y_label, format=formatter)


def _figure_size(chart: Chart, with_title: bool) -> tuple[float, float]:
    """Gives the width and the height in inches, with room for the legend."""
    width, height = (6.4, 4) if with_title else (4.2, 2.7)
    named_series = [series for series in chart.series if not series.session]
    legend_rows = len(named_series) // _legend_columns(chart)
    return width, height + _LEGEND_ROW_INCHES * legend_rows


def draw(chart: Chart, image_format: str = "svg", with_title: bool = False, dpi: int = 200) -> bytes:
    """Draws a chart as an image file's bytes. `with_title` makes it larger, and adds its title and caption."""
    image = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=_figure_size(chart, with_title), layout="constrained")
        axes = figure.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        axes.xaxis.set_major_locator(_whole_numbers())
        axes.set_xlabel(chart.x_label)

        if chart.kind == "heat_map":
            _draw_heat_map(axes, chart)
        else:
            _draw_lines(axes, chart)
        if with_title:
            figure.suptitle(chart.title)
            figure.supxlabel(chart.caption, fontsize=7, wrap=True)
        figure.savefig(image, format=image_format, dpi=dpi)
    return image.getvalue()


def as_png(figure: Figure) -> bytes:
    """Renders a figure as the bytes of a PNG file."""
    image = io.BytesIO()
    figure.savefig(image, format="png")
    return image.getvalue()


class _NotebookFigure(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        return as_png(self)


def _show_image(axes: Axes, image: ImageLike, title: str, is_shown: bool) -> None:
    if not isinstance(image, Image.Image):
        with Image.open(io.BytesIO(image) if isinstance(image, bytes) else image) as opened:
            image = ImageOps.exif_transpose(opened)
    axes.imshow(image.convert("RGB"))
    axes.set(xticks=[], yticks=[], visible=True)
    axes.set_title(title, fontsize=9, parse_math=False)
    axes.spines[:].set(visible=is_shown, color=PALETTE[2], linewidth=4)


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

    columns = min(len(retrieved) + 1, _IMAGES_IN_A_ROW)
    rows = len(retrieved) // columns + 1
    width = _IMAGE_INCHES * (_IMAGES_IN_A_ROW if title else columns)
    height = (_IMAGE_INCHES + 0.3) * rows + (0.5 if title else 0)
    figure = _NotebookFigure(figsize=(width, height), layout="constrained")
    figure.suptitle(title, fontsize=9, parse_math=False)
    first, *others = figure.subplots(rows, columns, squeeze=False, subplot_kw={"visible": False}).flat
    _show_image(first, shown, "Shown", is_shown=False)
    for place, (image, probability, is_hit) in enumerate(zip(retrieved, probabilities, hits, strict=True), 1):
        label = str(place) if probability is None else f"{place}: {wording.probability(probability)}"
        _show_image(others[place - 1], image, label, is_hit)
    return figure


def erased_tile() -> bytes:
    """Draws the JPEG that stands in for an image that was erased with another subject."""
    tile = Image.new("RGB", (256, 256), "#e7ebf0")
    ImageDraw.Draw(tile).text((128, 128), "erased", fill="#566070", anchor="mm", font_size=36)
    jpeg = io.BytesIO()
    tile.save(jpeg, "JPEG")
    return jpeg.getvalue()
