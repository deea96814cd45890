"""Reads fMRIPrep's confounds of one run: head motion, outlier volumes, and the GLM's nuisance regressors."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxelkeep.errors import InputError
from voxelkeep.io.tables.formats import Sheet, read_sheet

_Values = NDArray[np.float64]
_Marks = NDArray[np.bool_]
MotionByRun = dict[int, tuple[float, float]]  # the mean and the largest framewise displacement

# Each column's names in fMRIPrep, with the current name first.
_DISPLACEMENT = ("framewise_displacement", "framewisedisplacement")
_TRANSLATIONS = (("trans_x", "x"), ("trans_y", "y"), ("trans_z", "z"))
_ROTATIONS = (("rot_x", "rotx"), ("rot_y", "roty"), ("rot_z", "rotz"))
_TISSUES = (("csf",), ("white_matter", "whitematter"))
_UNSTEADY = ("non_steady_state_outlier", "nonsteadystateoutlier")
_MOVED = ("motion_outlier",)
_HEAD_RADIUS = 50.0  # millimetres, as in Power et al. (2012)


class Confounds(NamedTuple):
    """A run's confounds. Each array has an entry for each volume."""

    volumes: int
    displacement: _Values  # framewise, in millimetres. NaN where it is not known
    regressors: dict[str, _Values]  # without gaps
    is_unsteady: _Marks
    is_moved: _Marks

    @property
    def motion(self) -> tuple[float, float]:
        """The mean and the largest framewise displacement."""
        return float(np.nanmean(self.displacement)), float(np.nanmax(self.displacement))


def _column(sheet: Sheet, name: str | None) -> _Values:
    """Reads a column, with NaN for n/a."""
    return np.array([row.number(name) for row in sheet.rows], np.float64)


def _regressors(sheet: Sheet) -> dict[str, _Values]:
    """Reads the nuisance regressors. A missing value is replaced by its column's mean, and so has no effect."""
    regressors = {}
    for names in (*_TRANSLATIONS, *_ROTATIONS, *_TISSUES):
        values = _column(sheet, sheet.first(*names))
        if np.isfinite(values).any():
            regressors[names[0]] = np.where(np.isnan(values), np.nanmean(values), values)
    return regressors


def _displacements(sheet: Sheet) -> _Values:
    """Reads the framewise displacement, or else computes it from the six motion parameters (mm and radians)."""
    displacements = _column(sheet, sheet.first(*_DISPLACEMENT))
    if np.isnan(displacements).all():
        translations = np.array([_column(sheet, sheet.first(*names)) for names in _TRANSLATIONS])
        rotations = np.array([_column(sheet, sheet.first(*names)) for names in _ROTATIONS])
        steps = abs(np.diff(translations)).sum(0) + _HEAD_RADIUS * abs(np.diff(rotations)).sum(0)
        displacements = np.concatenate([[np.nan], steps])
    if np.isnan(displacements).all():
        raise InputError(
            "missing_column",
            f"{sheet.path.name} has no values in a column {_DISPLACEMENT[0]}, nor in all six of trans_x to rot_z.",
        )
    return displacements


def _marked(sheet: Sheet, prefixes: tuple[str, ...]) -> _Marks:
    """Marks the volumes that have a 1 in any column whose name starts with one of `prefixes`."""
    marked = np.zeros(len(sheet.rows), bool)
    for name, key in zip(sheet.header, sheet.keys, strict=True):
        if key.startswith(prefixes):
            marked |= _column(sheet, name) == 1
    return marked


def read_confounds(path: Path) -> Confounds:
    sheet = read_sheet(path, (*_DISPLACEMENT, "trans_x"))
    return Confounds(
        volumes=len(sheet.rows),
        displacement=_displacements(sheet),
        regressors=_regressors(sheet),
        is_unsteady=_marked(sheet, _UNSTEADY),
        is_moved=_marked(sheet, _MOVED),
    )
