"""The drop-downs that choose a model's version, what it retrieves, and which trials are shown."""

from collections.abc import Callable
from typing import Any, NamedTuple

from voxelkeep.learning import Mode
from voxelkeep.study import SubjectStatus
from voxelkeep_app.gui.widgets.basics import Choice, VersionChoice

_MODES = [
    ("Brain to image", "brain_to_image"),
    ("Repeats averaged", "repeats_averaged"),
    ("Image to brain", "image_to_brain"),
]
_RESULTS: list[tuple[str, Callable[[int | None], bool]]] = [
    ("Hits and misses", lambda rank: True),
    ("Hits", lambda rank: rank == 1),
    ("In the top 5", lambda rank: rank is not None and rank <= 5),
    ("Misses", lambda rank: rank is not None and rank > 1),
]


class Ranker(NamedTuple):
    """Whose rankings are shown."""

    subject: str
    model: str
    version: int | None  # None follows the active one.
    mode: Mode


class TrialFilters:
    """The choices that the contact sheet and the single trial both offer."""

    def __init__(self, ranker_changed: Callable[[], Any], filter_changed: Callable[[], Any]) -> None:
        self.version = VersionChoice("Model and version", ranker_changed)
        self.mode = Choice("What is retrieved", ranker_changed, _MODES)
        self.session = Choice("Session", filter_changed, [("All sessions", None)])
        self.result = Choice("Result", filter_changed, _RESULTS)
        self._read_for: object = None

    def offer(self, subject: SubjectStatus) -> Ranker | None:
        """Offers a subject's versions and sessions. Returns the ranker, if its trials have to be read again."""
        self.version.offer_versions(subject)
        sessions = [(f"Session {session.number}", session.number) for session in subject.sessions]
        self.session.offer([("All sessions", None), *sessions])

        ranker = Ranker(subject.id, *self.version.value, self.mode.value)  # type: ignore[call-arg]
        active_versions = [model.active_version for model in subject.models]
        state = (ranker, active_versions, [(session.number, session.used_trials) for session in subject.sessions])
        is_new = state != self._read_for
        self._read_for = state
        return ranker if is_new else None

    def test(self) -> Callable[[int, int | None], bool]:
        """Returns a test of a trial's session and rank. It reads no widget, so another thread may call it."""
        session = self.session.value
        has_result = self.result.value
        return lambda number, rank: session in (None, number) and has_result(rank)
