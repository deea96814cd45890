import gc
import os
import sys

import pytest
from PySide6.QtCore import QEvent, QMimeData, QPoint, QPointF, QSettings, Qt, QUrl
from PySide6.QtGui import QCursor, QDropEvent
from PySide6.QtWidgets import QApplication, QDialog, QFileDialog

from voxelkeep_app.gui import application
from voxelkeep_app.gui.main_window import MainWindow
from voxelkeep_app.gui.panels import VIEWS
from voxelkeep_app.gui.widgets import paths


@pytest.fixture(scope="session")
def _prepared(qapp, tmp_path_factory):
    QSettings.setDefaultFormat(QSettings.Format.IniFormat)
    QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, str(tmp_path_factory.mktemp("settings")))
    usual_interval = sys.getswitchinterval()
    application.prepare(qapp)
    return usual_interval, sys.getswitchinterval()


@pytest.fixture
def _as_in_the_window(_prepared, monkeypatch):
    """The window collects garbage by timers and switches threads often. That must not outlast a test."""
    usual_interval, windows_interval = _prepared
    gc.disable()
    sys.setswitchinterval(windows_interval)
    for name in ("getExistingDirectory", "getOpenFileName", "getOpenFileNames", "getSaveFileName"):
        monkeypatch.setattr(QFileDialog, name, lambda *_, **__: pytest.fail("a file dialog would wait for ever"))
    yield
    sys.setswitchinterval(usual_interval)
    gc.collect()
    gc.enable()


class Operator:
    """Works the window by clicks and keys."""

    def __init__(self, qtbot, monkeypatch):
        self.qtbot = qtbot
        self._monkeypatch = monkeypatch
        self.clicks = 0
        self.start()

    def start(self):
        QCursor.setPos(-9, -9)  # An earlier test may have left it where it would point at something.
        self.window = MainWindow()
        self.window.show()
        self.window.activateWindow()

    @property
    def view(self):
        return self.window.view

    def wait(self, condition):
        self.qtbot.waitUntil(lambda: bool(condition()), timeout=int(os.environ.get("PATIENCE_MS", 180_000)))

    def open(self, study):
        self.window.show_study(study)
        self.wait(lambda: self.view.live.status)
        return self.view

    def reach(self, widget):
        """Waits until a user could work the widget. Qt's test events would also go to one that is hidden."""
        self.wait(lambda: widget.isVisible() and widget.isEnabled())

    def click(self, widget, **where):
        self.reach(widget)
        self.clicks += 1
        self.qtbot.mouseClick(widget, Qt.MouseButton.LeftButton, **where)

    def type(self, widget, text):
        self.reach(widget)
        widget = widget.focusProxy() or widget
        self.qtbot.keyClick(widget, Qt.Key.Key_A, Qt.KeyboardModifier.ControlModifier)
        self.qtbot.keyClicks(widget, str(text))

    def press(self, widget, key):
        self.reach(widget)
        self.qtbot.keyClick(widget, getattr(Qt.Key, f"Key_{key}"))

    def choose(self, choice, text):
        self.press(choice, "Home")
        for _ in range(choice.findText(text, Qt.MatchFlag.MatchStartsWith)):
            self.press(choice, "Down")
        assert choice.currentText().startswith(text)

    def drop(self, *paths, onto=None):
        mime = QMimeData()
        mime.setUrls([QUrl.fromLocalFile(path) for path in paths])
        buttons = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
        (onto or self.window).dropEvent(QDropEvent(QPointF(9, 9), Qt.DropAction.CopyAction, mime, *buttons))

    def turn_to(self, tabs, place):
        bar = tabs.tabBar()
        self.click(bar, pos=bar.tabRect(place).center())
        return tabs.currentWidget()

    def page(self, title):
        (view,) = [view for view in VIEWS if title in view.pages]
        self.click(self.view.sidebar.buttons[view.title])
        if len(view.pages) > 1:
            self.turn_to(self.view.pages.currentWidget(), list(view.pages).index(title))
        return self.view.pages.by_title[title]

    def dialogs(self):
        return [dialog for dialog in self.window.findChildren(QDialog) if dialog.isVisible()]

    def dialog(self):
        self.wait(self.dialogs)
        return self.dialogs()[-1]

    def tick(self, tick_list, place):
        box = tick_list.visualItemRect(tick_list.item(place))
        self.click(tick_list.viewport(), pos=box.topLeft() + QPoint(11, box.height() // 2))

    def edit(self, text):
        """Clicks the entry of the Edit menu that has this text, and gives the dialog that opens."""
        menu = self.window.edit_menu

        def entries():
            return [
                entry
                for entry in menu.actions()
                if entry.text().replace("&", "").startswith(text) and entry.isEnabled()
            ]

        self.wait(entries)
        menu.popup(self.window.pos())
        self.click(menu, pos=menu.actionGeometry(entries()[0]).center())
        return self.dialog()

    def confirm(self, dialog, button=None):
        self.click(button or dialog.ok_button)
        self.wait(lambda: not self.dialogs())

    def will_save_as(self, path):
        """Stands in for the system's file dialog."""
        self._monkeypatch.setattr(paths, "ask_to_save", lambda *_: path)
        return path

    def add_session(self, subject, betas, table, skip_missing=False):
        self.wait(lambda: self.view.live.status)
        self.wait(lambda: not self.view.live.work_on(self.view.live.subject))
        self.click(self.view.add_button if self.view.add_button.isVisible() else self.view.next_button)
        dialog = self.dialog()
        self.type(dialog.subject.lineEdit(), subject)
        self.choose(dialog.kind, "Betas")
        self.type(dialog.fields["data"], betas)
        self.type(dialog.fields["trials"], table)
        if skip_missing != dialog.skip_missing.isChecked():
            self.press(dialog.skip_missing, "Space")
        self.wait(lambda: dialog.ok_button.isEnabled())
        shown = [button.image.name for button in dialog.images.buttons]
        number = dialog.number.value()
        self.confirm(dialog, dialog.import_only_button)
        self.wait(lambda: self.view.live.subject and number in self.view.live.subject.pending)
        return shown

    def update(self):
        self.wait(lambda: "Train on" in self.view.next_button.text())
        self.click(self.view.next_button)
        self.wait(lambda: not self.view.live.subject.pending and not self.view.live.open_jobs)


@pytest.fixture
def operator(_as_in_the_window, qtbot, monkeypatch):
    QSettings().clear()
    operator = Operator(qtbot, monkeypatch)
    yield operator
    operator.window.close()
    operator.window.deleteLater()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
