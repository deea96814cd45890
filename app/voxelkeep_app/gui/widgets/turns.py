"""Spreads slow drawing over turns of the event loop, so that clicks and keys get theirs in between."""

from collections.abc import Callable

from PySide6.QtCore import QObject, QTimer
from shiboken6 import isValid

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
