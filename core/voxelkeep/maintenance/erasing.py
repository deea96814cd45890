"""Erases a participant.

A marker lists their files before their rows are deleted, and goes last. So a removal that is stopped before its commit
has changed nothing, and one that is stopped after it is finished by the next command.
"""

import json
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from sqlalchemy import delete, select
from sqlalchemy.exc import OperationalError

from voxelkeep.errors import VoxelkeepError, explain_failure
from voxelkeep.io.naming import subjects_in
from voxelkeep.jobs.client import Jobs
from voxelkeep.jobs.scheduling import busy_job, delete_unrecorded_if_idle, require_idle
from voxelkeep.maintenance.cleanup import removal_event, subject_reference, sweep, was_removed
from voxelkeep.maintenance.erasing_files import (
    Reach,
    forget_outputs,
    inbox_entries,
    remarks_on_what_is_left,
    sort_outputs,
)
from voxelkeep.maintenance.erasing_rows import (
    OwnPictures,
    Person,
    caches_to_clear,
    clear_journals,
    derived_versions,
    erase_borrowed,
    erase_decisions,
    erase_mentions,
    erase_pictures,
    find_own_pictures,
    find_person,
    imports_of_strays,
    mentioners,
    remarks_on_affected,
    remarks_on_pictures,
    rename_shared_pictures,
)
from voxelkeep.store import lookup
from voxelkeep.store.database import Db, Store
from voxelkeep.store.deleting import (
    delete_cached_targets,
    delete_handed_over,
    delete_output,
    delete_own_under,
    delete_recorded,
)
from voxelkeep.store.files import marker_name
from voxelkeep.store.inventory import stored_paths
from voxelkeep.store.layout import OLD_FORMATS, cache_folder, subject_folder
from voxelkeep.store.records import OPEN_STATES
from voxelkeep.store.tables import (
    ComparisonRow,
    EventRow,
    ImageRow,
    InboxRow,
    JobRow,
    ModelRow,
    SessionRow,
    SubjectRow,
    TrialRow,
    VersionRow,
    now,
)
from voxelkeep.study.quality import twins_of
from voxelkeep.study.updates import UpdateRequest, queue_update
from voxelkeep.text import some


@dataclass(frozen=True)
class _Remains:
    """What is to be deleted once the rows are gone. Paths are relative to the study."""

    recorded: list[str]
    reports: list[str]
    inbox: list[str]
    folders: list[str]  # of these, only Voxelkeep's own files go
    pictures: list[str]  # identities
    digests: dict[str, str] = field(default_factory=dict)  # of the reports. A marker of format 0002 has none


class Removal(NamedTuple):
    """What a removal has to tell, and the jobs that it has queued."""

    remarks: list[str]  # on what else went, and on what of the subject's may remain
    relearning: list[int]  # an update for each subject who had borrowed from them


def _delete_jobs(db: Db, person: Person) -> None:
    """Deletes the subject's jobs, and takes their name out of the jobs that were for everyone."""
    their_imports = imports_of_strays(db, person)
    for entry in db.scalars(select(InboxRow)).all():
        if lookup.inbox_owner(db, entry) in person.participants:
            their_imports.append(entry.job_id)
    for job in db.scalars(select(JobRow)).all():
        # Finished jobs for every subject name this one among their results.
        is_for_everyone = job.subject is None and job.state not in OPEN_STATES and job.kind != "demo"
        if person.owns(job) or is_for_everyone or job.id in their_imports:
            db.execute(delete(InboxRow).where(InboxRow.job_id == job.id))
            db.delete(job)
        elif job.subject is None or job.kind == "update":  # An update also relearns whoever borrowed from its subject.
            job.results = []
            job.message = ""


def _delete_rows(db: Db, subject: SubjectRow) -> None:
    """Deletes a subject's row, after all the rows that refer to it."""
    model_ids = [model.id for model in subject.models]
    session_ids = [session.id for session in subject.all_sessions]
    for statement in (
        delete(EventRow).where(EventRow.subject_id == subject.id),
        delete(ComparisonRow).where(ComparisonRow.subject_id == subject.id),
        delete(VersionRow).where(VersionRow.model_id.in_(model_ids)),
        delete(ModelRow).where(ModelRow.subject_id == subject.id),
        delete(TrialRow).where(TrialRow.session_id.in_(session_ids)),
        delete(SessionRow).where(SessionRow.subject_id == subject.id),
        delete(SubjectRow).where(SubjectRow.id == subject.id),
    ):
        db.execute(statement)


