"""Writes a map in the form of the subject's own files, as a picture, or the figures as a table."""

import csv
import re
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.cifti2.cifti2_axes import ScalarAxis
from nibabel.gifti.gifti import GiftiDataArray, GiftiMetaData

from voxelkeep import wording
from voxelkeep.errors import InputError
from voxelkeep.maps.brain import Brain
from voxelkeep.maps.figures import Ceiling, Figures
from voxelkeep.maps.look import Look
from voxelkeep.maps.showing import BrainMaps
from voxelkeep.maps.voxel_maps import VoxelMap
from voxelkeep.models.exporting import write_nifti, write_npy
from voxelkeep.store.outputs import overwritten_file

_WRITER = "Voxelkeep"
_ESTIMATES = ("ceiling", "explained", "share")


def _write_cifti(values: np.ndarray, brain: Brain, title: str, out: Path) -> None:
    axes = (ScalarAxis([title]), brain.geometry.brain_models)
    image = nibabel.Cifti2Image(brain.space.on_grid(values)[None], axes)
    image.nifti_header.set_intent("ConnDenseScalar" if brain.suffixes == (".dscalar.nii",) else "ConnParcelScalr")
    with overwritten_file(out, *brain.suffixes) as temporary:
        temporary.write_bytes(image.to_bytes())


def _is_own_gifti(path: Path) -> bool:
    try:
        image: Any = nibabel.load(path)
        return bool(image.meta["WrittenBy"] == _WRITER)
    except Exception:  # Someone else's file can fail in many ways, and none of ours does.
        return False


def _write_gifti(values: np.ndarray, brain: Brain, title: str, out: Path) -> list[Path]:
    """Writes a file for each hemisphere, with its side added to the name."""
    stem = re.sub(r"(\.func)?\.gii$", "", out.name, flags=re.IGNORECASE)
    left, right = np.split(brain.space.on_grid(values), [brain.geometry.left_size or 0])
    images = {}
    for side, half in (("Left", left), ("Right", right)):
        if len(half):
            meta = GiftiMetaData(AnatomicalStructurePrimary=f"Cortex{side}", WrittenBy=_WRITER)
            array = GiftiDataArray(half, meta={"Name": title})
            images[out.with_name(f"{stem}_hemi-{side[0]}.func.gii")] = nibabel.GiftiImage(meta=meta, darrays=[array])

    for path in images:
        if path.exists() and not _is_own_gifti(path):  # Nobody named this very file, so nobody agreed to lose it.
            raise InputError(f"{path} is there already, and Voxelkeep did not write it. Choose another name.")
    for path, image in images.items():
        with overwritten_file(path, ".gii") as temporary:
            temporary.write_bytes(image.to_bytes())
    return list(images)


def _title(found: BrainMaps, voxel_map: VoxelMap) -> str:
    title = f"{voxel_map.kind.title}, {wording.sessions(found.figures.pooled_sessions)}"
    if found.figures.simulated:
        return f"{title}. {wording.SIMULATED}"
    return title


def _write_picture(found: BrainMaps, voxel_map: VoxelMap, out: Path) -> None:
    from voxelkeep.maps.drawing import draw

    look = Look(pixel_ratio=2, heading=f"{found.figures.subject}: {_title(found, voxel_map)}")
    png = draw(voxel_map, found.brain, look)
    with overwritten_file(out, ".png") as temporary:
        temporary.write_bytes(png)


def _cells(figures: Figures) -> list[float | None]:
    cells: list[float | None] = []
    for name in _ESTIMATES:
        estimate = getattr(figures, name)
        cells += [estimate.value, estimate.low, estimate.high] if estimate else [None, None, None]
    return cells


def _plain_text(name: str) -> str:
    """Keeps a spreadsheet from running a name as a formula."""
    return f"'{name}" if name.startswith(("=", "+", "-", "@")) else name


def _write_table(found: Ceiling, out: Path) -> None:
    """Writes a row for the subject, for each region and for each session, as fractions."""
    estimates = [f"{name}{part}" for name in _ESTIMATES for part in ("", "_low", "_high")]
    rows: list[list[Any]] = [["subject", _plain_text(found.subject), None, found.repeated_images, *_cells(found), None]]
    for region in found.regions:
        name = _plain_text(region.name)
        rows.append(["region", name, region.voxels, found.repeated_images, *_cells(region), region.contribution])
    for session in found.sessions:
        rows.append(["session", session.number, None, session.repeated_images, *_cells(session), None])
    with overwritten_file(out, ".csv") as temporary, temporary.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.writer(stream)
        writer.writerow(["level", "name", "voxels", "repeated_images", *estimates, "contribution", "simulated"])
        writer.writerows([*row, found.simulated] for row in rows)


def export(found: BrainMaps, name: str, out: Path) -> list[Path]:
    """Writes the map `name` in the form that the ending of `out` asks for, and lists the files written."""
    brain = found.brain
    suffix = out.suffix.casefold()
    if suffix == ".csv":
        _write_table(found.figures, out)
        return [out]

    voxel_map = found.named(name)
    if suffix == ".png":
        _write_picture(found, voxel_map, out)
    elif suffix == ".npy":
        write_npy(voxel_map.values, out)
    elif suffix == ".gii" and ".func.gii" in brain.suffixes:
        return _write_gifti(voxel_map.values, brain, _title(found, voxel_map), out)
    elif not out.name.casefold().endswith(brain.suffixes):
        endings = ", ".join(dict.fromkeys((*brain.suffixes, ".npy", ".png")))
        raise InputError(f"This subject's maps can be written as {endings} or .csv, and {out.name} is none of those.")
    elif brain.space.grid.is_volume:
        write_nifti(brain.space.on_grid(voxel_map.values), brain.affine, out)
    else:
        _write_cifti(voxel_map.values, brain, _title(found, voxel_map), out)
    return [out]
