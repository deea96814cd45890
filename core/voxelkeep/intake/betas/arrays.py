"""Betas in a bare array, whose axes may mean several things."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np

from voxelkeep.errors import InputError
from voxelkeep.handover import Layout
from voxelkeep.intake.betas.source import Hints, Matrix, Source, nsd_divisor
from voxelkeep.intake.space import Grid, Indices

_VALUES_AT_ONCE = 8_000_000


def array_sources(path: Path, array: Any, hints: Hints, layout: Layout | None = None) -> list[Source]:
    """`array` is anything sliced like NumPy's. Without a `layout`, every one of its rank is offered."""
    if array.dtype.kind not in "iuf":
        raise InputError(f"{path.name} holds {array.dtype} values; betas must be real numbers.")
    if layout is None and len(array.shape) in (1, 3):
        array = np.asarray(array)
        array, layout = (array[None], "trials,voxels") if array.ndim == 1 else (array[..., None], "x,y,z,trials")
    choices = (layout,) if layout else get_args(Layout)
    sources = []
    for choice in choices:
        axes = choice.split(",")
        if len(axes) == len(array.shape):
            spatial = [axes.index(name) for name in ("voxels", "x", "y", "z") if name in axes]
            trial_axis = axes.index("trials")
            grid = Grid.of(tuple(array.shape[axis] for axis in spatial))
            read = partial(_read, path, array, trial_axis, spatial, hints)
            divisor = nsd_divisor(path, array.dtype)
            sources.append(Source(path, array.shape[trial_axis], grid, read, None if layout else choice, divisor))
    if not sources:
        raise InputError(f"{path.name} has shape {array.shape}; trials x voxels, or a 4-D volume, is needed.")
    return sources


def _blocks(array: Any, trial_axis: int, at: dict[int, Indices]) -> Iterator[tuple[slice, Indices, float]]:
    """Trials and voxels to read together, in the order that the file is laid out."""
    trials, voxels = array.shape[trial_axis], np.arange(len(next(iter(at.values()))))
    chunks = getattr(array, "chunks", None)
    if chunks[trial_axis] < trials if chunks else trial_axis == 0:
        box = int(np.prod([np.ptp(positions) + 1 for positions in at.values()]))
        step = max(chunks[trial_axis] if chunks else 1, _VALUES_AT_ONCE // box)
        for start in range(0, trials, step):
            yield slice(start, start + step), voxels, start / trials
        return
    slab = at[min(at)] // (1 if len(at) > 1 else max(1, _VALUES_AT_ONCE // trials))
    slabs = np.unique(slab)
    for index, value in enumerate(slabs):
        yield slice(None), voxels[slab == value], index / len(slabs)


def _read(path: Path, array: Any, trial_axis: int, spatial: list[int], hints: Hints, indices: Indices) -> Matrix:
    at = dict(zip(spatial, np.unravel_index(indices, [array.shape[axis] for axis in spatial]), strict=True))
    betas = np.empty((array.shape[trial_axis], len(indices)), np.float32)
    if trial_axis == 0 and getattr(array, "chunks", None) == (len(betas), 1, 1, 1):
        # NSD's HDF5 has one chunk a voxel. Reading a box would fetch every chunk in it, also outside the mask.
        for voxel, place in enumerate(zip(*(at[axis].tolist() for axis in sorted(at)), strict=True)):
            betas[:, voxel] = array[(slice(None), *place)]
        return betas
    for trials, voxels, done in _blocks(array, trial_axis, at):
        hints.progress(f"Reading {path.name}", done)
        positions = {axis: at[axis][voxels] for axis in sorted(at)}
        box = {axis: slice(int(p.min()), int(p.max()) + 1) for axis, p in positions.items()}
        block = np.asarray(array[tuple(box.get(axis, trials) for axis in range(len(array.shape)))])
        inside: Any = (slice(None), *(p - box[axis].start for axis, p in positions.items()))
        with np.errstate(over="ignore"):
            betas[trials, voxels] = np.moveaxis(block, trial_axis, 0)[inside]
    return betas
