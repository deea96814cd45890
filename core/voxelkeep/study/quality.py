"""Assesses a session's scan quality and stores it: when it is imported, and again whenever its trials change.

A row never changes which trials it uses, because versions were trained on them. So excluding trials, other test images,
and images that arrive late each make a new row, called a revision.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import insert, select

from voxelkeep.errors import InputError
from voxelkeep.io.stimuli import Stimuli, open_stimuli
from voxelkeep.metrics.input_checks import copied_rows
from voxelkeep.qc.outliers import find_outliers, signature
from voxelkeep.qc.results import Exclusion
from voxelkeep.qc.scan import ScanCheck, reference_trials
from voxelkeep.store.arrays import read_betas
from voxelkeep.store.database import Db, Store, Transaction
from voxelkeep.store.lookup import StoredTrial, get_session, get_subject, record_event, trials_of
from voxelkeep.store.records import USABLE_STATES, Flag
from voxelkeep.store.tables import SessionRow, SubjectRow, TrialRow
from voxelkeep.study.flag_messages import as_flags
from voxelkeep.study.flags import inherit_flags
from voxelkeep.study.holding import refresh_states, withdraw
from voxelkeep.study.mixups import duplicates_of, flag_duplicates
from voxelkeep.study.splits import assign_splits, register_images
from voxelkeep.text import counted

COMPARED_SESSIONS = 5
_DEPENDS_ON_SPLIT = ("training_trials", "validation_trials", "test_trials", "activation")

Floats = NDArray[np.float32]


def profile_of(session: SessionRow) -> Floats:
    """Gives a session's mean pattern, with a value for each voxel."""
    return np.frombuffer(session.profile, "<f4")


def earlier_profiles(subject: SubjectRow | None, number: int) -> list[Floats]:
    """Gives the mean patterns of the nearest sessions that are neither held nor excluded."""
    if subject is None:
        return []
    sound = [session for session in subject.sessions if session.number != number and session.state in USABLE_STATES]
    nearest = sorted(sound, key=lambda session: abs(session.number - number))[:COMPARED_SESSIONS]
    return [profile_of(session) for session in nearest]


def _require_a_used_trial(trials: Sequence[StoredTrial]) -> None:
    if not any(trial.used for trial in trials):
        raise InputError("no_usable_trial", "That leaves no trial with both betas and an image.")


def _excluding(trials: Sequence[StoredTrial], chosen: Iterable[bool], exclusion: Exclusion | None) -> list[StoredTrial]:
    """Leaves the chosen trials out or, for None, includes them."""
    pairs = zip(trials, chosen, strict=True)
    return [trial.excluded(exclusion) if is_chosen else trial for trial, is_chosen in pairs]


def assess(
    betas: Floats, trials: Sequence[StoredTrial], profiles: Sequence[Floats]
) -> tuple[SessionRow, list[StoredTrial]]:
    """Makes a session's row, with only what the betas (trials x voxels) say filled in.

    It also returns the trials, with the extreme and the copied ones left out.
    """
    trials = _excluding(trials, [trial.exclusion in ("extreme", "copied") for trial in trials], None)
    kept = np.array([trial.exclusion is None for trial in trials])
    trials = _excluding(trials, copied_rows(betas, kept), "copied")
    _require_a_used_trial(trials)
    runs = np.array([trial.run for trial in trials])
    kept = np.array([trial.exclusion is None for trial in trials])
    outliers = find_outliers(betas, runs, kept, reference_trials(trials))
    trials = _excluding(trials, outliers.extreme_trials, "extreme")
    _require_a_used_trial(trials)

    scan = ScanCheck(betas, trials, profiles, outliers)
    row = SessionRow(
        state="waiting",
        current=True,
        quality=scan.quality.model_dump(mode="json"),
        profile=scan.profile.astype("<f4").tobytes(),
        signature=signature(betas).astype("<f4").tobytes(),
        flags_json={},
    )
    row.set_flags(scan=as_flags(scan.problems()))
    return row, trials


def insert_session(db: Db, subject: SubjectRow, session: SessionRow, trials: Sequence[StoredTrial]) -> None:
    db.flush()  # The row that this one replaces must stop being current first.
    subject.all_sessions.append(session)
    db.flush()
    session.scan = session.scan or session.id
    rows = [trial._asdict() | {"session_id": session.id} for trial in trials]
    for row in rows:
        del row["split"]  # That is stored with the image.
    db.execute(insert(TrialRow), rows)


class SessionAsRead(NamedTuple):
    """A session as it was read, before the slow work on its betas."""

    id: int
    path: str
    trials: list[StoredTrial]
    profiles: list[Floats]  # of the sessions with which it is compared
    file_flags: list[Flag]

    @staticmethod
    def of(db: Db, session: SessionRow) -> "SessionAsRead":
        profiles = earlier_profiles(session.subject, session.number)
        return SessionAsRead(session.id, session.path, trials_of(db, session.id), profiles, session.flags.files)


def read_stored(store: Store, subject: str, number: int) -> SessionAsRead:
    with store.read() as db:
        return SessionAsRead.of(db, get_session(db, subject, number))


