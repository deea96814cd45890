"""Inside a model: its embeddings, its filters, and the voxels that carry the signal."""

from typing import TYPE_CHECKING

from voxelkeep.models.inspection import Inspection
from voxelkeep.status import SubjectStatus
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets import paths
from voxelkeep_app.gui.widgets.awaiting import Awaiting
from voxelkeep_app.gui.widgets.basics import STRETCH, Choice, button, column, holding, label, row
from voxelkeep_app.gui.widgets.chart_card import ChartCard
from voxelkeep_app.gui.widgets.version_choice import VersionChoice

if TYPE_CHECKING:
    from voxelkeep_app.gui.widgets.slices import Slices


class InsidePanel(Panel):
    needs_a_model = True

    def build(self) -> None:
        self.inside: Inspection | None = None
        self._asked: object = None
        self._asker = Awaiting(self, self.live, "Looking inside this version. This takes a few seconds, once.")
        self.version = VersionChoice("Model and version", self.refresh)
        self.block = Choice("DFT block", self._show_filter)
        self.message = label(role="muted")
        self.save_button = button("Save the voxel map…", self._save)
        self.similarity, self.embedding_map, self.voxels, self.filters = (ChartCard(self.live) for _ in range(4))
        self.slices: Slices | None = None
        top, bottom = (row((self.similarity, 1), (self.embedding_map, 1)), row((self.voxels, 1), (self.filters, 1)))
        self._bottom = bottom
        self.cards = holding(column((top, 1), (bottom, 1)))
        self.set_content(
            column(row(self.version, self.block, (self.message, 1), self.save_button), (self.cards, 1000), STRETCH)
        )
        self._asker.answered.connect(self._show)
        self._asker.unanswered.connect(self._say)
        self._say("")

    def _say(self, text: str) -> None:
        self.inside = None
        self.message.setText(text)
        for widget in (self.cards, self.block, self.save_button):
            widget.hide()

    def show_subject(self, subject: SubjectStatus) -> None:
        self.version.offer_versions(subject)
        model, version = self.version.value
        question = subject.id, model, version or next(m.active_version for m in subject.models if m.name == model)
        if question != self._asked:
            self._asked = question
            self._asker.ask(lambda: self.live.study.try_inspect(*question))

    def _show(self, found: Inspection) -> None:
        self.inside = found
        self.message.setText("")
        self.similarity.show_chart(found.similarity)
        self.embedding_map.show_chart(found.embedding_map)
        has_slices = found.space.grid.is_volume and not found.voxels.is_empty
        if has_slices:
            from voxelkeep_app.gui.widgets.slices import Slices

            self.slices = self.slices or Slices()
            self._bottom.insertWidget(0, self.slices, 1)
            self.slices.show_volume(found.voxel_map, 4 if found.filters else 6)
        else:
            self.voxels.show_chart(found.voxels)
        self.block.offer([(f"Block {place + 1}", place) for place in range(len(found.filters))])
        self._show_filter()
        visible = {self.cards: True, self.save_button: True, self.voxels: not has_slices}
        if self.slices:
            self.slices.setVisible(has_slices)
        for widget, shown in (visible | dict.fromkeys((self.block, self.filters), bool(found.filters))).items():
            widget.setVisible(shown)

    def _show_filter(self) -> None:
        if self.inside and self.inside.filters:
            self.filters.show_chart(self.inside.filters[self.block.value])

    def _save(self) -> None:
        if found := self.inside:
            suffixes = (".nii.gz", ".nii") if found.space.grid.is_volume else (".npy",)
            if out := paths.ask_to_save(self, "Save the voxel map", "voxel_signal", suffixes):
                self.live.act(lambda: self.live.study.export_voxel_map(found, out))
