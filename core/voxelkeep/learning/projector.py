"""Projects a brain embedding to a CLIP class token, with which a large gallery is searched.

The default is a ridge regression. The alternative is Lite-Mind's diffusion projector.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from voxelkeep.learning.algebra import solve_ridge
from voxelkeep.learning.loop import Checkpoints, Schedule, Validation, train
from voxelkeep.learning.recipes import MIN_VALIDATION_TRIALS
from voxelkeep.progress import Progress

EPOCHS = 30
_WIDTH = 256
_LAYERS = 6
_HEADS = 4
_NOISE_STEPS = 100
_SAMPLING_STEPS = 20
_BATCH = 80
_LEARNING_RATE = 3e-4
_WEIGHT_DECAY = 0.06
_MAX_VALIDATION_TRIALS = 768
_PENALTY = 0.1  # times the mean variance of the class tokens


def linear_projector(tokens: Tensor, image_vectors: Tensor) -> Tensor:
    """Fits the matrix (entries x size) that turns brain vectors into queries, by ridge regression.

    It regresses `image_vectors` (images x entries) on the class `tokens` (images x size), so that a query's inner
    product with a class token approximates the model's score. No trial is used, so a model's overfitting to its
    training trials does not affect it.
    """
    tokens = tokens - tokens.mean(0)
    gram = tokens.T @ tokens
    penalty = _PENALTY * gram.double().diagonal().mean() + 1e-12
    return solve_ridge(gram, tokens.T @ image_vectors, penalty).T


@dataclass(frozen=True)
class Pairs:
    """Each trial's brain embedding, with the class token of the image that it showed."""

    brain: Tensor  # trials x brain size
    tokens: Tensor  # trials x token size, of unit length


class _Noise(NamedTuple):
    """The diffusion noise that is added to each trial's class token."""

    steps: Tensor  # each trial's time step; a later one leaves less of the token
    values: Tensor  # trials x token size


def _draw_noise(tokens: Tensor) -> _Noise:
    steps = torch.randint(_NOISE_STEPS, (len(tokens),), device=tokens.device)
    return _Noise(steps, torch.randn_like(tokens))


def _add_noise(clean: Tensor, noise: Tensor, signal: Tensor) -> Tensor:
    """Mixes `clean` and `noise` (both trials x token size), so that the share `signal` of the variance is clean."""
    return signal.sqrt() * clean + (1 - signal).sqrt() * noise


def _spread(rows: Tensor) -> Tensor:
    """Computes one pooled standard deviation for all the columns of `rows` (trials x any). It is never zero."""
    return rows.var(0).mean().sqrt() + 1e-9


def _transformer_layer() -> nn.TransformerEncoderLayer:
    return nn.TransformerEncoderLayer(
        _WIDTH, _HEADS, dim_feedforward=4 * _WIDTH, dropout=0.0, activation="gelu", batch_first=True, norm_first=True
    )


