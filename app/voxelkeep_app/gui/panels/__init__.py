"""The pages of the window, one in each file.

To add a page, subclass `Panel` in a new file, and list the class under its view in `VIEWS`. Its `build` creates the
widgets, and its `show_subject` fills them; `behaviour.py` is the shortest example. A panel holds no logic. It shows the
status that `self.live` keeps, reads anything else from `self.live.study` through a `Background` (or a `JobQuery`, if a
job must compute it first), and changes the study with `self.live.act`.
"""

from collections.abc import Callable
from typing import NamedTuple

from PySide6.QtWidgets import QWidget

from voxelkeep_app.gui.live_study import LiveStudy
from voxelkeep_app.gui.panels.accuracy import AccuracyPanel
from voxelkeep_app.gui.panels.behaviour import BehaviourPanel
from voxelkeep_app.gui.panels.brain import CeilingPanel, FieldsPanel
from voxelkeep_app.gui.panels.compare import ComparePanel
from voxelkeep_app.gui.panels.contact_sheet import ContactSheetPanel
from voxelkeep_app.gui.panels.gallery import GalleryPanel
from voxelkeep_app.gui.panels.inspection import InspectionPanel
from voxelkeep_app.gui.panels.jobs import JobsPanel
from voxelkeep_app.gui.panels.models import ModelsPanel
from voxelkeep_app.gui.panels.outlook import OutlookPanel
from voxelkeep_app.gui.panels.overview import OverviewPanel
from voxelkeep_app.gui.panels.sessions import SessionsPanel
from voxelkeep_app.gui.panels.training import TrainingPanel
from voxelkeep_app.gui.panels.trial import TrialPanel


class View(NamedTuple):
    """An entry of the sidebar, with its pages by their titles."""

    title: str
    icon: str
    pages: dict[str, Callable[[LiveStudy], QWidget]]
    is_main: bool = True  # The others stand at the foot of the sidebar.
    is_of_one_subject: bool = True


VIEWS = (
    View("Overview", "view-dashboard-outline", {"Overview": OverviewPanel}, is_of_one_subject=False),
    View("Sessions", "calendar-check-outline", {"Quality": SessionsPanel, "Behaviour": BehaviourPanel}),
    View(
        "Retrieval",
        "image-search-outline",
        {
            "Contact sheet": ContactSheetPanel,
            "Single trial": TrialPanel,
            "Galleries": GalleryPanel,
            "Inside the model": InspectionPanel,
        },
    ),
    View(
        "Learning",
        "chart-line",
        {
            "Accuracy and forgetting": AccuracyPanel,
            "DCL and AFM": TrainingPanel,
            "Comparisons": ComparePanel,
            "Forecast": OutlookPanel,
        },
    ),
    View("Brain", "brain", {"Noise ceiling": CeilingPanel, "Receptive fields": FieldsPanel}),
    View("Models", "cube-outline", {"Models": ModelsPanel}, is_main=False),
    View("Jobs", "progress-clock", {"Jobs": JobsPanel}, is_main=False, is_of_one_subject=False),
)
