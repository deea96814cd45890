"""The maps of the brain: the noise ceiling with its tables, and the voxels' receptive fields."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QLayout, QMenu, QPushButton, QStackedWidget, QWidget

from voxelkeep import maps
from voxelkeep.study import SubjectStatus
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.live_study import JobQuery, LiveStudy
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
    scrolling,
    show_text,
    tooltip,
)
from voxelkeep_app.gui.widgets.chart_card import ChartCard
from voxelkeep_app.gui.widgets.images import MapView
from voxelkeep_app.gui.widgets.raster import SliceViewer
from voxelkeep_app.gui.widgets.table import TableView

_MEASURING = "Measuring the maps from the repeats of each image.\nThis is done once after each new session."
_NO_REGIONS = "There are no regions yet. Choose an atlas under Anatomy and atlas."
_MAX_LISTED = 6  # rows, beyond which the table scrolls
_CHART_HEIGHT = 180  # pixels
_FIELD_MAPS = ("field-x", "field-y", "field-size")
_Setter = Callable[[str, Sequence[Path]], None]


class _MapCard(Card):
    """One of some maps: as slices to move through if it is of a volume, and otherwise as a drawing."""

    def __init__(self, live: LiveStudy, *controls: QWidget) -> None:
        self._live = live
        self.choice = Choice("Map", self._show_map)
        self.drawing = MapView()
        self.slices = SliceViewer()
        self.caption = label(role="muted")
        self.save_button = button("Save…", self._save)
        self.views = QStackedWidget()
        self.views.addWidget(self.drawing)
        self.views.addWidget(self.slices)
        super().__init__(row(self.choice, STRETCH, *controls, self.save_button), (self.views, 1), self.caption)
        self._measured: maps.BrainMaps | None = None
        self._slicer = Background(self, self._say)

    def show_maps(self, measured: maps.BrainMaps, names: Sequence[str]) -> None:
        self._measured = measured
        self.choice.offer([(measured.drawable[name].kind.title, name) for name in names])
        self._show_map()

    def _say(self, text: str) -> None:
        self.views.setCurrentWidget(self.drawing)
        self.drawing.say(text)

    def _show_map(self) -> None:
        measured = self._measured
        if measured is None:
            return
        name = self.choice.value
        voxel_map = measured.drawable[name]
        caption = voxel_map.kind.meaning if voxel_map.is_empty else voxel_map.caption
        self.save_button.setEnabled(not voxel_map.is_empty)
        is_of_voxels = name in measured.maps
        if voxel_map.is_empty:
            self._slicer.run(lambda: voxel_map.caption, self._say)  # This also supersedes any slicing under way.
        elif is_of_voxels and measured.brain.space.grid.is_volume:
            self._say("Drawing…")
            self._slicer.run(lambda: maps.SlicedMap(voxel_map, measured.brain), self._show_slices)
        else:
            self.views.setCurrentWidget(self.drawing)
            self._slicer.run(lambda: None, lambda _: self.drawing.show_map(measured, name))
            if is_of_voxels:
                caption += f" {maps.wording.view_sentence(measured.brain)}"
        self.caption.setText(caption)

    def _show_slices(self, sliced: maps.SlicedMap) -> None:
        self.slices.show_map(sliced)
        self.views.setCurrentWidget(self.slices)

    def _save(self) -> None:
        measured = self._measured
        name = self.choice.value
        if measured is None:
            return
        suffixes = (*measured.brain.suffixes, ".png") if name in measured.maps else (".png", ".npy")
        if out := paths.ask_to_save(self, "Save the map", name, suffixes):
            self._live.save(partial(self._live.study.maps.export, measured, out, name))


class _BrainPanel(Panel):
    """A page of maps of the subject's best model. A job measures them when they are first needed."""

    def set_maps(self, layout: QLayout) -> None:
        """Takes the place of `set_content`, and adds the message that shows until the maps are measured."""
        self.measured: maps.BrainMaps | None = None
        self._asked_about: SubjectStatus | None = None
        self._query = JobQuery(self, self.live, _MEASURING, self._take_measured, self._say)
        self.message = Placeholder(_MEASURING, as_widget(layout))
        self.set_content(column(self.message))

    def showEvent(self, event: QShowEvent) -> None:
        self._asked_about = None  # The other page may have changed the anatomy.
        super().showEvent(event)

    def show_subject(self, subject: SubjectStatus) -> None:
        if subject == self._asked_about:
            return
        if self.measured and self.measured.figures.subject != subject.id:
            self._say("")
        self._asked_about = subject
        self.ask()

    def ask(self) -> None:
        if subject := self._asked_about:
            self._query.ask(lambda: self.live.study.maps.try_measure(subject.id))

    def _say(self, text: str) -> None:
        """Shows a message in place of the maps."""
        self.measured = None
        self.message.empty.setText(text)
        self.message.show_content(False)

    def _take_measured(self, measured: maps.BrainMaps) -> None:
        self.measured = measured
        self.message.show_content(True)
        self.show_measured(measured)

    def show_measured(self, measured: maps.BrainMaps) -> None:
        raise NotImplementedError


