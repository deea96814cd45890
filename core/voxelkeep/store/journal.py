"""Records an operator's decision with the values that it changed, so that it can be undone.

No decision deletes a row or a file. So the old values of a few columns are all that needs keeping.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import sqlalchemy as sa
from pydantic import BaseModel

from voxelkeep.store.database import Db, read_settings
from voxelkeep.store.records import Decision
from voxelkeep.store.tables import DecisionRow, EventRow, SessionRow, SubjectRow, VersionRow

# By table: its key, and then each column that a decision may change.
_TRACKED = {
    "subject": ("id", "name"),
    "session": (
        *("id", "number", "current", "removed", "state", "exclusion_reason", "accepted_flags", "scan_date", "notes"),
        *("imported", "check", "evidence", "earlier_flags"),
    ),
    "model": ("id", "active_number"),
    "version": ("id", "outdated"),
    "image": ("id", "split"),
    "inbox_entry": ("folder", "subject", "number"),
}
_Snapshot = dict[str, dict[int | str, Sequence[Any]]]  # by table and key: the values, as SQLite holds them


class Change(NamedTuple):
    """One cell, and the value that it had before a decision."""

    table: str
    key: int | str
    column: str
    before: Any


class Journal(BaseModel):
    """What a decision did to the database."""

    changes: list[Change]
    new_sessions: list[int]  # the ids of the rows that it added
    current_sessions: list[int]  # the ids of the rows that it left current, of the sessions that it concerns
    last_version: int  # the id of the newest version at that time
    last_session: int  # likewise, of the newest row of a session
    test_images_listed: bool | None  # before it, if it changed the test images

    @property
    def changed_test_images(self) -> bool:
        return self.test_images_listed is not None

    def keys(self, table: str, *columns: str) -> set[int | str]:
        """Gives the keys of a table's rows in which any of these columns changed."""
        return {change.key for change in self.changes if change.table == table and change.column in columns}


@dataclass
class OpenDecision:
    """A decision that is being made. `what` may be reworded, and more subjects may join."""

    what: str
    subjects: list[SubjectRow] = field(default_factory=list)


def _table(name: str) -> sa.TableClause:
    """Describes a table without its types, so that values pass as they are stored."""
    return sa.table(name, *(sa.column(column) for column in _TRACKED[name]))


def _snapshot(db: Db) -> _Snapshot:
    db.flush()
    return {name: {row[0]: row for row in db.execute(sa.select(_table(name)))} for name in _TRACKED}


def _changes(before: _Snapshot, after: _Snapshot) -> Iterator[Change]:
    for table, rows in before.items():
        for key, old_row in rows.items():
            for column, old, new in zip(_TRACKED[table], old_row, after[table][key], strict=True):
                # Only an exclusion is decided. The other states are worked out.
                follows_from_others = column == "state" and "excluded" not in (old, new)
                if old != new and not follows_from_others:
                    yield Change(table, key, column, old)


def record_events(db: Db, decision: DecisionRow, text: str) -> None:
    """Adds a line about a decision to the history of each subject whom it concerns."""
    by_participant = {db.get_one(SubjectRow, subject_id).participant: subject_id for subject_id in decision.subjects}
    subject_ids: list[int | None] = list(by_participant.values())
    for subject_id in subject_ids or [None]:
        db.add(EventRow(user=db.info["user"], subject_id=subject_id, what=text, decision_id=decision.id))


@contextmanager
def recording_decision(
    db: Db, what: str, reason: str, about: Iterable[SubjectRow | SessionRow]
) -> Iterator[OpenDecision]:
    """Records what is done inside as one decision `about` some subjects or sessions."""
    about = list(about)
    scans = [row.scan for row in about if isinstance(row, SessionRow)]
    made = OpenDecision(what, [row.subject if isinstance(row, SessionRow) else row for row in about])
    was_listed = read_settings(db).test_images_listed
    before = _snapshot(db)
    yield made
    after = _snapshot(db)

    current = sa.select(SessionRow.id).where(SessionRow.current, SessionRow.scan.in_(scans))
    changes = list(_changes(before, after))
    has_other_splits = any(change.table == "image" for change in changes)
    changed_test_images = has_other_splits or was_listed != read_settings(db).test_images_listed
    journal = Journal(
        changes=changes,
        new_sessions=[int(key) for key in after["session"] if key not in before["session"]],
        current_sessions=list(db.scalars(current)),
        last_version=db.scalar(sa.select(sa.func.max(VersionRow.id))) or 0,
        last_session=db.scalar(sa.select(sa.func.max(SessionRow.id))) or 0,
        test_images_listed=was_listed if changed_test_images else None,
    )
    decision = DecisionRow(
        user=db.info["user"],
        what=made.what,
        reason=reason.strip(),
        subjects=list(dict.fromkeys(subject.id for subject in made.subjects)),
        scans=scans,
        journal=journal.model_dump(mode="json"),
    )
    db.add(decision)
    db.flush()
    record_events(db, decision, f"{decision.what}. {decision.reason}" if decision.reason else decision.what)


def put_back(db: Db, changes: Iterable[Change]) -> None:
    """Gives each cell the value that it had."""
    db.flush()
    values_by_row: dict[tuple[str, int | str], dict[str, Any]] = {}
    for change in changes:
        values_by_row.setdefault((change.table, change.key), {})[change.column] = change.before
    for (name, key), values in values_by_row.items():
        table = _table(name)
        db.execute(sa.update(table).where(table.c[_TRACKED[name][0]] == key).values(values))
    db.expire_all()


def existing_rows(db: Db) -> set[tuple[str, int | str]]:
    """Gives the table and the key of every row that a journal could name."""
    return {(table, key) for table, rows in _snapshot(db).items() for key in rows}


def decision_rows(db: Db) -> Sequence[DecisionRow]:
    """Lists every decision, oldest first."""
    return db.scalars(sa.select(DecisionRow).order_by(DecisionRow.id)).all()


def described(row: DecisionRow) -> Decision:
    """Gives what the operator is shown of a decision."""
    return Decision.model_validate(row, from_attributes=True)
