"""The Edit menu and its dialogs, which accept and exclude sessions, correct mistakes, and undo either."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QCheckBox, QDialog, QLineEdit, QMenu, QSpinBox, QWidget

from voxelkeep import study
from voxelkeep.display import wording
from voxelkeep.errors import InputError
from voxelkeep.handover import MAX_SESSIONS
from voxelkeep.qc import RunQuality
from voxelkeep.store import Decision
from voxelkeep.study import SessionStatus, SubjectStatus
from voxelkeep.text import comma_separated, counted, parse_numbers
from voxelkeep.views import Views
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.dialogs.dialog import RequestDialog, SubjectField, TickList
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.widgets.basics import Choice, label
from voxelkeep_app.gui.widgets.images import CaptionedImage, ImageGrid
from voxelkeep_app.gui.widgets.paths import PathField

_PARTS = [("Some runs", "runs"), ("Some trials", "trials")]
_WHOLE = ("The whole session", None)
_LONGEST_TEXT = 70


class _DecisionDialog(RequestDialog):
    """A form for one decision and its reason. It then starts an update for each subject who has sessions to learn
    again.

    A subclass adds rows to `form`, calls `finish`, and implements `decision`.
    """

    def __init__(self, parent: QWidget, live: LiveStudy, title: str, verb: str) -> None:
        super().__init__(parent, title, verb)
        self.live = live
        self.study = live.study
        self.reason = QLineEdit(placeholderText="For whoever reads this later")
        self.consequence = label()
        self._subjects_to_update: list[str] = []

    def finish(self, advice: str, can_be_undone: bool = True) -> None:
        """Lays the dialog out, below a line of `advice`."""
        self.form.addRow("Reason", self.reason)
        recorded = "This decision is recorded with your name."
        if can_be_undone:
            recorded += " You can undo it from the Edit menu."
        self.set_content(label(advice), self.form, self.consequence, label(recorded, "muted"), width=540)

    def will_learn(self, numbers_by_subject: Mapping[str, Sequence[int]]) -> None:
        """Says which sessions the models will have to learn."""
        self.consequence.setText(wording.to_be_learned(numbers_by_subject))
        self._subjects_to_update = [subject for subject, numbers in numbers_by_subject.items() if numbers]

    def decision(self, reason: str) -> Callable[[], Any]:
        """Reads the fields, and returns the call that records the decision. That call runs in a thread."""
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


class AcceptDialog(_DecisionDialog):
    """A form that lets a session be learned despite its blocking flags."""

    def __init__(self, parent: QWidget, live: LiveStudy, subject: SubjectStatus, session: SessionStatus) -> None:
        super().__init__(parent, live, f"Accept session {session.number} of {subject.id}", "Accept")
        self._place = subject.id, session.number
        messages = [flag.message for flag in session.flags if flag.needs_review]
        self.will_learn({subject.id: [] if session.state == "learned" else [session.number]})
        self.finish(
            "\n\n".join(
                [
                    "The session will be trained on despite these flags. They stay on record, and appear in its "
                    "report:",
                    *messages,
                ]
            )
        )

    def decision(self, reason: str) -> Callable[[], None]:
        return lambda: self.study.accept(*self._place, reason)


class FixDialog(_DecisionDialog):
    """A form that shows the first trials as a fix would pair them, and can be confirmed once it does."""

    def __init__(self, parent: QWidget, live: LiveStudy, subject: SubjectStatus, session: SessionStatus) -> None:
        super().__init__(parent, live, f"Fix session {session.number} of {subject.id}", "Apply the fix")
        self._place = subject.id, session.number
        self.what = label()
        self.images = ImageGrid(4, 110)
        self.form.addRow(self.what)
        self.form.addRow(self.images)
        self.will_learn({subject.id: sorted({session.number, *subject.learned_since([session.number])})})
        self.finish(next(flag.message for flag in session.flags if flag.correction))
        self.ok_button.setEnabled(False)
        self._previewer = Background(self, self.show_problem)
        self._previewer.run(lambda: Views(self.study).preview_fix(*self._place), self._show_preview)

    def _show_preview(self, preview: study.FixPreview) -> None:
        self.what.setText(f"{preview.what} Your files stay as they are. These are the first trials that change:")
        self.images.show_images(
            [CaptionedImage(trial.jpeg, trial.after or "no image", f"Trial {trial.number}") for trial in preview.trials]
        )
        self.ok_button.setEnabled(True)

    def decision(self, reason: str) -> Callable[[], SessionStatus]:
        return lambda: self.study.fix(*self._place, reason)


class _MoveDialog(_DecisionDialog):
    def __init__(self, parent: QWidget, live: LiveStudy, subject: SubjectStatus, session: SessionStatus) -> None:
        super().__init__(parent, live, f"Move session {session.number} of {subject.id}", "Move")
        self._from = subject
        self._session = session
        self.subject = self.form.add("Subject", SubjectField(live.status, subject.id))
        self.form.addRow(self.subject.question)
        self.number = self.form.add("Session", QSpinBox(minimum=1, maximum=MAX_SESSIONS, value=session.number))
        self.subject.currentTextChanged.connect(self._show_consequence)
        self.number.valueChanged.connect(self._show_consequence)
        self.succeeded.connect(lambda moved: live.follow_session(self.subject.value(), moved.number))
        self._show_consequence()
        self.finish(
            "Choose the subject and the number that this session belongs to. Its notes and exclusions move with it."
        )

    def _show_consequence(self) -> None:
        to_subject = self.subject.currentText().strip()
        self.will_learn(self._from.to_learn_after_moving(self._session, to_subject, self.number.value()))

    def decision(self, reason: str) -> Callable[[], SessionStatus]:
        to_subject = self.subject.value()
        to_session = self.number.value()
        return lambda: self.study.move(self._from.id, self._session.number, to_subject, to_session, reason)


class _DateDialog(_DecisionDialog):
    def __init__(self, parent: QWidget, live: LiveStudy, subject: SubjectStatus, session: SessionStatus) -> None:
        super().__init__(parent, live, f"Date of session {session.number} of {subject.id}", "Save")
        self._place = subject.id, session.number
        self.date = self.form.add("Scanned", QLineEdit(str(session.scan_date or ""), placeholderText="YYYY-MM-DD"))
        self.will_learn({})
        self.finish("On which day was this session scanned?")

    def decision(self, reason: str) -> Callable[[], None]:
        day = self.date.text().strip() or None
        return lambda: self.study.set_date(*self._place, day, reason)


class _RemoveSessionDialog(_DecisionDialog):
    def __init__(self, parent: QWidget, live: LiveStudy, subject: SubjectStatus, session: SessionStatus) -> None:
        super().__init__(parent, live, f"Remove session {session.number} of {subject.id}", "Remove")
        self._place = subject.id, session.number
        self.will_learn({subject.id: subject.to_learn_without(session)})
        advice = "Remove a session that should not have been imported. Its number can then be used again."
        if len(subject.sessions) == 1:
            advice += f" {subject.id} has no other session, and so is removed from the list too."
        self.finish(advice)

    def decision(self, reason: str) -> Callable[[], None]:
        return lambda: self.study.remove_session(*self._place, reason)


def _run_text(run: RunQuality, session: SessionStatus) -> str:
    text = f"Run {run.run}: {counted(run.trials, 'trial')}"
    if run.excluded_trials:
        text += f", {run.excluded_trials:,} left out"
    if run.run in session.imported.motion:
        text += f", motion {session.imported.motion[run.run][0]:.2f} mm"
    if run.spread is not None:
        text += f", spread {run.spread:.2f}"
    return text


class _PartsDialog(_DecisionDialog):
    """A form in which runs are ticked, trials typed, or the whole session chosen."""

    def __init__(
        self, parent: QWidget, live: LiveStudy, subject: SubjectStatus, session: SessionStatus, verb: str
    ) -> None:
        super().__init__(parent, live, f"{verb}: session {session.number} of {subject.id}", verb)
        self.subject = subject
        self.session = session
        self.what = self.form.add(verb, Choice(f"What to {verb.lower()}", self._show_choice))
        self.runs = self.form.add("Runs", TickList("Runs"))
        self.runs.setStyleSheet("QListWidget::item { padding: 2px; }")
        self.numbers = self.form.add("Trials", QLineEdit(placeholderText="3, 7-9"))

    def offer(self, choices: list[tuple[str, str | None]], runs: list[RunQuality]) -> None:
        self.what.offer(choices)
        for run in runs:
            self.runs.add(_run_text(run, self.session), run.run)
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
        if runs := self.runs.ticked():
            return {"runs": runs}
        raise InputError("missing_option", "Tick at least one run.")


class _ExcludeDialog(_PartsDialog):
    def __init__(self, parent: QWidget, live: LiveStudy, subject: SubjectStatus, session: SessionStatus) -> None:
        super().__init__(parent, live, subject, session, "Exclude")
        self.offer([*_PARTS, _WHOLE], [run for run in session.quality.runs if run.excluded_trials < run.trials])
        self.finish("Excluded trials are not used for training or scoring. Nothing is deleted.")

    def to_learn(self) -> list[int]:
        gone = None if self.what.value else self.session.number
        return [number for number in super().to_learn() if number != gone]

    def decision(self, reason: str) -> Callable[[], None]:
        chosen = self.chosen()
        if not reason:
            raise InputError("missing_option", "Give a reason, so that others can tell later why this was left out.")
        return lambda: self.study.exclude(self.subject.id, self.session.number, reason, **chosen)


class _IncludeDialog(_PartsDialog):
    def __init__(self, parent: QWidget, live: LiveStudy, subject: SubjectStatus, session: SessionStatus) -> None:
        super().__init__(parent, live, subject, session, "Include")
        self.offer([_WHOLE] if session.state == "excluded" else [*_PARTS], session.runs_with_exclusions)
        self.finish("The session is checked again, and the models are then trained on it.")

    def decision(self, reason: str) -> Callable[[], None]:
        chosen = self.chosen()
        return lambda: self.study.include(self.subject.id, self.session.number, reason, **chosen)

    def to_learn(self) -> list[int]:
        return [self.session.number] if self.session.state == "excluded" else super().to_learn()


class _RenameDialog(_DecisionDialog):
    def __init__(self, parent: QWidget, live: LiveStudy, subject: SubjectStatus) -> None:
        super().__init__(parent, live, f"Rename {subject.id}", "Rename")
        self._subject = subject.id
        self.name = self.form.add("New id", QLineEdit(subject.id))
        self.succeeded.connect(lambda _: live.select_subject(self.name.text().strip()))
        self.will_learn({})
        self.finish("The sessions and models stay as they are. From now on, use the new id for folders in the inbox.")

    def decision(self, reason: str) -> Callable[[], None]:
        name = self.name.text()
        return lambda: self.study.rename_subject(self._subject, name, reason)


class _MaskDialog(_DecisionDialog):
    def __init__(self, parent: QWidget, live: LiveStudy, subject: SubjectStatus) -> None:
        super().__init__(parent, live, f"Change the mask of {subject.id}", "Change")
        self._subject = subject.id
        form = self.form
        self.mask_files = form.add("Mask", PathField("Mask", "files", "One file, or one per hemisphere"))
        self.labels = form.add(
            "Regions", QLineEdit(placeholderText="All regions, or numbers or names separated by commas")
        )
        self.threshold = form.add("Threshold", QLineEdit(placeholderText="Only for a mask that is not binary"))
        self.resample = form.add("", QCheckBox("Resample the mask to the data's grid (it must be in the same space)"))
        self.offer_fix("Resample the mask", lambda: self.resample.setChecked(True), "resample_mask")
        self.offer_fix("Give a threshold", self.threshold.setFocus, "threshold")
        self.will_learn({subject.id: subject.learned_since([session.number for session in subject.sessions])})
        self.finish(
            f"The subject now has {subject.sessions[0].voxels:,} voxels. Any other voxels are read from the sessions' "
            "source files, which must still be in place. That takes as long as importing them did."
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


class _TestImagesDialog(_DecisionDialog):
    def __init__(self, parent: QWidget, live: LiveStudy) -> None:
        super().__init__(parent, live, "Change the test images", "Change")
        hint = "A list of names. Without one, 10% are set aside"
        self.listing = self.form.add("List", PathField("Test images", "file", hint))
        self.will_learn({})
        advice = "No model is ever trained on the test images. You can change them until the first update."
        self.finish(advice, can_be_undone=False)

    def decision(self, reason: str) -> Callable[[], None]:
        listing = self.listing.path
        return lambda: self.study.set_test_images(listing, reason)


class UndoDialog(_DecisionDialog):
    """A form that can be confirmed once it knows which sessions the models would have to learn again."""

    def __init__(self, parent: QWidget, live: LiveStudy, decision: Decision) -> None:
        super().__init__(parent, live, "Undo", "Undo")
        self._id = decision.id
        self.finish(f"Undo this decision?\n{wording.decision(decision)}", can_be_undone=False)
        self.ok_button.setEnabled(False)
        self._previewer = Background(self, self.show_problem)
        self._previewer.run(lambda: Views(self.study).preview_undo(decision.id), self._show_preview)

    def _show_preview(self, undone: study.Undone) -> None:
        self.will_learn(undone.to_learn)
        self.ok_button.setEnabled(True)

    def decision(self, reason: str) -> Callable[[], study.Undone]:
        return lambda: self.study.undo(self._id, reason)


_SessionDialog = Callable[[QWidget, LiveStudy, SubjectStatus, SessionStatus], QDialog]
_SubjectDialog = Callable[[QWidget, LiveStudy, SubjectStatus], QDialog]


def _offer_undo(action: QAction, decision: Decision | None) -> None:
    text = f": {decision.what}".replace("&", "&&") if decision else ""
    action.setText(f"&Undo{text[:_LONGEST_TEXT]}…")
    action.setEnabled(decision is not None)


class Corrections:
    """The actions that correct a study. The Edit menu and the Sessions view both show them."""

    def __init__(self, parent: QWidget, live: LiveStudy, selected_session: Callable[[], SessionStatus | None]) -> None:
        self._parent = parent
        self._live = live
        self._selected_session = selected_session
        self.undo = self._action("&Undo", self._undo)
        self.undo.setShortcut(QKeySequence.StandardKey.Undo)
        self.undo_here = self._action("Undo", self._undo_on_session)
        self.move = self._action("&Move the session…", partial(self.open_for_session, _MoveDialog))
        self.date = self._action("Correct the scan &date…", partial(self.open_for_session, _DateDialog))
        self.exclude = self._action(
            "&Exclude runs, trials or the session…", partial(self.open_for_session, _ExcludeDialog)
        )
        self.include = self._action("&Include again…", partial(self.open_for_session, _IncludeDialog))
        self.remove = self._action("&Remove the session…", partial(self.open_for_session, _RemoveSessionDialog))
        self.rename = self._action("Re&name the subject…", partial(self._open_for_subject, _RenameDialog))
        self.mask = self._action("Change the subject's mas&k…", partial(self._open_for_subject, _MaskDialog))
        self.test_images = self._action("Change the &test images…", lambda: _TestImagesDialog(parent, live).open())
        live.changed.connect(self.refresh)
        self.refresh()

    def _action(self, text: str, slot: Callable[[], object]) -> QAction:
        action = QAction(text, self._parent)
        action.triggered.connect(lambda: slot())
        return action

    def fill(self, menu: QMenu) -> None:
        of_session = [self.move, self.date, self.exclude, self.include, self.remove]
        for group in ([self.undo], of_session, [self.rename, self.mask], [self.test_images]):
            menu.addSeparator()
            menu.addActions(group)

    def fill_for_session(self, menu: QMenu) -> None:
        """Fills the menu beside a session. Its Undo is of the latest decision on that session, and never another's."""
        for group in ([self.move, self.date, self.remove], [self.rename, self.mask], [self.undo_here]):
            menu.addSeparator()
            menu.addActions(group)

    def refresh(self) -> None:
        """Names what Undo would undo, and enables what applies to the selection."""
        status = self._live.status
        session = self._selected_session()
        _offer_undo(self.undo, status.last_decision if status else None)
        _offer_undo(self.undo_here, session.decisions[-1] if session and session.decisions else None)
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

    def _undo_on_session(self) -> None:
        if (session := self._selected_session()) and session.decisions:
            UndoDialog(self._parent, self._live, session.decisions[-1]).open()

    def open_for_session(self, make_dialog: _SessionDialog) -> None:
        session = self._selected_session()
        if self._live.subject and session:
            make_dialog(self._parent, self._live, self._live.subject, session).open()

    def _open_for_subject(self, make_dialog: _SubjectDialog) -> None:
        if self._live.subject:
            make_dialog(self._parent, self._live, self._live.subject).open()
