"""Draws a map with its colour bar. The subject's left is always on the left. nilearn takes seconds to load."""

import io
import re
import threading
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import nibabel
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from nibabel.affines import from_matvec
from nibabel.cifti2.cifti2_axes import ScalarAxis
from nibabel.gifti.gifti import GiftiDataArray, GiftiMetaData

from voxelkeep.display import wording
from voxelkeep.display.charts import Cell, as_csv, bounded_cells
from voxelkeep.errors import InputError
from voxelkeep.maps.brain import LEFT, RIGHT, Brain, positions, read_meshes, read_volume
from voxelkeep.maps.ceiling import Ceiling, Figures
from voxelkeep.maps.slices import MapStyle, montage, sides_caption
from voxelkeep.maps.voxel_maps import BrainMaps, Coverage, VoxelMap
from voxelkeep.metrics.ceiling import Floats
from voxelkeep.store.outputs import Output
from voxelkeep.study.exports import write_nifti, write_npy

_COLOURS = "viridis"
_SIGNED_COLOURS = "Spectral_r"
_MOST_CENTRES = 3000
_CUTS = 4
_DPI = 100
_MAP_WIDTH = 0.82  # of the picture; the rest is the colour bar's
# nilearn leaves zeros out, so the voxels of the mask are kept just above.
_JUST_ABOVE_ZERO = 1e-6
_ONE_AT_A_TIME = threading.Lock()  # matplotlib's settings are global


class _Scale(NamedTuple):
    """How values become colours."""

    norm: Normalize
    cmap: str


def _style(style: MapStyle) -> Any:
    of_text = ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color")
    plain = {"font.size": 9, "text.parse_math": False, "axes.facecolor": style.background}
    return plain | dict.fromkeys(of_text, style.text)


def _percent(value: float, _: object) -> str:
    return f"{round(100 * value, 4):g}%"


def _on_the_scale(values: Floats, scale: _Scale) -> Floats:
    """Gives each value's place among the colours, from just above 0 to 1."""
    places: Floats = np.asarray(scale.norm(values)).clip(_JUST_ABOVE_ZERO, 1)
    return places


def _cuts(positions: np.ndarray, values: Floats) -> list[float]:
    """Spreads slices over the voxels' `positions` along one axis. One goes through the most signal."""
    planes, plane_of_voxel = np.unique(positions.round(1), return_inverse=True)
    cuts = np.quantile(planes[plane_of_voxel], (np.arange(_CUTS) + 0.5) / _CUTS, method="nearest")
    strongest = planes[np.bincount(plane_of_voxel, weights=np.nan_to_num(values) ** 2).argmax()]
    cuts[abs(cuts - strongest).argmin()] = strongest
    return [float(cut) for cut in np.unique(cuts)]


def _as_image(volume: np.ndarray, brain: Brain) -> Any:
    """Gives a volume a border of zeros, without which nilearn loses the outer slices of a tilted one."""
    one_voxel_back = from_matvec(np.eye(3), [-1, -1, -1])
    return nibabel.Nifti1Image(np.pad(volume, 1), brain.affine @ one_voxel_back)


def _background(brain: Brain, is_dark: bool) -> tuple[Any, dict[str, Any]]:
    """Gives the anatomy or else an even grey over the whole grid, and the options with which nilearn draws it."""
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
    """Draws slices as they are stored. Marking a side would be a guess."""
    axes = figure.add_axes((0.01, 0.08, _MAP_WIDTH, 0.84))
    axes.imshow(montage(brain.space.on_grid(values), None, columns=4), cmap=scale.cmap, norm=scale.norm)
    axes.set_axis_off()
    figure.text(0.01, 0.02, sides_caption(None))


def _draw_meshes(figure: Figure, values: Floats, brain: Brain, scale: _Scale) -> None:
    """Draws each hemisphere in a column of its own: from its side, from the middle and from below."""
    from nilearn.plotting import plot_surf

    meshes = read_meshes(brain.anatomy, brain)
    views = {"left": ("lateral", "medial"), "right": ("medial", "lateral")}
    width = _MAP_WIDTH / len(meshes)
    for place, mesh in enumerate(meshes):
        on_mesh = np.zeros(len(mesh.points))
        on_mesh[mesh.vertices] = np.nan_to_num(_on_the_scale(values[mesh.voxels], scale))
        left = place * width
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
    """Parts the voxels into the left hemisphere, the right, and whatever else there is."""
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


