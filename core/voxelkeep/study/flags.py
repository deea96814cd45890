"""How a session's state follows from its flags and from the versions that know it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from voxelkeep.display import wording
from voxelkeep.errors import Fix
from voxelkeep.io.provenance import Fitting
from voxelkeep.metrics.scores import Estimate, is_really_worse
from voxelkeep.qc.results import PRESENT_STRENGTH, Flag
from voxelkeep.store.lookup import find_checker
from voxelkeep.store.tables import ModelRow, SessionRow, SubjectRow, VersionRow
from voxelkeep.text import earlier_or_later

# -- What the operator is told about betas that Voxelkeep fitted itself.


_NOISY = 1.5  # times the typical run's noise
_RUINED = 3.0


def _timing_flags(fitting: Fitting, runs_in_use: set[int]) -> Iterator[Flag]:
    if fitting.is_timing_off and fitting.best_shift:
        total = fitting.shift_events + fitting.best_shift
        cure = "without moving its events"
        if total:
            cure = f"with mended onsets, or with its events moved by {total:+g} s"
        message = (
            f"The events fit the time series clearly better when moved {earlier_or_later(fitting.best_shift)}. "
            f"Their clock may not start at the first volume. Find the cause, and replace the session {cure}."
        )
        fixes = (Fix("shift_events", round(total, 3)),) if total else ()
        yield Flag(code="events_shifted", message=message, holds=True, fixes=fixes)
    findings = [
        f"Those of run {number} fit clearly better when moved {earlier_or_later(run.best_shift)}."
        for number, run in fitting.runs.items()
        if run.best_shift and number in runs_in_use
    ]
    if findings:
        sentences = ["The events are not timed alike in all runs.", *findings, "Mend those onsets, or exclude the run."]
        yield Flag(code="run_shifted", message=" ".join(sentences), holds=True)


def _noise_flags(fitting: Fitting, runs_in_use: set[int]) -> Iterator[Flag]:
    noisy = {number: run.noise for number, run in fitting.runs.items() if run.noise > _NOISY and number in runs_in_use}
    if noisy:
        findings = [f"Run {number} has {noise:.1f} times the typical run's noise." for number, noise in noisy.items()]
        message = " ".join([*findings, "Look for head motion or a scanner fault, and exclude what is ruined."])
        yield Flag(code="noisy_run", message=message, holds=max(noisy.values()) > _RUINED)


def fit_flags(session: SessionRow) -> list[Flag]:
    """Flags events that are out of time, and noisy runs. An excluded run is no longer spoken of."""
    if not session.imported.get("fitting"):
        return []
    fitting = Fitting(**session.imported["fitting"])
    runs_in_use = {run["run"] for run in session.quality["runs"] if run["excluded_trials"] < run["trials"]}
    return [*_timing_flags(fitting, runs_in_use), *_noise_flags(fitting, runs_in_use)]


def mixed_betas_flags(subject: SubjectRow) -> dict[int, Flag]:
    """Flags, by session id, the fewer kind of session where some have Voxelkeep's betas and some have others'."""
    in_use = [session for session in subject.sessions if session.state != "excluded"]
    fitted = [session for session in in_use if session.imported.get("fitting")]
    handed_over = [session for session in in_use if session not in fitted]
    if not fitted or not handed_over:
        return {}
    message = (
        f"Voxelkeep fitted the betas of {wording.sessions([session.number for session in fitted])}, but those of "
        f"{wording.sessions([session.number for session in handed_over])} were made elsewhere. Their noise differs, so "
        "a change in the scores may come from the method and not from the subject."
    )
    fewer = min(fitted, handed_over, key=lambda kind: (len(kind), -kind[0].number))
    return {session.id: Flag(code="mixed_betas", message=message) for session in fewer}


# -- A session's flags, gathered from wherever they are found, and which of them an operator has accepted.


WORSE_UPDATE = "worse_update"
# What a check may find wrong, the most telling first. One slip often shows as several of these.
_CAUSES = ("shifted_trials", "swapped_runs", "run_at_chance", "wrong_pictures", "at_chance", "no_signal")


def is_decoded_by_model(session: SessionRow) -> bool:
    """Says whether a model that had not learned the session decoded it above chance, and found nothing wrong."""
    check = session.check
    return bool(check and not check["flags"] and check.get("strength", 0) >= PRESENT_STRENGTH)


def _is_disproved(session: SessionRow, flag: Flag) -> bool:
    """Says whether the session's checks show an earlier doubt to be wrong. Fewer trials that show nothing do not."""
    if is_decoded_by_model(session):
        return True
    if flag.code == "at_chance" or session.evidence is None:  # Only a model can tell that it is this subject's.
        return False
    if flag.code == "wrong_pictures":
        return bool(session.evidence["basis"] == "pictures")
    return bool(session.evidence["signal"] == "present")


