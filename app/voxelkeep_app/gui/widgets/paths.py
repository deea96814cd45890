"""Asking for files and folders."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from PySide6.QtCore import QSettings, Qt, Signal
from PySide6.QtWidgets import QFileDialog, QLineEdit, QMessageBox, QWidget

from voxelkeep_app.gui.widgets.basics import button, row, tooltip

Kind = Literal["folder", "file", "files"]


def _last_folder() -> Path:
    return Path(str(QSettings().value("last_folder", Path.home())))


def _remembered(names: Sequence[str]) -> list[Path]:
    paths = [Path(name) for name in names if name]
    if paths:
        QSettings().setValue("last_folder", str(paths[0].parent))
    return paths


def ask_to_open(parent: QWidget, title: str, kind: Kind) -> list[Path]:
    start = str(_last_folder())
    if kind == "folder":
        return _remembered([QFileDialog.getExistingDirectory(parent, title, start)])
    if kind == "file":
        return _remembered(QFileDialog.getOpenFileName(parent, title, start)[:1])
    return _remembered(QFileDialog.getOpenFileNames(parent, title, start)[0])


def _may_replace(parent: QWidget, path: Path) -> bool:
    answers = QMessageBox.StandardButton
    question = f"{path.name} is there already. Replace it?"
    box = QMessageBox(QMessageBox.Icon.Question, "Voxelkeep", question, answers.Yes | answers.No, parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setDefaultButton(answers.No)
    return box.exec() == answers.Yes


def ask_to_save(parent: QWidget, title: str, stem: str, suffixes: Sequence[str]) -> Path | None:
    filters = {f"{suffix[1:].upper()} (*{suffix})": suffix for suffix in suffixes}
    name, chosen = QFileDialog.getSaveFileName(parent, title, str(_last_folder() / stem), ";;".join(filters))
    if name and not name.casefold().endswith(tuple(suffixes)):
        name += filters.get(chosen, suffixes[0])
        if Path(name).exists() and not _may_replace(parent, Path(name)):  # The dialog asked about another name.
            return None
    return next(iter(_remembered([name])), None)


class PathField(QWidget):
    changed = Signal()

    def __init__(self, name: str, kind: Kind, hint: str = "") -> None:
        super().__init__()
        self._name, self._kind = name, kind
        self._several: list[Path] = []
        self.line = QLineEdit(placeholderText=hint)
        self.line.setAccessibleName(name)
        self.line.textEdited.connect(self._typed)
        self.line.textChanged.connect(lambda _: self.changed.emit())
        browse = button("Choose…", self._browse)
        browse.setAccessibleName(f"Choose {name}")
        layout = row((self.line, 1), browse)
        layout.setContentsMargins(0, 0, 0, 0)
        self.setLayout(layout)
        self.setFocusProxy(self.line)

    @property
    def paths(self) -> list[Path]:
        text = self.line.text().strip()
        return self._several or ([Path(text).expanduser()] if text else [])

    @property
    def path(self) -> Path | None:
        return next(iter(self.paths), None)

    def set_paths(self, paths: Sequence[Path]) -> None:
        self._several = list(paths) if len(paths) > 1 else []
        self.line.setToolTip(tooltip("\n".join(path.name for path in paths[:30])))
        self.line.setText(
            f"{len(paths)} files: {paths[0].name} … {paths[-1].name}" if self._several else "".join(map(str, paths))
        )

    def _typed(self) -> None:
        self._several = []

    def _browse(self) -> None:
        if paths := ask_to_open(self, self._name, self._kind):
            self.set_paths(paths)
