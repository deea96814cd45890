"""Flags a session that was plainly handed over by mistake: the same betas again, or files named for another."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
from sqlalchemy import select

from voxelkeep.errors import InputError
from voxelkeep.intake.files import some
from voxelkeep.parsing import bare_id
from voxelkeep.records import Flag, Imported
from voxelkeep.scoring.signature import is_same_scan
from voxelkeep.sessions.doubts import open_doubts, stored_flags
from voxelkeep.sessions.states import refresh_states
from voxelkeep.store import lookup
from voxelkeep.store.database import Db
from voxelkeep.store.tables import SessionRow, SubjectRow

_SAME_BETAS = "same_betas"
_OF_ITS_PLACE = ("other_subject", "other_session", "session_number", _SAME_BETAS)


def twins_of(db: Db, row: SessionRow) -> list[SessionRow]:
    """Finds the study's other sessions that have the same betas, in any units, and are not excluded."""
    query = select(SessionRow.id, SessionRow.betas_hash, SessionRow.signature).where(
        SessionRow.current, SessionRow.state != "excluded"
    )
    own_signature = np.frombuffer(row.signature or b"", "<f4")
    twins = []
    for other in db.execute(query).all():
        other_signature = np.frombuffer(other.signature or b"", "<f4")
        is_twin = other.betas_hash == row.betas_hash or is_same_scan(own_signature, other_signature)
        if is_twin and other.id != row.id:
            twins.append(db.get_one(SessionRow, other.id))
    return twins


def refuse_exact_copy(row: SessionRow, subject: SubjectRow, twins: Sequence[SessionRow]) -> None:
    """Refuses the very betas that the subject has under another number."""
    for twin in twins:
        if twin.subject is subject and twin.betas_hash == row.betas_hash:
            raise InputError(
                f"These are the same betas as session {twin.number} of {subject.name}. "
                f"They cannot also be session {row.number}."
            )


def flag_twins(row: SessionRow, subject: SubjectRow, twins: Sequence[SessionRow]) -> None:
    """Gives a session a flag for each of its `twins`, in place of those that it had."""
    flags = [flag for flag in row.imported["flags"] if flag["code"] != _SAME_BETAS]
    for twin in twins:
        whose = "" if twin.subject is subject else " of another subject"
        units = "" if twin.betas_hash == row.betas_hash else ", in other units or saved again"
        message = f"These are the same betas as session {twin.number}{whose}{units}. Exclude the one that is wrong."
        flags.append(Flag(code=_SAME_BETAS, message=message, holds=True).model_dump())
    row.imported = row.imported | {"flags": flags}


def release_twins(db: Db, gone: SessionRow) -> None:
    """Looks again at the sessions that were flagged as copies of one that was excluded, replaced or moved."""
    for twin in twins_of(db, gone):
        if any(flag["code"] == _SAME_BETAS for flag in twin.imported["flags"]):
            flag_twins(twin, twin.subject, twins_of(db, twin))
            refresh_states(twin.subject)


def _contradicts(named: str, subject: str) -> bool:
    """Says whether two bare ids are of one kind, and differ. A number says nothing about initials."""
    named_digits = [int(digits) for digits in re.findall(r"\d+", named)]
    own_digits = [int(digits) for digits in re.findall(r"\d+", subject)]
    if named_digits and own_digits:
        return named_digits != own_digits
    return not named_digits and not own_digits and named != subject


def _other_subjects(db: Db, subject: SubjectRow, named: Sequence[str], earlier: Sequence[Imported]) -> Iterator[str]:
    """Yields the ids in file names that are someone else's. A lab's own way to name them is asked about once."""
    own = bare_id(subject.name)
    vouched = {bare_id(name) for imported in earlier for name in imported.named_subjects}
    study_ids = {bare_id(other.name) for other in lookup.subjects(db)}
    for name in named:
        bare = bare_id(name)
        if bare == own:
            continue
        is_new_here = bare not in vouched and (vouched or _contradicts(bare, own))
        if bare in study_ids or is_new_here:
            yield name


def name_flags(db: Db, subject: SubjectRow, number: int, imported: Imported) -> list[Flag]:
    """Flags files, and a trial table, that say that they are of another subject or session."""
    earlier = {
        row.number: Imported(**row.imported)
        for row in subject.sessions
        if row.number != number and row.state != "excluded" and not open_doubts(row, stored_flags(row))
    }
    flags = []
    if others := list(_other_subjects(db, subject, imported.named_subjects, list(earlier.values()))):
        message = f"The files' names say subject {some(others)}, not {subject.name}. They may be someone else's."
        flags.append(Flag(code="other_subject", message=message, holds=True))

    # A lab may count its visits otherwise than its sessions, as when the first was for anatomy.
    offsets = {0} | {named - other for other, record in earlier.items() for named in record.named_numbers}
    if numbers := [named for named in imported.named_numbers if named - number not in offsets]:
        message = f"The files' names say session {some(numbers)}, not {number}. They may be the wrong files."
        flags.append(Flag(code="other_session", message=message, holds=True))

    if imported.stated_session not in (None, number):
        message = f"Its table says session {imported.stated_session}, not {number}. It may be the wrong table."
        flags.append(Flag(code="session_number", message=message, holds=True))
    return flags


def review_slips(db: Db, row: SessionRow) -> None:
    """Drops or rewords the flags of a session that has another number or subject now.

    None is added, since the operator has just said where it belongs.
    """
    imported = Imported(**row.imported)
    codes = {flag.code for flag in imported.flags}
    still_found = [flag for flag in name_flags(db, row.subject, row.number, imported) if flag.code in codes]
    unconcerned = [flag for flag in imported.flags if flag.code not in _OF_ITS_PLACE]
    row.imported = row.imported | {"flags": [flag.model_dump() for flag in (*unconcerned, *still_found)]}
    if _SAME_BETAS in codes:
        flag_twins(row, row.subject, twins_of(db, row))
    release_twins(db, row)
