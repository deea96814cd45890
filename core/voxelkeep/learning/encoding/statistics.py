"""What the encoding model is fitted from: sufficient statistics of the betas, and a compressed design matrix.

Once a session has been added to `SufficientStatistics`, it is not needed again. `ReducedFeatures` has the images'
features after PCA, and `PseudoTrials` compresses both sides to a bounded number of rows.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from voxelkeep.learning.algebra import add_to_rows, evenly_spaced, fit_components, in_blocks, inner_products
from voxelkeep.learning.data import Trials

_SAMPLED_BETAS = 64_000_000
_MIN_SAMPLED_TRIALS = 512
_MAX_SAMPLED_TRIALS = 8192
_REPEATS_KEPT_TOGETHER = 3
_PRIME = 65_521
_MULTIPLIER = 40_503  # near the prime over the golden ratio, which spreads consecutive keys evenly
CHANNELS_AT_A_PLACE = 256
_COLUMNS_AT_ONCE = 1024
_MAX_ROWS_FOR_CHANNELS = 16_384  # of images x tokens
_MAX_CHANNELS_FOR_COVARIANCE = 1280


def sample_size(voxels: int) -> int:
    """Computes how many single trials are kept at most."""
    return min(max(_SAMPLED_BETAS // voxels, _MIN_SAMPLED_TRIALS), _MAX_SAMPLED_TRIALS)


def _earlier_repeats(images: Tensor) -> Tensor:
    """Counts, for each trial, the trials before it that showed the same image."""
    in_order, order = images.sort(stable=True)
    repeats = torch.empty_like(images)
    repeats[order] = torch.arange(len(images)) - torch.searchsorted(in_order, in_order)
    return repeats


class SufficientStatistics:
    """Each image's mean betas and number of trials, which are sufficient for the regression, and a sample of trials.

    The single trials are used to estimate the noise and to cross-validate. The images' keys decide which trials are
    kept, so the sample does not depend on how the trials were divided into sessions.
    """

    def __init__(self, voxels: int, device: torch.device) -> None:
        self.counts = torch.zeros(0, dtype=torch.int64)  # for each row of the features
        self.means = torch.zeros(0, voxels, dtype=torch.float16, device=device)  # rows x voxels
        self._sample = Trials(self.means.clone(), self.counts.clone())
        self._priorities = torch.zeros(0, dtype=torch.float64)  # of the sampled trials. The lowest are kept

    @property
    def voxels(self) -> int:
        return self.means.shape[1]

    def add(self, trials: Trials, keys: Tensor) -> None:
        """Adds z-scored trials. `keys` has a number for each row of the features, and may grow between calls."""
        if new_rows := len(keys) - len(self.counts):
            self.counts = pad(self.counts, (0, new_rows))
            self.means = pad(self.means, (0, 0, 0, new_rows))
        trials = Trials(trials.betas.to(self.means.device), trials.images)
        self._add_to_sample(trials, keys)

        images, image_of_trial, added = trials.images.unique(return_inverse=True, return_counts=True)
        sums = self.means[images].float().mul_(self.counts[images, None].to(self.means.device))
        add_to_rows(sums, image_of_trial, trials.betas)
        self.counts[images] += added
        self.means[images] = sums.div_(self.counts[images, None].to(sums.device)).half()

    def _add_to_sample(self, trials: Trials, keys: Tensor) -> None:
        """Keeps an image's first repeats together, and prefers a new image to further repeats."""
        repeats = self.counts[trials.images] + _earlier_repeats(trials.images)
        draws = (keys[trials.images] % _PRIME * _MULTIPLIER % _PRIME).double() / _PRIME
        priorities = repeats // _REPEATS_KEPT_TOGETHER + draws + 1e-9 * repeats

        if room := min(len(trials), sample_size(self.voxels) - len(self._sample)):
            self._sample = Trials.join([self._sample, trials[:room]])
            self._priorities = torch.cat([self._priorities, priorities[:room]])
        # The remaining trials replace held ones of a worse priority in place, so that a full sample is not copied.
        offered, rows = priorities[room:].sort(stable=True)
        held, slots = self._priorities.sort(descending=True, stable=True)
        pairs = min(len(offered), len(held))
        swaps = int((offered[:pairs] < held[:pairs]).sum())
        slots, rows = slots[:swaps], room + rows[:swaps]
        self._sample.betas[slots] = trials.betas[rows]
        self._sample.images[slots] = trials.images[rows]
        self._priorities[slots] = priorities[rows]

    def sampled_trials(self, is_wanted: Tensor, limit: int | None = None) -> Trials:
        """Returns up to `limit` sampled trials of the images that `is_wanted` marks, in a fixed order."""
        order = self._priorities.argsort(stable=True)
        return self._sample[order[is_wanted[self._sample.images[order]]][:limit]]


