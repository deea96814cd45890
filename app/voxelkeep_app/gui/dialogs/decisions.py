"""The Edit menu: Undo, and each way to correct the selected session or subject."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import (
    QCheckBox,
    QDialog,
    QFormLayout,
    QLineEdit,
    QListWidget,
    QListWidgetItem,
    QMenu,
    QSpinBox,
    QWidget,
)

from voxelkeep import study
from voxelkeep.display import wording
from voxelkeep.errors import InputError
from voxelkeep.handover import MOST_SESSIONS
from voxelkeep.qc import RunQuality
from voxelkeep.store import Decision
from voxelkeep.study import SessionStatus, SubjectStatus
from voxelkeep.text import comma_separated, counted, parse_numbers
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.dialogs.dialog import Cure, RequestDialog, SubjectField, ticked_values
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.widgets.basics import Choice, label
from voxelkeep_app.gui.widgets.paths import PathField


class DecisionDialog(RequestDialog):
    """A form for one decision. An update follows for each subject whose models lose something by it.

    A subclass adds rows to `form`, calls `finish`, and implements `decision`.
    """

    def __init__(self, parent: QWidget, live: LiveStudy, title: str, verb: str) -> None:
        super().__init__(parent, title, verb)
        self.live = live
        self.study = live.study
        self.form = QFormLayout()
        self.reason = QLineEdit(placeholderText="For whoever reads this later")
        self.consequence = label()
        self._subjects_to_update: list[str] = []

    def finish(self, advice: str, can_be_undone: bool = True) -> None:
        """Lays the dialog out, below a line of `advice`."""
        self.form.addRow("Reason", self.reason)
        recorded = "It is recorded with your name."
        if can_be_undone:
            recorded += " Edit, Undo takes it back."
        self.set_content(label(advice), self.form, self.consequence, label(recorded, "muted"), width=540)

    def will_learn(self, numbers_by_subject: Mapping[str, Sequence[int]]) -> None:
        """Says which sessions the models will have to learn."""
        self.consequence.setText(wording.to_be_learned(numbers_by_subject))
        self._subjects_to_update = [subject for subject, numbers in numbers_by_subject.items() if numbers]

    def decision(self, reason: str) -> Callable[[], Any]:
        """Reads the fields, and returns the call that decides. It runs in a thread."""
        raise NotImplementedError

    def request(self) -> Callable[[], Any]:
        decide = self.decision(self.reason.text().strip())
        subjects = self._subjects_to_update

        def decide_and_update() -> Any:
            result = decide()
            for subject in subjects:
                self.study.start_update(subject)
            return result

        return decide_and_update


class AcceptDialog(DecisionDialog):
    """A form that lets a session be learned despite its doubts."""

    def __init__(self, parent: QWidget, live: LiveStudy, subject: SubjectStatus, session: SessionStatus) -> None:
        super().__init__(parent, live, f"Accept session {session.number} of {subject.id}", "Accept")
        self._place = subject.id, session.number
        doubts = [flag.message for flag in session.flags if flag.holds and not flag.accepted]
        self.will_learn({subject.id: [] if session.state == "learned" else [session.number]})
        self.finish("\n\n".join(["These doubts stay on the session's card, and in its report:", *doubts]))

    def decision(self, reason: str) -> Callable[[], None]:
        return lambda: self.study.accept(*self._place, reason)


class MoveDialog(DecisionDialog):
    """A form that gives a session to another subject, or another number."""

    def __init__(self, parent: QWidget, live: LiveStudy, subject: SubjectStatus, session: SessionStatus) -> None:
        super().__init__(parent, live, f"Move session {session.number} of {subject.id}", "Move")
        self._from = subject
        self._session = session
        self.subject = SubjectField(live.status, subject.id)
        self.number = QSpinBox(minimum=1, maximum=MOST_SESSIONS, value=session.number)
        self.form.addRow("Subject", self.subject)
        self.form.addRow(self.subject.question)
        self.form.addRow("Session", self.number)
        self.subject.currentTextChanged.connect(self._show_consequence)
        self.number.valueChanged.connect(self._show_consequence)
        self.succeeded.connect(lambda moved: live.follow_session(self.subject.value(), moved.number))
        self._show_consequence()
        self.finish("Whose session is it, and which? Its notes and exclusions go with it.")

    def _show_consequence(self) -> None:
        to_subject = self.subject.currentText().strip()
        self.will_learn(self._from.to_learn_after_moving(self._session, to_subject, self.number.value()))

    def decision(self, reason: str) -> Callable[[], SessionStatus]:
        to_subject = self.subject.value()
        to_session = self.number.value()
        return lambda: self.study.move(self._from.id, self._session.number, to_subject, to_session, reason)


class DateDialog(DecisionDialog):
    """A form for the day of a scan."""

    def __init__(self, parent: QWidget, live: LiveStudy, subject: SubjectStatus, session: SessionStatus) -> None:
        super().__init__(parent, live, f"Date of session {session.number} of {subject.id}", "Save")
        self._place = subject.id, session.number
        self.date = QLineEdit(str(session.scan_date or ""), placeholderText="YYYY-MM-DD")
        self.form.addRow("Scanned", self.date)
        self.will_learn({})
        self.finish("On which day was it scanned?")

    def decision(self, reason: str) -> Callable[[], None]:
        day = self.date.text().strip() or None
        return lambda: self.study.set_date(*self._place, day, reason)


class RemoveSessionDialog(DecisionDialog):
    """A form that takes a session out of the study."""

    def __init__(self, parent: QWidget, live: LiveStudy, subject: SubjectStatus, session: SessionStatus) -> None:
        super().__init__(parent, live, f"Remove session {session.number} of {subject.id}", "Remove")
        self._place = subject.id, session.number
        self.will_learn({subject.id: subject.to_learn_without(session)})
        advice = "This is for a session that should not have been added. It leaves the list, and its number is free."
        if len(subject.sessions) == 1:
            advice += f" {subject.id} has no other, and leaves the list too."
        self.finish(advice)

    def decision(self, reason: str) -> Callable[[], None]:
        return lambda: self.study.remove_session(*self._place, reason)


_PARTS = [("Some runs", "runs"), ("Some trials", "trials")]
_WHOLE = ("The whole session", None)


def _run_text(run: RunQuality, session: SessionStatus) -> str:
    text = f"Run {run.run}: {counted(run.trials, 'trial')}"
    if run.excluded_trials:
        text += f", {run.excluded_trials:,} left out"
    if run.run in session.imported.motion:
        text += f", motion {session.imported.motion[run.run][0]:.2f} mm"
    if run.spread is not None:
        text += f", spread {run.spread:.2f}"
    return text


class _PartsDialog(DecisionDialog):
    """A form in which runs are ticked, trials typed, or the whole session chosen."""

    def __init__(
        self, parent: QWidget, live: LiveStudy, subject: SubjectStatus, session: SessionStatus, verb: str
    ) -> None:
        super().__init__(parent, live, f"{verb}: session {session.number} of {subject.id}", verb)
        self.subject = subject
        self.session = session
        self.what = Choice(f"What to {verb.lower()}", self._show_choice)
        self.runs = QListWidget()
        self.runs.setAccessibleName("Runs")
        self.runs.setStyleSheet("QListWidget::item { padding: 2px; }")
        self.numbers = QLineEdit(placeholderText="3, 7-9")
        self.form.addRow(verb, self.what)
        self.form.addRow("Runs", self.runs)
        self.form.addRow("Trials", self.numbers)

    def offer(self, choices: list[tuple[str, str | None]], runs: list[RunQuality]) -> None:
        """Sets what can be chosen."""
        self.what.offer(choices)
        for run in runs:
            item = QListWidgetItem(_run_text(run, self.session), self.runs)
            item.setData(Qt.ItemDataRole.UserRole, run.run)
            item.setCheckState(Qt.CheckState.Unchecked)
        self._show_choice()

    def _show_choice(self) -> None:
        self.form.setRowVisible(self.runs, self.what.value == "runs")
        self.form.setRowVisible(self.numbers, self.what.value == "trials")
        self.will_learn({self.subject.id: self.to_learn()})

    def to_learn(self) -> list[int]:
        """Lists the sessions that the models will have to learn."""
        return self.subject.learned_since([self.session.number])

    def chosen(self) -> dict[str, list[int]]:
        """Returns the runs or the trials, as `Study.exclude` takes them. For the whole session there are none."""
        if self.what.value == "trials":
            return {"trials": parse_numbers(self.numbers.text())}
        if self.what.value is None:
            return {}
        if runs := ticked_values(self.runs):
            return {"runs": [int(run) for run in runs]}
        raise InputError("missing_option", "Tick at least one run.")


class ExcludeDialog(_PartsDialog):
    """A form for what to leave out, and why."""

    def __init__(self, parent: QWidget, live: LiveStudy, subject: SubjectStatus, session: SessionStatus) -> None:
        super().__init__(parent, live, subject, session, "Exclude")
        self.offer([*_PARTS, _WHOLE], [run for run in session.quality.runs if run.excluded_trials < run.trials])
        self.finish("What you exclude is not learned or scored. Nothing is deleted.")

    def to_learn(self) -> list[int]:
        gone = None if self.what.value else self.session.number
        return [number for number in super().to_learn() if number != gone]

    def decision(self, reason: str) -> Callable[[], None]:
        chosen = self.chosen()
        if not reason:
            raise InputError("missing_option", "Give a reason, so that others can tell later why this was left out.")
        return lambda: self.study.exclude(self.subject.id, self.session.number, reason, **chosen)


class IncludeDialog(_PartsDialog):
    """A form that brings back what was excluded."""

    def __init__(self, parent: QWidget, live: LiveStudy, subject: SubjectStatus, session: SessionStatus) -> None:
        super().__init__(parent, live, subject, session, "Include")
        self.offer([_WHOLE] if session.state == "excluded" else [*_PARTS], session.runs_with_exclusions)
        self.finish("What you include is checked again, and then learned.")

    def decision(self, reason: str) -> Callable[[], None]:
        chosen = self.chosen()
        return lambda: self.study.include(self.subject.id, self.session.number, reason, **chosen)

    def to_learn(self) -> list[int]:
        return [self.session.number] if self.session.state == "excluded" else super().to_learn()


class RenameDialog(DecisionDialog):
    """A form for a subject's id."""

    def __init__(self, parent: QWidget, live: LiveStudy, subject: SubjectStatus) -> None:
        super().__init__(parent, live, f"Rename {subject.id}", "Rename")
        self._subject = subject.id
        self.name = QLineEdit(subject.id)
        self.form.addRow("New id", self.name)
        self.succeeded.connect(lambda _: live.select_subject(self.name.text().strip()))
        self.will_learn({})
        self.finish("Their sessions and models stay as they are. Name their future folders in the inbox by the new id.")

    def decision(self, reason: str) -> Callable[[], None]:
        name = self.name.text()
        return lambda: self.study.rename_subject(self._subject, name, reason)


