"""Imports a session, and makes its subject if they are new. All is read and checked before anything is written.

Start at `add_session`, at the end. Its steps come before it, in the order in which it takes them.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import update

from voxelkeep.errors import InputError
from voxelkeep.handover import Handover, TrCorrection
from voxelkeep.io.masks import Geometry
from voxelkeep.io.provenance import Imported
from voxelkeep.io.session import CheckedSession, open_session, read_session, responsive_space
from voxelkeep.io.session_files import ChosenFiles, choose_files
from voxelkeep.io.space import VoxelSpace
from voxelkeep.io.stimuli import Stimuli, open_stimuli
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
from voxelkeep.store.records import Flag
from voxelkeep.store.settings import Settings
from voxelkeep.store.tables import JobRow, ModelRow, SessionRow, SubjectRow
from voxelkeep.study.betas import voxel_space
from voxelkeep.study.holding import refresh_states, withdraw
from voxelkeep.study.mixups import (
    duplicates_of,
    flag_duplicates,
    name_flags,
    refuse_exact_copy,
    release_duplicates,
    stated_ids,
)
from voxelkeep.study.quality import Floats, SessionAsRead, assess, earlier_profiles, insert_session
from voxelkeep.study.replacing import is_same_data, keep_decisions, keep_exclusions
from voxelkeep.study.sources import stored_handover
from voxelkeep.study.splits import (
    AssignedSplit,
    SplitPlan,
    assign_splits,
    flag_leaks,
    group_earlier_images,
    plan_splits,
    register_images,
)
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


def refuse_former_id(db: Db, name: str) -> None:
    """Refuses to make a new subject, unasked, under an id that somebody had before they were renamed."""
    for subject in lookup.subjects(db):
        if name.casefold() in map(str.casefold, subject.former_names):
            raise InputError(
                "former_subject_id",
                f"{name} was renamed to {subject.name}. If this session is theirs, rename its folder. If it is a new "
                "subject's, add it by hand.",
            )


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


def subject_space(subject: SubjectRow | None, without: int | None = None) -> str | None:
    """Names the space of a subject's sessions, if their files did. The session `without` is being replaced."""
    sessions = [session for session in subject.included_sessions if session.number != without] if subject else []
    return next(filter(None, (session.imported.get("space") for session in sessions)), None)


class _Background(NamedTuple):
    """What the study knows before the files are read."""

    settings: Settings
    snapshot: lookup.SubjectSnapshot
    space: VoxelSpace | None  # None for a new subject
    space_name: str | None
    profiles: list[Floats]  # of the sessions with which the new one is compared
    earlier: SessionAsRead | None  # the session that is being replaced


class _Incoming(NamedTuple):
    """A session that has been read and assessed, and is not stored yet."""

    session: CheckedSession
    space_name: str | None
    trials: list[StoredTrial]  # with stand-in image ids
    splits: SplitPlan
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
            space_name=subject_space(subject, without=handover.number),
            profiles=earlier_profiles(subject, handover.number),
            earlier=SessionAsRead.of(db, replaced) if replaced else None,
        )


def _responsive_voxels(store: Store, handover: Handover, stimuli: Stimuli, settings: Settings) -> VoxelSpace:
    """Chooses a new subject's voxels by how they respond in this session, without its test trials."""
    opened = open_session(handover, stimuli, None, settings)
    images = stimuli.load_many([name for name in dict.fromkeys(opened.image_names) if name])
    with store.read() as db:
        assigned = assign_splits(db, images.values())
    is_used = [bool(name and assigned[images[name].identity].split != "test") for name in opened.image_names]
    return responsive_space(opened, is_used)


def _read_files(store: Store, chosen: ChosenFiles, background: _Background, progress: Progress) -> CheckedSession:
    settings = background.settings
    stimuli = open_stimuli(store.locate(settings.images))
    handover = chosen.handover
    space = background.space
    notes = list(chosen.notes)
    if handover.auto_mask == "responsive":
        progress("Finding the voxels that respond")
        space = _responsive_voxels(store, handover, stimuli, settings)
        handover = handover.model_copy(update={"mask": (), "labels": (), "resample_mask": False})
        notes.append(
            f"The mask is the {len(space):,} voxels that respond to this session's images, without test trials."
        )
    session = read_session(handover, stimuli, space, settings, progress)
    return replace(session, notes=[*notes, *session.notes], omissions=[*chosen.omissions, *session.omissions])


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


