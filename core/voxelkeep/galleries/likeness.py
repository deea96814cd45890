"""How much retrieved images look like the ones seen (Lite-Mind's Table 1b)."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from voxelkeep.galleries.results import Figure
from voxelkeep.progress import Progress
from voxelkeep.scoring.accuracy import estimate, score
from voxelkeep.scoring.ranking import brain_to_image
from voxelkeep.vision.networks import FeatureNetwork
from voxelkeep.vision.pixels import pixel_likeness

_BATCH = 32


@dataclass(frozen=True)
class Side:
    """The distinct pictures that were seen, or those that were retrieved."""

    of_trial: Tensor
    tokens: Tensor
    open: Callable[[int], Image.Image]

    def features(self, network: FeatureNetwork, progress: Progress) -> Tensor:
        found = []
        for rows in torch.arange(len(self.tokens)).split(_BATCH):
            progress(f"Running {network.name}", int(rows[0]) / len(self.tokens))
            found.append(network.features([self.open(row) for row in rows.tolist()]))
        return torch.cat(found)


def _in_features(name: str, seen: Side, retrieved: Side, features: Sequence[Tensor]) -> Iterator[Figure]:
    first, second = (normalize(side - side.mean(1, keepdim=True)) for side in features)
    correlations = (second @ first.T)[retrieved.of_trial]
    if found := score(brain_to_image(correlations, seen.of_trial)):
        yield Figure(name=f"Two-way in {name}", estimate=found.two_way, chance=0.5, trials=found.trials)
        own = correlations.gather(1, seen.of_trial[:, None])[:, 0]
        yield Figure(
            name=f"Correlation distance in {name}",
            estimate=estimate(1 - own.double().numpy(), seen.of_trial.numpy()),
            chance=1 - float((correlations.sum(1) - own).mean()) / (len(first) - 1),
            trials=found.trials,
            is_percent=False,
        )


def _in_pixels(seen: Side, retrieved: Side, progress: Progress) -> Iterator[Figure]:
    """Chance is the score of the same retrieved images against other seen ones."""

    @cache
    def compared(first: int, second: int) -> tuple[float, float]:
        return pixel_likeness(seen.open(first), retrieved.open(second))

    values, count = [], len(seen.tokens)
    for trial, (first, second) in enumerate(zip(seen.of_trial.tolist(), retrieved.of_trial.tolist(), strict=True)):
        progress("Comparing pixels", trial / len(seen.of_trial))
        values.append((compared(first, second), compared((first + count // 2) % count, second)))
    for name, (own, other) in zip(("Pixel correlation", "SSIM"), np.array(values).T, strict=True):
        found = estimate(own, seen.of_trial.numpy())
        yield Figure(name=name, estimate=found, chance=other.mean(), trials=len(own), is_percent=False)


def likeness(seen: Side, retrieved: Side, networks: Sequence[FeatureNetwork], progress: Progress) -> list[Figure]:
    figures = [*_in_pixels(seen, retrieved, progress.part(0, 1 / (1 + len(networks))))]
    figures += _in_features("CLIP", seen, retrieved, (seen.tokens, retrieved.tokens))
    for index, network in enumerate(networks, 1):
        part = progress.part(index / (1 + len(networks)), (index + 1) / (1 + len(networks)))
        features = seen.features(network, part.part(0, 0.5)), retrieved.features(network, part.part(0.5, 1))
        figures += _in_features(network.name, seen, retrieved, features)
    return figures
