"""Draws a chart with matplotlib, for reports and for export."""

import io
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from PIL import Image, ImageDraw

from voxelkeep.charts import PALETTE, Chart

# Text stays text: the viewer's fonts draw it, and a $ in a name starts no formula.
_STYLE: Any = {"svg.fonttype": "none", "text.parse_math": False, "font.size": 9, "svg.hashsalt": "voxelkeep"}


def _whole_numbers() -> MaxNLocator:
    return MaxNLocator(nbins=8, integer=True, min_n_ticks=1)


def _percent(value: float, _: object) -> str:
    return f"{round(100 * value, 4):g}%"


def _legend_columns(chart: Chart) -> int:
    longest = max((len(series.label) for series in chart.series if not series.session), default=0)
    return max(1, min(4, 66 // (longest + 7)))


def _lines(axes: Axes, chart: Chart) -> None:
    sessions = [series.session for series in chart.series if series.session]
    shades = ScalarMappable(Normalize(min(sessions, default=0), max(sessions, default=1) + 0.01), "viridis")
    lines, labels = [], []
    for index, series in enumerate(series for series in chart.series if series.points):
        x, y = [point.x for point in series.points], [point.y for point in series.points]
        if series.session:
            axes.plot(
                x, y, ".-", color=shades.to_rgba(np.array(series.session)), linewidth=0.8, markersize=2.5, alpha=0.6
            )
            continue
        colour = "black" if sessions else PALETTE[index % len(PALETTE)]
        style = "" if chart.kind == "scatter" else "--" if chart.is_dashed(index) else "-"
        lines += axes.plot(x, y, "os^Dv"[index % 5] + style, color=colour, linewidth=1.5, markersize=3)
        labels.append(series.label)
        if intervals := [point.interval for point in series.points if point.interval and chart.has_bands]:
            low, high = zip(*intervals, strict=True)
            axes.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0 if len(x) > 1 else 5)
    for start, end in chart.links:
        axes.plot([start.x, end.x], [start.y, end.y], color="grey", linewidth=0.5, alpha=0.5, zorder=0)
    if chart.chance is not None:
        lines.append(axes.axhline(chart.chance, color="grey", linestyle="--", linewidth=1))
        labels.append("chance")
    if len(lines) > 1:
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
    if len(sessions) > 1:
        axes.figure.colorbar(shades, ax=axes, label="Session", ticks=_whole_numbers())
    if chart.is_percent:
        axes.yaxis.set_major_formatter(_percent)
    axes.set_ylabel(chart.y_label)
    axes.grid(axis="y", alpha=0.25)


def _heat_map(axes: Axes, chart: Chart) -> None:
    columns, rows, values = chart.grid()
    mesh = axes.pcolormesh(np.array(values, float), cmap="viridis", rasterized=True)
    for axis, labels in ((axes.xaxis, columns), (axes.yaxis, rows)):
        step = 1 + len(labels) // 10
        axis.set_ticks(np.arange(len(labels))[::step] + 0.5, [f"{label:g}" for label in labels[::step]])
    axes.invert_yaxis()
    axes.set_ylabel(chart.row_label)
    axes.figure.colorbar(
        mesh, ax=axes, label=chart.y_label, format=FuncFormatter(_percent) if chart.is_percent else None
    )


def draw(chart: Chart, image_format: str = "svg", with_title: bool = False) -> bytes:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        width, height = (6.4, 4) if with_title else (4.2, 2.7)
        legend_rows = sum(not series.session for series in chart.series) // _legend_columns(chart)
        figure = Figure(figsize=(width, height + 0.19 * legend_rows), layout="constrained")
        axes = figure.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        axes.xaxis.set_major_locator(_whole_numbers())
        axes.set_xlabel(chart.x_label)
        (_heat_map if chart.kind == "heat_map" else _lines)(axes, chart)
        if with_title:
            figure.suptitle(chart.title)
            figure.supxlabel(chart.caption, fontsize=7, wrap=True)
        figure.savefig(image := io.BytesIO(), format=image_format, dpi=200)
    return image.getvalue()


def erased_tile() -> bytes:
    """Draws the JPEG that stands in for a picture that was erased with another subject."""
    tile = Image.new("RGB", (256, 256), "#e7ebf0")
    ImageDraw.Draw(tile).text((128, 128), "erased", fill="#566070", anchor="mm", font_size=36)
    jpeg = io.BytesIO()
    tile.save(jpeg, "JPEG")
    return jpeg.getvalue()
