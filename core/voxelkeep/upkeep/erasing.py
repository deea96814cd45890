"""Erases a participant.

A marker lists their files before their rows are deleted, and goes last. So a removal that is stopped before its commit
has changed nothing, and one that is stopped after it is finished by the next command.
"""

import json
from dataclasses import asdict, dataclass
from typing import NamedTuple

from sqlalchemy import delete, select
from sqlalchemy.exc import OperationalError

from voxelkeep.errors import VoxelkeepError, explain_failure
from voxelkeep.intake.files import some
from voxelkeep.intake.subject_names import subjects_in
from voxelkeep.jobs.idle import delete_unrecorded_if_idle, require_idle
from voxelkeep.models.requests import UpdateRequest, queue_update
from voxelkeep.sessions.slips import twins_of
from voxelkeep.states import OPEN_STATES
from voxelkeep.store import lookup
from voxelkeep.store.database import Db, Store
from voxelkeep.store.deleting import (
    delete_cached_targets,
    delete_handed_over,
    delete_if_own,
    delete_own_under,
    delete_recorded,
)
from voxelkeep.store.inventory import stored_paths
from voxelkeep.store.markers import marker_name
from voxelkeep.store.places import OLD_FORMATS, cache_folder, subject_folder
from voxelkeep.store.tables import (
    ComparisonRow,
    EventRow,
    ImageRow,
    InboxRow,
    JobRow,
    ModelRow,
    SessionRow,
    SubjectRow,
    ThumbnailRow,
    TrialRow,
    VersionRow,
    now,
)
from voxelkeep.upkeep import erased_loans, erased_pictures
from voxelkeep.upkeep.erased_decisions import clear_journals, erase_decisions
from voxelkeep.upkeep.erased_inbox import inbox_entries
from voxelkeep.upkeep.erased_person import Person, find_person, imports_of_strays
from voxelkeep.upkeep.erased_remarks import remarks_on_reports, remarks_on_what_is_left
from voxelkeep.upkeep.erased_reports import Outputs, sort_outputs
from voxelkeep.upkeep.removals import removal_event, subject_reference, was_removed
from voxelkeep.upkeep.sweeping import sweep


@dataclass(frozen=True)
class _Remains:
    """What is to be deleted once the rows are gone. Paths are relative to the study."""

    recorded: list[str]
    reports: list[str]
    inbox: list[str]
    folders: list[str]  # of these, only Voxelkeep's own files go
    pictures: list[str]  # identities


class Removal(NamedTuple):
    """What a removal has to tell, and the jobs that it has queued."""

    remarks: list[str]  # on what else went, and on what of the subject's may remain
    relearning: list[int]  # an update for each subject who had borrowed from them


def _delete_jobs(db: Db, person: Person) -> None:
    """Deletes the subject's jobs, and takes their name out of the jobs that were for everyone."""
    # Finished jobs for every subject name this one among their results.
    for_everyone = JobRow.subject.is_(None) & JobRow.state.not_in(OPEN_STATES) & (JobRow.kind != "demo")
    is_theirs = JobRow.subject.collate("NOCASE").in_(person.names)
    jobs = select(JobRow.id).where(is_theirs | for_everyone | JobRow.id.in_(imports_of_strays(db, person)))
    db.execute(delete(InboxRow).where(InboxRow.job_id.in_(jobs)))
    db.execute(delete(JobRow).where(JobRow.id.in_(jobs)))
    for job in db.scalars(select(JobRow).where(JobRow.subject.is_(None))):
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


def _test_thumbnails(db: Db, pictures: list[ImageRow]) -> list[bytes]:
    """Gives the test images' thumbnails. Only those turn up among what another subject's model retrieves."""
    return [db.get_one(ThumbnailRow, image.id).jpeg for image in pictures if image.split == "test"]


def _erase_from_database(
    db: Db, store: Store, person: Person, derived: dict[ModelRow, list[VersionRow]], pictures: list[ImageRow]
) -> list[str]:
    """Deletes the rows. Returns the files that no row names any more."""
    named_before = stored_paths(db)
    borrowers = {model.subject for model in derived}
    _delete_jobs(db, person)
    erase_decisions(db, person)
    for borrower in borrowers:
        erased_loans.erase_borrowed(db, borrower, derived)
    if person.subjects:
        erased_pictures.rename_shared_pictures(db, person)
    _delete_strays(db, person)
    for subject in person.subjects:
        _delete_rows(db, subject)
    erased_pictures.erase_pictures(db, store.files, pictures)
    clear_journals(db, {borrower.id for borrower in borrowers})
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
            delete_if_own(files, relative)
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
        raise VoxelkeepError(
            "The removed subject is out of the study, but erasing their files is not finished. Each command tries "
            f"again, and the inbox waits until then. {explain_failure(error)}"
        ) from error


