"""A version's embeddings, its filters, and the voxels that carry the signal."""

from functools import partial

from voxelkeep.display import Chart, Raster
from voxelkeep.study import Inspection, SubjectStatus
from voxelkeep.views import Views
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.live_study import JobQuery
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets import paths
from voxelkeep_app.gui.widgets.basics import STRETCH, Choice, VersionChoice, as_widget, button, column, label, row
from voxelkeep_app.gui.widgets.chart_card import ChartCard
from voxelkeep_app.gui.widgets.raster import RasterCard

_INSPECTING = "Inspecting this version. This takes a few seconds the first time."


class InspectionPanel(Panel):
    """Shows the charts of one version. A job computes them when they are first needed."""

    needs_a_model = True

    def build(self) -> None:
        self.inspection: Inspection | None = None
        self._last_question: object = None
        self._query = JobQuery(self, self.live, _INSPECTING, self._show_inspection, self._say)

        self._slicer = Background(self, self.live.failed.emit)
        self.version = VersionChoice("Model and version", self.refresh)
        self.block = Choice("DFT block", self._show_filter)
        self.message = label(role="muted")
        self.save_button = button("Save the voxel map…", self._save_voxel_map)

        self.similarity = ChartCard(self.live)
        self.embedding_map = ChartCard(self.live)
        self.voxels = ChartCard(self.live)
        self.slices = RasterCard()
        self.filters = ChartCard(self.live)

        right = column((self.similarity, 1), (self.voxels, 1), (self.slices, 1))
        self.cards = as_widget(row((self.embedding_map, 3), (right, 2), (self.filters, 2)))
        controls = row(self.version, self.block, (self.message, 1), self.save_button)
        # The cards take all the room. While they are hidden, the stretch keeps the controls at the top.
        self.set_content(column(controls, (self.cards, 1000), STRETCH))
        self._say("")

    def _say(self, text: str) -> None:
        """Shows a message in place of the charts."""
        self.inspection = None
        self.message.setText(text)
        for widget in (self.cards, self.block, self.save_button, self.slices):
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
        self.block.offer([(f"Block {index + 1}", index) for index in range(len(inspection.filters))])
        self._show_filter()
        self._slicer.run(inspection.voxel_figure, self._show_voxels)
        self.cards.setVisible(True)
        self.save_button.setVisible(True)
        for widget in (self.block, self.filters):
            widget.setVisible(bool(inspection.filters))

    def _show_voxels(self, figure: Chart | Raster) -> None:
        if isinstance(figure, Raster):
            self.slices.show_raster(figure)
        else:
            self.voxels.show_chart(figure)
        self.slices.setVisible(isinstance(figure, Raster))
        self.voxels.setVisible(not isinstance(figure, Raster))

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
