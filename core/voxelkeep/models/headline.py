"""The version that answers for a session, on its cards and in its report: the best of those that learned it."""

from collections import defaultdict
from collections.abc import Sequence

from pydantic import BaseModel

from voxelkeep.models.status import best_of
from voxelkeep.store.tables import SubjectRow, VersionRow


class Headline(BaseModel, frozen=True):
    """A version, by its model's name and its number."""

    model: str
    version: int


def versions_by_session(subject: SubjectRow) -> dict[int, list[VersionRow]]:
    """Finds, by session id, each model's version that learned the session. The line in use is preferred."""
    versions = defaultdict(list)
    for model in subject.models:
        line_in_use = model.active.lineage if model.active else []
        learned_by: dict[int, VersionRow] = {}
        for version in (*model.versions, *line_in_use):
            if not version.outdated:
                learned_by |= dict.fromkeys(version.new_sessions, version)
        for session_id, version in learned_by.items():
            versions[session_id].append(version)
    return versions


def headline_of(versions: Sequence[VersionRow]) -> VersionRow | None:
    """Chooses the best of some versions. One that was judged worse is chosen only if all were."""
    not_worse = [version for version in versions if version.record["verdict"] != "worse"]
    return best_of(not_worse or versions)


def headlines(subject: SubjectRow) -> dict[int, Headline]:
    """Gives, by its number, the headline of each session that a model has learned."""
    versions = versions_by_session(subject)
    found = {}
    for session in subject.sessions:
        if best := headline_of(versions[session.id]):
            found[session.number] = Headline(model=best.model.name, version=best.number)
    return found
