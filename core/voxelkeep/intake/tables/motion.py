"""Head motion by run, from fMRIPrep's confounds."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from voxelkeep.errors import InputError
from voxelkeep.intake.tables.sheet import read_sheet

_COLUMNS = ("framewise_displacement", "framewisedisplacement")


def read_motion(paths: Sequence[Path], runs: Sequence[int]) -> dict[int, tuple[float, float]]:
    """Each run's mean and largest framewise displacement, in millimetres."""
    if paths and len(paths) != len(runs):
        raise InputError(f"There are {len(paths)} confounds files, but the session has {len(runs)} runs.")
    motion = {}
    for path, run in zip(paths, runs, strict=False):
        sheet = read_sheet(path, _COLUMNS)
        column = sheet.first(*_COLUMNS)
        steps = [step for row in sheet.rows if (step := row.number(column)) is not None]
        if not steps:
            raise InputError(f"{path.name} has no values in a column {_COLUMNS[0]}.")
        motion[run] = fmean(steps), max(steps)
    return motion
