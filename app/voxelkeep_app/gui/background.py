"""Calls to the study run in threads, so that a slow drive never freezes the window."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from PySide6.QtCore import QObject, Qt, QTimer, Signal
from shiboken6 import isValid

from voxelkeep.errors import Fix, explain_failure

_Result = TypeVar("_Result")


class Background(QObject):
    """Runs calls in order, and gives the message of one that fails to `on_failure`.

    With `latest_only`, a new call supersedes those before it.
    """

    fixes_offered = Signal(object)  # With the fixes of a failure, after `on_failure` has had its message.
    _finished = Signal(int, object)

    def __init__(self, parent: QObject, on_failure: Callable[[str], Any], latest_only: bool = True) -> None:
        super().__init__(parent)
        self._on_failure = on_failure
        self._latest_only = latest_only
        # Each call has a ticket, counted from 1.
        self._last_asked = 0
        self._last_answered = 0
        self._thread = ThreadPoolExecutor(1, "voxelkeep-background")
        self._finished.connect(self._deliver, Qt.ConnectionType.QueuedConnection)
        self.destroyed.connect(partial(_shut_down, self._thread))

    @property
    def is_busy(self) -> bool:
        """Whether the latest call is still to come back."""
        return self._last_answered < self._last_asked

    def run(self, work: Callable[[], _Result], then: Callable[[_Result], Any] | None = None) -> None:
        """Calls `work` in the background thread, and gives its result to `then` in the window's thread."""
        self._last_asked += 1
        self._thread.submit(self._work, self._last_asked, work, then)

    def _is_wanted(self, ticket: int) -> bool:
        return ticket == self._last_asked or not self._latest_only

    def _work(self, ticket: int, work: Callable[[], _Result], then: Callable[[_Result], Any] | None) -> None:
        """Makes one call in the background thread, and sends the window's thread what to do about it."""
        if not self._is_wanted(ticket):
            return
        outcome: Callable[[], Any] | None
        try:
            result = work()
            outcome = partial(then, result) if then else None
        except Exception as error:
            failure = explain_failure(error)
            outcome = partial(self._fail, failure.message, failure.fixes)
        with suppress(RuntimeError):  # The window has closed.
            self._finished.emit(ticket, outcome)

    def _fail(self, message: str, fixes: tuple[Fix, ...]) -> None:
        self._on_failure(message)
        self.fixes_offered.emit(fixes)

    def _deliver(self, ticket: int, outcome: Callable[[], Any] | None) -> None:
        """Acts on a call's outcome in the window's thread, unless a later call has superseded it."""
        self._last_answered = ticket
        if outcome and self._is_wanted(ticket):
            outcome()


def _shut_down(thread: ThreadPoolExecutor, *_: object) -> None:
    thread.shutdown(wait=False)


_PAUSE_MS = 12
_waiting: dict[Callable[[], None], QObject] = {}  # each piece of work and its owner, oldest first


def in_turn(owner: QObject, work: Callable[[], None]) -> None:
    """Queues `work` for a later turn, unless it is already waiting. It is skipped if `owner` is deleted by then."""
    if not _waiting:
        QTimer.singleShot(_PAUSE_MS, _take_turn)
    _waiting[work] = owner


def _take_turn() -> None:
    """Does the oldest piece of work, and books a turn for the next."""
    work = next(iter(_waiting))
    try:
        if isValid(_waiting[work]):
            work()
    finally:
        del _waiting[work]
        if _waiting:
            QTimer.singleShot(_PAUSE_MS, _take_turn)
