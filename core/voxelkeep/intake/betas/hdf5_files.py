"""Opens an HDF5 file for reading, whoever else has it open."""

import sys
from contextlib import suppress
from pathlib import Path

import h5py

from voxelkeep.errors import InputError
from voxelkeep.intake.files import wrong_kind


def _refuse_if_being_written(path: Path) -> None:
    """Refuses a file on which a writer holds HDF5's lock. Many network drives have no locks, and so cannot tell."""
    if sys.platform == "win32":
        return
    import fcntl

    with path.open("rb") as stream, suppress(OSError):
        try:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"{path.name} is still being written: a program has it open for that. Close it there, or wait."
            ) from None


def open_for_reading(path: Path) -> h5py.File:
    """Opens a file without locking it, which network drives often cannot."""
    _refuse_if_being_written(path)
    if not h5py.is_hdf5(path):
        raise wrong_kind(path, "an HDF5 file")
    try:
        return h5py.File(path, "r", locking=False)
    except OSError:  # If this process has it open already, HDF5 insists on the same kind of locking.
        return h5py.File(path, "r")
