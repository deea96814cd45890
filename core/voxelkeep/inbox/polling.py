"""Watches the inbox by polling, because file system events miss what other machines write to a network drive."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import delete, select

from voxelkeep.errors import InputError
from voxelkeep.handover import Choices
from voxelkeep.inbox.datasets import handover_of
from voxelkeep.inbox.import_job import ImportRequest, queue_import, record_refusal
from voxelkeep.inbox.numbering import Placement, place_sessions
from voxelkeep.io.bids import comparable, sidecars_of
from voxelkeep.io.file_roles import FoundSession
from voxelkeep.io.folders import inbox_folders
from voxelkeep.store.database import Db, Store, read_settings
from voxelkeep.store.layout import DIGEST_LENGTH, digest, file_digest
from voxelkeep.store.lookup import find_subject, needs_operator
from voxelkeep.store.records import OPEN_STATES
from voxelkeep.store.settings import Settings
from voxelkeep.store.tables import InboxRow, JobRow, SessionRow
from voxelkeep.study.importing import refuse_former_id

# Some formats keep their data in a second file, beside the header that a session names.
_DATA_FILE_ENDINGS = (".brik", ".brik.gz", ".img")


class _Signatures(NamedTuple):
    """Hashes that change whenever importing a folder might have a different outcome."""

    own: str  # of the session's own files
    shared: str  # of the files that it shares with other sessions, and of the settings


def _signature(paths: Iterable[Path]) -> str:
    """Hashes the files' names, sizes and modification times, without reading them."""
    stats = [(path.name, path.stat() if path.exists() else path.lstat()) for path in paths]  # It may be a dead link.
    facts = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _images_signature(place: Path) -> str:
    """Hashes the modification times of the image folders, so that a session that lacked an image is tried again."""
    if not place.is_dir():
        return ""
    with os.scandir(place) as entries:
        subfolders = sorted(Path(entry.path) for entry in entries if entry.is_dir())
    return _signature([place, *subfolders])


def _files_of(session: FoundSession) -> tuple[Path, ...]:
    series = [path for bold in session.bold for path in (bold, *sidecars_of(bold))]
    return (*session.betas, *series, *session.trials, *session.mask, *session.confounds, *session.unplaced)


def _own_files(session: FoundSession) -> list[Path]:
    """Lists the files in a session's own folder, with the data files that lie beside their headers."""
    named = [path for path in _files_of(session) if path.is_relative_to(session.place)]
    data_files = sorted(path for path in session.place.iterdir() if path.name.casefold().endswith(_DATA_FILE_ENDINGS))
    return [*named, *data_files]


def _signatures(session: FoundSession, settings: Settings, images: str) -> _Signatures:
    shared_files = [path for path in _files_of(session) if not path.is_relative_to(session.place)]
    choices = settings.model_dump_json(include={"images", "inbox_skips_missing_images", *Choices.model_fields})
    shared_facts = _signature(shared_files) + choices + images
    return _Signatures(own=_signature(_own_files(session)), shared=digest(shared_facts.encode()))


def _inbox_folder(db: Db, store: Store) -> Path:
    """Finds the inbox. It refuses one that was chosen in another copy of the study."""
    inbox = read_settings(db).inbox
    if not store.watches_inbox(db):
        raise InputError(
            "inbox_of_other_copy",
            f"The inbox {inbox} was chosen in another copy of this study. To watch it from this copy, set the inbox "
            "again.",
        )
    return store.locate(inbox)


def _arrived_sessions(root: Path) -> dict[str, FoundSession]:
    """Finds, by their folder in the inbox, the sessions that have files, none of which is still being copied."""
    with_data = [session for session in inbox_folders(root) if _own_files(session) and not session.still_arriving]
    return {session.place.relative_to(root).as_posix(): session for session in with_data}


def _placement(db: Db, session: FoundSession, everything: Iterable[FoundSession]) -> Placement:
    """Places a session among the others of its subject in the inbox."""
    if session.is_misnamed:
        return Placement(session.subject, number=0)
    own = [other for other in everything if other.subject == session.subject and not other.is_misnamed]
    return place_sessions(db, own, follows_renames=False)[session]


