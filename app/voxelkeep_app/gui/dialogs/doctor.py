"""What `voxelkeep doctor` says."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QDialogButtonBox, QPlainTextEdit, QWidget

from voxelkeep import Study
from voxelkeep_app.gui.background import Background
from voxelkeep_app.gui.widgets.basics import column
from voxelkeep_app.system_libraries import window_finding


def _check_computer(study: Study | None) -> str:
    findings = [*Study.doctor(study), window_finding()]
    return "\n\n".join(str(finding) for finding in findings)


class DoctorDialog(QDialog):
    """The findings about this computer and, if one is open, about the study."""

    def __init__(self, parent: QWidget, study: Study | None) -> None:
        super().__init__(parent)
        self.setWindowTitle("Check this computer")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.findings = QPlainTextEdit(readOnly=True, placeholderText="Checking. This takes a few seconds.")
        self.findings.setAccessibleName("Findings")
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close)
        buttons.rejected.connect(self.reject)
        self.setLayout(column(self.findings, buttons))
        self.resize(720, 440)
        self._checker = Background(self, self.findings.setPlainText)
        self._checker.run(lambda: _check_computer(study), self.findings.setPlainText)
