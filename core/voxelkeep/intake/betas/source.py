"""What a reader knows of a file before its betas are read."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxelkeep.handover import Layout
from voxelkeep.intake.naming import Hemisphere
from voxelkeep.intake.space import Grid, Indices
from voxelkeep.progress import SILENT, Progress

Matrix = NDArray[np.float32]  # trials x voxels

NSD_SCALE = 300


@dataclass(frozen=True)
class Hints:
    """What a reader is told beside the file's path."""

    array: str | None = None  # which of the file's arrays holds the betas
    progress: Progress = SILENT
    mask_grid: Grid | None = None
    has_own_regressors: bool = False  # in a model of SPM that has no conditions


@dataclass(frozen=True)
class Source:
    """One way in which a file could be read as betas."""

    path: Path
    trials: int
    grid: Grid
    read: Callable[[Indices], Matrix]  # rising C-order indices into the grid -> trials x voxels
    layout: Layout | None = None  # None where the format leaves no choice
    divisor: int = 1  # what `read` gives is still to be divided by it
    regions: dict[str, Indices] = field(default_factory=dict)  # those that the file names, as indices into the grid
    has_checksum: bool = False  # So if it can be read, it was copied whole.
    labels: tuple[str, ...] = ()  # what the file calls each trial, if it does
    others: tuple[str, ...] = ()  # the regressors and statistics in it that are no trials, and are not read
    run: int | None = None  # if the file itself says
    side: Hemisphere | None = None  # likewise
    left_size: int | None = None  # of two hemispheres that were joined: how many vertices the left has


def nsd_divisor(path: Path, dtype: np.dtype[Any]) -> int:
    """Gives the number by which a file's values must be divided.

    NSD stores percent signal change times 300 as int16, and records that factor nowhere.
    """
    is_int16 = dtype.kind == "i" and dtype.itemsize == 2
    if is_int16 and re.search(r"betas_session\d+", path.name.casefold()):
        return NSD_SCALE
    return 1