def check_flags(session: SessionRow) -> list[Flag]:
    """Gives the one most telling cause that the session's checks found, if they found any."""
    by_model = session.check["flags"] if session.check else []
    own = session.evidence["flags"] if session.evidence else []
    flags = [Flag(**flag) for flag in (*by_model, *own)]
    if is_decoded_by_model(session):  # A model sees fainter signals than the session alone shows.
        flags = [flag for flag in flags if flag.code not in ("no_signal", "wrong_pictures")]
    flags.sort(key=lambda flag: _CAUSES.index(flag.code))
    if session.evidence:  # Until it has been checked, it is not learned anyway.
        earlier = [Flag(**flag) for flag in session.earlier_flags]
        flags += [flag for flag in earlier if not _is_disproved(session, flag)]
    return flags[:1]


def carry_doubts(session: SessionRow, row: SessionRow) -> None:
    """Gives a new row with the same betas and table the doubts about a session, and which of them were accepted."""
    row.accepted_flags = session.accepted_flags
    by_model = session.check["flags"] if session.check else []
    is_own_doubt = session.evidence and not session.evidence["judged_with"] and not is_decoded_by_model(session)
    own = session.evidence["flags"] if session.evidence and is_own_doubt else []
    standing = [flag for flag in session.earlier_flags if not _is_disproved(session, Flag(**flag))]
    row.earlier_flags = [*by_model, *own, *standing]


def stored_flags(session: SessionRow) -> list[Flag]:
    """Lists the flags that are stored with a session: from its fit, its checks, its quality and its import."""
    others = [Flag(**flag) for flag in (*session.quality["flags"], *session.imported["flags"])]
    return [*fit_flags(session), *check_flags(session), *others]


def accepted_flags(session: SessionRow) -> list[Flag]:
    """Lists the doubts despite which the session was accepted, as they were worded then."""
    return [Flag(**flag) for flag in session.accepted_flags]


def is_accepted(session: SessionRow, code: str) -> bool:
    """Says whether an operator accepted the session despite this kind of doubt."""
    return any(flag["code"] == code for flag in session.accepted_flags)


def open_doubts(session: SessionRow, flags: list[Flag]) -> list[Flag]:
    """Picks the flags that hold a session, and that nobody has accepted."""
    return [flag for flag in flags if flag.holds and not is_accepted(session, flag.code)]


def may_be_learned(session: SessionRow) -> bool:
    """Says whether a model may take the session. That it made one model worse keeps no other from it."""
    if session.state == "held":
        return not open_doubts(session, stored_flags(session))
    return session.state != "excluded"


def with_acceptance(session: SessionRow, flags: list[Flag]) -> list[Flag]:
    """Marks the flags that were accepted, and adds the accepted doubts that are no longer among them.

    Such a doubt becomes a remark once the session has been checked again without it.
    """
    marked = [flag.model_copy(update={"accepted": flag.holds and is_accepted(session, flag.code)}) for flag in flags]
    codes = {flag.code for flag in flags}
    for flag in accepted_flags(session):
        if flag.code in codes:
            continue
        if session.evidence and flag.code != WORSE_UPDATE:
            marked.append(Flag(code=flag.code, message=f"Accepted, and no longer found: {flag.message}", accepted=True))
        else:
            marked.append(flag.model_copy(update={"accepted": True}))
    return marked


# -- The sessions that a model has had, and that its active version does not know.


def _was_worse(version: VersionRow) -> bool:
    return bool(version.record["verdict"] == "worse")


