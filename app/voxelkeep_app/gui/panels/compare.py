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
    ("Beside the papers", lambda result, _direction: showing.paper_table(result)),
]
_NONE_YET = "Is another method better on this subject's data?\nPress New comparison to find out."


class ComparePanel(Panel):
    """The Compare tab: the verdict, chart and tables of the chosen comparison."""

    def build(self) -> None:
        self.result: ComparisonResult | None = None
        self._lister = Background(self, self.live.failed.emit)
        self._reader = Background(self, self.live.failed.emit)
        self._entries: list[ComparisonEntry] = []

        self.comparison = Choice("Comparison", self._read_result)
        self.comparison.setMaximumWidth(420)
        directions = [(name, direction) for direction, name in wording.DIRECTION_NAMES.items()]
        self.direction = Choice("Direction", self._show_result, directions)
        self.kind = Choice("Table", self._show_result, _TABLES)
        self.new_button = button("New comparison…", self._new_comparison)
        self.export_button = button("Export…", self._export)

        self.verdict = label()
        self.caption = label(role="muted")
        self.table = Table("Methods")
        self.chart = ChartCard(self.live)

        captioned_table = column((self.table, 1), self.caption)
        chart_and_table = row((self.chart, 1), (captioned_table, 2))
        self._body = Placeholder(_NONE_YET, holding(column(self.verdict, chart_and_table)))
        controls = row(self.comparison, self.direction, self.kind, STRETCH, self.export_button, self.new_button)
        self.set_content(column(controls, (self._body, 1)))
        self._show_result()

    def show_subject(self, subject: SubjectStatus) -> None:
        self._lister.run(lambda: self.live.study.comparisons(subject.id), self._offer_comparisons)

    def _offer_comparisons(self, entries: list[ComparisonEntry]) -> None:
        """Lists the comparisons and goes to the first, unless the list is as it was."""
        if entries == self._entries:
            return
        self._entries = entries
        self.comparison.offer([(f"{entry.title}, {wording.moment(entry.created)}", entry.id) for entry in entries])
        self.comparison.setCurrentIndex(0)
        self._read_result()

    def _read_result(self) -> None:
        job_id = self.comparison.value
        self._reader.run(lambda: self.live.study.comparison(job_id) if job_id else None, self._take_result)

    def _take_result(self, result: ComparisonResult | None) -> None:
        self.result = result
        self._show_result()

    def _show_result(self) -> None:
        result = self.result
        self._body.show_content(result is not None)
        for widget in (self.comparison, self.direction, self.kind, self.export_button):
            widget.setVisible(result is not None)
        if result is None:
            return

        self.verdict.setText(showing.verdict(result))
        make_table = self.kind.value
        caption, header, rows = make_table(result, self.direction.value)
        self.table.show_rows(rows, header=header)
        self.caption.setText(caption)
        self.chart.setVisible(result.has_steps)
        self.chart.show_chart(showing.comparison_chart(result, self.direction.value))

    def _new_comparison(self) -> None:
        if subject := self.live.subject:
            CompareDialog(self, self.live.study, subject).open()

    def _export(self) -> None:
        job_id = self.comparison.value
        if not job_id:
            return
        if folder := paths.ask_for_output_folder(self, "Folder for the tables and report"):
            self.live.act(lambda: self.live.study.start_export_comparison(job_id, folder))
