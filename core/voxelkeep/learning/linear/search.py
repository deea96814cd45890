"""Chooses the linear decoder's settings by cross-validation over all the images that are not test images.

Each fold's voxel weights, noise and axes are fitted without it. Leaving images out of the regression alone would
be cheaper, but the rest would have seen them, and pure noise would score above chance.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from voxelkeep.learning.linear.encoding import Axes, Encoding, FitSettings
from voxelkeep.learning.linear.features import Features
from voxelkeep.learning.linear.noise import Noise
from voxelkeep.learning.linear.sample import Sample
from voxelkeep.progress import Progress
from voxelkeep.recipes import LinearRecipe
from voxelkeep.scoring.accuracy import Ranks, rank_gain
from voxelkeep.scoring.ranking import brain_to_image

_PLENTY_OF_TRIALS = 750
_SLOW_BETAS = 10_000_000
_FEWEST_AXES = 8
_LOWEST_WHITENING = 1e-3
FIRST_BORROWING = 0.6
_MORE_BORROWING = (0.85, 0.95)
_LESS_BORROWING = (0.3, 0.1)
_GAIN_WORTH_BORROWING = 0.02  # in mean log rank, which is about half a point of top-1
# A setting moves only if the gain exceeds this many standard errors, so that little data keeps the first guess.
_EVIDENCE_TO_MOVE = 0.5


class _Whitening(NamedTuple):
    """What a fold keeps of one floor under the noise."""

    metric: Tensor  # features x features
    held_out: Tensor  # its trials x features


class Fold:
    """The sample's trials of one fold's images, and the model of all the other trials."""

    def __init__(
        self, encoding: Encoding, noise: Noise, features: Features, sample: Sample, is_held_out: Tensor, width: int
    ) -> None:
        """`is_held_out` marks the sample's trials, and `width` is the most axes that may be chosen."""
        self.encoding = encoding
        self.noise = noise
        self._width = width
        self.betas = sample.betas[is_held_out]
        self._images, self._shown = sample.images[sample.shown[is_held_out]].unique(return_inverse=True)
        self._features = features.values[self._images]
        self._whitenings: dict[float, _Whitening] = {}
        self._axes: dict[FitSettings, Axes] = {}

    def _whitening(self, floor: float) -> _Whitening:
        if floor not in self._whitenings:
            whitened = self.encoding.whitened(self.noise, floor)
            self._whitenings[floor] = _Whitening(whitened.metric, self.betas.float() @ whitened.cross.T)
        return self._whitenings[floor]

    def _cut_axes(self, settings: FitSettings) -> Axes:
        uncut = replace(settings, axes=self._width, trust=1.0)
        if uncut not in self._axes:
            self._axes[uncut] = self.encoding.axes(self._whitening(settings.whitening).metric, uncut, self._width)
        return self._axes[uncut].cut(settings, self._width)

    def _vectors(self, settings: FitSettings) -> tuple[Tensor, Tensor]:
        """Gives the held-out trials x axes, and their images x axes."""
        axes = self._cut_axes(settings)
        return self._whitening(settings.whitening).held_out @ axes.brain, self._features @ axes.image

    def ranks(self, settings: FitSettings) -> Ranks:
        """Ranks each held-out trial's image among the fold's."""
        trials, images = self._vectors(settings)
        ranks = brain_to_image(trials @ images.T - images.square().sum(1) / 2, self._shown)
        return replace(ranks, image=self._images[self._shown].cpu().numpy())

    def errors(self, settings: FitSettings) -> Tensor:
        """Gives each held-out trial minus its prediction, as trials x axes."""
        trials, images = self._vectors(settings)
        return trials - images[self._shown]


def _enough_of(folds: Sequence[Fold]) -> Sequence[Fold]:
    """Picks the folds that settings are judged on. That is all of them, unless fewer hold plenty and each is slow."""
    for count in range(1, len(folds)):
        trials = sum(len(fold.betas) for fold in folds[:count])
        voxels = folds[0].betas.shape[1]
        if trials >= _PLENTY_OF_TRIALS and trials * voxels >= _SLOW_BETAS:
            return folds[:count]
    return folds


class Search:
    """Moves one setting at a time, for as long as that gives held-out trials clearly better ranks."""

    def __init__(self, folds: Sequence[Fold], start: FitSettings, progress: Progress) -> None:
        self.folds = folds
        self._judging_folds = _enough_of(folds)
        self.best = start
        self._best_ranks = self._ranks(start)
        self._progress = progress
        self._tried = 0

    def _ranks(self, settings: FitSettings) -> Ranks:
        return Ranks.join([fold.ranks(settings) for fold in self._judging_folds])

    def _walk(self, name: str, values: Sequence[float]) -> bool:
        """Tries `values` of a setting in turn, until one is no better. Says whether the setting moved."""
        before = self.best
        for value in values:
            self._progress("choosing settings", self._tried / (self._tried + 5))
            self._tried += 1
            settings = replace(self.best, **{name: value})  # type: ignore[arg-type]
            ranks = self._ranks(settings)
            if not rank_gain(self._best_ranks, ranks).is_clear(_EVIDENCE_TO_MOVE):
                break
            self.best = settings
            self._best_ranks = ranks
        return self.best != before

    def _walk_both_ways(self, name: str, factor: float, lowest: float = 0.0) -> None:
        """Divides a setting by `factor` again and again or, if the first time is no better, multiplies it."""
        start = getattr(self.best, name)
        lower = [start / factor**step for step in range(1, 7)]
        if not self._walk(name, [value for value in lower if value >= lowest]):
            self._walk(name, [start * factor**step for step in range(1, 7)])

    def choose(self, recipe: LinearRecipe) -> None:
        """Chooses the settings that the recipe leaves open."""
        if recipe.whitening is None:
            self._walk_both_ways("whitening", factor=3, lowest=_LOWEST_WHITENING)
        if self.best.borrowing and not self._walk("borrowing", _MORE_BORROWING):
            self._walk("borrowing", _LESS_BORROWING)
        halved_axes = [self.best.axes >> step for step in range(1, 9)]
        self._walk("axes", [axes for axes in halved_axes if axes >= _FEWEST_AXES])
        if recipe.penalty is None:
            self._walk_both_ways("penalty", factor=2)
        if recipe.trust is None:
            self._walk_both_ways("trust", factor=1.4)

    def may_gain_by_borrowing(self) -> bool:
        """Says whether a gain that is worth having lies within one standard error of what the donors' features give.

        So a newcomer, whose few trials cannot show much, borrows unless it is seen to be of no use.
        """
        gain = rank_gain(self._best_ranks, self._ranks(replace(self.best, borrowing=FIRST_BORROWING)))
        return gain.mean + gain.standard_error > _GAIN_WORTH_BORROWING

    def gain(self) -> float:
        """Gives the factor on both vectors that makes the errors of new trials have unit variance on each axis."""
        errors = torch.cat([fold.errors(self.best) for fold in self._judging_folds])
        errors = errors[errors != 0]  # Padding, and folds without a model, tell nothing.
        return float(errors.square().mean().rsqrt()) if len(errors) else 1.0
