"""The Edit menu: Undo, and each way to correct the selected session or subject."""

from collections.abc import Callable
from functools import partial

from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QDialog, QMenu, QWidget

from voxelkeep.sessions.status import SessionStatus
from voxelkeep.status import SubjectStatus
from voxelkeep_app.gui.decisions.sessions import DateDialog, MoveDialog, RemoveSessionDialog
from voxelkeep_app.gui.decisions.subjects import ChangeTestImagesDialog, MaskDialog, RenameDialog
from voxelkeep_app.gui.decisions.trials import ExcludeDialog, IncludeDialog
from voxelkeep_app.gui.decisions.undoing import UndoDialog
from voxelkeep_app.gui.live_study import LiveStudy

_SessionDialog = Callable[[QWidget, LiveStudy, SubjectStatus, SessionStatus], QDialog]
_SubjectDialog = Callable[[QWidget, LiveStudy, SubjectStatus], QDialog]
_LONGEST_TEXT = 70


class Corrections:
    """The actions that correct a study. The Edit menu and the Sessions tab both show them."""

    def __init__(self, parent: QWidget, live: LiveStudy, selected_session: Callable[[], SessionStatus | None]) -> None:
        self._parent = parent
        self._live = live
        self._selected_session = selected_session
        self.undo = self._action("&Undo", self._undo)
        self.undo.setShortcut(QKeySequence.StandardKey.Undo)
        self.move = self._action("&Move the session…", partial(self.open_for_session, MoveDialog))
        self.date = self._action("Correct its &date…", partial(self.open_for_session, DateDialog))
        self.exclude = self._action("&Exclude from it…", partial(self.open_for_session, ExcludeDialog))
        self.include = self._action("&Include again…", partial(self.open_for_session, IncludeDialog))
        self.remove = self._action("&Remove the session…", partial(self.open_for_session, RemoveSessionDialog))
        self.rename = self._action("Re&name the subject…", partial(self._open_for_subject, RenameDialog))
        self.mask = self._action("Change their mas&k…", partial(self._open_for_subject, MaskDialog))
        self.test_images = self._action("Change the &test images…", lambda: ChangeTestImagesDialog(parent, live).open())
        live.changed.connect(self.refresh)
        self.refresh()

    def _action(self, text: str, slot: Callable[[], object]) -> QAction:
        action = QAction(text, self._parent)
        action.triggered.connect(lambda: slot())
        return action

    def fill(self, menu: QMenu) -> None:
        """Puts the actions into a menu."""
        of_session = [self.move, self.date, self.exclude, self.include, self.remove]
        for group in ([self.undo], of_session, [self.rename, self.mask], [self.test_images]):
            menu.addSeparator()
            menu.addActions(group)

    def refresh(self) -> None:
        """Names what Undo would undo, and enables what applies to the selection."""
        status = self._live.status
        last = status.last_decision if status else None
        text = f": {last.what}".replace("&", "&&") if last else ""
        self.undo.setText(f"&Undo{text[:_LONGEST_TEXT]}…")
        self.undo.setEnabled(last is not None)

        session = self._selected_session()
        for action in (self.move, self.date, self.remove, self.rename, self.mask):
            action.setEnabled(session is not None)
        is_excluded = session is not None and session.state == "excluded"
        self.exclude.setEnabled(session is not None and not is_excluded)
        self.include.setEnabled(is_excluded or bool(session and session.runs_with_exclusions))
        models = [model for subject in status.subjects for model in subject.models] if status else []
        self.test_images.setEnabled(not any(model.versions for model in models))

    def _undo(self) -> None:
        if self._live.status and (decision := self._live.status.last_decision):
            UndoDialog(self._parent, self._live, decision).open()

    def open_for_session(self, make_dialog: _SessionDialog) -> None:
        """Opens a dialog about the selected session."""
        session = self._selected_session()
        if self._live.subject and session:
            make_dialog(self._parent, self._live, self._live.subject, session).open()

    def _open_for_subject(self, make_dialog: _SubjectDialog) -> None:
        if self._live.subject:
            make_dialog(self._parent, self._live, self._live.subject).open()