class DiffusionProjector(nn.Module):
    """Lite-Mind's projector: a transformer over the brain embedding, the time step and the noisy class token."""

    signal: Tensor  # for each time step, the share of a noisy token's variance that is clean
    brain_mean: Tensor  # brain size
    token_mean: Tensor  # token size
    spreads: Tensor  # the SD of the brain embeddings, and that of the tokens

    def __init__(self, brain_size: int, token_size: int) -> None:
        super().__init__()
        times = torch.arange(1, _NOISE_STEPS + 1) / _NOISE_STEPS
        self.register_buffer("signal", torch.cos(times * math.pi / 2).square().clamp(min=1e-4))
        self.register_buffer("brain_mean", torch.zeros(brain_size))
        self.register_buffer("token_mean", torch.zeros(token_size))
        self.register_buffer("spreads", torch.ones(2))

        self.brain = nn.Linear(brain_size, _WIDTH)
        self.noisy = nn.Linear(token_size, _WIDTH)
        self.time = nn.Embedding(_NOISE_STEPS, _WIDTH)
        self.place = nn.Parameter(0.02 * torch.randn(3, _WIDTH))
        self.layers = nn.Sequential(*(_transformer_layer() for _ in range(_LAYERS)))
        self.head = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, token_size))

    def standardise_by(self, training: Pairs) -> None:
        """Takes the means and spreads of both sides from the training pairs."""
        self.brain_mean = training.brain.mean(0)
        self.token_mean = training.tokens.mean(0)
        self.spreads = torch.stack([_spread(training.brain), _spread(training.tokens)])

    def forward(self, brain: Tensor, steps: Tensor, noisy: Tensor) -> Tensor:
        """Predicts the clean tokens from the `noisy` ones. Both are standardised, and trials x token size.

        `brain` is trials x brain size, and `steps` holds each trial's time step.
        """
        standardised_brain = (brain - self.brain_mean) / self.spreads[0]
        inputs = [self.brain(standardised_brain), self.time(steps), self.noisy(noisy)]
        hidden = self.layers(torch.stack(inputs, 1) + self.place)  # trials x 3 x width
        clean: Tensor = self.head(hidden[:, -1])
        return clean

    def loss(self, pairs: Pairs, noise: _Noise) -> Tensor:
        """Computes the mean squared error of the denoised tokens."""
        clean = (pairs.tokens - self.token_mean) / self.spreads[1]
        noisy = _add_noise(clean, noise.values, signal=self.signal[noise.steps, None])
        return nn.functional.mse_loss(self(pairs.brain, noise.steps, noisy), clean)

    @torch.no_grad()
    def sample(self, brain: Tensor) -> Tensor:
        """Samples class tokens (trials x token size) for `brain` (trials x brain size), by DDIM.

        Every trial starts from the same noise, so its answer does not depend on the other trials.
        """
        self.eval()
        brain = brain.to(self.signal)
        noise = torch.randn(len(self.token_mean), generator=torch.Generator().manual_seed(0))
        noise = noise.to(brain).expand(len(brain), -1)
        clean = torch.zeros_like(noise)

        falling_steps = torch.linspace(_NOISE_STEPS - 1, 0, _SAMPLING_STEPS).round().long().tolist()
        for step in falling_steps:
            signal = self.signal[step]
            noisy = _add_noise(clean, noise, signal)
            steps = torch.full((len(brain),), step, device=brain.device)
            clean = self(brain, steps, noisy)
            noise = (noisy - signal.sqrt() * clean) / (1 - signal).sqrt()
        return self.token_mean + self.spreads[1] * clean


def train_projector(
    training: Pairs, validation: Pairs, device: torch.device, progress: Progress, checkpoints: Checkpoints | None = None
) -> DiffusionProjector:
    """Trains a diffusion projector. With enough validation pairs, it keeps the epoch that did best on them."""
    torch.manual_seed(0)
    projector = DiffusionProjector(brain_size=training.brain.shape[1], token_size=training.tokens.shape[1])
    projector.standardise_by(training)
    projector.to(device)
    brain = training.brain.to(device)
    tokens = training.tokens.to(device)
    batches = math.ceil(len(brain) / _BATCH)

    def batch_losses(epoch: int) -> Iterator[Tensor]:
        for rows in torch.randperm(len(brain), device=device).tensor_split(batches):
            batch = Pairs(brain[rows], tokens[rows])
            yield projector.loss(batch, _draw_noise(batch.tokens))

    # The pairs and their noise are drawn once, so that epochs can be compared.
    held_rows = torch.randperm(len(validation.brain))[:_MAX_VALIDATION_TRIALS]
    held_pairs = Pairs(validation.brain[held_rows].to(device), validation.tokens[held_rows].to(device))
    held_noise = _draw_noise(held_pairs.tokens)

    @torch.no_grad()
    def validate() -> Validation:
        if len(held_rows) < MIN_VALIDATION_TRIALS:
            return Validation()
        projector.eval()
        return Validation(loss=projector.loss(held_pairs, held_noise).item())

    schedule = Schedule(epochs=EPOCHS, batches=batches, learning_rate=_LEARNING_RATE, weight_decay=_WEIGHT_DECAY)
    train(projector, schedule, batch_losses, validate, progress, checkpoints)
    return projector
