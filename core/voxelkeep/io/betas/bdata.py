"""Reads bdpy's BData, an HDF5 file that holds the betas and the trials' labels side by side in one matrix."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from voxelkeep.errors import Fix, InputError
from voxelkeep.handover import Layout
from voxelkeep.io.betas.source import Hints, Matrix, Source, array_sources
from voxelkeep.io.space import Grid, Indices
from voxelkeep.text import some

_IMAGERY = 3  # the DataType of a trial in which nothing was shown
_IMAGE_KEYS = {"stimulus_id", "stimulus_name", "Label"}

# For each key, a value for each column of the matrix: 1 where the column belongs to the key, or a voxel's coordinate.
_Metadata = dict[str, NDArray[np.float64]]


def _member(file: Any, name: str) -> Any:
    """Finds "dataset" or "metadata" in a file. Older files spell these dataSet and metaData."""
    return next((file[key] for key in file if key.casefold() == name), None)


def is_bdata(file: Any) -> bool:
    return _member(file, "dataset") is not None and _member(file, "metadata") is not None


def _is_from_matlab(file: Any) -> bool:
    """Says whether MATLAB saved the file. Its keys are then references to text, and its matrices are transposed."""
    return h5py.check_dtype(ref=_member(file, "metadata")["key"].dtype) is not None


def _read_metadata(file: Any) -> _Metadata:
    metadata = _member(file, "metadata")
    if _is_from_matlab(file):
        keys = ["".join(map(chr, file[reference][()].ravel())) for reference in metadata["key"][()].ravel()]
        return dict(zip(keys, metadata["value"][()].T, strict=True))
    return dict(zip(metadata["key"].asstr("utf-8")[()], metadata["value"][()], strict=True))


def _voxel_columns(path: Path, metadata: _Metadata, wanted: str | None) -> Indices:
    """Finds the columns of the matrix that hold betas: those of the key `wanted`, or else of the usual one."""
    usual = next((key for key in ("VoxelData", "VertexData") if key in metadata), "VoxelData")
    name = wanted or usual
    if name not in metadata:
        raise InputError(
            "unknown_array",
            f"{path.name} has no key '{name}'. Its keys are: {some(metadata, 20)}. Choose one of them.",
            Fix("array"),
        )
    return np.flatnonzero(metadata[name] == 1)  # NaN, which marks the other columns, is truthy.


def _positions(metadata: _Metadata, columns: Indices, grid: Grid | None) -> Indices | None:
    """Returns each voxel's i, j, k as 3 x voxels, if the file has them. Millimetres need the affine of `grid`."""
    if all(f"voxel_{axis}" in metadata for axis in "ijk"):
        positions = np.stack([metadata[f"voxel_{axis}"][columns] for axis in "ijk"])
    elif all(f"voxel_{axis}" in metadata for axis in "xyz") and grid and grid.affine is not None:
        millimetres = [metadata[f"voxel_{axis}"][columns] for axis in "xyz"]
        homogeneous = np.stack([*millimetres, np.ones(len(columns))])
        positions = (np.linalg.inv(grid.affine) @ homogeneous)[:3]
    else:
        return None
    return positions.round().astype(np.int64) if np.isfinite(positions).all() else None


def bdata_source(path: Path, file: Any, hints: Hints) -> Source:
    """Reads an open BData file. Voxels with known positions are put in C order, on the mask's grid if it is 3-D."""
    metadata = _read_metadata(file)
    columns = _voxel_columns(path, metadata, hints.array)
    mask_grid = hints.mask_grid if hints.mask_grid and hints.mask_grid.is_volume else None
    positions = _positions(metadata, columns, mask_grid)

    grid = Grid.of(columns.shape)
    grid_indices = np.arange(len(columns))  # for each of `columns`, its voxel's index into `grid`
    if positions is not None:
        c_order = np.lexsort(positions[::-1])
        columns = columns[c_order]
        if mask_grid:
            if (positions < 0).any() or (positions.max(1) >= mask_grid.shape).any():
                raise InputError(
                    "grid_mismatch", f"{path.name} has voxels outside the mask's grid, which is {mask_grid}."
                )
            grid = mask_grid
            grid_indices = np.ravel_multi_index(tuple(positions[:, c_order]), mask_grid.shape)

    layout: Layout = "voxels,trials" if _is_from_matlab(file) else "trials,voxels"
    whole_matrix = array_sources(path, _member(file, "dataset"), hints, layout)[0]

    def read(indices: Indices) -> Matrix:
        if absent := np.count_nonzero(~np.isin(indices, grid_indices)):
            raise InputError("missing_voxels", f"{path.name} lacks {absent:,} of the mask's {len(indices):,} voxels.")
        return whole_matrix.read(columns[np.searchsorted(grid_indices, indices)])

    regions = {key: grid_indices[marks[columns] == 1] for key, marks in metadata.items() if key.startswith("ROI_")}
    return replace(whole_matrix, grid=grid, read=read, regions=regions)


def _label_columns(file: Any) -> dict[str, list[str]]:
    """Reads each key that has a single column, as text for each trial. The file's vmap may give names to numbers."""
    dataset = _member(file, "dataset")
    table = {}
    for key, marks in _read_metadata(file).items():
        columns = np.flatnonzero(marks == 1)
        if len(columns) != 1 or key.startswith(("voxel_", "ROI_")):
            continue
        value_map = file.get(f"vmap/{key}", {})
        names = {float(number): text.asstr("utf-8")[()] for number, text in value_map.items()}
        values = dataset[columns[0]] if _is_from_matlab(file) else dataset[:, columns[0]]
        table[key] = [names.get(value, repr(value)) for value in values.tolist()]
    return table


def bdata_rows(file: Any) -> list[list[str]]:
    """Reads the labels as a trial table, header first. An imagery trial names no image."""
    table = _label_columns(file)
    for trial, data_type in enumerate(table.get("DataType", [])):
        if data_type == repr(float(_IMAGERY)):
            for key in table.keys() & _IMAGE_KEYS:
                table[key][trial] = ""
    return [list(table), *map(list, zip(*table.values(), strict=True))]
