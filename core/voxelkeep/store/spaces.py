"""A subject's voxels, as its row holds them."""

import numpy as np

from voxelkeep.intake.space import Grid, VoxelSpace
from voxelkeep.store.tables import SubjectRow


def voxel_space(subject: SubjectRow) -> VoxelSpace:
    affine = None if subject.affine is None else np.array(subject.affine)
    return VoxelSpace(Grid(tuple(subject.grid), affine), np.frombuffer(subject.indices, "<i8"))
