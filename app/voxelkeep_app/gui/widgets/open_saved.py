"""A button that opens what the user has just saved."""

from pathlib import Path

from PySide6.QtCore import QTimer, QUrl
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QPushButton

from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.widgets import paths

_LOOK_MS = 500
_VIEWABLE = (".pdf", ".html", ".png", ".svg", ".csv")


def _time_of_change(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


class OpenSavedButton(QPushButton):
    """It appears once the place that was last chosen for saving has been written. Data files open as their folder."""

    def __init__(self) -> None:
        super().__init__()
        self.target = Path()
        self._watched = Path()
        self._time_before: int | None = None
        self._looker = Background(self, lambda _: self._timer.stop())
        self._timer = QTimer(self, interval=_LOOK_MS)
        self._timer.timeout.connect(self._look)
        self.clicked.connect(lambda: QDesktopServices.openUrl(QUrl.fromLocalFile(self.target)))
        paths.outputs.chosen.connect(self._watch)
        self.hide()

    def _watch(self, path: Path) -> None:
        self.hide()
        self._watched = path
        self._time_before = _time_of_change(path)
        is_viewable = path.is_dir() or path.suffix.casefold() in _VIEWABLE
        self.target = path if is_viewable else path.parent
        self.setText(f"Open {self.target.name}".replace("&", "&&"))
        self._timer.start()

    def _look(self) -> None:
        path = self._watched
        if not self._looker.is_busy:
            self._looker.run(lambda: _time_of_change(path), self._show_if_written)

    def _show_if_written(self, time_now: int | None) -> None:
        if time_now != self._time_before:
            self._timer.stop()
            self.show()
