"""Finds every row of a person who is to be erased: their own, and those that moving and undoing left elsewhere."""

import re
from dataclasses import dataclass

from sqlalchemy import select

from voxelkeep.store import lookup
from voxelkeep.store.database import Db
from voxelkeep.store.tables import JobRow, SessionRow, SubjectRow

_ERASED_NAME = "(erased)"


@dataclass(frozen=True)
class Person:
    """All rows that hold one person's data. There may be none, as when the inbox refused their first session."""

    name: str
    subjects: list[SubjectRow]  # the current one last
    strays: list[SessionRow]  # their sessions that were once another subject's
    unclear_names: list[str]  # their former ids, and their present one if someone else has had it
    names: list[str]  # their id and their former ones, as far as nobody else has ever had them
    has_namesake: bool  # Someone who has no session left, and is not erased, had the same id.

    @property
    def subject_ids(self) -> set[int]:
        return {subject.id for subject in self.subjects}

    @property
    def participants(self) -> set[int]:
        """Their participant id, and that of any subject whom a slip made of nothing but their sessions."""
        return {subject.participant for subject in self.subjects}

    @property
    def sessions(self) -> list[SessionRow]:
        """Every row of a session that goes."""
        return [*(session for subject in self.subjects for session in subject.all_sessions), *self.strays]

    def owns(self, job: JobRow) -> bool:
        """Says whether a job is theirs. Only one that was queued for someone new is known by its name."""
        if job.participant is not None:
            return job.participant in self.participants
        return job.subject is not None and job.subject.casefold() in map(str.casefold, (self.name, *self.names))


def without_names(text: str, person: Person) -> str:
    """Takes a person's ids out of a text. One that could be a number or a short word counts only after "sub-"."""
    for name in person.names:
        is_distinctive = len(name) > 2 if name.isalpha() else not name.isdigit()
        prefix = "" if is_distinctive else "(sub-|subject |participant )"
        pattern = rf"(?<![^\W_]){prefix}{re.escape(name)}(?![^\W_])"
        text = re.sub(pattern, _ERASED_NAME, text, flags=re.IGNORECASE)
    return text


def _fingerprints(session: SessionRow) -> set[str]:
    """Gives the hashes of a session's betas and of the first file that they came from."""
    return {session.betas_hash, *(digest for _, digest in session.imported["sources"][:1])}


def _strays(own: list[SubjectRow], others: list[SubjectRow]) -> list[SessionRow]:
    """Finds the rows that others have given up, and that are of the same scans, or of the same files."""
    theirs = [session for subject in own for session in subject.all_sessions if session.current or session.removed]
    scans = {session.scan for session in theirs}
    fingerprints = {each for session in theirs if session.current for each in _fingerprints(session)}
    still_claimed = {each for subject in others for session in subject.sessions for each in _fingerprints(session)}
    strays = []
    for subject in others:
        for session in subject.all_sessions:
            is_copy = bool(_fingerprints(session) & (fingerprints - still_claimed))
            if not session.current and (session.scan in scans or is_copy):
                strays.append(session)
    return strays


def _all_names(subjects: list[SubjectRow]) -> list[str]:
    return list(dict.fromkeys(name for subject in subjects for name in (subject.plain_name, *subject.former_names)))


def find_person(db: Db, name: str) -> Person:
    """Finds the rows of the subject who has this id or, if none has, of the last one who was set aside with it.

    A subject who was set aside with nothing but that person's sessions goes too.
    """
    everybody = lookup.all_subjects(db)
    named = [subject for subject in everybody if subject.plain_name == name]
    meant = max(named, key=lambda subject: (not subject.is_set_aside, subject.id), default=None)
    own = [subject for subject in everybody if meant and subject.participant == meant.participant]
    others = [subject for subject in everybody if subject not in own]
    strays = _strays(own, others)
    with_sessions_of_their_own = {each.participant for each in others if not set(each.all_sessions) <= set(strays)}
    own += [subject for subject in others if subject.participant not in with_sessions_of_their_own]
    own.sort(key=lambda subject: not subject.is_set_aside)

    others = [subject for subject in others if subject not in own]
    ever_used = {each.casefold() for each in _all_names(others)}
    names = _all_names(own) or [name]
    return Person(
        name=name,
        subjects=own,
        strays=[session for session in strays if session.subject not in own],
        unclear_names=[each for each in names if each != name or each.casefold() in ever_used],
        names=[each for each in names if each.casefold() not in ever_used],
        has_namesake=any(subject.plain_name == name for subject in others),
    )


def imports_of_strays(db: Db, person: Person) -> list[int]:
    """Lists the jobs that added the person's sessions under another subject. They name the files."""
    places = {
        (session.subject.participant, session.handover["number"]) for session in person.strays if session.handover
    }
    jobs = db.scalars(select(JobRow).where(JobRow.kind == "import", JobRow.state == "done"))
    return [job.id for job in jobs if (job.participant, job.arguments["handover"]["number"]) in places]
