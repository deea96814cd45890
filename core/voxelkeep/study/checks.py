"""Checks a session before it is learned: by the signal test, with the current model, and against other sessions.

Scan quality is assessed earlier, when the session is imported. See `quality.py`.
"""

from __future__ import annotations

from collections.abc import Sequence

from voxelkeep import jobs, tasks
from voxelkeep.jobs.lease import Lease
from voxelkeep.jobs.queue import JobRequest, submit
from voxelkeep.learning.recipes import parse_recipe
from voxelkeep.progress import Progress
from voxelkeep.qc.results import Problem
from voxelkeep.store.database import Db
from voxelkeep.store.lookup import get_session, get_subject, record_event, trials_of
from voxelkeep.store.records import SignalRecord
from voxelkeep.store.tables import SessionRow, VersionRow
from voxelkeep.study.agreement import DISAGREES, comparisons_of
from voxelkeep.study.flag_messages import as_flags
from voxelkeep.study.flags import is_decoded_by_model
from voxelkeep.study.holding import flags_that_hold, may_be_learned, refresh_states, withdraw_outvoted
from voxelkeep.study.quality import assess_format_0001_session

_MAX_POOLED_IMAGES = 1600
_RECENT_SESSIONS = 8  # in which a fixed order of the images would show
# A model that has learned this many sessions speaks for the subject, and one more cannot outvote them.
_ESTABLISHED = 5
_COMPARED_SESSIONS = 6
_ENOUGH_COMPARISONS = 3
_MAY_BE_ANOTHER_BRAIN = (DISAGREES, "at_chance", "unlike_earlier")


class CheckRequest(JobRequest, frozen=True):
    """Look for a session's signal, and score it with the current model before it is learned."""

    kind = "check"

    subject: str
    session: int  # its number


def _version_to_check_with(session: SessionRow) -> VersionRow | None:
    """Finds the version that should score a session before it is learned. None if that is done, or cannot be."""
    models = session.subject.models
    checker = next((model.active for model in models if model.active), None)
    if checker is None or session.state not in ("waiting", "held"):
        return None
    if session.confound or any(flag.code == "same_betas" for flag in session.flags.files):
        return None  # A model could know it by the order of its trials, or from its twin.
    learned_by = [version for model in models for version in model.versions if session.id in version.sessions]
    earlier = session.check
    if not earlier:
        return checker if all(version.outdated for version in learned_by) else None
    if learned_by:
        return None
    if session.flags.model:  # A flag is not tried again with each new version, only if its own is out of date.
        raised_by = session.checked_by
        return checker if raised_by and raised_by.outdated else None
    was_by_this_version = earlier["model"] == checker.model.name and earlier["version"] == checker.number
    return None if was_by_this_version else checker


def _is_tested(session: SessionRow) -> bool:
    """Says whether a session has had its signal test. That of study formats 0001 and 0002 looked for less."""
    return session.evidence is not None and "confound" in session.evidence


def _is_comparable(session: SessionRow) -> bool:
    """Says whether a session's images are decoded, and nothing is wrong with it, unless it is another brain's."""
    if not session.evidence or session.evidence["basis"] != "pictures":
        return False
    return all(flag.code in _MAY_BE_ANOTHER_BRAIN for flag in flags_that_hold(session))


def _to_compare_with(session: SessionRow) -> list[SessionRow]:
    """Lists the nearest sessions with which this one is due to be compared, since no model vouches for it."""
    others = [other for other in session.subject.included_sessions if other is not session]
    is_established = sum(other.state == "learned" for other in others) >= _ESTABLISHED
    if session.state not in ("waiting", "held") or is_established or not _is_comparable(session):
        return []
    if is_decoded_by_model(session) or _version_to_check_with(session):
        return []
    others = sorted(filter(_is_comparable, others), key=lambda other: abs(other.number - session.number))
    compared = sum(other in others for other, _ in comparisons_of(session))
    return others[:_COMPARED_SESSIONS] if compared < min(_ENOUGH_COMPARISONS, len(others)) else []


def is_check_due(session: SessionRow) -> bool:
    """Says whether a session still needs its signal test, a score by the current model, or a comparison."""
    if session.state == "excluded":
        return False
    return not _is_tested(session) or _version_to_check_with(session) is not None or bool(_to_compare_with(session))


def queue_check(db: Db, subject: str, number: int) -> int | None:
    """Queues a session's check, if one is due. Returns the job's id."""
    if not is_check_due(get_session(db, subject, number)):
        return None
    request = CheckRequest(subject=subject, session=number)
    return submit(db, request, f"Check session {number} of {subject}", subject)


def _check_with_model(context: jobs.JobContext, subject: str, number: int, progress: Progress) -> None:
    """Scores a session with the current model and records the result, if that is due."""
    with context.store.read() as db:
        row = get_session(db, subject, number)
        checker = _version_to_check_with(row)
        if checker is None:
            return
        session = jobs.session_spec(db, row)
        voxels = row.subject.voxels
        version = jobs.version_spec(checker)
        learned = [jobs.session_spec(db, db.get_one(SessionRow, each)) for each in checker.sessions[-_RECENT_SESSIONS:]]
        model_name = checker.model.name
        version_number = checker.number
    loading, checking = progress.split(9, 1)
    decoder, loader = context.load(version, voxels, [session], pool=(), progress=loading)

    checking(f"Checking session {number} with the current model", device=context.device.name)
    result, problem = tasks.score_session(decoder, loader, version, learned, model=model_name, number=version_number)
    with context.lease.write() as db:
        row = db.get_one(SessionRow, session.id)
        row.set_flags(model=as_flags([problem]), earlier=[*row.flags.model, *row.flags.earlier])
        row.check = result.model_dump(mode="json")
        refresh_states(row.subject)
        record_event(db, f"Checked session {number} with {model_name} v{version_number}", row.subject)


