"""Fits the encoding model from its sufficient statistics, and chooses its hyperparameters by cross-validation.

The statistics treat every session alike, so the model cannot forget. The folds are sets of images, and each fold's
fields, tuning, voxel weights, noise and axes are all fitted without it. Leaving images out of the regression alone
would be cheaper, but the other parts would have seen them, and pure noise would score above chance.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

import torch
from torch import Tensor

from voxelkeep.learning.algebra import BLOCK_ROWS, evenly_spaced, inner_products
from voxelkeep.learning.calibration import Calibration, HeldOutScores, repeat_correlation
from voxelkeep.learning.data import FOLDS, VALIDATION_FOLD, ImageFeatures
from voxelkeep.learning.decoders import LeaveOneOutCorrection, Tuning, VoxelModel
from voxelkeep.learning.encoding.receptive_fields import Windows
from voxelkeep.learning.encoding.regression import Hyperparameters, Readout, RidgeFit, VoxelRegression
from voxelkeep.learning.encoding.statistics import (
    CHANNELS_AT_A_PLACE,
    ReducedFeatures,
    SufficientStatistics,
    sample_size,
)
from voxelkeep.learning.estimator import FitResult
from voxelkeep.learning.recipes import LinearRecipe
from voxelkeep.metrics.ranking import brain_to_image
from voxelkeep.metrics.retrieval import RankGain, Ranks, rank_gain
from voxelkeep.progress import Progress

_MIN_AXES = 8
_MIN_WHITENING = 1e-3
_TUNING = 0.6
_PENALTY_WITH_TUNING = 1.4  # a factor, since tuning puts the prior's variance in fewer directions
_GAIN_WORTH_BORROWING = 0.01  # in mean log rank, which is about a quarter of a point of top-1
# A setting moves only if the gain exceeds this many standard errors, so that little data keeps the first guess.
_MIN_GAIN_Z = 0.5
_CALIBRATION_SPREAD = 1.0  # the SD of the prior, which is centred on the uncalibrated likelihood ratio
# Each fold holds several arrays of pseudo-trials x voxels. This limit on their size lowers the number of components.
_MAX_RESPONSES = 36_000_000
_ENOUGH_HELD_OUT_BETAS = 10_000_000  # Further folds would take long, and add little.
# A fold only validates, and its cost is cubic in the components, so it has fewer unless there are many images.
_FOLD_COMPONENTS = 384
_IMAGES_FOR_A_FOLD_COMPONENT = 10
_IMAGES_FOR_ALIGNMENT = 1024
_MIN_FIRST_WHITENING = 1e-4


class _Fold:
    """One fold of cross-validation. It scores the fold's sampled trials with the fit to all other images."""

    def __init__(self, regression: VoxelRegression, donors_tuning: Tensor | None, width: int) -> None:
        """`width` is the largest number of axes that may be chosen."""
        self.regression = regression
        self._donors_tuning = donors_tuning
        self._width = width
        self._fits: dict[tuple[float, ...], RidgeFit] = {}
        self._vectors: dict[tuple[float, ...], tuple[Tensor, Tensor]] = {}

    def fit(self, settings: Hyperparameters) -> RidgeFit:
        if settings.ridge_key not in self._fits:
            self._fits[settings.ridge_key] = self.regression.fit(settings, self._donors_tuning)
        return self._fits[settings.ridge_key]

    def keep_only(self, settings: Hyperparameters) -> None:
        """Frees the fits under other hyperparameters, which are large."""
        self._fits = {settings.ridge_key: self.fit(settings)}
        if settings.tuning:
            self.regression.free_first_fit()

    def vectors(self, settings: Hyperparameters) -> tuple[Tensor, Tensor]:
        """Returns the vectors of the held-out trials (trials x axes) and of their images (images x axes)."""
        key = (*settings.ridge_key, settings.whitening)
        if key not in self._vectors:
            fit = self.fit(settings)
            axes = self.regression.axes(fit, settings.whitening, self._width)
            self._vectors[key] = (
                inner_products(self.regression.held_out.betas.float(), axes.T),
                fit.predictions.T @ axes,
            )
        trials, images = self._vectors[key]
        return trials[:, : settings.axes], settings.trust * images[:, : settings.axes]

    def scores(self, settings: Hyperparameters) -> Tensor:
        """Computes the log-likelihood of each held-out trial under each of the fold's images, up to a constant."""
        trials, images = self.vectors(settings)
        return (trials @ images.T - images.square().sum(1) / 2).cpu()

    def readout(self, settings: Hyperparameters, gain: float) -> Readout:
        return self.regression.readout(self.fit(settings), settings, self._width, gain)

    def ranks(self, settings: Hyperparameters) -> Ranks:
        ranks = brain_to_image(self.scores(settings), self.regression.shown)
        return replace(ranks, image=self.regression.held_out.images.numpy())


