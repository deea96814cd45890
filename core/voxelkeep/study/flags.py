"""A session's flags: which it has, and which of them an operator has accepted.

What the checks found is stored in `SessionRow.flags`. A flag that follows from other records, or from other sessions
and versions, is worked out here whenever it is read. `holding.py` decides which flags hold a session.
"""

from collections import defaultdict
from collections.abc import Iterator

from voxelkeep.display import wording
from voxelkeep.errors import Fix
from voxelkeep.io.provenance import GlmRecord
from voxelkeep.metrics.scores import Estimate, is_significant_loss
from voxelkeep.qc.results import HIGH_MOTION_MM, SIGNAL_Z, Misalignment
from voxelkeep.store.records import Correction, Flag
from voxelkeep.store.tables import ModelRow, SessionRow, SubjectRow, VersionRow
from voxelkeep.study.agreement import disagreement_flags, standing_of
from voxelkeep.text import earlier_or_later

WORSE_UPDATE = "worse_update"
# What the signal test and a model may find, the most specific first. One clerical error often shows as several.
_CAUSES = (
    "confounded_design",
    "shifted_trials",
    "swapped_runs",
    "run_at_chance",
    "wrong_pictures",
    "at_chance",
    "no_signal",
)
_NOISY_RUN = 1.5  # times the typical run's noise
_RUINED_RUN = 3.0
_TRIALS_TO_EXPECT_A_TEST = 50


# The flags of the session itself


def is_decoded_by_model(session: SessionRow) -> bool:
    """Says whether a model that had not learned the session decoded it above chance, and found nothing wrong."""
    if not session.check or session.flags.model or session.confound:
        return False
    return bool(session.check["strength"] >= SIGNAL_Z)


def _is_disproved(session: SessionRow, flag: Flag) -> bool:
    """Says whether the session's checks show an earlier flag to be wrong. An inconclusive test does not."""
    if flag.code == "confounded_design":  # The signal test looks for that anew.
        return session.evidence is not None
    if is_decoded_by_model(session):
        return True
    if flag.code == "at_chance" or session.evidence is None:  # Only a model can tell that it is this subject's.
        return False
    if flag.code == "wrong_pictures":
        return bool(session.evidence["basis"] == "pictures")
    return bool(session.evidence["signal"] == "present")


def _standing_earlier_flags(session: SessionRow) -> list[Flag]:
    return [flag for flag in session.flags.earlier if not _is_disproved(session, flag)]


def _specificity(flag: Flag) -> tuple[bool, int]:
    """Sorts blocking flags first, so that a remark never hides one. A cause that is not listed comes last."""
    return not flag.holds, _CAUSES.index(flag.code) if flag.code in _CAUSES else len(_CAUSES)


def decoding_flags(session: SessionRow) -> list[Flag]:
    """Gives the one most specific cause that the signal test or a model found, if they found any."""
    flags = [*session.flags.model, *session.flags.signal]
    if is_decoded_by_model(session):  # A model sees fainter signals than the signal test does.
        flags = [flag for flag in flags if flag.code not in ("no_signal", "wrong_pictures")]
    flags.sort(key=_specificity)
    if session.evidence:  # Until it has been checked, it is not learned anyway.
        flags += _standing_earlier_flags(session)
    return flags[:1]


def proposed_correction(session: SessionRow) -> Correction | None:
    """Gives the shift or the swap of runs that a session's flag names, if it names one."""
    return next((flag.correction for flag in decoding_flags(session)), None)


def inherit_flags(session: SessionRow, row: SessionRow) -> None:
    """Gives a new `row` with the same betas and table a session's blocking flags, and those that were accepted."""
    flags = session.flags
    was_tested_alone = session.evidence and not session.evidence["judged_with"]
    signal = flags.signal if was_tested_alone and not is_decoded_by_model(session) else []
    row.set_flags(accepted=flags.accepted, earlier=[*flags.model, *signal, *_standing_earlier_flags(session)])


def _misalignment_sentence(run: int, found: Misalignment) -> str:
    distance = f", about {found.voxels:.1f} voxels away" if found.voxels else ""
    return f"The mean image of run {run} is not aligned with the others (r = {found.correlation:.2f}{distance})."


