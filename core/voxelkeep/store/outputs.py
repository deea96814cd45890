"""The files that Voxelkeep writes for the user, and its record of them.

A file is replaced only if it still has the bytes that were recorded for its path, or if the user says so. An input of
the study is never replaced. An output is assembled in a draft folder, so the old file stays until the new is complete.
"""

from __future__ import annotations

import errno
import hashlib
import os
import re
import shutil
import socket
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select

from voxelkeep import io
from voxelkeep.errors import DamagedDatabase, InputError, WouldOverwrite
from voxelkeep.store.database import Db, Store, read_settings
from voxelkeep.store.files import is_running, rename_over, sync_file, sync_folder
from voxelkeep.store.inventory import stored_paths
from voxelkeep.store.layout import DATABASE, file_digest, is_hidden_draft
from voxelkeep.store.tables import GalleryRow, OutputKind, OutputRow, SessionRow, SubjectRow

SOURCE_ROLES = ("betas", "bold", "trials", "confounds")  # the files that a session's row records by path
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg")  # the image formats that an output can have

_DRAFT_PREFIX = "voxelkeep-unfinished-"  # A draft is never hidden, and its name identifies its process.
_DRAFT_NAME = re.compile(rf"{_DRAFT_PREFIX}(?P<host>[0-9a-f]{{8}})-(?P<process>\d+)-[0-9a-f]{{8}}")
# A process on another computer cannot be checked, so its draft is abandoned only after this long without a change.
_STALE_SECONDS = 24 * 60 * 60


# Drafts


def _this_host() -> str:
    return hashlib.sha256(socket.gethostname().encode()).hexdigest()[:8]


def new_draft_path(parent: Path) -> Path:
    """Returns a path in `parent` for a new draft of this process. It does not make the folder."""
    return parent.absolute() / f"{_DRAFT_PREFIX}{_this_host()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"


def is_in_a_draft(path: Path) -> bool:
    """Says whether a path is a draft or lies in one, going by names alone."""
    return any(_DRAFT_NAME.fullmatch(part) for part in path.parts)


def _is_abandoned(path: Path) -> bool:
    """Says whether this is a draft whose process has ended, or in which nothing has changed for a day."""
    name = _DRAFT_NAME.fullmatch(path.name)
    if name is None:
        return False
    if name["host"] == _this_host() and not is_running(int(name["process"])):
        return True
    try:
        latest = max(each.lstat().st_mtime for each in (path, *path.rglob("*")))
    except FileNotFoundError:  # Somebody is working in it.
        return False
    return time.time() - latest > _STALE_SECONDS


def clear_if_abandoned(path: Path) -> bool:
    """Deletes a draft if it is abandoned. Returns whether it was deleted."""
    if not _is_abandoned(path):
        return False
    shutil.rmtree(path, ignore_errors=True)
    return not path.exists()


def clear_abandoned_drafts(parent: Path) -> None:
    for path in parent.glob(f"{_DRAFT_PREFIX}*"):
        clear_if_abandoned(path)


def clear_hidden_drafts(parent: Path) -> None:
    """Deletes the copies of a study that a killed backup or restore of release 0.1.0 left in a folder."""
    for path in list(parent.glob(".*.partial")):
        if not is_hidden_draft(path):
            continue
        with suppress(OSError):  # It may be a colleague's.
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


@contextmanager
def drafting(draft: Path, mode: int = 0o777) -> Iterator[Path]:
    """Makes the folder `draft`, and removes it afterwards with all that is still in it."""
    clear_abandoned_drafts(draft.parent)
    draft.mkdir(mode, parents=True)
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


# The study's inputs, which no output may replace


def _listed_files(db: Db, store: Store) -> Iterator[str]:
    """Yields the paths that the database lists, relative to the study or absolute."""
    settings = read_settings(db)
    yield from (DATABASE, settings.images, *stored_paths(db))
    for handover in db.scalars(select(SessionRow.handover).where(SessionRow.handover.is_not(None))):
        yield from (path for role in SOURCE_ROLES for path in handover[role])
    for map_files in db.scalars(select(SubjectRow.map_files).where(SubjectRow.map_files.is_not(None))):
        yield from (path for paths in map_files.values() for path in paths)


