"""Default updates at NSD's size, against the published recipe."""

import math
import time
from contextlib import suppress

import torch

from tests.benchmarks.measuring import apart, print_row
from tests.benchmarks.simulated import NSD_VOXELS, nsd_sized
from voxelkeep.errors import Cancelled
from voxelkeep.learning.decoders import NetworkDecoder
from voxelkeep.learning.network import train_network
from voxelkeep.learning.trials import Lesson, TrainingSession, Trials
from voxelkeep.progress import Progress
from voxelkeep.recipes import RECIPES
from voxelkeep.tasks.loading import this_device

_TRAINING_TRIALS = 600
_WARM_UP = 4
_TIMED = 16


def _published_seconds(encoder):
    """Training steps alone, extrapolated. Reading, scoring and saving would come on top."""
    recipe = RECIPES[f"published-{encoder}"]
    shape = (1, 512) if recipe.target == "class" else (50, 512)
    betas = torch.randn(_TRAINING_TRIALS, NSD_VOXELS).half()
    session = TrainingSession("", torch.arange(_TRAINING_TRIALS), 1.0, lambda: betas)
    lesson = Lesson([], [session], Trials(betas[:0], session.images[:0]), torch.randn(_TRAINING_TRIALS, *shape))
    times = []

    def listen(tick):
        times.append(time.perf_counter())
        if len(times) > _WARM_UP + _TIMED:
            raise Cancelled

    with suppress(Cancelled):
        parent = NetworkDecoder(recipe, NSD_VOXELS, shape, None)
        train_network(lesson, recipe, this_device(), parent, progress=Progress(listen))
    steps = recipe.epochs * math.ceil(_TRAINING_TRIALS / recipe.batch_size)
    return steps * (times[-1] - times[_WARM_UP]) / _TIMED


def main(folder):
    participant = nsd_sized(folder)
    print(f"On {this_device().name}\n")
    early = participant.measure_session(10)
    late = participant.measure_session(40)
    print_row("model", "session 10", "session 40", "40 / 10", "published", "published / 40", "version", "peak", "top-1")
    for name, last in late.items():
        published = apart(_published_seconds, name)[0] if name != "linear" else None
        print_row(
            name,
            f"{early[name].seconds:.1f} s",
            f"{last.seconds:.1f} s",
            f"{last.seconds / early[name].seconds:.2f}",
            *((f"{published:.0f} s", f"{published / last.seconds:.1f}") if published else ("", "")),
            f"{last.megabytes:.0f} MB",
            f"{max(early[name].peak, last.peak):.1f} GB",
            f"{last.score.top1.value:.1%}",
        )
    searching = participant.update(RECIPES["linear"], 40, 40)
    print(
        f"\nlinear at session 40 when it also searches for its penalty, with X'X up to date: {searching.seconds:.0f} s"
    )
