"""Reads betas from NumPy, MATLAB and HDF5 files, including those of NSD and GLMsingle."""

import math
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy

from voxelkeep.errors import Fix, InputError
from voxelkeep.handover import Layout
from voxelkeep.io.betas.bdata import bdata_source, is_bdata
from voxelkeep.io.betas.source import Hints, Source, array_sources
from voxelkeep.io.files import MAX_BYTES_UNSTREAMED, open_hdf5_file, refuse_above, require_start, wrong_kind
from voxelkeep.text import some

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
                f"This pickle refers to {module}.{name}, which is not a NumPy array, and reading it could run code. "
                "Save the betas with numpy.save as a plain array.",
            )
        return super().find_class(module.replace("numpy.core", "numpy._core"), name)


def _choose_array(path: Path, shapes: Mapping[str, tuple[int, ...]], wanted: str | None) -> str:
    """Names the array that holds the betas: the one `wanted`, else one with a known name, else the only matrix."""
    listed = some((f"{name} {shape}" for name, shape in shapes.items()), 12) or "no arrays"
    if wanted:
        if wanted not in shapes:
            raise InputError("unknown_array", f"{path.name} has no array '{wanted}'. The file contains: {listed}.")
        return wanted
    candidates = [name for name in shapes if name.casefold() in (*_GLMSINGLE_ARRAYS, "betas")]
    if not candidates:
        candidates = [name for name, shape in shapes.items() if sum(length > 1 for length in shape) >= 2]
    if len(candidates) != 1:
        raise InputError(
            "ambiguous_array",
            f"It is unclear which array in {path.name} holds the betas. The file contains: {listed}. Choose the array.",
            Fix("array"),
        )
    return candidates[0]


def _glmsingle_layout(path: Path, shape: tuple[int, ...], reversed_axes: bool) -> Layout:
    """Returns the layout of GLMsingle's betas, whose trials come last. It refuses TYPEA, which has no single trials."""
    trials = shape[0] if reversed_axes else shape[-1]
    if "TYPEA" in path.name.upper() or len(shape) == 3 or trials == 1:
        raise InputError(
            "glmsingle_type_a",
            f"{path.name} is GLMsingle's TYPEA (on-off) model, with one beta for all trials. Import the TYPED file, "
            "or else TYPEC or TYPEB.",
        )
    is_volume = len(shape) == 4
    if reversed_axes:
        return "trials,z,y,x" if is_volume else "trials,voxels"
    return "x,y,z,trials" if is_volume else "voxels,trials"


def _sources(path: Path, name: str, array: Any, hints: Hints, reversed_axes: bool = False) -> list[Source]:
    """Lists the ways to read a named array. With `reversed_axes`, MATLAB wrote it, so its axes are back to front."""
    layout: Layout | None = None
    if name in _GLMSINGLE_ARRAYS:
        layout = _glmsingle_layout(path, array.shape, reversed_axes)
    elif name == "betas" and isinstance(array, h5py.Dataset) and array.dtype.kind == "i" and array.ndim == 4:  # NSD
        layout = "trials,z,y,x"
    elif reversed_axes:
        refuse_above(MAX_BYTES_UNSTREAMED, array.nbytes, path, "bytes of betas")
        array = array[()].T
    return array_sources(path, array, hints, layout)


def _from_mapping(path: Path, arrays: Mapping[str, Any], hints: Hints, reversed_axes: bool = False) -> list[Source]:
    """Chooses the betas among a file's arrays of numbers, and lists the ways to read them."""
    shapes = {name: array.shape for name, array in arrays.items() if array.shape and array.dtype.kind in "iuf"}
    name = _choose_array(path, shapes, hints.array)
    return _sources(path, name, arrays[name], hints, reversed_axes)


def _read_npy_header(stream: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
    if np.lib.format.read_magic(stream) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(stream)
    return shape, dtype


def open_npy(path: Path, hints: Hints) -> list[Source]:
    """Opens a plain NumPy array, which is memory-mapped, or GLMsingle's pickled dictionary, which is loaded whole."""
    require_start(path, np.lib.format.MAGIC_PREFIX, "a NumPy array")
    with path.open("rb") as stream:
        _, dtype = _read_npy_header(stream)
        if not dtype.hasobject:
            return array_sources(path, np.load(path, mmap_mode="r"), hints)
        refuse_above(MAX_BYTES_UNSTREAMED, path.stat().st_size, path, "bytes")
        try:
            content = _ArraysOnly(stream).load()
        except InputError as error:
            raise InputError(error.code, f"{path.name}: {error.message}", *error.fixes) from error
        except (EOFError, pickle.UnpicklingError) as error:
            raise InputError(
                "incomplete_file",
                f"{path.name} is truncated, or still being copied. GLMsingle leaves such a file when its output is "
                "too large to pickle. In that case, run GLMsingle again with wanthdf5=1.",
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
        shapes = {name: shape for name, (shape, dtype) in headers.items() if dtype.kind in "iuf"}
        name = _choose_array(path, shapes, hints.array)

        shape, dtype = headers[name]
        refuse_above(MAX_BYTES_UNSTREAMED, math.prod(shape) * dtype.itemsize, path, "bytes of betas")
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
    file = open_hdf5_file(path)  # It stays open for as long as its datasets are referenced.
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
    """Opens a MATLAB file. From version 7.3 it is HDF5. Of an older file, only the betas are loaded."""
    if h5py.is_hdf5(path):
        return open_hdf5(path, hints)
    try:
        scipy.io.matlab.matfile_version(path)
    except (scipy.io.matlab.MatReadError, ValueError) as error:
        raise wrong_kind(path, "a MATLAB file") from error
    shapes = {name: shape for name, shape, kind in scipy.io.whosmat(path) if kind not in ("cell", "struct", "char")}
    name = _choose_array(path, shapes, hints.array)
    refuse_above(MAX_BYTES_UNSTREAMED, 4 * math.prod(shapes[name]), path, "bytes of betas")
    array = scipy.io.loadmat(path, variable_names=[name])[name]
    return _sources(path, name, array, hints)
