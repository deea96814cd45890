"""Asking for files and folders."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from PySide6.QtCore import QObject, QSettings, QStandardPaths, Qt, QTimer, QUrl, Signal
from PySide6.QtGui import QDesktopServices, QDropEvent
from PySide6.QtWidgets import QFileDialog, QLineEdit, QMessageBox, QPushButton, QWidget

from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.widgets.basics import button, row, tooltip

Kind = Literal["folder", "file", "files"]
_NAMES_IN_TOOLTIP = 30


class _Outputs(QObject):
    chosen = Signal(object)  # With the file or folder that is about to be written.


outputs = _Outputs()


def _output_folder() -> Path:
    """Gives where the user last saved something, which is apart from where their raw data lie."""
    documents = QStandardPaths.writableLocation(QStandardPaths.StandardLocation.DocumentsLocation)
    return Path(str(QSettings().value("output_folder", documents if Path(documents).is_dir() else Path.home())))


def _take_output(name: str, is_folder: bool) -> Path | None:
    if not name:
        return None
    path = Path(name)
    QSettings().setValue("output_folder", str(path if is_folder else path.parent))
    outputs.chosen.emit(path)
    return path


def ask_for_output_folder(parent: QWidget, title: str) -> Path | None:
    """Asks in which folder to save files. Gives None if the user cancels."""
    return _take_output(QFileDialog.getExistingDirectory(parent, title, str(_output_folder())), is_folder=True)


def _last_folder() -> Path:
    return Path(str(QSettings().value("last_folder", Path.home())))


def _take_chosen(names: Sequence[str]) -> list[Path]:
    """Turns a file dialog's answer into paths, and remembers their folder for the next dialog."""
    paths = [Path(name) for name in names if name]
    if paths:
        QSettings().setValue("last_folder", str(paths[0].parent))
    return paths


def ask_to_open(parent: QWidget, title: str, kind: Kind) -> list[Path]:
    """Asks for a folder, a file or several files. The list is empty if the user cancels."""
    start = str(_last_folder())
    if kind == "folder":
        name = QFileDialog.getExistingDirectory(parent, title, start)
        return _take_chosen([name])
    if kind == "file":
        name, _ = QFileDialog.getOpenFileName(parent, title, start)
        return _take_chosen([name])
    names, _ = QFileDialog.getOpenFileNames(parent, title, start)
    return _take_chosen(names)


def dropped_paths(event: QDropEvent) -> list[Path]:
    """Lists the files and folders that are being dragged or dropped."""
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
    """Asks where to save a file, and sees that its name ends in one of `suffixes`. Gives None if the user cancels."""
    suffix_by_filter = {f"{suffix[1:].upper()} (*{suffix})": suffix for suffix in suffixes}
    suggestion = str(_output_folder() / stem)
    # The study knows better than the dialog what would be lost, since a report is several files.
    no_question = QFileDialog.Option.DontConfirmOverwrite
    filters = ";;".join(suffix_by_filter)
    name, chosen_filter = QFileDialog.getSaveFileName(parent, title, suggestion, filters, options=no_question)
    if name and not name.casefold().endswith(tuple(suffixes)):
        name += suffix_by_filter.get(chosen_filter, suffixes[0])
    return _take_output(name, is_folder=False)


class PathField(QWidget):
    """A line in which to type a path, with a button that opens a file dialog."""

    changed = Signal()

    def __init__(self, name: str, kind: Kind, hint: str = "") -> None:
        super().__init__()
        self._name = name
        self._kind = kind
        self._several: list[Path] = []  # filled only for two or more paths, which the line then sums up

        self.line = QLineEdit(placeholderText=hint)
        self.line.setAccessibleName(name)
        self.line.setAcceptDrops(False)  # It would take a file as the text of its URL.
        self.line.textEdited.connect(self._forget_several)
        self.line.textChanged.connect(lambda _: self.changed.emit())
        browse = button("Choose…", self._browse)
        browse.setAccessibleName(f"Choose {name}")

        layout = row((self.line, 1), browse)
        layout.setContentsMargins(0, 0, 0, 0)
        self.setLayout(layout)
        self.setFocusProxy(self.line)

    @property
    def paths(self) -> list[Path]:
        """All that was chosen or typed."""
        if self._several:
            return self._several
        text = self.line.text().strip()
        return [Path(text).expanduser()] if text else []

    @property
    def path(self) -> Path | None:
        """The first path, if there is one."""
        paths = self.paths
        return paths[0] if paths else None

    def set_paths(self, paths: Sequence[Path]) -> None:
        """Shows one path in full, or several by their count and their first and last names."""
        self._several = list(paths) if len(paths) > 1 else []
        names = [path.name for path in paths[:_NAMES_IN_TOOLTIP]]
        self.line.setToolTip(tooltip("\n".join(names)))
        if self._several:
            self.line.setText(f"{len(paths)} files: {paths[0].name} … {paths[-1].name}")
        else:
            self.line.setText(str(paths[0]) if paths else "")

    def _forget_several(self) -> None:
        self._several = []

    def _browse(self) -> None:
        if paths := ask_to_open(self, self._name, self._kind):
            self.set_paths(paths)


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
        outputs.chosen.connect(self._watch)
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