def _is_stimulus_or_weights(db: Db, store: Store, path: Path) -> bool:
    """Says whether a resolved path is an image in the folder of the stimuli or of a gallery, or a file of CLIP's."""
    settings = read_settings(db)
    if path.parent == store.locate(settings.clip).resolve() and path.name.startswith("open_clip"):
        return True
    folders = [settings.images, *db.scalars(select(GalleryRow.images).where(GalleryRow.images.is_not(None)))]
    is_in_one = any(path.is_relative_to(store.locate(folder).resolve()) for folder in folders)
    return is_in_one and path.suffix.casefold() in _IMAGE_SUFFIXES


def _waits_in_inbox(db: Db, store: Store, path: Path) -> bool:
    """Says whether a resolved path lies in a session's folder in the inbox, where it may be the only copy."""
    inbox = store.locate(read_settings(db).inbox).resolve()
    return any(folder.is_relative_to(inbox) and io.identify(folder) for folder in path.parents)


def _was_imported(db: Db, name: str, digest: str) -> bool:
    """Says whether a session was imported from a file with this name and content, in any folder."""
    sources = (source for imported in db.scalars(select(SessionRow.imported)) for source in imported["sources"])
    return any(source_name == name and sha256.startswith(digest) for source_name, sha256 in sources)


def _is_study_input(store: Store, path: Path, digest: str | None) -> bool:
    """Says whether the study reads the file at `path`, whose content has this `digest`. Links are followed."""
    target = path.resolve()
    places = {target, path.parent.resolve() / path.name}
    with store.read() as db:
        if digest and _was_imported(db, path.name, digest):
            return True
        if any(_is_stimulus_or_weights(db, store, place) or _waits_in_inbox(db, store, place) for place in places):
            return True
        names = {place.name for place in places}
        same_name = (each for each in _listed_files(db, store) if Path(each).name in names)
        return any(store.locate(each).resolve() == target for each in same_name)


# Writing and recording outputs


def require_suffix(path: Path, *suffixes: str) -> None:
    """Refuses a folder, or a file whose name ends in none of the suffixes."""
    if not path.name.casefold().endswith(suffixes) or path.is_dir():
        raise InputError("wrong_suffix", f"{path} must be a file whose name ends in {' or '.join(suffixes)}.")


