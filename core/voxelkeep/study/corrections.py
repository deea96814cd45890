"""Corrects mistakes: renames a subject, moves or removes a session, and gives a subject another mask.

No correction deletes a row or a file. The old rows stay, for undo and for the versions that were trained on them.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import select

from voxelkeep.arguments import check_name
from voxelkeep.errors import Fix, InputError
from voxelkeep.handover import MaskChoice
from voxelkeep.io.masks import Atlas, Geometry, read_atlas, regions_in, resample_atlas
from voxelkeep.io.space import VoxelSpace
from voxelkeep.progress import Progress
from voxelkeep.qc.scan import empty_trials
from voxelkeep.store import lookup
from voxelkeep.store.arrays import content_hash, write_betas
from voxelkeep.store.database import Db, Store
from voxelkeep.store.journal import recording_decision
from voxelkeep.store.layout import subject_folder
from voxelkeep.store.lookup import StoredTrial
from voxelkeep.store.tables import SET_ASIDE, InboxRow, ModelRow, SessionRow, SubjectRow
from voxelkeep.study.betas import Reread, betas_in_space, voxel_space
from voxelkeep.study.decisions import stop_jobs_of
from voxelkeep.study.holding import forget_baseless_checks, forget_joint_tests, refresh_states, withdraw
from voxelkeep.study.importing import known_subject, new_subject
from voxelkeep.study.mixups import duplicates_of, refuse_exact_copy, release_duplicates, review_mixups
from voxelkeep.study.quality import (
    COMPARED_SESSIONS,
    Floats,
    SessionAsRead,
    assess,
    copy_session_fields,
    earlier_profiles,
    insert_session,
    profile_of,
    read_stored,
    still_current,
)
from voxelkeep.study.replacing import keep_decisions
from voxelkeep.text import counted

# Renaming a subject


def set_aside_if_empty(db: Db, subject: SubjectRow) -> None:
    """Takes a subject without sessions out of the study, and frees their name. Undo can bring them back."""
    if not subject.sessions and not subject.is_set_aside:
        subject.name = f"{subject.name}{SET_ASIDE}{subject.id}"
        db.flush()


def require_free_name(db: Db, name: str, subject: SubjectRow, advice: str = "") -> None:
    """Refuses a name that another subject has, in upper or lower case. `advice` ends the error's message."""
    for other in lookup.subjects(db):
        if other is not subject and other.name.casefold() == name.casefold():
            raise InputError("subject_exists", f"The study already has a subject '{other.name}'. {advice}".strip())


def follow_new_name(db: Db, subject: SubjectRow, old: str) -> None:
    """Gives a subject's new name to their inbox folders, and to the rows that they had under earlier masks."""
    new = subject.plain_name
    subject.former_names = [name for name in dict.fromkeys([*subject.former_names, old]) if name != new]
    for entry in db.scalars(select(InboxRow).where(InboxRow.subject == old)):
        if lookup.inbox_owner(db, entry) == subject.participant:
            entry.subject = new
    for other in lookup.all_subjects(db):
        if other.is_set_aside and other.participant == subject.participant:
            other.name = f"{new}{SET_ASIDE}{other.id}"


def rename_subject(store: Store, name: str, to: str, reason: str) -> None:
    """Gives a subject another id. Their models stay as they are."""
    to = check_name(to)
    with store.write() as db:
        subject = lookup.get_subject(db, name)
        if to == name:
            raise InputError("nothing_to_change", f"{name} already has that id.")
        require_free_name(db, to, subject, f"If both are the same person, move the sessions of {name} to that subject.")
        stop_jobs_of(db, subject, new_name=to)
        with recording_decision(db, f"Renamed {name} to {to}", reason, [subject]):
            subject.name = to
            follow_new_name(db, subject, old=name)
            for session in subject.sessions:
                review_mixups(db, session)
            refresh_states(subject)


# Taking a session from one subject's row to another's


class _MovingSession(NamedTuple):
    """A session that has been assessed in another subject's voxels, and is not stored there yet."""

    stored: SessionAsRead
    reread: Reread
    row: SessionRow
    trials: list[StoredTrial]


def _prepare_move(
    store: Store, stored: SessionAsRead, space: VoxelSpace, profiles: Sequence[Floats], progress: Progress
) -> _MovingSession:
    """Gets a session's betas in `space`, and assesses them beside the new subject's `profiles`."""
    reread = betas_in_space(store, stored.id, space, progress)
    trials = []
    for trial, is_empty in zip(stored.trials, empty_trials(reread.betas), strict=True):
        if is_empty:
            trials.append(trial.excluded("empty"))
        else:
            trials.append(trial if trial.exclusion == "operator" else trial.excluded(None))
    row, trials = assess(reread.betas, trials, profiles)
    row.betas_hash = content_hash(reread.betas)
    return _MovingSession(stored, reread, row, trials)


