"""Where a subject's voxels lie: their grid, hemispheres and regions, and the files of their anatomy and atlas."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nibabel.cifti2.cifti2_axes import BrainModelAxis

from voxelkeep.errors import InputError
from voxelkeep.intake.geometry import Geometry, Regions, regions_in
from voxelkeep.intake.masks import read_atlas
from voxelkeep.intake.space import Affine, VoxelSpace
from voxelkeep.store.database import Store
from voxelkeep.store.spaces import voxel_space
from voxelkeep.store.tables import SubjectRow

LEFT = "Left hemisphere"
RIGHT = "Right hemisphere"
_CIFTI_SIDES = {"CIFTI_STRUCTURE_CORTEX_LEFT": LEFT, "CIFTI_STRUCTURE_CORTEX_RIGHT": RIGHT}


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
        return self.geometry.affine if self.space.grid.affine is None else self.space.grid.affine

    @property
    def missing_anatomy(self) -> Path | None:
        """A file of the anatomy that is not there, as when its drive is away."""
        return next((path for path in self.anatomy if not path.is_file()), None)

    @property
    def suffixes(self) -> tuple[str, ...]:
        """The endings of the files that are like the subject's own, the usual one first."""
        if self.space.grid.is_volume:
            return (".nii.gz", ".nii")
        if self.geometry.brain_models is not None:
            return (".dscalar.nii",) if isinstance(self.geometry.brain_models, BrainModelAxis) else (".pscalar.nii",)
        if self.geometry.left_size is not None:
            return (".func.gii",)
        return (".npy",)

    def structures(self) -> Regions:
        """Names the hemisphere, or the CIFTI structure, of each voxel. A volume or a plain list has none."""
        if isinstance(self.geometry.brain_models, BrainModelAxis):
            structures, of_voxel = np.unique(self.geometry.brain_models.name[self.space.indices], return_inverse=True)
            return Regions([_structure_name(structure) for structure in structures], of_voxel)
        if self.geometry.left_size is not None:
            is_right, of_voxel = np.unique(self.space.indices >= self.geometry.left_size, return_inverse=True)
            return Regions([RIGHT if side else LEFT for side in is_right], of_voxel)
        return Regions([], np.full(len(self.space), -1))

    def own_regions(self) -> Regions:
        """Gives the regions that need no atlas: the labels of the mask, or else the structures."""
        return self.geometry.regions or self.structures()


def _structure_name(structure: str) -> str:
    plain = structure.removeprefix("CIFTI_STRUCTURE_").replace("_", " ").capitalize()
    return _CIFTI_SIDES.get(structure, plain)


def read_regions(paths: Sequence[Path], space: VoxelSpace) -> Regions:
    """Reads an atlas, from one file or one for each hemisphere. It refuses one that names none of the voxels."""
    atlas = read_atlas(paths)
    if not atlas.has_labels:
        raise InputError(f"{atlas.title} is no atlas: its values are not whole numbers, one for each region.")
    regions = regions_in(atlas, space)
    if not regions.names:
        raise InputError(f"No region of {atlas.title} holds any of the subject's voxels. Is it in the same space?")
    return regions
