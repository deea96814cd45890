"""The All subjects tab: each subject's outlook and state, and the scores of their best model."""

from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtGui import QIcon

from voxelkeep.display import wording
from voxelkeep.outlook import Outlook
from voxelkeep.study import SubjectStatus
from voxelkeep_app.gui.panels.outlook import OutlookReader, outlook_icon
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets import paths
from voxelkeep_app.gui.widgets.basics import GOOD, UNKNOWN, WARNING, button, column, icon, label, row
from voxelkeep_app.gui.widgets.table import TableCell, TableView

_HEADER = [
    "Subject",
    "Outlook",
    "State",
    "Signal",
    "Sessions",
    "Best model",
    "Top-1",
    "Two-way",
    "Test trials",
    "Last update",
]
_NOTE = (
    "Outlook says whether more sessions are worth it. Top-1 is how often the image seen comes first in a pool, and "
    "two-way how often it beats one other image (chance is 50%). Both are on single test trials, with 95% intervals."
)


def subject_state(subject: SubjectStatus) -> tuple[QIcon, str]:
    """Says what a subject most needs from the operator, as an icon and a few words."""
    if subject.held:
        return icon(*WARNING), f"{len(subject.held)} held"
    if subject.undecided:
        return icon(*WARNING), f"{len(subject.undecided)} in doubt"
    if subject.pending:
        return icon("clock-outline", "waiting"), f"{len(subject.pending)} to learn"
    if subject.awaits_new_decoder or subject.borrows_withdrawn_data or subject.unchecked:
        return icon("clock-outline", "waiting"), "to update"
    if any(session.is_in_doubt for session in subject.sessions):
        return icon(*WARNING), "doubt accepted"
    if any(session.state == "waiting" for session in subject.sessions):
        return icon("clock-outline", "waiting"), "sessions left out"
    return icon(*(GOOD if subject.is_good else UNKNOWN)), "up to date"


def _subject_row(subject: SubjectStatus, outlook: Outlook | None) -> list[TableCell]:
    version = subject.best.active if subject.best else None
    score = version.record.test["brain_to_image"] if version else None
    return [
        subject.id,
        (icon(*outlook_icon(outlook)), outlook.verdict_name) if outlook else wording.NONE,
        subject_state(subject),
        subject.signal,
        str(len(subject.sessions)),
        f"{subject.best_model} v{version.version}" if version else wording.NONE,
        f"{wording.with_interval(score.top1)} of {score.pool}" if score else wording.NONE,
        wording.with_interval(score.two_way if score else None),
        f"{score.trials:,}" if score else wording.NONE,
        wording.VERDICT_NAMES[version.verdict] if version else wording.NONE,
    ]


class AllSubjectsPanel(Panel):
    opened = Signal()  # The selected subject was double-clicked.

    def build(self) -> None:
        self._outlooks = OutlookReader(self)
        self.table = TableView("Subjects", _HEADER)
        self.table.selected.connect(lambda: self.live.select_subject(self.table.key))
        self.table.doubleClicked.connect(lambda _: self.opened.emit())
        self.signal = label()
        self.outlook = label()
        self.report_button = button("Report on the study…", self._export_report)
        footer = row((label(_NOTE, "muted"), 1), self.report_button)
        self.set_content(column((self.table, 1), self.outlook, self.signal, footer))

    def show_subject(self, subject: SubjectStatus) -> None:
        """Lists all subjects, and selects this one."""
        subjects = self.live.status.subjects if self.live.status else []
        rows = [_subject_row(status, self._outlooks.of(status.id)) for status in subjects]
        self.table.show_rows(rows, keys=[status.id for status in subjects], default=subject.id)
        self.table.select(subject.id)
        self.signal.setText(f"Signal of {subject.id}: {subject.signal}. {subject.signal_reason}")
        outlook = self._outlooks.of(subject.id)
        self.outlook.setText(f"Outlook of {subject.id}: {outlook.reason}" if outlook else self._outlooks.failure)

    def _export_report(self) -> None:
        if out := paths.ask_to_save(self, "Export the study's report", "all_subjects", (".pdf", ".html")):
            self.live.save(partial(self.live.study.start_report_study, out))
