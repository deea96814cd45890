"""Where a subject's voxels lie: their grid, hemispheres and regions, and the files of their anatomy and atlas.

Those files are only ever read, and nothing is registered: they must be in the space of the betas.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import nibabel
import numpy as np
from nibabel.affines import apply_affine
from nibabel.cifti2.cifti2_axes import BrainModelAxis
from nibabel.freesurfer.io import read_geometry
from nibabel.processing import resample_from_to
from numpy.typing import NDArray

from voxelkeep.errors import InputError
from voxelkeep.io.betas.neuroimaging import gifti_side
from voxelkeep.io.files import reading
from voxelkeep.io.masks import Geometry, Regions, read_atlas, regions_in
from voxelkeep.io.naming import Hemisphere, hemisphere
from voxelkeep.io.neuroimage_files import affine_of, own_suffixes
from voxelkeep.io.space import Affine, Indices, VoxelSpace
from voxelkeep.store import lookup
from voxelkeep.store.database import Store
from voxelkeep.store.tables import SubjectRow
from voxelkeep.study.betas import voxel_space
from voxelkeep.text import some

LEFT = "Left hemisphere"
RIGHT = "Right hemisphere"
_CIFTI_SIDES = {"CIFTI_STRUCTURE_CORTEX_LEFT": LEFT, "CIFTI_STRUCTURE_CORTEX_RIGHT": RIGHT}
_MIN_FRACTION_INSIDE = 0.5  # of the subject's voxels, within an anatomical volume
_NO_POSITIONS = "The subject's files do not say where their voxels are, so no anatomy can be put under them."


@dataclass(frozen=True)
class Brain:
    """A subject's voxels, and all that is known of where they are."""

    participant: int
    space: VoxelSpace
    geometry: Geometry
    anatomy: tuple[Path, ...]
    atlas: tuple[Path, ...]

    @staticmethod
    def of(store: Store, subject: SubjectRow) -> "Brain":
        files = subject.map_files or {}
        return Brain(
            participant=subject.participant,
            space=voxel_space(subject),
            geometry=Geometry.from_bytes(subject.geometry),
            anatomy=tuple(store.locate(path) for path in files.get("anatomy", ())),
            atlas=tuple(store.locate(path) for path in files.get("atlas", ())),
        )

    @property
    def affine(self) -> Affine | None:
        """Where the voxels of a volume are, if any of the subject's files has said so."""
        return affine_of(self.space, self.geometry)

    @property
    def missing_anatomy(self) -> Path | None:
        """A file of the anatomy that is not there, as when its drive is away."""
        return next((path for path in self.anatomy if not path.is_file()), None)

    @property
    def suffixes(self) -> tuple[str, ...]:
        """The suffixes of the subject's own file format, the usual one first."""
        return own_suffixes(self.space, self.geometry) or (".npy",)

    def anatomy_on_grid(self) -> NDArray[np.float32] | None:
        """Resamples the anatomy of a volume to its grid. None if there is no anatomy to be had."""
        if not self.anatomy or self.missing_anatomy:
            return None
        resampled = resample_from_to(read_volume(self.anatomy, self), (self.space.grid.shape, self.affine), order=1)
        return np.asarray(resampled.dataobj, np.float32)

    def structures(self) -> Regions:
        """Names the hemisphere, or the CIFTI structure, of each voxel. A volume or a plain list has none."""
        if isinstance(self.geometry.brain_models, BrainModelAxis):
            structures, of_voxel = np.unique(self.geometry.brain_models.name[self.space.indices], return_inverse=True)
            return Regions([_structure_name(structure) for structure in structures], of_voxel)
        if self.geometry.left_size is not None:
            is_right, of_voxel = np.unique(self.space.indices >= self.geometry.left_size, return_inverse=True)
            return Regions([RIGHT if side else LEFT for side in is_right], of_voxel)
        return Regions([], np.full(len(self.space), -1))

    def regions(self) -> tuple[Regions, list[str]]:
        """Returns the atlas's regions, the mask's labels or else the structures, and any problem with the atlas."""
        problems = []
        if self.atlas:
            try:
                return _read_regions(self.atlas, self.space), []
            except InputError as error:
                problems.append(f"The atlas was not used. {error.message}")
        return self.geometry.regions or self.structures(), problems


def _structure_name(structure: str) -> str:
    plain = structure.removeprefix("CIFTI_STRUCTURE_").replace("_", " ").capitalize()
    return _CIFTI_SIDES.get(structure, plain)


def _read_regions(paths: Sequence[Path], space: VoxelSpace) -> Regions:
    """Reads an atlas, from one file or one for each hemisphere. It refuses one that names none of the voxels."""
    atlas = read_atlas(paths)
    if not atlas.has_labels:
        raise InputError(
            "not_an_atlas", f"{atlas.title} is no atlas: its values are not whole numbers, one for each region."
        )
    regions = regions_in(atlas, space)
    if not regions.names:
        raise InputError(
            "space_mismatch", f"No region of {atlas.title} holds any of the subject's voxels. Is it in the same space?"
        )
    return regions


