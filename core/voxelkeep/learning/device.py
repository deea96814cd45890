"""Where learning runs, and what fits there."""

import os
from dataclasses import dataclass

import torch
from torch import device as TorchDevice

from voxelkeep.errors import VoxelkeepError


@dataclass(frozen=True)
class Device:
    """A GPU or the CPU, with the name that is shown for it."""

    torch: TorchDevice
    name: str
    memory: int  # bytes that training may count on
    bfloat16: bool = False  # whether it computes in bfloat16 natively

    @property
    def for_algebra(self) -> TorchDevice:
        """Where the linear decoder is fitted. MPS lacks float64 and the large factorisations."""
        return torch.device("cpu") if self.torch.type == "mps" else self.torch


def _cuda() -> Device:
    free, _ = torch.cuda.mem_get_info()
    name = f"CUDA ({torch.cuda.get_device_name()})"
    bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    return Device(torch.device("cuda"), name, memory=free + torch.cuda.memory_reserved(), bfloat16=bfloat16)


def _cpu(memory: int) -> Device:
    threads = torch.get_num_threads()
    name = f"CPU ({threads} threads)" if threads > 1 else "CPU (1 thread)"
    return Device(torch.device("cpu"), name, memory, bfloat16=torch.cpu._is_avx512_bf16_supported())


def choose_device(host_memory: int) -> Device:
    """Chooses CUDA, else MPS, else the CPU. `VOXELKEEP_DEVICE=cpu` keeps off the GPU."""
    if os.environ.get("VOXELKEEP_DEVICE") != "cpu":
        if torch.cuda.is_available():
            return _cuda()
        if torch.backends.mps.is_available():
            return Device(torch.device("mps"), "Apple MPS", memory=torch.mps.recommended_max_memory())
    return _cpu(host_memory)


@dataclass(frozen=True)
class MemoryPlan:
    """How a training run fits into its device."""

    batch_size: int
    data_on_device: bool  # If not, the betas are moved there a batch at a time.


def plan_memory(device: Device, weights: int, per_trial: int, data: int, batch_size: int) -> MemoryPlan:
    """Fits a run into the device before it starts. `weights`, `per_trial` and `data` are sizes in bytes."""
    # Weights, gradients, AdamW's two moments, the previous version and the best point so far.
    fixed = 6 * weights
    if device.torch.type == "cpu":
        fixed += data
    room = int(0.8 * device.memory) - fixed
    smallest_batch = 2 * per_trial
    if room < smallest_batch:
        raise VoxelkeepError(
            f"This model needs about {(fixed + smallest_batch) / 0.8e9:.1f} GB to train, and {device.name} "
            f"has {device.memory / 1e9:.1f} GB. Choose a narrower recipe, or a machine with more memory."
        )

    batch_size = min(batch_size, room // per_trial)
    room_for_data = room - batch_size * per_trial
    return MemoryPlan(batch_size, data_on_device=data <= room_for_data)
