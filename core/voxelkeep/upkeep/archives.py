"""What a backup's archive holds beside the study's files, and how it is read back."""

import json
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from voxelkeep.errors import DamagedStudy, InputError
from voxelkeep.store.digests import digest_in_name, stream_digest
from voxelkeep.store.inventory import StoredFile
from voxelkeep.store.ownership import has_recorded_name

# Lists the files that were lost before the backup was made. Any other gap is damage to the archive.
MISSING = "MISSING-FROM-THIS-BACKUP.json"

# zipfile raises the last for a flipped bit that asks for a password, or for an unknown compression.
ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, UnicodeDecodeError, RuntimeError)


def open_archive(path: Path) -> zipfile.ZipFile:
    """Opens a backup. It refuses a directory that points before the file, which would later look like a bad drive."""
    archive = zipfile.ZipFile(path)
    if any(member.header_offset < 0 for member in archive.infolist()):
        archive.close()
        raise zipfile.BadZipFile("Its list of files is wrong.")
    return archive


def declare_missing(archive: zipfile.ZipFile, files: Sequence[StoredFile]) -> None:
    """Lists in an archive the files that it lacks, if there are any."""
    if files:
        archive.writestr(MISSING, json.dumps([file._asdict() for file in files], indent=2))


def declared_missing(archive: zipfile.ZipFile) -> list[StoredFile]:
    """Reads which files were lost before a backup was made."""
    if MISSING not in archive.namelist():
        return []
    return [StoredFile(**fields) for fields in json.loads(archive.read(MISSING))]


def check_member(archive: zipfile.ZipFile, name: str) -> None:
    """Reads a member to its end, which checks its CRC. A file that has a hash in its name must also match that."""
    with archive.open(name) as stream:
        actual = stream_digest(stream)
    if has_recorded_name(name) and actual != digest_in_name(name):
        raise zipfile.BadZipFile(f"{name} does not match its hash.")


def holds_sound_copy(archive: zipfile.ZipFile, name: str) -> bool:
    """Says whether an archive has this member, and it passes `check_member`."""
    try:
        check_member(archive, name)
    except (KeyError, OSError, *ARCHIVE_ERRORS):
        return False
    return True


@contextmanager
def blaming_the_archive(path: Path) -> Iterator[None]:
    """Turns damage that is found while a backup is unpacked into an `InputError` that names the backup."""
    try:
        yield
    except DamagedStudy as error:
        raise InputError(f"{path.name} is damaged, so nothing was restored. {error.problem}") from error
    except ARCHIVE_ERRORS as error:
        raise InputError(f"{path.name} is damaged, so nothing was restored. {error}") from error
