"""The Brain tab."""

from voxelkeep.status import SubjectStatus
from voxelkeep_app.gui.panels.panel import Panel
from voxelkeep_app.gui.widgets.basics import column


class BrainPanel(Panel):
    """The Brain tab."""

    def build(self) -> None:
        self.set_content(column())

    def show_subject(self, subject: SubjectStatus) -> None:
        pass
