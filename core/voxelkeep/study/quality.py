"""Picks up pictures that have arrived since their session was added without them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import insert, select

from voxelkeep.errors import InputError
from voxelkeep.io.provenance import Imported
from voxelkeep.io.stimuli import Stimuli, open_stimuli
from voxelkeep.qc.outliers import find_outliers, is_same_scan, signature
from voxelkeep.qc.results import Exclusion, Flag
from voxelkeep.qc.scan import Scan, reference_trials
from voxelkeep.store import lookup
from voxelkeep.store.arrays import read_betas
from voxelkeep.store.database import Db, Store, Transaction
from voxelkeep.store.lookup import StoredTrial, get_session, get_subject, record_event, trials_of
from voxelkeep.store.records import USABLE_STATES
from voxelkeep.store.tables import SessionRow, SubjectRow, TrialRow
from voxelkeep.study.flags import carry_doubts, open_doubts, refresh_states, stored_flags, withdraw
from voxelkeep.study.splits import place_pictures, register_pictures
from voxelkeep.text import bare_id, counted, some

# -- Assesses a session's quality against the subject's earlier ones, and stores it with its trials.


COMPARED_SESSIONS = 5

Floats = NDArray[np.float32]


def profile_of(session: SessionRow) -> Floats:
    """Gives a session's mean pattern, with a value a voxel."""
    return np.frombuffer(session.profile, "<f4")


def earlier_profiles(subject: SubjectRow | None, number: int) -> list[Floats]:
    """Gives the profiles, each a value a voxel, of the nearest sessions that are not themselves in doubt."""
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

    It also returns the trials, with the wild ones left out.
    """
    trials = _excluding(trials, [trial.exclusion == "extreme" for trial in trials], None)
    _require_a_used_trial(trials)
    runs = np.array([trial.run for trial in trials])
    kept = np.array([trial.exclusion is None for trial in trials])
    outliers = find_outliers(betas, runs, kept, reference_trials(trials))
    trials = _excluding(trials, outliers.wild_trials, "extreme")
    _require_a_used_trial(trials)

    scan = Scan(betas, trials, profiles, outliers)
    row = SessionRow(
        state="waiting",
        current=True,
        quality=scan.quality().model_dump(mode="json"),
        profile=scan.profile.astype("<f4").tobytes(),
        signature=signature(betas).astype("<f4").tobytes(),
        accepted_flags=[],
        earlier_flags=[],
    )
    return row, trials


def insert_session(db: Db, subject: SubjectRow, session: SessionRow, trials: Sequence[StoredTrial]) -> None:
    """Adds a session's row and its trials to the database."""
    db.flush()  # The row that this one replaces must stop being current first.
    subject.all_sessions.append(session)
    db.flush()
    session.scan = session.scan or session.id
    rows = []
    for trial in trials:
        row = trial._asdict()
        del row["split"]  # That is stored with the image.
        row["session_id"] = session.id
        rows.append(row)
    db.execute(insert(TrialRow), rows)


# -- Flags a session that was plainly handed over by mistake: the same betas again, or files named for another.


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
                "duplicate_session",
                f"These are the same betas as session {twin.number} of {subject.name}. "
                f"They cannot also be session {row.number}.",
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


# -- Assesses a stored session again. Its row never changes which trials it uses, so other trials make a new row.


_FROM_THE_SPLIT = ("training_trials", "validation_trials", "test_trials", "activation")


class SessionAsRead(NamedTuple):
    """A session as it was read, before the slow work on its betas."""

    id: int
    path: str
    trials: list[StoredTrial]
    profiles: list[Floats]  # of the sessions with which it is compared


def read_stored(store: Store, subject: str, number: int) -> SessionAsRead:
    """Reads what it takes to assess a session again."""
    with store.read() as db:
        session = get_session(db, subject, number)
        return SessionAsRead(
            session.id, session.path, trials_of(db, session.id), earlier_profiles(session.subject, number)
        )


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


def carry_over(session: SessionRow, row: SessionRow) -> None:
    """Gives a newly assessed `row` what a session has, whichever trials and voxels are used."""
    row.scan = session.scan
    row.number = session.number
    row.imported = session.imported
    row.handover = session.handover
    row.scan_date = session.scan_date
    row.notes = session.notes
    row.state = session.state
    row.exclusion_reason = session.exclusion_reason


