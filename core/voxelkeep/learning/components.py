"""Principal components of the learned images' targets."""

from dataclasses import dataclass

import torch
from torch import Tensor

from voxelkeep.learning.algebra import evenly_spaced, in_blocks, row_products

# More images barely change the leading components, and the cost is cubic.
_MOST_IMAGES = 1536


@dataclass(frozen=True)
class Components:
    """The directions in which flattened targets vary most."""

    mean: Tensor  # target size, which is tokens·size
    basis: Tensor  # target size x components

    def reduce(self, targets: Tensor) -> Tensor:
        """Projects `targets` (images x tokens x size) onto the components, which gives images x components."""
        return torch.cat(
            [block.sub_(self.mean) @ self.basis for block in in_blocks(targets.flatten(1), self.mean.device)]
        )


def fit_components(
    targets: Tensor, images: Tensor, count: int, device: torch.device, scales: Tensor | float = 1.0
) -> Components:
    """Finds up to `count` components of the rows of `targets` (images x tokens x size) that `images` names.

    They depend only on which `images` there are, not on the order in which they were shown. Each entry of a
    target is first multiplied by its scale, which the basis then includes.
    """
    rows = evenly_spaced(images.unique(), _MOST_IMAGES)
    sample = targets[rows].flatten(1).to(device).float()
    mean = sample.mean(0)
    sample -= mean
    sample *= scales

    # The matrix is images x images, so its size does not grow with the targets'. The largest eigenvalues come last.
    eigenvalues, eigenvectors = torch.linalg.eigh(row_products(sample))
    rank = int((eigenvalues > 1e-5 * eigenvalues[-1]).sum())
    components = max(1, min(count, rank))
    singular_values = eigenvalues[-components:].clamp(min=1e-12).sqrt()
    basis = sample.mul_(scales).T @ (eigenvectors[:, -components:] / singular_values)
    return Components(mean, basis)
