"""Flags a session that was imported by mistake: the same betas again, or files named for another subject or session."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sqlalchemy import select

from voxelkeep.errors import InputError
from voxelkeep.handover import Handover
from voxelkeep.io.naming import NamedIds
from voxelkeep.io.provenance import Imported
from voxelkeep.qc.outliers import is_same_scan
from voxelkeep.store import lookup
from voxelkeep.store.database import Db
from voxelkeep.store.records import Flag
from voxelkeep.store.tables import SessionRow, SubjectRow
from voxelkeep.study.holding import flags_that_hold, refresh_states
from voxelkeep.text import bare_id, some

_SAME_BETAS = "same_betas"
_MIXUPS = ("other_subject", "other_session", "session_number", _SAME_BETAS)


def duplicates_of(db: Db, row: SessionRow) -> list[SessionRow]:
    """Finds the study's other sessions that have the same betas, in any units, and are not excluded."""
    query = select(SessionRow.id, SessionRow.betas_hash, SessionRow.signature).where(
        SessionRow.current, SessionRow.state != "excluded"
    )
    own_signature = np.frombuffer(row.signature or b"", "<f4")
    duplicates = []
    for other in db.execute(query).all():
        other_signature = np.frombuffer(other.signature or b"", "<f4")
        is_same = other.betas_hash == row.betas_hash or is_same_scan(own_signature, other_signature)
        if is_same and other.id != row.id:
            duplicates.append(db.get_one(SessionRow, other.id))
    return duplicates


def refuse_exact_copy(row: SessionRow, subject: SubjectRow, duplicates: Sequence[SessionRow]) -> None:
    """Refuses the very betas that the subject has under another number."""
    for other in duplicates:
        if other.subject is subject and other.betas_hash == row.betas_hash:
            raise InputError(
                "duplicate_session",
                f"These are the same betas as session {other.number} of {subject.name}. "
                f"They cannot also be session {row.number}.",
            )


def flag_duplicates(row: SessionRow, subject: SubjectRow, duplicates: Sequence[SessionRow]) -> None:
    """Gives a session a flag for each of its `duplicates`, in place of those that it had."""
    flags = [flag for flag in row.flags.files if flag.code != _SAME_BETAS]
    for other in duplicates:
        whose = "" if other.subject is subject else " of another subject"
        units = "" if other.betas_hash == row.betas_hash else ", in other units or saved again"
        message = f"These are the same betas as session {other.number}{whose}{units}. Exclude the one that is wrong."
        flags.append(Flag(code=_SAME_BETAS, message=message, holds=True))
    row.set_flags(files=flags)


def release_duplicates(db: Db, gone: SessionRow) -> None:
    """Looks again at the sessions that were flagged as duplicates of one that was excluded, replaced or moved."""
    for other in duplicates_of(db, gone):
        if any(flag.code == _SAME_BETAS for flag in other.flags.files):
            flag_duplicates(other, other.subject, duplicates_of(db, other))
            refresh_states(other.subject)


def _contradicts(named: str, subject: str) -> bool:
    """Says whether two bare ids are of one kind, and differ. A number says nothing about initials."""
    named_digits = [int(digits) for digits in re.findall(r"\d+", named)]
    own_digits = [int(digits) for digits in re.findall(r"\d+", subject)]
    if named_digits and own_digits:
        return named_digits != own_digits
    return not named_digits and not own_digits and named != subject


def _other_subjects(db: Db, subject: SubjectRow, named: Sequence[str], earlier: Sequence[Imported]) -> Iterator[str]:
    """Yields the ids in file names that are someone else's. A lab's own way to name a subject is flagged only once."""
    own = bare_id(subject.name)
    confirmed = {bare_id(name) for imported in earlier for name in imported.named_subjects}
    study_ids = {bare_id(other.name) for other in lookup.subjects(db)}
    for name in named:
        bare = bare_id(name)
        is_new_here = bare not in confirmed and (confirmed or _contradicts(bare, own))
        if bare != own and (bare in study_ids or is_new_here):
            yield name


def stated_ids(handover: Handover, named: NamedIds, stated_session: int | None) -> dict[str, Any]:
    """Gives the fields of `Imported` that say whose session, and which, the files and the table claim to be."""
    # In a dataset, the number in a session's label need not be its number in the study.
    own_number = handover.number_in_files if handover.number_in_files != handover.number else None
    return {
        "named_subjects": named.subjects,
        "named_numbers": [number for number in named.numbers if number != own_number],
        "stated_session": None if stated_session == own_number else stated_session,
    }


def name_flags(db: Db, subject: SubjectRow, number: int, imported: Imported) -> list[Flag]:
    """Flags files, and a trial table, that say that they are of another subject or session."""
    earlier = {
        row.number: Imported(**row.imported)
        for row in subject.included_sessions
        if row.number != number and not flags_that_hold(row)
    }
    flags = []
    if others := list(_other_subjects(db, subject, imported.named_subjects, list(earlier.values()))):
        message = (
            f"The file names say subject {some(others)}, not {subject.name}. These may be another subject's files."
        )
        flags.append(Flag(code="other_subject", message=message, holds=True))

    # A lab may number its visits differently from its sessions, as when the first visit was for anatomy.
    offsets = {0} | {named - other for other, record in earlier.items() for named in record.named_numbers}
    if numbers := [named for named in imported.named_numbers if named - number not in offsets]:
        message = f"The file names say session {some(numbers)}, not {number}. These may be the wrong files."
        flags.append(Flag(code="other_session", message=message, holds=True))

    if imported.stated_session not in (None, number):
        message = f"The trial table says session {imported.stated_session}, not {number}. It may be the wrong table."
        flags.append(Flag(code="session_number", message=message, holds=True))
    return flags


def review_mixups(db: Db, row: SessionRow) -> None:
    """Drops or rewords the flags of a session that was given another number or subject.

    No flag is added, since the operator has just said where the session belongs.
    """
    codes = {flag.code for flag in row.flags.files}
    found = name_flags(db, row.subject, row.number, Imported(**row.imported))
    unrelated = [flag for flag in row.flags.files if flag.code not in _MIXUPS]
    row.set_flags(files=unrelated + [flag for flag in found if flag.code in codes])
    if _SAME_BETAS in codes:
        flag_duplicates(row, row.subject, duplicates_of(db, row))
    release_duplicates(db, row)