def store_revision(db: Db, stored: SessionAsRead, row: SessionRow, trials: list[StoredTrial]) -> None:
    """Puts a newly assessed `row` of the same betas in a session's place."""
    session = still_current(db, stored)
    carry_over(session, row)
    row.path = session.path
    row.betas_hash = session.betas_hash
    carry_doubts(session, row)

    session.current = False
    withdraw(session)
    insert_session(db, session.subject, row, trials)
    refresh_states(session.subject)


def assess_with_new_splits(db: Db, store: Store, session: SessionRow, only_if_changed: bool = False) -> None:
    """Gives a session a new row, since its quality is measured without its test trials."""
    profiles = earlier_profiles(session.subject, session.number)
    stored = SessionAsRead(session.id, session.path, trials_of(db, session.id), profiles)
    row, trials = assess(read_betas(store.files, stored.path), stored.trials, profiles)
    if not only_if_changed or any(row.quality[name] != session.quality[name] for name in _FROM_THE_SPLIT):
        store_revision(db, stored, row, trials)


def assess_again(store: Store, write: Transaction, subject: str, number: int) -> None:
    """Assesses a session of format 0001 by today's rules. If it has wild trials, the models learn it again."""
    stored = read_stored(store, subject, number)
    row, trials = assess(read_betas(store.files, stored.path), stored.trials, stored.profiles)
    with write() as db:
        session = still_current(db, stored)
        session.signature = row.signature
        earlier_twins = [twin for twin in twins_of(db, session) if twin.id < session.id]
        if earlier_twins:
            flag_twins(session, session.subject, earlier_twins)
        if trials == stored.trials:
            session.quality = row.quality
            session.profile = row.profile
            refresh_states(session.subject)
        else:
            store_revision(db, stored, row, trials)
            record_event(db, f"Left out the extreme trials of session {number}", session.subject)


# -- Picks up pictures that have arrived since their session was added without them.


def _labels_without_picture(db: Db, subject: str) -> dict[int, set[str]]:
    """Gives, by session number, what the tables call the pictures that were not found."""
    in_use = (SessionRow.subject_id == get_subject(db, subject).id, SessionRow.current, SessionRow.state != "excluded")
    query = select(SessionRow.number, TrialRow.image_name).join(SessionRow).where(*in_use)
    labels: dict[int, set[str]] = {}
    for number, label in db.execute(query.where(TrialRow.image_id.is_(None), TrialRow.image_name != "")):
        labels.setdefault(number, set()).add(label)
    return labels


def _pick_up(store: Store, write: Transaction, stimuli: Stimuli, subject: str, number: int, labels: set[str]) -> None:
    """Gives a session's trials those of their pictures that are there now. That makes a new row, to be learned."""
    names = {label: name for label in sorted(labels) if (name := stimuli.find(label))}
    if not names:
        return
    by_name = stimuli.pictures(list(dict.fromkeys(names.values())))
    pictures = {label: by_name[name] for label, name in names.items()}
    stored = read_stored(store, subject, number)
    betas = read_betas(store.files, stored.path)

    with write() as db:
        placements = place_pictures(db, pictures.values())
        image_ids = register_pictures(db, pictures.values())
        trials = []
        for trial in stored.trials:
            picture = None if trial.image_id else pictures.get(trial.image_name)
            if picture:
                split = placements[picture.identity].split
                trial = trial._replace(image_id=image_ids[picture.identity], image_name=picture.name, split=split)
            trials.append(trial)
        row, trials = assess(betas, trials, stored.profiles)
        store_revision(db, stored, row, trials)

        count = counted(len(by_name), "picture")
        row.imported = row.imported | {
            "notes": [*row.imported["notes"], f"Since then, {count} arrived and came into use."]
        }
        record_event(db, f"Picked up {count} that session {number} had lacked", row.subject)


def pick_up_late_pictures(store: Store, write: Transaction, subject: str) -> list[str]:
    """Looks again for the pictures that a subject's sessions lack. Returns a line for each that could not be used."""
    place = store.locate(store.settings().images)
    with store.read() as db:
        labels_by_session = _labels_without_picture(db, subject)
    if not labels_by_session or not place.exists():
        return []
    stimuli = open_stimuli(place)
    problems = []
    for number, labels in labels_by_session.items():
        try:
            _pick_up(store, write, stimuli, subject, number, labels)
        except InputError as error:
            problems.append(f"{subject}, session {number} goes on without its late pictures. {error.message}")
    return problems