def _draw_lists(figure: Figure, values: Floats, brain: Brain, scale: _Scale, is_fraction: bool) -> None:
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
            axes.yaxis.set_major_formatter(FuncFormatter(_percent))


def _draw_coverage(figure: Figure, coverage: Coverage, scale: _Scale) -> None:
    """Draws the image's square as the participant saw it."""
    axes = figure.add_axes((0.15, 0.14, _MAP_WIDTH - 0.2, 0.72))
    axes.imshow(
        coverage.values, extent=(-0.5, 0.5, -0.5, 0.5), cmap=scale.cmap, norm=scale.norm, interpolation="bilinear"
    )
    centres = coverage.centres[:: 1 + len(coverage.centres) // _MOST_CENTRES]
    axes.scatter(centres[:, 0], centres[:, 1], s=5, c="white", alpha=0.6, edgecolors="black", linewidths=0.2)
    axes.set_xticks((-0.5, 0, 0.5), ("left", "centre", "right"))
    axes.set_yticks((-0.5, 0, 0.5), ("bottom", "centre", "top"))


def _scale(voxel_map: VoxelMap) -> _Scale:
    """Runs the colours from zero to nearly the highest value, so that one stray voxel does not darken the rest."""
    values = abs(voxel_map.values) if voxel_map.kind.is_signed else voxel_map.values
    highest = max(float(np.nanquantile(values, 0.995, method="higher")), 0.01)
    if voxel_map.kind.is_signed:
        return _Scale(Normalize(-highest, highest), _SIGNED_COLOURS)
    return _Scale(Normalize(0, highest), _COLOURS)


def draw_figure(voxel_map: VoxelMap, brain: Brain, style: MapStyle) -> Figure:
    """Draws a map in the way that the subject's voxels allow."""
    figure = Figure((style.width / _DPI, style.height / _DPI), dpi=_DPI)
    values = voxel_map.values
    scale = _scale(voxel_map)
    if isinstance(voxel_map, Coverage):
        _draw_coverage(figure, voxel_map, scale)
    elif brain.space.grid.is_volume and brain.affine is not None:
        _draw_volume(figure, values, brain, scale, style)
    elif brain.space.grid.is_volume:
        _draw_unplaced_volume(figure, values, brain, scale)
    elif brain.anatomy and not brain.missing_anatomy:
        _draw_meshes(figure, values, brain, scale)
    else:
        _draw_lists(figure, values, brain, scale, voxel_map.kind.is_fraction)

    bar_axes = figure.add_axes((_MAP_WIDTH + 0.02, 0.14, 0.018, 0.72))
    ticks = FuncFormatter(_percent) if voxel_map.kind.is_fraction else None
    figure.colorbar(ScalarMappable(*scale), cax=bar_axes, format=ticks, label=voxel_map.kind.unit)
    figure.text(0.01, 0.98, style.heading, va="top", fontsize=11)
    return figure


def draw(voxel_map: VoxelMap, brain: Brain, style: MapStyle) -> bytes:
    """Draws a map as a PNG."""
    png = io.BytesIO()
    with _ONE_AT_A_TIME, matplotlib.rc_context(_style(style)):
        figure = draw_figure(voxel_map, brain, style)
        figure.savefig(png, format="png", dpi=_DPI * style.pixel_ratio, facecolor=style.background)
    return png.getvalue()


# -- Writes a map in the form of the subject's own files, as a picture, or the figures as a table.


_ESTIMATES = ("ceiling", "explained", "share")


def _write_cifti(values: np.ndarray, brain: Brain, title: str, out: Path, output: Output) -> None:
    axes = (ScalarAxis([title]), brain.geometry.brain_models)
    image = nibabel.Cifti2Image(brain.space.on_grid(values)[None], axes)
    image.nifti_header.set_intent("ConnDenseScalar" if brain.suffixes == (".dscalar.nii",) else "ConnParcelScalr")
    output.write(out, image.to_bytes(), *brain.suffixes)


def _write_gifti(values: np.ndarray, brain: Brain, title: str, out: Path, output: Output) -> list[Path]:
    """Writes a file for each hemisphere, with its side added to the name."""
    stem = re.sub(r"(\.func)?\.gii$", "", out.name, flags=re.IGNORECASE)
    left, right = np.split(brain.space.on_grid(values), [brain.geometry.left_size or 0])
    images = {}
    for side, half in (("Left", left), ("Right", right)):
        if len(half):
            meta = GiftiMetaData(AnatomicalStructurePrimary=f"Cortex{side}")
            array = GiftiDataArray(half, meta={"Name": title})
            images[out.with_name(f"{stem}_hemi-{side[0]}.func.gii")] = nibabel.GiftiImage(meta=meta, darrays=[array])

    with output.files(out.parent) as draft:
        for path, image in images.items():
            (draft / path.name).write_bytes(image.to_bytes())
    return list(images)


def _title(measured: BrainMaps, voxel_map: VoxelMap) -> str:
    title = f"{voxel_map.kind.title}, {wording.sessions(measured.figures.pooled_sessions)}"
    if measured.figures.simulated:
        return f"{title}. {wording.SIMULATED}"
    return title


def _write_picture(measured: BrainMaps, voxel_map: VoxelMap, out: Path, output: Output) -> None:
    style = MapStyle(pixel_ratio=2, heading=f"{measured.figures.subject}: {_title(measured, voxel_map)}")
    png = draw(voxel_map, measured.brain, style)
    output.write(out, png, ".png")


def _cells(figures: Figures) -> list[Cell]:
    return [cell for name in _ESTIMATES for cell in bounded_cells(getattr(figures, name))]


def _write_table(ceiling: Ceiling, out: Path, output: Output) -> None:
    """Writes a row for the subject, for each region and for each session, as fractions."""
    estimates = [f"{name}{part}" for name in _ESTIMATES for part in ("", "_low", "_high")]
    rows: list[list[Cell]] = [["level", "name", "voxels", "repeated_images", *estimates, "contribution"]]
    rows.append(["subject", ceiling.subject, None, ceiling.repeated_images, *_cells(ceiling), None])
    for region in ceiling.regions:
        rows.append(
            ["region", region.name, region.voxels, ceiling.repeated_images, *_cells(region), region.contribution]
        )
    for session in ceiling.sessions:
        rows.append(["session", session.number, None, session.repeated_images, *_cells(session), None])
    output.write(out, as_csv(rows, ceiling.simulated), ".csv")


def export(measured: BrainMaps, name: str, out: Path, output: Output) -> list[Path]:
    """Writes the map `name` in the form that the ending of `out` asks for, and lists the files written."""
    brain = measured.brain
    suffix = out.suffix.casefold()
    if suffix == ".csv":
        _write_table(measured.figures, out, output)
        return [out]

    voxel_map = measured.named(name)
    if suffix == ".png":
        _write_picture(measured, voxel_map, out, output)
    elif suffix == ".npy":
        write_npy(voxel_map.values, out, output)
    elif isinstance(voxel_map, Coverage):
        raise InputError(
            "not_a_brain_map", "The coverage is a map of the image, not of the brain. Write it as .png or .npy."
        )
    elif suffix == ".gii" and ".func.gii" in brain.suffixes:
        return _write_gifti(voxel_map.values, brain, _title(measured, voxel_map), out, output)
    elif not out.name.casefold().endswith(brain.suffixes):
        endings = ", ".join(dict.fromkeys((*brain.suffixes, ".npy", ".png")))
        raise InputError(
            "wrong_suffix", f"This subject's maps can be written as {endings} or .csv, and {out.name} is none of those."
        )
    elif brain.space.grid.is_volume:
        write_nifti(brain.space.on_grid(voxel_map.values), brain.affine, out, output)
    else:
        _write_cifti(voxel_map.values, brain, _title(measured, voxel_map), out, output)
    return [out]