def left_out_by(model: ModelRow) -> dict[int, VersionRow]:
    """Finds, by session id, the version that had each session that the model does not take again unless asked.

    That version was worse, or an operator went back from it.
    """
    latest: dict[int, VersionRow] = {}
    for version in model.versions:
        if not version.outdated:
            latest |= dict.fromkeys(version.new_sessions, version)

    known = set(model.active.sessions) if model.active else set()
    left_out = {}
    for session in model.subject.sessions:
        if session.id not in latest or session.id in known:
            continue
        version = latest[session.id]
        if _was_worse(version):
            # Format 0001 called a version worse on less evidence.
            is_clear = is_really_worse(Estimate(**version.record["change"]))
            if not is_clear or is_accepted(session, WORSE_UPDATE):
                continue
        left_out[session.id] = version
    return left_out


def _flag(version: VersionRow) -> Flag:
    model = version.model.name
    if _was_worse(version):
        message = (
            f"Learning it made {model} clearly worse on validation images, so version {version.number} was kept but "
            "not made active. Accept the session to learn it all the same."
        )
        return Flag(code=WORSE_UPDATE, message=message, holds=True)
    message = (
        f"The active version of {model} is from before it was learned. Make version {version.number} active, or "
        "have the model learn it again."
    )
    return Flag(code="gone_back", message=message, fixes=(Fix("again", True),))


def left_out_flags(subject: SubjectRow) -> dict[int, list[Flag]]:
    """Says, by session id, which models leave each session out, and why."""
    flags = defaultdict(list)
    for model in subject.learning_models:
        for session_id, version in left_out_by(model).items():
            flags[session_id].append(_flag(version))
    return flags


# -- How a session's state follows from its flags and from the versions that know it.


def refresh_states(subject: SubjectRow) -> None:
    """Works out anew whether each session is learned, held or waiting. An excluded one stays excluded.

    A session is learned when every active version knows it, apart from those of paused models.
    """
    known_by_model = [set(model.active.sessions) for model in subject.learning_models if model.active]
    known_to_all = set.intersection(*known_by_model) if known_by_model else set()
    from_models = left_out_flags(subject)
    for session in subject.sessions:
        if session.state == "excluded":
            continue
        if session.id in known_to_all:
            session.state = "learned"
        elif open_doubts(session, stored_flags(session) + from_models[session.id]):
            session.state = "held"
        else:
            session.state = "waiting"


def _go_back_to_a_sound_version(model: ModelRow) -> None:
    """Makes the nearest ancestor active that can be built on, or none, if the active version cannot."""
    active = model.active
    # Nothing can be built on pruned weights, so those versions are learned again too.
    while active and (active.outdated or active.weights_path is None):
        active.outdated = True
        model.active_number = active.parent_number
        active = model.active


def _outdate_descendants(model: ModelRow) -> None:
    # A parent comes before its children, so one pass reaches them all.
    for version in model.versions:
        parent = model.version(version.parent_number)
        if parent and parent.outdated:
            version.outdated = True


def outdate(model: ModelRow, versions: Iterable[VersionRow]) -> None:
    """Takes a model back to before some of its versions. The next update rebuilds what came after."""
    for version in versions:
        version.outdated = True
    _go_back_to_a_sound_version(model)
    _outdate_descendants(model)


def forget_joint_checks(session: SessionRow) -> None:
    """Has the sessions that were judged together with this one, and so name its number, checked again."""
    for other in session.subject.sessions:
        if other.evidence and session.number in other.evidence["judged_with"]:
            other.evidence = None


def withdraw(session: SessionRow) -> None:
    """Takes each model back to before it learned the session. Sessions that were judged with it are judged anew."""
    forget_joint_checks(session)
    for model in session.subject.models:
        outdate(model, [version for version in model.versions if session.id in version.sessions])


def forget_baseless_checks(subject: SubjectRow) -> None:
    """Drops the checks by versions that had learned nothing but sessions that are now excluded or gone."""
    scans = {session.id: session.scan for session in subject.all_sessions}
    in_use = {session.scan for session in subject.sessions if session.state != "excluded"}
    for session in subject.sessions:
        version = find_checker(session)
        if version and not any(scans[learned] in in_use for learned in version.sessions):
            session.check = None
            session.earlier_flags = [flag for flag in session.earlier_flags if flag["code"] != "at_chance"]
