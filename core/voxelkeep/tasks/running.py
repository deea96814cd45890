"""Runs a task on this computer's device, and falls back to the CPU if the GPU is too small for it."""

import gc
from collections.abc import Callable

import torch

from voxelkeep.errors import DoesNotFit, is_short_of_gpu_memory
from voxelkeep.learning.device import Device, cpu
from voxelkeep.learning.recipes import LinearRecipe
from voxelkeep.progress import Progress
from voxelkeep.store.files import StudyFiles
from voxelkeep.tasks.comparison import run_replay
from voxelkeep.tasks.loading import SessionCache
from voxelkeep.tasks.specs import Result, Spec, UpdateSpec
from voxelkeep.tasks.update import run_update_task


def _run_on(device: Device, files: StudyFiles, spec: Spec, progress: Progress, cache: SessionCache) -> Result:
    if isinstance(spec, UpdateSpec):
        return run_update_task(files, spec, device, progress, cache)
    run_replay(files, spec, device, progress)
    return None


def run_task(
    files: StudyFiles, spec: Spec, device: Device, progress: Progress, warn: Callable[[str], None], cache: SessionCache
) -> Result:
    """Runs an update or a replay. If it does not fit on the GPU, `warn` is told and it runs again on the CPU."""
    if isinstance(spec.recipe, LinearRecipe) and device.for_algebra != device.torch:
        device = cpu()  # The version then records where it was really fitted.
    try:
        return _run_on(device, files, spec, progress, cache)
    except Exception as error:
        if device.is_cpu or not (isinstance(error, DoesNotFit) or is_short_of_gpu_memory(error)):
            raise
    cache.clear()  # It may hold fits that are on the GPU.
    gc.collect()  # Outside the handler, the error's traceback has released its tensors.
    torch.cuda.empty_cache()
    warn(f"{device.name} has too little free memory for some of the work, so that part ran on the CPU.")
    return _run_on(cpu(), files, spec, progress, cache)