def _check_scan(store: Store, chosen: ChosenFiles, background: _Background, session: CheckedSession) -> _Incoming:
    """Decides which trials are used, and assesses the scan's quality on those."""
    images = [image for image in session.images if image]
    with store.read() as db:
        splits = plan_splits(db, images)
    assigned = splits.assigned
    trials = _draft_trials(session, assigned)
    notes = list(session.notes)
    if splits.kept_together:
        groups = some(map(" with ".join, splits.kept_together))
        notes.append(f"These are edited versions of one image, so they stay on the same side of the split: {groups}.")
    if copies := sorted({image.name for image in images if assigned[image.identity].original != image.identity}):
        notes.append(f"These images are resized or re-saved copies, so each counts as its original: {some(copies)}.")
    if background.earlier:
        choice = chosen.handover.exclusions
        trials, remarks = keep_exclusions(store.files, background.earlier, trials, session.betas, choice)
        notes += remarks
    row, trials = assess(session.betas, trials, background.profiles)
    row.betas_hash = content_hash(session.betas)
    return _Incoming(session=session, space_name=chosen.space, trials=trials, splits=splits, notes=notes, row=row)


def _merged_geometry(stored: bytes | None, new: bytes | None) -> bytes | None:
    """Keeps a subject's geometry, but takes the codes of their space from a new session if they were not known.

    It refuses a surface that has as many vertices, but in the other hemisphere.
    """
    if stored is None or new is None:
        return stored or new
    geometry = Geometry.from_bytes(stored)
    incoming = Geometry.from_bytes(new)
    if None not in (geometry.left_size, incoming.left_size) and geometry.left_size != incoming.left_size:
        raise InputError(
            "hemisphere_mismatch",
            f"These files have {incoming.left_size:,} vertices in the left hemisphere, but the subject has "
            f"{geometry.left_size:,}. Is one hemisphere's file missing?",
        )
    if geometry.xform_codes or not incoming.xform_codes:
        return stored
    return replace(geometry, xform_codes=incoming.xform_codes).to_bytes()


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
    if subject.affine is None and places is not None and incoming.session.cifti_affine is not None:
        subject.affine = incoming.session.cifti_affine.tolist()
    subject.geometry = _merged_geometry(subject.geometry, incoming.session.geometry)
    return subject


def _confirm_replaced(subject: SubjectRow, handover: Handover, earlier: SessionAsRead | None) -> SessionRow | None:
    """Finds the row to replace, if any. It refuses unless that is the one that was there when the files were read."""
    replaced = lookup.session_to_replace(subject, handover.number, handover.replace)
    if replaced and (earlier is None or earlier.id != replaced.id):
        raise InputError(
            "changed_meanwhile", f"Someone else changed session {handover.number} just now. Check it, and try again."
        )
    return replaced


def _with_image_ids(db: Db, incoming: _Incoming) -> list[StoredTrial]:
    """Registers the session's images, and returns its trials with their real image ids."""
    images = incoming.session.images
    ids = register_images(db, filter(None, images), plan=incoming.splits)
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
        label=handover.session_label or session.named.label,
        space=incoming.space_name,
        fitting=session.fitting,
        **stated_ids(handover, session.named, session.stated_session),
    )
    row = incoming.row
    row.number = handover.number
    row.imported = imported.model_dump(mode="json")
    omissions = [Flag(code="incomplete_run", message=" ".join(session.omissions))] if session.omissions else []
    row.set_flags(files=[*name_flags(db, subject, handover.number, imported), *omissions])
    row.summary = session.summary.to_bytes()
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


def _remember_choices(db: Db, handover: Handover, corrections: Sequence[TrCorrection]) -> None:
    """Keeps the operator's choices for later sessions, in the place of earlier ones about the same thing."""
    settings = read_settings(db)
    names = ("tasks", "space", "prefer", "skip_incomplete_runs", "trim_events", "auto_mask")
    choices: dict[str, object] = {name: getattr(handover, name) or getattr(settings, name) for name in names}
    choices["skipped_missing_images"] = handover.skip_missing_images
    if given := handover.columns:
        # A mapping that names no image column is merged with the earlier ones, so those stay unless it overrules them.
        others = [
            mapping
            for mapping in settings.columns
            if mapping.image != given.image or not (given.image or mapping.model_fields_set <= given.model_fields_set)
        ]
        choices["columns"] = (given.for_later_sessions(), *others)
    by_files = {(each.header, each.sidecar): each for each in (*settings.repetition_times, *corrections)}
    choices["repetition_times"] = tuple(each for each in by_files.values() if each.is_needed)
    write_settings(db, settings.model_copy(update=choices))


def add_session(
    store: Store, handover: Handover, progress: Progress, write: Transaction, may_be_repeat: bool = False
) -> bool:
    """Reads, checks and stores a session. Returns False if `may_be_repeat` and the study has this very one already."""
    background = _look_up_background(store, handover, may_be_repeat)
    chosen = choose_files(handover, background.settings, background.space_name, is_new=background.space is None)
    reading, checking, storing = progress.split(17, 2, 1)
    group_earlier_images(store, write, reading.paused())
    session = _read_files(store, chosen, background, reading)

    checking("Checking the scan")
    incoming = _check_scan(store, chosen, background, session)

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
        flag_leaks(db)
        refresh_states(subject)
        _remember_choices(db, handover, session.tr_corrections)
    store.files.recorded(row.path)
    return True
