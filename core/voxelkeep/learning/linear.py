"""Fits the linear decoder. It depends on the sessions only through sums, so it cannot forget."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from voxelkeep.errors import VoxelkeepError
from voxelkeep.learning.components import fit_components
from voxelkeep.learning.decoders import LinearDecoder
from voxelkeep.learning.ridge import Ridge, VoxelProducts
from voxelkeep.learning.step import Learned, Step
from voxelkeep.learning.trials import Lesson
from voxelkeep.progress import SILENT, Progress
from voxelkeep.recipes import MIN_VALIDATION_TRIALS, LinearRecipe, Recipe
from voxelkeep.scoring.ranking import mean_log_rank

_PENALTIES = tuple(3.0**power for power in range(-4, 6))
_WHITENINGS = (1.0, 3.0, 10.0, 30.0)
_TRUSTS = (1.0, 0.5, 0.25)
_DEFAULT_PENALTY = 3.0**-1
# Above this size a factorisation takes seconds. The search then walks from the last penalty, and only each
# time the training trials have grown by a quarter: the best penalty hardly depends on their number.
_FULL_SEARCH_UNKNOWNS = 2048
_GROWTH = 1.25
_MOST_VALIDATION_TRIALS = 4096
_LARGEST_R2 = 0.95


@dataclass(frozen=True)
class LinearFit:
    """A fitted linear decoder, with the settings that it was fitted with."""

    decoder: LinearDecoder
    penalty: float
    whitening: float
    trust: float
    voxels_used: int


class _CanonicalAxes(NamedTuple):
    """The directions of the whitened targets that the betas predict best, the best first."""

    directions: Tensor  # components x axes
    r2: Tensor  # each axis's squared correlation, on training trials


@dataclass(frozen=True)
class _Candidate:
    """One choice of settings, with its loss on validation."""

    # A decoder between ridge's output and the reduced targets, which is cheap to try on validation.
    small_decoder: LinearDecoder
    ridge_weights: Tensor = field(repr=False)  # voxels x components
    penalty: float
    whitening: float
    trust: float
    loss: float


def _best(candidates: Sequence[_Candidate]) -> _Candidate:
    """Picks the candidate with the lowest loss, and the earliest of equals."""
    return min(candidates, key=lambda candidate: candidate.loss)


def _small_decoder(canonical: _CanonicalAxes, trust: float, axes: int) -> LinearDecoder:
    """Builds a decoder with `axes` axes, whose trials and images both have one entry for each component."""
    r2 = (trust * canonical.r2).clamp(1e-12, _LARGEST_R2)
    brain_weights = canonical.directions / (r2 * (1 - r2)).sqrt()
    image_weights = canonical.directions * (r2 / (1 - r2)).sqrt()

    # Early on there are fewer images than axes. Padding keeps a network's output size fixed.
    padding = (0, axes - len(r2))
    brain_weights = pad(brain_weights.float(), padding)
    return LinearDecoder(
        voxel_weights=brain_weights,
        target_mean=brain_weights.new_zeros(len(brain_weights)),
        target_weights=pad(image_weights.float(), padding),
        r2=pad(r2.float(), padding),
    )


def _is_search_due(lesson: Lesson, trials: int) -> bool:
    """Says whether the training trials have grown by a quarter, or the step before may have had too few to choose."""
    earlier = max(1, lesson.earlier_trials)
    # The step before had about earlier / trials of the validation trials that there are now.
    could_choose_before = len(lesson.validation) * earlier >= 2 * MIN_VALIDATION_TRIALS * trials
    if not could_choose_before:
        return True
    return int(math.log(trials, _GROWTH)) > int(math.log(earlier, _GROWTH))


class _Search:
    """Chooses the penalty, whitening and trust on validation trials, where the recipe leaves them open."""

    def __init__(self, lesson: Lesson, recipe: LinearRecipe, ridge: Ridge, reduced: Tensor, progress: Progress) -> None:
        """Prepares the search. `reduced` holds the centred targets (images x components)."""
        self._recipe = recipe
        self._ridge = ridge
        self._reduced = reduced
        self._progress = progress
        self._axes = min(recipe.axes, lesson.voxels)
        self._tried: list[_Candidate] = []  # the best candidate at each penalty so far

        stride = 1 + len(lesson.validation) // _MOST_VALIDATION_TRIALS
        self._validation = lesson.validation[::stride]
        self._can_choose = len(lesson.validation) >= MIN_VALIDATION_TRIALS

        trial_targets = reduced[torch.cat([session.images for session in lesson.sessions])]
        self._trials = len(trial_targets)
        self._is_due = _is_search_due(lesson, self._trials)
        covariance = (trial_targets.T @ trial_targets).double() / self._trials
        self._target_variances, self._target_directions = torch.linalg.eigh(covariance)

    def run(self, last_penalty: float | None) -> _Candidate:
        """Tries as many penalties as are worth their time, and gives the best candidate."""
        if self._recipe.penalty or not self._can_choose:
            self._try(self._recipe.penalty or _DEFAULT_PENALTY)
        elif self._ridge.unknowns <= _FULL_SEARCH_UNKNOWNS:
            for penalty in _PENALTIES:
                self._try(penalty)
        elif last_penalty and not self._is_due:
            self._try(last_penalty)
        else:
            self._walk_from(last_penalty or _DEFAULT_PENALTY)

        if not self._tried:
            raise VoxelkeepError("The ridge penalty is too small for these betas. Raise it, or leave it empty.")
        return _best(self._tried)

    def _walk_from(self, start: float) -> None:
        """Tries `start` and walks up from it. If the first step up is no better, it walks down."""
        self._try(start)
        steps_up = self._walk([penalty for penalty in _PENALTIES if penalty > start])
        if steps_up == 0:
            self._walk([penalty for penalty in reversed(_PENALTIES) if penalty < start])

    def _walk(self, penalties: Sequence[float]) -> int:
        """Tries penalties in turn until one is no better, and counts those before it."""
        steps = 0
        for penalty in penalties:
            is_best = self._try(penalty)
            if not is_best:
                break
            steps += 1
        return steps

    def _try(self, penalty: float) -> bool:
        """Tries a penalty, and says whether it is the best so far.

        One that cannot be solved counts as the best while no other has been solved, so that a walk goes on.
        """
        self._progress("solving", len(self._tried) / (len(self._tried) + 2))
        ridge_weights = self._ridge.solve(penalty * self._ridge.voxels_used)
        if ridge_weights is None:
            return not self._tried
        candidate = _best(list(self._candidates(penalty, ridge_weights)))
        self._tried.append(candidate)
        return candidate is _best(self._tried)

    def _candidates(self, penalty: float, ridge_weights: Tensor) -> Iterator[_Candidate]:
        """Scores each whitening and trust on validation, for one solution of ridge (voxels x components)."""
        chunks = self._validation.betas.split(512)
        predictions = torch.cat([chunk.to(ridge_weights) @ ridge_weights for chunk in chunks])  # trials x components
        images, shown = self._validation.images.to(ridge_weights.device).unique(return_inverse=True)
        explained = (self._ridge.cross.T @ ridge_weights).double() / self._trials

        # With about as many voxels as trials, or more, correlations on training trials are far too high.
        overfits = 2 * self._ridge.voxels_used > self._trials
        whitenings = self._options(self._recipe.whitening, _WHITENINGS, default=10.0 if overfits else 3.0)
        trusts = self._options(self._recipe.trust, _TRUSTS, default=0.5 if overfits else 1.0)

        for whitening in whitenings:
            canonical = self._canonical_axes(explained, whitening)
            for trust in trusts:
                decoder = _small_decoder(canonical, trust, self._axes)
                scores = decoder.brain_vectors(predictions) @ decoder.image_vectors(self._reduced[images]).T
                loss = mean_log_rank(scores, shown) if self._can_choose else 0.0
                yield _Candidate(decoder, ridge_weights, penalty=penalty, whitening=whitening, trust=trust, loss=loss)

    def _options(self, fixed: float | None, choices: tuple[float, ...], default: float) -> tuple[float, ...]:
        """Gives the values of a setting to try. `fixed` is the recipe's, if it has one."""
        if fixed:
            return (fixed,)
        return choices if self._can_choose else (default,)

    def _canonical_axes(self, explained: Tensor, whitening: float) -> _CanonicalAxes:
        """Finds the axes from `explained`, the covariance of targets and predictions (components x components)."""
        floor = whitening * self._target_variances.mean() + 1e-12
        whiten = self._target_directions / (self._target_variances.clamp(min=0) + floor).sqrt()
        r2, rotation = torch.linalg.eigh(whiten.T @ explained @ whiten)

        r2 = r2.flip(0)[: self._axes]
        directions = (whiten @ rotation).flip(1)[:, : self._axes]
        signal_mask = r2 > 1e-6 * r2[0]  # Axes that hold only rounding errors are zeroed.
        return _CanonicalAxes(directions * signal_mask, r2)


