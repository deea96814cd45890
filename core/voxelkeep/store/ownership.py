"""Tells the study's internal files from any of the lab's that lie among them. Outputs have a record of their own.

A file's name is not enough, and neither is its absence from the database. Its content must show that it is ours.
"""

import re
from pathlib import Path
from typing import NamedTuple

from voxelkeep.store.digests import DIGEST, digest_in_name, file_digest
from voxelkeep.store.places import DATABASE

# Added to the name of a cache file, when a file of someone else's has that name.
SIDESTEP = "+"

_START_BYTES = 131_072


class _Kind(NamedTuple):
    """How to recognise one kind of file that Voxelkeep writes."""

    name: str  # a pattern for the path in the study
    start: bytes  # a pattern for the first bytes


def _zip_of(first_member: str) -> bytes:
    """Gives a pattern for the first bytes of a zip archive, or an .npz file, that begins with this member."""
    return rb"PK\x03\x04.{26}" + re.escape(first_member).encode()


_TENSORS = rb'.{8}\{"'
_NPY = rb"\x93NUMPY"
_VERSION = r"subjects/\d+/models/\d+/v\d+"
_TASK = r"cache/tasks/\d+/[0-9a-f]{16}"
_FOLDERS = (
    r"subjects(/\d+(/sessions|/models(/\d+(/v\d+)?)?)?)?",
    r"cache(/\d+(/searches|/projector-[\d-]+|/replays(/weights(/[0-9a-f]{24})?)?)?)?",
    r"cache/tasks(/\d+(/[0-9a-f]{16})?)?",
    r"reports(/[^/]+_tables)?",
    r"targets|galleries|old_formats|\.",
)

# Each start is that of the format's header, or its first array or key. A test writes every kind, and checks it here.
# These are the files that rows of the database name.
_RECORDED = (
    _Kind(rf"subjects/\d+/sessions/\d+\.{DIGEST}\.h5", rb"\x89HDF"),
    _Kind(rf"{_VERSION}/weights\.{DIGEST}\.safetensors", _TENSORS),
    _Kind(rf"{_VERSION}/rankings\.{DIGEST}\.npz", _zip_of("session.npy")),
    _Kind(rf"targets/[a-z]+\.{DIGEST}\.npz", _zip_of("images.npy")),
    _Kind(rf"galleries/vectors\.{DIGEST}\.npy", _NPY),
    _Kind(rf"galleries/names\.{DIGEST}\.json", rb'\{"names":'),
)
_HASHED = (*_RECORDED, _Kind(rf"cache/\d+/(.+/)?[\w-]+\.{DIGEST}\.tensors", _TENSORS))
_UNHASHED = (
    _Kind(r"cache/\d+/voxel-products", rb'\{"sessions": '),  # Release 0.1.0's.
    _Kind(r"cache/\d+/rankings-[\d-]+\.npz", _zip_of("session.npy")),
    _Kind(r"cache/\d+/inside-[\d-]+\.npz", _zip_of("images.npy")),
    _Kind(r"cache/\d+/maps-[0-9a-f]{24}\.npz", _zip_of("showings.npy")),
    _Kind(r"cache/\d+/replays/[0-9a-f]{24}\.npz", _zip_of("session.npy")),
    _Kind(r"cache/\d+/searches/\d+\.json", rb'\{"request":'),
    _Kind(rf"{_TASK}/spec\.json", rb'\{"(data|material)":\{"voxels":'),  # The latter is release 0.1.0's.
    _Kind(rf"{_TASK}/progress\.json", rb'\[\{"message":'),
    _Kind(rf"{_TASK}/outcome\.json", rb'\{"result":'),
    _Kind(r"old_formats/format-\d+\.sqlite", rb"SQLite format 3\x00"),
)
# A temporary file may hold anything, but nobody else gives one such a name.
_TEMPORARY_NAME = r"\.[0-9a-f]{32}\.partial(-journal)?"
# Release 0.1.0 gave a gallery this name until it knew the hash.
_GALLERY_DRAFT = "galleries/vectors.partial"


def _starts_with(path: Path, pattern: bytes) -> bool:
    """Says whether a file's first bytes match a pattern. One that is missing, or may not be read, does not."""
    try:
        with path.open("rb") as stream:
            return re.match(pattern, stream.read(_START_BYTES), re.DOTALL) is not None
    except (FileNotFoundError, PermissionError):
        return False


def _is_of_kind(path: Path, relative: str, kinds: tuple[_Kind, ...]) -> bool:
    """Says whether a file has both the name and the first bytes of one of these kinds."""
    return any(re.fullmatch(kind.name, relative) and _starts_with(path, kind.start) for kind in kinds)


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def is_own_folder(relative: str) -> bool:
    """Says whether Voxelkeep writes into a folder of this name. That says nothing about what is in it."""
    return any(re.fullmatch(pattern, relative) for pattern in _FOLDERS)


def has_recorded_name(relative: str) -> bool:
    """Says whether this is a name that Voxelkeep gives to the files that its database lists."""
    return any(re.fullmatch(kind.name, relative) for kind in _RECORDED)


def is_temporary(root: Path, relative: str) -> bool:
    """Says whether Voxelkeep began to write this file in the study at `root`, and has not given it its name."""
    path = root / relative
    if relative == _GALLERY_DRAFT:
        return _is_plain_file(path) and _starts_with(path, _NPY)
    return re.fullmatch(_TEMPORARY_NAME, path.name) is not None and _is_plain_file(path)


def is_own(root: Path, relative: str) -> bool:
    """Says whether Voxelkeep wrote the file at `relative` in the study at `root`."""
    path = root / relative
    if not (_is_plain_file(path) and is_own_folder(Path(relative).parent.as_posix())):
        return False
    if _is_of_kind(path, relative, _HASHED):
        return file_digest(path) == digest_in_name(relative)
    return _is_of_kind(path, relative.rstrip(SIDESTEP), _UNHASHED) or is_temporary(root, relative)


def is_hidden_draft(path: Path) -> bool:
    """Says whether this is what a killed backup or restore of release 0.1.0 left, outside any study."""
    if path.is_symlink() or not re.fullmatch(_TEMPORARY_NAME, path.name):
        return False
    if path.is_dir():
        return (path / DATABASE).is_file()
    return _starts_with(path, _zip_of(DATABASE) + rb"|\Z")  # It may still be empty.
