"""Finds everything that the database holds of a participant, and erases it. Start at `find_person` and `erase`.

Besides their own rows, that is the sessions that were misfiled under others, the decisions and jobs about them, their
id in other subjects' notes, the versions of other models that used their data, and the images that only they saw.
"""

import re
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np
from sqlalchemy import delete, select, update

from voxelkeep.errors import DamagedStudy
from voxelkeep.io.naming import subjects_in
from voxelkeep.jobs import queue
from voxelkeep.searches.galleries import read_catalogue
from voxelkeep.store import lookup
from voxelkeep.store.arrays import Targets
from voxelkeep.store.database import Db, read_settings
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.inventory import stored_paths
from voxelkeep.store.journal import Journal, decision_rows, existing_rows
from voxelkeep.store.layout import cache_folder
from voxelkeep.store.records import OPEN_STATES, Flag, ModelCheck
from voxelkeep.store.tables import (
    ERASED,
    ComparisonRow,
    DecisionRow,
    EventRow,
    ImageRow,
    InboxRow,
    JobRow,
    ModelRow,
    OutputRow,
    SessionRow,
    SubjectRow,
    TargetFileRow,
    ThumbnailRow,
    TrialRow,
    VersionRow,
)
from voxelkeep.study.holding import outdate, refresh_states
from voxelkeep.study.models import donors_of
from voxelkeep.text import counted

_ERASED_NAME = "(erased)"
_JOBS_ON_A_VERSION = ("rank", "inspect", "measure", "embed")


@dataclass(frozen=True)
class Person:
    """All rows that hold one person's data. There may be none, as when the inbox refused their first session."""

    name: str
    subjects: list[SubjectRow]  # the current one last
    misfiled: list[SessionRow]  # the rows that their sessions left under other subjects
    unclear_names: list[str]  # their former ids, and their present one if someone else has had it
    names: list[str]  # their current and former ids, except any that someone else has ever had
    has_namesake: bool  # Someone else, who has no session left and is not being erased, had the same id.

    @property
    def subject_ids(self) -> set[int]:
        return {subject.id for subject in self.subjects}

    @property
    def participants(self) -> set[int]:
        """Their participant id, and that of any subject who was created by mistake from only their sessions."""
        return {subject.participant for subject in self.subjects}

    @property
    def sessions(self) -> list[SessionRow]:
        """Every session row that is to be erased."""
        return [*(session for subject in self.subjects for session in subject.all_sessions), *self.misfiled]

    def owns(self, job: JobRow) -> bool:
        """Says whether a job is theirs. A job that was queued for a new subject has only a name to go by."""
        if job.participant is not None:
            return job.participant in self.participants
        return job.subject is not None and job.subject.casefold() in map(str.casefold, (self.name, *self.names))


def without_names(text: str, person: Person) -> str:
    """Replaces a person's ids in a text. An id that could be a number or a short word needs a prefix like "sub-"."""
    for name in person.names:
        is_distinctive = len(name) > 2 if name.isalpha() else not name.isdigit()
        prefix = "" if is_distinctive else "(sub-|subject |participant )"
        pattern = rf"(?<![^\W_]){prefix}{re.escape(name)}(?![^\W_])"
        text = re.sub(pattern, _ERASED_NAME, text, flags=re.IGNORECASE)
    return text


def _fingerprints(session: SessionRow) -> set[str]:
    """Returns the hashes of a session's betas and of the first file that they came from."""
    return {session.betas_hash, *(digest for _, digest in session.imported["sources"][:1])}


def _misfiled_sessions(own: list[SubjectRow], others: list[SubjectRow]) -> list[SessionRow]:
    """Finds other subjects' superseded session rows that are of the person's scans, or of the same files."""
    theirs = [session for subject in own for session in subject.all_sessions if session.current or session.removed]
    scans = {session.scan for session in theirs}
    fingerprints = {each for session in theirs if session.current for each in _fingerprints(session)}
    still_claimed = {each for subject in others for session in subject.sessions for each in _fingerprints(session)}
    misfiled = []
    for subject in others:
        for session in subject.all_sessions:
            is_copy = bool(_fingerprints(session) & (fingerprints - still_claimed))
            if not session.current and (session.scan in scans or is_copy):
                misfiled.append(session)
    return misfiled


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
    misfiled = _misfiled_sessions(own, others)
    with_sessions_of_their_own = {each.participant for each in others if not set(each.all_sessions) <= set(misfiled)}
    own += [subject for subject in others if subject.participant not in with_sessions_of_their_own]
    own.sort(key=lambda subject: not subject.is_set_aside)

    others = [subject for subject in others if subject not in own]
    ever_used = {each.casefold() for each in _all_names(others)}
    names = _all_names(own) or [name]
    return Person(
        name=name,
        subjects=own,
        misfiled=[session for session in misfiled if session.subject not in own],
        unclear_names=[each for each in names if each != name or each.casefold() in ever_used],
        names=[each for each in names if each.casefold() not in ever_used],
        has_namesake=any(subject.plain_name == name for subject in others),
    )


