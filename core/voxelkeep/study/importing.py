"""Imports a session, and makes its subject if they are new. All is read and checked before anything is written.

Start at `add_session`, at the end. Its steps come before it, in the order in which it takes them.
"""

from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import update

from voxelkeep.errors import InputError
from voxelkeep.handover import Handover
from voxelkeep.io.bids import ChosenSeries, choose_series
from voxelkeep.io.provenance import Imported
from voxelkeep.io.session import CheckedSession, read_session
from voxelkeep.io.space import VoxelSpace
from voxelkeep.io.stimuli import open_stimuli
from voxelkeep.learning.recipes import RECIPES
from voxelkeep.progress import Progress
from voxelkeep.qc.scan import empty_trials
from voxelkeep.store import lookup
from voxelkeep.store.arrays import content_hash, read_betas, write_betas
from voxelkeep.store.database import Db, Store, Transaction, read_settings, write_settings
from voxelkeep.store.deleting import files_in_own_folders
from voxelkeep.store.files import StudyFiles
from voxelkeep.store.journal import recording_decision
from voxelkeep.store.layout import has_recorded_name, is_own, subject_folder
from voxelkeep.store.lookup import StoredTrial
from voxelkeep.store.settings import Settings
from voxelkeep.store.tables import JobRow, ModelRow, SessionRow, SubjectRow
from voxelkeep.study.betas import stored_handover, voxel_space
from voxelkeep.study.holding import refresh_states, withdraw
from voxelkeep.study.mixups import duplicates_of, flag_duplicates, name_flags, refuse_exact_copy, release_duplicates
from voxelkeep.study.quality import Floats, SessionAsRead, assess, earlier_profiles, insert_session
from voxelkeep.study.replacing import is_same_data, keep_decisions, keep_exclusions
from voxelkeep.study.splits import AssignedSplit, assign_splits, register_images
from voxelkeep.text import some


def _default_models(settings: Settings) -> list[ModelRow]:
    """Makes the models that every subject starts with: `linear`, and the network that the settings name."""
    recipes = {"linear": RECIPES["linear"], settings.encoder: settings.network_recipe}
    return [ModelRow(name=name, recipe=recipe.model_dump(mode="json")) for name, recipe in recipes.items()]


def known_subject(db: Db, name: str) -> SubjectRow | None:
    """Finds a subject, or None for a new one. It refuses a name that differs from a known one only in case."""
    for subject in lookup.subjects(db):
        if subject.name != name and subject.name.casefold() == name.casefold():
            raise InputError(
                "similar_subject", f"The study has a subject '{subject.name}'. Did you mean it by '{name}'?"
            )
    return lookup.find_subject(db, name)


def _is_someone_elses(files: StudyFiles, subject_id: int, betas_hash: str) -> bool:
    """Says whether the folder that a new subject would get is taken.

    The lab may have made the folder. Or an older database was restored, and the folder has the sessions of a subject
    whom that database lacks. If the new betas are among those, it is the same person, who gets their folder back.
    """
    folder = files.root / subject_folder(subject_id)
    if folder.exists() and not (folder / "sessions").is_dir():
        return True
    unrecorded = files.markers.found("unrecorded")
    session_files = [
        name
        for name in files_in_own_folders(files, f"{subject_folder(subject_id)}/sessions")
        if has_recorded_name(name) and name not in unrecorded and is_own(files.root, name)
    ]
    if not session_files:
        return False
    return all(content_hash(read_betas(files, name)) != betas_hash for name in session_files)


def new_subject(
    db: Db, files: StudyFiles, name: str, space: VoxelSpace, betas_hash: str, models: list[ModelRow] | None = None
) -> SubjectRow:
    """Adds a subject, with the default `models` unless given others. `betas_hash` is that of their first session."""
    # Two people must never share a folder, or erasing one would take the other's files.
    subject_id = lookup.last_subject_id(db) + 1
    while _is_someone_elses(files, subject_id, betas_hash):
        subject_id += 1
    subject = SubjectRow(
        id=subject_id,
        participant=subject_id,
        name=name,
        voxels=len(space),
        grid=list(space.grid.shape),
        affine=None if space.grid.affine is None else space.grid.affine.tolist(),
        indices=space.indices.astype("<i8").tobytes(),
        models=models or _default_models(read_settings(db)),
    )
    db.add(subject)
    was_queued_for_them = JobRow.participant.is_(None) & (JobRow.subject == name)
    db.execute(update(JobRow).where(was_queued_for_them).values(participant=subject.participant))
    db.flush()
    return subject