def _has_traces(db: Db, name: str, inbox: list[str], pictures: list[ImageRow]) -> bool:
    """Says whether the study holds anything of someone with no session in it, as when the inbox refused their first."""
    if any(subject.name.casefold() == name.casefold() for subject in lookup.subjects(db)):
        return False
    job = db.scalar(select(JobRow.id).where(JobRow.subject.collate("NOCASE") == name))
    if inbox or job:
        return True
    return any(name.casefold() in subjects_in(image.name) for image in pictures)


def _reference(db: Db, subject_id: int | None) -> str:
    """Gives the reference under which the history records this removal."""
    first_event = select(EventRow.time).where(EventRow.subject_id == subject_id).order_by(EventRow.id)
    time = db.scalar(first_event) if subject_id else None
    return subject_reference(time or now())


def _outputs_on(store: Store, person: Person, thumbnails: list[bytes]) -> Outputs:
    """Sorts the reports and exports, with those under the person's former names as theirs."""
    outputs = sort_outputs(store.files, person.name, thumbnails)
    for name in person.former_names:
        earlier = sort_outputs(store.files, name, thumbnails=())
        outputs.theirs.extend(earlier.theirs)
        outputs.perhaps_theirs.extend(earlier.perhaps_theirs)
    for name in person.reused_names:  # A report does not say which of the two it is on.
        outputs.perhaps_theirs.extend(sort_outputs(store.files, name, thumbnails=()).theirs)
    return outputs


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


def remove_subject(store: Store, name: str) -> Removal:
    """Erases a subject, and all that others' models derived from them."""
    with store.write() as db:
        require_idle(db, store.files)
        person = find_person(db, name)
        names = person.names
        pictures = erased_pictures.find_own_pictures(db, person)
        inbox = inbox_entries(db, store, person)
        if not person.subjects and not _has_traces(db, name, inbox, pictures.to_erase):
            raise lookup.no_such_subject(db, name)
        outputs = _outputs_on(store, person, _test_thumbnails(db, pictures.to_erase))
        derived = erased_loans.derived_versions(db, person)
        borrowers = {model.subject for model in derived}
        holders = {session.subject for session in person.strays}  # They once had a session of the person's.
        affected = sorted(borrowers | holders, key=lambda subject: subject.name)
        reports_on_affected = erased_loans.reports_on(store.files, affected, holders)

        remarks = erased_loans.remarks_on_affected(affected, reports_on_affected)
        if inbox:
            remarks.append(f"Erased from the inbox: {some(inbox, 20)}.")
        for subject in person.subjects:
            remarks += _remarks_on_copies(db, subject)
        remarks += erased_pictures.remarks_on_pictures(db, store.files, pictures)
        remarks += remarks_on_reports(outputs, pictures.to_erase)
        sweep(db, store.files)

        own_folders = [folder(each) for each in sorted(person.subject_ids) for folder in (subject_folder, cache_folder)]
        folders = _folders_to_clear(db, own_folders, pictures.to_erase) + erased_loans.caches_to_clear(db, person)
        identities = [image.identity for image in pictures.to_erase]
        reference = _reference(db, person.subjects[-1].id if person.subjects else None)

        recorded = _erase_from_database(db, store, person, derived, pictures.to_erase)
        lookup.record_event(db, removal_event(reference))
        in_study = [subject.name for subject in affected if not subject.is_set_aside]
        relearning = [queue_update(db, UpdateRequest(subject=subject)) for subject in in_study]
        remains = _Remains(
            recorded=recorded,
            reports=outputs.theirs + outputs.showing_their_pictures + reports_on_affected,
            inbox=inbox,
            folders=folders,
            pictures=identities,
        )
        _write_marker(store, reference, remains)

    finish_removal(store, reference)
    return Removal(remarks + remarks_on_what_is_left(store, names, own_folders, outputs), relearning)
