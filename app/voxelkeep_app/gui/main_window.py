"""The window: its menus, its remembered layout, and which study it shows."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from PySide6.QtCore import QByteArray, QSettings
from PySide6.QtGui import QAction, QActionGroup, QCloseEvent, QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QMainWindow, QMenu, QMessageBox, QStackedWidget

from voxelkeep import Study, wording
from voxelkeep_app.gui import theme
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.dialogs.add_dataset import AddDatasetDialog
from voxelkeep_app.gui.dialogs.doctor import DoctorDialog
from voxelkeep_app.gui.dialogs.history import HistoryDialog
from voxelkeep_app.gui.dialogs.study_setup import NewStudyDialog, SettingsDialog
from voxelkeep_app.gui.dialogs.upkeep import BackupDialog, PruneDialog, RestoreDialog, VerifyDialog
from voxelkeep_app.gui.study_view import StudyView
from voxelkeep_app.gui.welcome import Welcome, remember_study
from voxelkeep_app.gui.widgets import paths
from voxelkeep_app.gui.widgets.basics import SideBySide, show_message

_SIZE = (1280, 720)
_ABOUT = (
    "Keeps each participant's brain-to-image model up to date.\n\nDCL and AFM are from BRAIN, the DFT encoder is from "
    "Lite-Mind, and the MLP is from MindEye. Targets come from OpenAI's CLIP, through OpenCLIP."
)


class MainWindow(QMainWindow):
    def __init__(self) -> None:
        super().__init__()
        self.view: StudyView | None = None
        self._study_actions: list[QAction] = []
        self._opener = Background(self, self._opening_failed)
        self.welcome = Welcome(self.new_study, self._choose_study, self.open_demo)
        self.welcome.study_chosen.connect(self.open_study)
        self._pages = QStackedWidget()
        self._pages.addWidget(self.welcome)
        self.setCentralWidget(self._pages)
        self.setAcceptDrops(True)
        self._build_menus()
        self.resize(*_SIZE)
        if isinstance(geometry := QSettings().value("layout/geometry"), QByteArray):
            self.restoreGeometry(geometry)
        self.close_study()

    def _add(self, menu: QMenu, text: str, slot: Callable[[], Any], shortcut: str = "") -> QAction:
        action = menu.addAction(text)
        action.setShortcut(shortcut)
        action.triggered.connect(lambda: slot())
        return action

    def _add_for_study(self, menu: QMenu, text: str, slot: Callable[[StudyView], Any], shortcut: str = "") -> None:
        self._study_actions.append(self._add(menu, text, lambda: self.view and slot(self.view), shortcut))

    def _build_menus(self) -> None:
        file, study, export, view, about = (
            self.menuBar().addMenu(name) for name in ("&File", "&Study", "&Export", "&View", "&Help")
        )
        self._add(file, "&New study…", self.new_study, "Ctrl+N")
        self._add(file, "&Open a study…", self._choose_study, "Ctrl+O")
        self._add(file, "&Restore a backup…", self.restore_backup)
        self._add(file, "Open the &demo", self.open_demo)
        self._add_for_study(file, "&Close the study", lambda _: self.close_study(), "Ctrl+W")
        file.addSeparator()
        self._add(file, "&Quit", self.close, "Ctrl+Q")

        self._add_for_study(study, "&Add session…", StudyView.add_session, "Ctrl+I")
        self._add_for_study(study, "Add a whole &dataset…", lambda v: AddDatasetDialog(v, v.live.study).open())
        study.addSeparator()
        self._add_for_study(study, "&Update this subject", StudyView.update_subject, "Ctrl+U")
        self._add_for_study(
            study, "Update &every subject", lambda v: v.live.act(v.live.study.start_update), "Ctrl+Shift+U"
        )
        study.addSeparator()
        self._add_for_study(study, "&History…", lambda v: HistoryDialog(v, v.live.study).open())
        self._add_for_study(study, "&Verify…", lambda v: VerifyDialog(v, v.live.study).open())
        self._add_for_study(study, "&Back up…", lambda v: BackupDialog(v, v.live.study).open())
        self._add_for_study(study, "Disk use and &pruning…", lambda v: PruneDialog(v, v.live.study).open())
        self._add_for_study(study, "&Remove this subject…", StudyView.remove_subject)
        study.addSeparator()
        self._add_for_study(study, "&Settings…", lambda v: SettingsDialog(v, v.live.study).open(), "Ctrl+,")

        self._add_for_study(export, "This session's &report…", StudyView.export_report, "Ctrl+E")
        self._add_for_study(export, "The subject's &summary…", lambda v: v.export_report(summary=True))
        self._add_for_study(export, "All reports as &PDF…", lambda v: v.export_all_reports(".pdf"))
        self._add_for_study(export, "All reports as &HTML…", lambda v: v.export_all_reports(".html"))
        self._add_for_study(export, "This session's &betas…", StudyView.export_betas)

        for place, name in enumerate(StudyView.TABS):
            self._add_for_study(view, name, partial(_show_tab, place), f"Ctrl+{(place + 1) % 10}")
        view.addSeparator()
        group, appearance = QActionGroup(self), view.addMenu("&Appearance")
        for choice in theme.CHOICES:
            action = group.addAction(self._add(appearance, choice, partial(theme.choose, choice)))
            action.setCheckable(True)
            action.setChecked(choice == theme.current_choice())
        self._add(view, "&Reset the layout", self.reset_layout)
        self._add(
            about,
            "&Check this computer…",
            lambda: DoctorDialog(self, self.view.live.study if self.view else None).open(),
        )
        self._add(
            about, "&About Voxelkeep", lambda: QMessageBox.about(self, f"Voxelkeep {version('voxelkeep')}", _ABOUT)
        )

    def new_study(self) -> None:
        dialog = NewStudyDialog(self)
        dialog.succeeded.connect(self.show_study)
        dialog.open()

    def restore_backup(self) -> None:
        dialog = RestoreDialog(self)
        dialog.succeeded.connect(self._show_restored)
        dialog.open()

    def _show_restored(self, study: Study) -> None:
        self.show_study(study)
        if study.not_restored:
            show_message(self, "Restored, but not complete", wording.restored_without(study.not_restored))

    def _choose_study(self) -> None:
        for folder in paths.ask_to_open(self, "Open a study", "folder"):
            self.open_study(folder)

    def open_study(self, path: Path) -> None:
        self._opener.run(lambda: Study(path), self.show_study)

    def open_demo(self, folder: Path | None = None) -> None:
        self.close_study()
        self.welcome.refresh("Drawing the demo's pictures…")
        self._opener.run(lambda: Study.demo(folder)[0], self.show_study)

    def _opening_failed(self, message: str) -> None:
        self.welcome.refresh()
        show_message(self, "The study cannot be opened", message)

    def show_study(self, study: Study) -> None:
        self.close_study()
        remember_study(study.path)
        self.view = StudyView(study)
        self._pages.addWidget(self.view)
        self._pages.setCurrentWidget(self.view)
        self.setWindowTitle(f"{study.path.name}{' (read-only)' * study.is_read_only} – Voxelkeep")
        for action in self._study_actions:
            action.setEnabled(True)

    def close_study(self) -> None:
        """Its jobs go on."""
        if self.view:
            self._pages.removeWidget(self.view)
            self.view.deleteLater()
        self.view = None
        self.welcome.refresh()
        self.setWindowTitle("Voxelkeep")
        for action in self._study_actions:
            action.setEnabled(False)

    def reset_layout(self) -> None:
        QSettings().remove("layout")
        self.showNormal()
        self.resize(*_SIZE)
        for splitter in self.findChildren(SideBySide):
            splitter.reset()

    def closeEvent(self, event: QCloseEvent) -> None:
        QSettings().setValue("layout/geometry", self.saveGeometry())
        self.close_study()
        super().closeEvent(event)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(any(url.isLocalFile() for url in event.mimeData().urls()))

    def dropEvent(self, event: QDropEvent) -> None:
        dropped = [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
        if self.view:
            self.view.add_session(dropped)
        else:
            self.open_study(dropped[0])


def _show_tab(place: int, view: StudyView) -> None:
    view.tabs.setCurrentIndex(place)