class _Background(NamedTuple):
    """What the study knows before the files are read."""

    settings: Settings
    snapshot: lookup.SubjectSnapshot
    space: VoxelSpace | None  # None for a new subject
    profiles: list[Floats]  # of the sessions with which the new one is compared
    earlier: SessionAsRead | None  # the session that is being replaced


class _Incoming(NamedTuple):
    """A session that has been read and assessed, and is not stored yet."""

    session: CheckedSession
    trials: list[StoredTrial]  # with stand-in image ids
    notes: list[str]
    row: SessionRow  # with only what the betas say filled in


def _look_up_background(store: Store, handover: Handover, may_be_repeat: bool) -> _Background:
    with store.read() as db:
        settings = read_settings(db)
        subject = known_subject(db, handover.subject)
        if not may_be_repeat:
            # This refuses a number that is taken, before the slow reading starts.
            lookup.session_to_replace(subject, handover.number, handover.replace)
        replaced = lookup.find_session(subject, handover.number) if subject and handover.replace else None
        return _Background(
            settings=settings,
            snapshot=lookup.SubjectSnapshot.of(db, subject),
            space=voxel_space(subject) if subject else None,
            profiles=earlier_profiles(subject, handover.number),
            earlier=SessionAsRead.of(db, replaced) if replaced else None,
        )


def _read_files(store: Store, chosen: ChosenSeries, background: _Background, progress: Progress) -> CheckedSession:
    settings = background.settings
    stimuli = open_stimuli(store.locate(settings.images))
    session = read_session(chosen.handover, stimuli, background.space, settings.columns, progress)
    return replace(session, notes=[*chosen.notes, *session.notes])


def _draft_trials(session: CheckedSession, assigned: dict[str, AssignedSplit]) -> list[StoredTrial]:
    """Makes the trials as they will be stored, but with stand-in image ids, since nothing is registered yet."""
    stand_in_ids = {assignment.original: index for index, assignment in enumerate(assigned.values())}
    rows = zip(session.trials, session.images, empty_trials(session.betas), strict=True)
    drafts = []
    for number, (trial, image, is_empty) in enumerate(rows, 1):
        assignment = assigned[image.identity] if image else None
        draft = StoredTrial(
            number=number,
            run=trial.run or 0,
            image_id=stand_in_ids[assignment.original] if assignment else None,
            image_name=image.name if image else trial.label,
            correct=trial.correct,
            pressed=trial.pressed,
            old=trial.old,
            changed_mind=trial.changed_mind,
            exclusion=None,
            exclusion_reason=None,
            split=assignment.split if assignment else None,
        )
        drafts.append(draft.excluded("empty") if is_empty else draft)
    return drafts


def _check_scan(store: Store, handover: Handover, background: _Background, session: CheckedSession) -> _Incoming:
    """Decides which trials are used, and assesses the scan's quality on those."""
    images = [image for image in session.images if image]
    with store.read() as db:
        assigned = assign_splits(db, images)
    trials = _draft_trials(session, assigned)
    notes = list(session.notes)
    if copies := sorted({image.name for image in images if assigned[image.identity].original != image.identity}):
        notes.append(f"Saved again or resized, and so counted as the same image as the original: {some(copies)}.")
    if background.earlier:
        trials, remarks = keep_exclusions(store.files, background.earlier, trials, session.betas, handover.exclusions)
        notes += remarks
    row, trials = assess(session.betas, trials, background.profiles)
    row.betas_hash = content_hash(session.betas)
    return _Incoming(session=session, trials=trials, notes=notes, row=row)


def _find_or_make_subject(db: Db, files: StudyFiles, name: str, incoming: _Incoming) -> SubjectRow:
    """Gives the session's subject. It refuses betas of other voxels than the subject's."""
    space = incoming.session.space
    subject = known_subject(db, name)
    if subject is None:
        subject = new_subject(db, files, name, space, incoming.row.betas_hash)
    subject_space = voxel_space(subject)
    if not space.same_as(subject_space):
        raise InputError("voxels_fixed", f"These betas have {space}, but subject {subject.name} has {subject_space}.")
    places = incoming.session.places
    if subject.places is None and places is not None:
        subject.places = places.astype("<i8").tobytes()
    subject.geometry = subject.geometry or incoming.session.geometry
    return subject


