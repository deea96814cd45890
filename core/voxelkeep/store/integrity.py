"""Checks a study's database: its pages, and its rows against each other."""

from collections.abc import Iterator

from sqlalchemy import JSON, Date, DateTime, String, func, select, text
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from voxelkeep.settings import Settings
from voxelkeep.store.tables import Base, ImageRow, StudyRow, SubjectRow, ThumbnailRow, TrialRow

UNREADABLE_ROW = "a row cannot be read"

_STORED_AS_TEXT = (String, JSON, Date, DateTime)


def page_problems(db: Session) -> list[str]:
    """Lists the problems that SQLite itself finds. This works for a database of any format."""
    if db.scalar(text("PRAGMA integrity_check(1)")) != "ok":
        return ["it fails SQLite's integrity check"]
    broken_references = db.execute(text("PRAGMA foreign_key_check"))
    return sorted({f"a row of {table} refers to a missing {parent}" for table, _, parent, _ in broken_references})


def _read_every_value(db: Session) -> None:
    """Decodes all text, JSON and dates, into which SQLite's own check does not look."""
    for table in Base.metadata.sorted_tables:
        columns = [column for column in table.columns if isinstance(column.type, _STORED_AS_TEXT)]
        if columns:
            for _ in db.execute(select(*columns).distinct()):
                pass  # Fetching a row decodes it.
    for settings in db.scalars(select(StudyRow.settings)):  # A study that is being made has none yet.
        Settings.model_validate(settings)


def _row_problems(db: Session) -> Iterator[str]:
    """Yields each way in which the rows contradict each other."""
    image_count = db.scalar(select(func.count(ImageRow.id)))
    thumbnail_count = db.scalar(select(func.count(ThumbnailRow.image_id)))
    if image_count != thumbnail_count:
        yield "some images have no thumbnail"

    trials_by_session = select(TrialRow.session_id, func.count()).group_by(TrialRow.session_id)
    trial_counts = dict(db.execute(trials_by_session).all())
    for subject in db.scalars(select(SubjectRow)):
        for session in subject.all_sessions:
            if trial_counts.get(session.id) != session.quality["trials"]:
                yield f"session {session.number} of {subject.name} lacks some of its trials"
        session_ids = {session.id for session in subject.all_sessions}
        for model in subject.models:
            if model.active_number is not None and not (model.active and model.active.weights_path):
                yield f"the active version of {subject.name}'s {model.name} is missing"
            if any(not session_ids.issuperset(version.sessions) for version in model.versions):
                yield f"{subject.name}'s {model.name} learned a session that is missing"


def database_problems(db: Session) -> list[str]:
    """Lists all that is wrong with a database of today's format."""
    if problems := page_problems(db):
        return problems
    try:
        _read_every_value(db)
        return list(_row_problems(db))
    except (ValueError, LookupError):
        return [UNREADABLE_ROW]
    except OperationalError as error:
        # SQLite's own errors, such as a lock, have a code. Python's, for text that is not UTF-8, has none.
        if hasattr(error.orig, "sqlite_errorcode"):
            raise
        return [UNREADABLE_ROW]
