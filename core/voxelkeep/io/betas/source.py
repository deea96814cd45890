"""What a reader of betas is given (`Hints`) and returns (`Source`), and the reader of anything like an array."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from voxelkeep.errors import InputError
from voxelkeep.handover import Layout
from voxelkeep.io.naming import Hemisphere
from voxelkeep.io.space import Grid, Indices
from voxelkeep.progress import SILENT, Progress

Matrix = NDArray[np.float32]  # trials x voxels
_Positions = dict[int, Indices]  # for each spatial axis of an array, the coordinates of the wanted voxels along it

NSD_SCALE = 300
_VALUES_AT_ONCE = 8_000_000


@dataclass(frozen=True)
class Hints:
    """What a reader is told beside the file's path."""

    array: str | None = None  # which of the file's arrays holds the betas
    progress: Progress = SILENT
    mask_grid: Grid | None = None
    has_own_regressors: bool = False  # for an SPM model without conditions, whose trials are the user's regressors


@dataclass(frozen=True)
class Source:
    """One way to read a file as betas. A file whose axes are ambiguous has a `Source` for each possible layout."""

    path: Path
    trials: int
    grid: Grid
    read: Callable[[Indices], Matrix]  # ascending C-order indices into the grid -> trials x voxels
    layout: Layout | None = None  # None where the format leaves no choice
    divisor: int = 1  # the values from `read` must still be divided by this
    regions: dict[str, Indices] = field(default_factory=dict)  # the file's own ROIs, as indices into the grid
    has_checksum: bool = False  # If such a file can be read, it was copied completely.
    labels: tuple[str, ...] = ()  # the file's label for each trial, if it has any
    non_trials: tuple[str, ...] = ()  # the labels of other regressors and statistics, which are skipped
    run: int | None = None  # if the file's header states it
    side: Hemisphere | None = None  # if the file's header states it
    left_size: int | None = None  # the number of left vertices, if two hemispheres were joined
    is_voxel: NDArray[np.bool_] | None = None  # for CIFTI: which entries are voxels, and not vertices
    xform_codes: tuple[int, int] | None = None  # NIfTI's sform and qform codes, which say what space it is in
    is_cut: bool = False  # The file has another field of view than `grid`.


def nsd_divisor(path: Path, dtype: np.dtype[Any]) -> int:
    """Returns 300 for NSD's files, which store percent signal change times 300 as int16 without saying so, else 1."""
    is_int16 = dtype.kind == "i" and dtype.itemsize == 2
    return NSD_SCALE if is_int16 and re.search(r"betas_session\d+", path.name.casefold()) else 1


def array_sources(path: Path, array: Any, hints: Hints, layout: Layout | None = None) -> list[Source]:
    """Lists the ways to read an array as betas: as `layout`, or else in every layout with as many axes.

    `array` is anything that can be sliced like a NumPy array. With one or three axes and no `layout`, it is one trial.
    """
    if array.dtype.kind not in "iuf":
        raise InputError("invalid_dtype", f"{path.name} holds {array.dtype} values; betas must be real numbers.")
    if layout is None and len(array.shape) == 1:
        array = np.asarray(array)[None]
        layout = "trials,voxels"
    elif layout is None and len(array.shape) == 3:
        array = np.asarray(array)[..., None]
        layout = "x,y,z,trials"

    choices = (layout,) if layout else get_args(Layout)
    sources = []
    for choice in choices:
        axes = choice.split(",")
        if len(axes) != len(array.shape):
            continue
        spatial_axes = [axes.index(name) for name in ("voxels", "x", "y", "z") if name in axes]
        trial_axis = axes.index("trials")
        source = Source(
            path=path,
            trials=array.shape[trial_axis],
            grid=Grid.of(tuple(array.shape[axis] for axis in spatial_axes)),
            read=partial(_read, path, array, trial_axis, spatial_axes, hints),
            layout=None if layout else choice,
            divisor=nsd_divisor(path, array.dtype),
        )
        sources.append(source)
    if not sources:
        raise InputError(
            "invalid_shape", f"{path.name} has shape {array.shape}, but betas must be trials x voxels, or a 4-D volume."
        )
    return sources


def _blocks(array: Any, trial_axis: int, positions: _Positions) -> list[tuple[slice, Indices]]:
    """Splits the reading into blocks of (trials, voxels) that follow the file's layout on disk."""
    trials = array.shape[trial_axis]
    outermost = positions[min(positions)]
    chunks = getattr(array, "chunks", None)  # Only HDF5 has chunks.
    is_stored_by_trial = chunks[trial_axis] < trials if chunks else trial_axis == 0
    if is_stored_by_trial:
        box_size = int(np.prod([np.ptp(along_axis) + 1 for along_axis in positions.values()]))
        step = max(chunks[trial_axis] if chunks else 1, _VALUES_AT_ONCE // box_size)
        all_voxels = np.arange(len(outermost))
        return [(slice(start, start + step), all_voxels) for start in range(0, trials, step)]

    # A slab is one slice of a volume, or a stretch of a list of voxels.
    thickness = 1 if len(positions) > 1 else max(1, _VALUES_AT_ONCE // trials)
    slab_of_voxel = outermost // thickness
    return [(slice(None), np.flatnonzero(slab_of_voxel == slab)) for slab in np.unique(slab_of_voxel)]


def _read_block(array: Any, trial_axis: int, positions: _Positions, trials: slice, voxels: Indices) -> Any:
    """Reads the bounding box of some voxels, and picks them from it as trials x voxels."""
    box = [trials] * len(array.shape)
    positions_in_box = []
    for axis in sorted(positions):
        along_axis = positions[axis][voxels]
        start = int(along_axis.min())
        box[axis] = slice(start, int(along_axis.max()) + 1)
        positions_in_box.append(along_axis - start)
    trials_first: Any = np.moveaxis(np.asarray(array[tuple(box)]), trial_axis, 0)
    return trials_first[:, *positions_in_box]


def _read(path: Path, array: Any, trial_axis: int, spatial_axes: list[int], hints: Hints, indices: Indices) -> Matrix:
    """Reads the voxels at `indices`, as trials x voxels. `spatial_axes` are the array's axes for X, Y and Z, or V."""
    grid_shape = [array.shape[axis] for axis in spatial_axes]
    positions = dict(zip(spatial_axes, np.unravel_index(indices, grid_shape), strict=True))
    trials = array.shape[trial_axis]
    betas = np.empty((trials, len(indices)), np.float32)

    if trial_axis == 0 and getattr(array, "chunks", None) == (trials, 1, 1, 1):
        # NSD's HDF5 has one chunk a voxel. Reading a box would fetch every chunk in it, also outside the mask.
        coordinates = np.column_stack([positions[axis] for axis in sorted(positions)])  # voxels x 3
        for voxel, coordinate in enumerate(coordinates.tolist()):
            betas[:, voxel] = array[:, *coordinate]
        return betas

    for some_trials, voxels in hints.progress.track(_blocks(array, trial_axis, positions), f"Reading {path.name}"):
        values = _read_block(array, trial_axis, positions, some_trials, voxels)
        with np.errstate(over="ignore"):
            betas[some_trials, voxels] = values
    return betas
