"""Fits the linear decoder. It depends on the sessions only through sums, so it cannot forget."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

import torch
from torch import Tensor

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
    decoder: LinearDecoder
    penalty: float
    whitening: float
    trust: float
    voxels_used: int


@dataclass(frozen=True)
class _Candidate:
    """A decoder between ridge's output and the reduced targets, which is cheap to try on validation."""

    small: LinearDecoder
    ridge_weights: Tensor = field(repr=False)
    penalty: float
    whitening: float
    trust: float
    loss: float


def _loss(candidate: _Candidate) -> float:
    return candidate.loss


class _Search:
    def __init__(self, lesson: Lesson, recipe: LinearRecipe, ridge: Ridge, reduced: Tensor) -> None:
        self.recipe, self.ridge, self.reduced = recipe, ridge, reduced
        self.validation = lesson.validation[:: 1 + len(lesson.validation) // _MOST_VALIDATION_TRIALS]
        self.can_choose = len(lesson.validation) >= MIN_VALIDATION_TRIALS
        self.axes = min(recipe.axes, lesson.voxels)
        shown = reduced[torch.cat([session.images for session in lesson.sessions])]
        self.trials = len(shown)
        earlier = max(1, sum(map(len, lesson.earlier)))
        could_choose = len(lesson.validation) * earlier >= 2 * MIN_VALIDATION_TRIALS * self.trials
        self.has_grown = not could_choose or int(math.log(self.trials, _GROWTH)) > int(math.log(earlier, _GROWTH))
        self.variances, self.directions = torch.linalg.eigh((shown.T @ shown).double() / self.trials)

    def options(self, fixed: float | None, choices: tuple[float, ...], default: float) -> tuple[float, ...]:
        return choices if self.can_choose and not fixed else (fixed or default,)

    def best_at(self, penalty: float) -> _Candidate | None:
        weights = self.ridge.solve(penalty * self.ridge.voxels_used)
        if weights is None:
            return None
        predictions = torch.cat([chunk.to(weights) @ weights for chunk in self.validation.betas.split(512)])
        images, shown = self.validation.images.to(weights.device).unique(return_inverse=True)
        candidates = []
        for whitening, trust, small in self._decoders(weights):
            scores = small.brain_vectors(predictions) @ small.image_vectors(self.reduced[images]).T
            loss = mean_log_rank(scores, shown) if self.can_choose else 0.0
            candidates.append(_Candidate(small, weights, penalty, whitening, trust, loss))
        return min(candidates, key=_loss)

    def _decoders(self, weights: Tensor) -> Iterator[tuple[float, float, LinearDecoder]]:
        # With about as many voxels as trials, or more, correlations on training trials are far too high.
        overfits = 2 * self.ridge.voxels_used > self.trials
        explained = (self.ridge.cross.T @ weights).double() / self.trials
        for whitening in self.options(self.recipe.whitening, _WHITENINGS, 10.0 if overfits else 3.0):
            floor = whitening * self.variances.mean() + 1e-12
            whiten = self.directions / (self.variances.clamp(min=0) + floor).sqrt()
            values, rotation = torch.linalg.eigh(whiten.T @ explained @ whiten)
            values, axes = values.flip(0)[: self.axes], (whiten @ rotation).flip(1)[:, : self.axes]
            axes = axes * (values > 1e-6 * values[0])
            for trust in self.options(self.recipe.trust, _TRUSTS, 0.5 if overfits else 1.0):
                r2 = (trust * values).clamp(1e-12, _LARGEST_R2)
                brain, image = axes / (r2 * (1 - r2)).sqrt(), axes * (r2 / (1 - r2)).sqrt()
                # Early on there are fewer images than axes. Padding keeps a network's output size fixed.
                brain, image, r2 = (
                    torch.nn.functional.pad(part.float(), (0, self.axes - len(values))) for part in (brain, image, r2)
                )
                yield whitening, trust, LinearDecoder(brain, brain.new_zeros(len(brain)), image, r2)

    def run(self, last_penalty: float | None, progress: Progress) -> _Candidate:
        tried: list[_Candidate] = []

        def improves(penalty: float) -> bool:
            progress("solving", len(tried) / (len(tried) + 2))
            candidate = self.best_at(penalty)
            tried.extend([candidate] if candidate else [])
            return candidate is min(tried, key=_loss, default=None)

        if self.recipe.penalty or not self.can_choose:
            improves(self.recipe.penalty or _DEFAULT_PENALTY)
        elif self.ridge.unknowns <= _FULL_SEARCH_UNKNOWNS:
            for penalty in _PENALTIES:
                improves(penalty)
        elif last_penalty and not self.has_grown:
            improves(last_penalty)
        else:
            improves(start := last_penalty or _DEFAULT_PENALTY)
            if not list(takewhile(improves, [p for p in _PENALTIES if p > start])):
                list(takewhile(improves, [p for p in reversed(_PENALTIES) if p < start]))
        if not tried:
            raise VoxelkeepError("The ridge penalty is too small for these betas. Raise it, or leave it empty.")
        return min(tried, key=_loss)


def fit_linear(
    lesson: Lesson,
    recipe: LinearRecipe,
    device: torch.device,
    products: VoxelProducts | None = None,
    last_penalty: float | None = None,
    progress: Progress = SILENT,
) -> LinearFit:
    progress("reducing targets", 0)
    shown = torch.cat([session.images for session in lesson.sessions])
    components = fit_components(lesson.targets, shown, recipe.components, device)
    reduced = components.reduce(lesson.targets)
    centre = reduced[shown].mean(0)
    reduced -= centre

    ridge = Ridge(lesson.sessions, reduced, lesson.voxels, products or VoxelProducts(), progress.part(0.1, 0.4))
    search = _Search(lesson, recipe, ridge, reduced)
    best = search.run(last_penalty, progress.part(0.4, 1))
    decoder = LinearDecoder(
        best.ridge_weights @ best.small.voxel_weights,
        components.mean + components.basis @ centre,
        components.basis @ best.small.target_weights,
        best.small.r2,
    )
    return LinearFit(decoder, best.penalty, best.whitening, best.trust, ridge.voxels_used)


def learn(step: Step, progress: Progress) -> Learned:
    """Fits the linear decoder on all of the step's sessions."""
    assert isinstance(step.recipe, LinearRecipe)
    products = step.products.load()
    summed_before = list(products.sessions)
    last_penalty = step.last_chosen.get("penalty")
    fit = fit_linear(step.lesson, step.recipe, step.device.for_algebra, products, last_penalty, progress)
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