# Decisions, and mentions in other subjects' rows


# What a version found, or which version was active. Neither can be put back once versions are erased.
_OF_VERSIONS = ("active_number", "outdated", "check", "flags.model", "flags.earlier")
_WORDS = ("message", "notes", "exclusion_reason")
_FLAGS_WITH_IDS = ("files", "accepted", "earlier")  # The other groups hold only figures, which an id could resemble.


def _scans_to_erase(db: Db, person: Person) -> set[int]:
    """Returns the person's scans, except those that were misfiled under them and belong to someone else."""
    is_claimed = SessionRow.current | SessionRow.removed
    is_theirs = SessionRow.id.in_([session.id for session in person.sessions])
    of_others = db.scalars(select(SessionRow.scan).where(is_claimed, ~is_theirs))
    return {session.scan for session in person.sessions} - set(of_others)


def _erase_decisions(db: Db, person: Person) -> None:
    """Deletes the decisions about a person, with their lines in the history. One about the whole study stays."""
    scans = _scans_to_erase(db, person)
    for decision in decision_rows(db):
        if Journal(**decision.journal).changed_test_images:
            decision.subjects = [subject for subject in decision.subjects if subject not in person.subject_ids]
            decision.scans = [scan for scan in decision.scans if scan not in scans]
        elif person.subject_ids & set(decision.subjects) or scans & set(decision.scans):
            db.execute(delete(EventRow).where(EventRow.decision_id == decision.id))
            db.execute(delete(DecisionRow).where(DecisionRow.id == decision.id))


def _clear_journals(db: Db, affected_ids: set[int]) -> None:
    """Removes from the remaining decisions' undo data the erased rows, and these subjects' erased versions."""
    rows = existing_rows(db)
    for decision in decision_rows(db):
        journal = Journal(**decision.journal)
        journal.changes = [change for change in journal.changes if (change.table, change.key) in rows]
        if affected_ids & set(decision.subjects):
            journal.changes = [change for change in journal.changes if change.column not in _OF_VERSIONS]
        journal.new_sessions = [key for key in journal.new_sessions if ("session", key) in rows]
        journal.current_sessions = [key for key in journal.current_sessions if ("session", key) in rows]
        decision.journal = journal.model_dump(mode="json")


def _in_messages(value: Any, person: Person) -> Any:
    """Takes a person's ids out of the messages and the notes in a JSON value."""
    if isinstance(value, list):
        return [_in_messages(item, person) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: without_names(item, person) if key in _WORDS and isinstance(item, str) else _in_messages(item, person)
        for key, item in value.items()
    }


def _in_journal(journal: Journal, person: Person) -> Journal:
    changes = []
    for change in journal.changes:
        before = change.before
        if change.column in _WORDS:
            before = without_names(before, person)
        elif change.column.removeprefix("flags.") in _FLAGS_WITH_IDS:
            before = _in_messages(before, person)
        changes.append(change._replace(before=before))
    return journal.model_copy(update={"changes": changes})


def mentioners(db: Db, person: Person) -> set[int]:
    """Finds the participants whose notes, reasons or flags name a person, and whose reports may therefore do so."""

    def names_them(*texts: str | None) -> bool:
        return any(text and without_names(text, person) != text for text in texts)

    subject_ids = {each for decision in decision_rows(db) if names_them(decision.reason) for each in decision.subjects}
    for session in db.scalars(select(SessionRow)):
        flags = [session.flags_json.get(group) for group in _FLAGS_WITH_IDS]
        if names_them(session.notes, session.exclusion_reason) or _in_messages(flags, person) != flags:
            subject_ids.add(session.subject_id)
    return set(db.scalars(select(SubjectRow.participant).where(SubjectRow.id.in_(subject_ids))))


