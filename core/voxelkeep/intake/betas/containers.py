"""NumPy, MATLAB and HDF5 files, among them NSD's and GLMsingle's."""

import math
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from voxelkeep.errors import InputError
from voxelkeep.handover import Layout
from voxelkeep.intake.betas.arrays import array_sources
from voxelkeep.intake.betas.bdata import bdata_source, is_bdata
from voxelkeep.intake.betas.source import Hints, Source
from voxelkeep.intake.files import MOST_BYTES_UNSTREAMED, refuse_above, some

_GLMSINGLE = ("betasmd", "modelmd")
_NUMPY_GLOBALS = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    *((f"numpy.{core}.multiarray", name) for core in ("core", "_core") for name in ("_reconstruct", "scalar")),
}


class _ArraysOnly(pickle.Unpickler):
    """GLMsingle pickles its output. This rebuilds NumPy arrays and can call nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _NUMPY_GLOBALS:
            raise InputError(
                f"This pickle names {module}.{name}, which is not a NumPy array, and reading it could run "
                "code. Save the betas with numpy.save as a plain array."
            )
        return super().find_class(module.replace("numpy.core", "numpy._core"), name)


def _choose(path: Path, shapes: Mapping[str, tuple[int, ...]], wanted: str | None) -> str:
    listed = some((f"{name} {shape}" for name, shape in shapes.items()), 12) or "no arrays"
    if wanted:
        if wanted not in shapes:
            raise InputError(f"{path.name} has no array '{wanted}'. It has: {listed}.")
        return wanted
    named = [name for name in shapes if name.casefold() in (*_GLMSINGLE, "betas")]
    candidates = named or [name for name, shape in shapes.items() if sum(n > 1 for n in shape) >= 2]
    if len(candidates) != 1:
        raise InputError(f"Which array of {path.name} holds the betas? It has: {listed}. Name it with --array.")
    return candidates[0]


def _sources(path: Path, name: str, array: Any, hints: Hints, reversed_axes: bool = False) -> list[Source]:
    """`reversed_axes`: MATLAB wrote it, so HDF5 shows the axes back to front."""
    layout: Layout | None = None
    rank = len(array.shape)
    if name in _GLMSINGLE:
        trials = array.shape[0 if reversed_axes else -1]
        if "TYPEA" in path.name.upper() or rank == 3 or trials == 1:
            raise InputError(
                f"{path.name} is GLMsingle's TYPEA (on-off) model, with one beta for all trials. "
                "Hand over the TYPED file, or else TYPEC or TYPEB."
            )
        if reversed_axes:
            layout = "trials,z,y,x" if rank == 4 else "trials,voxels"
        else:
            layout = "x,y,z,trials" if rank == 4 else "voxels,trials"
    elif name == "betas" and isinstance(array, h5py.Dataset) and array.dtype.kind == "i" and rank == 4:
        layout = "trials,z,y,x"  # NSD
    elif reversed_axes:
        refuse_above(MOST_BYTES_UNSTREAMED, array.nbytes, path, "bytes of betas")
        array = array[()].T
    return array_sources(path, array, hints, layout)


def _from_mapping(path: Path, arrays: Mapping[str, Any], hints: Hints, matlab: bool = False) -> list[Source]:
    shapes = {name: array.shape for name, array in arrays.items() if array.shape and array.dtype.kind in "iuf"}
    name = _choose(path, shapes, hints.array)
    return _sources(path, name, arrays[name], hints, matlab)


def _npy_header(stream: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
    old = np.lib.format.read_magic(stream) == (1, 0)
    shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(stream)
    return shape, dtype


def open_npy(path: Path, hints: Hints) -> list[Source]:
    with path.open("rb") as stream:
        if not _npy_header(stream)[1].hasobject:
            return array_sources(path, np.load(path, mmap_mode="r"), hints)
        refuse_above(MOST_BYTES_UNSTREAMED, path.stat().st_size, path, "bytes")
        try:
            content = _ArraysOnly(stream).load()
        except InputError as error:
            raise InputError(f"{path.name}: {error}") from error
    if not (isinstance(content, np.ndarray) and content.size == 1 and isinstance(content.item(), dict)):
        raise InputError(f"{path.name} holds Python objects, not betas or GLMsingle's output.")
    arrays = {str(name): value for name, value in content.item().items() if isinstance(value, np.ndarray)}
    return _from_mapping(path, arrays, hints)


def open_npz(path: Path, hints: Hints) -> list[Source]:
    with np.load(path) as archive:
        headers = {}
        for name in archive.files:
            with archive.zip.open(f"{name}.npy") as stream:
                headers[name] = _npy_header(stream)
        name = _choose(path, {n: shape for n, (shape, dtype) in headers.items() if dtype.kind in "iuf"}, hints.array)
        shape, dtype = headers[name]
        refuse_above(MOST_BYTES_UNSTREAMED, math.prod(shape) * dtype.itemsize, path, "bytes of betas")
        return _sources(path, name, archive[name], hints)


def open_hdf5(path: Path, hints: Hints) -> list[Source]:
    # Stays open for as long as its datasets are referenced. Network drives often cannot lock.
    file = h5py.File(path, "r", locking=False)
    if is_bdata(file):
        return [bdata_source(path, file, hints)]
    datasets: dict[str, Any] = {}

    def collect(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and not name.startswith("#") and not item.external:
            datasets[name] = item

    file.visititems(collect)
    matlab = file.userblock_size == 512 or any("MATLAB_class" in item.attrs for item in datasets.values())
    return _from_mapping(path, datasets, hints, matlab or path.suffix.casefold() == ".mat")


def open_mat(path: Path, hints: Hints) -> list[Source]:
    if h5py.is_hdf5(path):
        return open_hdf5(path, hints)
    from scipy.io import loadmat, whosmat

    shapes = {name: shape for name, shape, kind in whosmat(path) if kind not in ("cell", "struct", "char")}
    name = _choose(path, shapes, hints.array)
    refuse_above(MOST_BYTES_UNSTREAMED, 4 * math.prod(shapes[name]), path, "bytes of betas")
    return _sources(path, name, loadmat(path, variable_names=[name])[name], hints)
