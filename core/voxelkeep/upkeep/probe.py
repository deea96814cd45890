"""Prints what a worker process would train on, for `voxelkeep doctor`. With `benchmark`, it also tries each device."""

import json
import sys
from contextlib import suppress

import torch

from voxelkeep.learning.device import why_kept_off_the_gpu
from voxelkeep.tasks.devices import this_device


def describe_device() -> dict[str, object]:
    """Gathers what `doctor.explain_device` takes."""
    device = this_device()
    capability = None
    if device.gpu_problem:
        with suppress(RuntimeError, AssertionError):
            major, minor = torch.cuda.get_device_capability()
            capability = 10 * major + minor
    return {
        "name": device.name,
        "why_kept_off": why_kept_off_the_gpu(),
        "cuda_build": torch.version.cuda,
        "problem": device.gpu_problem,
        "capability": capability,
        "kernels": [int(name[3:]) for name in torch.cuda.get_arch_list() if name[3:].isdecimal()] if capability else [],
    }


if __name__ == "__main__":
    if sys.argv[1:] == ["benchmark"]:
        from voxelkeep.upkeep.benchmark import try_every_device

        print(json.dumps({"results": [result._asdict() for result in try_every_device()]}))
    else:
        print(json.dumps(describe_device()))
