"""What a reader knows of a file before its betas are read."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from voxelkeep.errors import InputError
from voxelkeep.handover import Layout
from voxelkeep.io.naming import Hemisphere
from voxelkeep.io.space import Grid, Indices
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


# -- Betas in a bare array, whose axes may mean several things.


_VALUES_AT_ONCE = 8_000_000

# For each spatial axis of an array, where along it each of the wanted voxels lies.
_Positions = dict[int, Indices]


class _Block(NamedTuple):
    """Trials and voxels to read together."""

    trials: slice
    voxels: Indices  # places among the wanted voxels
    fraction_done: float  # before this block


def array_sources(path: Path, array: Any, hints: Hints, layout: Layout | None = None) -> list[Source]:
    """Lists the ways to read an array as betas. Without a `layout`, every one of its rank is offered.

    `array` is anything sliced like NumPy's. With one axis or three, and no `layout`, it is a single trial.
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
            "invalid_shape", f"{path.name} has shape {array.shape}; trials x voxels, or a 4-D volume, is needed."
        )
    return sources


def _blocks_of_trials(trials: int, voxels: Indices, positions: _Positions, trials_a_chunk: int) -> Iterator[_Block]:
    """Cuts the work into a few trials at a time, each at all the voxels."""
    box_size = int(np.prod([np.ptp(along_axis) + 1 for along_axis in positions.values()]))
    step = max(trials_a_chunk, _VALUES_AT_ONCE // box_size)
    for start in range(0, trials, step):
        yield _Block(slice(start, start + step), voxels, start / trials)


def _blocks_of_voxels(trials: int, voxels: Indices, positions: _Positions) -> Iterator[_Block]:
    """Cuts the work into slabs, each with all the trials: one slice of a volume, or a stretch of a list."""
    is_volume = len(positions) > 1
    thickness = 1 if is_volume else max(1, _VALUES_AT_ONCE // trials)
    outermost_axis = min(positions)
    slab_of_voxel = positions[outermost_axis] // thickness
    slabs = np.unique(slab_of_voxel)
    for index, slab in enumerate(slabs):
        yield _Block(slice(None), voxels[slab_of_voxel == slab], index / len(slabs))


def _blocks(array: Any, trial_axis: int, positions: _Positions, voxel_count: int) -> Iterator[_Block]:
    """Cuts the work into blocks, in the order that the file is laid out."""
    trials = array.shape[trial_axis]
    voxels = np.arange(voxel_count)
    chunks = getattr(array, "chunks", None)  # HDF5's
    if chunks and chunks[trial_axis] < trials:
        return _blocks_of_trials(trials, voxels, positions, trials_a_chunk=chunks[trial_axis])
    if not chunks and trial_axis == 0:
        return _blocks_of_trials(trials, voxels, positions, trials_a_chunk=1)
    return _blocks_of_voxels(trials, voxels, positions)


def _read_block(array: Any, trial_axis: int, positions: _Positions, block: _Block) -> Any:
    """Reads the smallest box around a block's voxels, and picks them from it, as trials x voxels."""
    box = []
    positions_in_box = []
    for axis in range(len(array.shape)):
        if axis == trial_axis:
            box.append(block.trials)
            continue
        along_axis = positions[axis][block.voxels]
        start = int(along_axis.min())
        box.append(slice(start, int(along_axis.max()) + 1))
        positions_in_box.append(along_axis - start)
    values = np.asarray(array[tuple(box)])
    trials_first: Any = np.moveaxis(values, trial_axis, 0)
    return trials_first[:, *positions_in_box]


def _read(path: Path, array: Any, trial_axis: int, spatial_axes: list[int], hints: Hints, indices: Indices) -> Matrix:
    """Reads the voxels at `indices`, as trials x voxels. `spatial_axes` are the array's axes for X, Y and Z, or V."""
    grid_shape = [array.shape[axis] for axis in spatial_axes]
    positions = dict(zip(spatial_axes, np.unravel_index(indices, grid_shape), strict=True))
    trials = array.shape[trial_axis]
    betas = np.empty((trials, len(indices)), np.float32)

    if trial_axis == 0 and getattr(array, "chunks", None) == (trials, 1, 1, 1):
        # NSD's HDF5 has one chunk a voxel. Reading a box would fetch every chunk in it, also outside the mask.
        places = np.column_stack([positions[axis] for axis in sorted(positions)])  # voxels x 3
        for voxel, place in enumerate(places):
            betas[:, voxel] = array[:, *place.tolist()]
        return betas

    for block in _blocks(array, trial_axis, positions, voxel_count=len(indices)):
        hints.progress(f"Reading {path.name}", block.fraction_done)
        values = _read_block(array, trial_axis, positions, block)
        with np.errstate(over="ignore"):
            betas[block.trials, block.voxels] = values
    return betas