class MaskDialog(DecisionDialog):
    """A form that gives a subject another mask."""

    def __init__(self, parent: QWidget, live: LiveStudy, subject: SubjectStatus) -> None:
        super().__init__(parent, live, f"Change the mask of {subject.id}", "Change")
        self._subject = subject.id
        self.mask_files = PathField("Mask", "files", "One file, or one a hemisphere")
        self.labels = QLineEdit(placeholderText="All; or some numbers or names, with commas between")
        self.threshold = QLineEdit(placeholderText="Only for a mask that is not binary")
        self.resample = QCheckBox("Put the mask onto the data's grid. It must be in the same space")
        self.form.addRow("Mask", self.mask_files)
        self.form.addRow("Regions", self.labels)
        self.form.addRow("Threshold", self.threshold)
        self.form.addRow("", self.resample)
        self.offer_cures(
            {
                "resample_mask": Cure("Put it onto the data's grid", lambda: self.resample.setChecked(True)),
                "threshold": Cure("Give a threshold", self.threshold.setFocus),
            }
        )
        self.will_learn({subject.id: subject.learned_since([session.number for session in subject.sessions])})
        self.finish(
            f"They now have {subject.sessions[0].voxels:,} voxels. Any others are read from the files that their "
            "sessions came from, which must still be in place. That takes as long as adding them did."
        )

    def decision(self, reason: str) -> Callable[[], None]:
        mask = self.mask_files.paths
        if not mask:
            raise InputError("missing_option", "Choose the mask.")
        labels = comma_separated(self.labels.text()) or None
        threshold = self.threshold.text().strip().replace(",", ".") or None
        resample = self.resample.isChecked()
        return lambda: self.study.set_mask(
            self._subject, mask, reason, labels=labels, threshold=threshold, resample_mask=resample
        )