def still_current(db: Db, stored: SessionAsRead) -> SessionRow:
    """Gives the row that was read. It refuses if another has taken its place since."""
    session = db.get(SessionRow, stored.id)
    if session is None:
        raise InputError("subject_erased", "Someone else erased that subject just now.")
    if not session.current:
        raise InputError(
            "changed_meanwhile", f"Someone else changed session {session.number} just now. Look at it again."
        )
    return session


def copy_session_fields(session: SessionRow, row: SessionRow) -> None:
    """Gives a newly assessed `row` the fields of a session that do not depend on its trials and voxels."""
    row.scan = session.scan
    row.number = session.number
    row.imported = session.imported
    row.set_flags(files=session.flags.files)
    row.handover = session.handover
    row.summary = session.summary
    row.scan_date = session.scan_date
    row.notes = session.notes
    row.state = session.state
    row.exclusion_reason = session.exclusion_reason


def store_revision(db: Db, stored: SessionAsRead, row: SessionRow, trials: list[StoredTrial]) -> None:
    """Puts a newly assessed `row` of the same betas in a session's place."""
    session = still_current(db, stored)
    copy_session_fields(session, row)
    row.path = session.path
    row.betas_hash = session.betas_hash
    inherit_flags(session, row)

    session.current = False
    withdraw(session)
    insert_session(db, session.subject, row, trials)
    refresh_states(session.subject)


def assess_with_new_splits(db: Db, store: Store, session: SessionRow, only_if_changed: bool = False) -> None:
    """Gives a session a new row, since its quality is measured without its test trials."""
    stored = SessionAsRead.of(db, session)
    row, trials = assess(read_betas(store.files, stored.path), stored.trials, stored.profiles)
    if not only_if_changed or any(row.quality[name] != session.quality[name] for name in _DEPENDS_ON_SPLIT):
        store_revision(db, stored, row, trials)


def assess_format_0001_session(store: Store, write: Transaction, subject: str, number: int) -> None:
    """Looks for duplicates and extreme trials, which format 0001 did not. With extreme trials it is learned again.

    That reads all the betas, so it waits for the session's first check, and opening the study stays quick.
    """
    stored = read_stored(store, subject, number)
    row, trials = assess(read_betas(store.files, stored.path), stored.trials, stored.profiles)
    with write() as db:
        session = still_current(db, stored)
        session.signature = row.signature
        if duplicates := [other for other in duplicates_of(db, session) if other.id < session.id]:
            flag_duplicates(session, session.subject, duplicates)
        if trials == stored.trials:
            session.quality = row.quality
            session.set_flags(scan=row.flags.scan)
            session.profile = row.profile
            refresh_states(session.subject)
        else:
            store_revision(db, stored, row, trials)
            record_event(db, f"Left out the extreme trials of session {number}", session.subject)


def _labels_without_image(db: Db, subject: str) -> dict[int, set[str]]:
    """Gives, by session number, what the tables call the images that were not found."""
    in_use = (SessionRow.subject_id == get_subject(db, subject).id, SessionRow.current, SessionRow.state != "excluded")
    query = select(SessionRow.number, TrialRow.image_name).join(SessionRow).where(*in_use)
    labels: dict[int, set[str]] = {}
    for number, label in db.execute(query.where(TrialRow.image_id.is_(None), TrialRow.image_name != "")):
        labels.setdefault(number, set()).add(label)
    return labels


def _pick_up(store: Store, write: Transaction, stimuli: Stimuli, subject: str, number: int, labels: set[str]) -> None:
    """Gives a session's trials those of their images that have arrived. That makes a new row, to be learned."""
    names = {label: name for label in sorted(labels) if (name := stimuli.find(label))}
    if not names:
        return
    by_name = stimuli.load_many(list(dict.fromkeys(names.values())))
    images = {label: by_name[name] for label, name in names.items()}
    stored = read_stored(store, subject, number)
    betas = read_betas(store.files, stored.path)

    with write() as db:
        assigned = assign_splits(db, images.values())
        image_ids = register_images(db, images.values())
        trials = []
        for trial in stored.trials:
            if not trial.image_id and (image := images.get(trial.image_name)):
                split = assigned[image.identity].split
                trial = trial._replace(image_id=image_ids[image.identity], image_name=image.name, split=split)
            trials.append(trial)
        row, trials = assess(betas, trials, stored.profiles)
        store_revision(db, stored, row, trials)

        count = counted(len(by_name), "image")
        note = f"{count} arrived after the import, and the session now uses them."
        row.imported = row.imported | {"notes": [*row.imported["notes"], note]}
        record_event(db, f"Added {count} that session {number} had lacked", row.subject)


def pick_up_late_images(store: Store, write: Transaction, subject: str) -> list[str]:
    """Looks again for the images that a subject's sessions lack. Returns a line for each that could not be used."""
    place = store.locate(store.settings().images)
    with store.read() as db:
        labels_by_session = _labels_without_image(db, subject)
    if not labels_by_session or not place.exists():
        return []
    stimuli = open_stimuli(place)
    problems = []
    for number, labels in labels_by_session.items():
        try:
            _pick_up(store, write, stimuli, subject, number, labels)
        except InputError as error:
            problems.append(
                f"{subject}, session {number} continues without the images that arrived late. {error.message}"
            )
    return problems
