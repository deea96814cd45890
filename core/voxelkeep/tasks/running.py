"""The work that can run anywhere that sees the study's files: in the worker, on another GPU, or on a cluster."""

from voxelkeep.learning.device import Device
from voxelkeep.progress import Progress
from voxelkeep.recipes import LinearRecipe
from voxelkeep.store.files import StudyFiles
from voxelkeep.tasks.devices import Warn, on_gpu_or_cpu, this_cpu
from voxelkeep.tasks.last_read import LastRead
from voxelkeep.tasks.replay import run_replay
from voxelkeep.tasks.specs import Result, Spec, UpdateSpec
from voxelkeep.tasks.update import run_update


def run_task(
    files: StudyFiles, spec: Spec, device: Device, progress: Progress, warn: Warn, last_read: LastRead | None = None
) -> Result:
    """Runs an update or a replay, whichever the spec is for. What does not fit on a GPU runs on the CPU."""
    last_read = last_read or LastRead()

    def run_on(chosen: Device) -> Result:
        if chosen is not device:
            last_read.forget()  # It may hold fits that lie on the GPU.
        if isinstance(spec, UpdateSpec):
            return run_update(files, spec, chosen, progress, last_read)
        run_replay(files, spec, chosen, progress)
        return None

    if isinstance(spec.recipe, LinearRecipe) and device.for_algebra != device.torch:
        device = this_cpu()  # The version then says where it was really fitted.
    return on_gpu_or_cpu(device, run_on, warn)
