"""Finds rows by the names that users give, or says what there is instead."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import func, select, text

from voxelkeep.errors import InputError
from voxelkeep.intake.files import some
from voxelkeep.states import Split
from voxelkeep.store.database import Db
from voxelkeep.store.tables import (
    ERASED,
    EventRow,
    GalleryRow,
    ImageRow,
    ModelRow,
    SessionRow,
    SubjectRow,
    TrialRow,
    VersionRow,
)


def subjects(db: Db) -> Sequence[SubjectRow]:
    return db.scalars(select(SubjectRow).order_by(SubjectRow.name)).all()


def last_subject_id(db: Db) -> int:
    """The highest id that the database has given, also if that subject is gone."""
    return db.scalar(text("SELECT seq FROM sqlite_sequence WHERE name = 'subject'")) or 0


def find_subject(db: Db, name: str) -> SubjectRow | None:
    return db.scalar(select(SubjectRow).where(SubjectRow.name == name))


def no_such_subject(db: Db, name: str) -> InputError:
    known = some((subject.name for subject in subjects(db)), 12)
    return InputError(f"The study has no subject '{name}'. It has: {known or 'none yet'}.")


def get_subject(db: Db, name: str) -> SubjectRow:
    if subject := find_subject(db, name):
        return subject
    raise no_such_subject(db, name)


def find_session(subject: SubjectRow, number: int) -> SessionRow | None:
    return next((session for session in subject.sessions if session.number == number), None)


def session_to_replace(subject: SubjectRow | None, number: int, replace: bool) -> SessionRow | None:
    existing = find_session(subject, number) if subject else None
    if existing and not replace:
        raise InputError(
            f"{existing.subject.name} already has a session {number}. To put these files in its place, "
            "replace it (--replace)."
        )
    return existing


def get_session(db: Db, subject: str, number: int) -> SessionRow:
    row = get_subject(db, subject)
    if session := find_session(row, number):
        return session
    raise InputError(f"{subject} has no session {number}. It has: {some((s.number for s in row.sessions), 50)}.")


def get_model(subject: SubjectRow, name: str) -> ModelRow:
    for model in subject.models:
        if model.name == name:
            return model
    raise InputError(f"{subject.name} has no model '{name}'. It has: {some(m.name for m in subject.models)}.")


def get_version(model: ModelRow, number: int | None = None) -> VersionRow:
    """The active one, unless a number is given."""
    if version := model.active if number is None else model.version(number):
        return version
    if number is None:
        raise InputError(f"Model {model.name} of {model.subject.name} has learned nothing yet. Update it first.")
    raise InputError(f"Model {model.name} has no version {number}. It has {len(model.versions)} versions.")


def galleries(db: Db) -> Sequence[GalleryRow]:
    return db.scalars(select(GalleryRow).order_by(GalleryRow.name)).all()


def get_gallery(db: Db, name: str) -> GalleryRow:
    if gallery := next((row for row in galleries(db) if row.name == name), None):
        return gallery
    raise InputError(f"The study has no gallery '{name}'. It has: {some(g.name for g in galleries(db)) or 'none yet'}.")


def require_new_gallery(db: Db, name: str) -> None:
    if any(gallery.name.casefold() == name.casefold() for gallery in galleries(db)):
        raise InputError(f"The study already has a gallery '{name}'. Remove it first, or choose another name.")


def test_images(db: Db) -> Sequence[int]:
    """Lists the ids of the test images that a pool may hold, oldest first."""
    query = select(ImageRow.id).where(ImageRow.split == "test", ImageRow.name != ERASED)
    return db.scalars(query.order_by(ImageRow.id)).all()


def weights_path(version: VersionRow) -> str:
    if version.weights_path is None:
        raise InputError(f"The weights of version {version.number} of {version.model.name} were pruned.")
    return version.weights_path


def session_numbers(subject: SubjectRow) -> dict[int, int]:
    return {session.id: session.number for session in subject.all_sessions}


class StoredTrial(NamedTuple):
    number: int
    run: int
    image_id: int | None
    image_name: str
    correct: bool | None
    pressed: bool | None
    old: bool | None
    changed_mind: bool | None
    exclusion_reason: str | None
    split: Split | None

    @property
    def used(self) -> bool:
        return self.image_id is not None and self.exclusion_reason is None


def trials_of(db: Db, session_id: int, number: int | None = None) -> list[StoredTrial]:
    """All of a session's, or the one with that number."""
    columns = [getattr(TrialRow, name) for name in StoredTrial._fields[:-1]]
    query = select(*columns, ImageRow.split).outerjoin(ImageRow).where(TrialRow.session_id == session_id)
    query = query if number is None else query.where(TrialRow.number == int(number))
    return [StoredTrial._make(row) for row in db.execute(query.order_by(TrialRow.number))]


def latest_event(db: Db) -> int:
    return db.scalar(select(func.max(EventRow.id))) or 0


def record_event(db: Db, what: str, subject: SubjectRow | None = None) -> None:
    db.add(EventRow(user=db.info["user"], subject_id=subject.id if subject else None, what=what))
