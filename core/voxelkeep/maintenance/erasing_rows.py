"""Takes the pictures that only one subject saw out of the database, with their thumbnails and targets."""

import json
import re
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np
from sqlalchemy import delete, select, update

from voxelkeep.errors import DamagedStudy
from voxelkeep.io.naming import subjects_in
from voxelkeep.jobs import queue
from voxelkeep.qc.results import Check, Flag
from voxelkeep.searches.galleries import read_catalogue
from voxelkeep.store import lookup
from voxelkeep.store.arrays import Targets
from voxelkeep.store.database import Db, read_settings
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.journal import Journal, decision_rows, existing_rows
from voxelkeep.store.layout import cache_folder
from voxelkeep.store.tables import (
    ERASED,
    DecisionRow,
    EventRow,
    ImageRow,
    JobRow,
    ModelRow,
    SessionRow,
    SubjectRow,
    TargetFileRow,
    ThumbnailRow,
    TrialRow,
    VersionRow,
)
from voxelkeep.study.flags import accepted_flags, outdate, refresh_states
from voxelkeep.study.models import donors_of
from voxelkeep.text import counted, some

# -- Finds every row of a person who is to be erased: their own, and those that moving and undoing left elsewhere.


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


# -- Erases the decisions about a person, and what the other decisions kept of them for undo.


# What a version found, or which version was active. Neither can be put back once versions are erased.
_OF_VERSIONS = ("active_number", "outdated", "check", "earlier_flags")
_WORDS = ("message", "notes", "exclusion_reason")
_WITH_FLAGS = ("imported", "accepted_flags", "earlier_flags")


def _scans_that_go(db: Db, person: Person) -> set[int]:
    """Gives the person's sessions, without those that they once had and that proved to be someone else's."""
    is_claimed = SessionRow.current | SessionRow.removed
    is_theirs = SessionRow.id.in_([session.id for session in person.sessions])
    of_others = db.scalars(select(SessionRow.scan).where(is_claimed, ~is_theirs))
    return {session.scan for session in person.sessions} - set(of_others)


def erase_decisions(db: Db, person: Person) -> None:
    """Deletes the decisions about a person, with their lines in the history. One about the whole study stays."""
    scans = _scans_that_go(db, person)
    for decision in decision_rows(db):
        if Journal(**decision.journal).changed_test_images:
            decision.subjects = [subject for subject in decision.subjects if subject not in person.subject_ids]
            decision.scans = [scan for scan in decision.scans if scan not in scans]
        elif person.subject_ids & set(decision.subjects) or scans & set(decision.scans):
            db.execute(delete(EventRow).where(EventRow.decision_id == decision.id))
            db.execute(delete(DecisionRow).where(DecisionRow.id == decision.id))


def clear_journals(db: Db, affected_ids: set[int]) -> None:
    """Takes from the remaining decisions what they kept of erased rows, and of these subjects' erased versions."""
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
        elif change.column in _WITH_FLAGS and before:
            before = json.dumps(_in_messages(json.loads(before), person))
        changes.append(change._replace(before=before))
    return journal.model_copy(update={"changes": changes})


def mentioners(db: Db, person: Person) -> set[int]:
    """Finds the participants whose notes, reasons or flags name a person, and whose reports may therefore do so."""

    def names_them(*texts: str | None) -> bool:
        return any(text and without_names(text, person) != text for text in texts)

    subject_ids = {each for decision in decision_rows(db) if names_them(decision.reason) for each in decision.subjects}
    for session in db.scalars(select(SessionRow)):
        flags = [getattr(session, column) for column in _WITH_FLAGS]
        if names_them(session.notes, session.exclusion_reason) or _in_messages(flags, person) != flags:
            subject_ids.add(session.subject_id)
    return set(db.scalars(select(SubjectRow.participant).where(SubjectRow.id.in_(subject_ids))))


def erase_mentions(db: Db, person: Person) -> None:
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
        for column in _WITH_FLAGS:
            setattr(session, column, _in_messages(getattr(session, column), person))
    for trial in db.scalars(select(TrialRow).where(TrialRow.exclusion == "operator")):
        trial.exclusion_reason = without_names(trial.exclusion_reason or "", person)


# -- Erases what other subjects' models derived from a participant who is removed, and has it learned again.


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


# -- Takes the pictures that only one subject saw out of the database, with their thumbnails and targets.


@dataclass(frozen=True)
class OwnPictures:
    """The pictures that one subject saw, and nobody else."""

    to_erase: list[ImageRow]
    listed: list[ImageRow]  # on the study's list of test images, which is everyone's pool


