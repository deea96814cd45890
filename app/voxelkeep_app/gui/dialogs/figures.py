"""The dialog that exports a retrieval or a contact sheet as a figure of a chosen size."""

from functools import partial

from PySide6.QtWidgets import QSpinBox, QWidget

from voxelkeep.display import FIGURE_DPIS, FIGURE_WIDTH_MM, FIGURE_WIDTHS_MM
from voxelkeep.study import MAX_TRIALS_IN_A_FIGURE, ContactSheet, Retrieval
from voxelkeep_app.gui.dialogs.dialog import Dialog, Form
from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.widgets import paths
from voxelkeep_app.gui.widgets.basics import STRETCH, Choice, button, column, label, row

_FORMATS = [("PDF", ".pdf"), ("SVG", ".svg"), ("PNG", ".png")]
_USUAL_TRIALS = 12
_ABOUT_SAMPLE = "The trials are evenly spaced from the best rank to the worst, among those that pass your filters."


class ExportFigureDialog(Dialog):
    """A form for the figure's format and size. Confirming it asks for the file."""

    def __init__(self, parent: QWidget, live: LiveStudy, found: Retrieval | ContactSheet) -> None:
        super().__init__(parent, "Export figure")
        self._live = live
        self._found = found
        form = Form()
        self.dpi = QSpinBox(singleStep=50, suffix=" dpi")
        self.dpi.setRange(*FIGURE_DPIS)
        self.dpi.setValue(300)
        self.dpi.setEnabled(False)
        self.format = form.add("Format", Choice("Format", self._show_format, _FORMATS))
        self.width_mm = form.add("Width", QSpinBox(suffix=" mm"))
        self.width_mm.setRange(*FIGURE_WIDTHS_MM)
        self.width_mm.setValue(int(FIGURE_WIDTH_MM))
        form.add("Resolution", self.dpi)
        self.trials = QSpinBox(minimum=1)
        if isinstance(found, ContactSheet):
            self.trials.setMaximum(min(len(found.rows), MAX_TRIALS_IN_A_FIGURE))
            self.trials.setValue(_USUAL_TRIALS)
            form.add("Trials", self.trials)
            form.addRow(label(_ABOUT_SAMPLE, "muted"))
        self.ok_button = button("Export…", self._export, "primary")
        self.ok_button.setDefault(True)
        self.setLayout(column(form, row(STRETCH, button("Cancel", self.reject), self.ok_button)))
        self.setMinimumWidth(380)

    def _show_format(self) -> None:
        self.dpi.setEnabled(self.format.value == ".png")

    def _export(self) -> None:
        found = self._found
        if isinstance(found, ContactSheet):
            found = found.sample(self.trials.value())
            stem = "contact_sheet"
        else:
            stem = f"session-{found.session}_trial-{found.trial}"
        if out := paths.ask_to_save(self, "Export the figure", stem, (self.format.value,)):
            self._live.save(
                partial(self._live.study.export_figure, found, out, self.width_mm.value(), self.dpi.value())
            )
            self.accept()
