"""Renames a subject, and sets aside one who has no session left."""

from sqlalchemy import select, update

from voxelkeep.decisions.stopping import stop_jobs_of
from voxelkeep.errors import InputError
from voxelkeep.fields import check_name
from voxelkeep.sessions.slips import review_slips
from voxelkeep.sessions.states import refresh_states
from voxelkeep.store import lookup
from voxelkeep.store.database import Db, Store
from voxelkeep.store.journal import recording_decision
from voxelkeep.store.tables import SET_ASIDE, InboxRow, JobRow, SubjectRow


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
    """Lets all that was kept under a subject's `old` name follow them, so that erasing them finds it."""
    new = subject.plain_name
    subject.former_names = [name for name in dict.fromkeys([*subject.former_names, old]) if name != new]
    db.execute(update(JobRow).where(JobRow.subject == old).values(subject=new))
    for entry in db.scalars(select(InboxRow).where(InboxRow.subject == old)):
        entry.subject = new
    for other in lookup.all_subjects(db):
        if other.is_set_aside and other.plain_name == old:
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
        stop_jobs_of(db, subject)
        with recording_decision(db, f"Renamed {name} to {to}", reason, [subject]):
            subject.name = to
            follow_new_name(db, subject, old=name)
            for session in subject.sessions:
                review_slips(db, session)
            refresh_states(subject)
