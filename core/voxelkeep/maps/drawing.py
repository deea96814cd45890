"""Draws a map with its colour bar. The subject's left is always on the left.

nilearn takes seconds to load, so it is imported only for the maps that need it.
"""

import io
from typing import Any, NamedTuple

import nibabel
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from nibabel.affines import from_matvec

from voxelkeep.display.plotting import drawing_style
from voxelkeep.display.wording import percent_tick
from voxelkeep.io.slices import Slicer, fullest_planes
from voxelkeep.maps.brain import LEFT, RIGHT, Brain, positions, read_meshes, read_volume
from voxelkeep.maps.slices import MapStyle, colour_scale
from voxelkeep.maps.voxel_maps import Coverage, VoxelMap
from voxelkeep.metrics.ceiling import Floats

_MAX_CENTRES = 3000
_CUTS = 4
_DPI = 100
_MAP_WIDTH = 0.82  # of the figure's width. The colour bar has the rest.
# nilearn does not draw zeros, so the voxels of the mask are kept just above zero.
_JUST_ABOVE_ZERO = 1e-6


class _Scale(NamedTuple):
    """How values become colours."""

    norm: Normalize
    cmap: str


def _rc_params(style: MapStyle) -> Any:
    of_text = ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color")
    return {"axes.facecolor": style.background} | dict.fromkeys(of_text, style.text)


def _on_the_scale(values: Floats, scale: _Scale) -> Floats:
    """Returns each value's position on the colour scale, from just above 0 to 1."""
    scaled: Floats = np.asarray(scale.norm(values)).clip(_JUST_ABOVE_ZERO, 1)
    return scaled


def _cuts(coordinates: np.ndarray, values: Floats) -> list[float]:
    """Spreads slices over the voxels' `coordinates` along one axis. One of them goes through the strongest signal."""
    planes, plane_of_voxel = np.unique(coordinates.round(1), return_inverse=True)
    cuts = np.quantile(planes[plane_of_voxel], (np.arange(_CUTS) + 0.5) / _CUTS, method="nearest")
    strongest = planes[np.bincount(plane_of_voxel, weights=np.nan_to_num(values) ** 2).argmax()]
    cuts[abs(cuts - strongest).argmin()] = strongest
    return [float(cut) for cut in np.unique(cuts)]


def _as_image(volume: np.ndarray, brain: Brain) -> Any:
    """Pads a volume with zeros, without which nilearn loses the outer slices of an oblique volume."""
    one_voxel_back = from_matvec(np.eye(3), [-1, -1, -1])
    return nibabel.Nifti1Image(np.pad(volume, 1), brain.affine @ one_voxel_back)


def _background(brain: Brain, is_dark: bool) -> tuple[Any, dict[str, Any]]:
    """Returns the anatomy or else an even grey over the whole grid, and the options with which nilearn draws it."""
    if brain.anatomy and not brain.missing_anatomy:
        image = read_volume(brain.anatomy, brain)
        return image, {"black_bg": True, "vmin": 0, "vmax": np.quantile(image.dataobj, 0.995) or 1}
    grey = _as_image(np.ones(brain.space.grid.shape, np.float32), brain)
    if is_dark:
        return grey, {"black_bg": True, "vmin": 0, "vmax": 4}
    return grey, {"black_bg": False, "vmin": -8, "vmax": 2}


def _draw_volume(figure: Figure, values: Floats, brain: Brain, scale: _Scale, style: MapStyle) -> None:
    """Draws a row of axial slices, and one of coronal slices."""
    from nilearn.plotting import plot_anat

    background, shades = _background(brain, is_dark=sum(to_rgb(style.background)) < 1.5)
    volume = np.nan_to_num(brain.space.on_grid(_on_the_scale(values, scale)))
    overlay = _as_image(volume, brain)
    coordinates = positions(brain)

    for axis, direction, bottom in ((2, "z", 0.48), (1, "y", 0.02)):
        display = plot_anat(
            background,
            display_mode=direction,
            cut_coords=_cuts(coordinates[:, axis], values),
            figure=figure,
            axes=figure.add_axes((0.005, bottom, _MAP_WIDTH, 0.45)),
            annotate=False,
            colorbar=False,
            radiological=False,
            **shades,
        )
        display.add_overlay(
            overlay,
            threshold=_JUST_ABOVE_ZERO / 2,
            cmap=scale.cmap,
            vmin=0,
            vmax=1,
            resampling_interpolation="nearest",
        )
        display.annotate(size=9)


def _draw_unplaced_volume(figure: Figure, values: Floats, brain: Brain, scale: _Scale) -> None:
    """Draws the slices of a volume without an affine as they are stored. Marking a side would be a guess."""
    axes = figure.add_axes((0.01, 0.08, _MAP_WIDTH, 0.84))
    volume = brain.space.on_grid(values)
    slices = Slicer(volume.shape, None).side_by_side(volume, fullest_planes(np.isfinite(volume)))
    axes.imshow(slices, cmap=scale.cmap, norm=scale.norm)
    axes.set_axis_off()
    figure.text(0.01, 0.02, "The files do not say which side is left.")