def _delete_strays(db: Db, person: Person) -> None:
    """Deletes the person's sessions under other subjects, and the comparisons that may have used them."""
    for session in person.strays:
        may_have_used_it = (ComparisonRow.subject_id == session.subject_id) & (ComparisonRow.created > session.added)
        db.execute(delete(ComparisonRow).where(may_have_used_it))
        db.execute(delete(TrialRow).where(TrialRow.session_id == session.id))
        db.execute(delete(SessionRow).where(SessionRow.id == session.id))


def _erase_from_database(
    db: Db, store: Store, person: Person, derived: dict[ModelRow, list[VersionRow]], pictures: list[ImageRow]
) -> list[str]:
    """Deletes the rows. Returns the files that no row names any more."""
    named_before = stored_paths(db)
    borrowers = {model.subject for model in derived}
    _delete_jobs(db, person)
    erase_decisions(db, person)
    forget_outputs(db, person)
    for borrower in borrowers:
        erase_borrowed(db, borrower, derived)
    if person.subjects:
        rename_shared_pictures(db, person)
    _delete_strays(db, person)
    for subject in person.subjects:
        _delete_rows(db, subject)
    erase_pictures(db, store.files, pictures)
    clear_journals(db, {borrower.id for borrower in borrowers})
    db.flush()
    db.expire_all()
    erase_mentions(db, person)
    db.flush()
    db.expire_all()
    return sorted(named_before - stored_paths(db))


def _delete_remains(store: Store, reference: str) -> None:
    """Deletes what a removal's marker lists, and then the marker. If it was not committed, only the marker goes."""
    files = store.files
    marker = files.markers.path("removal", reference)
    with store.write() as db:
        if not marker.exists():  # Another command was quicker.
            return
        if not was_removed(db, reference):
            files.markers.drop("removal", reference)
            return

        remains = _Remains(**json.loads(marker.read_bytes()))
        for relative in set(remains.recorded) - stored_paths(db):
            delete_recorded(files, relative)
        for relative in remains.reports:
            delete_output(files, relative, remains.digests.get(relative))
        for folder in remains.folders:
            delete_own_under(files, folder)
        delete_cached_targets(remains.pictures)
        for relative in remains.inbox:
            delete_handed_over(files, relative)
    store.vacuum()
    files.markers.drop("removal", reference)


def finish_removal(store: Store, reference: str) -> None:
    """Deletes the files that a removal's marker lists, if the removal was committed."""
    try:
        _delete_remains(store, reference)
        delete_unrecorded_if_idle(store)
    except (OSError, OperationalError) as error:
        cause = explain_failure(error)
        raise VoxelkeepError(
            "erasure_unfinished",
            "The removed subject is out of the study, but erasing their files is not finished. Each command tries "
            f"again, and the inbox waits until then. {cause.message}",
            *cause.fixes,
        ) from error


def _has_traces(db: Db, name: str, inbox: list[str], pictures: list[ImageRow]) -> bool:
    """Says whether the study holds anything of someone with no session in it, as when the inbox refused their first."""
    if any(subject.name.casefold() == name.casefold() for subject in lookup.subjects(db)):
        return False
    is_for_someone_new = JobRow.participant.is_(None) & (JobRow.subject.collate("NOCASE") == name)
    job = db.scalar(select(JobRow.id).where(is_for_someone_new))
    if inbox or job:
        return True
    return any(name.casefold() in subjects_in(image.name) for image in pictures)


def _reference(db: Db, subject_id: int | None) -> str:
    """Gives the reference under which the history records this removal."""
    first_event = select(EventRow.time).where(EventRow.subject_id == subject_id).order_by(EventRow.id)
    time = db.scalar(first_event) if subject_id else None
    return subject_reference(time or now())


def _folders_to_clear(db: Db, own_folders: list[str], pictures: list[ImageRow]) -> list[str]:
    """Lists the subject's own folders, and the others in which Voxelkeep's files may hold something of theirs."""
    folders = [*own_folders, OLD_FORMATS]
    if pictures:  # What a search found is kept by the pictures' names.
        folders += [f"{cache_folder(other.id)}/searches" for other in lookup.all_subjects(db)]
    return folders


