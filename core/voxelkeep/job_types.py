"""Every kind of job: the function that runs it, and how the queue treats it.

Functions are named, not imported, so that the window never loads torch and an import does not wait for it.
"""

from enum import Flag, auto
from typing import Any, ClassVar, NamedTuple

from pydantic import BaseModel


class JobRequest(BaseModel, frozen=True, extra="forbid", defer_build=True):
    """What a job is asked to do. It is stored with the study, so later releases must be able to read its fields."""

    kind: ClassVar[str]  # as in `JOB_TYPES`

    def to_arguments(self) -> dict[str, Any]:
        """Gives the request as the job table stores it."""
        return self.model_dump(mode="json")


class Trait(Flag):
    """How the queue treats a kind of job."""

    NONE = 0
    # It names files outside the study, which may be within reach only of who queued it, where they did.
    OUTSIDE_FILES = auto()
    # It trains on the study's cluster, if there is one.
    ON_CLUSTER = auto()
    # It may run while an update waits on the cluster, since it does not depend on that.
    PASSES_UPDATE = auto()
    # It can take hours, and so steps aside for the day's work.
    GIVES_WAY = auto()
    # Its request fixes its result, so asking again joins the job even once it has started.
    JOINABLE = auto()
    # Leftovers are deleted before it starts.
    SWEEPS = auto()


class JobType(NamedTuple):
    """`function` takes `(request, lease, progress)`. The annotation of `request` says how to read the job's row."""

    kind: str
    function: str
    traits: Trait = Trait.NONE


# Several types may share a kind, and its traits. The one whose request fits the job's arguments is run.
JOB_TYPES = (
    JobType("import", "voxelkeep.inbox.importing:run_import", Trait.OUTSIDE_FILES | Trait.PASSES_UPDATE),
    JobType("check", "voxelkeep.sessions.checking:run_check", Trait.PASSES_UPDATE),
    JobType("update", "voxelkeep.models.updating:run_updates", Trait.ON_CLUSTER | Trait.SWEEPS),
    JobType("rank", "voxelkeep.models.ranking:run_ranking", Trait.PASSES_UPDATE | Trait.JOINABLE),
    JobType("inspect", "voxelkeep.models.inspecting:run_inspection", Trait.PASSES_UPDATE | Trait.JOINABLE),
    JobType("measure", "voxelkeep.maps.measuring:run_measuring", Trait.PASSES_UPDATE | Trait.JOINABLE),
    JobType("embed", "voxelkeep.models.embedding:run_embedding", Trait.OUTSIDE_FILES | Trait.PASSES_UPDATE),
    JobType("report", "voxelkeep.report.reporting:run_reports", Trait.OUTSIDE_FILES),
    JobType("report", "voxelkeep.comparisons.report:run_comparison_report", Trait.OUTSIDE_FILES),
    JobType(
        "compare", "voxelkeep.comparisons.comparing:run_compare", Trait.ON_CLUSTER | Trait.GIVES_WAY | Trait.JOINABLE
    ),
    JobType("index", "voxelkeep.galleries.indexing:run_indexing", Trait.OUTSIDE_FILES | Trait.GIVES_WAY),
    JobType("search", "voxelkeep.galleries.searching:run_search", Trait.OUTSIDE_FILES | Trait.PASSES_UPDATE),
    JobType("repair", "voxelkeep.upkeep.repairing:run_repair"),
    JobType("demo", "voxelkeep.simulation.filling:run_demo", Trait.OUTSIDE_FILES | Trait.JOINABLE),
)

# How the worker clears up after work that was interrupted.
FINISH_COMMANDS = "voxelkeep.upkeep.finishing:try_to_finish_interrupted_commands"
SWEEP = "voxelkeep.upkeep.sweeping:sweep"


def has_trait(kind: str, trait: Trait) -> bool:
    """Says whether jobs of this kind have the trait."""
    return any(job_type.kind == kind and trait in job_type.traits for job_type in JOB_TYPES)
