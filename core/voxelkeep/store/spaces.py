"""A subject's voxels, as its row holds them."""

import numpy as np

from voxelkeep.intake.space import Grid, VoxelSpace
from voxelkeep.store.tables import SubjectRow


def voxel_space(subject: SubjectRow) -> VoxelSpace:
    """Reads a subject's grid, and which of its voxels are theirs."""
    affine = None if subject.affine is None else np.array(subject.affine)
    places = None if subject.places is None else np.frombuffer(subject.places, "<i8")
    grid = Grid(tuple(subject.grid), affine, places)
    indices = np.frombuffer(subject.indices, "<i8")
    return VoxelSpace(grid, indices)
