"""What is recorded of a comparison."""

from pydantic import BaseModel

from voxelkeep.experiments import EXPERIMENTS, TAKING_A_RECIPE, Comparison, Training
from voxelkeep.recipes import AnyRecipe, Direction
from voxelkeep.records import Scores
from voxelkeep.scores import Estimate, Score

# MindEye and Lite-Mind retrieve among this many, with each image's repeats averaged.
PAPER_POOL = 300


class Run(BaseModel, frozen=True):
    """One seed's step."""

    single: Scores  # of single trials
    averaged: Scores  # with each image's repeats averaged
    seconds: float


class StepResult(BaseModel, frozen=True):
    """One step of an arm. Its scores are the mean over seeds."""

    sessions: list[int]  # the numbers of those that it added
    single: Scores
    averaged: Scores
    runs: list[Run]  # by seed
    backward_transfer: Estimate | None = None  # up to this step, on the trials of the steps before it
    earlier_trials: int = 0  # that this rests on


class ArmResult(BaseModel, frozen=True):
    """How one line of a comparison did, and how large its last model is."""

    label: str
    description: str
    recipe: AnyRecipe
    training: Training
    voxels: int
    parameters: int
    flops: int  # to embed one trial
    steps: list[StepResult]
    outcome: Scores  # after the last step, or over all windows
    backward_transfer: Estimate | None

    def step_scores(self, direction: Direction) -> list[Score | None]:
        """Lists the score of single trials after each step. None stands for a step with nothing to score."""
        return [step.single[direction] for step in self.steps]


class Difference(BaseModel, frozen=True):
    """`method` minus `against`, in the outcome."""

    method: str
    against: str
    direction: Direction
    top1: Estimate
    two_way: Estimate


class ComparisonResult(BaseModel, frozen=True):
    """A finished comparison: what was asked, how each arm did, and how each pair differs."""

    request: Comparison
    arms: list[ArmResult]
    differences: list[Difference]
    devices: list[str]

    @property
    def has_steps(self) -> bool:
        """Whether there is more than one step."""
        return len(self.arms[0].steps) > 1

    @property
    def when(self) -> str:
        """When the outcome was scored, in words."""
        return "over all windows" if self.request.experiment == "windows" else "after the last step"

    @property
    def title(self) -> str:
        """The experiment's title, with the protocol if there are several steps."""
        title = EXPERIMENTS[self.request.experiment].title
        if self.request.experiment in TAKING_A_RECIPE:
            title += f" under the {self.request.recipe} recipe"
        if not self.has_steps:
            return title
        steps = self.arms[0].steps
        return f"{title}, protocol ({len(steps[0].sessions)}, {len(steps[1].sessions)})"

    def difference(self, method: str, against: str, direction: Direction = "brain_to_image") -> Difference | None:
        """Finds the difference between two arms, by their labels. None unless `against` was listed first."""
        for difference in self.differences:
            if difference.method == method and difference.against == against and difference.direction == direction:
                return difference
        return None
