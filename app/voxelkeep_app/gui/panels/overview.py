"""All subjects at a glance."""

from PySide6.QtCore import Signal
from PySide6.QtGui import QIcon

from voxelkeep import wording
from voxelkeep.status import SubjectStatus
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets.basics import column, icon, label
from voxelkeep_app.gui.widgets.table import Cell, Table


def needs(subject: SubjectStatus) -> tuple[QIcon, str]:
    if subject.held:
        return icon("alert", "warning"), f"{len(subject.held)} held"
    if subject.pending:
        return icon("clock-outline", "waiting"), f"{len(subject.pending)} to learn"
    return icon("check-circle", "good"), "up to date"


def _row(subject: SubjectStatus) -> list[Cell]:
    version = subject.best.active if subject.best else None
    score = version.facts.test["brain_to_image"] if version else None
    return [
        subject.id,
        needs(subject),
        str(len(subject.sessions)),
        f"{subject.best_model} v{version.version}" if version else wording.NONE,
        f"{wording.with_interval(score.top1)} of {score.pool}" if score else wording.NONE,
        wording.with_interval(score.two_way if score else None),
        f"{score.trials:,}" if score else wording.NONE,
        wording.VERDICT_NAMES[version.verdict] if version else wording.NONE,
    ]


class OverviewPanel(Panel):
    opened = Signal()

    def build(self) -> None:
        self.table = Table(
            "Subjects", ["Subject", "State", "Sessions", "Best model", "Top-1", "Two-way", "Test trials", "Last update"]
        )
        self.table.selected.connect(lambda: self.live.select_subject(self.table.key))
        self.table.doubleClicked.connect(lambda _: self.opened.emit())
        note = (
            "Brain to image, on single test trials, with 95% intervals. Chance is one in the pool, and 50% for two-way."
        )
        self.set_content(column((self.table, 1), label(note, "muted")))

    def show_subject(self, subject: SubjectStatus) -> None:
        subjects = self.live.status.subjects if self.live.status else []
        self.table.show_rows([_row(each) for each in subjects], [each.id for each in subjects], subject.id)
        self.table.select(subject.id)
