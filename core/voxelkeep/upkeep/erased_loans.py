"""Erases what other subjects' models derived from a participant who is removed, and has it learned again."""

from pathlib import PurePosixPath

from sqlalchemy import select

from voxelkeep.intake.files import some
from voxelkeep.jobs import queue
from voxelkeep.models.donors import borrowed_from
from voxelkeep.records import Check, Flag
from voxelkeep.sessions.doubts import accepted_flags
from voxelkeep.sessions.states import outdate, refresh_states
from voxelkeep.store import lookup
from voxelkeep.store.database import Db
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.places import COMPARISON_FILES, cache_folder
from voxelkeep.store.tables import JobRow, ModelRow, SessionRow, SubjectRow, VersionRow
from voxelkeep.upkeep.erased_reports import sort_outputs

_JOBS_ON_A_VERSION = ("rank", "inspect", "embed")


def _derived_versions(model: ModelRow, donor_id: int) -> list[VersionRow]:
    """Lists a model's first version that borrowed from the donor, and all later ones, which may build on it."""
    for place, version in enumerate(model.versions):
        if borrowed_from(version, donor_id):
            return model.versions[place:]
    return []


def find_borrowers(db: Db, donor_id: int) -> list[SubjectRow]:
    """Lists the subjects with a version that borrowed from the donor."""
    subjects = lookup.subjects(db)
    return [subject for subject in subjects if any(_derived_versions(model, donor_id) for model in subject.models)]


def caches_to_clear(db: Db, donor: SubjectRow) -> list[str]:
    """Lists the other subjects' caches, if the donor ever could lend. An update that was stopped may have borrowed."""
    if not any(version.record["encoding_model"] for version in donor.models[0].versions):
        return []
    return [cache_folder(subject.id) for subject in lookup.subjects(db) if subject is not donor]


def reports_on(files: StudyFiles, borrowers: list[SubjectRow]) -> list[str]:
    """Lists the borrowers' reports in `reports/`, with their tables. Comparisons stay: they never borrow."""
    outputs = [path for borrower in borrowers for path in sort_outputs(files, borrower.name, thumbnails=()).theirs]
    folders_of_comparisons = {PurePosixPath(path).parent for path in outputs if path.endswith("/differences.csv")}

    reports = []
    for path in map(PurePosixPath, outputs):
        if not (path.parent in folders_of_comparisons and path.name in COMPARISON_FILES):
            reports.append(str(path))
    return reports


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
    lookup.record_event(db, f"Erased {model.name} from version {first_number} on, as it had borrowed", model.subject)


def erase_borrowed(db: Db, borrower: SubjectRow, donor_id: int) -> None:
    """Takes each of a subject's models back to before it borrowed from the donor."""
    for model in borrower.models:
        if versions := _derived_versions(model, donor_id):
            _erase_versions(db, model, versions)
    refresh_states(borrower)

    version_ids = {version.id for model in borrower.models for version in model.versions}
    for job in db.scalars(select(JobRow).where(JobRow.subject == borrower.name, JobRow.kind != "compare")):
        if job.kind in _JOBS_ON_A_VERSION and job.arguments["version"] not in version_ids:
            queue.cancel(db, job.id)
        job.results = []
        job.curve = []


def remarks_on_borrowers(borrowers: list[SubjectRow], reports: list[str]) -> list[str]:
    if not borrowers:
        return []
    names = some((borrower.name for borrower in borrowers), 50)
    remarks = [
        f"The models of {names} had borrowed from them. Those versions are erased, and are learned again. "
        "What you exported from them, or saved outside reports/, is yours to clear."
    ]
    if reports:
        remarks.append(f"Also erased, since they may show those versions: {some(reports)}.")
    return remarks
