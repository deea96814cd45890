"""The device that this process works on, and going on without it when it is too small."""

import gc
import os
from collections.abc import Callable
from typing import TypeVar

import psutil
import torch

from voxelkeep.errors import DoesNotFit, is_short_of_gpu_memory
from voxelkeep.learning.device import Device, choose_device, cpu

_Result = TypeVar("_Result")
Warn = Callable[[str], None]  # It tells the operator that work did not run where it was meant to.


def _host_memory() -> int:
    """Gives the bytes that Slurm has allotted, or else all of this computer's."""
    megabytes = int(os.environ.get("SLURM_MEM_PER_NODE") or 0)
    by_cpu = int(os.environ.get("SLURM_MEM_PER_CPU") or 0) * int(os.environ.get("SLURM_CPUS_ON_NODE") or 0)
    return (megabytes or by_cpu) * 2**20 or int(psutil.virtual_memory().total)


def this_device() -> Device:
    """Chooses the device to work on."""
    return choose_device(_host_memory())


def this_cpu() -> Device:
    """Describes this computer's CPU."""
    return cpu(_host_memory())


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
