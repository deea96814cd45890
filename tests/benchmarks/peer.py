"""The linear decoder's update for session 40, against refitting scikit-learn's cross-validated ridge."""

import time

import torch
from sklearn.linear_model import RidgeCV

from tests.benchmarks.measuring import apart, print_row
from tests.benchmarks.simulated import Participant
from voxelkeep.learning.components import fit_components
from voxelkeep.progress import SILENT
from voxelkeep.scoring.accuracy import score
from voxelkeep.scoring.ranking import brain_to_image
from voxelkeep.tasks.loading import Loader

# At NSD's 15,724 voxels RidgeCV takes 14 GB, and over ten minutes for its eigendecomposition alone.
_VOXELS = 8000


def _ridge(participant):
    """Gets the same z-scored trials and 512 target components ready-made. Only its `fit` is timed."""
    lesson, test = Loader(participant.files, participant.data).sessions(SILENT).parted(new=())
    shown = lesson.shown
    reduced = fit_components(lesson.targets, shown, 512, torch.device("cpu")).reduce(lesson.targets)
    betas = torch.cat([trials.betas for trials in lesson.read_trials()]).float().numpy()
    del lesson
    started = time.perf_counter()
    ridge = RidgeCV([betas.shape[1] * 3.0**power for power in range(-1, 3)]).fit(betas, reduced[shown].numpy())
    seconds = time.perf_counter() - started
    images, column = test.trials.images.unique(return_inverse=True)
    predicted = torch.from_numpy(ridge.predict(test.trials.betas.float().numpy())).float()
    cosines = torch.nn.functional.normalize(predicted) @ torch.nn.functional.normalize(reduced[images]).T
    return seconds, score(brain_to_image(cosines, column))


def main(folder):
    participant = Participant(folder, _VOXELS, 40, 10_000)
    ours = participant.update(["linear"], 1, 40)["linear"]
    (seconds, theirs), peak = apart(_ridge, participant)
    print_row("decoder", "time", "peak", "top-1", "two-way")
    for name, *found, result in (("linear", ours.seconds, ours.peak, ours.score), ("RidgeCV", seconds, peak, theirs)):
        print_row(
            name, f"{found[0]:.0f} s", f"{found[1]:.1f} GB", f"{result.top1.value:.1%}", f"{result.two_way.value:.1%}"
        )
    print(f"\nRidgeCV / linear: {seconds / ours.seconds:.1f}")
