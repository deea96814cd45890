"""From a brain embedding to a class token, with which a gallery is searched."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from voxelkeep.learning.loop import Schedule, Validation, train
from voxelkeep.learning.state import Checkpoints
from voxelkeep.progress import Progress
from voxelkeep.recipes import MIN_VALIDATION_TRIALS

EPOCHS = 30
_WIDTH, _LAYERS, _HEADS = 256, 6, 4
_NOISE_STEPS, _SAMPLING_STEPS = 100, 20
_BATCH, _LEARNING_RATE, _WEIGHT_DECAY = 80, 3e-4, 0.06
_MOST_VALIDATION_TRIALS = 768
_PENALTY = 0.1  # times the mean variance of the class tokens


def linear_projector(tokens: Tensor, image_vectors: Tensor) -> Tensor:
    """`brain vectors @ it` are queries whose product with a unit class token is nearest to the model's own score.

    It is fitted on images alone, so a model's overfitting to its training trials does not reach it.
    """
    tokens = tokens - tokens.mean(0)
    covariance = (tokens.T @ tokens).double()
    covariance.diagonal().add_(_PENALTY * covariance.diagonal().mean() + 1e-12)
    solution: Tensor = torch.linalg.solve(covariance, (tokens.T @ image_vectors).double())
    return solution.T.float()


@dataclass(frozen=True)
class Pairs:
    brain: Tensor
    tokens: Tensor  # of unit length


class DiffusionProjector(nn.Module):
    """Lite-Mind's: a transformer over three tokens (brain, time step, noisy image) that predicts the clean image."""

    signal: Tensor
    brain_mean: Tensor
    token_mean: Tensor
    spreads: Tensor

    def __init__(self, brain_size: int, token_size: int) -> None:
        super().__init__()
        times = torch.arange(1, _NOISE_STEPS + 1) / _NOISE_STEPS
        self.register_buffer("signal", torch.cos(times * math.pi / 2).square().clamp(min=1e-4))
        self.register_buffer("brain_mean", torch.zeros(brain_size))
        self.register_buffer("token_mean", torch.zeros(token_size))
        self.register_buffer("spreads", torch.ones(2))
        self.brain, self.noisy = nn.Linear(brain_size, _WIDTH), nn.Linear(token_size, _WIDTH)
        self.time, self.place = nn.Embedding(_NOISE_STEPS, _WIDTH), nn.Parameter(0.02 * torch.randn(3, _WIDTH))
        self.layers = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(_WIDTH, _HEADS, 4 * _WIDTH, 0.0, "gelu", batch_first=True, norm_first=True)
                for _ in range(_LAYERS)
            )
        )
        self.head = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, token_size))

    def standardise_by(self, training: Pairs) -> None:
        """Takes the means and spreads of both sides from the training pairs."""
        self.brain_mean = training.brain.mean(0)
        self.token_mean = training.tokens.mean(0)
        self.spreads = torch.stack([side.var(0).mean().sqrt() + 1e-9 for side in (training.brain, training.tokens)])

    def forward(self, brain: Tensor, steps: Tensor, noisy: Tensor) -> Tensor:
        inputs = self.brain((brain - self.brain_mean) / self.spreads[0]), self.time(steps), self.noisy(noisy)
        clean: Tensor = self.head(self.layers(torch.stack(inputs, 1) + self.place)[:, -1])
        return clean

    def loss(self, brain: Tensor, tokens: Tensor, steps: Tensor, noise: Tensor) -> Tensor:
        clean, signal = (tokens - self.token_mean) / self.spreads[1], self.signal[steps, None]
        return nn.functional.mse_loss(self(brain, steps, signal.sqrt() * clean + (1 - signal).sqrt() * noise), clean)

    @torch.no_grad()
    def sample(self, brain: Tensor) -> Tensor:
        """By DDIM. Every trial starts from the same noise, so its answer does not depend on the other trials."""
        self.eval()
        brain, noise = (
            brain.to(self.signal),
            torch.randn(len(self.token_mean), generator=torch.Generator().manual_seed(0)),
        )
        noise = noise.to(brain).expand(len(brain), -1)
        clean = torch.zeros_like(noise)
        for step in torch.linspace(_NOISE_STEPS - 1, 0, _SAMPLING_STEPS).round().long().tolist():
            signal = self.signal[step]
            noisy = signal.sqrt() * clean + (1 - signal).sqrt() * noise
            clean = self(brain, torch.full((len(brain),), step, device=brain.device), noisy)
            noise = (noisy - signal.sqrt() * clean) / (1 - signal).sqrt()
        return self.token_mean + self.spreads[1] * clean


def train_projector(
    training: Pairs, validation: Pairs, device: torch.device, progress: Progress, checkpoints: Checkpoints | None = None
) -> DiffusionProjector:
    torch.manual_seed(0)
    projector = DiffusionProjector(training.brain.shape[1], training.tokens.shape[1])
    projector.standardise_by(training)
    projector.to(device)
    brain, tokens = training.brain.to(device), training.tokens.to(device)
    batches = math.ceil(len(brain) / _BATCH)

    def noised(brain: Tensor, tokens: Tensor) -> tuple[Tensor, ...]:
        return brain, tokens, torch.randint(_NOISE_STEPS, (len(brain),), device=device), torch.randn_like(tokens)

    def batch_losses(epoch: int) -> Iterator[Tensor]:
        for rows in torch.randperm(len(brain), device=device).tensor_split(batches):
            yield projector.loss(*noised(brain[rows], tokens[rows]))

    rows = torch.randperm(len(validation.brain))[:_MOST_VALIDATION_TRIALS]
    held = noised(validation.brain[rows].to(device), validation.tokens[rows].to(device))

    @torch.no_grad()
    def validate() -> Validation:
        return Validation(projector.eval().loss(*held).item() if len(rows) >= MIN_VALIDATION_TRIALS else None)

    train(
        projector,
        Schedule(EPOCHS, batches, _LEARNING_RATE, _WEIGHT_DECAY),
        batch_losses,
        validate,
        progress,
        checkpoints,
    )
    return projector
