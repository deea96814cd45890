"""NumPy, MATLAB and HDF5 files, among them NSD's and GLMsingle's."""

import math
import pickle
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import scipy
from numpy.typing import NDArray

from voxelkeep.errors import Fix, InputError
from voxelkeep.handover import Layout
from voxelkeep.io.betas.source import Hints, Matrix, Source, array_sources
from voxelkeep.io.files import MOST_BYTES_UNSTREAMED, open_for_reading, refuse_above, require_start, wrong_kind
from voxelkeep.io.space import Grid, Indices
from voxelkeep.text import some

# -- bdpy's BData: voxels and labels side by side in one matrix.


_IMAGERY = 3  # the DataType of a trial in which nothing was shown
_IMAGE_KEYS = {"stimulus_id", "stimulus_name", "Label"}

# For each key, a value for each column of the matrix: 1 where the column belongs to the key, or a voxel's coordinate.
_Metadata = dict[str, NDArray[np.float64]]


def _member(file: Any, name: str) -> Any:
    """Finds "dataset" or "metadata" in a file. Older files spell these dataSet and metaData."""
    return next((file[key] for key in file if key.casefold() == name), None)


def is_bdata(file: Any) -> bool:
    """Says whether an open HDF5 file is laid out as BData."""
    return _member(file, "dataset") is not None and _member(file, "metadata") is not None


def _is_from_matlab(file: Any) -> bool:
    """Says whether MATLAB saved it. Its keys are then references to text, and its matrices are transposed."""
    return h5py.check_dtype(ref=_member(file, "metadata")["key"].dtype) is not None


def _read_metadata(file: Any) -> _Metadata:
    metadata = _member(file, "metadata")
    if _is_from_matlab(file):
        keys = ["".join(map(chr, file[reference][()].ravel())) for reference in metadata["key"][()].ravel()]
        return dict(zip(keys, metadata["value"][()].T, strict=True))
    keys = metadata["key"].asstr("utf-8")[()]
    values = metadata["value"][()]
    return dict(zip(keys, values, strict=True))


def _voxel_columns(path: Path, metadata: _Metadata, wanted: str | None) -> Indices:
    """Finds the columns of the matrix that hold betas: those of the key `wanted`, or else of the usual one."""
    usual = next((key for key in ("VoxelData", "VertexData") if key in metadata), "VoxelData")
    name = wanted or usual
    if name not in metadata:
        raise InputError(
            "unknown_array", f"{path.name} has no key '{name}'. It has: {some(metadata, 20)}. Name one.", Fix("array")
        )
    return np.flatnonzero(metadata[name] == 1)  # NaN, which marks the other columns, is truthy.


def _positions(metadata: _Metadata, columns: Indices, grid: Grid | None) -> Indices | None:
    """Gives each voxel's i, j, k, as 3 x voxels, where the file says. Millimetres need the affine of `grid`."""
    has_indices = all(f"voxel_{axis}" in metadata for axis in "ijk")
    has_millimetres = all(f"voxel_{axis}" in metadata for axis in "xyz")
    if has_indices:
        positions = np.stack([metadata[f"voxel_{axis}"][columns] for axis in "ijk"])
    elif has_millimetres and grid and grid.affine is not None:
        millimetres = [metadata[f"voxel_{axis}"][columns] for axis in "xyz"]
        homogeneous = np.stack([*millimetres, np.ones(len(columns))])
        positions = (np.linalg.inv(grid.affine) @ homogeneous)[:3]
    else:
        return None
    if not np.isfinite(positions).all():
        return None
    return positions.round().astype(np.int64)


def bdata_source(path: Path, file: Any, hints: Hints) -> Source:
    """Offers the voxels of an open BData file.

    Where it gives their positions, they are put in C order, and on the mask's grid if that is a volume.
    """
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
        absent = np.count_nonzero(~np.isin(indices, grid_indices))
        if absent:
            raise InputError("missing_voxels", f"{path.name} lacks {absent:,} of the mask's {len(indices):,} voxels.")
        return whole_matrix.read(columns[np.searchsorted(grid_indices, indices)])

    regions = {key: grid_indices[marks[columns] == 1] for key, marks in metadata.items() if key.startswith("ROI_")}
    return replace(whole_matrix, grid=grid, read=read, regions=regions)


