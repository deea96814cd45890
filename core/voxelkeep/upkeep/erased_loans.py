"""Erases what other subjects' models derived from a participant who is removed, and has it learned again."""

from math import inf

from sqlalchemy import select

from voxelkeep.intake.files import some
from voxelkeep.jobs import queue
from voxelkeep.models.donors import donors_of
from voxelkeep.records import Check, Flag
from voxelkeep.sessions.doubts import accepted_flags
from voxelkeep.sessions.states import outdate, refresh_states
from voxelkeep.store import lookup
from voxelkeep.store.database import Db
from voxelkeep.store.places import cache_folder
from voxelkeep.store.tables import JobRow, ModelRow, SessionRow, SubjectRow, VersionRow
from voxelkeep.upkeep.erased_person import Person

_JOBS_ON_A_VERSION = ("rank", "inspect", "measure", "embed")


def _first_lending_versions(person: Person) -> dict[int, int]:
    """Gives, by subject id, the number of the first version of `linear` that holds something of the person's."""
    first = dict.fromkeys(person.subject_ids, 1)
    stray_ids = {session.id for session in person.strays}
    for holder in {session.subject for session in person.strays}:
        numbers = [version.number for version in holder.models[0].versions if stray_ids & set(version.sessions)]
        if numbers:
            first[holder.id] = numbers[0]
    return first


def derived_versions(db: Db, person: Person) -> dict[ModelRow, list[VersionRow]]:
    """Finds each other model's first version that learned or borrowed from the person, and all later ones."""
    first_lending = _first_lending_versions(person)
    stray_ids = {session.id for session in person.strays}
    others = [subject for subject in lookup.all_subjects(db) if subject not in person.subjects]
    derived = {}
    for model in (model for subject in others for model in subject.models):
        for place, version in enumerate(model.versions):
            borrowed = any(donor.version >= first_lending.get(donor.subject_id, inf) for donor in donors_of(version))
            if borrowed or stray_ids & set(version.sessions):
                derived[model] = model.versions[place:]
                break
    return derived


def caches_to_clear(db: Db, person: Person) -> list[str]:
    """Lists the other subjects' caches, if the person ever could lend. An update that was stopped may have borrowed."""
    versions = [version for subject in person.subjects for version in subject.models[0].versions]
    if not person.strays and not any(version.record["encoding_model"] for version in versions):
        return []
    return [cache_folder(subject.id) for subject in lookup.all_subjects(db) if subject not in person.subjects]


def _without_figures(flag: Flag) -> Flag:
    message = f"A model that has since been erased raised this doubt: {flag.code.replace('_', ' ')}."
    return flag.model_copy(update={"message": message})


def _forget_check(session: SessionRow, check: Check) -> None:
    """Erases a check by an erased version. Only its doubt stays, since an operator's decision rests on it."""
    flags = [_without_figures(flag) for flag in check.flags]
    emptied = check.model_copy(update={"two_way": None, "strength": 0.0, "flags": flags})
    session.check = emptied.model_dump(mode="json") if flags else None
    codes = {flag.code for flag in flags}
    accepted = [_without_figures(flag) if flag.code in codes else flag for flag in accepted_flags(session)]
    session.accepted_flags = [flag.model_dump() for flag in accepted]


def _erase_versions(db: Db, model: ModelRow, versions: list[VersionRow]) -> None:
    """Deletes a model's last versions, and what they found when they checked sessions."""
    outdate(model, versions)

    first_number = versions[0].number
    for session in model.subject.all_sessions:
        check = session.check
        if check and check["model"] == model.name and check["version"] >= first_number:
            _forget_check(session, Check(**check))
        session.earlier_flags = [_without_figures(Flag(**flag)).model_dump() for flag in session.earlier_flags]
    for version in versions:
        db.delete(version)
    db.flush()
    db.expire(model, ["versions"])
    lookup.record_event(
        db, f"Erased {model.name} from version {first_number} on, as it held erased data", model.subject
    )


def erase_borrowed(db: Db, borrower: SubjectRow, derived: dict[ModelRow, list[VersionRow]]) -> None:
    """Takes each of a subject's models back to before its `derived` versions."""
    for model in borrower.models:
        if model in derived:
            _erase_versions(db, model, derived[model])
    refresh_states(borrower)

    version_ids = {version.id for model in borrower.models for version in model.versions}
    for job in db.scalars(select(JobRow).where(JobRow.participant == borrower.participant, JobRow.kind != "compare")):
        if job.kind in _JOBS_ON_A_VERSION and job.arguments["version"] not in version_ids:
            queue.cancel(db, job.id)
        job.results = []
        job.curve = []


def remarks_on_affected(affected: list[SubjectRow]) -> list[str]:
    """Says whose versions were erased too."""
    if not affected:
        return []
    names = some(dict.fromkeys(subject.plain_name for subject in affected), 50)
    return [
        f"The models of {names} had borrowed from them, or had one of their sessions. Those versions are erased, "
        "and are learned again. What you saved of them outside reports/ is yours to clear."
    ]
