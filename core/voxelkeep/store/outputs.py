"""The files that Voxelkeep writes for the user, and its record of them.

A file is replaced only if it still has the bytes that were recorded for its path, or if the user says so. One of the
study's inputs is never replaced. What was there stays until its replacement is whole.
"""

import errno
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select

from voxelkeep.errors import DamagedDatabase, InputError, WouldOverwrite
from voxelkeep.store.database import Db, Store
from voxelkeep.store.digests import file_digest
from voxelkeep.store.drafts import drafting, new_draft_path
from voxelkeep.store.files import rename_over, sync_file, sync_folder
from voxelkeep.store.inputs import is_input
from voxelkeep.store.tables import OutputKind, OutputRow, SubjectRow


def require_suffix(path: Path, *suffixes: str) -> None:
    """Refuses a folder, or a file whose name ends in none of the suffixes."""
    if not path.name.casefold().endswith(suffixes) or path.is_dir():
        raise InputError(f"{path} must be a file whose name ends in {' or '.join(suffixes)}.")


def require_folder(path: Path) -> None:
    """Refuses a folder that cannot be written in, or made. Call it before long work whose results go there."""
    absolute = path.absolute()
    nearest = next(place for place in (absolute, *absolute.parents) if place.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"Nothing can be written in {path}. Choose another folder.")


@contextmanager
def writing_to(place: Path) -> Iterator[None]:
    """Turns the system's refusal to write at `place` into an `InputError`."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG):
            raise
        raise InputError(f"{place} cannot be written: {error.strerror}.") from error


def move_into_place(draft: Path, path: Path) -> None:
    """Gives a finished file its name, in a way that survives a power cut. It replaces whatever is there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    sync_file(draft)
    try:
        rename_over(draft, path)
    except PermissionError as error:
        raise InputError(f"{path} cannot be replaced. If another program has it open, close it there.") from error
    sync_folder(path.parent)


def present_digest(path: Path) -> str | None:
    """Hashes what is at a path now. None unless that is a file that may be read."""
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
        return self.store is not None and is_input(self.store, path, digest)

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
                raise InputError(f"{path} is a folder, so no file can be written there. Choose another name.")
            digest = present_digest(path)
            if self._is_input(path, digest):
                raise InputError(f"{path} is a file that Voxelkeep reads, so it was left alone. Choose another name.")
            is_empty = digest is not None and path.stat().st_size == 0
            if not (self.overwrite or is_empty or self._is_recorded(path, digest)):
                in_the_way.append(path)
        if in_the_way:
            raise WouldOverwrite(in_the_way, "is not as this study wrote it")

    def _require_participants(self, db: Db) -> None:
        if not set(self.participants) <= set(db.scalars(select(SubjectRow.participant))):
            raise InputError("A subject whose data this holds has been erased, so nothing was written.")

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
        """Records files before they appear, so that a kill leaves none unrecorded, and holds off erasures meanwhile."""
        if not (self.record(digests) and self.store):
            yield
            return
        with self.store.write() as db:
            self._require_participants(db)
            yield

    @contextmanager
    def files(self, folder: Path) -> Iterator[Path]:
        """Gives a draft folder to write in. Its files then go to `folder`: all of them, or none."""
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
        """Gives a draft at which to write one file, which then goes to `path`. That must end in one of `suffixes`."""
        require_suffix(path, *suffixes)
        with self.files(path.parent) as draft:
            yield draft / path.name

    def write(self, path: Path, data: bytes, *suffixes: str) -> None:
        """Writes one file whole. Its name must end in one of `suffixes`."""
        with self.file(path, *suffixes) as draft:
            draft.write_bytes(data)
