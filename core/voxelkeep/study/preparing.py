"""Embeds the stimuli before they are shown, so that the update after a scan need not wait for CLIP."""

from voxelkeep import jobs
from voxelkeep.arguments import OnePath
from voxelkeep.jobs.lease import Lease
from voxelkeep.jobs.queue import JobRequest, submit
from voxelkeep.learning.recipes import LinearRecipe
from voxelkeep.progress import Progress
from voxelkeep.store.database import Db
from voxelkeep.study.splits import listed_names
from voxelkeep.text import counted, some


class PrepareRequest(JobRequest, frozen=True):
    """Put the targets of the study's stimuli into the user's cache. The study itself does not change."""

    kind = "prepare"

    only: OnePath | None = None  # a list of images. None is all of them


def queue_preparing(db: Db, request: PrepareRequest) -> int:
    return submit(db, request, "Prepare the images")


def run_preparing(request: PrepareRequest, lease: Lease, progress: Progress) -> None:
    context = jobs.JobContext(lease)
    stimuli = context.embedder.stimuli(context.images)
    names = listed_names(stimuli, request.only) if request.only else stimuli.names
    progress("Reading images", device=context.device.name)
    unreadable = context.embedder.prepare(LinearRecipe().target, context.images, names, progress)
    with lease.write() as db:
        lease.add_result(db, f"Prepared {counted(len(names) - len(unreadable), 'image')}.")
    if unreadable:
        lease.warn(f"{counted(len(unreadable), 'image')} could not be read: {some(unreadable)}.")
