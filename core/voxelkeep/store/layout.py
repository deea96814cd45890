"""Where a study keeps each file, and how Voxelkeep recognises its own files among the lab's.

A file's name is not enough, and neither is its absence from the database: its content must show that it is Voxelkeep's.
Reports and exports are recognised by their record instead, in `outputs.py`.
"""

import hashlib
import os
import re
from datetime import datetime
from io import BufferedIOBase
from pathlib import Path
from typing import IO, NamedTuple, cast

import platformdirs

DATABASE = "study.sqlite"
CACHE = "cache"
REPORTS = "reports"
OLD_FORMATS = "old_formats"
COMPARISON_FILES = ("results.csv", "differences.csv", "table.csv", "report.html", "report.pdf")
OWN_FOLDERS = ("subjects", "targets", "galleries", CACHE)

DIGEST_LENGTH = 32
DIGEST = f"[0-9a-f]{{{DIGEST_LENGTH}}}"
# This is added to a cache file's name if one of the lab's files already has that name.
CLASH_SUFFIX = "+"


def subject_folder(subject_id: int) -> str:
    """Returns a subject's folder. It is named by row id, so that no subject's name can affect a path."""
    return f"subjects/{subject_id}"


def version_folder(subject_id: int, model_id: int, number: int) -> str:
    return f"{subject_folder(subject_id)}/models/{model_id}/v{number}"


def cache_folder(subject_id: int) -> str:
    return f"{CACHE}/{subject_id}"


def row_key(row_id: int, made: datetime) -> str:
    """Names a row in the cache. The id is not enough, because a restored older database hands out ids again."""
    return f"{row_id}-{made:%Y%m%d%H%M%S%f}"


def user_cache() -> Path:
    """Returns this user's cache, which all their studies share. VOXELKEEP_CACHE moves it."""
    return Path(os.environ.get("VOXELKEEP_CACHE") or platformdirs.user_cache_dir("voxelkeep"))


def cached_targets_folder() -> Path:
    """Returns the folder of `KEY/KIND/IDENTITY.npz`, for each set of CLIP weights, kind of target and image."""
    return user_cache() / "targets"


def cached_target_name(identity: str) -> str:
    """Names an image's cached target. It accepts only a hash, so that a row cannot lead out of the cache."""
    return f"{bytes.fromhex(identity).hex()}.npz"


def tasks_folder(job: int) -> str:
    """Returns the folder through which a job exchanges files with its tasks on a cluster."""
    return f"{CACHE}/tasks/{job}"


def tables_folder(report: Path) -> Path:
    return report.with_name(f"{report.stem}_tables")


def report_stem(subject: str) -> str:
    """Returns the start of a subject's reports' names, without the characters that some file system refuses."""
    plain = re.sub(r'[<>:"/\\|?*%]|^\.', lambda match: f"%{ord(match[0]):02X}", subject)
    return f"{plain}_"


def report_name(subject: str, number: int | None, suffix: str) -> str:
    """Returns the default file name of the report on a session or, without a number, of the subject's summary."""
    which = "summary" if number is None else f"session-{number:02d}"
    return f"{report_stem(subject)}{which}{suffix}"


def digest(data: bytes) -> str:
    """Hashes bytes, to the first 32 hexadecimal digits of their SHA-256."""
    return hashlib.sha256(data).hexdigest()[:DIGEST_LENGTH]


def stream_digest(stream: IO[bytes]) -> str:
    """Hashes the rest of a stream as `digest` would, without holding it in memory."""
    return hashlib.file_digest(cast(BufferedIOBase, stream), "sha256").hexdigest()[:DIGEST_LENGTH]


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return stream_digest(stream)


def digest_in_name(name: str) -> str:
    """Takes the hash out of `stem.HASH.suffix`."""
    return name.split(".")[-2]


# Recognising Voxelkeep's own files


_START_BYTES = 131_072


class _Kind(NamedTuple):
    """How to recognise one kind of file that Voxelkeep writes."""

    name: str  # a pattern for the path in the study
    start: bytes  # a pattern for the first bytes


def _zip_of(first_member: str) -> bytes:
    """Returns a pattern for the first bytes of a zip archive, or an .npz file, that begins with this member."""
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

# The first bytes are the format's header, or its first array or key. A test writes every kind, and checks it here.
# The recorded kinds are those that the database lists.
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
    """Says whether a file's first bytes match a pattern. A missing or unreadable file does not match."""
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
    """Says whether this is a temporary file that Voxelkeep began to write, and never renamed."""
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
    return _is_of_kind(path, relative.rstrip(CLASH_SUFFIX), _UNHASHED) or is_temporary(root, relative)


def is_hidden_draft(path: Path) -> bool:
    """Says whether this is what a killed backup or restore of release 0.1.0 left, outside any study."""
    if path.is_symlink() or not re.fullmatch(_TEMPORARY_NAME, path.name):
        return False
    if path.is_dir():
        return (path / DATABASE).is_file()
    return _starts_with(path, _zip_of(DATABASE) + rb"|\Z")  # It may still be empty.
