"""Angular-based forgetting mitigation (AFM; BRAIN, equations 6 and 7).

AFM keeps three intermediate layers of the network pointing as they did in its previous version, on the new trials. It
does not constrain their lengths. `objective.ProtectionLoss` runs the previous version, and applies the weight.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def _cosines(old: Sequence[Tensor], new: Sequence[Tensor]) -> Tensor:
    """Computes the cosine between old and new, as layers x trials. Each layer is trials x features."""
    pairs = zip(old, new, strict=True)
    return torch.stack([torch.cosine_similarity(before.float(), after.float()) for before, after in pairs])


def afm(old: Sequence[Tensor], new: Sequence[Tensor]) -> Tensor:
    """Computes the AFM loss: the mean of (1 - cos(old, new))² over the layers (each trials x features) and trials."""
    return (1 - _cosines(old, new)).square().mean()


def mean_angles(old: Sequence[Tensor], new: Sequence[Tensor]) -> list[float]:
    """Computes each layer's mean angle between old and new, in degrees."""
    angles: list[float] = _cosines(old, new).clamp(-1, 1).acos().rad2deg().mean(1).tolist()
    return angles
