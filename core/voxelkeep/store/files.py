"""Writes and reads a study's files safely, and keeps the markers that let an interrupted command be finished.

A recorded file is written once. It carries its hash in its name, and is checked whenever it is read.
"""

import os
import re
import stat
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal
from urllib.parse import quote, unquote

import platformdirs
import psutil

from voxelkeep.errors import DamagedStudy
from voxelkeep.store.layout import CLASH_SUFFIX, DIGEST, digest, digest_in_name, file_digest, has_recorded_name, is_own

IS_WINDOWS = os.name == "nt"
_WAITS_FOR_A_READER = (0.05, 0.2, 0.5, 1.0, 2.0)  # seconds

_MarkerKind = Literal["unrecorded", "pruning", "removal", "draft", "damaged"]
_MARKER_PREFIX = ".voxelkeep-"
# What each kind of marker may be about. A file that only begins like a marker, such as a copy of one, does not match.
_ABOUT: dict[_MarkerKind, str] = {
    "unrecorded": rf"[\w/]+\.{DIGEST}\.[a-z5]+",  # a file that is to be deleted, unless the database lists it
    "pruning": r"\d+-\d+",  # a pruning that has begun
    "removal": r"[0-9a-f]{8}",  # an erasure that has begun
    "draft": r"voxelkeep-unfinished-[0-9a-f-]+",  # the folder in which a backup is being written
    "damaged": "",  # The database failed its check.
}


def is_running(process_id: int) -> bool:
    """Says whether a process is alive on this computer. Another user's process counts, and a zombie does not."""
    try:
        return psutil.Process(process_id).status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.AccessDenied)


@cache
def _token_in(folder: Path) -> str | None:
    path = folder / "home-id"
    with suppress(OSError):  # A home folder may be read-only.
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError), path.open("x") as stream:
            stream.write(uuid.uuid4().hex)
        return path.read_text() or None
    return None


def home_id() -> str | None:
    """Identifies this user's home folder. Unlike a host name, it never changes, and a cluster's nodes share it."""
    return _token_in(platformdirs.user_state_path("voxelkeep"))


def is_same_place(first: str, second: str) -> bool:
    """Says whether two values of `StudyFiles.place` belong to one study, and not to a study and its copy."""
    first_inode, _, first_path = first.partition(":")
    second_inode, _, second_path = second.partition(":")
    has_same_inode = first_inode == second_inode != "0"  # Some drives give 0 for every file.
    return has_same_inode or first_path == second_path != ""


def marker_name(kind: _MarkerKind, about: str = "") -> str:
    """Returns a marker's file name. What it is about may be a path, and so is quoted."""
    return f"{_MARKER_PREFIX}{kind}-{quote(about, safe='')}"


@dataclass(frozen=True)
class Markers:
    """Small files at the top of a study that say what is under way, so that the next command can finish it.

    They are not rows, because they must also work on a full disk, on a cluster's node, and beside a damaged database.
    """

    root: Path

    def path(self, kind: _MarkerKind, about: str = "") -> Path:
        return self.root / marker_name(kind, about)

    def put(self, kind: _MarkerKind, about: str = "") -> None:
        """Makes an empty marker, which needs no room on the disk."""
        path = self.path(kind, about)
        if not os.path.lexists(path):
            path.touch()

    def drop(self, kind: _MarkerKind, about: str = "") -> None:
        self.path(kind, about).unlink(missing_ok=True)

    def found(self, kind: _MarkerKind) -> list[str]:
        """Lists what the markers of one kind are about."""
        start = marker_name(kind)
        candidates = (unquote(path.name.removeprefix(start)) for path in self.root.glob(f"{start}*"))
        return sorted(about for about in candidates if re.fullmatch(_ABOUT[kind], about))


def _require_digest(relative: str, actual: str) -> None:
    if actual != digest_in_name(relative):
        raise DamagedStudy(f"The study's file {relative} has changed since it was written.")


@contextmanager
def _temporary_in(folder: Path) -> Iterator[Path]:
    """Yields a path for a temporary file, and deletes the file afterwards unless it has been renamed."""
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
    """Renames a finished file over `path`. Windows refuses while a process reads the old file, so it retries."""
    for seconds in _WAITS_FOR_A_READER if IS_WINDOWS else ():
        with suppress(PermissionError):
            finished.replace(path)
            return
        time.sleep(seconds)
    finished.replace(path)


def write_atomically(path: Path, data: bytes) -> None:
    """Writes a file of the user's cache atomically."""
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
    if IS_WINDOWS:  # Its read-only attribute means nothing on a folder, and would keep a file from being replaced.
        return
    with suppress(OSError):  # Some network drives have no permissions to set.
        path.chmod(mode)


def may_write(path: Path) -> bool:
    return os.access(path, os.W_OK, effective_ids=os.access in os.supports_effective_ids)


def make_shared_folder(root: Path) -> None:
    """Makes a folder that the user's group can share, unless it exists already.

    If the user's umask lets the group read, the group may also write, and new files belong to it.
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
        """Returns a file's full path. It refuses one that leads out of the study, also through a link."""
        path = (self.root / relative).resolve()
        if not path.is_relative_to(self.root.resolve()):
            raise DamagedStudy(f"The study refers to a file outside its folder: {relative}.")
        return path

    @property
    def markers(self) -> Markers:
        return Markers(self.root)

    @property
    def place(self) -> str:
        """Tells the study from a copy: by its inode, which survives a move, and its path, which survives a remount."""
        return f"{self.root.stat().st_ino}:{digest(os.fsencode(self.root.resolve()))[:16]}"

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
        """Sets a finished file's permissions and renames it. If `durable`, the result survives a power cut."""
        _set_mode(temporary, self.root.stat().st_mode & 0o666)
        if durable:
            sync_file(temporary)
        rename_over(temporary, self.path(relative))
        if durable:
            for folder in Path(relative).parents:
                sync_folder(self.root / folder)

    @contextmanager
    def replacing(self, relative: str, durable: bool = True) -> Iterator[Path]:
        """Yields a temporary path, which is renamed to `relative` once the block has finished."""
        folder = self.make_folder(str(Path(relative).parent))
        with _temporary_in(folder) as temporary:
            yield temporary
            self._put_in_place(temporary, relative, durable)

    def own_name(self, relative: str) -> str:
        """Returns the name for an unhashed file, with a suffix added if one of the lab's files has that name."""
        while os.path.lexists(self.root / relative) and not is_own(self.root, relative):
            relative += CLASH_SUFFIX
        return relative

    def cache_path(self, relative: str) -> Path:
        """Returns the full path from which to read what `write_cache` wrote."""
        return self.path(self.own_name(relative))

    def write_cache(self, relative: str, data: bytes) -> None:
        """Writes an unhashed file atomically, without waiting for the disk."""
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
        # A file that exists already must not be marked, because a newer database may list it.
        if has_recorded_name(relative) and not self.path(relative).exists():
            self.markers.put("unrecorded", relative)

    def recorded(self, *relatives: str) -> None:
        """Drops the markers of files whose rows are committed. The files then stay, even under an older database."""
        for relative in relatives:
            self.markers.drop("unrecorded", relative)

    def _existing(self, relative: str) -> Path:
        path = self.path(relative)
        if not path.is_file():
            raise DamagedStudy(f"The study's file {relative} is missing.")
        return path

    def size(self, relative: str) -> int:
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
