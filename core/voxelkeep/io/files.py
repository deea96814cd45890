"""What every reader of a lab's files shares: size limits, and errors that say why a file cannot be read."""

import errno
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from operator import attrgetter
from pathlib import Path

import h5py

from voxelkeep.errors import InputError, VoxelkeepError
from voxelkeep.text import some

MAX_VOXELS = 500_000
MAX_TRIALS = 100_000
MAX_BETAS = 1_000_000_000
MAX_GRID_POINTS = 512**3
MAX_BYTES_UNSTREAMED = 8_000_000_000
MAX_TABLE_BYTES = 100_000_000
MAX_TABLE_LINES = 150_000
MAX_TABLE_CELLS = 20_000_000

_FIRST_BYTES = 512
_POINTER_STARTS = (b"/annex/objects/", b"version https://git-lfs")
_SYSTEM_LIMITS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
_DRIVE_FAULTS = (errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.ETIMEDOUT, errno.EHOSTDOWN)


def refuse_above(limit: int, size: int, path: Path, what: str) -> None:
    """Refuses a file that has more than `limit` of `what`, such as bytes or trials."""
    if size > limit:
        raise InputError("over_limit", f"{path.name} has {size:,} {what}; the limit is {limit:,}.")


def is_fetched(path: Path) -> bool:
    """Says False for what DataLad or Git LFS leaves in a file's place: a link to nothing, or a short pointer."""
    try:
        return path.stat().st_size > _FIRST_BYTES or not path.read_bytes().startswith(_POINTER_STARTS)
    except FileNotFoundError:
        return not path.is_symlink()
    except OSError:  # Whoever opens it says what is wrong.
        return True


def not_fetched(paths: Sequence[Path]) -> InputError:
    """Returns the error for files whose content is not on this computer."""
    return InputError(
        "not_fetched",
        f"{some((path.name for path in paths), 3)} {'has' if len(paths) == 1 else 'have'} not been fetched. With "
        f"DataLad, run “datalad get” on {paths[0].parent}.",
    )


def is_visible(name: str) -> bool:
    """Says whether a name is neither hidden nor that of an Office lock file."""
    return not name.startswith((".", "~$"))


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    """Lists a folder by name, without hidden entries and Office's lock files. One that is not there is empty."""
    try:
        with os.scandir(folder) as entries:
            return sorted((each for each in entries if is_visible(each.name)), key=attrgetter("name"))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except PermissionError as error:
        raise _unreadable(folder, error) from error


def list_files(folder: Path) -> list[str]:
    """Lists the names of a folder's files, with those that are not fetched."""
    return [entry.name for entry in _entries(folder) if not entry.is_dir()]


def list_folders(folder: Path) -> list[str]:
    return [entry.name for entry in _entries(folder) if entry.is_dir()]


def wrong_kind(path: Path, kind: str) -> InputError:
    """Returns the error for a file whose first bytes are not those of `kind`."""
    with path.open("rb") as stream:
        start = stream.read(_FIRST_BYTES)
    if not start.strip(b"\0"):
        return InputError(
            "incomplete_file", f"{path.name} is empty, or starts with nothing but zeros. It may still be being copied."
        )
    return InputError("wrong_file_type", f"{path.name} is not {kind}, despite its name.")


def require_start(path: Path, start: bytes, kind: str) -> None:
    """Refuses a file that does not begin with the magic bytes of its `kind`."""
    with path.open("rb") as stream:
        if stream.read(len(start)) != start:
            raise wrong_kind(path, kind)


def _unreadable(path: Path, error: Exception) -> InputError:
    """Explains a failure to read a file. Libraries fail in many ways on a damaged file, so that is the default."""
    number = error.errno if isinstance(error, OSError) else None
    if isinstance(error, PermissionError):
        return InputError("permission_denied", f"You do not have permission to read {path}.")
    if isinstance(error, FileNotFoundError):
        return InputError("missing_file", f"{path.name} refers to a missing file: {error.filename or error}.")
    if number in _SYSTEM_LIMITS:
        message = f"{path.name} could not be opened, because a system limit was reached: {os.strerror(number)}."
        return InputError("system_limit", message)
    if number in _DRIVE_FAULTS:
        message = f"{path} could not be read from its drive: {os.strerror(number)}. Check the drive's connection."
        return InputError("drive_fault", message)
    return InputError(
        "incomplete_file",
        f"{path.name} could not be read to the end: it is truncated, damaged, or still being copied "
        f"({error or type(error).__name__}).",
    )


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns a failure to read a file into an `InputError` that names it, and says why."""
    if not is_fetched(path):
        raise not_fetched([path])
    if not path.is_file():
        raise InputError("missing_file", f"There is no file {path}.")
    try:
        yield
    except (VoxelkeepError, MemoryError):
        raise
    except Exception as error:
        raise _unreadable(path, error) from error


def _refuse_if_being_written(path: Path) -> None:
    """Refuses a file on which a writer holds HDF5's lock. On a drive without locks this detects nothing."""
    if sys.platform == "win32":
        return
    import fcntl

    with path.open("rb") as stream, suppress(OSError):
        try:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                "file_being_written",
                f"{path.name} is still being written by another program. Wait for that program to finish, or close "
                "the file there.",
            ) from None


def open_hdf5_file(path: Path) -> h5py.File:
    """Opens an HDF5 file for reading without locking it, since network drives often have no locks."""
    _refuse_if_being_written(path)
    if not h5py.is_hdf5(path):
        raise wrong_kind(path, "an HDF5 file")
    try:
        return h5py.File(path, "r", locking=False)
    except OSError:  # If this process has it open already, HDF5 insists on the same kind of locking.
        return h5py.File(path, "r")
