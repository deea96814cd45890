"""Files that are written once. Each carries its hash in its name, and is checked whenever it is read."""

import hashlib
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from voxelkeep.errors import DamagedStudy, InputError

_HASH_LENGTH = 32
PARTIAL = ".partial"
OWN_FOLDERS = ("subjects", "targets", "cache")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_HASH_LENGTH]


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """A temporary path that becomes `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        yield temporary
        if durable:
            with temporary.open("r+b") as stream:
                os.fsync(stream.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def require_suffix(path: Path, *suffixes: str) -> None:
    if not path.name.casefold().endswith(suffixes) or path.is_dir():
        raise InputError(f"{path} must be a file whose name ends in {' or '.join(suffixes)}.")


@contextmanager
def output_file(path: Path, *suffixes: str) -> Iterator[Path]:
    """For a file that the user asked for. What was there stays until its replacement is whole."""
    require_suffix(path, *suffixes)
    try:
        with replacing(path) as temporary:
            yield temporary
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from error


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@dataclass(frozen=True)
class StudyFiles:
    root: Path

    def path(self, relative: str) -> Path:
        path = (self.root / relative).resolve()
        if not path.is_relative_to(self.root.resolve()):
            raise DamagedStudy(f"The study names a file outside its folder: {relative}.")
        return path

    def write(self, stem: str, suffix: str, data: bytes) -> str:
        """Returns the name to record. By then the file is on disk."""
        relative = f"{stem}.{_digest(data)}{suffix}"
        with replacing(self.path(relative)) as temporary:
            temporary.write_bytes(data)
        for folder in Path(relative).parents:
            _sync_folder(self.root / folder)
        return relative

    def read(self, relative: str) -> bytes:
        try:
            data = self.path(relative).read_bytes()
        except FileNotFoundError:
            raise DamagedStudy(f"The study's file {relative} is missing.") from None
        if _digest(data) != relative.split(".")[-2]:
            raise DamagedStudy(f"The study's file {relative} has changed since it was written.")
        return data


def subject_folder(subject_id: int) -> str:
    """Named by number, so that no subject's id can lead anywhere."""
    return f"subjects/{subject_id}"


def cache_folder(subject_id: int) -> str:
    return f"cache/{subject_id}"


def plain_file_name(name: str) -> str:
    """A user's name for something, without the characters that some file system refuses."""
    return re.sub(r'[<>:"/\\|?*%]|^\.', lambda match: f"%{ord(match[0]):02X}", name)
