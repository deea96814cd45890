"""Z-scoring within a session."""

import torch
from torch import Tensor

# One spike must not outweigh a session.
_LARGEST_Z = 8.0


def z_score(betas: Tensor, reference_rows: Tensor) -> Tensor:
    """Scales each voxel by its statistics over `reference_rows`. Missing and constant voxels become 0."""
    reference = betas[reference_rows]
    mean = reference.mean(0)
    if mean.isnan().any():
        mean = reference.nanmean(0)
        spread = reference.sub_(mean).square_().nanmean(0).sqrt()
    else:
        spread = reference.sub_(mean).square_().mean(0).sqrt()
    scale = torch.where(spread > 1e-6 * mean.abs(), 1 / spread, 0.0)
    return (betas - mean).mul_(scale).nan_to_num_(0.0).clamp_(-_LARGEST_Z, _LARGEST_Z).half()
