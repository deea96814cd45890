"""A subject's comparisons of methods."""

from voxelkeep import wording
from voxelkeep.comparisons import showing
from voxelkeep.comparisons.results import ComparisonResult
from voxelkeep.comparisons.showing import ComparisonEntry
from voxelkeep.status import SubjectStatus
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.dialogs.compare import CompareDialog
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets import paths
from voxelkeep_app.gui.widgets.basics import STRETCH, Choice, Placeholder, button, column, holding, label, row
from voxelkeep_app.gui.widgets.chart_card import ChartCard
from voxelkeep_app.gui.widgets.table import Table

_TABLES = [
    ("Outcome", showing.outcome_table),
    ("Step by step", showing.steps_table),
    ("Beside the papers", lambda found, _: showing.paper_table(found)),
]
_NONE_YET = "Is another method better on this subject's data?\nPress New comparison to find out."


class ComparePanel(Panel):
    def build(self) -> None:
        self.found: ComparisonResult | None = None
        self._lister = Background(self, self.live.failed.emit)
        self._reader = Background(self, self.live.failed.emit)
        self._entries: list[ComparisonEntry] = []
        self.comparison = Choice("Comparison", self._read)
        self.comparison.setMaximumWidth(420)
        self.direction = Choice("Direction", self._show, [(name, key) for key, name in wording.DIRECTION_NAMES.items()])
        self.kind = Choice("Table", self._show, _TABLES)
        self.new_button = button("New comparison…", self._new)
        self.export_button = button("Export…", self._export)
        self.verdict, self.caption, self.table = label(), label(role="muted"), Table("Methods")
        self.chart = ChartCard(self.live)
        self._body = Placeholder(
            _NONE_YET, holding(column(self.verdict, row((self.chart, 1), (column((self.table, 1), self.caption), 2))))
        )
        controls = self.comparison, self.direction, self.kind, STRETCH, self.export_button, self.new_button
        self.set_content(column(row(*controls), (self._body, 1)))
        self._show()

    def show_subject(self, subject: SubjectStatus) -> None:
        self._lister.run(lambda: self.live.study.comparisons(subject.id), self._offer)

    def _offer(self, entries: list[ComparisonEntry]) -> None:
        if entries != self._entries:
            self._entries = entries
            self.comparison.offer([(f"{e.title}, {wording.moment(e.created)}", e.id) for e in entries])
            self.comparison.setCurrentIndex(0)
            self._read()

    def _read(self) -> None:
        job = self.comparison.value
        self._reader.run(lambda: job and self.live.study.comparison(job), self._take)

    def _take(self, found: ComparisonResult | None) -> None:
        self.found = found
        self._show()

    def _show(self) -> None:
        found = self.found
        self._body.show_content(found is not None)
        for widget in (self.comparison, self.direction, self.kind, self.export_button):
            widget.setVisible(found is not None)
        if found:
            self.verdict.setText(showing.verdict(found))
            caption, header, rows = self.kind.value(found, self.direction.value)
            self.table.show_rows(rows, header=header)
            self.caption.setText(caption)
            self.chart.setVisible(found.has_steps)
            self.chart.show_chart(showing.comparison_chart(found, self.direction.value))

    def _new(self) -> None:
        if subject := self.live.subject:
            CompareDialog(self, self.live.study, subject).open()

    def _export(self) -> None:
        if (job := self.comparison.value) and (
            folders := paths.ask_to_open(self, "Folder for the tables and report", "folder")
        ):
            self.live.act(lambda: self.live.study.start_export_comparison(job, folders[0]))
