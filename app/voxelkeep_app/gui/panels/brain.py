"""The Brain tab: the noise ceiling and each voxel's contribution, as text, as a map, and by region and session."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QMenu, QPushButton

from voxelkeep import maps
from voxelkeep.study import SubjectStatus
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.live_study import JobQuery
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets import paths
from voxelkeep_app.gui.widgets.basics import (
    STRETCH,
    Card,
    Choice,
    Placeholder,
    Splitter,
    as_widget,
    button,
    column,
    label,
    row,
    show_text,
    tooltip,
)
from voxelkeep_app.gui.widgets.images import MapView
from voxelkeep_app.gui.widgets.table import TableView

_MEASURING = "Comparing the repeats of each image.\nThis is done once for each new session."
_NO_REGIONS = "There are no regions yet. Give an atlas, under Anatomy and atlas."
_Setter = Callable[[str, Sequence[Path]], None]


class BrainPanel(Panel):
    """Shows the maps of the subject's best model. A job measures them when they are first needed."""

    def build(self) -> None:
        self.measured: maps.BrainMaps | None = None
        self._asked_about: SubjectStatus | None = None
        self._query = JobQuery(self, self.live, _MEASURING, self._show_measured, self._say)
        self._writer = Background(self, self.live.failed.emit, latest_only=False)

        self.ceiling = label(role="heading")
        self.share = label()
        self.terms = label(role="muted")
        self.problems = label(role="problem")
        cards = Splitter("brain", self._build_map_card(), self._build_table_card(), [460, 640])
        content = as_widget(column(self.ceiling, self.share, self.problems, (cards, 1), self.terms))
        self.message = Placeholder(_MEASURING, content)
        self.set_content(column(self.message))

    def _build_map_card(self) -> Card:
        self.map_choice = Choice("Map", self._show_map)
        self.map_view = MapView()
        self.map_caption = label(role="muted")
        self.save_map_button = button("Save the map…", self._save_map)

        maps = self.live.study.maps
        menu = QMenu(self)
        self.choose_anatomy = menu.addAction("Choose the anatomy…")
        self.choose_atlas = menu.addAction("Choose the atlas…")
        self.forget_anatomy = menu.addAction("Forget the anatomy")
        self.forget_atlas = menu.addAction("Forget the atlas")
        self.choose_anatomy.triggered.connect(lambda: self._choose_files("The subject's anatomy", maps.set_anatomy))
        self.choose_atlas.triggered.connect(lambda: self._choose_files("The subject's atlas", maps.set_atlas))
        self.forget_anatomy.triggered.connect(lambda: self._set_files(maps.set_anatomy, []))
        self.forget_atlas.triggered.connect(lambda: self._set_files(maps.set_atlas, []))
        self.files_button = QPushButton("Anatomy and atlas", autoDefault=False)
        self.files_button.setMenu(menu)

        controls = row(self.map_choice, STRETCH, self.files_button, self.save_map_button)
        return Card(controls, (self.map_view, 1), self.map_caption)

    def _build_table_card(self) -> Card:
        self.table_choice = Choice("Table", self._show_table)
        self.table = TableView("Noise ceilings")
        self.table_caption = label(role="muted")
        self.save_table_button = button("Save the tables…", self._save_tables)
        return Card(row(self.table_choice, STRETCH, self.save_table_button), (self.table, 1), self.table_caption)

    def show_subject(self, subject: SubjectStatus) -> None:
        if subject == self._asked_about:
            return
        if self._asked_about and self._asked_about.id != subject.id:
            self._say("")
        self._asked_about = subject
        self._ask()

    def _ask(self) -> None:
        if subject := self._asked_about:
            self._query.ask(lambda: self.live.study.maps.try_measure(subject.id))

    def _say(self, text: str) -> None:
        """Shows a message in place of the figures."""
        self.measured = None
        self.message.empty.setText(text)
        self.message.show_content(False)

    def _show_measured(self, measured: maps.BrainMaps) -> None:
        self.measured = measured
        self.ceiling.setText(maps.wording.ceiling_sentence(measured.figures))
        self.share.setText(
            f"{maps.wording.share_sentence(measured.figures)} {maps.wording.details_sentence(measured.figures)}"
        )
        self.terms.setText(maps.wording.TERMS)
        show_text(self.problems, " ".join(measured.problems))
        self._show_files(measured)

        self.map_choice.offer([(voxel_map.kind.title, name) for name, voxel_map in measured.drawable.items()])
        tables = [("By region", "regions"), ("By session", "sessions")]
        self.table_choice.offer(tables if measured.figures.regions else tables[::-1])
        self.message.show_content(True)
        self._show_map()
        self._show_table()

    def _show_files(self, measured: maps.BrainMaps) -> None:
        anatomy = ", ".join(path.name for path in measured.brain.anatomy)
        atlas = ", ".join(path.name for path in measured.brain.atlas)
        self.forget_anatomy.setEnabled(bool(anatomy))
        self.forget_atlas.setEnabled(bool(atlas))
        explanation = (
            f"Anatomy, a T1 or each hemisphere's surface, to draw the map on: {anatomy or 'none'}\n"
            f"Atlas, a number for each region, for the table: {atlas or 'none'}"
        )
        self.files_button.setToolTip(tooltip(explanation))

    def _show_map(self) -> None:
        if self.measured is None:
            return
        voxel_map = self.measured.drawable[self.map_choice.value]
        self.map_view.show_map(self.measured, self.map_choice.value)
        caption = voxel_map.caption
        if self.map_choice.value in self.measured.maps:
            caption += f" {maps.wording.view_sentence(self.measured.brain)}"
        self.map_caption.setText(voxel_map.kind.meaning if voxel_map.is_empty else caption)
        self.save_map_button.setEnabled(not voxel_map.is_empty)

    def _show_table(self) -> None:
        if self.measured is None:
            return
        make_table = maps.wording.region_table if self.table_choice.value == "regions" else maps.wording.session_table
        table = make_table(self.measured.figures)
        self.table.show_rows(table.rows, header=table.header)
        self.table_caption.setText(table.caption if table.rows else _NO_REGIONS)

    def _choose_files(self, title: str, setter: _Setter) -> None:
        if files := paths.ask_to_open(self, title, "files"):
            self._set_files(setter, files)

    def _set_files(self, setter: _Setter, files: Sequence[Path]) -> None:
        if subject := self._asked_about:
            self._writer.run(lambda: setter(subject.id, files), lambda _: self._ask())
        if files and setter == self.live.study.maps.set_atlas:
            self.table_choice.select("regions")

    def _save(self, title: str, stem: str, suffixes: Sequence[str]) -> None:
        measured = self.measured
        name = self.map_choice.value
        if measured and (out := paths.ask_to_save(self, title, stem, suffixes)):
            self.live.save(partial(self.live.study.maps.export, measured, out, name))

    def _save_map(self) -> None:
        if self.measured:
            is_of_voxels = self.map_choice.value in self.measured.maps
            suffixes = (*self.measured.brain.suffixes, ".png") if is_of_voxels else (".png", ".npy")
            self._save("Save the map", self.map_choice.value, suffixes)

    def _save_tables(self) -> None:
        self._save("Save the tables", "noise_ceiling", (".csv",))
