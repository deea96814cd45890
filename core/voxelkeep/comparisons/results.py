"""What is recorded of a comparison."""

from pydantic import BaseModel

from voxelkeep.experiments import EXPERIMENTS, Comparison, Training
from voxelkeep.recipes import AnyRecipe, Direction
from voxelkeep.records import Scores
from voxelkeep.scores import Estimate

# MindEye and Lite-Mind retrieve among this many, with each image's repeats averaged.
PAPER_POOL = 300


class Run(BaseModel, frozen=True):
    """One seed's step."""

    single: Scores
    averaged: Scores
    seconds: float


class StepResult(BaseModel, frozen=True):
    """Scores are the mean over seeds."""

    sessions: list[int]
    single: Scores
    averaged: Scores
    runs: list[Run]


class ArmResult(BaseModel, frozen=True):
    label: str
    description: str
    recipe: AnyRecipe
    training: Training
    voxels: int
    parameters: int
    flops: int
    steps: list[StepResult]
    outcome: Scores  # after the last step, or over all windows
    backward_transfer: Estimate | None


class Difference(BaseModel, frozen=True):
    """`method` minus `against`, in the outcome."""

    method: str
    against: str
    direction: Direction
    top1: Estimate
    two_way: Estimate


class ComparisonResult(BaseModel, frozen=True):
    request: Comparison
    arms: list[ArmResult]
    differences: list[Difference]
    devices: list[str]

    @property
    def has_steps(self) -> bool:
        return len(self.arms[0].steps) > 1

    @property
    def when(self) -> str:
        return "over all windows" if self.request.experiment == "windows" else "after the last step"

    @property
    def title(self) -> str:
        title, steps = EXPERIMENTS[self.request.experiment].title, self.arms[0].steps
        return f"{title}, protocol ({len(steps[0].sessions)}, {len(steps[1].sessions)})" if self.has_steps else title

    def difference(self, method: str, against: str, direction: Direction = "brain_to_image") -> Difference | None:
        """None unless `against` was listed first."""
        wanted = method, against, direction
        return next((d for d in self.differences if (d.method, d.against, d.direction) == wanted), None)
