"""The main window: its menus, its remembered layout, and the welcome screen with the recent studies."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from PySide6.QtCore import QByteArray, QSettings, Signal
from PySide6.QtGui import QAction, QActionGroup, QCloseEvent, QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import (
    QApplication,
    QDialog,
    QLabel,
    QListWidget,
    QMainWindow,
    QMenu,
    QMessageBox,
    QProgressBar,
    QStackedWidget,
    QWidget,
)

from voxelkeep import Study
from voxelkeep.display import wording
from voxelkeep.views import Dropped, recognise
from voxelkeep_app.gui import theme
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.dialogs.galleries import AddGalleryDialog
from voxelkeep_app.gui.dialogs.importing import AddDatasetDialog
from voxelkeep_app.gui.dialogs.maintenance import (
    BackupDialog,
    DoctorDialog,
    HistoryDialog,
    PruneDialog,
    RestoreDialog,
    VerifyDialog,
)
from voxelkeep_app.gui.dialogs.manual import ManualDialog
from voxelkeep_app.gui.dialogs.study_setup import NewStudyDialog, PrepareImagesDialog, SettingsDialog
from voxelkeep_app.gui.panels import VIEWS
from voxelkeep_app.gui.panels.contact_sheet import ContactSheetPanel
from voxelkeep_app.gui.study_view import StudyView
from voxelkeep_app.gui.widgets import paths
from voxelkeep_app.gui.widgets.basics import (
    STRETCH,
    Splitter,
    as_widget,
    button,
    column,
    label,
    named,
    row,
    show_message,
)

_MAX_RECENT = 8
_SIZE = (1340, 720)
_ABOUT = (
    "Keeps each subject's brain-to-image model up to date.\n\nDCL and AFM are from BRAIN, the DFT encoder is from "
    "Lite-Mind, and the MLP is from MindEye. Targets come from OpenAI's CLIP, through OpenCLIP."
)


def _recent_studies() -> list[str]:
    """Returns the folders of the studies that were opened last, newest first."""
    lines = str(QSettings().value("recent", "")).split("\n")
    return [line for line in lines if line]


def _remember_study(path: Path) -> None:
    folders = list(dict.fromkeys([str(path), *_recent_studies()]))
    QSettings().setValue("recent", "\n".join(folders[:_MAX_RECENT]))


class _Welcome(QWidget):
    """What the window shows while no study is open."""

    study_chosen = Signal(Path)

    def __init__(self, new: Callable[[], Any], open_other: Callable[[], Any], demo: Callable[[], Any]) -> None:
        super().__init__()
        self.new_button = button("New study…", new, "primary")
        self.demo_button = button("Open the demo", demo)
        self.recent = named(QListWidget(), "Recent studies")
        self.recent_title = label("Recent studies", "heading")
        self.recent.itemActivated.connect(lambda item: self.study_chosen.emit(Path(item.text())))
        self.message = label(role="muted")
        self.bar = QProgressBar(maximum=0)

        logo = QLabel(pixmap=QApplication.windowIcon().pixmap(64))
        about = label("Keeps each subject's brain-to-image model up to date, scan after scan.", "muted")
        heading = row(logo, (column(label("Voxelkeep", "title"), about), 1))
        gap = label()
        buttons = row(self.new_button, button("Open a study…", open_other), self.demo_button, STRETCH)
        content = as_widget(column(heading, gap, buttons, self.message, self.bar, self.recent_title, self.recent))
        content.setFixedWidth(600)
        self.setLayout(column(STRETCH, row(STRETCH, content, STRETCH), STRETCH))
        self.refresh()

    def refresh(self, working_on: str = "") -> None:
        """Reloads the list of recent studies. A `working_on` message is shown with a busy bar."""
        self.recent.clear()
        self.recent.addItems(_recent_studies())
        for widget in (self.recent, self.recent_title):
            widget.setVisible(self.recent.count() > 0)
        self.bar.setVisible(bool(working_on))
        self.message.setText(
            working_on or "New here? The demo shows two simulated subjects, and leaves one session for you to import."
        )


class MainWindow(QMainWindow):
    """The menus, above either the welcome screen or one open study."""

    def __init__(self) -> None:
        super().__init__()
        self.view: StudyView | None = None
        self._study_actions: list[QAction] = []
        self._opener = Background(self, self._opening_failed)
        self.welcome = _Welcome(self.new_study, self._choose_study, self.open_demo)
        self.welcome.study_chosen.connect(self.open_study)
        self._pages = QStackedWidget()
        self._pages.addWidget(self.welcome)
        self.setCentralWidget(self._pages)
        self.setAcceptDrops(True)

        self._add_file_menu()
        self.edit_menu = self.menuBar().addMenu("&Edit")
        self._add_study_menu()
        self._add_export_menu()
        self._add_view_menu()
        self._add_help_menu()

        self.resize(*_SIZE)
        geometry = QSettings().value("layout/geometry")
        if isinstance(geometry, QByteArray):
            self.restoreGeometry(geometry)
        self.close_study()

    def _add_action(self, menu: QMenu, text: str, slot: Callable[[], Any], shortcut: str = "") -> QAction:
        action = menu.addAction(text)
        action.setShortcut(shortcut)
        action.triggered.connect(lambda: slot())
        return action

    def _add_study_action(self, menu: QMenu, text: str, slot: Callable[[StudyView], Any], shortcut: str = "") -> None:
        """Adds an action that is enabled only while a study is open. `slot` is given that study's view."""

        def call_with_view() -> None:
            if self.view:
                slot(self.view)

        self._study_actions.append(self._add_action(menu, text, call_with_view, shortcut))

    def _add_study_dialog(
        self, menu: QMenu, text: str, make_dialog: Callable[[StudyView, Study], QDialog], shortcut: str = ""
    ) -> None:
        self._add_study_action(menu, text, lambda view: make_dialog(view, view.live.study).open(), shortcut)

    def _add_file_menu(self) -> None:
        menu = self.menuBar().addMenu("&File")
        self._add_action(menu, "&New study…", self.new_study, "Ctrl+N")
        self._add_action(menu, "&Open a study…", self._choose_study, "Ctrl+O")
        self._add_action(menu, "&Restore a backup…", self.restore_backup)
        self._add_action(menu, "Open the &demo", self.open_demo)
        self._add_study_action(menu, "&Close the study", lambda _: self.close_study(), "Ctrl+W")
        menu.addSeparator()
        self._add_action(menu, "&Quit", self.close, "Ctrl+Q")

    def _add_study_menu(self) -> None:
        menu = self.menuBar().addMenu("&Study")
        self._add_study_action(menu, "&Import session…", StudyView.add_session, "Ctrl+I")
        self._add_study_dialog(menu, "Import a whole &dataset…", AddDatasetDialog)
        menu.addSeparator()
        self._add_study_action(menu, "&Update this subject", StudyView.update_subject, "Ctrl+U")
        self._add_study_action(menu, "Update &every subject", StudyView.update_every_subject, "Ctrl+Shift+U")
        self._add_study_dialog(menu, "Prepare the i&mages…", PrepareImagesDialog)
        menu.addSeparator()
        self._add_study_action(menu, "&History…", lambda view: HistoryDialog(view, view.live).open())
        self._add_study_dialog(menu, "&Verify…", VerifyDialog)
        self._add_study_dialog(menu, "&Back up…", BackupDialog)
        self._add_study_dialog(menu, "Disk use and &pruning…", PruneDialog)
        self._add_study_action(menu, "E&rase this subject…", StudyView.remove_subject)
        menu.addSeparator()
        self._add_study_dialog(menu, "&Settings…", SettingsDialog, "Ctrl+,")

    def _add_export_menu(self) -> None:
        menu = self.menuBar().addMenu("E&xport")
        self._add_study_action(menu, "This session's &report…", StudyView.export_report, "Ctrl+E")
        self._add_study_action(menu, "The subject's &summary…", lambda view: view.export_report(summary=True))
        self._add_study_action(menu, "The &whole study's report…", StudyView.export_study_report)
        self._add_study_action(menu, "All reports as &PDF…", lambda view: view.export_all_reports(".pdf"))
        self._add_study_action(menu, "All reports as &HTML…", lambda view: view.export_all_reports(".html"))
        self._add_study_action(menu, "This session's &betas…", StudyView.export_betas)

    def _add_view_menu(self) -> None:
        menu = self.menuBar().addMenu("&View")
        for index, view in enumerate(VIEWS):
            self._add_study_action(menu, view.title, partial(_show_view, index), f"Ctrl+{index + 1}")
        menu.addSeparator()

        theme_actions = QActionGroup(self)
        appearance_menu = menu.addMenu("&Appearance")
        for choice in theme.CHOICES:
            action = self._add_action(appearance_menu, choice, partial(theme.choose, choice))
            theme_actions.addAction(action)
            action.setCheckable(True)
            action.setChecked(choice == theme.current_choice())
        self._add_action(menu, "&Reset the layout", self.reset_layout)

    def _add_help_menu(self) -> None:
        menu = self.menuBar().addMenu("&Help")
        self._add_action(menu, "&Manual", lambda: ManualDialog(self).show(), "F1")
        self._add_action(menu, "&Check this computer…", self._check_computer)
        self._add_action(menu, "&About Voxelkeep", self._show_about)

    def _check_computer(self) -> None:
        DoctorDialog(self, self.view.live.study if self.view else None).open()

    def _show_about(self) -> None:
        QMessageBox.about(self, f"Voxelkeep {version('voxelkeep')}", _ABOUT)

    def new_study(self) -> None:
        dialog = NewStudyDialog(self)
        dialog.succeeded.connect(self.show_study)
        dialog.open()

    def restore_backup(self, archive: Path | None = None) -> None:
        dialog = RestoreDialog(self)
        dialog.archive.set_paths([archive] if archive else [])
        dialog.succeeded.connect(self._show_restored)
        dialog.open()

    def _show_restored(self, study: Study) -> None:
        self.show_study(study)
        if study.not_restored:
            show_message(self, "The restored study is incomplete", wording.restored_without(study.not_restored))

    def _choose_study(self) -> None:
        for folder in paths.ask_to_open(self, "Open a study", "folder"):
            self.open_study(folder)

    def open_study(self, path: Path) -> None:
        self._opener.run(lambda: Study(path), self.show_study)

    def open_demo(self, folder: Path | None = None) -> None:
        self.close_study()
        self.welcome.refresh("Drawing the demo's images…")
        self._opener.run(lambda: Study.demo(folder)[0], self._show_demo)

    def _show_demo(self, study: Study) -> None:
        self.show_study(study)
        assert self.view
        self.view.pages.show_panel(ContactSheetPanel)

    def _opening_failed(self, message: str) -> None:
        self.welcome.refresh()
        show_message(self, "The study cannot be opened", message)

    def show_study(self, study: Study) -> None:
        self.close_study()
        _remember_study(study.path)
        self.view = StudyView(study)
        self._pages.addWidget(self.view)
        self._pages.setCurrentWidget(self.view)
        self.view.sessions.corrections.fill(self.edit_menu)
        self.edit_menu.setEnabled(not study.is_read_only)

        title = f"{study.path.name} (read-only)" if study.is_read_only else study.path.name
        self.setWindowTitle(f"{title} – Voxelkeep")
        for action in self._study_actions:
            action.setEnabled(True)

    def close_study(self) -> None:
        """Returns to the welcome screen. The study's jobs keep running."""
        if self.view:
            self.view.live.study.jobs.keep_warm(False)
            self._pages.removeWidget(self.view)
            self.view.deleteLater()
        self.view = None
        self.edit_menu.clear()
        self.edit_menu.setEnabled(False)
        self.welcome.refresh()
        self.setWindowTitle("Voxelkeep")
        for action in self._study_actions:
            action.setEnabled(False)

    def reset_layout(self) -> None:
        """Forgets the remembered layout, and restores the default sizes of the window and its splitters."""
        QSettings().remove("layout")
        self.showNormal()
        self.resize(*_SIZE)
        for splitter in self.findChildren(Splitter):
            splitter.reset()

    def closeEvent(self, event: QCloseEvent) -> None:
        QSettings().setValue("layout/geometry", self.saveGeometry())
        self.close_study()
        super().closeEvent(event)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        event.setAccepted(bool(paths.dropped_paths(event)))

    def dropEvent(self, event: QDropEvent) -> None:
        dropped = paths.dropped_paths(event)
        self._opener.run(lambda: recognise(dropped), partial(self._take_dropped, dropped))

    def _take_dropped(self, dropped: list[Path], kind: Dropped) -> None:
        """Opens a study, restores a backup, or imports a dataset, a gallery or a session."""
        view = self.view
        if kind == "backup":
            self.restore_backup(dropped[0])
        elif kind == "study" or view is None:
            self.open_study(dropped[0])
        elif kind == "dataset":
            AddDatasetDialog(view, view.live.study, dropped[0]).open()
        elif kind == "images":
            dialog = AddGalleryDialog(view, view.live.study)
            dialog.images.set_paths(dropped)
            dialog.open()
        else:
            view.add_session(dropped)


def _show_view(index: int, view: StudyView) -> None:
    view.pages.setCurrentIndex(index)
