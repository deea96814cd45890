"""Files that are written once. Each carries its hash in its name, and is checked whenever it is read."""

import os
import stat
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from voxelkeep.errors import DamagedStudy
from voxelkeep.store.digests import digest, digest_in_name, file_digest
from voxelkeep.store.markers import Markers
from voxelkeep.store.ownership import SIDESTEP, has_recorded_name, is_own
from voxelkeep.store.whereabouts import place_of

IS_WINDOWS = os.name == "nt"
_WAITS_FOR_A_READER = (0.05, 0.2, 0.5, 1.0, 2.0)  # seconds


def _require_digest(relative: str, actual: str) -> None:
    if actual != digest_in_name(relative):
        raise DamagedStudy(f"The study's file {relative} has changed since it was written.")


@contextmanager
def _temporary_in(folder: Path) -> Iterator[Path]:
    """Gives a path for a temporary file, and deletes that afterwards unless it has been renamed."""
    temporary = folder / f".{uuid.uuid4().hex}.partial"
    try:
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


def sync_file(path: Path) -> None:
    """Waits until a file's content is on the disk."""
    with path.open("r+b") as stream:
        os.fsync(stream.fileno())


def rename_over(finished: Path, path: Path) -> None:
    """Gives a finished file its name. Windows refuses while another process reads the old file, so it waits."""
    for seconds in _WAITS_FOR_A_READER if IS_WINDOWS else ():
        with suppress(PermissionError):
            finished.replace(path)
            return
        time.sleep(seconds)
    finished.replace(path)


def write_whole(path: Path, data: bytes) -> None:
    """Writes a file of the user's cache, so that no reader sees half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with _temporary_in(path.parent) as temporary:
        temporary.write_bytes(data)
        rename_over(temporary, path)


def sync_folder(folder: Path) -> None:
    """Waits until the names in a folder are on the disk, where the system allows that."""
    with suppress(OSError):  # Windows, and some network drives, cannot sync a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _set_mode(path: Path, mode: int) -> None:
    if IS_WINDOWS:  # There a folder's "read-only" mark means nothing, and a file's would keep it from being replaced.
        return
    with suppress(OSError):  # Some network drives have no permissions to set.
        path.chmod(mode)


def may_write(path: Path) -> bool:
    """Says whether this process has the right to write to a file or folder."""
    return os.access(path, os.W_OK, effective_ids=os.access in os.supports_effective_ids)


def make_shared_folder(root: Path) -> None:
    """Makes a folder that the user's group can share, unless it exists already.

    Where the user's umask lets the group read, it may also write, and new files belong to it.
    """
    if not root.exists():
        root.mkdir(parents=True, exist_ok=True)
        mode = root.stat().st_mode
        if mode & stat.S_IRGRP:
            _set_mode(root, mode | stat.S_IWGRP | stat.S_ISGID)


@dataclass(frozen=True)
class StudyFiles:
    """Reads and writes the files of the study at `root`, by their paths relative to it."""

    root: Path

    def path(self, relative: str) -> Path:
        """Gives a file's full path. It refuses one that leads out of the study, also through a link."""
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
        return place_of(self.root)

    def make_folder(self, relative: str) -> Path:
        """Makes a folder in the study, and any above it that are missing.

        Each new folder takes the study's permissions, whatever the user's umask, so that a group can share it.
        """
        path = self.path(relative)
        for folder in (*reversed(path.parents), path):
            if not folder.exists():
                folder.mkdir(exist_ok=True)
                _set_mode(folder, self.root.stat().st_mode & 0o2777)
        return path

    def _put_in_place(self, temporary: Path, relative: str, durable: bool = True) -> None:
        """Gives a finished file the study's permissions, and its name. If `durable`, that survives a power cut."""
        _set_mode(temporary, self.root.stat().st_mode & 0o666)
        if durable:
            sync_file(temporary)
        rename_over(temporary, self.path(relative))
        if durable:
            for folder in Path(relative).parents:
                sync_folder(self.root / folder)

    @contextmanager
    def replacing(self, relative: str, durable: bool = True) -> Iterator[Path]:
        """Gives a temporary path, which becomes `relative` only once it is whole."""
        folder = self.make_folder(str(Path(relative).parent))
        with _temporary_in(folder) as temporary:
            yield temporary
            self._put_in_place(temporary, relative, durable)

    def own_name(self, relative: str) -> str:
        """Gives the name under which an unhashed file is kept. It steps past someone else's file of that name."""
        while os.path.lexists(self.root / relative) and not is_own(self.root, relative):
            relative += SIDESTEP
        return relative

    def cache_path(self, relative: str) -> Path:
        """Gives the full path from which to read what `write_cache` wrote."""
        return self.path(self.own_name(relative))

    def write_cache(self, relative: str, data: bytes) -> None:
        """Writes an unhashed file whole, without waiting for the disk."""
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
        """Writes a file as `write` does, for what may not fit in memory. `fill` writes it at the path it is given."""
        folder = self.make_folder(str(Path(stem).parent))
        with _temporary_in(folder) as temporary:
            fill(temporary)
            relative = f"{stem}.{file_digest(temporary)}{suffix}"
            self._mark_unrecorded(relative)
            self._put_in_place(temporary, relative)
        return relative

    def _mark_unrecorded(self, relative: str) -> None:
        """Marks a file that is about to appear, so that it is deleted if its row is never committed."""
        # A file that is there already is no leftover of this work: a newer database may name it.
        if has_recorded_name(relative) and not self.path(relative).exists():
            self.markers.put("unrecorded", relative)

    def recorded(self, *relatives: str) -> None:
        """Says that committed rows name these files. From now on they stay, whichever database lies beside them."""
        for relative in relatives:
            self.markers.drop("unrecorded", relative)

    def _existing(self, relative: str) -> Path:
        path = self.path(relative)
        if not path.is_file():
            raise DamagedStudy(f"The study's file {relative} is missing.")
        return path

    def size(self, relative: str) -> int:
        """Gives a file's size in bytes."""
        return self._existing(relative).stat().st_size

    def read(self, relative: str) -> bytes:
        """Reads a file whole, and checks it against the hash in its name."""
        data = self._existing(relative).read_bytes()
        _require_digest(relative, digest(data))
        return data

    def checked(self, relative: str) -> Path:
        """Checks a file against its hash, and gives its full path, so that it can be mapped or copied."""
        path = self._existing(relative)
        _require_digest(relative, file_digest(path))
        return path