def require_folder(path: Path) -> None:
    """Refuses a folder that cannot be written in, or made. Call it before long work whose results go there."""
    absolute = path.absolute()
    nearest = next(place for place in (absolute, *absolute.parents) if place.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError("folder_not_writable", f"Voxelkeep cannot write in {path}. Choose another folder.")


@contextmanager
def writing_to(place: Path) -> Iterator[None]:
    """Turns the system's refusal to write at `place` into an `InputError`."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG):
            raise
        raise InputError("write_failed", f"{place} cannot be written: {error.strerror}.") from error


def move_into_place(draft: Path, path: Path) -> None:
    """Renames a finished file over `path`, in a way that survives a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    sync_file(draft)
    try:
        rename_over(draft, path)
    except PermissionError as error:
        raise InputError(
            "file_locked", f"{path} cannot be replaced. If another program has it open, close it there."
        ) from error
    sync_folder(path.parent)


def present_digest(path: Path) -> str | None:
    """Hashes the file at a path. Returns None if there is no readable file."""
    with suppress(PermissionError):
        if path.is_file():
            return file_digest(path)
    return None


def find_output(db: Db, store: Store, path: Path) -> OutputRow | None:
    """Finds the record of the file at `path`, if Voxelkeep wrote it there and it is unchanged."""
    digest = present_digest(path)
    return db.get(OutputRow, (store.portable_file(path), digest)) if digest else None


@dataclass(frozen=True)
class Output:
    """Writes some files for the user, and records what they hold. Without a `store`, nothing is recorded."""

    store: Store | None
    kind: OutputKind = "data"
    participants: Collection[int] = ()  # whose data the files hold, if that is known
    overwrite: bool = False
    session: int | None = None  # that a report is on
    images: Collection[int] = ()  # that a report shows
    inputs: Sequence[Path] = ()  # that the command reads, beside the study's

    def _is_input(self, path: Path, digest: str | None) -> bool:
        if path.resolve() in [each.resolve() for each in self.inputs]:
            return True
        return self.store is not None and _is_study_input(self.store, path, digest)

    def _is_recorded(self, path: Path, digest: str | None) -> bool:
        if self.store is None or digest is None:
            return False
        with self.store.read() as db:
            return db.get(OutputRow, (self.store.portable_file(path), digest)) is not None

    def require_free(self, paths: Iterable[Path]) -> None:
        """Refuses unless every one of `paths` may be written. Call it before long work, too."""
        in_the_way = []
        for path in paths:
            require_folder(path.parent)
            if not os.path.lexists(path):
                continue
            if path.is_dir():
                raise InputError(
                    "output_is_folder", f"{path} is a folder, so no file can be written there. Choose another name."
                )
            digest = present_digest(path)
            if self._is_input(path, digest):
                raise InputError(
                    "output_is_input",
                    f"{path} is one of Voxelkeep's input files, so it was not overwritten. Choose another name.",
                )
            is_empty = digest is not None and path.stat().st_size == 0
            if not (self.overwrite or is_empty or self._is_recorded(path, digest)):
                in_the_way.append(path)
        if in_the_way:
            raise WouldOverwrite(in_the_way, "was written or edited outside this study")

    def _require_participants(self, db: Db) -> None:
        if not set(self.participants) <= set(db.scalars(select(SubjectRow.participant))):
            raise InputError(
                "subject_erased", "This output includes data of a subject who has been erased, so nothing was written."
            )

    def record(self, digests: dict[Path, str]) -> bool:
        """Records files by their hashes. Returns False for a read-only or damaged study, which takes no record."""
        if self.store is None or self.store.is_read_only:
            return False
        with suppress(DamagedDatabase), self.store.write() as db:
            self._require_participants(db)
            for path, digest in digests.items():
                row = OutputRow(
                    path=self.store.portable_file(path),
                    digest=digest,
                    kind=self.kind,
                    participants=list(self.participants),
                    session=self.session,
                    images=sorted(self.images),
                )
                db.merge(row)
            return True
        return False

    @contextmanager
    def _recorded(self, digests: dict[Path, str]) -> Iterator[None]:
        """Records files before they appear, so that a kill leaves none unrecorded, and blocks erasures meanwhile."""
        if not (self.record(digests) and self.store):
            yield
            return
        with self.store.write() as db:
            self._require_participants(db)
            yield

    @contextmanager
    def files(self, folder: Path) -> Iterator[Path]:
        """Yields a draft folder to write in. Its files then go to `folder`: all of them, or none."""
        with writing_to(folder), drafting(new_draft_path(folder)) as draft:
            yield draft
            drafts = {folder / path.relative_to(draft): path for path in draft.rglob("*") if path.is_file()}
            digests = {path: file_digest(drafted) for path, drafted in drafts.items()}
            changing = [path for path, digest in digests.items() if present_digest(path) != digest]
            self.require_free(changing)
            with self._recorded(digests):
                # Reports come last, so that whoever waits for one finds its tables there.
                for path in sorted(changing, key=lambda path: (path.suffix != ".csv", path)):
                    move_into_place(drafts[path], path)

    @contextmanager
    def file(self, path: Path, *suffixes: str) -> Iterator[Path]:
        """Yields a draft path for one file, which then goes to `path`. That must end in one of `suffixes`."""
        require_suffix(path, *suffixes)
        with self.files(path.parent) as draft:
            yield draft / path.name

    def write(self, path: Path, data: bytes, *suffixes: str) -> None:
        """Writes one file whole. Its name must end in one of `suffixes`."""
        with self.file(path, *suffixes) as draft:
            draft.write_bytes(data)
