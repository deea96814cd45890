"""Choosing files and folders to read or write, and opening what was saved."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from PySide6.QtCore import QObject, QSettings, QStandardPaths, Qt, QTimer, QUrl, Signal
from PySide6.QtGui import QDesktopServices, QDropEvent
from PySide6.QtWidgets import QFileDialog, QLineEdit, QMessageBox, QPushButton, QWidget

from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.widgets.basics import NO_MARGINS, button, named, row, tooltip

_POLL_MS = 500
_VIEWABLE = (".pdf", ".html", ".png", ".svg", ".csv")
_PathKind = Literal["folder", "file", "files", "files or a folder"]
_NAMES_IN_TOOLTIP = 30


class _OutputSignals(QObject):
    chosen = Signal(object)  # The file or folder that is about to be written.


_output_signals = _OutputSignals()


def _output_folder() -> Path:
    """Returns the folder in which the user last saved. It is remembered apart from the folder of their raw data."""
    documents = QStandardPaths.writableLocation(QStandardPaths.StandardLocation.DocumentsLocation)
    return Path(str(QSettings().value("output_folder", documents if Path(documents).is_dir() else Path.home())))


def _remember_output(name: str, is_folder: bool) -> Path | None:
    if not name:
        return None
    path = Path(name)
    QSettings().setValue("output_folder", str(path if is_folder else path.parent))
    _output_signals.chosen.emit(path)
    return path


def ask_for_output_folder(parent: QWidget, title: str) -> Path | None:
    """Asks in which folder to save files. Returns None if the user cancels."""
    return _remember_output(QFileDialog.getExistingDirectory(parent, title, str(_output_folder())), is_folder=True)


def ask_to_open(parent: QWidget, title: str, kind: _PathKind) -> list[Path]:
    """Asks for a folder, a file or several files, starting in the last folder. Cancelling returns an empty list."""
    start = str(QSettings().value("last_folder", Path.home()))
    if kind == "folder":
        names = [QFileDialog.getExistingDirectory(parent, title, start)]
    elif kind == "file":
        names = [QFileDialog.getOpenFileName(parent, title, start)[0]]
    else:
        names, _ = QFileDialog.getOpenFileNames(parent, title, start)
    paths = [Path(name) for name in names if name]
    if paths:
        QSettings().setValue("last_folder", str(paths[0].parent))
    return paths


def dropped_paths(event: QDropEvent) -> list[Path]:
    return [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]


def ask_to_replace(parent: QWidget, question: str, replace: Callable[[], None]) -> None:
    """Opens a question about files that would be lost, and calls `replace` if the user agrees."""
    box = QMessageBox(QMessageBox.Icon.Warning, "Voxelkeep", question, QMessageBox.StandardButton.Cancel, parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.addButton("Replace", QMessageBox.ButtonRole.DestructiveRole).clicked.connect(lambda: replace())
    box.setDefaultButton(QMessageBox.StandardButton.Cancel)
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    box.open()


def ask_to_save(parent: QWidget, title: str, stem: str, suffixes: Sequence[str]) -> Path | None:
    """Asks where to save a file, and gives it one of `suffixes` if it has no ending. Returns None if cancelled."""
    suffix_by_filter = {f"{suffix[1:].upper()} (*{suffix})": suffix for suffix in suffixes}
    suggestion = str(_output_folder() / stem)
    # The study checks what would be overwritten, because a report is several files.
    no_question = QFileDialog.Option.DontConfirmOverwrite
    filters = ";;".join(suffix_by_filter)
    name, chosen_filter = QFileDialog.getSaveFileName(parent, title, suggestion, filters, options=no_question)
    if name and not Path(name).suffix[1:].isalpha():  # The study refuses an ending that it cannot write.
        name += suffix_by_filter.get(chosen_filter, suffixes[0])
    return _remember_output(name, is_folder=False)


class PathField(QWidget):
    """A line in which to type a path, with a button that opens a file dialog."""

    changed = Signal()
    chosen = Signal()  # The user, and not the program, has changed it.

    def __init__(self, name: str, kind: _PathKind, hint: str = "") -> None:
        super().__init__()
        self.name = name
        self._several: list[Path] = []  # This holds two or more paths, of which the line shows only a summary.

        self.line = named(QLineEdit(placeholderText=hint), name)
        self.line.setAcceptDrops(False)  # It would insert a dropped file's URL as text.
        self.line.textEdited.connect(lambda _: self._several.clear())
        self.line.textEdited.connect(lambda _: self.chosen.emit())
        self.line.textChanged.connect(lambda _: self.changed.emit())
        if kind == "files or a folder":
            choices: dict[str, _PathKind] = {"Files…": "files", "Folder…": "folder"}
        else:
            choices = {"Choose…": kind}
        self.buttons = [
            named(button(text, partial(self._browse, what)), f"{name}: {text}") for text, what in choices.items()
        ]
        self.setLayout(row((self.line, 1), *self.buttons, margins=NO_MARGINS))
        self.setFocusProxy(self.line)

    @property
    def paths(self) -> list[Path]:
        if self._several:
            return list(self._several)
        text = self.line.text().strip()
        return [Path(text).expanduser()] if text else []

    @property
    def path(self) -> Path | None:
        return next(iter(self.paths), None)

    def set_paths(self, paths: Sequence[Path]) -> None:
        """Shows one path in full, or several by their count and their first and last names."""
        self._several = list(paths) if len(paths) > 1 else []
        names = [path.name for path in paths[:_NAMES_IN_TOOLTIP]]
        self.line.setToolTip(tooltip("\n".join(names)))
        if self._several:
            self.line.setText(f"{len(paths)} files: {paths[0].name} … {paths[-1].name}")
        else:
            self.line.setText(str(paths[0]) if paths else "")

    def _browse(self, kind: _PathKind) -> None:
        if paths := ask_to_open(self, self.name, kind):
            self.set_paths(paths)
            self.chosen.emit()


def _modified_time(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


class OpenSavedButton(QPushButton):
    """A button that opens what was last saved, and appears once that is written. For data files it opens the folder."""

    def __init__(self) -> None:
        super().__init__()
        self.target = Path()
        self._watched = Path()
        self._time_before: int | None = None
        self._poller = Background(self, lambda _: self._timer.stop())
        self._timer = QTimer(self, interval=_POLL_MS)
        self._timer.timeout.connect(self._poll)
        self.clicked.connect(lambda: QDesktopServices.openUrl(QUrl.fromLocalFile(self.target)))
        _output_signals.chosen.connect(self._watch)
        self.hide()

    def _watch(self, path: Path) -> None:
        self.hide()
        self._watched = path
        self._time_before = _modified_time(path)
        self._aim_at(path)
        self._timer.start()

    def offer(self, path: Path) -> None:
        """Offers to open a file that has just been written."""
        self._aim_at(path)
        self.show()

    def _aim_at(self, path: Path) -> None:
        is_viewable = path.is_dir() or path.suffix.casefold() in _VIEWABLE
        self.target = path if is_viewable else path.parent
        self.setText(f"Open {self.target.name}".replace("&", "&&"))

    def _poll(self) -> None:
        path = self._watched
        if not self._poller.is_busy:
            self._poller.run(lambda: _modified_time(path), self._show_if_written)

    def _show_if_written(self, time_now: int | None) -> None:
        if time_now != self._time_before:
            self._timer.stop()
            self.show()
