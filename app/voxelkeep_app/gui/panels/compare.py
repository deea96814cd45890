"""The verdict, charts and tables of one of a subject's comparisons of methods."""

from functools import partial

from voxelkeep.display import wording
from voxelkeep.experiments import (
    ComparisonEntry,
    ComparisonResult,
    comparison_chart,
    forgetting_chart,
    outcome_table,
    paper_table,
    steps_table,
    verdict,
)
from voxelkeep.study import SubjectStatus
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.dialogs.models import CompareDialog
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets import paths
from voxelkeep_app.gui.widgets.basics import STRETCH, Choice, Placeholder, as_widget, button, column, label, row
from voxelkeep_app.gui.widgets.chart_card import ChartCard
from voxelkeep_app.gui.widgets.table import TableView

_MAX_LISTED = 7  # rows, beyond which the table scrolls
_TABLES = [
    ("Outcome", outcome_table),
    ("Step by step", steps_table),
    ("Beside the papers", lambda result, _direction: paper_table(result)),
]
_NONE_YET = (
    "Would another method do better on this subject's data?\n\n"
    "A comparison retrains several methods on the same sessions, and shows which forgets and which wins.\n"
    "It changes none of your models. Press New comparison to start one."
)
_RUNNING = "The comparison is running.\nIts results appear here when it has finished."


class ComparePanel(Panel):
    def build(self) -> None:
        self.result: ComparisonResult | None = None
        self._lister = Background(self, self.live.failed.emit)
        self._reader = Background(self, self.live.failed.emit)
        self._entries: list[ComparisonEntry] = []

        self.comparison = Choice("Comparison", self._read_result, max_width=310)
        directions = [(name, direction) for direction, name in wording.DIRECTION_NAMES.items()]
        self.direction = Choice("Direction", self._show_result, directions)
        self.score = Choice("Score", self._show_result, [("Pairwise", "two_way"), ("Top-1", "top1")])
        self.kind = Choice("Table", self._show_result, _TABLES)
        self.new_button = button("New comparison…", self._new_comparison)
        self.ablation_button = button("Test DCL and AFM", self.start_ablation)
        self.ablation_button.setToolTip("Retrains the network with neither, each and both. No model is changed.")
        self.export_button = button("Export…", self._export)

        self.verdict = label(role="heading")
        self.caption = label(role="muted")
        self.table = TableView("Methods")
        self.chart = ChartCard(self.live)
        self.forgetting = ChartCard(self.live)
        self._charts = as_widget(row((self.chart, 1), (self.forgetting, 1)))

        body = column(self.verdict, (self._charts, 1000), self.table, self.caption, STRETCH)
        self._body = Placeholder(_NONE_YET, as_widget(body), "scale-balance")
        buttons = (self.export_button, self.ablation_button, self.new_button)
        controls = row(self.comparison, self.direction, self.score, self.kind, STRETCH, *buttons)
        self.set_content(column(controls, (self._body, 1)))
        self._show_result()
        self.live.jobs_changed.connect(self._show_whether_running)

    def _show_whether_running(self) -> None:
        subject = self.live.subject
        comparing = {job.subject for job in self.live.open_jobs if job.kind == "compare"}
        is_running = subject is not None and subject.id in comparing
        self._body.empty.setText(_RUNNING if is_running else _NONE_YET)
        self.ablation_button.setEnabled(not is_running)
        self.ablation_button.setVisible(self.result is None)

    def show_subject(self, subject: SubjectStatus) -> None:
        self._show_whether_running()
        self._lister.run(lambda: self.live.study.comparisons(subject.id), self._offer_comparisons)

    def _offer_comparisons(self, entries: list[ComparisonEntry]) -> None:
        """Lists the comparisons and selects the first, unless the list is unchanged."""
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
        self._show_whether_running()
        for widget in (self.comparison, self.direction, self.score, self.kind, self.export_button):
            widget.setVisible(result is not None)
        if result is None:
            return

        self.verdict.setText(verdict(result, self.direction.value, self.score.value))
        make_table = self.kind.value
        caption, header, rows = make_table(result, self.direction.value)
        self.table.show_rows(rows, header=header)
        self.table.fit_height(_MAX_LISTED)
        self.caption.setText(caption)
        self._charts.setVisible(result.has_steps)
        self.forgetting.show_chart(forgetting_chart(result))
        self.chart.show_chart(comparison_chart(result, self.direction.value, self.score.value))

    def start_ablation(self) -> None:
        if subject := self.live.subject:
            self.live.act(lambda: self.live.study.start_compare(subject.id, experiment="ablation"))

    def _new_comparison(self) -> None:
        if subject := self.live.subject:
            CompareDialog(self, self.live.study, subject).open()

    def _export(self) -> None:
        job_id = self.comparison.value
        if job_id and (folder := paths.ask_for_output_folder(self, "Folder for the tables and report")):
            self.live.save(partial(self.live.study.start_export_comparison, job_id, folder))
