"""What a subject's files say beyond their grid: the hemispheres, CIFTI's brain models, and the regions of the mask."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import nibabel
import numpy as np
from nibabel.cifti2.cifti2 import Cifti2Header
from nibabel.cifti2.parse_cifti2 import Cifti2Parser

from voxelkeep.errors import InputError
from voxelkeep.intake.betas.source import Source
from voxelkeep.intake.files import reading
from voxelkeep.intake.masks import Atlas, read_atlas
from voxelkeep.intake.naming import hemisphere
from voxelkeep.intake.space import Affine, Grid, Indices, VoxelSpace


class Regions(NamedTuple):
    """Named parts of a subject's voxels."""

    names: list[str]
    of_voxel: Indices  # for each voxel, its region's place in `names`, or -1


@dataclass(frozen=True)
class Geometry:
    """What it takes to write a map in the form of a subject's files. Any of it may be unknown."""

    affine: Affine | None = None  # of the betas, where the mask has none
    left_size: int | None = None  # of a surface: how many of the grid's first vertices are the left hemisphere's
    brain_models: Any = None  # of a CIFTI grid: nibabel's axis
    regions: Regions | None = None

    def to_bytes(self) -> bytes | None:
        """Stores it as .npz, without pickles. It gives None if nothing is known."""
        arrays: dict[str, Any] = {}
        if self.affine is not None:
            arrays["affine"] = self.affine
        if self.left_size is not None:
            arrays["left_size"] = self.left_size
        if self.brain_models is not None:
            header = Cifti2Header.from_axes([self.brain_models])
            arrays["brain_models"] = np.frombuffer(header.to_xml(), np.uint8)
        if self.regions:
            arrays["names"] = self.regions.names
            arrays["of_voxel"] = self.regions.of_voxel
        if not arrays:
            return None
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **arrays)
        return buffer.getvalue()

    @staticmethod
    def from_bytes(data: bytes | None) -> "Geometry":
        if data is None:
            return Geometry()
        with np.load(io.BytesIO(data)) as arrays:
            return Geometry(
                affine=arrays.get("affine"),
                left_size=int(arrays["left_size"]) if "left_size" in arrays else None,
                brain_models=_read_axis(arrays["brain_models"].tobytes()) if "brain_models" in arrays else None,
                regions=Regions(arrays["names"].tolist(), arrays["of_voxel"]) if "names" in arrays else None,
            )


def _read_axis(xml: bytes) -> Any:
    parser: Any = Cifti2Parser()
    parser.parse(string=xml)
    return parser.header.get_axis(0)


def _values_at(atlas: Atlas, space: VoxelSpace) -> np.ndarray:
    """Gives the atlas's value at each of the space's voxels."""
    if atlas.grid.matches(space.grid):
        return atlas.values[space.indices]
    if atlas.grid.places is not None and space.grid.places is not None:
        by_place = dict(zip(atlas.grid.places.tolist(), atlas.values.tolist(), strict=True))
        return np.array([by_place.get(place, 0) for place in space.grid.places[space.indices].tolist()])
    if not atlas.grid.is_volume and atlas.grid.size == len(space):
        return atlas.values
    raise InputError(f"The atlas {atlas.title} has {atlas.grid}, but the subject has {space}.")


def regions_in(atlas: Atlas, space: VoxelSpace) -> Regions:
    """Finds the atlas's regions that hold any of the space's voxels. A volume is first put onto the space's grid."""
    if atlas.grid.is_volume and space.grid.is_volume and not atlas.grid.matches(space.grid):
        from voxelkeep.intake.resampling import on_grid  # SciPy is slow to load.

        atlas = on_grid(atlas, space.grid)
    names: list[str] = []
    of_voxel = np.full(len(space), -1)
    for part in atlas.sides or (atlas,):
        labels = np.nan_to_num(_values_at(part, space)).round().astype(int)
        for label in np.unique(labels[labels > 0]).tolist():
            of_voxel[labels == label] = len(names)
            names.append(part.names.get(label) or f"Label {label}")
    return Regions(names, of_voxel)


def _left_size(source: Source, mask: Atlas | None, space: VoxelSpace) -> int | None:
    """Finds where the left hemisphere ends in the space's grid, if that is a surface and a file says so."""
    if space.grid.is_volume:
        return None
    if source.grid.shape != space.grid.shape:  # The betas came already masked.
        return mask.left_size if mask else None
    if source.left_size is not None:
        return source.left_size
    if mask and mask.left_size is not None:
        return mask.left_size
    # In the name of a plain array, or of one trial's file, "left" may be just a word.
    is_surface = source.path.suffix.casefold() in (".gii", ".mgh", ".mgz") and source.trials > 1
    side = source.side or (hemisphere(source.path) if is_surface else None)
    if side is None:
        return None
    return space.grid.size if side == "left" else 0


def _brain_models(grids: dict[Path, Grid], space: VoxelSpace) -> Any:
    """Reads the axis of the first of some files that is CIFTI, and has the space's grid."""
    for path, grid in grids.items():
        if grid.places is not None and grid.matches(space.grid):
            with reading(path):
                image: Any = nibabel.load(path)
                return image.header.get_axis(1)
    return None


def geometry_of(source: Source, mask_files: Sequence[Path], space: VoxelSpace) -> Geometry:
    """Gathers what a session's first file of data, and its mask if it has one, say about the space."""
    mask = read_atlas(mask_files) if mask_files else None
    grids = {source.path: source.grid}
    if mask:
        grids[mask_files[0]] = mask.grid
    regions = regions_in(mask, space) if mask and mask.has_labels else None
    lacks_affine = space.grid.affine is None and source.grid.matches(space.grid)
    return Geometry(
        affine=source.grid.affine if lacks_affine else None,
        left_size=_left_size(source, mask, space),
        brain_models=_brain_models(grids, space),
        regions=regions if regions and len(regions.names) > 1 else None,
    )
