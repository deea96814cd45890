"""The images and trials that are held in memory, to model the noise and to choose settings."""

from dataclasses import dataclass

import torch
from torch import Tensor

from voxelkeep.learning.algebra import add_to_rows, evenly_spaced
from voxelkeep.learning.trials import Lesson

# Of images, and of trials. A subject with no more than this is sampled whole.
_MOST_ROWS = 2048
_MOST_BETAS = 100_000_000


@dataclass(frozen=True)
class Sample:
    """Some of a lesson's images with their mean responses, and some of the single trials that showed them."""

    images: Tensor  # rows of the targets
    counts: Tensor  # how many trials showed each
    means: Tensor  # images x voxels, float16
    betas: Tensor  # trials x voxels, float16
    shown: Tensor  # each trial's place in `images`


def sample_rows(voxels: int) -> int:
    """Gives the most images, and the most trials, that a sample holds."""
    return min(_MOST_ROWS, _MOST_BETAS // voxels)


def draw_sample(lesson: Lesson, device: torch.device) -> Sample:
    """Reads an even sample of a lesson's training and validation trials onto `device`."""
    most_rows = sample_rows(lesson.voxels)
    all_shown = lesson.shown
    images = evenly_spaced(all_shown.unique(), most_rows)
    place_of_image = torch.full((len(lesson.targets),), -1)
    place_of_image[images] = torch.arange(len(images))

    places = place_of_image[all_shown]
    is_drawn = torch.zeros(len(all_shown), dtype=torch.bool)
    is_drawn[evenly_spaced((places >= 0).nonzero()[:, 0], most_rows)] = True

    sums = torch.zeros(len(images), lesson.voxels, device=device)
    drawn_betas = []
    start = 0
    for trials in lesson.read_trials():
        span = slice(start, start + len(trials))
        is_sampled = places[span] >= 0
        add_to_rows(sums, places[span][is_sampled], trials.betas[is_sampled])
        drawn_betas.append(trials.betas[is_drawn[span]].to(device))
        start = span.stop

    counts = places[places >= 0].bincount().float().to(device)
    return Sample(
        images=images.to(device),
        counts=counts,
        means=sums.div_(counts[:, None]).half(),
        betas=torch.cat(drawn_betas),
        shown=places[is_drawn].to(device),
    )