def _glm_flags(session: SessionRow) -> Iterator[Flag]:
    """Flags mistimed events, and misaligned or noisy runs that are in use, if Voxelkeep fitted the betas."""
    if not session.imported.get("fitting"):
        return
    fitting = GlmRecord(**session.imported["fitting"])
    if fitting.is_timing_off and fitting.best_shift:
        total = fitting.shift_events + fitting.best_shift
        how = (
            f"with corrected onsets, or with its events shifted by {total:+g} s"
            if total
            else "without shifting its events"
        )
        message = (
            f"The events fit the time series clearly better when shifted {earlier_or_later(fitting.best_shift)}. The "
            f"event clock may not start at the first volume. Find the cause, and replace the session {how}."
        )
        fixes = (Fix("shift_events", round(total, 3)),) if total else ()
        yield Flag(code="events_shifted", message=message, holds=True, fixes=fixes)

    in_use = {run["run"] for run in session.quality["runs"] if run["excluded_trials"] < run["trials"]}
    runs = {number: run for number, run in fitting.runs.items() if number in in_use}
    findings = [
        f"The events of run {number} fit clearly better when shifted {earlier_or_later(run.best_shift)}."
        for number, run in runs.items()
        if run.best_shift
    ]
    if findings:
        sentences = [
            "The timing of the events differs between runs.",
            *findings,
            "Correct those onsets, or exclude the run.",
        ]
        yield Flag(code="run_shifted", message=" ".join(sentences), holds=True)

    misaligned = {number: run.misalignment for number, run in runs.items() if run.misalignment}
    if misaligned and len(runs) > 1:
        findings = [_misalignment_sentence(number, found) for number, found in misaligned.items()]
        advice = "Check how the runs were registered, and replace the session or exclude those runs."
        yield Flag(code="run_misaligned", message=" ".join([*findings, advice]), holds=True)

    if noisy := {number: run.noise for number, run in runs.items() if run.noise > _NOISY_RUN}:
        findings = [f"Run {number} has {noise:.1f} times the typical run's noise." for number, noise in noisy.items()]
        message = " ".join(
            [*findings, "Check for head motion or a scanner fault, and exclude any run that is unusable."]
        )
        yield Flag(code="noisy_run", message=message, holds=max(noisy.values()) > _RUINED_RUN)


def own_flags(session: SessionRow) -> list[Flag]:
    """Lists the flags that a session's checks raised. Any of them may hold it."""
    scan = session.flags.scan
    if standing_of(session).prevails:  # It was the earlier session that was odd.
        scan = [flag for flag in scan if flag.code != "unlike_earlier"]
    decoding = decoding_flags(session)
    if not any(flag.code == "at_chance" for flag in decoding):  # That says the same.
        decoding += disagreement_flags(session)
    return [*_glm_flags(session), *decoding, *scan, *session.flags.files]


def is_accepted(session: SessionRow, code: str) -> bool:
    """Says whether an operator accepted the session despite a flag with this code."""
    return any(flag.code == code for flag in session.flags.accepted)


# The flags that follow from the versions of the models


