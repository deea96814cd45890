"""Reads a subject's anatomy: a volume, or the shape of each hemisphere's surface. Nothing is registered."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import nibabel
import numpy as np
from nibabel.affines import apply_affine
from nibabel.cifti2.cifti2_axes import BrainModelAxis
from nibabel.freesurfer.io import read_geometry

from voxelkeep.errors import InputError
from voxelkeep.intake.betas.describing import gifti_side
from voxelkeep.intake.files import reading, some
from voxelkeep.intake.naming import Hemisphere, hemisphere
from voxelkeep.intake.space import Indices
from voxelkeep.maps.brain import Brain

_LEAST_SHARE_INSIDE = 0.5


class Mesh(NamedTuple):
    """The shape of one hemisphere, and where the subject's voxels lie on it."""

    side: Hemisphere
    points: np.ndarray  # vertices x 3
    triangles: np.ndarray  # triangles x 3
    voxels: Indices  # the subject's that lie on it
    vertices: Indices  # for each of those, its vertex


def positions(brain: Brain) -> np.ndarray:
    """Gives the place of each voxel of a volume, in millimetres, as voxels x 3."""
    in_grid = np.column_stack(np.unravel_index(brain.space.indices, brain.space.grid.shape))
    return np.asarray(apply_affine(brain.affine, in_grid))


def read_volume(paths: Sequence[Path], brain: Brain) -> Any:
    """Reads an anatomical volume. It refuses one that does not lie where the subject's voxels do."""
    if len(paths) != 1:
        raise InputError(f"The anatomy of a volume is one file, not {some(paths)}.")
    (path,) = paths
    if brain.affine is None:
        raise InputError("The subject's files do not say where their voxels are, so no anatomy can be put under them.")
    with reading(path):
        image: Any = nibabel.load(path)
        if not isinstance(image, nibabel.spatialimages.SpatialImage) or image.shape[3:] not in ((), (1,)):
            raise InputError(f"{path.name} is not one volume. Give a T1 or a mean image in the betas' space.")
        volume = np.nan_to_num(np.asarray(image.dataobj, np.float32), posinf=0, neginf=0).reshape(image.shape[:3])
        in_anatomy = apply_affine(np.linalg.inv(image.affine), positions(brain)).round()
    share_inside = ((in_anatomy >= 0) & (in_anatomy < volume.shape)).all(1).mean()
    if share_inside < _LEAST_SHARE_INSIDE:
        raise InputError(
            f"Only {share_inside:.0%} of the subject's voxels lie within {path.name}. The two seem to be in different "
            "spaces, and Voxelkeep does not register one to the other."
        )
    return nibabel.Nifti1Image(volume, image.affine)


def _on_hemisphere(brain: Brain, side: Hemisphere) -> tuple[Indices, Indices, int]:
    """Gives the subject's voxels in one hemisphere, their vertices, and how many vertices it has in all."""
    indices = brain.space.indices
    axis = brain.geometry.brain_models
    if isinstance(axis, BrainModelAxis):
        structure = f"CIFTI_STRUCTURE_CORTEX_{side.upper()}"
        voxels = np.flatnonzero(axis.name[indices] == structure)
        return voxels, axis.vertex[indices[voxels]], axis.nvertices.get(structure, 0)
    left_size = brain.geometry.left_size
    if left_size is None:
        raise InputError("The subject's files do not say where their voxels are, so no anatomy can be put under them.")
    if side == "left":
        voxels = np.flatnonzero(indices < left_size)
        return voxels, indices[voxels], left_size
    voxels = np.flatnonzero(indices >= left_size)
    return voxels, indices[voxels] - left_size, brain.space.grid.size - left_size


def _read_mesh(path: Path, brain: Brain) -> Mesh:
    side = hemisphere(path)
    with reading(path):
        if path.suffix.casefold() == ".gii":
            image: Any = nibabel.load(path)
            points, triangles = image.agg_data(("pointset", "triangle"))
            side = gifti_side(path, image) or side
        elif path.name.casefold().endswith((".nii", ".gz", ".mgz", ".mgh")):
            points, triangles = (), ()
        else:
            points, triangles = read_geometry(path)[:2]
    if not len(points) or not len(triangles) or side is None:
        raise InputError(
            f"{path.name} is not the surface of a left or right hemisphere. This subject's anatomy is a file such as "
            "lh.inflated or hemi-L_inflated.surf.gii for each."
        )
    voxels, vertices, size = _on_hemisphere(brain, side)
    if len(points) != size:
        raise InputError(f"{path.name} has {len(points):,} vertices, but the subject's {side} hemisphere has {size:,}.")
    return Mesh(side, points, triangles, voxels, vertices)


def read_meshes(paths: Sequence[Path], brain: Brain) -> list[Mesh]:
    """Reads a GIFTI or FreeSurfer surface for one hemisphere or both, and gives the left first."""
    meshes = sorted((_read_mesh(path, brain) for path in paths), key=lambda mesh: mesh.side)
    if len({mesh.side for mesh in meshes}) < len(meshes):
        raise InputError(f"Give one surface for each hemisphere, not {some(paths)}.")
    return meshes


def check_anatomy(paths: Sequence[Path], brain: Brain) -> None:
    """Refuses files that cannot be this subject's anatomy."""
    if brain.space.grid.is_volume:
        read_volume(paths, brain)
    else:
        read_meshes(paths, brain)