def _remarks_on_copies(db: Db, subject: SubjectRow) -> list[str]:
    """Names the other subjects' sessions that have the same betas as one of this subject's."""
    twins = [twin for session in subject.sessions for twin in twins_of(db, session) if twin.subject is not subject]
    if not twins:
        return []
    names = some(f"session {twin.number} of {twin.subject.name}" for twin in twins)
    return [f"The study still has some of the same betas, as {names}. Check whose they are."]


def _write_marker(store: Store, reference: str, remains: _Remains) -> None:
    with store.files.replacing(marker_name("removal", reference)) as temporary:
        temporary.write_bytes(json.dumps(asdict(remains)).encode())


def _survey(db: Db, store: Store, name: str) -> tuple[Person, OwnPictures, list[str]]:
    """Finds a person, their own pictures and their inbox folders, or refuses to erase them."""
    person = find_person(db, name)
    pictures = find_own_pictures(db, person)
    inbox = inbox_entries(db, store, person)
    if not person.subjects and not _has_traces(db, name, inbox, pictures.to_erase):
        raise lookup.no_such_subject(db, name)
    return person, pictures, inbox


def _stop_jobs(store: Store, jobs: Jobs, name: str) -> list[str]:
    """Cancels the person's jobs, and any running update of everyone, and waits until no job runs. Returns remarks.

    It refuses, before it cancels anything, if they cannot be erased or someone else's job is running.
    """
    remarks: list[str] = []
    has_begun = False
    while True:
        with store.read() as db:
            busy = busy_job(db, store.files)
            if busy is None:
                return remarks
            person, _, _ = _survey(db, store, name)
            updates_everyone = busy.updates_everyone
            if not (has_begun or updates_everyone or person.owns(busy)):
                return remarks
            open_jobs = db.scalars(select(JobRow).where(JobRow.state.in_(OPEN_STATES)).order_by(JobRow.id.desc()))
            to_cancel = [job.id for job in open_jobs if person.owns(job) or (job is busy and updates_everyone)]
            running = busy.id
        if updates_everyone:
            remarks = ["An update of every subject was cancelled. Its finished steps are kept, so update again."]
        for job in to_cancel:
            jobs.cancel(job)
        jobs.follow(running)
        has_begun = True


def remove_subject(store: Store, jobs: Jobs, name: str) -> Removal:
    """Erases a subject, and all that others' models derived from them."""
    remarks = _stop_jobs(store, jobs, name)
    with store.write() as db:
        require_idle(db, store.files)
        person, pictures, inbox = _survey(db, store, name)
        derived = derived_versions(db, person)
        borrowers = {model.subject for model in derived}
        holders = {session.subject for session in person.strays}  # They once had a session of the person's.
        affected = sorted(borrowers | holders, key=lambda subject: subject.name)
        reach = Reach(
            participants=person.participants,
            borrowers={subject.participant for subject in borrowers},
            holders={subject.participant for subject in holders},
            mentioners=mentioners(db, person),
            test_images={image.id for image in pictures.to_erase if image.split == "test"},
        )
        outputs = sort_outputs(db, store, reach)

        remarks += remarks_on_affected(affected)
        if person.has_namesake:
            remarks.append(
                f"An earlier subject also had the id {name}, and their removed sessions are still kept. If that was "
                f"the same person, erase {name} once more."
            )
        if inbox:
            remarks.append(f"Erased from the inbox: {some(inbox, 20)}.")
        for subject in person.subjects:
            remarks += _remarks_on_copies(db, subject)
        remarks += remarks_on_pictures(db, store.files, pictures)
        remarks += outputs.remarks()
        sweep(db, store.files)

        own_folders = [folder(each) for each in sorted(person.subject_ids) for folder in (subject_folder, cache_folder)]
        folders = _folders_to_clear(db, own_folders, pictures.to_erase) + caches_to_clear(db, person)
        identities = [image.identity for image in pictures.to_erase]
        reference = _reference(db, person.subjects[-1].id if person.subjects else None)

        recorded = _erase_from_database(db, store, person, derived, pictures.to_erase)
        lookup.record_event(db, removal_event(reference))
        in_study = [subject.name for subject in affected if not subject.is_set_aside]
        relearning = [queue_update(db, UpdateRequest(subject=subject)) for subject in in_study]
        remains = _Remains(
            recorded=recorded,
            reports=list(outputs.to_erase),
            digests=outputs.to_erase,
            inbox=inbox,
            folders=folders,
            pictures=identities,
        )
        _write_marker(store, reference, remains)

    finish_removal(store, reference)
    return Removal(remarks + remarks_on_what_is_left(store, person.names, own_folders, outputs), relearning)
