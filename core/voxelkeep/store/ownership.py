"""Tells the files that Voxelkeep wrote from everyone else's. Nothing else may be deleted or overwritten.

A name alone shows nothing, and neither does the database's silence: the content must show it too.
"""

import re
import zipfile
from pathlib import Path
from typing import NamedTuple

from voxelkeep.store.digests import DIGEST, digest_in_name, file_digest
from voxelkeep.store.places import DATABASE, REPORTS

# On every report.
SIGNATURE = "Written by Voxelkeep on"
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

# As written by a report, a comparison, a search and the maps. A test shows that every one of those is recognised.
_TABLE_HEADERS = (
    rb"number,state,verdict,trials,used_trials,[\w,]+,scan_date(,signal)?",
    rb"model,version,session,direction,trials,pool,[\w,]+,two_way_high",
    rb"run,trials,excluded_trials,empty_trials,[\w,]+,largest_motion_mm(,spread(,volumes,[\w,]+,best_shift)?)?",
    rb"trial,run,image,split,correct,excluded,rank",
    rb"subject,outlook,signal,sessions,[\w,]+,forecast_high",
    rb"level,name,voxels,repeated_images,[\w,]+,share_high,contribution",
    rb"subject,session,inbox_folder,waits_because",
    rb"method,seed,step,direction,top1,top1_low,[\w,]+,flops,seconds",
    rb"method,against,direction,top1,top1_low,[\w,]+,two_way_high",
    rb"session,trial,role,shown,true_class,place,[\w,]+,class_probability",
    rb'direction,method(,top1|(,session \d+|,sessions [^,\r]+|,"sessions [^"]+")+)',
)
_OUTPUT_STARTS = {
    ".html": rb'<!doctype html>.*<p class="note">Study [^<]* ' + SIGNATURE.encode(),
    ".csv": rb"(\xef\xbb\xbf)?(" + b"|".join(_TABLE_HEADERS) + rb")(,simulated)?\r\n",
    ".zip": _zip_of(DATABASE),
    ".pdf": rb"%PDF",
    ".npz": rb"PK",
    ".safetensors": _TENSORS + rb'(.*")?(voxel_weights|encoder\.head\.[\w.]+)":',
}
_EXPORTED_ARRAYS = (
    ["betas", "images", "trials", "runs", "splits"],
    ["brain", "image", "sessions", "trials", "images", "splits"],
)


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
    if relative.startswith(f"{REPORTS}/") and is_own_output(path):
        return True
    if not (_is_plain_file(path) and is_own_folder(Path(relative).parent.as_posix())):
        return False
    if _is_of_kind(path, relative, _HASHED):
        return file_digest(path) == digest_in_name(relative)
    return _is_of_kind(path, relative.rstrip(SIDESTEP), _UNHASHED) or is_temporary(root, relative)


def _is_own_pdf(path: Path) -> bool:
    """Says whether a PDF is a report as Voxelkeep wrote it. One that somebody has annotated is theirs now."""
    from pypdf import PdfReader

    if b"Typst" not in path.read_bytes():
        return False
    try:
        pages = PdfReader(path).pages
        first_page = "".join(pages[0].extract_text().split())  # Kerning can read as a space.
        return SIGNATURE.replace(" ", "") in first_page and not any(page.annotations for page in pages)
    except Exception:  # Someone else's PDF can fail in many ways, and none of ours does.
        return False


def _is_own_export(path: Path) -> bool:
    """Says whether an .npz file holds just the arrays of one of Voxelkeep's exports."""
    try:
        with zipfile.ZipFile(path) as archive:
            return [name.removesuffix(".npy") for name in archive.namelist()] in _EXPORTED_ARRAYS
    except zipfile.BadZipFile:
        return False


def _is_own_backup(path: Path) -> bool:
    """Says whether an archive compresses the database and nothing else, as Voxelkeep does and no other tool."""
    try:
        with zipfile.ZipFile(path) as archive:
            database, *others = archive.infolist()
    except zipfile.BadZipFile:  # It was cut short.
        return True
    return database.compress_type == zipfile.ZIP_DEFLATED and all(not member.compress_type for member in others)


def is_own_output(path: Path) -> bool:
    """Says whether this is Voxelkeep's report, table, backup, or exported arrays or weights, wherever it lies."""
    suffix = path.suffix.casefold()
    if suffix not in _OUTPUT_STARTS or not _is_plain_file(path):
        return False
    if re.fullmatch(rf"weights\.{DIGEST}", path.stem):  # A version's own file looks like exported weights.
        return False
    if not _starts_with(path, _OUTPUT_STARTS[suffix]):
        return False
    if suffix == ".pdf":
        return _is_own_pdf(path)
    if suffix == ".npz":
        return _is_own_export(path)
    if suffix == ".zip":
        return _is_own_backup(path)
    return True


def is_hidden_draft(path: Path) -> bool:
    """Says whether this is what a killed backup or restore of release 0.1.0 left, outside any study."""
    if path.is_symlink() or not re.fullmatch(_TEMPORARY_NAME, path.name):
        return False
    if path.is_dir():
        return (path / DATABASE).is_file()
    return _starts_with(path, _OUTPUT_STARTS[".zip"] + rb"|\Z")  # It may still be empty.
