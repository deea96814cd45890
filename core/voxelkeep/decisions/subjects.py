"""Renames a subject, and sets aside one who has no session left."""

from sqlalchemy import select

from voxelkeep.decisions.stopping import stop_jobs_of
from voxelkeep.errors import InputError
from voxelkeep.fields import check_name
from voxelkeep.sessions.slips import review_slips
from voxelkeep.sessions.states import refresh_states
from voxelkeep.store import lookup
from voxelkeep.store.database import Db, Store
from voxelkeep.store.journal import recording_decision
from voxelkeep.store.tables import SET_ASIDE, InboxRow, SubjectRow


def set_aside_if_empty(db: Db, subject: SubjectRow) -> None:
    """Takes a subject without sessions out of the study, and frees their name. Undo can bring them back."""
    if not subject.sessions and not subject.is_set_aside:
        subject.name = f"{subject.name}{SET_ASIDE}{subject.id}"
        db.flush()


def require_free_name(db: Db, name: str, subject: SubjectRow) -> None:
    """Refuses a name that another subject has, in upper or lower case."""
    for other in lookup.subjects(db):
        if other is not subject and other.name.casefold() == name.casefold():
            raise InputError(f"The study already has a subject '{other.name}'.")


def follow_new_name(db: Db, subject: SubjectRow, old: str) -> None:
    """Gives a subject's new name to their inbox folders, and to the rows that they had under earlier masks."""
    new = subject.plain_name
    subject.former_names = [name for name in dict.fromkeys([*subject.former_names, old]) if name != new]
    for entry in db.scalars(select(InboxRow).where(InboxRow.subject == old)):
        if lookup.inbox_owner(db, entry) == subject.participant:
            entry.subject = new
    for other in lookup.all_subjects(db):
        if other.is_set_aside and other.participant == subject.participant:
            other.name = f"{new}{SET_ASIDE}{other.id}"


def rename_subject(store: Store, name: str, to: str, reason: str) -> None:
    """Gives a subject another id. Their models stay as they are."""
    to = check_name(to)
    with store.write() as db:
        subject = lookup.get_subject(db, name)
        if to == name:
            raise InputError(f"That is the id that {name} has.")
        try:
            require_free_name(db, to, subject)
        except InputError as error:
            raise InputError(f"{error} If both are one person, move the sessions of {name} there.") from error
        stop_jobs_of(db, subject, new_name=to)
        with recording_decision(db, f"Renamed {name} to {to}", reason, [subject]):
            subject.name = to
            follow_new_name(db, subject, old=name)
            for session in subject.sessions:
                review_slips(db, session)
            refresh_states(subject)
