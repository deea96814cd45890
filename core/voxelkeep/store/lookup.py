"""Queries for rows, by the names that users give.

A `find_` function gives None if there is no such row. A `get_` function refuses, and says what there is instead.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import func, select, text

from voxelkeep.errors import Fix, InputError
from voxelkeep.metrics.scores import Split
from voxelkeep.qc.results import Exclusion
from voxelkeep.store.database import Db
from voxelkeep.store.records import UNSUCCESSFUL_STATES
from voxelkeep.store.tables import (
    ERASED,
    SET_ASIDE,
    EventRow,
    GalleryRow,
    ImageRow,
    InboxRow,
    ModelRow,
    SessionRow,
    StudyRow,
    SubjectRow,
    TrialRow,
    VersionRow,
)
from voxelkeep.text import some

_USUAL_REASONS = {
    "empty": "no data",
    "extreme": "extreme betas",
    "copied": "a copy of an earlier trial",
    "operator": "no reason given",
}


def subjects(db: Db) -> Sequence[SubjectRow]:
    """Lists the study's subjects, in the order of their names."""
    return [subject for subject in all_subjects(db) if not subject.is_set_aside]


def all_subjects(db: Db) -> Sequence[SubjectRow]:
    """Lists the subjects, with those who have no session left and are kept for undo."""
    return db.scalars(select(SubjectRow).order_by(SubjectRow.name)).all()


def last_subject_id(db: Db) -> int:
    """Gives the highest id that any subject has had, also if that subject is gone."""
    return db.scalar(text("SELECT seq FROM sqlite_sequence WHERE name = 'subject'")) or 0


def find_subject(db: Db, name: str) -> SubjectRow | None:
    return db.scalar(select(SubjectRow).where(SubjectRow.name == name, ~SubjectRow.name.contains(SET_ASIDE)))


def no_such_subject(db: Db, name: str) -> InputError:
    known = some((subject.name for subject in subjects(db)), 12)
    return InputError("unknown_subject", f"The study has no subject '{name}'. Its subjects are: {known or 'none yet'}.")


def get_subject(db: Db, name: str) -> SubjectRow:
    if subject := find_subject(db, name):
        return subject
    raise no_such_subject(db, name)


class SubjectSnapshot(NamedTuple):
    """Whom an id stood for when some slow work began, so that a renaming or erasure meanwhile is noticed."""

    participant: int | None  # None for someone new
    last_subject_id: int
    erased_subjects: int

    @staticmethod
    def of(db: Db, subject: SubjectRow | None) -> "SubjectSnapshot":
        last_id = last_subject_id(db)
        erased = last_id - (db.scalar(select(func.count(SubjectRow.id))) or 0)
        return SubjectSnapshot(subject.participant if subject else None, last_id, erased)

    def confirm(self, db: Db, name: str, subject: SubjectRow | None) -> None:
        """Refuses unless `subject`, who has the id now, is the same person. Someone new may have been added since."""
        now = SubjectSnapshot.of(db, subject)
        if self.participant is not None:
            is_same = now.participant == self.participant
        else:
            is_renamed_to_it = now.participant is not None and now.participant <= self.last_subject_id
            # Whoever was both added and erased meanwhile has left no name to compare.
            may_be_erased = now.last_subject_id > self.last_subject_id and now.erased_subjects > self.erased_subjects
            is_same = not (is_renamed_to_it or may_be_erased)
        if not is_same:
            raise InputError(
                "subject_changed",
                f"A subject was renamed, removed or erased while the files were being read, so {name} may no longer "
                "be the same person. Nothing was stored. Check the id, and try again.",
            )


def find_session(subject: SubjectRow, number: int) -> SessionRow | None:
    return next((session for session in subject.sessions if session.number == number), None)


def session_to_replace(subject: SubjectRow | None, number: int, replace: bool) -> SessionRow | None:
    """Finds the session that an import would replace. If there is one, it refuses unless `replace` is set."""
    existing = find_session(subject, number) if subject else None
    if existing and not replace:
        raise InputError(
            "session_exists",
            f"{existing.subject.name} already has a session {number}. To use these files instead, replace the session.",
            Fix("replace", True),
        )
    return existing


def get_session(db: Db, subject: str, number: int) -> SessionRow:
    row = get_subject(db, subject)
    if session := find_session(row, number):
        return session
    known = some((session.number for session in row.sessions), 50)
    raise InputError("unknown_session", f"{subject} has no session {number}. The subject's sessions are: {known}.")


def get_model(subject: SubjectRow, name: str) -> ModelRow:
    for model in subject.models:
        if model.name == name:
            return model
    known = some(model.name for model in subject.models)
    raise InputError("unknown_model", f"{subject.name} has no model '{name}'. The subject's models are: {known}.")


def get_version(model: ModelRow, number: int | None = None) -> VersionRow:
    """Gives a model's active version, or the one with this number."""
    version = model.active if number is None else model.version(number)
    if version:
        return version
    if number is None:
        raise InputError(
            "model_not_trained",
            f"Model {model.name} of {model.subject.name} has not been trained yet. Update it first.",
        )
    raise InputError(
        "unknown_version", f"Model {model.name} has no version {number}. It has {len(model.versions)} versions."
    )


