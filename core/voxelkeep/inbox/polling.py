"""Polls the inbox. Native file events miss what other machines write to a network drive."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from sqlalchemy import select

from voxelkeep.errors import InputError
from voxelkeep.fields import validated
from voxelkeep.handover import Handover
from voxelkeep.inbox.problems import waits_for_a_person
from voxelkeep.inbox.requests import ImportRequest, RefusedImport, queue_import
from voxelkeep.intake.folders import FoundSession, session_folders
from voxelkeep.jobs.queue import finish, get_job, submit
from voxelkeep.settings import Settings
from voxelkeep.states import OPEN_STATES
from voxelkeep.store.database import Db, Store, read_settings
from voxelkeep.store.digests import digest
from voxelkeep.store.tables import InboxRow, JobRow

Signatures = tuple[str, str]


def _signature(paths: Iterable[Path]) -> str:
    facts = [(path.name, (stat := path.stat()).st_size, stat.st_mtime_ns) for path in paths]
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _signatures(found: FoundSession, settings: Settings) -> Signatures:
    """Of the session's own files, and of what else decides its import: files that it shares, and the settings."""
    files = (*found.betas, *found.trials, *found.mask, *found.confounds)
    own = [path for path in files if path.is_relative_to(found.place)]
    halves = sorted(
        path for path in found.place.iterdir() if path.name.casefold().endswith((".brik", ".brik.gz", ".img"))
    )
    shared = _signature(path for path in files if path not in own)
    choices = settings.model_dump_json(include={"images", "columns", "inbox_skips_missing_images"})
    return _signature([*own, *halves]), digest((shared + choices).encode())


def _inbox_folder(db: Db, store: Store) -> Path:
    inbox = read_settings(db).inbox
    if not store.watches_inbox(db):
        raise InputError(f"The inbox {inbox} was chosen in another copy of this study. To watch it, set it again.")
    return store.locate(inbox)


def _whole_sessions(root: Path) -> dict[str, FoundSession]:
    """By their folder in the inbox."""
    whole = [found for found in session_folders(root) if found.betas and found.trials and not found.still_arriving]
    return {found.place.relative_to(root).as_posix(): found for found in whole}


def _request(found: FoundSession, settings: Settings) -> ImportRequest:
    handover = validated(Handover, **found.files(), skip_missing_images=settings.inbox_skips_missing_images)
    return ImportRequest(handover=handover, from_inbox=True)


def look_again(db: Db, store: Store, job: JobRow) -> None:
    """Gives an inbox's job what its folder holds now. If that is refused at once, the job keeps its reason."""
    entry = db.scalar(select(InboxRow).where(InboxRow.job_id == job.id))
    if entry is None:
        raise InputError("That folder has been tried again since. Retry its latest job instead.")
    found = _whole_sessions(_inbox_folder(db, store)).get(entry.folder)
    if found is None:
        raise InputError(f"{entry.folder} is no longer in the inbox, or its betas and table are not both there yet.")
    settings = read_settings(db)
    job.arguments = _request(found, settings).to_arguments()
    entry.signature, entry.shared_signature = _signatures(found, settings)


class Inbox:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._last_seen: dict[str, Signatures] = {}
        self._tried: set[str] = set()

    def poll(self) -> list[int]:
        """Queues the sessions that are complete and have not changed since the last poll."""
        if self._store.is_read_only:
            return []
        with self._store.read() as db:
            root = _inbox_folder(db, self._store)
            settings = read_settings(db)
        try:
            found = _whole_sessions(root)
            seen = {folder: _signatures(session, settings) for folder, session in found.items()}
        except OSError:  # The drive went away, or a copy is renaming its files.
            found, seen = {}, {}
        settled = [folder for folder in seen if self._last_seen.get(folder) == seen[folder]]
        self._last_seen = seen
        with self._store.read() as db:
            settled = [folder for folder in settled if self._is_due(db, folder)]
        jobs = []
        for folder in settled:
            with self._store.write() as db:
                # The folder may be that of a subject who is being erased, or another window may have been quicker.
                may_be_erased = self._store.files.markers.found("removal") or not found[folder].place.exists()
                if self._is_due(db, folder) and not may_be_erased:
                    jobs.append(self._queue(db, folder, found[folder]))
        return jobs

    def _is_due(self, db: Db, folder: str) -> bool:
        entry, (own, shared) = db.get(InboxRow, folder), self._last_seen[folder]
        if entry is None:
            return True
        if entry.job.state in OPEN_STATES:
            self._tried.add(folder)
            return False
        if entry.signature != own:
            return True
        # A refusal may have had its cause elsewhere, such as a missing image, so each start tries once more.
        return waits_for_a_person(db, entry) and (entry.shared_signature != shared or folder not in self._tried)

    def _queue(self, db: Db, folder: str, found: FoundSession) -> int:
        try:
            job = queue_import(db, _request(found, read_settings(db)))
        except InputError as error:
            job = submit(db, RefusedImport(), f"Add {folder}")
            finish(get_job(db, job), "refused", str(error))
        own, shared = self._last_seen[folder]
        db.merge(
            InboxRow(
                folder=folder,
                subject=found.subject,
                number=found.number,
                signature=own,
                shared_signature=shared,
                job_id=job,
            )
        )
        self._tried.add(folder)
        return job
