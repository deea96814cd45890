"""The work that can run anywhere that sees the study's files: in the worker, on another GPU, or on a cluster."""

import gc
from collections.abc import Callable
from typing import TypeVar

import torch

from voxelkeep.errors import DoesNotFit, is_short_of_gpu_memory
from voxelkeep.learning.device import Device, choose_device, cpu, host_memory
from voxelkeep.learning.recipes import LinearRecipe
from voxelkeep.progress import Progress
from voxelkeep.store.files import StudyFiles
from voxelkeep.tasks.loading import LastRead
from voxelkeep.tasks.replay import run_replay
from voxelkeep.tasks.specs import Result, Spec, UpdateSpec
from voxelkeep.tasks.update import run_update

# -- The device that this process works on, and going on without it when it is too small.


_Result = TypeVar("_Result")
Warn = Callable[[str], None]  # It tells the operator that work did not run where it was meant to.


def this_device() -> Device:
    """Chooses the device to work on."""
    return choose_device(host_memory())


def this_cpu() -> Device:
    """Describes this computer's CPU."""
    return cpu(host_memory())


def on_gpu_or_cpu(device: Device, work: Callable[[Device], _Result], warn: Warn) -> _Result:
    """Does work on a device. If that is a GPU and proves too small, it is done again on the CPU."""
    try:
        return work(device)
    except Exception as error:
        if device.is_cpu or not (isinstance(error, DoesNotFit) or is_short_of_gpu_memory(error)):
            raise
    gc.collect()  # Only now has the failure let go of its tensors.
    torch.cuda.empty_cache()
    warn(f"{device.name} has too little free memory for some of the work, so that ran on the CPU.")
    return work(this_cpu())


# -- The work that can run anywhere that sees the study's files: in the worker, on another GPU, or on a cluster.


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
