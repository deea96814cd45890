"""Gives the sessions found in a folder their numbers, and recognises those that the study has.

A session is known by its label. Labels that count a subject's sessions from 1, such as ses-03, give the numbers. Any
others, such as ses-mri, ses-00 or a date, get numbers in the order of acquisition.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import select

from voxelkeep.io.bids import comparable
from voxelkeep.io.bids_datasets import acquisition_time, time_tables
from voxelkeep.io.file_roles import FoundSession
from voxelkeep.io.files import is_fetched
from voxelkeep.io.provenance import Imported
from voxelkeep.store import lookup
from voxelkeep.store.database import Db
from voxelkeep.store.records import OPEN_STATES
from voxelkeep.store.tables import JobRow, SessionRow
from voxelkeep.text import bare_id, natural_key

_COUNTING_LABEL = re.compile(r"(|.*\D)(\d{1,4})")  # Longer numbers are dates.
_RANK_OF_WORD = {"baseline": -1, "pre": -1, "post": 1, "retest": 1, "followup": 2}


class Placement(NamedTuple):
    """Where a found session is in the study, or will be."""

    subject: str
    number: int
    stored: Imported | None = None  # if the study has it
    acquired: datetime | None = None  # if that was needed to number it
    is_order_assumed: bool = False
    unread: tuple[Path, ...] = ()  # tables of acquisition times that are not fetched


class _Known(NamedTuple):
    """A session that the study has, or whose import is queued."""

    placement: Placement
    label: str | None


def _known_sessions(db: Db) -> list[_Known]:
    known = []
    for subject in lookup.subjects(db):
        for session in subject.sessions:
            imported = Imported(**session.imported)
            known.append(_Known(Placement(subject.name, session.number, imported), imported.label))
    taken = {each.placement[:2] for each in known}
    for arguments in db.scalars(select(JobRow.arguments).where(JobRow.kind == "import", JobRow.state.in_(OPEN_STATES))):
        handover = arguments.get("handover")
        if handover and (handover["subject"], handover["number"]) not in taken:
            known.append(_Known(Placement(handover["subject"], handover["number"]), handover.get("session_label")))
    return known


def _by_label(session: FoundSession, known: Sequence[_Known], siblings: Sequence[FoundSession]) -> Placement | None:
    """Finds the session with this label. Leading zeros and case count only if the dataset has both spellings."""
    has_twin = sum(comparable(other.label) == comparable(session.label) for other in siblings) > 1
    for placement, label in known:
        if label and (label == session.label or (not has_twin and comparable(label) == comparable(session.label))):
            return placement
    return None


def _counted_number(label: str) -> tuple[str, int] | None:
    """Splits a label that counts sessions into its word and its number. A subject's only session is their first."""
    match = _COUNTING_LABEL.fullmatch(label or "1")
    return (match[1].casefold(), int(match[2])) if match and int(match[2]) else None


class _Numbering:
    """Places one subject's sessions, beside those that the study has."""

    def __init__(self, subject: str, known: Sequence[_Known], placed: dict[FoundSession, Placement]) -> None:
        self._subject = subject
        self._by_number = {each.placement.number: each for each in known}
        self._placed = placed

    def match_unlabelled(self, sessions: Sequence[FoundSession]) -> None:
        """Takes a stored session without a label for the one whose label has its number, if only one does."""
        numbers = [counted[1] if (counted := _counted_number(session.label)) else 0 for session in sessions]
        for session, number in zip(sessions, numbers, strict=True):
            holder = self._by_number.get(number)
            if holder and not holder.label and numbers.count(number) == 1:
                self._placed.setdefault(session, holder.placement)

    def by_labels(self, sessions: Sequence[FoundSession], numbers: list[int]) -> None:
        """Gives each new session its label's number or, if that is taken, the next after all others."""
        spare_numbers = count(max([*self._by_number, *numbers]) + 1)
        for session, number in zip(sessions, numbers, strict=True):
            if session not in self._placed:
                self._placed[session] = Placement(
                    self._subject, next(spare_numbers) if number in self._by_number else number
                )

    def by_acquisition(self, sessions: Sequence[FoundSession], times: dict[FoundSession, datetime | None]) -> None:
        """Gives each new session the first free number after that of the session before it."""
        ordered = sorted(
            sessions, key=lambda each: (_RANK_OF_WORD.get(each.label.casefold(), 0), natural_key(each.label))
        )
        has_times = None not in times.values()
        if has_times:
            ordered.sort(key=lambda session: times[session] or datetime.min)
        is_assumed = not has_times and len(sessions) > 1
        unread = tuple(path for each in sessions for path in time_tables(each) if is_assumed and not is_fetched(path))
        stored = [self._placed[each] for each in sessions if each in self._placed]
        found_again = {each.number for each in stored if each.subject == self._subject}
        previous = max(self._by_number.keys() - found_again, default=0)
        for session in ordered:
            if session not in self._placed:
                number = next(number for number in count(previous + 1) if number not in self._by_number)
                self._placed[session] = Placement(self._subject, number, None, times[session], is_assumed, unread)
            if self._placed[session].subject == self._subject:
                previous = max(previous, self._placed[session].number)

    def number(self, sessions: Sequence[FoundSession], stored_labels: Sequence[str]) -> None:
        """Numbers by the labels if they count one series of sessions, or nothing better is known. Else by time."""
        new = [session for session in sessions if session not in self._placed]
        if not new:
            return None
        labels = [*(session.label for session in new), *stored_labels]
        counted = [each for label in labels if (each := _counted_number(label))]
        numbers = [number for _, number in counted]
        are_distinct = len(set(numbers)) == len(labels)
        if are_distinct and len({word for word, _ in counted}) == 1:
            return self.by_labels(new, numbers[: len(new)])
        times = {session: acquisition_time(session) for session in sessions}
        if are_distinct and None in times.values():
            return self.by_labels(new, numbers[: len(new)])
        return self.by_acquisition(sessions, times)


