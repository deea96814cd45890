"""Files that the user asks for, outside the study."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from voxelkeep.errors import InputError
from voxelkeep.store.files import replacing


def require_suffix(path: Path, *suffixes: str) -> None:
    if not path.name.casefold().endswith(suffixes) or path.is_dir():
        raise InputError(f"{path} must be a file whose name ends in {' or '.join(suffixes)}.")


def require_folder(path: Path) -> None:
    """Before long work, whose results are to go there."""
    nearest = next(place for place in (path.absolute(), *path.absolute().parents) if place.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"Nothing can be written in {path}. Choose another folder.")


@contextmanager
def output_file(path: Path, *suffixes: str) -> Iterator[Path]:
    """For a file that the user asked for. What was there stays until its replacement is whole."""
    require_suffix(path, *suffixes)
    try:
        with replacing(path) as temporary:
            yield temporary
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from error
