"""Whether a session is held, waiting or learned, and how it is withdrawn from the models that learned it.

A session is held while it has a blocking flag that nobody has accepted. `refresh_states` is the only place that holds
or releases one, so call it after any change to flags or active versions.
"""

from collections.abc import Iterable

from voxelkeep.store.records import Flag
from voxelkeep.store.tables import ModelRow, SessionRow, SubjectRow, VersionRow
from voxelkeep.study.agreement import is_outvoted
from voxelkeep.study.flags import is_accepted, left_out_flags, own_flags


def flags_that_hold(session: SessionRow, from_models: Iterable[Flag] = ()) -> list[Flag]:
    """Lists the blocking flags that nobody has accepted, among the session's own and those `from_models`."""
    return [flag for flag in (*own_flags(session), *from_models) if flag.holds and not is_accepted(session, flag.code)]


def _is_only_new_to_some(session: SessionRow) -> bool:
    """Says whether a model knows the session, and the others have never been trained on it."""
    tried = [model for model in session.subject.models if any(session.id in each.sessions for each in model.versions)]
    return bool(tried) and all(model.active and session.id in model.active.sessions for model in tried)


def refresh_states(subject: SubjectRow) -> None:
    """Works out whether each session is learned, held or waiting. An excluded one stays excluded.

    A session is learned when every active version was trained on it, apart from those of paused models. It stays so
    while a new model catches up.
    """
    known_by_model = [set(model.active.sessions) for model in subject.learning_models if model.active]
    known_to_all = set.intersection(*known_by_model) if known_by_model else set()
    from_models = left_out_flags(subject)
    for session in subject.included_sessions:
        if session.id in known_to_all:
            session.state = "learned"
        elif flags_that_hold(session, from_models[session.id]):
            session.state = "held"
        elif session.state != "learned" or not _is_only_new_to_some(session):
            session.state = "waiting"


def may_be_learned(session: SessionRow) -> bool:
    """Says whether a model may train on the session. That it made one model worse does not keep it from the others."""
    if session.state == "held":
        return not flags_that_hold(session)
    return session.state != "excluded"


def outdate(model: ModelRow, versions: Iterable[VersionRow]) -> None:
    """Takes a model back to before some of its versions. The next update rebuilds what came after."""
    for version in versions:
        version.outdated = True
    # Nothing can be built on pruned weights, so those versions are learned again too.
    while (active := model.active) and (active.outdated or active.weights_path is None):
        active.outdated = True
        model.active_number = active.parent_number
    # A parent comes before its children, so one pass reaches every descendant.
    for version in model.versions:
        parent = model.version(version.parent_number)
        if parent and parent.outdated:
            version.outdated = True


def forget_joint_tests(session: SessionRow) -> None:
    """Drops the signal tests that pooled this session with others, since their records name its number."""
    for other in session.subject.sessions:
        if other.evidence and session.number in other.evidence["judged_with"]:
            other.evidence = None
            other.set_flags(signal=[])


def _unlearn(session: SessionRow) -> None:
    for model in session.subject.models:
        outdate(model, [version for version in model.versions if session.id in version.sessions])


def withdraw(session: SessionRow) -> None:
    """Takes each model back to before it learned the session. Sessions that were pooled with it are tested again."""
    forget_joint_tests(session)
    _unlearn(session)


def withdraw_outvoted(subject: SubjectRow) -> None:
    """Takes the models back to before each session that the others show to be the odd one out."""
    for session in filter(is_outvoted, subject.included_sessions):
        _unlearn(session)
    forget_baseless_checks(subject)


def forget_baseless_checks(subject: SubjectRow) -> None:
    """Drops the checks by versions that had learned only sessions since excluded, removed or outvoted."""
    scans = {session.id: session.scan for session in subject.all_sessions}
    in_use = {session.scan for session in subject.included_sessions if not is_outvoted(session)}
    versions = [version for model in subject.models for version in model.versions]
    for session in subject.sessions:
        # A flag that outlived its check may have come from any version.
        checkers = [version] if (version := session.checked_by) else versions
        basis = {scans[learned] for checker in checkers for learned in checker.sessions}
        if basis and basis.isdisjoint(in_use):
            session.check = None
            session.set_flags(model=[], earlier=[flag for flag in session.flags.earlier if flag.code != "at_chance"])
