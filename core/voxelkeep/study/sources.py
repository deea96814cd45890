"""Where a session's files were when it was imported, and where the subject's next session is therefore expected."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from voxelkeep import io
from voxelkeep.errors import InputError
from voxelkeep.handover import Handover
from voxelkeep.io.next_files import find_renaming, next_files
from voxelkeep.store.database import Store
from voxelkeep.store.lookup import get_subject
from voxelkeep.store.outputs import SOURCE_ROLES
from voxelkeep.store.tables import SessionRow

_NOT_NEEDED_AGAIN = {
    "subject",
    "mask",
    "labels",
    "threshold",
    "resample_mask",
    "auto_mask",
    "notes",
    "replace",
    "exclusions",
}
# The study's settings remember the other options that hold for more than one session.
_LASTING_OPTIONS = ("array", "layout", "skip_missing_images")


def stored_handover(store: Store, handover: Handover) -> dict[str, Any]:
    """Gives what is kept of a handover, so that its files can be read again."""
    fields = handover.model_dump(mode="json", exclude_unset=True, exclude=_NOT_NEEDED_AGAIN)
    for role in SOURCE_ROLES:
        paths = getattr(handover, role)
        # A link is not followed, since its own name says which run it is.
        fields[role] = [store.portable_file(path) for path in paths]
    return fields


def recorded_handover(store: Store, session: SessionRow) -> Handover | None:
    """Gives the handover that a session came from, without a mask. Format 0001 did not record it."""
    if session.handover is None:
        return None
    files = {role: [store.locate(path) for path in session.handover[role]] for role in SOURCE_ROLES}
    return Handover.model_validate(session.handover | files | {"subject": session.subject.name})


class Proposal(NamedTuple):
    """The files that seem to be a subject's next session. Its trial table may not have been found."""

    subject: str
    number: int
    fields: dict[str, Any]  # of a `Handover`: the files by role, and the options that they need

    def handover(self) -> Handover:
        """Returns the request that imports these files. It refuses if there is no trial table among them."""
        if not self.fields["trials"]:
            raise InputError(
                "next_table_not_found",
                f"The data of session {self.number} of {self.subject} were found, but its trial table was not. "
                "Import the session by naming its files.",
            )
        return Handover(subject=self.subject, number=self.number, **self.fields)


def _serves_every_session(table: Path, last: Handover, store: Store) -> bool:
    """Says whether a table whose path names no session is meant for them all, or was only that session's."""
    if table.name.endswith("_events.tsv"):  # BIDS lets sessions inherit their events.
        return True
    try:
        return io.has_session_column(table, last.columns, store.settings().columns)
    except InputError:
        return False


def propose_next(store: Store, subject: str) -> Proposal | None:
    """Looks for files that are named like those of a subject's latest session, but for the session after it."""
    with store.read() as db:
        latest = get_subject(db, subject).sessions[-1]
        last = recorded_handover(store, latest)
        number = latest.number
    if last is None:
        return None
    renaming = find_renaming(last.bold or last.betas, subject, number)
    if renaming is None:
        return None
    files: dict[str, Sequence[Path]] = {role: next_files(getattr(last, role), renaming) for role in SOURCE_ROLES}
    if not (files["betas"] or files["bold"]):
        return None
    shared = [table for table in last.trials if renaming.of(table) == table]
    files["trials"] = [*files["trials"], *(table for table in shared if _serves_every_session(table, last, store))]
    return Proposal(subject, number + 1, files | {name: getattr(last, name) for name in _LASTING_OPTIONS})
