"""How much retrieved images look like the ones seen (Lite-Mind's Table 1b)."""

from collections.abc import Callable, Sequence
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

_PICTURES_AT_ONCE = 32
_PIXEL_MEASURES = ("Pixel correlation", "SSIM")  # in the order of `pixel_likeness`


@dataclass(frozen=True)
class Side:
    """The distinct pictures that were seen, or those that were retrieved."""

    row_of_trial: Tensor  # trials: which of the pictures is each trial's
    tokens: Tensor  # pictures x size: their class tokens
    open: Callable[[int], Image.Image]  # opens the picture in a row

    def features(self, network: FeatureNetwork, progress: Progress) -> Tensor:
        """Runs a network on the pictures, and gives pictures x features."""
        batches = []
        for rows in torch.arange(len(self.tokens)).split(_PICTURES_AT_ONCE):
            progress(f"Running {network.name}", int(rows[0]) / len(self.tokens))
            batches.append(network.features([self.open(row) for row in rows.tolist()]))
        return torch.cat(batches)


def _correlations(first: Tensor, second: Tensor) -> Tensor:
    """Correlates each row of `first` (m x features) with each row of `second` (n x features), and gives m x n."""

    def standardised(rows: Tensor) -> Tensor:
        return normalize(rows - rows.mean(1, keepdim=True))

    return standardised(first) @ standardised(second).T


def _feature_figures(
    name: str, seen: Side, retrieved: Side, seen_features: Tensor, retrieved_features: Tensor
) -> list[Figure]:
    """Scores likeness by the correlation of one network's features, which are pictures x features for each side."""
    correlations = _correlations(retrieved_features, seen_features)[retrieved.row_of_trial]  # trials x seen pictures
    identification = score(brain_to_image(correlations, seen.row_of_trial))
    if identification is None:
        return []
    two_way = Figure(
        name=f"Two-way in {name}", estimate=identification.two_way, chance=0.5, trials=identification.trials
    )

    with_seen = correlations.gather(1, seen.row_of_trial[:, None])[:, 0]
    mean_with_others = float((correlations.sum(1) - with_seen).mean()) / (len(seen_features) - 1)
    distance = Figure(
        name=f"Correlation distance in {name}",
        estimate=estimate(1 - with_seen.double().numpy(), seen.row_of_trial.numpy()),
        chance=1 - mean_with_others,
        trials=identification.trials,
        is_percent=False,
    )
    return [two_way, distance]


def _pixel_figures(seen: Side, retrieved: Side, progress: Progress) -> list[Figure]:
    """Scores likeness pixel by pixel. Chance is the score of the same retrieved images against other seen ones."""

    @cache
    def compare(seen_row: int, retrieved_row: int) -> tuple[float, float]:
        return pixel_likeness(seen.open(seen_row), retrieved.open(retrieved_row))

    seen_count = len(seen.tokens)
    trial_count = len(seen.row_of_trial)
    pairs = zip(seen.row_of_trial.tolist(), retrieved.row_of_trial.tolist(), strict=True)
    with_seen = []
    with_other = []
    for place, (seen_row, retrieved_row) in enumerate(pairs):
        progress("Comparing pixels", place / trial_count)
        other_row = (seen_row + seen_count // 2) % seen_count
        with_seen.append(compare(seen_row, retrieved_row))
        with_other.append(compare(other_row, retrieved_row))

    figures = []
    for column, name in enumerate(_PIXEL_MEASURES):
        values = np.array(with_seen)[:, column]
        chance = np.array(with_other)[:, column].mean()
        mean = estimate(values, seen.row_of_trial.numpy())
        figures.append(Figure(name=name, estimate=mean, chance=chance, trials=trial_count, is_percent=False))
    return figures


def likeness(seen: Side, retrieved: Side, networks: Sequence[FeatureNetwork], progress: Progress) -> list[Figure]:
    """Scores how alike the two sides are: in pixels, in CLIP's class tokens, and in the features of each network."""
    stages = 1 + len(networks)
    figures = _pixel_figures(seen, retrieved, progress.part(0, 1 / stages))
    figures += _feature_figures("CLIP", seen, retrieved, seen.tokens, retrieved.tokens)
    for stage, network in enumerate(networks, 1):
        network_progress = progress.part(stage / stages, (stage + 1) / stages)
        seen_features = seen.features(network, network_progress.part(0, 0.5))
        retrieved_features = retrieved.features(network, network_progress.part(0.5, 1))
        figures += _feature_figures(network.name, seen, retrieved, seen_features, retrieved_features)
    return figures