def _erase_mentions(db: Db, person: Person) -> None:
    """Takes a person's ids out of what operators wrote about others, and out of the flags of others' sessions."""
    for decision in decision_rows(db):
        decision.reason = without_names(decision.reason, person)
        decision.journal = _in_journal(Journal(**decision.journal), person).model_dump(mode="json")
    for event in db.scalars(select(EventRow).where(EventRow.decision_id.is_not(None))):
        event.what = without_names(event.what, person)
    for job in db.scalars(select(JobRow)):
        job.arguments = _in_messages(job.arguments, person)
        message = without_names(job.message, person)
        if job.problem and message != job.message:  # A fix may repeat the id, as the value of rows to drop.
            job.problem = job.problem | {"fixes": []}
        job.message = message
    for session in db.scalars(select(SessionRow)):
        session.notes = without_names(session.notes, person)
        session.exclusion_reason = without_names(session.exclusion_reason, person)
        flags = {group: session.flags_json.get(group, []) for group in _FLAGS_WITH_IDS}
        session.flags_json = session.flags_json | _in_messages(flags, person)
    for trial in db.scalars(select(TrialRow).where(TrialRow.exclusion == "operator")):
        trial.exclusion_reason = without_names(trial.exclusion_reason or "", person)


# Other subjects' models


def _first_donor_versions(person: Person) -> dict[int, int]:
    """Returns, by subject id, the number of the first version of `linear` that holds any of the person's data."""
    first = dict.fromkeys(person.subject_ids, 1)
    misfiled_ids = {session.id for session in person.misfiled}
    for holder in {session.subject for session in person.misfiled}:
        numbers = [version.number for version in holder.models[0].versions if misfiled_ids & set(version.sessions)]
        if numbers:
            first[holder.id] = numbers[0]
    return first


def derived_versions(db: Db, person: Person) -> dict[ModelRow, list[VersionRow]]:
    """Finds each other model's first version that used the person's data or weights, and all later versions."""
    first_as_donor = _first_donor_versions(person)
    misfiled_ids = {session.id for session in person.misfiled}
    others = [subject for subject in lookup.all_subjects(db) if subject not in person.subjects]
    derived = {}
    for model in (model for subject in others for model in subject.models):
        for index, version in enumerate(model.versions):
            borrowed = any(donor.version >= first_as_donor.get(donor.subject_id, inf) for donor in donors_of(version))
            if borrowed or misfiled_ids & set(version.sessions):
                derived[model] = model.versions[index:]
                break
    return derived


def caches_to_clear(db: Db, person: Person) -> list[str]:
    """Lists the others' caches if the person could have been a donor, since a stopped update may have used them."""
    versions = [version for subject in person.subjects for version in subject.models[0].versions]
    if not person.misfiled and not any(version.record["encoding_model"] for version in versions):
        return []
    return [cache_folder(subject.id) for subject in lookup.all_subjects(db) if subject not in person.subjects]


def _without_figures(flag: Flag) -> Flag:
    message = f"A model that has since been erased raised this flag: {flag.code.replace('_', ' ')}."
    return flag.model_copy(update={"message": message})


def _forget_check(session: SessionRow, check: ModelCheck) -> None:
    """Erases a check by an erased version. Only its flag stays, since an operator's decision rests on it."""
    flags = [_without_figures(flag) for flag in session.flags.model]
    emptied = check.model_copy(update={"two_way": None, "strength": 0.0})
    session.check = emptied.model_dump(mode="json") if flags else None
    codes = {flag.code for flag in flags}
    accepted = [_without_figures(flag) if flag.code in codes else flag for flag in session.flags.accepted]
    session.set_flags(model=flags, accepted=accepted)


def _erase_versions(db: Db, model: ModelRow, versions: list[VersionRow]) -> None:
    """Deletes a model's last versions, and what they found when they checked sessions."""
    outdate(model, versions)

    first_number = versions[0].number
    for session in model.subject.all_sessions:
        check = session.check
        if check and check["model"] == model.name and check["version"] >= first_number:
            _forget_check(session, ModelCheck(**check))
        session.set_flags(earlier=[_without_figures(flag) for flag in session.flags.earlier])
    for version in versions:
        db.delete(version)
    db.flush()
    db.expire(model, ["versions"])
    lookup.record_event(
        db, f"Erased {model.name} from version {first_number} on, as it held erased data", model.subject
    )


