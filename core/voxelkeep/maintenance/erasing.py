"""Erases a participant. `erasing_rows.py` handles the database, and `erasing_files.py` the inbox and the outputs.

A marker that lists their files is written before the deletion of their rows is committed, and is deleted last. So an
erasure that is interrupted before its commit has changed nothing, and after its commit the next command finishes it.
"""

import json
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from voxelkeep.errors import VoxelkeepError, explain_failure
from voxelkeep.io.naming import subjects_in
from voxelkeep.jobs.client import Jobs
from voxelkeep.jobs.scheduling import busy_job, delete_unrecorded_if_idle, require_idle
from voxelkeep.maintenance import erasing_rows
from voxelkeep.maintenance.cleanup import removal_event, subject_reference, sweep, was_removed
from voxelkeep.maintenance.erasing_files import ErasureScope, inbox_entries, remarks_on_what_is_left, sort_outputs
from voxelkeep.maintenance.erasing_rows import OwnImages, Person
from voxelkeep.store import deleting, lookup
from voxelkeep.store.database import Db, Store
from voxelkeep.store.files import marker_name
from voxelkeep.store.inventory import stored_paths
from voxelkeep.store.layout import OLD_FORMATS, cache_folder, subject_folder
from voxelkeep.store.records import OPEN_STATES
from voxelkeep.store.tables import EventRow, ImageRow, JobRow, SubjectRow, now
from voxelkeep.study.mixups import duplicates_of
from voxelkeep.study.updates import UpdateRequest, queue_update
from voxelkeep.text import some


@dataclass(frozen=True)
class _FilesToDelete:
    """What a removal's marker lists, under these keys. Paths are relative to the study."""

    recorded: list[str]
    reports: list[str]
    inbox: list[str]
    folders: list[str]  # In these, only Voxelkeep's own files are deleted.
    pictures: list[str]  # the identities of the images whose cached targets are deleted
    digests: dict[str, str] = field(default_factory=dict)  # of the reports. A marker of format 0002 has none.


class Removal(NamedTuple):
    """The outcome of erasing a participant."""

    remarks: list[str]  # on what else was erased, and on what may remain
    relearning: list[int]  # the id of an update job for each subject whose models had used their data


def _delete_listed_files(store: Store, reference: str) -> None:
    """Deletes what a removal's marker lists, and then the marker. If it was not committed, only the marker goes."""
    files = store.files
    marker = files.markers.path("removal", reference)
    with store.write() as db:
        if not marker.exists():  # Another command was quicker.
            return
        if not was_removed(db, reference):
            files.markers.drop("removal", reference)
            return

        listed = _FilesToDelete(**json.loads(marker.read_bytes()))
        for relative in set(listed.recorded) - stored_paths(db):
            deleting.delete_recorded(files, relative)
        for relative in listed.reports:
            deleting.delete_output(files, relative, listed.digests.get(relative))
        for folder in listed.folders:
            deleting.delete_own_under(files, folder)
        deleting.delete_cached_targets(listed.pictures)
        for relative in listed.inbox:
            deleting.delete_from_inbox(files, relative)
    store.vacuum()
    files.markers.drop("removal", reference)


def finish_removal(store: Store, reference: str) -> None:
    """Deletes the files that a removal's marker lists, if the removal was committed."""
    try:
        _delete_listed_files(store, reference)
        delete_unrecorded_if_idle(store)
    except (OSError, OperationalError) as error:
        cause = explain_failure(error)
        raise VoxelkeepError(
            "erasure_unfinished",
            "The subject was removed from the study, but some of the subject's files are not erased yet. Voxelkeep "
            f"tries again with each command, and the inbox is paused until then. {cause.message}",
            *cause.fixes,
        ) from error


def _has_traces(db: Db, name: str, inbox: list[str], images: list[ImageRow]) -> bool:
    """Says whether the study holds anything of someone who has no session, as when the inbox refused their first."""
    if any(subject.name.casefold() == name.casefold() for subject in lookup.subjects(db)):
        return False
    is_for_someone_new = JobRow.participant.is_(None) & (JobRow.subject.collate("NOCASE") == name)
    job = db.scalar(select(JobRow.id).where(is_for_someone_new))
    if inbox or job:
        return True
    return any(name.casefold() in subjects_in(image.name) for image in images)


def _reference(db: Db, subject_id: int | None) -> str:
    """Returns the reference under which the history records this removal."""
    first_event = select(EventRow.time).where(EventRow.subject_id == subject_id).order_by(EventRow.id)
    time = db.scalar(first_event) if subject_id else None
    return subject_reference(time or now())


