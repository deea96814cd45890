"""Gives the sessions found in a folder their numbers, and recognises those that the study has.

A session is known by its label. Labels that count a subject's sessions from 1, such as ses-03, give the numbers. Any
others, such as ses-mri, ses-00 or a date, get numbers in the order of acquisition.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import count
from typing import NamedTuple

from sqlalchemy import select

from voxelkeep.io.bids import comparable
from voxelkeep.io.bids_datasets import acquisition_time
from voxelkeep.io.file_roles import FoundSession
from voxelkeep.io.files import natural_key
from voxelkeep.io.provenance import Imported
from voxelkeep.store import lookup
from voxelkeep.store.database import Db
from voxelkeep.store.records import OPEN_STATES
from voxelkeep.store.tables import JobRow
from voxelkeep.text import bare_id

_COUNTING_LABEL = re.compile(r"(|.*\D)(\d{1,4})")  # Longer numbers are dates.
_RANK_OF_WORD = {"baseline": -1, "pre": -1, "post": 1, "followup": 2}


class Placement(NamedTuple):
    """Where a found session is in the study, or will be."""

    subject: str
    number: int
    stored: Imported | None = None  # if the study has it
    acquired: datetime | None = None  # if that was needed to number it
    is_order_assumed: bool = False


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


def _numbers_from_labels(sessions: Sequence[FoundSession], known: Sequence[_Known]) -> list[int] | None:
    """Returns the labels' own numbers, if all of a subject's labels count the same kind of session."""
    counted = [_counted_number(session.label) for session in sessions]
    earlier = [_counted_number(each.label) for each in known if each.label]
    words = {each[0] if each else None for each in (*counted, *earlier)}
    if len(words) > 1 or None in words or len(set(counted)) < len(counted):
        return None
    return [each[1] for each in counted if each]


def _in_label_order(
    sessions: Sequence[FoundSession], numbers: list[int], known: Sequence[_Known], placed: dict[FoundSession, Placement]
) -> None:
    """Places sessions at their labels' numbers. A stored session without a label is taken to be that of its number."""
    by_number = {each.placement.number: each for each in known}
    spare_numbers = count(max([*by_number, *numbers]) + 1)
    for session, number in zip(sessions, numbers, strict=True):
        holder = by_number.get(number)
        if session in placed:
            continue
        if holder and not holder.label:
            placed[session] = holder.placement
        else:
            placed[session] = Placement(session.subject, next(spare_numbers) if holder else number)


def _in_acquisition_order(
    sessions: Sequence[FoundSession], known: Sequence[_Known], placed: dict[FoundSession, Placement]
) -> None:
    """Gives each new session the first free number after that of the session before it."""
    times = {session: acquisition_time(session) for session in sessions}
    ordered = sorted(sessions, key=lambda each: (_RANK_OF_WORD.get(each.label.casefold(), 0), natural_key(each.label)))
    has_times = None not in times.values()
    if has_times:
        ordered.sort(key=lambda session: times[session] or datetime.min)
    taken = {each.placement.number for each in known}
    found_again = {placed[each].number for each in sessions if each in placed and placed[each].subject == each.subject}
    previous = max(taken - found_again, default=0)
    for session in ordered:
        if session not in placed:
            number = next(number for number in count(previous + 1) if number not in taken)
            is_assumed = not has_times and len(sessions) > 1
            placed[session] = Placement(session.subject, number, acquired=times[session], is_order_assumed=is_assumed)
        if placed[session].subject == session.subject:
            previous = max(previous, placed[session].number)


def _is_from_someone_else(each: _Known, everyone: set[str]) -> bool:
    """Says whether a session came under another subject's name, and so has a label from their series of sessions."""
    named = set(map(bare_id, each.placement.stored.named_subjects)) if each.placement.stored else set()
    return bare_id(each.placement.subject) not in named and not named.isdisjoint(everyone)


def place_sessions(
    db: Db, found: Sequence[FoundSession], gets_number: Callable[[FoundSession], bool] = lambda _: True
) -> dict[FoundSession, Placement]:
    """Places the sessions that the study has, and the new ones that get a number.

    Time series are also known by their files' names, wherever they have been moved.
    """
    known = _known_sessions(db)
    by_file: dict[str, Placement] = {}
    for placement, _ in known:
        sources = placement.stored.sources if placement.stored else ()
        by_file |= {name: placement for name, _ in sources if name.startswith("sub-") and "bold" in name}
    by_subject = defaultdict(list)
    for session in found:
        by_subject[session.subject].append(session)
    everyone = {bare_id(subject) for subject in (*by_subject, *(each.placement.subject for each in known))}

    placed: dict[FoundSession, Placement] = {}
    for subject, sessions in by_subject.items():
        own = [each for each in known if each.placement.subject == subject]
        native = [each for each in own if not _is_from_someone_else(each, everyone)]
        for session in sessions:
            has_telling_names = not session.label or all("_ses-" in path.name for path in session.bold)
            moved = (by_file.get(path.name) for path in session.bold if has_telling_names)
            if same := _by_label(session, native, sessions) or next(filter(None, moved), None):
                placed[session] = same
        numbered = [session for session in sessions if session in placed or gets_number(session)]
        if numbers := _numbers_from_labels(numbered, native):
            _in_label_order(numbered, numbers, own, placed)
        elif not placed.keys() >= set(numbered):
            _in_acquisition_order(numbered, own, placed)
    return placed