def _erase_derived(db: Db, borrower: SubjectRow, derived: dict[ModelRow, list[VersionRow]]) -> None:
    """Rolls each of a subject's models back to before its `derived` versions."""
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


# Images


@dataclass(frozen=True)
class OwnImages:
    """The images that one subject saw, and nobody else."""

    to_erase: list[ImageRow]
    listed: list[ImageRow]  # on the study's list of test images, which is everyone's pool


def _names_seen(db: Db, person: Person, by_others: bool) -> dict[int, list[str]]:
    """Returns, by image id, the names under which the person saw it, or under which other subjects did."""
    is_theirs = SessionRow.id.in_([session.id for session in person.sessions])
    whose = ~is_theirs if by_others else is_theirs
    query = select(TrialRow.image_id, TrialRow.image_name).join(SessionRow).where(whose).distinct()
    names: dict[int, list[str]] = {}
    for image, name in db.execute(query):
        if image is not None:
            names.setdefault(image, []).append(name)
    return names


def find_own_images(db: Db, person: Person) -> OwnImages:
    """Finds the images that only this person saw. A file named after them counts, even if listed or never shown."""
    names = {name.casefold() for name in person.names}
    seen = _names_seen(db, person, by_others=False)
    seen_by_others = _names_seen(db, person, by_others=True)
    has_list = read_settings(db).test_images_listed
    images = OwnImages(to_erase=[], listed=[])
    for image in db.scalars(select(ImageRow)):
        if image.id in seen_by_others or image.copy_of:
            continue
        if names.intersection(subjects_in(image.name)):
            images.to_erase.append(image)
        elif image.id in seen and has_list and image.split == "test":
            images.listed.append(image)
        elif image.id in seen or image.split != "test":  # If it has no trial at all, an earlier removal left it.
            images.to_erase.append(image)

    erased_ids = {image.id for image in images.to_erase}
    for copy in db.scalars(select(ImageRow).where(ImageRow.copy_of.is_not(None))):
        is_others_file = copy.name in seen_by_others.get(copy.copy_of or 0, ())
        is_own_file = copy.name in seen.get(copy.copy_of or 0, ()) or names.intersection(subjects_in(copy.name))
        if copy.copy_of in erased_ids or (is_own_file and not is_others_file):
            images.to_erase.append(copy)
    return images


def _rename_shared_images(db: Db, person: Person) -> None:
    """Renames each shared image whose name came from this person alone, to a name under which others saw it."""
    seen_by_others = _names_seen(db, person, by_others=True)
    for image in db.scalars(select(ImageRow)):
        names = seen_by_others.get(image.id)
        if names and image.name not in names:
            image.name = names[-1]


def _rewrite_targets(db: Db, files: StudyFiles, row: TargetFileRow, erased: set[int]) -> None:
    """Replaces a file of targets by one without the erased images."""
    db.delete(row)
    try:
        targets = Targets.from_bytes(files.read(row.path))
    except DamagedStudy:  # The targets that are still needed are embedded again.
        return
    stays = ~np.isin(targets.images, list(erased))
    if stays.any():
        images = targets.images[stays].tolist()
        data = Targets.of(images, targets.values[stays]).to_bytes()
        path = files.write(f"targets/{row.kind}", ".npz", data)
        db.add(TargetFileRow(kind=row.kind, images=images, path=path))


def _erase_images(db: Db, files: StudyFiles, images: list[ImageRow]) -> None:
    """Erases images that no trial shows. The caller deletes the old files of targets."""
    erased = {image.id for image in images}
    for row in db.scalars(select(TargetFileRow)).all():
        if not erased.isdisjoint(row.images):
            _rewrite_targets(db, files, row, erased)

    for version_id, pool in db.execute(select(VersionRow.id, VersionRow.pool)).all():
        if not erased.isdisjoint(pool):
            db.get_one(VersionRow, version_id).pool = [image for image in pool if image not in erased]

    for image in images:
        has_its_id = ThumbnailRow.image_id == image.id
        if image.split == "test":  # Other subjects' rankings may hold its id, and it must never be trained on.
            image.name = ERASED
            image.look = None
            image.descriptor = None
            db.execute(update(ThumbnailRow).where(has_its_id).values(jpeg=b""))
        else:
            db.execute(delete(ThumbnailRow).where(has_its_id))
            db.delete(image)


