"""All that deletes: pruning old weights, and removing a gallery or a subject."""

import re
import shutil
from pathlib import Path

from sqlalchemy import delete, select

from voxelkeep.errors import InputError
from voxelkeep.intake.files import some
from voxelkeep.states import OPEN_STATES
from voxelkeep.store import lookup
from voxelkeep.store.database import Db, Store, read_settings
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.inventory import job_with_nodes, sweep
from voxelkeep.store.places import OLD_FORMATS, REPORTS, cache_folder, report_name, subject_folder
from voxelkeep.store.tables import (
    ComparisonRow,
    EventRow,
    InboxRow,
    JobRow,
    ModelRow,
    SessionRow,
    SubjectRow,
    TrialRow,
    VersionRow,
)
from voxelkeep.views.jobs import is_alive


def _busy_job(db: Db, files: StudyFiles) -> JobRow | None:
    running = db.scalar(select(JobRow).where(JobRow.state == "running"))
    return running if running and is_alive(running) else job_with_nodes(db, files)


def require_idle(db: Db, files: StudyFiles) -> None:
    if busy := _busy_job(db, files):
        raise InputError(f"A job is running ({busy.title}). Wait for it to end, or cancel it.")


def _sweep_after_commit(store: Store) -> None:
    """Files go only once no row names them. If this is cut short, the next update finishes it."""
    with store.write() as db:
        if not _busy_job(db, store.files):
            sweep(db, store.files)


def prune(store: Store, keep: int, subject: str | None) -> int:
    if keep < 0:
        raise InputError(f"The number of versions to keep cannot be {keep}.")
    freed = 0
    with store.write() as db:
        require_idle(db, store.files)
        for row in [lookup.get_subject(db, subject)] if subject else lookup.subjects(db):
            for model in row.models:
                for version in model.versions[: max(0, len(model.versions) - keep)]:
                    if version.weights_path and version is not model.active:
                        path, version.weights_path = store.files.path(version.weights_path), None
                        freed += path.stat().st_size if path.exists() else 0
            lookup.record_event(db, f"Pruned the weights of all but the active and the {keep} newest versions", row)
    _sweep_after_commit(store)
    return freed


def remove_gallery(store: Store, name: str) -> None:
    with store.write() as db:
        require_idle(db, store.files)
        db.delete(lookup.get_gallery(db, name))
        lookup.record_event(db, f"Removed the gallery {name}")
    _sweep_after_commit(store)


def _loose_files(store: Store, db: Db, subject: SubjectRow) -> list[Path]:
    """What is theirs in the study's folder without being named in its database."""
    name, inbox = re.escape(subject.name), read_settings(db).inbox
    theirs = re.compile(rf"(?i:sub)-{name}(_(?i:ses)-.*)?")
    in_inbox = [path for path in store.locate(inbox).glob("*") if theirs.fullmatch(path.name)]
    if in_inbox and not store.holds(inbox):
        raise InputError(
            f"The inbox still has {some(in_inbox)}, which would be imported again. It lies outside the study, so "
            "delete or move those yourself first."
        )
    stem = re.escape(report_name(subject.name, None, "").removesuffix("summary"))
    reports = [
        path for path in store.files.path(REPORTS).glob("*") if re.match(rf"{stem}(summary|session-\d+)[._]", path.name)
    ]
    return [*in_inbox, *reports, *store.files.path(OLD_FORMATS).glob("*")]


def remove_subject(store: Store, name: str) -> None:
    with store.write() as db:
        require_idle(db, store.files)
        subject = lookup.get_subject(db, name)
        for path in _loose_files(store, db, subject):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
        # Finished jobs for every subject name this one among their results.
        for_everyone = JobRow.subject.is_(None) & JobRow.state.not_in(OPEN_STATES) & (JobRow.kind != "demo")
        jobs = select(JobRow.id).where((JobRow.subject == name) | for_everyone)
        for statement in (
            delete(InboxRow).where(InboxRow.job_id.in_(jobs)),
            delete(JobRow).where(JobRow.id.in_(jobs)),
            delete(EventRow).where(EventRow.subject_id == subject.id),
            delete(ComparisonRow).where(ComparisonRow.subject_id == subject.id),
            delete(VersionRow).where(VersionRow.model_id.in_([model.id for model in subject.models])),
            delete(ModelRow).where(ModelRow.subject_id == subject.id),
            delete(TrialRow).where(TrialRow.session_id.in_([session.id for session in subject.all_sessions])),
            delete(SessionRow).where(SessionRow.subject_id == subject.id),
            delete(SubjectRow).where(SubjectRow.id == subject.id),
        ):
            db.execute(statement)
        for job in db.scalars(select(JobRow).where(JobRow.subject.is_(None))):
            job.results, job.message = [], ""
        lookup.record_event(db, "Removed a subject")
    for folder in (subject_folder(subject.id), cache_folder(subject.id)):  # Whatever job has started meanwhile.
        if store.files.path(folder) == store.root / folder:  # Never through a link.
            shutil.rmtree(store.root / folder, ignore_errors=True)
    _sweep_after_commit(store)
    store.vacuum()
