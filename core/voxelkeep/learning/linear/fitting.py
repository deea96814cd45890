"""Fits the linear decoder. Every step fits it anew on all the sessions, so it cannot forget."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

import torch
from torch import Tensor

from voxelkeep.learning.algebra import BLOCK_ROWS, evenly_spaced
from voxelkeep.learning.decoders import LinearDecoder
from voxelkeep.learning.left_out import OwnShares
from voxelkeep.learning.linear.assembling import Fit, own_shares, signal_shares
from voxelkeep.learning.linear.encoding import Encoding, FitSettings
from voxelkeep.learning.linear.features import MOST_BORROWED, Features, own_features, with_loans
from voxelkeep.learning.linear.group_weights import weigh_groups
from voxelkeep.learning.linear.noise import Noise
from voxelkeep.learning.linear.sample import Sample, draw_sample, sample_rows
from voxelkeep.learning.linear.search import FIRST_BORROWING, Fold, Search
from voxelkeep.learning.linear.sums import sum_trials
from voxelkeep.learning.loans import Loan
from voxelkeep.learning.step import Learned, Step
from voxelkeep.learning.trials import FOLDS, VALIDATION_FOLD, Lesson
from voxelkeep.progress import SILENT, Progress
from voxelkeep.recipes import LinearRecipe, Recipe

# Of F'X, which is held once for each fold. With very many voxels, fewer components are kept.
_MOST_SUMS = 36_000_000
# A fold only judges, so its noise is modelled on fewer trials where they are slow: the more of these two limits.
_FOLD_NOISE_TRIALS = 768
_FOLD_NOISE_BETAS = 10_000_000
_LENT_AXES = 64
_SMALLEST_SOLVABLE = 1e-4  # of the penalty, and of the floor under the noise


class _Fitter:
    """A lesson's regressions on some features: over all its trials, and over all but each fold's."""

    def __init__(
        self, lesson: Lesson, recipe: LinearRecipe, sample: Sample, features: Features, progress: Progress
    ) -> None:
        self._lesson = lesson
        self._sample = sample
        self._features = features
        self._width = min(recipe.axes, lesson.voxels)
        self._fold_of_trial = lesson.folds.to(sample.images.device)[sample.images[sample.shown]]

        total, without_folds = sum_trials(lesson, features.values, progress)
        self._whole = Encoding(total, features)
        self._without_folds = [Encoding(sums, features) for sums in without_folds]

    def model_noise(self, settings: FitSettings, progress: Progress) -> list[Noise]:
        """Models the noise without each fold."""
        most_trials = max(_FOLD_NOISE_TRIALS, _FOLD_NOISE_BETAS // self._lesson.voxels)
        noises = []
        for fold, encoding in enumerate(self._without_folds):
            progress("modelling the noise", fold / FOLDS)
            others = (self._fold_of_trial != fold).nonzero()[:, 0]
            noises.append(encoding.noise(self._sample, evenly_spaced(others, most_trials), settings))
        return noises

    def search(self, noises: Sequence[Noise], start: FitSettings, progress: Progress) -> Search:
        """Prepares a search for settings, with each fold's model of the noise."""
        folds = []
        for fold, (encoding, noise) in enumerate(zip(self._without_folds, noises, strict=True)):
            folds.append(Fold(encoding, noise, self._features, self._sample, self._fold_of_trial == fold, self._width))
        return Search(folds, start, progress)

    def finish(self, search: Search, noise_settings: FitSettings) -> Learned:
        """Fits every trial under the settings that a search chose, and turns its folds into decoders."""
        features = self._features
        gain = search.gain()
        noise = self._whole.noise(self._sample, torch.arange(len(self._sample.shown)), noise_settings)
        whole = Fit.of(self._whole, noise, search.best, self._width, gain)
        r2 = signal_shares(whole, self._lesson, features)

        fold_fits = []
        for fold in search.folds:
            fit = Fit.of(fold.encoding, fold.noise, search.best, self._width, gain)
            fold_fits.append(fit.turned_to(whole, features.values[self._sample.images]))
        folds = [fit.decoder(features, r2) for fit in fold_fits]

        decoder = whole.decoder(features, r2)
        decoder.own_shares = own_shares(whole, self._lesson, features)
        decoder.unvalidated = folds[VALIDATION_FOLD]
        unvalidated = fold_fits[VALIDATION_FOLD]
        return Learned(
            decoder,
            chosen=asdict(search.best) | {"components": features.own},
            folds=folds,
            patterns=unvalidated.encoding.patterns(unvalidated.feature_weights),
        )


