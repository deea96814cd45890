"""Tells the study's internal files from any of the lab's that lie among them. Outputs have a record of their own.

A file's name is not enough, and neither is its absence from the database. Its content must show that it is ours.
"""

import hashlib
import os
import re
from datetime import datetime
from io import BufferedIOBase
from pathlib import Path
from typing import IO, NamedTuple, cast

import platformdirs

# -- What lies where.


DATABASE = "study.sqlite"
CACHE = "cache"
REPORTS = "reports"
OLD_FORMATS = "old_formats"
COMPARISON_FILES = ("results.csv", "differences.csv", "table.csv", "report.html", "report.pdf")
OWN_FOLDERS = ("subjects", "targets", "galleries", CACHE)


def subject_folder(subject_id: int) -> str:
    """Gives a subject's folder in the study. It is named by number, so that no subject's name can lead anywhere."""
    return f"subjects/{subject_id}"


def version_folder(subject_id: int, model_id: int, number: int) -> str:
    """Gives the folder in the study that holds a version's weights and rankings."""
    return f"{subject_folder(subject_id)}/models/{model_id}/v{number}"


def cache_folder(subject_id: int) -> str:
    """Gives the folder in the study for what is cached about one subject."""
    return f"{CACHE}/{subject_id}"


def row_key(row_id: int, made: datetime) -> str:
    """Names a row in the cache. Its id is not enough: an older database that is put back gives ids out again."""
    return f"{row_id}-{made:%Y%m%d%H%M%S%f}"


def user_cache() -> Path:
    """Gives this user's cache, which all their studies share. VOXELKEEP_CACHE moves it."""
    return Path(os.environ.get("VOXELKEEP_CACHE") or platformdirs.user_cache_dir("voxelkeep"))


def cached_targets_folder() -> Path:
    """Gives the folder of `KEY/KIND/IDENTITY.npz`, for each set of CLIP weights, kind of target and picture."""
    return user_cache() / "targets"


def cached_target_name(identity: str) -> str:
    """Names a picture's cached target.

    It refuses anything but a hash, so that no study's rows can lead out of the cache.
    """
    return f"{bytes.fromhex(identity).hex()}.npz"


def tasks_folder(job: int) -> str:
    """Gives the folder in the study through which a job talks to its tasks on a cluster."""
    return f"{CACHE}/tasks/{job}"


def tables_folder(report: Path) -> Path:
    """Gives the folder beside a report that holds its tables."""
    return report.with_name(f"{report.stem}_tables")


def report_stem(subject: str) -> str:
    """Gives the start of a subject's reports' names, without the characters that some file system refuses."""
    plain = re.sub(r'[<>:"/\\|?*%]|^\.', lambda match: f"%{ord(match[0]):02X}", subject)
    return f"{plain}_"


def report_name(subject: str, number: int | None, suffix: str) -> str:
    """Gives the default file name of the report on a session or, without a number, of the subject's summary."""
    which = "summary" if number is None else f"session-{number:02d}"
    return f"{report_stem(subject)}{which}{suffix}"


# -- The hash that a stored file carries in its name.


DIGEST_LENGTH = 32
DIGEST = f"[0-9a-f]{{{DIGEST_LENGTH}}}"


def digest(data: bytes) -> str:
    """Hashes bytes, to the first 32 hexadecimal digits of their SHA-256."""
    return hashlib.sha256(data).hexdigest()[:DIGEST_LENGTH]


def stream_digest(stream: IO[bytes]) -> str:
    """Hashes the rest of a stream as `digest` would, without holding it in memory."""
    return hashlib.file_digest(cast(BufferedIOBase, stream), "sha256").hexdigest()[:DIGEST_LENGTH]


def file_digest(path: Path) -> str:
    """Hashes a file's content as `digest` would, without holding it in memory."""
    with path.open("rb") as stream:
        return stream_digest(stream)


def digest_in_name(name: str) -> str:
    """Takes the hash out of `stem.HASH.suffix`."""
    return name.split(".")[-2]


# -- Tells the study's internal files from any of the lab's that lie among them. Outputs have a record of their own.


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