class FieldsPanel(_BrainPanel):
    needs_a_model = True

    def build(self) -> None:
        self.fields = _MapCard(self.live)
        self.coverage = _MapCard(self.live)
        self.set_maps(row((self.fields, 3), (self.coverage, 2)))

    def show_measured(self, measured: maps.BrainMaps) -> None:
        self.fields.show_maps(measured, _FIELD_MAPS)
        self.coverage.show_maps(measured, ["coverage"])


class CeilingPanel(_BrainPanel):
    def build(self) -> None:
        self._writer = Background(self, self.live.failed.emit, latest_only=False)
        self.ceiling = label(role="heading")
        self.share = label()
        self.terms = label(role="muted")
        self.problems = label(role="problem")
        self.map = _MapCard(self.live, self._build_files_button())
        cards = Splitter("brain", self.map, self._build_table_card(), [590, 560])
        self.set_maps(column(self.ceiling, self.share, self.problems, (cards, 1)))

    def _build_files_button(self) -> QPushButton:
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
        return self.files_button

    def _build_table_card(self) -> QWidget:
        self.table_choice = Choice("Table", self._show_table)
        self.table = TableView("Noise ceilings")
        self.table_caption = label(role="muted")
        self.save_table_button = button("Save the tables…", self._save_tables)
        controls = row(self.table_choice, STRETCH, self.save_table_button)
        self.chart = ChartCard(self.live)
        self.chart.setMinimumHeight(_CHART_HEIGHT)
        return scrolling(
            column(Card(controls, self.table, self.table_caption, self.terms), (self.chart, 1000), STRETCH)
        )

    def show_measured(self, measured: maps.BrainMaps) -> None:
        figures = measured.figures
        self.ceiling.setText(maps.wording.ceiling_sentence(figures))
        self.share.setText(f"{maps.wording.share_sentence(figures)} {maps.wording.details_sentence(figures)}")
        self.terms.setText(maps.wording.TERMS)
        show_text(self.problems, " ".join(measured.problems))
        self._show_files(measured)
        self.map.show_maps(measured, [name for name in measured.maps if name not in _FIELD_MAPS])
        tables = [("By region", "regions"), ("By session", "sessions")]
        self.table_choice.offer(tables if figures.regions else tables[::-1])
        self._show_table()
        chart = maps.wording.session_chart(figures)
        self.chart.show_chart(chart)
        self.chart.setVisible(not chart.is_empty)

    def _show_files(self, measured: maps.BrainMaps) -> None:
        anatomy = ", ".join(path.name for path in measured.brain.anatomy)
        atlas = ", ".join(path.name for path in measured.brain.atlas)
        self.forget_anatomy.setEnabled(bool(anatomy))
        self.forget_atlas.setEnabled(bool(atlas))
        explanation = (
            f"Anatomy (a T1, or a surface for each hemisphere) to draw the maps on: {anatomy or 'none'}\n"
            f"Atlas (a number for each region) for the table: {atlas or 'none'}"
        )
        self.files_button.setToolTip(tooltip(explanation))

    def _show_table(self) -> None:
        if self.measured is None:
            return
        make_table = maps.wording.region_table if self.table_choice.value == "regions" else maps.wording.session_table
        table = make_table(self.measured.figures)
        self.table.show_rows(table.rows, header=table.header)
        self.table.fit_height(_MAX_LISTED)
        self.table_caption.setText(table.caption if table.rows else _NO_REGIONS)

    def _choose_files(self, title: str, setter: _Setter) -> None:
        if files := paths.ask_to_open(self, title, "files"):
            self._set_files(setter, files)

    def _set_files(self, setter: _Setter, files: Sequence[Path]) -> None:
        if subject := self.live.subject:
            self._writer.run(lambda: setter(subject.id, files), lambda _: self.ask())
        if files and setter == self.live.study.maps.set_atlas:
            self.table_choice.select("regions")

    def _save_tables(self) -> None:
        measured = self.measured
        if measured and (out := paths.ask_to_save(self, "Save the tables", "noise_ceiling", (".csv",))):
            self.live.save(partial(self.live.study.maps.export, measured, out))
