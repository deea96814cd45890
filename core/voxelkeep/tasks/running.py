"""The work that can run anywhere that sees the study's files: in the worker, on another GPU, or on a cluster."""

from voxelkeep.learning.device import Device
from voxelkeep.progress import Progress
from voxelkeep.store.files import StudyFiles
from voxelkeep.tasks.last_read import LastRead
from voxelkeep.tasks.replay import run_replay
from voxelkeep.tasks.specs import Result, Spec, UpdateSpec
from voxelkeep.tasks.update import run_update


def run_task(
    files: StudyFiles, spec: Spec, device: Device, progress: Progress, last_read: LastRead | None = None
) -> Result:
    """Runs an update or a replay, whichever the spec is for."""
    if isinstance(spec, UpdateSpec):
        return run_update(files, spec, device, progress, last_read)
    run_replay(files, spec, device, progress)
    return None
