"""bdpy's BData: voxels and labels side by side in one matrix."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxelkeep.errors import InputError
from voxelkeep.intake.betas.arrays import array_sources
from voxelkeep.intake.betas.source import Hints, Matrix, Source
from voxelkeep.intake.files import some
from voxelkeep.intake.space import Grid, Indices

_IMAGERY = 3


def _part(file: Any, name: str) -> Any:
    """Older files spell these dataSet and metaData."""
    return next((file[key] for key in file if key.casefold() == name), None)


def is_bdata(file: Any) -> bool:
    return _part(file, "dataset") is not None and _part(file, "metadata") is not None


def _metadata(file: Any) -> dict[str, NDArray[np.float64]]:
    metadata = _part(file, "metadata")
    return dict(zip(metadata["key"].asstr("utf-8")[()], metadata["value"][()], strict=True))


def _positions(keys: dict[str, NDArray[np.float64]], columns: Indices, grid: Grid | None) -> Indices | None:
    """Each voxel's i, j, k, where the file says."""
    if all(f"voxel_{axis}" in keys for axis in "ijk"):
        positions = np.stack([keys[f"voxel_{axis}"][columns] for axis in "ijk"])
    elif all(f"voxel_{axis}" in keys for axis in "xyz") and grid and grid.affine is not None:
        millimetres = np.stack([*(keys[f"voxel_{axis}"][columns] for axis in "xyz"), np.ones(len(columns))])
        positions = (np.linalg.inv(grid.affine) @ millimetres)[:3]
    else:
        return None
    return positions.round().astype(np.int64) if np.isfinite(positions).all() else None


def bdata_source(path: Path, file: Any, hints: Hints) -> Source:
    keys = _metadata(file)
    name = hints.array or next((key for key in ("VoxelData", "VertexData") if key in keys), "VoxelData")
    if name not in keys:
        raise InputError(f"{path.name} has no key '{name}'. It has: {some(keys, 20)}. Name one with --array.")
    columns = np.flatnonzero(keys[name] == 1)  # NaN, which marks the other columns, is truthy.
    mask_grid = hints.mask_grid if hints.mask_grid and hints.mask_grid.is_volume else None
    positions = _positions(keys, columns, mask_grid)
    grid, places = Grid.of(columns.shape), np.arange(len(columns))
    if positions is not None:
        order = np.lexsort(positions[::-1])
        columns = columns[order]
        if mask_grid:
            if (positions < 0).any() or (positions.max(1) >= mask_grid.shape).any():
                raise InputError(f"{path.name} has voxels outside the mask's grid, which is {mask_grid}.")
            grid, places = mask_grid, np.ravel_multi_index(tuple(positions[:, order]), mask_grid.shape)
    whole = array_sources(path, _part(file, "dataset"), hints, "trials,voxels")[0]

    def read(indices: Indices) -> Matrix:
        if (absent := int((~np.isin(indices, places)).sum())) > 0:
            raise InputError(f"{path.name} lacks {absent:,} of the mask's {len(indices):,} voxels.")
        return whole.read(columns[np.searchsorted(places, indices)])

    regions = {key: places[row[columns] == 1] for key, row in keys.items() if key.startswith("ROI_")}
    return replace(whole, grid=grid, read=read, regions=regions)


def bdata_rows(file: Any) -> list[list[str]]:
    """The labels as a trial table, header first."""
    dataset, table = _part(file, "dataset"), {}
    for key, row in _metadata(file).items():
        columns = np.flatnonzero(row == 1)
        if len(columns) == 1 and not key.startswith(("voxel_", "ROI_")):
            names = {float(n): text.asstr("utf-8")[()] for n, text in file.get(f"vmap/{key}", {}).items()}
            table[key] = [names.get(value, repr(value)) for value in dataset[:, columns[0]].tolist()]
    for row_index, kind in enumerate(table.get("DataType", [])):
        if kind == repr(float(_IMAGERY)):
            for key in table.keys() & {"stimulus_id", "stimulus_name", "Label"}:
                table[key][row_index] = ""
    return [list(table), *map(list, zip(*table.values(), strict=True))]