def _label_columns(file: Any) -> dict[str, list[str]]:
    """Reads each key that has a single column, as a text for each trial. The file's vmap may name its numbers."""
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

    trials = max((len(column) for column in table.values()), default=0)
    rows = [list(table)]
    for trial in range(trials):
        rows.append([column[trial] for column in table.values()])
    return rows


# -- NumPy, MATLAB and HDF5 files, among them NSD's and GLMsingle's.


_GLMSINGLE_ARRAYS = ("betasmd", "modelmd")
_MATLAB_USERBLOCK_BYTES = 512
_NUMPY_GLOBALS = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("numpy.core.multiarray", "_reconstruct"),
    ("numpy.core.multiarray", "scalar"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
}


class _ArraysOnly(pickle.Unpickler):
    """An unpickler that rebuilds NumPy arrays and can call nothing else. GLMsingle pickles its output."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _NUMPY_GLOBALS:
            raise InputError(
                "unsafe_pickle",
                f"This pickle names {module}.{name}, which is not a NumPy array, and reading it could run "
                "code. Save the betas with numpy.save as a plain array.",
            )
        return super().find_class(module.replace("numpy.core", "numpy._core"), name)


def _has_several_long_axes(shape: tuple[int, ...]) -> bool:
    return sum(length > 1 for length in shape) >= 2


def _choose_array(path: Path, shapes: Mapping[str, tuple[int, ...]], wanted: str | None) -> str:
    """Names the array that holds the betas: the one `wanted`, else one with a known name, else the only matrix."""
    listed = some((f"{name} {shape}" for name, shape in shapes.items()), 12) or "no arrays"
    if wanted:
        if wanted not in shapes:
            raise InputError("unknown_array", f"{path.name} has no array '{wanted}'. It has: {listed}.")
        return wanted
    candidates = [name for name in shapes if name.casefold() in (*_GLMSINGLE_ARRAYS, "betas")]
    if not candidates:
        candidates = [name for name, shape in shapes.items() if _has_several_long_axes(shape)]
    if len(candidates) != 1:
        raise InputError(
            "ambiguous_array", f"Which array of {path.name} holds the betas? It has: {listed}. Name it.", Fix("array")
        )
    return candidates[0]


def _glmsingle_layout(path: Path, shape: tuple[int, ...], reversed_axes: bool) -> Layout:
    """Gives the layout of GLMsingle's betas, whose trials come last. Refuses its model that has no single trials."""
    trials = shape[0] if reversed_axes else shape[-1]
    if "TYPEA" in path.name.upper() or len(shape) == 3 or trials == 1:
        raise InputError(
            "glmsingle_type_a",
            f"{path.name} is GLMsingle's TYPEA (on-off) model, with one beta for all trials. "
            "Hand over the TYPED file, or else TYPEC or TYPEB.",
        )
    is_volume = len(shape) == 4
    if reversed_axes:
        return "trials,z,y,x" if is_volume else "trials,voxels"
    return "x,y,z,trials" if is_volume else "voxels,trials"


def _is_nsd(name: str, array: Any) -> bool:
    return name == "betas" and isinstance(array, h5py.Dataset) and array.dtype.kind == "i" and len(array.shape) == 4


def _sources(path: Path, name: str, array: Any, hints: Hints, reversed_axes: bool = False) -> list[Source]:
    """Lists the ways to read a named array. GLMsingle's and NSD's have a known layout.

    With `reversed_axes`, MATLAB wrote it, so HDF5 shows the axes back to front.
    """
    layout: Layout | None = None
    if name in _GLMSINGLE_ARRAYS:
        layout = _glmsingle_layout(path, array.shape, reversed_axes)
    elif _is_nsd(name, array):
        layout = "trials,z,y,x"
    elif reversed_axes:
        refuse_above(MOST_BYTES_UNSTREAMED, array.nbytes, path, "bytes of betas")
        array = array[()].T
    return array_sources(path, array, hints, layout)


def _from_mapping(path: Path, arrays: Mapping[str, Any], hints: Hints, reversed_axes: bool = False) -> list[Source]:
    """Chooses the betas among a file's arrays of numbers, and lists the ways to read them."""
    shapes = {name: array.shape for name, array in arrays.items() if array.shape and array.dtype.kind in "iuf"}
    name = _choose_array(path, shapes, hints.array)
    return _sources(path, name, arrays[name], hints, reversed_axes)


