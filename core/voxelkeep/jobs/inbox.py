"""Polls the inbox. Native file events miss what other machines write to a network drive."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from voxelkeep.errors import InputError
from voxelkeep.fields import validated
from voxelkeep.handover import Handover
from voxelkeep.intake.folders import FoundSession, session_folders
from voxelkeep.jobs.queue import finish, get_job, submit
from voxelkeep.jobs.submitting import submit_import
from voxelkeep.states import OPEN_STATES
from voxelkeep.store.database import Db, Store, read_settings
from voxelkeep.store.tables import InboxRow, StudyRow
from voxelkeep.views.status import waits_for_a_person

Signatures = tuple[str, str]


def _signature(paths: Iterable[Path]) -> str:
    facts = [(path.name, (stat := path.stat()).st_size, stat.st_mtime_ns) for path in paths]
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _signatures(found: FoundSession) -> Signatures:
    """Of the session's own files, and of those that it shares with the subject's other sessions."""
    files = (*found.betas, *found.trials, *found.mask, *found.confounds)
    own = [path for path in files if path.is_relative_to(found.place)]
    halves = sorted(
        path for path in found.place.iterdir() if path.name.casefold().endswith((".brik", ".brik.gz", ".img"))
    )
    return _signature([*own, *halves]), _signature(path for path in files if path not in own)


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
            inbox, chosen_in = read_settings(db).inbox, db.get_one(StudyRow, 1).inbox_place
        if not self._store.holds(inbox) and chosen_in != self._store.files.place:
            raise InputError(f"The inbox {inbox} was chosen in another copy of this study. To watch it, set it again.")
        root = self._store.locate(inbox)
        try:
            whole = [f for f in session_folders(root) if f.betas and f.trials and not f.still_arriving]
            found = {session.place.relative_to(root).as_posix(): session for session in whole}
            seen = {folder: _signatures(session) for folder, session in found.items()}
        except OSError:  # The drive went away, or a copy is renaming its files.
            found, seen = {}, {}
        settled = [folder for folder in seen if self._last_seen.get(folder) == seen[folder]]
        self._last_seen = seen
        with self._store.read() as db:
            settled = [folder for folder in settled if self._is_due(db, folder)]
        jobs = []
        for folder in settled:
            with self._store.write() as db:
                if self._is_due(db, folder):  # Another window may have been quicker.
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
            skip = read_settings(db).inbox_skips_missing_images
            job = submit_import(db, validated(Handover, **found.files(), skip_missing_images=skip), from_inbox=True)
        except InputError as error:
            job = submit(db, "import", f"Add {folder}", None, {"handover": {}, "from_inbox": True})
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