def _channel_basis(features: Tensor, images: Tensor, count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Finds the mean (tokens x channels), and the leading principal components of the channels (channels x count)."""
    _, tokens, channels = features.shape
    if channels > _MAX_CHANNELS_FOR_COVARIANCE and tokens == 1:
        components = fit_components(features, images, count, device)
        return components.mean[None], components.basis
    sample = features[evenly_spaced(images, _MAX_ROWS_FOR_CHANNELS // tokens)].to(device).float()
    mean = sample.mean(0)
    rows = sample.sub_(mean).flatten(0, 1)
    return mean, torch.linalg.eigh((rows.T @ rows).double()).eigenvectors[:, -count:].float()


@dataclass(frozen=True)
class ReducedFeatures:
    """The features of the images that were shown, on principal components of the channels that all tokens share."""

    images: Tensor  # their rows in the features as they were given, in ascending order
    mean: Tensor  # tokens x channels
    basis: Tensor  # channels x reduced channels, orthonormal
    values: Tensor  # images x tokens x reduced channels, in the precision of the features
    components: Tensor  # images x the leading principal components of `values`, over all tokens at once

    @staticmethod
    def of(features: Tensor, images: Tensor, components: int, device: torch.device) -> "ReducedFeatures":
        """Reduces the rows `images` of `features` (rows x tokens x channels). It does not depend on the betas."""
        _, tokens, channels = features.shape
        mean, basis = _channel_basis(features, images, CHANNELS_AT_A_PLACE if tokens > 1 else components, device)
        values = torch.empty(len(images), tokens, basis.shape[1], dtype=features.dtype, device=device)
        start = 0
        for block in in_blocks(features.flatten(1), device, images):
            centred = block.sub_(mean.flatten()).view(-1, channels)
            values[start : start + len(block)] = inner_products(centred, basis.T).unflatten(0, (-1, tokens))
            start += len(block)
        leading = fit_components(values, torch.arange(len(images)), components, device).reduce(values)
        return ReducedFeatures(images, mean, basis, values, leading)

    def leading(self, components: int) -> "ReducedFeatures":
        """Keeps only the largest `components`, which are the last."""
        return replace(self, components=self.components[:, -components:])

    def indices(self, images: Tensor) -> Tensor:
        """Finds the row in `values` of each of `images`, which must have been shown."""
        return torch.searchsorted(self.images, images)


def _weighted_sums(weights: Tensor, values: Tensor, rows: Tensor) -> Tensor:
    """Computes `values[rows].T @ weights`, without copying all those rows at once."""
    weights = weights.T.contiguous()
    blocks = values.split(_COLUMNS_AT_ONCE, 1)
    return torch.cat([inner_products(block[rows].T.contiguous().float(), weights) for block in blocks])


class PseudoTrials:
    """The trials of some images, compressed into a bounded number of rows that all receptive fields share.

    With F for the images' features, X for their mean betas and C for the diagonal matrix of their trial counts, the
    pseudo-trials are R = Q'√C F and Y = Q'√C X. The columns of Q are orthonormal, so white noise stays white, and a
    regression on (R, Y) is a regression on the part of the data that Q spans.

    Q spans the images' leading principal components, so nothing is lost unless there are more images than components.
    It is orthogonal to the constant, which gives every voxel an intercept.
    """

    def __init__(self, statistics: SufficientStatistics, features: ReducedFeatures, images: Tensor) -> None:
        device = features.values.device
        indices = features.indices(images)
        self.images = images  # rows of the features, in ascending order
        self.counts = statistics.counts[images].float().to(device)
        self.trials = int(statistics.counts[images].sum())

        roots = self.counts.sqrt()[:, None]
        spanned = torch.cat([roots, roots * features.components[indices]], 1)
        self.projection: Tensor = torch.linalg.qr(spanned).Q[:, 1:]  # Q, images x pseudo-trials
        # The last column gives the mean over the trials.
        weights = torch.cat([roots * self.projection, self.counts[:, None] / max(1, self.trials)], 1)

        design = _weighted_sums(weights, features.values.flatten(1), indices).unflatten(0, features.values.shape[1:])
        self.design = design[:, :, :-1].mT.contiguous()  # R, tokens x pseudo-trials x channels
        self.mean_features = design[:, :, -1].clone()  # tokens x channels

        responses = _weighted_sums(weights, statistics.means, images)
        self.responses = responses[:, :-1].contiguous()  # Y', voxels x pseudo-trials
        self.mean_responses = responses[:, -1].clone()
        self.squares = self._sum_of_squares(statistics.means)  # of the centred √C X, for each voxel

    def _sum_of_squares(self, means: Tensor) -> Tensor:
        squares = torch.zeros_like(self.mean_responses)
        start = 0
        for block in in_blocks(means, squares.device, self.images):
            squares += self.counts[start : start + len(block)] @ block.sub_(self.mean_responses).square_()
            start += len(block)
        return squares
