"""Excluding a session, or some of its runs or trials, and bringing them back."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLineEdit, QListWidget, QListWidgetItem, QWidget

from voxelkeep import wording
from voxelkeep.errors import InputError
from voxelkeep.parsing import parse_numbers
from voxelkeep.records import RunQuality
from voxelkeep.sessions.status import SessionStatus
from voxelkeep.status import SubjectStatus
from voxelkeep_app.gui.decisions.dialog import DecisionDialog
from voxelkeep_app.gui.dialogs.tick_lists import ticked_values
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.widgets.basics import Choice

_PARTS = [("Some runs", "runs"), ("Some trials", "trials")]
_WHOLE = ("The whole session", None)


def _run_text(run: RunQuality, session: SessionStatus) -> str:
    text = f"Run {run.run}: {wording.counted(run.trials, 'trial')}"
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
        raise InputError("Tick at least one run.")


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
            raise InputError("Give a reason, so that others can tell later why this was left out.")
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