def needs_operator(db: Db, entry: InboxRow) -> bool:
    """Says whether an inbox folder's import came to nothing, and nobody has added that session by hand since."""
    if entry.job.state not in UNSUCCESSFUL_STATES:
        return False
    subject = find_subject(db, entry.subject)
    session = find_session(subject, entry.number) if subject else None
    return session is None or session.added < entry.job.created


def inbox_owner(db: Db, entry: InboxRow) -> int | None:
    """Gives the participant who owns an inbox folder, wherever its session has moved. None for someone new."""
    is_latest = SessionRow.current | SessionRow.removed
    session = db.scalar(select(SessionRow).where(SessionRow.scan == entry.scan, is_latest))
    return session.subject.participant if session else entry.job.participant


def galleries(db: Db) -> Sequence[GalleryRow]:
    return db.scalars(select(GalleryRow).order_by(GalleryRow.name)).all()


def get_gallery(db: Db, name: str) -> GalleryRow:
    for gallery in galleries(db):
        if gallery.name == name:
            return gallery
    known = some(gallery.name for gallery in galleries(db))
    raise InputError("unknown_gallery", f"The study has no gallery '{name}'. Its galleries are: {known or 'none yet'}.")


def require_new_gallery(db: Db, name: str) -> None:
    """Refuses a name that a gallery has already, in upper or lower case."""
    if any(gallery.name.casefold() == name.casefold() for gallery in galleries(db)):
        raise InputError(
            "gallery_exists", f"The study already has a gallery '{name}'. Remove it first, or choose another name."
        )


def leaked_images(db: Db) -> set[int]:
    """Gives the ids of the test images that have an edit on the other side of the split. They are never scored."""
    is_grouped = ImageRow.edit_group.is_not(None)
    learnable_groups = select(ImageRow.edit_group).where(is_grouped, ImageRow.split != "test")
    return set(
        db.scalars(select(ImageRow.id).where(ImageRow.split == "test", ImageRow.edit_group.in_(learnable_groups)))
    )


def test_images(db: Db) -> Sequence[int]:
    """Lists the ids of the test images that a pool may hold, oldest first."""
    query = select(ImageRow.id).where(ImageRow.split == "test", ImageRow.name != ERASED, ImageRow.copy_of.is_(None))
    leaked = leaked_images(db)
    return [image for image in db.scalars(query.order_by(ImageRow.id)) if image not in leaked]


def weights_path(version: VersionRow) -> str:
    """Gives the path of a version's weights in the study. It refuses if they were pruned."""
    if version.weights_path is None:
        raise InputError(
            "weights_pruned", f"The weights of version {version.number} of {version.model.name} were pruned."
        )
    return version.weights_path


def session_numbers(subject: SubjectRow) -> dict[int, int]:
    """Maps the id of each of a subject's sessions, replaced ones too, to its number."""
    return {session.id: session.number for session in subject.all_sessions}


class StoredTrial(NamedTuple):
    """The fields of a trial's row, and last the split of its image."""

    number: int
    run: int
    image_id: int | None
    image_name: str
    correct: bool | None
    pressed: bool | None
    old: bool | None
    changed_mind: bool | None
    exclusion: Exclusion | None
    exclusion_reason: str | None
    split: Split | None

    @property
    def used(self) -> bool:
        """Whether it has an image, and is not excluded."""
        return self.image_id is not None and self.exclusion is None

    def excluded(self, exclusion: Exclusion | None, reason: str | None = None) -> "StoredTrial":
        """Gives the same trial, left out for this cause or, for None, included. `reason` is an operator's words."""
        words = (reason or _USUAL_REASONS[exclusion]) if exclusion else None
        return self._replace(exclusion=exclusion, exclusion_reason=words)


def trials_of(db: Db, session_id: int, number: int | None = None) -> list[StoredTrial]:
    """Lists a session's trials in order, or only the one with this number."""
    columns = [getattr(TrialRow, name) for name in StoredTrial._fields[:-1]]
    query = select(*columns, ImageRow.split).outerjoin(ImageRow).where(TrialRow.session_id == session_id)
    if number is not None:
        query = query.where(TrialRow.number == int(number))
    return [StoredTrial._make(row) for row in db.execute(query.order_by(TrialRow.number))]


def latest_event_id(db: Db) -> int:
    """Gives the id of the newest event in the study's history, or 0 if there is none."""
    return db.scalar(select(func.max(EventRow.id))) or 0


def record_event(db: Db, what: str, subject: SubjectRow | None = None) -> None:
    """Adds a line to the study's history, in this user's name."""
    db.add(EventRow(user=db.info["user"], subject_id=subject.id if subject else None, what=what))


def require_pinned_weights(db: Db, clip_key: str) -> None:
    """Refuses CLIP weights other than those that the study's targets came from."""
    if db.get_one(StudyRow, 1).clip_key not in (None, clip_key):
        raise InputError(
            "clip_changed",
            "The CLIP weights differ from those that this study's image features were computed with. Restore the "
            "original weights.",
        )