def _named_subjects(each: _Known) -> set[str]:
    return set(map(bare_id, each.placement.stored.named_subjects)) if each.placement.stored else set()


def _is_from_someone_else(each: _Known, own_ids: set[str], everyone: set[str]) -> bool:
    """Says whether a session came under another subject's name, and so has a label from their series of sessions."""
    named = _named_subjects(each)
    return named.isdisjoint(own_ids) and not named.isdisjoint(everyone)


def _present_ids(db: Db, known: Sequence[_Known], in_dataset: Collection[str]) -> dict[str, str]:
    """Finds the subjects whom the study knows by another id, since they were renamed or their id was typed otherwise.

    Their stored sessions must have come from files with the dataset's id.
    """
    subjects = lookup.subjects(db)
    present = {}
    for name in set(in_dataset) - {subject.name for subject in subjects}:
        from_its_files = {each.placement.subject for each in known if bare_id(name) in _named_subjects(each)}
        for subject in subjects:
            has_had_the_id = bare_id(name) in map(bare_id, (subject.name, *subject.former_names))
            if has_had_the_id and subject.name in from_its_files and subject.name not in in_dataset:
                present[name] = subject.name
    return present


def place_sessions(
    db: Db,
    found: Sequence[FoundSession],
    gets_number: Callable[[FoundSession], bool] = lambda _: True,
    follows_renames: bool = True,
) -> dict[FoundSession, Placement]:
    """Places the sessions that the study has, and the new ones that get a number.

    Time series are also known by their files' names, wherever they have been moved.
    """
    known = _known_sessions(db)
    by_file: dict[str, Placement] = {}
    for placement, _ in known:
        sources = placement.stored.sources if placement.stored else ()
        by_file |= {name: placement for name, _ in sources if name.startswith("sub-") and "bold" in name}
    by_id = defaultdict(list)
    for session in found:
        by_id[session.subject].append(session)
    everyone = {bare_id(subject) for subject in (*by_id, *(each.placement.subject for each in known))}
    present_ids = _present_ids(db, known, by_id) if follows_renames else {}

    placed: dict[FoundSession, Placement] = {}
    for name, sessions in by_id.items():
        subject = present_ids.get(name, name)
        own = [each for each in known if each.placement.subject == subject]
        native = [each for each in own if not _is_from_someone_else(each, {bare_id(name), bare_id(subject)}, everyone)]
        for session in sessions:
            has_telling_names = not session.label or all("_ses-" in path.name for path in session.bold)
            moved = (by_file.get(path.name) for path in session.bold if has_telling_names)
            if same := _by_label(session, native, sessions) or next(filter(None, moved), None):
                placed[session] = same
        numbered = [session for session in sessions if session in placed or gets_number(session)]
        numbering = _Numbering(subject, own, placed)
        numbering.match_unlabelled(numbered)
        numbering.number(numbered, [each.label for each in native if each.label])
    return placed


def removed_labels(db: Db) -> set[tuple[str, str]]:
    """Lists the subject and the comparable label of each session that an operator has removed."""
    rows = db.scalars(select(SessionRow).where(SessionRow.removed))
    return {(row.subject.plain_name, comparable(row.imported.get("label") or "")) for row in rows}
