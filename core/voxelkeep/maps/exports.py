"""Writes a map in the format of the subject's own files or as a PNG, and the figures as a table."""

from pathlib import Path

from voxelkeep.display import wording
from voxelkeep.display.charts import Cell, as_csv, bounded_cells
from voxelkeep.errors import InputError
from voxelkeep.maps.ceiling import Ceiling, Figures
from voxelkeep.maps.drawing import draw_png
from voxelkeep.maps.slices import MapStyle
from voxelkeep.maps.voxel_maps import BrainMaps, Coverage
from voxelkeep.store.outputs import Output
from voxelkeep.study.exports import write_map, write_npy

_ESTIMATES = ("ceiling", "explained", "share")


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


def export_map(measured: BrainMaps, name: str, out: Path, output: Output) -> list[Path]:
    """Writes the map `name` in the format that the suffix of `out` asks for, and lists the files written."""
    brain = measured.brain
    suffix = out.suffix.casefold()
    if suffix == ".csv":
        _write_table(measured.figures, out, output)
        return [out]

    voxel_map = measured.named(name)
    title = f"{voxel_map.kind.title}, {wording.sessions(measured.figures.pooled_sessions)}"
    if measured.figures.simulated:
        title += f". {wording.SIMULATED}"
    if suffix == ".png":
        style = MapStyle(pixel_ratio=2, heading=f"{measured.figures.subject}: {title}")
        output.write(out, draw_png(voxel_map, brain, style), ".png")
    elif suffix == ".npy":
        write_npy(voxel_map.values, out, output)
    elif isinstance(voxel_map, Coverage):
        raise InputError(
            "not_a_brain_map", "Coverage is a map of the image, not of the brain. Write it as .png or .npy."
        )
    elif not out.name.casefold().endswith(brain.suffixes) and not (suffix == ".gii" and ".func.gii" in brain.suffixes):
        endings = ", ".join(dict.fromkeys((*brain.suffixes, ".npy", ".png")))
        raise InputError(
            "wrong_suffix",
            f"This subject's maps can be written as {endings} or .csv, but {out.name} has a different extension.",
        )
    else:
        return write_map(voxel_map.values, title, brain.space, brain.geometry, out, output)
    return [out]
