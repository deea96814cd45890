"""Keeps the window responsive: calls to the study run in threads, and slow drawing is deferred."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from PySide6.QtCore import QObject, Qt, QTimer, Signal
from shiboken6 import isValid

from voxelkeep.errors import Fix, explain_failure

_PAUSE_MS = 12
_deferred: dict[Callable[[], None], QObject] = {}  # Each deferred call and its owner, oldest first.
_Result = TypeVar("_Result")


class Background(QObject):
    """Runs calls in order in one thread, and passes the message of a failure to `on_failure`.

    With `latest_only`, a new call supersedes the earlier ones.
    """

    fixes_offered = Signal(object)  # A failure's fixes, emitted after `on_failure` has received its message.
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
        """Whether the latest call has yet to return."""
        return self._last_answered < self._last_asked

    def run(self, work: Callable[[], _Result], then: Callable[[_Result], Any] | None = None) -> None:
        """Calls `work` in the background thread, and passes its result to `then` in the window's thread."""
        self._last_asked += 1
        self._thread.submit(self._work, self._last_asked, work, then)

    def _is_wanted(self, ticket: int) -> bool:
        return ticket == self._last_asked or not self._latest_only

    def _work(self, ticket: int, work: Callable[[], _Result], then: Callable[[_Result], Any] | None) -> None:
        """Makes one call in the background thread, and sends the outcome to the window's thread."""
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


def defer(owner: QObject, work: Callable[[], None]) -> None:
    """Runs `work` in a later iteration of the event loop, so that clicks and keys are handled in between.

    A call that is already waiting is not queued twice. It is skipped if `owner` has been deleted by then.
    """
    if not _deferred:
        QTimer.singleShot(_PAUSE_MS, _run_next_deferred)
    _deferred[work] = owner


def _run_next_deferred() -> None:
    work = next(iter(_deferred))
    try:
        if isValid(_deferred[work]):
            work()
    finally:
        del _deferred[work]
        if _deferred:
            QTimer.singleShot(_PAUSE_MS, _run_next_deferred)
