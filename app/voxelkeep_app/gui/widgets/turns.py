"""Spreads slow drawing over turns of the event loop, so that clicks and keys get theirs in between."""

from collections.abc import Callable

from PySide6.QtCore import QObject, QTimer
from shiboken6 import isValid

_PAUSE_MS = 12
_waiting: dict[Callable[[], None], QObject] = {}


def in_turn(owner: QObject, work: Callable[[], None]) -> None:
    if not _waiting:
        QTimer.singleShot(_PAUSE_MS, _take_turn)
    _waiting[work] = owner


def _take_turn() -> None:
    work = next(iter(_waiting))
    try:
        if isValid(_waiting[work]):
            work()
    finally:
        del _waiting[work]
        if _waiting:
            QTimer.singleShot(_PAUSE_MS, _take_turn)
