"""The Inside the model tab: a version's embeddings, its filters, and the voxels that carry the signal."""

from functools import partial
from typing import TYPE_CHECKING

from voxelkeep.study import Inspection, SubjectStatus
from voxelkeep.views import Views
from voxelkeep_app.gui.live_study import JobQuery
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets import paths
from voxelkeep_app.gui.widgets.basics import STRETCH, Choice, VersionChoice, as_widget, button, column, label, row
from voxelkeep_app.gui.widgets.chart_card import ChartCard

if TYPE_CHECKING:
    from voxelkeep_app.gui.widgets.plot import SlicesCard

_INSPECTING = "Looking inside this version. This takes a few seconds, once."


class InspectionPanel(Panel):
    """Shows the charts of one version. A job computes them when they are first needed."""

    needs_a_model = True

    def build(self) -> None:
        self.inspection: Inspection | None = None
        self._last_question: object = None
        self._query = JobQuery(self, self.live, _INSPECTING, self._show_inspection, self._say)

        self.version = VersionChoice("Model and version", self.refresh)
        self.block = Choice("DFT block", self._show_filter)
        self.message = label(role="muted")
        self.save_button = button("Save the voxel map…", self._save_voxel_map)

        self.similarity = ChartCard(self.live)
        self.embedding_map = ChartCard(self.live)
        self.voxels = ChartCard(self.live)
        self.filters = ChartCard(self.live)
        self.slices: SlicesCard | None = None

        top_row = row((self.similarity, 1), (self.embedding_map, 1))
        self._bottom_row = row((self.voxels, 1), (self.filters, 1))
        self.cards = as_widget(column((top_row, 1), (self._bottom_row, 1)))
        controls = row(self.version, self.block, (self.message, 1), self.save_button)
        # The cards take all the room. While they are hidden, the stretch keeps the controls at the top.
        self.set_content(column(controls, (self.cards, 1000), STRETCH))
        self._say("")

    def _say(self, text: str) -> None:
        """Shows a message in place of the charts."""
        self.inspection = None
        self.message.setText(text)
        for widget in (self.cards, self.block, self.save_button):
            widget.hide()

    def show_subject(self, subject: SubjectStatus) -> None:
        self.version.offer_versions(subject)
        model_name, version = self.version.value
        if not version:
            version = next(model.active_version for model in subject.models if model.name == model_name)
        question = (subject.id, model_name, version)
        if question != self._last_question:
            self._last_question = question
            self._query.ask(lambda: Views(self.live.study).try_inspect(subject.id, model_name, version))

    def _show_inspection(self, inspection: Inspection) -> None:
        self.inspection = inspection
        self.message.setText("")
        self.similarity.show_chart(inspection.similarity)
        self.embedding_map.show_chart(inspection.embedding_map)
        has_slices = inspection.space.grid.is_volume and not inspection.voxels.is_empty
        if has_slices:
            self._show_slices(inspection)
        else:
            self.voxels.show_chart(inspection.voxels)
        self.block.offer([(f"Block {index + 1}", index) for index in range(len(inspection.filters))])
        self._show_filter()

        has_filters = bool(inspection.filters)
        if self.slices:
            self.slices.setVisible(has_slices)
        self.cards.setVisible(True)
        self.save_button.setVisible(True)
        self.voxels.setVisible(not has_slices)
        self.block.setVisible(has_filters)
        self.filters.setVisible(has_filters)

    def _show_slices(self, inspection: Inspection) -> None:
        # Imported here, so that the window opens without waiting for pyqtgraph.
        from voxelkeep_app.gui.widgets.plot import SlicesCard

        if self.slices is None:
            self.slices = SlicesCard()
        self._bottom_row.insertWidget(0, self.slices, 1)
        self.slices.show_volume(inspection, columns=4 if inspection.filters else 6)

    def _show_filter(self) -> None:
        if self.inspection and self.inspection.filters:
            self.filters.show_chart(self.inspection.filters[self.block.value])

    def _save_voxel_map(self) -> None:
        inspection = self.inspection
        if inspection is None:
            return
        suffixes = (".nii.gz", ".nii") if inspection.space.grid.is_volume else (".npy",)
        if out := paths.ask_to_save(self, "Save the voxel map", "voxel_signal", suffixes):
            self.live.save(partial(self.live.study.export_voxel_map, inspection, out))
