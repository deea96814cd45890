"""Angular-based forgetting mitigation (BRAIN, equations 6 and 7)."""

from collections.abc import Sequence

import torch
from torch import Tensor


def afm(old: Sequence[Tensor], new: Sequence[Tensor]) -> Tensor:
    """The mean, over layers and trials, of (1 - cos(old, new))²."""
    cosines = [torch.cosine_similarity(a.float(), b.float()) for a, b in zip(old, new, strict=True)]
    return (1 - torch.stack(cosines)).square().mean()