class HyperparameterSearch:
    """A coordinate search. Each hyperparameter moves for as long as the mean log rank of held-out trials improves."""

    def __init__(self, folds: Sequence[_Fold], start: Hyperparameters, progress: Progress) -> None:
        self._folds = folds
        self._progress = progress
        self._tried = 0
        self.best = start
        self._best_ranks = self._ranks(start)

    def _ranks(self, settings: Hyperparameters) -> Ranks:
        self._progress("choosing hyperparameters", self._tried / (self._tried + 5))
        self._tried += 1
        return Ranks.join([fold.ranks(settings) for fold in self._folds])

    def _try(self, settings: Hyperparameters, is_lenient: bool = False) -> bool:
        """Moves to `settings` if they are better, and says whether it did."""
        ranks = self._ranks(settings)
        gain = rank_gain(self._best_ranks, ranks)
        is_better = _may_be_worth_having(gain) if is_lenient else gain.is_clear(_MIN_GAIN_Z)
        if is_better:
            self.best, self._best_ranks = settings, ranks
        for fold in self._folds:
            fold.keep_only(self.best)
        return is_better

    def _walk(self, name: str, values: Sequence[float]) -> bool:
        """Tries `values` of a setting in turn, until one is no better. Says whether the setting moved."""
        before = self.best
        for value in values:
            if not self._try(replace(self.best, **{name: value})):  # type: ignore[arg-type]
                break
        return self.best != before

    def _walk_both_ways(self, name: str, factor: float, lowest: float = 0.0) -> None:
        """Divides a setting by `factor` repeatedly or, if the first division does not help, multiplies it."""
        start = getattr(self.best, name)
        lower = [start / factor**step for step in range(1, 7)]
        if not self._walk(name, [value for value in lower if value >= lowest]):
            self._walk(name, [start * factor**step for step in range(1, 7)])

    def choose(self, recipe: LinearRecipe, donors_share: float) -> None:
        """Chooses the settings that the recipe leaves open. `donors_share` is the donors' share of the tuning."""
        if recipe.whitening is None:
            self._walk_both_ways("whitening", factor=3, lowest=_MIN_WHITENING)
        self._walk("fields", [0.5, 0.0])
        tuned = replace(self.best, tuning=_TUNING, penalty=recipe.penalty or _PENALTY_WITH_TUNING * self.best.penalty)
        self._try(tuned)
        if donors_share:
            self._try(replace(tuned, borrowing=donors_share), is_lenient=True)
        if recipe.penalty is None:
            self._walk_both_ways("penalty", factor=2)
        halved_axes = [self.best.axes >> step for step in range(1, 9)]
        self._walk("axes", [axes for axes in halved_axes if axes >= _MIN_AXES])
        if recipe.trust is None:
            self._walk_both_ways("trust", factor=1.4)

    def _errors(self) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the held-out trials' errors and predictions, each as trials x axes, and their images."""
        errors, predictions = [], []
        for fold in self._folds:
            trials, images = fold.vectors(self.best)
            predictions.append(images[fold.regression.shown].cpu())
            errors.append(trials.cpu() - predictions[-1])
        shown = torch.cat([fold.regression.held_out.images for fold in self._folds])
        return torch.cat(errors), torch.cat(predictions), shown

    def gain(self) -> float:
        """Computes the factor on both vectors that gives the errors of held-out trials unit variance."""
        errors, _, _ = self._errors()
        errors = errors[errors != 0]  # Zeros come from padding, or from folds without a model.
        return float(errors.square().mean().rsqrt()) if len(errors) else 1.0

    def readouts(self, gain: float) -> list[Readout]:
        """Computes each fold's read-out under the best hyperparameters."""
        return [fold.readout(self.best, gain) for fold in self._folds]

    def calibration(self, gain: float) -> Calibration:
        """Calibrates the scores of vectors that were multiplied by `gain`."""
        held_out = []
        for fold in self._folds:
            embeddings = gain * fold.vectors(self.best)[0].cpu()
            held_out.append(HeldOutScores(gain**2 * fold.scores(self.best), fold.regression.shown, embeddings))
        errors, predictions, shown = self._errors()
        # An axis counts as much as the predictions differ on it.
        correlation = repeat_correlation(errors * predictions.norm(dim=0), shown)
        return Calibration.flat(1.0).refitted(held_out, _CALIBRATION_SPREAD, correlation)


