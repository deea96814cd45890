"""The tabs of the window, one in each file.

To add a tab, subclass `Panel` in a new file, and list the class in `TABS`. Its `build` creates the widgets, and its
`show_subject` fills them; `behaviour.py` is the shortest example. A panel holds no logic. It shows the status that
`self.live` keeps, reads anything else from `self.live.study` through a `Background` (or a `JobQuery`, if a job must
compute it first), and changes the study with `self.live.act`.
"""

from collections.abc import Callable

from PySide6.QtWidgets import QWidget

from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.panels.all_subjects import AllSubjectsPanel
from voxelkeep_app.gui.panels.behaviour import BehaviourPanel
from voxelkeep_app.gui.panels.brain import BrainPanel
from voxelkeep_app.gui.panels.compare import ComparePanel
from voxelkeep_app.gui.panels.curves import CurvesPanel
from voxelkeep_app.gui.panels.gallery import GalleryPanel
from voxelkeep_app.gui.panels.inspection import InspectionPanel
from voxelkeep_app.gui.panels.jobs import JobsPanel
from voxelkeep_app.gui.panels.models import ModelsPanel
from voxelkeep_app.gui.panels.outlook import OutlookPanel
from voxelkeep_app.gui.panels.retrieval import RetrievalPanel
from voxelkeep_app.gui.panels.sessions import SessionsPanel

# Each tab's title and panel, from left to right.
TABS: dict[str, Callable[[LiveStudy], QWidget]] = {
    "Sessions": SessionsPanel,
    "Outlook": OutlookPanel,
    "Curves": CurvesPanel,
    "Retrieval": RetrievalPanel,
    "Gallery": GalleryPanel,
    "Behaviour": BehaviourPanel,
    "Brain": BrainPanel,
    "Inside the model": InspectionPanel,
    "Models": ModelsPanel,
    "Compare": ComparePanel,
    "All subjects": AllSubjectsPanel,
    "Jobs": JobsPanel,
}
