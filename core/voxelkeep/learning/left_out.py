"""What learning an image added to its own vector. Without that, the image is scored as if it had been left out."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from voxelkeep.learning.algebra import add_to_rows


def image_key(identity: str) -> int:
    """Shortens an image's identity, which is a hash of its pixels, to a number that a tensor can hold."""
    return int(identity[:15], 16)


class OwnShares(nn.Module):
    """For each image that a model has learned, the part of its vector that comes from its own trials."""

    keys: Tensor  # of the images, in rising order
    shares: Tensor  # images x axes

    def __init__(self, keys: Tensor, shares: Tensor) -> None:
        super().__init__()
        self.register_buffer("keys", keys)
        self.register_buffer("shares", shares)

    @staticmethod
    def added_up(keys: Sequence[Tensor], shares: Sequence[Tensor]) -> "OwnShares":
        """Joins several tables, each of keys and of images x axes. An image that is in more than one gets the sum."""
        distinct_keys, rows = torch.cat(list(keys)).unique(return_inverse=True)
        sums = torch.zeros(len(distinct_keys), shares[0].shape[1])
        add_to_rows(sums, rows, torch.cat(list(shares)))
        return OwnShares(distinct_keys, sums.half())

    def of(self, keys: Tensor) -> Tensor:
        """Gives the shares (images x axes) of the images with these keys. One that was not learned has zeros."""
        keys = keys.to(self.keys.device)
        rows = torch.searchsorted(self.keys, keys).clamp(max=len(self.keys) - 1)
        was_learned = self.keys[rows] == keys
        return self.shares[rows].float() * was_learned[:, None]
