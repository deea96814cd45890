"""Writes a map in the format of the subject's own files or as a PNG, and the figures as a table."""

import re
from pathlib import Path

import nibabel
import numpy as np
from nibabel.cifti2.cifti2_axes import ScalarAxis
from nibabel.gifti.gifti import GiftiDataArray, GiftiMetaData

from voxelkeep.display import wording
from voxelkeep.display.charts import Cell, as_csv, bounded_cells
from voxelkeep.errors import InputError
from voxelkeep.maps.brain import Brain
from voxelkeep.maps.ceiling import Ceiling, Figures
from voxelkeep.maps.drawing import draw_png
from voxelkeep.maps.slices import MapStyle
from voxelkeep.maps.voxel_maps import BrainMaps, Coverage
from voxelkeep.store.outputs import Output
from voxelkeep.study.exports import write_nifti, write_npy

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
            "not_a_brain_map", "The coverage is a map of the image, not of the brain. Write it as .png or .npy."
        )
    elif suffix == ".gii" and ".func.gii" in brain.suffixes:
        return _write_gifti(voxel_map.values, brain, title, out, output)
    elif not out.name.casefold().endswith(brain.suffixes):
        endings = ", ".join(dict.fromkeys((*brain.suffixes, ".npy", ".png")))
        raise InputError(
            "wrong_suffix", f"This subject's maps can be written as {endings} or .csv, and {out.name} is none of those."
        )
    elif brain.space.grid.is_volume:
        write_nifti(brain.space.on_grid(voxel_map.values), brain.affine, out, output)
    else:
        _write_cifti(voxel_map.values, brain, title, out, output)
    return [out]