def _owner_while_waiting(db: Db, folder: str) -> int | None:
    """Returns the participant for whom a folder was first tried, if it has not been imported since."""
    entry = db.get(InboxRow, folder)
    return entry.job.participant if entry and entry.scan is None else None


def _content_hash(session: FoundSession) -> str:
    """Hashes a session's subject and label, and its own files' names and bytes. Unlike times, those survive a copy."""
    hashes = sorted((path.name, file_digest(path)) for path in _own_files(session))
    return digest(repr((session.subject, comparable(session.label), hashes)).encode())


def _has_same_sources(db: Db, entry: InboxRow, session: FoundSession) -> bool:
    """Says whether an entry of format 0002, which has no content hash, was imported from these same files."""
    records = db.scalars(select(SessionRow.imported).where(SessionRow.scan == entry.scan))
    read = {(name, sha256[:DIGEST_LENGTH]) for record in records for name, sha256 in record["sources"]}
    names = {name for name, _ in read}
    files = [path for path in _files_of(session) if path.name in names]
    return bool(files) and all((path.name, file_digest(path)) in read for path in files)


def _imported_before(db: Db, folder: str, session: FoundSession, content: str) -> InboxRow | None:
    """Finds the entry under which a folder's content was imported, in this folder or another."""
    for entry in db.scalars(select(InboxRow).where(InboxRow.scan.is_not(None))):
        is_older = entry.content is None and entry.folder == folder
        if entry.content == content or (is_older and _has_same_sources(db, entry, session)):
            return entry
    return None


def _request(db: Db, folder: str, session: FoundSession, placement: Placement) -> ImportRequest:
    settings = read_settings(db)
    session.refuse_incomplete()
    holder = find_subject(db, session.subject)
    if holder is None:
        refuse_former_id(db, session.subject)
        session.refuse_unplaced()
    elif _owner_while_waiting(db, folder) not in (None, holder.participant):
        raise InputError(
            "reused_subject_id",
            f"The id {session.subject} belonged to someone else when this folder arrived. Rename the folder, or "
            "import the session manually.",
        )
    handover = handover_of(session, placement, skip_missing_images=settings.inbox_skips_missing_images)
    return ImportRequest(handover=handover, from_inbox=True)


def _queue(db: Db, folder: str, session: FoundSession, placement: Placement) -> int:
    """Queues a folder's import, and returns the job's id. If that is refused at once, the job holds the reason."""
    try:
        return queue_import(db, _request(db, folder, session, placement))
    except InputError as error:
        job = record_refusal(db, f"Import {folder}", error, subject=None, from_inbox=True)
        job.participant = _owner_while_waiting(db, folder)
        return job.id


def renew_request(db: Db, store: Store, job: JobRow) -> None:
    """Before a retry, rebuilds an inbox job's request from its folder. If that is refused, the job stays as it was."""
    if not job.unattended:
        if job.kind == "import" and "handover" not in job.arguments:
            raise InputError(
                "job_superseded", "This session was held back when its dataset was imported. Import the dataset again."
            )
        return
    entry = db.scalar(select(InboxRow).where(InboxRow.job_id == job.id))
    if entry is None:
        raise InputError("job_superseded", "There is a newer import job for that folder. Retry the newer job instead.")
    root = _inbox_folder(db, store)
    sessions = _arrived_sessions(root)
    session = sessions.get(entry.folder)
    if session is None or not session.is_complete:
        raise InputError(
            "incomplete_session",
            f"{entry.folder} is no longer in the inbox, or its data or trial table has not arrived yet.",
        )

    settings = read_settings(db)
    placement = _placement(db, session, sessions.values())
    job.arguments = _request(db, entry.folder, session, placement).to_arguments()
    entry.number = placement.number
    signatures = _signatures(session, settings, _images_signature(store.locate(settings.images)))
    entry.content = _content_hash(session)
    entry.signature = signatures.own
    entry.shared_signature = signatures.shared