def _draw_meshes(figure: Figure, values: Floats, brain: Brain, scale: _Scale) -> None:
    """Draws each hemisphere in a column of its own: in the lateral, medial and ventral views."""
    from nilearn.plotting import plot_surf

    meshes = read_meshes(brain.anatomy, brain)
    views = {"left": ("lateral", "medial"), "right": ("medial", "lateral")}
    width = _MAP_WIDTH / len(meshes)
    for column, mesh in enumerate(meshes):
        on_mesh = np.zeros(len(mesh.points))
        on_mesh[mesh.vertices] = np.nan_to_num(_on_the_scale(values[mesh.voxels], scale))
        left = column * width
        boxes = {
            views[mesh.side][0]: (left, 0.42, width / 2, 0.46),
            views[mesh.side][1]: (left + width / 2, 0.42, width / 2, 0.46),
            "ventral": (left, 0, width, 0.46),
        }
        for view, box in boxes.items():
            plot_surf(
                (mesh.points, mesh.triangles),
                on_mesh,
                hemi=mesh.side,
                view=view,
                cmap=scale.cmap,
                threshold=_JUST_ABOVE_ZERO / 2,
                vmin=0,
                vmax=1,
                colorbar=False,
                axes=figure.add_axes(box, projection="3d"),
                figure=figure,
            )
        figure.text(left + width / 2, 0.89, LEFT if mesh.side == "left" else RIGHT, ha="center")


def _panels(brain: Brain) -> dict[str, np.ndarray]:
    """Splits the voxels into the left hemisphere, the right, and whatever else there is."""
    structures = brain.structures()
    panels = {}
    rest = np.ones(len(brain.space), bool)
    for side in (LEFT, RIGHT):
        if side in structures.names:
            panels[side] = structures.of_voxel == structures.names.index(side)
            rest &= ~panels[side]
    if rest.any():
        panels["Other structures" if structures.names else "The files do not say where these voxels lie"] = rest
    return panels


def _draw_scatter(figure: Figure, values: Floats, brain: Brain, scale: _Scale, is_fraction: bool) -> None:
    """Draws each voxel's value against its number, with a panel for each hemisphere."""
    panels = _panels(brain)
    margins = {"left": 0.1, "right": _MAP_WIDTH, "bottom": 0.14, "top": 0.86, "wspace": 0.06}
    all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False, gridspec_kw=margins)[0]
    size = float(np.clip(4000 / len(values), 2, 36))
    for axes, (title, inside) in zip(all_axes, panels.items(), strict=True):
        numbers = np.flatnonzero(inside) + 1
        axes.scatter(numbers, values[inside], c=values[inside], s=size, cmap=scale.cmap, norm=scale.norm, linewidths=0)
        axes.axhline(0, color="grey", linewidth=0.5)
        axes.set_title(title, fontsize=9)
        axes.set_xlabel("Voxel")
        axes.xaxis.set_major_locator(MaxNLocator(nbins=4, integer=True))
        axes.spines[["top", "right"]].set_visible(False)
        if is_fraction:
            axes.yaxis.set_major_formatter(FuncFormatter(percent_tick))


def _draw_coverage(figure: Figure, coverage: Coverage, scale: _Scale) -> None:
    """Draws the image's square as the participant saw it."""
    axes = figure.add_axes((0.15, 0.14, _MAP_WIDTH - 0.2, 0.72))
    axes.imshow(
        coverage.values, extent=(-0.5, 0.5, -0.5, 0.5), cmap=scale.cmap, norm=scale.norm, interpolation="bilinear"
    )
    centres = coverage.fields[:: 1 + len(coverage.fields) // _MAX_CENTRES]
    axes.scatter(centres[:, 0], centres[:, 1], s=5, c="white", alpha=0.6, edgecolors="black", linewidths=0.2)
    axes.set_xticks((-0.5, 0, 0.5), ("left", "centre", "right"))
    axes.set_yticks((-0.5, 0, 0.5), ("bottom", "centre", "top"))


def draw_figure(voxel_map: VoxelMap, brain: Brain, style: MapStyle) -> Figure:
    """Draws a map in the way that the subject's voxels allow."""
    figure = Figure((style.width / _DPI, style.height / _DPI), dpi=_DPI)
    values = voxel_map.values
    colours = colour_scale(voxel_map)
    scale = _Scale(Normalize(colours.low, colours.high), colours.colours)
    if isinstance(voxel_map, Coverage):
        _draw_coverage(figure, voxel_map, scale)
    elif brain.space.grid.is_volume and brain.affine is not None:
        _draw_volume(figure, values, brain, scale, style)
    elif brain.space.grid.is_volume:
        _draw_unplaced_volume(figure, values, brain, scale)
    elif brain.anatomy and not brain.missing_anatomy:
        _draw_meshes(figure, values, brain, scale)
    else:
        _draw_scatter(figure, values, brain, scale, voxel_map.kind.is_fraction)

    bar_axes = figure.add_axes((_MAP_WIDTH + 0.02, 0.14, 0.018, 0.72))
    ticks = FuncFormatter(percent_tick) if voxel_map.kind.is_fraction else None
    figure.colorbar(ScalarMappable(*scale), cax=bar_axes, format=ticks, label=voxel_map.kind.unit)
    figure.text(0.01, 0.98, style.heading, va="top", fontsize=11)
    return figure


def draw_png(voxel_map: VoxelMap, brain: Brain, style: MapStyle) -> bytes:
    png = io.BytesIO()
    with drawing_style(**_rc_params(style)):
        figure = draw_figure(voxel_map, brain, style)
        figure.savefig(png, format="png", dpi=_DPI * style.pixel_ratio, facecolor=style.background)
    return png.getvalue()