def _names_seen(db: Db, person: Person, by_others: bool) -> dict[int, list[str]]:
    """Gives, by image id, the names under which the subject saw it, or under which the other subjects did."""
    is_theirs = SessionRow.id.in_([session.id for session in person.sessions])
    whose = ~is_theirs if by_others else is_theirs
    query = select(TrialRow.image_id, TrialRow.image_name).join(SessionRow).where(whose).distinct()
    names: dict[int, list[str]] = {}
    for image, name in db.execute(query):
        if image is not None:
            names.setdefault(image, []).append(name)
    return names


def find_own_pictures(db: Db, person: Person) -> OwnPictures:
    """Finds what only this subject saw. A file named after them is theirs too, even if listed or never shown."""
    names = {name.casefold() for name in person.names}
    seen = _names_seen(db, person, by_others=False)
    seen_by_others = _names_seen(db, person, by_others=True)
    has_list = read_settings(db).test_images_listed
    pictures = OwnPictures(to_erase=[], listed=[])
    for image in db.scalars(select(ImageRow)):
        if image.id in seen_by_others or image.copy_of:
            continue
        if names.intersection(subjects_in(image.name)):
            pictures.to_erase.append(image)
        elif image.id in seen and has_list and image.split == "test":
            pictures.listed.append(image)
        elif image.id in seen or image.split != "test":  # With no trial at all, an earlier removal left it.
            pictures.to_erase.append(image)

    erased_ids = {image.id for image in pictures.to_erase}
    for copy in db.scalars(select(ImageRow).where(ImageRow.copy_of.is_not(None))):
        is_others_file = copy.name in seen_by_others.get(copy.copy_of or 0, ())
        is_own_file = copy.name in seen.get(copy.copy_of or 0, ()) or names.intersection(subjects_in(copy.name))
        if copy.copy_of in erased_ids or (is_own_file and not is_others_file):
            pictures.to_erase.append(copy)
    return pictures


def rename_shared_pictures(db: Db, person: Person) -> None:
    """Gives a picture that others saw too one of their names for it, where its name came from this subject alone."""
    seen_by_others = _names_seen(db, person, by_others=True)
    for image in db.scalars(select(ImageRow)):
        names = seen_by_others.get(image.id)
        if names and image.name not in names:
            image.name = names[-1]


def _rewrite_targets(db: Db, files: StudyFiles, row: TargetFileRow, erased: set[int]) -> None:
    """Puts a file without the erased pictures in the place of this one."""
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


def erase_pictures(db: Db, files: StudyFiles, pictures: list[ImageRow]) -> None:
    """Erases pictures that no trial shows any more. Old files of targets are left for the caller to delete."""
    erased = {image.id for image in pictures}
    for row in db.scalars(select(TargetFileRow)).all():
        if not erased.isdisjoint(row.images):
            _rewrite_targets(db, files, row, erased)

    for version_id, pool in db.execute(select(VersionRow.id, VersionRow.pool)).all():
        if not erased.isdisjoint(pool):
            db.get_one(VersionRow, version_id).pool = [image for image in pool if image not in erased]

    for image in pictures:
        has_its_id = ThumbnailRow.image_id == image.id
        if image.split == "test":  # Other subjects' rankings may hold its id, and it must never be trained on.
            image.name = ERASED
            image.look = None
            db.execute(update(ThumbnailRow).where(has_its_id).values(jpeg=b""))
        else:
            db.execute(delete(ThumbnailRow).where(has_its_id))
            db.delete(image)


def _remarks_on_galleries(db: Db, files: StudyFiles, pictures: list[ImageRow]) -> list[str]:
    """Says which galleries have any of these pictures, or cannot be checked for them."""
    identities = {image.identity for image in pictures}
    remarks = []
    for gallery in lookup.galleries(db):
        try:
            held = identities.intersection(read_catalogue(files, gallery.names_path).identities or ())
        except DamagedStudy:
            remarks.append(f"The gallery {gallery.name} is damaged, so it could not be checked for their pictures.")
            continue
        if held:
            remarks.append(f"The gallery {gallery.name} has {len(held):,} of those. Remove it if they are personal.")
    return remarks


def remarks_on_pictures(db: Db, files: StudyFiles, pictures: OwnPictures) -> list[str]:
    """Says where the subject's own pictures remain."""
    remarks = []
    if pictures.listed:
        count = counted(len(pictures.listed), "picture")
        remarks.append(f"Kept, as part of the study's list of test images: {count} that only they have seen so far.")
    if pictures.to_erase:
        count = counted(len(pictures.to_erase), "picture")
        remarks.append(f"The files of the {count} that only they saw are still in the folder of images.")
        remarks += _remarks_on_galleries(db, files, pictures.to_erase)
    return remarks
