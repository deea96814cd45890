"""The sessions that a model has had, and that its active version does not know."""

from collections import defaultdict

from voxelkeep.records import Flag
from voxelkeep.scores import Estimate, is_really_worse
from voxelkeep.sessions.doubts import WORSE_UPDATE, is_accepted
from voxelkeep.store.tables import ModelRow, SubjectRow, VersionRow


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
        "have the model learn it again (--again)."
    )
    return Flag(code="gone_back", message=message)


def left_out_flags(subject: SubjectRow) -> dict[int, list[Flag]]:
    """Says, by session id, which models leave each session out, and why."""
    flags = defaultdict(list)
    for model in subject.learning_models:
        for session_id, version in left_out_by(model).items():
            flags[session_id].append(_flag(version))
    return flags