def _remarks_on_galleries(db: Db, files: StudyFiles, images: list[ImageRow]) -> list[str]:
    """Says which galleries have any of these images, or cannot be checked for them."""
    identities = {image.identity for image in images}
    remarks = []
    for gallery in lookup.galleries(db):
        try:
            held = identities.intersection(read_catalogue(files, gallery.names_path).identities or ())
        except DamagedStudy:
            remarks.append(
                f"The gallery {gallery.name} is damaged, so it could not be checked for the subject's images."
            )
            continue
        if held:
            remarks.append(
                f"The gallery {gallery.name} has {len(held):,} of those images. Remove the gallery if they are "
                "personal."
            )
    return remarks


def remarks_on_images(db: Db, files: StudyFiles, images: OwnImages) -> list[str]:
    """Says where the subject's own images remain."""
    remarks = []
    if images.listed:
        count = counted(len(images.listed), "image")
        remarks.append(
            f"Kept, as part of the study's list of test images: {count} that only this subject has seen so far."
        )
    if images.to_erase:
        count = counted(len(images.to_erase), "image")
        remarks.append(f"The files of the {count} that only this subject saw are still in the image folder.")
        remarks += _remarks_on_galleries(db, files, images.to_erase)
    return remarks


# Erasing it all


def _delete_jobs(db: Db, person: Person) -> None:
    """Deletes the subject's jobs, and takes their name out of the jobs that were for everyone."""
    # The jobs that imported the misfiled sessions name their files.
    misfiled_as = {(each.subject.participant, each.handover["number"]) for each in person.misfiled if each.handover}
    imports = db.scalars(select(JobRow).where(JobRow.kind == "import", JobRow.state == "done"))
    their_imports = [job.id for job in imports if (job.participant, job.arguments["handover"]["number"]) in misfiled_as]
    for entry in db.scalars(select(InboxRow)).all():
        if lookup.inbox_owner(db, entry) in person.participants:
            their_imports.append(entry.job_id)
    for job in db.scalars(select(JobRow)).all():
        # Finished jobs for every subject name this one among their results.
        is_for_everyone = job.subject is None and job.state not in OPEN_STATES and job.kind != "demo"
        if person.owns(job) or is_for_everyone or job.id in their_imports:
            db.execute(delete(InboxRow).where(InboxRow.job_id == job.id))
            db.delete(job)
        elif job.subject is None or job.kind == "update":  # One subject's update may also retrain others.
            job.results = []
            job.message = ""


def _delete_subject(db: Db, subject: SubjectRow) -> None:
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


def _delete_misfiled(db: Db, person: Person) -> None:
    """Deletes the person's sessions under other subjects, and the comparisons that may have used them."""
    for session in person.misfiled:
        may_have_used_it = (ComparisonRow.subject_id == session.subject_id) & (ComparisonRow.created > session.added)
        db.execute(delete(ComparisonRow).where(may_have_used_it))
        db.execute(delete(TrialRow).where(TrialRow.session_id == session.id))
        db.execute(delete(SessionRow).where(SessionRow.id == session.id))


def _forget_outputs(db: Db, person: Person) -> None:
    """Deletes the records of a person's own outputs, whose paths may name them, and takes them out of the others."""
    for row in db.scalars(select(OutputRow)).all():
        others = [participant for participant in row.participants if participant not in person.participants]
        if (row.participants and not others) or without_names(row.path, person) != row.path:
            db.delete(row)
        else:
            row.participants = others


def erase(
    db: Db, files: StudyFiles, person: Person, derived: dict[ModelRow, list[VersionRow]], images: list[ImageRow]
) -> list[str]:
    """Erases a person from the database. Returns the files that it does not list afterwards."""
    listed_before = stored_paths(db)
    borrowers = {model.subject for model in derived}
    _delete_jobs(db, person)
    _erase_decisions(db, person)
    _forget_outputs(db, person)
    for borrower in borrowers:
        _erase_derived(db, borrower, derived)
    if person.subjects:
        _rename_shared_images(db, person)
    _delete_misfiled(db, person)
    for subject in person.subjects:
        _delete_subject(db, subject)
    _erase_images(db, files, images)
    _clear_journals(db, {borrower.id for borrower in borrowers})
    db.flush()
    db.expire_all()
    _erase_mentions(db, person)
    db.flush()
    db.expire_all()
    return sorted(listed_before - stored_paths(db))
