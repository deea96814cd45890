"""Chooses the device that models are trained on, and plans a run's use of its memory."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import psutil
import torch
from torch import device as TorchDevice

from voxelkeep.errors import DoesNotFit
from voxelkeep.processes import why_kept_off_the_gpu

_USABLE_SHARE = 0.8  # of a device's memory. The rest is for fragmentation and the libraries' workspaces.


@dataclass(frozen=True)
class Device:
    """A GPU or the CPU, with the name that is shown for it."""

    torch: TorchDevice
    name: str
    memory: int  # bytes that training may count on
    bfloat16: bool = False  # whether it computes in bfloat16 natively
    gpu_problem: str = ""  # why it is the CPU, although there is a GPU

    @property
    def is_cpu(self) -> bool:
        return self.torch.type == "cpu"

    @property
    def for_algebra(self) -> TorchDevice:
        """Where the linear model is fitted. MPS lacks float64 and the large factorisations."""
        return torch.device("cpu") if self.torch.type == "mps" else self.torch

    @property
    def room(self) -> int:
        """The bytes that a run may plan to use."""
        return int(_USABLE_SHARE * self.memory)

    def without(self, taken: int) -> "Device":
        """Describes the same device with `taken` bytes less room."""
        return replace(self, memory=self.memory - int(taken / _USABLE_SHARE))

    def too_small_for(self, needed: int) -> DoesNotFit:
        """Makes the error for a run that needs `needed` bytes."""
        return DoesNotFit(
            f"This model needs about {needed / _USABLE_SHARE / 1e9:.1f} GB to train, but {self.name} has "
            f"{self.memory / 1e9:.1f} GB. Choose a smaller network, or a machine with more memory."
        )


def _host_memory() -> int:
    """Returns the bytes that Slurm has allotted to the job, or else all of this computer's memory."""
    megabytes = int(os.environ.get("SLURM_MEM_PER_NODE") or 0)
    by_cpu = int(os.environ.get("SLURM_MEM_PER_CPU") or 0) * int(os.environ.get("SLURM_CPUS_ON_NODE") or 0)
    return (megabytes or by_cpu) * 2**20 or int(psutil.virtual_memory().total)


def cpu() -> Device:
    """Describes the CPU."""
    threads = torch.get_num_threads()
    name = f"CPU ({threads} threads)" if threads > 1 else "CPU (1 thread)"
    return Device(torch.device("cpu"), name, _host_memory(), bfloat16=torch.cpu._is_avx512_bf16_supported())


def _run_a_kernel(device: TorchDevice) -> None:
    """Raises if a GPU cannot compute. Torch lists any GPU that has a driver, even one that it has no kernels for."""
    ones = torch.ones(8, 8, device=device)
    if (ones @ ones).sum().item() != 8**3:
        raise RuntimeError("a test calculation gave a wrong result")


def cuda_gpu(index: int) -> Device:
    """Makes a CUDA GPU the current device, and describes it. It raises `RuntimeError` if no kernel runs there."""
    device = torch.device("cuda", index)
    torch.cuda.set_device(device)
    _run_a_kernel(device)
    free, _ = torch.cuda.mem_get_info(device)
    name = f"CUDA ({torch.cuda.get_device_name(device)})"
    bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    return Device(device, name, memory=free + torch.cuda.memory_reserved(device), bfloat16=bfloat16)


def _mps() -> Device:
    _run_a_kernel(torch.device("mps"))
    return Device(torch.device("mps"), "Apple MPS", memory=torch.mps.recommended_max_memory())


def cuda_count() -> int:
    """Counts the CUDA GPUs that this process may use, without opening any."""
    return 0 if why_kept_off_the_gpu() else torch.cuda.device_count()


def choose_device() -> Device:
    """Chooses the first CUDA GPU on which a kernel runs, else MPS, else the CPU."""
    if why_kept_off_the_gpu():
        return cpu()
    problems = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A failing kernel reports the same problems as these warnings.
        candidates: list[Callable[[], Device]] = [partial(cuda_gpu, index) for index in range(cuda_count())]
        if torch.backends.mps.is_available():
            candidates.append(_mps)
        for describe in candidates:
            try:
                return describe()
            except RuntimeError as error:
                problems.append(str(error).strip().partition("\n")[0].rstrip("."))
    problem = f"The GPU cannot be used ({problems[0]})." if problems else ""
    return replace(cpu(), gpu_problem=problem)


@dataclass(frozen=True)
class MemoryPlan:
    """How a training run fits into its device."""

    batch_size: int
    data_on_device: bool  # If not, the betas are moved there a batch at a time.


def plan_memory(
    device: Device, weights: int, per_trial: int, data: int, batch_size: int, others: int = 0
) -> MemoryPlan:
    """Chooses the batch size and where the data lie, or refuses a run that cannot fit.

    All arguments but `device` and `batch_size` are bytes. `others` covers the guides and the image vectors.
    """
    # Weights, gradients, AdamW's two moments, the previous version, the best point so far and its successor.
    fixed = 7 * weights + others
    if device.is_cpu:
        fixed += data
    room = device.room - fixed
    smallest_batch = 2 * per_trial
    if room < smallest_batch:
        raise device.too_small_for(fixed + smallest_batch)

    batch_size = min(batch_size, room // per_trial)
    room_for_data = room - batch_size * per_trial
    return MemoryPlan(batch_size, data_on_device=data <= room_for_data)
