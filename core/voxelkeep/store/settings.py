"""A study's settings."""

from typing import Literal

from pydantic import Field

from voxelkeep.handover import Choices
from voxelkeep.learning.recipes import Encoder, Recipe, named_recipe
from voxelkeep.vision.catalog import DEFAULT_CLIP

# These names go into a batch script, so a study from someone else must not be able to inject commands.
_SLURM_NAME = r"^[A-Za-z0-9_.,+@-]*$"


class Settings(Choices, frozen=True, extra="forbid"):
    """What is chosen for a whole study."""

    images: str = Field(description="The stimulus folder or NSD's stimulus file; relative if in the study.")
    encoder: Encoder = "mlp"
    recipe: Literal["default", "published"] = "default"
    clip: str = Field(DEFAULT_CLIP, description="One of the models on offer, or a folder of weights.")
    borrow: bool = Field(True, description="Whether a subject's models may be helped by the other subjects'.")
    test_images_listed: bool = False
    simulated: bool = False
    skipped_missing_images: bool = Field(False, description="What the last session did. The window offers it again.")
    inbox: str = "inbox"
    inbox_updates: bool = False
    inbox_reports: bool = False
    inbox_skips_missing_images: bool = False
    cluster: Literal["none", "slurm"] = Field("none", description="Where updates and comparisons train.")
    slurm_partition: str = Field("", title="Partition", pattern=_SLURM_NAME)
    slurm_account: str = Field("", title="Account", pattern=_SLURM_NAME)
    slurm_gpus: int = Field(1, title="GPUs", ge=0, le=1, description="A task trains on one.")
    slurm_cpus: int = Field(4, title="CPU cores", ge=1, le=256)
    slurm_memory_gb: int = Field(32, title="Memory (GB)", ge=1, le=4096)
    slurm_minutes: int = Field(120, title="Time limit (minutes)", ge=5, le=100_000)

    @property
    def network_recipe(self) -> Recipe:
        """The recipe of the network that every subject gets. That model is named after its encoder."""
        return named_recipe("published" if self.recipe == "published" else self.encoder, self.encoder)
