"""How a session's state follows from its flags and from the versions that know it."""

from collections.abc import Iterable

from voxelkeep.sessions.doubts import open_doubts, stored_flags
from voxelkeep.sessions.left_out import left_out_flags
from voxelkeep.store.lookup import find_checker
from voxelkeep.store.tables import ModelRow, SessionRow, SubjectRow, VersionRow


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
