"""Takes a session in. All of it is read and checked before anything is written."""

from collections.abc import Iterator

from sqlalchemy import select

from voxelkeep.errors import InputError
from voxelkeep.handover import Handover
from voxelkeep.intake.session import CheckedSession, read_session
from voxelkeep.intake.stimuli import open_stimuli
from voxelkeep.progress import Progress
from voxelkeep.records import Flag, Imported
from voxelkeep.scoring.quality import NO_DATA, empty_trials
from voxelkeep.sessions.assessing import assess, earlier_profiles, insert_session
from voxelkeep.sessions.replacing import Earlier, is_same_data, keep_decisions, keep_exclusions
from voxelkeep.sessions.splits import register_pictures, splits_of
from voxelkeep.sessions.states import refresh_states, withdraw
from voxelkeep.sessions.subjects import known_subject, new_subject
from voxelkeep.store import lookup
from voxelkeep.store.arrays import content_hash, write_betas
from voxelkeep.store.database import Db, Store, Transaction, read_settings, write_settings
from voxelkeep.store.lookup import StoredTrial
from voxelkeep.store.places import subject_folder
from voxelkeep.store.spaces import voxel_space
from voxelkeep.store.tables import SessionRow, SubjectRow


def _twin_flags(db: Db, handover: Handover, betas_hash: str) -> Iterator[Flag]:
    twins = select(SessionRow).where(SessionRow.betas_hash == betas_hash, SessionRow.current)
    for twin in db.scalars(twins.where(SessionRow.state != "excluded")):
        message = f"These are the same betas as session {twin.number}"
        if twin.subject.name != handover.subject:
            yield Flag(code="same_betas", message=f"{message} of another subject.")
        elif twin.number != handover.number:
            raise InputError(f"{message} of {handover.subject}. They cannot also be session {handover.number}.")


def _trials(db: Db, session: CheckedSession) -> list[StoredTrial]:
    """With stand-in image ids, since nothing is registered yet."""
    splits = splits_of(db, [picture for picture in session.pictures if picture])
    ids = {picture.identity: index for index, picture in enumerate(session.pictures) if picture}
    rows = zip(session.trials, session.pictures, empty_trials(session.betas), strict=True)
    return [
        StoredTrial(
            number=number,
            run=trial.run or 0,
            image_id=ids[picture.identity] if picture else None,
            image_name=picture.name if picture else trial.label,
            correct=trial.correct,
            pressed=trial.pressed,
            old=trial.old,
            changed_mind=trial.changed_mind,
            exclusion_reason=NO_DATA if is_empty else None,
            split=splits[picture.identity] if picture else None,
        )
        for number, (trial, picture, is_empty) in enumerate(rows, 1)
    ]


def _remember_columns(db: Db, handover: Handover) -> None:
    if handover.columns:
        settings = read_settings(db)
        others = [mapping for mapping in settings.columns if mapping.image != handover.columns.image]
        write_settings(db, settings.model_copy(update={"columns": (handover.columns, *others)}))


def _earlier(db: Db, subject: SubjectRow | None, handover: Handover) -> Earlier | None:
    session = lookup.find_session(subject, handover.number) if subject and handover.replace else None
    return Earlier(session.id, session.path, lookup.trials_of(db, session.id)) if session else None


def add_session(
    store: Store, handover: Handover, progress: Progress, write: Transaction, may_be_repeat: bool = False
) -> bool:
    """Stores a session. Returns False if `may_be_repeat` and the study has this very session already."""
    with store.read() as db:
        settings, subject = read_settings(db), known_subject(db, handover.subject)
        if not may_be_repeat:
            lookup.session_to_replace(subject, handover.number, handover.replace)
        known = voxel_space(subject) if subject else None
        profiles = earlier_profiles(subject, handover.number)
        earlier = _earlier(db, subject, handover)
    stimuli = open_stimuli(store.locate(settings.images))
    session = read_session(handover, stimuli, known, settings.columns, progress.part(0, 0.85))
    progress("Checking the scan", 0.85)
    betas_hash = content_hash(session.betas)
    with store.read() as db:
        trials = _trials(db, session)
    notes = list(session.notes)
    if earlier:
        trials, remarks = keep_exclusions(store.files, earlier, trials, session.betas, handover.exclusions)
        notes += remarks
    row = assess(session.betas, trials, profiles)

    progress("Storing the session", 0.95)
    with write() as db:
        # Another operator may have added something while the files were read.
        subject = known_subject(db, handover.subject)
        if subject is None:
            subject = new_subject(db, store.files, handover.subject, session.space, betas_hash)
        if not session.space.same_as(space := voxel_space(subject)):
            raise InputError(f"These betas have {session.space}, but subject {subject.name} has {space}.")
        existing = lookup.find_session(subject, handover.number)
        is_same = existing is not None and is_same_data(existing, lookup.trials_of(db, existing.id), betas_hash, trials)
        if may_be_repeat and is_same and not handover.replace:
            return False
        flags = list(_twin_flags(db, handover, betas_hash))
        replaced = lookup.session_to_replace(subject, handover.number, handover.replace)
        if replaced and (earlier is None or earlier.id != replaced.id):
            raise InputError(f"Someone else changed session {handover.number} just now. Look at it again.")
        if session.stated_session not in (None, handover.number):
            message = (
                f"Its table says session {session.stated_session}, not {handover.number}. It may be the wrong table."
            )
            flags.append(Flag(code="session_number", message=message, holds=True))

        ids = register_pictures(db, filter(None, session.pictures))
        imported = Imported(sources=session.sources, notes=notes, motion=session.motion, flags=flags)
        row.number = handover.number
        row.betas_hash = betas_hash
        row.imported = imported.model_dump(mode="json")
        row.scan_date = session.scan_date
        row.notes = handover.notes
        if replaced:
            keep_decisions(replaced, row, is_same)
            replaced.current = False
            withdraw(replaced)
        row.path = write_betas(store.files, f"{subject_folder(subject.id)}/sessions/{row.number}", session.betas)
        pairs = zip(trials, session.pictures, strict=True)
        insert_session(db, subject, row, [t._replace(image_id=ids[p.identity] if p else None) for t, p in pairs])
        refresh_states(subject)
        _remember_columns(db, handover)
        lookup.record_event(db, f"{'Replaced' if replaced else 'Added'} session {row.number}", subject)
    store.files.recorded(row.path)
    return True
