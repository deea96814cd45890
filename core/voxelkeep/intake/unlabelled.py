"""Betas that come without a table, such as imagery or a blind test."""

from collections.abc import Sequence
from pathlib import Path

from voxelkeep.errors import InputError
from voxelkeep.facts import MIN_REFERENCE_TRIALS
from voxelkeep.intake.betas.assemble import open_betas
from voxelkeep.intake.betas.source import Matrix
from voxelkeep.intake.files import MOST_TRIALS
from voxelkeep.intake.session import beta_files
from voxelkeep.intake.space import VoxelSpace
from voxelkeep.progress import Progress
from voxelkeep.settings import Layout


def read_unlabelled(
    paths: Sequence[Path], space: VoxelSpace, subject: str, array: str | None, layout: Layout | None, progress: Progress
) -> Matrix:
    any_count = range(MOST_TRIALS + 1)
    betas = open_betas(beta_files(paths), any_count, space, f"subject {subject}", progress, array, layout)
    if betas.trials < MIN_REFERENCE_TRIALS:
        raise InputError(
            f"Voxels are z-scored within a scan, which takes at least {MIN_REFERENCE_TRIALS} trials, and these files "
            f"have {betas.trials}. Give all of the scan's betas, and pick trials from them."
        )
    return betas.read()
