"""Files that are written once. Each carries its hash in its name, and is checked whenever it is read."""

import os
import stat
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from voxelkeep.errors import DamagedStudy
from voxelkeep.store.digests import digest, digest_in_name, file_digest
from voxelkeep.store.markers import Markers
from voxelkeep.store.ownership import SIDESTEP, has_recorded_name, is_own


def _require_digest(relative: str, found: str) -> None:
    if found != digest_in_name(relative):
        raise DamagedStudy(f"The study's file {relative} has changed since it was written.")


@contextmanager
def _temporary_in(folder: Path) -> Iterator[Path]:
    temporary = folder / f".{uuid.uuid4().hex}.partial"
    try:
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


def sync_file(path: Path) -> None:
    with path.open("r+b") as stream:
        os.fsync(stream.fileno())


def write_whole(path: Path, data: bytes) -> None:
    """Writes a file of the user's cache, so that no reader sees half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with _temporary_in(path.parent) as temporary:
        temporary.write_bytes(data)
        temporary.replace(path)


def sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Windows, and some network drives, cannot sync a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _set_mode(path: Path, mode: int) -> None:
    with suppress(OSError):  # Some network drives have no permissions to set.
        path.chmod(mode)


def may_write(path: Path) -> bool:
    return os.access(path, os.W_OK, effective_ids=os.access in os.supports_effective_ids)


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
    def markers(self) -> Markers:
        return Markers(self.root)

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

    def _put_in_place(self, temporary: Path, relative: str, durable: bool = True) -> None:
        _set_mode(temporary, self.root.stat().st_mode & 0o666)
        if durable:
            sync_file(temporary)
        temporary.replace(self.path(relative))
        if durable:
            for folder in Path(relative).parents:
                sync_folder(self.root / folder)

    @contextmanager
    def replacing(self, relative: str, durable: bool = True) -> Iterator[Path]:
        """Gives a temporary path, which becomes `relative` only once it is whole."""
        with _temporary_in(self.make_folder(str(Path(relative).parent))) as temporary:
            yield temporary
            self._put_in_place(temporary, relative, durable)

    def own_name(self, relative: str) -> str:
        """Gives the name under which an unhashed file is kept. It steps past someone else's file of that name."""
        while os.path.lexists(self.root / relative) and not is_own(self.root, relative):
            relative += SIDESTEP
        return relative

    def cache_path(self, relative: str) -> Path:
        return self.path(self.own_name(relative))

    def write_cache(self, relative: str, data: bytes) -> None:
        with self.replacing(self.own_name(relative), durable=False) as temporary:
            temporary.write_bytes(data)

    def write(self, stem: str, suffix: str, data: bytes) -> str:
        """Writes a file, and returns the name to record. Call `recorded` once its row is committed."""
        relative = f"{stem}.{digest(data)}{suffix}"
        with self.replacing(relative) as temporary:
            temporary.write_bytes(data)
            self._mark_unrecorded(relative)
        return relative

    def write_large(self, stem: str, suffix: str, fill: Callable[[Path], None]) -> str:
        """Like `write`, for what may not fit in memory."""
        with _temporary_in(self.make_folder(str(Path(stem).parent))) as temporary:
            fill(temporary)
            relative = f"{stem}.{file_digest(temporary)}{suffix}"
            self._mark_unrecorded(relative)
            self._put_in_place(temporary, relative)
        return relative

    def _mark_unrecorded(self, relative: str) -> None:
        # A file that is there already is no leftover of this work: a newer database may name it.
        if has_recorded_name(relative) and not self.path(relative).exists():
            self.markers.put("unrecorded", relative)

    def recorded(self, *relatives: str) -> None:
        """Says that committed rows name these files. From now on they stay, whichever database lies beside them."""
        for relative in relatives:
            self.markers.drop("unrecorded", relative)

    def _existing(self, relative: str) -> Path:
        if not (path := self.path(relative)).is_file():
            raise DamagedStudy(f"The study's file {relative} is missing.")
        return path

    def read(self, relative: str) -> bytes:
        data = self._existing(relative).read_bytes()
        _require_digest(relative, digest(data))
        return data

    def checked(self, relative: str) -> Path:
        """For a file that is mapped or copied, not read whole."""
        _require_digest(relative, file_digest(path := self._existing(relative)))
        return path