def _confirm_replaced(subject: SubjectRow, handover: Handover, earlier: SessionAsRead | None) -> SessionRow | None:
    """Finds the row to replace, if any. It refuses unless that is the one that was there when the files were read."""
    replaced = lookup.session_to_replace(subject, handover.number, handover.replace)
    if replaced and (earlier is None or earlier.id != replaced.id):
        raise InputError(
            "changed_meanwhile", f"Someone else changed session {handover.number} just now. Look at it again."
        )
    return replaced


def _with_image_ids(db: Db, incoming: _Incoming) -> list[StoredTrial]:
    """Registers the session's images, and returns its trials with their real image ids."""
    images = incoming.session.images
    ids = register_images(db, filter(None, images))
    pairs = zip(incoming.trials, images, strict=True)
    return [trial._replace(image_id=ids[image.identity] if image else None) for trial, image in pairs]


def _fill_in_row(db: Db, subject: SubjectRow, handover: Handover, incoming: _Incoming) -> SessionRow:
    """Gives the assessed row what the handover and its files say."""
    session = incoming.session
    imported = Imported(
        sources=session.sources,
        notes=incoming.notes,
        fixes_by_note=session.fixes_by_note,
        motion=session.motion,
        named_subjects=session.named.subjects,
        named_numbers=session.named.numbers,
        stated_session=session.stated_session,
        fitting=session.fitting,
    )
    row = incoming.row
    row.number = handover.number
    row.imported = imported.model_dump(mode="json")
    row.set_flags(files=name_flags(db, subject, handover.number, imported))
    row.scan_date = session.scan_date
    row.notes = handover.notes
    return row


def _replace(db: Db, replaced: SessionRow, row: SessionRow, trials: list[StoredTrial]) -> None:
    """Puts a new row in a session's place. That is a decision, which can be undone."""
    with recording_decision(db, f"Replaced session {row.number} of {replaced.subject.name}", "", [replaced]):
        row.scan = replaced.scan
        replaced.current = False
        withdraw(replaced)
        insert_session(db, replaced.subject, row, trials)
        release_duplicates(db, replaced)


def _remember_choices(db: Db, handover: Handover) -> None:
    """Keeps the operator's choices for later sessions. Columns take the place of any with the same image column."""
    settings = read_settings(db)
    choices: dict[str, object] = {
        "tasks": handover.tasks or settings.tasks,
        "space": handover.space or settings.space,
        "skipped_missing_images": handover.skip_missing_images,
    }
    if handover.columns:
        others = [mapping for mapping in settings.columns if mapping.image != handover.columns.image]
        choices["columns"] = (handover.columns, *others)
    write_settings(db, settings.model_copy(update=choices))


def add_session(
    store: Store, handover: Handover, progress: Progress, write: Transaction, may_be_repeat: bool = False
) -> bool:
    """Reads, checks and stores a session. Returns False if `may_be_repeat` and the study has this very one already."""
    background = _look_up_background(store, handover, may_be_repeat)
    chosen = choose_series(handover, background.settings.series_choice, subject_has_voxels=background.space is not None)
    reading, checking, storing = progress.split(17, 2, 1)
    session = _read_files(store, chosen, background, reading)

    checking("Checking the scan")
    incoming = _check_scan(store, handover, background, session)

    storing("Storing the session")
    with write() as db:
        # Another operator may have added something while the files were read, so the study is asked again.
        background.snapshot.confirm(db, handover.subject, known_subject(db, handover.subject))
        subject = _find_or_make_subject(db, store.files, handover.subject, incoming)
        existing = lookup.find_session(subject, handover.number)
        is_same = existing is not None and is_same_data(db, existing, incoming.row.betas_hash, incoming.trials)
        if may_be_repeat and is_same and not handover.replace:
            return False
        replaced = _confirm_replaced(subject, handover, background.earlier)

        row = _fill_in_row(db, subject, handover, incoming)
        row.handover = stored_handover(store, chosen.handover)
        duplicates = [other for other in duplicates_of(db, row) if other is not replaced]
        refuse_exact_copy(row, subject, duplicates)
        flag_duplicates(row, subject, duplicates)

        trials = _with_image_ids(db, incoming)
        row.path = write_betas(store.files, f"{subject_folder(subject.id)}/sessions/{row.number}", session.betas)
        if replaced:
            keep_decisions(replaced, row, is_same)
            _replace(db, replaced, row, trials)
        else:
            insert_session(db, subject, row, trials)
            lookup.record_event(db, f"Added session {row.number}", subject)
        refresh_states(subject)
        _remember_choices(db, handover)
    store.files.recorded(row.path)
    return True