def _may_be_worth_having(gain: RankGain) -> bool:
    """Decides whether to borrow. A new subject's few trials prove little, so only a clear lack of gain says no."""
    return gain.mean + gain.standard_error > _GAIN_WORTH_BORROWING


def _components(recipe: LinearRecipe, voxels: int) -> int:
    return min(recipe.components, _MAX_RESPONSES // voxels)


def _fit_folds(
    statistics: SufficientStatistics, features: ReducedFeatures, folds: Tensor, penalty: float, progress: Progress
) -> list[VoxelRegression]:
    """Fits the model without each fold in turn, until enough trials are held out. `folds` has each image's."""
    features = features.leading(max(_FOLD_COMPONENTS, len(features.images) // _IMAGES_FOR_A_FOLD_COMPONENT))
    regressions: list[VoxelRegression] = []
    for fold in progress.track(range(FOLDS), "fitting receptive fields"):
        regressions.append(VoxelRegression(statistics, features, folds != fold, penalty))
        if sum(regression.held_out.betas.numel() for regression in regressions) >= _ENOUGH_HELD_OUT_BETAS:
            break
    return regressions


def _pooled_tuning(donors: Sequence[Tuning], features: ReducedFeatures) -> tuple[Tensor | None, float]:
    """Averages the donors' tuning on the subject's reduced channels, and returns it with the donors' share.

    Each participant is weighted by the number of images that they were fitted on.
    """
    if not donors:
        return None, 0.0
    roots = [features.basis.T @ donor.root.to(features.basis) * float(donor.images) ** 0.5 for donor in donors]
    joined = torch.cat(roots, 1)
    tuning = joined @ joined.T
    images = sum(int(donor.images) for donor in donors)
    return tuning / tuning.trace().clamp(min=1e-30), images / (images + len(features.images))


def _transferable_tuning(regression: VoxelRegression, features: ReducedFeatures) -> Tuning:
    variances, directions = torch.linalg.eigh(regression.tuning)
    root = features.basis @ (directions * variances.clamp(min=0).sqrt())
    return Tuning(root.half(), torch.tensor(len(features.images)))


def _full_fit_factor(statistics: SufficientStatistics) -> float:
    """Computes the factor on the folds' inverse temperature that suits the whole fit, which has more trials.

    Estimation error falls with the square root of the trials, and matters as far as the voxels outnumber the trials.
    """
    share_from_estimation = statistics.voxels / (statistics.voxels + int(statistics.counts.sum()))
    return float((FOLDS / (FOLDS - 1)) ** (share_from_estimation / 2))


def fit_encoding_model(
    statistics: SufficientStatistics,
    stimuli: ImageFeatures,
    recipe: LinearRecipe,
    donors: Mapping[int, Tuning],
    progress: Progress,
) -> FitResult:
    """Fits the encoding model on every image of `statistics`. `donors` has other participants' tuning, by their ids."""
    reducing, fitting, fitting_folds, choosing, assembling = progress.split(3, 3, 6, 5, 3)
    reducing("reducing the image features")
    images = statistics.counts.nonzero()[:, 0]
    components = _components(recipe, statistics.voxels)
    features = ReducedFeatures.of(stimuli.by_token, images, components, statistics.means.device)
    fitting("fitting receptive fields")
    whole = VoxelRegression(statistics, features, statistics.counts > 0, recipe.penalty)
    whole.free_first_fit()
    regressions = _fit_folds(statistics, features, stimuli.folds, whole.first_penalty, fitting_folds)

    width = min(recipe.axes, statistics.voxels)
    donors_tuning, donors_share = _pooled_tuning(list(donors.values()), features)
    # The fewer trials there are to a voxel, the less the noise is known.
    whitening = recipe.whitening or 2 * statistics.voxels / whole.noise.trials
    start = Hyperparameters(whole.first_penalty, max(whitening, _MIN_FIRST_WHITENING), width, recipe.trust or 1.0)
    search = HyperparameterSearch([_Fold(each, donors_tuning, width) for each in regressions], start, choosing)
    search.choose(recipe, donors_share)

    assembling("assembling the decoder")
    settings, gain = search.best, search.gain()
    calibration = search.calibration(gain)
    fold_readouts = search.readouts(gain)
    del search, regressions  # They are the largest things in memory.
    fit = whole.fit(settings, donors_tuning)
    readout = whole.readout(fit, settings, width, gain)
    some_features = features.values[evenly_spaced(torch.arange(len(images)), _IMAGES_FOR_ALIGNMENT)].float()
    fold_readouts = [each.aligned_with(readout, some_features) for each in fold_readouts]
    fold_decoders = [each.decoder(features) for each in fold_readouts]

    decoder = readout.decoder(features)
    corrections = whole.leave_one_out_corrections(fit, settings.trust * readout.voxel_weights)
    decoder.own_shares = LeaveOneOutCorrection.of_images(stimuli.keys[images], corrections)
    decoder.unvalidated = fold_decoders[VALIDATION_FOLD]
    decoder.calibration = calibration.scaled(_full_fit_factor(statistics))
    decoder.tuning = _transferable_tuning(whole, features)
    decoder.voxel_model = VoxelModel(readout.patterns.half(), whole.fields() if stimuli.has_places else None)
    return FitResult(
        decoder,
        chosen=asdict(settings) | {"components": features.components.shape[1]},
        donors=list(donors) if settings.borrowing else [],
        folds=fold_decoders,
        patterns=fold_readouts[VALIDATION_FOLD].patterns,
    )


def bytes_to_fit(stimuli: ImageFeatures, counts: Tensor, voxels: int, recipe: LinearRecipe) -> int:
    """Estimates an upper bound on the device memory that a fit needs. `counts` has each image's number of trials."""
    rows, tokens, channels = stimuli.by_token.shape
    images, trials = int(counts.count_nonzero()), int(counts.sum())
    components = min(_components(recipe, voxels), images)
    reduced = min(channels, CHANNELS_AT_A_PLACE) if tokens > 1 else min(channels, recipe.components)
    windows, _, sources = Windows.over(tokens, torch.device("cpu")).terms.shape
    sample = min(trials, sample_size(voxels))
    held_out = sample // FOLDS
    axes = min(recipe.axes, voxels)
    regressions = 1 + min(FOLDS, 1 + _ENOUGH_HELD_OUT_BETAS // max(1, held_out * voxels))

    statistics = (rows + 2 * sample) * voxels // 2  # They are float16.
    features = (2 * images + components) * tokens * reduced + (images + BLOCK_ROWS) * tokens * channels
    # A regression has up to three priors and three fits at once.
    kernels = components * (sources * reduced + windows * components)
    a_fit = (components + held_out) * voxels + windows * (components**2 + 3 * voxels)
    a_regression = 3 * (kernels + a_fit) + components * (voxels + tokens * reduced) + 128 * voxels
    working = (sources + windows) * components * (components + min(voxels, 512)) + (sample + 4 * BLOCK_ROWS) * voxels
    decoders = 3 * axes * (voxels + tokens * channels)
    return 4 * (statistics + features + working + regressions * (a_regression + decoders))
