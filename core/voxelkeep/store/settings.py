"""A study's settings."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from voxelkeep.handover import Choices
from voxelkeep.learning.recipes import Encoder, Recipe, named_recipe
from voxelkeep.vision.catalog import DEFAULT_CLIP

# These names go into a batch script, so a study from someone else must not be able to inject commands.
_SLURM_NAME = r"^[A-Za-z0-9_.,+@-]*$"


class Settings(Choices, frozen=True, extra="forbid"):
    """What is chosen for a whole study."""

    images: str = Field(description="The stimulus folder, or NSD's stimulus file. It may be relative to the study.")
    encoder: Encoder = Field("mlp", description="The network that every subject gets: `mlp` or `dft`.")
    recipe: Literal["default", "published"] = Field(
        "default", description="That network's settings: `default`, or the papers' (`published`)."
    )
    clip: str = Field(DEFAULT_CLIP, description="The name of a CLIP model, or a folder of its weights.")
    borrow: bool = Field(True, description="Whether a subject's models may borrow from the other subjects' models.")
    planned_sessions: Annotated[int | None, BeforeValidator(lambda value: value or None)] = Field(
        None, ge=1, le=1000, description="How many sessions are planned for each subject."
    )
    inbox: str = Field("inbox", description="The folder that is watched for new sessions.")
    inbox_updates: bool = Field(False, description="Whether the models are trained on each session from the inbox.")
    inbox_reports: bool = Field(False, description="Whether each session from the inbox gets a report.")
    inbox_skips_missing_images: bool = Field(False, description="Whether the inbox skips trials without an image file.")
    cluster: Literal["none", "slurm"] = Field("none", description="With `slurm`, training runs on a cluster.")
    slurm_partition: str = Field("", title="Partition", pattern=_SLURM_NAME, description="The partition, if any.")
    slurm_account: str = Field("", title="Account", pattern=_SLURM_NAME, description="The account, if any.")
    slurm_gpus: int = Field(1, title="GPUs", ge=0, le=1, description="With 0, a task trains on its node's CPU.")
    slurm_cpus: int = Field(4, title="CPU cores", ge=1, le=256, description="Each task's cores.")
    slurm_memory_gb: int = Field(32, title="Memory (GB)", ge=1, le=4096, description="Each task's memory.")
    slurm_minutes: int = Field(120, title="Time limit (minutes)", ge=5, le=100_000, description="Each task's limit.")

    # Voxelkeep sets these itself. They have no description, and so stay out of the manual.
    test_images_listed: bool = False
    simulated: bool = False
    skipped_missing_images: bool = False  # what the last import did, which the window offers again

    @property
    def network_recipe(self) -> Recipe:
        """The recipe of the network that every subject gets. That model is named after its encoder."""
        return named_recipe("published" if self.recipe == "published" else self.encoder, self.encoder)