class _Mesh(NamedTuple):
    """The shape of one hemisphere, and where the subject's voxels lie on it."""

    side: Hemisphere
    points: np.ndarray  # vertices x 3
    triangles: np.ndarray  # triangles x 3
    voxels: Indices  # the subject's voxels that lie on it
    vertices: Indices  # for each of those, its vertex


def positions(brain: Brain) -> np.ndarray:
    """Returns the coordinates of each voxel of a volume, in millimetres, as voxels x 3."""
    in_grid = np.column_stack(np.unravel_index(brain.space.indices, brain.space.grid.shape))
    return np.asarray(apply_affine(brain.affine, in_grid))


def read_volume(paths: Sequence[Path], brain: Brain) -> Any:
    """Reads an anatomical volume. It refuses one that does not lie where the subject's voxels do."""
    if len(paths) != 1:
        raise InputError("too_many_files", f"The anatomy of a volume is one file, not {some(paths)}.")
    (path,) = paths
    if brain.affine is None:
        raise InputError("no_affine", _NO_POSITIONS)
    with reading(path):
        image: Any = nibabel.load(path)
        if not isinstance(image, nibabel.spatialimages.SpatialImage) or image.shape[3:] not in ((), (1,)):
            raise InputError(
                "not_one_volume", f"{path.name} is not one volume. Give a T1 or a mean image in the betas' space."
            )
        volume = np.nan_to_num(np.asarray(image.dataobj, np.float32), posinf=0, neginf=0).reshape(image.shape[:3])
        in_anatomy = apply_affine(np.linalg.inv(image.affine), positions(brain)).round()
    fraction_inside = ((in_anatomy >= 0) & (in_anatomy < volume.shape)).all(1).mean()
    if fraction_inside < _MIN_FRACTION_INSIDE:
        raise InputError(
            "space_mismatch",
            f"Only {fraction_inside:.0%} of the subject's voxels lie within {path.name}. The two seem to be in "
            "different spaces, and Voxelkeep does not register one to the other.",
        )
    return nibabel.Nifti1Image(volume, image.affine)


def _on_hemisphere(brain: Brain, side: Hemisphere) -> tuple[Indices, Indices, int]:
    """Returns the subject's voxels in one hemisphere, their vertices, and the hemisphere's number of vertices."""
    indices = brain.space.indices
    axis = brain.geometry.brain_models
    if isinstance(axis, BrainModelAxis):
        structure = f"CIFTI_STRUCTURE_CORTEX_{side.upper()}"
        voxels = np.flatnonzero(axis.name[indices] == structure)
        return voxels, axis.vertex[indices[voxels]], axis.nvertices.get(structure, 0)
    left_size = brain.geometry.left_size
    if left_size is None:
        raise InputError("no_affine", _NO_POSITIONS)
    if side == "left":
        voxels = np.flatnonzero(indices < left_size)
        return voxels, indices[voxels], left_size
    voxels = np.flatnonzero(indices >= left_size)
    return voxels, indices[voxels] - left_size, brain.space.grid.size - left_size


def _read_mesh(path: Path, brain: Brain) -> _Mesh:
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
            "not_a_surface",
            f"{path.name} is not the surface of a left or right hemisphere. This subject's anatomy is a file such as "
            "lh.inflated or hemi-L_inflated.surf.gii for each.",
        )
    voxels, vertices, size = _on_hemisphere(brain, side)
    if len(points) != size:
        raise InputError(
            "vertex_count_mismatch",
            f"{path.name} has {len(points):,} vertices, but the subject's {side} hemisphere has {size:,}.",
        )
    return _Mesh(side, points, triangles, voxels, vertices)


def read_meshes(paths: Sequence[Path], brain: Brain) -> list[_Mesh]:
    """Reads a GIFTI or FreeSurfer surface for one hemisphere or both, and returns the left first."""
    meshes = sorted((_read_mesh(path, brain) for path in paths), key=lambda mesh: mesh.side)
    if len({mesh.side for mesh in meshes}) < len(meshes):
        raise InputError("too_many_files", f"Give one surface for each hemisphere, not {some(paths)}.")
    return meshes


def set_files(store: Store, subject: str, role: Literal["anatomy", "atlas"], paths: Sequence[Path]) -> None:
    """Checks and records the files of a subject's anatomy or atlas. With no files, it forgets the earlier ones."""
    with store.read() as db:
        brain = Brain.of(store, lookup.get_subject(db, subject))
    if paths and role == "atlas":
        _read_regions(paths, brain.space)
    elif paths and brain.space.grid.is_volume:
        read_volume(paths, brain)
    elif paths:
        read_meshes(paths, brain)

    stored = [store.portable(path) for path in paths]
    with store.write() as db:
        row = lookup.get_subject(db, subject)
        files = row.map_files or {}
        if files.get(role, []) != stored:
            row.map_files = files | {role: stored}
            lookup.record_event(db, f"{'Chose' if paths else 'Forgot'} the {role} for the maps", row)
