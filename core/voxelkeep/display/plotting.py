"""Draws charts and rasters with matplotlib: for reports, for export and for notebooks."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.offsetbox import AnnotationBbox, OffsetImage
from matplotlib.patheffects import withStroke
from matplotlib.ticker import FuncFormatter, MaxNLocator
from PIL import Image

from voxelkeep.display.charts import PALETTE, Chart, Series
from voxelkeep.display.rasters import Raster
from voxelkeep.display.wording import percent_tick

# Text stays text: the viewer's fonts draw it, and a $ in a name starts no formula. Journals want TrueType in a PDF.
_STYLE: Any = {
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "font.size": 9,
    "svg.hashsalt": "voxelkeep",
}
_ONE_AT_A_TIME = threading.RLock()
_MARKERS = "os^Dv"
_LEGEND_ROW_INCHES = 0.19
_POINT_IMAGE_POINTS = 24
_MAX_SECTION_LABELS = 16
_TEXT_OUTLINE = withStroke(linewidth=2, foreground="black")


def _whole_numbers() -> MaxNLocator:
    return MaxNLocator(nbins=8, integer=True, min_n_ticks=1)


def _legend_columns(chart: Chart) -> int:
    """Counts how many of the longest label fit side by side, up to four."""
    labels = [series.label for series in chart.series if not series.session]
    labels += [mark.label for mark in chart.marks]
    longest = max(map(len, labels), default=0)
    return max(1, min(4, 66 // (longest + 7)))


def _line_style(chart: Chart, index: int) -> str:
    if chart.kind == "scatter":
        return ""
    return "--" if chart.is_dashed(index) else "-"


def _draw_series(axes: Axes, chart: Chart, series: Series, index: int, colour: str) -> Line2D:
    """Draws a series and the band of its intervals. Returns its line, for the legend."""
    x = [point.x + chart.dodge(index) for point in series.points]
    y = [point.y for point in series.points]
    marker = _MARKERS[index % len(_MARKERS)] if chart.has_markers(series) else ""
    if series.is_faint:
        (line,) = axes.plot(x, y, f"{marker}:", color=colour, linewidth=1, markersize=2, alpha=0.5)
    else:
        (line,) = axes.plot(
            x, y, marker + _line_style(chart, index), color=colour, linewidth=1.5 if marker else 1, markersize=3
        )

    intervals = [point.interval for point in series.points if point.interval]
    if chart.has_band(index):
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
    with_points = chart.drawn_series
    for index, series in enumerate(with_points):
        lines.append(_draw_series(axes, chart, series, index=index, colour=PALETTE[index % len(PALETTE)]))
        labels.append(series.label)
    for point in (point for series in with_points for point in series.points if point.image):
        thumbnail = np.asarray(Image.open(io.BytesIO(point.image or b"")))
        image = OffsetImage(thumbnail, zoom=_POINT_IMAGE_POINTS / max(thumbnail.shape))
        axes.add_artist(AnnotationBbox(image, (point.x, point.y), frameon=False))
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
        axes.yaxis.set_major_formatter(percent_tick)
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
    formatter = FuncFormatter(percent_tick) if chart.is_percent else None
    axes.figure.colorbar(mesh, ax=axes, label=chart.y_label, format=formatter)


def _draw_raster(axes: Axes, raster: Raster) -> None:
    rows, columns, _ = raster.pixels.shape
    aspect: Any = rows / columns if raster.keeps_proportions else "auto"
    axes.imshow(raster.pixels, extent=(0, 1, 0, 1), aspect=aspect, interpolation="none")
    for left, right, left_name, right_name in raster.sides:
        for x, name, alignment in ((left + 0.005, left_name, "left"), (right - 0.005, right_name, "right")):
            axes.text(x, 0.5, name, color="white", ha=alignment, va="center", path_effects=[_TEXT_OUTLINE])
    for section in raster.sections[1:]:
        axes.axvline(section.x, color=PALETTE[1], linewidth=0.8)
    centres = raster.section_centres()[:: 1 + len(raster.sections) // _MAX_SECTION_LABELS]
    axes.set_xticks([mark.x for mark in centres], [mark.label for mark in centres])
    axes.set(yticks=[], xlabel=raster.x_label, ylabel=raster.y_label)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    if scale := raster.scale:
        colours = ScalarMappable(Normalize(scale.low, scale.high), scale.colours)
        formatter = FuncFormatter(percent_tick) if scale.is_percent else None
        axes.figure.colorbar(colours, cax=axes.inset_axes((1.02, 0, 0.025, 1)), label=scale.unit, format=formatter)


def _draw_chart(axes: Axes, chart: Chart) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_locator(_whole_numbers())
    axes.set_xlabel(chart.x_label)
    if chart.kind == "heat_map":
        _draw_heat_map(axes, chart)
    else:
        _draw_lines(axes, chart)


def _figure_size(shown: Chart | Raster, with_title: bool) -> tuple[float, float]:
    """Gives the width and the height in inches, with room for the legend."""
    width, height = (6.4, 4) if with_title else (4.2, 2.3)
    if isinstance(shown, Raster):
        rows, columns, _ = shown.pixels.shape
        proportional = max(1.0, 0.9 * width * rows / columns) + (1 if with_title else 0)
        return width, min(height, proportional) if shown.keeps_proportions else height
    named_series = [series for series in shown.series if not series.session]
    legend_rows = len(named_series) // _legend_columns(shown)
    return width, height + _LEGEND_ROW_INCHES * legend_rows


@contextmanager
def drawing_style(**settings: Any) -> Iterator[None]:
    """Applies Voxelkeep's style to matplotlib. Its settings are global, so one thread draws at a time."""
    with _ONE_AT_A_TIME, matplotlib.rc_context(_STYLE | settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def as_file(figure: Figure, image_format: str, dpi: float | None = None) -> bytes:
    """Renders a figure as the bytes of a PNG, SVG or PDF file."""
    image = io.BytesIO()
    with drawing_style():
        figure.savefig(image, format=image_format, dpi=dpi)
    return image.getvalue()


def draw(shown: Chart | Raster, image_format: str = "svg", with_title: bool = False, dpi: int = 200) -> bytes:
    """Draws a chart or a raster as an image file's bytes. `with_title` makes it larger, with its title and caption."""
    with drawing_style():
        figure = Figure(figsize=_figure_size(shown, with_title), layout="constrained")
        if isinstance(shown, Raster):
            _draw_raster(figure.subplots(), shown)
        else:
            _draw_chart(figure.subplots(), shown)
        if with_title:
            figure.suptitle(shown.title)
            figure.supxlabel(shown.caption, fontsize=7, wrap=True)
        return as_file(figure, image_format, dpi)


class NotebookFigure(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        return as_file(self, "png")