def _first_guess(lesson: Lesson, recipe: LinearRecipe, sample: Sample, penalty: float) -> FitSettings:
    """Gives the settings that the search starts from. The fewer trials to a voxel, the less the noise is known."""
    return FitSettings(
        penalty=max(recipe.penalty or penalty, _SMALLEST_SOLVABLE),
        whitening=max(recipe.whitening or 2 * lesson.voxels / len(sample.shown), _SMALLEST_SOLVABLE),
        axes=min(recipe.axes, lesson.voxels),
        trust=recipe.trust or 1.0,
    )


def _loan_of(decoder: LinearDecoder) -> Loan:
    assert decoder.own_shares
    shares = OwnShares(decoder.own_shares.keys.clone(), decoder.own_shares.shares[:, :_LENT_AXES].clone())
    return Loan(decoder.target_weights[:, :_LENT_AXES].clone(), shares)


def fit_linear(
    lesson: Lesson,
    recipe: LinearRecipe,
    device: torch.device,
    loans: Mapping[int, Loan] | None = None,
    progress: Progress = SILENT,
) -> Learned:
    """Fits the linear decoder on a lesson's training and validation trials. `loans` are by their donors' ids.

    The subject's own data come first. That fit is what they lend, and it stands if borrowing is of no use.
    """
    own_progress = progress.part(0, 0.7 if loans else 1)
    own_progress("weighing the target's groups", 0)
    sample = draw_sample(lesson, device)
    weights = weigh_groups(lesson, sample)
    own_progress("reducing targets", 0.15)
    features = own_features(lesson, weights.scales, count=min(recipe.components, _MOST_SUMS // lesson.voxels))

    fitter = _Fitter(lesson, recipe, sample, features, own_progress.part(0.3, 0.45))
    start = _first_guess(lesson, recipe, sample, weights.penalty)
    noises = fitter.model_noise(start, own_progress.part(0.45, 0.65))
    search = fitter.search(noises, start, own_progress.part(0.65, 0.85))
    search.choose(recipe)
    own_progress("putting the decoder together", 0.85)
    learned = fitter.finish(search, start)
    assert isinstance(learned.decoder, LinearDecoder)
    loan = _loan_of(learned.decoder)

    if loans:
        own_best = search.best
        del fitter, search  # Their sums are large.
        features = with_loans(features, lesson, list(loans.values()))
        fitter = _Fitter(lesson, recipe, sample, features, progress.part(0.7, 0.8))
        search = fitter.search(noises, own_best, progress.part(0.8, 0.85))
        if search.may_gain_by_borrowing():  # Better predictions give better voxel weights too.
            start = replace(start, borrowing=FIRST_BORROWING)
            search = fitter.search(fitter.model_noise(start, progress.part(0.85, 0.9)), start, progress.part(0.9, 1))
            search.choose(recipe)
            learned = replace(fitter.finish(search, start), donors=list(loans))

    learned.decoder.loan = loan
    if len(lesson.groups) > 1:
        learned.chosen.update(weights.shares)
    return learned


def bytes_to_fit(lesson: Lesson, recipe: LinearRecipe, has_loans: bool) -> int:
    """Estimates, from above, how much a fit holds on its device at once."""
    voxels = lesson.voxels
    target_size = lesson.targets[0].numel()
    images = len(lesson.shown.unique())
    rows = min(len(lesson.shown), sample_rows(voxels))
    features = min(recipe.components, _MOST_SUMS // voxels, images, target_size) + (MOST_BORROWED if has_loans else 0)
    axes = min(recipe.axes, voxels)

    reducing = (2 * min(images, rows) + 2 * features + BLOCK_ROWS) * target_size + 24 * min(images, rows) ** 2
    sums = (3 * FOLDS + 6) * features * (voxels + 4 * features)
    noise = (5 * rows + 12 * axes) * voxels + rows * rows
    decoders = 2 * (FOLDS + 2) * axes * (voxels + target_size) * (2 if has_loans else 1)
    return 4 * (reducing + sums + noise + decoders + 4 * len(lesson.targets) * features)


def learn(step: Step, progress: Progress) -> Learned:
    """Fits the linear decoder on all of the step's sessions."""
    assert isinstance(step.recipe, LinearRecipe)
    needed = bytes_to_fit(step.lesson, step.recipe, has_loans=bool(step.loans))
    if step.device.for_algebra.type != "cpu" and needed > step.device.room:
        raise step.device.too_small_for(needed)
    return fit_linear(step.lesson, step.recipe, step.device.for_algebra, step.loans, progress)


def restore(recipe: Recipe, weights: dict[str, Tensor], voxels: int, target_shape: tuple[int, int]) -> LinearDecoder:
    """Builds a linear decoder from its `state_dict`."""
    return LinearDecoder.from_weights(weights)
