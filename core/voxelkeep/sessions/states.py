"""How a session's state follows from its flags and from the versions that have taken it."""

from voxelkeep.sessions.status import own_flags
from voxelkeep.store.tables import SessionRow, SubjectRow


def refresh_states(subject: SubjectRow) -> None:
    taken = {session for model in subject.models for session in model.taken}
    for session in subject.sessions:
        if session.state != "excluded":
            held = not session.accepted and any(flag.holds for flag in own_flags(session))
            session.state = "learned" if session.id in taken else "held" if held else "waiting"


def withdraw(session: SessionRow) -> None:
    """Takes each model back to before it learned the session. The next update rebuilds what came after."""
    for model in session.subject.models:
        for version in model.versions:
            version.outdated = version.outdated or session.id in version.sessions
        # Nothing can be built on pruned weights, so those versions are learned again too.
        while (active := model.active) and (active.outdated or active.weights_path is None):
            model.active_number, active.outdated = active.parent_number, True
        for version in model.versions:
            parent = model.version(version.parent_number)
            version.outdated = version.outdated or (parent is not None and parent.outdated)
