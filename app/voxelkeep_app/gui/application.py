"""Starts Qt and the window. Importing this loads Qt, so `require_window` has to come first."""

import gc
import sys
from functools import partial
from importlib.resources import files
from pathlib import Path

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QApplication

import voxelkeep
from voxelkeep_app.gui import theme
from voxelkeep_app.gui.main_window import MainWindow


def prepare(application: QApplication) -> None:
    """Gives the application its name, icon and theme, and tunes Python for an event loop."""
    application.setOrganizationName("Voxelkeep")
    application.setApplicationName("Voxelkeep")
    application.setDesktopFileName("voxelkeep")
    application.setWindowIcon(QIcon(str(files("voxelkeep_resources") / "icon.svg")))
    theme.install(application)

    # Studies are read in threads, which must neither keep the event loop waiting nor destroy Qt objects.
    sys.setswitchinterval(0.00005)
    _collect_garbage_on_timers(application)


def _collect_garbage_on_timers(application: QApplication) -> None:
    """Collects garbage in the event loop's thread alone, in place of Python's automatic collection."""
    gc.freeze()
    gc.disable()

    def collect_all_if_away() -> None:
        if application.applicationState() != Qt.ApplicationState.ApplicationActive:
            gc.collect()

    # A collection blocks the event loop, so they are small and frequent. Full ones wait until the user is away.
    for interval, collect in ((100, partial(gc.collect, 1)), (120_000, collect_all_if_away)):
        timer = QTimer(application, interval=interval)
        timer.timeout.connect(collect)
        timer.start()


def open_window() -> tuple[QApplication, MainWindow]:
    application = QApplication(sys.argv[:1])
    prepare(application)
    window = MainWindow()
    window.show()
    return application, window


def run_window(study: voxelkeep.Study | None) -> None:
    """Runs the window until it is closed. Without a study, it opens on the welcome screen."""
    application, window = open_window()
    if study:
        window.show_study(study)
    application.exec()


def run_demo(folder: Path | None) -> None:
    """Runs the window on the demo until it is closed. Without a folder, the demo is kept in the user's data."""
    application, window = open_window()
    window.open_demo(folder)
    application.exec()