def _take_out(db: Db, session: SessionRow) -> None:
    """Takes a session from its subject, and each model back to before it learned it."""
    withdraw(session)
    session.current = False
    forget_baseless_checks(session.subject)
    release_duplicates(db, session)
    refresh_states(session.subject)


def _put_in(db: Db, store: Store, move: _MovingSession, subject: SubjectRow, number: int) -> None:
    """Stores a session that was taken out as session `number` of `subject`, with what was decided about it."""
    session = db.get_one(SessionRow, move.stored.id)
    row = move.row
    copy_session_fields(session, row)
    row.number = number
    row.imported = move.reread.imported.model_dump(mode="json")
    row.set_flags(files=move.stored.file_flags)  # Taking out a duplicate may have cleared those of the old row.
    keep_decisions(session, row, is_same=False)
    row.path = write_betas(store.files, f"{subject_folder(subject.id)}/sessions/{number}", move.reread.betas)
    insert_session(db, subject, row, move.trials)
    review_mixups(db, row)
    refresh_states(subject)


# Moving and removing a session


def _require_free_number(subject: SubjectRow | None, number: int) -> None:
    if subject and lookup.find_session(subject, number):
        raise InputError(
            "session_exists", f"{subject.name} already has a session {number}. Move or remove that one first."
        )


def _redirect_inbox(db: Db, session: SessionRow, subject: str, number: int) -> None:
    """Points the session's folder in the inbox at its new subject and number."""
    query = select(InboxRow).where(InboxRow.subject == session.subject.name, InboxRow.number == session.number)
    for entry in db.scalars(query):
        if lookup.inbox_owner(db, entry) == session.subject.participant:
            entry.subject = subject
            entry.number = number


def _renumber(store: Store, name: str, number: int, to: int, reason: str) -> None:
    """Gives a session another number. If it thereby passes others, the models learn those again in the new order."""
    with store.write() as db:
        session = lookup.get_session(db, name, number)
        subject = session.subject
        _require_free_number(subject, to)
        stop_jobs_of(db, subject)
        with recording_decision(db, f"Moved session {number} of {subject.name} to number {to}", reason, [session]):
            passed = [other for other in subject.sessions if min(number, to) < other.number < max(number, to)]
            if passed and session.state == "learned":
                for each in (session, *passed):
                    withdraw(each)
            forget_joint_tests(session)
            _redirect_inbox(db, session, name, to)
            for row in subject.all_sessions:
                if row.scan == session.scan:
                    row.number = to
            review_mixups(db, session)
            refresh_states(subject)


def _move_to_subject(
    store: Store, name: str, number: int, to_name: str, to: int, reason: str, progress: Progress
) -> None:
    """Gives a session to another subject. A new one gets the voxels that it has."""
    stored = read_stored(store, name, number)
    with store.read() as db:
        target = known_subject(db, to_name)
        _require_free_number(target, to)
        snapshot = lookup.SubjectSnapshot.of(db, target)
        space = voxel_space(target or lookup.get_subject(db, name))
        profiles = earlier_profiles(target, to)
    move = _prepare_move(store, stored, space, profiles, progress)

    with store.write() as db:
        session = still_current(db, stored)
        source = session.subject
        stop_jobs_of(db, source)
        what = f"Moved session {number} of {name} to {to_name}, as session {to}"
        with recording_decision(db, what, reason, [session]) as decision:
            target = known_subject(db, to_name)
            snapshot.confirm(db, to_name, target)
            if target is None:
                target = new_subject(db, store.files, to_name, space, move.row.betas_hash)
                target.places = source.places
                target.geometry = source.geometry
            elif not voxel_space(target).same_as(space):
                raise InputError(
                    "changed_meanwhile", f"Someone else has just changed {to_name}. Check the subject, and try again."
                )
            _require_free_number(target, to)
            decision.subjects.append(target)
            _redirect_inbox(db, session, to_name, to)
            _take_out(db, session)
            set_aside_if_empty(db, source)
            move.row.number = to
            refuse_exact_copy(move.row, target, duplicates_of(db, move.row))
            _put_in(db, store, move, target, to)
    store.files.recorded(move.row.path)