class Inbox:
    """Watches a study's inbox. It remembers what it saw at the last poll."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._last_seen: dict[str, _Signatures] = {}
        self._tried: set[str] = set()  # the folders that have had a job since this watch began

    def poll(self) -> list[int]:
        """Queues the sessions that are complete and have not changed since the last poll. Returns the jobs' ids."""
        if self._store.is_read_only:
            return []
        stable = self._stable_sessions()
        self._forget_withdrawn()
        with self._store.read() as db:
            due_folders = [folder for folder in stable if self._is_due(db, folder)]

        jobs = []
        for folder in due_folders:
            session = stable[folder]
            try:  # Hashing is slow, so it is done before the study is locked.
                content = _content_hash(session)
                with self._store.read() as db:
                    earlier = _imported_before(db, folder, session, content)
            except OSError:  # The drive went away, or a file is not readable. The import will say which.
                content, earlier = None, None
            with self._store.write() as db:
                # The folder may be that of a subject who is being erased, or another window may have been quicker.
                may_be_erased = self._store.files.markers.found("removal") or not session.place.exists()
                if not self._is_due(db, folder) or may_be_erased:
                    continue
                if earlier and db.get(InboxRow, earlier.folder):
                    known = (earlier.subject, earlier.number, earlier.job_id)
                    self._record_folder(db, folder, content, *known, scan=earlier.scan)
                else:
                    placement = _placement(db, session, stable.values())
                    job = _queue(db, folder, session, placement)
                    self._record_folder(db, folder, content, session.subject, placement.number, job)
                    if session.is_complete:  # Otherwise the job only says what the folder is waiting for.
                        jobs.append(job)
        return jobs

    def _stable_sessions(self) -> dict[str, FoundSession]:
        """Scans the inbox, and returns by folder the sessions that are unchanged since the last poll."""
        with self._store.read() as db:
            root = _inbox_folder(db, self._store)
            settings = read_settings(db)
        try:
            sessions = _arrived_sessions(root)
            images = _images_signature(self._store.locate(settings.images)) if sessions else ""
            seen = {folder: _signatures(session, settings, images) for folder, session in sessions.items()}
        except OSError:  # The drive went away, or a copy is renaming its files.
            self._last_seen = {}
            return {}
        stable = {folder: sessions[folder] for folder in seen if self._last_seen.get(folder) == seen[folder]}
        self._last_seen = seen
        return stable

    def _forget_withdrawn(self) -> None:
        """Drops the problems of folders that have been renamed or taken away."""
        with self._store.read() as db:
            root = _inbox_folder(db, self._store)
            waiting = db.scalars(select(InboxRow).where(InboxRow.scan.is_(None), InboxRow.content.is_not(None)))
            gone = [
                entry.folder for entry in waiting if needs_operator(db, entry) and not (root / entry.folder).exists()
            ]
        if gone and root.is_dir():
            with self._store.write() as db:
                db.execute(delete(InboxRow).where(InboxRow.folder.in_(gone), InboxRow.scan.is_(None)))

    def _is_due(self, db: Db, folder: str) -> bool:
        """Says whether a folder needs a job: it is new, it has changed, or its last job is worth another try."""
        entry = db.get(InboxRow, folder)
        signatures = self._last_seen[folder]
        if entry is None:
            return True
        if entry.job.state in OPEN_STATES:
            self._tried.add(folder)
            return False
        if entry.signature != signatures.own:
            return True
        if not needs_operator(db, entry):
            return False
        # A refusal may have had its cause elsewhere, such as a missing image, so each new watch tries once more.
        return entry.shared_signature != signatures.shared or folder not in self._tried

    def _record_folder(
        self, db: Db, folder: str, content: str | None, subject: str, number: int, job: int, scan: int | None = None
    ) -> None:
        """Records a folder as it was last seen, with its job."""
        signatures = self._last_seen[folder]
        entry = InboxRow(
            folder=folder,
            subject=subject,
            number=number,
            signature=signatures.own,
            shared_signature=signatures.shared,
            content=content,
            job_id=job,
            scan=scan,
        )
        db.merge(entry)
        self._tried.add(folder)
