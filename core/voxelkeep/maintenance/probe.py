"""Prints, as JSON for `voxelkeep doctor`, the device that a worker would train on. It runs as a process of its own.

With the argument `benchmark`, it instead learns two small simulated sessions on each device, so that a lab can check
its GPU against the CPU.
"""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

import torch

from voxelkeep.errors import explain_failure
from voxelkeep.learning.data import TrainingData, TrainingSession, Trials
from voxelkeep.learning.device import Device, choose_device, cpu, cuda_count, cuda_gpu
from voxelkeep.learning.estimator import FitResult, LearningStep
from voxelkeep.learning.factory import learn
from voxelkeep.learning.recipes import MODEL_TYPES, RECIPES
from voxelkeep.maintenance.doctor import DeviceResult
from voxelkeep.metrics.ranking import two_way
from voxelkeep.processes import why_kept_off_the_gpu
from voxelkeep.progress import SILENT
from voxelkeep.tasks.evaluation import score_pairs

_IMAGES = 2000  # Each is shown once. Each session has 30% of them, and the rest are for validation and test.
_TARGET_SIZE = 256
_LATENTS = 32


class SimulatedSessions:
    """Trials whose betas are a faint linear response to their targets, in white noise."""

    def __init__(self, voxels: int = 4000, images: int = _IMAGES) -> None:
        random = torch.Generator().manual_seed(0)
        latents = torch.randn(images, _LATENTS, generator=random) / _LATENTS**0.5
        self._targets = (latents @ torch.randn(_LATENTS, _TARGET_SIZE, generator=random))[:, None].half()
        responses = latents @ torch.randn(_LATENTS, voxels, generator=random)
        betas = 8 / voxels**0.5 * responses + torch.randn(images, voxels, generator=random)
        trials = Trials(betas.half(), torch.arange(images))
        parts = torch.arange(images).split([images * tenths // 10 for tenths in (3, 3, 1, 3)])
        first, second, self._validation, self._test = (trials[rows] for rows in parts)
        self._sessions = [TrainingSession(each.images, 1.0, each.betas.detach) for each in (first, second)]

    def score(self, model: str, device: Device) -> float:
        """Trains on the sessions one after the other, and returns the pairwise accuracy on the test trials."""
        recipe = RECIPES[model]
        keys = torch.arange(len(self._targets))
        learned: FitResult | None = None
        for done, session in enumerate(self._sessions):
            data = TrainingData(self._sessions[:done], [session], self._validation, self._targets, keys)
            learned = learn(LearningStep(recipe, data, device, learned), SILENT)
        assert learned
        scores = score_pairs(learned.decoder, self._test.betas, self._targets[self._test.images])
        return two_way(scores, torch.arange(len(scores)))


def try_device(sessions: SimulatedSessions, device: Device) -> DeviceResult:
    """Times each model on a device. A failure is part of the result."""
    result = DeviceResult(device.name, seconds={}, two_ways={}, failure="")
    try:
        for model in MODEL_TYPES:
            started = time.perf_counter()
            result.two_ways[model] = sessions.score(model, device)
            result.seconds[model] = time.perf_counter() - started
    except Exception as error:
        return result._replace(failure=explain_failure(error).message)
    return result


def _try_every_device() -> Iterator[DeviceResult]:
    """Tries the CPU first, and then each GPU that this process may use."""
    sessions = SimulatedSessions()
    yield try_device(sessions, cpu())
    for index in range(cuda_count()):
        try:
            gpu = cuda_gpu(index)
        except RuntimeError as error:
            yield DeviceResult(f"GPU {index}", seconds={}, two_ways={}, failure=explain_failure(error).message)
            continue
        yield try_device(sessions, gpu)
    if not cuda_count() and not (device := choose_device()).is_cpu:
        yield try_device(sessions, device)


def describe_device() -> dict[str, object]:
    """Collects the arguments of `doctor.explain_device`."""
    device = choose_device()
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
        print(json.dumps({"results": [result._asdict() for result in _try_every_device()]}))
    else:
        print(json.dumps(describe_device()))
