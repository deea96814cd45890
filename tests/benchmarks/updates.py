"""Default updates at NSD's size, and the published recipe."""

import math
import time
from contextlib import suppress

import torch

from tests.benchmarks.measuring import apart, print_row
from tests.benchmarks.simulated import MODELS, NSD_VOXELS, nsd_sized
from voxelkeep.errors import Cancelled
from voxelkeep.learning.data import TrainingData, TrainingSession, Trials
from voxelkeep.learning.decoders import NetworkDecoder
from voxelkeep.learning.device import choose_device
from voxelkeep.learning.estimator import FitResult
from voxelkeep.learning.networks.training import train_network
from voxelkeep.learning.recipes import RECIPES
from voxelkeep.progress import Progress

_TRAINING_TRIALS = 600
_WARM_UP = 4
_TIMED = 16


def _published_seconds(encoder):
    """Training steps alone, extrapolated. Reading, scoring and saving would come on top."""
    recipe = RECIPES[f"published-{encoder}"]
    shape = (1, 512) if recipe.target == "class" else (50, 512)
    betas = torch.randn(_TRAINING_TRIALS, NSD_VOXELS).half()
    session = TrainingSession(torch.arange(_TRAINING_TRIALS), 1.0, lambda: betas)
    targets = torch.randn(_TRAINING_TRIALS, *shape)
    training_data = TrainingData([], [session], Trials(betas[:0], session.images[:0]), targets, keys=session.images)
    times = []

    def listen(tick):
        times.append(time.perf_counter())
        if len(times) > _WARM_UP + _TIMED:
            raise Cancelled

    with suppress(Cancelled):
        parent = FitResult(NetworkDecoder(recipe, NSD_VOXELS, shape, None))
        train_network(training_data, recipe, choose_device(), parent, progress=Progress(listen))
    steps = recipe.epochs * math.ceil(_TRAINING_TRIALS / recipe.batch_size)
    return steps * (times[-1] - times[_WARM_UP]) / _TIMED


def main(folder):
    participant = nsd_sized(folder)
    print(f"On {choose_device().name}\n")
    print_row("session", *MODELS, "peak", "top-1")
    for number in (6, 40):
        measured = participant.measure_session(number)
        times = [f"{each.seconds:.1f} s" for each in measured.values()]
        scores = " / ".join(f"{each.score.top1.value:.1%}" for each in measured.values())
        print_row(number, *times, f"{measured['linear'].peak:.1f} GB", scores)
    for name, each in measured.items():
        print(f"{name}: {each.version.record.parameters:,} parameters, {each.megabytes:.0f} MB a version")
    print("As published:", ", ".join(f"{name} {apart(_published_seconds, name)[0]:.0f} s" for name in ("mlp", "dft")))
