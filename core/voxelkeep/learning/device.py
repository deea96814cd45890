"""Where learning runs, and what fits there."""

import os
from dataclasses import dataclass

import torch
from torch import device as TorchDevice

from voxelkeep.errors import VoxelkeepError


@dataclass(frozen=True)
class Device:
    torch: TorchDevice
    name: str
    memory: int
    bfloat16: bool = False

    @property
    def for_algebra(self) -> TorchDevice:
        """MPS lacks float64 and the large factorisations."""
        return torch.device("cpu") if self.torch.type == "mps" else self.torch


def choose_device(host_memory: int) -> Device:
    """CUDA, else MPS, else the CPU. `VOXELKEEP_DEVICE=cpu` keeps off the GPU."""
    if os.environ.get("VOXELKEEP_DEVICE") != "cpu":
        if torch.cuda.is_available():
            free, _ = torch.cuda.mem_get_info()
            name = f"CUDA ({torch.cuda.get_device_name()})"
            native = torch.cuda.is_bf16_supported(including_emulation=False)
            return Device(torch.device("cuda"), name, free + torch.cuda.memory_reserved(), native)
        if torch.backends.mps.is_available():
            return Device(torch.device("mps"), "Apple MPS", torch.mps.recommended_max_memory())
    threads = torch.get_num_threads()
    name = f"CPU ({threads} thread{'s' * (threads > 1)})"
    return Device(torch.device("cpu"), name, host_memory, torch.cpu._is_avx512_bf16_supported())


@dataclass(frozen=True)
class MemoryPlan:
    batch_size: int
    data_on_device: bool


def plan_memory(device: Device, weights: int, per_trial: int, data: int, batch_size: int) -> MemoryPlan:
    """Fits a run into the device before it starts. Sizes are in bytes."""
    # Weights, gradients, AdamW's two moments, the previous version and the best point so far.
    fixed = 6 * weights + (data if device.torch.type == "cpu" else 0)
    room = int(0.8 * device.memory) - fixed
    if room < 2 * per_trial:
        raise VoxelkeepError(
            f"This model needs about {(fixed + 2 * per_trial) / 0.8e9:.1f} GB to train, and {device.name} "
            f"has {device.memory / 1e9:.1f} GB. Choose a narrower recipe, or a machine with more memory."
        )
    batch_size = min(batch_size, room // per_trial)
    return MemoryPlan(batch_size, data <= room - batch_size * per_trial)
