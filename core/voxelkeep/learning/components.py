"""Principal components of the training images' targets."""

from dataclasses import dataclass

import torch
from torch import Tensor

# More images barely change the leading components, and the cost is cubic.
_MOST_IMAGES = 3072


@dataclass(frozen=True)
class Components:
    mean: Tensor
    basis: Tensor  # target size x components

    def reduce(self, targets: Tensor) -> Tensor:
        chunks = targets.flatten(1).split(1024)
        return torch.cat([(chunk.to(self.mean) - self.mean) @ self.basis for chunk in chunks])


def fit_components(targets: Tensor, images: Tensor, count: int, device: torch.device) -> Components:
    """Depends only on which `images` there are, not on the order in which they were shown."""
    rows = images.unique()
    rows = rows[torch.linspace(0, len(rows) - 1, min(len(rows), _MOST_IMAGES)).round().long()]
    sample = targets[rows].flatten(1).to(device).float()
    mean = sample.mean(0)
    sample -= mean
    values, vectors = torch.linalg.eigh(sample @ sample.T)
    kept = max(1, min(count, int((values > 1e-5 * values[-1]).sum())))
    return Components(mean, sample.T @ (vectors[:, -kept:] / values[-kept:].clamp(min=1e-12).sqrt()))
