"""Finds every row of a person who is to be erased: their own, and those that moving and undoing left elsewhere."""

from dataclasses import dataclass

from sqlalchemy import select

from voxelkeep.store import lookup
from voxelkeep.store.database import Db
from voxelkeep.store.tables import JobRow, SessionRow, SubjectRow


@dataclass(frozen=True)
class Person:
    """All rows that hold one person's data. There may be none, as when the inbox refused their first session."""

    name: str
    subjects: list[SubjectRow]  # the current one last
    strays: list[SessionRow]  # their sessions that were once another subject's
    former_names: list[str]  # that nobody has now
    reused_names: list[str]  # former ones that another subject has now

    @property
    def names(self) -> list[str]:
        """Their id, and the former ones that nobody has now."""
        return [self.name, *self.former_names]

    @property
    def subject_ids(self) -> set[int]:
        return {subject.id for subject in self.subjects}

    @property
    def sessions(self) -> list[SessionRow]:
        """Every row of a session that goes."""
        return [*(session for subject in self.subjects for session in subject.all_sessions), *self.strays]


def _fingerprints(session: SessionRow) -> set[str]:
    """Gives the hashes of a session's betas and of the first file that they came from."""
    return {session.betas_hash, *(digest for _, digest in session.imported["sources"][:1])}


def _strays(own: list[SubjectRow], others: list[SubjectRow]) -> list[SessionRow]:
    """Finds the rows that others have given up, and that are of the same scans, or of the same files."""
    theirs = [session for subject in own for session in subject.all_sessions if session.current or session.removed]
    scans = {session.scan for session in theirs}
    fingerprints = {each for session in theirs if session.current for each in _fingerprints(session)}
    strays = []
    for subject in others:
        still_claimed = {each for session in subject.sessions for each in _fingerprints(session)}
        for session in subject.all_sessions:
            is_copy = bool(_fingerprints(session) & (fingerprints - still_claimed))
            if not session.current and (session.scan in scans or is_copy):
                strays.append(session)
    return strays


def find_person(db: Db, name: str) -> Person:
    """Finds the rows of whoever has this id. A subject who was set aside with nothing but their sessions goes too."""
    everybody = lookup.all_subjects(db)
    own = [subject for subject in everybody if subject.plain_name == name]
    others = [subject for subject in everybody if subject not in own]
    strays = _strays(own, others)
    own += [subject for subject in others if set(subject.all_sessions) <= set(strays)]
    own.sort(key=lambda subject: not subject.is_set_aside)

    in_use = {subject.plain_name.casefold() for subject in everybody if subject not in own}
    names = [each for subject in own for each in (subject.plain_name, *subject.former_names)]
    former = [each for each in dict.fromkeys(names) if each != name]
    return Person(
        name=name,
        subjects=own,
        strays=[session for session in strays if session.subject not in own],
        former_names=[each for each in former if each.casefold() not in in_use],
        reused_names=[each for each in former if each.casefold() in in_use],
    )


def imports_of_strays(db: Db, person: Person) -> list[int]:
    """Lists the jobs that added the person's sessions under another subject. They name the files."""
    places = {(session.subject.plain_name, session.handover["number"]) for session in person.strays if session.handover}
    jobs = db.scalars(select(JobRow).where(JobRow.kind == "import", JobRow.state == "done"))
    return [job.id for job in jobs if (job.subject, job.arguments["handover"]["number"]) in places]
