"""Betas that come without a table, such as imagery or a blind test."""

from collections.abc import Sequence
from pathlib import Path

from voxelkeep.handover import Layout
from voxelkeep.intake.betas.assemble import open_betas
from voxelkeep.intake.betas.source import Matrix
from voxelkeep.intake.files import MOST_TRIALS
from voxelkeep.intake.session import beta_files
from voxelkeep.intake.space import VoxelSpace
from voxelkeep.progress import Progress


def read_unlabelled(
    paths: Sequence[Path], space: VoxelSpace, subject: str, array: str | None, layout: Layout | None, progress: Progress
) -> Matrix:
    """Reads the betas at a subject's voxels, as trials x voxels."""
    any_count = range(MOST_TRIALS + 1)
    betas = open_betas(
        beta_files(paths),
        trial_counts=any_count,
        space=space,
        space_name=f"subject {subject}",
        progress=progress,
        array=array,
        layout=layout,
    )
    return betas.read()