class ChangeTestImagesDialog(DecisionDialog):
    """A form for the study's test images, before anything has been learned."""

    def __init__(self, parent: QWidget, live: LiveStudy) -> None:
        super().__init__(parent, live, "Change the test images", "Change")
        self.listing = PathField("Test images", "file", "A list of names. Without one, 10% are set aside")
        self.form.addRow("List", self.listing)
        self.will_learn({})
        advice = "No model ever learns the test images. They can be changed, and changed back, until the first update."
        self.finish(advice, can_be_undone=False)

    def decision(self, reason: str) -> Callable[[], None]:
        listing = self.listing.path
        return lambda: self.study.set_test_images(listing, reason)


class UndoDialog(DecisionDialog):
    """Names a decision, and can be confirmed once it is known what undoing it would cost."""

    def __init__(self, parent: QWidget, live: LiveStudy, decision: Decision) -> None:
        super().__init__(parent, live, "Undo", "Undo")
        self._id = decision.id
        self.finish(f"Undo this decision?\n{wording.decision(decision)}", can_be_undone=False)
        self.ok_button.setEnabled(False)
        self._previewer = Background(self, self.show_problem)
        self._previewer.run(lambda: self.study.preview_undo(decision.id), self._show_preview)

    def _show_preview(self, undone: study.Undone) -> None:
        self.will_learn(undone.to_learn)
        self.ok_button.setEnabled(True)

    def decision(self, reason: str) -> Callable[[], study.Undone]:
        return lambda: self.study.undo(self._id, reason)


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
