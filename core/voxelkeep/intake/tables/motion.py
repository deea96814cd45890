"""Head motion by run, from fMRIPrep's confounds."""

from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

from voxelkeep.errors import InputError
from voxelkeep.intake.tables.sheet import read_sheet

_COLUMNS = ("framewise_displacement", "framewisedisplacement")


MotionByRun = dict[int, tuple[float, float]]


def read_motion(paths: Mapping[int, Path]) -> MotionByRun:
    """Reads each run's mean and largest framewise displacement, in millimetres. `paths` are by run."""
    motion = {}
    for run, path in paths.items():
        sheet = read_sheet(path, _COLUMNS)
        column = sheet.first(*_COLUMNS)
        cells = [row.number(column) for row in sheet.rows]
        displacements = [cell for cell in cells if cell is not None]
        if not displacements:
            raise InputError(f"{path.name} has no values in a column {_COLUMNS[0]}.")
        motion[run] = (fmean(displacements), max(displacements))
    return motion
