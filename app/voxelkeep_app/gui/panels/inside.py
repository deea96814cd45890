"""Inside a model: its embeddings, its filters, and the voxels that carry the signal."""

import math

import numpy as np

from voxelkeep.views.charts import Chart
from voxelkeep.views.inside import VOXEL_CAPTION, Floats, Inside
from voxelkeep.views.jobs import Job
from voxelkeep.views.status import SubjectStatus
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets import paths
from voxelkeep_app.gui.widgets.basics import STRETCH, Card, Choice, button, column, holding, label, row
from voxelkeep_app.gui.widgets.chart_card import ChartCard
from voxelkeep_app.gui.widgets.plot import Plot
from voxelkeep_app.gui.widgets.version_choice import VersionChoice

_SLICES = 12


def _montage(volume: Floats, columns: int) -> Floats:
    """Slices along Z through the mask, with Y upwards, side by side."""
    inside = np.argwhere(np.isfinite(volume))
    box = volume[tuple(slice(low, high + 1) for low, high in zip(inside.min(0), inside.max(0), strict=True))]
    depths = np.unique(np.linspace(0, box.shape[2] - 1, _SLICES).round().astype(int))
    tiles = np.full(
        (math.ceil(len(depths) / columns) * columns, box.shape[1] + 1, box.shape[0] + 1), np.nan, np.float32
    )
    tiles[: len(depths), :-1, :-1] = box[:, ::-1, depths].T
    return np.vstack([np.hstack(list(line)) for line in tiles.reshape(-1, columns, *tiles.shape[1:])])


class _Slices(Card):
    def __init__(self) -> None:
        self.plot = Plot()
        super().__init__(
            label("Voxels that carry the signal", "heading"), (self.plot, 1), label(VOXEL_CAPTION, "muted")
        )
        self.plot.setAccessibleName("Slices through the mask")
        self.plot.setAspectLocked()
        self.plot.recoloured.connect(self._draw)

    def show_volume(self, volume: Floats, columns: int) -> None:
        self._shown = _montage(volume, columns)
        self._draw()

    def _draw(self) -> None:
        self.plot.draw(Chart("", "", "", "", kind="heat_map"))
        for side in ("left", "bottom"):
            self.plot.hideAxis(side)
        highest = float(np.nanmax(self._shown))
        self.plot.show_image(self._shown, 0, highest)
        self.plot.show_scale(0, highest, "Correlation")


class InsidePanel(Panel):
    needs_a_model = True

    def __init__(self, live: LiveStudy) -> None:
        super().__init__(live)
        self.inside: Inside | None = None
        self._asked: object = None
        self._awaited: int | None = None
        self._reader = Background(self)
        self.version = VersionChoice("Model and version", self.refresh)
        self.block = Choice("DFT block", self._show_filter)
        self.message = label(role="muted")
        self.save_button = button("Save the voxel map…", self._save)
        self.similarity, self.embedding_map, self.voxels, self.filters = (ChartCard(live) for _ in range(4))
        self.slices = _Slices()
        top, bottom = (
            row((self.similarity, 1), (self.embedding_map, 1)),
            row((self.slices, 1), (self.voxels, 1), (self.filters, 1)),
        )
        self.cards = holding(column((top, 1), (bottom, 1)))
        self.set_content(
            column(row(self.version, self.block, (self.message, 1), self.save_button), (self.cards, 1000), STRETCH)
        )
        self._reader.failed.connect(self._say)
        live.job_ended.connect(self._job_ended)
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
            self._reader.run(lambda: self.live.study.try_inspect(*question), self._show)

    def _job_ended(self, job: Job) -> None:
        if job.id == self._awaited:
            self._asked = None
            if job.state == "done":
                self.refresh()
            else:
                self._say(job.message)

    def _show(self, found: Inside | int) -> None:
        if isinstance(found, int):
            self._awaited = found
            self._say("Looking inside this version. This takes a few seconds, once.")
            return
        self.inside, self._awaited = found, None
        self.message.setText("")
        self.similarity.show_chart(found.similarity)
        self.embedding_map.show_chart(found.embedding_map)
        has_slices = found.space.grid.is_volume and not found.voxels.is_empty
        if has_slices:
            self.slices.show_volume(found.voxel_map, 4 if found.filters else 6)
        else:
            self.voxels.show_chart(found.voxels)
        self.block.offer([(f"Block {place + 1}", place) for place in range(len(found.filters))])
        self._show_filter()
        visible = {self.cards: True, self.save_button: True, self.slices: has_slices, self.voxels: not has_slices}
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
