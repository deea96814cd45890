"""All subjects at a glance."""

from PySide6.QtCore import Signal
from PySide6.QtGui import QIcon

from voxelkeep import wording
from voxelkeep.status import SubjectStatus
from voxelkeep_app.gui.panels.answers import GOOD, IN_DOUBT, UNKNOWN
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets.basics import column, icon, label
from voxelkeep_app.gui.widgets.table import Cell, Table

_HEADER = ["Subject", "State", "Signal", "Sessions", "Best model", "Top-1", "Two-way", "Test trials", "Last update"]
_NOTE = "Brain to image, on single test trials, with 95% intervals. Chance is one in the pool, and 50% for two-way."


def needs(subject: SubjectStatus) -> tuple[QIcon, str]:
    """Says what a subject most needs from the operator, as an icon and a few words."""
    if subject.held:
        return icon(*IN_DOUBT), f"{len(subject.held)} held"
    if subject.undecided:
        return icon(*IN_DOUBT), f"{len(subject.undecided)} in doubt"
    if subject.pending:
        return icon("clock-outline", "waiting"), f"{len(subject.pending)} to learn"
    if subject.awaits_new_decoder or subject.unchecked:
        return icon("clock-outline", "waiting"), "to update"
    if any(session.is_in_doubt for session in subject.sessions):
        return icon(*IN_DOUBT), "doubt accepted"
    if any(session.state == "waiting" for session in subject.sessions):
        return icon("clock-outline", "waiting"), "sessions left out"
    return icon(*(GOOD if subject.is_good else UNKNOWN)), "up to date"


def _subject_row(subject: SubjectStatus) -> list[Cell]:
    version = subject.best.active if subject.best else None
    score = version.record.test["brain_to_image"] if version else None
    return [
        subject.id,
        needs(subject),
        subject.signal,
        str(len(subject.sessions)),
        f"{subject.best_model} v{version.version}" if version else wording.NONE,
        f"{wording.with_interval(score.top1)} of {score.pool}" if score else wording.NONE,
        wording.with_interval(score.two_way if score else None),
        f"{score.trials:,}" if score else wording.NONE,
        wording.VERDICT_NAMES[version.verdict] if version else wording.NONE,
    ]


class OverviewPanel(Panel):
    """The All subjects tab: each subject's state, and the scores of its best model."""

    opened = Signal()  # The selected subject was double-clicked.

    def build(self) -> None:
        self.table = Table("Subjects", _HEADER)
        self.table.selected.connect(lambda: self.live.select_subject(self.table.key))
        self.table.doubleClicked.connect(lambda _: self.opened.emit())
        self.signal = label()
        self.set_content(column((self.table, 1), self.signal, label(_NOTE, "muted")))

    def show_subject(self, subject: SubjectStatus) -> None:
        """Lists all subjects, and selects this one."""
        subjects = self.live.status.subjects if self.live.status else []
        rows = [_subject_row(status) for status in subjects]
        self.table.show_rows(rows, keys=[status.id for status in subjects], default=subject.id)
        self.table.select(subject.id)
        self.signal.setText(f"Signal of {subject.id}: {subject.signal}. {subject.signal_reason}")
