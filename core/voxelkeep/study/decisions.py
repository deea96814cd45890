"""An operator's decisions: accepting and excluding sessions and trials, notes and dates, and the choice of test images.

Each is recorded in the journal, so that `undoing.py` can undo it.
"""

from collections.abc import Collection
from datetime import date
from pathlib import Path

from sqlalchemy import select

from voxelkeep.errors import Fix, InputError
from voxelkeep.io.stimuli import open_stimuli
from voxelkeep.jobs import queue
from voxelkeep.progress import Progress
from voxelkeep.store import lookup
from voxelkeep.store.arrays import read_betas
from voxelkeep.store.database import Db, Store, read_settings, write_settings
from voxelkeep.store.journal import recording_decision
from voxelkeep.store.lookup import StoredTrial, get_session
from voxelkeep.store.records import OPEN_STATES
from voxelkeep.store.tables import ERASED, ComparisonRow, ImageRow, JobRow, SessionRow, SubjectRow, VersionRow
from voxelkeep.study.flags import left_out_flags
from voxelkeep.study.holding import flags_that_hold, forget_baseless_checks, refresh_states, withdraw
from voxelkeep.study.mixups import duplicates_of, flag_duplicates, release_duplicates
from voxelkeep.study.quality import (
    SessionAsRead,
    assess,
    assess_with_new_splits,
    read_stored,
    still_current,
    store_revision,
)
from voxelkeep.study.splits import (
    flag_leaks,
    group_earlier_images,
    group_of,
    read_listed_images,
    register_images,
    split_by_hash,
)
from voxelkeep.text import counted, some

# The next update, or the next look at a page, asks for these again.
_REPEATABLE_JOBS = ("check", "update", "rank", "inspect", "measure")


def stop_jobs_of(db: Db, subject: SubjectRow, new_name: str | None = None) -> None:
    """Cancels a subject's jobs, which refer to sessions by name and number. It refuses if one cannot be repeated.

    That includes a job that would add a session under the `new_name` that the subject is about to get.
    """
    for job in db.scalars(select(JobRow).where(JobRow.state.in_(OPEN_STATES))):
        if not (job.updates_everyone or job.subject in (subject.name, new_name or subject.name)):
            continue
        if job.kind not in _REPEATABLE_JOBS:
            raise InputError(
                "job_running",
                f"A job for {job.subject} is not finished ({job.title}). Wait for it to finish, or cancel it.",
            )
        queue.cancel(db, job.id)


def _bring_back(db: Db, session: SessionRow, reason: str) -> None:
    """Ends a session's exclusion. That does not accept its flags."""
    with recording_decision(db, f"Included session {session.number} of {session.subject.name}", reason, [session]):
        session.state = "waiting"
        session.exclusion_reason = ""
        flag_duplicates(session, session.subject, duplicates_of(db, session))
        refresh_states(session.subject)


def accept_session(store: Store, subject: str, number: int, reason: str) -> None:
    """Accepts a session despite its current blocking flags, or brings an excluded one back."""
    with store.write() as db:
        session = get_session(db, subject, number)
        if session.state == "excluded":
            _bring_back(db, session, reason)
            return
        with recording_decision(db, f"Accepted session {number} of {subject}", reason, [session]) as decision:
            if flags := flags_that_hold(session, left_out_flags(session.subject)[session.id]):
                session.set_flags(accepted=[*session.flags.accepted, *flags])
                decision.what += f" despite {some(dict.fromkeys(flag.code for flag in flags))}"
            refresh_states(session.subject)


def exclude_session(store: Store, subject: str, number: int, reason: str) -> None:
    """Excludes a session, and takes each model back to before it learned it."""
    with store.write() as db:
        session = get_session(db, subject, number)
        with recording_decision(db, f"Excluded session {number} of {subject}", reason, [session]):
            session.state = "excluded"
            session.exclusion_reason = reason
            withdraw(session)
            forget_baseless_checks(session.subject)
            release_duplicates(db, session)
            refresh_states(session.subject)


def include_session(store: Store, subject: str, number: int, reason: str) -> None:
    with store.write() as db:
        session = get_session(db, subject, number)
        if session.state != "excluded":
            raise InputError(
                "session_not_excluded",
                f"Session {number} of {subject} is not excluded. To include excluded runs or trials again, choose "
                "which ones.",
                Fix("runs"),
                Fix("trials"),
            )
        _bring_back(db, session, reason)


def _chosen_trials(stored: SessionAsRead, session: int, runs: Collection[int], numbers: Collection[int]) -> set[int]:
    """Gives the numbers of the trials that are in `runs` or among `numbers`. It refuses any that the session lacks."""
    known_runs = dict.fromkeys(trial.run for trial in stored.trials)
    if unknown := [run for run in runs if run not in known_runs]:
        raise InputError(
            "unknown_run", f"Session {session} has no run {some(unknown)}. Its runs are {some(known_runs, 30)}."
        )
    count = len(stored.trials)
    if unknown := [number for number in numbers if not 1 <= number <= count]:
        raise InputError(
            "unknown_trial", f"Session {session} has no trial {some(unknown)}. Its trials are 1 to {count}."
        )
    return {trial.number for trial in stored.trials if trial.run in runs or trial.number in numbers}