def _to_test(db: Db, session: SessionRow) -> tasks.SessionToTest:
    labels = [trial.image_id or trial.image_name for trial in trials_of(db, session.id)]
    record = SignalRecord(**session.evidence) if session.evidence else None
    problem = next((Problem(flag.code) for flag in session.flags.signal), None)
    return tasks.SessionToTest(session.number, jobs.session_spec(db, session), labels, record, problem)


def _neighbours(db: Db, session: SessionRow) -> list[tasks.SessionToTest]:
    """Chooses the nearest tested sessions that are sound or unsettled, as many as can be pooled with this one."""
    others = [other for other in session.subject.included_sessions if other is not session]
    others.sort(key=lambda other: abs(other.number - session.number))
    trials = session.quality["trials"]
    images = session.quality["used_trials"]
    chosen = []
    for other in others:
        if not other.evidence or other.confound or not (may_be_learned(other) or other.evidence["judged_with"]):
            continue
        trials += other.quality["trials"]
        images += other.quality["used_trials"]
        if trials > tasks.MAX_TRIALS or images > _MAX_POOLED_IMAGES:
            break
        chosen.append(_to_test(db, other))
    return chosen


def _look_for_signal(context: jobs.JobContext, subject: str, number: int, progress: Progress) -> None:
    """Runs the signal test, and records its result for the session and for its undecided neighbours."""
    with context.store.read() as db:
        row = get_session(db, subject, number)
        session = _to_test(db, row)
        voxels = row.subject.voxels
        kind = parse_recipe(row.subject.models[0].recipe).target

    def loader_of(members: Sequence[tasks.SessionToTest], part: Progress) -> tasks.Loader:
        data = context.task_data(voxels, [each.spec for each in members], (), kind, part)
        return tasks.Loader(context.store.files, data)

    loading, testing, testing_jointly = progress.split(8, 1, 1)
    loader = loader_of([session], loading)
    testing(f"Testing session {number} for a signal")
    tested = [tasks.signal_alone(loader, session)]
    with context.store.read() as db:
        members = tested + _neighbours(db, db.get_one(SessionRow, session.spec.id))
    assert tested[0].record
    if len(members) > 1 and not tested[0].record.confound and any(tasks.is_unsettled(each.record) for each in members):
        tested += tasks.signal_with_neighbours(loader_of(members, testing_jointly.paused()), members)

    with context.lease.write() as db:
        for each in tested:  # A joint result comes later, and so replaces the session's own.
            assert each.record
            row = db.get_one(SessionRow, each.spec.id)
            row.evidence = each.record.model_dump(mode="json")
            row.set_flags(signal=as_flags([each.problem], tested_jointly=each.record.judged_with))
        subject_row = get_subject(db, subject)
        refresh_states(subject_row)
        record_event(db, f"Tested session {number} for a signal", subject_row)


def check_without_model(context: jobs.JobContext, subject: str, number: int, progress: Progress) -> None:
    """Does the checks of a session that need no model, if they are due."""
    with context.store.read() as db:
        row = get_session(db, subject, number)
        if _is_tested(row) or row.state == "excluded":
            return
        is_assessed = row.signature is not None
    if not is_assessed:
        assess_format_0001_session(context.store, context.lease.write, subject, number)
    _look_for_signal(context, subject, number, progress)


def compare_with_others(context: jobs.JobContext, subject: str, number: int, progress: Progress) -> None:
    """Compares a session's tuning with that of its nearest sessions, if that is due. The odd one out is held."""
    with context.store.read() as db:
        row = get_session(db, subject, number)
        others = _to_compare_with(row)
        if not others:
            return
        specs = [jobs.session_spec(db, session) for session in (row, *others)]
        voxels = row.subject.voxels
        kind = parse_recipe(row.subject.models[0].recipe).target
    progress(f"Comparing session {number} with the subject's other sessions")
    data = context.task_data(voxels, specs, (), kind, progress.paused())
    results = tasks.compare_tuning(tasks.Loader(context.store.files, data))

    with context.lease.write() as db:
        for pair, agrees in results.items():
            for own, other in (pair, pair[::-1]):
                session = db.get_one(SessionRow, own)
                if session.evidence:
                    agreement = session.evidence.get("agreement", {}) | {str(other): agrees}
                    session.evidence = session.evidence | {"agreement": agreement}
        subject_row = get_subject(db, subject)
        withdraw_outvoted(subject_row)
        refresh_states(subject_row)
        record_event(db, f"Compared session {number} with the subject's other sessions", subject_row)


def check_session(context: jobs.JobContext, subject: str, number: int, progress: Progress) -> None:
    """Does whichever of a session's checks are due."""
    by_itself, with_model = progress.split(9, 1)
    check_without_model(context, subject, number, by_itself)
    _check_with_model(context, subject, number, with_model)
    compare_with_others(context, subject, number, with_model.paused())


def run_check_job(request: CheckRequest, lease: Lease, progress: Progress) -> None:
    check_session(jobs.JobContext(lease), request.subject, request.session, progress)