def move_session(
    store: Store, subject: str, number: int, to_subject: str, to_number: int, reason: str, progress: Progress
) -> None:
    if to_subject != subject:
        _move_to_subject(store, subject, number, to_subject, to_number, reason, progress)
    elif to_number != number:
        _renumber(store, subject, number, to_number, reason)
    else:
        raise InputError(
            "missing_option",
            "Choose where to move the session: to another subject, or to another number.",
            Fix("to_subject"),
            Fix("to_session"),
        )


def remove_session(store: Store, subject: str, number: int, reason: str) -> None:
    """Takes a session out of the study, and frees its number. Its betas stay on the disk, for undo."""
    with store.write() as db:
        session = lookup.get_session(db, subject, number)
        stop_jobs_of(db, session.subject)
        with recording_decision(db, f"Removed session {number} of {subject}", reason, [session]):
            session.removed = True
            _take_out(db, session)
            set_aside_if_empty(db, session.subject)


# Changing the mask. The subject gets a new row, since every stored file and version rests on the old voxels.


def _new_space(atlas: Atlas, choice: MaskChoice, old: VoxelSpace, subject: str) -> VoxelSpace:
    if choice.resample_mask:
        atlas = resample_atlas(atlas, old.grid)
    space = atlas.select(choice.labels, choice.threshold)
    if space.same_as(old):
        raise InputError("nothing_to_change", f"{subject} already has exactly those voxels.")
    if old.grid.is_volume and old.grid.affine is not None and not old.grid.matches(space.grid):
        raise InputError(
            "grid_mismatch",
            f"The mask has {space.grid}, but {subject} has {old.grid}. A mask in the same space can be resampled to "
            "the data's grid.",
            Fix("resample_mask", True),
        )
    return space


def _new_geometry(old: SubjectRow, atlas: Atlas, space: VoxelSpace) -> Geometry:
    """Keeps what is known of the grid, if that stays, and takes the regions from the new mask."""
    has_same_grid = voxel_space(old).grid.matches(space.grid)
    geometry = Geometry.from_bytes(old.geometry if has_same_grid else None)
    regions = regions_in(atlas, space) if atlas.has_labels else None
    return replace(geometry, regions=regions if regions and len(regions.names) > 1 else None)


def _successor(db: Db, store: Store, old: SubjectRow, space: VoxelSpace, first: _MovingSession) -> SubjectRow:
    """Makes the subject's new row, with the same models and nothing learned."""
    models = [ModelRow(name=model.name, recipe=model.recipe, paused=model.paused) for model in old.models]
    subject = new_subject(db, store.files, old.plain_name, space, first.row.betas_hash, models)
    subject.participant = old.participant
    subject.former_names = old.former_names
    if space.grid.places is not None:
        subject.places = space.grid.places.astype("<i8").tobytes()
    return subject


def change_mask(store: Store, name: str, choice: MaskChoice, reason: str, progress: Progress) -> None:
    """Gives a subject the voxels of another mask, in all their sessions. Every model then starts afresh."""
    with store.read() as db:
        subject = lookup.get_subject(db, name)
        old_space = voxel_space(subject)
        numbers = [session.number for session in subject.sessions]
        in_use = {session.number for session in subject.sessions if session.state != "excluded"}
    atlas = read_atlas(choice.mask)
    space = _new_space(atlas, choice, old_space, name)

    moves: list[_MovingSession] = []
    profiles: list[Floats] = []
    for number, share in progress.each(numbers):
        part = share.prefixed(f"Session {number}: ")
        part("Reading the data again")
        move = _prepare_move(store, read_stored(store, name, number), space, profiles[-COMPARED_SESSIONS:], part)
        moves.append(move)
        if number in in_use:
            profiles.append(profile_of(move.row))

    with store.write() as db:
        old = lookup.get_subject(db, name)
        sessions = [still_current(db, move.stored) for move in moves]
        if sessions != old.sessions:
            raise InputError(
                "changed_meanwhile",
                f"Someone else has just changed the sessions of {name}. Check the sessions, and try again.",
            )
        stop_jobs_of(db, old)
        what = f"Changed the mask of {name} to {choice.mask[0].name}, with {counted(len(space), 'voxel')}"
        with recording_decision(db, what, reason, sessions) as decision:
            for session in sessions:
                _take_out(db, session)
            set_aside_if_empty(db, old)
            subject = _successor(db, store, old, space, moves[0])
            subject.map_files = (old.map_files or {}) | {"mask": [store.portable_file(path) for path in choice.mask]}
            subject.geometry = _new_geometry(old, atlas, space).to_bytes()
            decision.subjects.append(subject)
            for session, move in zip(sessions, moves, strict=True):
                _put_in(db, store, move, subject, session.number)
    store.files.recorded(*(move.row.path for move in moves))