def fit_linear(
    lesson: Lesson,
    recipe: LinearRecipe,
    device: torch.device,
    products: VoxelProducts | None = None,
    last_penalty: float | None = None,
    progress: Progress = SILENT,
) -> LinearFit:
    """Fits the linear decoder on a lesson's earlier and new sessions alike.

    `products` is brought up to date in place. `last_penalty` is the one that the step before chose.
    """
    progress("reducing targets", 0)
    shown = torch.cat([session.images for session in lesson.sessions])
    components = fit_components(lesson.targets, shown, recipe.components, device)
    reduced = components.reduce(lesson.targets)  # images x components
    centre = reduced[shown].mean(0)
    reduced -= centre

    ridge = Ridge(lesson.sessions, reduced, lesson.voxels, products or VoxelProducts(), progress.part(0.1, 0.4))
    search = _Search(lesson, recipe, ridge, reduced, progress.part(0.4, 1))
    best = search.run(last_penalty)

    # With ridge and the components folded in, the small decoder takes betas and whole targets.
    decoder = LinearDecoder(
        voxel_weights=best.ridge_weights @ best.small_decoder.voxel_weights,
        target_mean=components.mean + components.basis @ centre,
        target_weights=components.basis @ best.small_decoder.target_weights,
        r2=best.small_decoder.r2,
    )
    return LinearFit(
        decoder, penalty=best.penalty, whitening=best.whitening, trust=best.trust, voxels_used=ridge.voxels_used
    )


def learn(step: Step, progress: Progress) -> Learned:
    """Fits the linear decoder on all of the step's sessions."""
    assert isinstance(step.recipe, LinearRecipe)
    products = step.products.load()
    summed_before = list(products.sessions)
    fit = fit_linear(
        step.lesson,
        step.recipe,
        device=step.device.for_algebra,
        products=products,
        last_penalty=step.last_chosen.get("penalty"),
        progress=progress,
    )
    if products.sessions != summed_before:
        step.products.save(products)

    notes = []
    if fit.voxels_used < step.lesson.voxels:
        notes.append(
            f"Voxels and trials were both too many to solve for, so the {fit.voxels_used:,} most informative "
            f"of {step.lesson.voxels:,} voxels were used, as judged on training trials."
        )
    chosen = {"penalty": fit.penalty, "whitening": fit.whitening, "trust": fit.trust}
    return Learned(fit.decoder, chosen, notes)


def restore(recipe: Recipe, weights: dict[str, Tensor], voxels: int, target_shape: tuple[int, int]) -> LinearDecoder:
    """Builds a linear decoder from its `state_dict`."""
    return LinearDecoder(**weights)