def _remarks_on_copies(db: Db, subject: SubjectRow) -> list[str]:
    """Names the other subjects' sessions that have the same betas as one of this subject's."""
    twins = [twin for session in subject.sessions for twin in duplicates_of(db, session) if twin.subject is not subject]
    if not twins:
        return []
    names = some(f"session {twin.number} of {twin.subject.name}" for twin in twins)
    return [f"The study still has some of the same betas, as {names}. Check which subject they belong to."]


def _find_what_to_erase(db: Db, store: Store, name: str) -> tuple[Person, OwnImages, list[str]]:
    """Finds a person, the images that only they saw, and their inbox folders. It refuses if they cannot be erased."""
    person = erasing_rows.find_person(db, name)
    images = erasing_rows.find_own_images(db, person)
    inbox = inbox_entries(db, store, person)
    if not person.subjects and not _has_traces(db, name, inbox, images.to_erase):
        raise lookup.no_such_subject(db, name)
    return person, images, inbox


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
            person, _, _ = _find_what_to_erase(db, store, name)
            updates_everyone = busy.updates_everyone
            if not (has_begun or updates_everyone or person.owns(busy)):
                return remarks
            open_jobs = db.scalars(select(JobRow).where(JobRow.state.in_(OPEN_STATES)).order_by(JobRow.id.desc()))
            to_cancel = [job.id for job in open_jobs if person.owns(job) or (job is busy and updates_everyone)]
            running = busy.id
        if updates_everyone:
            remarks = [
                "An update of all subjects was cancelled. Its finished steps are kept. Run the update again to "
                "continue."
            ]
        for job in to_cancel:
            jobs.cancel(job)
        jobs.follow(running)
        has_begun = True


def remove_subject(store: Store, jobs: Jobs, name: str) -> Removal:
    """Erases a subject, and everything that other subjects' models derived from their data."""
    remarks = _stop_jobs(store, jobs, name)
    with store.write() as db:
        require_idle(db, store.files)
        person, images, inbox = _find_what_to_erase(db, store, name)
        derived = erasing_rows.derived_versions(db, person)
        borrowers = {model.subject for model in derived}
        holders = {session.subject for session in person.misfiled}  # A session was once misfiled under them.
        affected = sorted(borrowers | holders, key=lambda subject: subject.name)
        scope = ErasureScope(
            participants=person.participants,
            borrowers={subject.participant for subject in borrowers},
            holders={subject.participant for subject in holders},
            mentioners=erasing_rows.mentioners(db, person),
            test_images={image.id for image in images.to_erase if image.split == "test"},
        )
        outputs = sort_outputs(db, store, scope)

        if affected:
            names = some(dict.fromkeys(subject.plain_name for subject in affected), 50)
            remarks.append(
                f"The models of {names} had borrowed from this subject, or were trained on one of this subject's "
                "sessions. Those versions were erased, and will be trained again. If you saved anything from those "
                "versions outside reports/, delete it yourself."
            )
        if person.has_namesake:
            remarks.append(
                f"An earlier subject also had the id {name}, and that subject's removed sessions are still stored. If "
                f"that was the same person, erase {name} once more."
            )
        if inbox:
            remarks.append(f"Erased from the inbox: {some(inbox, 20)}.")
        for subject in person.subjects:
            remarks += _remarks_on_copies(db, subject)
        remarks += erasing_rows.remarks_on_images(db, store.files, images)
        remarks += outputs.remarks()
        sweep(db, store.files)

        own_folders = [folder(each) for each in sorted(person.subject_ids) for folder in (subject_folder, cache_folder)]
        folders = [*own_folders, OLD_FORMATS]
        if images.to_erase:  # Cached search results contain the images' names.
            folders += [f"{cache_folder(other.id)}/searches" for other in lookup.all_subjects(db)]
        folders += erasing_rows.caches_to_clear(db, person)
        identities = [image.identity for image in images.to_erase]
        reference = _reference(db, person.subjects[-1].id if person.subjects else None)

        recorded = erasing_rows.erase(db, store.files, person, derived, images.to_erase)
        lookup.record_event(db, removal_event(reference))
        in_study = [subject.name for subject in affected if not subject.is_set_aside]
        relearning = [queue_update(db, UpdateRequest(subject=subject)) for subject in in_study]
        listed = _FilesToDelete(recorded, list(outputs.to_erase), inbox, folders, identities, digests=outputs.to_erase)
        with store.files.replacing(marker_name("removal", reference)) as temporary:
            temporary.write_bytes(json.dumps(asdict(listed)).encode())

    finish_removal(store, reference)
    return Removal(remarks + remarks_on_what_is_left(store, person.names, own_folders, outputs), relearning)
