"""Records an operator's decision with the values that it changed, so that it can be undone.

No decision deletes a row or a file. So the old values of a few columns are all that needs keeping.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa
from pydantic import BaseModel

from voxelkeep.store.database import Db, read_settings
from voxelkeep.store.records import Decision, Flag, SessionFlags
from voxelkeep.store.tables import DecisionRow, EventRow, SessionRow, SubjectRow, VersionRow

# By table: its key, and then each column that a decision may change.
_TRACKED = {
    "subject": ("id", "name"),
    "session": (
        *("id", "number", "current", "removed", "state", "exclusion_reason", "scan_date", "notes"),
        *("check", "evidence", "flags"),
    ),
    "model": ("id", "active_number"),
    "version": ("id", "outdated"),
    "image": ("id", "split"),
    "inbox_entry": ("folder", "subject", "number"),
}
# Each group of flags is a cell of its own, such as "flags.accepted", so that undoing a decision keeps what the checks
# have found since. The flags of a check are always put back with its record.
_RECORD_OF_FLAGS = {"flags.model": "check", "flags.signal": "evidence"}
_Snapshot = dict[tuple[str, int | str], dict[str, Any]]  # by table and key: the row's cells, as SQLite holds them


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
class _OpenDecision:
    """A decision that is being made. `what` may be reworded, and more subjects may join."""

    what: str
    subjects: list[SubjectRow]


def _table(name: str) -> sa.TableClause:
    """Describes a table without its types, so that values pass as they are stored."""
    return sa.table(name, *(sa.column(column) for column in _TRACKED[name]))


def _snapshot(db: Db) -> _Snapshot:
    db.flush()
    snapshot = {}
    for name, columns in _TRACKED.items():
        for row in db.execute(sa.select(_table(name))):
            cells = dict(zip(columns, row, strict=True))
            if name == "session":
                flags = json.loads(cells.pop("flags"))
                cells |= {f"flags.{group}": flags.get(group, []) for group in SessionFlags.model_fields}
            snapshot[name, row[0]] = cells
    return snapshot


def _changes(before: _Snapshot, after: _Snapshot) -> Iterator[Change]:
    for (table, key), old in before.items():
        new = after[table, key]
        changed = {column for column in old if old[column] != new[column]}
        if "state" in changed and "excluded" not in (old["state"], new["state"]):
            changed.remove("state")  # Only an exclusion is decided. The other states are worked out.
        for column, value in old.items():
            if column in changed or _RECORD_OF_FLAGS.get(column) in changed:
                yield Change(table, key, column, value)


def record_events(db: Db, decision: DecisionRow, text: str) -> None:
    """Adds a line about a decision to the history of each subject whom it concerns."""
    by_participant = {db.get_one(SubjectRow, subject_id).participant: subject_id for subject_id in decision.subjects}
    subject_ids: list[int | None] = list(by_participant.values())
    for subject_id in subject_ids or [None]:
        db.add(EventRow(user=db.info["user"], subject_id=subject_id, what=text, decision_id=decision.id))


@contextmanager
def recording_decision(
    db: Db, what: str, reason: str, about: Iterable[SubjectRow | SessionRow]
) -> Iterator[_OpenDecision]:
    """Records what is done inside as one decision `about` some subjects or sessions."""
    about = list(about)
    scans = [row.scan for row in about if isinstance(row, SessionRow)]
    made = _OpenDecision(what, [row.subject if isinstance(row, SessionRow) else row for row in about])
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
        new_sessions=[int(key) for table, key in after if table == "session" and (table, key) not in before],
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


def restore_cells(db: Db, changes: Iterable[Change]) -> None:
    """Gives each cell the value that it had."""
    values_by_row: dict[tuple[str, int | str], dict[str, Any]] = {}
    for change in changes:
        if change.column.startswith("flags."):
            group = change.column.removeprefix("flags.")
            db.get_one(SessionRow, change.key).set_flags(**{group: [Flag(**flag) for flag in change.before]})
        else:
            values_by_row.setdefault((change.table, change.key), {})[change.column] = change.before
    db.flush()
    for (name, key), values in values_by_row.items():
        table = _table(name)
        db.execute(sa.update(table).where(table.c[_TRACKED[name][0]] == key).values(values))
    db.expire_all()


def existing_rows(db: Db) -> set[tuple[str, int | str]]:
    """Gives the table and the key of every row that a journal could name."""
    return set(_snapshot(db))


def decision_rows(db: Db) -> Sequence[DecisionRow]:
    """Lists every decision, oldest first."""
    return db.scalars(sa.select(DecisionRow).order_by(DecisionRow.id)).all()


def described(row: DecisionRow) -> Decision:
    return Decision.model_validate(row, from_attributes=True)