class _NpyHeader(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def _read_npy_header(stream: Any) -> _NpyHeader:
    version = np.lib.format.read_magic(stream)
    if version == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(stream)
    return _NpyHeader(shape, dtype)


def open_npy(path: Path, hints: Hints) -> list[Source]:
    """Opens a plain NumPy array, which is mapped, or GLMsingle's pickled dictionary, which is loaded whole."""
    require_start(path, np.lib.format.MAGIC_PREFIX, "a NumPy array")
    with path.open("rb") as stream:
        header = _read_npy_header(stream)
        if not header.dtype.hasobject:
            return array_sources(path, np.load(path, mmap_mode="r"), hints)
        refuse_above(MOST_BYTES_UNSTREAMED, path.stat().st_size, path, "bytes")
        try:
            content = _ArraysOnly(stream).load()
        except InputError as error:
            raise InputError(error.code, f"{path.name}: {error.message}", *error.fixes) from error
        except (EOFError, pickle.UnpicklingError) as error:
            raise InputError(
                "incomplete_file",
                f"{path.name} is cut short, or still being copied. GLMsingle leaves such a file when its output is too "
                "large to pickle: run it again with wanthdf5=1.",
            ) from error

    is_dictionary = isinstance(content, np.ndarray) and content.size == 1 and isinstance(content.item(), dict)
    if not is_dictionary:
        raise InputError("no_betas", f"{path.name} holds Python objects, not betas or GLMsingle's output.")
    arrays = {str(name): value for name, value in content.item().items() if isinstance(value, np.ndarray)}
    return _from_mapping(path, arrays, hints)


def open_npz(path: Path, hints: Hints) -> list[Source]:
    """Opens a NumPy archive. The betas are chosen by the arrays' headers, and only they are loaded."""
    require_start(path, b"PK", "a NumPy archive")
    with np.load(path) as archive:
        headers = {}
        for name in archive.files:
            with archive.zip.open(f"{name}.npy") as stream:
                headers[name] = _read_npy_header(stream)
        shapes = {name: header.shape for name, header in headers.items() if header.dtype.kind in "iuf"}
        name = _choose_array(path, shapes, hints.array)

        shape, dtype = headers[name]
        refuse_above(MOST_BYTES_UNSTREAMED, math.prod(shape) * dtype.itemsize, path, "bytes of betas")
        return _sources(path, name, archive[name], hints)


def _datasets(file: Any) -> dict[str, Any]:
    """Finds an HDF5 file's datasets at any depth, but not MATLAB's "#refs#", nor those stored in other files."""
    datasets = {}

    def collect(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and not name.startswith("#") and not item.external:
            datasets[name] = item

    file.visititems(collect)
    return datasets


def open_hdf5(path: Path, hints: Hints) -> list[Source]:
    """Opens an HDF5 file: BData, NSD's, MATLAB's from version 7.3, or any other with an array of betas."""
    file = open_for_reading(path)  # It stays open for as long as its datasets are referenced.
    if is_bdata(file):
        return [bdata_source(path, file, hints)]

    datasets = _datasets(file)
    is_from_matlab = (
        file.userblock_size == _MATLAB_USERBLOCK_BYTES
        or any("MATLAB_class" in dataset.attrs for dataset in datasets.values())
        or path.suffix.casefold() == ".mat"
    )
    return _from_mapping(path, datasets, hints, reversed_axes=is_from_matlab)


def open_mat(path: Path, hints: Hints) -> list[Source]:
    """Opens a MATLAB file. From version 7.3 it is HDF5; of an older one, only the betas are loaded."""
    if h5py.is_hdf5(path):
        return open_hdf5(path, hints)
    try:
        scipy.io.matlab.matfile_version(path)
    except (scipy.io.matlab.MatReadError, ValueError) as error:
        raise wrong_kind(path, "a MATLAB file") from error
    shapes = {name: shape for name, shape, kind in scipy.io.whosmat(path) if kind not in ("cell", "struct", "char")}
    name = _choose_array(path, shapes, hints.array)
    refuse_above(MOST_BYTES_UNSTREAMED, 4 * math.prod(shapes[name]), path, "bytes of betas")
    array = scipy.io.loadmat(path, variable_names=[name])[name]
    return _sources(path, name, array, hints)