def left_out_by(model: ModelRow) -> dict[int, VersionRow]:
    """Finds the sessions that a model learned once, and does not learn again unless it is asked to.

    It gives, by session id, the version that learned it. That version was worse, or an operator went back from it.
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
        if version.record["verdict"] == "worse":
            # A verdict is never rewritten, and format 0001 gave this one on less evidence.
            is_clear = is_significant_loss(Estimate(**version.record["change"]))
            if not is_clear or is_accepted(session, WORSE_UPDATE):
                continue
        left_out[session.id] = version
    return left_out


def _left_out_flag(version: VersionRow) -> Flag:
    model = version.model.name
    if version.record["verdict"] == "worse":
        message = (
            f"Training on this session made {model} clearly worse on validation images, so version {version.number} "
            "was kept but not made active. To train on the session anyway, accept it."
        )
        return Flag(code=WORSE_UPDATE, message=message, holds=True)
    message = (
        f"The active version of {model} was not trained on this session. Make version {version.number} active, or "
        "train the model on the session again."
    )
    return Flag(code="gone_back", message=message, fixes=(Fix("again", True),))


def left_out_flags(subject: SubjectRow) -> defaultdict[int, list[Flag]]:
    """Says, by session id, which models leave each session out, and why."""
    flags = defaultdict(list)
    for model in subject.learning_models:
        for session_id, version in left_out_by(model).items():
            flags[session_id].append(_left_out_flag(version))
    return flags


# Remarks, which never hold a session


def _motion_flags(session: SessionRow) -> Iterator[Flag]:
    motion = session.imported["motion"]
    if runs := [f"run {run} ({mean:.2f} mm)" for run, (mean, _largest) in motion.items() if mean > HIGH_MOTION_MM]:
        yield Flag(code="motion", message=f"Mean framewise displacement is high in {', '.join(runs)}.")


def _weight_source_flags(sessions: list[SessionRow]) -> Iterator[tuple[SessionRow, Flag]]:
    """Flags each DCL weight whose source is neither that of a neighbour nor that of most sessions."""
    sources = [session.quality["weight_source"] for session in sessions]
    for index, (session, source) in enumerate(zip(sessions, sources, strict=True)):
        differs_from_a_neighbour = set(sources[max(0, index - 1) : index + 2]) != {source}
        is_the_majority = 2 * sources.count(source) > len(sources)
        if differs_from_a_neighbour and not is_the_majority:
            source_name = source.replace("_", " ")
            message = (
                f"This session's weight comes from {source_name}, unlike the weights of neighbouring sessions, so the "
                "weights are not comparable."
            )
            yield session, Flag(code="weight_source_differs", message=message)


def _mixed_betas_flags(sessions: list[SessionRow]) -> Iterator[tuple[SessionRow, Flag]]:
    """Flags the rarer kind of session, where Voxelkeep fitted the betas of some and not of others."""
    fitted = [session for session in sessions if session.imported.get("fitting")]
    others = [session for session in sessions if session not in fitted]
    if not fitted or not others:
        return
    message = (
        f"Voxelkeep fitted the betas of {wording.sessions([session.number for session in fitted])}, but those of "
        f"{wording.sessions([session.number for session in others])} were fitted elsewhere. Their noise differs, so a "
        "change in the scores may come from the method and not from the subject."
    )
    for session in min(fitted, others, key=lambda kind: (len(kind), -kind[0].number)):
        yield session, Flag(code="mixed_betas", message=message)


def _design_flags(session: SessionRow, subject_has_test_trials: bool) -> Iterator[Flag]:
    """Tells what the order of the images, and their splits, mean for the scores."""
    if session.evidence and session.evidence["is_blocked"] and not session.confound:
        message = (
            "Similar images follow each other, so the noise that neighbouring trials share is removed before "
            "training and scoring. Noise that starts and ends with a block cannot be distinguished from a response, "
            "and a mistake in only part of the session may go undetected."
        )
        yield Flag(code="blocked_design", message=message)
    if session.quality["test_trials"] or session.quality["used_trials"] < _TRIALS_TO_EXPECT_A_TEST:
        return
    remark = "If the study has a list of test images, new images never become test images."
    if subject_has_test_trials:
        yield Flag(
            code="no_test_trials", message=f"This session shows no test images, so it has no score of its own. {remark}"
        )
    else:
        message = (
            f"No session of this subject shows a test image, so there is no score. {remark} Plan a session that "
            "includes test images or, before the first update, choose other test images."
        )
        yield Flag(code="no_test_trials", message=message, fixes=(Fix("set_test_images"),))


# All flags, as the operator sees them


def _with_acceptance(session: SessionRow, flags: list[Flag]) -> list[Flag]:
    """Marks the flags that were accepted, and adds the accepted flags that are missing from them.

    Such a flag becomes a remark once the session has been checked again without it.
    """
    marked = [flag.model_copy(update={"accepted": flag.holds and is_accepted(session, flag.code)}) for flag in flags]
    codes = {flag.code for flag in flags}
    for flag in session.flags.accepted:
        if flag.code in codes:
            continue
        if session.evidence and flag.code != WORSE_UPDATE:
            marked.append(Flag(code=flag.code, message=f"Accepted, and no longer found: {flag.message}", accepted=True))
        else:
            marked.append(flag.model_copy(update={"accepted": True}))
    return marked


def all_flags(subject: SubjectRow) -> dict[int, list[Flag]]:
    """Gives, by session id, every flag of each of a subject's sessions, with the blocking ones first."""
    in_use = subject.included_sessions
    from_others = left_out_flags(subject)
    for session, flag in (*_weight_source_flags(in_use), *_mixed_betas_flags(in_use)):
        from_others[session.id].append(flag)
    has_test_trials = any(session.quality["test_trials"] for session in in_use)

    by_session = {}
    for session in subject.sessions:
        flags = [*own_flags(session), *_motion_flags(session), *from_others[session.id]]
        flags += _design_flags(session, has_test_trials)
        by_session[session.id] = sorted(_with_acceptance(session, flags), key=lambda flag: not flag.holds)
    return by_session