def _in_words(runs: Collection[int], numbers: Collection[int]) -> str:
    return " and ".join(f"{noun} {some(chosen, 30)}" for noun, chosen in (("run", runs), ("trial", numbers)) if chosen)


def _revise(store: Store, stored: SessionAsRead, trials: list[StoredTrial], what: str, reason: str) -> None:
    """Records a decision to use other trials. The session is assessed again, and gets a new row to be learned."""
    revision = None
    if trials != stored.trials:
        revision = assess(read_betas(store.files, stored.path), trials, stored.profiles)
    with store.write() as db, recording_decision(db, what, reason, [still_current(db, stored)]):
        if revision:
            store_revision(db, stored, *revision)


def exclude_trials(
    store: Store, subject: str, number: int, runs: Collection[int], numbers: Collection[int], reason: str
) -> None:
    """Excludes whole `runs`, and the trials with these `numbers`. One that is empty or excluded keeps its reason."""
    stored = read_stored(store, subject, number)
    chosen = _chosen_trials(stored, number, runs, numbers)
    if not chosen:
        return
    revised = []
    for trial in stored.trials:
        goes = trial.number in chosen and trial.exclusion in (None, "extreme", "copied")
        revised.append(trial.excluded("operator", reason) if goes else trial)
    _revise(store, stored, revised, f"Excluded {_in_words(runs, numbers)} in session {number} of {subject}", reason)


def include_trials(
    store: Store, subject: str, number: int, runs: Collection[int], numbers: Collection[int], reason: str
) -> None:
    """Brings back what an operator had excluded of some `runs`, and of the trials with these `numbers`."""
    stored = read_stored(store, subject, number)
    chosen = _chosen_trials(stored, number, runs, numbers)
    if not chosen:
        return
    revised = []
    for trial in stored.trials:
        comes_back = trial.number in chosen and trial.exclusion == "operator"
        revised.append(trial.excluded(None) if comes_back else trial)
    which = f"{_in_words(runs, numbers)} in session {number} of {subject}"
    if revised == stored.trials:
        raise InputError(
            "trials_not_excluded",
            f"There is no manual exclusion of {which} to reverse. Empty, extreme and copied trials are always left "
            "out.",
        )
    _revise(store, stored, revised, f"Included {which}", reason)


def set_notes(store: Store, subject: str, number: int, notes: str) -> None:
    with store.write() as db:
        session = get_session(db, subject, number)
        with recording_decision(db, f"Changed the notes on session {number} of {subject}", "", [session]):
            session.notes = notes


def set_date(store: Store, subject: str, number: int, day: date | None, reason: str) -> None:
    """Corrects or clears the day on which a session was scanned."""
    with store.write() as db:
        session = get_session(db, subject, number)
        what = f"Set the date of session {number} of {subject} to {day or 'none'}"
        with recording_decision(db, what, reason, [session]):
            session.scan_date = day


def require_nothing_learned(db: Db) -> None:
    """Refuses once a model has been trained, or is about to be."""
    training = select(JobRow.id).where(JobRow.state.in_(OPEN_STATES), JobRow.kind.in_(("update", "compare", "demo")))
    if any(db.scalar(query) for query in (select(VersionRow.id), select(ComparisonRow.id), training)):
        raise InputError(
            "test_images_fixed",
            "The test images cannot be changed after the first update, because a model may have been trained on any "
            "of the other images. To use different test images, create a new study.",
        )


def set_is_listed(db: Db, is_listed: bool) -> None:
    write_settings(db, read_settings(db).model_copy(update={"test_images_listed": is_listed}))


def _split_anew(db: Db, listed_ids: set[int]) -> None:
    """Makes the listed images and their edits the test images, or lets the hash choose if none is listed."""
    images = {image.id: image for image in db.scalars(select(ImageRow))}
    listed_groups = {group_of(images[image_id]) for image_id in listed_ids}
    for image in images.values():
        original = images[image.copy_of or image.id]
        if group_of(original) in listed_groups:
            image.split = "test"
        elif original.name != ERASED:
            image.split = split_by_hash(group_of(original), test_images_listed=bool(listed_ids))
    set_is_listed(db, bool(listed_ids))


def change_test_images(store: Store, listing: Path | None, reason: str, progress: Progress) -> None:
    """Takes the test images from the file `listing` or, without one, lets a hash pick them."""
    with store.read() as db:
        require_nothing_learned(db)
    listed = (
        read_listed_images(open_stimuli(store.locate(store.settings().images)), listing, progress) if listing else []
    )
    group_earlier_images(store, store.write, progress)

    with store.write() as db:
        require_nothing_learned(db)
        listed_ids = set(register_images(db, listed).values())
        sessions = [session for subject in lookup.subjects(db) for session in subject.sessions]
        what = "Chose the test images by hash"
        if listing:
            what = f"Chose {counted(len(listed_ids), 'test image')} from {listing.name}"
        with recording_decision(db, what, reason, sessions):
            _split_anew(db, listed_ids)
            for session in sessions:
                assess_with_new_splits(db, store, session)
            flag_leaks(db)
