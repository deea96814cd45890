"""Turns scores into probabilities, by temperature scaling (Guo et al. 2017, ICML) on held-out trials.

A candidate's probability is the softmax, over the candidates, of its score times an inverse temperature s. Noisy trials
tend to have a long embedding, so each trial has its own s = exp(a - b(log e - c)). Here e is the energy (squared
length) of its embedding, and c is the mean of log e.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy, cross_entropy

from voxelkeep.learning.algebra import add_to_rows

_MAX_STEPS = 20
_MAX_DEVIATION = 1.0  # of log e from its mean, so that an empty trial does not look like a very clean one
_PRIOR_CORRELATION = 0.3
_PRIOR_PAIRS = 10  # The prior correlation counts as much as this many pairs of repeats.
_CROSS_ENTROPY_WEIGHT = 0.1


class HeldOutScores(NamedTuple):
    """Held-out trials, scored against the images that they showed."""

    scores: Tensor  # trials x images
    shown: Tensor  # each trial's column
    embeddings: Tensor  # trials x axes


def _log_energies(embeddings: Tensor) -> Tensor:
    return (embeddings.square().sum(1).cpu() + 1e-12).log()


class Calibration(nn.Module):
    """The parameters a, b and c of temperature scaling, with the correlation between repeats."""

    coefficients: Tensor  # a and b
    mean_log_energy: Tensor  # c
    repeat_correlation: Tensor  # between the model's errors on two trials of one image

    def __init__(self, coefficients: Tensor, mean_log_energy: Tensor, repeat_correlation: Tensor) -> None:
        super().__init__()
        self.register_buffer("coefficients", coefficients)
        self.register_buffer("mean_log_energy", mean_log_energy)
        self.register_buffer("repeat_correlation", repeat_correlation)

    @staticmethod
    def flat(inverse_temperature: float) -> "Calibration":
        """Makes a calibration in which every trial has the same inverse temperature."""
        return Calibration(torch.tensor([math.log(inverse_temperature), 0.0]), torch.tensor(0.0), torch.tensor(0.0))

    def scaled(self, factor: float) -> "Calibration":
        """Multiplies every trial's inverse temperature by `factor`."""
        shift = torch.tensor([math.log(factor), 0.0])
        return Calibration(self.coefficients + shift, self.mean_log_energy, self.repeat_correlation)

    @property
    def typical_inverse_temperature(self) -> float:
        """The inverse temperature of a single trial whose embedding has the typical length."""
        return float(self.coefficients[0].exp())

    def inverse_temperature(self, embeddings: Tensor, repeats: Tensor | int = 1) -> Tensor:
        """Computes s for each of `embeddings` (rows x axes), on the CPU. A row may be the mean of several `repeats`.

        The error of the mean of k repeats has rho + (1 - rho) / k times the variance of a single trial's error.
        """
        correlation = self.repeat_correlation.cpu()
        variances = correlation + (1 - correlation) / repeats
        deviations = _log_energies(embeddings) - variances.log() - self.mean_log_energy.cpu()
        intercept, slope = self.coefficients.cpu()
        inverse_temperature: Tensor = (intercept - slope * deviations.clamp(-_MAX_DEVIATION, _MAX_DEVIATION)).exp()
        return inverse_temperature / variances

    def _loss(self, held_out: HeldOutScores) -> Tensor:
        """Computes a log loss that is mainly on the top-1 probability, because that is what a user acts on."""
        logits = self.inverse_temperature(held_out.embeddings)[:, None] * held_out.scores
        first = logits.softmax(1).amax(1).clamp(1e-6, 1 - 1e-6)
        hits = held_out.scores.argmax(1) == held_out.shown
        full_loss = cross_entropy(logits, held_out.shown, reduction="sum")
        return binary_cross_entropy(first, hits.float(), reduction="sum") + _CROSS_ENTROPY_WEIGHT * full_loss

    @torch.enable_grad()
    def refitted(self, held_out: Sequence[HeldOutScores], spread: float, correlation: float) -> "Calibration":
        """Fits a and b on held-out trials, under a Gaussian prior around their present values with the SD `spread`."""
        held_out = [each for each in held_out if each.scores.shape[1] > 1]
        centre = self.mean_log_energy.cpu().clone()
        if held_out:
            centre = torch.cat([_log_energies(each.embeddings) for each in held_out]).mean()
        shifts = torch.zeros(2, requires_grad=True)
        optimiser = torch.optim.LBFGS(
            [shifts], max_iter=_MAX_STEPS, tolerance_change=1e-3, line_search_fn="strong_wolfe"
        )

        def shifted() -> Calibration:
            return Calibration(
                self.coefficients.cpu() + spread * shifts.clamp(-6, 6), centre, torch.tensor(correlation)
            )

        def loss() -> Tensor:
            optimiser.zero_grad()
            total = sum(map(shifted()._loss, held_out), shifts.square().sum() / 2)
            total.backward()
            return total

        optimiser.step(loss)
        shifts = shifts.detach()
        return shifted()


def repeat_correlation(errors: Tensor, images: Tensor) -> float:
    """Estimates rho, the correlation between the errors (trials x axes) of trials that showed the same image."""
    _, image_of_trial, counts = images.unique(return_inverse=True, return_counts=True)
    sums = torch.zeros(len(counts), errors.shape[1])
    add_to_rows(sums, image_of_trial, errors)
    squares = float(errors.square().sum())
    if not squares:
        return _PRIOR_CORRELATION
    products = (float(sums.square().sum()) - squares) / 2
    pairs = int((counts * (counts - 1)).sum()) // 2
    correlation = (products * len(errors) / squares + _PRIOR_CORRELATION * _PRIOR_PAIRS) / (pairs + _PRIOR_PAIRS)
    return min(max(correlation, 0.0), 1.0)
