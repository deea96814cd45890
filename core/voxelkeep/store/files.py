"""Files that are written once. Each carries its hash in its name, and is checked whenever it is read."""

import hashlib
import os
import stat
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from voxelkeep.errors import DamagedStudy

_HASH_LENGTH = 32
PARTIAL = ".partial"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_HASH_LENGTH]


def _file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:_HASH_LENGTH]


def _require_digest(relative: str, digest: str) -> None:
    if digest != relative.split(".")[-2]:
        raise DamagedStudy(f"The study's file {relative} has changed since it was written.")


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


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Windows, and some network drives, cannot sync a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _set_mode(path: Path, mode: int) -> None:
    with suppress(OSError):  # Some network drives have no permissions to set.
        path.chmod(mode)


def make_shared_folder(root: Path) -> None:
    """Where the user's umask lets the group read, it may also write, and new files belong to it."""
    if not root.exists():
        root.mkdir(parents=True, exist_ok=True)
        if (mode := root.stat().st_mode) & stat.S_IRGRP:
            _set_mode(root, mode | stat.S_IWGRP | stat.S_ISGID)


@dataclass(frozen=True)
class StudyFiles:
    root: Path

    def path(self, relative: str) -> Path:
        path = (self.root / relative).resolve()
        if not path.is_relative_to(self.root.resolve()):
            raise DamagedStudy(f"The study names a file outside its folder: {relative}.")
        return path

    @property
    def place(self) -> str:
        """Tells this folder from a copy of it, such as one that somebody sent."""
        return str(self.root.stat().st_ino)

    def make_folder(self, relative: str) -> Path:
        """Each new folder takes the study's permissions, whatever the user's umask, so that a group can share it."""
        path = self.path(relative)
        for folder in (*reversed(path.parents), path):
            if not folder.exists():
                folder.mkdir(exist_ok=True)
                _set_mode(folder, self.root.stat().st_mode & 0o2777)
        return path

    @contextmanager
    def replacing(self, relative: str, durable: bool = True) -> Iterator[Path]:
        self.make_folder(str(Path(relative).parent))
        with replacing(self.path(relative), durable) as temporary:
            yield temporary
            _set_mode(temporary, self.root.stat().st_mode & 0o666)
        for folder in Path(relative).parents if durable else ():
            _sync_folder(self.root / folder)

    def write_cache(self, relative: str, data: bytes) -> None:
        with self.replacing(relative, durable=False) as temporary:
            temporary.write_bytes(data)

    def write(self, stem: str, suffix: str, data: bytes) -> str:
        """Returns the name to record. By then the file is on disk."""
        relative = f"{stem}.{_digest(data)}{suffix}"
        with self.replacing(relative) as temporary:
            temporary.write_bytes(data)
        return relative

    def write_large(self, stem: str, suffix: str, fill: Callable[[Path], None]) -> str:
        """Like `write`, for what may not fit in memory."""
        with self.replacing(draft := f"{stem}{PARTIAL}") as temporary:
            fill(temporary)
        relative = f"{stem}.{_file_digest(self.path(draft))}{suffix}"
        _sync_folder(self.path(draft).replace(self.path(relative)).parent)
        return relative

    def _existing(self, relative: str) -> Path:
        if not (path := self.path(relative)).is_file():
            raise DamagedStudy(f"The study's file {relative} is missing.")
        return path

    def read(self, relative: str) -> bytes:
        data = self._existing(relative).read_bytes()
        _require_digest(relative, _digest(data))
        return data

    def checked(self, relative: str) -> Path:
        """For a file that is mapped or copied, not read whole."""
        _require_digest(relative, _file_digest(path := self._existing(relative)))
        return path
